"""The semantic term, on patches whose targets are worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine

from invar import InvarError
from invar.data.shards import RenderedPair
from invar.encoder.vit import normalize
from invar.pretrain.compositing import Compositor
from invar.pretrain.loader.masks import IGNORED, SCENERY, UNKNOWN, PartKind, part_ids, part_kinds
from invar.pretrain.losses import semantic
from invar.pretrain.losses.base import LossInputs, NetworkOutput, PatchPixels, Windows
from invar.pretrain.views import MultiCrop
from tests.pretrain.tools import batches_of

CPU = torch.device("cpu")
DIM = 32
OBJECT = 8 + PartKind.OBJECT
HAND = 16 + PartKind.HAND
WRIST = 24 + PartKind.WRIST
RED, GREEN, BLUE = np.eye(3).tolist()
AMPLITUDES = {"robot_amplitude": 0.8, "object_amplitude": 0.6, "photo_amplitude": 0.28}
TERM = semantic.SemanticLossConfig(
    **AMPLITUDES, robot_features=0.36, object_features=0.64, robot_centroid=0.4, fidelity=0
)

# These tests work in a basis whose first 13 vectors are the code's axes.
AXES = semantic.code_axes(DIM, CPU).double().numpy()
BASIS = np.vstack([AXES, np.linalg.svd(AXES)[2][len(AXES) :]])
IS_OBJECT, OBJECT_X, _, _, _, IS_HAND, IS_WRIST, _, _, _, _, ROBOT_Y, IS_SCENERY = np.eye(DIM)[:13]
STUDENT, TEACHER = np.random.default_rng(0).normal(size=(2, DIM))


def unit(vector):
    return vector / np.linalg.norm(vector)


def remainder(vector):
    return unit(vector * (np.arange(DIM) >= len(AXES)))


def loss_of(ids, has_backdrop=False, is_anchored=False, student=STUDENT, colors=RED, **settings):
    """The loss of a crop of 16 like patches. `ids` are one's 2x2 samples, row by row."""
    colors = torch.tensor(colors).expand(1, 1, 16, 4, 3)
    flags = (torch.tensor([[flag]]) for flag in (has_backdrop, is_anchored))
    pixels = PatchPixels(torch.tensor(ids).expand(1, 1, 16, 4), *flags, colors)
    patches = (torch.tensor(x @ BASIS).expand(1, 1, 16, DIM) for x in (student, TEACHER))
    outputs = [NetworkOutput(None, [x], {}) for x in patches]
    inputs = LossInputs(*outputs, [Windows([0], torch.arange(16).view(1, 1, 16), pixels)], 0)
    return replace(TERM, **settings).build("semantic")(inputs).item()


def expected(weight, things):
    target = things + (1 - things @ things) ** 0.5 * IS_SCENERY
    return pytest.approx(weight * cosine(STUDENT, target), rel=1e-4)


def test_parts_are_sorted_into_objects_and_sections_of_an_arm():
    parts = [{"role": "scenery"}, {"role": "object"}, {"role": "robot"}]
    parts += [{"role": "robot", "joints_to_tool": joints} for joints in (-1, 0, 1, 3, 4, 9)]
    mask = np.arange(len(parts), dtype=np.uint16)[None]
    image = np.zeros((*mask.shape, 3), np.uint8)
    sample = RenderedPair(image, [image], mask, {"mask_ids": dict(enumerate(parts))})
    kinds = part_kinds(torch.from_numpy(part_ids(sample.encode("key", 100))))
    assert kinds[0].tolist() == [-1, *PartKind]


def test_a_patch_of_one_kind_has_its_code_and_the_teachers_features():
    features = remainder(TEACHER)
    assert loss_of([SCENERY] * 4) == expected(0.25, np.zeros(DIM))
    assert loss_of([HAND] * 4) == expected(0.375, 0.8 * (0.8 * IS_HAND + 0.6 * features))
    assert loss_of([OBJECT] * 4) == expected(0.6, 0.6 * (0.6 * IS_OBJECT + 0.8 * features))
    assert loss_of([UNKNOWN] * 4) == expected(0.5, 0.28 * features)
    assert loss_of([IGNORED] * 4) == 0


def test_a_mixed_patch_says_how_much_of_what_lies_where():
    features = remainder(TEACHER)
    on_the_left = 0.6 * unit(0.6 * IS_OBJECT - 0.5 * OBJECT_X) + 0.8 * features
    assert loss_of([OBJECT, SCENERY] * 2) == expected(0.85, 0.6 * 0.5**0.25 * on_the_left)
    below = 0.8 * unit(0.6 * unit(IS_HAND + IS_WRIST) + 0.4 * 0.5 * ROBOT_Y) + 0.6 * features
    assert loss_of([SCENERY, SCENERY, HAND, WRIST]) == expected(0.625, 0.8 * 0.5**0.5 * below)


