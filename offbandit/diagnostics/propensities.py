"""Checks that a log's propensities and columns mean what they claim.

Over the rows that offer action a, the mean of 1[a]/p is at most 1, and so it is within any group of rows that was
settled before the action. The tests are bets against that (see stats/betting.py), so they hold however heavy the
weights are.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Ints, distinct, total_by
from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.batch import Batch
from offbandit.logs.catalogue import FEATURE_LISTS, fields_of
from offbandit.logs.features import Encoder, Feature
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.logs.survey import Profile
from offbandit.stats.betting import FALSE_ALARMS, is_significant, log_e_values
from offbandit.stats.moments import level
from offbandit.stats.weight_bounds import SLACK, Tolerance

# A column that the action changed differs between actions by far more than a sample of this size can hide.
BALANCE_ROWS = 100_000
_BALANCE_PAIRS = 200_000
_CELLS = 8  # groups of a column's values. Each is one more test, and the extremes and quartiles need six.
_MIN_ACTION_ROWS = 5  # with rarer actions, some others have probably not come up at all


@dataclass(frozen=True)
class Audit:
    """What the tests found. Either finding means that no verdict can be trusted."""

    mismatch: Notice | None  # the propensities contradict how often the actions were taken
    changed: list[str]  # the columns that differ between actions

    @property
    def notices(self) -> list[Notice]:
        if self.changed:
            return [Notice("changed_by_action", f"{describe_changed(self.changed)} No verdict is given.")]
        return [self.mismatch] if self.mismatch else []


def audit(log: Log, sample: Batch | None, columns: Collection[str], seed: int = 0) -> Audit:
    """Test the propensities, and then whether these columns were settled before the action.

    `sample` holds the columns; with None, one is drawn. Wrong propensities would make every column look changed, so the
    second test is made only if the first passes.
    """
    if not log.design.states_propensities:
        return Audit(None, [])
    if (mismatch := _mismatch(log)) or not columns:
        return Audit(mismatch, [])
    sample = log.sample(BALANCE_ROWS, columns, seed) if sample is None else sample
    return Audit(None, _changed_by_action(log, sample, columns))


def refuse_changed(log: Log, sample: Batch | None, columns: Collection[str], seed: int = 0) -> list[Notice]:
    """`audit` for code that learns from these columns, where a changed one is an error. Warnings are returned."""
    audited = audit(log, sample, columns, seed)
    if audited.changed:
        raise InputError(describe_changed(audited.changed))
    return audited.notices


def weight_tolerance(log: Log, tests: int, strict: bool) -> Tolerance:
    """How far this log lets a policy's mean weight stray from 1. Estimated propensities set no limit."""
    heaviest = 1 / log.profile.least_propensity
    slack = math.inf if log.design.needs_reward_model else SLACK + log.profile.propensities.rounding * heaviest
    return Tolerance(slack, heaviest, log.profile.dependence, tests, strict)


def _mismatch(log: Log) -> Notice | None:
    """A warning if the propensities contradict how often the actions were taken."""
    if not (too_often := _too_often(log.profile)) and not _two_actions_disagree(log):
        return None
    means, counts = log.profile.mean_weights, log.profile.counts
    suspects = too_often or [0, 1]
    shown = listing(
        (
            f"{log.actions.labels[code]!r} is in {counts[code] / log.profile.offered[code]:.1%} of rows, "
            f"{means[code]:.2f} times what they allow"
            for code in sorted(suspects, key=lambda code: -abs(means[code] - 1))
            if counts[code]
        ),
        3,
    )
    message = (
        f"The propensities contradict the actions' frequencies: {shown}. Each must be the probability of the action in "
        "its own row, not of a fixed action, and no rows may be removed by action or outcome. No verdict is given."
    )
    return Notice("propensity_mismatch", message)


def taken_for_context(log: Log, read: Iterable[str]) -> tuple[str, ...]:
    """The columns that the results take to be settled before the action, given those that policies and segments read.

    Probabilities that are said to be fixed must not have changed over time, so the time is then one of them.
    """
    time = log.roles.time if log.roles.propensity in ("uniform", "shares") else None
    costs = log.costs.columns if log.costs else ()
    return unique([*log.roles.covariates, *log.where_columns, *read, time, *log.catalogue.listed_features, *costs])


def _changed_by_action(log: Log, sample: Batch, columns: Collection[str]) -> list[str]:
    """The columns whose values, weighted by 1/p, differ between actions."""
    lists = [
        name for name in columns if name in (log.roles.available, FEATURE_LISTS) and fields_of(sample.frame[name].dtype)
    ]
    features = Encoder.fit(
        sample.frame, [name for name in columns if name not in lists], log.roles.categories, levels=_CELLS
    ).features
    test = _Balance.of(sample, log.profile)
    tests = len(features) * (_CELLS + 1) * len(log.actions)
    changed = (
        feature for feature in features if is_significant(test.log_e_values(_cells(feature, sample.frame)), tests).any()
    )
    marking = _marks_the_choice(log, sample) if log.catalogue.column in lists else []
    return list(dict.fromkeys(feature.column for feature in (*changed, *marking)))


