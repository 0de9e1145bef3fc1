"""Events whose features are kept sparse, and spread into columns only when they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from offbandit.arrays import Ints, total_by
from offbandit.logs.sources.store import Store
from offbandit.logs.sources.table import Piece
from offbandit.logs.sources.vw.events import Features, value_text

_VALUES = {"row": pl.Int32, "name": pl.Int32, "number": pl.Float64, "text": pl.String}


class Sparse(NamedTuple):
    """A chunk's features, kept to be read again."""

    names: Piece
    values: Piece

    @classmethod
    def of(cls, features: Features, store: Store) -> "Sparse":
        return cls(store.keep(features.names.to_frame("name")).piece, store.keep(features.values).piece)

    def read(self, start: int, rows: int) -> Features:
        names = next(self.names.frames(["name"], self.names.rows + 1), pl.DataFrame(schema={"name": pl.String}))
        values = next(self.values.frames(list(_VALUES), self.values.rows + 1), pl.DataFrame(schema=_VALUES))
        first, last = values["row"].search_sorted(pl.Series([start, start + rows], dtype=pl.Int32))
        return Features(names["name"], values[first:last].with_columns(pl.col("row") - start))


class FeatureColumn(NamedTuple):
    name: str  # as the file has it
    is_category: bool


@dataclass(frozen=True)
class EventPiece:
    events: Piece
    features: Sparse
    start: int
    rows: int
    columns: dict[str, FeatureColumn]
    folders: dict[str, pl.Expr]  # the one value of each key=value folder
    every_action: pl.Series  # one list, for the events that name no offers

    def frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        stored = [name for name in columns if name not in self.columns and name not in self.folders]
        events = next(self.events.frames(stored, self.events.rows), pl.DataFrame()).slice(self.start, self.rows)
        if "available" in events and events["available"].has_nulls():
            events = events.with_columns(pl.col("available").fill_null(pl.lit(self.every_action).first()))
        found = events.to_dict() | self._spread({name: self.columns[name] for name in columns if name in self.columns})
        for name in self.folders.keys() & columns:
            found[name] = pl.select(self.folders[name]).to_series().new_from_index(0, self.rows)
        return pl.DataFrame({name: found[name] for name in columns}).iter_slices(rows)

    def _spread(self, columns: dict[str, FeatureColumn]) -> dict[str, pl.Series]:
        if not columns:
            return {}
        found = self.features.read(self.start, self.rows)
        numbers = {feature.name: column for column, feature in columns.items() if not feature.is_category}
        categories = {feature.name: column for column, feature in columns.items() if feature.is_category}
        return _numbers(found, numbers, self.rows) | _categories(found, categories, self.rows)


def _numbers(found: Features, columns: dict[str, str], rows: int) -> dict[str, pl.Series]:
    """An absent number is 0, and repeats add. One spare column takes the features that are not wanted."""
    cell = _places(found, columns) * rows + found.values["row"].to_numpy()
    table = total_by(cell, found.values["number"].to_numpy(), (len(columns) + 1) * rows).reshape(-1, rows)
    return dict(zip(columns.values(), map(pl.Series, table[:-1]), strict=True))


def _categories(found: Features, columns: dict[str, str], rows: int) -> dict[str, pl.Series]:
    """An absent category is missing, and repeats are joined by +."""
    if not columns:
        return {}
    values = found.values.with_columns(name=_places(found, columns)).filter(pl.col("name") < len(columns))
    values = values.select("name", "row", text=value_text())
    if values.select("name", "row").n_unique() < values.height:
        values = values.group_by("name", "row", maintain_order=True).agg(pl.col("text").unique().sort().str.join("+"))
    spread = [pl.Series(dtype=pl.String).clear(rows) for _ in columns]
    for part in values.partition_by("name"):
        spread[part["name"][0]].scatter(part["row"], part["text"])
    return dict(zip(columns.values(), spread, strict=True))


def _places(found: Features, columns: dict[str, str]) -> Ints:
    """Of each value's name among these, or the one past the last."""
    places = {name: place for place, name in enumerate(columns)}
    by_name = np.array([places.get(name, len(columns)) for name in found.names.to_list()], dtype=np.int64)
    return by_name.take(found.values["name"].to_numpy())
