"""How much would each algorithm lose to the best policy, and does that stay under its bound?"""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.arrays import Floats
from offbandit.engine import Engine, Watch
from offbandit.errors import InputError
from offbandit.findings import Findings, Notice, Record
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.online.algorithm import remarks_of
from offbandit.online.algorithms import parse_algorithms
from offbandit.online.compiled import contiguous
from offbandit.online.deployment import Deployment
from offbandit.online.feedback import IMMEDIATE, Timing
from offbandit.online.problem import BanditProblem, prepare_policies
from offbandit.online.runs import map_runs, stage_ends, t_quantile
from offbandit.online.simulation.environment import Environment
from offbandit.online.simulation.recording import check_recordable, record
from offbandit.online.simulation.regret import Comparator, Simulation, comparator_class, proved_bound
from offbandit.online.sweeps import sweep_points
from offbandit.online.warm_start import WarmStart, apart_from

STAGES = 50  # the points of a regret curve
DEFAULT_ROUNDS = 10_000
MAX_SEEDS = 10_000


@dataclass(frozen=True)
class SimulationSettings:
    """The options of `offbandit.simulate`, which describes them. `name` is the environment's, for the report."""

    name: str
    algorithms: Any
    policies: Any
    against: str | None
    rounds: int | None  # by default, each row of the user's table once
    seeds: int
    confidence: float
    seed: int
    log: str | os.PathLike[str] | None = None
    timing: Timing = IMMEDIATE
    warm_start: Log | None = None


def simulate(environment: Environment, settings: SimulationSettings, engine: Engine) -> Findings:
    """Run every algorithm with many seeds, and report its mean regret beside its bound."""
    given, log, notices = prepare_policies(settings.policies, environment.log, settings.seed, environment.is_data)
    if settings.timing.needs_times:
        raise InputError("A simulation has no clock. Give `update_every` and `delay` as numbers of rounds.")
    if settings.warm_start is not None and environment.is_data:
        log, shared = apart_from(settings.warm_start, log, settings.seed)
        notices += shared
    policy_class = "finite" if given else environment.policy_class
    problem = BanditProblem.of(log, given or environment.experts, policy_class, settings.seed, environment.lipschitz)
    problem.facts = replace(problem.facts, outcome=environment.process.outcome(log.reward))
    defaults = ("uniform",) if settings.log else unique([*environment.algorithms, "exp4" if given else None])
    algorithms = parse_algorithms(settings.algorithms or defaults, problem)
    against = settings.against or ("finite" if given and not log.roles.action_range else environment.against)
    comparators = comparator_class(against, problem)

    representations = {algorithm.representation for algorithm in algorithms.values()}
    read = sorted({column for each in representations for column in each.columns})
    columns = unique([*log.roles.context, *comparators.columns, *read])
    batch = environment.process.with_offers(Batch.concat(log.fold(lambda batch: [batch], columns=columns)))
    # A continuous action has no table of means. Each run draws its own tent function instead.
    means = contiguous(np.zeros((1, problem.actions)) if batch.rewards is None else log.reward.utility(batch.rewards))
    process, ends = environment.process, stage_ends(horizon := settings.rounds or len(batch), STAGES)
    best_policy = Comparator.of(comparators, batch, means, process, ends)
    contexts = {each: each(batch) for each in representations}
    deployment = Deployment(settings.timing, WarmStart.of(settings.warm_start, problem.facts, algorithms.values()))
    world = process, batch, contexts, means, best_policy, ends
    simulation = Simulation(algorithms, *world, settings.seed, deployment)
    notices += [*deployment.warm_start.notices, *remarks_of(algorithms, horizon)]
    if repeats := environment.is_data and horizon > len(batch):
        message = f"The table has {len(batch):,} rows, so they repeat, and an algorithm can learn them by heart."
        notices.append(Notice("repeated_rows", message))
    if settings.log:
        check_recordable(log, algorithms, repeats)
        notices += record(simulation, log, settings.log)

    runs = [(name, number) for name in algorithms for number in range(settings.seeds)]
    found = map_runs(simulation.regrets, runs, engine, Watch("Simulating", len(runs) * horizon))
    regrets = dict(zip(algorithms, log.reward.span * np.reshape(found, (len(algorithms), -1, len(ends))), strict=True))
    ranked = [name for name, algorithm in algorithms.items() if not algorithm.full_information] or list(algorithms)
    contenders = _contenders({name: regrets[name][:, -1] for name in ranked}, settings.confidence)
    results, curves = [], []
    for name, algorithm in algorithms.items():
        bound = proved_bound(algorithm, best_policy, batch, means, process, ends) if deployment.is_ideal else None
        curve = _curve(name, ends.tolist(), regrets[name], None if bound is None else log.reward.span * bound, settings)
        end = {field: curve[-1][field] for field in ("regret", "low", "high")}
        about = {
            "comparator": against,
            "bound": curve[-1]["bound"],
            "contender": name in contenders if name in ranked else None,
        }
        about |= {"full_information": algorithm.full_information, "tuning": algorithm.tuning(horizon)}
        results.append({"algorithm": name, "rounds": horizon} | end | about)
        curves += curve

    facts: Record = {"environment": settings.name, "actions": None if log.roles.action_range else problem.actions}
    facts |= {"rounds": horizon, "seeds": settings.seeds, "confidence": settings.confidence, "comparator": against}
    facts |= {
        "definition": process.definition,
        "experts": len(problem.policies),
        "log": settings.log and str(settings.log),
    }
    facts |= {"candidates": [] if log.roles.features else log.roles.candidates(log.columns)}
    facts |= deployment.facts
    details = {"curves": curves, "sweeps": sweep_points(settings.algorithms, results, ("regret", "low", "high"))}
    return Findings("simulate", horizon, results, [*log.notices, *notices], facts, details)


def _curve(
    name: str, rounds: list[int], regrets: Floats, bound: Floats | None, settings: SimulationSettings
) -> list[Record]:
    """One record for each stage, from the (runs, stages) regrets of an algorithm."""
    mean, margin = regrets.mean(axis=0), _margin(regrets, (1 - settings.confidence) / 2)
    return [
        {"algorithm": name, "round": done, "regret": float(mean[stage])}
        | {
            end: None if settings.seeds == 1 else float(mean[stage] + side * margin[stage])
            for end, side in (("low", -1), ("high", 1))
        }
        | {"bound": None if bound is None else float(bound[stage])}
        for stage, done in enumerate(rounds)
    ]


def _margin(runs: Floats, tail: float) -> Floats:
    """t · s / √n: the half-width of Student's interval for the mean of n independent runs, along the first axis."""
    if len(runs) == 1:
        return np.full(runs.shape[1:], np.inf)
    return np.asarray(t_quantile(tail, len(runs) - 1) * runs.std(axis=0, ddof=1) / np.sqrt(len(runs)))


def _contenders(regrets: dict[str, Floats], confidence: float) -> list[str]:
    """The algorithms that no other is shown to beat, by paired t-tests on runs that met the same contexts.

    The best algorithm faces one test for each of the others, so by Bonferroni's inequality it is among the contenders
    at this confidence.
    """
    tail = (1 - confidence) / max(len(regrets) - 1, 1)
    return [
        name
        for name, own in regrets.items()
        if not any((own - other).mean() > _margin(own - other, tail) for other in regrets.values())
    ]
