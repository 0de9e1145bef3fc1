"""The features of JSON objects. Most objects share a few shapes, so names are worked out once for each shape."""

import json
from typing import Any

import polars as pl

_TOKEN = r'"(?:[^"\\]|\\.)*"(?:[ \t\r]*:)?|[-+.0-9a-zA-Z]+|[\[\]{}]'


def features(objects: pl.Series) -> pl.DataFrame:
    """Row, name, and a number or a text, for each value in these valid objects. Keys that start with _ are left out."""
    token = pl.col("token")
    tokens = objects.str.extract_all(_TOKEN).to_frame("token").with_row_index("row").explode("token").drop_nulls()
    tokens = tokens.with_columns(is_value=~(token.str.ends_with(":") | token.is_in(list("[]{}"))))
    outline = tokens.select(pl.col("row").set_sorted(), token=pl.when("is_value").then(pl.lit("")).otherwise(token))
    shapes = outline.group_by("row", maintain_order=True).agg(token)["token"].list.join("\n")
    known = shapes.unique().sort()
    names = pl.Series([_names(shape.split("\n")) for shape in known], dtype=pl.List(pl.String))
    names = names.gather(known.search_sorted(shapes))
    values = tokens.filter("is_value").with_columns(name=names.explode(empty_as_null=False))
    values = values.filter(pl.col("name").is_not_null() & (token != "null"))
    is_text = token.str.starts_with('"')
    strings = pl.when(is_text).then(token)
    has_escapes = values["token"].str.contains("\\", literal=True).any()
    return values.select(
        "row",
        "name",
        number=pl.when(~is_text).then(token.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)),
        text=strings.str.json_decode(pl.String) if has_escapes else strings.str.strip_chars('"'),
    )


def _names(shape: list[str]) -> list[str | None]:
    """For each value, which is an empty token: its keys joined by points, and its place if it is in an array."""
    names: list[str | None] = []
    path: list[Any] = []  # the current key of each open object, and the next place in each open array
    for token in shape:
        if token in ("{", "["):
            path.append("" if token == "{" else 0)
        elif token in ("}", "]"):
            path.pop()
        elif token:
            path[-1] = json.loads(token[:-1], strict=False).encode(errors="replace").decode()
        else:
            keys, place = [step for step in path if isinstance(step, str)], path[-1]
            name = ".".join(keys) + ("" if isinstance(place, str) else f"[{place}]")
            names.append(None if not name or any(key.startswith("_") for key in keys) else name)
            path[-1] = place if isinstance(place, str) else place + 1
    return names
