"""Which algorithm would have earned the most, had it been live where this log was written?"""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbandit.engine import Threads
from offbandit.errors import InputError
from offbandit.findings import Findings, Notice, Record
from offbandit.logs.actions import Positions
from offbandit.logs.batch import Batch
from offbandit.logs.description import describe
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.online.algorithm import Algorithm, remarks_of
from offbandit.online.algorithms import parse_algorithms
from offbandit.online.deployment import Deployment, clock_for
from offbandit.online.experts import Experts
from offbandit.online.feedback import IMMEDIATE, Timing
from offbandit.online.live import LiveAlgorithm, require_storable
from offbandit.online.problem import BanditProblem, prepare_policies
from offbandit.online.replay import checks
from offbandit.online.replay.methods import ReplayExperiment, ReplayMethod
from offbandit.online.replay.ranking import BEST_FIXED, LOGGED, AlgorithmRanking
from offbandit.online.replay.rejection import RowStream
from offbandit.online.replay.summary import (
    LogSummary,
    best_fixed,
    fitted_tree,
    logged_value,
    restrict_to_replayed,
    summariser_for,
)
from offbandit.online.representations import Representation
from offbandit.online.sweeps import sweep_points
from offbandit.online.warm_start import WarmStart, apart_from
from offbandit.policies.loggers import action_factors
from offbandit.reward_models.crossfit import model_columns

MAX_SEEDS = 1_000
MAX_RUNS = 2_000
MAX_SHUFFLED_CELLS = 1 << 25  # rows times columns of a sorted log that may be shuffled in memory
# Up to this share of repeated actions, intervals are widened, by at most √(1.1 / 0.9) or about a tenth. That allows for
# the noise but not for what the order does to learning, so beyond it the log is refused.
MAX_SORTED_SHARE = 0.1


@dataclass(frozen=True)
class ReplaySettings:
    """The options of `offbandit.replay`, which describes them."""

    algorithms: Any
    policies: Any
    method: str | None
    horizon: int | None
    seeds: int
    confidence: float
    seed: int
    timing: Timing = IMMEDIATE
    warm_start: Log | None = None
    output: str | os.PathLike[str] | None = None


def replay(log: Log, settings: ReplaySettings) -> Findings:
    """Check the log, run every algorithm on it to one horizon, and rank them."""
    if log.roles.click_model:
        raise InputError("replay's algorithms choose one action, and not a page. Use evaluate or learn.")
    method, engine = ReplayMethod.parse(settings.method, log), log.engine
    policies, log, notices = prepare_policies(settings.policies, log, settings.seed)
    log, shared = apart_from(settings.warm_start, log, settings.seed) if settings.warm_start else (log, [])
    problem = BanditProblem.of(log, policies, None, settings.seed)
    algorithms, skipped = _algorithms(settings, problem)
    deployment = _deployment(settings, method, problem, algorithms)
    fixed = _fixed_policies(problem, algorithms)
    columns, inputs = _columns(log, method, [*(algorithm.representation for algorithm in algorithms.values()), fixed])
    columns = unique([*columns, log.roles.time if deployment.clock else None])

    # Check the log. Wrong propensities also look like missing support and like sorted rows, so they are reported alone.
    mismatch = checks.audit_log(problem, inputs)
    factors, unlike = action_factors(log)
    ordered, summariser = log.by_time(columns), summariser_for(log, fixed, factors)
    summary = ordered.fold(summariser, columns=fixed.columns, wide=bool(fixed.policies), stage="Counting")
    unsupported = [] if mismatch and summary.min_propensity else checks.check_support(log, summary, method)
    sorted_share = 0.0 if mismatch else checks.sortedness(log, summary)

    # Run the algorithms.
    stream, shuffled = _stream(ordered.with_options(Threads()), columns, summary, sorted_share, settings.seed)
    experiment = ReplayExperiment(
        stream, summary, algorithms, settings.horizon, settings.seeds, settings.seed, engine, deployment
    )
    replayed = experiment.run(method)
    if stream.shuffled is None:
        replayed = replayed.allowing_for_runs(sorted_share)

    # Rank them, beside references that are scored on the same rows.
    obstacles = [*mismatch, *unsupported, *checks.obstacles(log, summary, replayed, settings.horizon, settings.seeds)]
    same_rows = restrict_to_replayed(summary, summariser, stream, replayed.rows)
    ranking = AlgorithmRanking(
        replayed,
        algorithms,
        logged=logged_value(same_rows) if log.design.has_logging_policy else None,
        fixed=_best_fixed(same_rows, problem, fixed, summary.min_propensity),
        outcome=log.reward,
        method=("nearly exact" if replayed.lost_by else "exact") if method.name == "auto" else method.name,
        confidence=settings.confidence,
        smoothing={name: _smoothing_bias(each, problem) for name, each in algorithms.items()},
        obstacles=tuple(notice.code for notice in obstacles),
        measured=not (mismatch or unsupported),
        is_net=log.costs is not None,
    )
    facts = describe(log) | deployment.facts | _facts(settings, ranking)
    facts |= {"rows_replayed": same_rows.rows, "time": log.roles.time}
    facts |= {"output": _saved(settings, problem, ranking, summary.rows)}
    notices = [*log.notices, *notices, *shared, *deployment.warm_start.notices, *skipped, *shuffled, *unlike]
    notices += [*obstacles, *checks.nearly_exact(summary, replayed), *checks.remarks(log, algorithms, policies)]
    notices += remarks_of(algorithms, replayed.horizon) if replayed.horizon else []
    records = ranking.records()
    sweeps = sweep_points(settings.algorithms, records, ("value", "low", "high"))
    details = {"curves": ranking.curves(), "sweeps": sweeps}
    return Findings("replay", summary.rows, records, notices, facts, details)


