"""The Qini curve, and the control that it is measured from."""

import json
import pickle
from dataclasses import replace
from operator import add

import numpy as np
import polars as pl
import pytest
from curves import Truth, World
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import offbandit as ob
from offbandit.errors import InputError
from offbandit.evaluation.control import control_of, find_control
from offbandit.evaluation.curve import gain_curve
from offbandit.evaluation.curve.priorities import parse_priority
from offbandit.evaluation.curve.totals import CurveScan
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.stats.qini import hull_steps, price_bins, shares_bought
from tests.helpers import codes, record

TRIAL = World(3000, actions=3)
COSTS = {"reward_value": 5, "action_cost": "mail=0.4,call=0.9", "unit": "none"}


@pytest.fixture(scope="module")
def log():
    return TRIAL.log(np.random.default_rng(0))


def curve(frame, *policies, **options):
    result = ob.evaluate(frame, *policies, **options)
    return result.details["curve"], result.facts["curve"]


def by_action(prefix, table):
    return {f"{prefix}{action + 1}": column for action, column in enumerate(table.T)}


def stated_gains(batch):
    return np.column_stack(
        [batch.frame.get_column(f"gain_{a}", default=0 * batch.frame["x"]) for a in batch.actions.labels]
    )


def learned_curve(frame, **roles):
    opened = ob.read_log(frame, **roles)
    columns = ("x", *(name for name in frame.columns if name.startswith("gain_")))
    evaluation = replace(EvaluationSettings.of(opened, ["snips"]), cleared=tuple(frame.columns))
    return gain_curve(opened, stated_gains, columns, control_of(opened), evaluation)


def test_the_reference_value_of_maq():
    rng = np.random.RandomState(42)
    gains, costs, scores = rng.randn(1000, 5), rng.rand(1000, 5), rng.randn(1000, 5)
    frame = (
        by_action("gain_", gains) | by_action("cost_", costs) | by_action("pays_", scores) | {"pays_0": np.zeros(1000)}
    )
    points, _ = curve(frame, rewards="pays_", action_cost="columns:cost_", curve="gain_")
    assert points.filter(spend=0.1)["gain"].item() == pytest.approx(0.0057290027, abs=1e-10)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(2, 5), st.floats(0, 1))
def test_the_steps_solve_the_linear_program(seed, rows, actions, share):
    """Small whole numbers give ties, free actions, and actions that cost less than the control."""
    rng = np.random.default_rng(seed)
    gains, costs = rng.integers(-3, 4, (2, rows, actions)) * (np.arange(actions) > 0) * 1.0
    steps = hull_steps(gains, costs, control=0)
    bins = price_bins(steps.price, edges := np.unique([*steps.price, np.inf])[::-1])
    gain, spend = (np.bincount(bins, steps.change(each), 2 * len(edges)) for each in (gains, costs))
    budget = costs.min(axis=1).sum() + share * np.ptp(costs, axis=1).sum()
    constraints = np.vstack([np.kron(np.eye(rows), np.ones(actions)), costs.ravel()])
    best = linprog(-gains.ravel(), A_eq=constraints, b_eq=[*np.ones(rows), budget])
    assert shares_bought(spend, np.array([budget]))[0] @ gain == pytest.approx(-best.fun, abs=1e-6)


def test_one_score_gives_the_textbook_curve_and_autoc():
    score, noise = np.random.default_rng(0).normal(size=(2, 2000))
    effect = score + noise + 0.3
    frame = {"score": score, "pays_no": noise, "pays_yes": noise + effect}
    points, facts = curve(frame, rewards="pays_", curve="score")
    order = np.argsort(-score)
    top = points.filter(spend=0.2).row(0, named=True)
    assert (top["gain"], top["threshold"]) == pytest.approx((effect[order][:400].sum() / 2000, score[order][399]))
    assert (top["share"], top["untargeted"]) == pytest.approx((0.2, 0.2 * effect.mean()))
    toc = effect[order].cumsum() / np.arange(1, 2001) - effect.mean()
    assert facts["autoc"] == pytest.approx(toc.mean(), rel=0.01) and facts["verdict"] == "better"
    assert facts["peak"]["spend_low"] < (score > -0.3).mean() < facts["peak"]["spend_high"] < 1
    assert curve(frame | {"score": -score}, rewards="pays_", curve="score")[1]["verdict"] == "worse"


