import math
import threading
import time

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

import offbandit as ob
from offbandit.engine import progress


def by_name(result):
    return {record["algorithm"]: record for record in result.findings.results}


def test_uniform_has_the_regret_that_the_gap_implies(cli):
    found = cli(
        "simulate", "contexts:actions=5,gap=0.3", "--algorithm", "uniform", "--rounds", 5000, "--format", "json"
    )
    (record,) = found.json["results"]
    assert record["low"] <= 5000 * 0.3 * 4 / 5 <= record["high"] < record["low"] + 10
    assert (record["rounds"], record["comparator"], record["bound"]) == (5000, "table:by=context", None)
    curve = found.json["curves"]
    assert [point["regret"] for point in curve] == pytest.approx([0.24 * point["round"] for point in curve], abs=4)


def test_a_bound_is_given_only_against_a_class_that_it_is_proved_for():
    algorithms = ["ucb1", "ucb1:by=context", "exp4", "greedy", "explore-exploit", "explore-exploit:class=constant"]
    found = by_name(ob.simulate("contexts", algorithms, seeds=4))
    assert found["ucb1"]["bound"] is found["explore-exploit:class=constant"]["bound"] is None
    assert found["ucb1"]["regret"] > 3 * found["ucb1:by=context"]["regret"]
    assert found["exp4"]["bound"] == pytest.approx(1.5 * math.sqrt(10_000 * 4 * math.log(16)))
    for name in algorithms[1:5]:
        assert 0 < found[name]["regret"] < found[name]["bound"] < 10_000
    constant = by_name(ob.simulate("contexts", "ucb1", against="constant", seeds=4))["ucb1"]
    assert abs(constant["regret"]) < 50 < constant["bound"]


def test_greedy_fails_on_the_adversarial_sequence_and_exp4_does_not():
    result = ob.simulate("adversarial", ["uniform", "greedy", "exp4", "ucb1"], rounds=40_001, seeds=5)
    found = by_name(result)
    assert result.facts["definition"] == "adversarial"
    assert found["greedy"]["regret"] == pytest.approx(
        20_000.25, abs=0.25
    )  # it earns ½ in the first round or not at all
    assert found["uniform"]["regret"] == pytest.approx(40_000 / 6, rel=0.03)
    assert found["greedy"]["bound"] is found["ucb1"]["bound"] is None
    assert found["exp4"]["regret"] < found["exp4"]["bound"] < 600


def test_exp4_pays_for_the_log_of_the_experts_and_exp3_for_their_number():
    found = by_name(ob.simulate("experts:experts=256,gap=0.5", ["exp4", "exp3-experts"], seeds=3))
    assert found["exp4"]["regret"] < min(found["exp4"]["bound"], found["exp3-experts"]["regret"] / 4)


def test_linucb_learns_the_linear_world():
    found = by_name(ob.simulate("linear", ["linucb", "uniform"], rounds=4_000, seeds=20))
    assert found["linucb"]["high"] < found["uniform"]["low"] / 8


def test_on_a_line_uniform_loses_what_the_peak_implies_and_grid_stays_under_its_bound():
    found = by_name(
        ob.simulate("lipschitz:peak=0.5,width=0.25,lipschitz=2", ["uniform", "grid"], rounds=50_000, seeds=3)
    )
    assert found["uniform"]["regret"] == pytest.approx(50_000 * (0.5 - 0.125), rel=0.01)
    assert found["grid"]["regret"] < min(found["grid"]["bound"], found["uniform"]["regret"] / 4)
    assert found["uniform"]["bound"] is None


@pytest.mark.parametrize("rounds", [1_000, 64_000])
def test_nothing_finds_the_needle(rounds):
    for environment in ("needle", "needle:reduction=true"):
        for record in ob.simulate(environment, ["uniform", "grid", "ucb1"], rounds=rounds, seeds=10).findings.results:
            assert 0.3 < record["regret"] / rounds ** (2 / 3) <= 0.5 + 1e-9


