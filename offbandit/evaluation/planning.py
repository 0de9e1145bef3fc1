"""Reading the log for an evaluation: test it, fit any reward models, weigh its loggers, and run the scan."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offbandit.diagnostics import propensities
from offbandit.errors import InputError
from offbandit.evaluation.models import estimator_groups
from offbandit.evaluation.page_weights import PAGE_WEIGHTINGS
from offbandit.evaluation.products import MAX_RIVALS, Products, sampled_share
from offbandit.evaluation.scan import Cut, EstimatorGroup, Scan, Statistics
from offbandit.evaluation.scores import RewardScale
from offbandit.evaluation.settings import EvaluationSettings
from offbandit.evaluation.statistics import split_by_action
from offbandit.evaluation.tail import Tail
from offbandit.evaluation.weights import weighting_for
from offbandit.findings import Notice
from offbandit.logs.batch import Batch
from offbandit.logs.log import Log
from offbandit.logs.regroup import check_time
from offbandit.logs.roles import unique
from offbandit.logs.segments import Segments, segments_by
from offbandit.policies.base import Constant, Logged, Policy, ProbabilityColumn
from offbandit.policies.distributions import Deterministic
from offbandit.policies.logging import LoggingPolicy
from offbandit.reward_models.crossfit import TRAINING_ROWS, model_columns

MAX_COMPARISONS = 200_000  # each takes about a millisecond, so this many take minutes
# Past both of these, predicting every action in every row would take most of the run, so actions are drawn instead.
MAX_SUMMED_ACTIONS, MAX_PREDICTIONS = 64, 20_000_000
MAX_ADJUSTED_CONSTANTS = 16  # with a reward model each costs a scan of its own, so `auto` fits none for more
_TIME_QUANTILES = 12  # periods of the report's timeline
_MAX_RATE_ERRORS = 5  # a true `max_rate` is this many standard errors below the log's mean about once in 3 million logs


@dataclass(frozen=True)
class ScanResult:
    """All that is known once the log has been read."""

    scan: Scan
    policies: dict[str, Policy]  # the constants too, if they were asked for
    statistics: Statistics
    products: Products  # of `scan.rivals`
    by: list[int]  # indices in `scan.cuts`; the whole log is cut 0, or the sum of its segments
    timeline: int | None  # likewise
    faults: list[Notice]  # that make the weights untrustworthy
    logging_policy: LoggingPolicy
    loggers: int | None = None  # how many were weighed
    notices: tuple[Notice, ...] = ()


def columns_read(log: Log, policies: dict[str, Policy], settings: EvaluationSettings) -> tuple[str, ...]:
    """The columns that a scan reads, beside the roles' own."""
    modelled = model_columns(log) if settings.needs_model(log) else ()
    lists = log.catalogue.columns if any(each.clusters is not None for each in settings.estimators.values()) else ()
    return unique(
        [*modelled, *lists, *settings.by, *(column for policy in policies.values() for column in policy.columns)]
    )


