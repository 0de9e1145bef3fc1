"""Algorithm files: a run's whole state as plain data, in the container of policy files. docs/live.md describes them.

A file may come from anywhere, and the compiled steps check no bounds. So the algorithm is built afresh from its spec,
and only arrays of the very shapes that it made are copied in.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Hashes
from offbandit.errors import InputError
from offbandit.learning.classes import Scope
from offbandit.logs.actions import Positions
from offbandit.logs.catalogue import Catalogue, Items, keys_of
from offbandit.logs.features import Encoder
from offbandit.logs.survey import Outcome
from offbandit.online.algorithm import NEVER, Algorithm
from offbandit.online.algorithms import parse_algorithm
from offbandit.online.algorithms.custom import UserAlgorithm
from offbandit.online.algorithms.partition import PartitionTree
from offbandit.online.algorithms.refitting import History, RefittingLearner
from offbandit.online.feedback import LEARNED
from offbandit.online.problem import BanditProblem, ProblemFacts
from offbandit.online.representations import MAX_CONTEXT_CELLS, DistinctContexts
from offbandit.online.runs import MAX_ROUNDS, Run
from offbandit.policies import trained
from offbandit.policies.base import Policy
from offbandit.policies.file_format import FileFormat, FileKind
from offbandit.policies.models import ensure, within

_NAMES_CODE = re.compile(r"\b(python|pickle)\b")


@dataclass(frozen=True)
class SavedFits:
    """The state of a `RefittingLearner`. Its policy is fitted again on opening, so any model will do."""

    history: History | None
    fitted_on: History | None
    fitted_after: int
    pause: int


@dataclass(frozen=True)
class SavedAlgorithm:
    """What the algorithm was built from, and where its run had got to."""

    spec: str | None  # None for one that was made from the user's model object
    facts: ProblemFacts
    measurements: dict[str, Encoder | DistinctContexts | PartitionTree | pl.DataFrame | float]
    policies: dict[str, Policy]
    horizon: int
    seed: int
    choices: int
    updates: int
    clipped: int
    numbers: dict[str, Floats]  # each array of the state, flat, by its name there
    generators: dict[str, Hashes]
    fits: SavedFits | None

    @classmethod
    def of(cls, run: Run, problem: BanditProblem, seed: int, clipped: int) -> "SavedAlgorithm":
        """A copy, which the run's later rounds do not change."""
        arrays, learner, fits = _arrays(run), run.learner, None
        numbers = {name: array.astype(float).ravel() for name, array in arrays.items() if array.dtype != np.uint64}
        generators = {name: array.copy() for name, array in arrays.items() if name not in numbers}
        if isinstance(learner, RefittingLearner):
            fitted_on, fitted_after = learner.fitted or (None, 0)
            fits = SavedFits(learner.history, fitted_on, fitted_after, learner.pause)
        spec = run.algorithm.spec if isinstance(run.algorithm.spec, str) else None
        built = spec, problem.facts, dict(problem.measurements), problem.policies, run.horizon, seed
        return cls(*built, run.rounds, run.learned, clipped, numbers, generators, fits)

    def algorithm(self, spec: Any) -> tuple[Algorithm, BanditProblem]:
        """The algorithm and its problem. Code is loaded only if the caller's own `spec` names it."""
        is_own = self.spec is None or _NAMES_CODE.search(self.spec)
        if spec is None and is_own:
            was = f"spec={self.spec!r}" if self.spec else "your model as spec="
            raise InputError(f"This algorithm uses your own code, and opening a file never runs code. Pass {was}.")
        if not is_own and spec not in (None, self.spec):
            raise InputError(f"The file holds {self.spec}, and cannot be resumed as anything else. Give no spec.")
        catalogue = self.facts.catalogue
        facts = replace(self.facts, catalogue=replace(catalogue, items=catalogue.items and _rekeyed(catalogue.items)))
        problem = BanditProblem(facts, self.policies, None, dict(self.measurements))
        algorithm = parse_algorithm(self.spec if spec is None else spec, problem)
        if isinstance(algorithm, UserAlgorithm):
            raise InputError("A file cannot hold your own class. Give the spec that it was saved with.")
        if isinstance(tree := algorithm.representation, PartitionTree):
            is_whole = tree.feature.shape == tree.threshold.shape == (tree.count,)
            ensure(is_whole and within(tree.feature, len(tree.encoder.features)), "its partition is malformed")
        return algorithm, problem

    def restore(self, run: Run, types: dict[str, pl.DataType]) -> None:
        """Bring a run that has just started to where the saved one was. `types` are its `column_types`."""
        arrays, stored, learner = _arrays(run), self.numbers | self.generators, run.learner
        shapes = {name: (array.size,) for name, array in arrays.items()}
        ensure(shapes == {name: array.shape for name, array in stored.items()}, "its state does not fit its spec")
        used = len(learner.points)
        for name, array in arrays.items():
            if array.dtype == np.int64:  # the only whole number in a state counts the points in use, and so is an index
                ensure(1 <= stored[name].item() <= used, "a count is wrong")
                used = int(stored[name].item())
            ensure((name in self.generators) == (array.dtype == np.uint64), "its state does not fit its spec")
            array[...] = stored[name].reshape(array.shape)
        points, memory = learner.points, run.memory
        ensure((np.abs(points[:used] - 0.5) <= 0.5).all() and np.isnan(points[used:]).all(), "a point is out of range")
        ensure(all(np.isfinite(each).all() for each in (memory.sums, memory.blocks, memory.earlier)), "a sum is wrong")
        rounds, earned, _ = arrays.get("scale", (0, 0, 0))  # Thompson sampling would draw for ever from a wrong prior
        ensure(-0.5 < earned < rounds + 0.5 and rounds > -0.5, "a sum is wrong")
        run.rounds, run.queue.cursor[LEARNED] = self.choices, self.updates
        ensure(isinstance(learner, RefittingLearner) == (self.fits is not None), "its state does not fit its spec")
        if isinstance(learner, RefittingLearner) and (fits := self.fits):
            for history in filter(None, (fits.history, fits.fitted_on)):
                _validate_rounds(history, run.algorithm, len(self.facts.actions), types)
            learner.like, learner.pause = (self.facts.actions, self.facts.catalogue), fits.pause
            learner.parts, learner.rows = ([fits.history], len(fits.history)) if fits.history else ([], 0)
            if fits.fitted_on:
                learner.refit(fits.fitted_on, fits.fitted_after)


