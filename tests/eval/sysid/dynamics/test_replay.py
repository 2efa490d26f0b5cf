import json

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invar import InvarError
from invar.data.real.joint_logs import open_log
from invar.eval.sysid.dynamics.arm import open_arm
from invar.eval.sysid.dynamics.kinematics import ForwardKinematics, pose_distances
from invar.eval.sysid.dynamics.replay import replay
from tests.eval.sysid.dynamics.tools import record, write_arm, write_logs
from tests.helpers import ROOT, invar, real_data, recorded

BENT = """<body pos=".1 .2 0" euler=".3 .2 1">
<joint name="reach" type="slide" axis="1 1 0" ref=".1"/>
<geom fromto="0 0 0 .1 0 0"/><body pos=".1 0 .1">
<joint name="roll" axis="1 2 3" pos="0 .1 0" ref=".4"/>
<geom fromto="0 0 0 .1 0 0"/><site name="finger" pos=".1 .1 0" euler="1 0 2"/></body></body>"""


@pytest.fixture(scope="module")
def bent(tmp_path_factory):
    path = write_arm(tmp_path_factory.mktemp("bent") / "arm.xml", extra=BENT)
    more = '<position joint="roll"/><position joint="reach"/></actuator>'
    path.write_text(path.read_text().replace("</actuator>", more))
    return open_arm(None, path, "finger")


@pytest.fixture
def arm(tmp_path):
    return open_arm(None, write_arm(tmp_path / "arm.xml", (20, 20)), "tip")


@given(st.lists(st.floats(-1.5, 1.5), min_size=8, max_size=8))
def test_the_loss_is_its_formula_over_mujocos_kinematics(bent, values):
    joints = np.reshape(values, (2, 1, 4))
    data = mujoco.MjData(bent.model)
    poses = []
    for qpos in joints:
        data.qpos[:] = qpos
        mujoco.mj_kinematics(bent.model, data)
        poses.append(np.r_[data.site("finger").xpos, data.site("finger").xmat])
    apart = poses[0] - poses[1]
    expected = np.linalg.norm(apart[:3]), np.arcsin(min(1, np.linalg.norm(apart[3:]) / 8**0.5))
    first, second = map(ForwardKinematics(bent), joints)
    assert pose_distances(first, second)[0] == pytest.approx(expected, abs=1e-6)
    mujoco.mj_comPos(bent.model, data)
    jacobian = np.zeros((3, 4))
    mujoco.mj_jacSite(bent.model, data, jacobian, None, bent.model.site("finger").id)
    assert second.levers[0] == pytest.approx(np.linalg.norm(jacobian, axis=0))


def test_a_log_of_the_model_itself_scores_zero(tmp_path, arm):
    result = replay(arm, open_log(write_logs(tmp_path / "logs", tmp_path / "arm.xml")))
    assert result["loss"] == pytest.approx(0, abs=1e-9)
    assert result["floor"] > 0.03


def test_the_floor_sets_each_command_against_the_next_position(tmp_path, arm):
    def obedient(log):
        return log | {"position": np.roll(log["command"], 1, axis=0)}

    logs = write_logs(tmp_path / "logs", tmp_path / "arm.xml", change=obedient)
    assert replay(arm, open_log(logs))["floor"] == pytest.approx(0, abs=1e-9)


def test_an_offset_is_laid_on_its_joint_with_its_sign(tmp_path, arm):
    def biased(log):
        log["position"][1:, 1] -= 0.1
        return log

    logs = write_logs(tmp_path / "logs", tmp_path / "arm.xml", change=biased)
    result = replay(arm, open_log(logs))
    lift = result["joints"]["lift"]
    turn = result["joints"]["turn"]
    assert (lift["offset"], lift["share"], lift["lever"]) == pytest.approx((-0.1, 1, 0.3))
    assert turn["offset"] == pytest.approx(0, abs=1e-9)
    assert result["loss"] == pytest.approx(2 * 0.3 * np.sin(0.05) + 0.05)


@pytest.mark.parametrize(("units", "scale"), [("degrees", 180 / np.pi), ("percent", 100 / 1.5)])
def test_units_that_the_values_leave_open_are_asked_for(tmp_path, arm, units, scale):
    def scaled(log):
        return log | {name: log[name] * scale for name in ("command", "position")}

    log = open_log(write_logs(tmp_path / "logs", tmp_path / "arm.xml", change=scaled))
    with pytest.raises(InvarError, match="--units degrees, or --units percent"):
        replay(arm, log)
    with pytest.raises(InvarError, match="far outside the model's"):
        replay(arm, log, "radians")
    assert replay(arm, log, units)["loss"] == pytest.approx(0, abs=1e-9)


def test_columns_are_matched_by_name_or_by_flag(tmp_path, arm):
    log = record(tmp_path / "arm.xml", 0)
    rows = np.column_stack([log["time_s"], log["command"][:, ::-1], log["position"][:, ::-1]])

    def saved(first, second):
        header = f"time_s,cmd_{first},cmd_{second},pos_{first},pos_{second}"
        np.savetxt(tmp_path / "a.csv", rows, delimiter=",", header=header, comments="")
        return open_log(tmp_path / "a.csv")

    result = replay(arm, saved("lift", "turn"))
    assert result["loss"] == pytest.approx(0, abs=1e-9)
    assert "stretches of time" in result["warnings"][0]
    with pytest.raises(InvarError, match=r"--joints\. The choices are: turn,lift"):
        replay(arm, saved("j2", "j1"))
    assert replay(arm, saved("j2", "j1"), None, ["lift", "turn"])["loss"] == result["loss"]


def test_a_model_that_cannot_be_replayed_is_refused_with_the_fix(tmp_path):
    path = write_arm(tmp_path / "arm.xml")
    with pytest.raises(InvarError, match=r"--tool.*boom, column, tip"):
        open_arm(None, path, None)
    path.write_text(
        path.read_text().replace('position joint="lift" kp="300"', 'motor joint="lift"')
    )
    with pytest.raises(InvarError, match="'lift', which has no position servo"):
        open_arm(None, path, "tip")


@pytest.mark.slow
def test_the_script_finds_the_sag_of_a_real_so101(tmp_path):
    real_data("MENAGERIE_ROOT", "robotstudio_so101")
    logs = tmp_path / "logs"
    logs.mkdir()
    for path in sorted(recorded("so101-servo-logs").glob("*.npz"))[::5]:
        (logs / path.name).symlink_to(path)
    arguments = "--recording", logs, "--robot", "so101"
    outputs = "--json", tmp_path / "a.json", "--out", tmp_path / "out"
    output = invar(ROOT / "eval" / "replay.py", *arguments, *outputs, program="python")
    result = json.loads((tmp_path / "a.json").read_text())
    assert result["loss"] == pytest.approx(result["floor"], rel=0.1)
    assert f"{result['loss']:.4f}" in output
    assert "invisible to replay" in output
    for joint in ("shoulder_lift", "elbow_flex"):
        assert result["joints"][joint]["offset"] > np.radians(1)
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"result.json", "joints.png", "motion.png"}


def test_commands_in_other_units_than_the_positions_are_refused(tmp_path, arm):
    def mixed(motion):
        return motion | {"command": np.degrees(motion["command"])}

    log = open_log(write_logs(tmp_path / "mixed", write_arm(tmp_path / "a.xml"), change=mixed))
    with pytest.raises(InvarError, match="Save both in the same units"):
        replay(arm, log)
