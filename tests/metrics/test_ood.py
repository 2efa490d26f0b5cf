import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_distances
from sklearn.neighbors import NearestNeighbors

from invar.metrics.ood import DistanceScores, auroc, centroid_distance, knn_distance, mean_token

WITH_TIES = st.lists(st.integers(0, 6), min_size=1, max_size=30)


def scores(values, seed):
    return DistanceScores(np.array(values, float), [str(n // 4) for n in range(len(values))], seed)


@given(WITH_TIES, WITH_TIES)
def test_auroc_agrees_with_scikit_learn(outliers, inliers):
    sides = scores(outliers, 0), scores(inliers, 1)
    truth = [1] * len(outliers) + [0] * len(inliers)
    found = auroc(*sides)
    assert found[0] == pytest.approx(roc_auc_score(truth, outliers + inliers))
    assert (len(found) > 1) == (min(len(outliers), len(inliers)) > 8)  # three episodes of each


def test_a_resample_of_many_episodes_is_scikit_learns_weighted_auroc():
    values = np.random.default_rng(0).integers(0, 6, 200)
    sides = scores(values[:80], 0), scores(values[80:], 1)
    weights = np.concatenate([side.frame_counts()[7] for side in sides])
    expected = roc_auc_score(np.arange(200) < 80, values, sample_weight=weights)
    assert auroc(*sides)[7] == pytest.approx(expected)


def test_distances_agree_with_scikit_learn():
    torch.manual_seed(0)
    cls = torch.randn(60, 8)
    patches = torch.randn(60, 2, 3, 8)
    means = torch.cat([cls[:, None], patches.flatten(1, 2)], dim=1).mean(dim=1).numpy()
    queries, reference = mean_token(cls, patches).split([20, 40])
    search = NearestNeighbors(n_neighbors=5, metric="cosine").fit(means[20:])
    nearest = search.kneighbors(means[:20])[0].mean(axis=1)
    assert knn_distance(queries, reference).numpy() == pytest.approx(nearest, abs=1e-5)
    central = cosine_distances(means[:20], reference.mean(dim=0, keepdim=True))[:, 0]
    assert centroid_distance(queries, reference).numpy() == pytest.approx(central, abs=1e-5)


def test_homogeneity_is_the_deviation_over_the_mean():
    values = np.random.default_rng(0).uniform(1, 3, 40)
    assert scores(values, 0).coefficient_of_variation()[0] == pytest.approx(
        values.std() / values.mean()
    )
