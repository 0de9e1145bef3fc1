"""The training fingerprint: how a policy recognises its training rows in a log, from a bounded number of hashes.

A policy looks too good on the rows that it was trained on, so evaluation must leave them out. A row can be recognised
by three kinds of key: its row number, its id, or its context. None involves the reward, so leaving out the rows with
known keys does not bias the rewards of the others.

Fresh rows may share keys with training rows by chance, so the actions decide whether a log is a copy. In a fresh log, a
row repeats the action of the training row with the same key only as often as its propensity p allows: E[1[same action]
/ p] ≤ 1. In a copy it always does. Training rows that no key picks out may still show in the `Sketch`, and the log is
then refused.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Floats, Hashes, Ints, total_by
from offbandit.errors import InputError, counted
from offbandit.findings import Notice
from offbandit.logs.actions import Actions
from offbandit.logs.batch import Batch
from offbandit.logs.features import Feature, level_text
from offbandit.logs.hashing import hash_values, mix, uniform
from offbandit.logs.log import Log
from offbandit.logs.roles import unique
from offbandit.policies.sketch import Sketch
from offbandit.stats.betting import log_e_value

CHECK_BITS = np.uint64(0xFFFF)  # the low bits of an entry check the row's content; the others are its key
KeyKind = Literal["place", "id", "context"]  # "place" is the row number; policy files store these words


@dataclass(frozen=True)
class RowHasher:
    """Hashes of rows, which stay the same when a log is written in another file format."""

    actions: Actions
    id: str | None
    context: tuple[Feature, ...]
    read: tuple[Feature, ...]  # the part of the context that the policy reads, and so any log must have

    def columns(self, key: KeyKind) -> tuple[str, ...]:
        """The columns that `entries` reads for this kind of key."""
        features = self.context if key == "context" else self.read
        return unique([self.id if key == "id" else None, *(feature.column for feature in features)])

    def entries(self, batch: Batch, key: KeyKind) -> Hashes:
        """(n,): each row's key in the high 48 bits, and a check of its content in the low 16.

        The content is the action and, unless the key is the context itself, the features that the policy reads.
        """
        content = self.outcomes(batch)
        if key == "context":
            name = content_hashes(self.context, batch.frame)
        else:
            name = mix(batch.row.view(np.uint64)) if key == "place" else label_hashes(batch.frame[str(self.id)])
            content = mix(content ^ content_hashes(self.read, batch.frame))
        return name & ~CHECK_BITS | content & CHECK_BITS

    def digest(self, batch: Batch) -> int:
        """A hash of the rows whose sum over batches is the same for a log in any order."""
        hashes = mix(self.entries(batch, "context") ^ _number_hashes(batch.unpriced.reward))
        return int((hashes >> np.uint64(24)).sum())

    def outcomes(self, batch: Batch) -> Hashes:
        """(n,): a hash of each row's action; with full information, of its rewards."""
        if (rewards := batch.unpriced.rewards) is not None:
            return _number_hashes(rewards.astype(np.float32) @ np.sqrt(np.arange(2.0, len(batch.actions) + 2)))
        if batch.point is not None:
            return _number_hashes(batch.point)
        codes = np.array([self.actions.code(label) for label in batch.actions.labels], dtype=np.int64)
        return mix(codes.view(np.uint64))[batch.action]


def content_hashes(features: tuple[Feature, ...], frame: pl.DataFrame) -> Hashes:
    """(n,): one hash of these features for each row."""
    hashes = np.zeros(frame.height, dtype=np.uint64)
    for feature in features:
        named = feature.kind == "category"
        hashes = mix(hashes ^ (label_hashes(feature.raw(frame)) if named else _number_hashes(feature.values(frame))))
    return hashes


def label_hashes(values: pl.Series) -> Hashes:
    """(n,): a hash of each label's text, so that 7 and "7" agree."""
    return hash_values(level_text(values))


def _number_hashes(values: Floats) -> Hashes:
    """Hashes of the numbers rounded to float32, on which text and every width of float agree."""
    singles = np.nan_to_num(values.clip(-1e38, 1e38), nan=-2e38).astype(np.float32) + np.float32(0)
    return mix(singles.view(np.uint32).astype(np.uint64))


