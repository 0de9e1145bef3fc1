"""What each model of the blend is fitted to, what it gives, and how they are weighed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats
from offbandit.learning.rows import mapper
from offbandit.policies.argmax import Model


@dataclass(frozen=True)
class Group:
    """The rows that show the same outputs: one action's, or with full information all of them."""

    inputs: Any
    target: Floats  # (rows, outputs), less each output's mean
    weight: Floats  # (rows, 1)
    span: tuple[Floats, Floats]  # the least and most that each output can be

    def error(self, predicted: Floats) -> Floats:
        """Of predictions (..., rows, outputs). One beyond the target's span ranks no worse, so it is clipped."""
        return np.asarray((self.weight * (predicted.clip(*self.span) - self.target) ** 2).sum(axis=(-2, -1)))

    def every(self, step: int) -> "Group":
        return Group(self.inputs[::step], self.target[::step], self.weight[::step], self.span)


class Part(NamedTuple):
    model: Model
    left_out: list[Floats]  # for each group, its predictions for rows that it did not see
    error: float


def each_group(groups: list[Group]) -> Any:
    return mapper(sum(len(group.target) for group in groups) > 2_000)


def scatter(groups: list[Group]) -> float:
    """The squared error of each action's mean."""
    return sum(float(group.error(np.zeros(1))) for group in groups)


def stack(groups: list[Group], parts: list[Part]) -> tuple[Floats, float]:
    """Each part's share, and the squared error of the blend."""
    from scipy.optimize import nnls

    def flat(arrays: list[Floats]) -> Floats:
        weighted = (
            np.sqrt(group.weight) * array.clip(*group.span) for group, array in zip(groups, arrays, strict=True)
        )
        return np.concatenate([array.ravel() for array in weighted])

    shares, distance = nnls(np.column_stack([flat(part.left_out) for part in parts]), flat([g.target for g in groups]))
    return shares, distance**2 + 1e-300
