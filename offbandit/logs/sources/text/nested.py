"""Stray text among the numbers of a nested column, which makes that whole field a category."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from offbandit.errors import counted
from offbandit.findings import Notice
from offbandit.logs.sources.table import Table


def nested_strays(table: Table, place: Callable[[int], str]) -> Iterator[Notice]:
    columns = [name for name, dtype in table.schema.items() if dtype.is_nested() and _has_text(dtype)]
    numbers, texts, first = Counter[str](), Counter[str](), dict[str, tuple[int, str]]()
    for frame, row in table.frames(columns) if columns else ():
        for name in columns:
            for field, values in _texts(name, pl.DataFrame({"row": row, "value": frame[name]})):
                strays = values.filter(pl.col("value").cast(pl.Float64, strict=False).is_null())
                numbers[field] += values.height - strays.height
                texts[field] += strays.height
                if strays.height:
                    first.setdefault(field, strays.row(0))
    for field, (at, text) in first.items():
        if texts[field] < numbers[field]:
            yield Notice(
                "stray_text",
                f"Field {field!r} is read as names: it holds numbers but for {counted(texts[field], 'value')}, first "
                f"at {place(at)} ({text[:60]!r}). If it is a number, write null for what is missing.",
            )


def _has_text(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_text(field.dtype) for field in dtype.fields)
    return _has_text(dtype.inner) if isinstance(dtype, pl.List) else dtype == pl.String


def _texts(name: str, values: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each field of text, with the row and value of those that are present."""
    if isinstance(dtype := values["value"].dtype, pl.Struct):
        for field in values["value"].struct.unnest():
            yield from _texts(f"{name}.{field.name}", values.with_columns(value=field))
    elif isinstance(dtype, pl.List):
        yield from _texts(name, values.explode("value"))
    elif dtype == pl.String:
        yield name, values.drop_nulls()
