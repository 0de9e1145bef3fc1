"""The user's own Python class as an algorithm. It runs in the same loops, uncompiled."""

import inspect
import json
import math
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from offbandit.arrays import Hashes
from offbandit.errors import InputError, first_line, users_code
from offbandit.jit import Function
from offbandit.logs.actions import UNKNOWN, Actions
from offbandit.logs.batch import Batch
from offbandit.logs.roles import unique
from offbandit.online.algorithm import Algorithm, OnlineLearner, Round, unchanged
from offbandit.online.problem import BanditProblem
from offbandit.online.representations import Representation
from offbandit.online.sampling import draw
from offbandit.policies.objects import load_object
from offbandit.specs import pairs

_ON_REQUEST = ("propensity", "time")  # `update` gets those that it has a parameter for


@dataclass(frozen=True)
class UserLearner:
    """One instance of the user's class, which is the state of a run."""

    learner: Any
    name: str
    actions: Actions
    wants: tuple[str, ...]  # of `_ON_REQUEST`

    def arm(self, label: Any, now: Round) -> int:
        """The index of the action that the user's code named. It must be on offer."""
        if (arm := self.actions.code(label)) == UNKNOWN or not now.offered[arm]:
            raise InputError(f"Algorithm {self.name} chose {label!r}, which is not among the actions it was offered.")
        return arm


def choose(user: UserLearner, now: Round, rng: Hashes) -> tuple[int, float]:
    offered = [label for label, on_offer in zip(user.actions.labels, now.offered.tolist(), strict=True) if on_offer]
    answer = _call(user.name, "choose", user.learner.choose, now.contexts[now.row][0], offered)
    if not isinstance(answer, Mapping):
        return user.arm(answer, now), math.nan
    probabilities = np.zeros(len(user.actions))
    for label, probability in answer.items():
        if probability:
            probabilities[user.arm(label, now)] += probability
    if not (probabilities.min() >= 0 and abs(probabilities.sum() - 1) <= 1e-6):
        raise InputError(f"Algorithm {user.name} gave scores, not probabilities, which are at least 0 and sum to 1.")
    return draw(probabilities, rng)


def update(user: UserLearner, now: Round, arm: int, probability: float, reward: float) -> None:
    context, time = now.contexts[now.row]
    known = {"propensity": None if math.isnan(probability) else float(probability), "time": time}
    feedback = context, user.actions.labels[arm], float(reward)
    _call(user.name, "update", user.learner.update, *feedback, **{name: known[name] for name in user.wants})


def _call(name: str, method: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call the user's code, and report a failure with the last line of their own file that it passed through."""
    try:
        return function(*arguments, **keywords)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f", at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        raise InputError(
            f"Algorithm {name} raised {type(error).__name__} in {method}{place}: {first_line(error)}"
        ) from error


@dataclass(frozen=True)
class ContextDicts(Representation):
    """Represents each context as a dict from the features' names to their values, beside its time or None."""

    context: tuple[str, ...]
    time: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return unique([*self.context, self.time])

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.context

    @property
    def width(self) -> int:
        return 128  # short batches, since Python objects are large and its steps slow

    def __call__(self, batch: Batch) -> list[tuple[dict[str, Any], Any]]:
        contexts = batch.frame.select(self.context).to_dicts() if self.context else [{} for _ in range(len(batch))]
        return list(zip(contexts, batch.frame[self.time] if self.time else [None] * len(batch), strict=True))


class UserAlgorithm(Algorithm):
    """Adapts a user's class to the two steps.

    Each run makes an instance with `make(actions, horizon, rng)`. Its `choose(context, actions)` returns an action's
    label, or a dict from labels to probabilities. Its `update(context, action, reward)` gets a reward in [0, 1], and
    also `propensity` and `time` if it has parameters of those names.
    """

    steps = choose, update
    draws = 1  # it must state its own probabilities

    def __init__(self, problem: BanditProblem, make: Any, name: str) -> None:
        if not callable(make):
            raise InputError(f"Algorithm {name} cannot be called. Give a name, or a class rather than an instance.")
        self.make, self.name, self.actions = make, name, problem.facts.actions
        kind = getattr(make, "func", make)
        may_want_time = not callable(getattr(kind, "update", None)) or "time" in _wanted(kind.update)
        time = problem.source.roles.time if may_want_time and problem.source else None
        self.representation = ContextDicts(problem.facts.scope.features, time)

    @classmethod
    def named(cls, problem: BanditProblem, spec: str) -> "UserAlgorithm":
        """From `python:MODULE:CLASS`, or `python:MODULE:CLASS:key=value,…`, whose settings become keywords."""
        found = re.fullmatch(r"(.*?):( *\w+ *=.*)", spec)
        if not found:
            return cls(problem, load_object(spec), spec)
        settings = {key: _typed(value) for key, value in pairs(found[2], spec)}
        make = load_object(found[1])
        return cls(problem, partial(make, **settings) if callable(make) else make, spec)

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        arguments = list(self.actions.labels), horizon, np.random.default_rng(rng)
        learner = _call(self.name, "__init__(actions, horizon, rng)", self.make, *arguments)
        if lacking := [method for method in ("choose", "update") if not callable(getattr(learner, method, None))]:
            raise InputError(f"Algorithm {self.name} has no method {lacking[0]}. It needs both choose and update.")
        return OnlineLearner(UserLearner(learner, self.name, self.actions, _wanted(learner.update)))

    def loop(self, make: Callable[..., Function]) -> Any:
        def run(*arguments: Any) -> Any:
            with users_code(f"Algorithm {self.name}"), np.errstate(over="ignore"):  # our generator wraps around
                return make(*self.steps, unchanged)(*arguments)

        return run


def _wanted(update: Callable[..., Any]) -> tuple[str, ...]:
    try:
        return tuple(name for name in _ON_REQUEST if name in inspect.signature(update).parameters)
    except ValueError:  # a compiled method may have no signature
        return ()


def _typed(value: str) -> Any:
    """A number, true, false or null as JSON spells it; anything else stays text."""
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return float(value) if re.fullmatch(r"-?\.\d+", value) else value
