"""Algorithm files: a run's whole state as plain data, in the container of policy files. docs/live.md describes them.

A file may come from anywhere, and the compiled steps check no bounds. So the algorithm is built afresh from its spec,
and only arrays of the very shapes that it made are copied in.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.errors import InputError
from offbandit.learning.classes import Scope
from offbandit.logs.catalogue import Catalogue, Items
from offbandit.logs.features import Encoder
from offbandit.logs.survey import Outcome
from offbandit.online.algorithm import NEVER, Algorithm
from offbandit.online.algorithms import parse_algorithm
from offbandit.online.algorithms.partition import PartitionTree
from offbandit.online.algorithms.refitting import History, RefittingLearner
from offbandit.online.feedback import LEARNED
from offbandit.online.problem import BanditProblem, ProblemFacts
from offbandit.online.representations import DistinctContexts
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
    measurements: dict[str, Encoder | DistinctContexts | PartitionTree | float]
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
        arrays, learner, fits = _arrays(run), run.learner, None
        numbers = {name: array.astype(float).ravel() for name, array in arrays.items() if array.dtype != np.uint64}
        generators = {name: array for name, array in arrays.items() if name not in numbers}
        if isinstance(learner, RefittingLearner):
            fitted_on, fitted_after = learner.fitted or (None, 0)
            fits = SavedFits(learner.history, fitted_on, fitted_after, learner.pause)
        spec = run.algorithm.spec if isinstance(run.algorithm.spec, str) else None
        built = spec, problem.facts, problem.measurements, problem.policies, run.horizon, seed
        return cls(*built, run.rounds, run.learned, clipped, numbers, generators, fits)

    def algorithm(self, spec: Any) -> tuple[Algorithm, BanditProblem]:
        """The algorithm and its problem. Code is loaded only if the caller's own `spec` names it."""
        if spec is None and (self.spec is None or _NAMES_CODE.search(self.spec)):
            was = f"spec={self.spec!r}" if self.spec else "your model as spec="
            raise InputError(f"This algorithm uses your own code, and opening a file never runs code. Pass {was}.")
        problem = BanditProblem(self.facts, self.policies, None, dict(self.measurements))
        return parse_algorithm(self.spec if spec is None else spec, problem), problem

    def restore(self, run: Run) -> None:
        """Bring a run that has just started to where the saved one was."""
        arrays, stored, learner = _arrays(run), self.numbers | self.generators, run.learner
        shapes = {name: (array.size,) for name, array in arrays.items()}
        ensure(shapes == {name: array.shape for name, array in stored.items()}, "its state does not fit its spec")
        for name, array in arrays.items():
            # The only whole number in a state counts the points in use, and so is an index.
            ensure(array.dtype != np.int64 or 0 < stored[name].item() <= len(learner.points), "a count is wrong")
            array[...] = stored[name].reshape(array.shape)
        ensure(not (np.abs(learner.points - 0.5) > 0.5).any(), "a point is out of range")
        run.rounds, run.queue.cursor[LEARNED] = self.choices, self.updates
        ensure(isinstance(learner, RefittingLearner) == (self.fits is not None), "its state does not fit its spec")
        if isinstance(learner, RefittingLearner) and (fits := self.fits):
            learner.like, learner.pause = (self.facts.actions, self.facts.catalogue), fits.pause
            learner.parts, learner.rows = ([fits.history], len(fits.history)) if fits.history else ([], 0)
            if fits.fitted_on:
                learner.refit(fits.fitted_on, fits.fitted_after)


def _arrays(run: Run) -> dict[str, Any]:
    state = {} if run.learner.state is None else run.learner.state._asdict()
    others = {"generator": run.rng, "window blocks": run.memory.blocks, "window start": run.memory.earlier}
    return {name: value for name, value in state.items() if isinstance(value, np.ndarray)} | others


def _validate(saved: SavedAlgorithm) -> None:
    facts, actions = saved.facts, len(saved.facts.actions)
    ensure(0 < saved.horizon <= MAX_ROUNDS and min(saved.choices, saved.updates) >= 0, "a count is wrong")
    ensure(max(saved.choices, saved.updates) < NEVER // 2 and facts.outcome.span > 0, "a count is wrong")
    ensure(facts.default_class in ("finite", "tree:depth=2", "constant"), "its default class is not known")
    for history in filter(None, (saved.fits.history, saved.fits.fitted_on) if saved.fits else ()):
        rows = history.frame.height
        shapes = history.offered.shape, history.action.shape, history.probability.shape, history.rewards.shape
        ensure(shapes == ((rows, actions), (rows,), (rows,), (rows, 1)), "its rounds are malformed")
        ensure(within(history.action, actions), "its rounds are malformed")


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
