import json
import shutil

import numpy as np
import pytest

import invar
from invar import InvarError
from invar.policy import simulation
from invar.policy.demos import Demos, record_demos
from invar.policy.episodes import CameraRig, PhotoFolders
from invar.policy.workers import Workers
from tests.helpers import recorded
from tests.policy.tools import settings_of

RIG = CameraRig(("fixed", "wrist"), (48, 48))


def test_stored_states_are_drawn_as_the_environment_showed_them(demos):
    layout = demos.layout(0)
    demo, placed = simulation.record(layout, noise=0)
    env = invar.make_env("builtin", "lift", render_mode="rgb_array", camera="wrist", size=RIG.size)
    seen, _ = env.reset(seed=layout.seed)
    for action in demo.actions[:30]:
        seen, *_ = env.step(action)
    np.testing.assert_array_equal(seen["qpos"], demo.proprioception[30])
    clean = simulation.draw(layout, placed, demo.states[[30]], RIG, 0, PhotoFolders())
    np.testing.assert_array_equal(clean[0, 0, 1], env.render())
    env.close()

    drawn = simulation.draw(layout, placed, demo.states[[30, 30]], RIG, 2, PhotoFolders())
    views = [clean[0, 0], *drawn.reshape(4, *clean.shape[2:])]
    assert len({view.tobytes() for view in views}) == 5
    with pytest.raises(InvarError, match="lays its table differently"):
        simulation.draw(demos.layout(1), placed, demo.states[:1], RIG, 0, PhotoFolders())


def test_noise_moves_the_arm_and_stays_out_of_the_actions(demos):
    noisy, _ = demos.read(0)
    calm, _ = simulation.record(demos.layout(0), noise=0)
    np.testing.assert_allclose(noisy.actions[:20], calm.actions[:20])
    assert abs(noisy.proprioception[:20] - calm.proprioception[:20]).max() > 0.005


def test_a_stopped_recording_goes_on_to_the_same_episodes_with_other_workers(demos, tmp_path):
    out = shutil.copytree(demos.folder, tmp_path / "demos")
    cut = {"episodes": [], "attempts": 0, "finished": False}
    (out / "demos.json").write_text(json.dumps(demos.about | cut))
    with pytest.raises(InvarError, match="unfinished"):
        Demos.open(out)
    with Workers(2) as two:
        assert record_demos(settings_of("demos"), out, two).about == demos.about
        with pytest.raises(InvarError, match="seed was 0 and is now 1"):
            record_demos(settings_of("demos", seed=1), out, two)
    (out / "episodes/000001.safetensors").write_bytes(b"")
    with pytest.raises(InvarError, match=r"000001.safetensors is missing or damaged"):
        Demos.open(out).read(1)


def test_peoples_push_t_episodes_become_demonstrations(tmp_path, workers):
    with np.load(recorded("pusht-human-206") / "pusht.npz") as file:
        ends = file["episode_ends"][:3]
        arrays = {name: file[name][: ends[-1]] for name in ("state", "action")}
    np.savez(path := tmp_path / "people.npz", episode_ends=ends, **arrays)
    config = settings_of("demos", task="pusht", human=str(path))
    demos = record_demos(config, tmp_path / "demos", workers)
    demo, placed = demos.read(1)
    np.testing.assert_array_equal(demo.actions, arrays["action"][ends[0] : ends[1]])
    rig = CameraRig(("fixed",), (64, 64))
    frames = simulation.draw(demos.layout(1), placed, demo.states[[0, -1]], rig, 0, PhotoFolders())
    red, green, blue = np.moveaxis(frames.astype(int), -1, 0)
    first, last = ((green > red + 30) & (green > blue + 30)).sum(axis=(1, 2, 3, 4))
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
        ({"human": "people.npz"}, "Add --task pusht"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, workers, changes, message):
    with pytest.raises(InvarError, match=message):
        record_demos(settings_of("demos", **changes), tmp_path / "demos", workers)
    assert not any(tmp_path.iterdir())
