import subprocess
import sys
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import online_coverage
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

import offbandit as ob
from offbandit.online.replay.rejection import Subsample


def by_name(result):
    return {record["algorithm"]: record for record in result.findings.results}


def codes(result):
    return {notice.code for notice in result.warnings}


def covers(record, truth):
    return record["low"] <= truth <= record["high"]


def skewed(rows=10_000, share=0.9, means=(1.0, 0.0), seed=0):
    """The logging policy plays A in this share of the rows."""
    rng = np.random.default_rng(seed)
    is_a = rng.random(rows) < share
    columns = {"action": np.where(is_a, "A", "B"), "propensity": np.where(is_a, share, 1 - share)}
    return pl.DataFrame(columns | {"reward": (rng.random(rows) < np.where(is_a, *means)).astype(float)})


def test_uniform_on_a_skewed_log_earns_half_on_a_tenth_of_the_rows():
    found = by_name(ob.replay(skewed(), "uniform"))
    assert covers(found["uniform"], 0.5)
    assert found["uniform"]["high"] - found["uniform"]["low"] < 0.07
    assert 900 <= found["uniform"]["rounds"] <= 1_000
    assert found["uniform"]["verdict"] == "worse"
    assert covers(found["logged"], 0.9)
    assert (found["best fixed"]["policy"], found["best fixed"]["value"]) == ("constant:A", 1)


@pytest.mark.parametrize("key", ["action", "reward"])
def test_rows_in_order_of_what_happened_are_shuffled(key):
    result = ob.replay(skewed(means=(0.3, 0.7)).sort(key, maintain_order=True), "ucb1")
    assert "shuffled" in codes(result)
    assert covers(by_name(result)["ucb1"], 0.675)
    logged = by_name(result)["logged"]  # its interval must not gain from the sorting
    assert logged["high"] - logged["low"] == pytest.approx(3.92 * np.sqrt(0.34 * 0.66 / 10_000), rel=0.15)


def test_rows_in_order_of_action_within_a_day_are_refused():
    with pytest.raises(ob.InputError, match="finer `time`"):
        ob.replay(skewed().sort("action").with_columns(day=1), "ucb1", time="day")


@pytest.mark.parametrize("name", ["uniform", "skewed"])
def test_replay_agrees_with_live_runs_and_its_interval_covers_them(name):
    kind = replace(online_coverage.KINDS[name], rows=4_000, algorithms=("uniform", "ucb1", "thompson"))
    table = online_coverage.study(kind, 50, runs=400)
    assert table["covered"].mean() >= 0.93
    assert not table["wrong"].any()
    for _, own in table.group_by("algorithm"):
        assert abs(own["error"].mean()) < 3.5 * own["error"].std() / np.sqrt(own.height)
        assert (own["high"] - own["low"]).mean() < 2 * 3.92 * own["error"].std()


def test_seeds_that_all_agree_still_give_the_logs_own_noise():
    frame = skewed(share=0.5, means=(0.5, 0.5))
    record = by_name(ob.replay(frame, "exp4", policies="constant:A", seeds=20))["exp4"]
    assert record["value"] == pytest.approx(frame.filter(action="A")["reward"][: record["rounds"]].mean())
    assert 0.9 < (record["high"] - record["low"]) / (3.92 * 0.5 / np.sqrt(record["rounds"])) < 1.5


def test_a_short_horizon_on_a_long_log_gives_each_seed_its_own_rows():
    record = by_name(ob.replay(skewed(100_000, 0.5, (0.5, 0.5)), "ucb1", horizon=500, seeds=25))["ucb1"]
    assert record["rounds"] == 500
    assert covers(record, 0.5)
    assert record["high"] - record["low"] < 1.5 * 3.92 * 0.5 / np.sqrt(25 * 500)


@given(st.floats(0.05, 1), st.integers(0, 1_000))
def test_a_resample_takes_each_row_with_the_mean_and_variance_of_a_fresh_log(share, seed):
    order, kept = Subsample.of(seed, 5, 5, share).select(np.arange(40_000, dtype=np.uint64), np.full(40_000, 0.3))
    copies = np.bincount(order, minlength=40_000)
    assert (np.diff(order) >= 0).all()
    assert (copies.mean(), copies.var(), kept.mean()) == pytest.approx((share, share, 0.3), abs=0.04)


def test_a_winner_is_named_only_on_evidence(cli, tmp_path):
    skewed(means=(0.3, 0.7)).write_parquet(path := tmp_path / "log.parquet")
    arguments = ["replay", path, "--algorithm", "uniform", "--algorithm", "thompson"]
    assert cli(*arguments, "--format", "json").json["winner"] == "thompson"
    assert "thompson is the best of these 2 algorithms over 910 rounds" in cli(*arguments).out
    assert cli(*arguments, "--seeds", 1, "--format", "json").json["winner"] is None
    tied = ob.replay(skewed(means=(0.5, 0.5)), ["uniform", "thompson"])
    assert tied.facts["winner"] is None
    assert "the log cannot tell it from" in " ".join(repr(tied).split())


