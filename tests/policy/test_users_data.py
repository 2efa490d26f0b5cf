"""Policies on a user's demonstrations, and in a user's environment."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import invar
from invar import InvarError
from invar.config import load
from invar.data.real import video
from invar.data.real.demonstrations import open_demonstrations
from invar.data.real.lerobot_writer import LeRobotWriter
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from invar.policy.config import PolicyConfig
from invar.policy.demos import record_demos
from invar.policy.episodes import CameraRig, EpisodeSpec, ReplaySource, ShiftConfig
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.jobs import DescribeExternal, ExecuteChunk, StartEpisode
from invar.policy.replay import DemoReplay
from invar.policy.rollout import rollout, run_episodes
from invar.policy.train import open_data, train_policy
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.envs.spec import EnvSpec
from tests.helpers import TINY, run_cli
from tests.policy import user_env
from tests.policy.tools import ENCODER, InProcessPool, config_of
from tests.policy.user_env import NAME, write_act, write_robomimic

SIZE = (48, 48)


def settings(**changes):
    return config_of("policy", **{"stride": 1, "chunk": 2, "execute": 2} | changes)


def frames_of(data, number, random_views=0):
    batches = data.frames(range(number, number + 1), [SIZE] * len(data.cameras), random_views)
    return np.concatenate([batch[0] for batch in batches])


def red(frames):
    return (frames[..., 0] > 100) & (frames[..., 1:].max(axis=-1) < 60)


def ball_of(frame):
    """Where the top camera shows the ball, in meters."""
    row, column = np.argwhere(red(frame)).mean(axis=0) + 0.5
    return np.array([column - 24, 24 - row]) / 24 * np.tan(np.pi / 8) * 0.94


def write_lerobot(folder, columns):
    """`columns` gives an episode's table from its qpos and actions. The frames are gray."""
    tables = [columns(*user_env.record(number)) for number in range(3)]
    names = {key: [f"n{i}" for i in range(x.shape[1])] for key, x in tables[0].items()}
    writer = LeRobotWriter(
        folder=folder, robot="r", task="t", fps=10, cameras=["top"], size=SIZE, columns=names
    )
    for number, table in enumerate(tables):
        steps = len(next(iter(table.values())))
        writer.add_videos(number, [np.full((steps, *SIZE, 3), 90, np.uint8)])
    writer.finish(tables)
    return folder


def test_each_robomimic_episode_is_rendered_in_its_own_model(tmp_path, workers):
    path = write_robomimic(tmp_path / "d.hdf5", radii=[0.04, 0.08, 0.04])
    data = open_data(path, settings(cameras="top"), workers)
    small = frames_of(data, 0)
    large = frames_of(data, 1)
    assert red(large[0]).sum() / red(small[0]).sum() == pytest.approx(4, rel=0.35)
    np.testing.assert_allclose(ball_of(large[0, 0]), user_env.record(1)[0][0, 2:4], atol=0.02)
    first, second = frames_of(data, 1, random_views=2)[0]
    assert abs(first.astype(int) - second).mean() > 10


@pytest.mark.parametrize("layout", ["robomimic", "act", "lerobot"])
def test_states_are_rendered_and_observed_in_the_users_environment(tmp_path, workers, layout):
    if layout == "lerobot":
        # Its `observation.state` is as wide as the environment's, but means something else.
        path = write_lerobot(
            tmp_path, lambda q, a: {"observation.state": -q[:, :2], "sim_state": q, "action": a}
        )
    elif layout == "act":
        path = write_act(tmp_path / "act", with_objects=True)
    else:
        path = write_robomimic(tmp_path / "d.hdf5")
    data = open_data(path, settings(env=NAME), workers)
    qpos, actions = user_env.record(2)
    assert (data.cameras, data.hz) == (("top",), 10)
    np.testing.assert_allclose(data.episodes[2].proprioception, qpos[:, :2], atol=1e-6)
    np.testing.assert_allclose(data.episodes[2].actions, actions, atol=1e-6)
    np.testing.assert_allclose(ball_of(frames_of(data, 2)[0, 0]), qpos[0, 2:4], atol=0.02)


def test_states_that_leave_out_what_a_reset_moves_are_refused(tmp_path, workers):
    path = write_robomimic(tmp_path / "d.hdf5")
    config = settings(env=f"{NAME}_moving")
    with pytest.raises(InvarError, match="changes body_pos at each reset"):
        open_data(path, config, workers)
    with h5py.File(path, "a") as file:
        for episode in file["data"].values():
            poses = np.zeros((len(episode["states"]), 3, 3))
            poses[:, 1] = 9, 0, 0  # The hand is out of view.
            episode["body_pos"] = poses
    frames = frames_of(open_data(path, config, workers), 0).astype(int)
    assert red(frames).any()
    assert not (frames[..., 2] > frames[..., 0] + 60).any()


