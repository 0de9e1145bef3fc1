"""What a log must show before a replay of it means anything, and the warnings that go with the results.

An obstacle is a warning that also withholds the verdicts and the winner. A remark only informs.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from offbandit.diagnostics import propensities
from offbandit.errors import InputError, counted, listing, rounded_percent
from offbandit.findings import Notice
from offbandit.logs.log import Log
from offbandit.logs.survey import Profile
from offbandit.online.algorithm import Algorithm
from offbandit.online.problem import BanditProblem
from offbandit.online.replay.acceptance import rows_needed
from offbandit.online.replay.methods import ReplayMethod, ReplayOutcome
from offbandit.online.replay.summary import LogSummary
from offbandit.policies.base import Policy
from offbandit.policies.logging import LoggingPolicy
from offbandit.stats.betting import FALSE_ALARMS, is_significant, log_e_values
from offbandit.stats.weight_bounds import SLACK

# The mean of 1[a]/p is the share of rows in which action a could be taken. Estimated propensities move it away from 1
# by their own error, so no exact test applies, and only a large shortfall is taken for missing support.
_MIN_ESTIMATED_SUPPORT = 0.75
# An action is repeated this much more often than chance, relatively, before the rows count as sorted. It leaves room
# for propensities that are a little off, which a long log would otherwise detect.
_REPEAT_TOLERANCE = 0.05
# Rules of thumb for when a normal approximation can be trusted, which is what replay's intervals are.
MIN_ROUNDS = 100
MIN_ROUNDS_AN_ACTION = 5
MIN_UNITS = 30


def audit_log(problem: BanditProblem, columns: Sequence[str]) -> list[Notice]:
    """Warn if the propensities contradict the actions' frequencies. If not, refuse columns that the action changed.

    An algorithm that reads such a column would see part of the outcome before it chooses.
    """
    return propensities.refuse_changed(problem.log, problem.sample(columns) if columns else None, columns)


def check_support(log: Log, summary: LogSummary, method: ReplayMethod) -> list[Notice]:
    """Refuse a log in which some actions were never tried in some rows. Under the method `model`, only warn."""
    if (lack := _missing_support(log, summary)) is None:
        return []
    if method.name != "model":
        raise InputError(
            f"This log cannot be replayed: {lack}, so it cannot tell what an algorithm would have earned there. "
            "Declare the actions on offer with `available`, keep the rows that explored with `where`, or trust a "
            "reward model with `method='model'`."
        )
    return [Notice("unsupported", f"There are no intervals: {lack}, so the model's rewards there are guesses.")]


def _missing_support(log: Log, summary: LogSummary) -> str | None:
    """A clause that says which actions the logging policy left out, or None if there is no sign that it did."""
    profile, labels = log.profile, log.actions.labels
    if not log.design.has_logging_policy:
        return None
    if len(never := np.flatnonzero(~LoggingPolicy.of(log).logged[0] & (profile.offered > 0))):
        return f"the log never shows {listing((repr(labels[code]) for code in never), 4)}"
    if summary.min_propensity < 1e-9:  # 0 but for rounding
        return "in some rows the logging policy gave an action no chance"
    means = profile.mean_weights
    if not log.design.states_propensities:
        short = np.flatnonzero((means < _MIN_ESTIMATED_SUPPORT) & (profile.offered > 0)).tolist()
    else:
        short = _too_seldom(profile)
    shown = listing((f"{labels[code]!r} in about {1 - means[code]:.0%}" for code in short), 4)
    return f"the logging policy did not try {shown} of the rows" if short else None


def sortedness(log: Log, summary: LogSummary) -> float:
    """How far the rows are sorted by action or reward, from 0 for no sign of it to about 1 for fully sorted.

    A live run could not meet rows in such an order. Rewards count as sorted if they only ever rise or only ever fall.
    For actions: the previous row's action is known before a row's own is drawn, so 1[they agree] / p has a mean of at
    most 1. An excess beyond what Bernstein's inequality allows is returned as a share of the excess in a sorted log.
    """
    if not log.design.has_logging_policy:
        return 0.0
    if log.roles.time is None and min(summary.rises, summary.falls) == 0 < max(summary.rises, summary.falls):
        return 1.0
    profile, excess = log.profile, summary.repeats / summary.weight - 1
    scale = -math.log(FALSE_ALARMS) * profile.dependence / profile.least_propensity / summary.weight
    if_sorted = profile.by_action(profile.propensities.inverse).sum() / profile.counts.sum() - 1
    return float(excess / if_sorted) if excess > _REPEAT_TOLERANCE + math.sqrt(2 * scale) + scale else 0.0


def _too_seldom(profile: Profile) -> list[int]:
    """The actions that the log shows less often than their propensities imply, with the worst first.

    If action a can be taken in every row that offers it, the mean of 1[a]/p over those rows is 1. This tests by betting
    that the mean is lower: for each action, and if none stands out, for all together. Each propensity is taken at the
    smallest value that could have been written so, lest rounding raise an alarm.
    """
    action, weight, actions = profile.propensities.action, profile.propensities.weight, len(profile.actions)
    written = weight / profile.propensities.inverse
    inverse = (1 + SLACK) / np.maximum(written - profile.propensities.rounding, written / 2)
    gain = np.concatenate([1 - inverse, np.ones(actions)]) / inverse.max()
    count = np.concatenate([weight, np.maximum(profile.offered - profile.counts, 0)])
    each = log_e_values(gain, count, np.concatenate([action, np.arange(actions)]), actions)
    offers = profile.offered.sum() / weight.sum()
    together = log_e_values((offers - inverse) / inverse.max(), weight, np.zeros_like(action), 1)
    means = profile.mean_weights
    short = is_significant(each / profile.dependence, 2 * actions)
    if not short.any():
        short = (means < 1) & (profile.offered > 0) & is_significant(together / profile.dependence, 2)
    return sorted(np.flatnonzero(short).tolist(), key=means.__getitem__)


def obstacles(
    log: Log, summary: LogSummary, replayed: ReplayOutcome, asked: int | None, seeds: int
) -> Iterator[Notice]:
    """The warnings that stand in the way of a verdict. `asked` is the horizon that the user gave, if any."""
    needed = max(MIN_ROUNDS, MIN_ROUNDS_AN_ACTION * len(log.actions))
    if replayed.horizon < (asked or 0):
        short = f"`horizon` is {asked:,}, but the log gives {counted(replayed.horizon, 'round')}"
        yield Notice("few_rounds", f"{short}. {_why(log, summary, replayed, asked or 0)}")
    elif replayed.max_rounds < needed and replayed.acceptance is not None:
        short = f"The log gives {counted(replayed.horizon, 'round')}, and a ranking needs {needed:,}"
        yield Notice("few_rounds", f"{short}. {_why(log, summary, replayed, needed)}")
    elif replayed.horizon < needed:
        yield Notice("few_rounds", f"A ranking needs at least {needed:,} rounds. Raise `horizon`.")
    if log.unit and (units := int((summary.logged[1] > 0).sum())) < MIN_UNITS:
        yield Notice("few_units", f"The log has only about {counted(units, 'unit')}, and a ranking needs {MIN_UNITS}.")
    if seeds == 1:
        yield Notice(
            "one_seed",
            "With one seed the intervals hold the rewards' noise, but not how learning could have gone otherwise, so "
            "they may be too narrow. Raise `seeds`.",
        )
    if replayed.claimed:
        yield Notice(
            "model_bias",
            f"Rewards come from a {replayed.model} model, so the ranking is only as right as that model. The intervals "
            "check its figures against the logged rewards, but not what the algorithms would learn from real ones.",
        )
    elif replayed.lost is not None:
        yield Notice(
            "replay_bias",
            f"dr accepts rows as if no propensity were below {replayed.acceptance:.3g}, and the least is "
            f"{summary.min_propensity:.3g}. That gives more rounds and some bias: about {replayed.lost:.0%} of a live "
            "run's rounds go missing, and the intervals span all they could pay. Lower dr:quantile= to lose fewer.",
        )


def nearly_exact(summary: LogSummary, replayed: ReplayOutcome) -> Iterator[Notice]:
    """Say so if the method `auto` took some bias for more rounds."""
    if replayed.lost_by and not replayed.model:
        most = rounded_percent(max(replayed.lost_by.values()))
        yield Notice(
            "nearly_exact",
            f"The least propensity is {summary.min_propensity:.3g}, which would leave few rounds, so rows were "
            f"accepted as if it were {replayed.acceptance:.3g}. Up to {most} of an algorithm's rounds then go missing, "
            "and the intervals span all they could pay. `method='exact'` loses none.",
        )


def remarks(log: Log, algorithms: dict[str, Algorithm], policies: dict[str, Policy]) -> Iterator[Notice]:
    """The warnings that leave the verdicts standing."""
    names = [name for name, algorithm in algorithms.items() if algorithm.full_information]
    if names and log.design.has_logging_policy:
        yield Notice(
            "not_deployable",
            f"{listing(names, 4)} is fed the estimated reward of every action, from every row, and never explores. "
            "It shows what learning from such a log earns, and cannot be deployed by itself.",
        )
    if fitted := [name for name, policy in policies.items() if policy.may_be_fitted]:
        message = f"Results that use {listing(fitted, 4)} hold only if it was not trained on these rows."
        yield Notice("assumes_unseen_rows", message)
    if not (outcome := log.reward).bounded:
        yield Notice(
            "assumed_range",
            f"The algorithms are told that {outcome.name!r} runs from {outcome.low:g} to {outcome.high:g}, as in this "
            "log. That sets how long they explore. To use the range that you would deploy with, give `reward_range`.",
        )
    if log.roles.position:
        yield Notice(
            "slots",
            "Each slot is replayed as a round of its own, so one action may fill several slots of a page. Algorithms "
            f"that read no context can tell slots apart with by={log.roles.position}.",
        )


def _why(log: Log, summary: LogSummary, replayed: ReplayOutcome, wanted: int) -> str:
    """Explain why the log gives fewer rounds than `wanted`, and what would give more."""
    if not log.design.has_logging_policy:
        return "Each row is one round. Use a longer table."
    rate = (
        replayed.max_rounds / summary.rows
        if replayed.model
        else (replayed.acceptance or 0) * summary.weight / summary.rows
    )
    rate = rate or summary.min_propensity
    cause = (
        f"Only about 1 row in {1 / rate:,.0f} becomes a round, since the logging policy takes some actions so seldom."
    )
    # The horizon is set 3 standard deviations below the expected rounds, and 1.4 times 100 rounds leaves room for that.
    factor = 1.4 * wanted / (rate * summary.rows)
    remedies = [f"a log of about {rows_needed(log, summary.rows, factor):,.0f} rows"] if factor > 1 else []
    if not replayed.model and summary.min_propensity < 0.5 / len(log.actions):
        remedies.append("`method='dr'`, for more rounds with some bias")
    remedies += ["a wider `bandwidth`"] if log.roles.action_range else []
    remedies.append("`method='model'`, for any horizon on trust in a model")
    return f"{cause} Try {'; or '.join(remedies)}."
