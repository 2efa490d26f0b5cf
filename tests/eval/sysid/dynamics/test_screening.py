"""Logs that say nothing about the servos, and logs in doubtful units."""

import numpy as np
import pytest

from invar import InvarError
from invar._utils.folders import LOCK, sole_writer
from invar.data.real.joint_logs import open_log
from invar.eval.sysid.dynamics.arm import open_arm
from invar.eval.sysid.dynamics.calibrate import calibrate_servos
from invar.eval.sysid.dynamics.replay import replay
from tests.eval.sysid.dynamics.tools import record, write_arm, write_logs


@pytest.fixture
def arm(tmp_path):
    return open_arm(None, write_arm(tmp_path / "arm.xml", (20, 20)), "tip")


def copied(rows):
    def change(log):
        later = np.minimum(np.arange(len(log["time_s"])) + rows, len(log["time_s"]) - 1)
        return log | {"command": log["position"][later].astype(np.float32)}

    return change


def stuck(log):
    log["position"][:, 1] = np.random.default_rng(0).normal(0.2, 0.001, len(log["time_s"]))
    return log


def logs(tmp_path, **options):
    return write_logs(tmp_path / "logs", tmp_path / "arm.xml", seconds=2, **options)


@pytest.mark.parametrize(
    ("change", "answer"),
    [
        (copied(0), "copy of the state in the same row"),
        (copied(1), "copy of the state 1 row later"),
        (copied(10), "copy of the state 10 rows later"),
        (stuck, "The joint lift never moves although it is commanded to"),
        (lambda log: log | {"command": log["command"] * [0, 1]}, None),
        (lambda log: log | {key: 0 * log[key] for key in ("command", "position")}, "Nothing moves"),
    ],
)
def test_an_unusable_log_gets_that_as_its_answer_and_no_fit(tmp_path, arm, change, answer):
    answer = answer or "The joint turn keeps moving although its command never changes"
    log = open_log(logs(tmp_path, change=change))
    assert answer in replay(arm, log)["unusable"]
    with pytest.raises(InvarError, match=answer):
        calibrate_servos(arm, log, tmp_path / "fitted.xml")
    assert {path.name for path in tmp_path.iterdir()} == {"arm.xml", "logs"}


def test_the_odd_faulty_motion_is_named_and_left_out(tmp_path, arm):
    folder = logs(tmp_path)
    np.savez(folder / "jam.npz", **stuck(record(tmp_path / "arm.xml", 5, 2)))
    result = replay(arm, open_log(folder))
    assert result["unusable"] is None
    assert result["loss"] == pytest.approx(0, abs=1e-9)
    assert "jam.npz is left out. The joint lift never moves" in result["warnings"][0]


def test_joints_without_limits_need_their_unit_stated(tmp_path):
    path = write_arm(tmp_path / "arm.xml")
    path.write_text(path.read_text().replace(' range="-1.5 1.5"', ""))
    arm = open_arm(None, path, "tip")
    log = record(path, 0, 2)
    rows = np.column_stack([log["time_s"], np.degrees(log["command"]), np.degrees(log["position"])])

    def saved(unit):
        names = [f"{side}_{x}{unit}" for side in ("cmd", "pos") for x in ("TURN", "left_lift")]
        np.savetxt(tmp_path / "a.csv", rows, header=",".join(["time_s", *names]))
        return open_log(tmp_path / "a.csv")

    with pytest.raises(InvarError, match="--units degrees or --units radians"):
        replay(arm, saved(""))
    with pytest.raises(InvarError, match="rad/s on average"):
        replay(arm, saved(""), "radians")
    for unit, flag in (("", "degrees"), ("_deg", None), ("_deg", "degrees")):
        assert replay(arm, saved(unit), flag)["loss"] == pytest.approx(0, abs=1e-9)


def test_a_second_fit_of_the_same_file_is_refused(tmp_path, arm):
    out = tmp_path / "fitted.xml"
    log = open_log(logs(tmp_path))
    with (
        sole_writer(tmp_path / f".fitted.xml{LOCK}", out),
        pytest.raises(InvarError, match="Another invar process"),
    ):
        calibrate_servos(arm, log, out)