def scan_log(
    log: Log, policies: dict[str, Policy], baseline: str, constants: bool, settings: EvaluationSettings
) -> ScanResult:
    """Read the log once, after a sample of it. With `constants`, a policy for each action is added."""
    settings.check_method(log, log.unit)
    _check_max_rate(log)
    strict, logging_policy = settings.method.finite_sample, LoggingPolicy.of(log)
    logging_policy = replace(logging_policy, floor=0.0) if strict else logging_policy  # a proof cannot rest on it
    listed = {f"constant:{label}": Constant(str(label)) for label in log.actions.labels} if constants else {}
    if len(listed) > MAX_ADJUSTED_CONSTANTS or any(isinstance(each, ProbabilityColumn) for each in policies.values()):
        settings = replace(settings, adjusts=False)

    suspects = _taken_for_context(log, policies, settings)
    sample = _sample(log, policies, suspects, settings)
    faults = propensities.audit(log, sample, suspects).notices
    by, timeline = _segments(log, sample, settings)
    _refuse_too_many(len(policies | listed) * len(log.profile.outcomes), by)
    groups = estimator_groups(log, _training_rows(log, sample, settings), policies | listed, logging_policy, settings)
    at_once = constants and policies[baseline] == Logged() and _can_split_by_action(log, logging_policy, groups)
    scanned = policies if at_once else policies | listed

    # A unit may span segments, and loggers count differently by period. Then segments do not add up to the whole log.
    whole: list[Segments | None] = [None] if log.unit or log.roles.logger or not by + timeline else []
    weigh = partial(
        PAGE_WEIGHTINGS.get(log.roles.click_model or "") or weighting_for(log.design), logging_policy=logging_policy
    )
    scales = scales_of(log, strict)
    rivals = tuple(name for name in settings.rivals(scanned, baseline) if not at_once)
    rivals = rivals if 1 < len(rivals) <= MAX_RIVALS and len({group.clusters for group in groups.values()}) == 1 else ()
    scan = Scan(
        scanned,
        baseline,
        log.design,
        scales,
        tails={name: Tail.of(log, scale) for name, scale in scales.items() if scale.declared or not scale.bounded},
        groups=groups,
        cuts=[Cut(segments, weigh) for segments in whole + by + timeline],
        all_constants=at_once,
        draws=(log.models_pairs or len(log.actions) > MAX_SUMMED_ACTIONS)
        and log.rows * len(log.actions) > MAX_PREDICTIONS,
        rivals=rivals,
        share=sampled_share(len(rivals), log.rows) if rivals else 1.0,
        pricing=log.pricing,
        knows_costs=_knows_costs(log, policies, baseline, logging_policy),
    )

    columns = columns_read(log, policies, settings)
    scan, loggers, notices = _with_loggers(log, scan, logging_policy, columns, settings)
    totals = log.by_unit(columns).fold(scan, columns=columns, wide=scan.is_wide, stage="Scoring")
    statistics = totals.statistics | (_of_constants(totals.statistics, list(listed), logging_policy) if at_once else {})
    by_cuts, periods = list(range(len(whole), len(whole) + len(by))), len(scan.cuts) - 1 if timeline else None
    return ScanResult(
        scan, policies | listed, statistics, totals.products, by_cuts, periods, faults, logging_policy, loggers, notices
    )


def scales_of(log: Log, strict: bool) -> dict[str, RewardScale]:
    """By metric. The scan leaves the known cost out of a net, whose scale is therefore that of value × reward."""
    rate = log.roles.max_rate
    scales = {
        name: RewardScale.of(outcome, rate if outcome == log.gross else None, strict)
        for name, outcome in log.profile.outcomes.items()
    }
    if log.costs and (worth := log.profile.worth):
        rate = None if rate is None or isinstance(log.costs.value, str) else rate * log.costs.value
        scales[log.reward.name] = replace(RewardScale.of(worth, rate, strict), outcome=log.reward)
    return scales


def _knows_costs(log: Log, policies: dict[str, Policy], baseline: str, logging_policy: LoggingPolicy) -> bool:
    """A policy that gives only the logged action's probability needs weights, and so does any paired with it."""
    is_partial = (
        any(isinstance(each, ProbabilityColumn) for each in policies.values()) and not logging_policy.two_actions
    )
    return log.design.has_logging_policy and (policies[baseline] == Logged() or not is_partial)


def _with_loggers(
    log: Log, scan: Scan, logging_policy: LoggingPolicy, columns: tuple[str, ...], settings: EvaluationSettings
) -> tuple[Scan, int | None, tuple[Notice, ...]]:
    """The scan with each logger's rows weighted; but within a period or a logger, all rows count equally."""
    if log.roles.logger is None:
        return scan, None, ()
    from offbandit.evaluation.logger_weights import weigh_loggers
    from offbandit.policies.loggers import DIFFER, Loggers

    if (loggers := Loggers.of(log)) is None:
        return scan, None, ()
    if (weigh := weigh_loggers(loggers, scan, logging_policy, columns, not settings.method.approximate)) is None:
        return scan, None, (DIFFER,)
    apart = log.roles.time, log.roles.logger
    cuts = [cut if cut.segments and cut.segments.column in apart else Cut(cut.segments, weigh) for cut in scan.cuts]
    return replace(scan, cuts=cuts), len(loggers.groups.labels), ()


