"""The reports of `replay` and `simulate`."""

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import evaluation, online
from offbandit.reports.html import charts
from offbandit.reports.html.page import Figure, Page, PageTable, Section
from offbandit.reports.wording import decimals, number, span

_MAX_REPLAY_CURVES = 6  # the reference policies take two more lines
_MAX_CURVES = 8  # the number of colours


def replay_page(findings: Findings) -> Page:
    """The ranking and the learning curves."""
    facts, records = findings.facts, findings.results
    metric, places = next(iter(facts["metrics"])), decimals(*((record["low"], record["high"]) for record in records))
    axis, figures = f"{metric} per round; {evaluation.direction(findings, metric)}", []
    if known := [record for record in records if record["value"] is not None]:
        rows = [{"label": r["algorithm"]} | {key: r[key] for key in ("value", "low", "high", "verdict")} for r in known]
        logged = next((record["value"] for record in known if record["algorithm"] == "logged"), None)
        caption = "The line marks the logging policy, and verdicts are against it." if logged is not None else ""
        figures.append(
            Figure(f"Over {counted(facts['horizon'], 'round')}", charts.intervals(rows, axis, mark=logged), caption)
        )
    curves = [
        {"series": record["algorithm"], "x": point["round"], "value": point["value"]}
        for record in [record for record in records if record["role"] != "reference"][:_MAX_REPLAY_CURVES]
        for point in findings.details["curves"]
        if point["algorithm"] == record["algorithm"]
    ]
    if curves:
        ends = min(point["x"] for point in curves), max(point["x"] for point in curves)
        levels = [record for record in known if record["role"] == "reference"]
        curves += [{"series": record["algorithm"], "x": x, "value": record["value"]} for record in levels for x in ends]
        figures.append(Figure("Learning curves", charts.lines(curves, "round", f"mean {metric} so far")))
    table = PageTable.of(
        {
            "algorithm": record["algorithm"],
            ">value": number(record["value"], places),
            ">interval": span(record["low"], record["high"], places),
            **online.parts_of_net(findings, record),
            ">lift interval": span(record["lift_low"], record["lift_high"], places, signed=True),
            "verdict": record["verdict"] or "",
            ">shortfall": number(record["shortfall"], places),
            "settings": record["tuning"] or "",
        }
        for record in records
    )
    subject = f"{facts['log']}, {counted(findings.rows, 'row')}"
    sections = [Section("Ranking", figures=figures, tables=[table]), _sweeps(findings, "value", axis)]
    return Page(subject, online.replay_sentences(findings), sections, online.replay_note(findings))


def _sweeps(findings: Findings, field: str, axis: str) -> Section:
    """A chart of the result against each setting that was swept, with a line for each level of the others."""
    lines: dict[tuple[str, str], list[Record]] = {}
    for point in sorted(findings.details["sweeps"], key=lambda point: point["level"]):
        if point[field] is not None:
            row = {"series": point["others"] or point["sweep"], "x": f"{point['level']:g}", "value": point[field]}
            lines.setdefault((point["sweep"], point["setting"]), []).append(
                row | {e: point[e] for e in ("low", "high")}
            )
    figures = [
        Figure(sweep, charts.lines(rows, setting, axis, ordinal=True)) for (sweep, setting), rows in lines.items()
    ]
    return Section("Settings", figures=figures)


def simulate_page(findings: Findings) -> Page:
    """Each algorithm's regret, and its bound."""
    facts, ranked = findings.facts, online.least_regret_first(findings)

    def curve(record: Record) -> list[Record]:
        return [point for point in findings.details["curves"] if point["algorithm"] == record["algorithm"]]

    def regret(record: Record) -> list[Record]:
        return [
            {"series": p["algorithm"], "x": p["round"], "value": p["regret"], "low": p["low"], "high": p["high"]}
            for p in curve(record)
        ]

    def against_bound(record: Record) -> Figure:
        bound = [{"series": "bound", "x": point["round"], "value": point["bound"]} for point in curve(record)]
        return Figure(record["algorithm"], charts.lines(regret(record) + bound, "round", "regret"))

    rows = [{"label": r["algorithm"], "value": r["regret"], "low": r["low"], "high": r["high"]} for r in ranked]
    curves = [point for record in ranked[:_MAX_CURVES] for point in regret(record)]
    figures = [
        Figure(
            f"After {counted(facts['rounds'], 'round')}", charts.intervals(rows, "regret; lower is better", mark=None)
        ),
        Figure("Regret so far", charts.lines(curves, "round", "regret")),
    ]
    table = PageTable.of(
        {
            "algorithm": record["algorithm"],
            ">regret": number(record["regret"], 1),
            ">interval": span(record["low"], record["high"], 1),
            ">bound": number(record["bound"], 0),
            "settings": record["tuning"] or "",
        }
        for record in ranked
    )
    bounded = [record for record in ranked if record["bound"] is not None][:_MAX_CURVES]
    sections = [
        Section("Regret", figures=figures, tables=[table]),
        _sweeps(findings, "regret", "regret; lower is better"),
        Section("Against the bounds", figures=list(map(against_bound, bounded))),
    ]
    return Page(
        online.simulation_subject(findings),
        online.simulation_sentences(findings),
        sections,
        online.simulation_note(findings),
    )
