"""A replay's mean reward, with an interval that includes the log's own sampling noise.

Runs with different seeds share the log's rows, so their spread misses the noise that is in the log itself. That noise
acts in two ways, and the variance has a term for each.

1. Rewards are noisy. Rows, or whole units, are hashed into groups. If a run has the total score S_g and the total
weight W_g in group g, its mean is v = Σ S / Σ W, and the group's influence on it is (S_g − v W_g) / Σ W. The influences
are averaged over the runs, then squared and summed over the groups. So rows that the runs share count in full, and the
others average out.

2. Learning is noisy: an unlucky start can send an algorithm down a worse path. Further runs, on resampled logs, show
the whole variance of one live run. Its excess over a single run's first term is the variance from learning. That is
added in proportion to how far the runs' rows overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.logs.batch import Batch
from offbandit.logs.hashing import mix
from offbandit.online.runs import t_quantile

GROUPS = 256  # one for each value of a hash's top byte; with so many, Student's t is within 1% of the normal at 95%


def groups(batch: Batch) -> Ints:
    """(n,): the group of each row. All rows of a unit are in the same one."""
    return (mix(batch.key) >> np.uint64(56)).view(np.int64)


class Trace(NamedTuple):
    """One run's totals in each stage of its curve and each group."""

    scores: Floats  # (stages, groups)
    weights: Floats
    rounds: int = 0  # how many it played
    rows: int = 0  # how many rows of the log had gone by when it ended
    parts: Floats = np.zeros(0)  # the total gross and cost, in their own units, where the reward is a net
    missing: Floats = np.zeros(2)  # see `Totals`


@dataclass(frozen=True)
class ReplayEstimate:
    """The mean reward up to the end of each stage, on the scale [0, 1], with what its interval needs.

    The difference of two estimates is an estimate too. It is paired, because both use the same groups of rows.
    """

    value: Floats  # (stages,)
    influence: Floats  # (stages, groups): the influence of each group on the mean of the runs
    run_influence: Floats  # (runs, stages, groups): and on each single run; 0 if there are no resamples
    resamples: Floats  # (resamples, stages): the mean reward of each run on a resampled log
    overlap: float  # the share of one run's variance from learning that remains in the mean of the runs
    pseudo_variance: Floats  # (stages,): the variance that one pseudo-observation, half at 0 and half at 1, adds
    pseudo_shift: Floats  # (stages,): how far it moves the value
    groups: int  # the number of groups that hold any rows
    parts: Floats  # the mean gross and cost over all stages; see `Trace`

    @classmethod
    def of(
        cls, runs: Sequence[Trace], resamples: Sequence[Trace], overlap: float, observations: Floats
    ) -> "ReplayEstimate":
        """Combine the runs of one algorithm. `observations` is about how many distinct rewards each stage rests on."""
        values, run_influence = _means(runs)
        value, occupied = values.mean(axis=0), np.count_nonzero(sum(run.weights.sum(axis=0) for run in runs))
        # The 4 counts the pseudo-observations themselves: t² is about 4 at 95%.
        pseudo_variance, pseudo_shift = (
            (value**2 + (1 - value) ** 2) / (2 * observations**2),
            (0.5 - value) / (observations + 4),
        )
        resampled = _means(resamples)[0] if resamples else np.zeros((1, 1))
        return cls(
            value,
            run_influence.mean(axis=0),
            run_influence * bool(resamples),
            resampled,
            overlap,
            pseudo_variance,
            pseudo_shift,
            int(occupied),
            np.mean([run.parts / max(run.weights.sum(), 1e-300) for run in runs], axis=0),
        )

    def __sub__(self, other: "ReplayEstimate") -> "ReplayEstimate":
        return ReplayEstimate(
            self.value - other.value,
            self.influence - other.influence,
            self.run_influence - other.run_influence,
            self.resamples - other.resamples,
            max(self.overlap, other.overlap),
            self.pseudo_variance + other.pseudo_variance,
            self.pseudo_shift - other.pseudo_shift,
            min(self.groups, other.groups),
            self.parts - other.parts,
        )

    def interval(self, tail: float) -> tuple[Floats, Floats]:
        """The (stages,) lower and upper ends, each of which is meant to miss with probability at most `tail`.

        A few rounds can all pay 0 even though rewards exist, and would then show no variance. So, as in the
        Agresti–Coull interval, t² pseudo-observations are added at the ends of the range. Their shift towards ½ only
        ever widens the interval.
        """
        if self.groups < 2:
            return self.value - np.inf, self.value + np.inf
        t, unbiased = t_quantile(tail, self.groups - 1), self.groups / (self.groups - 1)
        square = t**2 * (unbiased * (self.influence**2).sum(axis=1) + t**2 * self.pseudo_variance)
        if len(self.resamples) > 1:
            learning = self.resamples.var(axis=0, ddof=1) - (self.run_influence**2).sum(axis=2).mean(axis=0)
            square += t_quantile(tail, len(self.resamples) - 1) ** 2 * self.overlap * np.maximum(learning, 0)
        margin, shift = np.sqrt(square), t**2 * self.pseudo_shift
        return self.value - margin + np.minimum(shift, 0), self.value + margin + np.maximum(shift, 0)


def _means(traces: Sequence[Trace]) -> tuple[Floats, Floats]:
    """Each run's mean reward so far, (runs, stages); and each group's influence on it, (runs, stages, groups)."""
    scores, weights = (np.array([trace[part] for trace in traces]).cumsum(axis=1) for part in (0, 1))
    total = np.maximum(weights.sum(axis=2, keepdims=True), 1e-300)
    value = scores.sum(axis=2, keepdims=True) / total
    return value[:, :, 0], (scores - value * weights) / total
