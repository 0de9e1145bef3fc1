"""Step 3 of an evaluation: the scores of a batch become sufficient statistics, which merge across batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from offbandit.arrays import Bools, Floats, Ints, distinct, largest_by, total_by
from offbandit.estimators import Estimator
from offbandit.evaluation.scores import MetricScorer, ModelScores
from offbandit.evaluation.weights import ImportanceWeights, LoggingWeights
from offbandit.logs.batch import Batch
from offbandit.logs.segments import Segments
from offbandit.logs.slots import Slots
from offbandit.stats.moments import BINS, LEVELS, Moments, level
from offbandit.stats.observations import CONTROL, with_zero_weight_rows
from offbandit.stats.weight_bounds import MARGIN, Range, WeightBounds

_MAX_UNSEEN_ACTIONS = 100  # that are kept for a warning
_AS_LOGGED = np.array([[0.0], [1.0], [1.0]])  # the logging policy's control is 0, and its score is the reward


@dataclass(frozen=True)
class SufficientStatistics:
    """All that is kept about one policy, or one difference of policies, on one metric.

    `sums` holds:
        rows, size          the number of rows, and their total sample weight
        pages               their number, where the rows are slots
        unsupported         Σ of the policy's probability on actions that could not be logged
        direct              Σ d, if there is a model
        carriers, own carriers, own carrier rows   for a metric with no known range; see tail.py
        scores of NAME      for an estimator with scores of its own, and each of its candidates: Σ score, Σ score², and
                            the rows that it reweights

    `peaks` holds the largest weight and prediction, as `weight` and `q`, and minus the least, as `-weight` and `-q`.
    """

    plain: Moments  # with the score w r; the dimensions are in stats/observations.py
    modelled: Moments | None  # with the score d + w (r − q)
    sums: dict[str, Floats]  # segments run along the last axis
    peaks: dict[str, Floats]  # likewise
    bounds: WeightBounds  # over all segments
    unseen_actions: frozenset[Any] = frozenset()
    exact: bool = False  # the log shows these very rewards
    rowwise: Moments | None = None  # of (C, sample weight, reward) by row, where observations are not plain rows
    exposure: Moments | None = None  # to hidden confounding, where propensities are estimated; see `_exposure`
    joint: Moments | None = None  # of a net: value × reward beside the cost; see `Summariser.with_cost`

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        return SufficientStatistics(
            self.plain + other.plain,
            self.modelled + other.modelled if self.modelled and other.modelled else None,
            {name: values + other.sums[name] for name, values in self.sums.items()},
            {name: np.maximum(values, other.peaks[name]) for name, values in self.peaks.items()},
            self.bounds + other.bounds,
            frozenset(sorted(self.unseen_actions | other.unseen_actions, key=str)[:_MAX_UNSEEN_ACTIONS]),
            self.exact,
            self.rowwise + other.rowwise if self.rowwise and other.rowwise else None,
            self.exposure + other.exposure if self.exposure and other.exposure else None,
            self.joint + other.joint if self.joint and other.joint else None,
        )

    def segment(self, number: int | None) -> "SufficientStatistics":
        """One segment, or with None all together. The properties below are for the result of this."""
        chosen = slice(None) if number is None else slice(number, number + 1)
        return SufficientStatistics(
            self.plain.group(number),
            self.modelled and self.modelled.group(number),
            {name: values[..., chosen].sum(axis=-1) for name, values in self.sums.items()},
            {name: values[..., chosen].max(axis=-1) for name, values in self.peaks.items()},
            self.bounds,
            self.unseen_actions,
            self.exact,
            self.rowwise and self.rowwise.group(number),
            self.exposure and self.exposure.group(number),
            self.joint and self.joint.group(number),
        )

    def repeated(self, times: float) -> "SufficientStatistics":
        """As if each observation had been made so many times."""
        modelled, rowwise = (moments and moments.repeated(times) for moments in (self.modelled, self.rowwise))
        sums, bounds = {name: values * times for name, values in self.sums.items()}, self.bounds.repeated(times)
        plain = self.plain.repeated(times)
        return replace(self, plain=plain, modelled=modelled, rowwise=rowwise, sums=sums, bounds=bounds)

    @property
    def rows(self) -> float:
        return float(self.sums["rows"])

    @property
    def decisions(self) -> float:
        """The number of the log's own rows."""
        return float(self.sums.get("pages", self.sums["rows"]))

    @property
    def size(self) -> float:
        return float(self.sums["size"])

    @property
    def observations(self) -> float:
        """The number of rows, or of units."""
        return float(self.plain.count.sum())

    @property
    def has_units(self) -> bool:
        """Whether some observation is several rows."""
        return self.observations < self.rows * (1 - 1e-12)

    @property
    def of_rows(self) -> Moments:
        """Moments by row, whose first dimension is the control and whose third is the partner."""
        return self.rowwise or self.plain

    @property
    def draws(self) -> float:
        """The number of independent draws of an action: the units if each keeps one, or else the rows."""
        by_row, by_unit = self.of_rows.squares[CONTROL], self.plain.squares[CONTROL]
        if not self.has_units or by_row < MARGIN * self.size:
            return self.observations
        return float(np.clip(self.size * by_row / max(by_unit, MARGIN), self.observations, self.rows))

    @property
    def seen(self) -> Range:
        """The range of the weights in the log."""
        return -float(self.peaks["-weight"]), float(self.peaks["weight"])

    @property
    def predictions(self) -> Range:
        """The range of the model's predictions."""
        return -float(self.peaks["-q"]), float(self.peaks["q"])

    def mean(self, name: str) -> float:
        """The mean over rows of one of the sums."""
        return float(self.sums[name]) / self.size


