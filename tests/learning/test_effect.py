"""The class `effect`, and what `auto` and the valuation make of it."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from uplift import regret

import offbandit as ob
from offbandit.learning.classes.effect.loops import EMPTY, gibbs
from tests.learning.worlds import FEATURES, accuracy, planted, record


def trial(rows, mean, noise=1.0, chance=0.5, seed=0, features=4):
    """`mean(x, treated)` gives the reward, and `chance` may be a function of x."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    chance = np.broadcast_to(chance(x) if callable(chance) else chance, rows)
    treated = rng.random(rows) < chance
    reward = mean(x, treated, rng) + noise * rng.normal(size=rows)
    columns = {"action": treated * 1, "reward": reward, "propensity": np.where(treated, chance, 1 - chance)}
    return pl.DataFrame({f"x{j}": x[:, j] for j in range(features)} | columns)


def gains(frame, classes="effect:model=sparse", **options):
    policy = ob.learn(frame, classes, features="x*", holdout=0, objective="ips", **options).policy
    new = trial(2000, lambda x, treated, rng: 0, seed=99, features=len(frame.select("^x.*$").columns))
    return new.select("^x.*$").to_numpy(), policy.predict(new, scores=True)["gain_1"].to_numpy()


def test_the_sampler_agrees_with_the_exact_posterior():
    """Two slots and two terms are few enough to list, with each family's variance integrated out on a grid."""
    rng, urn, scale = np.random.default_rng(0), np.array([1.0, 0.5, 2.0]), 0.5
    designs = rng.normal(size=(2, 12, 2)) + rng.normal(size=(2, 12, 1))
    gram, moment = np.einsum("aij,aik->jka", designs, designs) / 4, np.array([[2.5, -1.0], [1.0, 2.0]])
    precision = np.block([[np.diag(gram[j, k]) for k in range(2)] for j in range(2)])
    variances = 2 * scale / (-2 * np.log((np.arange(24) + 0.5) / 24))  # quantiles of 2 s² / χ²₂
    total, mean = 0.0, np.zeros(4)
    for choices in product([EMPTY, 0, 1, 2, 3], repeat=2):
        first, second = (2 if choice == EMPTY else choice % 2 for choice in choices)
        prior = urn[first] * (urn[second] + (first == second)) * 0.5 ** sum(choice != EMPTY for choice in choices)
        for shared, own in product(variances, repeat=2):
            covariance = np.zeros((4, 4))
            for term, is_own in (divmod(choice, 2) for choice in choices if choice != EMPTY):
                covariance[2 * term : 2 * term + 2, 2 * term : 2 * term + 2] += own * np.eye(2) if is_own else shared
            spread = np.eye(4) + covariance @ precision
            centre = np.linalg.solve(spread, covariance @ moment.ravel())
            weight = prior * np.exp(moment.ravel() @ centre / 2) / np.sqrt(np.linalg.det(spread))
            total, mean = total + weight, mean + weight * centre
    families, state = np.array([0, 1, 0, 1, 2]), (np.full(2, EMPTY), np.zeros((2, 2)))
    found = gibbs(
        np.ascontiguousarray(gram), moment, families, np.log(np.full(4, 0.5)), urn, scale, *state, 80_000, rng
    )
    np.testing.assert_allclose(found.ravel(), mean / total, atol=0.015)


@pytest.mark.parametrize(
    "effect",
    [
        lambda x: x[:, 0] - x[:, 1] / 2,
        lambda x: 2.0 * (np.abs(x[:, 0]) < 0.5),
        lambda x: 2.0 * ((x[:, 0] > 0.3) & (x[:, 1] < 0)),
        lambda x: x[:, 0] * x[:, 1],
    ],
    ids=["lines", "a band", "a segment", "a product"],
)
def test_the_sparse_model_finds_each_kind_of_term(effect):
    x, found = gains(trial(4000, lambda x, treated, rng: 3 * np.sin(x[:, 2]) + treated * effect(x), features=10))
    assert np.mean((found - effect(x)) ** 2) < 0.15 * effect(x).var()


def test_boosted_trees_find_a_segment_of_three_features():
    def effect(x):
        return 3.0 * (x[:, :3] > -0.3).all(axis=1)

    x, found = gains(trial(4000, lambda x, treated, rng: x[:, 3] + treated * effect(x)), "effect:model=boosted")
    assert np.mean((found - effect(x)) ** 2) < 0.15 * effect(x).var()


def test_a_baseline_that_steers_the_logger_is_not_taken_for_an_effect():
    def wave(x):
        return np.sin(3 * x[:, 0] + 3 * x[:, 1] + 3 * x[:, 2])  # which no term can follow

    frame = trial(6000, lambda x, treated, rng: 2 * wave(x), 0.3, lambda x: 0.5 + 0.4 * wave(x))
    means = dict(frame.group_by("action").agg(pl.mean("reward")).iter_rows())
    assert means[1] - means[0] > 1.4 and np.abs(gains(frame)[1]).mean() < 0.12


