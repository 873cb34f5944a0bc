"""A quick form of the simulation: the report's intervals hold the truth, and rliable's do not at few seeds."""

import interval_coverage as simulation
import numpy as np

from dqnpro.report import stats


def test_every_interval_covers_with_normal_scores():
    cells = simulation.simulate([simulation.normal], games=(1, 3), seeds=simulation.SEEDS, studies=250)
    ours = cells[cells.statistic != simulation.PERCENTILE]
    too_few = (ours.games == 1) & (ours.seeds == 2)
    assert (ours.given[too_few] == 0).all() and (ours.given[~too_few] > 0.9).all()
    # With so few studies a single case is uncertain by 2 points, so the bar of 85% is for its statistic and seeds.
    assert ours.coverage.min() >= 0.82 and ours.groupby(["statistic", "seeds"]).coverage.mean().min() >= 0.85
    assert ours[ours.statistic.isin(["mean", "median", "iqm"])].coverage.mean() < 0.95
    assert cells[(cells.statistic == simulation.PERCENTILE) & (cells.seeds <= 3)].coverage.mean() < 0.75
    assert "| Interquartile mean | 9" in simulation.markdown(cells, "normal", "seeds", {2: "2 seeds"})


def test_the_median_of_57_skewed_games_has_an_interval_only_with_enough_seeds_to_cover():
    rng, truth = np.random.default_rng(0), simulation.true_values(simulation.skewed, 57)[0][1]
    for seeds in (3, 5, 9):
        games = simulation.by_game(simulation.skewed(rng.standard_normal((57, seeds))))
        assert np.isnan(stats.aggregates(games)["median"][1:]).all()
    _, low, high = stats.aggregates(simulation.by_game(simulation.skewed(rng.standard_normal((1, 57, 10)))))["median"]
    assert low < truth < high
