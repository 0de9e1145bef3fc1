"""Logs that carry their own roles: Parquet files with a small JSON record in their metadata."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from offbandit.engine import prefetched
from offbandit.errors import InputError, listing
from offbandit.logs.output import atomic
from offbandit.logs.roles import Roles
from offbandit.options import ROLES, Takes

KEY = b"offbandit"
VERSION = 2  # version 1 is the same, without `numbers` and some roles; see docs/files.md


def _text(value: Any) -> bool:
    return isinstance(value, str)


def _number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _list_of(valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(valid, value))


_VALID: dict[Takes, Callable[[Any], bool]] = {
    Takes.COLUMN: _text,
    Takes.TEXT: _text,
    Takes.NAMES: _list_of(_text),
    Takes.TEXTS: _list_of(_text),
    Takes.LABELS: _list_of(lambda label: isinstance(label, str | int | float)),
    Takes.NUMBER: _number,
    Takes.AMOUNT: lambda value: _text(value) or _number(value),
    Takes.COSTS: _text,
    Takes.COUNT: lambda value: type(value) is int,
    Takes.RANGE: _list_of(_number),
    # Reading a stored role must neither run code nor reach another machine.
    Takes.SCORING: lambda value: _text(value) and not re.match(r"(greedy|softmax):\s*(python|pickle|model):", value),
    Takes.TABLE: lambda value: _text(value) and "://" not in value and value != "-",
    Takes.SWITCH: lambda value: value is True,
}
# Anyone can write a file, so each role that is read from one is checked against the kind of value that it takes.
_STORABLE = {name: _VALID[option.takes] for name, option in ROLES.items() if option.stored}


def write_log(
    path: str | os.PathLike[str],
    frames: Iterable[pl.DataFrame],
    roles: Roles | Mapping[str, Any],
    numbers: Mapping[str, str] | None = None,
) -> int:
    """Write frames of one schema, whole or not at all and never over an input. Returns the number of rows.

    `numbers` are the columns of text that spell numbers, each with its decimal mark.
    """
    record = json.dumps(
        {"version": VERSION, "roles": storable(roles)} | ({"numbers": dict(numbers)} if numbers else {})
    )
    with atomic(path) as draft:
        return write_parquet(draft, iter(frames), {KEY: record})


def write_parquet(path: Path, frames: Iterator[pl.DataFrame], metadata: dict[bytes, str] | None = None) -> int:
    """Write frames of one schema as they come, without holding them all. Returns the number of rows."""
    tables, rows = prefetched(frame.to_arrow() for frame in frames), 0
    if (first := next(tables, None)) is None:
        raise InputError("There are no rows to write.")
    # Trying a dictionary on floats that never repeat would take most of the time.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(
        path, first.schema.with_metadata(metadata or {}), compression="zstd", use_dictionary=repeating
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            rows += table.num_rows
    return rows


def storable(roles: Roles | Mapping[str, Any]) -> dict[str, Any]:
    """The roles that are set, as they will be read back."""
    given = roles if isinstance(roles, Roles) else Roles().updated(**roles)
    values = {name: value for name, value in given.stated().items() if name in _STORABLE}
    values |= {"logging": str(values["logging"])} if isinstance(getattr(given.logging, "scorer", None), str) else {}
    values = {
        name: value for name, value in values.items() if name not in ("logging", "items") or _STORABLE[name](value)
    }
    if "items" in values and not values["items"].startswith("example:"):
        values["items"] = str(Path(values["items"]).expanduser().absolute())
    plain = json.dumps(values, default=lambda value: value.item() if hasattr(value, "item") else str(value))
    return _checked(json.loads(plain), "The log")


def stored_roles(records: Mapping[bytes | None, str]) -> dict[str, Any]:
    """The roles that a log's files agree on, given each distinct record with a file that holds it."""
    stored = [(_parsed(record, path), path) for record, path in records.items() if record is not None]
    for roles, path in stored[1:]:
        first, first_path = stored[0]
        if differing := [name for name in _STORABLE if roles.get(name) != first.get(name)]:
            name = differing[0]
            raise InputError(
                f"{first_path} and {path} store different roles: {name} is {first.get(name)!r} in one and "
                f"{roles.get(name)!r} in the other. Convert the originals together, or with the same options."
            )
    return stored[0][0] if stored else {}


def stored_numbers(records: Iterable[bytes | None]) -> dict[str, str]:
    """The columns of text that spell numbers, with their decimal marks. The records must have passed `stored_roles`."""
    found = (json.loads(record).get("numbers") for record in records if record)
    return {name: mark for each in found if isinstance(each, dict) for name, mark in each.items() if mark in (".", ",")}


def _parsed(record: bytes, path: str) -> dict[str, Any]:
    try:
        content = json.loads(record)
    except (ValueError, RecursionError):
        content = None
    version = content.get("version") if isinstance(content, dict) else None
    if type(version) is int and version > VERSION:
        raise InputError(f"{path} is in log format {version}, and this offbandit reads up to {VERSION}. Upgrade it.")
    if type(version) is not int or version < 1 or not isinstance(content.get("roles"), dict):
        raise InputError(f"The roles stored in {path} are damaged. Convert the original log again.")
    return _checked(content["roles"], path)


def _checked(roles: dict[str, Any], holder: str) -> dict[str, Any]:
    if wrong := [name for name, value in roles.items() if not (name in _STORABLE and _STORABLE[name](value))]:
        raise InputError(
            f"{holder} has roles that a file may not store: {listing(wrong)}. Convert the original log again."
        )
    return {name: tuple(value) if isinstance(value, list) else value for name, value in roles.items()}
