"""One pass over a table as validated batches: one by one, summarised in parallel, or sampled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np
import polars as pl

from offbandit.arrays import BATCH_CELLS, Bools, Floats, Ints
from offbandit.engine import Engine
from offbandit.errors import InputError
from offbandit.logs.batch import Batch
from offbandit.logs.hashing import uniform
from offbandit.logs.sources.table import FRAME_ROWS, Table
from offbandit.logs.survey import Profile
from offbandit.logs.validation import Validator

Part = TypeVar("Part")
Favour = Callable[[Batch], Floats]
RowFilter = Callable[[Batch], Bools]

_SAMPLE_CELLS = 1 << 24  # the values that a sample should hold at most: 128 MB of doubles
_MIN_BATCH_ROWS = 64  # with fewer, the time would go to the overhead of each batch


@dataclass(frozen=True)
class BatchStream:
    """Some columns of a table, and what turns them into batches."""

    name: str  # of the log, for messages
    table: Table
    columns: tuple[str, ...]  # every column to read, the validator's included
    validator: Validator
    profile: Profile
    filters: tuple[RowFilter, ...] = ()

    @property
    def keeps_every_row(self) -> bool:
        """Whether no row of the table is invalid, left out by `where`, or filtered."""
        return not self.filters and self.profile.rows == self.table.rows

    def fold(
        self,
        summarise: Callable[[Batch], Part],
        merge: Callable[[Part, Part], Part],
        engine: Engine,
        stage: str,
        wide: bool = False,
    ) -> Part:
        """Summarise each batch on the engine, and merge the summaries in the table's order."""
        batches = self._batcher(wide)

        def merged(first: Part | None, second: Part | None) -> Part | None:
            return second if first is None else first if second is None else merge(first, second)

        def work(frame: pl.DataFrame, row: Ints) -> Part | None:
            return reduce(merged, map(summarise, batches(frame, row)), None)

        whole = self.table.fold(self.columns, work, merged, engine, stage, _frame_rows(wide))
        if whole is None:
            raise InputError(f"No rows of {self.name} are left for this step. Use a longer log.")
        return whole

    def batches(self, wide: bool = False, skip: int = 0) -> Iterator[Batch]:
        """The batches in order, after the first `skip` rows. None is empty."""
        batches = self._batcher(wide)
        unread = self.table.whole_pieces(skip) if self.keeps_every_row else 0
        skip -= unread
        for frame, row in self.table.frames(self.columns, _frame_rows(wide), unread):
            for batch in batches(frame, row):
                if skip < len(batch):
                    yield batch.take(slice(skip, None)) if skip > 0 else batch
                skip -= len(batch)

    def sample(
        self, size: int, seed: int, engine: Engine, logged_only: bool = False, favour: Favour | None = None
    ) -> Batch:
        """Each row with probability `size` / rows, by a hash of its position; down to a tenth of that for wide rows.

        `favour` multiplies each row's probability, and its sample weight makes up for that.
        """
        width = self.table.width(self.columns) + (len(self.profile.actions) if self.validator.has_matrices else 0)
        if logged_only:
            width = self.table.width(name for name in self.columns if name != self.validator.catalogue.column)
        share = min(size, max(_SAMPLE_CELLS // width, size // 10)) / self.profile.rows / self.profile.slots

        def chosen(batch: Batch) -> list[Batch]:
            if share >= 1 and not logged_only:
                return [batch]
            chance = share if favour is None else np.minimum(share * favour(batch), 1)
            batch = batch if favour is None else replace(batch, sample_weight=batch.row_weight * share / chance)
            kept = batch.take(uniform(batch.row.view(np.uint64), seed, "sample") < chance)
            kept = kept.logged_only() if logged_only else kept
            # Text is a view into its whole piece, which would stay in memory. Plain Arrow strings are a copy.
            return [replace(kept, frame=pl.DataFrame(kept.frame.to_arrow(compat_level=pl.CompatLevel.oldest())))]

        return Batch.concat(self.fold(chosen, add, engine, "Sampling"))

    def _batcher(self, wide: bool) -> Callable[[pl.DataFrame, Ints], Iterator[Batch]]:
        """The function from a frame to its batches. It may travel to a cluster, so it does not hold the table."""
        validator, filters = self.validator, self.filters
        is_dense = wide or validator.has_matrices
        step = (
            max(BATCH_CELLS // len(self.profile.actions) // self.profile.slots, _MIN_BATCH_ROWS) if is_dense else None
        )
        step = step or (FRAME_ROWS // self.profile.slots if self.profile.slots > 1 else None)
        unit = validator.unit if self.table.grouped_by == validator.unit else None

        def batches(frame: pl.DataFrame, row: Ints) -> Iterator[Batch]:
            for part in slices(frame, row, step, unit):
                batch = validator.validate(*part)[0]
                for chosen in filters:
                    batch = batch.take(chosen(batch)) if len(batch) else batch
                if len(batch):
                    yield batch

        return batches


def slices(
    frame: pl.DataFrame, row: Ints, step: int | None, unit: str | None = None
) -> Iterator[tuple[pl.DataFrame, Ints]]:
    """The frame in slices of `step` rows, or whole. With a `unit`, each slice goes on to the end of its last unit."""
    runs = frame[unit].rle_id().to_numpy() if unit and step else None
    start = 0
    while start < frame.height:
        end = min(start + (step or frame.height), frame.height)
        end = end if runs is None else int(runs.searchsorted(runs[end - 1], side="right"))
        yield frame[start:end], row[start:end]
        start = end


def _frame_rows(wide: bool) -> int:
    """Where each row is much work, shorter frames let a short log use every core."""
    return FRAME_ROWS // 4 if wide else FRAME_ROWS
