"""What a policy class learns from: rows with a score for every action, in memory or as a stream."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from offbandit.arrays import Bools, Floats, Ints, total_by
from offbandit.engine import Threads
from offbandit.logs.batch import Batch
from offbandit.policies.learned import first_on_offer

_PART_ROWS = 50_000  # not set by the number of cores, so that sums are the same on every machine

Fold = Callable[[Callable[[Any], Any], Callable[[Any, Any], Any]], Any]  # (summarise, merge) -> the whole summary


@dataclass(frozen=True)
class Scored:
    batch: Batch
    scores: Floats  # (rows, actions); higher is better
    observed: Floats | None = None  # the logged action's reward on the scores' scale; None if only scores are known

    def __len__(self) -> int:
        return len(self.batch)

    def take(self, rows: Bools | Ints | slice) -> "Scored":
        return Scored(self.batch.take(rows), self.scores[rows], None if self.observed is None else self.observed[rows])

    @property
    def weight(self) -> Floats:
        return np.ones(len(self)) if self.batch.sample_weight is None else self.batch.sample_weight

    @property
    def offered(self) -> Bools:
        return np.ones(self.scores.shape, dtype=bool) if self.batch.available is None else self.batch.available

    @property
    def logged(self) -> Bools:
        """The actions whose reward some row shows."""
        actions = len(self.batch.actions)
        return (total_by(self.batch.action, None, actions) > 0) | (self.batch.rewards is not None)

    @cached_property
    def means(self) -> Floats:
        """Each action's mean score over the rows that offer it."""
        weight = self.weight[:, None] * self.offered
        return np.asarray((weight * self.scores).sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300))

    def earnings(self, order: Ints) -> Floats:
        """What naming each action adds to the total. One that is not on offer earns what its stand-in does."""
        scores, available = self.scores, self.batch.available
        if available is not None:
            stand_in = scores[np.arange(len(self)), first_on_offer(order, available)]
            scores = np.where(available, scores, stand_in[:, None])
        return scores if self.batch.sample_weight is None else scores * self.batch.sample_weight[:, None]


@dataclass(frozen=True)
class Rows:
    """A sample in memory and, if that is not all of them, a way to fold over the whole."""

    sample: Scored
    stream: Fold | None = None
    total: float = 0  # about how many rows the stream has

    @property
    def count(self) -> float:
        return self.total if self.stream else len(self.sample)

    @cached_property
    def order(self) -> Ints:
        """The actions by mean score, those never logged last. It settles what to play when a pick is not on offer."""
        return np.lexsort((-self.sample.means, ~self.sample.logged))

    def where(self, chosen: Callable[[Batch], Bools]) -> "Rows":
        """Some of the rows. The summary of a batch that has none of them is that of no rows."""
        kept, stream = chosen(self.sample.batch), self.stream

        def some(summarise: Callable[[Scored], Any], merge: Callable[[Any, Any], Any]) -> Any:
            assert stream is not None
            return stream(lambda rows: summarise(rows.take(chosen(rows.batch))), merge)

        return Rows(self.sample.take(kept), some if stream else None, self.total * kept.mean())

    def fold(self, summarise: Callable[[Scored], Any], merge: Callable[[Any, Any], Any] = add) -> Any:
        return self.prepared(lambda rows: rows)(summarise, merge)

    def prepared(self, prepare: Callable[[Scored], Any]) -> Fold:
        """A fold over prepared rows, for several passes. Rows in memory are prepared only once."""
        if (stream := self.stream) is not None:
            return lambda summarise, merge: stream(lambda rows: summarise(prepare(rows)), merge)
        starts = range(0, len(self.sample), _PART_ROWS)
        each: Any = Threads().map if len(starts) > 1 else map
        parts = list(each(lambda start: prepare(self.sample.take(slice(start, start + _PART_ROWS))), starts))
        return lambda summarise, merge: reduce(merge, each(summarise, parts))
