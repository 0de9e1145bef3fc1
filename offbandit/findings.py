"""What a command found, as plain data that the reports draw from."""

from dataclasses import dataclass, field
from typing import Any

Record = dict[str, Any]


@dataclass(frozen=True)
class Notice:
    """A warning: a stable code for scripts, and a sentence for people."""

    code: str
    message: str


@dataclass(frozen=True)
class Findings:
    command: str
    rows: int
    results: list[Record]
    warnings: list[Notice] = field(default_factory=list)
    facts: Record = field(default_factory=dict)  # about the whole call; top-level keys of the JSON
    details: dict[str, list[Record]] = field(default_factory=dict)  # further flat tables, such as curves
