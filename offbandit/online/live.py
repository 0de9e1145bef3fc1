"""One run of an algorithm, as an object that serves real decisions. It goes through the same loop as a simulation."""

import math
import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offbandit.errors import InputError, listing
from offbandit.logs.actions import UNKNOWN, Cells, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates
from offbandit.logs.columns import is_text, times
from offbandit.logs.features import level_text
from offbandit.logs.log import Log
from offbandit.logs.output import CallFiles, call_files, tracking_files
from offbandit.online.algorithm import NEVER, Algorithm
from offbandit.online.algorithms.custom import ContextDicts, UserAlgorithm
from offbandit.online.feedback import HEAD, TAIL, Timing
from offbandit.online.problem import BanditProblem
from offbandit.online.runs import Run
from offbandit.online.sampling import generator
from offbandit.online.saved import FILE_FORMAT, SavedAlgorithm, column_types
from offbandit.online.sweeps import name_of
from offbandit.online.warm_start import kept_rows, learn_from

_ROW = "\0live"  # a frame with no columns would have no height
_LEAST_PROPENSITY = 1e-100  # its inverse is summed, and must not overflow
_LARGEST = 1e150  # of a feature, whose square must not overflow


class LiveChoice(NamedTuple):
    """An action, and the probability with which it was chosen. That is None if the user's own class states none."""

    action: Any
    propensity: float | None


