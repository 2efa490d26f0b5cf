import json
import shutil

import mujoco
import numpy as np
import pytest

from invar import InvarError
from invar.data.real.joint_logs import open_log
from invar.eval.sysid.dynamics.arm import open_arm
from invar.eval.sysid.dynamics.calibrate import calibrate_servos
from invar.eval.sysid.dynamics.replay import replay
from tests.eval.sysid.dynamics.tools import TIMESTEP, write_arm, write_logs
from tests.helpers import WEDGE, run_cli


def fit_soft_arm(folder):
    """Fit a stiff model with a mesh to the logs of a soft arm that lags and has a stop."""
    truth = write_arm(folder / "truth.xml", (8, 15), damping=0.4)
    write_logs(folder / "logs", truth, 4, delay_steps=12, highest=[0.45, np.inf])
    (folder / "tag.obj").write_text(WEDGE)
    stock = write_arm(folder / "stock.xml", extra='<geom type="mesh" mesh="tag" mass="0"/>')
    asset = '<asset><mesh file="tag.obj" scale=".001 .001 .001"/></asset><worldbody>'
    stock.write_text(stock.read_text().replace("<worldbody>", asset))
    inputs = "--recording", folder / "logs", "--mjcf", stock, "--tool", "tip"
    outputs = "--out", folder / "fitted.xml", "--json", folder / "fit.json"
    output = run_cli("calibrate", "servos", *inputs, *outputs)
    (folder / "output.txt").write_text(output)


@pytest.fixture(scope="module")
def fitted(shared):
    folder = shared("my arm é", fit_soft_arm)
    result = json.loads((folder / "fit.json").read_text())
    return folder, result, (folder / "output.txt").read_text()


@pytest.mark.slow
def test_known_parameters_are_recovered_and_the_rest_are_marked(fitted):
    _, result, output = fitted
    turn = result["servos"]["turn"]
    lift = result["servos"]["lift"]
    for entry, truth in (
        (turn["gain"], 8),
        (lift["gain"], 15),
        (lift["damping"], 0.4),
        (lift["delay"], 12 * TIMESTEP),
        (turn["highest_command"], 0.45),
    ):
        assert entry["after"] == pytest.approx(truth, rel=0.05)
        assert entry["identified"]
    assert not lift["torque_limit"]["identified"]  # it was never reached
    assert lift["highest_command"]["after"] is None
    assert result["loss"] < 0.02 * result["before"]["loss"]
    assert "do not identify" in output
    assert "turn now stops at" in output


@pytest.mark.slow
def test_the_scores_are_the_written_files_on_motions_that_the_fit_never_saw(fitted, tmp_path):
    folder, result, _ = fitted
    assert (result["fitted_on"], list(result["motions"])) == (
        ["0.npz", "2.npz", "3.npz"],
        ["1.npz"],
    )
    moved = shutil.copytree(folder, tmp_path / "moved") / "fitted.xml"
    assert str(folder) not in moved.read_text()
    assert mujoco.MjModel.from_xml_path(str(moved)).nmesh == 1
    again = replay(open_arm(None, moved, "tip"), open_log(folder / "logs" / "1.npz"))
    assert again["loss"] == pytest.approx(result["loss"])


def test_a_model_is_never_overwritten(tmp_path):
    path = write_arm(tmp_path / "stock.xml")
    log = open_log(write_logs(tmp_path / "logs", path))
    with pytest.raises(InvarError, match="already exists"):
        calibrate_servos(open_arm(None, path, "tip"), log, path)
