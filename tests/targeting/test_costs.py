"""The roles `reward_value` and `action_cost`."""

import json
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from curves import Truth, World
from hypothesis import given, settings
from hypothesis import strategies as st

import offbandit as ob
from offbandit.errors import InputError
from offbandit.logs.actions import Actions
from offbandit.logs.costs import Costs
from offbandit.reward_models.crossfit import fit_reward_model
from tests.helpers import codes, record, uniform_log

PRICES = {"reward_value": 10, "action_cost": {"B": 0.5, "C": 4}}
PLAN = "sql:CASE WHEN age > 50 THEN 'C' ELSE 'B' END"


@pytest.fixture(scope="module")
def log():
    frame = uniform_log(1500)
    return frame.with_columns(worth=pl.col("age") / 5, price_B=pl.col("age") / 100, price_C=4.0, chance=1 / 3)


def parts(result, policy, key="value", **keys):
    return [record(result, policy, metric=metric, **keys)[key] for metric in list(result.facts["metrics"])[:3]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimator": "ips", "baseline": "uniform", "by": "country"},
        {"estimator": "dr", "model": "linear", "features": "age"},
        {"estimator": "clipped:lambda=2", "interval": "bernstein"},
        {"unit": "age", "interval": "normal"},
    ],
)
def test_the_cost_is_exact_and_the_three_metrics_add_up(log, options):
    result = ob.evaluate(log, {"plan": PLAN}, **PRICES, **options)
    assert result.facts["metrics"] == {"net": "max", "reward": "max", "cost": "min"}
    assert parts(result, "plan")[2] == pytest.approx(np.where(log["age"] > 50, 4, 0.5).mean())
    for key in ("value", "lift"):
        net, gross, cost = parts(result, "plan", key)
        assert net == pytest.approx(10 * gross - cost)


def test_a_constant_cost_only_moves_the_interval(log):
    plain, priced = (ob.evaluate(log, "constant:C", baseline="constant:A", **roles) for roles in ({}, PRICES))
    gross, net, cost = record(plain, "constant:C"), *(record(priced, "constant:C", metric=m) for m in ("net", "cost"))
    for key in ("low", "high", "lift_low", "lift_high", "likely_low", "likely_high"):
        assert net[key] == pytest.approx(10 * gross[key] - 4)
        assert cost[key] == pytest.approx(4)
    assert (gross["verdict"], net["verdict"], cost["verdict"]) == ("better", "worse", "worse")


def test_equal_costs_give_no_verdict_from_rounding(log):
    result = ob.evaluate(log, "uniform", baseline="constant:A", action_cost="A=0.1,B=0.1,C=0.1")
    assert record(result, "uniform", metric="cost")["verdict"] == "inconclusive"


def test_a_cost_outcome_is_added_to(log):
    result = ob.evaluate(log, "constant:B", cost="reward", **PRICES)
    net, gross, cost = parts(result, "constant:B")
    assert result.facts["metrics"]["net"] == "min" and net == pytest.approx(10 * gross + cost)


def test_values_and_costs_for_each_row_with_sample_weights(log):
    result = ob.evaluate(log, "constant:B", reward_value="worth", action_cost="columns:price_", sample_weight="age")
    shown = log.filter(action="B")
    cost = np.average(log["price_B"], weights=log["age"])
    worth = np.average(shown["worth"] * shown["reward"], weights=shown["age"])
    assert parts(result, "constant:B")[::2] == pytest.approx([worth - cost, cost])


def test_offers_set_what_the_uniform_policy_spends():
    frame = pl.DataFrame({"offer": [["A", "B"], ["A", "B", "C"]] * 30, "action": list("ABBCAA") * 10, "reward": 1.0})
    result = ob.evaluate(frame, "uniform", available="offer", propensity="uniform", **PRICES)
    cost = record(result, "uniform", metric="cost")
    assert cost["low"] < cost["value"] == pytest.approx((0.25 + 1.5) / 2)


def test_a_policy_known_only_on_the_logged_action_has_its_cost_weighted(log):
    for baseline in (None, "constant:A"):
        result = ob.evaluate(log, "probability:chance", baseline=baseline, **PRICES)
        cost = record(result, "probability:chance", metric="cost")
        assert cost["low"] < 1.5 < cost["high"]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_allows_for_a_cost_that_moves_with_the_reward(sign):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    frame = pl.DataFrame({"pays_A": 0 * x, "pays_B": x + noise / 2, "price_B": 5 + sign * x})
    result = ob.evaluate(frame, "constant:B", rewards="pays_", action_cost="columns:price_", interval="normal")
    net, nets = record(result, "constant:B", metric="net"), frame["pays_B"] - frame["price_B"]
    assert (net["low"], net["high"]) == pytest.approx(
        nets.mean() + np.array([-1.96, 1.96]) * nets.std() / 2000**0.5, abs=1e-3
    )


def test_the_net_covers():
    world = World(400, by_row=True)
    truth, hits = Truth(world, 40_000), []
    for seed in range(40):
        frame = world.log(np.random.default_rng([3, seed]))
        result = ob.evaluate(
            frame, "column:plan", baseline="constant:none", **world.roles | {"model": None, "estimator": "snips"}
        )
        net = record(result, "column:plan", metric="net")
        hits += [net["low"] <= truth.net <= net["high"], net["lift_low"] <= truth.lift <= net["lift_high"]]
    assert np.mean(hits) >= 0.93


