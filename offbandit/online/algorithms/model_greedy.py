"""Contextual ε-greedy over any model of the reward: the spec `epsilon-greedy:model=…`."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from offbandit.arrays import Floats, Hashes
from offbandit.logs.batch import Batch
from offbandit.online.algorithm import Algorithm, OnlineLearner
from offbandit.online.algorithms import refitting
from offbandit.online.problem import BanditProblem
from offbandit.policies.base import Policy, Uniform
from offbandit.policies.distributions import Stochastic
from offbandit.reward_models.crossfit import RewardModel, known_model, recipe_for
from offbandit.reward_models.examples import Examples
from offbandit.specs import Setting, real, text

GROWTH = 1.25
_FIRST_FIT = 10  # rounds for each action
_EXPLORATION = 0.25  # tuned with benchmarks/online_tables.py


def fading_epsilon(rewards: Floats, rounds: float, actions: int) -> float:
    """The default ε. Rare rewards teach little in each round, so it fades with the clicks and not with the rounds.

    (Σ r)² / Σ r² counts the clicks, and does as much for other rewards whatever their unit. `rewards` are the latest of
    so many `rounds`.

    >>> fading_epsilon(np.array([0.0, 0.0, 0.0, 1.0]), rounds=400, actions=4)
    0.05
    """
    clicks = rounds * float(rewards.mean() ** 2 / (rewards**2).mean()) if rewards.any() else 0.0
    return min(_EXPLORATION * math.sqrt(actions / clicks), 1.0) if clicks else 1.0


@dataclass(frozen=True, eq=False)
class ExploringLeader(Policy):
    """With probability ε any action on offer, and otherwise one with the highest predicted reward."""

    model: RewardModel
    epsilon: float

    @property
    def columns(self) -> tuple[str, ...]:
        return self.model.columns

    def choose(self, batch: Batch) -> Stochastic:
        uniform = Uniform().choose(batch).table(len(batch.actions))
        predicted = np.where(uniform > 0, self.model.table(batch), -np.inf)
        leaders = predicted == predicted.max(axis=1, keepdims=True)
        return Stochastic(self.epsilon * uniform + (1 - self.epsilon) * leaders / leaders.sum(axis=1, keepdims=True))


class ModelGreedy(Algorithm):
    """Explore uniformly with probability ε, and otherwise play the action that a model of the reward favours.

    Settings:
        model: linear, forest, boosting, or `python:MODULE:OBJECT` for any scikit-learn model.
        epsilon: ε. By default it is ¼ √(K / n) at a fit after n clicks, so exploration fades as the model improves.
            For other rewards, n = (Σ r)² / Σ r².
        growth: the model is fitted again whenever the rounds have grown by this factor.

    Choice:
        P(a) = ε / K + (1 − ε) · 1[a = argmax q(x, a)]. It plays uniformly until the first fit, after 10 K rounds.

    Update:
        The round is stored. Each fit regresses the reward on the context, for each action, over the latest rounds.

    Guarantee:
        None is reported, since it depends on the model.

    References:
        Bietti, Agarwal and Langford (2021), A contextual bandit bake-off.
    """

    settings: ClassVar[dict[str, Setting]] = {
        "model": text(),
        "epsilon": real(None, 0, 1),
        "growth": real(GROWTH, 1, 100),
    }
    steps = refitting.choose, refitting.store_feedback

    def __init__(
        self, problem: BanditProblem, model: Any, epsilon: float | None = None, growth: float = GROWTH
    ) -> None:
        self.encoder, self.seed = problem.features("epsilon-greedy:model=").encoder, problem.facts.scope.seed
        self.model, self.epsilon, self.growth, self.actions = known_model(model), epsilon, growth, problem.actions
        self.representation = refitting.RawColumns(problem.facts.scope.features)

    @property
    def state_size(self) -> int:
        return refitting.MEMORY * (4 + len(self.representation.columns))

    def start(self, horizon: int, rng: Hashes) -> OnlineLearner:
        schedule = partial(refitting.growing, self.growth, _FIRST_FIT * self.actions, self.forgetting)
        return refitting.RefittingLearner(self, self._fit, schedule, refitting.MEMORY, rng)

    def _fit(self, batch: Batch, scores: Floats, learned: int) -> Policy:
        columns = self.representation.columns
        read, fit = recipe_for(self.model, self.encoder, columns, self.seed)
        regression = fit(Examples(read(batch), batch.action, batch.reward, batch.sample_weight, self.actions))
        fading = fading_epsilon(batch.reward, min(learned, self.forgetting.span), self.actions)
        model = RewardModel("model", columns, read, (regression,), self.seed)
        return ExploringLeader(model, fading if self.epsilon is None else self.epsilon)
