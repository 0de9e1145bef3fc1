"""Each algorithm's curve as a sparkline."""

from offbandit.findings import Findings
from offbandit.reports.terminal.drawing import sparkline

_CURVE_CELLS = 12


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