@dataclass(frozen=True, eq=False)
class Grouping:
    """How the rows of a batch form segments, and independent observations within them."""

    segment: Ints | None  # of each row; None if there is only one
    segments: int
    rows: int
    sample_weight: Floats | None
    observation: Ints | None = None  # of each row, where an observation is a unit
    observation_segment: Ints | None = None
    top_slots: Ints | None = None  # where the rows are the slots of pages

    @classmethod
    def of(cls, batch: Batch, segments: Segments | None) -> "Grouping":
        segment, count = (segments.of(batch), len(segments.labels)) if segments else (None, 1)
        if batch.unit is None:
            return cls(segment, count, len(batch), batch.sample_weight)
        unit = batch.frame[batch.unit].rle_id().to_numpy().astype(np.int64)
        keys, observation = distinct(unit if segment is None else unit * count + segment)
        top_slots = Slots.of(batch.frame).starts if batch.click_model else None
        return cls(segment, count, len(batch), batch.sample_weight, observation, keys % count, top_slots)

    def by_action(self, batch: Batch) -> "Grouping":
        """Each segment cut again by the logged action."""
        actions = len(batch.actions)
        segment = batch.action if self.segment is None else self.segment * actions + batch.action
        return Grouping(segment, self.segments * actions, self.rows, self.sample_weight)

    def take(self, rows: Ints) -> "Grouping":
        """Some rows, where each is an observation of size 1."""
        return Grouping(None if self.segment is None else self.segment[rows], self.segments, len(rows), None)

    @property
    def has_sizes(self) -> bool:
        return self.sample_weight is not None or self.observation is not None

    @cached_property
    def count(self) -> Floats:
        """The rows of each segment."""
        return np.array([float(self.rows)]) if self.segment is None else total_by(self.segment, None, self.segments)

    @cached_property
    def size(self) -> Floats:
        """The total sample weight of each segment."""
        return self.count if self.sample_weight is None else self.total(np.ones(self.rows))

    def total(self, values: Floats | Bools | None) -> Floats:
        """The sum in each segment, by sample weight. None stands for zeros."""
        if values is None:
            return np.zeros(self.segments)
        values = values if self.sample_weight is None else values * self.sample_weight
        if self.segment is None:
            return np.asarray(values.sum(keepdims=True), dtype=np.float64)
        return total_by(self.segment, values, self.segments)

    def count_with(self, marked: Bools) -> Floats:
        """For each segment, the observations that have a marked row."""
        segment = self.segment
        if self.observation is not None:
            marked, segment = total_by(self.observation, marked, 0) > 0, self.observation_segment
        if segment is None:
            return np.array([float(np.count_nonzero(marked))])
        return total_by(segment, marked, self.segments)

    def largest(self, values: Floats) -> Floats:
        return values.max(keepdims=True) if self.segment is None else largest_by(self.segment, values, self.segments)

    def by_observation(self, values: Floats) -> Floats:
        """The sum in each observation, by sample weight."""
        values = values if self.sample_weight is None else values * self.sample_weight
        return values if self.observation is None else total_by(self.observation, values, 0)

    def moments(self, control: Floats, scores: Floats, partner: Floats, levels: Ints) -> Moments:
        """`levels` are those of what varies among rows of like weight: the reward, or the model's residual."""
        columns, segment = [control, scores, partner], self.segment
        if self.has_sizes:
            columns = [self.by_observation(column) for column in (*columns, np.ones(self.rows))]
            segment = segment if self.observation is None else self.observation_segment
            levels = level(np.where(columns[1] == 0, -columns[2], columns[1]))
        return Moments.of(columns, level(columns[0]) * LEVELS + levels, segment)

    def covariances(self, columns: list[Floats]) -> Moments:
        """Of these columns and the size, with no bins."""
        columns = [self.by_observation(column) for column in (*columns, np.ones(self.rows))]
        segment = self.segment if self.observation is None else self.observation_segment
        return Moments.of(columns, np.zeros(len(columns[0]), dtype=np.int64), segment)

    def row_moments(self, control: Floats, reward: Floats, levels: Ints) -> Moments:
        """Of (C, sample weight, reward), with each row counted by its sample weight."""
        size = np.ones(self.rows) if self.sample_weight is None else self.sample_weight
        return Moments.of([control, size, reward], level(control) * LEVELS + levels, self.segment, self.sample_weight)


