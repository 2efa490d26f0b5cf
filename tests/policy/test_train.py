import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import invar
from invar import InvarError
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from invar.policy import head
from invar.policy.behavior_cloning import BehaviorCloning
from invar.policy.data import open_data
from invar.policy.episodes import PhotoFolders
from invar.policy.feature_cache import cached_features
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.feature_noise import disturbed
from invar.policy.rollout import rollout
from invar.policy.train import checkpoint_epochs, train_policy
from tests.helpers import recorded
from tests.policy.tools import ENCODER, settings_of

CPU = torch.device("cpu")
SHAPE = head.PolicyHeadConfig(
    cameras=2, places=12, dim=8, proprioception=3, action=2, chunk=1, width=16, queries=2
)
FRAMES = {
    "fixed": np.full((48, 64, 3), 90, np.uint8),
    "wrist": np.tile(np.eye(3, dtype=np.uint8) * 99, (4, 1, 1)),
}


@given(st.integers(5, 100_000))
def test_there_are_five_checkpoints_and_the_last_epoch_is_one(epochs):
    chosen = checkpoint_epochs(epochs)
    assert chosen == sorted(set(chosen))
    assert (len(chosen), chosen[-1]) == (5, epochs)


def test_the_head_starts_as_a_ridge_regression_and_learns_where_a_patch_is():
    torch.manual_seed(0)
    count, model = 512, head.PolicyHead(SHAPE)
    patches, poses = 0.1 * torch.randn(count, 2, 3, 4, 8), torch.randn(count, 3)
    rows, columns = torch.randint(3, (count,)), torch.randint(4, (count,))
    patches[torch.arange(count), 1, rows, columns] += 1
    chunks = (torch.stack([rows, columns], dim=1) + poses[:, :2])[:, None]
    model.fit_scales(patches, poses, chunks)
    standard = (poses - poses.mean(0)) / poses.std(0, correction=0)
    linear = Ridge(head.RIDGE * count).fit(standard, chunks[:, 0]).predict(standard)
    guessed = (model(patches, poses) - model.guess_error * model.outlet.bias).detach()
    np.testing.assert_allclose(guessed[:, 0], linear, atol=1e-4)

    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for batch in torch.randint(400, (150, 32)):
        optimizer.zero_grad()
        model.loss(patches[batch], poses[batch], chunks[batch]).backward()
        optimizer.step()
    assert model.loss(patches[400:], poses[400:], chunks[400:]) < 0.3  # the guess alone gives 0.9


@pytest.mark.parametrize(("modes", "goes_round"), [(1, False), (6, True)])
def test_with_several_modes_the_head_takes_the_commonest_way_and_not_the_middle(modes, goes_round):
    torch.manual_seed(0)
    model = head.PolicyHead(replace(SHAPE, cameras=0, modes=modes))
    poses, ways = torch.randn(2048, 3), torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
    taken = torch.tensor([0.4, 0.2, 0.2, 0.2]).multinomial(len(poses), replacement=True)
    side = poses[:, :1].sign()  # which way is commonest depends on the pose
    chunks = (side * ways[taken])[:, None]
    model.fit_scales(None, poses, chunks)
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    for batch in torch.randint(len(poses), (200, 64)):
        optimizer.zero_grad()
        model.loss(None, poses[batch], chunks[batch]).backward()
        optimizer.step()
    played = model(None, poses)[:, 0].detach()
    wanted = side * ways[0] * goes_round
    assert (played - wanted).norm(dim=1).median() < 0.3


def test_the_head_passes_over_a_place_where_nothing_happened_in_training():
    torch.manual_seed(0)
    model, patches, poses = head.PolicyHead(SHAPE), torch.zeros(64, 2, 3, 4, 8), torch.randn(64, 3)
    patches[:, :, 0, 0] = torch.randn(64, 2, 8)
    model.fit_scales(patches, poses, torch.randn(64, 1, 2))

    def change_from_an_object_at(row):
        moved = patches.clone()
        moved[:, :, row, 0] += torch.randn(8)
        return (model.attention(moved, poses, 0) - model.attention(patches, poses, 0)).abs().mean()

    assert change_from_an_object_at(2) < 0.3 * change_from_an_object_at(0)


def test_cached_features_are_the_frames_and_survive_a_stop(demos, workers, tmp_path, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path))
    data, eyes = (
        open_data(demos.folder, settings_of("policy"), workers),
        FeatureExtractor(ENCODER, CPU),
    )
    frames, asked = data.frames, []

    def stopping(episodes, *rest):
        asked.append(episodes.start)
        if asked == [0, 2]:
            raise KeyboardInterrupt
        return frames(episodes, *rest)

    data.frames = stopping
    with pytest.raises(KeyboardInterrupt):
        cached_features(data, eyes, (32, 32), 0, PhotoFolders(), 1)
    for _ in range(2):
        (clean,) = cached_features(data, eyes, (32, 32), 0, PhotoFolders(), 1).views
    assert asked == [0, 2, 2]
    pixels = np.concatenate([np.concatenate(one, 1) for one in frames(range(3), (32, 32), 0)])
    np.testing.assert_allclose(clean, invar.load(ENCODER)(pixels).patches, atol=5e-3)


