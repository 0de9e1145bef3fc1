"""Events whose features are kept sparse, and spread into columns only when they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from offbandit.arrays import total_by
from offbandit.logs.sources.table import Piece
from offbandit.logs.sources.vw.events import value_text


class FeatureColumn(NamedTuple):
    name: str  # as the file has it
    is_category: bool


@dataclass(frozen=True)
class EventPiece:
    events: Piece
    features: Piece
    start: int
    rows: int
    columns: dict[str, FeatureColumn]
    folders: dict[str, pl.Expr]  # the one value of each key=value folder
    every_action: pl.Series  # one list, for the events that name no offers

    def frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        stored = [name for name in columns if name not in self.columns and name not in self.folders]
        events = next(self.events.frames(stored, self.events.rows), pl.DataFrame()).slice(self.start, self.rows)
        sparse = self._sparse([self.columns[name].name for name in columns if name in self.columns])

        def column(name: str) -> pl.Series:
            if feature := self.columns.get(name):
                return _spread(sparse.get((feature.name,)), feature.is_category, self.rows).alias(name)
            if name in self.folders:
                return pl.select(self.folders[name].alias(name)).to_series().new_from_index(0, self.rows)
            if name == "available" and events[name].has_nulls():
                return events.select(pl.col(name).fill_null(pl.lit(self.every_action).first())).to_series()
            return events[name]

        return pl.DataFrame([column(name) for name in columns]).iter_slices(rows)

    def _sparse(self, names: list[str]) -> dict[tuple[object, ...], pl.DataFrame]:
        if not (names and self.features.rows):
            return {}
        values = next(self.features.frames(["row", "name", "number", "text"], self.features.rows))
        first, last = values["row"].to_numpy().searchsorted([self.start, self.start + self.rows])
        values = values[first:last].filter(pl.col("name").is_in(names)).with_columns(pl.col("row") - self.start)
        return values.partition_by("name", as_dict=True, include_key=False)


def _spread(values: pl.DataFrame | None, is_category: bool, rows: int) -> pl.Series:
    """An absent number is 0, and repeats add. An absent category is missing, and repeats are joined by +."""
    empty = pl.repeat(None if is_category else 0, rows, dtype=pl.String if is_category else pl.Float64, eager=True)
    if values is None:
        return empty
    if not is_category:
        return pl.Series(total_by(values["row"].to_numpy().astype(np.int64), values["number"].to_numpy(), rows))
    values = values.select("row", text=value_text())
    if values["row"].n_unique() < values.height:
        values = values.group_by("row", maintain_order=True).agg(pl.col("text").unique().sort().str.join("+"))
    return empty.scatter(values["row"], values["text"])
