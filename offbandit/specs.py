"""The parser of specs: `name`, or `name:key=value,key=value`.

Estimators, policy classes, online algorithms and environments are all named this way. Each declares its settings as a
mapping from a key to a `Setting`, made by one of the functions below, and `parse_spec` converts and validates them.

>>> known = {"tree": {"depth": whole(2, 1, 4), "by": names()}}
>>> parse_spec("tree:by=country+device", known, "policy class")
('tree', {'depth': 2, 'by': ('country', 'device')})
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from offbandit.errors import InputError, listing


@dataclass(frozen=True)
class Setting:
    """How one value of a spec is read.

    Attributes:
        read: Converts the text, and raises ValueError if it is not a valid value.
        wanted: Describes the valid values, completing the sentence "It must be ...".
        default: The value when the spec does not give one.
        nested: Whether the value is itself a spec (see `inner_spec`).
        aliases: Other keys that mean this setting. The empty key stands for a value given with no key.
    """

    read: Callable[[str], Any]
    wanted: str
    default: Any = None
    nested: bool = False
    aliases: tuple[str, ...] = ()

    def or_word(self, word: str, value: Any) -> "Setting":
        """The same setting, which also takes one word that stands for this value."""
        read = self.read
        return replace(
            self, read=lambda text: value if text == word else read(text), wanted=f"{self.wanted}, or {word}"
        )

    def also(self, *aliases: str, bare: bool = False) -> "Setting":
        """The same setting under further keys. With `bare`, its key may be left out.

        >>> known = {"clipped": {"lambda": positive().also("λ", bare=True)}}
        >>> [parse_spec(spec, known, "estimator")[1] for spec in ("clipped:lambda=10", "clipped:λ=10", "clipped:10")]
        [{'lambda': 10.0}, {'lambda': 10.0}, {'lambda': 10.0}]
        """
        return replace(self, aliases=self.aliases + aliases + (("",) if bare else ()))


def whole(default: int | None = None, low: int = 0, high: float = math.inf) -> Setting:
    """An integer from `low` to `high`. It may be written as 1e6."""

    def read(text: str) -> int:
        if not (value := _between(text, low, high)).is_integer():
            raise ValueError
        return int(value)

    return Setting(read, f"a whole number {_span(low, high)}", default)


def real(default: float | None = None, low: float = 0.0, high: float = math.inf) -> Setting:
    """A finite number from `low` to `high`."""
    return Setting(lambda text: _between(text, low, high), f"a number {_span(low, high)}", default)


def positive(default: float | None = None, high: float = math.inf, *, allow_inf: bool = False) -> Setting:
    """A number above 0 and at most `high`. It must be finite unless `allow_inf`, as for a limit that may be absent."""

    def read(text: str) -> float:
        return math.inf if allow_inf and float(text) == math.inf else _between(text, math.ulp(0), high)

    return Setting(read, "a number above 0" + ("" if high == math.inf else f" and at most {high:g}"), default)


def one_of(default: str | None, *words: str) -> Setting:
    """One of the given words."""
    return Setting(lambda text: words[words.index(text)], f"one of {listing(words, 30)}", default)


def text(default: str | None = None) -> Setting:
    """Any text without a comma."""
    return Setting(str, "text", default)


def names() -> Setting:
    """Names joined by +, read as a tuple without repeats. The default is the empty tuple."""

    def read(text: str) -> tuple[str, ...]:
        if not all(parts := [part.strip() for part in text.split("+")]):
            raise ValueError
        return tuple(dict.fromkeys(parts))

    return Setting(read, "names joined by +", ())


def inner_spec(default: str | None = None) -> Setting:
    """Another spec, kept as text. It also takes the later keys that the outer name does not know.

    >>> parse_spec("greedy:class=tree:depth=1,bins=8", {"greedy": {"class": inner_spec()}}, "algorithm")
    ('greedy', {'class': 'tree:depth=1,bins=8'})
    """
    return Setting(str, "a spec", default, nested=True)


def parse_spec(
    spec: str, known: Mapping[str, Mapping[str, Setting]], what: str, *, ignore_case: bool = False
) -> tuple[str, dict[str, Any]]:
    """Read a spec.

    Args:
        spec: The text, such as "tree:depth=3".
        known: For each valid name, its settings by key.
        what: The kind of thing that is named, for messages, such as "algorithm".
        ignore_case: Whether the name may have capitals. The names in `known` must then be in lower case.

    Returns:
        The name, and the value of every one of its settings, defaults included.

    Raises:
        InputError: If the name or a key is unknown, a key is repeated, or a value is not valid.
    """
    typed, _, rest = (part.strip() for part in spec.partition(":"))
    name = typed.lower() if ignore_case else typed
    if name not in known:
        raise InputError(f"There is no {what} {typed!r}. Choose from: {listing(known, 40)}.")
    settings, given = known[name], dict[str, str]()
    keys = {alias: key for key, setting in settings.items() for alias in setting.aliases}
    for typed_key, value in pairs(rest, spec, bare="" in keys):
        key = keys.get(typed_key, typed_key)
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


def pairs(settings: str, spec: str, *, bare: bool = False) -> list[tuple[str, str]]:
    """Split `key=value,key=value` into keys and values, as text. `spec` is the whole spec, for messages.

    With `bare`, a value may stand alone, and gets the empty key.
    """
    found = []
    for part in settings.split(",") if settings else ():
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if bare and key and not equals:
            found.append(("", key))
        elif key and value:
            found.append((key, value))
        else:
            raise InputError(
                f"In {spec}, {part!r} is not KEY=VALUE. Separate settings with , and a list's items with +."
            )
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
