"""The first pass over a log: its actions, propensities, ranges and invalid values, in a form that merges."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats, counted_distinct, distinct, largest_by, total_by
from offbandit.logs.actions import Actions
from offbandit.logs.batch import Batch
from offbandit.logs.problems import Inspection, Problem, pool

_UNIT_BUCKETS = 1 << 16
_BIN_BITS = 12  # a bin is the exponent and top mantissa bit of a positive float


@dataclass(frozen=True)
class Extent:
    """Of one outcome."""

    low: float
    high: float
    values: frozenset[float] | None  # the distinct values, while there are at most two
    weight: float
    mean: float
    scatter: float

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> "Extent":
        weights = weights if weights is None else np.repeat(weights, values.size // len(values))
        values = values.ravel()
        low, high, mean = float(values.min()), float(values.max()), float(np.average(values, weights=weights))
        two_values = None if ((values != low) & (values != high)).any() else frozenset((low, high))
        weight = len(values) if weights is None else float(weights.sum())
        return cls(
            low, high, two_values, weight, mean, weight * float(np.average((values - mean) ** 2, weights=weights))
        )

    def __add__(self, other: "Extent") -> "Extent":
        values = self.values | other.values if self.values and other.values else None
        weight, gap = self.weight + other.weight, other.mean - self.mean
        return Extent(
            min(self.low, other.low),
            max(self.high, other.high),
            values if values and len(values) <= 2 else None,
            weight,
            self.mean + gap * other.weight / weight,
            self.scatter + other.scatter + gap**2 * self.weight * other.weight / weight,
        )


@dataclass(frozen=True)
class Survey:
    rows: int
    labels: dict[str, Any]  # by their text
    propensities: tuple[pl.DataFrame, ...]  # see `_tabulate`
    offered: Counter[str]  # the weight of the rows that offer each action; empty if all rows offer all
    extents: dict[str, Extent]
    heaviest_row: float
    unit_sizes: Floats | float  # units share these buckets, so the largest bucket bounds the largest unit
    dropped: int
    problems: tuple[Problem, ...]
    filled: Counter[str]

    @classmethod
    def of(cls, batch: Batch, inspection: Inspection) -> "Survey":
        weight = batch.sample_weight
        outcomes = batch.metrics if batch.rewards is None else dict.fromkeys(batch.metrics, batch.rewards)
        names = [str(label) for label in batch.actions.labels]
        return cls(
            rows=len(batch),
            labels=dict(zip(names, batch.actions.labels, strict=True)) if len(batch) else {},
            propensities=(_tabulate(batch, names),) if len(batch) else (),
            offered=Counter(_offered(batch, names)),
            extents={name: Extent.of(values, weight) for name, values in outcomes.items() if len(batch)},
            heaviest_row=1.0 if weight is None else weight.max(initial=0),
            unit_sizes=_unit_sizes(batch),
            dropped=int(np.count_nonzero(inspection.invalid)),
            problems=tuple(inspection.problems),
            filled=Counter(inspection.filled),
        )

    def __add__(self, other: "Survey") -> "Survey":
        labels, tables = self.labels | other.labels, self.propensities + other.propensities
        if len(labels) > len(self.labels):
            Actions.of(labels.values())  # refuses as soon as there are too many
        shared = {name: self.extents[name] + other.extents[name] for name in self.extents.keys() & other.extents}
        return Survey(
            self.rows + other.rows,
            labels,
            tables if len(tables) < 16 else (pooled_propensities(tables),),
            self.offered + other.offered,
            self.extents | other.extents | shared,
            max(self.heaviest_row, other.heaviest_row),
            self.unit_sizes + other.unit_sizes,
            self.dropped + other.dropped,
            pool(self.problems + other.problems),
            self.filled + other.filled,
        )


def pooled_propensities(tables: tuple[pl.DataFrame, ...]) -> pl.DataFrame:
    table = pl.concat(tables)
    names, action = np.unique(table["action"].to_numpy(), return_inverse=True)
    keys, index = distinct(action << _BIN_BITS | table["bin"].to_numpy())
    sums = {name: total_by(index, table[name].to_numpy(), len(keys)) for name in ("weight", "total", "inverse")}
    return _table(names.tolist(), keys, index, sums, table["least"].to_numpy(), table["most"].to_numpy())


def _tabulate(batch: Batch, names: list[str]) -> pl.DataFrame:
    """For each action and narrow bin of the propensity p: the rows' weight, Σp, Σ1/p, and the least and most p."""
    p, weight = batch.propensity, batch.sample_weight
    keys, index, rows = counted_distinct(batch.action << _BIN_BITS | p.view(np.int64) >> 51)
    terms = (
        {"total": p, "inverse": 1 / p}
        if weight is None
        else {"weight": weight, "total": weight * p, "inverse": weight / p}
    )
    sums = {"weight": rows.astype(np.float64)} | {
        name: total_by(index, term, len(keys)) for name, term in terms.items()
    }
    return _table(names, keys, index, sums, p, p)


def _table(names: list[str], keys: Any, index: Any, sums: dict[str, Floats], least: Any, most: Any) -> pl.DataFrame:
    action, bin_ = np.divmod(keys, 1 << _BIN_BITS)
    ends = {"least": -largest_by(index, -least, len(keys)), "most": largest_by(index, most, len(keys))}
    return pl.DataFrame({"action": [names[code] for code in action.tolist()], "bin": bin_} | sums | ends)


def _offered(batch: Batch, names: list[str]) -> dict[str, Any]:
    if batch.available is None:
        return {}
    weight = np.ones(len(batch)) if batch.sample_weight is None else batch.sample_weight
    return dict(zip(names, (weight @ batch.available).tolist(), strict=True))


def _unit_sizes(batch: Batch) -> Floats | float:
    if batch.unit is None:
        return 0.0
    return total_by(batch.key.view(np.int64) % _UNIT_BUCKETS, batch.sample_weight, _UNIT_BUCKETS)
