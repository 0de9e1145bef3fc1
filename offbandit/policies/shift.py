"""Whether a table holds the kind of values that a policy was trained on.

A learned policy plays something for any value, seen or not. If a column changes its type or its coding, every row
gets that same fallback, and nothing would show it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Floats
from offbandit.errors import InputError, counted, listing
from offbandit.findings import Notice
from offbandit.logs.features import Feature
from offbandit.policies.learned import Argmax, LearnedPolicy
from offbandit.policies.partitions import LookupTable, Tree
from offbandit.policies.scoring import LearnedScorer

ValueType = Literal["text", "numbers", "booleans", "dates", "durations", "nothing"]

MIN_ROWS = 100  # a shorter table may well be a few unusual customers
_MARGIN = 0.1  # of the rows: room for a few new labels, where training leads us to expect none
_RANGES_AWAY = 3  # a number so many times the training range outside it is unseen, as when euros become cents
_TIMES_SMALLER = 10  # and so is one so much closer to 0 than any in training, as when percents become shares
_NEAR_ZERO = 0.005  # of the range. A feature that came this close to 0 in training may well come closer


@dataclass(frozen=True)
class TrainingInput:
    """What training showed of one feature."""

    name: str
    holds: ValueType
    unseen: float  # the share of further rows like the training rows that would be missing or new to the policy
    low: float | None  # of a number
    high: float | None

    def is_outside(self, values: Floats) -> Bools:
        """Which numbers are so far from the training range that their unit has probably changed."""
        if self.low is None or self.high is None or self.low == self.high:
            return np.zeros(len(values), dtype=bool)
        margin, nearest_zero = _RANGES_AWAY * (self.high - self.low), max(self.low, -self.high, 0.0)
        nearest_zero *= nearest_zero >= _NEAR_ZERO * (self.high - self.low)
        too_small = (values != 0) & (np.abs(values) < nearest_zero / _TIMES_SMALLER)
        return np.asarray((values < self.low - margin) | (values > self.high + margin) | too_small)


@dataclass(frozen=True)
class UnseenCounts:
    """How many of a table's values were missing or new to the policy. Counts of batches add up."""

    rows: int
    unseen: Counter[str]  # by feature
    changed: dict[str, ValueType]  # categories that have come as another type
    examples: dict[str, str]

    def __add__(self, other: "UnseenCounts") -> "UnseenCounts":
        changed, examples = other.changed | self.changed, other.examples | self.examples
        return UnseenCounts(self.rows + other.rows, self.unseen + other.unseen, changed, examples)


@dataclass(frozen=True)
class ShiftCheck:
    """Compares a table with training: `count` each batch, add the counts, and ask for their `notices`."""

    policy: LearnedPolicy | LearnedScorer
    training: dict[str, TrainingInput]  # empty for a file of version 1, which does not record them
    text_columns: tuple[str, ...]

    def count(self, frame: pl.DataFrame) -> UnseenCounts:
        """Count one frame's unseen values. A number or date that has changed its type is refused at once."""
        unseen, changed, examples = Counter[str](), dict[str, ValueType](), {}
        for feature in _features(self.policy):
            before, now = self._training_type(feature), _value_type(feature.raw(frame))
            if now not in (before, "nothing") and before != "nothing":
                if feature.kind == "category":
                    changed[feature.name] = now
                elif now != "text" and {before, now} != {"numbers", "booleans"}:  # text is read, or refused, as such
                    raise _changed_type(feature.name, before, now)
        for feature, codes in _codes(self.policy, frame):
            known = self.training.get(feature.name)
            if (new := np.isnan(codes) | (known is not None and known.is_outside(codes))).any():
                value = feature.raw(frame)[int(new.argmax())]
                unseen[feature.name] = int(new.sum())
                examples[feature.name] = "an empty value" if value is None or value != value else repr(value)[:40]
        return UnseenCounts(frame.height, unseen, changed, examples)

    def notices(self, counts: UnseenCounts, allow_unseen: bool) -> list[Notice]:
        """Warn of more unseen values than training leads us to expect, and refuse far more.

        If a share s was expected, "far more" is a share above min(2s + 0.1, (1 + s) / 2). Both limits allow a further
        three binomial standard errors, so that chance alone rarely passes them.
        """
        features, rows, found = {feature.name: feature for feature in _features(self.policy)}, counts.rows, []
        for name, now in counts.changed.items():
            if counts.unseen[name] == rows:
                raise _changed_type(name, self._training_type(features[name]), now)
        for name, count in counts.unseen.items():
            share = self._expected_share(features[name])
            noise = 3 * math.sqrt(rows * share * (1 - share)) if share is not None else 0.0
            described = f"{name!r} in {count:,} of {counted(rows, 'row')}, such as {counts.examples[name]}"
            limit = rows - 1 if share is None else rows * min(2 * share + _MARGIN, (1 + share) / 2) + noise
            if count > limit and rows >= MIN_ROWS and not allow_unseen:
                usual = "" if share is None else f" In training that was so for {share:.0%} of rows."
                raise InputError(
                    f"The policy meets a missing value, or one unlike any in its training, for {described}.{usual} "
                    "Check how the column is coded, or learn the policy again; to go on anyway, give "
                    "`allow_unseen=True`."
                )
            found += [described] if count > rows * (share or 0.0) + noise else []
        message = f"A policy met missing values, or ones unlike any in its training: {listing(found, 4)}."
        return [Notice("unseen_values", message)] if found else []

    def _training_type(self, feature: Feature) -> ValueType:
        if feature.name in self.training:
            return self.training[feature.name].holds
        if feature.kind == "category":
            return "text" if feature.column in self.text_columns else "numbers"
        return "dates" if feature.kind == "date" else "numbers"

    def _expected_share(self, feature: Feature) -> float | None:
        """The share of unseen values to expect, or None where a file of version 1 cannot tell."""
        if feature.name in self.training:
            return self.training[feature.name].unseen
        return None if feature.kind == "category" or feature.gaps or isinstance(self.policy, LookupTable) else 0.0