def test_a_stopped_training_ends_at_the_same_weights(demos, workers, policy_path, tmp_path):
    epoch = BehaviorCloning.epoch

    def stopping(self, number):
        if number == 3:
            raise KeyboardInterrupt
        return epoch(self, number)

    arguments = settings_of("policy"), demos.folder, ENCODER, tmp_path, workers
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BehaviorCloning, "epoch", stopping)
        train_policy(*arguments)
    with pytest.raises(InvarError, match="unfinished"):
        invar.load_policy(tmp_path)
    with pytest.raises(InvarError, match=r"lr was 0.001 and is now 0.5"):
        train_policy(settings_of("policy", lr=0.5), *arguments[1:])
    assert len(train_policy(*arguments)["checkpoints"]) == 5
    for name in ("head.safetensors", "metrics.jsonl"):
        assert (tmp_path / name).read_bytes() == (policy_path / name).read_bytes()


def test_a_policy_with_several_modes_is_saved_whole(demos, workers, tmp_path):
    config = settings_of("policy", modes=3, validation_episodes=0)
    train_policy(config, demos.folder, ENCODER, tmp_path, workers)
    policy = invar.load_policy(tmp_path)
    assert policy._head.choice.weight.any(dim=1).tolist() == [True] * 3  # they start at zero
    assert policy(FRAMES, np.zeros(8)).shape == (40, 7)


def test_a_policy_takes_any_size_and_batch_and_uses_its_cameras(policy_path):
    policy, pose = invar.load_policy(policy_path), np.zeros(8)
    assert (policy.cameras, policy.hz) == (("fixed", "wrist"), 20)
    actions = policy(FRAMES, pose)
    assert actions.shape == (40, 7)
    floats = {
        k: torch.tensor(np.stack([v, 255 - v])).movedim(-1, 1) / 255 for k, v in FRAMES.items()
    }
    floats["wrist"] = floats["wrist"].movedim(1, -1)  # three pixels wide, so channels go last
    same, other = invar.load_policy(policy_path, input_range=(0, 1))(floats, [pose, pose])
    np.testing.assert_allclose(same, actions, atol=1e-5)
    assert not np.array_equal(same, other)
    for arguments, message in [
        (({"fixed": FRAMES["fixed"]}, pose), "the keys fixed, wrist"),
        ((FRAMES, pose[:7]), r"\(\.\.\., 8\)"),
        ((FRAMES, [pose, pose]), "one pose for each frame"),
    ]:
        with pytest.raises(InvarError, match=message):
            policy(*arguments)


def test_a_policy_refuses_other_weights(policy_path, tmp_path):
    folder, backbone = shutil.copytree(policy_path, tmp_path / "policy"), load_backbone(ENCODER)
    about = json.loads((folder / "policy.json").read_text())
    about["encoder"]["name"] = str(tmp_path / "gone")
    (folder / "policy.json").write_text(json.dumps(about))
    with pytest.raises(
        InvarError, match=f"needs the encoder .*gone.*{about['encoder']['weights']}"
    ):
        invar.load_policy(folder)
    save_encoder(backbone, tmp_path / "moved")
    assert invar.load_policy(folder, encoder=tmp_path / "moved").cameras
    backbone.vit.cls_token.data += 1
    save_encoder(backbone, tmp_path / "other")
    with pytest.raises(InvarError, match=r"Those of .*other are"):
        invar.load_policy(folder, encoder=tmp_path / "other")
    (folder / "head.safetensors").write_bytes(
        (folder / "head.safetensors").read_bytes()[:-1] + b"a"
    )
    with pytest.raises(InvarError, match="damaged"):
        invar.load_policy(folder)


def test_a_real_lerobot_dataset_trains_a_policy(tmp_path, workers):
    dataset, config = recorded("lerobot-v21-cr5"), settings_of("policy", size=48, stride=100)
    about = train_policy(config, dataset, ENCODER, tmp_path / "policy", workers)
    assert (about["episodes"], about["frame_size"]) == (10, [48, 64])
    policy = invar.load_policy(tmp_path / "policy")
    assert policy({"top": np.zeros((480, 640, 3), np.uint8)}, np.zeros(6)).shape == (40, 7)
    with pytest.warns(UserWarning, match="stretched"):
        policy({"top": np.zeros((640, 480, 3), np.uint8)}, np.zeros(6))
    with pytest.raises(InvarError, match="has no simulator"):
        rollout(tmp_path / "policy", settings_of("rollout"), tmp_path / "rollout", workers)
    for changes, message in [
        ({"draws": 4}, "cannot be drawn again"),
        ({"cameras": "tpo"}, "Did you mean 'top'"),
        ({"proprioception": "state"}, "observation.state"),
    ]:
        with pytest.raises(InvarError, match=message):
            open_data(dataset, settings_of("policy", **changes), workers)


def test_disturbance_grows_with_its_strength_and_keeps_each_frame_its_own():
    torch.manual_seed(0)
    projection = torch.nn.Linear(96, 64, bias=False)
    patches = projection(torch.randn(32, 2, 12, 96))
    none, weak, usual = (disturbed(patches, projection, strength) for strength in (0, 0.2, 1))
    assert torch.equal(none, patches)
    assert 0 < (weak - patches).std() < (usual - patches).std() / 2
    likeness = usual.flatten(1) @ patches.flatten(1).T
    assert likeness.argmax(dim=1).tolist() == list(range(32))
