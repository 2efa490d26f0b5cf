import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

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
from invar.policy.episodes import NO_PHOTOS
from invar.policy.feature_cache import cached_features
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.feature_noise import augment_tokens, noise_scale
from invar.policy.rollout import rollout
from invar.policy.train import checkpoint_epochs, open_data, train_policy
from tests.helpers import recorded
from tests.policy.tools import ENCODER, config_of

CPU = torch.device("cpu")
HEAD_CONFIG = head.PolicyHeadConfig(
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


@pytest.mark.slow
def test_the_head_starts_as_a_ridge_regression_and_learns_where_a_patch_is():
    torch.manual_seed(0)
    count = 512
    model = head.PolicyHead(HEAD_CONFIG)
    patches = 0.1 * torch.randn(count, 2, 3, 4, 8)
    poses = torch.randn(count, 3)
    rows = torch.randint(3, (count,))
    columns = torch.randint(4, (count,))
    patches[torch.arange(count), 1, rows, columns] += 1
    chunks = (torch.stack([rows, columns], dim=1) + poses[:, :2])[:, None]
    model.fit_statistics(patches, poses, chunks)
    standard = (poses - poses.mean(0)) / poses.std(0, correction=0)
    linear = Ridge(head.RIDGE * count).fit(standard, chunks[:, 0]).predict(standard)
    baseline = (model(patches, poses) - model.guess_error * model.outlet.bias).detach()
    np.testing.assert_allclose(baseline[:, 0], linear, atol=1e-4)

    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for batch in torch.randint(400, (150, 32)):
        optimizer.zero_grad()
        model.loss(patches[batch], poses[batch], chunks[batch]).backward()
        optimizer.step()
    assert model.loss(patches[400:], poses[400:], chunks[400:]) < 0.3  # the baseline gives 0.9


@pytest.mark.parametrize(("modes", "goes_round"), [(1, False), (6, True)])
@pytest.mark.slow
def test_with_several_modes_the_head_takes_the_commonest_way_and_not_the_middle(modes, goes_round):
    torch.manual_seed(0)
    model = head.PolicyHead(replace(HEAD_CONFIG, cameras=0, modes=modes))
    poses = torch.randn(2048, 3)
    ways = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
    taken = torch.tensor([0.4, 0.2, 0.2, 0.2]).multinomial(len(poses), replacement=True)
    side = poses[:, :1].sign()  # which way is commonest depends on the pose
    chunks = (side * ways[taken])[:, None]
    model.fit_statistics(None, poses, chunks)
    optimizer = torch.optim.Adam(model.parameters(), 3e-4, fused=True)
    for batch in torch.randint(len(poses), (200, 64)):
        optimizer.zero_grad()
        model.loss(None, poses[batch], chunks[batch]).backward()
        optimizer.step()
    executed = model(None, poses)[:, 0].detach()
    expected = side * ways[0] * goes_round
    assert (executed - expected).norm(dim=1).median() < 0.3


def test_statistics_in_batches_are_those_of_all_the_frames():
    torch.manual_seed(0)
    patches = (torch.randn(70, 2, 3, 4, 8) + 3 * torch.randn(2, 3, 4, 8)).half()
    pooling = head.CrossAttentionPooling(HEAD_CONFIG, 0)
    pooling.fit_statistics(patches)
    tokens = patches.float().flatten(2, 3)
    tokens -= tokens.mean(dim=2, keepdim=True)
    torch.testing.assert_close(pooling.spread, tokens.std(correction=0))
    torch.testing.assert_close(pooling.usual * pooling.spread, tokens.mean(dim=0))


@pytest.mark.parametrize(("still_std", "scale"), [(1, 1), (2.6, 0.72), (10, 0.5)])
def test_a_mostly_still_scene_gets_less_noise(still_std, scale):
    torch.manual_seed(0)
    still = torch.randn(2, 3, 4, 8)
    still = (still - still.mean(dim=(1, 2), keepdim=True)) / still.std()
    pooling = head.CrossAttentionPooling(HEAD_CONFIG, 0)
    pooling.fit_statistics(torch.randn(500, 2, 3, 4, 8) + still_std * still)
    assert pooling.varying_share == pytest.approx(1 / (1 + still_std**2), rel=0.1)
    assert noise_scale(pooling.varying_share) == pytest.approx(scale, abs=0.07)


def test_the_head_ignores_a_position_where_nothing_varied_in_training():
    torch.manual_seed(0)
    model = head.PolicyHead(HEAD_CONFIG)
    patches = torch.zeros(64, 2, 3, 4, 8)
    poses = torch.randn(64, 3)
    patches[:, :, 0, 0] = torch.randn(64, 2, 8)
    model.fit_statistics(patches, poses, torch.randn(64, 1, 2))

    def change_from_an_object_at(row):
        moved = patches.clone()
        moved[:, :, row, 0] += torch.randn(8)
        return (model.attention(moved, poses, 0) - model.attention(patches, poses, 0)).abs().mean()

    assert change_from_an_object_at(2) < 0.3 * change_from_an_object_at(0)


def test_cached_features_are_the_frames_and_survive_a_stop(demos, workers, tmp_path, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path))
    data = open_data(demos.folder, config_of("policy"), workers)
    extractor = FeatureExtractor(ENCODER, CPU)
    frames = data.frames
    requested = []

    def interrupted(episodes, *rest):
        requested.append(episodes.start)
        if requested == [0, 2]:
            raise KeyboardInterrupt
        return frames(episodes, *rest)

    def read_all():
        with ExitStack() as files:
            features = cached_features(data, extractor, sizes, 0, NO_PHOTOS, 1, files)
            return features.take(np.arange(data.frame_count), 0)

    sizes = [(32, 32)] * 2
    data.frames = interrupted
    with pytest.raises(KeyboardInterrupt):
        read_all()
    for _ in range(2):
        clean = read_all()
    assert requested == [0, 2, 2]
    (entry,) = filter(Path.is_file, (tmp_path / "policies").iterdir())
    entry.write_bytes(bytes(99) + entry.read_bytes()[99:])
    np.testing.assert_array_equal(read_all(), clean)
    pixels = np.concatenate([np.concatenate(batch, 1) for batch in frames(range(3), sizes, 0)])
    np.testing.assert_allclose(clean, invar.load(ENCODER)(pixels).patches, atol=5e-3)