@dataclass(frozen=True)
class Summariser:
    """Makes the statistics of one metric of one batch, cut into segments in one way."""

    scorer: MetricScorer
    grouping: Grouping
    carries_variance: Bools | None  # laid out like the observed rewards; None if their range is known

    def __call__(
        self, weights: ImportanceWeights, modelled: ModelScores | None, estimators: dict[str, Estimator]
    ) -> SufficientStatistics:
        grouping = self.grouping
        sums = {"rows": grouping.count, "size": grouping.size, "unsupported": grouping.total(weights.unsupported)}
        if grouping.top_slots is not None:
            sums["pages"] = grouping.take(grouping.top_slots).count
        if self.carries_variance is not None and not weights.operands:
            sums |= self._carriers(weights, self.carries_variance)
        if weights.distribution and not weights.exact:
            with_scores = {name: each for name, each in estimators.items() if each.overrides("scores")}
            sums |= {f"scores of {name}": self._own_sums(each, weights, modelled) for name, each in with_scores.items()}
        limits, with_model, rowwise, exposure = {"-weight": -weights.lightest}, None, None, None
        if grouping.has_sizes and (weights.distribution or weights.operands or weights.exact):
            rowwise = grouping.row_moments(weights.weight - weights.expected, self.scorer.reward, self.scorer.levels)
        if modelled is not None:
            with_model = self._moments(weights, modelled.score, level(self.scorer.reward - modelled.predicted))
            sums["direct"] = grouping.total(modelled.direct)
            extremes = modelled.extremes + [0.0] * bool(weights.unseen_actions)  # an unseen action counts in d as 0
            limits |= {"q": max(extremes, default=0.0), "-q": -min(extremes, default=0.0)}
            exposure = self._exposure(weights, modelled)
        plain, heaviest = self._without_model(weights)
        peaks = {"weight": heaviest} | {name: np.full(grouping.segments, peak) for name, peak in limits.items()}
        unseen = frozenset(weights.unseen_actions)
        return SufficientStatistics(
            plain, with_model, sums, peaks, weights.bounds, unseen, weights.exact, rowwise, exposure
        )

    def with_cost(
        self, weights: ImportanceWeights, modelled: ModelScores | None, cost: "Summariser", spent: ImportanceWeights
    ) -> Moments:
        """The moments of (C, Y, partner) of this metric, its Y with the model, the same three of the cost, and M."""
        own = self._columns(weights, weights.score(self.scorer.observed))
        theirs = cost._columns(spent, spent.score(cost.scorer.observed))
        return self.grouping.covariances([*own, own[1] if modelled is None else modelled.score, *theirs])

    def _exposure(self, weights: ImportanceWeights, modelled: ModelScores) -> Moments | None:
        """What stats/sensitivity.py needs: the predicted rates of clicks, or the residuals, counted by |w| (1 − p).

        Rows of negative weight, which are the baseline's, have the bins from `LEVELS` on.
        """
        scorer, grouping = self.scorer, self.grouping
        if scorer.untaken is None:
            return None
        counts = (
            np.abs(weights.weight)
            * scorer.untaken
            * (1.0 if grouping.sample_weight is None else grouping.sample_weight)
        )
        rows = np.flatnonzero(counts > 0)
        values = modelled.predicted[rows] if scorer.scale.is_clicks else (scorer.reward - modelled.predicted)[rows]
        # Levels are fine near 0 and coarse near 1, so a rate over ½ is binned by its distance from 1.
        levels = level(np.where(values > 0.5, values - 1 - MARGIN, values) if scorer.scale.is_clicks else values)
        segment = None if grouping.segment is None else grouping.segment[rows]
        return Moments.of([values], (weights.weight[rows] < 0) * LEVELS + levels, segment, counts[rows])

    def _without_model(self, weights: ImportanceWeights) -> tuple[Moments, Floats]:
        """The moments, and each segment's largest weight."""
        scorer, grouping = self.scorer, self.grouping
        if isinstance(weights, LoggingWeights) and not grouping.has_sizes:
            return self._logged, np.ones(grouping.segments)
        if not (weights.exact or grouping.has_sizes) and (rows := weights.played) is not None:
            w, r, some = weights.weight[rows], scorer.reward[rows], grouping.take(rows)
            played = some.moments(w - 1, w * r, r, scorer.levels[rows])
            return with_zero_weight_rows(played, self._logged), np.maximum(some.largest(w), 0)
        scores = weights.score(scorer.observed)
        levels = level(scores) if weights.exact else scorer.levels
        return self._moments(weights, scores, levels), grouping.largest(weights.weight)

    def _moments(self, weights: ImportanceWeights, scores: Floats, levels: Ints) -> Moments:
        return self.grouping.moments(*self._columns(weights, scores), levels)

    def _columns(self, weights: ImportanceWeights, scores: Floats) -> tuple[Floats, Floats, Floats]:
        partner = weights.operands[0].weight - 1 if weights.operands else self.scorer.reward
        return weights.weight - weights.expected, scores, partner

    @cached_property
    def _logged(self) -> Moments:
        """The logging policy's moments, which need only the rewards."""
        return Moments.of([self.scorer.reward], self.scorer.levels, self.grouping.segment).mapped(_AS_LOGGED)

    def _carriers(self, weights: ImportanceWeights, carries: Bools) -> dict[str, Floats]:
        """How many observations carry the reward's variance: of all, and of those that the policy gives weight."""
        own = weights.score(carries.astype(np.float64)) != 0
        anyone = own if weights.exact else carries
        counts = {"carriers": self.grouping.count_with(anyone), "own carriers": self.grouping.count_with(own)}
        if self.grouping.observation is None:
            return counts
        return counts | {"own carrier rows": replace(self.grouping, observation=None).count_with(own)}

    def _own_sums(self, estimator: Estimator, weights: ImportanceWeights, modelled: ModelScores | None) -> Floats:
        rows, sums = self.scorer.observations(estimator, weights, modelled), []
        for candidate in estimator.candidates():
            scores = self.scorer.by_estimator(candidate, rows)
            sums.append([self.grouping.total(terms) for terms in (scores, scores * scores, candidate.reweighted(rows))])
        return np.array(sums)


