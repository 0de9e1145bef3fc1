"""What a pass learns about a log: a `Survey` of each batch, which merge, and the `Profile` made from their sum."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from offbandit.arrays import Floats, Ints, distinct, largest_by, least_by, range_by, total_by
from offbandit.errors import InputError, counted, listing
from offbandit.findings import Notice
from offbandit.logs.actions import Actions, LargeCatalogueError
from offbandit.logs.batch import Batch
from offbandit.logs.costs import COSTS, VALUES, WORTH, Pricing
from offbandit.logs.design import Design
from offbandit.logs.epsilon_greedy import PropensityValues
from offbandit.logs.independence import Repeats
from offbandit.logs.pages import SlotTotals
from offbandit.logs.problems import Inspection, Problem, pool
from offbandit.logs.roles import Roles
from offbandit.logs.slots import PAGE, Slots
from offbandit.logs.sources.base import Source

# A propensity's bin is its float's exponent and first mantissa bit, so there are two bins for each doubling.
_BIN_BITS = 12


class PropensityHistogram(NamedTuple):
    """The log's propensities p, tabulated: one entry for each pair of an action and a bin of p that has rows.

    Sums are weighted by the sample weights. The checks of the propensities, and what is known of the logging policy,
    come from this table, so they need no further pass.
    """

    key: Ints  # the action's index, followed by the bits of the bin
    weight: Floats  # Σ1
    total: Floats  # Σp
    inverse: Floats  # Σ1/p
    least: Floats  # min p
    most: Floats  # max p

    @classmethod
    def of(cls, batch: Batch) -> "PropensityHistogram":
        p, weight = batch.propensity, batch.sample_weight
        index = p.view(np.int64) >> (63 - _BIN_BITS)
        first = int(index.min())
        span = int(index.max()) - first + 1
        index -= first
        index += batch.action * span
        size = len(batch.actions) * span
        cells, index = (np.arange(size), index) if size <= len(p) else distinct(index)
        terms = (None, p, 1 / p) if weight is None else (weight, weight * p, weight / p)
        sums = [total_by(index, term, len(cells)) for term in terms]
        key = cells // span << _BIN_BITS | cells % span + first
        columns: list[Any] = [key, *sums, *range_by(index, p, len(cells))]
        return cls(*(column[sums[0] > 0] for column in columns))

    @classmethod
    def pooled(cls, parts: Sequence["PropensityHistogram"]) -> "PropensityHistogram":
        """One histogram of the rows of all the parts."""
        key, *sums, least, most = map(np.concatenate, zip(*parts, strict=True))
        key, index = distinct(key)
        weight, total, inverse = (total_by(index, values, len(key)) for values in sums)
        return cls(key, weight, total, inverse, least_by(index, least, len(key)), largest_by(index, most, len(key)))

    @property
    def action(self) -> Ints:
        """The action of each entry."""
        return self.key >> _BIN_BITS

    @property
    def rounding(self) -> float:
        """Half a unit of the last decimal, if the propensities look rounded."""
        ends = np.append(self.least, self.most)
        decimals = next((d for d in range(2, 7) if np.allclose(ends, ends.round(d), rtol=1e-6, atol=0)), None)
        return 0.0 if decimals is None else 0.5 * 10.0**-decimals

    def recoded(self, codes: Sequence[int]) -> "PropensityHistogram":
        """With each action a under the index `codes[a]`."""
        moves = np.array(codes, dtype=np.int64)[self.action] - self.action
        return self._replace(key=self.key + (moves << _BIN_BITS))


def propensity_values(batch: Batch, histogram: PropensityHistogram) -> PropensityValues:
    """The batch's distinct propensities. Where each bin holds one value, the histogram already lists them."""
    if batch.candidates is not None:
        return PropensityValues.of(batch.propensity, batch.candidates.counts.astype(np.float64))
    return PropensityValues.of(histogram.least if (histogram.least == histogram.most).all() else batch.propensity)