def _facts(settings: ReplaySettings, ranking: AlgorithmRanking) -> Record:
    replayed = ranking.replayed
    return {
        "method": ranking.method,
        "horizon": replayed.horizon,
        "reach": replayed.max_rounds,
        "rows_per_round": replayed.rows / replayed.horizon if replayed.rows else None,
        "seeds": settings.seeds,
        "confidence": settings.confidence,
        "acceptance": replayed.acceptance,
        "model": replayed.model,
        "obstacles": list(ranking.obstacles),
        "winner": ranking.winner,
        "recommended": ranking.recommended,
    }


def _deployment(
    settings: ReplaySettings, method: ReplayMethod, problem: BanditProblem, algorithms: dict[str, Algorithm]
) -> Deployment:
    """How the algorithms would be run. What cannot be done is refused here, before the work."""
    if settings.timing.needs_times and method.name == "model":
        raise InputError("`method='model'` draws rounds that have no times. Give `update_every` and `delay` in rounds.")
    if settings.output:
        require_storable(problem, algorithms)
    clock = clock_for(problem.log, settings.timing)
    return Deployment(settings.timing, WarmStart.of(settings.warm_start, problem.facts, algorithms.values()), clock)


def _saved(settings: ReplaySettings, problem: BanditProblem, ranking: AlgorithmRanking, rows: int) -> str | None:
    """Write the recommended algorithm, once it has learned from the warm start and the whole log. Returns the path."""
    if settings.output is None:
        return None
    if ranking.recommended is None:
        cause = "no deployable algorithm got any rounds" if ranking.measured else "the log failed its checks"
        raise InputError(f"There is nothing to save, since {cause}. Run it without `output` to see why.")
    live = LiveAlgorithm(ranking.algorithms[ranking.recommended], problem, settings.horizon or rows, settings.seed)
    for log in (settings.warm_start, problem.log):
        live.learn_from(log)
    live.save(settings.output)
    return os.fspath(settings.output)


def _best_fixed(summary: LogSummary, problem: BanditProblem, fixed: Experts, rate: float) -> Any:
    """In a large catalogue no constant policy can be played, so only the user's are rivals."""
    if not isinstance(problem.log.actions, Positions):
        return best_fixed(summary, [*problem.constants, *fixed.policies], rate)
    given = replace(summary, fixed=summary.fixed[:, :, problem.actions :])
    return best_fixed(given, list(fixed.policies), rate) if fixed.policies else None


