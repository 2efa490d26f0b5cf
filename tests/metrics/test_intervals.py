import numpy as np
import pytest
from scipy import stats

from invar.metrics import intervals
from invar.metrics.intervals import Estimate, bootstrap_mean
from invar.report.metric_labels import RATE


def mean(values):
    return bootstrap_mean(values, [f"{index:03d}" for index in range(len(values))])


@pytest.mark.parametrize("values", [[0.2], [0, 0], [0.1, 0.9], [0.3] * 5, [0] * 50, [0.1] * 50])
def test_too_few_or_identical_episodes_give_no_interval(values):
    assert Estimate.of(mean(values)) == Estimate(pytest.approx(np.mean(values)), None)


def test_the_table_of_quantiles_is_scipys():
    freedoms = np.arange(intervals.MIN_EPISODES, intervals.WELL_SIZED) - 1
    assert stats.t.ppf(0.975, freedoms) == pytest.approx(intervals.T_QUANTILES, abs=1e-3)


@pytest.mark.parametrize("episodes", [3, 5, 10])
def test_few_episodes_cover_a_paired_difference_as_often_as_students_interval(episodes):
    rng = np.random.default_rng(episodes)
    before = rng.normal(50, 3, (300, episodes))
    after = before + rng.normal(2, 1, before.shape)
    pairs = zip(after, before, strict=True)
    ours = np.array([Estimate.of(mean(a) - mean(b)).interval for a, b in pairs]).T
    students = np.array(stats.ttest_rel(after, before, axis=1).confidence_interval())
    coverage = [np.mean((low < 2) & (high > 2)) for low, high in (ours, students)]
    assert coverage[0] == pytest.approx(coverage[1], abs=0.025)
    assert coverage[0] > 0.92
    assert np.median(np.ptp(ours, axis=0) / np.ptp(students, axis=0)) == pytest.approx(1, abs=0.06)


def test_a_well_sized_sample_keeps_the_plain_percentile_interval():
    values = np.random.default_rng(0).normal(size=20)
    plain = np.quantile(intervals.bootstrap_counts(20)[1:] @ values / 20, [0.025, 0.975])
    assert Estimate.of(mean(values)).interval == pytest.approx(plain)


def test_widening_keeps_a_share_between_none_and_all():
    assert Estimate.of(mean([0, 0.5, 1])).interval == (0, 1)


@pytest.mark.parametrize(
    ("differences", "expected"),
    [([0, 0], (-0.693, 0.693)), ([0] * 50, (-0.053, 0.053)), ([1] * 20, (0.735, 1))],
)
def test_a_difference_of_rates_always_has_width(differences, expected):
    result = intervals.rate_differences({"all": (mean(differences), np.array(differences))})
    assert result["all"] == differences[0]
    assert result["intervals"]["all"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("episodes", [2, 5, 19])
@pytest.mark.parametrize("chances", [(0.05, 0.9, 0.05), (0.1, 0.5, 0.4), (0, 0.3, 0.7)])
def test_the_exact_coverage_of_a_difference_of_rates_is_about_95_percent(episodes, chances):
    counts = [
        (a, episodes - a - b, b) for a in range(episodes + 1) for b in range(episodes + 1 - a)
    ]
    bounds = [intervals.adjusted_wald_interval(np.repeat([-1, 0, 1], count)) for count in counts]
    covered = [low <= chances[2] - chances[0] <= high for low, high in bounds]
    assert stats.multinomial.pmf(counts, episodes, chances) @ covered > 0.9


def test_rounding_never_makes_an_interval_read_as_certain():
    assert RATE.signed.interval((0.001, 0.003)) == "+0.1 to +0.3"
    assert RATE.signed.interval((0.01, 0.03)) == "+1 to +3"
