"""Whether a reward with no known range has shown enough of its tail for a verdict.

Where three customers in a thousand buy, those three rows carry all the variance, and a far larger purchase may be yet
to come. Taking a cost from every treated row changes nothing in that, so rewards are measured from their action's mean.
"""

from dataclasses import dataclass

import numpy as np

from offbandit.arrays import Bools, Floats
from offbandit.evaluation.scores import RewardScale
from offbandit.evaluation.statistics import SufficientStatistics
from offbandit.logs.batch import Batch
from offbandit.logs.design import Design
from offbandit.logs.log import Log
from offbandit.stats.observations import CONTROL, sizes

MIN_CARRIERS = 50  # with as many, the intervals covered on simulated log-normal revenue
MIN_UNITS = 8  # of a policy, where each is the sum of many carriers. A trial of 40 clusters has as many in each arm
# In standard deviations from the action's mean. Rows that paid nothing lie a little below it, as long as at most a
# fifth of the rows paid, so the lower limit is the wider.
_ABOVE, _BELOW = 0.1, 0.5


@dataclass(frozen=True)
class Tail:
    """Tells which rewards carry a metric's variance: those that lie well away from their action's mean."""

    design: Design
    scale: RewardScale
    means: Floats  # of each action, scaled
    spread: float  # the standard deviation around those means

    @classmethod
    def of(cls, log: Log, scale: RewardScale) -> "Tail":
        outcome, counts = scale.weighted, log.profile.counts
        counts = counts if log.design.has_logging_policy else np.full(len(counts), counts.sum())
        means = scale.scaled(log.profile.totals[outcome.name] / np.where(counts > 0, counts, 1))
        between = np.average((means - scale.scaled(outcome.mean)) ** 2, weights=counts)
        # The floor is above rounding error, so that rewards which never vary have no carriers.
        return cls(
            log.design, scale, means, float(np.sqrt(max((outcome.deviation / scale.step) ** 2 - between, 1e-16)))
        )

    def carries_variance(self, batch: Batch) -> Bools:
        """For each row; with full information, for each row and action."""
        observed = self.design.observed(batch, self.scale.weighted.name)
        distance = self.scale.scaled(observed) - self.design.by_row(batch, self.means)
        return np.asarray((distance > _ABOVE * self.spread) | (distance < -_BELOW * self.spread))


def shows_tail(statistics: SufficientStatistics) -> bool:
    """Whether enough of a policy's observations carry the variance; or would have, at the rate of the whole log."""
    moments = statistics.plain
    observations = float(moments.count.sum())
    played = float(moments.count @ (moments.mean[:, CONTROL] + sizes(moments) > 1e-9))
    carriers = max(float(statistics.sums["own carriers"]), float(statistics.sums["carriers"]) * played / observations)
    return has_enough_carriers(carriers, played, float(statistics.sums.get("own carrier rows", 0)))


def has_enough_carriers(carriers: float, played: float, rows: float) -> bool:
    """Of `played` observations, so many carry the variance, and so many of their rows."""
    if 2 * carriers <= played:
        return carriers >= MIN_CARRIERS
    # Most observations vary, so the reward is no rare event, and each one counts. So do the rows of a unit.
    return played >= MIN_CARRIERS or (played >= MIN_UNITS and rows >= MIN_CARRIERS)
