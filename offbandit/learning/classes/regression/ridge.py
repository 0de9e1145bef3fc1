"""Ridge regression for each group of rows, with one penalty for all, chosen by leave-one-out error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from offbandit.arrays import Floats
from offbandit.learning.classes.regression.parts import Group, each_group

PENALTIES = 10.0 ** np.arange(-4, 5.1, 0.5)
_STEP, _KEPT_BLOCKS = 1024, 16
_MANY_ROWS = 5  # to a feature. Every row then counts at the mean leverage, as in generalised cross-validation


@dataclass(frozen=True)
class Ridge:
    weights: Floats  # (features, the outputs of all groups)
    left_out: list[Floats]  # for each group, what the fit without each row predicts for it
    error: float


def fit_ridge(groups: list[Group], features: Callable[[Any], Floats], basis: Floats | None = None) -> Ridge:
    """The weights are `basis` times a vector, whose squared length is penalised."""
    paths = list(each_group(groups)(lambda group: _path(group, features, basis), groups))
    errors = np.sum([error for _, _, error in paths], axis=0)
    best = len(errors) - 1 - int(errors[::-1].argmin())
    weights = np.hstack([weights[best] for weights, _, _ in paths])
    return Ridge(weights, [left_out[best].astype(np.float64) for _, left_out, _ in paths], float(errors[best]))


def _path(group: Group, features: Callable[[Any], Floats], basis: Floats | None) -> tuple[Floats, Any, Floats]:
    """Weights, left-out predictions and their error for every penalty, from one eigendecomposition."""
    root = np.sqrt(group.weight)
    target, parts = group.target * root, [slice(start, start + _STEP) for start in range(0, len(root), _STEP)]

    @lru_cache(_KEPT_BLOCKS)  # a longer group's features are made again
    def block(number: int) -> Floats:
        return features(group.inputs[parts[number]]) * root[parts[number]]

    strength, axes, pull = _principal_axes(((block(k), target[rows]) for k, rows in enumerate(parts)), len(root), basis)
    shrink = 1 / (strength + PENALTIES[:, None])
    weights = axes @ (shrink[:, :, None] * (axes.T @ pull))
    left_out = np.empty((len(PENALTIES), *target.shape), dtype=np.float32)
    for number, rows in reversed(list(enumerate(parts))):
        if len(root) > _MANY_ROWS * len(strength):
            leverage = (shrink @ strength)[:, None] * group.weight[rows].T / group.weight.sum()
        else:
            leverage = shrink @ np.square(block(number) @ axes).T
        leverage = np.minimum(leverage, 1 - 1e-9)[:, :, None]
        fitted = np.tensordot(block(number), weights, (1, 1)).swapaxes(0, 1)
        left_out[:, rows] = (fitted - leverage * target[rows]) / (1 - leverage) / root[rows]
    return weights, left_out, np.array([group.error(predicted) for predicted in left_out])


def _principal_axes(
    blocks: Iterator[tuple[Floats, Floats]], rows: int, basis: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """The eigenvalues and eigenvectors of the features' Gram matrix, by way of its shorter side; and Xᵀy."""
    first, target = next(blocks)
    if rows < first.shape[1]:
        short, target = map(np.vstack, zip((first, target), *blocks, strict=True))
        pull, short = short.T @ target, short if basis is None else short @ basis
        strength, mixes = np.linalg.eigh(short @ short.T)
        kept = strength > 1e-10 * strength[-1]
        strength, axes = strength[kept], short.T @ (mixes[:, kept] / np.sqrt(strength[kept]))
    else:
        gram, pull = first.T @ first, first.T @ target
        for block, target in blocks:
            gram, pull = gram + block.T @ block, pull + block.T @ target
        strength, axes = np.linalg.eigh(gram if basis is None else basis.T @ gram @ basis)
    return np.maximum(strength, 0), axes if basis is None else basis @ axes, pull