def _algorithms(settings: ReplaySettings, problem: BanditProblem) -> tuple[dict[str, Algorithm], list[Notice]]:
    """The algorithms that the user named, or by default the usual ones for this kind of log."""
    usual = ["grid", "zooming"] if problem.log.roles.action_range else ["epsilon-greedy", "ucb1"]
    usual = ["uniform", *usual, "thompson", *(["exp4"] if problem.policies else [])]
    is_large = isinstance(problem.log.actions, Positions)
    usual = ["uniform"] if is_large else usual
    algorithms, notices = parse_algorithms(settings.algorithms or usual, problem), []
    if (problem.log.roles.features or problem.log.models_pairs) and not settings.algorithms:
        if problem.log.roles.features:
            problem.features("replay")  # a feature that cannot be read is an error, unlike too many of them
        try:
            algorithms |= parse_algorithms(["linucb", "lints", "squarecb"], problem)
        except InputError as error:
            notices.append(Notice("skipped_algorithms", f"The linear algorithms are left out. {error}"))
    for name in (name for name, algorithm in algorithms.items() if not algorithm.reads_pairs):
        problem.log.actions.require_fixed(f"The algorithm {name}")
    if reserved := algorithms.keys() & {LOGGED, BEST_FIXED}:
        raise InputError(f"The name {reserved.pop()!r} is taken by a reference in the results. Choose another.")
    if len(algorithms) * settings.seeds > MAX_RUNS:
        raise InputError(f"Algorithms times seeds may be at most {MAX_RUNS:,}. Lower `seeds`.")
    return algorithms, notices


def _fixed_policies(problem: BanditProblem, algorithms: dict[str, Algorithm]) -> Experts:
    """The rivals of the constant actions for best fixed policy: the user's, and a tree if features are in use."""
    read = {column for algorithm in algorithms.values() for column in algorithm.representation.columns}
    tree = fitted_tree(problem) if read.intersection(problem.log.roles.features) else {}
    return Experts(problem.policies | tree, problem.actions)


def _columns(log: Log, method: ReplayMethod, readers: list[Representation]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns that the replay reads, and the columns that it takes to be known before the action."""
    columns = [column for reader in readers for column in reader.columns]
    inputs = [column for reader in readers for column in reader.inputs]
    modelled = model_columns(log) if method.has_model else ()
    context = log.roles.covariates if modelled else ()
    return unique([*modelled, *columns]), unique(
        [
            *log.where_columns,
            *context,
            *inputs,
            *log.catalogue.listed_features,
            *(log.costs.columns if log.costs else ()),
        ]
    )


def _stream(
    log: Log, columns: tuple[str, ...], summary: LogSummary, sorted_share: float, seed: int
) -> tuple[RowStream, list[Notice]]:
    """The rows in the order of the replay. Sorted rows are shuffled, if there is no `time` and they fit in memory."""
    if not sorted_share:
        return RowStream(log, columns), []
    fault = "The rows are in order of action or reward, or actions come in runs that the propensities do not explain"
    if not log.roles.time and summary.rows * (table := log.table(columns)).width(table.schema) <= MAX_SHUFFLED_CELLS:
        whole = Batch.concat(list(log.batches(columns)))
        shuffled = whole.take(np.random.default_rng(seed).permutation(len(whole)))
        return RowStream(log, columns, shuffled), [Notice("shuffled", f"{fault}, so they were shuffled.")]
    if sorted_share > MAX_SORTED_SHARE:
        remedy = "Give a finer `time`, or leave it out." if log.roles.time else "Give `time`, or shuffle the rows."
        raise InputError(f"{fault}. A live run could not meet them so. {remedy}")
    message = (
        f"About {sorted_share:.0%} of rows repeat the previous row's action beyond what the propensities allow. "
        "The intervals are widened to allow for that."
    )
    return RowStream(log, columns), [Notice("repeated_actions", message)]


def _smoothing_bias(algorithm: Algorithm, problem: BanditProblem) -> float:
    """A bound on the error from crediting a point with the mean reward of its cell.

    A cell has the width h = 1 / K, and its points are on average at most h / 2 from any one of them. So the error is at
    most L h / 2. If the Lipschitz constant L is not known, results are for the smoothed action and nothing is added.
    """
    return (problem.lipschitz or 0.0) / (2 * problem.actions) if algorithm.continuous else 0.0