@pytest.mark.slow
def test_a_stopped_training_ends_at_the_same_weights(demos, workers, policy_path, tmp_path):
    train_epoch = BehaviorCloning.train_epoch

    def interrupted(self, number):
        if number == 3:
            raise KeyboardInterrupt
        return train_epoch(self, number)

    arguments = config_of("policy"), demos.folder, ENCODER, tmp_path, workers
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BehaviorCloning, "train_epoch", interrupted)
        train_policy(*arguments)
    with pytest.raises(InvarError, match="unfinished"):
        invar.load_policy(tmp_path)
    with pytest.raises(InvarError, match=r"lr was 0.001 and is now 0.5"):
        train_policy(config_of("policy", lr=0.5), *arguments[1:])
    assert len(train_policy(*arguments)["checkpoints"]) == 5
    for name in ("head.safetensors", "metrics.jsonl"):
        assert (tmp_path / name).read_bytes() == (policy_path / name).read_bytes()


def test_a_policy_with_several_modes_is_saved_whole(demos, workers, tmp_path):
    config = config_of("policy", modes=3, validation_episodes=0)
    train_policy(config, demos.folder, ENCODER, tmp_path, workers)
    policy = invar.load_policy(tmp_path)
    assert policy.head.choice.weight.any(dim=1).tolist() == [True] * 3  # they start at zero
    assert policy(FRAMES, np.zeros(8)).shape == (40, 7)


def test_training_neither_reads_nor_changes_the_global_rng(demos, workers, tmp_path):
    config = config_of("policy", validation_episodes=0)
    hashes = set()
    for seed in (1, 2):
        before = torch.manual_seed(seed).get_state()
        metadata = train_policy(config, demos.folder, ENCODER, tmp_path / str(seed), workers)
        assert torch.equal(torch.get_rng_state(), before)
        hashes.add(metadata["chosen"]["weights"])
    assert len(hashes) == 1


def test_a_policy_takes_any_size_and_batch_and_uses_its_cameras(policy_path):
    policy = invar.load_policy(policy_path)
    pose = np.zeros(8)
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
    folder = shutil.copytree(policy_path, tmp_path / "policy")
    backbone = load_backbone(ENCODER)
    metadata = json.loads((folder / "policy.json").read_text())
    metadata["encoder"]["name"] = str(tmp_path / "gone")
    (folder / "policy.json").write_text(json.dumps(metadata))
    with pytest.raises(
        InvarError, match=f"needs the encoder .*gone.*{metadata['encoder']['weights']}"
    ):
        invar.load_policy(folder)
    save_encoder(backbone, tmp_path / "moved")
    assert invar.load_policy(folder, encoder=tmp_path / "moved").cameras
    backbone.vit.cls_token.data += 1
    save_encoder(backbone, tmp_path / "other")
    with pytest.raises(InvarError, match=r"other has weights"):
        invar.load_policy(folder, encoder=tmp_path / "other")
    (folder / "head.safetensors").write_bytes(
        (folder / "head.safetensors").read_bytes()[:-1] + b"a"
    )
    with pytest.raises(InvarError, match="damaged"):
        invar.load_policy(folder)


def test_a_real_lerobot_dataset_trains_a_policy(tmp_path, workers):
    dataset = recorded("lerobot-v21-cr5")
    config = config_of("policy", size=48, stride=100)
    metadata = train_policy(config, dataset, ENCODER, tmp_path / "policy", workers)
    assert (metadata["episodes"], metadata["frame_size"]) == (10, [48, 64])
    policy = invar.load_policy(tmp_path / "policy")
    assert policy({"top": np.zeros((480, 640, 3), np.uint8)}, np.zeros(6)).shape == (40, 7)
    with pytest.raises(InvarError, match="other proportions"):
        policy({"top": np.zeros((640, 480, 3), np.uint8)}, np.zeros(6))
    with pytest.raises(InvarError, match="has no simulator"):
        rollout(tmp_path / "policy", config_of("rollout"), tmp_path / "rollout", workers)
    for changes, message in [
        ({"draws": 4}, "cannot be randomized"),
        ({"cameras": "tpo"}, "Did you mean 'top'"),
        ({"proprioception": "observation.stat"}, "observation.state"),
    ]:
        with pytest.raises(InvarError, match=message):
            open_data(dataset, config_of("policy", **changes), workers)


def test_feature_noise_grows_with_its_strength_and_keeps_each_frame_its_own():
    torch.manual_seed(0)
    projection = torch.nn.Linear(96, 64, bias=False)
    patches = projection(torch.randn(32, 2, 12, 96))
    none, weak, strong = (augment_tokens(patches, projection, strength) for strength in (0, 0.2, 1))
    assert torch.equal(none, patches)
    assert 0 < (weak - patches).std() < (strong - patches).std() / 2
    similarity = strong.flatten(1) @ patches.flatten(1).T
    assert similarity.argmax(dim=1).tolist() == list(range(32))
