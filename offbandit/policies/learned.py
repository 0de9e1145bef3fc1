"""The policies that `learn` finds, apart from the trees and tables in `partitions.py`.

A learned policy keeps the actions of its training log. It may be played on a log with other actions, or on rows where
its first choice is not available, so each one also keeps a ranking of the actions to fall back on.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import polars as pl

from offbandit.arrays import BATCH_CELLS, Bools, Floats, Ints
from offbandit.errors import InputError
from offbandit.findings import Notice
from offbandit.logs.actions import UNKNOWN, Actions, Cells
from offbandit.logs.batch import Batch
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.distributions import ActionDistribution, Deterministic, Stochastic, Window
from offbandit.policies.models import Model


@dataclass(frozen=True, eq=False)
class LearnedPolicy(Policy):
    """A deterministic policy over its own actions. A subclass gives `decide`."""

    actions: Actions
    order: Ints  # all the actions, best first

    @abstractmethod
    def decide(self, frame: pl.DataFrame, available: Bools | None) -> Ints:
        """(n,): an index into `actions` for each row. Given an (n, K) mask, an available action if there is one."""

    def choose(self, batch: Batch) -> ActionDistribution:
        """`decide`, with the actions translated by label into those of the batch."""
        trained, current = self.actions, batch.actions
        current.require_fixed("A policy that was learned over labels")
        if isinstance(trained, Cells) or isinstance(current, Cells):
            return self._in_range(self.decide(batch.frame, None), current)
        if trained == current:
            return Deterministic(self.decide(batch.frame, batch.available))
        codes = np.array([current.code(label) for label in trained.labels])
        if batch.available is None:
            picked = self.decide(batch.frame, None)
            unseen_actions = np.unique(picked[codes[picked] == UNKNOWN])
            return Deterministic(codes[picked], tuple(trained.labels[code] for code in unseen_actions))
        available = batch.available[:, codes] & (codes != UNKNOWN)
        picked = codes[self.decide(batch.frame, available)]
        return Deterministic(np.where(available.any(axis=1), picked, batch.available.argmax(axis=1)))

    def _in_range(self, cell: Ints, current: Actions) -> ActionDistribution:
        """A learned real-valued action is uniform within its training cell, however this log's range is cut."""
        trained = self.actions
        if not isinstance(trained, Cells):
            raise InputError("This policy picks among labels, not real numbers. Leave out `action_range`.")
        if not (isinstance(current, Cells) and current.low <= trained.low and trained.high <= current.high):
            raise InputError(
                f"This policy picks real numbers. Give `action_range=({trained.low:g}, {trained.high:g})`."
            )
        if (trained.low, trained.high, len(trained)) == (current.low, current.high, len(current)):
            return Deterministic(cell)
        return Window(current, trained.low + cell * trained.width, trained.low + (cell + 1) * trained.width)


def first_available(order: Ints, available: Bools) -> Ints:
    """(n,): the first action of `order` that each row of the (n, K) mask allows."""
    return np.asarray(order[available[:, order].argmax(axis=1)])


@dataclass(frozen=True, eq=False)
class Argmax(LearnedPolicy):
    """Plays the available action to which a model gives the highest score. Ties go to the earlier in `order`."""

    encoder: Encoder
    model: Model
    outputs: Ints  # the action that each of the model's outputs is for; only logged actions have one

    @property
    def columns(self) -> tuple[str, ...]:
        return self.encoder.columns

    def decide(self, frame: pl.DataFrame, available: Bools | None) -> Ints:
        picked = np.empty(frame.height, dtype=np.int64)
        for rows in self._blocks(frame):
            picked[rows] = self.best(self.scores(frame[rows]), None if available is None else available[rows])
        return picked

    def predictions(self, frame: pl.DataFrame) -> Floats:
        """(n, K): the model's outputs, with NaN for an action that has none."""
        table = np.full((frame.height, len(self.actions)), np.nan)
        for rows in self._blocks(frame):
            table[rows, self.outputs] = np.nan_to_num(self.model(self.model.read(self.encoder, frame[rows])))
        return table

    def scores(self, frame: pl.DataFrame) -> Floats:
        """(n, K): what it maximises."""
        return self.predictions(frame)

    def best(self, scores: Floats, available: Bools | None) -> Ints:
        """The available action with the highest score in each row. NaN is below every number."""
        scores = np.fmax(scores, -np.finfo(float).max)
        scores = scores if available is None else np.where(available, scores, -np.inf)
        return np.asarray(self.order[scores[:, self.order].argmax(axis=1)])

    def _blocks(self, frame: pl.DataFrame) -> list[slice]:
        step = max(BATCH_CELLS // max(self.encoder.width, len(self.actions), 256), 16)
        return [slice(start, start + step) for start in range(0, frame.height, step)]


@dataclass(frozen=True, eq=False)
class PolicyWrapper(Policy):
    """A named policy around another, from which it takes its columns and its training rows."""

    name: str
    policy: Policy

    @property
    def columns(self) -> tuple[str, ...]:
        return self.policy.columns

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.policy.inputs

    @property
    def may_be_fitted(self) -> bool:
        return self.policy.may_be_fitted

    def without_training_rows(self, log: Log) -> tuple[Log, list[Notice]]:
        return self.policy.without_training_rows(log)


@dataclass(frozen=True, eq=False)
class RestrictedPolicy(PolicyWrapper):
    """A given policy that won in a finite class, restricted to actions that were logged in training and are available.

    Probability that it gives to any other action moves to the first allowed action in `order`.
    """

    actions: Actions
    order: Ints  # the logged actions, best first

    def __post_init__(self) -> None:
        if self.policy.is_tied_to_rows:
            raise InputError(
                f"Policy {self.name} is an array for the rows of this log, so learn cannot return it as a policy for "
                "other rows. Put it in the log and give column:COL or columns:PREFIX, or compare it with evaluate."
            )

    def choose(self, batch: Batch) -> ActionDistribution:
        batch.actions.require_fixed("A member of a finite class")
        distribution, count = self.policy.choose(batch), len(batch.actions)
        if isinstance(batch.actions, Cells):
            return distribution
        codes = np.array([batch.actions.code(self.actions.labels[code]) for code in self.order], dtype=np.int64)
        if batch.available is None and (codes == UNKNOWN).any():
            # This log lacks an action that training had. Moving its probability would hide the missing support.
            return distribution
        known = np.isin(np.arange(count), codes)[None]
        available = np.ones((1, count), dtype=bool) if batch.available is None else batch.available
        fallback = first_available(np.append(codes[codes != UNKNOWN], np.flatnonzero(~known)), available)
        if isinstance(distribution, Deterministic):
            return Deterministic(np.where(distribution.average(known & available) > 0, distribution.action, fallback))
        kept = distribution.table(count) * (known & available)
        rest = (1 - kept.sum(axis=1, keepdims=True)).round(12)
        return Stochastic(kept + rest * Deterministic(fallback).table(count))
