import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

from invar.metrics.intervals import Estimate, bootstrap_ratio, errors_removed
from invar.metrics.matching import correct_matches, patch_majority
from invar.metrics.pca import pca_colors
from invar.metrics.rank import effective_rank
from invar.metrics.regression import fit_ridge, probe_r2


@given(st.integers(3, 6), st.integers(3, 6), st.integers(0, 2), st.integers(0, 99))
def test_matching_agrees_with_a_plain_search(rows, columns, offset, seed):
    rng = np.random.default_rng(seed)
    canvas = rng.normal(size=(rows + offset, columns + offset, 4))
    query = canvas[:rows, :columns]
    target = canvas[offset:, offset:] + 0.5 * rng.normal(size=query.shape)
    got = correct_matches(torch.tensor(query)[None], torch.tensor(target)[None], offset)[0]
    for y in range(offset, rows):
        for x in range(offset, columns):
            nearest = cdist(query[y, x][None], target.reshape(-1, 4), "cosine").argmin()
            place = (y - offset, x - offset)
            assert got[place] == (divmod(nearest, columns) == place)


def test_exactly_half_a_patch_is_not_foreground():
    mask = torch.zeros(1, 4, 8, dtype=torch.bool)
    mask[0, :2] = True
    mask[0, 2, 7] = True
    assert patch_majority(mask, 4).tolist() == [[[False, True]]]


def test_the_interval_agrees_with_scipys_bootstrap():
    rng = np.random.default_rng(1)
    trials = rng.integers(10, 60, 40)
    hits = rng.binomial(trials, rng.beta(4, 3, 40))
    ours = Estimate.of(bootstrap_ratio(hits, trials, [str(i) for i in range(40)]))
    theirs = stats.bootstrap(
        (hits, trials),
        lambda h, t, axis: h.sum(axis) / t.sum(axis),
        paired=True,
        method="percentile",
        rng=rng,
    )
    assert ours.value == pytest.approx(hits.sum() / trials.sum())
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.008)


def test_more_frames_of_the_same_episodes_do_not_narrow_the_interval():
    hits = np.array([1, 5, 9, 4])
    trials = np.full(4, 10)
    episodes = list("abcd")
    repeated = bootstrap_ratio(np.tile(hits, 50), np.tile(trials, 50), episodes * 50)
    assert repeated == pytest.approx(bootstrap_ratio(hits, trials, episodes))


def test_errors_removed_is_paired_and_honest_about_what_it_cannot_say():
    before = np.array([4, 40, 16])
    assert errors_removed(before, before / 4, list("abc")) == Estimate(0.75, None)
    low, high = errors_removed(before, np.array([1, 11, 4]), list("abc")).interval
    assert 0.65 < low < 0.75 < high < 0.85  # Unpaired, these counts would span far more.
    assert errors_removed(before, before / 4, list("aaa")).interval is None
    assert errors_removed(0 * before, before, list("abc")).value is None


def test_pca_gives_equal_features_equal_colours_across_views():
    view = torch.randn(5, 5, 16, generator=torch.Generator().manual_seed(0))
    colors = pca_colors(torch.stack([view, view.flip(0)]))
    torch.testing.assert_close(colors[0], colors[1].flip(0))
    unit = torch.nn.functional.normalize(view.flatten(0, 1), dim=-1).numpy()
    leading = np.linalg.svd(unit - unit.mean(axis=0))[0][:, 0]
    assert abs(np.corrcoef(leading, colors[0, ..., 0].flatten())[0, 1]) > 0.999


@pytest.mark.parametrize("directions", [0, 1, 7])
def test_effective_rank_counts_equal_directions_and_ignores_the_mean(directions):
    axes = torch.eye(12)[:directions]
    assert effective_rank(torch.cat([axes, -axes, torch.zeros(1, 12)]) + 3) == pytest.approx(
        directions, abs=1e-3
    )


def test_ridge_is_least_squares_with_extra_rows():
    features, targets, new = (np.random.default_rng(i).normal(1, 2, (20, 5)) for i in range(3))
    damping = 0.3 * 20 * features.var(axis=0).mean()
    rows = np.block([[features, np.ones((20, 1))], [damping**0.5 * np.eye(5), np.zeros((5, 1))]])
    weights = np.linalg.lstsq(rows, np.vstack([targets, np.zeros((5, 5))]))[0]
    got = fit_ridge(*map(torch.from_numpy, (features, targets)), 0.3)(torch.from_numpy(new))
    np.testing.assert_allclose(got, new @ weights[:-1] + weights[-1], atol=1e-6)


def test_the_probe_scores_one_on_a_linear_target_and_zero_on_noise():
    features = torch.randn(400, 10, generator=torch.Generator().manual_seed(0))
    linear = torch.stack([100 * features[:, 0], features[:, 1] + 5, torch.ones(400)], dim=1)

    def score(targets):
        return probe_r2(
            features[:300], targets[:300], torch.arange(300) // 10, features[300:], targets[300:]
        )

    assert score(linear) == pytest.approx(1, abs=1e-3)
    assert score(linear.flip(0)) == pytest.approx(0, abs=0.03)
    assert score(torch.ones(400, 2)) is None