@pytest.mark.parametrize("form", ["spend", "less a cost", "as a loss"])
def test_a_reward_that_is_usually_zero_gets_unbiased_gains(form):
    def spend(x, treated, rng):
        buys = rng.random(len(x)) < np.where(treated & (x[:, 0] > 0), 0.3, 0.1)
        return buys * rng.lognormal(-0.5, 1, len(x)) * np.where(treated, 20, 10) - treated * (form == "less a cost")

    frame = trial(12_000, spend, 0, 0.8)
    x, found = gains(frame.with_columns(-pl.col("reward")), cost="reward") if form == "as a loss" else gains(frame)
    found = found + (form == "less a cost")
    np.testing.assert_allclose([found[x[:, 0] < -0.2].mean(), found[x[:, 0] > 0.2].mean()], [1, 5], rtol=0.15, atol=0.3)


def test_downsampled_zeros_lose_next_to_nothing():
    frame = trial(60_000, lambda x, treated, rng: rng.random(len(x)) < 0.02 * np.exp(treated * x[:, 0] / 2), 0)
    kept = frame.filter((pl.col("reward") > 0) | (pl.int_range(pl.len()) % 10 == 0))
    x, found = gains(kept.with_columns(weight=10 - 9 * pl.col("reward")), sample_weight="weight")
    whole, truth = gains(frame)[1], 0.02 * (np.exp(x[:, 0] / 2) - 1)
    assert np.mean((found - whole) ** 2) < 0.5 * np.mean((whole - truth) ** 2) < 0.1 * truth.var()


def test_a_long_log_keeps_all_its_rare_rewards():
    frame = trial(100_000, lambda x, treated, rng: rng.random(len(x)) < 0.01 * np.exp(treated * x[:, 0] / 2), 0)
    x, found = gains(frame, max_rows=4000)  # a plain sample would hold 40 rewards
    whole, truth = gains(frame)[1], 0.01 * (np.exp(x[:, 0] / 2) - 1)
    assert np.mean((found - whole) ** 2) < 0.03 * truth.var() and np.corrcoef(whole, truth)[0, 1] > 0.9


@pytest.mark.parametrize(("world", "most"), [("Nie and Wager's B", 2), ("band", 12), ("dense", 20)])
def test_a_slice_of_the_benchmark(world, most):
    """The limits are the regret of the best peer on this world, or for the dense one of the X-learner."""
    assert regret(world, 0, 0.0) < most


def test_auto_keeps_rules_only_when_they_are_as_good():
    ruled = ob.learn(planted(), features=FEATURES, objective="ips")
    assert ruled.facts["class"].startswith("tree") and accuracy(ruled.policy) > 0.97
    slanted = trial(1500, lambda x, treated, rng: treated * x.sum(axis=1))
    assert ob.learn(slanted, features="x*", objective="ips").facts["class"] == "effect"


def test_with_sql_auto_always_gives_rules(tmp_path):
    slanted = trial(1500, lambda x, treated, rng: treated * x.sum(axis=1))
    fit = ob.learn(slanted, features="x*", objective="ips", sql=tmp_path / "p.sql")
    assert fit.facts["class"].startswith("tree:depth=2") and (tmp_path / "p.sql").read_text().startswith("CASE")


def test_a_refit_is_the_policy_of_all_rows_with_the_value_of_the_earlier_fit(tmp_path):
    frame, options = planted(400), {"features": FEATURES, "objective": "ips"}
    refit = ob.learn(frame, "tree", refit=True, output=tmp_path / "p", **options)
    earlier, whole = (ob.learn(frame, "tree", holdout=share, **options) for share in (0.3, 0))
    assert ob.load_policy(tmp_path / "p").rules() == whole.policy.rules() != earlier.policy.rules()
    assert refit.table.equals(earlier.table) and refit.facts["training_rows"] == 400
    assert "the values are those of the earlier fit" in " ".join(repr(refit).split())
    with pytest.raises(ob.InputError, match="was trained on the rows of this log"):
        ob.evaluate(frame, tmp_path / "p")


def test_a_constant_is_valued_on_all_rows_as_one_of_all_constants():
    frame = trial(1000, lambda x, treated, rng: treated * 0.3)
    fit = ob.learn(frame, "constant")
    alike = ob.evaluate(frame, {"learned": "constant:1"}, confidence=0.975)
    assert (fit.rows, fit.facts["valued_on"], fit.facts["confidence"]) == (1000, "all rows", 0.95)
    assert record(fit)["lift_low"] == pytest.approx(record(alike)["lift_low"])


def test_the_luckiest_of_many_constants_is_seldom_called_better():
    def verdict(seed):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame({"action": rng.integers(10, size=1000), "reward": rng.integers(2, size=1000)})
        return record(ob.learn(frame, "constant", propensity="uniform", objective="ips"))["verdict"]

    # Without the allowance for the choice, about one in six would be.
    assert sum(verdict(seed) == "better" for seed in range(60)) <= 3


def test_hillstrom_s_spend_is_decided(real_data):
    roles = {"action": "segment", "reward": "spend", "propensity": "uniform", "baseline": "constant:No E-Mail"}
    fit = ob.learn(real_data / "hillstrom.csv", features="recency,history,mens,womens,zip_code,newbie,channel", **roles)
    assert record(fit)["verdict"] == "better"
