"""What the linear algorithms share: a ridge regression for each arm, updated one round at a time.

Over the rounds in which an arm was played, A = λ I + Σ x xᵀ and θ = A⁻¹ Σ r x. Its estimated reward in context x is
θᵀx, and √(xᵀ A⁻¹ x) measures how uncertain that is.

At the defaults, exploration follows the rewards' standard deviation σ. The penalty then draws each estimate towards the
mean m of all rewards, and not towards 0: θ = A⁻¹ (Σ r x + λ m e₁), where the first feature is the constant. Otherwise
an arm that has never been tried could look far worse than a narrow interval allows.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.errors import InputError
from offbandit.logs.survey import Outcome
from offbandit.online.algorithm import Algorithm, OnlineLearner, Round
from offbandit.online.compiled import step
from offbandit.online.feedback import summed
from offbandit.online.problem import BanditProblem
from offbandit.online.sampling import random
from offbandit.online.scale import SHAPE, deviation, observe, overall_mean
from offbandit.specs import Setting, one_of, real

_TIE = 1e-12  # two equal sums may be rounded apart
_RARE = 50.0  # σ² / m² for clicks at 2%
MAX_COEFFICIENTS = 1 << 24  # actions times the square of the features


class RidgeState(NamedTuple):
    """Every arm's regression on d features."""

    inverse: Floats  # (arms, d, d): A⁻¹, where A = λ I + Σ x xᵀ
    theta: Floats  # (arms, d)
    spectral_bound: Floats  # (arms,): a number b with √(xᵀ A⁻¹ x) ≤ b |x| for all x, from the Frobenius norm of A⁻¹
    multiplier: Floats  # (arms,): the multiple of √(xᵀ A⁻¹ x) to add to each estimate
    scale: Floats  # see scale.py. Its first entry counts the rounds
    gram: Floats  # (arms, d, d): Σ x xᵀ, if the algorithm forgets; otherwise empty
    moment: Floats  # (arms, d): likewise Σ r x
    penalty: float  # λ, on the constant
    slope_penalty: float  # on each other feature
    parameter: float  # one number for the algorithm's own use, such as α
    adapts: bool  # that number is in units of σ
    estimate: Floats  # (arms,), scratch
    direction: Floats  # (d,), scratch


@step
def dot(first: Floats, second: Floats) -> float:
    result = 0.0
    for i in range(len(first)):
        result += first[i] * second[i]
    return result


@step
def variance(state: RidgeState, arm: int, x: Floats) -> float:
    """xᵀ A⁻¹ x. Zeros are skipped, since one-hot features are mostly 0."""
    result = 0.0
    for i in range(len(x)):
        if x[i]:
            result += x[i] * dot(state.inverse[arm, i], x)
    return max(result, 0.0)


@step
def unit(state: RidgeState) -> float:
    """σ at the defaults, and otherwise 1."""
    return deviation(state.scale) if state.adapts else 1.0


@step
def estimate(state: RidgeState, now: Round) -> int:
    """Set `state.estimate` to each arm's θᵀx, and return the first of the best arms on offer."""
    leader, best = 0, -math.inf
    for arm in range(len(state.estimate)):
        state.estimate[arm] = dot(state.theta[arm], now.contexts[now.row])
        if now.offered[arm] and state.estimate[arm] > best:
            leader, best = arm, state.estimate[arm]
    return leader


@step
def highest_index(state: RidgeState, now: Round, rng: Hashes) -> tuple[int, int]:
    """The arm on offer with the highest θᵀx + multiplier · √(xᵀ A⁻¹ x), and how many tie for that.

    The square root costs O(d²), so it is skipped for any arm that `spectral_bound` shows cannot win.
    """
    x, first, ties, factor = now.contexts[now.row], estimate(state, now), 1, unit(state)
    length, leader = factor * math.sqrt(dot(x, x)) * (1 + 1e-9), first
    best = state.estimate[first] + factor * state.multiplier[first] * math.sqrt(variance(state, first, x))
    for arm in range(len(state.estimate)):
        at_most = state.estimate[arm] + max(state.multiplier[arm], 0.0) * state.spectral_bound[arm] * length
        if at_most >= best and arm != first and now.offered[arm]:
            score = state.estimate[arm] + factor * state.multiplier[arm] * math.sqrt(variance(state, arm, x))
            if abs(score - best) <= _TIE * abs(best):
                ties += 1
                leader = arm if random(rng) * ties < 1 else leader
            elif score > best:
                leader, best, ties = arm, score, 1
    return leader, ties


@step
def regress(state: RidgeState, now: Round, arm: int, probability: float, reward: float) -> None:
    """The update step, by the Sherman–Morrison formula.

    With u = A⁻¹ x and g = 1 / (1 + uᵀx), it sets θ ← θ + g (r − θᵀx) u and A⁻¹ ← A⁻¹ − g u uᵀ.
    """
    x, inverse, u = now.contexts[now.row], state.inverse[arm], state.direction
    for i in range(len(x)):
        u[i] = dot(inverse[i], x)
    gain, error, squares = 1 / (1 + dot(u, x)), reward - dot(state.theta[arm], x), 0.0
    for i in range(len(x)):
        state.theta[arm, i] += gain * error * u[i]
        for j in range(len(x)):
            inverse[i, j] -= gain * (u[i] * u[j])
            squares += inverse[i, j] ** 2
    state.spectral_bound[arm] = math.sqrt(math.sqrt(squares))
    for i in range(len(x) if len(state.gram) else 0):
        state.moment[arm, i] += reward * x[i]
        for j in range(len(x)):
            state.gram[arm, i, j] += x[i] * x[j]
    before = overall_mean(state.scale)
    observe(state.scale, reward)
    shift = state.penalty * (overall_mean(state.scale) - before) * state.adapts
    for each in range(len(state.theta) if shift else 0):
        for i in range(len(x)):
            state.theta[each, i] += shift * state.inverse[each, 0, i]