def test_a_robosuite_model_is_drawn_without_the_teleoperators_markers(tmp_path):
    path = write_robomimic(tmp_path / "d.hdf5")
    xml = user_env.XML.format(radius=0.06).replace("<freejoint/>", '<freejoint/><site name="aim"/>')
    with h5py.File(path, "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Lift", "type": 1})
        file["data/demo_0"].attrs["model_file"] = xml
    source = ReplaySource.of(open_demonstrations(path), None, None, ())
    assert DemoReplay(source).stage(0).scene.model.site("aim").rgba[3] == 0
    assert DemoReplay(source, ((), (0,), ())).stage(0).scene.model.site("aim").rgba[3] == 1


def test_an_environment_that_ignores_its_seed_is_refused_or_warned_of(capsys):
    with pytest.raises(InvarError, match="two resets with the same seed"):
        DescribeExternal(EnvSpec("tests.policy.user_env:Unseeded"))()
    DescribeExternal(EnvSpec(NAME))()
    assert "same state" not in "".join(capsys.readouterr())
    DescribeExternal(EnvSpec("tests.policy.user_env:OneStart"))()
    assert "same state" in " ".join("".join(capsys.readouterr()).split())


def test_each_episode_of_a_reused_environment_gets_its_own_actions(workers):
    class Seeker:
        """Goes to where it sees the ball."""

        cameras = ("top",)
        frame_sizes = (SIZE,)

        def __call__(self, frames, proprioception):
            offset = ball_of(frames["top"][0]) - proprioception[0]
            return np.tile(offset / np.linalg.norm(offset), (1, 2, 1))

    specs = [EpisodeSpec("", NAME, seed, EnvSpec(NAME), max_steps=8) for seed in (3, 4, 5)]
    specs.append(EpisodeSpec("", NAME, 3, EnvSpec(NAME), max_steps=2))
    results = run_episodes(Seeker(), specs, ShiftConfig(), workers)
    assert [result.success for result in results] == [True, True, True, False]
    assert len(results[3].states) == 3
    for seed, result in zip((3, 4, 5), results, strict=False):
        np.testing.assert_allclose(result.states[0], user_env.record(seed)[0][0])


def test_an_episode_looks_the_same_whatever_ran_before_it():
    def first_frame(seed, condition):
        spec = EpisodeSpec("", NAME, seed, EnvSpec(NAME), max_steps=1)
        shift = ShiftConfig(CONDITIONS[condition], "test")
        observation = StartEpisode(0, spec, CameraRig(("side",), (SIZE,)), shift)()
        ExecuteChunk(0, np.ones((1, 2)))()
        return observation.frames[0]

    order = [(1, "all"), (2, "all"), (1, "all"), (1, "clean"), (1, "all")]
    fresh, other, reused, _, reopened = (first_frame(*episode) for episode in order)
    assert abs(fresh.astype(int) - other).mean() > 10
    np.testing.assert_array_equal(reused, fresh)
    np.testing.assert_array_equal(reopened, fresh)


def test_no_stored_file_imports_a_module(tmp_path, workers, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("named_in_a_file.py").write_text("open('imported', 'w')\n")
    path = write_robomimic(tmp_path / "d.hdf5", radii=[0.06] * 3)
    with h5py.File(path, "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_name": "named_in_a_file:make", "type": 2})
    train_policy(settings(cameras=[]), path, None, Path("policy"), workers)
    metadata = json.loads(Path("policy/policy.json").read_text())
    metadata["world"] = {"robot": "", "task": "named_in_a_file:make"}
    Path("policy/policy.json").write_text(json.dumps(metadata))
    for data in (None, path):
        with pytest.raises(InvarError, match="Name the environment with --env"):
            rollout(Path("policy"), config_of("rollout"), Path("out"), workers, data=data)
    assert not Path("imported").exists()
    assert "named_in_a_file" not in sys.modules


@pytest.mark.slow
def test_the_benchmark_plays_in_the_users_environment(tmp_path, monkeypatch):
    monkeypatch.setattr("invar.workflows.benchmark.benchmark.WorkerPool", InProcessPool)
    out = tmp_path / "out"
    flags = (
        *("policy", "benchmark", "--config", TINY, "--encoder", ENCODER, "--backbone", ENCODER),
        *("--env", NAME, "--data", write_robomimic(tmp_path / "d.hdf5"), "--out", out),
        *("--workers", 1, "--policy.stride", 3, "--rollout.videos", 1, "--rollout.max-steps", 3),
    )
    run_cli(*flags)
    result = json.loads((out / "result.json").read_text())
    assert list(result["tasks"]) == [NAME]
    assert result["trials"] == {"finished": 4, "planned": 4}
    assert result["success"]["backbone_dr"] == {"clean": 0, "all": 0}  # Five steps are needed.

    (trial,) = out.glob("*/invar/seed-0")
    head = trial / "policy/head.safetensors"
    film = trial / "all/videos/episode-000.mp4"
    weights = head.read_bytes()
    frames = np.array(list(video.read_frames(film, range(4))), float)
    for path in head, film:
        path.write_bytes(path.read_bytes()[:999])
    run_cli(*flags)
    assert head.read_bytes() == weights
    difference = abs(frames - list(video.read_frames(film, range(4))))
    assert difference.mean() < 3  # H.264 encodes the same frames a little differently each time.


