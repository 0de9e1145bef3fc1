"""`learn` with costs, and under a budget, capacities and guardrails."""

import sqlite3
from functools import cache

import numpy as np
import polars as pl
import pytest
from budgets import CAMPAIGN, CASES, probabilities, under_budget, under_guardrail
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import offbandit as ob
from offbandit.learning.classes import CLASSES
from offbandit.learning.mixtures import ColumnGeneration
from tests.learning.worlds import codes, record

ACTIONS = np.array(["none", "mail", "call"])
COSTS = {"mail": 1.0, "call": 3.0}
SMALL = {"forest": "forest:trees=4,min_leaf=2", "boosting": "boosting:rounds=8", "regression": "regression:centres=20"}
SMALL |= {"table": "table:by=group", "effect": "effect:model=sparse"}


def means(frame):
    """Mail gains 4 x0 for x0 in [0, 1], and a call gains 5 in group b."""
    return np.column_stack([np.zeros(frame.height), 4 * frame["x0"], 5.0 * (frame["group"] == "b")])


@cache
def campaign(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({"x0": rng.random(rows), "group": rng.choice(list("abc"), rows)})
    action = rng.integers(3, size=rows)
    reward = means(frame)[np.arange(rows), action] + rng.normal(size=rows)
    harm = rng.random(rows) < np.array([0.02, 0.02, 0.5])[action]
    return frame.with_columns(action=ACTIONS[action], reward=reward, propensity=1 / 3, harm=harm * 1.0)


def learn(classes="tree", frame=None, **options):
    options = {"features": "x0,group", "action_cost": COSTS, "objective": "ips"} | options
    return ob.learn(campaign() if frame is None else frame, classes, **options)


def shares(policy, frame=None):
    """Each action's share on new rows, and the net gain there."""
    frame = campaign(20_000, 1) if frame is None else frame
    played = (policy.predict(frame, seed=0)["action"].to_numpy()[:, None] == ACTIONS).astype(float)
    return dict(zip(ACTIONS, played.mean(axis=0), strict=True)), (played * (means(frame) - [0, 1, 3])).sum(
        axis=1
    ).mean()


@given(st.integers(0, 10_000), st.integers(1, 3))
@example(445, 1)  # the least that can be met, to the last digit
def test_column_generation_finds_the_optimum_of_the_whole_programme(seed, constraints):
    rng = np.random.default_rng(seed)
    totals, limits = rng.random((40, 1 + constraints)) * 10.0 ** rng.integers(-4, 4), rng.random(constraints)
    limits *= totals.max() / 2
    search = ColumnGeneration(lambda weights: (None, totals[(totals @ weights).argmax()]), constraints, 0.0, 200)
    scale = totals.max()
    whole = linprog(-totals[:, 0] / scale, totals[:, 1:].T / scale, limits / scale, np.ones((1, 40)), [1])
    excess = search.shortfall(limits, np.ones(constraints))
    assert (excess == 0) == whole.success
    mixture = search.maximise(limits + excess)
    reached = sum(share * search.totals[index] for index, share in mixture.items())
    assert len(mixture) <= constraints + 1 and (reached[1:] <= limits + excess + 1e-6 * scale).all()
    assert not whole.success or reached[0] == pytest.approx(-whole.fun * scale, rel=1e-6)


def test_a_table_is_the_best_allocation_of_its_cells():
    rng, cells = np.random.default_rng(3), 30
    gains, costs = rng.normal(size=(cells, 3)), rng.random((cells, 3))
    columns = {f"{kind}_{a}": table[:, a] for kind, table in (("r", gains), ("c", costs)) for a in range(3)}
    frame = pl.DataFrame(columns | {"cell": np.arange(cells)}).gather(np.tile(np.arange(cells), 400))
    options = {"rewards": "r_", "action_cost": "columns:c_", "budget": 0.4, "capacity": {1: 0.25}, "holdout": 0}
    options["unit"] = "none"
    policy = ob.learn(frame, "table:by=cell", **options).policy
    played = policy.choose(ob.read_log(frame, rewards="r_", unit="none").sample(len(frame), ["cell"])).table(3)[:cells]
    usage = np.array([costs.ravel(), np.tile([0, 1, 0], cells)]) / cells
    best = linprog(
        -(gains - costs).ravel() / cells, usage, [0.4, 0.25], np.kron(np.eye(cells), np.ones(3)), np.ones(cells)
    )
    assert (usage @ played.ravel() <= np.array([0.4, 0.25]) * 1.001).all()
    assert (played * (gains - costs)).sum() / cells == pytest.approx(-best.fun, rel=0.02)


@pytest.mark.parametrize(
    "classes", [*CLASSES, LogisticRegression(), KNeighborsRegressor(3), ["constant", "linear"]], ids=str
)
def test_every_class_keeps_to_a_budget_and_a_capacity_on_new_rows(classes, tmp_path):
    members = ["constant:none", "constant:call", "sql:CASE WHEN x0 > 0.5 THEN 'mail' ELSE 'none' END"]
    spec = SMALL.get(classes, classes) if isinstance(classes, str) else classes
    fit = learn(spec, budget=0.5, capacity="mail=20%", policies=members if classes == "finite" else None)
    played, gain = shares(fit.policy)
    spend = played["mail"] + 3 * played["call"]
    assert played["mail"] <= 0.21 and spend <= 0.52
    # At random the best is to mail a fifth, which gains 0.2. The best of all gains 0.72.
    assert gain > (0.18 if classes == "constant" else 0.3)
    budget = fit.details["spending"].filter(constraint="budget").row(0, named=True)
    assert budget["low"] - 0.02 <= spend <= budget["high"] + 0.02
    assert budget["value"] == pytest.approx(fit.table.filter(policy="learned", metric="cost")["value"].item())
    if not isinstance(classes, KNeighborsRegressor):
        fit.policy.save(tmp_path / "p")
        assert shares(ob.load_policy(tmp_path / "p")) == (played, gain)


def test_a_slice_of_the_benchmark():
    found = under_budget(CASES["a budget and a capacity"], "effect:model=sparse", CAMPAIGN.rows, 0, new_rows=100_000)
    assert found["gain"] >= 0.9 and found["overspend"] <= 0.03


@pytest.mark.parametrize("classes", ["tree", "effect:model=sparse"])
def test_a_cost_turns_away_the_rows_that_do_not_repay_it(classes):
    table = pl.DataFrame({"x0": [0.05, 0.9, 0.2], "group": list("aab")})
    assert learn(classes).policy.predict(table)["action"].to_list() == ["none", "mail", "call"]


def test_values_and_costs_of_each_row_are_read_when_the_policy_plays(tmp_path):
    rng = np.random.default_rng(0)
    frame = campaign().with_columns(worth=rng.uniform(0.5, 2, 3000), price_mail=rng.uniform(0, 4, 3000))
    learn("effect:model=sparse", frame, reward_value="worth", action_cost="columns:price_", output=tmp_path / "p")
    table = pl.DataFrame({"x0": 0.5, "group": "a", "worth": [1.0, 1.0, 2.0], "price_mail": [1.5, 2.5, 2.5]})
    assert ob.predict(tmp_path / "p", table)["action"].to_list()[::2] == ["mail", "mail"]
    assert ob.predict(tmp_path / "p", table)["action"][1] != "mail"
    with pytest.raises(ob.InputError, match="'worth', which this table lacks"):
        ob.predict(tmp_path / "p", table.drop("worth"))


def test_an_outcome_that_is_a_cost_gives_the_same_policy():
    lost = campaign().with_columns(loss=7 - pl.col("reward")).drop("reward")
    for classes in ("tree", "effect:model=sparse"):
        as_cost, as_reward = learn(classes, lost, cost="loss", budget=0.5), learn(classes, budget=0.5)
        assert shares(as_cost.policy)[1] == pytest.approx(shares(as_reward.policy)[1], abs=0.03)


def test_tied_rows_are_drawn_with_true_propensities():
    fit = learn("table:by=group", budget="20%", action_cost=None)
    assert dict(fit.policy.rules())["group = 'b'"].startswith("call 5") and fit.facts["randomised"]
    played = fit.policy.predict(campaign(20_000, 1), seed=0).filter(campaign(20_000, 1)["group"] == "b")
    called = played.filter(action="call")
    assert called.height / played.height == pytest.approx(called["propensity"].unique().item(), abs=0.02)
    with pytest.raises(ob.InputError, match="SQL cannot"):
        fit.policy.to_sql()


def test_with_sql_the_rules_draw_nothing_and_keep_to_the_budget(tmp_path):
    fit, rows = learn("auto", budget=0.3, sql=tmp_path / "p.sql"), campaign(2000, 2)
    with sqlite3.connect(":memory:") as database:
        database.execute('CREATE TABLE t (x0, "group")')
        database.executemany("INSERT INTO t VALUES (?, ?)", rows.select("x0", "group").iter_rows())
        played = [action for (action,) in database.execute(f"SELECT {(tmp_path / 'p.sql').read_text()} FROM t")]
    assert played == fit.policy.predict(rows)["action"].to_list()
    assert 0.2 < np.mean([COSTS.get(action, 0) for action in played]) <= 0.31


def test_a_budget_that_does_not_bind_changes_nothing():
    assert learn(budget=50).policy.rules() == learn().policy.rules()


@pytest.mark.parametrize("classes", ["tree", "linear", "auto"])
@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"action_cost": COSTS | {"none": 0.25}, "budget": 0.1}, "can spend is 0.25"),
        ({"budget": 0.1, "capacity": "none=70%"}, "within `capacity` is 0.3"),
        ({"budget": "10%", "capacity": "none=70%"}, "within `capacity` is 30%"),
        ({"capacity": "none=10%,mail=20%,call=40%"}, "none=20%,mail=30%,call=50%"),
    ],
)
def test_what_cannot_be_met_is_refused_with_the_least_that_can(classes, options, least):
    with pytest.raises(ob.InputError, match=least):
        learn(classes, campaign(300), **options)


