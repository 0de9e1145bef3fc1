"""The features of JSON objects. Most objects share a few shapes, so names are worked out once for each shape."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Ints
from offbandit.logs.actions import labelled
from offbandit.logs.sources.text import jsontext, marks
from offbandit.logs.sources.vw.events import Features


def features(objects: pl.Series) -> Features:
    """Each value in these valid objects. Keys that start with _ are left out."""
    data = marks.joined(objects.fill_null("{}") + "\n")
    parts = marks.sliced(data, np.concatenate([[0], _scalars(data), [len(data)]]))
    shapes, shape = labelled(marks.lines_of(marks.joined(parts.gather_every(2), "0")))
    by_shape = [list(_names(json.loads(text, strict=False, object_pairs_hook=tuple), "")) for text in shapes]
    names, code = labelled(pl.Series([name for names in by_shape for name in names], dtype=pl.String))
    sizes = np.array([len(names) for names in by_shape], dtype=np.int64)
    row = np.repeat(np.arange(len(shape)), counts := sizes[shape])
    code = code[np.arange(len(row)) + (sizes.cumsum()[shape] - counts.cumsum())[row]]
    token = parts.gather_every(2, 1).str.strip_chars(" \t\r")
    kept = np.flatnonzero((names != "").to_numpy()[code] & (token != "null").to_numpy())
    return Features.of(names, row[kept], code[kept], *_values(token if len(kept) == len(row) else token[kept]))


def _scalars(data: bytes) -> Ints:
    """Where each number, string, true, false or null starts and stops, with any spaces around it."""
    text = marks.as_array(data)
    edges = marks.places(jsontext.outside_strings(data, b"{}[],:"))
    mark = text[edges]
    found = np.flatnonzero(marks.one_of(mark[:-1], b":,[") & marks.one_of(mark[1:], b",]}"))
    spans = np.column_stack([edges[found] + 1, edges[found + 1]])
    lone = np.flatnonzero((mark[found] == ord("[")) & (mark[found + 1] == ord("]")))
    is_empty = marks.sliced(data, np.append(spans[lone], len(data))).gather_every(2).str.strip_chars() == ""
    return np.delete(spans, lone[is_empty.to_numpy()], axis=0).ravel()


def _values(token: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """As numbers, and as texts."""
    number = token.cast(pl.Float64, strict=False)
    if not number.has_nulls():
        return number, None
    strings = token.set(~token.str.starts_with('"'), None)
    has_escapes = strings.str.contains("\\", literal=True).any()
    truth = (token == "true").cast(pl.Float64).set(strings.is_not_null(), None)
    return number.fill_null(truth), strings.str.json_decode(pl.String) if has_escapes else strings.str.strip_chars('"')


def _names(value: Any, name: str | None, place: str = "") -> Iterator[str]:
    """For each scalar: its keys joined by points, and its place if it is in an array. Empty if it is left out."""
    if isinstance(value, tuple):
        for key, inner in value:
            yield from _names(inner, None if name is None or key.startswith("_") else f"{name}.{key}")
    elif isinstance(value, list):
        for number, inner in enumerate(value):
            yield from _names(inner, name, f"[{number}]")
    else:
        yield "" if name is None else (name[1:] + place).encode(errors="replace").decode()
