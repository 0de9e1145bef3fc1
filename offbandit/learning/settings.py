"""Specs of the form `name` or `name:key=value,key=value`, with `+` inside a list: `ucb1:by=country+device`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from offbandit.errors import InputError, listing


@dataclass(frozen=True)
class Setting:
    read: Callable[[str], Any]  # raises ValueError on what it cannot take
    wanted: str  # completes "It must be ..."
    default: Any = None
    nested: bool = False  # the value is itself a spec


def whole(default: int | None = None, low: int = 0, high: float = math.inf) -> Setting:
    def read(text: str) -> int:
        if not (value := _between(text, low, high)).is_integer():
            raise ValueError
        return int(value)

    return Setting(read, f"a whole number {_span(low, high)}", default)


def real(default: float | None = None, low: float = 0.0, high: float = math.inf) -> Setting:
    return Setting(lambda text: _between(text, low, high), f"a number {_span(low, high)}", default)


def positive(default: float | None = None, high: float = math.inf) -> Setting:
    wanted = "a number above 0" + ("" if high == math.inf else f" and at most {high:g}")
    return Setting(lambda text: _between(text, math.ulp(0), high), wanted, default)


def one_of(default: str | None, *words: str) -> Setting:
    return Setting(lambda text: words[words.index(text)], f"one of {listing(words, 30)}", default)


def text(default: str | None = None) -> Setting:
    return Setting(str, "text", default)


def names() -> Setting:
    """A tuple, by default empty."""

    def read(text: str) -> tuple[str, ...]:
        if not all(parts := [part.strip() for part in text.split("+")]):
            raise ValueError
        return tuple(dict.fromkeys(parts))

    return Setting(read, "names joined by +", ())


def inner_spec(default: str | None = None) -> Setting:
    """A spec, as text. Later keys that the outer name lacks go to it: `greedy:class=tree:depth=1,bins=8`."""
    return Setting(str, "a spec", default, nested=True)


def parse_spec(spec: str, known: Mapping[str, Mapping[str, Setting]], what: str) -> tuple[str, dict[str, Any]]:
    """The name and every one of its settings, defaults included. `what` is the kind of thing named: "algorithm"."""
    name, _, rest = (part.strip() for part in spec.partition(":"))
    if name not in known:
        raise InputError(f"There is no {what} {name!r}. Choose from: {listing(known, 40)}.")
    settings, given = known[name], dict[str, str]()
    for key, value in pairs(rest, spec):
        inner = next((earlier for earlier in given if settings[earlier].nested), None)
        if key in settings and key not in given:
            given[key] = value
        elif inner is not None:
            given[inner] += f"{',' if '=' in given[inner] else ':'}{key}={value}"
        elif key in given:
            raise InputError(f"{spec} sets {key} twice. Keep one.")
        else:
            raise InputError(f"In {spec}, {name} has no setting {key!r}. It takes {listing(settings) or 'none'}.")
    defaults = {key: setting.default for key, setting in settings.items()}
    return name, defaults | {key: _read(settings[key], key, value, spec) for key, value in given.items()}


def pairs(settings: str, spec: str) -> list[tuple[str, str]]:
    """The keys and values of `key=value,key=value`, as text."""
    found = []
    for part in settings.split(",") if settings else ():
        key, _, value = (piece.strip() for piece in part.partition("="))
        if not (key and value):
            raise InputError(
                f"In {spec}, {part!r} is not KEY=VALUE. Separate settings with , and a list's items with +."
            )
        found.append((key, value))
    return found


def _read(setting: Setting, key: str, value: str, spec: str) -> Any:
    try:
        return setting.read(value)
    except ValueError:
        raise InputError(f"In {spec}, {key} is {value!r}. It must be {setting.wanted}.") from None


def _between(text: str, low: float, high: float) -> float:
    if not (math.isfinite(value := float(text)) and low <= value <= high):
        raise ValueError
    return value


def _span(low: float, high: float) -> str:
    return f"of at least {low:,.15g}" if high == math.inf else f"from {low:,.15g} to {high:,.15g}"
