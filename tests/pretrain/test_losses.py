"""Each term beside its formula, written with loops."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, cosine
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from invar.pretrain.losses import agreement, cls_cosine, dino, infonce, patch_cosine, relational
from invar.pretrain.losses.base import Step
from invar.pretrain.network import NetworkOutput
from invar.pretrain.views import Windows

V, T, B, D, K = 3, 2, 2, 6, 7


@pytest.fixture
def step():
    torch.manual_seed(0)

    def outputs(crops, patches):
        heads = {"p": torch.randn(crops, B, K).tanh()}
        return NetworkOutput(torch.randn(crops, B, D), [torch.randn(crops, B, patches, D)], heads)

    windows = Windows([0, 1, 0], torch.randint(9, (V, B, 4)))
    return Step(outputs(V, 4), outputs(T, 9), [windows], progress=0.15)


def crops(step):
    """For each crop: student patches, teacher patches, their correspondence, and its weights."""
    for v, b in itertools.product(range(V), range(B)):
        teacher = step.teacher.patches[0][step.windows[0].source[v], b].numpy()
        index = step.windows[0].patches[v, b].numpy()
        weights = np.array([cosine(teacher[i], np.median(teacher, axis=0)) for i in index])
        yield step.student.patches[0][v, b].numpy(), teacher, index, weights


@pytest.mark.parametrize("salience", [0, 1])
def test_patch_cosine(step, salience):
    expected = [
        np.average(list(map(cosine, student, teacher[index])), weights=weights**salience)
        for student, teacher, index, weights in crops(step)
    ]
    got = patch_cosine.Config(salience=salience).build("patch")(step)
    assert got.item() == pytest.approx(np.mean(expected), rel=1e-5)


def two_windows(step):
    """Each by itself, and a step that has both."""

    def window():
        places = torch.rand(V, B, 9).argsort()[..., :6]
        student = step.student._replace(patches=[torch.randn(V, B, 6, D)])
        return replace(step, student=student, windows=[Windows([0, 1, 0], places)])

    one, other = window(), window()
    student = one.student._replace(patches=one.student.patches + other.student.patches)
    return one, other, replace(one, student=student, windows=one.windows + other.windows)


def apart(step):
    windows = [Windows([0, 1, 0], torch.full((V, B, 6), place)) for place in (0, 1)]
    return replace(step, windows=windows)


def test_contrast(step):
    (one, other, both), expected = two_windows(step), []
    for query, target in ((one, other), (other, one)):
        for (student, _, places, weights), (keys, _, theirs, _) in zip(
            crops(query), crops(target), strict=True
        ):
            shared = [i for i, place in enumerate(places) if place in theirs]
            guesses = log_softmax((1 - cdist(student, keys, "cosine")) / 0.05, axis=1)
            losses = [-guesses[i, list(theirs).index(places[i])] for i in shared]
            expected.append(np.average(losses, weights=weights[shared]))
    term = infonce.Config().build("contrast")
    assert term(both).item() == pytest.approx(np.mean(expected), rel=1e-5)
    assert term(apart(both)) == 0


def test_agreement(step):
    (one, other, both), expected = two_windows(step), []
    for (first, _, places, weights), (second, _, theirs, _) in zip(
        crops(one), crops(other), strict=True
    ):
        _, mine, others = np.intersect1d(places, theirs, return_indices=True)
        centred = (patches - patches.mean(axis=0) for patches in (first[mine], second[others]))
        expected.append(np.average(list(map(cosine, *centred)), weights=weights[mine]))
    term = agreement.Config(salience=1).build("agreement")
    assert term(both).item() == pytest.approx(np.mean(expected), rel=1e-5)
    assert term(apart(both)) == 0


def test_relational(step):
    expected = []
    for student, teacher, index, weights in crops(step):
        student, teacher = student - student.mean(axis=0), teacher - teacher.mean(axis=0)
        losses = []
        for patch, place in zip(student, index, strict=True):
            target = softmax([(1 - cosine(teacher[place], other)) / 0.05 for other in teacher])
            guess = log_softmax([(1 - cosine(patch, other)) / 0.07 for other in teacher])
            losses.append(-target @ guess)
        expected.append(np.average(losses, weights=weights))
    got = relational.Config().build("relation")(step)
    assert got.item() == pytest.approx(np.mean(expected), rel=1e-4)


def test_cls_cosine(step):
    student, teacher = step.student.cls.numpy(), step.teacher.cls.numpy()
    expected = [cosine(s[b], t[b]) for s in student for t in teacher for b in range(B)]
    assert cls_cosine.Config().build("cls")(step).item() == pytest.approx(np.mean(expected), 1e-5)


def test_prototypes_pair_every_crop_and_centre_with_earlier_steps(step):
    term = dino.Config(prototypes=K).build("p")
    student, teacher = step.student.heads["p"].numpy(), step.teacher.heads["p"].numpy()
    centre = np.zeros(K)
    for _ in range(3):
        expected = [
            -softmax((t[b] - centre) / 0.055) @ log_softmax(s[b] / 0.1)  # half-way from .04 to .07
            for s in student
            for t in teacher
            for b in range(B)
        ]
        assert term(step).item() == pytest.approx(np.mean(expected), rel=1e-4)
        figures = term.end_step(lambda tensor: tensor)
        targets = softmax((teacher - centre) / 0.055, axis=-1).reshape(-1, K)
        assert figures["teacher_entropy"] == pytest.approx(entropy(targets.T).mean(), abs=1e-4)
        assert figures["prototypes_used"] == pytest.approx(np.exp(entropy(targets.mean(0))), 1e-4)
        centre = 0.9 * centre + 0.1 * teacher.mean(axis=(0, 1))


def test_the_head_scores_are_cosines_with_its_prototypes():
    head = dino.Config(prototypes=K, hidden=8, bottleneck=4).build("p").head(D, None)
    cls = torch.randn(D)
    with torch.no_grad():
        expected = [1 - cosine(head.mlp(cls).numpy(), row.numpy()) for row in head.prototypes]
        assert head(cls).tolist() == pytest.approx(expected, abs=1e-5)