def test_an_environments_expert_is_recorded_and_named_again_to_train(tmp_path, workers):
    demos = record_demos(config_of("demos", env=NAME, noise=0), tmp_path, workers)
    demo = demos.read(1)
    np.testing.assert_allclose(np.diff(demo.proprioception, axis=0), 0.05 * demo.actions[:-1], 1e-5)
    with pytest.raises(InvarError, match="Name that environment with --env"):
        open_data(tmp_path, settings(), workers)
    data = open_data(tmp_path, settings(env=NAME), workers)
    assert data.frame_count == 3 * len(demo.actions)  # The expert's action hardly ever changes.
    np.testing.assert_allclose(ball_of(frames_of(data, 1)[0, 0]), demo.states[0, 2:4], atol=0.02)


def test_each_camera_keeps_its_proportions(tmp_path, workers):
    sizes = {"tall": (96, 32), "wide": (48, 96)}
    path = write_act(tmp_path / "act", sizes=sizes)
    metadata = train_policy(settings(), path, ENCODER, tmp_path / "policy", workers)
    assert metadata["frame_sizes"] == [[96, 32], [32, 64]]
    rng = np.random.default_rng(0)
    frames = {name: rng.integers(256, size=(*x, 3), dtype=np.uint8) for name, x in sizes.items()}
    policy = invar.load_policy(tmp_path / "policy")
    features = policy.extractor(list(frames.values()), policy.frame_sizes)
    tall = invar.load(ENCODER)(frames["tall"]).patches.flatten(0, 1)
    torch.testing.assert_close(features[0, 0], tall)

    # Padding takes no part: changing it, but not its mean, changes no action.
    changed = features.clone()
    changed[1, 0, -2:] += torch.tensor([[5.0], [-5.0]]) * torch.randn(features.shape[-1])
    pose = torch.zeros(1, 2)
    torch.testing.assert_close(policy.head(changed[None], pose), policy.head(features[None], pose))

    wider = frames | {"wide": np.pad(frames["wide"], ((0, 0), (30, 30), (0, 0)))}
    with pytest.raises(InvarError, match=r"'wide' are 48x156.*fit='crop'"):
        policy(wider, pose[0])
    cropping = invar.load_policy(tmp_path / "policy", fit="crop")
    np.testing.assert_array_equal(cropping(wider, pose[0]), policy(frames, pose[0]))


def test_frames_over_2048_px_are_taken():
    extractor = FeatureExtractor(ENCODER, torch.device("cpu"))
    large, small = (np.full((n, 2 * n, 3), 90, np.uint8) for n in (1100, 32))
    features = [extractor([frame], [(32, 64)]) for frame in (large, small)]
    torch.testing.assert_close(*features, atol=1e-3, rtol=0)


def test_a_recording_keeps_every_frame_and_a_flag_names_its_actions(tmp_path, workers):
    path = write_lerobot(tmp_path / "data", lambda q, a: {"state": q[:, :2], "actions": 0 * a})
    with pytest.raises(InvarError, match=r"with --action. Did you mean 'actions'"):
        open_data(path, settings(proprioception="state"), workers)
    config = settings(proprioception="state", action="actions")
    metadata = train_policy(config, path, ENCODER, tmp_path / "policy", workers)
    assert metadata["frames"] == sum(len(user_env.record(number)[0]) for number in range(3))

    info = path / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": 30}))
    with pytest.raises(InvarError, match=r"hz was 10.0 and is now 30.0"):
        train_policy(config, path, ENCODER, tmp_path / "policy", workers)


def test_changed_frames_are_encoded_again(tmp_path, workers):
    path = write_act(tmp_path / "act", sizes={"top": (32, 32)})
    before = train_policy(settings(), path, ENCODER, tmp_path / "before", workers)
    with h5py.File(path / "episode_1.hdf5", "a") as file:
        file["observations/images/top"][2] = 0
    with pytest.raises(InvarError, match="data was"):
        train_policy(settings(), path, ENCODER, tmp_path / "before", workers)
    after = train_policy(settings(), path, ENCODER, tmp_path / "after", workers)
    assert before["chosen"]["weights"] != after["chosen"]["weights"]


def test_a_users_data_gets_full_size_defaults_and_the_policy_hides_their_home(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_encoder(load_backbone(ENCODER), tmp_path / "encoder")
    path = write_act(tmp_path / "act", 2, sizes={"top": (32, 32)})
    out = tmp_path / "policy"
    flags = "--data", path, "--encoder", tmp_path / "encoder", "--epochs", 5, "--width", 8
    run_cli("policy", "train", *flags, "--out", out)
    text = (out / "policy.json").read_text()
    assert json.loads(text)["frame_sizes"] == [[224, 224]]
    assert json.loads(text)["frames"] == sum(len(user_env.record(seed)[0]) for seed in range(2))
    assert str(tmp_path) not in text
    assert invar.load_policy(out).hz == 50
    quickstart = load(PolicyConfig, "policy", "quickstart")
    assert (quickstart.size, quickstart.stride) == (84, 4)
