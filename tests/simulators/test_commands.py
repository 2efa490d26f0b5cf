"""From an environment or its demonstrations to a success table, at tiny sizes, in each stack."""

import json

import h5py
import numpy as np
import pytest

from invar.sim.envs.registry import open_external
from invar.sim.envs.spec import EnvSpec
from tests.helpers import ROOT, TINY, TINY_ADAPT, run_cli
from tests.simulators.tools import require

pytestmark = pytest.mark.slow

FACTORIES = ROOT / "benchmarks" / "simulators.py"
ALOHA = "gym_aloha/AlohaTransferCube-v0"
STEPS = 6


def write_lift(folder):
    require("robosuite")
    from benchmarks.simulators import write_lift_demos

    write_lift_demos(folder / "lift.hdf5", episodes=3)
    return ["--demos", folder / "lift.hdf5"], ["--data", folder / "lift.hdf5"], "agentview"


def write_fetch(folder):
    require("gymnasium_robotics")
    env = ["--env", f"{FACTORIES}:fetch"]
    run_cli("policy", "demos", *env, "--episodes", 3, "--workers", 1, "--out", folder / "demos")
    return env, [*env, "--data", folder / "demos"], "front"


def write_aloha(folder):
    require("gym_aloha")
    env = open_external(EnvSpec(ALOHA))
    (folder / "act").mkdir()
    for number in range(3):
        observation, _ = env.reset(seed=number)
        rows = []
        for _ in range(20):
            action = observation["qpos"] + 0.02
            rows.append((observation["qpos"], env.data.qpos[16:].copy(), action))
            observation, *_ = env.step(action)
        with h5py.File(folder / "act" / f"episode_{number}.hdf5", "w") as file:
            names = "observations/qpos", "observations/env_state", "action"
            file.update(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    options = ["--env", ALOHA]
    return [*options, "--demos", folder / "act"], [*options, "--data", folder / "act"], "top"


@pytest.mark.parametrize("write", [write_lift, write_fetch, write_aloha])
def test_demonstrations_lead_to_an_encoder_a_policy_and_a_success_table(write, tmp_path):
    source, data, camera = write(tmp_path)
    adapted, policy, rollout, table = (tmp_path / name for name in ("a", "p", "r", "t"))
    run_cli("adapt", *source, "--config", TINY_ADAPT, "--render.camera", camera, "--out", adapted)

    common = [*data, "--config", TINY, "--workers", 1]
    encoder = ["--encoder", adapted / "encoder"]
    training = ["--camera", camera, "--stride", 4, "--validation-episodes", 0, "--draws", 1]
    run_cli("policy", "train", *common, *encoder, *training, "--out", policy)
    playing = ["--condition", "all", "--max-steps", STEPS]
    run_cli("policy", "rollout", *common, "--policy", policy, *playing, "--out", rollout)
    episodes = json.loads((rollout / "result.json").read_text())["episodes"]
    assert episodes == [{"success": False, "steps": STEPS}] * 2  # No task is done so soon.

    few = ["--policies", "invar", "--seeds", 0, "--policy.validation-episodes", 0]
    few += ["--rollout.max-steps", STEPS, "--policy.stride", 4, "--policy.cameras", camera]
    run_cli("policy", "benchmark", *common, *encoder, *few, "--out", table)
    success = json.loads((table / "result.json").read_text())["success"]
    assert success == {"invar": {"clean": 0, "all": 0}}