def test_three_buyers_in_a_thousand_give_no_verdict():
    frame = uniform_log(1000, rates=(0, 0)).with_columns(price_B=pl.col("age") / 100)
    frame[[5, 50, 500], "reward"] = [30.0, 80.0, 45.0]
    for cost in ("B=0.5", "columns:price_"):
        result = ob.evaluate(frame, "constant:B", baseline="constant:A", action_cost=cost)
        net = record(result, "constant:B", metric="net")
        assert (net["verdict"], net["likely"]) == (None, None) and "few_rewards" in codes(result)
        assert record(result, "constant:B", metric="cost")["verdict"] == "worse"


def test_clicks_give_a_net_with_a_known_range(log):
    opened = ob.read_log(log, **PRICES)
    assert (opened.reward.low, opened.reward.high, opened.reward.bounded) == (-4, 10, True)
    assert opened.gross == ob.read_log(log).reward == ob.read_log(log).gross


def test_a_model_of_the_net_is_the_model_of_the_gross_less_the_cost(log):
    opened = ob.read_log(log, reward_value="worth", action_cost="B=0.5,C=4", model="mean")
    batch = opened.sample(len(log))
    net, gross = (fit_reward_model(opened, batch, name) for name in ("net", "reward"))
    expected = log["worth"].to_numpy()[:, None] * gross.table(batch) - [0, 0.5, 4]
    assert net.table(batch) == pytest.approx(expected)
    assert net.on(batch)(batch.action) == pytest.approx(expected[np.arange(len(log)), batch.action])


def test_rules_name_any_metric_and_names_avoid_the_columns(log):
    result = ob.evaluate(log, "constant:B", require=["COST<=-0.5", "reward>=-0.1", "net>=-1"], **PRICES)
    assert result.passed and [gate["metric"] for gate in result.findings.details["gates"]] == ["cost", "reward", "net"]
    clashing = log.rename({"reward": "Net"}).with_columns(cost=pl.col("age"))
    result = ob.evaluate(clashing, "constant:B", reward="Net", metric="cost", **PRICES)
    assert list(result.facts["metrics"]) == ["net_value", "Net", "action_cost", "cost"]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"action_cost": "b=1"}, "names 'b', which is no action of this log. The actions are: A, B, C"),
        ({"action_cost": "columns:w"}, "reads the column 'worth'"),
        ({"action_cost": "B=1,B=2"}, "twice"),
        ({"action_cost": "B"}, "Cannot read"),
        ({"action_cost": {"B": float("nan")}}, "finite number"),
        ({"action_cost": 3}, "takes a dict"),
        ({"reward_value": 0}, "above 0"),
        ({"reward_value": "wrth"}, "no column 'wrth'"),
        ({"reward_value": "reward"}, "not known until the action"),
        ({"reward_value": "country"}, "'country' is not a number in 1,500 rows"),
        ({"reward_value": 2, "action_range": (0, 1)}, "cannot be combined"),
        ({"action_cost": "B=1", "click_model": "cascade"}, "cannot be combined"),
    ],
)
def test_refusals(log, roles, message):
    with pytest.raises(InputError, match=message):
        ob.read_log(log, **roles)


def test_a_missing_cost_is_an_invalid_row(log):
    holed = log.with_columns(price_B=pl.when(pl.col("age") > 18).then("price_B"))
    assert ob.check(holed, action_cost="columns:price_").details["problems"]["column"].to_list() == ["price_B"]
    assert ob.read_log(holed, action_cost="columns:price_", drop_invalid=True).rows == (log["age"] > 18).sum()
    with pytest.raises(InputError, match="'price_B' holds a missing value"):
        Costs(by_row={"B": "price_B"}).table(holed, Actions(("A", "B")))


def test_a_cost_that_was_recorded_after_the_action_gives_no_verdict(log):
    paid = log.with_columns(paid_B=(pl.col("action") == "B") * 0.5)
    result = ob.evaluate(paid, "constant:B", action_cost="columns:paid_")
    assert "changed_by_action" in codes(result) and record(result, "constant:B", metric="net")["verdict"] is None


def test_convert_stores_them_and_the_flag_repeats(log, cli, tmp_path):
    log.write_csv(tmp_path / "log.csv")
    flags = "--reward-value", "10", "--action-cost", "B=0.5", "--action-cost", "C=4"
    assert cli("convert", tmp_path / "log.csv", "-o", tmp_path / "log.parquet", *flags).code == 0
    assert ob.read_log(tmp_path / "log.parquet").costs == Costs(10, {"B": 0.5, "C": 4})
    assert "10 × reward − cost" in cli("evaluate", tmp_path / "log.parquet").out


@settings(max_examples=15)
@given(st.dictionaries(st.text("ab =.-", min_size=1).map(lambda text: f"x{text}y"), st.floats(-1e9, 1e9), min_size=1))
def test_any_labels_keep_their_costs(costs):
    frame = {"action": list(costs), "reward": [1.0] * len(costs)}
    opened = ob.read_log(frame, propensity="uniform", action_cost=costs)
    stored = Costs(**json.loads(json.dumps(asdict(opened.costs))))
    assert stored.table(pl.DataFrame(), opened.actions).tolist() == [[costs[each] for each in opened.actions.labels]]


@pytest.mark.parametrize("method", ["exact", "dr", "model"])
def test_replay_learns_from_the_net(method):
    frame = uniform_log(6000, rates=(0.3, 0.6))
    result = ob.replay(frame, "thompson", method=method, seeds=1, reward_value=2, action_cost="B=1.5")
    rows = {row["algorithm"]: row for row in result.findings.results}
    assert rows["thompson"]["cost"] < 0.15 and rows["best fixed"]["policy"] == "constant:A"
    for row in rows.values():
        assert row["value"] == pytest.approx(2 * row["gross"] - row["cost"])


def test_learn_maximises_the_net(log):
    fit = ob.learn(log, classes="constant", reward_value=10, action_cost="B=3,C=9")
    assert parts(fit, "learned")[2] == 0
