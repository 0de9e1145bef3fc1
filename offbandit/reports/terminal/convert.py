"""`convert` in a terminal: what was written, and the roles that it stores."""

import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.logs.roles import option
from offbandit.reports.terminal.drawing import plain

_SHOWN = 8


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts = findings.facts
    size = f"{counted(findings.rows, 'row')} and {counted(len(findings.results), 'column')}"
    yield plain(f"Wrote {size} to {facts['output']}.", "bold")
    yield plain(f"Stored roles: {as_options(facts['roles'])}")
    yield plain(f"Next: offbandit evaluate {shlex.quote(facts['output'])}", "dim")


def as_options(roles: Record) -> str:
    """Roles as they would be typed. Long lists are cut short."""

    def spelled(role: str, value: Any) -> str:
        if role.endswith("_range"):
            return " ".join(f"{end:g}" for end in value)
        if isinstance(value, tuple):
            rest = f" and {len(value) - _SHOWN:,} more" if len(value) > _SHOWN else ""
            return shlex.quote(",".join(map(str, value[:_SHOWN]))) + rest
        return shlex.quote(str(value))

    return " ".join(
        option(role) + ("" if value is True else f" {spelled(role, value)}") for role, value in roles.items()
    )