def test_the_seed_fixes_a_run_whatever_else_is_run():
    def regret(algorithms, seed):
        return by_name(ob.simulate("contexts", algorithms, rounds=500, seed=seed))["exp4"]["regret"]

    assert regret("exp4", 0) == regret(["ucb1", "exp4"], 0) != regret("exp4", 1)


@pytest.mark.parametrize("algorithm", ["uniform", "exp4:eta=0.0005", "thompson:by=context"])
def test_a_written_log_has_true_propensities(tmp_path, algorithm):
    path = tmp_path / "run.parquet"
    rounds = 400 if algorithm.startswith("thompson") else 20_000
    result = ob.simulate("contexts:gap=0.1", algorithm, rounds=rounds, seeds=1, log=path)
    frame = pl.read_parquet(path)
    assert (frame.columns, frame.height) == (["action", "reward", "propensity", "context"], rounds)
    for action in range(4):
        weight = ((frame["action"] == action) / frame["propensity"]).to_numpy()
        assert abs(weight.mean() - 1) < 3.5 * weight.std() / math.sqrt(rounds)
    regret = result.findings.results[0]["regret"]
    assert frame["reward"].mean() == pytest.approx(0.55 - regret / rounds, abs=2 / math.sqrt(rounds))


def test_the_other_commands_read_a_written_log_with_no_options(cli, tmp_path):
    path = tmp_path / "run.parquet"
    assert cli("simulate", "contexts:gap=0.4", "--log", path, "--seeds", 1).code == 0
    assert cli("evaluate", path, "--format", "json").json["results"][0]["value"] == pytest.approx(0.4, abs=0.015)
    learned = {record["policy"]: record for record in cli("learn", path, "--format", "json").json["results"]}["learned"]
    assert learned["low"] < 0.7 < learned["high"]
    replayed = cli("replay", path, "--algorithm", "ucb1:by=context", "--format", "json").json["results"][0]
    assert replayed["verdict"] == "better"


def test_a_log_of_real_numbers_holds_densities_and_its_range(tmp_path):
    ob.simulate("lipschitz:peak=0.3", "uniform", seeds=1, log=(path := tmp_path / "line.parquet"))
    assert pl.read_parquet(path)["propensity"].to_numpy() == pytest.approx(1.0)
    record = ob.evaluate(path, "constant:0.3").findings.results[1]
    assert record["low"] < 0.75 - ob.read_log(path).actions.bandwidth / 2 < record["high"]


@pytest.fixture
def table():
    x = np.random.default_rng(0).normal(size=600)
    return pl.DataFrame({"size": x, "kind": np.where(x > 0.5, "big", "small")})


def test_on_a_labelled_table_regret_counts_mistakes(table):
    policies = {"small": "constant:small", "rule": "sql:CASE WHEN size > 0.5 THEN 'big' ELSE 'small' END"}
    found = by_name(ob.simulate(table, "exp4", label="kind", policies={"only": policies["small"]}, against="all"))
    assert (found["exp4"]["regret"], found["exp4"]["bound"]) == ((table["kind"] == "big").sum(), None)
    found = by_name(ob.simulate(table, ["exp4", "greedy", "ucb1"], label="kind", policies=policies))
    assert found["greedy"]["regret"] < 3  # it may lose only while the two policies are tied
    assert found["exp4"]["regret"] < found["exp4"]["bound"]
    assert found["greedy"]["bound"] is None  # rows come without replacement


def test_greedy_refits_a_scikit_learn_class(table):
    record = by_name(ob.simulate(table, "greedy:class=linear", label="kind", features="size", seeds=2))
    assert 0 < record["greedy:class=linear"]["regret"] < 50


def test_a_model_is_fitted_on_rows_that_the_run_leaves_out(table):
    result = ob.simulate(table, "exp4", label="kind", features="size", policies=DecisionTreeClassifier(), against="all")
    assert 440 < result.facts["rounds"] < 520
    assert result.findings.results[0]["regret"] < 15


