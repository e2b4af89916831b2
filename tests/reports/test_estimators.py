import tracemalloc

import numpy as np
import pytest
from scipy import stats

import distjax
from distjax.reports.comparing import estimators
from distjax.reports.comparing.estimators import Scores, estimate

rng = np.random.default_rng(0)
SMALL = Scores.of({"a": np.array([-1.0, 0.5]), "b": np.array([0.2, 1.4]), "c": np.array([2.0, 9])})


def test_the_aggregates_by_hand():
    assert estimators.mean(SMALL) == pytest.approx((-0.25 + 0.8 + 5.5) / 3)
    assert estimators.median(SMALL) == pytest.approx(0.8)
    assert estimators.human_gap(SMALL) == pytest.approx((1 + 0.2 + 0) / 3)
    assert estimators.optimality_gap(SMALL) == pytest.approx((2 + 0.5 + 0.8) / 6)
    assert estimators.games_above(SMALL, 1) == 1
    assert estimators.profile(SMALL, np.array([0, 2])).tolist() == [5 / 6, 1 / 6]


@pytest.mark.parametrize("runs", [1, 3, 4, 10, 285])
def test_the_iqm_is_scipys_trimmed_mean(runs):
    values = rng.normal(size=runs)
    assert estimators.iqm(Scores.of({"a": values})) == pytest.approx(stats.trim_mean(values, 0.25))


def test_the_probability_of_improvement_is_mann_whitneys_with_ties():
    ours, theirs = rng.integers(4, size=(3, 5)), rng.integers(4, size=(3, 7))
    expected = stats.mannwhitneyu(ours, theirs, axis=1).statistic.mean() / 35
    pair = (Scores.of(dict(zip("abc", x, strict=True))) for x in (ours, theirs))
    assert estimators.probability_of_improvement(*pair) == pytest.approx(expected)


def test_atari_5_works_in_percent_and_ignores_other_games():
    scores = {
        "BattleZone": 0.99,
        "DoubleDunk": -3,
        "NameThisGame": 0.09,
        "Phoenix": 0,
        "Qbert": 9.99,
    }
    found = estimators.atari_5(
        Scores.of({g: np.array([x]) for g, x in ({"Pong": 7} | scores).items()})
    )
    assert found == pytest.approx((10 ** (2 * 0.3820 + 0.3108 + 3 * 0.0805) - 1) / 100)


def test_the_bootstrap_draws_within_games_and_has_the_normal_width():
    values = rng.normal(size=(20, 30)) + 100 * np.arange(20)[:, None]
    found = estimate(estimators.mean, Scores.of(dict(enumerate(values))))
    margin = 1.96 * np.sqrt(values.var(axis=1).sum() / 30) / 20
    assert found.interval - values.mean() == pytest.approx([-margin, margin], rel=0.08)


def test_uneven_seeds_stay_in_their_games_and_one_seed_gives_no_interval():
    scores = Scores.of({"a": np.array([1.0, 2, 3]), "b": np.array([10.0, 20])})
    drawn = scores.resampled(scores.draws(rng, 100)).by_game()
    assert [set(drawn[game].flat) for game in "ab"] == [{1, 2, 3}, {10, 20}]
    assert estimate(estimators.mean, Scores.of({"a": np.ones(1), "b": np.ones(3)})).interval is None


def test_the_size_of_the_bootstraps_batches_changes_no_interval(monkeypatch):
    ours, theirs = (Scores.of({"a": rng.normal(size=(3, n))}) for n in (9, 14))
    whole = estimate(estimators.probability_of_improvement, ours, theirs, times=100)
    monkeypatch.setattr(estimators, "SCORES_PER_BATCH", 500)
    batched = estimate(estimators.probability_of_improvement, ours, theirs, times=100)
    assert batched.interval.tolist() == whole.interval.tolist()


def test_a_reports_memory_grows_no_faster_than_its_rows(tmp_path):
    def peak(seeds):
        rows = [
            f"{agent},Pong,{seed},1000000,{rng.normal()}"
            for agent in ("dqn", "c51")
            for seed in range(seeds)
        ]
        path = tmp_path / f"{seeds}.csv"
        path.write_text("\n".join(["agent,game,seed,frames,score", *rows]))
        tracemalloc.start()
        try:
            assert "probability_of_improvement" in distjax.report(path)["final"]["c51"]["intervals"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # the first report also pays for imports
    assert peak(120) < 5 * peak(30)