@dataclass(frozen=True)
class Split:
    """Which rows are held out of training: the latest, or a random share of the rows, ids or units."""

    by: Literal["row", "id", "unit", "time"]
    column: str | None
    share: float
    seed: int
    cutoff: float = 0.0  # the last time in training

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `held` reads."""
        return () if self.column is None else (self.column,)

    def held(self, batch: Batch) -> Bools:
        """(n,): which rows are held out. It does not depend on how the log is cut into batches."""
        if not self.share:
            return np.zeros(len(batch), dtype=bool)
        if self.column is not None and self.by == "time":
            return timestamps(batch.frame, self.column) > self.cutoff
        keys = batch.row.view(np.uint64)
        if self.column is not None:
            labels = batch.frame[self.column]
            keys = np.where(labels.is_null().to_numpy(), keys, label_hashes(labels))
        return uniform(keys, self.seed, "holdout") < self.share

    def trained(self, batch: Batch) -> Bools:
        """(n,): which rows are for training."""
        return ~self.held(batch)


def timestamps(frame: pl.DataFrame, column: str) -> Floats:
    """(n,): a column of times or numbers, as floats."""
    return Feature(column, (), "date").values(frame)


_PROPENSITY_TOLERANCE = 1.2  # a fresh log whose propensities are off by up to this factor is not taken for a copy
_CONTENT, _ACTION = 1, 2  # rows of `TrainingKeys.evidence`
_MIN_E_VALUE = 1e6  # by Markov's inequality, a fresh log reaches it with probability at most one in a million


@dataclass(frozen=True, eq=False)
class TrainingKeys:
    """The training rows' smallest keys of one kind, with one entry for each, in ascending order.

    Keys are hashes, so the smallest are a random sample of the rows, and the same sample in any copy of the log.
    """

    key: KeyKind
    entries: Hashes
    complete: bool  # every training row's key is here
    distinct: bool  # hardly any two training rows share a key
    actions: Hashes | None  # each entry's action alone, which stays the same when its features are rounded or respelled

    def find(self, entries: Hashes) -> tuple[Bools, Ints]:
        """Which of these entries have a known key; and for those that do, the key's index."""
        found = entries & ~CHECK_BITS <= self.entries[-1]
        index = self._keys.searchsorted(keys := entries[found] & ~CHECK_BITS)
        found[found] = known = self._keys[index] == keys
        return found, index[known]

    def evidence(self, entries: Hashes, actions: Hashes, propensity: Floats) -> Floats:
        """(3, keys): for each key, its rows in this batch, Σ 1[same content] / p, and Σ 1[same action] / p."""
        found, index = self.find(entries)
        same_action = self.actions is not None and self.actions[index] == actions[found] & CHECK_BITS
        terms = None, (self.entries[index] == entries[found]) / propensity[found], same_action / propensity[found]
        return np.stack([total_by(index, term, len(self.entries)) for term in terms])

    @cached_property
    def _keys(self) -> Hashes:
        return self.entries & ~CHECK_BITS


@dataclass(frozen=True)
class Overlap:
    """What a log has in common with the training rows. Those of batches add up."""

    rows: int
    digest: int
    evidence: dict[KeyKind, Floats]
    sketched: tuple[Floats, ...]  # see `Sketch.evidence`

    def __add__(self, other: "Overlap") -> "Overlap":
        evidence = {key: own + other.evidence[key] for key, own in self.evidence.items()}
        sketched = tuple(first + second for first, second in zip(self.sketched, other.sketched, strict=True))
        return Overlap(self.rows + other.rows, self.digest + other.digest, evidence, sketched)

    def agreeing(self, key: KeyKind, part: int = _CONTENT) -> float:
        """Among the known keys that the log has, the share that came with the training row's content, or action."""
        rows, agreement = self.evidence[key][[0, part]]
        return float((agreement > 0).sum() / max((rows > 0).sum(), 1))

    def beyond_chance(self, key: KeyKind, part: int = _CONTENT, dependence: float = 1.0) -> bool:
        """Whether the log agrees with the training rows more than a fresh one would.

        It tests by betting whether the mean of 1[agrees] / p is above the tolerance. `dependence` is the factor by
        which dependent rows overstate the evidence.
        """
        rows, agreement = self.evidence[key][[0, part]]
        gain = agreement[rows > 0] / rows[rows > 0] / _PROPENSITY_TOLERANCE - 1
        return log_e_value(gain) / dependence > math.log(_MIN_E_VALUE)


