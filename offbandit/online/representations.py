"""What an algorithm reads of a context: nothing, the cell that it falls in, or a vector of features.

A representation turns a batch into arrays that compiled steps can index by row. Runs that share one compute it once.
Some also define a class of policies, such as all tables from cells to actions, whose best member is what regret is
measured against.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import BATCH_CELLS, Floats, Ints, total_by
from offbandit.errors import InputError, listing
from offbandit.logs.batch import Batch
from offbandit.logs.features import Encoder
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.distributions import Deterministic

MAX_CONTEXT_CELLS = 2_000_000  # distinct contexts times actions, each of which takes a few numbers in every run
MAX_PAIR_CELLS = 1 << 28  # a simulation holds them for its whole table
# features are encoded in blocks of about this many numbers, which stay in the processor's cache
_CACHED_CELLS = 1 << 18


class Representation(ABC):
    """A function from a batch to what an algorithm's steps read as `Round.contexts`."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the log that it reads."""
        return ()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it treats as known before the action."""
        return self.columns

    @property
    def width(self) -> int:
        """About how many numbers it holds for each row."""
        return 1

    @abstractmethod
    def __call__(self, batch: Batch) -> Any: ...

    def slices(self, batch: Batch) -> Iterator[Batch]:
        """Cut a batch into parts that are short enough for their representation to take little memory."""
        return batch.slices(max(BATCH_CELLS // self.width, 64))

    def best(self, batch: Batch, means: Floats, weight: Floats) -> Floats:
        """Find the policy π of this class that maximises Σ_i weight_i · means[i, π(x_i)].

        Args:
            batch: n contexts.
            means: (n, K), each action's mean reward.
            weight: (n,), how often each context comes up.

        Returns:
            (n,): that policy's mean reward in each row.
        """
        raise NotImplementedError


class AllPolicies(Representation):
    """The class of all policies. Its best member plays the best action in every round."""

    def __call__(self, batch: Batch) -> None:
        return None

    def best(self, batch: Batch, means: Floats, weight: Floats) -> Floats:
        return np.asarray(means.max(axis=1))


class Discretisation(Representation):
    """Maps each row to the index of one of `count` cells. Its policies play one fixed action in each cell."""

    count: int

    @property
    def slots(self) -> int:
        """`count`, and one more if contexts that are in no cell may come up."""
        return self.count

    def best(self, batch: Batch, means: Floats, weight: Floats) -> Floats:
        cell = self(batch)
        totals = np.column_stack([total_by(cell, weight * column, self.slots) for column in means.T])
        return np.asarray(means[np.arange(len(cell)), totals.argmax(axis=1)[cell]])


class NoContext(Discretisation):
    """Puts every row in the same cell, so its policies are the constant ones."""

    count = 1

    def __call__(self, batch: Batch) -> Ints:
        return np.zeros(len(batch), dtype=np.int64)


NO_CONTEXT, ALL_POLICIES = NoContext(), AllPolicies()


@dataclass(frozen=True, eq=False)
class CellPolicy(Policy):
    """The policy that plays the action `plays[c]` in cell c."""

    cells: Discretisation
    plays: Ints

    @property
    def columns(self) -> tuple[str, ...]:
        return self.cells.columns

    def choose(self, batch: Batch) -> Deterministic:
        return Deterministic(self.plays.take(self.cells(batch), mode="clip"))


@dataclass(frozen=True, eq=False)
class DistinctContexts(Discretisation):
    """A cell for each distinct value of some columns. All values that the log did not show share one further cell."""

    known: pl.DataFrame

    @classmethod
    def of(cls, log: Log, by: tuple[str, ...]) -> "DistinctContexts":
        most = MAX_CONTEXT_CELLS // len(log.actions)

        def limited(frame: pl.DataFrame) -> pl.DataFrame:
            if (distinct := frame.unique(maintain_order=True)).height > most:
                raise InputError(
                    f"{listing(by)} takes more than {most:,} distinct values, too many to learn about one by one. "
                    "Name coarser columns with by=, or use linucb."
                )
            return distinct

        return cls(log.fold_context(by, limited, lambda *two: limited(pl.concat(two))))

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.known.height

    @property
    def slots(self) -> int:
        return self.count + 1

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.known.columns)

    def __call__(self, batch: Batch) -> Ints:
        rows, known = batch.frame.select(self.columns).cast(self.known.schema, strict=False), self._numbered
        cells = rows.join(known, on=self.columns, how="left", nulls_equal=True, maintain_order="left").to_series(-1)
        return cells.fill_null(self.count).to_numpy().astype(np.int64)

    @cached_property
    def _numbered(self) -> pl.DataFrame:
        return self.known.with_row_index("__offbandit_cell__")


@dataclass(frozen=True, eq=False)
class FeatureVectors(Representation):
    """(n, d): a constant 1, then standardised numbers, flags for missing values and one-hot categories."""

    encoder: Encoder

    @property
    def columns(self) -> tuple[str, ...]:
        return self.encoder.columns

    @property
    def width(self) -> int:
        return 1 + self.encoder.width

    def __call__(self, batch: Batch) -> Floats:
        features = np.ones((len(batch), self.width))
        for start in range(0, len(batch), step := max(_CACHED_CELLS // self.width, 2048)):
            features[start : start + step, 1:] = self.encoder.dense(
                self.encoder.codes(batch.frame[start : start + step])
            )
        return features


@dataclass(frozen=True, eq=False)
class PairFeatures(Representation):
    """(n, K, d): for each action, the products of the row's features and its own, each with a constant 1 in front."""

    context: FeatureVectors
    action: Encoder
    lists: tuple[str, ...]  # the column of candidates, if there is one
    actions: int

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.context.columns, *self.lists)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.context.columns

    @property
    def features(self) -> int:
        return self.context.width * (1 + self.action.width)

    @property
    def width(self) -> int:
        return self.actions * self.features

    def __call__(self, batch: Batch) -> Floats:
        if len(batch) * self.width > MAX_PAIR_CELLS:
            raise InputError(
                f"Shared weights over {len(batch):,} rows, {self.actions:,} actions and {self.features:,} products of "
                f"features need over {MAX_PAIR_CELLS:,} numbers at once. Name fewer features, or take fewer rows."
            )
        pairs = batch.pairs
        own = np.ones((len(pairs), 1 + self.action.width))
        own[:, 1:] = self.action.dense(self.action.codes(pairs.select(self.action.columns)))
        products = self.context(batch)[:, None, :, None] * own[pairs.index][:, :, None, :]
        return np.ascontiguousarray(products).reshape(len(batch), self.actions, -1)
