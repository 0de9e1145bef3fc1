"""Batches, delays, forgetting and warm starts; sweeps, the recommendation, and nearly exact replay."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offbandit as ob
from offbandit.online.algorithms import parse_algorithm
from offbandit.online.feedback import IMMEDIATE, Timing
from offbandit.online.problem import BanditProblem
from offbandit.online.replay.acceptance import nearly_exact, rows_needed
from offbandit.online.rewards import BERNOULLI, RewardDistribution
from offbandit.online.runs import Run
from offbandit.online.sampling import generator
from offbandit.online.sweeps import named_specs
from offbandit.online.warm_start import WarmStart
from tests.online.helpers import problem_of
from tests.online.test_contract import build, every_algorithm, setting_for, simulated, uncompiled

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # the generator wraps around

PROBLEM, BATCH = problem_of()


def by_name(result):
    return {record["algorithm"]: record for record in result.findings.results}


def codes(result):
    return {notice.code for notice in result.findings.warnings}


def played(algorithm, batch, timing=IMMEDIATE, cuts=()):
    means = np.random.default_rng(0).random((len(batch), len(batch.actions)))
    run, reward_rng, parts = Run(algorithm, len(batch), generator(0), timing), generator(1), []
    for rows in np.split(np.arange(len(batch)), cuts):
        part, rewards = replace(batch.take(rows), rewards=means[rows]), RewardDistribution(means[rows], BERNOULLI)
        found = run.play(part, algorithm.representation(part), rewards, np.arange(len(rows)), reward_rng)
        parts.append([found.action, found.reward])
    return run, np.hstack(parts)


def recorder():
    """A user's class that notes the contexts it has learned from at each choice, and the list of those notes."""
    notes = []

    class Recorder:
        def __init__(self, actions, horizon, rng):
            self.known = []

        def choose(self, context, actions):
            notes.append((context, list(self.known)))
            return actions[0]

        def update(self, context, action, reward):
            self.known.append(context)

    return Recorder, notes


