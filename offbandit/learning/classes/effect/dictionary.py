"""The terms among which the sparse model chooses, their prior probabilities, and a quick search for the likely ones.

With p inputs there are about 1,000 p² terms, far too many to fit together. So each is first scored on its own, from
histograms of the residuals, and only the best go into the model. Their priors stay those of the whole dictionary, which
pays for the search.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats, ranks, total_by
from offbandit.learning.classes.effect.examples import EffectExamples
from offbandit.policies.models import Singles
from offbandit.policies.terms import ONE, Ramp, Terms

LINE, CURVE, PRODUCT = range(3)  # the kinds of term. A curve is a step or a hinge
# A term is scaled to a variance of about 1, unless few rows reach it: its effect on those would then have to be huge.
VARIANCE_FLOOR = 0.1

_BINS = 16
_KNOTS = _BINS - 1
_STEEP = 1e12  # the slope of a step. Inputs are standardised, so no two differ by less than its inverse
_TAIL = 0.002  # of the rows at either end, where a line is held level so that an outlier has no leverage
_QUANTILE_ROWS = 20_000
_SHAPE_PRIOR = 0.4, 0.4, 0.2  # of an input's line, of all its steps together, and of all its hinges together
_SAME_INPUT = 0.3  # the prior probability that a product is of one input with itself, as a band or a square is
# What one search keeps, for the baseline and for the effect alike. More changed no result in the benchmark.
_CURVES, _PRODUCTS, _STEPS_TO_EXTEND, _PRODUCTS_TO_EXTEND, _LINES_TO_EXTEND = 12, 16, 6, 4, 32

Entry = tuple[int, int]  # an input, and one of its shapes


class Term(NamedTuple):
    """One basis function."""

    ramps: tuple[Ramp, Ramp]
    kind: int
    log_prior: float  # among the terms of its kind


class Search(NamedTuple):
    """What one search found."""

    terms: list[Term]
    factors: list[Entry]  # those that the next search should multiply by every entry


@dataclass(frozen=True)
class Dictionary:
    """For each of p inputs, T shapes: the line, the steps that face up, those that face down, and then the hinges."""

    shapes: Floats  # (p, T, 4): the fields of `Ramp` after its input
    log_prior: Floats  # (p, T); −∞ for a shape that the input has too few values for
    bins: Any  # (n, p): the quantile bin of each row
    in_bins: Singles  # (p, T, bins): each shape at each bin's mean

    @classmethod
    def of(cls, inputs: Singles) -> "Dictionary":
        shapes, prior, bins, means = map(np.array, zip(*map(_of_input, inputs.T), strict=True))
        slope, knot, low, high = np.moveaxis(shapes, 2, 0)[..., None]
        in_bins = (slope * (means[:, None] - knot)).clip(low, high).astype(np.float32)
        with np.errstate(divide="ignore"):
            return cls(shapes, np.log(prior / len(prior)), np.ascontiguousarray(bins.T), in_bins)

    @property
    def lines(self) -> list[Term]:
        """The terms that every model considers."""
        return [self._term(None, (index, 0)) for index in range(len(self.shapes))]

    def search(
        self, rows: EffectExamples, factors: list[Entry], residuals: Floats, precision: Floats, variance: float
    ) -> Search:
        """The likeliest curves, and the likeliest products of one of `factors` with any entry.

        The first row of `residuals` is searched for terms of the baseline, and every row for effects.
        """
        baseline, effects = self._log_odds(rows, [None, *factors], residuals, precision, variance)
        terms, extended = [], []
        for odds in (baseline[0], *effects):
            terms += [self._term(None, (j, 1 + shape)) for j, shape in _best(odds[0, :, 1:], _CURVES, 3)]
            for j, step in _best(odds[0, :, 1 : 1 + 2 * _KNOTS], _STEPS_TO_EXTEND, 1):
                extended += [(j, 1 + step % _KNOTS), (j, 1 + _KNOTS + step % _KNOTS)]
            products = [(factors[first], (j, shape)) for first, j, shape in _best(odds[1:], _PRODUCTS, 2)]
            terms += [self._term(*sorted(pair)) for pair in products]
            extended += [second for _, second in products[:_PRODUCTS_TO_EXTEND]]
        if not factors:  # a product of two lines shows in neither alone, so many are tried
            strongest = np.argsort(-np.maximum(baseline[0, 0], effects[0, 0]).max(axis=1))[:_LINES_TO_EXTEND]
            extended += [(j, 0) for j in strongest.tolist()]
        return Search(terms, list(dict.fromkeys(extended)))

    def _term(self, first: Entry | None, second: Entry) -> Term:
        kind = PRODUCT if first else CURVE if second[1] else LINE
        return Term((self._ramp(first), self._ramp(second)), kind, float(self._priors(first)[second]))

    def _ramp(self, entry: Entry | None) -> Ramp:
        return ONE if entry is None else Ramp(entry[0], *self.shapes[entry].tolist())

    def _priors(self, first: Entry | None) -> Floats:
        """(p, T): the log prior, among the terms of its kind, of `first` times each entry."""
        inputs, shapes = self.log_prior.shape
        if first is None:
            return np.asarray(
                self.log_prior - np.log(np.where(np.arange(shapes), 1 - _SHAPE_PRIOR[0], _SHAPE_PRIOR[0]))
            )
        factor = np.where(np.arange(inputs) == first[0], _SAME_INPUT * inputs, 1 - _SAME_INPUT)
        return np.asarray(self.log_prior[first] + self.log_prior + np.log(2 * factor)[:, None])

    def _log_odds(
        self, rows: EffectExamples, firsts: list[Entry | None], residuals: Floats, precision: Floats, variance: float
    ) -> tuple[Floats, Floats]:
        """The log posterior odds of each term on its own, as part of the baseline and as an effect.

        Both are shaped (residuals, firsts, p, T). For one action, let s be the sum of precision × residual × the
        centred term, and d that of precision × its square. With a normal prior of variance v, the log Bayes factor is

            b(s, d, v) = (s² / (d + 1/v) − ln(1 + v d)) / 2.

        The baseline's is b(Σ s, Σ d, v), with sums over the K actions. The effect's is Σ b(s, d, v) − b(Σ s, Σ d, v/K),
        which takes out what the actions' coefficients have in common.
        """
        factors = Terms.of([(self._ramp(first), ONE) for first in firsts])
        multipliers = (np.vstack([np.ones(len(rows)), residuals]) * precision).T.astype(np.float32)
        score, information, separate = 0.0, 0.0, 0.0
        for action in np.flatnonzero(rows.shares):
            own = self._sums(rows, int(action), factors, multipliers)
            score, information = score + own[0], information + own[1]
            separate += _log_bayes_factor(*own, variance)
        priors = np.array([self._priors(first) for first in firsts])
        common = _log_bayes_factor(score, information, variance / rows.actions)
        return _log_bayes_factor(score, information, variance) + priors, separate - common + priors

    def _sums(self, rows: EffectExamples, action: int, factors: Terms, multipliers: Singles) -> tuple[Any, Any]:
        """One action's s and d, for each term once it is scaled. The first multiplier is the precision."""
        from offbandit.learning.classes.effect.loops import add_by_bin

        count = len(factors.factors)
        sums = np.zeros((len(self.shapes), _BINS, (1 + multipliers.shape[1]) * count), dtype=np.float32)
        for block in rows.blocks(action):
            add_by_bin(self.bins[block], np.ascontiguousarray(factors(rows.inputs[block])), multipliers[block], sums)
        squares = np.moveaxis(np.square(self.in_bins) @ sums[..., -count:], 2, 0)
        totals = np.moveaxis(self.in_bins @ sums[..., :-count], 2, 0).reshape(-1, *squares.shape)
        weight, *residual = multipliers[rows.by_action[action]].sum(axis=0, dtype=np.float64).tolist()
        mean = totals[0] / weight
        scatter = np.maximum(squares - mean * totals[0], 0)
        scale = scatter / weight + VARIANCE_FLOOR
        return (totals[1:] - np.multiply.outer(residual, mean)) / np.sqrt(scale), scatter / scale


