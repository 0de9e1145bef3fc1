"""One run of an algorithm, as an object that serves real decisions. It goes through the same loop as a simulation."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offbandit.errors import InputError, first_line, listing
from offbandit.logs.actions import UNKNOWN, Cells, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates
from offbandit.logs.log import Log
from offbandit.logs.output import tracking_files
from offbandit.online.algorithm import NEVER, Algorithm
from offbandit.online.algorithms.custom import UserAlgorithm
from offbandit.online.feedback import Timing
from offbandit.online.problem import BanditProblem
from offbandit.online.runs import Run
from offbandit.online.sampling import generator
from offbandit.online.saved import FILE_FORMAT, SavedAlgorithm
from offbandit.online.warm_start import kept_rows, learn_from

_ROW = "\0live"  # a frame with no columns would have no height


class Choice(NamedTuple):
    """An action, and the probability with which it was chosen. That is None if the user's own class states none."""

    action: Any
    propensity: float | None


class LiveAlgorithm:
    """An online algorithm with what it has learned. Several threads may share it.

    Attributes:
        clipped: how many rewards lay outside a range that was only seen in the log, and counted as its nearest end.
    """

    def __init__(self, algorithm: Algorithm, problem: BanditProblem, horizon: int, seed: int) -> None:
        if algorithm.full_information:
            raise InputError(
                f"{algorithm.spec} needs every action's reward, so it cannot run live. Use explore-exploit."
            )
        if not algorithm.reads_pairs:
            problem.facts.actions.require_fixed(f"The algorithm {algorithm.spec}")
        self._problem, self._facts = replace(problem, source=None, _sample=None), problem.facts
        self._run = Run(algorithm, horizon, generator(seed, "live"), Timing(delay=NEVER))  # only `update` teaches it
        self._seed, self._lock, self.clipped = seed, threading.Lock(), 0

    def __repr__(self) -> str:
        return f"<LiveAlgorithm {self._run.algorithm.spec!r}: {self.updates:,} updates>"

    @property
    def updates(self) -> int:
        """How many rounds it has learned from, those of a warm start included."""
        return self._run.learned

    def choose(self, context: Mapping[str, Any] | None = None, available: Sequence[Any] | None = None) -> Choice:
        """An action for this context, among those `available`. Log its propensity with it. Nothing is learned yet."""
        batch = self._batch(context, available)
        contexts, actions = self._run.algorithm.representation(batch), batch.actions
        with self._lock:
            arm, probability = self._run.ask(batch, contexts)
            points = self._run.learner.points
            if len(points) and isinstance(actions, Cells):
                return Choice(actions.low + float(points[arm]) * (actions.high - actions.low), probability)
        label = batch.labels(np.array([arm]))[0] if isinstance(actions, Positions) else actions.labels[arm]
        return Choice(label, None if math.isnan(probability) else probability)

    def update(
        self,
        context: Mapping[str, Any] | None,
        action: Any,
        reward: float,
        propensity: float | None = None,
        available: Sequence[Any] | None = None,
    ) -> None:
        """Learn from one round, whenever its reward arrives. The reward is in its own units, as the log had it."""
        batch, algorithm = self._batch(context, available), self._run.algorithm
        if propensity is None and algorithm.needs_propensity:
            raise InputError(f"{algorithm.spec} learns from the propensity. Pass the one that choose returned.")
        if propensity is not None and not 0 < _number(propensity) <= 1:
            raise InputError(
                f"The propensity is {propensity!r}. Pass the one that choose returned, above 0 and at most 1."
            )
        utility, stated = self._utility(reward), np.array([_number(propensity)])
        batch = replace(self._with_action(batch, action), reward=np.array([utility]), propensity=stated)
        contexts = algorithm.representation(batch)
        with self._lock:
            learn_from(self._run, batch, contexts)
            self.clipped += not 0 <= utility <= 1

    def learn_from(self, log: Log | None) -> None:
        """Learn from an earlier log, as a warm start does."""
        representation = self._run.algorithm.representation
        for batch in () if log is None else kept_rows(log, self._facts, [representation]):
            with self._lock:
                learn_from(self._run, batch, representation(batch))
                self.clipped += int(((batch.reward < 0) | (batch.reward > 1)).sum())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it with all that it has learned, as a file of plain data that `load_algorithm` resumes."""
        require_storable(self._problem, {str(self._run.algorithm.spec): self._run.algorithm})
        with self._lock, tracking_files():
            FILE_FORMAT.write(SavedAlgorithm.of(self._run, self._problem, self._seed, self.clipped), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], spec: Any) -> "LiveAlgorithm":
        """As it was when saved. `spec` stands in for one that names the user's code."""
        saved = FILE_FORMAT.read(path)
        with FILE_FORMAT.reporting_damage(path):
            live = cls(*saved.algorithm(spec), saved.horizon, saved.seed)
            saved.restore(live._run)
        live.clipped = saved.clipped
        return live

    def _batch(self, context: Mapping[str, Any] | None, available: Sequence[Any] | None) -> Batch:
        actions, catalogue, needed = (
            self._facts.actions,
            self._facts.catalogue,
            self._run.algorithm.representation.columns,
        )
        if not isinstance(context, Mapping | None) or isinstance(available, str):
            raise InputError("Give the context as a dict from features to their values, and `available` as a list.")
        row = dict(context or {})
        if catalogue.column:
            available = row.get(catalogue.column) if available is None else available
            row[catalogue.column] = list(actions.labels if available is None else available)
        if lacking := [column for column in needed if column not in row]:
            raise InputError(f"The context lacks {listing(map(repr, lacking))}. Give None for a value that is missing.")
        try:
            frame = pl.DataFrame({_ROW: [0]} | {column: [row[column]] for column in (*needed, *catalogue.columns)})
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(f"Cannot read the context: {first_line(error)}") from None
        zero, one = np.zeros(1, np.int64), np.ones(1)
        batch = Batch(frame, actions, zero, zero, one, one, {}, catalogue=catalogue)
        if available is None and not isinstance(actions, Positions):
            return batch
        return replace(batch, candidates=self._candidates(batch, list(() if available is None else available)))

    def _candidates(self, batch: Batch, available: list[Any]) -> Candidates:
        actions = batch.actions
        if not 0 < len(available) <= (len(actions) if isinstance(actions, Positions) else NEVER):
            raise InputError(f"`available` has {len(available):,} actions. Give from 1 to {len(actions):,}.")
        labels = batch.pairs.ids.to_list() if batch.catalogue.column else available
        codes = range(len(labels)) if isinstance(actions, Positions) else list(map(actions.code, labels))
        if UNKNOWN in codes:
            raise InputError(f"{labels[codes.index(UNKNOWN)]!r} is not one of the actions: {listing(actions.labels)}.")
        return Candidates.from_mask(np.isin(np.arange(len(actions)), codes)[None])

    def _with_action(self, batch: Batch, action: Any) -> Batch:
        actions = batch.actions
        if isinstance(actions, Cells) and actions.low <= (point := _number(action)) <= actions.high:
            return replace(batch, action=actions.locate(np.array([point])), point=np.array([point]))
        arm = (
            int(batch.pairs.locate(pl.Series([action]))[0]) if isinstance(actions, Positions) else actions.code(action)
        )
        if arm == UNKNOWN or (batch.available is not None and not batch.available[0, arm]):
            raise InputError(f"{action!r} is not among the actions on offer. Pass the one that choose returned.")
        return replace(batch, action=np.array([arm]))

    def _utility(self, reward: Any) -> float:
        outcome, value = self._facts.outcome, _number(reward)
        if not math.isfinite(value) or (outcome.bounded and not outcome.low <= value <= outcome.high):
            raise InputError(
                f"The reward is {reward!r}, and this algorithm takes a number from {outcome.low:g} to "
                f"{outcome.high:g}. For another range, make it with `reward_range`."
            )
        return outcome.utility(value)


def require_storable(problem: BanditProblem, algorithms: dict[str, Algorithm]) -> None:
    """Refuse algorithms that a file of plain data cannot hold."""
    for name, algorithm in algorithms.items():
        if isinstance(algorithm, UserAlgorithm):
            raise InputError(f"A file holds only data, so it cannot hold your own class {name}. Save that yourself.")
    if own := [name for name, policy in problem.policies.items() if not FILE_FORMAT.can_store(policy)]:
        raise InputError(f"A file holds only data, so it cannot hold the policy {own[0]}. Leave that out, or `output`.")


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float | np.number | np.bool_) else math.nan
