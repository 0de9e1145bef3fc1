"""What every online algorithm must do. The cases come from the registry, so a new algorithm is tested unasked.

The loops run here as plain Python, so nothing is compiled.
"""

import math
import pickle
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

import offbandit as ob
from offbandit.online.algorithm import Round
from offbandit.online.algorithms import ALGORITHMS, parse_algorithm
from offbandit.online.loops import LoggedRows
from offbandit.online.replay.rejection import new_totals
from offbandit.online.rewards import BERNOULLI, RewardDistribution, Tent
from offbandit.online.runs import Run
from offbandit.online.sampling import generator
from tests.online.helpers import POLICIES, line_problem, problem_of

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # the generator wraps around


class Softmax:
    """A user's algorithm, as in docs/algorithms.md."""

    def __init__(self, actions, horizon, rng):
        self.total, self.pulls = dict.fromkeys(actions, 1.0), dict.fromkeys(actions, 1)

    def choose(self, context, actions):
        weights = {a: math.exp(5 * self.total[a] / self.pulls[a]) for a in actions}
        return {a: weights[a] / sum(weights.values()) for a in actions}

    def update(self, context, action, reward):
        self.total[action] += reward
        self.pulls[action] += 1


USER_CLASSES = [Softmax]
ROUNDS = 60
# An algorithm that has one of these settings is also tested with each value that it accepts.
VARIANTS = {"by": ["g"], "class": ["finite", "table:by=g", "tree:depth=1", "partition,depth=2"], "explore": ["20"]}
OFFERS = problem_of(ROUNDS, actions=4, policies=POLICIES, offers=True)
EASY = problem_of(ROUNDS, actions=2, policies=["constant:0", "constant:1"])
LINE = line_problem(ROUNDS)


def setting_for(spec, discrete=OFFERS):
    """The problem and batch on which an algorithm can run."""
    return LINE if isinstance(spec, str) and ALGORITHMS[spec.partition(":")[0]].continuous else discrete


def specs():
    for name, kind in ALGORITHMS.items():
        yield name
        for spec in (f"{name}:{key}={value}" for key in kind.settings for value in VARIANTS.get(key, ())):
            with suppress(ob.InputError):
                parse_algorithm(spec, setting_for(spec)[0])
                yield spec


every_algorithm = pytest.mark.parametrize("spec", [*specs(), *USER_CLASSES])
every_name = pytest.mark.parametrize("name", ALGORITHMS)


def uncompiled(algorithm):
    algorithm.loop = lambda make: make(*algorithm.steps, algorithm.refresh)
    return algorithm


def build(spec, discrete=OFFERS):
    problem, batch = setting_for(spec, discrete)
    return uncompiled(parse_algorithm(spec, problem)), batch


def simulated(algorithm, batch, cuts=(), seed=0):
    """A run through the batch's rows, cut into several batches; and the actions, probabilities and rewards."""
    means = np.random.default_rng(0).random((len(batch), len(batch.actions)))
    run, reward_rng, parts = Run(algorithm, 2 * len(batch), generator(seed)), generator(seed, "rewards"), []
    for rows in np.split(np.arange(len(batch)), cuts):
        part, rewards = replace(batch.take(rows), rewards=means[rows]), RewardDistribution(means[rows], BERNOULLI)
        found = run.play(part, algorithm.representation(part), rewards, np.arange(len(rows)), reward_rng)
        parts.append([found.action, found.probability, found.reward])
    return run, np.hstack(parts)


def replayed(algorithm, batch, cuts=()):
    """The totals of a replay that goes through the batch's rows three times."""
    run, totals = Run(algorithm, 10 * len(batch), generator(0)), new_totals(10 * len(batch))
    for rows in 3 * np.split(np.arange(len(batch)), cuts):
        part, ones = batch.take(rows), np.ones(len(rows))
        shown = part.action, part.reward, part.propensity
        logged = LoggedRows(*shown, ones, rows, np.empty((0, 0)), len(part.actions), 0 * ones)
        run.match(part, algorithm.representation(part), logged, np.arange(len(rows)), rows % 5 > 0, totals)
    assert run.rounds > 0
    return totals.scores, totals.weights


@every_algorithm
def test_it_plays_only_actions_on_offer(spec):
    algorithm, batch = build(spec)
    actions = simulated(algorithm, batch)[1][0].astype(int)
    offered = np.ones((len(batch), len(batch.actions)), bool) if batch.available is None else batch.available
    assert actions.min() >= 0
    assert offered[np.arange(len(batch)), actions].all()