@pytest.mark.parametrize(("frame", "horizon"), [(skewed(3_000, 0.99), None), (skewed(), 5_000), (skewed(4, 0.5), None)])
def test_too_few_rounds_say_why_and_name_no_winner(frame, horizon):
    result = ob.replay(frame, ["uniform", "ucb1"], horizon=horizon)
    (notice,) = (notice for notice in result.warnings if notice.code == "few_rounds")
    assert "becomes a round" in notice.message
    assert "`method='model'`" in notice.message
    assert result.facts["winner"] is None
    assert result.table["verdict"].null_count() == result.table.height
    assert "No winner is named" in repr(result)


def test_costs_and_other_scales_give_the_same_runs():
    frame = skewed(means=(0.3, 0.7))
    plain = by_name(ob.replay(frame, ["ucb1", "uniform"]))["ucb1"]
    result = ob.replay(frame.with_columns(ms=500 - 200 * pl.col("reward")), ["uniform", "ucb1"], cost="ms")
    cost = result.findings.results[0]
    assert (cost["algorithm"], cost["verdict"], result.facts["winner"]) == ("ucb1", "better", "ucb1")
    expected = [500 - 200 * plain[key] for key in ("value", "high", "low")] + [-200 * plain["lift_high"]]
    assert [cost[key] for key in ("value", "low", "high", "lift_low")] == pytest.approx(expected)