def _log_bayes_factor(score: Any, information: Any, variance: float) -> Any:
    return (score**2 / (information + 1 / variance) - np.log1p(variance * information)) / 2


def _best(odds: Floats, count: int, per_input: int) -> list[Any]:
    """The indices of the highest odds in an array whose last axis is the shape, with few for any one input."""
    shapes = np.argpartition(-odds, per_input, axis=-1)[..., :per_input]
    kept = np.take_along_axis(odds, shapes, -1)
    order = np.argsort(-kept, axis=None, kind="stable")[:count]
    indices = zip(*np.unravel_index(order[kept.ravel()[order] > -np.inf], kept.shape), strict=True)
    return [(*map(int, index[:-1]), int(shapes[index])) for index in indices]


def _of_input(values: Singles) -> tuple[Floats, Floats, Any, Floats]:
    """One input's shapes with their prior probabilities, each row's bin, and each bin's mean."""
    ordered = np.sort(values[:: len(values) // _QUANTILE_ROWS + 1]).astype(np.float64)
    low, high = np.quantile(ordered, [_TAIL, 1 - _TAIL])
    if low == high:  # a rare level of a category
        low, high = float(values.min()), float(values.max())
    knots = _knots(ordered, (low + high) / 2)
    is_new = np.append(low < high, np.diff(knots) > 0)
    ways = (1.0, high), (-1.0, low)
    steps = [(way * _STEEP, knot, 0, 1) for way, _ in ways for knot in knots]
    hinges = [(way, knot, 0, max(way * (end - knot), 0)) for way, end in ways for knot in knots[1::2]]
    possible = np.ones(1), np.tile(is_new, 2), np.tile(is_new[1::2] & (is_new.sum() > 2), 2)
    prior = [share * kind / max(kind.sum(), 1) for share, kind in zip(_SHAPE_PRIOR, possible, strict=True)]
    bins = ranks(knots, values)  # type: ignore[arg-type]
    means = total_by(bins, values.clip(low, high), _BINS) / np.maximum(total_by(bins, None, _BINS), 1)
    return np.array([(1, 0, low, high), *steps, *hinges]), np.concatenate(prior), bins.astype(np.uint8), means


def _knots(ordered: Floats, default: float) -> Floats:
    """For each quantile, the middle of the nearest gap between two sorted values. Knots may repeat."""
    gaps = np.flatnonzero(np.diff(ordered))
    if not len(gaps):
        return np.full(_KNOTS, default)
    nearest = gaps[np.searchsorted((gaps[:-1] + gaps[1:]) / 2, np.arange(1, _BINS) * len(ordered) / _BINS - 1)]
    return np.asarray((ordered[nearest] + ordered[nearest + 1]) / 2)