def test_the_least_budget_can_be_typed_in():
    assert set(shares(learn(action_cost=COSTS | {"none": 0.25}, budget=0.25).policy)[0].values()) == {0, 1}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": -1}, "`budget` is '-1'"),
        ({"budget": "lots"}, "`budget` is 'lots'"),
        ({"budget": float("nan")}, "`budget` is 'nan'"),
        ({"budget": "120%"}, "at most 100%"),
        ({"budget": 0.2, "action_cost": None}, "no action has a cost"),
        ({"budget": "20%", "control": "post"}, "no action of this log"),
        ({"capacity": "post=10%"}, "'post', which is no action"),
        ({"capacity": "mail=500"}, "over the audience"),
        ({"capacity": "10%"}, "Write each action with its share"),
        ({"require": "harm<=+0.1", "holdout": 0}, "`refit=True`"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ob.InputError, match=words):
        learn(frame=campaign(300), **options)


def test_a_share_needs_a_control():
    frame = campaign(300).with_columns(pl.col("action").replace("none", "wait"))
    with pytest.raises(ob.InputError, match="Give `control`"):
        learn(frame=frame, budget="20%", action_cost=None)
    assert shares(learn(frame=frame, budget="0%", control="wait", action_cost=None).policy)[0]["mail"] == 0


