"""The pass over the log for a curve: every step's score and cost, summed by its bin and by a random group of rows.

The groups are independent, since a unit's rows share one. So the spread between them gives the variance of anything
that is worked out from the sums, whatever the units and the sample weights.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from offbandit.arrays import Bools, Floats, Ints, total_by
from offbandit.errors import InputError
from offbandit.evaluation.curve.priorities import ByGain, Priority
from offbandit.evaluation.planning import scales_of
from offbandit.evaluation.statistics import Grouping
from offbandit.evaluation.tail import Tail
from offbandit.logs.batch import Batch
from offbandit.logs.costs import Costs
from offbandit.logs.design import Design
from offbandit.logs.hashing import mix
from offbandit.logs.log import Log
from offbandit.policies.distributions import Deterministic
from offbandit.policies.logging import LoggingPolicy
from offbandit.reward_models.crossfit import RewardModel
from offbandit.stats.qini import Steps, marginal_prices, price_bins, round_budgets

_GROUP_BITS = 7
GROUPS = 1 << _GROUP_BITS  # with so many, Student's t is within 1% of the normal at 95%
# Further bin edges, as shares of all steps. AUTOC weighs the top ranks most, so the bins are finest there.
_RANKS = np.concatenate([0.04 / 2.0 ** np.arange(1, 5), np.arange(1, 25) / 25])


@dataclass(frozen=True)
class CurveTotals:
    """Sums by sample weight, with G groups, B bins and K actions. Scores are divided by `CurveScan.unit`."""

    size: Floats  # (G,)
    gain: Floats  # (G, B): of the steps' doubly robust scores
    spend: Floats  # (G, B)
    arrivals: Floats  # (G, B, K): of the steps to each action
    departures: Floats  # (G, B, K): and from it
    effects: Floats  # (G, K): of each action's score over the control's, in the rows that may play it
    offers: Floats  # (G, K): of those rows
    costs: Floats  # (K,): of its cost in them
    # With bandit feedback, the next two are of the rows that logged a treatment, and then of those with the control.
    weight: Floats  # (2, G, B): what the steps add to the importance weights w
    powers: Floats  # (2, 2, B): to Σ w², and to Σ w³
    unsupported: Floats  # (B,): of the steps that the logging policy could not have shown
    residuals: Floats  # Σ e² and Σ |e|³ over observations, for the rewards less their predictions
    counts: Floats  # the observations; those that carry the reward's variance; the rows that do; and all rows

    def __add__(self, other: "CurveTotals") -> "CurveTotals":
        return CurveTotals(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class CurveScan:
    """The function from a batch to its `CurveTotals`. It can travel to a cluster."""

    priority: Priority
    design: Design
    logging_policy: LoggingPolicy
    costs: Costs
    tail: Tail  # whose scale is that of value × reward
    model: RewardModel | None
    means: Floats  # (K,): each action's self-normalised mean reward, which stands in for a model
    by_share: bool = False  # the actions do not differ in cost, so each treatment counts as 1
    thresholds: Floats = field(default_factory=lambda: np.array([np.inf]))  # the bins' edges, falling
    budgets: Floats = field(default_factory=lambda: np.zeros(0))  # at which the curve is read, besides its two ends
    last: float = -np.inf  # the price at which it ends

    @classmethod
    def of(cls, log: Log, sample: Batch, priority: Priority, model: RewardModel | None) -> "CurveScan":
        """With a bin's edge at the price where the sample reaches each round budget, so that few bins are enough."""
        tail, costs = Tail.of(log, scales_of(log, strict=False)[log.reward.name]), log.costs or Costs()
        means, logging_policy = _action_means(log, sample), LoggingPolicy.of(log)
        scan = cls(priority, log.design, logging_policy, costs, tail, model and model.priced(log.costs), means)
        steps, spend = scan._steps(sample)
        if not (spend > 0).any():
            steps, spend = (scan := replace(scan, by_share=True))._steps(sample)
        if not len(spend):
            raise InputError("The policy plays the control in every row, so `curve` has no rows to rank. Give another.")
        weight = sample.row_weight[steps.row]
        spend = spend * weight / sample.row_weight.sum()
        last = scan._last_price(steps.price[spend > 0].max(), len(sample.actions))
        budgets = round_budgets(spend[steps.price == np.inf].sum(), spend[steps.price > last].sum())
        ranked = np.flatnonzero(steps.price < np.inf)
        free = spend.sum() - spend[ranked].sum()
        edges = [
            marginal_prices(steps.price[ranked], spend[ranked], budgets - free),
            marginal_prices(steps.price[ranked], weight[ranked], _RANKS * weight[ranked].sum()),
        ]
        thresholds = np.unique(np.concatenate([*edges, [np.inf], [0.0] * (last == 0)]))[::-1]
        return replace(scan, thresholds=thresholds, budgets=budgets, last=last)

    def _last_price(self, highest: float, actions: int) -> float:
        """Among several paid treatments the curve ends at λ = 0. Beyond, rows would move to dearer and worse ones."""
        has_upgrades = isinstance(self.priority, ByGain) and actions > 2 and not self.by_share
        return 0.0 if has_upgrades and highest > 0 else -np.inf

    @property
    def unit(self) -> float:
        """Scores are divided by this, which keeps their powers finite and turns a fall in a cost into a gain."""
        outcome = self.tail.scale.weighted
        return abs(self.tail.scale.step) * (-1 if outcome.lower_is_better else 1)

    def __call__(self, batch: Batch) -> CurveTotals:
        (steps, spend), (scores, residual) = self._steps(batch), self._scores(batch)
        bins, actions = 2 * len(self.thresholds), len(batch.actions)
        group, size = (mix(batch.key) >> np.uint64(64 - _GROUP_BITS)).view(np.int64), batch.sample_weight
        bin_of = price_bins(steps.price, self.thresholds)
        cell, weight = group[steps.row] * bins + bin_of, None if size is None else size[steps.row]

        def by_cell(values: Floats) -> Floats:
            return total_by(cell, values if weight is None else values * weight, GROUPS * bins).reshape(GROUPS, bins)

        def by_action(action: Ints) -> Floats:
            return total_by(cell * actions + action, weight, GROUPS * bins * actions).reshape(GROUPS, bins, actions)

        def by_group(table: Floats) -> Floats:
            return np.column_stack([total_by(group, column, GROUPS) for column in table.T])

        offers = self._allowed(batch) * batch.row_weight[:, None]
        return CurveTotals(
            total_by(group, size, GROUPS),
            by_cell(steps.change(scores)),
            by_cell(spend),
            by_action(steps.target),
            by_action(steps.source),
            by_group((scores - scores[:, self.priority.control, None]) * offers),
            by_group(offers),
            np.einsum("ij,ij->j", offers, np.broadcast_to(self._costs(batch), offers.shape)),
            *self._weights(batch, steps, cell, bins),
            total_by(bin_of[self._unsupported(batch, steps)], None, bins),
            *self._spread(batch, residual),
        )

    def _steps(self, batch: Batch) -> tuple[Steps, Floats]:
        """With what each one costs."""
        steps = self.priority.steps(batch, costs := self._costs(batch), self._allowed(batch))
        return steps, steps.change(costs)

    def _costs(self, batch: Batch) -> Floats:
        """(n, K) or (1, K): over the control's."""
        control = self.priority.control
        if self.by_share:
            return np.where(np.arange(len(batch.actions))[None] == control, 0.0, 1.0)
        table = self.costs.table(batch.frame, batch.actions)
        return np.asarray(table - table[:, control, None])

    def _allowed(self, batch: Batch) -> Bools:
        """(n, K) or (1, K). A row that does not offer the control has no gain over it, and is left alone."""
        if batch.available is None:
            return np.ones((1, len(batch.actions)), dtype=bool)
        return batch.available & batch.available[:, self.priority.control, None]

    def _scores(self, batch: Batch) -> tuple[Floats, Floats]:
        """Each action's doubly robust score, (n, K), and each row's residual."""
        shape = len(batch), len(batch.actions)
        predicted = self.model.table(batch) if self.model else self.costs.values(batch.frame)[:, None] * self.means
        predicted = np.broadcast_to(predicted, shape) / self.unit
        observed = self.design.observed(batch, self.tail.scale.weighted.name) / self.unit
        if self.design.has_logging_policy:
            residual = observed - predicted[np.arange(len(batch)), batch.action]
        else:
            residual = np.ptp(observed - predicted, axis=1)
        return self.design.score_matrix(batch, observed, predicted), residual

    def _weights(self, batch: Batch, steps: Steps, cell: Ints, bins: int) -> tuple[Floats, Floats]:
        """`CurveTotals.weight` and `powers`. A step changes a row's weight if it is to or from the logged action."""
        logged = batch.action[steps.row]
        change = (logged == steps.target).astype(np.int64) - (logged == steps.source)
        shown = np.flatnonzero((change != 0) & self.design.has_logging_policy)
        row, cell, side = steps.row[shown], cell[shown], logged[shown] == self.priority.control
        inverse = 1 / batch.propensity[row]
        weight = np.where(side, -change[shown], change[shown]) * batch.row_weight[row] * inverse
        by_bin = [total_by(side * bins + cell % bins, weight * inverse**power, 2 * bins) for power in (1, 2)]
        by_cell = total_by(side * GROUPS * bins + cell, weight, 2 * GROUPS * bins)
        return by_cell.reshape(2, GROUPS, bins), np.reshape(by_bin, (2, 2, bins))

    def _unsupported(self, batch: Batch, steps: Steps) -> Bools:
        """The steps to or from an action that the logging policy could not take in that row."""
        marked, logger = np.zeros(len(steps.row), dtype=bool), self.logging_policy
        table = logger.probabilities(batch)
        for action in range(len(batch.actions)) if self.design.has_logging_policy else ():
            if (outside := logger.unsupported(Deterministic(np.full(len(batch), action)), batch, table)) is not None:
                marked |= (outside[steps.row] > 0) & ((steps.source == action) | (steps.target == action))
        return marked

    def _spread(self, batch: Batch, residual: Floats) -> tuple[Floats, Floats]:
        """`CurveTotals.residuals` and `counts`."""
        grouping = Grouping.of(batch, None)
        size = np.abs(grouping.by_observation(residual))
        carries = np.asarray(self.tail.carries_variance(batch).reshape(len(batch), -1).any(axis=1))
        counts = [len(size), grouping.count_with(carries)[0], np.count_nonzero(carries), len(batch)]
        return np.array([(squares := size * size).sum(), (squares * size).sum()]), np.array(counts, dtype=np.float64)


def _action_means(log: Log, sample: Batch) -> Floats:
    """Of the log's own outcome. An action that the sample lacks gets the overall mean."""
    observed, actions = log.design.observed(sample, log.gross.name), len(log.actions)
    if not log.design.has_logging_policy:
        return np.asarray(np.average(observed, axis=0, weights=sample.row_weight))
    weight = sample.row_weight / sample.propensity
    totals, weights = (total_by(sample.action, values, actions) for values in (weight * observed, weight))
    return np.asarray(np.divide(totals, weights, out=np.full(actions, log.gross.mean), where=weights > 0))
