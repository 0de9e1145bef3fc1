"""Give a user's fitted model each category as it was in training, whatever the batch and the file format.

LightGBM and XGBoost read the integer codes of a pandas categorical, which depend on the levels that a frame happens to
hold. So we recover the training levels from the model, and code every batch with those.
"""

import importlib.util
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError, listing
from offbandit.logs.actions import UNKNOWN, Actions, factorise
from offbandit.logs.columns import is_text
from offbandit.policies.objects import package_among

_LOST = "\ufffd"  # stands for a character that XGBoost did not keep
_REMEDY = "give a function that sets each column's categories and calls the model"


@dataclass(frozen=True, eq=False)
class ModelCategories:
    """The levels that a model learned for one column."""

    values: Any  # in the order of their codes
    coded: bool  # the model reads the codes of a pandas categorical, and not the values

    def codes(self, column: pl.Series) -> Ints:
        """Each value's code; UNKNOWN if it is missing or new. As with actions, 1, 1.0 and "1" match."""
        labels, index = factorise(column)
        codes = [UNKNOWN if label is None else self._labels.code(_spelled(label)) for label in labels]
        return np.array(codes, dtype=np.int64)[index]

    def restored(self, column: pl.Series, name: str) -> Any:
        """The column for pandas, with the type and spelling that the model was fitted on."""
        import pandas as pd

        if not (self.coded or self.values.dtype == object or is_text(column)):
            return column.to_pandas()
        self._require_codes(column, codes := self.codes(column), name)
        if self.coded:
            return pd.Categorical.from_codes(codes, self.values)
        # An encoder tells None from NaN, and fails on a mixture of text and numbers.
        new = column.cast(pl.String if self._texts else pl.Float64, strict=False)
        values = np.where(codes == UNKNOWN, new.to_numpy(), self.values.astype(object)[codes])
        values[(codes == UNKNOWN) & new.is_null().to_numpy()] = None if None in self.values else np.nan
        return pd.Series(values, dtype=object) if self.values.dtype == object else pd.Series(values).infer_objects()

    def _require_codes(self, column: pl.Series, codes: Ints, name: str) -> None:
        if any(_LOST in text for text in self._texts) and len(new := column.filter(codes == UNKNOWN).drop_nulls()):
            raise InputError(
                f"XGBoost cut short the levels of {name!r}, as some are not ASCII, so the code of {new[0]!r} is "
                f"unknown. Fit it on ASCII levels, or {_REMEDY}."
            )
        as_numbers = pl.Series(self._texts, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
        if column.dtype.is_float() and as_numbers.is_duplicated().any():
            raise InputError(
                f"Column {name!r} was read as numbers, and the model has levels that differ only as text, as 1.1 and "
                "1.10 do. Name it in `categorical`."
            )

    @cached_property
    def _texts(self) -> list[str]:
        return [value for value in self.values if isinstance(value, str)]

    @cached_property
    def _labels(self) -> Actions:
        return Actions(tuple(map(_spelled, self.values)))


def named_frame(frame: pl.DataFrame, levels: Mapping[str, ModelCategories]) -> Any:
    """The frame for a model that reads columns by name: in pandas if that is installed, as most steps expect."""
    if not importlib.util.find_spec("pandas"):
        return frame
    # Else pandas would hold these as objects, which boosters refuse.
    floats = [c.name for c in frame if c.dtype in (pl.Decimal, pl.Null) or (c.dtype == pl.Boolean and c.has_nulls())]
    frame = frame.cast(dict.fromkeys(floats, pl.Float64))
    named = frame.cast({pl.Categorical: pl.String}).to_pandas()
    for name in frame.select(pl.col(pl.Categorical)).columns:
        named[name] = named[name].astype("category")  # sorted, as pandas makes them
    for name, known in levels.items():
        named[name] = known.restored(_column(frame, name), name)
    return named


def library(model: Any) -> str:
    """The package of a LightGBM or XGBoost model, or of a subclass of one; else empty."""
    return package_among(model, "lightgbm", "xgboost")


def underscored(name: str) -> str:
    """A column's name as LightGBM keeps it."""
    return re.sub(r"\s", "_", name)


def own_levels(model: Any, sample: pl.DataFrame) -> dict[str, ModelCategories]:
    """The levels that a booster or an encoder itself, and no model inside it, has for this sample's columns."""
    if library(model) and type(model).__name__ == "Booster":
        return (_lightgbm_levels if library(model) == "lightgbm" else _xgboost_levels)(model, sample)
    if not hasattr(model, "feature_names_in_"):
        return {}
    if library(model) == "lightgbm":
        return _lightgbm_levels(model.booster_, sample)
    if library(model) == "xgboost":
        return _xgboost_levels(model.get_booster(), sample)
    return encoder_levels(model, model.feature_names_in_, sample)


def encoder_levels(encoder: Any, names: Iterable[str], sample: pl.DataFrame) -> dict[str, ModelCategories]:
    """The levels of a fitted scikit-learn encoder, whose input columns have these names."""
    known = zip(names, getattr(encoder, "categories_", ()), strict=False)
    return {name: ModelCategories(values, False) for name, values in known if name in sample.columns}


def _xgboost_levels(booster: Any, sample: pl.DataFrame) -> dict[str, ModelCategories]:
    if "c" not in (booster.feature_types or ()):
        return {}
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if hasattr(booster, "get_categories") else []
    if not stored:
        raise InputError(
            "This XGBoost model does not hold the levels of its categories, so their codes are unknown. Fit it with "
            f"XGBoost 3.1 or later, or {_REMEDY}."
        )

    def levels(name: str, values: Any) -> Any:
        return _mended(values, _column(sample, name)) if values.type == "string" else values.to_numpy().copy()

    return {
        name: ModelCategories(levels(name, values), True)
        for name, values in stored
        if values and name in sample.columns
    }


def _mended(stored: Any, column: pl.Series) -> list[str]:
    """Repair the levels that XGBoost has cut short.

    It keeps as many bytes of the joined levels as they have characters, so if any is not ASCII the last ones are lost.
    A lost level is taken to be the one value in the column with the same start and length. If the intact levels are
    sorted, the lost ones are matched in sorted order too.
    """
    pieces = stored.cast("binary").to_pylist()
    ends = np.cumsum([0, *map(len, pieces)])
    text = b"".join(pieces).decode(errors="ignore").ljust(ends[-1], _LOST)
    levels = [text[start:end] for start, end in pairwise(ends)]
    whole = [level for level in levels if _LOST not in level]
    cut, rest = levels[len(whole) :], sorted(set(column.drop_nulls().cast(pl.String).unique()) - set(whole))

    def fits(level: str, value: str) -> bool:
        return len(level) == len(value) and value.startswith(level.rstrip(_LOST))

    if len(cut) == len(rest) and all(map(fits, cut, rest)) and whole + rest == sorted(whole + rest):
        return whole + rest
    for index, level in enumerate(cut):
        found = [value for value in rest if fits(level, value)]
        sure = len(found) == 1 and sum(fits(other, found[0]) for other in cut) == 1
        whole.append(found[0] if sure else f"{level}{index}")
    return whole


def _lightgbm_levels(booster: Any, sample: pl.DataFrame) -> dict[str, ModelCategories]:
    """LightGBM keeps the levels of each pandas categorical, in the columns' order, but not which columns those were.

    Its list of categorical features does not tell: that lacks ordered categoricals, and may have plain integers.
    """
    if not (known := [ModelCategories(values, True) for values in booster.pandas_categorical or ()]):
        return {}
    ranges, names = booster.dump_model(num_iteration=1)["feature_infos"], booster.feature_name()
    sources = {underscored(name): name for name in sample.columns}

    def evidence(levels: ModelCategories, name: str) -> float:
        """How well the column fits the levels. Being text counts most, then holding those values."""
        seen, last = ranges.get(name, {}), len(levels.values) - 1
        if seen and not -1 <= seen["min_value"] <= seen["max_value"] <= last:
            return -np.inf  # what the model saw there were not these codes
        column = _column(sample, sources[name]).drop_nulls() if name in sources else pl.Series()
        held = float(np.mean(levels.codes(column) != UNKNOWN)) if len(column) else 0.0
        return 4 * is_text(column) + 2 * held + bool(seen.get("values")) + bool(seen.get("max_value") == last) / 2

    scores = np.array([[evidence(levels, name) for name in names] for levels in known]).round(9)
    leftmost = [names[index] for index in _in_order(scores)]
    rightmost = [names[-1 - index] for index in reversed(_in_order(scores[::-1, ::-1]))]
    for levels, *either in zip(known, leftmost, rightmost, strict=True):
        matters = levels.values != list(range(len(levels.values))) and ranges.keys() & either
        if either[0] != either[1] and matters:
            raise InputError(
                f"LightGBM does not record whether the levels {listing(levels.values, 5)} are those of {either[0]!r} "
                f"or of {either[1]!r}, and both fit them. Give the levels as text, or {_REMEDY}."
            )
    return {sources[name]: levels for name, levels in zip(leftmost, known, strict=True) if name in sources}


def _in_order(scores: Floats) -> list[int]:
    """Give each row a column to the right of the previous row's, with the highest total score."""
    totals = [scores[0]]
    for row in scores[1:]:
        totals.append(row + np.append(-np.inf, np.maximum.accumulate(totals[-1])[:-1]))
    indices = [scores.shape[1]]
    for total in reversed(totals):
        indices.append(int(total[: indices[-1]].argmax()))
    return indices[:0:-1]


def _column(frame: pl.DataFrame, name: str) -> pl.Series:
    return frame[name].alias("level")  # polars would take a name such as ^a.*$ for a pattern


def _spelled(value: Any) -> str:
    """A label in which a day is the same whether it came as a date, a time at midnight or text."""
    return re.sub(r"[ T]00:00:00(\.0+)?$", "", str(value))