def column_types(algorithm: Algorithm, problem: BanditProblem) -> dict[str, pl.DataType]:
    """The log's type for each column of a context that the algorithm reads. A file keeps them, as an empty table."""
    if not (names := [name for name in algorithm.representation.columns if name != problem.facts.catalogue.column]):
        return {}
    empty = problem.measured("columns", pl.DataFrame, lambda: problem.sample(names).frame.select(names).clear())
    return {name: empty.schema[name] for name in names}


def _rekeyed(items: Items) -> Items:
    """A text's key is a hash, which another version of polars may work out differently."""
    order = (keys := keys_of(items.frame[items.id])).argsort(kind="stable")
    ensure(len(keys), "it has no items")
    return Items(items.frame[order], items.id, keys[order])


def _arrays(run: Run) -> dict[str, Any]:
    state = {} if run.learner.state is None else run.learner.state._asdict()
    others = {"generator": run.rng, "window blocks": run.memory.blocks, "window start": run.memory.earlier}
    return {name: value for name, value in state.items() if isinstance(value, np.ndarray)} | others


def _validate(saved: SavedAlgorithm) -> None:
    facts, actions = saved.facts, len(saved.facts.actions)
    ensure(0 < saved.horizon <= MAX_ROUNDS and min(saved.choices, saved.updates) >= 0, "a count is wrong")
    ensure(max(saved.choices, saved.updates) < NEVER // 2 and facts.outcome.span > 0, "a count is wrong")
    ensure(facts.default_class in ("finite", "tree:depth=2", "constant"), "its default class is not known")
    ensure(facts.catalogue.column or not isinstance(facts.actions, Positions), "it has no column of candidates")
    ensure(np.isfinite([facts.outcome.low, facts.outcome.high]).all(), "the range of its rewards is wrong")
    for cells in (each for each in saved.measurements.values() if isinstance(each, DistinctContexts)):
        is_distinct = cells.known.width and not cells.known.is_duplicated().any()
        ensure(is_distinct and 0 < cells.count * actions <= MAX_CONTEXT_CELLS, "its contexts are malformed")


def _validate_rounds(history: History, algorithm: Algorithm, actions: int, types: dict[str, pl.DataType]) -> None:
    rows, chance = history.frame.height, history.probability
    shapes = history.offered.shape, history.action.shape, chance.shape, history.rewards.shape
    ensure(shapes == ((rows, actions), (rows,), (rows,), (rows, 1)), "its rounds are malformed")
    ensure(within(history.action, actions) and (np.abs(history.rewards - 0.5) <= 0.5).all(), "its rounds are malformed")
    ensure(not algorithm.needs_propensity or ((chance > 0) & (chance <= 1)).all(), "its rounds are malformed")
    ensure(history.frame.columns[1:] == list(algorithm.representation.columns), "its rounds have other columns")
    pl.concat([history.frame.select(*types).clear(), pl.DataFrame(schema=types)], how="vertical_relaxed")  # or raises


# These names, and those of each type's fields and of each state's arrays, are the format. A change makes a new version.
_TYPES = {
    "algorithm": SavedAlgorithm,
    "fits": SavedFits,
    "history": History,
    "problem": ProblemFacts,
    "outcome": Outcome,
    "scope": Scope,
    "catalogue": Catalogue,
    "items": Items,
    "values": DistinctContexts,
    "partition": PartitionTree,
}
FILE_FORMAT = FileFormat(
    SavedAlgorithm,
    FileKind("algorithm", "replay", 1, {}),
    trained.FILE_FORMAT.types | _TYPES,
    trained.FILE_FORMAT.validators | {SavedAlgorithm: _validate},
)
