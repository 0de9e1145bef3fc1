"""A sketch of the training rows that survives rounding, reordering and the loss of some rows.

The contexts are cut into cells, and an "entry" is one action in one cell. The sketch keeps the training sample's random
deviations in each entry: how much more often the action came up than its propensity says, and its mean reward. A fresh
log deviates independently of these, and one that shares the training rows deviates in the same way. Each of the two
deviations gives an e-value against the hypothesis that the log is fresh.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Hashes, Ints, ranks, total_by
from offbandit.logs.actions import Actions, Cells
from offbandit.logs.batch import Batch
from offbandit.logs.features import Feature, level_text
from offbandit.logs.hashing import hash_values, mix
from offbandit.stats import betting

ACTION_BITS = np.uint64((1 << 17) - 1)  # the low bits of an entry's key are its action, and the others its cell
MAX_ENTRIES = 1 << 13  # bounds the size of a policy file
MAX_FEATURES = 4  # at 8 bins each, these already make 4,096 cells
POWERS = 5  # 0 to 4, as the kurtosis needs

_BINS = {1: 32, 2: 16, 3: 8, 4: 8}  # by the number of features: wide enough that rounding moves few rows to another
_MAX_WHOLE_NUMBERS = 1024  # with no more, each has its own cell, as a store's number should
_STAKES = np.array([0.9, 0.45, 0.2])  # shares of the best stake on an exact copy; the smaller suit a log with new rows
_LOG_ODDS = math.log(100)  # at most 1 fresh log in 100 is taken for a copy; far fewer are in practice
_MIN_ROWS = 5  # in an entry, for its mean reward to be treated as normal
# Samples of m and n rows that share s have d = 1 − 2s / (m + n). With 30% of a log held out, that is 0.18 for the whole
# log and 0.42 for a random half of it.
_DISTANCES = np.array([0.18, 0.42])


@dataclass(frozen=True, eq=False)
class Binning:
    """How rows are sorted into entries, one for each cell and action."""

    actions: Actions
    features: tuple[Feature, ...]
    edges: tuple[Floats, ...]  # for each feature; empty for a category
    centre: float  # of the reward
    spread: float

    @classmethod
    def fit(cls, features: tuple[Feature, ...], sample: Batch) -> "Binning":
        """Cut the first few features at their quantiles in the sample."""
        features = features[:MAX_FEATURES]
        edges = tuple(_edges(feature, sample.frame, _BINS[len(features)]) for feature in features)
        return cls(
            sample.actions,
            features,
            edges,
            float(sample.unpriced.reward.mean()),
            float(sample.unpriced.reward.std()) or 1.0,
        )

    def keys(self, batch: Batch) -> Hashes:
        """(n,): the key of each row's entry."""
        cell = np.zeros(len(batch), dtype=np.uint64)
        for feature, edges in zip(self.features, self.edges, strict=True):
            if feature.kind == "category":
                cell = mix(
                    cell ^ hash_values(level_text(feature.raw(batch.frame)).str.strip_chars().str.to_lowercase())
                )
            else:
                cell = mix(cell ^ ranks(edges, feature.values(batch.frame)).view(np.uint64))
        return cell & ~ACTION_BITS | self._action(batch).view(np.uint64) & ACTION_BITS

    def powers(self, reward: Floats) -> list[Floats]:
        """The standardised reward to the powers 0 to 4."""
        value = ((reward - self.centre) / self.spread).clip(-1e30, 1e30)
        return [np.ones(len(value)), value, square := value * value, square * value, square * square]

    def probability(self, batch: Batch, propensity: Floats) -> Floats:
        """The propensities for the training log's actions. With real-valued actions, two logs' cells may differ."""
        return propensity * getattr(self.actions, "width", 1.0) / getattr(batch.actions, "width", 1.0)

    def _action(self, batch: Batch) -> Ints:
        if isinstance(self.actions, Cells) and batch.point is not None:
            return self.actions.locate(batch.point)
        return np.array([self.actions.code(label) for label in batch.actions.labels], dtype=np.int64)[batch.action]


@dataclass(frozen=True)
class SketchSums:
    """For the entries with the smallest keys, sums over the training rows: of the reward's powers, then of 1/p."""

    keys: Hashes
    sums: Floats

    @classmethod
    def of(cls, binning: Binning, batch: Batch) -> "SketchSums":
        """The sums of one batch. Those of batches add up."""
        terms = [*binning.powers(batch.unpriced.reward), 1 / batch.propensity]
        return cls._pooled(binning.keys(batch), terms)

    def __add__(self, other: "SketchSums") -> "SketchSums":
        return SketchSums._pooled(np.append(self.keys, other.keys), list(np.vstack([self.sums, other.sums]).T))

    @classmethod
    def _pooled(cls, keys: Hashes, terms: list[Floats]) -> "SketchSums":
        kept = np.unique(keys)[:MAX_ENTRIES]
        index = kept.searchsorted(keys)
        return cls(kept, np.column_stack([total_by(index, term, len(kept) + 1)[:-1] for term in terms]))