def _sample(
    log: Log, policies: dict[str, Policy], suspects: tuple[str, ...], settings: EvaluationSettings
) -> Batch | None:
    """Rows for testing the columns, cutting segments and fitting models; None if there is nothing of the kind to do."""
    wanted = unique([*suspects, *settings.by, log.roles.time])
    if not settings.fits_model(log) or _trains_on_logged_pairs(log, settings):
        return log.sample(propensities.BALANCE_ROWS, wanted, settings.seed) if wanted else None
    needs_weights = _trains_on_weights(settings)
    modelled = columns_read(log, policies, settings) if needs_weights else model_columns(log)
    return log.sample(TRAINING_ROWS, unique([*modelled, *wanted]), settings.seed)


def _trains_on_weights(settings: EvaluationSettings) -> bool:
    return any(each.overrides("training_weights") for each in settings.estimators.values())


def _trains_on_logged_pairs(log: Log, settings: EvaluationSettings) -> bool:
    """Whole lists of candidates would leave room in memory for few rows."""
    return bool(log.catalogue.column) and log.models_pairs and not _trains_on_weights(settings)


def _training_rows(log: Log, sample: Batch | None, settings: EvaluationSettings) -> Batch | None:
    if settings.fits_model(log) and _trains_on_logged_pairs(log, settings):
        return log.sample(TRAINING_ROWS, model_columns(log), settings.seed, logged_only=True)
    return sample


def _segments(log: Log, sample: Batch | None, settings: EvaluationSettings) -> tuple[list[Segments], list[Segments]]:
    """The cuts that get results of their own, and the cut into periods if the log has a time."""
    if sample is None:
        return list(settings.segments), []
    by = [*(segments_by(log, column, sample) for column in settings.by), *settings.segments]
    if not (time := log.roles.time):
        return by, []
    check_time(time, sample.frame[time].dtype)
    return by, [segments_by(log, time, sample, _TIME_QUANTILES)]


def _can_split_by_action(log: Log, logging_policy: LoggingPolicy, groups: dict[str, EstimatorGroup]) -> bool:
    """Whether a row that logged another action tells nothing about a constant policy but its reward."""
    roles = log.roles
    complications = log.unit, roles.sample_weight, roles.available, roles.logging, roles.bandwidth, *roles.groups
    plain_log = all(role is None for role in (*complications, log.costs)) and log.design.states_propensities
    plain_logging = logging_policy.logged.all() and not (logging_policy.two_actions or logging_policy.sometimes_certain)
    plain_scores = not any(
        group.models or key or any(each.overrides("scores") for each in group.estimators.values())
        for key, group in groups.items()
    )
    return bool(plain_log and plain_logging and plain_scores)


def _of_constants(statistics: Statistics, names: list[str], logging_policy: LoggingPolicy) -> Statistics:
    always = (Deterministic(np.array([action])) for action in range(len(names)))
    bounds = [logging_policy.weight_bounds(distribution, logging_policy.fixed) for distribution in always]
    return {
        replace(key, part="value", policy=name): of_action
        for key, shared in statistics.items()
        if key.part == "constants"
        for name, of_action in zip(names, split_by_action(shared, bounds), strict=True)
    }


def _taken_for_context(log: Log, policies: dict[str, Policy], settings: EvaluationSettings) -> tuple[str, ...]:
    """The columns that must not depend on the action, less those that have been tested already."""
    read = [column for policy in policies.values() for column in policy.inputs]
    suspects = propensities.taken_for_context(log, [*settings.by, *read])
    return tuple(column for column in suspects if column not in settings.cleared)


def _check_max_rate(log: Log) -> None:
    rate, reward = log.roles.max_rate, log.gross
    error = reward.deviation * math.sqrt(log.profile.dependence / log.profile.counts.sum())
    if rate is not None and reward.mean - rate > _MAX_RATE_ERRORS * error:
        raise InputError(f"`max_rate={rate:g}` is below the log's own mean, {reward.mean:.4g}. Raise it.")


def _refuse_too_many(comparisons: int, by: list[Segments]) -> None:
    if (total := comparisons * (1 + sum(len(segments.labels) for segments in by))) > MAX_COMPARISONS:
        raise InputError(
            f"This asks for {total:,} comparisons, and the limit is {MAX_COMPARISONS:,}. Name the policies with "
            "`policies`, or use fewer segments."
        )
