"""`replay` and `simulate` in a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from offbandit.errors import counted
from offbandit.findings import Findings, Record
from offbandit.reports import evaluation, online
from offbandit.reports.terminal.drawing import VERDICT_STYLES, conclusion, fitted, plain, sparkline
from offbandit.reports.wording import action_count, decimals, number, span

_CURVE_CELLS = 12


def render_replay(findings: Findings, width: int) -> Iterator[RenderableType]:
    """The ranking with small learning curves, then the outcome in words."""
    facts, metric = findings.facts, next(iter(findings.facts["metrics"]))
    yield plain(f"{facts['log']}: {counted(findings.rows, 'row')}, {action_count(facts)}", "dim")
    yield ""
    yield plain(
        f"Mean {metric} over {counted(facts['horizon'], 'round')}, {evaluation.direction(findings, metric)}", "bold"
    )
    places = decimals(*((record["low"], record["high"]) for record in findings.results))
    curves = _sparklines(findings, "value", shared_axis=True)
    rows = [_cells(record, places, curves) | online.parts_of_net(findings, record) for record in findings.results]
    styles = [VERDICT_STYLES.get(record["verdict"], "") for record in findings.results]
    yield fitted(rows, width, (">lift interval", ">lift", "learning", ">shortfall"), {"against logged": styles})
    yield from conclusion(
        online.replay_sentences(findings), online.replay_note(findings), evaluation.features_note(findings)
    )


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
        ">shortfall": "" if record["shortfall"] is None else number(record["shortfall"], places),
    }


def render_simulate(findings: Findings, width: int) -> Iterator[RenderableType]:
    """Each algorithm's regret beside its bound, then the outcome in words."""
    facts, records = findings.facts, online.least_regret_first(findings)
    yield plain(online.simulation_subject(findings), "dim")
    yield ""
    yield plain(f"Regret after {counted(facts['rounds'], 'round')}, against class {facts['comparator']}", "bold")
    places = min(decimals(*((record["low"], record["high"]) for record in records)), _enough(records[-1]["regret"]))
    curves = _sparklines(findings, "regret", shared_axis=False)
    rows = [
        {
            "algorithm": record["algorithm"],
            ">regret": number(record["regret"], places),
            ">interval": span(record["low"], record["high"], places),
            ">bound": number(record["bound"], places),
            "growth": curves[record["algorithm"]],
            "tuning": record["tuning"] or "",
        }
        for record in records
    ]
    yield fitted(rows, width, ("tuning", "growth"), {"tuning": ["dim"] * len(rows)})
    yield from conclusion(
        online.simulation_sentences(findings), online.simulation_note(findings), evaluation.features_note(findings)
    )


def _enough(largest: float) -> int:
    """The decimals that show four or five digits of it."""
    return decimals((0, abs(largest) / 100))


def _sparklines(findings: Findings, field: str, shared_axis: bool) -> dict[str, str]:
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
