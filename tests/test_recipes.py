"""The files in integrations/recipes, run as their frameworks run them."""

import copy

import pytest
import torch
import yaml
from keypoints import KeypointEncoder
from pytorch_policy import Policy, train

import invar
from tests.helpers import ROOT

ENCODER = "random:test_vit"


@pytest.fixture(scope="module")
def squares():
    """Frames of a red square, and where it is."""
    positions = torch.cartesian_prod(torch.arange(4), torch.arange(4))
    frames = torch.full((16, 3, 64, 64), 40, dtype=torch.uint8)
    for frame, (row, column) in zip(frames, 16 * positions, strict=True):
        frame[0, row : row + 16, column : column + 16] = 255
    return frames, positions / 1.5 - 1


def assert_sees_the_same(vision, given, frames):
    torch.testing.assert_close(
        vision.encoder(given), invar.load(ENCODER)(frames), atol=1e-4, rtol=0
    )


@pytest.mark.slow
def test_a_plain_policy_learns_from_frames_and_leaves_the_encoder(squares):
    torch.manual_seed(0)
    frames, positions = squares
    policy = Policy(1, 2, ENCODER)
    batch = (frames[:, None], torch.zeros(16, 2), positions)
    train(policy, [batch] * 100)
    assert (policy(*batch[:2]) - positions).abs().mean() < 0.25 * positions.abs().mean()
    assert_sees_the_same(policy.vision, frames, frames)


def test_robomimic_builds_the_core_from_its_config(squares):
    from robomimic.models.obs_nets import obs_encoder_factory
    from robomimic.utils import obs_utils
    from robomimic_core import InvarCore

    obs_utils.initialize_obs_modality_mapping_from_dict({"rgb": ["wrist"]})
    rgb = {"core_class": "InvarCore", "obs_randomizer_class": None}
    rgb["core_kwargs"] = {"name": ENCODER, "feature_dimension": 24}
    network = obs_encoder_factory({"wrist": (3, 64, 64)}, encoder_kwargs={"rgb": rgb})
    frames = squares[0]
    given = obs_utils.process_obs(frames.permute(0, 2, 3, 1), obs_key="wrist")
    features = network({"wrist": given})
    assert list(features.shape) == [16, *network.output_shape()] == [16, 24]
    core = network.obs_nets["wrist"]
    assert isinstance(core, InvarCore)
    assert_sees_the_same(core.vision, given, frames)
    features.sum().backward()
    assert core.vision.heatmaps.weight.grad.any()


def test_diffusion_policys_model_takes_frames_from_minus_one_to_one(squares):
    config = yaml.safe_load((ROOT / "integrations/recipes/diffusion_policy.yaml").read_text())
    assert not config["imagenet_norm"]
    options = config["rgb_model"] | {"name": ENCODER}
    assert options.pop("_target_") == f"{KeypointEncoder.__module__}.{KeypointEncoder.__name__}"
    model = copy.deepcopy(KeypointEncoder(**options))  # as it does for its moving average
    assert model(torch.zeros(1, 3, 76, 76)).shape == (1, 64)  # as it finds the output's size
    assert_sees_the_same(model, squares[0] / 127.5 - 1, squares[0])