@dataclass(frozen=True, eq=False)
class TrainingFingerprint:
    """All that a policy remembers of its training rows. `learning/holdout.py` makes it."""

    split: Split
    hasher: RowHasher
    key_sets: tuple[TrainingKeys, ...]
    full_information: bool
    rows: int  # in training
    last_row: int  # the last row number of the whole log; later rows were appended since
    digest: int  # of the whole log
    sketch: Sketch | None

    def without_training_rows(self, log: Log) -> tuple[Log, list[Notice]]:
        """The log without the training rows. Raises `InputError` if it has some that cannot be picked out."""
        key_sets = [known for known in self.key_sets if set(self.hasher.columns(known.key)) <= set(log.columns)]
        comparable = self.full_information != log.design.has_logging_policy
        before = self._overlap(log, key_sets)
        known = next((known for known in key_sets if self._recognises(known, before, comparable, log)), None)
        rest, after = log, before
        if known is not None:
            rest = self._without(log, known)
            after = self._overlap(rest, key_sets)
        if (comparable and self._shows_training_rows(after, log)) or after.digest == self.digest:
            raise InputError(
                "The log holds rows that this policy was trained on, but moved or changed, so they cannot be told from "
                "the others. Evaluate it on the log as it was, or on new rows; or learn it again with `id`. "
                "If the rows are new, their propensities are wrong: run offbandit check."
            )
        if after.rows == before.rows:
            return log, []
        message = f"Left out {counted(before.rows - after.rows, 'row')} that a policy was or may have been trained on"
        return rest, [Notice("training_rows", f"{message}. All results are for the other {after.rows:,}.")]

    def _recognises(self, known: TrainingKeys, overlap: Overlap, comparable: bool, log: Log) -> bool:
        """Whether the log holds training rows that this kind of key can pick out."""
        usable = known.key != "context" or (known.distinct and (known.complete or self.split.by != "row"))
        if not comparable:  # one has actions and the other every reward, so only the contexts can tell
            return usable and known.key == "context" and bool(overlap.evidence[known.key].any())
        moved = known.key != "place" and overlap.beyond_chance(known.key)
        # Another log may number its rows alike, and a few of its actions may then agree by chance.
        changed = overlap.beyond_chance(known.key, _ACTION, log.profile.dependence)
        changed = changed and (known.key == "id" or overlap.agreeing(known.key, _ACTION) == 1)
        return usable and (overlap.agreeing(known.key) == 1 or moved or changed)

    def _shows_training_rows(self, overlap: Overlap, log: Log) -> bool:
        if any(map(overlap.beyond_chance, overlap.evidence)):
            return True
        if self.sketch is None:
            return False
        sums, log_wealth = overlap.sketched
        # A model of the propensities errs in the same cells on any log, which would look like shared rows.
        is_estimated = log.design.has_logging_policy and not log.design.states_propensities
        return self.sketch.is_shared(sums, log_wealth / log.profile.dependence * (not is_estimated))

    def _without(self, log: Log, known: TrainingKeys) -> Log:
        """The rows that are surely fresh: by their keys if all were kept, and otherwise by the split's own rule."""
        split, hasher, last_row = self.split, self.hasher, self.last_row
        can_split = split.column in log.columns or (split.column is None and known.key == "place")

        def fresh(batch: Batch) -> Bools:
            held = split.held(batch) if can_split else np.zeros(len(batch), dtype=bool)
            if known.key == "place":
                return held | (batch.row > last_row)
            return ~known.find(hasher.entries(batch, known.key))[0] if known.complete else held

        columns = unique([*hasher.columns(known.key), split.column if can_split else None])
        if not log.fold(lambda batch: int(fresh(batch).sum()), columns=columns, stage="Recognising"):
            raise InputError(
                "This policy was trained on the rows of this log, where it would win on noise. Evaluate it on other "
                "rows, or learn it with a `holdout` above 0."
            )
        return log.keep(fresh, columns)

    def _overlap(self, log: Log, key_sets: list[TrainingKeys]) -> Overlap:
        hasher, digests = self.hasher, any(known.key == "context" for known in key_sets)
        # An action's mean importance weight is above 1 if its propensities were rounded down.
        sketch, excess = self.sketch, np.maximum(log.profile.mean_weights, 1)

        def overlap(batch: Batch) -> Overlap:
            # In a downsampled log, the actions of rows with small weights are commoner than their propensities say.
            weight = batch.sample_weight
            probability = batch.propensity * (1 if weight is None else np.maximum(weight.mean() / weight, 1))
            actions = hasher.outcomes(batch)
            evidence = {
                known.key: known.evidence(hasher.entries(batch, known.key), actions, probability) for known in key_sets
            }
            sketched = sketch.evidence(batch, probability * excess[batch.action]) if sketch else ()
            return Overlap(len(batch), hasher.digest(batch) if digests else -1, evidence, sketched)

        columns = unique(column for known in key_sets for column in hasher.columns(known.key))
        return log.fold(overlap, columns=columns, stage="Recognising")
