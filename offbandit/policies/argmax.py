"""Policies that play the action to which a model gives the most merit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offbandit.arrays import BATCH_CELLS, Bools, Floats, Ints
from offbandit.logs.features import Encoder
from offbandit.policies.learned import Learned

Singles = NDArray[np.float32]


class Model(ABC):
    """A function from (rows, inputs) to (rows, outputs)."""

    @abstractmethod
    def __call__(self, inputs: Any) -> Floats: ...

    def width(self, inputs: int) -> int:
        """How many outputs so many inputs give. Raises ValueError if the arrays, read from a file, do not fit."""
        raise ValueError("the model is not plain data")

    def read(self, encoder: Encoder, frame: pl.DataFrame) -> Any:
        return model_inputs(encoder, frame)


@dataclass(frozen=True, eq=False)
class Argmax(Learned):
    encoder: Encoder
    model: Model
    outputs: Ints  # the action that each of the model's outputs is for; only logged actions have one

    @property
    def columns(self) -> tuple[str, ...]:
        return self.encoder.columns

    def decide(self, frame: pl.DataFrame, offered: Bools | None) -> Ints:
        picked = np.empty(frame.height, dtype=np.int64)
        step = max(BATCH_CELLS // max(self.encoder.width, len(self.actions), 256), 16)
        for start in range(0, frame.height, step):
            rows = slice(start, start + step)
            merit = np.full((len(picked[rows]), len(self.actions)), -np.finfo(float).max)
            merit[:, self.outputs] = np.nan_to_num(self.model(self.model.read(self.encoder, frame[rows])))
            merit = merit if offered is None else np.where(offered[rows], merit, -np.inf)
            picked[rows] = self.order[merit[:, self.order].argmax(axis=1)]
        return picked


def model_inputs(encoder: Encoder, frame: pl.DataFrame) -> Singles:
    """In single precision, as scikit-learn's trees read them, so that a stored tree cuts exactly where it did."""
    inputs: Singles = encoder.dense(encoder.codes(frame), np.float32)
    return inputs