@pytest.mark.parametrize("classes", ["tree", "auto"])
@pytest.mark.parametrize("rule", ["harm<=+0.05", "harm<=+400%"])
def test_a_guardrail_is_learned_under_and_shown(classes, rule):
    options = {"baseline": "constant:none", "frame": campaign(9000), "objective": "dr", "model": "mean"}
    free, guarded = learn(classes, metric="harm:min", **options), learn(classes, require=rule, **options)
    assert 0.48 * shares(free.policy)[0]["call"] > 0.09
    assert 0.48 * shares(guarded.policy)[0]["call"] < 0.05 and shares(guarded.policy)[1] > 1.1
    assert guarded.passed and guarded.details["gates"]["policy"].to_list() == ["learned"]


def test_a_slice_of_the_guardrail_benchmark():
    found = under_guardrail("tree", 30_000, 0)
    assert found["shown"] and 0.25 < found["share of the limit used"] < 1


def test_a_guardrail_that_cannot_hold_exits_1(cli, tmp_path):
    campaign().write_parquet(log := tmp_path / "log.parquet")
    options = "--features", "x0,group", "--class", "tree", "--objective", "ips", "--baseline", "constant:none"
    failed = cli("learn", log, *options, "--require", "harm<=-0.1", "--format", "json")
    assert failed.code == 1 and "guardrail_unmet" in [warning["code"] for warning in failed.json["warnings"]]
    shown = cli("learn", log, *options, "--require", "better", "--budget", "30%", "--capacity", "call=5%")
    assert shown.code == 0 and "Met for learned" in shown.out and "against a capacity of 5%" in shown.out