def _marks_the_choice(log: Log, sample: Batch) -> Iterator[Feature]:
    """The candidates' features that tell which one was chosen, as a click or a rank on the page would.

    If a row has m candidates in some cell of a feature, 1[the chosen one is in it] / (p m) has a mean of at most 1.
    """
    sample = sample.take(slice(None, None, len(sample) * len(sample.actions) // _BALANCE_PAIRS + 1))
    pairs, rows, cells = sample.pairs, len(sample), _CELLS + 1
    frame = pairs.select(names := [name for name in log.action_features if name in pairs.fields.columns])
    inverse = _least_inverse(1 / sample.propensity, log.profile.propensities.rounding)
    features = Encoder.fit(frame, names, log.roles.categories, levels=_CELLS).features
    for feature in features:
        cell = _cells(feature, frame)
        offered = total_by(pairs.row * cells + cell, None, rows * cells).reshape(rows, cells)
        row, group = np.nonzero(offered)
        gain = (cell[pairs.of_actions(sample.action)][row] == group) * inverse[row] / offered[row, group] - 1
        log_e = log_e_values(gain, sample.row_weight[row], group, cells) / log.profile.dependence
        if is_significant(log_e, len(features) * cells).any():
            yield feature


def describe_changed(columns: list[str]) -> str:
    """What it means that these columns differ between actions, and what to do."""
    return (
        f"Weighted by 1/propensity, {listing(map(repr, columns))} differs between actions. Either it was recorded "
        "after the action, and must be left out, or the logger used it and the propensities do not show that."
    )


def _too_often(profile: Profile) -> list[int]:
    """The actions a for which the mean of 1[a]/p is significantly above 1."""
    action, weight, actions = profile.propensities.action, profile.propensities.weight, len(profile.actions)
    inverse = _least_inverse(profile.propensities.inverse / weight, profile.propensities.rounding)
    idle = np.maximum(profile.offered - profile.counts, 0)
    log_e = _log_e_of_inverse(inverse, weight, action, idle) / profile.dependence
    suspects = np.flatnonzero(is_significant(log_e, 2 * actions))
    if (
        len(suspects)
        or profile.counts.min(initial=np.inf, where=profile.counts > 0) < _MIN_ACTION_ROWS * profile.dependence
    ):
        return [int(code) for code in suspects]
    # Actions that are each a little too frequent show only together. Where some are rare, though, the log lists just
    # those that were lucky enough to come up, and they would all seem so.
    together = _log_e_of_inverse(inverse / actions, weight, np.zeros_like(action), np.zeros(1)) / profile.dependence
    return [int(code) for code in np.flatnonzero((profile.mean_weights > 1) & is_significant(together, 2))]


def _two_actions_disagree(log: Log) -> bool:
    """Σ ±(1 − p), signed by the action, has mean 0 and variance Σ p (1 − p). Bernstein's inequality bounds it."""
    profile = log.profile
    if len(log.actions) != 2 or log.roles.action_range or log.roles.click_model:
        return False
    action, weight, total = profile.propensities.action, profile.propensities.weight, profile.propensities.total
    gap = (
        abs((weight - total) @ (1 - 2 * action))
        - (SLACK + 2 * profile.propensities.rounding) * weight[total < weight].sum()
    )
    variance, threshold = total @ (1 - np.minimum(total / weight, 1)), math.log(2 / FALSE_ALARMS) * profile.dependence
    return bool(gap > math.sqrt(2 * variance * threshold) + 2 * threshold / 3)


def _least_inverse(inverse: Floats, rounded: float) -> Floats:
    """1/p for the largest p that could have been written so."""
    return inverse / (1 + rounded * inverse) / (1 + SLACK)


def _log_e_of_inverse(inverse: Floats, weight: Floats, group: Ints, idle: Floats) -> Floats:
    """Bets on 1[a]/p − 1. `idle` is the weight of each group's rows in which another action was taken."""
    groups = len(idle)
    gain, count = np.concatenate([inverse - 1, np.full(groups, -1.0)]), np.concatenate([weight, idle])
    return log_e_values(gain, count, np.concatenate([group, np.arange(groups)]), groups)


@dataclass(frozen=True)
class _Balance:
    """A sample's rows pooled into kinds, by action and size of 1/p, so that each column costs only a few passes."""

    sample: Batch
    kind: Ints
    action: Ints  # of each kind
    weighted_inverse: Floats
    dependence: float

    @classmethod
    def of(cls, sample: Batch, profile: Profile) -> "_Balance":
        inverse = _least_inverse(1 / sample.propensity, profile.propensities.rounding)
        keys, kind = distinct(sample.action * 256 + level(inverse))
        return cls(sample, kind, keys // 256, inverse * sample.row_weight, profile.dependence)

    def log_e_values(self, cell: Ints) -> Floats:
        """For each cell and action."""
        sample, actions, cells = self.sample, len(self.sample.actions), int(cell.max()) + 1
        keys, index = distinct(cell * len(self.action) + self.kind)
        weight = total_by(index, sample.sample_weight, len(keys))
        inverse = total_by(index, self.weighted_inverse, len(keys)) / weight
        group = keys // len(self.action) * actions + self.action[keys % len(self.action)]
        if sample.candidates is None:
            offered = np.repeat(total_by(cell, sample.sample_weight, cells), actions)
        else:
            offered = np.concatenate([sample.candidates.totals((cell == k) * sample.row_weight) for k in range(cells)])
        idle = np.maximum(offered - total_by(group, weight, cells * actions), 0)
        return _log_e_of_inverse(inverse, weight, group, idle) / self.dependence


def _cells(feature: Feature, frame: pl.DataFrame) -> Ints:
    """Up to `_CELLS` groups of like values, and one of missing values."""
    values = feature.values(frame)
    absent = np.isnan(values)
    if feature.kind != "category" and not absent.all():
        present = values[~absent]
        cuts = np.unique(np.quantile(present[:: len(present) // 2000 + 1], [0, 0.25, 0.5, 0.75], method="lower"))
        # The least and the largest get cells of their own: a rare value there is how an outcome often shows.
        values = sum((values > cut).view(np.int8) for cut in cuts) + (values == present.max()) + (values >= cuts[0])
    return np.where(absent, _CELLS, values).astype(np.int64)
