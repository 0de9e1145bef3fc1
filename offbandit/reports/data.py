"""Results for programs: a frame, JSON and CSV."""

import csv
import io
import json
import math
from dataclasses import asdict
from typing import Any

import polars as pl

from offbandit.findings import Findings, Record
from offbandit.reports.wording import printable

_TEXT_FIELDS = ("segment", "verdict", "likely", "unseen_policy", "comparator")
_EMPTY_TYPES = dict.fromkeys(_TEXT_FIELDS, pl.String) | {"contender": pl.Boolean}
_FORMULA_STARTS = ("=", "+", "-", "@")


def frame(records: list[Record]) -> pl.DataFrame:
    """The records as a frame. A column with no values still gets the type that it would have."""
    table = pl.DataFrame(plain_values(records), infer_schema_length=None, strict=False)
    empty = [name for name, dtype in table.schema.items() if dtype == pl.Null]
    return table.cast({name: _EMPTY_TYPES.get(name, pl.Float64) for name in empty})


def as_json(findings: Findings) -> str:
    """One JSON object with the facts, the warnings, the results and each further table.

    A fact that has a table's name, as `curve` does, gets "_summary" after it.
    """
    facts = {f"{key}_summary" if key in findings.details else key: fact for key, fact in findings.facts.items()}
    head = {"command": findings.command, "rows": findings.rows} | facts
    body = {"warnings": [asdict(notice) for notice in findings.warnings], "results": findings.results}
    return json.dumps(plain_values(head | body | findings.details), indent=2, default=str)


def as_csv(records: list[Record]) -> str:
    """The records as CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in records for key in record)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in record.items()} for record in plain_values(records))
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + printable(value)
    return str(value).lower() if isinstance(value, bool) else value


def plain_values(value: Any) -> Any:
    """Plain Python values, with null for what is not a finite number."""
    if isinstance(value, dict):
        return {key: plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_values(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