@every_algorithm
def test_its_probabilities_sum_to_one_and_match_its_draws(spec):
    algorithm, batch = build(spec)
    run, draws = simulated(algorithm, batch)[0], 1_000
    offered = algorithm.offered(run.learner, batch)
    row = 0 if len(offered) == 1 else int(np.flatnonzero(offered.sum(axis=1) == 3)[0])
    now = Round(run.learner.begin(batch, algorithm.representation(batch), 1), row, offered[row])
    arms, stated = np.array([algorithm.steps[0](run.learner.state, now, run.rng) for _ in range(draws)]).T
    if np.isnan(stated).all():  # it states no probability, which is allowed only if it draws at random
        assert len(set(arms)) > 1
        return
    by_arm = dict(zip(arms, stated, strict=True))
    assert stated == pytest.approx([by_arm[arm] for arm in arms])
    # Any probability that is left belongs to arms that never came up, and must be small enough for that to be likely.
    assert 1e-4 ** (1 / draws) < sum(by_arm.values()) < 1 + 1e-9
    for arm, probability in by_arm.items():
        assert stats.binomtest(int((arms == arm).sum()), draws, min(probability, 1)).pvalue > 1e-4


@every_algorithm
def test_a_seed_repeats_a_run_whatever_ran_before_and_after_pickling(spec):
    problem, batch = setting_for(spec)
    algorithm = parse_algorithm(spec, problem)
    copy = uncompiled(pickle.loads(pickle.dumps(algorithm)))
    first, other, again = (simulated(uncompiled(algorithm), batch, seed=seed)[1] for seed in (0, 1, 0))
    np.testing.assert_array_equal(again, first)
    np.testing.assert_array_equal(simulated(copy, batch)[1], first)
    assert not np.array_equal(other, first, equal_nan=True)


@every_algorithm
def test_results_do_not_depend_on_how_rounds_are_cut_into_batches(spec):
    (algorithm, batch), cuts = build(spec), [1, 8, 37]
    np.testing.assert_allclose(simulated(algorithm, batch, cuts)[1], simulated(algorithm, batch)[1], rtol=1e-9)
    np.testing.assert_array_equal(replayed(algorithm, batch, cuts), replayed(algorithm, batch))


@every_algorithm
def test_a_choice_without_feedback_teaches_it_nothing(spec):
    algorithm, batch = build(spec)
    expected, (choose, update) = simulated(algorithm, batch)[1], algorithm.steps

    def choose_twice(spare_rng, state, now, rng):
        choose(state, now, spare_rng)
        return choose(state, now, rng)

    algorithm.steps = partial(choose_twice, generator("spare")), update
    np.testing.assert_array_equal(simulated(algorithm, batch)[1], expected)


@every_algorithm
def test_it_learns_an_easy_problem_unless_it_is_the_control(spec):
    """Uniform play earns ½ on average: from two actions that pay 0.1 and 0.9, or from a mean that rises from 0 to 1."""
    (algorithm, batch), horizon = build(spec, EASY), 600
    means = np.resize([0.1, 0.9], (len(batch), len(batch.actions)))
    rewards = RewardDistribution(means, BERNOULLI, Tent(1.0, 1.0, 1.0) if algorithm.continuous else Tent())
    run, batch = Run(algorithm, horizon, generator(0)), replace(batch, rewards=means)
    found = run.play(batch, algorithm.representation(batch), rewards, np.arange(horizon) % len(batch), generator(1))
    is_control = str(spec).startswith("uniform")
    assert (found.mean[horizon // 2 :].mean() > 0.6) != is_control  # over 4 standard errors above uniform play


@every_name
def test_its_settings_are_validated(name):
    problem = setting_for(name)[0]
    with pytest.raises(ob.InputError, match="no setting 'nonsense'"):
        parse_algorithm(f"{name}:nonsense=1", problem)
    for key in ALGORITHMS[name].settings:
        for value in ("nonsense", "-1", "nan", "inf"):
            with pytest.raises(ob.InputError, match=f"'{value}'"):
                parse_algorithm(f"{name}:{key}={value}", problem)


@every_name
def test_its_docstring_gives_its_settings_rules_guarantee_and_source(name):
    text = ALGORITHMS[name].__doc__
    sections = re.findall(r"^ *(\w+):$", text, re.MULTILINE)
    assert sections == ["Settings", "Choice", "Update", "Guarantee", "References"]
    assert all(f"{key}: " in text for key in ALGORITHMS[name].settings)
    assert re.search(r"\((19|20)\d\d\)", text.partition("References:")[2])


def test_the_names_can_be_listed_without_numba():
    code = "import sys, offbandit.online.registry as r; print(*r.ALGORITHM_NAMES, 'numba' in sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert found.stdout.split() == [*ALGORITHMS, "False"]
