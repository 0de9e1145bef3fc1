"""The argmax of a blend of reward models: linear, smooth and piecewise, each fitted to every action's own rows.

The blend is a stack (Breiman 1996): non-negative weights, fitted to predictions for rows that a model did not see.
They need not sum to 1, so on noise it falls back to each action's mean.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.learning.classes.modelled import Modelled
from offbandit.learning.classes.ridge import Group, each_group, ridge
from offbandit.learning.exporting import Nodes, ensemble, tree_nodes
from offbandit.learning.rows import Scored
from offbandit.logs.features import Encoder
from offbandit.policies.argmax import Model, model_inputs
from offbandit.policies.models import Bumps, Chain, Linear, Scaling, Sum

_PRIOR_ROWS = 2.0  # pull a rare action's mean towards the mean of all
_MOST_LINEAR_INPUTS = 2_000
_MOST_WHITENED_INPUTS = 200
_SHARPNESS = (0.25, 1.0, 4.0)  # of a bump, against the mean squared distance between rows
_TUNING_ROWS, _TUNING_CENTRES = 15_000, 150
_FOLDS = 5
_TELLING = 9  # the fall in squared error, in rows' worth, that is three standard errors from none
_MOST_TRIED = 32  # inputs at a split
_MOST_LEAVES = 3_000  # about, in one tree for every action
_LEAF_ROWS, _FEWEST_DRAWN = 5, 500  # a tree with larger leaves is grown on a share of the rows, and others on others


class Part(NamedTuple):
    model: Model
    left_out: list[Floats]
    error: float


@dataclass(frozen=True)
class Regression(Modelled):
    centres: int
    trees: int

    def model(self, rows: Scored, encoder: Encoder) -> tuple[Model, Ints] | None:
        rng, inputs = np.random.default_rng(self.scope.seed), model_inputs(encoder, rows.batch.frame)
        groups, means = _groups(rows, inputs)
        if not (scatter := sum(float(group.error(np.zeros(1))) for group in groups)):
            return None
        centres = inputs[rng.permutation(len(inputs))[: self.centres]].astype(np.float64)
        parts = [_smooth(groups, metric, centres) for metric in _metrics(inputs)]
        parts += [_linear(groups)] if inputs.shape[1] <= _MOST_LINEAR_INPUTS else []
        parts += _pieces(groups, parts, self.trees, scatter, rng)
        scaled = [
            Chain((part.model, Scaling(np.full(len(means), share), np.zeros(len(means)))))
            for part, share in zip(parts, _stack(groups, parts)[0], strict=True)
            if share > 0
        ]
        return Sum((Linear(np.zeros((inputs.shape[1], len(means))), means), *scaled)), np.flatnonzero(rows.logged)


def _groups(rows: Scored, inputs: Any) -> tuple[list[Group], Floats]:
    """And the mean of each logged action."""
    weight, logged = (rows.weight / rows.weight.mean())[:, None], np.flatnonzero(rows.logged)
    if rows.observed is None:
        target, members = np.where(rows.offered, rows.scores, rows.means)[:, logged], [np.arange(len(rows))]
    else:
        target, members = rows.observed[:, None], [np.flatnonzero(rows.batch.action == action) for action in logged]
    overall, low, high = (weight * target).mean(), target.min(), target.max()
    means = [
        overall + (weight[m] * (target[m] - overall)).sum(axis=0) / (weight[m].sum() + _PRIOR_ROWS) for m in members
    ]
    groups = [
        Group(inputs.T.take(m, axis=1).T, target[m] - mean, weight[m], (low - mean, high - mean))
        for m, mean in zip(members, means, strict=True)
    ]
    return groups, np.concatenate(means)


def _linear(groups: list[Group]) -> Part:
    fit = ridge(groups, lambda inputs: np.column_stack([inputs, np.ones(len(inputs))]))
    return Part(Linear(fit.weights[:-1], fit.weights[-1]), fit.left_out, fit.error)


def _metrics(inputs: Any) -> Iterator[Model]:
    """Distance as it is; and, if inputs are correlated, half whitened, so that small contrasts between them count."""
    width = inputs.shape[1]
    yield Chain(())
    if 1 < width <= _MOST_WHITENED_INPUTS and len(inputs) > 1:
        variance, axes = np.linalg.eigh(np.cov(inputs[:_TUNING_ROWS].T))
        if variance[-1] > max(10 * np.median(variance), 0):
            yield Linear(axes / (np.maximum(variance, 0) + 0.02) ** 0.25, np.zeros(width))


def _smooth(groups: list[Group], metric: Model, centres: Floats) -> Part:
    """The sharpness is chosen on fewer rows and centres than the last fit has."""
    fewer = [group.every(math.ceil(sum(len(group.target) for group in groups) / _TUNING_ROWS)) for group in groups]
    best = min(_SHARPNESS, key=lambda sharpness: _kernel(fewer, metric, centres[:_TUNING_CENTRES], sharpness).error)
    return _kernel(groups, metric, centres, best)


def _kernel(groups: list[Group], metric: Model, centres: Floats, sharpness: float) -> Part:
    """Gaussian-kernel ridge regression, on bumps around some of the rows (Nyström's method)."""
    from scipy.linalg.lapack import dtrtri

    placed = metric(centres)
    factor, width = math.sqrt(sharpness / (2 * placed.var(axis=0).sum() or 1.0)), placed.shape[1]
    bumps = Bumps(np.unique(placed, axis=0) * factor)
    features = Chain((metric, Scaling(np.full(width, factor), np.zeros(width)), bumps))
    root = np.linalg.cholesky(bumps(bumps.centres) + 1e-7 * np.eye(len(bumps.centres)))
    fit = ridge(groups, features, dtrtri(root.T)[0])
    return Part(Chain((features, Linear(fit.weights, np.zeros(fit.weights.shape[1])))), fit.left_out, fit.error)


def _pieces(
    groups: list[Group], others: list[Part], trees: int, scatter: float, rng: np.random.Generator
) -> list[Part]:
    """A forest; unless it would be slow, and a few of its trees show that it has nothing to add."""
    rows, tried = sum(len(group.target) for group in groups), min(max(groups[0].inputs.shape[1] // 2, 1), _MOST_TRIED)
    # A leaf needs about as many rows as the noise is times the signal.
    noise = min(min(part.error for part in others) / scatter, 0.99)
    min_leaf = max(round(noise / (1 - noise)), rows // _MOST_LEAVES, 1)
    if rows >= _TUNING_ROWS:
        before, after = (
            _stack(groups, [*others, *more])[1] for more in ([], [_piecewise(groups, _FOLDS, tried, min_leaf, rng)])
        )
        if rows * (1 - after / before) < _TELLING:
            return []
    return [_piecewise(groups, trees, tried, min_leaf, rng)]


def _piecewise(groups: list[Group], trees: int, tried: int, min_leaf: int, rng: np.random.Generator) -> Part:
    """Extremely randomised trees. Each leaves out one fold of the rows, and predicts it."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    rounds = max(min(trees, 20 * trees // len(groups)) // _FOLDS, 1)
    seeds = rng.integers(2**31, size=len(groups))

    def grown(place: int) -> tuple[list[Nodes], Floats]:
        group, nodes, state = groups[place], [], np.random.RandomState(seeds[place])
        fold, left_out = np.arange(len(group.target)) % _FOLDS, np.zeros_like(group.target)
        held = [np.ascontiguousarray(group.inputs[number::_FOLDS][: len(fold) - 1]) for number in range(_FOLDS)]
        leaf = min(max(_LEAF_ROWS, min_leaf * _FEWEST_DRAWN // len(fold)), min_leaf)
        for number in range(rounds * _FOLDS):
            out = (fold == number % _FOLDS) & (len(fold) > 1)
            drawn = ~out & (state.random(len(fold)) < leaf / min_leaf)
            tree = ExtraTreeRegressor(min_samples_leaf=leaf, max_features=tried, random_state=state)
            with config_context(skip_parameter_validation=True):
                tree.fit(group.inputs, group.target, group.weight[:, 0] * drawn, check_input=False)
            left_out[out] += tree.tree_.value[tree.tree_.apply(held[number % _FOLDS]), :, 0] / rounds
            nodes.append(tree_nodes(tree, 1 / (rounds * _FOLDS), place))
        return nodes, left_out

    forests, left_out = zip(*each_group(groups)(grown, range(len(groups))), strict=True)
    outputs = sum(group.target.shape[1] for group in groups)
    return Part(ensemble([tree for forest in forests for tree in forest], np.zeros(outputs)), list(left_out), math.nan)


def _stack(groups: list[Group], parts: list[Part]) -> tuple[Floats, float]:
    """Each part's share, and the squared error of the blend."""
    from scipy.optimize import nnls

    def flat(arrays: list[Floats]) -> Floats:
        weighted = (
            np.sqrt(group.weight) * array.clip(*group.span) for group, array in zip(groups, arrays, strict=True)
        )
        return np.concatenate([array.ravel() for array in weighted])

    shares, distance = nnls(np.column_stack([flat(part.left_out) for part in parts]), flat([g.target for g in groups]))
    return shares, distance**2 + 1e-300
