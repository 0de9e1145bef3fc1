"""A policy given as a second table, joined on the row key."""

from dataclasses import dataclass

import polars as pl

from offbandit.errors import InputError, listing
from offbandit.logs.batch import Batch
from offbandit.logs.columns import find_column, numbers, require_column
from offbandit.logs.features import level_text
from offbandit.logs.log import Log
from offbandit.logs.sources import open_source
from offbandit.logs.sources.base import ColumnUses
from offbandit.policies.base import Precomputed
from offbandit.policies.contexts import Contexts
from offbandit.policies.distributions import ActionDistribution, from_actions, from_columns


@dataclass(frozen=True, eq=False)
class JoinedTable(Precomputed):
    """The table is held in memory, sorted by its key, and each batch's keys are looked up in it."""

    name: str
    key: str
    keys: pl.Series
    values: pl.DataFrame  # one column of actions, or a column of probabilities for each action
    names_actions: bool

    @classmethod
    def load(cls, path: str, log: Log | Contexts) -> "JoinedTable":
        """Read a file with the log's `id` and either an action column or a probability column for each action."""
        if log.roles.id is None:
            raise InputError(f"table:{path} is joined to the log by a key. Name that column with `id`.")
        source = open_source(path, log.source.dialect.of_other_files)
        key = require_column(log.roles.id, source.columns, f"{path}, for `id`,")
        action = find_column("action", source.columns) or find_column(log.roles.action or "a", source.columns)
        values = [action] if action else [column for column in source.columns if column and column != key]
        table = source.load([key, *values], ColumnUses([key, action or key]))
        if not (values and table.rows):
            raise InputError(f"{path} needs rows with an 'action' column, or a probability column for each action.")
        frame = pl.concat(frame for frame, _ in table.frames([key, *values]))
        frame = frame.with_columns(_comparable(frame[key], frame[key])).drop_nulls(key).sort(key)
        if (repeated := frame[key].is_duplicated()).any():
            raise InputError(
                f"{path} has the key {frame[key].filter(repeated)[0]!r} more than once. Keep one row each."
            )
        return cls(f"table:{path}", log.roles.id, frame[key], frame.drop(key), action is not None)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.key,)

    def choose(self, batch: Batch) -> ActionDistribution:
        wanted = _comparable(batch.frame[self.key], self.keys)
        indices = self.keys.search_sorted(wanted).clip(0, len(self.keys) - 1)
        if (absent := self.keys.gather(indices).ne_missing(wanted)).any():
            key = batch.frame[self.key].filter(absent)[0]
            raise InputError(f"Policy {self.name} has no row for {self.key} {key!r}. Add it, or narrow with `where`.")
        rows = self.values[indices]
        if self.names_actions:
            return from_actions(rows.to_series(), batch, self.name)
        labels = self._labels(batch)
        return from_columns({label: numbers(rows[column]) for label, column in labels.items()}, batch, self.name)

    def _labels(self, batch: Batch) -> dict[str, str]:
        """The columns by action label.

        Columns such as p_A and p_B share a prefix. Of the shared prefixes, we remove the shortest one that leaves the
        most names that are actions of the log.
        """
        columns = self.values.columns
        shared = [size for size in range(len(columns[0])) if len({column[:size] for column in columns}) == 1]
        known = {size: sum(batch.actions.code(column[size:]) >= 0 for column in columns) for size in shared}
        size = max(known, key=known.__getitem__)
        if not known[size]:
            remedy = "" if batch.actions else " Say which the actions are with `actions`."
            raise InputError(
                f"Policy {self.name} has no 'action' column, and none named for an action: {listing(columns)}.{remedy}"
            )
        return {column[size:]: column for column in columns}


def _comparable(values: pl.Series, keys: pl.Series) -> pl.Series:
    """The values in the keys' type, so that 7 in one file finds "7" in another."""
    return values.cast(pl.Int64, strict=False) if keys.dtype.is_integer() else level_text(values)