@step
def invert(matrix: Floats) -> None:
    """Invert a positive definite matrix in place, by Gauss–Jordan elimination, which for these needs no pivoting."""
    for k in range(len(matrix)):
        pivot, matrix[k, k] = 1 / matrix[k, k], 1.0
        for j in range(len(matrix)):
            matrix[k, j] *= pivot
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[k, j]


@step
def refresh(state: RidgeState) -> None:
    """Solve every regression again from its sums. The penalty is not aged, so what is forgotten is uncertain again."""
    prior = state.penalty * overall_mean(state.scale) * state.adapts
    for arm in range(len(state.gram)):
        inverse, squares = state.inverse[arm], 0.0
        for i in range(len(inverse)):
            for j in range(len(inverse)):
                inverse[i, j] = state.gram[arm, i, j] + (state.slope_penalty if i else state.penalty) * (i == j)
        invert(inverse)
        for i in range(len(inverse)):
            state.theta[arm, i] = dot(inverse[i], state.moment[arm]) + prior * inverse[i, 0]
            squares += dot(inverse[i], inverse[i])
        state.spectral_bound[arm] = math.sqrt(math.sqrt(squares))


def default_penalties(outcome: Outcome, features: int) -> tuple[float, float]:
    """On the constant, and on each of d other features. With rare rewards, a penalty of 1 would fit only noise.

    A coefficient of variance τ² has the Bayes penalty σ² / τ². Rare rewards differ by about their own mean m: τ² is
    taken as m² / 3 for the constant, and m² / 0.3 d for a feature. Common rewards are often learned faster
    with no such penalty, so it is phased in as they grow rare.
    The numbers are tuned with benchmarks/online_tables.py.
    """
    level = outcome.utility(outcome.mean)
    rarity = (outcome.deviation / outcome.span / max(min(level, 1 - level), 1e-6)) ** 2
    phased = rarity**3 / (rarity**2 + _RARE**2)
    return 1 + 3 * phased, 1 + 0.3 * features * phased


class LinearBandit(Algorithm):
    """An algorithm that keeps a ridge regression for each arm, or one that all share. The setting `penalty` is λ.

    They share one by default where the actions have features. `shared_steps` are then used; see shared.py.
    """

    settings: ClassVar[dict[str, Setting]] = {
        "penalty": real(None, 1e-6, 1e12),
        "shared": one_of(None, "true", "false"),
    }
    shared_steps: tuple[Callable[..., tuple[int, float]], Callable[..., None]]

    refresh = staticmethod(refresh)
    default: ClassVar[float]  # of its own setting, were σ 1; tuned with benchmarks/online_tables.py

    def __init__(
        self, problem: BanditProblem, name: str, penalty: float | None, given: float | None, shared: str | None
    ) -> None:
        self.arms, self.adapts = problem.actions, given is None
        self.parameter = self.default if given is None else given
        self.reads_pairs = problem.facts.models_pairs if shared is None else shared == "true"
        if self.reads_pairs:
            self.representation, self.steps = problem.pair_features, self.shared_steps
            self.models, self.features = 2, problem.pair_features.features
        else:
            self.representation = problem.features(name)
            self.models, self.features = self.arms, self.representation.width
        usual = default_penalties(problem.facts.outcome, self.features - 1) if self.adapts else (1.0, 1.0)
        self.penalty, self.slope_penalty = usual if penalty is None else (penalty, penalty)
        if self.state_size > MAX_COEFFICIENTS:
            counted = "products of features" if self.reads_pairs else f"features, with {self.arms:,} actions"
            raise InputError(
                f"With categories spelled out there are {self.features:,} {counted}, and {name} takes at most "
                f"{math.isqrt(MAX_COEFFICIENTS // self.models):,}. Name fewer with `features`."
            )

    @property
    def state_size(self) -> int:
        return self.models * self.features**2

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        arms, models, d = self.arms, self.models, self.features
        penalties = np.append(self.penalty, np.full(d - 1, self.slope_penalty))
        inverse, theta = np.tile(np.diag(1 / penalties), (models, 1, 1)), np.zeros((models, d))
        if self.reads_pairs:
            inverse[1] = np.sqrt(inverse[1])
        spectral_bound, multiplier = np.full(models, penalties.min() ** -0.5), np.full(models, self.parameter)
        kept = (1 if self.reads_pairs else models) * bool(self.forgetting)
        sums, (scale, gram, moment) = summed(SHAPE, (kept, d, d), (kept, d))
        settings, scratch = (
            (self.penalty, self.slope_penalty, self.parameter, self.adapts),
            (np.zeros(arms), np.zeros(d)),
        )
        state = RidgeState(inverse, theta, spectral_bound, multiplier, scale, gram, moment, *settings, *scratch)
        return OnlineLearner(state, sums)
