import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import invar
from invar import InvarError
from invar._utils.files import sha256
from invar.policy.demos import Demos, record_demos
from invar.policy.episodes import NO_PHOTOS, CameraRig
from invar.policy.jobs import RecordDemo, RenderDemo
from invar.sim.workers import WorkerPool
from tests.helpers import recorded
from tests.policy.tools import config_of

RIG = CameraRig(("fixed", "wrist"), ((48, 48), (32, 48)))


@pytest.fixture(scope="module")
def noiseless_demo(demos):
    return RecordDemo(demos.spec(0), noise=0)()


def test_stored_states_are_rendered_as_the_environment_showed_them(demos, noiseless_demo):
    demo = noiseless_demo
    spec = demos.spec(0)
    env = invar.make_env("builtin", "lift", render_mode="rgb_array", camera="wrist", size=(32, 48))
    observation, _ = env.reset(seed=spec.seed)
    for action in demo.actions[:30]:
        observation, *_ = env.step(action)
    np.testing.assert_array_equal(observation["qpos"], demo.proprioception[30])
    job = RenderDemo(spec, demo.placed, {"qpos": demo.states[[30]]}, RIG, 0, NO_PHOTOS)
    _, clean = job()
    np.testing.assert_array_equal(clean[0, 0], env.render())
    env.close()

    _, randomized = replace(job, states={"qpos": demo.states[[30, 30]]}, random_views=2)()
    views = [clean[0, 0], *randomized.reshape(4, *clean.shape[2:])]
    assert len({view.tobytes() for view in views}) == 5
    with pytest.raises(InvarError, match="places its objects differently"):
        replace(job, spec=demos.spec(1))()


def test_noise_moves_the_arm_and_stays_out_of_the_actions(demos, noiseless_demo):
    noisy = demos.read(0)
    np.testing.assert_allclose(noisy.actions[:20], noiseless_demo.actions[:20])
    assert abs(noisy.proprioception[:20] - noiseless_demo.proprioception[:20]).max() > 0.005


def test_building_a_job_imports_neither_mujoco_nor_torch():
    code = "import sys, invar.policy.demos; assert not {'mujoco', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_stopped_recording_resumes_to_the_same_episodes_with_other_workers(demos, tmp_path):
    out = shutil.copytree(demos.folder, tmp_path / "demos")
    stopped = {"episodes": [], "attempts": 0, "finished": False}
    (out / "demos.json").write_text(json.dumps(demos.metadata | stopped))
    with pytest.raises(InvarError, match="unfinished"):
        Demos.open(out)
    with WorkerPool(2) as two:
        assert record_demos(config_of("demos"), out, two).metadata == demos.metadata
        with pytest.raises(InvarError, match="seed was 0 and is now 1"):
            record_demos(config_of("demos", seed=1), out, two)


def test_a_recording_is_finished_only_by_the_expert_that_began_it(demos, workers, tmp_path):
    out = shutil.copytree(demos.folder, tmp_path / "demos")
    first = demos.metadata["episodes"][0]
    stopped = {"episodes": [first], "attempts": 1, "finished": False}
    (out / "demos.json").write_text(json.dumps(demos.metadata | stopped))
    assert record_demos(config_of("demos"), out, workers).metadata == demos.metadata

    episode = out / "episodes/000000.safetensors"
    arrays = load_file(episode)
    save_file(arrays | {"actions": arrays["actions"] + 0.01}, episode)
    stopped["episodes"] = [first | {"sha256": sha256(episode)}]
    (out / "demos.json").write_text(json.dumps(demos.metadata | stopped))
    with pytest.raises(InvarError, match="expert now moves differently"):
        record_demos(config_of("demos"), out, workers)


def test_a_damaged_episode_is_refused_and_then_recorded_again(demos, workers, tmp_path):
    out = shutil.copytree(demos.folder, tmp_path / "demos")
    episode = out / "episodes/000001.safetensors"
    whole = episode.read_bytes()
    episode.write_bytes(whole[:99])
    with pytest.raises(InvarError, match=r"000001.safetensors is missing or damaged"):
        Demos.open(out).read(1)
    record_demos(config_of("demos"), out, workers)
    assert episode.read_bytes() == whole


def test_human_push_t_episodes_become_demonstrations(tmp_path, workers):
    with np.load(recorded("pusht-human-206") / "pusht.npz") as file:
        ends = file["episode_ends"][:3]
        arrays = {name: file[name][: ends[-1]] for name in ("state", "action")}
    path = tmp_path / "human.npz"
    np.savez(path, episode_ends=ends, **arrays)
    config = config_of("demos", task="pusht", human=str(path))
    demos = record_demos(config, tmp_path / "demos", workers)
    demo = demos.read(1)
    np.testing.assert_array_equal(demo.actions, arrays["action"][ends[0] : ends[1]])
    rig = CameraRig(("fixed",), ((64, 64),))
    (frames,) = demos.render_job(1, rig, [0, -1])()
    red, green, blue = np.moveaxis(frames.astype(int), -1, 0)
    first, last = ((green > red + 30) & (green > blue + 30)).sum(axis=(1, 2, 3))
    assert last < first / 2  # the block ends up over the green goal

    np.savez(path, episode_ends=ends[:2], **arrays)
    with pytest.raises(InvarError, match="does not hold two or more Push-T episodes"):
        record_demos(config, tmp_path / "other", workers)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "lfit"}, "Did you mean 'lift'"),
        ({"task": "play"}, "has no goal"),
        ({"robot": "aloha"}, "cannot do 'lift'"),
        ({"human": "human.npz"}, "Add --task pusht"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, workers, changes, message):
    with pytest.raises(InvarError, match=message):
        record_demos(config_of("demos", **changes), tmp_path / "demos", workers)
    assert not any(tmp_path.iterdir())
