"""The weights of a log with several loggers: how much each logger's rows count for each policy.

policies/loggers.py has the method. Loggers that ignore the context get one factor for each action, which suits every
policy. Others are weighed for each policy in turn, after a pass that finds its importance weights under each of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Ints
from offbandit.diagnostics.propensities import weight_tolerance
from offbandit.estimators import snips
from offbandit.evaluation.estimate import Estimate
from offbandit.evaluation.interval import Intervals
from offbandit.evaluation.scan import Cut, EstimatorGroup, Scan, ScanTotals, StatisticsKey, Weigh
from offbandit.evaluation.statistics import SufficientStatistics
from offbandit.evaluation.weights import ImportanceWeights, Weighting
from offbandit.logs.batch import Batch
from offbandit.logs.groups import GroupTotals
from offbandit.policies.base import Logged
from offbandit.policies.loggers import ActionFactors, Loggers, by_block, shortfall
from offbandit.policies.logging import LoggingPolicy
from offbandit.stats.betting import FALSE_ALARMS
from offbandit.stats.intervals import el
from offbandit.stats.observations import CONTROL, total_weights
from offbandit.stats.weight_bounds import WeightBounds

# A logger that cannot support a policy is left out if it would count for less than this share of the estimate. Any
# unsupported part, however small, would cost the `likely` answer.
_MIN_SHARE = 0.05


def weigh_loggers(
    loggers: Loggers, scan: Scan, logging_policy: LoggingPolicy, columns: tuple[str, ...], is_firm: bool
) -> Weigh | None:
    """How to weight the batches of this scan; None if the loggers' rewards contradict the claim that they are alike."""
    if loggers.ignore_context:
        if loggers.rewards_differ():
            return None
        factors = loggers.action_factors()
        return partial(_by_action, factors, logging_policy.bounded_by(factors.floors))
    summaries = _Summaries.of(loggers, scan, columns, is_firm)
    if summaries.rewards_differ():
        return None
    names = [name for name, policy in scan.policies.items() if policy != Logged()]
    own = {name: summaries.for_value(name) for name in names}
    rivals = [name for name in names if summaries.has("difference", name)]
    shared = {name: pair for name in rivals if (pair := summaries.for_pair(name, own))}
    return partial(LoggerWeighting, logging_policy, loggers.groups, loggers.block, own, shared)


def _by_action(factors: ActionFactors, logging_policy: LoggingPolicy, batch: Batch) -> Weighting:
    """h π / p is the weight of a row whose propensity is p / h."""
    return Weighting(replace(batch, propensity=batch.propensity / factors(batch), logging=None), logging_policy)


class Factors(NamedTuple):
    """The factor h of each block of loggers, and the bounds on h w."""

    of_block: Floats
    bounds: WeightBounds


class SharedFactors(NamedTuple):
    """One h for a policy, the baseline and their difference, so that rows on which they agree cancel."""

    first: Factors
    second: Factors
    difference: Factors


class LoggerWeighting(Weighting):
    """Makes the weights h w of one batch."""

    def __init__(
        self,
        logging_policy: LoggingPolicy,
        groups: GroupTotals,
        block: Ints,
        own: dict[str, Factors],
        shared: dict[str, SharedFactors],
        batch: Batch,
    ) -> None:
        super().__init__(batch, logging_policy)
        self.block, self.own, self.shared = block[groups.locate(batch)], own, shared

    def valued(self, name: str, weights: ImportanceWeights) -> ImportanceWeights:
        return self._times(weights, self.own[name]) if name in self.own else weights

    def compared(
        self, names: tuple[str, str], first: ImportanceWeights, second: ImportanceWeights
    ) -> dict[str, ImportanceWeights]:
        shared = self.shared.get(names[0])
        factors = shared[:2] if shared else (self.own[name] for name in names)
        a, b = map(self._times, (first, second), factors)
        bounds = shared.difference.bounds if shared else a.bounds.minus(b.bounds)
        parts = {"difference": ImportanceWeights(a.weight - b.weight, 0.0, bounds, operands=(a, b))}
        if shared is None:
            return parts
        sides = {part: each for part, each in self.of_difference(first, second).items() if part not in parts}
        factor = shared.difference.of_block[self.block]
        sides = {part: replace(each, weight=each.weight * factor) for part, each in sides.items()}
        return parts | sides | {"first": a, "second": b}

    def _times(self, weights: ImportanceWeights, factors: Factors) -> ImportanceWeights:
        factor = factors.of_block[self.block]
        unsupported = None if weights.unsupported is None else weights.unsupported * factor
        return replace(weights, weight=weights.weight * factor, bounds=factors.bounds, unsupported=unsupported)


