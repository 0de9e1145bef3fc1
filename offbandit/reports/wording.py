"""Numbers and labels as people read them."""

import math
import unicodedata

from offbandit.errors import counted
from offbandit.findings import Record

_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: object, keep: str = "") -> str:
    """Control characters spelled out, so that a label cannot move the cursor or change a terminal's state."""
    text = str(text)
    if text.isprintable():
        return text
    unsafe = (c not in keep and (unicodedata.category(c) in _UNSAFE or c in _REORDERING) for c in text)
    return "".join(repr(c)[1:-1] if bad else c for c, bad in zip(text, unsafe, strict=True))


def decimals(*spans: tuple[float | None, float | None]) -> int:
    """Enough to show two digits of the narrowest interval."""
    widths = [high - low for low, high in spans if low is not None and high is not None and low < high < math.inf]
    return min(max(1 - math.floor(math.log10(min(widths))), 0), 12) if widths else 4


def number(value: float | None, places: int, signed: bool = False) -> str:
    """A number to so many decimals, or a dash for None."""
    if value is None:
        return "–"
    sign = "+" if signed else ""
    return f"{value:{sign}.3g}" if abs(value) >= 1e12 else f"{value:{sign}z,.{places}f}"


def span(low: float | None, high: float | None, places: int, signed: bool = False) -> str:
    """An interval as "low to high", or a dash if an end is unknown."""
    if low is None or high is None:
        return "–"
    return " to ".join(number(end, _showing_sign(end, places) if signed else places, signed) for end in (low, high))


def percent(share: float) -> str:
    """A share as a percentage, with no needless decimals."""
    return f"{100 * share:.6g}%"


def _showing_sign(value: float, places: int) -> int:
    """The side of 0 on which a lift's interval ends is the verdict, so rounding must not hide it."""
    return next((more for more in range(places, places + 4) if round(value, more)), places)


def action_count(facts: Record) -> str:
    """How many actions the log has; of a large catalogue, how many a row offers."""
    if facts.get("large_catalogue"):
        return f"up to {counted(facts['actions'], 'candidate')} in a row"
    return counted(facts["actions"], "action")


def net_formula(net: Record) -> str:
    """What a net is made of, as in "40 × buy − cost"."""
    value = net["value"] if isinstance(net["value"], str) else f"{net['value']:g}"
    return f"{'' if net['value'] == 1 else f'{value} × '}{net['gross']} {'+' if net['sign'] > 0 else '−'} {net['cost']}"
