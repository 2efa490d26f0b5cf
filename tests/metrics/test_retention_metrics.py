import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from invar.metrics.classification import fit_logistic, knn_predict
from invar.metrics.propagation import boundary_accuracy, propagate, region_similarity


@pytest.fixture
def blobs():
    torch.manual_seed(0)
    labels = torch.arange(300) % 4
    features = torch.randn(4, 12)[labels] + 1.5 * torch.randn(300, 12)
    return features[:200], labels[:200], features[200:]


def test_weighted_neighbours_agree_with_scikit_learn(blobs):
    theirs = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    assert knn_predict(*blobs).tolist() == theirs.fit(*blobs[:2]).predict(blobs[2]).tolist()


def test_the_linear_probe_agrees_with_scikit_learn(blobs):
    features, labels, new = blobs
    scale = StandardScaler().fit(features).transform
    theirs = LogisticRegression(C=1 / (0.01 * 200), tol=1e-8).fit(scale(features), labels)
    ours = fit_logistic(features, labels, 4, 0.01)(new).softmax(dim=1).numpy()
    assert ours == pytest.approx(theirs.predict_proba(scale(new)), abs=5e-3)


def square(left, side=40):
    mask = np.zeros((200, 300), bool)
    mask[80 : 80 + side, left : left + side] = True
    return mask


def test_j_is_the_jaccard_index_and_f_forgives_only_its_tolerance():
    truth = square(100)
    expected = jaccard_score(truth.ravel(), square(110).ravel())
    assert region_similarity(square(110), truth) == pytest.approx(expected)
    assert boundary_accuracy(square(103), truth) == 1  # 0.8% of the diagonal rounds up to 3 px
    assert 0.3 < boundary_accuracy(square(104), truth) < 0.7
    assert boundary_accuracy(square(200), truth) == 0
    nothing = square(0, 0)
    assert (region_similarity(nothing, nothing), boundary_accuracy(nothing, nothing)) == (1, 1)
    assert (region_similarity(nothing, truth), boundary_accuracy(nothing, truth)) == (0, 0)


@pytest.mark.parametrize(("speed", "follows"), [(3, True), (16, False)])
def test_a_mask_follows_its_features_but_only_within_the_radius(speed, follows):
    masks = torch.zeros(4, 6, 60, dtype=torch.long)
    for step, mask in enumerate(masks):
        mask[1:5, speed * step : speed * step + 3] = 7
    patches = torch.nn.functional.one_hot(masks).float()
    predicted = torch.stack(list(propagate(patches, masks[0])))
    assert torch.equal(predicted, masks[1:] if follows else 0 * masks[1:])
