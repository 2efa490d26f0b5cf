"""The semantic term, on patches whose codes are worked out by hand."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine

from invar.data.shards import RenderedPair
from invar.pretrain.loader.masks import SCENERY, UNKNOWN, PartKind, part_ids, part_kinds
from invar.pretrain.losses import semantic
from invar.pretrain.losses.base import LossInputs, NetworkOutput, PatchPixels, Windows

DIM = 32
AXES = semantic.code_axes(DIM, torch.device("cpu"))
OBJECT = 8 + PartKind.OBJECT
HAND = 16 + PartKind.HAND


def loss_of(student, teacher, part_id, has_backdrop=False, **options):
    """The loss of a crop of four patches, each all of one part in mid-gray."""
    ids = torch.full((1, 1, 4, 4), part_id)
    pixels = PatchPixels(ids, torch.full((1, 1, 4, 4, 3), 0.5), torch.tensor([[has_backdrop]]))
    outputs = [NetworkOutput(None, [x.expand(1, 1, 4, DIM)], {}) for x in (student, teacher)]
    inputs = LossInputs(*outputs, [Windows([0], torch.arange(4).view(1, 1, 4), pixels)], 0)
    return semantic.SemanticLossConfig(**options).build("semantic")(inputs).item()


def test_parts_are_sorted_into_objects_and_sections_of_an_arm():
    parts = [{"role": "scenery"}, {"role": "object"}, {"role": "robot"}]
    parts += [{"role": "robot", "joints_to_tool": joints} for joints in (-1, 0, 1, 3, 4, 9)]
    mask = np.arange(len(parts), dtype=np.uint16)[None]
    image = np.zeros((*mask.shape, 3), np.uint8)
    sample = RenderedPair(image, [image], mask, {"mask_ids": dict(enumerate(parts))})
    kinds = part_kinds(torch.from_numpy(part_ids(sample.encode("key", 100))))
    assert kinds[0].tolist() == [-1, *PartKind]


def test_a_code_says_what_is_where_in_a_patch_and_an_objects_color():
    ids = torch.tensor([[SCENERY] * 4, [OBJECT, SCENERY] * 2, [HAND] * 4])
    red = torch.tensor([1.0, 0, 0]).expand(3, 4, 3)
    scenery, left_half, hand = semantic.target_codes(ids, red, features=0.36).numpy()
    np.testing.assert_allclose(scenery, np.eye(semantic.CODE_DIM)[0])
    entries = np.array([semantic.OBJECT_LENGTH, -0.5, 0, 1, 0.5, -0.125])
    entries *= 0.8 * 0.5**0.5 / np.linalg.norm(entries)
    np.testing.assert_allclose(left_half, [0.5**0.5, *entries, *[0] * 11], atol=1e-6)
    assert np.flatnonzero(hand).tolist() == [7, 13]
    np.testing.assert_allclose(hand[[7, 13]], 0.8 * 0.5**0.5, atol=1e-6)


def test_the_loss_counts_only_what_is_known():
    student, teacher = torch.randn(2, DIM, generator=torch.Generator().manual_seed(0))
    code = (AXES @ student / student.norm()).numpy()
    remainder = np.linalg.svd(AXES.numpy())[2][semantic.CODE_DIM :]
    features = cosine(remainder @ student.numpy(), remainder @ teacher.numpy())
    identity = np.eye(semantic.CODE_DIM)
    length = np.linalg.norm(remainder @ student.numpy()) / student.norm().item()
    on_scenery = np.square(code - identity[0]) + length**2 * identity[0]
    on_hand = np.square(code - 0.5 * (identity[7] + identity[13])).sum()
    on_hand += (length - 0.5**0.5) ** 2
    share = semantic.SCENERY_SHARE

    assert loss_of(student, teacher, UNKNOWN) == pytest.approx(features, rel=1e-4)
    assert loss_of(student, teacher, SCENERY) == pytest.approx(share * on_scenery.sum(), rel=1e-4)
    assert loss_of(student, teacher, SCENERY, True, backdrop_scenery=0.1) == pytest.approx(
        share * (on_scenery[7:].sum() + 0.1 * on_scenery[:7].sum()), rel=1e-4
    )
    assert loss_of(student, teacher, HAND, features=0.5) == pytest.approx(
        (1 - share) * (on_hand + features), rel=1e-4
    )
