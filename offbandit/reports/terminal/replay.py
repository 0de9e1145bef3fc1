"""`replay` in a terminal: the ranking with small learning curves, then the outcome in words."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import decision, ranking
from offbandit.reports.terminal.drawing import grid, plain, sparkline
from offbandit.reports.wording import decimals, number, span

_STYLES = {"better": "green", "worse": "red", "inconclusive": "yellow"}
_CURVE_CELLS = 12


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts, (metric, direction) = findings.facts, next(iter(findings.facts["metrics"].items()))
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {counted(facts['actions'], 'action')}", "dim")
    yield ""
    better = "lower" if direction == "min" else "higher"
    yield plain(f"Mean {metric} over {counted(facts['horizon'], 'round')}, {better} is better", "bold")
    places = decimals(*((record["low"], record["high"]) for record in findings.results))
    curves = sparklines(findings, "value", shared_axis=True)
    rows = [_cells(record, places, curves) for record in findings.results]
    styles = [_STYLES.get(record["verdict"], "") for record in findings.results]
    yield fitted(rows, width, (">lift interval", ">lift", "learning"), {"against logged": styles})
    yield from conclusion(ranking.replay_sentences(findings), ranking.replay_note(findings), findings)


def conclusion(sentences: list[str], note: str, findings: Findings) -> Iterator[RenderableType]:
    yield ""
    for place, sentence in enumerate(sentences):
        yield plain(sentence, "" if place else "bold")
    for remark in filter(None, (note, decision.features_note(findings))):
        yield plain(remark, "dim")


def sparklines(findings: Findings, field: str, shared_axis: bool) -> dict[str, str]:
    """Each algorithm's curve. A shared axis leaves out the first, noisiest points; an own one starts at 0."""
    curves: dict[str, list[float]] = {}
    for point in findings.details["curves"]:
        curves.setdefault(point["algorithm"], []).append(point[field])
    curves = {
        name: curve[:: -max(len(curve) // _CURVE_CELLS, 1)][:_CURVE_CELLS][::-1] for name, curve in curves.items()
    }
    settled = [value for curve in curves.values() for value in curve[len(curve) // 6 :]]
    axes = {name: settled if shared_axis else [0, max(settled) / 20, *curve] for name, curve in curves.items()}
    return {name: sparkline(curve, min(axes[name]), max(axes[name])) for name, curve in curves.items()}


def fitted(rows: list[dict[str, str]], width: int, lesser: tuple[str, ...], styles: dict[str, list[str]]) -> Table:
    """A table without its empty columns, and in a narrow terminal without the lesser ones."""
    widths = {heading: max(len(row[heading]) for row in rows) for heading in rows[0]}
    widths = {heading: min(max(size, len(heading)), 34) + 2 for heading, size in widths.items() if size}
    for heading in lesser:
        if sum(widths.values()) > width:
            widths.pop(heading, None)
    table = grid(*widths)
    for column, heading in zip(table.columns, widths, strict=True):
        column.no_wrap = heading not in ("algorithm", "tuning")
    for place, row in enumerate(rows):
        table.add_row(*(plain(row[heading], styles[heading][place] if heading in styles else "") for heading in widths))
    return table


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
