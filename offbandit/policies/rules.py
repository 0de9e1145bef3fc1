"""Trees and tables as rules that people read, and as a SQL CASE expression."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from offbandit.errors import InputError
from offbandit.findings import Record
from offbandit.logs.actions import Cells
from offbandit.policies.base import Policy
from offbandit.policies.partitions import Branch, Field, Partition, Path, Table, Test, Tree

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*")
_EPOCH = datetime(1970, 1, 1)


class Writer:
    """Conditions for people, who get lower case and bare names, or for a database."""

    def __init__(self, sql: bool) -> None:
        self.sql = sql

    def test(self, test: Test, passes: bool = True) -> str:
        field, name = test.field, self.name(test.field)
        feature, null = field.feature, f"{name} {self.words('is null')}"
        if test.value is None and feature.kind == "category":
            levels = ", ".join(self.level(field, level) for level in feature.levels)
            known = f"{name} {self.words('not in' if passes else 'in')} ({levels})"
            return f"({known} {self.words('or')} {null})" if passes else known
        if test.value is None:
            return null if passes else f"{name} {self.words('is not null')}"
        if feature.kind == "category":
            condition = f"{name} {'=' if passes else '!='} {self.level(field, feature.levels[int(test.value)])}"
        elif field.holds == "boolean":
            condition = f"{name} = {self.words('false' if passes else 'true')}"
        else:
            condition = f"{name} {'<=' if passes else '>'} {self.number(field, test.value)}"
        return f"({condition} {self.words('or')} {null})" if feature.gaps and test.missing == passes else condition

    def cell(self, table: Table, cell: int) -> str:
        def equals(field: Field, text: str | None) -> str:
            if text is None:
                return f"{self.name(field)} {self.words('is null')}"
            named = field.feature.kind == "category"
            return f"{self.name(field)} = {self.level(field, text) if named else self.number(field, float(text))}"

        conditions = (equals(field, values[cell]) for field, values in zip(table.fields, table.cells, strict=True))
        return f" {self.words('and')} ".join(conditions)

    def name(self, field: Field) -> str:
        def quoted(name: str) -> str:
            return name if not self.sql and _PLAIN_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'

        steps = (f".{quoted(step)}" if isinstance(step, str) else f"[{step + self.sql}]" for step in field.feature.path)
        return quoted(field.feature.column) + "".join(steps)

    def level(self, field: Field, text: str) -> str:
        if field.holds == "boolean" and text in ("true", "false"):
            return self.words(text)
        return text if field.holds == "number" and re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", text) else literal(text)

    def number(self, field: Field, value: float) -> str:
        if field.holds == "boolean":
            return self.words("true" if value else "false")
        if field.holds == "date" and -6e10 < value < 2.5e11:
            return literal((_EPOCH + timedelta(seconds=value)).isoformat(" ").removesuffix(" 00:00:00"))
        if field.holds == "duration" and self.sql:
            raise InputError(f"Databases spell times like {field.feature.name!r} differently. Make it a number first.")
        return literal(value) + (" s" if field.holds == "duration" else "")

    def words(self, words: str) -> str:
        return words.upper() if self.sql else words


def literal(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return repr(value).removesuffix(".0")
    return "'" + str(value).replace("'", "''") + "'"


def rule(policy: Partition, leaf: int) -> str:
    writer = Writer(sql=False)
    if isinstance(policy, Table):
        return writer.cell(policy, leaf) if leaf < len(policy.plays) - 1 else "any other"
    assert isinstance(policy, Tree)
    return " and ".join(writer.test(*step) for step in _telling(policy.paths[leaf])) or "always"


def _telling(path: Path) -> Iterator[tuple[Test, bool]]:
    """Without a bound on a number that a later one tightens."""
    for place, (test, passes) in enumerate(path):
        is_plain = test.field.feature.kind != "category" and not test.field.feature.gaps
        if not (is_plain and any((later.field, side) == (test.field, passes) for later, side in path[place + 1 :])):
            yield test, passes


def played(policy: Partition, leaf: int) -> Any:
    return policy.actions.labels[policy.plays[leaf]]


def nodes(tree: Tree) -> list[Record]:
    """For drawing: each node after its parent, with a test or else a leaf's number and action."""
    records: list[Record] = []

    def add(node: Branch | int, parent: int | None, branch: str | None) -> None:
        record = {"node": (number := len(records)), "parent": parent, "branch": branch}
        if isinstance(node, int):
            records.append(record | {"test": None, "action": played(tree, node), "leaf": node})
        else:
            records.append(record | {"test": Writer(sql=False).test(node.test), "action": None, "leaf": None})
            add(node.yes, number, "yes")
            add(node.no, number, "no")

    add(tree.root, None, None)
    return records


def as_sql(policy: Policy) -> str:
    """A test of NULL is not true, so CASE sends it where the tree does."""
    if not isinstance(policy, Partition):
        raise InputError("Only a constant, a tree or a table can be written as SQL. Learn one with --class tree.")
    if policy.logged is not None:
        raise InputError("SQL cannot say what this policy plays when its pick is not on offer. Deploy it with predict.")
    writer = Writer(sql=True)

    def action(leaf: int) -> str:
        label = played(policy, leaf)
        return repr(label) if isinstance(policy.actions, Cells) else literal(label)

    def case(whens: list[tuple[str, str]], otherwise: str, indent: str) -> str:
        lines = [f"{indent}  WHEN {condition} THEN {then}\n" for condition, then in whens]
        return f"CASE\n{''.join(lines)}{indent}  ELSE {otherwise}\n{indent}END" if whens else otherwise

    def subtree(node: Branch | int, indent: str) -> str:
        whens = []
        while isinstance(node, Branch):
            whens.append((writer.test(node.test), subtree(node.yes, indent + "  ")))
            node = node.no
        return case(whens, action(node), indent)

    if isinstance(policy, Tree):
        return subtree(policy.root, "")
    assert isinstance(policy, Table)
    others = [cell for cell, code in enumerate(policy.plays) if code != policy.plays[-1]]
    return case([(writer.cell(policy, cell), action(cell)) for cell in others], action(-1), "")