def test_regret_is_in_the_units_of_a_table_of_rewards():
    table = pl.DataFrame({"pay_a": [100.0, 300.0] * 50, "pay_b": [150.0, 150.0] * 50})
    record = ob.simulate(table, "exp4", rewards="pay_", policies="constant:b", against="constant").findings.results[0]
    assert record["regret"] == pytest.approx(100 * 50)


def test_linucb_reads_digits(real_data):
    path = real_data / "uci" / "pendigits.csv"
    record = ob.simulate(path, "linucb", label="label", features="*", seeds=2).findings.results[0]
    assert record["regret"] < 0.2 * record["rounds"]


class Alternate:
    def __init__(self, actions, horizon, rng):
        self.turn = 0

    def choose(self, context, actions):
        return actions[self.turn % 2]

    def update(self, context, action, reward):
        self.turn += 1


def test_a_users_class_runs_in_the_same_loop():
    record = ob.simulate("adversarial", Alternate, rounds=101, seeds=2).findings.results[0]
    assert (record["algorithm"], record["regret"]) == ("Alternate", -50)  # it earns every round; the best arm, half


@pytest.mark.parametrize(
    ("answer", "message"), [("nine", "chose 'nine'"), ({0: 0.9, 1: 0.8}, "not probabilities"), (None, "ZeroDivision")]
)
def test_faults_in_a_users_class_are_theirs(answer, message):
    class Faulty(Alternate):
        def choose(self, context, actions):
            return answer or 1 / 0

    with pytest.raises(ob.InputError, match=message):
        ob.simulate("contexts", Faulty, rounds=10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["moon"], "not a built-in environment"),
        (["contexts:gap=2"], "from 0 to 1"),
        (["contexts", "--rounds", 0], "--rounds is 0"),
        (["contexts", "--features", "x"], "--features does not apply"),
        (["contexts", "--against", "tree"], "known exactly"),
        (["contexts", "--algorithm", "ucb1", "--algorithm", "exp4", "--log", "out.parquet"], "writes one run"),
        (["contexts", "--log", "nowhere/out.parquet"], "no folder"),
        (["in.parquet", "--label", "kind", "--log", "in.parquet"], "an input of this command"),
        (["in.parquet", "--label", "kind", "--log", "out.parquet", "--rounds", 601], "repeat the table's rows"),
        (["in.parquet", "--label", "kind", "--features", "kind"], "not known until"),
        (["experts:experts=10000,contexts=100000"], "Lower one"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(cli, table, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    table.write_parquet("in.parquet")
    found = cli("simulate", *arguments)
    assert (found.code, [path.name for path in tmp_path.iterdir()]) == (2, ["in.parquet"])
    assert message in found.err


def test_an_interrupted_run_leaves_no_thread_at_work():
    def interrupt(stage, done, total):
        if stage == "Simulating" and done == 1 << 15:
            raise KeyboardInterrupt

    before, token = set(threading.enumerate()), progress.set(interrupt)
    with pytest.raises(KeyboardInterrupt):
        ob.simulate("contexts", "uniform", rounds=10**9, seeds=2)
    progress.reset(token)
    deadline = time.monotonic() + 20
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not set(threading.enumerate()) - before


def test_the_terminal_shows_regret_beside_the_bound(cli):
    lines = cli("simulate", "adversarial", "--algorithm", "greedy", "--algorithm", "exp4").out.splitlines()
    assert next(line for line in lines if line.startswith("greedy")).split()[1] == "5,000"
    assert any(line.startswith("exp4 has a regret of") for line in lines)


def test_an_algorithm_that_is_told_every_reward_is_not_named_the_best():
    result = ob.simulate("contexts", ["greedy", "uniform", "ucb1:by=context"], rounds=2000, seeds=5)
    assert result.table.sort("regret")["algorithm"][0] == "greedy"
    assert result.table["contender"].to_list() == [None, False, True]
    assert "ucb1:by=context has the least regret" in repr(result)
