"""Step 2 of an evaluation: each row's unbiased score, d + w (r − q). A lift is a difference of scores.

From here to the interval, rewards are scaled into [0, 1], so that no tolerance depends on their unit. Estimators alone
see them in their own units.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError, users_code
from offbandit.estimators import Estimator, Observations, doubly_robust
from offbandit.evaluation.weights import ImportanceWeights
from offbandit.logs.actions import UNKNOWN
from offbandit.logs.batch import Batch
from offbandit.logs.design import Design
from offbandit.logs.survey import Outcome, Values
from offbandit.policies.distributions import Predict
from offbandit.reward_models.crossfit import RewardModel
from offbandit.stats.moments import level
from offbandit.stats.weight_bounds import Range

_WIDEST = (
    1e12  # times the range seen. A declared range is cut to this, which is as good as no limit and keeps sums finite
)


@dataclass(frozen=True)
class RewardScale:
    """The map from a metric's own units to [0, 1]: scaled = (value − origin) / step.

    It is set by the rewards that the log shows, and not by a declared range, so that declaring one can only cut
    intervals short. A proof needs a range that was fixed in advance, so there the declared one is used.
    """

    outcome: Outcome
    weighted: Outcome  # what the weights multiply, and the scale is set by: the same, or for a net value × reward
    origin: float
    step: float  # negative if a long tail points down, as with costs that are minus the revenue, so that it points up
    bounded: bool  # whether no reward is expected outside [0, 1]
    declared: Range | None  # the declared range, scaled, where it is another than [0, 1]
    rates: Range  # what `max_rate` says of an action's mean in any context, scaled; ±∞ where it says nothing
    typical: float  # Σr² / Σr, scaled: the size of the reward that a typical share of the total comes from

    @classmethod
    def of(cls, outcome: Outcome, max_rate: float | None = None, strict: bool = False) -> "RewardScale":
        shown = outcome.undeclared
        shown = shown if shown and outcome.deviation and not strict else outcome
        flipped = not shown.bounded and shown.high + shown.low < 2 * shown.mean
        origin, step = (shown.high, -shown.span) if flipped else (shown.low, shown.span)

        def scaled(low: float, high: float) -> Range:
            least, most = sorted(((low - origin) / step, (high - origin) / step))
            return least, most

        low, high = scaled(outcome.low, outcome.high)
        is_other = outcome.bounded and not (shown.bounded and (low, high) == (0, 1))
        declared = (max(low, -_WIDEST), min(high, _WIDEST)) if is_other else None
        mean, variance = (outcome.mean - origin) / step, (outcome.deviation / step) ** 2
        typical = min(mean + variance / mean, 1.0) if mean > 0 else 1.0
        rates = scaled(-math.inf, math.inf if max_rate is None else max_rate)
        return cls(outcome, outcome, origin, step, shown.bounded, declared, rates, typical)

    @property
    def is_clicks(self) -> bool:
        """Whether every scaled reward is 0 or 1."""
        return self.weighted.is_clicks and abs(self.step) == (self.weighted.undeclared or self.weighted).span

    @property
    def zero(self) -> float:
        """Where the metric's own 0 lies, scaled."""
        return -self.origin / self.step

    def scaled(self, values: Values) -> Values:
        return values if (self.origin, self.step) == (0, 1) else (values - self.origin) / self.step

    def unscaled(self, values: Values) -> Values:
        return values if (self.origin, self.step) == (0, 1) else self.origin + self.step * values

    def restored(self, ends: Range, origin: float) -> Range:
        """An interval in the metric's own units. Give `self.origin` for a value, and 0 for a lift."""
        low, high = sorted(origin + self.step * end + 0.0 for end in ends)  # adding 0.0 turns −0.0 into 0.0
        return low, high


