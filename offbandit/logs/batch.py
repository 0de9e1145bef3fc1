"""Some rows of a log, already checked. Code that is handed a batch trusts it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.logs import hashing
from offbandit.logs.actions import Actions, Positions
from offbandit.logs.candidates import Candidates, LeadingCandidates, as_lists, entries_of
from offbandit.logs.catalogue import Catalogue, Pairs
from offbandit.logs.costs import Pricing
from offbandit.logs.slots import Slots

_ARRAYS = ("row", "action", "reward", "propensity", "sample_weight", "logging", "rewards", "point")
_BY_METRIC = ("metrics", "tables")


@dataclass(frozen=True)
class Batch:
    """With n rows and K actions, arrays have shape (n,) unless noted."""

    frame: pl.DataFrame  # the columns in use, as the log has them
    actions: Actions
    row: Ints  # the position in the source, from 0
    action: Ints  # an index into `actions`
    reward: Floats  # or cost, in its own sign and units; with `pricing`, the net
    propensity: Floats  # for a real-valued action: its density times the width of a cell
    metrics: dict[str, Floats]  # every outcome by name, the reward included
    unit: str | None = None  # the column of `frame` whose rows are not independent
    sample_weight: Floats | None = None
    candidates: Candidates | None = None  # None if every row offers all actions
    logging: Floats | None = None  # (n, K): the logging policy's probability of every action
    rewards: Floats | None = None  # (n, K): full information; `action` and `propensity` then mean nothing
    point: Floats | None = None  # the real-valued action itself
    catalogue: Catalogue = field(default_factory=Catalogue)
    click_model: str | None = None  # the rows are then the slots of whole pages; see pages.py
    has_one_offer: bool = True  # for a whole page; or else each slot has its own
    pricing: Pricing | None = None
    tables: dict[str, Floats] = field(default_factory=dict)  # with `pricing` and `rewards`: each metric, (n, K)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def row_weight(self) -> Floats:
        """How many rows each stands for: the sample weight, or 1. This is not an importance weight."""
        return np.ones(len(self)) if self.sample_weight is None else self.sample_weight

    @cached_property
    def available(self) -> Bools | None:
        """`candidates` as a dense (n, K) mask, made when first asked for. Prefer `candidates` where it will do."""
        return None if self.candidates is None else self.candidates.mask()

    @cached_property
    def pairs(self) -> Pairs:
        """Each row with each of its candidates. The frame must hold `catalogue.columns`."""
        return Pairs(self.frame, self.actions, self.catalogue)

    @property
    def decisions(self) -> "Batch":
        """A row for each row of the source: of pages, the top slots."""
        return self.take(Slots.of(self.frame).starts) if self.click_model else self

    def priced(self, pricing: Pricing) -> "Batch":
        """With the net as its reward, and the gross and the action's cost among its metrics."""
        value, table = pricing.costs.values(self.frame), pricing.costs.table(self.frame, self.actions)
        logged = table[np.arange(len(self)) % max(len(table), 1), self.action]
        metrics = pricing.metrics(self.reward, value, logged) | self.metrics
        tables = {} if self.rewards is None else pricing.metrics(self.rewards, value[:, None], table)
        reward, rewards = metrics[pricing.net], tables.get(pricing.net)
        return replace(self, reward=reward, rewards=rewards, metrics=metrics, pricing=pricing, tables=tables)

    @property
    def unpriced(self) -> "Batch":
        """With the log's own outcome as its reward. That tells which rows these are, whatever costs are stated."""
        if self.pricing is None:
            return self
        return replace(self, reward=self.metrics[self.pricing.gross], rewards=self.tables.get(self.pricing.gross))

    @property
    def parts(self) -> tuple[str, ...]:
        """The metrics that the net is made of: the gross and the cost, or none."""
        return (self.pricing.gross, self.pricing.cost) if self.pricing else ()

    def labels(self, action: Ints) -> pl.Series:
        """The label of an action for each row."""
        if isinstance(self.actions, Positions):
            pairs = self.pairs if self.catalogue.column in self.frame.columns else self.offers
            return pairs.ids.gather(pairs.of_actions(action))
        return self.actions.decode(action)

    def logged_only(self) -> "Batch":
        """The same rows, with each list of candidates cut to the logged one. That is all that a regression needs."""
        column = self.catalogue.column
        if column is None or not self.frame[column].dtype.is_nested() or not len(self):
            return self
        listed = entries_of(as_lists(self.frame[column]))
        single = listed.gather(self.pairs.of_actions(self.action)).reshape((-1, 1)).arr.to_list()
        batch = replace(self, frame=self.frame.with_columns(single), logging=None)
        if not isinstance(self.actions, Positions):
            return batch
        first = np.zeros(len(self), dtype=np.int64)
        return replace(batch, action=first, candidates=LeadingCandidates(first + 1, len(self.actions)))

    @property
    def offers(self) -> Pairs:
        """`pairs` with only the candidates' ids, which every batch holds."""
        return Pairs(self.frame, self.actions, self.catalogue.of_offers)

    def take(self, rows: Bools | Ints | slice) -> "Batch":
        """Some of the rows: by a mask, by their indices in this batch, or by a slice."""
        index: Any = np.flatnonzero(rows) if not isinstance(rows, slice) and rows.dtype == bool else rows
        arrays: dict[str, Any] = {name: array[index] for name, array in self._arrays().items()}
        arrays |= {kind: {name: values[index] for name, values in getattr(self, kind).items()} for kind in _BY_METRIC}
        candidates = None if self.candidates is None else self.candidates.take(index)
        return replace(self, frame=self.frame[index], candidates=candidates, **arrays)

    def slices(self, rows: int) -> Iterator["Batch"]:
        """This batch in consecutive parts of at most so many rows."""
        starts = range(0, len(self), rows)
        return (self.take(slice(start, start + rows)) if len(starts) > 1 else self for start in starts)

    @staticmethod
    def concat(batches: Sequence["Batch"]) -> "Batch":
        """One batch of all the rows of several batches of one log."""
        first = batches[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(batch, name) for batch in batches]) for name in first._arrays()
        }
        for kind in _BY_METRIC:
            parts = [getattr(batch, kind) for batch in batches]
            arrays[kind] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if candidates := [batch.candidates for batch in batches if batch.candidates is not None]:
            arrays["candidates"] = Candidates.concat(candidates)
        return replace(first, frame=pl.concat([batch.frame for batch in batches]), **arrays)

    @cached_property
    def key(self) -> Hashes:
        """A number for each row's unit, so equal for rows that must stay on one side of any split."""
        return self.row.view(np.uint64) if self.unit is None else hashing.unit_hashes(self.frame[self.unit], self.row)

    def draw(self, seed: int, purpose: str) -> Floats:
        """A number in [0, 1) for each unit, the same however the log is cut into batches."""
        return hashing.uniform(self.key, seed, purpose)

    def cv_fold(self, seed: int) -> Ints:
        """Each unit's cross-fitting fold, 0 or 1. Rows 2i and 2i + 1 get one each, so even a tiny log fills both."""
        coin = hashing.uniform(self.key >> np.uint64(1), seed, "fold") < 0.5
        return (self.key.view(np.int64) + coin) & 1

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}