@dataclass(frozen=True)
class _Spread:
    """One policy's weights, or the difference of two, in each block. Each array has shape (blocks,)."""

    squares: Floats  # Σw²
    low: Floats  # the range of w, where it is known
    high: Floats
    known: Floats  # 1 or 0
    missing: Floats  # the total weight that the rows clearly lack
    unsupported: Floats  # the share


@dataclass(frozen=True)
class _Summaries:
    """The unweighted statistics of the reward in each block of loggers."""

    loggers: Loggers
    scan: Scan
    blocks: list[dict[StatisticsKey, SufficientStatistics]]
    is_firm: bool

    @classmethod
    def of(cls, loggers: Loggers, scan: Scan, columns: tuple[str, ...], is_firm: bool) -> "_Summaries":
        log = loggers.log
        plain = Scan(
            scan.policies,
            scan.baseline,
            scan.design,
            {log.reward.name: scan.scales[log.reward.name]},
            {name: tail for name, tail in scan.tails.items() if name == log.reward.name},
            {"": EstimatorGroup({}, {})},
            [],
        )
        weighs = [partial(Weighting, logging_policy=each) for each in loggers.logging_policies()]
        scans = [replace(plain, cuts=[Cut(None, weigh)]) for weigh in weighs]
        work = partial(_scan_blocks, loggers.groups, loggers.block, scans)
        found = log.by_unit(columns).fold(work, _merged, columns=columns, wide=plain.is_wide, stage="Weighing loggers")
        blocks = [{key: each.segment(None) for key, each in found[b].statistics.items()} for b in sorted(found)]
        return cls(loggers, plain, blocks, is_firm)

    def has(self, part: str, name: str) -> bool:
        return self._key(part, name) in self.blocks[0]

    def rewards_differ(self) -> bool:
        """Whether two blocks' firm intervals for one policy's value have nothing in common."""
        names = [name for name, policy in self.scan.policies.items() if policy != Logged()]
        alpha = FALSE_ALARMS / (len(self.blocks) * max(len(names), 1))
        intervals = Intervals(el, next(iter(self.scan.scales.values())), False, 1.0, 0)
        for name in names:
            ends = [intervals.value(each, alpha) for each in self._estimates(name) if each.limits or each.shows_tail]
            if ends and max(low for low, _ in ends) > min(high for _, high in ends):
                return True
        return False

    def for_value(self, name: str) -> Factors:
        """The factors that give this policy's value its narrowest interval."""
        spread = self._of_policy(name)
        return _bounded(self._best(spread), spread)

    def for_pair(self, name: str, own: dict[str, Factors]) -> SharedFactors | None:
        """One set of factors for a policy and the baseline; None if their own would give a narrower interval.

        Sharing wins if the two mostly agree. Their own win if each is near a logger of its own.
        """
        a, b = self._of_policy(name), self._of_policy(self.scan.baseline)
        parts = [block[self._key("difference", name)] for block in self.blocks]
        low, high = np.array([part.bounds.range(strict=False) for part in parts]).T
        seen_low, seen_high = np.array([part.seen for part in parts]).T
        gap = _Spread(
            np.array([part.plain.squares[CONTROL] for part in parts]),
            np.minimum(low, seen_low),
            np.maximum(high, seen_high),
            a.known * b.known,
            a.missing + b.missing,
            a.unsupported + b.unsupported,
        )
        h, h_a, h_b = self._best(gap), own[name].of_block, own[self.scan.baseline].of_block
        products = (a.squares + b.squares - gap.squares) / 2
        apart = self._variance(h_a, a) + self._variance(h_b, b) - 2 * (h_a * h_b) @ products
        return SharedFactors(*(_bounded(h, each) for each in (a, b, gap))) if self._variance(h, gap) < apart else None

    def _best(self, spread: _Spread) -> Floats:
        """From all blocks, or only those whose weights have a known range: without one's, that of all is unknown."""
        options = [self.loggers.factors(self._costs(spread, known=False) / self._rows, self._rows)]
        if spread.known.any() and (self.is_firm or spread.known.all()):
            costs = np.where(spread.known > 0, self._costs(spread, known=True), np.inf)
            options = [*options[: not spread.known.all()], self.loggers.factors(costs / self._rows, self._rows)]
        h = min(options, key=lambda h: self._variance(h, spread))
        kept = (spread.unsupported == 0) | (h * self._rows >= _MIN_SHARE * self._rows.sum())
        return np.asarray(h * kept * self._rows.sum() / (h * kept @ self._rows)) if (h * kept).any() else h

    def _variance(self, h: Floats, spread: _Spread) -> float:
        """In proportion to the squared width of the interval under these factors."""
        return float(np.dot(h**2, self._costs(spread, known=bool(spread.known[h > 0].all()), where=h > 0)))

    def _costs(self, spread: _Spread, known: bool, where: Bools | bool = True) -> Floats:
        """Σw², and one more row for what the log may have missed.

        That row has the largest possible weight; or if that is unknown, the standard error of Σw. A firm interval lets
        it earn the largest reward, which counts as much as 1/v ordinary rows, where v is the variance of all rewards.
        """
        missed = np.maximum(-spread.low, spread.high) if known else np.sqrt(spread.squares)
        scale = next(iter(self.scan.scales.values()))
        variance = max((scale.weighted.deviation / scale.step) ** 2, 1e-6)
        extreme = (missed + spread.missing) ** 2 / variance if self.is_firm else spread.missing**2
        return np.where(where, spread.squares + extreme + 1, 0.0)

    def _of_policy(self, name: str) -> _Spread:
        estimates = list(self._estimates(name))
        squares = np.array([total_weights(each.statistics.plain).squares[0] for each in estimates])
        mean, high, known, unsupported = np.array(
            [
                (w.mean, max(w.possible[1], w.seen[1]), w.known, w.unsupported)
                for w in (each.weights for each in estimates)
            ]
        ).T
        missing = np.maximum(shortfall(self._rows, mean * self._rows, squares), unsupported * self._rows)
        return _Spread(squares, np.zeros(len(high)), high, known, missing * (1 - known), unsupported)

    def _estimates(self, name: str) -> Iterator[Estimate]:
        tolerance, scale = weight_tolerance(self.loggers.log, 1, strict=False), next(iter(self.scan.scales.values()))
        for block in self.blocks:
            yield Estimate.of(block[self._key("value", name)], tolerance, scale, snips.name, snips)

    @property
    def _rows(self) -> Floats:
        return np.array([block[self._key("value", self.scan.baseline)].size for block in self.blocks])

    def _key(self, part: str, name: str) -> StatisticsKey:
        return StatisticsKey(part, name, self.loggers.log.reward.name, 0, "")


def _bounded(h: Floats, spread: _Spread) -> Factors:
    used = h > 0
    if not spread.known[used].all():
        return Factors(h, WeightBounds.between(-math.inf if spread.low.any() else 0.0, math.inf))
    return Factors(h, WeightBounds.between((h[used] * spread.low[used]).min(), (h[used] * spread.high[used]).max()))


def _scan_blocks(groups: GroupTotals, block: Ints, scans: list[Scan], batch: Batch) -> dict[int, ScanTotals]:
    return {number: scans[number](rows) for number, rows in by_block(groups, block, batch).items()}


def _merged(first: dict[int, ScanTotals], second: dict[int, ScanTotals]) -> dict[int, ScanTotals]:
    return first | second | {block: first[block] + second[block] for block in first.keys() & second.keys()}
