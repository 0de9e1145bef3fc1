"""The parts of a sparse model: its basis functions, and the product of a chance and a size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbandit.arrays import Floats, Ints
from offbandit.policies.models import MAX_UNITS, Model, ensure, within


class Ramp(NamedTuple):
    """clip(slope · (x[input] − knot), low, high). A steep one from 0 to 1 is a step."""

    input: int
    slope: float
    knot: float
    low: float
    high: float


ONE = Ramp(0, 0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Terms(Model):
    """Lines, hinges, steps and products of two of those. Each output is the product of two ramps."""

    inputs: Ints  # (ramps,)
    shapes: Floats  # (ramps, 4): the other fields of `Ramp`
    factors: Ints  # (outputs, 2): indices of ramps

    @classmethod
    def of(cls, products: Sequence[tuple[Ramp, Ramp]]) -> "Terms":
        """A ramp that several products share is computed once."""
        index = {ramp: number for number, ramp in enumerate(dict.fromkeys(r for pair in products for r in pair))}
        ramps, factors = np.array(list(index)), np.array([[index[ramp] for ramp in pair] for pair in products])
        return cls(ramps[:, 0].astype(np.int64), ramps[:, 1:], factors)

    def __call__(self, inputs: Any) -> Floats:
        slope, knot, low, high = self.shapes.T.astype(inputs.dtype)[:, :, None]
        ramps = inputs.T[self.inputs]
        ramps -= knot
        ramps *= slope
        ramps.clip(low, high, out=ramps)
        products = ramps[self.factors[:, 0]]
        products *= ramps[self.factors[:, 1]]
        return np.asarray(products.T)

    def width(self, inputs: int) -> int:
        ensure(within(self.inputs, inputs) and self.shapes.shape == (len(self.inputs), 4), "ramps of a wrong shape")
        ensure(self.factors.shape[1:] == (2,) and within(self.factors.ravel(), len(self.inputs)), "a term has no ramp")
        ensure(max(len(self.inputs), len(self.factors)) <= MAX_UNITS, "too many terms")
        return len(self.factors)


@dataclass(frozen=True, eq=False)
class TwoPart(Model):
    """chance(x) · exp(log_size(x)), for a reward that is usually 0."""

    chance: Model
    log_size: Model

    def __call__(self, inputs: Any) -> Floats:
        return np.asarray(self.chance(inputs) * np.exp(self.log_size(inputs)))

    def width(self, inputs: int) -> int:
        ensure((outputs := self.chance.width(inputs)) == self.log_size.width(inputs), "parts of unlike widths")
        return outputs