@dataclass(frozen=True, eq=False)
class Sketch:
    """For each entry, the training rewards' moments, and a bet that its action will be as common again."""

    binning: Binning
    keys: Hashes  # ascending
    powers: Floats  # (entries, 5): the sums of `Binning.powers`
    stakes: Floats  # on each entry's action, in the rows of its cell

    @classmethod
    def of(cls, binning: Binning, found: SketchSums) -> "Sketch":
        """Choose the bets that would grow fastest on a copy of the training rows.

        For an action with propensity p that came up in a share f of its cell, that is the Kelly stake (f − p) / (1 −
        p).
        """
        count, cell = found.sums[:, 0], np.unique(found.keys & ~ACTION_BITS, return_inverse=True)[1]
        share, propensity = count / total_by(cell, count, 0)[cell], count / found.sums[:, POWERS]
        stakes = np.maximum(share - propensity, 0) / np.maximum(1 - propensity, 1e-9)
        stakes /= np.maximum(total_by(cell, stakes, 0), 1)[cell]
        return cls(binning, found.keys, found.sums[:, :POWERS], stakes)

    def evidence(self, batch: Batch, propensity: Floats) -> tuple[Floats, Floats]:
        """A batch's sums of the reward's powers for each entry, and the log wealth of a bet at each of `_STAKES`.

        A row gains the stake on its logged action over that action's propensity, less all the stakes in its cell. On a
        fresh log the gain has mean 0, so the wealth Π (1 + share · gain) is an e-value.
        """
        keys = self.binning.keys(batch)
        entry, cell = _find(self.keys, keys), _find(self._cells, keys & ~ACTION_BITS)
        payout = np.append(self.stakes, 0.0)[entry] / self.binning.probability(batch, propensity)
        gain = (payout - self._cell_stakes[cell])[cell < len(self._cells)]
        sums = [total_by(entry, power, len(self.keys) + 1)[:-1] for power in self.binning.powers(batch.unpriced.reward)]
        return np.column_stack(sums), betting.log_wealth(gain, np.ones(len(gain)), np.asarray(_STAKES))

    def is_shared(self, powers: Floats, log_wealth: Floats) -> bool:
        """Whether another log deviates as the training rows did, given its totals from `evidence`.

        With e-values E₁ from the actions and E₂ from the rewards, the test is (1 + E₁)/2 · (1 + E₂)/2 > 100. Averaging
        each with 1 keeps one that shows nothing from cancelling the other.
        """
        log_e_values = [
            np.logaddexp.reduce(each) - math.log(len(each)) for each in (log_wealth, self._closeness(powers))
        ]
        return bool((np.logaddexp(log_e_values, 0) - math.log(2)).sum() > _LOG_ODDS)

    def _closeness(self, powers: Floats) -> Floats:
        """Log likelihood ratios that the entries' mean rewards are closer to training's than a fresh sample's would be.

        On a fresh log each difference over its standard error is about N(0, 1). With shared rows it is N(0, d) for some
        d < 1, and there is one ratio for each d in `_DISTANCES`. The normal approximation needs enough rows, so an
        entry counts only if each log has at least twice as many there as the rewards' kurtosis. For rare clicks that is
        about two clicks.
        """
        both = (self.powers + powers).T
        mean, square, cube, fourth = both[1:] / both[0]
        variance, central = square - mean**2, fourth - 4 * cube * mean + 6 * square * mean**2 - 3 * mean**4
        rows = np.minimum(self.powers[:, 0], powers[:, 0])
        used = (variance > 1e-6) & (rows >= _MIN_ROWS) & (rows * variance**2 >= 2 * central)
        (count, total), (new_count, new_total) = self.powers[used, :2].T, powers[used, :2].T
        squares = (new_total / new_count - total / count) ** 2 / (variance[used] * (1 / count + 1 / new_count))
        return np.asarray((squares.sum() * (1 - 1 / _DISTANCES) - len(squares) * np.log(_DISTANCES)) / 2)

    @cached_property
    def _cells(self) -> Hashes:
        return np.unique(self.keys & ~ACTION_BITS)

    @cached_property
    def _cell_stakes(self) -> Floats:
        return total_by(self._cells.searchsorted(self.keys & ~ACTION_BITS), self.stakes, len(self._cells) + 1)


def _find(known: Hashes, keys: Hashes) -> Ints:
    """Each key's position among the known ones, or the one past the last."""
    position = known.searchsorted(keys)
    return np.where(known.take(position, mode="clip") == keys, position, len(known))


def _edges(feature: Feature, frame: pl.DataFrame, bins: int) -> Floats:
    values = np.empty(0) if feature.kind == "category" else feature.values(frame)
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) <= bins or (len(distinct) <= _MAX_WHOLE_NUMBERS and (distinct == distinct.round()).all()):
        return np.asarray(distinct[:-1] / 2 + distinct[1:] / 2)
    return np.unique(np.quantile(values, np.arange(1, bins) / bins))
