"""What the context-free algorithms share: a copy for each context, and the count and mean of each arm's rewards."""

import copy
import math
from typing import ClassVar, NamedTuple, Self

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.online.algorithm import Algorithm, OnlineLearner, Round
from offbandit.online.compiled import step
from offbandit.online.feedback import summed
from offbandit.online.problem import BanditProblem
from offbandit.online.representations import Discretisation
from offbandit.online.scale import ADAPTIVE, SHAPE, observe
from offbandit.specs import Setting, names, real

_USES_RANGE = 0.2  # rewards use their range if their mean is at least this far from both of its ends


class ArmStatistics(NamedTuple):
    """The state of a context-free algorithm. The first four fields are its sums."""

    pulls: Floats  # (contexts, arms): n_a, the number of times each arm was played
    earned: Floats  # (contexts, arms): the sum of its rewards
    rounds: Floats  # (contexts,): t = Σ n_a
    scale: Floats  # see scale.py
    parameters: tuple[float, float]  # for the algorithm's own use, such as ε
    score: Floats  # (arms,), scratch


@step
def count(state: ArmStatistics, now: Round, arm: int, probability: float, reward: float) -> None:
    """The update step."""
    context = now.contexts[now.row]
    state.rounds[context] += 1
    state.pulls[context, arm] += 1
    state.earned[context, arm] += reward
    observe(state.scale, reward)


@step
def mean(state: ArmStatistics, context: int, arm: int) -> float:
    """μ_a, the mean of an arm's rewards. One that has never been played counts as the best."""
    pulls = state.pulls[context, arm]
    return float(state.earned[context, arm] / pulls) if pulls else math.inf


def width_setting() -> Setting:
    """A multiple of the width that a proof needs, or the word auto for one that follows the rewards' scale."""
    return real(None, 0, 1e6).or_word("auto", ADAPTIVE)


def default_width(problem: BanditProblem, given: float | None) -> float:
    """The proved width of 1 where the rewards use their range, and otherwise one that follows their scale."""
    level = problem.facts.outcome.utility(problem.facts.outcome.mean)
    return given if given is not None else 1.0 if min(level, 1 - level) >= _USES_RANGE else ADAPTIVE


class PerContext(Algorithm):
    """A context-free algorithm, with an independent copy for each distinct value of the columns `by`.

    The copy for context x sees only its own T_x rounds. The copies' regrets add up, and Σ √T_x ≤ √(|X| T) by the
    Cauchy–Schwarz inequality. So a bound of order √(K T) becomes √(|X| K T), against the best action in each context.
    """

    settings: ClassVar[dict[str, Setting]] = {"by": names()}
    representation: Discretisation
    independent = True

    def __init__(self, problem: BanditProblem, by: tuple[str, ...]) -> None:
        self.representation, self.arms = problem.distinct_contexts(by), problem.actions

    @property
    def cells(self) -> int:
        """|X| K, the number of pairs of a context and an arm."""
        return self.representation.count * self.arms

    @property
    def state_size(self) -> int:
        return 2 * self.cells

    def with_arms(self, arms: int) -> Self:
        """The same algorithm for another number of arms."""
        resized = copy.copy(self)
        resized.arms = arms
        return resized

    def parameters(self, horizon: int) -> tuple[float, float]:
        """The value of `ArmStatistics.parameters`."""
        return 0.0, 0.0

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        shape = self.representation.slots, self.arms
        sums, (pulls, earned, rounds, scale) = summed(shape, shape, shape[:1], SHAPE)
        return OnlineLearner(
            ArmStatistics(pulls, earned, rounds, scale, self.parameters(horizon), np.zeros(self.arms)), sums
        )