def test_files_and_batches_do_not_change_the_runs(tmp_path):
    frame = skewed(means=(0.3, 0.7))
    whole = ob.replay(frame, ["thompson", "ucb1"]).table
    for number, part in enumerate(frame.iter_slices(3_333)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    assert ob.replay(tmp_path, ["thompson", "ucb1"]).table.equals(whole)
    assert ob.replay(frame, ["thompson", "ucb1", Stubborn]).table.filter(algorithm="ucb1")["value"].item() == (
        whole.filter(algorithm="ucb1")["value"].item()
    )


class Stubborn:
    """Plays the first action on offer."""

    def __init__(self, actions, horizon, rng):
        self.met = []

    def choose(self, context, actions):
        return actions[0]

    def update(self, context, action, reward):
        self.met.append((context, action, reward))


def test_a_users_class_meets_the_matching_rows_in_time_order():
    frame = skewed(600, 0.5, (0.5, 0.5)).with_columns(day=pl.date_range(d := date(2026, 1, 1), d + timedelta(599)))
    made = []

    def make(*arguments):
        made.append(Stubborn(*arguments))
        return made[-1]

    result = ob.replay(frame.sample(fraction=1, shuffle=True, seed=0), make, time="day", features="day", seeds=1)
    rows = frame.filter(action="A").head(result.facts["horizon"])
    assert made[-1].met == [({"day": day}, "A", reward) for day, reward in rows.select("day", "reward").rows()]


def test_linucb_takes_features_as_they_come():
    rng, rows = np.random.default_rng(0), 8_000
    colour, income, action = rng.choice(["red", "blue"], rows), rng.normal(5e6, 1e6, rows), rng.integers(0, 3, rows)
    best = np.where(colour == "red", 0, 1 + (income > 5e6))
    frame = pl.DataFrame({"colour": colour, "income": np.where(rng.random(rows) < 0.1, np.nan, income)})
    frame = frame.with_columns(action=action, reward=action == best, nothing=pl.lit(None, pl.Float64))
    found = by_name(ob.replay(frame, "linucb", propensity="uniform", features=["colour", "income", "nothing"]))
    assert found["linucb"]["low"] > 0.85
    assert found["best fixed"]["policy"] == "tree:depth=2"


def test_the_best_fixed_policy_is_scored_on_other_rows_than_chose_it():
    values = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        frame = {"action": rng.integers(0, 40, 4_000), "reward": rng.integers(0, 2, 4_000)}
        values.append(by_name(ob.replay(frame, "uniform", propensity="uniform", seeds=1))["best fixed"]["value"])
    assert np.mean(values) == pytest.approx(0.5, abs=0.06)  # the best of 40 on the same rows would show 0.65


def test_a_model_given_as_an_expert_never_meets_its_training_rows():
    frame = skewed(4_000, 0.5, (0.5, 0.5)).with_columns(x=np.random.default_rng(1).normal(size=4_000))
    result = ob.replay(frame, "exp4", policies=RandomForestClassifier(5))
    assert 3_100 < result.rows < 3_300
    assert covers(by_name(result)["exp4"], 0.5)


def test_learned_policies_serve_as_experts_on_the_rows_that_they_did_not_see():
    log = ob.read_log("example:newsletter", features=["age", "days_idle"])
    fit = ob.learn(log, "tree:depth=2", objective="ips")
    result = ob.replay(log, ["linucb", "exp4"], policies=[fit.policy, "uniform"], seeds=20)
    assert result.rows < 0.35 * log.rows
    assert by_name(result)["exp4"]["value"] > 0.11


def test_greedy_learns_from_every_row_and_cannot_win():
    result = ob.replay(skewed(means=(0.3, 0.7)), ["greedy", "uniform", "ucb1"])
    assert covers(by_name(result)["greedy"], 0.7)
    assert (by_name(result)["greedy"]["role"], result.facts["winner"]) == ("full information", "ucb1")
    assert "not_deployable" in codes(result)


def test_explore_exploit_earns_the_mix_of_its_two_phases():
    record = by_name(ob.replay(skewed(), "explore-exploit:explore=200", horizon=800))["explore-exploit:explore=200"]
    assert covers(record, (200 * 0.5 + 600) / 800)
    assert record["high"] - record["low"] < 0.05


def test_dr_gives_more_rounds_and_says_what_they_cost():
    result = ob.replay(skewed(means=(0.3, 0.7)), "uniform", method="dr")
    assert result.facts["horizon"] > 4_000
    record = by_name(result)["uniform"]
    assert record["value"] == pytest.approx(0.5, abs=0.03)
    # 8 in 9 of B's rounds go missing, which is 4/9 of all. They could pay 0 or 1, in place of ½.
    assert record["high"] - record["likely_value_high"] == pytest.approx(2 / 9, abs=0.02)
    assert record["likely_value_low"] - record["low"] == pytest.approx(2 / 9, abs=0.02)
    assert record["likely_value_low"] < 0.5 < record["likely_value_high"] < record["likely_value_low"] + 0.08
    assert (record["verdict"], record["likely"]) == (None, "better")
    assert "replay_bias" in codes(result)
    assert not codes(ob.replay(skewed(), "uniform", method="dr:quantile=0"))


def test_model_reaches_any_horizon_and_its_interval_exposes_a_wrong_model():
    frame = skewed(2_000, 0.5, (0.3, 0.7)).with_columns(q_A=0.1, q_B=0.2)
    result = ob.replay(frame, "uniform", method="model", model="columns:q_", horizon=50_000)
    record = by_name(result)["uniform"]
    assert (record["rounds"], record["verdict"]) == (50_000, None)
    assert record["value"] == pytest.approx(0.15, abs=0.001)
    assert covers(record, 0.5)
    assert "model_bias" in codes(result)


def three(logging_policy, rows=6_000, seed=0):
    rng = np.random.default_rng(seed)
    table = np.resize(logging_policy, (rows, 3))
    action = (rng.random((rows, 1)) > table.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pl.DataFrame({"action": action, "reward": rng.integers(0, 2, rows), "p": table[np.arange(rows), action]})


@pytest.mark.parametrize(
    ("frame", "roles", "message"),
    [
        (three([[1, 0, 0], [0, 1, 0], [0, 0, 1]]), {}, "no chance"),
        (three([[0.5, 0.5, 0], [0.3, 0.3, 0.4]]), {}, "did not try 2 in about 5.%"),
        (three([0.3, 0.3, 0.4]), {"actions": [3]}, "never shows 3"),
    ],
)
def test_missing_support_is_refused_and_a_model_gets_no_interval(frame, roles, message):
    with pytest.raises(ob.InputError, match=message):
        ob.replay(frame, "uniform", **roles)
    assert by_name(ob.replay(frame, "uniform", method="model", **roles))["uniform"]["low"] is None


def test_healthy_softmax_logs_raise_no_alarm():
    for seed in range(20):
        odds = np.exp(np.random.default_rng([1, seed]).normal(size=(3_000, 3)))
        frame = three(odds / odds.sum(axis=1, keepdims=True), 3_000, seed)
        assert codes(ob.replay(frame, "uniform", seeds=1)) <= {"one_seed", "few_rounds", "nearly_exact"}


def test_wrong_propensities_give_no_interval_and_no_winner():
    result = ob.replay(skewed().with_columns(propensity=0.5), ["uniform", "ucb1"])
    assert "propensity_mismatch" in codes(result)
    assert (result.facts["winner"], by_name(result)["ucb1"]["low"]) == (None, None)


@pytest.mark.parametrize("name", ["two loggers", "available", "position", "sample weight", "unit", "action range"])
def test_each_kind_of_log_agrees_with_live_runs(name):
    kind = online_coverage.KINDS[name]
    kind = replace(kind, rows=6 * kind.rows, algorithms=("grid" if name == "action range" else "ucb1", "uniform"))
    table = online_coverage.study(kind, 1, runs=100)
    assert table["covered"].all()
    assert (table["high"] - table["low"]).max() < 0.06


def test_rows_of_one_user_count_as_one_observation():
    frame, roles, _ = online_coverage.KINDS["unit"].draw(np.random.default_rng(0), 20_000)
    by_user, by_row = (by_name(ob.replay(frame, "uniform", unit=unit))["uniform"] for unit in (roles["unit"], None))
    assert by_user["high"] - by_user["low"] > 1.7 * (by_row["high"] - by_row["low"])
    assert "few_units" in codes(ob.replay(frame.with_columns(pl.col("user") % 5), "uniform", unit="user"))


def test_estimated_propensities_go_through_dr():
    frame, roles, _ = online_coverage.KINDS["skewed"].draw(np.random.default_rng(0), 6_000)
    roles |= {"propensity": "estimate", "model": "linear"}
    result = ob.replay(frame, "uniform", **roles)
    assert result.facts["method"] == "dr"
    assert covers(by_name(result)["uniform"], online_coverage.MEANS.mean())
    with pytest.raises(ob.InputError, match="`method='exact'` needs the true propensities"):
        ob.replay(frame, "uniform", method="exact", **roles)


def test_a_table_of_all_rewards_is_a_round_for_each_row():
    frame = pl.DataFrame({"pay_a": [1.0, 0.0, 1.0, 1.0] * 100, "pay_b": [0.0] * 400})
    found = by_name(ob.replay(frame, "greedy", rewards="pay_"))
    assert found["greedy"]["rounds"] == 400
    assert 0.75 - 1 / 400 <= found["greedy"]["value"] <= 0.75  # the first round is a tie
    assert "logged" not in found


def test_hillstrom(real_data):
    roles = {"action": "segment", "reward": "visit", "propensity": "uniform"}
    result = ob.replay(real_data / "hillstrom.csv", ["uniform", "thompson"], **roles)
    found = by_name(result)
    assert covers(found["uniform"], (0.182757 + 0.151400 + 0.106167) / 3)
    assert (result.facts["winner"], found["best fixed"]["policy"]) == ("thompson", "constant:Mens E-Mail")
    with pytest.raises(ob.InputError, match="'spend' differs between actions"):
        ob.replay(real_data / "hillstrom.csv", "linucb", features="recency,spend", **roles)


def test_open_bandit(real_data):
    roles = {"action": "item_id", "reward": "click", "propensity": "propensity_score", "position": "position"}
    result = ob.replay(real_data / "obd" / "men_random.csv", "uniform", time="timestamp", **roles)
    assert covers(by_name(result)["uniform"], 0.0051)
    assert "few_rounds" in codes(ob.replay(real_data / "obd" / "men_bts.csv", "uniform", **roles))


def test_a_cluster_gives_the_same_figures():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 3, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    roles = {"features": "age,device", "time": "sent", "policies": "column:proposed", "seeds": 3}

    def figures(scheduler):
        replayed = ob.replay("example:newsletter", ["linucb", "ucb1:by=device", "exp4"], scheduler=scheduler, **roles)
        simulated = ob.simulate("contexts", ["exp4", "explore-exploit"], rounds=2_000, seeds=3, scheduler=scheduler)
        return replayed.findings, simulated.findings

    with distributed.LocalCluster(dashboard_address=None, **options) as cluster, distributed.Client(cluster) as client:
        assert figures(client) == figures(None)


def test_a_warm_start_compiles_nothing_and_leaves_scikit_learn_alone():
    call = "ob.replay('example:newsletter', 'linucb', features='age', seeds=2)"
    eval(call)
    script = f"""
import sys, offbandit as ob
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    {call}
print(len(compiled.buffer), "sklearn" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0 False\n"


@pytest.mark.parametrize("options", [{}, {"horizon": 300}, {"where": "t >= 10"}], ids=str)
def test_the_references_are_scored_on_the_stretch_that_the_runs_met(options):
    verdicts = []
    for seed in range(5):
        rng, time = np.random.default_rng(seed), np.arange(20_000)
        reward = rng.random(20_000) < np.where(time >= 18_400, 0.9, 0.05)
        log = pl.DataFrame({"t": time, "a": rng.integers(0, 20, 20_000), "r": reward, "p": 0.05}).reverse()
        result = ob.replay(log, "uniform", time="t", **options)
        uniform, logged, _ = result.findings.results
        first = 10 if "where" in options else 0
        assert logged["value"] == pytest.approx(reward[first : first + result.facts["rows_replayed"]].mean())
        verdicts.append(uniform["verdict"])
    assert verdicts == ["inconclusive"] * 5
