"""The order in which rows are treated as the budget grows, and how the option `curve` names one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from offbandit.arrays import Bools, Floats
from offbandit.errors import InputError, listing
from offbandit.logs.actions import UNKNOWN
from offbandit.logs.batch import Batch
from offbandit.logs.columns import find_column, numbers
from offbandit.logs.log import Log
from offbandit.logs.roles import LARGEST_NUMBER, unique
from offbandit.policies.base import Constant, Policy
from offbandit.policies.distributions import Deterministic
from offbandit.stats.qini import Steps, hull_steps


class Priority(ABC):
    """Gives the steps of a batch. It may travel to a cluster."""

    control: int
    name: str | None  # as the user gave it

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """Those that `steps` reads."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """Those of them that must be shown not to depend on the action."""
        return self.columns

    @abstractmethod
    def steps(self, batch: Batch, costs: Floats, allowed: Bools) -> Steps:
        """`costs` are those over the control's, and `allowed` marks what a row may play. Each is (n, K) or (1, K)."""


@dataclass(frozen=True)
class ByGain(Priority):
    """argmax τ − λ c, from each action's estimated gain τ."""

    gains: Callable[[Batch], Floats]
    control: int
    read: tuple[str, ...]
    name: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.read

    def steps(self, batch: Batch, costs: Floats, allowed: Bools) -> Steps:
        gains = np.broadcast_to(self.gains(batch), (len(batch), len(batch.actions)))
        if not allowed.all():
            gains = np.where(allowed, gains, -np.inf)
            gains[~allowed.any(axis=1), self.control] = 0.0
        return hull_steps(gains, costs, self.control)


@dataclass(frozen=True)
class ByScore(Priority):
    """The rows with the highest scores are treated first, each with the action that a policy gives it."""

    name: str  # of the column
    control: int
    policy: Policy

    @property
    def columns(self) -> tuple[str, ...]:
        return unique([self.name, *self.policy.columns])

    @property
    def inputs(self) -> tuple[str, ...]:
        return unique([self.name, *self.policy.inputs])

    def steps(self, batch: Batch, costs: Floats, allowed: Bools) -> Steps:
        chosen = self.policy.choose(batch)
        if not isinstance(chosen, Deterministic) or chosen.unseen_actions:
            raise InputError(
                f"`curve={self.name!r}` ranks the rows for the policy's action, so the policy must name one action of "
                "the log in each row. Give one such as constant:ACTION or column:COL."
            )
        is_treated = (chosen.action != self.control) & (chosen.average(allowed) > 0)
        row = np.flatnonzero(is_treated)
        steps = Steps(
            row, np.full(len(row), self.control), chosen.action[row], _scores(batch, self.name, is_treated)[row]
        )
        if len(cheaper := np.flatnonzero(steps.change(costs) < 0)):
            label, control = (batch.actions.labels[code] for code in (steps.target[cheaper[0]], self.control))
            raise InputError(
                f"{label!r} costs less than the control, {control!r}, at row {batch.row[row[cheaper[0]]] + 1:,}, so no "
                "budget limits it. Give the cheaper action as `control`, or give `curve` a gain for each action."
            )
        return steps


def parse_priority(spec: str, log: Log, control: int, policies: list[Policy]) -> Priority:
    """What `curve` names: a column of scores, or else the prefix of a column of gains for each treatment."""
    labels = log.actions.labels
    treatments = [label for code, label in enumerate(labels) if code != control]
    priority: Priority
    if (column := find_column(spec, log.columns)) is None:
        by_code = _gain_columns(spec, log, control)
        priority = ByGain(partial(_gains, by_code), control, tuple(by_code.values()), spec)
    elif len(treatments) == 1 or len(policies) == 1:
        priority = ByScore(column, control, Constant(treatments[0]) if len(treatments) == 1 else policies[0])
    else:
        raise InputError(
            f"`curve={spec!r}` is one score, and the log has several treatments: {listing(treatments, 8)}. Say which "
            f"to give with one policy, such as `policies={f'constant:{treatments[0]}'!r}`; or give `curve` the prefix "
            "of a column of gains for each."
        )
    log.roles.refuse_outcomes(priority.columns, log.columns, "`curve`")
    return priority


def _gain_columns(prefix: str, log: Log, control: int) -> dict[int, str]:
    """By action. The control's column may be left out, and is then 0."""
    actions, start = log.actions, prefix.lower()
    named = ((actions.code(name[len(prefix) :]), name) for name in log.columns if name.lower().startswith(start))
    by_code = {code: name for code, name in named if code != UNKNOWN}
    if not by_code:
        raise InputError(
            f"There is no column {prefix!r}, and none named {prefix!r} + an action. Give `curve` a score or a prefix "
            f"among: {listing(log.roles.candidates(log.columns), 30)}."
        )
    if lacking := [label for code, label in enumerate(actions.labels) if code not in by_code and code != control]:
        raise InputError(
            f"`curve={prefix!r}` needs each treatment's gain, and there is no column {f'{prefix}{lacking[0]}'!r}. Add "
            "it, or rank the rows for one treatment: give its column, and constant:ACTION as the policy."
        )
    return by_code


def _gains(by_code: dict[int, str], batch: Batch) -> Floats:
    gains = np.zeros((len(batch.actions), len(batch)))
    for code, column in by_code.items():
        gains[code] = _scores(batch, column, True if batch.available is None else batch.available[:, code])
    return gains.T


def _scores(batch: Batch, column: str, is_needed: Bools | bool) -> Floats:
    values = numbers(batch.frame[column])
    if (wrong := ~(np.abs(values) <= LARGEST_NUMBER) & is_needed).any():
        raise InputError(
            f"Column {column!r} has no finite number at row {batch.row[wrong.argmax()] + 1:,}, so `curve` cannot rank "
            "that row. Fill it in, or keep the scored rows with `where`."
        )
    return values
