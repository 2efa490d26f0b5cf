"""Living beside other software, in real processes."""

import sys

import pytest

from tests.helpers import ROOT, invar, refused

pytestmark = pytest.mark.slow

RENDERS_FIRST = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
renderer = mujoco.Renderer(model, 16, 16)
renderer.render()

import invar, torch
frame = renderer.render()
print(invar.load("invar-small-v3")(frame).cls.shape)
weight = torch.nn.Parameter(torch.ones(1))
weight.grad = torch.ones(1)
torch.optim.AdamW([weight]).step()
renderer.close()
"""
WITHOUT_OUR_TASKS = """
import sys
sys.modules.update(dict.fromkeys(["mink", "mujoco_menagerie", "torch"]))
import gymnasium, invar, invar.eval.sysid.dynamics.arm
from invar.sim.envs.registry import open_external
env = invar.randomize(gymnasium.make("Reacher-v5"), size=(16, 24))
print(env.reset()[0]["pixels"]["free"].shape)
try:
    invar.make_env("builtin", "lift")
except invar.InvarError as error:
    print(error)
"""


def test_an_encoder_loads_and_torch_trains_after_the_user_has_rendered():
    assert "384]" in invar("-c", RENDERS_FIRST, program=sys.executable, cwd=ROOT)


def test_randomizing_needs_no_torch_mink_or_menagerie():
    output = invar("-c", WITHOUT_OUR_TASKS, program=sys.executable, cwd=ROOT)
    assert "(16, 24, 3)" in output
    assert "pip install 'invar-encoder[sim,tasks]'" in output


def test_a_broken_mujoco_is_not_blamed_on_mesa(tmp_path, user_scene):
    (tmp_path / "mujoco").mkdir()
    (tmp_path / "mujoco/__init__.py").write_text("import mujoco._specs")  # Its files are gone.
    command = "-m", "invar", "render", "--mjcf", user_scene, "--pairs", 4, "--out", tmp_path / "out"
    env = {"PYTHONPATH": str(tmp_path), "MUJOCO_GL": ""}
    output = " ".join(refused(*command, program=sys.executable, env=env, cwd=ROOT).split())
    assert "pip install --force-reinstall 'mujoco==" in output
    assert "Mesa" not in output