@given(st.integers(1, 25), st.integers(0, 25), st.sets(st.integers(1, 59), max_size=4))
def test_a_choice_knows_just_the_rounds_that_had_arrived_by_the_latest_update(every, delay, cuts):
    kind, notes = recorder()
    played(parse_algorithm(kind, PROBLEM), BATCH, Timing(every, 0.0, delay), sorted(cuts))
    contexts = [context for context, _ in notes]
    assert [known for _, known in notes] == [contexts[: max(t // every * every - delay, 0)] for t in range(len(BATCH))]


@every_algorithm
def test_late_feedback_does_not_depend_on_how_rounds_are_cut_into_batches(spec):
    (algorithm, batch), timing = build(spec), Timing(every=4, delay=9)
    np.testing.assert_array_equal(
        played(algorithm, batch, timing, [1, 8, 12, 37])[1], played(algorithm, batch, timing)[1]
    )


def test_durations_follow_the_logs_calendar():
    hours = np.arange(240)
    times = [datetime(2027, 3, 1) + timedelta(hours=int(hour)) for hour in hours]
    frame = pl.DataFrame({"at": times, "hour": hours, "action": hours * 7 // 3 % 2, "reward": hours % 2})
    kind, notes = recorder()
    options = {"propensity": "uniform", "features": "hour", "time": "at", "seeds": 1}
    result = ob.replay(frame, kind, update_every="1d", delay=timedelta(hours=6), **options)
    rounds = frame.filter(action=0)["hour"].to_list()
    for context, known in notes:
        assert [each["hour"] for each in known] == [hour for hour in rounds if hour + 6 <= context["hour"] // 24 * 24]
    assert len(notes[-1][1]) > 50
    assert (result.facts["update_every_seconds"], result.facts["update_every"]) == (86_400, None)
    assert "Updates come every 1 day. Rewards arrive after 6 hours." in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": "1h"}, "needs `time`"),
        ({"delay": "1h", "time": "step"}, "unit is not known"),
        ({"update_every": 0}, "number of rounds from 1"),
        ({"delay": "soon"}, "or a duration"),
        ({"delay": "1h", "method": "model"}, "no times"),
        ({"algorithms": "ucb1:window=5,discount=0.9"}, "only one of them"),
        ({"algorithms": "thompson:prior=1"}, "between 0 and 1"),
    ],
)
def test_a_deployment_that_cannot_be_is_refused(options, message):
    frame = pl.DataFrame({"step": range(40), "action": [0, 1] * 20, "reward": [0, 1, 1, 0] * 10, "propensity": 0.5})
    with pytest.raises(ob.InputError, match=message):
        ob.replay(frame, **{"algorithms": "ucb1"} | options)


@pytest.mark.parametrize(
    ("setting", "weight"), [("window=16", lambda age: age < 16), ("discount=0.9", lambda age: 0.9 ** (age + 1))]
)
def test_forgetting_equals_a_weighted_fit_on_all_rounds(setting, weight):
    weights = weight(np.arange(len(BATCH))[::-1])
    run, (arms, rewards) = played(uncompiled(parse_algorithm(f"ucb1:{setting}", PROBLEM)), BATCH)
    assert run.learner.state.earned[0] == pytest.approx(np.bincount(arms.astype(int), weights * rewards, 3))
    algorithm = uncompiled(parse_algorithm(f"linucb:alpha=1,{setting}", PROBLEM))
    (run, (arms, rewards)), x = played(algorithm, BATCH), algorithm.representation(BATCH)
    for arm, theta in enumerate(run.learner.state.theta):
        weighted = x.T * weights * (arms == arm)
        assert theta == pytest.approx(np.linalg.solve(np.eye(3) + weighted @ x, weighted @ rewards))


@pytest.mark.parametrize("name", ["ucb1", "thompson", "exp3", "exp4", "exp3-experts", "lints", "squarecb", "zooming"])
def test_a_window_longer_than_the_run_changes_nothing(name):
    plain, windowed = (uncompiled(parse_algorithm(spec, setting_for(name)[0])) for spec in (name, f"{name}:window=64"))
    batch = setting_for(name)[1]
    np.testing.assert_allclose(simulated(windowed, batch)[1], simulated(plain, batch)[1], rtol=1e-6)


def test_forgetting_pays_in_the_drifting_world_and_only_ideal_runs_have_bounds(tmp_path):
    found = by_name(ob.simulate("drifting:change=1", ["ucb1:width=0.3", "ucb1:width=0.3,window=1000"], rounds=20_000))
    assert found["ucb1:width=0.3,window=1000"]["high"] < found["ucb1:width=0.3"]["low"]
    ob.simulate("drifting", "ucb1", rounds=500, seeds=1, log=tmp_path / "run.parquet")
    log = pl.read_parquet(tmp_path / "run.parquet")
    assert log.select(pl.col("offers").list.contains(pl.col("action")).all()).item()
    assert set(log["offers"].list.len()) == {4}
    assert log["offers"].n_unique() > 1

    def bound(spec="ucb1:by=context", **options):
        return ob.simulate("contexts", spec, rounds=200, seeds=2, **options).table["bound"].item()

    assert bound() is not None
    assert bound(delay=1) is bound(update_every=2) is bound("ucb1:by=context,width=0.5") is None


def confounded(rows, seed):
    """A pays 0.2 more than B everywhere. But B was mostly logged where all rewards are high."""
    rng = np.random.default_rng(seed)
    rich = rng.random(rows) < 0.5
    b = rng.random(rows) < (chance := np.where(rich, 0.9, 0.1))
    reward = rng.random(rows) < 0.3 + 0.5 * rich - 0.2 * b
    columns = {"x": rng.normal(size=rows), "action": np.where(b, "B", "A"), "reward": reward}
    return pl.DataFrame(columns | {"propensity": np.where(b, chance, 1 - chance)})


def test_a_warm_start_undoes_the_logging_policys_bias():
    earlier = confounded(40_000, 0)
    means = dict(earlier.group_by("action").agg(pl.col("reward").mean()).rows())
    assert means["B"] > means["A"] + 0.15
    log = ob.read_log(earlier)
    problem = BanditProblem.of(log, {}, None, 0)
    ucb1 = parse_algorithm("ucb1", problem)
    state = WarmStart.of(log, problem.facts, [ucb1]).started(Run(ucb1, 10, generator(0))).learner.state
    assert state.earned[0] / state.pulls[0] == pytest.approx([0.55, 0.35], abs=0.025)
    cold, warm = (ob.replay(confounded(4_000, 1), "ucb1", warm_start=start) for start in (None, earlier))
    assert by_name(warm)["ucb1"]["low"] < 0.55 < by_name(warm)["ucb1"]["high"]
    assert by_name(warm)["ucb1"]["value"] > by_name(cold)["ucb1"]["value"]
    assert warm.facts["warm_start_rounds"] == pytest.approx(8_000, rel=0.05)


def test_the_warm_start_is_kept_apart_from_the_rows_that_score():
    log = confounded(4_000, 0)
    result = ob.replay(log, "ucb1", features="x", warm_start=log.head(1_000))
    assert (result.findings.rows, "warm_start_rows" in codes(result)) == (3_000, True)
    for copy in (log, log.sample(fraction=1, shuffle=True, seed=0)):
        with pytest.raises(ob.InputError, match="in the log too"):
            ob.replay(log, "ucb1", features="x", warm_start=copy)
    with pytest.raises(ob.InputError, match="has the action 'C'"):
        ob.replay(log, "ucb1", warm_start=confounded(500, 2).with_columns(pl.col("action").replace("B", "C")))


@pytest.mark.parametrize(
    ("spec", "specs"),
    [
        ("linucb:alpha=1e+3", ["linucb:alpha=1e+3"]),
        ("ucb1:by=1+2,width=.5+1+1", ["ucb1:by=1+2,width=.5", "ucb1:by=1+2,width=1"]),
        ("a:x=1+2,y=3+4", ["a:x=1,y=3", "a:x=1,y=4", "a:x=2,y=3", "a:x=2,y=4"]),
        ("greedy:class=tree:depth=1+2", ["greedy:class=tree:depth=1", "greedy:class=tree:depth=2"]),
    ],
)
def test_a_list_of_numbers_is_a_sweep(spec, specs):
    assert list(named_specs(spec).values()) == specs


def test_a_sweep_gives_a_record_for_each_value_and_a_chart():
    assert list(named_specs({"ours": "ucb1:width=1+2"})) == ["ours width=1", "ours width=2"]
    result = ob.replay(confounded(4_000, 0), "ucb1:width=0.1+1+10", seeds=3)
    values = {name: record["value"] for name, record in by_name(result).items()}
    points = result.details["sweeps"].select("level", "value").rows()
    assert points == [(width, values[f"ucb1:width={width:g}"]) for width in (0.1, 1, 10)]
    assert '"title": "width"' in result.plot().to_json()


def uniform_log(means, rows, seed):
    rng = np.random.default_rng([5, seed])
    action = rng.integers(0, len(means), rows)
    return pl.DataFrame(
        {"action": action, "reward": rng.random(rows) < np.array(means)[action], "propensity": 1 / len(means)}
    )


def test_there_is_always_a_recommendation_and_its_shortfall_covers_the_truth():
    specs = ["ucb1:width=0.3", "ucb1:width=1000"]  # the second takes the arms in turn
    clear = ob.replay(uniform_log([0.3, 0.5], 10_000, 0), specs)
    assert clear.facts["winner"] == clear.facts["recommended"] == specs[0]
    assert by_name(clear)[specs[0]]["shortfall"] == 0
    assert 0.098 < by_name(clear)[specs[1]]["shortfall"] < 0.13
    tied = [ob.replay(uniform_log([0.4, 0.4], 1_000, seed), specs, seeds=3, seed=seed) for seed in range(20)]
    assert sum(result.facts["winner"] is not None for result in tied) <= 1
    assert all(result.facts["recommended"] == result.table["algorithm"][0] for result in tied)
    assert f"Recommended: {tied[0].facts['recommended']}. At worst" in " ".join(repr(tied[0]).split())


def test_the_order_of_the_labels_does_not_change_what_an_algorithm_earns():
    pays = [pl.DataFrame({"r0": [a] * 50, "r1": [b] * 50}) for a, b in ((1.0, 0.5), (0.5, 1.0))]
    options = {"rewards": "r", "reward_range": (0, 1), "seeds": 400, "rounds": 1}
    first, second = (ob.simulate(table, "ucb1", **options).table["regret"].item() for table in pays)
    assert (first, second) == pytest.approx((0.25, 0.25), abs=0.04)


def test_one_tiny_propensity_costs_few_rounds():
    log = uniform_log([0.2, 0.3, 0.4, 0.3, 0.2], 20_000, 0)
    tiny = log.with_columns(log["propensity"].clone().scatter(7_000, 1e-4))
    clean, auto, exact = (
        ob.replay(frame, "uniform", method=m) for frame, m in ((log, None), (tiny, None), (tiny, "exact"))
    )
    assert (clean.facts["method"], auto.facts["method"]) == ("exact", "nearly exact")
    assert exact.facts["horizon"] < 5 < 0.98 * clean.facts["horizon"] < auto.facts["horizon"]
    record = by_name(auto)["uniform"]
    assert record["low"] < record["likely_value_low"] < 0.28 < record["likely_value_high"] < record["high"] < 0.32


def test_rounds_that_the_log_never_shows_are_allowed_for():
    """In a twentieth of the rows one action had almost no chance, which only the logging policy's table shows."""
    rng = np.random.default_rng(0)
    closed = rng.random(20_000) < 0.05
    chance = np.where(closed, 1e-7, 0.5)
    action = (rng.random(20_000) < chance).astype(int)
    reward = rng.random(20_000) < 0.1
    frame = pl.DataFrame({"action": action, "reward": reward, "p0": 1 - chance, "p1": chance})
    log = ob.read_log(frame, logging="p")
    assert nearly_exact(log, 1e-7, log.rows, None).most_lost > 0.05


def softmax_log(rows, seed):
    rng = np.random.default_rng([6, seed])
    odds = np.exp(1.5 * rng.normal(size=(rows, 5)))
    odds /= odds.sum(axis=1, keepdims=True)
    action = (rng.random((rows, 1)) > odds.cumsum(axis=1)[:, :-1]).sum(axis=1)
    columns = {"action": action, "reward": rng.random(rows) < 0.3, "propensity": odds[range(rows), action]}
    return ob.read_log(pl.DataFrame(columns)), odds


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_on_lost_rounds_holds_against_the_whole_logging_policy(seed):
    log, odds = softmax_log(50_000, seed)
    chosen = nearly_exact(log, least := log.profile.least_propensity, log.rows, None)
    lost = np.maximum(1 - odds / chosen.rate, 0).sum(axis=1).mean()
    assert chosen.rate > 3 * least
    assert lost < chosen.most_lost < 2.5 * lost


def test_the_rows_advised_allow_for_the_least_propensity_falling():
    fewer, more = [
        np.median([rows * softmax_log(rows, seed)[0].profile.least_propensity for seed in range(9)])
        for rows in (5_000, 100_000)
    ]
    assert more / fewer < 10  # twenty times the rows give far less than twenty times the rounds
    assert abs(math.log(rows_needed(softmax_log(5_000, 0)[0], 5_000, more / fewer) / 100_000)) < math.log(3)


def test_explore_exploit_says_when_it_never_exploits():
    spec = "explore-exploit:class=table:by=context"
    default, proved = (
        ob.simulate("contexts:contexts=64", each, rounds=300, seeds=2) for each in (spec, f"{spec},explore=theory")
    )
    assert "explores for 75 rounds" in default.table["tuning"].item()
    assert (codes(default), codes(proved)) == (set(), {"algorithm_setting"})
