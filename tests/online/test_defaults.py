"""The contextual algorithms' defaults follow the rewards' scale, and ε-greedy learns with any model."""

import math

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeRegressor

import offbandit as ob
from offbandit.online.algorithms.model_greedy import fading_epsilon

MODEL_GREEDY = "epsilon-greedy:model=linear"
CONTEXTUAL = ["linucb", "lints", "squarecb", f"{MODEL_GREEDY},growth=2"]


def clicks(rows, right, wrong):
    """Every action's click in each row. Of three actions, the best is the one whose feature is highest."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    paid = rng.random(x.shape) < np.where(x == x.max(axis=1, keepdims=True), right, wrong)
    return pl.DataFrame(np.hstack([x, paid]), schema=["x0", "x1", "x2", "pays0", "pays1", "pays2"], orient="row")


def regret(table, spec, seeds=1, **options):
    result = ob.simulate(table, [spec], rewards="pays", features="x*", seeds=seeds, **options)
    return result.findings.results[0]["regret"]


def share_of_gain(table, spec, right, seeds=1):
    """0 for uniform play, and about 1 for always playing the action with the click rate `right`."""
    paid = table.select("^pays.*$").to_numpy()
    earned = paid.max(axis=1).mean() - regret(table, spec, seeds) / len(table)
    return (earned - paid.mean()) / (right - paid.mean())


@pytest.mark.parametrize("spec", CONTEXTUAL)
def test_each_default_gets_most_of_the_gain_on_rare_clicks(spec):
    assert share_of_gain(clicks(30_000, 0.04, 0.01), spec, 0.04, seeds=2) > 0.5


@pytest.mark.parametrize("spec", CONTEXTUAL)
def test_a_range_far_wider_than_the_rewards_changes_little(spec):
    table = clicks(2_000, 0.9, 0.1)
    table = table.with_columns(pl.col("^pays.*$") * 20 + pl.col("x0").abs().clip(0, 1))
    tight, wide = (regret(table, spec, seeds=3, reward_range=(0, high)) for high in (21, 2_100))
    assert wide == pytest.approx(tight, rel=0.1)


def test_a_stated_width_does_not_follow_the_scale():
    table = clicks(2_000, 0.9, 0.1)
    tight, wide = (regret(table, "lints:alpha=0.15", reward_range=(0, high)) for high in (1, 100))
    assert wide > 2 * tight


@pytest.mark.parametrize(("model", "rows"), [("linear", 2_000), ("boosting", 6_000)])
def test_epsilon_greedy_learns_with_a_named_model(model, rows):
    """No action or feature is better alone, and boosting's one model for all actions is slow to find that out."""
    assert share_of_gain(clicks(rows, 0.9, 0.1), f"epsilon-greedy:model={model},growth=2", 0.9) > 0.6


def test_epsilon_greedy_learns_with_a_bare_model():
    model = DecisionTreeRegressor(min_samples_leaf=5, random_state=0)
    assert share_of_gain(clicks(2_000, 0.9, 0.1), model, 0.9) > 0.5


def test_epsilon_greedy_plays_with_the_propensities_that_it_states(tmp_path):
    regret(clicks(3_000, 0.9, 0.1), f"{MODEL_GREEDY},epsilon=0.3,growth=2", log=tmp_path / "log.parquet")
    stated = pl.read_parquet(tmp_path / "log.parquet")["propensity"].to_numpy()
    assert stated[:30] == pytest.approx(1 / 3)
    assert set(stated[30:].round(9)) == {0.1, 0.8}
    assert (stated[30:] < 0.5).mean() == pytest.approx(0.2, abs=0.025)


def test_the_default_epsilon_fades_with_the_clicks():
    common, rare = np.arange(1_000) % 2 * 1.0, (np.arange(1_000) % 50 == 0) * 1.0
    assert fading_epsilon(common, 1_000, 5) == pytest.approx(0.25 * math.sqrt(5 / 500))
    assert fading_epsilon(rare, 25_000, 5) == pytest.approx(fading_epsilon(common, 1_000, 5))
    assert fading_epsilon(rare / 100, 1_000, 5) == pytest.approx(fading_epsilon(rare, 1_000, 5))
    assert fading_epsilon(np.zeros(1_000), 1_000, 5) == fading_epsilon(rare[:2], 2, 100) == 1
