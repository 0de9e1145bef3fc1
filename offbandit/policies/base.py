"""The interface of every policy, and the policies that are a fixed rule or columns of the log.

To add a policy, subclass `Policy` with `choose` and `columns`, and give it a spec in `specs.py`. It may be called from
several threads or pickled for a cluster, so it must not change its state or hold the log.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.actions import UNKNOWN, Cells, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.columns import find_column, numbers
from offbandit.logs.log import Log
from offbandit.logs.rules import Rule
from offbandit.logs.slots import Slots
from offbandit.policies.distributions import (
    ActionDistribution,
    Deterministic,
    LoggedActionProbability,
    Stochastic,
    from_actions,
    from_columns,
    of_own_slot,
)


class Policy(ABC):
    """π(a | x): a distribution over actions for each row's context."""

    weighs_costs = False  # it chooses by the reward's value and the actions' costs that its table states
    is_tied_to_rows = False  # it looks its decisions up by row number, so it means nothing on another table

    @property
    def ranks(self) -> bool:
        """Whether it keeps from showing an item twice on a page by itself."""
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `choose` reads from a batch's frame.

        A policy whose choice differs from row to row must name at least one. Replay takes a policy with none to ignore
        the context, and does not ask it again on each row.
        """
        return ()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it treats as known before the action. Evaluation checks that they are."""
        return self.columns

    @property
    def labels(self) -> tuple[Any, ...]:
        """Every action that it chooses among, if it can say so without a log."""
        return ()

    @property
    def may_be_fitted(self) -> bool:
        """Whether it could have been trained on the log without our knowing."""
        return False

    @abstractmethod
    def choose(self, batch: Batch) -> ActionDistribution:
        """Its distribution over `batch.actions` in each row of the batch."""

    def without_training_rows(self, log: Log) -> tuple[Log, list[Notice]]:
        """The part of the log that it is not known to have been trained on, and any warnings about the log."""
        return log, []


@dataclass(frozen=True)
class Logged(Policy):
    """The policy that wrote the log."""

    logging_columns: tuple[str, ...] = field(default=(), compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.logging_columns

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    def choose(self, batch: Batch) -> ActionDistribution:
        return (
            LoggedActionProbability(batch.propensity, "logged") if batch.logging is None else Stochastic(batch.logging)
        )


@dataclass(frozen=True)
class Uniform(Policy):
    """Every available action with the same probability."""

    def choose(self, batch: Batch) -> ActionDistribution:
        available: Any = np.ones((1, len(batch.actions))) if batch.available is None else batch.available
        if batch.click_model == "cascade":
            available = np.broadcast_to(available, (len(batch), len(batch.actions))).copy()
            for above in Slots.of(batch.frame).above(batch.action, -1) if batch.has_one_offer else ():
                available[np.flatnonzero(above >= 0), above[above >= 0]] = 0
        return Stochastic(available / available.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Constant(Policy):
    """The same action in every row."""

    label: Any

    @property
    def labels(self) -> tuple[Any, ...]:
        return (self.label,)

    def choose(self, batch: Batch) -> ActionDistribution:
        if batch.click_model:
            page, slot = pl.Series(str(self.label).split("+")), Slots.of(batch.frame).slot
            if slot.max() >= len(page):
                raise InputError(f"constant:{self.label} needs an item for each of {slot.max() + 1} slots, as in A+B.")
            return from_actions(page.gather(slot), batch, f"constant:{self.label}")
        if isinstance(batch.actions, Cells | Positions):
            return from_actions(pl.repeat(self.label, len(batch), eager=True), batch, f"constant:{self.label}")
        code = batch.actions.code(self.label)
        return Deterministic(np.full(len(batch), code), (self.label,) if code == UNKNOWN else ())


@dataclass(frozen=True)
class SqlRule(Policy):
    """The action that a SQL expression gives."""

    rule: Rule

    @property
    def columns(self) -> tuple[str, ...]:
        return self.rule.columns

    def choose(self, batch: Batch) -> ActionDistribution:
        return from_actions(self.rule(batch.frame), batch, self.rule.what)


class Precomputed(Policy):
    """A policy whose decisions were made elsewhere, from inputs that we cannot see."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    @property
    def may_be_fitted(self) -> bool:
        return True


@dataclass(frozen=True)
class ActionColumn(Precomputed):
    """The action in a column of the log."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def choose(self, batch: Batch) -> ActionDistribution:
        return from_actions(batch.frame[self.column], batch, f"column:{self.column}")


@dataclass(frozen=True)
class ProbabilityColumn(Precomputed):
    """The policy's probability of the logged action; for a real-valued action, its density."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def choose(self, batch: Batch) -> ActionDistribution:
        values, name = numbers(of_own_slot(batch.frame[self.column], batch)), f"probability:{self.column}"
        is_density = isinstance(batch.actions, Cells)
        if (absent := np.isnan(values)).any():
            raise InputError(f"Policy {name} has no number at row {batch.row[absent.argmax()] + 1:,}. Fill it in.")
        if (wrong := ~((values >= 0) & (values <= (1e100 if is_density else 1 + 1e-6)))).any():
            raise InputError(
                f"Policy {name} gives {values[wrong.argmax()]:g} at row {batch.row[wrong.argmax()] + 1:,}. "
                "These are scores, not probabilities, which lie between 0 and 1."
            )
        return LoggedActionProbability(values * getattr(batch.actions, "width", 1.0), name, is_density)


@dataclass(frozen=True)
class ProbabilityColumns(Precomputed):
    """A column of the log for each action, holding that action's probability."""

    prefix: str
    by_label: dict[str, str]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.by_label.values())

    @property
    def labels(self) -> tuple[Any, ...]:
        return tuple(self.by_label)

    def choose(self, batch: Batch) -> ActionDistribution:
        given = {label: numbers(batch.frame[column]) for label, column in self.by_label.items()}
        return from_columns(given, batch, f"columns:{self.prefix}")


def require_columns(read: Sequence[str], columns: list[str], name: str) -> None:
    """Refuse a table, with these columns, that lacks one that the policy reads."""
    if lacking := [column for column in read if not find_column(column, columns)]:
        raise InputError(
            f"Policy {name} reads {listing(map(repr, lacking))}, which this table lacks. Add or rename it; the columns "
            f"are: {listing(columns, 30)}."
        )