def test_ties_are_shared_whatever_the_order_of_the_rows(log):
    tied = log.with_columns(same=1.0).sort("reward")
    result = ob.evaluate(
        tied, "constant:mail", baseline="constant:none", curve="same", **COSTS | {"estimator": "snips"}
    )
    points, lift = result.details["curve"], record(result, "constant:mail", metric="net")["lift"]
    assert points["net"].to_numpy() == pytest.approx(lift * points["share"].to_numpy())
    assert points["gain"].to_numpy() == pytest.approx(points["untargeted"].to_numpy())
    assert (result.facts["curve"]["autoc"], result.facts["curve"]["verdict"]) == (0, "inconclusive")


def test_a_better_action_is_no_heterogeneity():
    frame = World(20_000, actions=3, flat=True).log(np.random.default_rng(0))
    points, facts = learned_curve(frame.with_columns(gain_mail=0.5 + pl.col("x") / 99, gain_call=0.55), **COSTS)
    assert facts["verdict"] == "inconclusive" and points[-1]["low"] > 0


def test_a_fall_in_a_cost_is_a_gain(log):
    gained, _ = curve(log, curve="gain_", **COSTS)
    saved, _ = curve(log.with_columns(loss=1 - pl.col("reward")), curve="gain_", cost="loss", **COSTS)
    assert saved["net_low"].to_numpy() == pytest.approx(gained["net_low"].to_numpy())


def test_a_sample_weight_counts_as_copies(log):
    weighted = log.with_columns(copies=1 + (pl.col("z") > 0.5))
    copied = pl.concat([log, log.filter(pl.col("z") > 0.5)])
    first, second = learned_curve(weighted, sample_weight="copies", **COSTS), learned_curve(copied, **COSTS)
    assert [each["gain"] for each in first.records] == pytest.approx([each["gain"] for each in second.records])
    assert first.facts["autoc"] == pytest.approx(second.facts["autoc"])


def test_the_sums_merge_and_travel(log):
    opened = ob.read_log(log, **COSTS)
    priority = parse_priority("gain_", opened, control_of(opened), [])
    batch = opened.sample(len(log), priority.columns)
    scan = pickle.loads(pickle.dumps(CurveScan.of(opened, batch, priority, None)))
    merged = add(*map(scan, batch.slices(2000)))
    for name, whole in vars(scan(batch)).items():
        np.testing.assert_allclose(getattr(merged, name), whole, atol=1e-9)


def test_copies_within_a_unit_do_not_narrow_the_intervals(log):
    """They agree but for a row that rounding puts across the edge of a bin. As rows they would be 42% narrower."""
    once, thrice = (learned_curve(pl.concat([log] * times), **COSTS | {"unit": "user"}) for times in (1, 3))
    assert [each["low"] for each in thrice.records] == pytest.approx([each["low"] for each in once.records], abs=1e-4)
    assert thrice.facts["autoc_low"] == pytest.approx(once.facts["autoc_low"], abs=1e-4)


def test_the_intervals_cover_with_rare_rewards():
    """benchmarks/curves.py has many more runs, and other kinds of log."""
    world = World(2000, rate=0.01)
    truth, hits = Truth(world, 60_000), []
    for seed in range(25):
        points, _ = learned_curve(world.log(np.random.default_rng([4, seed])), **world.roles)
        hits += [p["low"] <= truth.at(p["spend"]) <= p["high"] for p in points[1:] if p["low"] is not None]
    assert len(hits) > 25 * 35 and np.mean(hits) >= 0.93


def test_no_intervals_where_the_log_cannot_support_them(log):
    three_buyers = log.with_columns(reward=(pl.int_range(pl.len()) % 1000 == 0) * pl.col("x"))
    halved = log.filter((pl.col("action") != "none") | (pl.col("z") > 0.7))
    for frame, options, reason in (
        (three_buyers, {}, "few_rewards"),
        (halved, {}, "failed_checks"),
        (log, {"interval": "anytime"}, "finite_sample"),
    ):
        points, facts = curve(frame, "constant:mail", curve="x", **COSTS, **options)
        assert (facts["withheld"], facts["verdict"], facts["peak"], points["low"].count()) == (reason, None, None, 0)