def test_chroma_adds_the_color_of_objects_and_photographs_alone():
    plane = semantic.chroma_axes(DIM, CPU).double().numpy() @ BASIS.T
    np.testing.assert_allclose(plane @ plane.T, np.eye(2), atol=1e-6)
    np.testing.assert_allclose(plane[:, : len(AXES)], 0, atol=1e-6)
    # The primaries lie a third of a turn apart, at their distance from the gray diagonal.
    for color, degrees in ((RED, 30), (GREEN, 150), (BLUE, 270)):
        hue = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
        features = unit(remainder(TEACHER) + 2 * (2 / 3) ** 0.5 * hue @ plane)
        assert loss_of([UNKNOWN] * 4, colors=color, chroma=2) == expected(0.5, 0.28 * features)
    assert loss_of([OBJECT] * 4, chroma=2) != pytest.approx(loss_of([OBJECT] * 4))
    assert loss_of([OBJECT] * 4, colors=[0.7] * 3, chroma=2) == pytest.approx(loss_of([OBJECT] * 4))
    assert loss_of([HAND] * 4, chroma=2) == loss_of([HAND] * 4)
    mixed = [OBJECT, OBJECT, HAND, SCENERY]
    assert loss_of(mixed, colors=[RED, RED, GREEN, BLUE], chroma=2) == loss_of(mixed, chroma=2)


def test_a_backdrop_may_show_faint_objects_and_no_robot():
    faint = 0.1 * IS_OBJECT + 0.2 * remainder(STUDENT)
    assert loss_of([SCENERY] * 4, True, student=IS_SCENERY + faint) == pytest.approx(0, abs=1e-6)
    assert loss_of([SCENERY] * 4, False, student=IS_SCENERY + faint) > 5e-3
    assert loss_of([SCENERY] * 4, True, student=IS_SCENERY + 0.2 * IS_HAND) > 4e-3
    allowed = STUDENT * ((np.arange(DIM) < 3) | (np.arange(DIM) >= len(AXES)))
    assert loss_of([SCENERY] * 4, True) == expected(0.25, 0.28 * unit(allowed))


def test_an_anchored_crop_takes_the_teachers_features_for_its_backdrop_alone():
    assert loss_of([SCENERY] * 4, True, True) == expected(0.5, 0.28 * remainder(TEACHER))
    assert loss_of([UNKNOWN] * 4, True, True) == loss_of([UNKNOWN] * 4)
    own = remainder(STUDENT)
    assert loss_of([HAND] * 4, True, True) == expected(0.375, 0.8 * (0.8 * IS_HAND + 0.6 * own))


@pytest.mark.parametrize("amplitude", [1, 0.05])
@pytest.mark.parametrize(
    ("patch", "weight"),
    [
        (([HAND] * 4,), 0.375),
        (([OBJECT, SCENERY] * 2,), 0.6),
        (([UNKNOWN] * 4,), 0.5),
        (([SCENERY] * 4, True, True), 0.5),
        (([SCENERY] * 4,), 0),
        (([SCENERY] * 4, True), 0),
        (([HAND] * 4, True, True), 0),
    ],
)
def test_fidelity_compares_features_however_faint_where_the_teacher_has_them(
    patch, weight, amplitude
):
    student = IS_SCENERY + IS_HAND + amplitude * remainder(STUDENT)
    added = loss_of(*patch, student=student, fidelity=2) - loss_of(*patch, student=student)
    drift = cosine(remainder(STUDENT), remainder(TEACHER))
    assert added == pytest.approx(2 * weight * drift, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "erasing"),
    [(UNKNOWN, "photo_amplitude"), (HAND, "robot_features"), (OBJECT, "object_features")],
)
def test_fidelity_leaves_alone_what_is_meant_to_lose_its_features(kind, erasing):
    assert loss_of([kind] * 4, fidelity=2, **{erasing: 0}) == loss_of([kind] * 4, **{erasing: 0})


ANCHORED = {
    "views.student": "[{size: 80, aligned: true}]",
    "views.compositing": "{clean: 0, backdrop: 1, anchored: 0.5}",
    "loss": "{semantic: {}, patch: null, relation: null, contrast: null}",
    "batch_size": 12,
}


def test_the_teacher_sees_the_students_backdrop_only_where_it_is_anchored(
    tiny, corpus_path, monkeypatch
):
    monkeypatch.setattr("invar.pretrain.compositing.OCCLUDED_SHARE", 0)
    config = tiny(ANCHORED)
    batch = batches_of(config, corpus_path)[0]
    compositor = Compositor(config.views.compositing, None, CPU)
    compositor._camera = lambda pixels, _: pixels
    views = MultiCrop(config.views, 16, compositor)(batch)
    clean = MultiCrop(config.views, 16)(batch).teacher[0]
    pixels = views.windows[0].pixels
    anchored = pixels.is_anchored[0]
    assert 0 < anchored.sum() < len(anchored)
    torch.testing.assert_close(views.teacher[0, ~anchored], clean[~anchored], atol=1e-4, rtol=0)
    is_shared = (views.teacher[0] - views.student[0][0]).abs().amax(dim=1) < 1e-3
    scenery = (pixels.part_ids[0, anchored] == SCENERY).float().mean(dim=(1, 2))
    torch.testing.assert_close(
        is_shared[anchored].float().mean(dim=(1, 2)), scenery, atol=0.08, rtol=0
    )
    seen = torch.nn.functional.avg_pool2d(views.teacher[0], 16).flatten(2)
    colors = normalize(pixels.colors[0].permute(0, 3, 1, 2)).mean(dim=3)
    torch.testing.assert_close(colors, seen, atol=0.15, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"views.student": "[{size: 48, aligned: true}]"}, "of the same size"),
        ({"views.student": "[{size: 80, aligned: true, count: 2}]"}, "one aligned student crop"),
        ({"loss.foreground": "{}"}, "loss.foreground needs a teacher that sees no backdrop"),
    ],
)
def test_anchored_backdrops_are_refused_where_they_would_spoil_a_target(tiny, change, message):
    with pytest.raises(InvarError, match=message):
        tiny(ANCHORED | change)
