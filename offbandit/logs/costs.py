"""What a reward is worth and what an action costs, and the metrics that follow from them.

With the reward r, its value v(x) and the cost c(a, x), the net is v r − c. Where the outcome is itself a cost, the net
is the total v r + c. Both v and c are known before the action, for every action, so only r needs importance weights.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from offbandit.arrays import Floats
from offbandit.errors import InputError, listing
from offbandit.logs.actions import UNKNOWN, Actions
from offbandit.logs.columns import find_column, numbers, prefixed_columns
from offbandit.logs.roles import LARGEST_NUMBER, Roles, unique

# Keys of a batch's metrics and a survey's extents that no result shows. The NUL keeps them from being a column's name.
WORTH, VALUES, COSTS = "\0value × reward", "\0values", "\0costs"

_PREFIXED = "columns:"
_ENTRY = re.compile(r"\s*(.+?)\s*=([^=,]*)(?:,|$)")


@dataclass(frozen=True)
class Costs:
    """The value of one unit of reward, and each action's cost. An action that is not named costs 0.

    >>> Costs(40.0, {"mail": 0.15}).table(pl.DataFrame(), Actions(("mail", "none"))).tolist()
    [[0.15, 0.0]]
    """

    value: float | str = 1.0  # a number, or a column
    fixed: dict[str, float] = field(default_factory=dict)  # by action label
    by_row: dict[str, str] = field(default_factory=dict)  # the column of each action's cost, by its label

    @classmethod
    def of(cls, roles: Roles, columns: Sequence[str]) -> "Costs":
        """From resolved roles."""
        value, spec = 1.0 if roles.reward_value is None else roles.reward_value, roles.action_cost
        if spec is None or not spec.startswith(_PREFIXED):
            return cls(value, {} if spec is None else _fixed(spec))
        late = roles.after_action(columns) | {value}
        known = [column for column in columns if column not in late]
        return cls(value, by_row=prefixed_columns(spec.removeprefix(_PREFIXED), known, f"`action_cost={spec!r}`"))

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that `values` and `table` read."""
        return unique([self.value if isinstance(self.value, str) else None, *self.by_row.values()])

    @property
    def labels(self) -> list[str]:
        """Of the actions that are given a cost."""
        return [*self.fixed, *self.by_row]

    def values(self, frame: pl.DataFrame) -> Floats:
        """The value of a unit of reward: (n,), or (1,) if it is the same in every row."""
        return _cells(frame, self.value, "`reward_value`") if isinstance(self.value, str) else np.array([self.value])

    def table(self, frame: pl.DataFrame, actions: Actions) -> Floats:
        """Each action's cost: (n, K), or (1, K) if it is the same in every row."""
        table = np.zeros((frame.height if self.by_row else 1, len(actions)))
        by_row = {label: _cells(frame, column, "`action_cost`") for label, column in self.by_row.items()}
        costs: dict[str, Floats | float] = {**self.fixed, **by_row}
        for label, cost in costs.items():
            if (code := actions.code(label)) != UNKNOWN:  # a batch of a survey knows only some of the actions
                table[:, code] = cost
        return table

    def stated(self, frame: pl.DataFrame) -> Floats:
        """All the costs that are given, in no order."""
        by_row = (numbers(frame[column]) for column in self.by_row.values())
        return np.concatenate([list(self.fixed.values()), *by_row])

    def check_labels(self, actions: Actions) -> None:
        """Refuse a name that is no action of the log. Were it a typo, the action that was meant would cost 0."""
        actions.require_fixed("`action_cost`" if self.labels else "`reward_value`")
        seen: dict[int, str] = {}
        for label in self.labels:
            named = (
                f"reads the column {self.by_row[label]!r}, but {label!r}" if self.by_row else f"names {label!r}, which"
            )
            if (code := actions.code(label)) == UNKNOWN:
                raise InputError(
                    f"`action_cost` {named} is no action of this log. The actions are: {listing(actions.labels, 30)}. "
                    "Correct the name, or list it in `actions` if it was possible and never taken."
                )
            if seen.setdefault(code, label) != label:
                raise InputError(f"`action_cost` names one action twice, as {seen[code]!r} and {label!r}. Keep one.")


@dataclass(frozen=True)
class Pricing:
    """How a log's own outcome becomes the three metrics that results show, and the name of each."""

    costs: Costs
    net: str
    gross: str
    cost: str
    sign: int  # of the action's cost in the net: −1, or 1 where the outcome is itself a cost

    @classmethod
    def of(cls, roles: Roles, columns: Sequence[str]) -> "Pricing | None":
        """None if the roles state neither a value nor a cost."""
        if roles.reward_value is None and roles.action_cost is None:
            return None
        net, cost = _free_name("net", "net_value", columns), _free_name("cost", "action_cost", columns)
        return cls(Costs.of(roles, columns), net, roles.outcome, cost, 1 if roles.cost else -1)

    def metrics(self, gross: Floats, value: Floats, cost: Floats) -> dict[str, Floats]:
        """From arrays that broadcast to the shape of `gross`."""
        worth, cost = value * gross, np.broadcast_to(cost, gross.shape)
        return {self.net: worth + self.sign * cost, self.gross: gross, self.cost: cost, WORTH: worth}


def _free_name(name: str, other: str, columns: Sequence[str]) -> str:
    """A name that no column has, in any letter case, so that `metric` and `require` cannot mean two things."""
    taken = {column.strip().casefold() for column in columns}
    name = other if name in taken else name
    while name in taken:
        name += "_"
    return name


def _fixed(spec: str) -> dict[str, float]:
    if _ENTRY.sub("", spec).strip() or not spec.strip():
        raise InputError(
            f"Cannot read `action_cost={spec!r}`. Write each action with its cost, as in mail=0.15,call=2; or "
            "columns:PREFIX, for a column with each action's cost."
        )
    costs: dict[str, float] = {}
    for label, given in _ENTRY.findall(spec):
        cost = float(numbers(pl.Series([given]))[0])
        if not abs(cost) <= LARGEST_NUMBER:
            raise InputError(f"`action_cost` gives {label!r} the cost {given!r}. Give a finite number, such as 0.15.")
        if label in costs:
            raise InputError(f"`action_cost` names {label!r} twice. Keep one.")
        costs[label] = cost
    return costs


def _cells(frame: pl.DataFrame, name: str, role: str) -> Floats:
    if (column := find_column(name, frame.columns)) is None:
        raise InputError(f"{role} reads the column {name!r}, which this table lacks. Add or rename it.")
    values = numbers(frame[column])
    if len(wrong := np.flatnonzero(~(np.abs(values) <= LARGEST_NUMBER))):
        cell = frame[column][int(wrong[0])]
        shown = "a missing value" if cell is None else repr(cell)
        raise InputError(
            f"Column {column!r} holds {shown}, where {role} needs a finite number in each row. Correct it."
        )
    return values