def training_inputs(policy: LearnedPolicy | LearnedScorer, frame: pl.DataFrame) -> tuple[TrainingInput, ...]:
    """What to remember of each feature, given the training rows.

    The share of later rows with a new label is estimated as the share of training rows whose label occurs only once,
    which is the Good–Turing estimate.
    """
    inputs = []
    for feature, codes in _codes(policy, frame):
        known, is_label = codes[~np.isnan(codes)], feature.kind == "category" or isinstance(policy, LookupTable)
        once = np.count_nonzero(np.unique(known, return_counts=True)[1] == 1) if is_label else 0
        has_range = len(known) and not is_label and feature.kind != "date"  # later tables have later dates
        low, high = (float(known.min()), float(known.max())) if has_range else (None, None)
        unseen = (len(codes) - len(known) + once) / len(codes)
        inputs.append(TrainingInput(feature.name, _value_type(feature.raw(frame)), unseen, low, high))
    return tuple(inputs)


def _features(policy: LearnedPolicy | LearnedScorer) -> list[Feature]:
    if isinstance(policy, Tree):
        return list(dict.fromkeys(test.field.feature for path in policy.paths.values() for test, _ in path))
    if isinstance(policy, LookupTable):
        return [field.feature for field in policy.fields]
    if isinstance(policy, LearnedScorer):
        return list(policy.context_features)
    return list(policy.encoder.features) if isinstance(policy, Argmax) else []


def _codes(policy: LearnedPolicy | LearnedScorer, frame: pl.DataFrame) -> Iterator[tuple[Feature, Floats]]:
    """Each feature's numbers, or the position of each label among the known ones; NaN where missing or not known."""
    if not isinstance(policy, LookupTable):
        yield from ((feature, feature.values(frame)) for feature in _features(policy))
        return
    for field, values in zip(policy.fields, policy.cells, strict=True):
        labels = tuple(dict.fromkeys(value for value in values if value is not None))
        alone = LookupTable(
            policy.actions, policy.order, np.zeros(len(labels) + 1, np.int64), None, (field,), (labels,)
        )
        cell = alone.locate(frame)
        yield field.feature, np.where(cell < len(labels), cell, np.nan)


def _value_type(values: pl.Series) -> ValueType:
    dtype = values.dtype
    if values.null_count() == len(values) or (dtype.is_float() and values.fill_nan(None).null_count() == len(values)):
        return "nothing"
    if dtype.is_temporal():
        return "dates" if dtype in (pl.Date, pl.Datetime) else "durations"
    return "numbers" if dtype.is_numeric() else "booleans" if dtype == pl.Boolean else "text"


def _changed_type(name: str, before: ValueType, now: ValueType) -> InputError:
    return InputError(
        f"The policy learned {name!r} as {before}, and this table gives {now}. Convert the column back, or learn the "
        "policy again from a log in the new form."
    )
