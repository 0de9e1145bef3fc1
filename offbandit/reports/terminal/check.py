"""`check` in a terminal: the roles, each table that has something to say, and the decision."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.console import RenderableType
from rich.table import Table

from offbandit.errors import counted, listing
from offbandit.findings import Findings, Record
from offbandit.reports.terminal.convert import as_options
from offbandit.reports.terminal.drawing import grid, plain

_SHOWN_ACTIONS = 20
_SHOWN_PLACES = 5


def render(findings: Findings, width: int) -> Iterator[RenderableType]:
    facts, details = findings.facts, findings.details
    actions = f", {counted(facts['actions'], 'action')}" if "actions" in facts else ""
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}{actions}", "dim")
    yield plain(f"Roles: {as_options(facts['roles'])}")
    outcome = next(iter(facts.get("metrics", ())), "")
    sections = {
        "Invalid values": _problems(details["problems"], details["invalid"]),
        "Actions" + " in the valid rows" * bool(facts["invalid_rows"]): _actions(findings.results, outcome, facts),
        "Calibration of the propensities": _calibration(details["calibration"]),
        "Columns": _columns(details["columns"]),
        "Over time": _drift(details["drift"], outcome),
    }
    for title, section in sections.items():
        if parts := list(section):
            yield from ("", plain(title, "bold"), *parts)
    yield ""
    yield plain(facts["summary"], "bold green" if facts["usable"] else "bold red")


def _problems(problems: list[Record], invalid: list[Record]) -> Iterator[RenderableType]:
    for problem in problems:
        yield plain(f"Column {problem['column']!r} {problem['cause']} in {counted(problem['count'], 'row')}:", "red")
        same = (cell for cell in invalid if (cell["column"], cell["cause"]) == (problem["column"], problem["cause"]))
        for cell in islice(same, _SHOWN_PLACES):
            yield plain(f"  {cell['place']}" + (f": {cell['value']}" if cell["value"] else ""))
        if problem["count"] > _SHOWN_PLACES:
            yield plain(f"  and {problem['count'] - _SHOWN_PLACES:,} more; --format json gives more places", "dim")
        yield plain(f"  {problem['remedy']}")


def _actions(records: list[Record], outcome: str, facts: Record) -> Iterator[RenderableType]:
    if not records:
        return
    formats = {"action": ("action", ""), "rows": (">rows", ","), "share": (">share", ".1%")}
    formats |= {f"{end}_propensity": (f">{end} p", ".3g") for end in ("least", "mean", "most")}
    formats |= {"mean_weight": (">mean 1/p", ".2f"), "ess": (">effective rows", ",.0f")}
    formats |= {"logged_mean": (f">logged {outcome}", ".4g")}
    shown = records if len(records) <= _SHOWN_ACTIONS else sorted(records, key=lambda record: -record["rows"])
    yield _table(shown[:_SHOWN_ACTIONS], {key: form for key, form in formats.items() if key in records[0]})
    if len(records) > _SHOWN_ACTIONS:
        yield plain(f"The {_SHOWN_ACTIONS} commonest are shown; --format csv gives all.", "dim")
    if "least_propensity" in facts:
        thinnest = min(records, key=lambda record: record["ess"] or 0)
        yield plain(
            f"Overlap: the least propensity is {facts['least_propensity']:.3g}, and the thinnest action, "
            f"{thinnest['action']}, has {counted(round(thinnest['ess'] or 0), 'effective row')}."
        )
        yield plain("Mean 1/p counts other actions' rows as 0. It is near 1 if the propensities are right.", "dim")


def _calibration(records: list[Record]) -> Iterator[RenderableType]:
    formats = {"low": (">p from", "g"), "high": (">to", "g"), "cases": (">cases", ",")}
    if records:
        yield _table(records, formats | {"expected": (">stated", ".1%"), "observed": (">taken", ".1%")})


def _columns(records: list[Record]) -> Iterator[RenderableType]:
    changed = [record["column"] for record in records if record["changed"]]
    if changed:
        yield plain(f"Differ between actions, so they cannot be features: {listing(changed, 20)}", "yellow")
    if alike := [record["column"] for record in records if not record["changed"]]:
        yield plain(f"No difference found: {listing(alike, 20)}")
        yield plain("That is no proof: use as features only columns known before the action.", "dim")


def _drift(records: list[Record], outcome: str) -> Iterator[RenderableType]:
    def drifted(record: Record) -> str:
        return listing([outcome] * record["reward_drifted"] + ["actions"] * record["actions_drifted"])

    formats = {"period": ("period", ""), "rows": (">rows", ","), "mean": (f">mean {outcome}", ".4g")}
    formats |= {"action_shift": (">shift in actions", ".1%"), "drift": ("drift", "")}
    if records:
        yield _table([record | {"drift": drifted(record)} for record in records], formats)


def _table(records: Iterable[Record], formats: dict[str, tuple[str, str]]) -> Table:
    """`formats` gives each key's heading and format."""

    def cells(record: Record) -> Sequence[str]:
        return ["–" if record[key] is None else format(record[key], form) for key, (_, form) in formats.items()]

    table = grid(*(heading for heading, _ in formats.values()))
    for record in records:
        table.add_row(*map(plain, cells(record)))
    return table
