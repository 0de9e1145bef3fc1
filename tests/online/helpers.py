"""Small bandit problems, and a way to call an algorithm's steps one at a time."""

import numpy as np
import polars as pl

import offbandit as ob
from offbandit.logs.batch import Batch
from offbandit.online import sampling
from offbandit.online.algorithm import Round
from offbandit.online.algorithms import parse_algorithm
from offbandit.online.problem import BanditProblem
from offbandit.policies.specs import parse_policies

POLICIES = ["constant:0", "uniform", "sql:CASE WHEN u > 0 THEN 1 ELSE 2 END"]


def problem_of(rows=60, actions=3, policies=None, seed=0, offers=False, **roles):
    rng = np.random.default_rng(seed)
    action = np.arange(rows) % actions
    columns = {"g": rng.integers(0, 2, rows), "u": rng.normal(size=rows), "v": rng.normal(size=rows)}
    frame = pl.DataFrame(columns | {"action": action, "reward": rng.integers(0, 2, rows)})
    if offers:
        lists = [sorted({a, *rng.integers(0, actions, 2).tolist()}) for a in action.tolist()]
        frame, roles = frame.with_columns(offers=pl.Series(lists)), roles | {"available": "offers"}
    log = ob.read_log(frame, propensity="uniform", **{"features": ["u", "v"]} | roles)
    problem = BanditProblem.of(log, parse_policies(policies, log, None), "constant", 0)
    return problem, Batch.concat(list(log.batches(["g", "u", "v"])))


class Stepper:
    """Drives an algorithm's steps by hand."""

    def __init__(self, spec, problem, batch, horizon=100, seed=0):
        self.algorithm, self.rng = parse_algorithm(spec, problem), sampling.generator(seed)
        learner = self.algorithm.start(horizon, self.rng)
        self.state, self.offered = learner.state, self.algorithm.offered(learner, batch)
        self.contexts = learner.begin(batch, self.algorithm.representation(batch), 10_000)

    def now(self, row):
        return Round(self.contexts, row, self.offered[min(row, len(self.offered) - 1)])

    def choose(self, row):
        return self.algorithm.steps[0](self.state, self.now(row), self.rng)

    def update(self, row, *feedback):
        self.algorithm.steps[1](self.state, self.now(row), *feedback)


def line_problem(rows=60):
    rng = np.random.default_rng(0)
    columns = {"g": np.arange(rows) % 2, "action": rng.random(rows), "reward": rng.integers(0, 2, rows)}
    log = ob.read_log(columns | {"propensity": np.ones(rows)}, action_range=(0, 1), bandwidth=0.125)
    return BanditProblem.of(log, {}, "constant", 0), next(log.batches(["g"]))