# Units are counted in buckets, so memory stays flat. A shared bucket overstates a size, which errs on the safe side.
_UNIT_BUCKETS = 1 << 16


@dataclass(frozen=True)
class Extent:
    """The range, mean and standard deviation of one metric, weighted by the sample weights."""

    low: float
    high: float
    values: frozenset[float] | None  # the distinct values, while there are at most two
    weight: float
    mean: float
    deviation: float  # the standard deviation. The variance would underflow to 0 for rewards near 1e-170

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> "Extent":
        weights = weights if weights is None else np.repeat(weights, values.size // len(values))
        values = values.ravel()
        low, high = float(values.min()), float(values.max())
        highs = int(np.count_nonzero(values == high))
        has_two = low == high or highs + np.count_nonzero(values == low) == len(values)
        two_values = frozenset((low, high)) if has_two else None
        if has_two and weights is None:  # as for clicks, where counting is enough
            share = highs / len(values)
            mean = (low * (len(values) - highs) + high * highs) / len(values) if low < high else low
            return cls(low, high, two_values, len(values), mean, (high - low) * math.sqrt(share * (1 - share)))
        mean = float(np.average(values, weights=weights))
        weight, span = len(values) if weights is None else float(weights.sum()), high - low or 1.0
        centred = values - mean if span == 1 else (values - mean) / span
        scatter = np.einsum("i,i", centred, centred if weights is None else centred * weights)
        return cls(low, high, two_values, weight, mean, span * math.sqrt(scatter / weight))

    def __add__(self, other: "Extent") -> "Extent":
        values = self.values | other.values if self.values and other.values else None
        weight, gap = self.weight + other.weight, other.mean - self.mean
        ours, theirs = math.sqrt(self.weight / weight), math.sqrt(other.weight / weight)
        return Extent(
            min(self.low, other.low),
            max(self.high, other.high),
            values if values and len(values) <= 2 else None,
            weight,
            self.mean + gap * other.weight / weight,
            math.hypot(ours * self.deviation, theirs * other.deviation, ours * theirs * gap),
        )


@dataclass(frozen=True)
class Survey:
    """A summary of some rows. Each batch gives one, and their sum is that of the whole log."""

    rows: int
    labels: dict[str, Any]  # by their text
    propensities: tuple[PropensityHistogram, ...]  # not yet pooled; actions index into `labels`
    values: PropensityValues
    offered: Counter[str]  # the weight of the rows that offer each action; empty if all rows offer all
    extents: dict[str, Extent]
    totals: dict[str, Floats]  # of each outcome, for each action in `labels`
    heaviest_row: float  # the largest sample weight
    unit_sizes: Floats | float  # units are hashed into buckets, so the heaviest bounds them. Or that bound itself
    dropped: int  # invalid rows
    problems: tuple[Problem, ...]
    filled: Counter[str]  # by column, the missing values that were given `missing_reward`
    repeats: Repeats
    longest_offer: int  # 0 if all rows offer all actions
    slots: SlotTotals | None  # of pages

    @classmethod
    def of(cls, batch: Batch, design: Design, inspection: Inspection, repeats: Repeats) -> "Survey":
        weight = batch.sample_weight
        metrics = list(batch.metrics) if len(batch) else []
        names = [str(label) for label in batch.actions.labels]
        histogram = PropensityHistogram.of(batch) if len(batch) else None
        return cls(
            rows=len(Slots.of(batch.frame).starts) if batch.click_model else len(batch),
            labels=dict(zip(names, batch.actions.labels, strict=True)) if len(batch) else {},
            propensities=(histogram,) if histogram else (),
            values=propensity_values(batch, histogram) if histogram else PropensityValues(),
            offered=Counter(_offered(batch, names)),
            extents={name: Extent.of(design.observed(batch, name), weight) for name in metrics} | _stated(batch),
            totals={name: design.action_totals(batch, name) for name in metrics},
            heaviest_row=1.0 if weight is None else weight.max(initial=0),
            unit_sizes=_unit_sizes(batch),
            dropped=int(np.count_nonzero(inspection.invalid)),
            problems=tuple(inspection.problems),
            filled=Counter(inspection.filled),
            repeats=repeats,
            slots=SlotTotals.of(batch) if batch.click_model and len(batch) else None,
            longest_offer=0 if batch.candidates is None else int(batch.candidates.counts.max(initial=0)),
        )

    def __add__(self, other: "Survey") -> "Survey":
        labels = self.labels | other.labels
        indices = {name: index for index, name in enumerate(labels)}
        codes = [indices[name] for name in other.labels]
        propensities = self.propensities + tuple(part.recoded(codes) for part in other.propensities)
        longest_offer = max(self.longest_offer, other.longest_offer)
        if len(labels) > len(self.labels):
            LargeCatalogueError.check(len(labels), longest_offer)
            Actions.of(labels.values())  # refuses as soon as there are too many
        shared = {name: self.extents[name] + other.extents[name] for name in self.extents.keys() & other.extents}
        totals = {name: np.zeros(len(labels)) for name in self.totals | other.totals}
        for survey, positions in ((self, list(range(len(self.labels)))), (other, codes)):
            for name, values in survey.totals.items():
                totals[name][positions] += values
        return Survey(
            self.rows + other.rows,
            labels,
            propensities if len(propensities) < 16 else (PropensityHistogram.pooled(propensities),),
            self.values + other.values,
            self.offered + other.offered,
            self.extents | other.extents | shared,
            totals,
            max(self.heaviest_row, other.heaviest_row),
            max(self.unit_sizes, other.unit_sizes)
            if isinstance(self.unit_sizes, float) and isinstance(other.unit_sizes, float)
            else self.unit_sizes + other.unit_sizes,
            self.dropped + other.dropped,
            pool(self.problems + other.problems),
            self.filled + other.filled,
            self.repeats + other.repeats,
            longest_offer,
            self.slots + other.slots if self.slots and other.slots else self.slots or other.slots,
        )

    def refuse_unusable(self, roles: Roles, source: Source) -> None:
        """Raise if invalid rows may not be dropped, if no row is left, or if dropping would leave only rewards."""
        if self.problems and not (roles.drop_invalid and self.rows):
            raise InputError("\n".join(problem.describe(source.location) for problem in self.problems))
        if not self.rows:
            raise InputError(f"No row of {source.name} meets `where={roles.where!r}`.")
        for problem in self.problems:
            seen = self.extents.get(problem.column)
            if seen and seen.low == seen.high != 0 and problem.cause == "is missing":
                raise InputError(
                    f"Column {problem.column!r} is either {seen.low:g} or missing, so `drop_invalid=True` would "
                    "keep only the rows that paid. Use `missing_reward=0`."
                )


def _stated(batch: Batch) -> dict[str, Extent]:
    """Of the values and the costs, whether or not the row paid or took that action."""
    if batch.pricing is None:
        return {}
    stated = {VALUES: batch.pricing.costs.values(batch.frame), COSTS: batch.pricing.costs.stated(batch.frame)}
    return {name: Extent.of(values, None) for name, values in stated.items() if len(values)}


def _offered(batch: Batch, names: list[str]) -> dict[str, Any]:
    if batch.candidates is None:
        return {}
    return dict(zip(names, batch.candidates.totals(batch.sample_weight).tolist(), strict=True))


def _unit_sizes(batch: Batch) -> Floats | float:
    if batch.unit is None or not len(batch):
        return 0.0
    if batch.unit == PAGE:
        return float(Slots.of(batch.frame).total(batch.row_weight).max().round(9))
    return total_by(batch.key.view(np.int64) % _UNIT_BUCKETS, batch.sample_weight, _UNIT_BUCKETS)


Values = TypeVar("Values", float, Floats)


@dataclass(frozen=True)
class Outcome:
    """One metric of a log: whether more is better, the range of its values, and their mean and spread."""

    name: str
    lower_is_better: bool
    low: float
    high: float
    mean: float
    deviation: float  # the standard one
    bounded: bool  # the range is declared, or the values are clicks; otherwise it is only the range seen
    undeclared: "Outcome | None" = None  # where the range is declared: this outcome as the log alone shows it

    @classmethod
    def of(cls, name: str, lower_is_better: bool, seen: Extent, declared: tuple[float, float] | None) -> "Outcome":
        """The range is the declared one; or [0, 1] or [−1, 0] for clicks; or else the range seen."""
        clicks = [ends for ends in ((0.0, 1.0), (-1.0, 0.0)) if seen.values and seen.values <= set(ends)]
        low, high = clicks[0] if clicks else (seen.low, seen.high)
        shown = cls(name, lower_is_better, low, high, seen.mean, seen.deviation, bool(clicks))
        return shown.within(*declared) if declared else shown

    @property
    def is_clicks(self) -> bool:
        """Whether the log shows only 0 and 1, or 0 and −1."""
        return (self.undeclared or self).bounded

    def within(self, low: float, high: float) -> "Outcome":
        """With a range that is known from elsewhere."""
        return replace(self, low=low, high=high, bounded=True, undeclared=self)

    def times(self, factor: float) -> "Outcome":
        """In other units. The factor is above 0."""
        scaled = (factor * each for each in (self.low, self.high, self.mean, self.deviation))
        low, high, mean, deviation = scaled
        undeclared = self.undeclared and self.undeclared.times(factor)
        return replace(self, low=low, high=high, mean=mean, deviation=deviation, undeclared=undeclared)

    @property
    def span(self) -> float:
        return self.high - self.low or 1.0

    def utility(self, values: Values) -> Values:
        """0 for the worst value in the range, and 1 for the best."""
        return (self.high - values if self.lower_is_better else values - self.low) / self.span

    def from_utility(self, utility: Values) -> Values:
        """The inverse of `utility`."""
        return self.high - utility * self.span if self.lower_is_better else self.low + utility * self.span


@dataclass(frozen=True)
class Profile:
    """The facts about a whole log, with arrays indexed by its final action set."""

    rows: int
    actions: Actions
    outcomes: dict[str, Outcome]  # the reward first
    totals: dict[str, Floats]  # of each outcome, for each action
    propensities: PropensityHistogram
    values: PropensityValues
    offered: Floats  # the weight of the rows that offer each action
    dependence: float  # at least the weight of any one independent observation: a row, or all of a unit
    notices: tuple[Notice, ...]
    slots: int  # of the longest page; 1 for single actions
    worth: Outcome | None = None  # value × reward, where a value or a cost is stated

    @classmethod
    def of(
        cls, survey: Survey, actions: Actions, roles: Roles, notices: Iterable[Notice], pricing: Pricing | None = None
    ) -> "Profile":
        propensities = PropensityHistogram.pooled(survey.propensities).recoded(
            codes := [actions.code(name) for name in survey.labels]
        )
        weight = float(propensities.weight.sum())
        offered = np.zeros(len(actions)) if roles.available else np.full(len(actions), weight)
        for label, offers in survey.offered.items():
            offered[actions.code(label)] += offers
        directions = {roles.outcome: bool(roles.cost)}
        directions |= {metric.removesuffix(":min"): metric.endswith(":min") for metric in roles.metrics}
        outcomes = {
            name: Outcome.of(name, lower, survey.extents[name], roles.reward_range if index == 0 else None)
            for index, (name, lower) in enumerate(directions.items())
        }
        worth = None
        if pricing:
            worth = _worth(outcomes[pricing.gross], survey.extents)
            net, cost = _net_and_cost(worth, survey.extents, pricing, len(actions))
            outcomes = {net.name: net, pricing.gross: outcomes[pricing.gross], cost.name: cost} | outcomes
        dependence = max(survey.heaviest_row, float(np.max(survey.unit_sizes)))
        totals = {name: total_by(np.array(codes), values, len(actions)) for name, values in survey.totals.items()}
        return cls(
            survey.rows,
            actions,
            outcomes,
            totals,
            propensities,
            survey.values,
            offered,
            dependence,
            (*_repairs(survey, roles), *notices),
            int(np.count_nonzero(survey.slots.sums[0])) if survey.slots else 1,
            worth,
        )

    def by_action(self, values: Floats) -> Floats:
        """The sum of a field of the propensity histogram for each action."""
        return total_by(self.propensities.action, values, len(self.actions))

    @cached_property
    def counts(self) -> Floats:
        """(K,): the weight of the rows in which each action was logged."""
        return self.by_action(self.propensities.weight)

    @cached_property
    def mean_weights(self) -> Floats:
        """For each action, the mean of 1[a]/p over the rows that offer it. It is near 1 in a healthy log."""
        offered = self.offered
        return np.divide(
            self.by_action(self.propensities.inverse), offered, out=np.zeros(len(offered)), where=offered > 0
        )

    @cached_property
    def propensity_ranges(self) -> tuple[Floats, Floats]:
        """The least and the largest propensity of each action; ∞ and −∞ for one that was never logged."""
        propensities, actions = self.propensities, len(self.actions)
        return least_by(propensities.action, propensities.least, actions), largest_by(
            propensities.action, propensities.most, actions
        )

    @cached_property
    def least_propensity(self) -> float:
        """The least that the log shows. Actions that the logging policy did not take may have had smaller ones."""
        return float(self.propensity_ranges[0].min())


def _worth(gross: Outcome, extents: dict[str, Extent]) -> Outcome:
    """Value × reward. Every row shows its value, so if the reward's range is known, so is this one."""
    value, seen = extents[VALUES], extents[WORTH]
    if 0 < value.low == value.high:
        return replace(gross.times(value.low), name=WORTH)
    shown = Outcome(WORTH, gross.lower_is_better, seen.low, seen.high, seen.mean, seen.deviation, False)
    ends = [each * reward for each in (value.low, value.high) for reward in (gross.low, gross.high)]
    return shown.within(min(ends), max(ends)) if gross.bounded else shown


def _net_and_cost(
    worth: Outcome, extents: dict[str, Extent], pricing: Pricing, actions: int
) -> tuple[Outcome, Outcome]:
    """Their ranges allow for any action in any row, and not only for those that were logged."""
    ends = [extents[COSTS].low, extents[COSTS].high] if pricing.costs.labels else []
    ends += [0.0] * (len(pricing.costs.labels) < actions)
    paid, seen = extents[pricing.cost], extents[pricing.net]
    cost = Outcome(pricing.cost, True, min(ends), max(ends), paid.mean, paid.deviation, True)
    least, most = sorted(pricing.sign * end for end in (cost.low, cost.high))
    low, high = worth.low + least, worth.high + most
    net = Outcome(pricing.net, worth.lower_is_better, low, high, seen.mean, seen.deviation, False)
    return net.within(low, high) if worth.bounded else net, cost


def _repairs(survey: Survey, roles: Roles) -> tuple[Notice, ...]:
    notices = [
        Notice("filled", f"Filled {counted(count, 'missing value')} of {column!r} with {roles.missing_reward:g}.")
        for column, count in survey.filled.items()
        if count
    ]
    if survey.dropped:
        causes = listing(f"{problem.column!r} {problem.cause} in {problem.count:,}" for problem in survey.problems)
        bias = "If that depends on the action or the reward, the results are biased."
        notices.append(Notice("dropped", f"Dropped {counted(survey.dropped, 'invalid row')}: {causes}. {bias}"))
    return tuple(notices)