class LiveAlgorithm:
    """An online algorithm with what it has learned. Several threads may share it.

    Attributes:
        clipped: how many rewards lay outside a range that was only seen in the log, and counted as its nearest end.
    """

    def __init__(self, algorithm: Algorithm, problem: BanditProblem, horizon: int, seed: int) -> None:
        self._name = name_of(algorithm.spec)
        if algorithm.full_information:
            raise InputError(f"{self._name} needs every action's reward, so it cannot run live. Use explore-exploit.")
        if not algorithm.reads_pairs:
            problem.facts.actions.require_fixed(f"The algorithm {self._name}")
        self._types, self._facts = column_types(algorithm, problem), problem.facts
        self._problem = replace(problem, source=None, _sample=None)
        timing = Timing(delay=NEVER)  # only `update` teaches it
        self._run = Run(algorithm, int(horizon), generator(seed, "live"), timing)
        self._seed, self._lock, self.clipped = int(seed), threading.Lock(), 0
        self._files = call_files()  # what it was made from, which `save` must not overwrite

    def __repr__(self) -> str:
        return f"<LiveAlgorithm {self._name!r}: {self.updates:,} updates>"

    @property
    def updates(self) -> int:
        """How many rounds it has learned from, those of a warm start included."""
        return self._run.learned

    def choose(self, context: Mapping[str, Any] | None = None, available: Collection[Any] | None = None) -> LiveChoice:
        """An action for this context, among those `available`. Log its propensity with it. Nothing is learned yet."""
        batch = self._batch(context, available)
        contexts, actions = self._run.algorithm.representation(batch), batch.actions
        with self._turn() as run:
            arm, probability = run.ask(batch, contexts)
        if not (0 < probability < math.inf or isinstance(run.algorithm, UserAlgorithm)) or not _offers(batch, arm):
            raise InputError(f"The state of {self._name} is damaged. Load an earlier file, or make it again.")
        propensity = None if math.isnan(probability) else min(probability, 1.0)
        if run.algorithm.continuous and isinstance(actions, Cells):
            point = actions.low + float(run.learner.points[arm]) * (actions.high - actions.low)
            return LiveChoice(min(point, actions.high), propensity)
        label = batch.labels(np.array([arm]))[0] if isinstance(actions, Positions) else actions.labels[arm]
        return LiveChoice(label, propensity)

    def update(
        self,
        context: Mapping[str, Any] | None,
        action: Any,
        reward: float,
        propensity: float | None = None,
        available: Collection[Any] | None = None,
        *,
        time: Any = None,
    ) -> None:
        """Learn from one round, whenever its reward arrives. The reward is in its own units, as the log had it.

        `time` is for the user's own class, if that asks for it. By default it is the context's value of the log's time.
        """
        batch, algorithm = self._batch(context, available), self._run.algorithm
        if propensity is None and algorithm.needs_propensity:
            raise InputError(f"{self._name} learns from the propensity. Pass the one that choose returned.")
        if propensity is not None and not _LEAST_PROPENSITY <= _number(propensity) <= 1:
            raise InputError(
                f"The propensity is {propensity!r}. Pass the one that choose returned, above 0 and at most 1."
            )
        utility, stated = self._utility(reward), np.array([_number(propensity)])
        batch = replace(self._with_action(batch, action), reward=np.array([utility]), propensity=stated)
        contexts = algorithm.representation(batch)
        if time is not None and isinstance(algorithm, UserAlgorithm):
            contexts = [(features, time) for features, _ in contexts]
        self._learn(batch, contexts)

    def learn_from(self, log: Log | None) -> None:
        """Learn from an earlier log, as a warm start does."""
        representation = self._run.algorithm.representation
        for batch in () if log is None else kept_rows(log, self._facts, [representation]):
            self._learn(batch, representation(batch))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it with all that it has learned, as a file of plain data that `load_algorithm` resumes."""
        require_storable(self._problem, {self._name: self._run.algorithm})
        with self._turn() as run:
            saved = SavedAlgorithm.of(run, self._problem, self._seed, self.clipped)
        with tracking_files(self._files):
            FILE_FORMAT.write(saved, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], spec: Any) -> "LiveAlgorithm":
        """As it was when saved. `spec` stands in for one that names the user's code."""
        saved = FILE_FORMAT.read(path)
        with FILE_FORMAT.reporting_damage(path):
            algorithm, problem = saved.algorithm(spec)
            live = cls(algorithm, problem, saved.horizon, saved.seed)
            saved.restore(live._run, live._types)
        live.clipped, live._files = saved.clipped, CallFiles()  # saving over its own file is the usual thing
        return live

    @contextmanager
    def _turn(self) -> Iterator[Run]:
        """The run, for one thread at a time. A call that fails leaves no feedback behind for the next one to meet."""
        with self._lock:
            try:
                yield self._run
            finally:
                self._run.queue.cursor[[HEAD, TAIL]] = 0

    def _learn(self, batch: Batch, contexts: Any) -> None:
        with self._turn() as run:
            learn_from(run, batch, contexts)
            self.clipped += int(((batch.reward < 0) | (batch.reward > 1)).sum())

    def _batch(self, context: Mapping[str, Any] | None, available: Collection[Any] | None) -> Batch:
        """The context as a batch of one row, with the actions on offer."""
        actions, catalogue, reader = self._facts.actions, self._facts.catalogue, self._run.algorithm.representation
        if not isinstance(context, Mapping | None):
            raise InputError(f"The context is a {type(context).__name__}. Give a dict from features to their values.")
        if not isinstance(available, Collection | None) or isinstance(available, str | Mapping):
            raise InputError(f"`available` is a {type(available).__name__}. Give a list of actions.")
        row = context or {}
        needed = reader.inputs if isinstance(reader, ContextDicts) else self._types  # the time may be left out
        if lacking := [column for column in needed if column not in row]:
            raise InputError(f"The context lacks {listing(map(repr, lacking))}. Give None for a value that is missing.")
        columns = [pl.Series(_ROW, [0]), *(_like(name, row.get(name), dtype) for name, dtype in self._types.items())]
        offer = row.get(catalogue.column or _ROW) if available is None else list(available)
        if offer is None and isinstance(actions, Positions):
            raise InputError("This algorithm chooses among each round's candidates. Give them as `available`.")
        if offer is not None and isinstance(actions, Cells):
            raise InputError("The action is a number within `action_range`. Leave out `available`.")
        if catalogue.column:
            columns.append(_like(catalogue.column, list(actions.labels) if offer is None else offer, None))
        zero, one = np.zeros(1, np.int64), np.ones(1)
        batch = Batch(pl.DataFrame(columns), actions, zero, zero, one, one, {}, catalogue=catalogue)
        return batch if offer is None else replace(batch, candidates=_candidates(batch, offer))

    def _with_action(self, batch: Batch, action: Any) -> Batch:
        actions = batch.actions
        if isinstance(actions, Cells) and actions.low <= (point := _number(action)) <= actions.high:
            return replace(batch, action=actions.locate(np.array([point])), point=np.array([point]))
        if isinstance(actions, Cells):
            raise InputError(f"The action is {action!r}. Give a number from {actions.low:g} to {actions.high:g}.")
        is_listed = isinstance(actions, Positions)
        arm = int(batch.pairs.locate(_like("action", action, None))[0]) if is_listed else actions.code(action)
        if not _offers(batch, arm):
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