def split_by_action(shared: SufficientStatistics, bounds: list[WeightBounds]) -> Iterator[SufficientStatistics]:
    """The statistics of "always take a" for each action a, so that a thousand actions cost no more to scan than one.

    `shared` is for the weights 1/p, with each segment cut by the logged action. "Always a" has those weights on the
    rows that logged a, and weight 0 on the rest. `bounds` are those of each action's policy.
    """
    actions = len(bounds)
    segment, action = np.divmod(shared.plain.key // BINS, actions)
    plain = replace(shared.plain, key=segment * BINS + shared.plain.key % BINS)
    everyone = plain.rekeyed(segment * BINS + plain.key % LEVELS)
    sums = {name: values.reshape(-1, actions).sum(axis=1) for name, values in shared.sums.items()}
    order, zeros = np.argsort(action, kind="stable"), np.zeros(len(sums["rows"]))
    for index, bins in enumerate(np.split(order, action[order].searchsorted(np.arange(1, actions)))):
        peaks = {"weight": np.maximum(shared.peaks["weight"][index::actions], 0), "-weight": zeros}
        carriers = {"own carriers": shared.sums["carriers"][index::actions]} if "carriers" in sums else {}
        moments = with_zero_weight_rows(plain[bins], everyone)
        yield SufficientStatistics(moments, None, sums | carriers, peaks, bounds[index])
