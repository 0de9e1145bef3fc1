"""Events whose features are kept sparse, and spread into columns only when they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from offbandit.arrays import total_by
from offbandit.logs.sources.table import Piece
from offbandit.logs.sources.vw.events import value_text

_SPARSE = {"row": pl.UInt32, "name": pl.String, "number": pl.Float64, "text": pl.String}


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
        if "available" in events and events["available"].has_nulls():
            events = events.with_columns(pl.col("available").fill_null(pl.lit(self.every_action).first()))
        found = events.to_dict() | self._spread({name: self.columns[name] for name in columns if name in self.columns})
        for name in self.folders.keys() & columns:
            found[name] = pl.select(self.folders[name]).to_series().new_from_index(0, self.rows)
        return pl.DataFrame({name: found[name] for name in columns}).iter_slices(rows)

    def _spread(self, columns: dict[str, FeatureColumn]) -> dict[str, pl.Series]:
        if not columns:
            return {}
        values = self._sparse()
        numbers = {feature.name: column for column, feature in columns.items() if not feature.is_category}
        categories = {feature.name: column for column, feature in columns.items() if feature.is_category}
        return _numbers(values, numbers, self.rows) | _categories(values, categories, self.rows)

    def _sparse(self) -> pl.DataFrame:
        values = next(self.features.frames(list(_SPARSE), self.features.rows + 1), pl.DataFrame(schema=_SPARSE))
        first, last = values["row"].to_numpy().searchsorted([self.start, self.start + self.rows])
        return values[first:last].with_columns(pl.col("row").cast(pl.Int64) - self.start)


def _numbers(values: pl.DataFrame, columns: dict[str, str], rows: int) -> dict[str, pl.Series]:
    """An absent number is 0, and repeats add."""
    place = pl.col("name").cast(pl.Enum(list(columns)), strict=False).to_physical().cast(pl.Int64)
    cells = values.select("number", cell=place * rows + pl.col("row")).drop_nulls("cell")
    table = total_by(cells["cell"].to_numpy(), cells["number"].to_numpy(), len(columns) * rows).reshape(-1, rows)
    return dict(zip(columns.values(), map(pl.Series, table), strict=True))


def _categories(values: pl.DataFrame, columns: dict[str, str], rows: int) -> dict[str, pl.Series]:
    """An absent category is missing, and repeats are joined by +."""
    values = values.filter(pl.col("name").is_in(list(columns))).select("name", "row", text=value_text())
    if values.select("name", "row").n_unique() < values.height:
        values = values.group_by("name", "row", maintain_order=True).agg(pl.col("text").unique().sort().str.join("+"))
    spread = {column: pl.Series(dtype=pl.String).clear(rows) for column in columns.values()}
    for part in values.partition_by("name"):
        spread[columns[part["name"][0]]].scatter(part["row"], part["text"])
    return spread
