"""What a policy class learns from: rows with a score for every action, in memory or as a stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Bools, Floats, Ints
from offbandit.engine import Threads
from offbandit.logs.batch import Batch
from offbandit.logs.design import Design, FullInformation, KnownPropensities
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.distributions import Deterministic
from offbandit.policies.learned import first_available

_PART_ROWS = 50_000  # not set by the number of cores, so that sums are the same on every machine

Fold = Callable[[Callable[[Any], Any], Callable[[Any, Any], Any]], Any]  # (summarise, merge) -> the whole summary


def mapper(worth_threads: bool) -> Any:
    """A `map` that runs on all cores, or the built-in one for work that is too small to gain from that."""
    return Threads().map if worth_threads else map


def design_of_batch(batch: Batch) -> Design:
    """The design of rows that come without a log, such as an online algorithm's own history."""
    return KnownPropensities() if batch.rewards is None else FullInformation()


class Feedback(NamedTuple):
    """What each row shows of its logged action, as arrays shaped (n,). Higher is better."""

    reward: Floats
    baseline: Floats | None  # the reward model's mean over the actions, which is a function of the context alone
    residual: Floats  # the reward less as much of that as helps. For a regression it is a less noisy target than Γ

    def take(self, rows: Bools | Ints | slice) -> "Feedback":
        return Feedback(self.reward[rows], None if self.baseline is None else self.baseline[rows], self.residual[rows])


@dataclass(frozen=True)
class ScoredBatch:
    """A batch of n rows with its score matrix.

    Attributes:
        scores: (n, K), Γ: an estimate of each action's reward in each row. Higher is better.
        feedback: None if there is only Γ to go by.
        ips: (n,), the logged action's `ips` score, if `scores` are doubly robust.
        outcomes: With costs or constraints, the same rows scored for each outcome that `scores` is made of.
    """

    batch: Batch
    scores: Floats
    design: Design
    feedback: Feedback | None = None
    ips: Floats | None = None
    outcomes: tuple["ScoredBatch", ...] = ()

    def __len__(self) -> int:
        return len(self.batch)

    def take(self, rows: Bools | Ints | slice) -> "ScoredBatch":
        """Some of the rows."""
        return self._with(self.batch.take(rows), rows)

    def _with(self, batch: Batch, rows: Bools | Ints | slice) -> "ScoredBatch":
        feedback, ips = self.feedback and self.feedback.take(rows), None if self.ips is None else self.ips[rows]
        outcomes = tuple(outcome._with(batch, rows) for outcome in self.outcomes)
        return ScoredBatch(batch, self.scores[rows], self.design, feedback, ips, outcomes)

    def without_model(self) -> "ScoredBatch":
        """The same rows with `ips` scores in place of doubly robust ones."""
        if self.ips is None:
            return self
        scores = Deterministic(self.batch.action).table(len(self.batch.actions)) * self.ips[:, None]
        return ScoredBatch(self.batch, scores, self.design)

    def value(self, policy: Policy) -> float:
        """The policy's mean score."""
        return float(np.average(policy.choose(self.batch).average(self.scores), weights=self.weight))

    @property
    def residual(self) -> Floats | None:
        """`Feedback.residual`, if there is feedback."""
        return None if self.feedback is None else self.feedback.residual

    @property
    def weight(self) -> Floats:
        """(n,): each row's sample weight, w."""
        return self.batch.row_weight

    @property
    def offered(self) -> Bools:
        """(n, K): the actions on offer."""
        return np.ones(self.scores.shape, dtype=bool) if self.batch.available is None else self.batch.available

    @property
    def observed_actions(self) -> Bools:
        """(K,): the actions whose reward some row shows."""
        return self.design.observed_actions(self.batch)

    @property
    def full_information(self) -> bool:
        """Whether every row shows the reward of every action."""
        return not self.design.has_logging_policy

    @cached_property
    def means(self) -> Floats:
        """(K,): each action's mean score over the rows that offer it."""
        weight = self.weight[:, None] * self.offered
        return np.asarray((weight * self.scores).sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300))

    def weighted_scores(self, order: Ints) -> Floats:
        """(n, K): w_i Γ[i, a], which is what choosing action a in row i adds to a policy's total.

        Where a is not on offer, a policy falls back to the first offered action in `order`, so that one's score counts.
        """
        scores, available = self.scores, self.batch.available
        if available is not None:
            fallback = scores[np.arange(len(self)), first_available(order, available)]
            scores = np.where(available, scores, fallback[:, None])
        return scores if self.batch.sample_weight is None else scores * self.batch.sample_weight[:, None]


@dataclass(frozen=True)
class ScoredStream:
    """A log that is too long for memory. Its batches are scored anew in each pass."""

    log: Log
    columns: tuple[str, ...]
    score: Callable[[Batch], ScoredBatch]
    rows: float  # their number, which is an estimate after `TrainingRows.where`


@dataclass(frozen=True)
class TrainingRows:
    """The training rows: a sample in memory and, if that is not all of them, the stream of the whole.

    A class that needs only sums calls `fold`, and so learns from every row. A class that fits a model reads `sample`.
    """

    sample: ScoredBatch
    stream: ScoredStream | None = None

    @property
    def count(self) -> float:
        """The number of rows that `fold` passes over."""
        return self.stream.rows if self.stream else len(self.sample)

    @cached_property
    def order(self) -> Ints:
        """The actions from the best mean score to the worst, with those never observed last.

        It breaks ties, and settles what a policy plays when its first choice is not on offer.
        """
        return np.lexsort((-self.sample.means, ~self.sample.observed_actions))

    def where(self, chosen: Callable[[Batch], Bools]) -> "TrainingRows":
        """The rows that a function of the batch selects."""
        kept, stream = chosen(self.sample.batch), self.stream
        some = stream and replace(stream, log=stream.log.keep(chosen), rows=stream.rows * kept.mean())
        return TrainingRows(self.sample.take(kept), some)

    def fold(self, summarise: Callable[[ScoredBatch], Any], merge: Callable[[Any, Any], Any] = add) -> Any:
        """Summarise each part of the rows, and merge the summaries. The parts may run in other processes."""
        return self.prepared(lambda rows: rows)(summarise, merge)

    def prepared(self, prepare: Callable[[ScoredBatch], Any]) -> Fold:
        """A `fold` over `prepare(part)`, for several passes. Rows in memory are prepared only once."""
        if self.stream:
            log, columns, score = self.stream.log, self.stream.columns, self.stream.score
            return lambda summarise, merge: log.fold(
                lambda batch: summarise(prepare(score(batch))), merge, columns=columns, wide=True, stage="Learning"
            )
        starts = range(0, len(self.sample), _PART_ROWS)
        each = mapper(len(starts) > 1)
        parts = list(each(lambda start: prepare(self.sample.take(slice(start, start + _PART_ROWS))), starts))
        return lambda summarise, merge: reduce(merge, each(summarise, parts))
