"""Results for a terminal. Each command has a module here with a `render` function."""

import io
from importlib import import_module

from rich.console import Console

from offbandit.findings import Findings
from offbandit.reports.wording import printable

_WIDTH = 132  # where the output is not a terminal


def show(findings: Findings, console: Console | None = None) -> None:
    if console is None:
        console = Console()
        console.width = console.width if console.is_terminal else _WIDTH
    for part in import_module(f"{__name__}.{findings.command}").render(findings, console.width):
        console.print(part)


def warning_lines(findings: Findings) -> list[str]:
    return [f"Warning: {printable(notice.message)}" for notice in findings.warnings]


def as_text(findings: Findings) -> str:
    text = io.StringIO()
    show(findings, Console(file=text, width=_WIDTH, force_jupyter=False, force_terminal=False))
    return "\n".join([text.getvalue().rstrip(), *warning_lines(findings)])
