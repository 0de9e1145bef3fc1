"""Trees and tables as rules that people read, and as a SQL CASE expression."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from offbandit.errors import InputError
from offbandit.findings import Record
from offbandit.logs.actions import Cells
from offbandit.policies import sql_conditions
from offbandit.policies.base import Policy
from offbandit.policies.partitions import Branch, Field, LookupTable, PartitionPolicy, Path, Test, Tree
from offbandit.policies.sql_conditions import literal

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*")


def _test(test: Test, passes: bool = True) -> str:
    """A test or its negation, written for people: in lower case, with quotes only where they are needed."""
    field, name = test.field, _name(test.field)
    feature, null = field.feature, f"{name} is null"
    if test.value is None and feature.kind == "category":
        levels = ", ".join(_level(field, level) for level in feature.levels)
        return f"({name} not in ({levels}) or {null})" if passes else f"{name} in ({levels})"
    if test.value is None:
        return null if passes else f"{name} is not null"
    if feature.kind == "category":
        condition = f"{name} {'=' if passes else '!='} {_level(field, feature.levels[int(test.value)])}"
    elif field.holds == "boolean":
        condition = f"{name} = {'false' if passes else 'true'}"
    elif feature.kind == "date" and (limit := sql_conditions.first_after(test.value)).microsecond % 1000 == 0:
        condition = f"{name} {'<' if passes else '>='} {_time(field, limit)}"
    else:
        condition = f"{name} {'<=' if passes else '>'} {_number(field, test.value)}"
    return f"({condition} or {null})" if feature.gaps and test.missing == passes else condition


def _equals(field: Field, text: str | None) -> str:
    if text is None:
        return f"{_name(field)} is null"
    as_stored = field.feature.kind == "category" or field.holds in ("integer", "decimal")
    return f"{_name(field)} = {_level(field, text) if as_stored else _number(field, float(text))}"


def _name(field: Field) -> str:
    def spelled(name: str) -> str:
        return name if _PLAIN_NAME.fullmatch(name) else sql_conditions.quoted(name)

    steps = (f".{spelled(step)}" if isinstance(step, str) else f"[{step}]" for step in field.feature.path)
    return spelled(field.feature.column) + "".join(steps)


def _level(field: Field, text: str) -> str:
    is_bare = text in ("true", "false") if field.holds == "boolean" else sql_conditions.is_number(field, text)
    return text if is_bare else literal(text)


def _number(field: Field, value: float) -> str:
    if field.holds == "boolean":
        return "true" if value else "false"
    if field.feature.kind == "date":
        return _time(field, sql_conditions.first_after(value) - sql_conditions.TICK)
    return literal(value) + (" s" if field.holds == "duration" else "")


def _time(field: Field, time: datetime) -> str:
    text = time.isoformat(" ")
    return literal(text + "Z" if field.holds == "zoned" else text.removesuffix(" 00:00:00"))


def rule(policy: PartitionPolicy, leaf: int) -> str:
    """The condition under which a row falls in this leaf, written for people."""
    if isinstance(policy, LookupTable):
        if leaf == len(policy.plays) - 1:
            return "any other"
        return " and ".join(
            _equals(field, cells[leaf]) for field, cells in zip(policy.fields, policy.cells, strict=True)
        )
    assert isinstance(policy, Tree)
    return " and ".join(_test(*step) for step in _without_redundant_bounds(policy.paths[leaf])) or "always"


def _without_redundant_bounds(path: Path) -> Iterator[tuple[Test, bool]]:
    """The path, less any bound on a number that a later test tightens: x <= 5 and x <= 3 is x <= 3."""
    for index, (test, passes) in enumerate(path):
        is_plain = test.field.feature.kind != "category" and not test.field.feature.gaps
        if not (is_plain and any((later.field, side) == (test.field, passes) for later, side in path[index + 1 :])):
            yield test, passes


def played(policy: PartitionPolicy, leaf: int) -> Any:
    """The label of the leaf's action."""
    return policy.actions.labels[policy.plays[leaf]]


def drawn(plays: Sequence[tuple[float, Any]]) -> Any:
    """What a mixture plays, given each member's share and label. A label that all of them play stays as it is.

    >>> drawn([(0.25, "mail"), (0.5, "none"), (0.25, "none")]), drawn([(0.5, 7), (0.5, 7)])
    ('none 75%, mail 25%', 7)
    """
    shares: dict[Any, float] = {}
    for share, label in plays:
        shares[label] = shares.get(label, 0.0) + share
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    return ", ".join(f"{label} {100 * shares[label]:.3g}%" for label in ranked) if len(ranked) > 1 else ranked[0]


def nodes(tree: Tree) -> list[Record]:
    """For drawing: each node after its parent, with a test or else a leaf's number and action."""
    records: list[Record] = []

    def add(node: Branch | int, parent: int | None, branch: str | None) -> None:
        record = {"node": (number := len(records)), "parent": parent, "branch": branch}
        if isinstance(node, int):
            records.append(record | {"test": None, "action": played(tree, node), "leaf": node})
        else:
            records.append(record | {"test": _test(node.test), "action": None, "leaf": None})
            add(node.yes, number, "yes")
            add(node.no, number, "no")

    add(tree.root, None, None)
    return records


def as_sql(policy: Policy) -> str:
    """A tree or table as one CASE expression that gives the action.

    In SQL a comparison with NULL is not true, so a missing value takes the "no" branch unless its test names NULL.
    """
    if not isinstance(policy, PartitionPolicy):
        raise InputError("Only a constant, a tree or a table can be written as SQL. Learn one with `classes='tree'`.")
    if policy.logged is not None:
        raise InputError("SQL cannot say what this policy plays when its pick is not on offer. Deploy it with predict.")

    def action(leaf: int) -> str:
        label = played(policy, leaf)
        return repr(label) if isinstance(policy.actions, Cells) else literal(label)

    def case(whens: list[tuple[str, str]], otherwise: str, indent: str) -> str:
        lines = [f"{indent}  WHEN {condition} THEN {then}\n" for condition, then in whens]
        return f"CASE\n{''.join(lines)}{indent}  ELSE {otherwise}\n{indent}END" if whens else otherwise

    def subtree(node: Branch | int, indent: str) -> str:
        whens = []
        while isinstance(node, Branch):
            whens.append((sql_conditions.passes(node.test), subtree(node.yes, indent + "  ")))
            node = node.no
        return case(whens, action(node), indent)

    if isinstance(policy, Tree):
        return subtree(policy.root, "")
    assert isinstance(policy, LookupTable)
    others = [cell for cell, code in enumerate(policy.plays) if code != policy.plays[-1]]
    return case([(sql_conditions.in_cell(policy, cell), action(cell)) for cell in others], action(-1), "")