def test_intervals_end_where_the_logging_policy_stopped_exploring():
    frame = World(4000).log(np.random.default_rng(0))
    for certain, reason in ((1.0, "unsupported"), (1 - 1e-7, "unseen")):
        skipped = pl.when(pl.col("x") < 0.3)
        changed = frame.with_columns(
            action=skipped.then(pl.lit("none")).otherwise("action"), propensity=skipped.then(certain).otherwise(0.5)
        )
        points, facts = learned_curve(changed, unit="none")
        has_interval = {point["spend"]: point["low"] is not None for point in points}
        assert (facts["withheld"], facts["verdict"], has_interval[0.6], has_interval[0.9]) == (
            reason,
            None,
            True,
            False,
        )


def test_an_action_that_is_not_on_offer_is_not_played():
    frame = pl.DataFrame({"offer": [["none", "mail"], ["none"], ["mail"]] * 40, "x": np.arange(120.0)})
    frame = frame.with_columns(action=pl.Series(["mail", "none", "mail", "none", "none", "mail"] * 20))
    frame = frame.with_columns(reward=pl.col("action") == "mail", gain_mail=pl.when(pl.col("x") % 3 != 1).then("x"))
    for score in ("x", "gain_"):
        points, _ = curve(frame, available="offer", propensity="uniform", curve=score, estimator="snips")
        assert points.select("share", "gain").row(-1) == pytest.approx((1 / 3, 1 / 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curve": "x"}, "several treatments"),
        ({"curve": "x", "policies": "uniform"}, "must name one action"),
        ({"curve": "x", "policies": "constant:none"}, "no rows to rank"),
        ({"curve": "x", "policies": "constant:mail", "control": "call"}, "costs less than the control"),
        ({"curve": "gian_"}, "no column 'gian_'"),
        ({"curve": "gain_", "control": "mail"}, "no column 'gain_none'"),
        ({"curve": "gain_", "control": "nothing"}, "call, mail, none"),
        ({"curve": "reward", "policies": "constant:mail"}, "not known until the action"),
        ({"curve": "opened", "policies": "constant:mail"}, "differs between actions"),
        ({"curve": "holed", "policies": "constant:mail"}, "no finite number at row 8"),
        ({"control": "none"}, "`baseline"),
    ],
)
def test_refusals(log, options, message):
    frame = log.with_columns(opened=(pl.col("action") == "mail") * 1.0, holed=pl.when(pl.col("user") != 7).then("z"))
    with pytest.raises(InputError, match=message):
        ob.evaluate(frame, **options, **COSTS, estimator="snips")


@pytest.mark.parametrize(
    ("labels", "costs", "expected"),
    [
        (["Mens E-Mail", "No E-Mail"], None, "No E-Mail"),
        ([0, 1, 2], None, 0),
        ([0, 1, 2], {0: 1, 1: 2}, 2),
        (["A", "B"], {"A": 0, "B": 1}, "A"),
        (["control", "letter", "call"], {"call": 1}, "control"),
        (["north", "No. 5"], None, None),
        (["none", "placebo"], None, None),
    ],
)
def test_the_default_control(labels, costs, expected):
    opened = ob.read_log({"action": labels, "reward": [1] * len(labels)}, propensity="uniform", action_cost=costs)
    assert find_control(opened) == (None if expected is None else opened.actions.code(expected))
    if expected is None:
        with pytest.raises(InputError, match="Give `control`"):
            control_of(opened)


def test_evaluate_and_learn_draw_it(log):
    result = ob.evaluate(log, curve="gain_", **COSTS)
    assert "assumes_unseen_rows" in codes(result)
    assert json.loads(result.to_json()).keys() >= {"curve", "curve_summary"}
    fit = ob.learn(log, classes="constant", **COSTS)
    found = replace(fit.findings, facts=fit.facts | {"curve": result.facts["curve"]})
    fit = replace(fit, findings=replace(found, details=found.details | {"curve": result.findings.details["curve"]}))
    for each in (result, fit):
        assert all(part in str(each) for part in ("Net gain per row over none", "●", "finds who gains more"))
    assert "Gross gain per row over none" in str([chart.title for chart in result.plot().concat])