def test_a_guardrail_on_the_cost_is_a_budget_against_the_baseline():
    fit = learn(require="cost<=-50%")  # of the logging policy's 4/3
    played = shares(fit.policy)[0]
    assert fit.passed and 0.4 < played["mail"] + 3 * played["call"] < 2 / 3


@pytest.mark.parametrize(("classes", "tolerance"), [("auto", 0.3), ("regression:centres=20", 0.5)])
def test_scores_are_each_actions_gain_over_the_control(classes, tolerance, tmp_path):
    learn(classes, reward_value=2, output=tmp_path / "p")
    rows = campaign(200, 2)
    scores = ob.predict(tmp_path / "p", rows, scores=True)
    assert scores.columns == ["action", "propensity", "gain_call", "gain_mail", "priority"]
    assert np.abs(scores.select("gain_mail", "gain_call").to_numpy() - 2 * means(rows)[:, 1:]).mean() < tolerance
    np.testing.assert_allclose(scores["priority"], np.maximum(scores["gain_mail"], scores["gain_call"] / 3))


def test_a_budget_treats_the_rows_of_highest_priority():
    played = learn("effect:model=sparse", budget=0.3).policy.predict(campaign(2000, 2), scores=True)
    treated, others = (played.filter((pl.col("action") != "none") == is_treated) for is_treated in (True, False))
    assert treated["priority"].min() > others["priority"].max()


def test_a_leafs_scores_are_its_mean_effects():
    with pytest.warns(UserWarning, match="such as 'z'"):
        scores = learn("table:by=group").policy.predict(pl.DataFrame({"group": list("abz")}), scores=True)
    np.testing.assert_allclose(scores["gain_call"], [0, 5, 5 / 3], atol=1.0)


def test_rules_that_auto_chose_still_rank_by_the_model():
    frame = campaign().with_columns(pl.col("reward") + 20 * (pl.col("action") == "mail"))
    policy, rows = learn("auto", frame).policy, campaign(200, 2)
    assert policy.rules() == [("always", "mail")] and policy.columns == ()
    assert np.corrcoef(policy.predict(rows, scores=True)["gain_mail"], rows["x0"])[0, 1] > 0.98
    with pytest.raises(ob.InputError, match=r"'x0'.*which this table lacks"):
        policy.predict(rows.drop("x0"), scores=True)


def test_a_classifier_has_no_scores():
    with pytest.raises(ob.InputError, match="holds no estimates of gain"):
        learn("linear").policy.predict(campaign(), scores=True)


def test_the_curve_passes_through_the_policys_own_gain():
    fit = learn("effect:model=sparse", campaign(9000), budget=0.5, baseline="constant:none")
    curve = fit.details["curve"]
    assert np.interp(0.5, curve["spend"], curve["net"]) == pytest.approx(shares(fit.policy)[1], abs=0.1)
    assert not codes(fit) and record(fit)["verdict"] == "better"


def test_only_offered_actions_are_played_within_the_budget():
    offers = pl.when((pl.col("x0") > 0.8) & (pl.col("action") != "mail")).then(pl.lit("none|call"))
    frame = campaign().filter((pl.col("x0") <= 0.8) | (pl.col("action") != "mail"))
    frame = frame.with_columns(offer=offers.otherwise(pl.lit("none|mail|call"))).drop("propensity")
    for classes in ("tree", "effect:model=sparse"):
        policy = learn(classes, frame, available="offer", propensity="uniform", budget=0.4).policy
        played = policy.predict(frame, seed=0)["action"]
        assert "mail" not in played.filter(frame["x0"] > 0.8)
        assert 0.3 < np.mean([COSTS.get(action, 0) for action in played]) < 0.42


def test_a_capacity_draws_a_constant_at_its_share():
    policy = ob.learn(campaign().with_columns(pl.col("action").rank("dense") - 1), "constant", capacity={1: 0.3}).policy
    np.testing.assert_allclose(probabilities(policy, np.zeros((6, 1)), 3), [[0.7, 0.3, 0]] * 6)


def test_training_rows_are_known_whatever_costs_are_stated():
    frame = pl.DataFrame(np.random.default_rng(0).random((2000, 3)), ["x", "r_a", "r_b"])
    fit = ob.learn(frame, "tree", features="x", rewards="r_", action_cost="b=0.1")
    assert fit.policy.columns and ob.evaluate(frame, fit.policy, rewards="r_").rows == fit.rows < 700