@dataclass(frozen=True)
class ModelScores:
    """The doubly robust score and its parts, scaled. Each array has shape (n,)."""

    predicted: Floats  # q; 0 in rows of weight 0, where it is not needed
    direct: Floats  # d
    correction: Floats  # w (r − q)
    extremes: list[float]  # among them are the least and the largest prediction that went into d
    predict_all: Callable[[], Floats]  # gives q in every row

    @cached_property
    def score(self) -> Floats:
        return self.direct + self.correction

    def minus(self, other: "ModelScores", first: Floats, difference: Floats) -> "ModelScores":
        """For the difference of two policies, given the first one's weights and the difference's."""
        predicted = np.where(difference == 0, 0.0, np.where(first == 0, other.predicted, self.predicted))
        direct, correction = self.direct - other.direct, self.correction - other.correction
        return ModelScores(predicted, direct, correction, self.extremes + other.extremes, self.predict_all)


class MetricScorer:
    """Scores one metric of one batch, for any weights."""

    def __init__(
        self, batch: Batch, design: Design, scale: RewardScale, draws: bool, made: dict[object, Predict] | None = None
    ) -> None:
        """With `draws`, d is a mean over actions drawn from the policy, because summing over all would be slow.

        `made` lets the net and the gross share their predictions; see `RewardModel.on`.
        """
        self.scale, self.raw = scale, batch.metrics[scale.weighted.name]
        self.reward = scale.scaled(self.raw)
        observed = design.observed(batch, scale.weighted.name)
        self.observed = self.reward if observed is self.raw else scale.scaled(observed)
        self.levels = level(self.reward)
        self.untaken = 1 - batch.propensity if design.needs_reward_model else None  # where confounding could hide
        # The baseline's scores, and the shared model's predictions, are needed again for each policy.
        self._predict = lru_cache(2)(partial(RewardModel.on, batch=batch, made=made))
        self._of_policy = lru_cache(8)(partial(_model_scores, batch, self.reward, scale, draws))

    def with_model(self, weights: ImportanceWeights, model: RewardModel | None) -> ModelScores | None:
        """None if there is no model, or these weights need none."""
        if model is None or not (weights.distribution or weights.operands):
            return None
        predict = self._predict(model)
        if weights.operands is None:
            return self._of_policy(weights, predict)
        first, second = (self._of_policy(operand, predict) for operand in weights.operands)
        return first.minus(second, weights.operands[0].weight, weights.weight)

    def observations(
        self, estimator: Estimator, weights: ImportanceWeights, modelled: ModelScores | None
    ) -> Observations:
        """What an estimator is given: the same in the metric's own units."""
        if modelled is None or not estimator.uses_model:
            return Observations(weights.weight, self.raw)
        predicted = modelled.predicted if estimator.skips_zero_weights else modelled.predict_all()
        return Observations(weights.weight, self.raw, *map(self.scale.unscaled, (predicted, modelled.direct)))

    def by_estimator(self, estimator: Estimator, rows: Observations) -> Floats:
        """An estimator's own scores, scaled. It may be the user's, so they are checked."""
        with users_code(f"The estimator {estimator.name}"):
            scores = np.asarray(estimator.scores(rows), dtype=np.float64)
        if scores.shape != rows.weight.shape or not np.isfinite(scores.sum()):
            raise InputError(
                f"The estimator {estimator.name} must give one finite score for each row. If it reads a reward model's "
                "predictions, make it a subclass of Estimator with uses_model = True."
            )
        return self.scale.scaled(scores)


def _model_scores(
    batch: Batch, reward: Floats, scale: RewardScale, draws: bool, weights: ImportanceWeights, predict: Predict
) -> ModelScores:
    distribution, extremes = weights.target or weights.distribution, list[float]()
    assert distribution is not None

    def scaled(action: Ints) -> Floats:
        values, asked = scale.scaled(predict(action)), action != UNKNOWN
        extremes.extend([values[asked].min(), values[asked].max()] if asked.any() else [])
        return np.where(asked, values, 0.0)

    direct = (distribution.expect_by_drawing if draws else distribution.expect)(scaled, batch) * weights.reach
    in_direct = extremes.copy()
    predicted = scaled(np.where(weights.weight != 0, batch.action, UNKNOWN))
    return ModelScores(
        predicted, direct, doubly_robust(weights.weight, reward, predicted), in_direct, lambda: scaled(batch.action)
    )