def _like(name: str, value: Any, dtype: pl.DataType | None) -> pl.Series:
    """One value as a column that can join the log's. Another type could spoil every later fit of a stored round."""
    try:
        given = pl.Series(name, [value])
        if given.dtype == pl.Object or _LARGEST < abs(_number(value)) < math.inf:
            raise ValueError
        if dtype is None or given.dtype == dtype or (dtype.is_numeric() and given.dtype.is_numeric()):
            return given
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return pl.Series(name, [None], dtype)
        if dtype.is_nested():  # joining fills in the fields that a struct lacks
            joined = pl.concat([pl.DataFrame(schema={name: dtype}), given.to_frame()], how="vertical_relaxed")
            return joined[name].cast(_widened(dtype))
        if _widened(dtype) == pl.String:
            return level_text(given)
        given = times(given, utc=True).alias(name) if dtype.is_temporal() and is_text(given) else given
        if given.null_count() or given.dtype.is_temporal() != dtype.is_temporal():
            raise ValueError
        return given.cast(_widened(dtype))
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        wanted = "a value like those of the log" + ("" if dtype is None else f", which are {dtype}, or None")
        raise InputError(f"Cannot read {value!r:.60} as {name!r}. Give {wanted}.") from None


def _widened(dtype: Any) -> Any:
    """With room for fractions, for new categories and for lists of any length."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _widened(field.dtype) for field in dtype.fields})
    if dtype.is_nested():
        return pl.List(_widened(dtype.inner))
    return pl.Float64 if dtype.is_numeric() else pl.String if dtype in (pl.Categorical, pl.Enum) else dtype


def _candidates(batch: Batch, offer: Any) -> Candidates:
    actions, is_listed = batch.actions, isinstance(batch.actions, Positions)
    labels = batch.pairs.ids.to_list() if batch.catalogue.column and _has_entries(offer) else offer
    if not _has_entries(labels):
        raise InputError("`available` is empty. Give at least one action.")
    if is_listed and len(labels) > len(actions):
        raise InputError(
            f"`available` has {len(labels):,} candidates, and the log had at most {len(actions):,}. Give no more."
        )
    for cause, is_wrong, example in batch.pairs.faults() if is_listed else ():
        if is_wrong.any():
            raise InputError(f"`available` {cause}: {example[0]!r}. Correct the list.")
    codes = range(len(labels)) if is_listed else list(map(actions.code, labels))
    if UNKNOWN in codes:
        raise InputError(f"{labels[codes.index(UNKNOWN)]!r} is not one of the actions: {listing(actions.labels)}.")
    return Candidates.from_mask(np.isin(np.arange(len(actions)), codes)[None])


def _has_entries(offer: Any) -> bool:
    return not isinstance(offer, Collection) or len(offer) > 0


def _offers(batch: Batch, arm: int) -> bool:
    return arm != UNKNOWN and (batch.available is None or bool(batch.available[0, arm]))


def _number(value: Any) -> float:
    return float(value) if isinstance(value, Real | Decimal | np.bool_) else math.nan
