"""A list of numbers in a setting is a sweep: it stands for one algorithm for each of them.

>>> list(named_specs("linucb:alpha=0.1+1e+0,penalty=2"))
['linucb:alpha=0.1,penalty=2', 'linucb:alpha=1e+0,penalty=2']
"""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from offbandit.errors import InputError
from offbandit.findings import Record

MAX_ALGORITHMS = 100

_NUMBER = r"-?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_LIST = re.compile(rf"(?<=[:,]) *(?!by *=)(\w+) *= *({_NUMBER}(?: *\+ *{_NUMBER})+) *(?=,|$)")


def named_specs(specs: Any) -> dict[str, Any]:
    """Specs by name, with sweeps expanded. `specs` is one spec or class, a list of them, or a dict of them by name."""
    named: dict[str, Any] = {}
    for name, spec, _ in _variants(specs):
        if named.setdefault(name, spec) != spec:
            raise InputError("Two algorithms have the same name. Give a dict from names to them.")
    if len(named) > MAX_ALGORITHMS:
        raise InputError(f"There are {len(named):,} algorithms, and the limit is {MAX_ALGORITHMS}.")
    return named


def sweep_points(specs: Any, results: list[Record], fields: tuple[str, ...]) -> list[Record]:
    """For each algorithm of a sweep and each setting that varies: its level, and these fields of its result.

    `others` gives the levels of the other settings that vary.
    """
    by_name = {record["algorithm"]: record for record in results}
    return [
        {"sweep": sweep, "algorithm": name, "setting": key, "level": float(level)}
        | {"others": ",".join(f"{other}={value}" for other, value in levels.items() if other != key)}
        | {field: by_name[name][field] for field in fields}
        for name, _, (sweep, levels) in _variants(specs or [])
        for key, level in levels.items()
    ]


def name_of(spec: Any) -> str:
    """What an algorithm is called in results, unless the user names it."""
    return spec if isinstance(spec, str) else getattr(getattr(spec, "func", spec), "__name__", type(spec).__name__)


def _variants(specs: Any) -> list[tuple[str, Any, tuple[str, dict[str, str]]]]:
    """Each algorithm's name and spec, with the name of its sweep and the levels that it takes there."""
    listed = specs if isinstance(specs, list | tuple) else [specs]
    given = specs.items() if isinstance(specs, Mapping) else [(name_of(spec), spec) for spec in listed]
    found = []
    for label, whole in given:
        for spec, levels in _combinations(whole) if isinstance(whole, str) else [(whole, {})]:
            suffix = ",".join(f"{key}={level}" for key, level in levels.items())
            found.append((spec if label == whole else f"{label} {suffix}".strip(), spec, (str(label), levels)))
    return found


def _combinations(spec: str) -> list[tuple[str, dict[str, str]]]:
    """Several lists give every combination. One after `finite:` is left as it is: it gives that class its members."""
    own, finite, members = spec.partition("finite:")
    lists = {key: dict.fromkeys(re.findall(_NUMBER, levels)) for key, levels in _LIST.findall(own)}
    if (count := math.prod(map(len, lists.values()))) > MAX_ALGORITHMS:
        raise InputError(f"{spec} stands for {count:,} algorithms, and the limit is {MAX_ALGORITHMS}. List fewer.")
    choices = [dict(zip(lists, levels, strict=True)) for levels in itertools.product(*lists.values())]
    return [(_with_levels(own, levels) + finite + members, levels) for levels in choices]


def _with_levels(spec: str, levels: dict[str, str]) -> str:
    return _LIST.sub(lambda found: f"{found[1]}={levels[found[1]]}", spec)
