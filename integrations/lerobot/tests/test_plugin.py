"""The plugin in the real LeRobot, on data from `invar policy demos`. Run: make test-lerobot"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lerobot.configs import NormalizationMode
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.factory import make_pre_post_processors
from lerobot_policy_invar import InvarConfig, InvarPolicy
from lerobot_policy_invar.modeling_invar import FeatureMap
from safetensors.numpy import load_file

import invar

SMALL_ACT = (
    "--policy.chunk_size=8 --policy.n_action_steps=4 --policy.dim_model=64 --policy.n_heads=4 "
    "--policy.dim_feedforward=128 --policy.n_encoder_layers=1 --policy.use_vae=false "
    "--policy.image_size=56 --policy.optimizer_lr=1e-3 --policy.device=cpu"
)


def run(program, *arguments):
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my wörk")
    flags = "--episodes", 3, "--lerobot", folder / "data", "--lerobot-size", "60x80"
    run("invar", "policy", "demos", "--out", folder / "demos", *flags)
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    return LeRobotDataset("local/lift", root=folder / "data")


@pytest.fixture(scope="module")
def checkpoints(folder):
    run("invar", "export", "invar-small-v3", "--out", folder / "encoder")
    run(
        "lerobot-train",
        *("--policy.type=invar", f"--policy.encoder={folder / 'encoder'}", *SMALL_ACT.split()),
        *("--dataset.repo_id=local/lift", f"--dataset.root={folder / 'data'}"),
        *("--steps=60", "--save_freq=30", "--batch_size=8", "--num_workers=0"),
        *("--policy.push_to_hub=false", f"--output_dir={folder / 'run'}"),
    )
    shutil.rmtree(folder / "encoder")  # a robot's computer has the checkpoint alone
    return sorted(folder.glob("run/checkpoints/0*/pretrained_model"))


def test_lerobot_opens_our_dataset(folder, dataset):
    demo = load_file(folder / "demos/episodes/000001.safetensors")
    assert dataset.num_episodes == 3
    step = dataset[dataset.meta.episodes[1]["dataset_from_index"] + 20]
    assert (step["episode_index"], step["frame_index"], step["task"]) == (1, 20, "lift")
    assert step["action"].tolist() == pytest.approx(demo["actions"][20], abs=1e-6)
    assert step["observation.images.fixed"].shape == (3, 60, 80)
    assert dataset[len(dataset) - 1]["observation.images.fixed"].std() > 0.02


def test_a_reloaded_policy_selects_actions_like_the_experts(checkpoints, dataset):
    policy = InvarPolicy.from_pretrained(checkpoints[-1])
    preprocess, postprocess = make_pre_post_processors(policy.config, str(checkpoints[-1]))
    chosen = []
    expert = []
    for step in map(dataset.__getitem__, range(0, len(dataset), 10)):
        policy.reset()
        observation = {
            name: value for name, value in step.items() if name.startswith("observation")
        }
        chosen.append(postprocess(policy.select_action(preprocess(observation)))[0])
        expert.append(step["action"])
    chosen = torch.stack(chosen)
    expert = torch.stack(expert)
    assert (chosen - expert).abs().mean() < 0.8 * (expert.mean(0) - expert).abs().mean()


def test_act_sees_the_frozen_encoders_own_features(checkpoints, dataset):
    policy = InvarPolicy.from_pretrained(checkpoints[-1])
    preprocess, _ = make_pre_post_processors(policy.config, str(checkpoints[-1]))
    step = {name: value for name, value in dataset[0].items() if name.startswith("observation")}
    step["observation.images.fixed"] = frame = step["observation.images.fixed"][:, :56, :70]
    captured = []
    policy.model.backbone.register_forward_hook(
        lambda *call: captured.append(call[2]["feature_map"])
    )
    policy.select_action(preprocess(step))
    ours = invar.load("invar-small-v3", input_range=(0, 1))(frame).patches
    torch.testing.assert_close(captured[0][0].permute(1, 2, 0), ours)


def test_training_resumes(checkpoints, folder):
    config = checkpoints[-1] / "train_config.json"
    run("lerobot-train", f"--config_path={config}", "--resume=true", "--steps=62")
    (state,) = folder.glob("run/checkpoints/last/training_state/training_step.json")
    assert json.loads(state.read_text())["step"] == 62


def test_settings_that_would_spoil_the_features_are_refused(checkpoints):
    with pytest.raises(ValueError, match="normalizes frames itself"):
        InvarConfig(normalization_mapping={"VISUAL": NormalizationMode.MEAN_STD})
    with pytest.raises(invar.InvarError, match="was trained on"):
        InvarPolicy.from_pretrained(checkpoints[0], cli_overrides=["--encoder=invar-small-v3"])


def test_deleting_an_episode_keeps_the_statistics(folder, dataset):
    kept = delete_episodes(dataset, [0], output_dir=folder / "kept", repo_id="local/kept")
    files = [folder / f"demos/episodes/00000{number}.safetensors" for number in (1, 2)]
    actions = np.concatenate([load_file(file)["actions"] for file in files])
    np.testing.assert_allclose(kept.meta.stats["action"]["std"], actions.std(axis=0), atol=1e-4)
    assert kept.meta.stats["observation.images.fixed"]["mean"].shape == (3, 1, 1)


def test_each_camera_keeps_its_proportions():
    backbone = FeatureMap(invar.load("invar-small-v3", input_range=(0, 1)), 28)
    for size, grid in [((120, 60), (4, 2)), ((1100, 2200), (2, 4))]:
        assert backbone(torch.rand(1, 3, *size))["feature_map"].shape[2:] == grid
