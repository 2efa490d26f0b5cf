"""Each term beside its formula, written with loops."""

import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, cosine
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from invar.pretrain.losses import (
    agreement,
    cls_cosine,
    dino,
    infonce,
    patch_cosine,
    relational,
)
from invar.pretrain.losses.base import LossInputs, NetworkOutput, Windows
from tests.helpers import ROOT

V = 3
T = 2
B = 2
D = 6
K = 7


@pytest.fixture
def inputs():
    torch.manual_seed(0)

    def outputs(crops, patches):
        heads = {"p": torch.randn(crops, B, K).tanh()}
        return NetworkOutput(torch.randn(crops, B, D), [torch.randn(crops, B, patches, D)], heads)

    windows = Windows([0, 1, 0], torch.randint(9, (V, B, 4)))
    return LossInputs(outputs(V, 4), outputs(T, 9), [windows], progress=0.15)


def crops(inputs):
    """For each crop: student patches, teacher patches, their correspondence, and its weights."""
    for v, b in itertools.product(range(V), range(B)):
        teacher = inputs.teacher.patches[0][inputs.windows[0].teacher_crops[v], b].numpy()
        index = inputs.windows[0].patch_index[v, b].numpy()
        weights = np.array([cosine(teacher[i], np.median(teacher, axis=0)) for i in index])
        yield inputs.student.patches[0][v, b].numpy(), teacher, index, weights


@pytest.mark.parametrize("salience", [0, 1])
def test_patch_cosine(inputs, salience):
    expected = [
        np.average(list(map(cosine, student, teacher[index])), weights=weights**salience)
        for student, teacher, index, weights in crops(inputs)
    ]
    got = patch_cosine.PatchDistillationLossConfig(salience=salience).build("patch")(inputs)
    assert got.item() == pytest.approx(np.mean(expected), rel=1e-5)


def two_windows(inputs):
    """Two windows, each by itself, and inputs that have both."""

    def window():
        places = torch.rand(V, B, 9).argsort()[..., :6]
        student = inputs.student._replace(patches=[torch.randn(V, B, 6, D)])
        return inputs._replace(student=student, windows=[Windows([0, 1, 0], places)])

    one = window()
    other = window()
    student = one.student._replace(patches=one.student.patches + other.student.patches)
    return one, other, one._replace(student=student, windows=one.windows + other.windows)


def apart(inputs):
    windows = [Windows([0, 1, 0], torch.full((V, B, 6), place)) for place in (0, 1)]
    return inputs._replace(windows=windows)


def test_infonce(inputs):
    one, other, both = two_windows(inputs)
    expected = []
    for query, target in ((one, other), (other, one)):
        for (student, _, places, weights), (keys, _, theirs, _) in zip(
            crops(query), crops(target), strict=True
        ):
            shared = [i for i, place in enumerate(places) if place in theirs]
            log_probs = log_softmax((1 - cdist(student, keys, "cosine")) / 0.05, axis=1)
            losses = [-log_probs[i, list(theirs).index(places[i])] for i in shared]
            expected.append(np.average(losses, weights=weights[shared]))
    term = infonce.InfoNCELossConfig().build("contrast")
    assert term(both).item() == pytest.approx(np.mean(expected), rel=1e-5)
    assert term(apart(both)) == 0


def test_agreement(inputs):
    one, other, both = two_windows(inputs)
    expected = []
    for (first, _, places, weights), (second, _, theirs, _) in zip(
        crops(one), crops(other), strict=True
    ):
        _, mine, others = np.intersect1d(places, theirs, return_indices=True)
        centered = (patches - patches.mean(axis=0) for patches in (first[mine], second[others]))
        expected.append(np.average(list(map(cosine, *centered)), weights=weights[mine]))
    term = agreement.AgreementLossConfig(salience=1).build("agreement")
    assert term(both).item() == pytest.approx(np.mean(expected), rel=1e-5)
    assert term(apart(both)) == 0


def test_relational(inputs):
    expected = []
    for student, teacher, index, weights in crops(inputs):
        student = student - student.mean(axis=0)
        teacher = teacher - teacher.mean(axis=0)
        losses = []
        for patch, place in zip(student, index, strict=True):
            target = softmax([(1 - cosine(teacher[place], other)) / 0.05 for other in teacher])
            log_probs = log_softmax([(1 - cosine(patch, other)) / 0.07 for other in teacher])
            losses.append(-target @ log_probs)
        expected.append(np.average(losses, weights=weights))
    got = relational.RelationalLossConfig().build("relation")(inputs)
    assert got.item() == pytest.approx(np.mean(expected), rel=1e-4)


def test_cls_cosine(inputs):
    student = inputs.student.cls.numpy()
    teacher = inputs.teacher.cls.numpy()
    expected = [cosine(s[b], t[b]) for s in student for t in teacher for b in range(B)]
    assert cls_cosine.ClsDistillationLossConfig().build("cls")(inputs).item() == pytest.approx(
        np.mean(expected), 1e-5
    )


def test_prototypes_pair_every_crop_and_center_with_earlier_steps(inputs):
    term = dino.DinoLossConfig(prototypes=K).build("p")
    student = inputs.student.heads["p"].numpy()
    teacher = inputs.teacher.heads["p"].numpy()
    center = np.zeros(K)
    for _ in range(3):
        expected = [
            -softmax((t[b] - center) / 0.055) @ log_softmax(s[b] / 0.1)  # half-way from .04 to .07
            for s in student
            for t in teacher
            for b in range(B)
        ]
        assert term(inputs).item() == pytest.approx(np.mean(expected), rel=1e-4)
        metrics = term.end_step(lambda tensor: tensor)
        targets = softmax((teacher - center) / 0.055, axis=-1).reshape(-1, K)
        assert metrics["teacher_entropy"] == pytest.approx(entropy(targets.T).mean(), abs=1e-4)
        assert metrics["prototypes_used"] == pytest.approx(np.exp(entropy(targets.mean(0))), 1e-4)
        center = 0.9 * center + 0.1 * teacher.mean(axis=(0, 1))


def test_the_example_of_a_new_term_works(inputs):
    page = (ROOT / "docs/contributing.md").read_text()
    names = {"__name__": __name__}
    exec(page.split("```py\n")[1].split("```")[0], names)
    loss = names["MseLossConfig"]().build("mse")(inputs)
    cosine_loss = patch_cosine.PatchDistillationLossConfig(salience=0).build("patch")(inputs)
    assert loss.item() == pytest.approx(2 * cosine_loss.item())  # for unit vectors


def test_the_head_scores_are_cosines_with_its_prototypes():
    head = dino.DinoLossConfig(prototypes=K, hidden=8, bottleneck=4).build("p").make_head(D, None)
    cls = torch.randn(D)
    with torch.no_grad():
        expected = [1 - cosine(head.mlp(cls).numpy(), row.numpy()) for row in head.prototypes]
        assert head(cls).tolist() == pytest.approx(expected, abs=1e-5)
