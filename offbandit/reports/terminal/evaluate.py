"""`evaluate` in a terminal: a table for each metric, then the verdict in words."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import decision, lifts
from offbandit.reports.terminal.drawing import VERDICT_STYLES, conclusion, fitted, plain, sparkline, whisker


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts = findings.facts
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {counted(facts['actions'], 'action')}", "dim")
    yield from tables(findings, width)
    if cells := lifts.by_action(findings):
        yield _curve(cells)
    if facts["listing"] and facts["actions"] > decision.SHOWN_CONSTANTS:
        yield plain(f"The best {decision.SHOWN_CONSTANTS} constant actions are shown; --format csv gives all.", "dim")
    gates = [plain(decision.gate_line(gate), "green" if gate["met"] else "red") for gate in findings.details["gates"]]
    sentences: list[str | Text] = [*decision.verdicts(findings), *gates, *decision.next_steps(findings)]
    yield from conclusion(sentences, decision.method_note(findings), decision.features_note(findings))


def tables(findings: Findings, width: int) -> Iterator[RenderableType]:
    records = decision.shown(findings)
    for metric in findings.facts["metrics"]:
        yield ""
        yield plain(f"{metric} per {findings.facts['per']}, {lifts.direction(findings, metric)}", "bold")
        yield _table([record for record in records if record["metric"] == metric], findings.facts["baseline"], width)


def _table(records: list[Record], baseline: str, width: int) -> Table:
    """Within segments the baseline's rows are left out, and in a narrow terminal so are the lesser columns."""
    records = [record for record in records if not (record["segment"] and record["policy"] == baseline)]
    keys, axis = lifts.varying(records), lifts.axis(records)
    rows = lifts.rows(records, baseline, keys)
    for record, row in zip(records, rows, strict=True):
        drawn = record["policy"] != baseline and record["lift_low"] is not None
        row[""] = whisker(record["lift_low"], record["lift"], record["lift_high"], axis, 15) if drawn else ""
    headings = [*keys, ">value", ">interval", ">lift", ">lift interval", "", "verdict", ">eff. rows"]
    styles = ["" if record["policy"] == baseline else VERDICT_STYLES.get(record["verdict"], "") for record in records]
    rows = [{heading: row[heading] for heading in headings} for row in rows]
    return fitted(rows, width, (">eff. rows", ">interval", ">lift", ""), {"": styles, "verdict": styles})


def _curve(cells: list[tuple[float, Record]]) -> RenderableType:
    values = [record["value"] for _, record in cells]
    known = [value for value in values if value is not None]
    low, high = min(known, default=0.0), max(known, default=0.0)
    curve = "".join(" " if value is None else sparkline([value], low, high) for value in values)
    metric, first, last = cells[0][1]["metric"], cells[0][0], cells[-1][0]
    return plain(f"{metric} by action: {first:.4g} {curve} {last:.4g}  (from {low:.3g} to {high:.3g})")
