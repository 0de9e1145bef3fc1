"""`replay` in a terminal: the ranking with small learning curves, then the outcome in words."""

from collections.abc import Iterator

from rich.console import RenderableType

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import decision, lifts, replayed
from offbandit.reports.terminal.curves import sparklines
from offbandit.reports.terminal.drawing import VERDICT_STYLES, conclusion, fitted, plain
from offbandit.reports.wording import decimals, number, span


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts, metric = findings.facts, next(iter(findings.facts["metrics"]))
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {counted(facts['actions'], 'action')}", "dim")
    yield ""
    yield plain(f"Mean {metric} over {counted(facts['horizon'], 'round')}, {lifts.direction(findings, metric)}", "bold")
    places = decimals(*((record["low"], record["high"]) for record in findings.results))
    curves = sparklines(findings, "value", shared_axis=True)
    rows = [_cells(record, places, curves) for record in findings.results]
    styles = [VERDICT_STYLES.get(record["verdict"], "") for record in findings.results]
    yield fitted(rows, width, (">lift interval", ">lift", "learning"), {"against logged": styles})
    yield from conclusion(replayed.sentences(findings), replayed.note(findings), decision.features_note(findings))


def _cells(record: Record, places: int, curves: dict[str, str]) -> dict[str, str]:
    aside = record["role"] if record["role"] == "full information" else record["policy"]
    return {
        "algorithm": record["algorithm"] + (f" ({aside})" if aside else ""),
        ">value": number(record["value"], places),
        ">interval": span(record["low"], record["high"], places),
        "learning": curves.get(record["algorithm"], ""),
        ">lift": "" if record["lift"] is None else number(record["lift"], places, signed=True),
        ">lift interval": span(record["lift_low"], record["lift_high"], places, True) if record["verdict"] else "",
        "against logged": record["verdict"] or "",
    }
