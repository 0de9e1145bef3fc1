"""The score matrix Γ, which turns learning from a log into an argmax.

Γ[i, a] is an unbiased estimate of the reward of action a in row i. With the logged action a_i, its propensity p_i, its
reward r_i and a cross-fitted reward model q, the doubly robust score (Dudík, Langford and Li 2011) is

    Γ[i, a] = q(x_i, a) + 1[a = a_i] (r_i − q(x_i, a)) / p_i.

The `ips` score has q = 0. With full information, Γ is the table of rewards. Rewards and costs are first mapped to
utilities, so that the worst is 0 and the best is 1.

With several loggers, each row's 1 / p_i is multiplied by its logger's factor (policies/loggers.py).

One lucky row with a tiny propensity can outweigh all the evidence against its action. So the doubly robust score is
pessimistic about such rows: a correction x = (r − q) / p above a threshold T counts as T (1 + ln(x / T)). This is the
logarithmic smoothing of Sakhi, Aouali, Alquier and Chopin (2024), applied only to the tail, so that well explored
actions keep unbiased scores.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from offbandit.arrays import Floats
from offbandit.learning.rows import Feedback, ScoredBatch, TrainingRows, design_of_batch, mapper
from offbandit.logs.batch import Batch
from offbandit.logs.design import Design
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.logs.survey import Outcome
from offbandit.policies.loggers import ActionFactors
from offbandit.reward_models.crossfit import RewardModel, fit_reward_model, is_ready_made, model_columns

OBJECTIVES = ("dr", "ips")
# The default size of the sample in memory is the smaller of these.
MAX_ROWS = 200_000
_MAX_SCORES = 1 << 24  # rows times actions: 128 MB
_PART_ROWS = 1 << 15  # for which one thread predicts
# T is this times σ √(K n), the standard error of an action's total score under uniform logging. In simulated ε-greedy,
# softmax and Thompson logs, regret fell as it went from 2 to ¼, and little beyond.
_SMOOTHED_FROM = 0.25


@dataclass(frozen=True)
class Scorer:
    """Gives a batch its score matrix. `Scorer(log.reward)` gives `ips` scores."""

    outcome: Outcome
    model: RewardModel | None = None
    design: Design | None = None  # by default, that of each batch
    factors: ActionFactors | None = None
    threshold: float = math.inf  # T
    level: float = 0.0  # q, where there is no model

    @classmethod
    def fit(
        cls,
        log: Log,
        outcome: Outcome,
        sample: Batch,
        objective: str,
        seed: int,
        count: int,
        factors: ActionFactors | None = None,
    ) -> "Scorer":
        """For `count` training rows. A reward model is fitted on `sample`, if needed and both folds have rows."""
        needs_model = objective == "dr" and log.design.has_logging_policy and len(np.unique(sample.cv_fold(seed))) > 1
        needs_model = needs_model and not (is_ready_made(log) and outcome.name not in log.own_metrics)
        model = fit_reward_model(log, sample, outcome.name, seed) if needs_model else None
        actions, deviation = len(log.actions), outcome.deviation / outcome.span
        threshold = max(_SMOOTHED_FROM * deviation * math.sqrt(actions * count), 2 * actions)  # uniform logs stay below
        return cls(outcome, model, log.design, factors, threshold)

    @property
    def objective(self) -> str:
        """The kind of score, as the report names it."""
        if self.design and not self.design.has_logging_policy:
            return "rewards"
        return "dr" if self.model else "ips"

    def __call__(self, batch: Batch) -> ScoredBatch:
        design, utility = self.design or design_of_batch(batch), self.outcome.utility
        batch = batch if self.factors is None else replace(batch, propensity=batch.propensity / self.factors(batch))
        reward, shape = utility(design.observed(batch, self.outcome.name)), (len(batch), len(batch.actions))
        predicted = np.full(shape, self.level) if self.model is None else utility(_predictions(self.model, batch))
        feedback = None
        if design.has_logging_policy:
            baseline = predicted.mean(axis=1)
            feedback = Feedback(reward, None if self.model is None else baseline, less_baseline(reward, baseline))
        ips = None if self.model is None else reward / batch.propensity
        reward = reward if self.model is None else _pessimistic(reward, predicted, batch, self.threshold)
        return ScoredBatch(batch, design.score_matrix(batch, reward, predicted), design, feedback, ips)

    def without_model(self, rows: TrainingRows) -> TrainingRows:
        """The same rows with `ips` scores."""
        plain = replace(self, model=None)
        return TrainingRows(rows.sample.without_model(), rows.stream and replace(rows.stream, score=plain))


def columns_scored(log: Log, read: tuple[str, ...]) -> tuple[str, ...]:
    """The columns that a batch needs in order to be scored, and then learned from by a class that reads `read`."""
    return unique([*read, *log.roles.context, *model_columns(log), *log.where_columns])


def default_rows(log: Log) -> int:
    """How many rows to hold in memory, unless the user says."""
    return min(MAX_ROWS, max(_MAX_SCORES // len(log.actions), 100))


def _predictions(model: RewardModel, batch: Batch) -> Floats:
    return np.vstack(list(mapper(len(batch) > 2 * _PART_ROWS)(model.table, batch.slices(_PART_ROWS))))


def _pessimistic(reward: Floats, predicted: Floats, batch: Batch, threshold: float) -> Floats:
    """The rewards, with each one lowered whose correction (r − q) / p is above T, so that it is T (1 + ln(x / T))."""
    q = predicted[np.arange(len(batch)), batch.action]
    ratio = np.maximum((reward - q) / batch.propensity / threshold, 1)
    return np.where(ratio > 1, q + (reward - q) * (1 + np.log(ratio)) / ratio, reward)


def less_baseline(reward: Floats, baseline: Floats) -> Floats:
    """r − β (b − mean b), where β is the slope of r on the baseline b, clipped to [0, 1].

    What all actions share in a context does not change which is best, and it is noise to a model of one action's rows.
    The slope keeps a useless baseline from adding noise of its own.
    """
    centred = baseline - baseline.mean()
    slope = (centred * reward).sum() / ((centred * centred).sum() + 1e-12)
    return np.asarray(reward - np.clip(slope, 0, 1) * centred)
