"""Policy files: JSON with compressed arrays. docs/policy-files.md describes them for users.

A file may come from anywhere. So reading one builds only the dataclasses listed here, checks each field against its
type annotation, and then checks every index and shape that the policy will use.
"""

import base64
import io
import json
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
from polars.exceptions import PanicException, PolarsError

from offbandit.arrays import Bools, Floats, Hashes, Ints
from offbandit.errors import InputError, first_line
from offbandit.logs.actions import MAX_ACTIONS, Actions, Cells, Positions
from offbandit.logs.costs import Costs
from offbandit.logs.features import Encoder, Feature
from offbandit.logs.output import atomic, reading
from offbandit.logs.rules import Rule
from offbandit.logs.slots import SLOT
from offbandit.policies import models, preprocessing, terms
from offbandit.policies.base import ActionColumn, Constant, Policy, ProbabilityColumns, SqlRule, Uniform
from offbandit.policies.fingerprint import CHECK_BITS, RowHasher, Split, TrainingFingerprint, TrainingKeys
from offbandit.policies.learned import Argmax, LearnedPolicy, RestrictedPolicy
from offbandit.policies.models import ensure, within
from offbandit.policies.partitions import Branch, Field, LookupTable, PartitionPolicy, Test, Tree
from offbandit.policies.scoring import LearnedScorer
from offbandit.policies.shift import TrainingInput
from offbandit.policies.sketch import POWERS, Binning, Sketch
from offbandit.policies.targeting import Gains, Mixture, NetArgmax

VERSION = 2
MAX_BYTES = 1 << 30  # of a file, and of its arrays when unpacked
MAX_NESTING = 100

# The names on the left, with the stored names of each type's fields, are the format. Changing one makes a new version.
# The type "trained" is added by trained.py.
TYPES: dict[str, Any] = {
    "actions": Actions,
    "cells": Cells,
    "positions": Positions,
    "feature": Feature,
    "encoder": Encoder,
    "field": Field,
    "test": Test,
    "branch": Branch,
    "tree": Tree,
    "table": LookupTable,
    "argmax": Argmax,
    "scorer": LearnedScorer,
    "bilinear": models.Bilinear,
    "linear": models.LinearLayer,
    "bumps": models.RBFFeatures,
    "scaling": models.Scaling,
    "activation": models.Activation,
    "ensemble": models.Ensemble,
    "chain": models.Chain,
    "sum": models.Sum,
    "beside": models.Concatenation,
    "mixed ensemble": models.MixedEnsemble,
    "table model": preprocessing.TableModel,
    "selection": preprocessing.Selection,
    "arithmetic": preprocessing.Arithmetic,
    "rounding": preprocessing.Rounding,
    "imputation": preprocessing.Imputation,
    "encoding": preprocessing.Encoding,
    "bins": preprocessing.Bins,
    "one-hot": preprocessing.OneHot,
    "monomials": preprocessing.Monomials,
    "finite": preprocessing.FiniteCheck,
    "classifier": preprocessing.StoredClassifier,
    "terms": terms.Terms,
    "two-part": terms.TwoPart,
    "net argmax": NetArgmax,
    "mixture": Mixture,
    "gains": Gains,
    "costs": Costs,
    "member": RestrictedPolicy,
    "constant": Constant,
    "uniform": Uniform,
    "column": ActionColumn,
    "columns": ProbabilityColumns,
    "sql": SqlRule,
    "rule": Rule,
    "footprint": TrainingFingerprint,
    "split": Split,
    "identity": RowHasher,
    "mark": TrainingKeys,
    "sketch": Sketch,
    "binning": Binning,
    "input": TrainingInput,
}
# Fields that have one name in the code and another in a file.
_STORED_NAMES = {
    ("trained", "fingerprint"): "footprint",
    ("footprint", "hasher"): "identity",
    ("footprint", "key_sets"): "marks",
    ("footprint", "last_row"): "last_place",
    ("mark", "distinct"): "telling",
}
# For each earlier version, the fields that its types lack, and the values to read in their stead.
_MIGRATIONS: dict[int, dict[str, dict[str, Any]]] = {
    1: {"trained": {"training_inputs": [], "gains": None}, "footprint": {"sketch": None}, "mark": {"actions": None}},
}
_ARRAYS: dict[Any, str] = {Floats: "<f8", Ints: "<i8", Hashes: "<u8", Bools: "|b1"}
_DAMAGE = ValueError, TypeError, LookupError, ArithmeticError, RecursionError, zlib.error, PolarsError, PanicException


class FileKind(NamedTuple):
    """What a file holds. Online algorithms are saved in the same way as policies, with versions of their own."""

    noun: str
    command: str  # that writes one
    version: int
    migrations: dict[int, dict[str, dict[str, Any]]]

    @property
    def format(self) -> str:
        return f"offbandit {self.noun}"

    def starts(self, head: bytes) -> bool:
        """Tells the file from a log without reading all of either. A formatter may have indented or sorted it."""
        start = rb'(\xef\xbb\xbf)?\s*\{\s*("checksum"\s*:\s*\d+\s*,\s*)?"format"\s*:\s*"%b"'
        return bool(re.match(start % self.format.encode(), head))


POLICY_FILE = FileKind("policy", "learn", VERSION, _MIGRATIONS)
Root = TypeVar("Root")


@dataclass(frozen=True)
class FileFormat(Generic[Root]):
    """Reads and writes one kind of file. It is handed the class at the root, since that class can save itself."""

    root: type[Root]
    kind: FileKind
    types: dict[str, Any]  # every class that a file may hold, by its stored name
    validators: dict[Any, Callable[[Any], None]]  # for the classes that this module does not know

    def can_store(self, policy: Any) -> bool:
        """Whether the policy, or model, is made only of the listed types."""
        try:
            _Writer(self).encode(policy)
        except InputError:
            return False
        return True

    def write(self, root: Root, path: str | os.PathLike[str]) -> None:
        """Write the file in the latest version, all at once or not at all."""
        body = (writer := _Writer(self)).encode(root)
        head = {"format": self.kind.format, "version": self.kind.version, "checksum": checksum(body)}
        text = json.dumps(head | {"policy": body}) + "\n"
        if max(len(text), writer.bytes) > MAX_BYTES:
            raise InputError(
                f"The {self.kind.noun} is larger than a file may be, {MAX_BYTES >> 20:,} MB. Use a smaller model."
            )
        with atomic(path) as draft:
            draft.write_text(text, encoding="ascii")

    def read(self, path: str | os.PathLike[str]) -> Root:
        """Open a file of any version so far. One that is damaged in any way raises `InputError`."""
        reading([path])
        with self.reporting_damage(path):
            document, migrations = json.loads(_contents(Path(path).expanduser(), self.kind)), self.kind.migrations
            if (version := document["version"]) not in (*migrations, self.kind.version):
                raise InputError(
                    f"{path} has format version {str(version)[:20]}, and this offbandit reads {self.kind.version}. "
                    "Upgrade offbandit."
                )
            ensure(document["checksum"] == checksum(document["policy"]), "its checksum does not match")
            root: Root = _Reader(self, migrations.get(version, {})).decode(document["policy"], self.root, 0)
        return root

    @contextmanager
    def reporting_damage(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Turn the errors that a malformed file can cause into `InputError`."""
        try:
            yield
        except InputError:
            raise
        except _DAMAGE as error:
            cause = first_line(error)[:200]
            raise InputError(f"{path} is damaged ({cause}). Copy it again, or {self.kind.command} it again.") from None


def checksum(body: Any) -> int:
    """The CRC-32 of the plain data, written as JSON with sorted keys."""
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def _contents(path: Path, kind: FileKind) -> bytes:
    remedy, article = f"Write one by giving `output=FILE` to {kind.command}.", "an" if kind.noun[0] in "aeiou" else "a"
    if not path.is_file():
        raise InputError(f"There is no {kind.noun} file at {path}. {remedy}")
    try:
        with path.open("rb") as file:
            if not kind.starts(start := file.read(256)):
                raise InputError(f"{path} is not {article} {kind.noun} file. {remedy}")
            ensure(path.stat().st_size <= MAX_BYTES, f"it is over {MAX_BYTES >> 20:,} MB")
            return start + file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from None


class _Writer:
    def __init__(self, file_format: FileFormat[Any]) -> None:
        self.names, self.bytes = {kind: name for name, kind in file_format.types.items()}, 0

    def encode(self, value: Any) -> Any:
        """The value as plain data for JSON."""
        if isinstance(value, np.ndarray):
            self.bytes += value.nbytes
            packed = zlib.compress(value.astype(value.dtype.newbyteorder("<")).tobytes(), 1)
            return {"type": "array", "shape": value.shape, "data": base64.b64encode(packed).decode()}
        if isinstance(value, pl.DataFrame):
            value.write_parquet(buffer := io.BytesIO())
            return {"type": "frame", "data": base64.b64encode(buffer.getvalue()).decode()}
        if isinstance(value, dict):
            return {key: self.encode(item) for key, item in value.items()}
        if name := self.names.get(type(value)):
            parts = {_stored(name, field.name): self.encode(getattr(value, field.name)) for field in fields(value)}
            return {"type": name} | parts
        if isinstance(value, models.Model | Policy):
            kind, cause = type(getattr(value, "model", value)).__name__, getattr(value, "cause", "")
            raise InputError(
                f"A policy file holds only data, and this {kind} cannot be stored so. {cause and cause + ' '}"
                "Learn with a built-in class, or use this policy from Python."
            )
        if isinstance(value, tuple):
            return [self.encode(item) for item in value]
        # Labels are matched by their text, so a date or a decimal loses nothing as text.
        return value if isinstance(value, str | int | float | NoneType) else str(value)


class _Reader:
    def __init__(self, file_format: FileFormat[Any], defaults: dict[str, dict[str, Any]]) -> None:
        self.format, self.types, self.defaults, self.bytes = file_format, file_format.types, defaults, 0

    def decode(self, value: Any, hint: Any, depth: int) -> Any:
        """The value of the type `hint` that the plain data stands for."""
        ensure(depth <= MAX_NESTING, "it is nested too deeply")
        origin, inner = get_origin(hint), get_args(hint)
        options = inner if origin in (Union, UnionType) else (hint,)
        if origin is tuple:
            ensure(isinstance(value, list), "a list is missing")
            return tuple(self.decode(item, inner[0], depth + 1) for item in value)
        if origin is dict:
            ensure(isinstance(value, dict), "a mapping is missing")
            return {key: self.decode(item, inner[1], depth + 1) for key, item in value.items()}
        if not isinstance(value, dict):
            ensure(_is_scalar_of(value, options), f"{value!r:.40} is out of place")
            ensure(not isinstance(value, str) or len(value.encode()) >= len(value), "text is not Unicode")
            return float(value) if type(value) is int and float in options and int not in options else value
        if value["type"] == "array":
            return self._array(value, [_ARRAYS[option] for option in options if option in _ARRAYS][0])  # noqa: RUF015
        if value["type"] == "frame" and pl.DataFrame in options:
            return self._frame(base64.b64decode(value["data"], validate=True))
        kind, value = self.types[value["type"]], self.defaults.get(value["type"], {}) | value
        ensure(any(option in kind.__mro__ for option in options), f"a {value['type']} is out of place")
        parts = {
            name: self.decode(value[_stored(value["type"], name)], part, depth + 1)
            for name, part in _hints(kind).items()
        }
        whole = kind(**parts)
        self.format.validators.get(kind, _validate)(whole)
        return whole

    def _frame(self, parquet: bytes) -> pl.DataFrame:
        try:
            table = pl.scan_parquet(io.BytesIO(parquet))
            self.bytes += table.select(pl.len()).collect().item() * len(table.collect_schema())  # a byte for each value
            ensure(self.bytes <= MAX_BYTES, f"its tables are over {MAX_BYTES >> 20:,} MB")
            return table.collect()
        except OSError as error:
            raise ValueError(first_line(error)) from None

    def _array(self, value: dict[str, Any], dtype: str) -> Any:
        shape = self.decode(value["shape"], tuple[int, ...], 0)
        ensure(len(shape) in (1, 2) and min(shape) >= 0, "an array has a wrong shape")
        self.bytes += (size := math.prod(shape) * np.dtype(dtype).itemsize)
        ensure(self.bytes <= MAX_BYTES, f"its arrays are over {MAX_BYTES >> 20:,} MB")
        data = zlib.decompressobj().decompress(base64.b64decode(value["data"], validate=True), size + 1)
        array = np.frombuffer(data, dtype).reshape(shape)
        return array.view(np.uint8) > 0 if array.dtype == bool else array.astype(array.dtype.newbyteorder("="))


def _stored(type_name: str, field: str) -> str:
    return _STORED_NAMES.get((type_name, field), field)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _is_scalar_of(value: Any, options: tuple[Any, ...]) -> bool:
    if options == (Any,):
        return isinstance(value, str | int | float)
    if get_origin(options[0]) is Literal:
        return value in get_args(options[0])
    return type(value) in options or (type(value) is int and float in options and math.isfinite(value))


# What a part must satisfy, beyond its types, to be safe to run


def _validate(part: Any) -> None:
    """Raise ValueError if a part is malformed. The parts inside it have passed already."""
    match part:
        case Actions():
            _validate_actions(part)
        case Feature():
            ensure(len(set(part.levels)) == len(part.levels) and part.spread > 0, "a feature is malformed")
            ensure(all(isinstance(step, str) or 0 <= step < 2**31 for step in part.path), "a feature is malformed")
        case Test(field=field, value=value) if value is not None:
            is_level = field.feature.kind != "category" or value in range(len(field.feature.levels))
            ensure(math.isfinite(value) and is_level, "a test is malformed")
        case LearnedPolicy() | RestrictedPolicy():
            _validate_policy(part)
        case LearnedScorer(encoder=encoder):
            ensure(0 <= part.context < len(encoder.features), "the scorer's features are malformed")
            ensure(bool(part.slots) == bool(part.position or part.click_model), "the scorer's slots are malformed")
            ensure(part.slots or SLOT not in encoder.columns, "the scorer's slots are malformed")
            ensure(encoder.width and part.model.outputs(encoder) == 1, "the model has wrong outputs")
        case preprocessing.StoredClassifier(model=model):
            ensure(0 < model.outputs(Encoder(model.features)) == len(part.classes), "the model has wrong outputs")
        case Mixture(policies=policies, shares=shares):
            ensure(shares.shape == (len(policies),) and (shares > 0).all(), "the shares of a mixture are malformed")
            ensure(abs(shares.sum() - 1) < 1e-9, "the shares of a mixture do not sum to 1")
            ensure(all(each.actions == policies[0].actions for each in policies), "a mixture has unlike actions")
        case Costs(value=value):
            amounts = [*part.fixed.values(), 0.0 if isinstance(value, str) else value]
            ensure(all(map(math.isfinite, amounts)), "a cost is not a number")
        case ProbabilityColumns():
            ensure(part.by_label, "a policy has no columns")
        case Rule():
            ensure(Rule.parse(part.text, part.columns, "The policy file's rule").names == part.names, "a rule is wrong")
            ensure(len(part.names) == len(part.columns), "a rule is wrong")
        case Split():
            ensure(0 <= part.share < 1, "the split is malformed")
        case TrainingKeys(entries=entries):
            keys = entries & ~CHECK_BITS
            ensure(keys.ndim == 1 and len(keys) and (keys[1:] > keys[:-1]).all(), "the training rows are out of order")
            ensure(part.actions is None or part.actions.shape == keys.shape, "the training rows are malformed")
        case TrainingInput():
            ensure(0 <= part.unseen <= 1, "a share of unseen values is malformed")
        case Binning():
            ensure(len(part.edges) == len(part.features) and part.spread > 0, "the training cells are malformed")
            ensure(all(edges.ndim == 1 for edges in part.edges), "the training cells are malformed")
        case Sketch(keys=keys, powers=powers, stakes=stakes):
            ensure(keys.ndim == 1 and len(keys) and (keys[1:] > keys[:-1]).all(), "the training cells are out of order")
            ensure(powers.shape == (len(keys), POWERS) and stakes.shape == keys.shape, "a training cell is malformed")
            ensure((powers[:, 0] > 0).all() and ((stakes >= 0) & (stakes <= 1)).all(), "a training cell is malformed")
        case TrainingFingerprint(key_sets=key_sets):
            ensure(not part.sketch or {*part.sketch.binning.features} <= {*part.hasher.read}, "a feature is not read")
            kinds = {known.key for known in key_sets}
            ensure(len(kinds) == len(key_sets) and 0 <= part.last_row < 2**63, "the training rows are malformed")
            ensure(part.hasher.id is not None or "id" not in kinds, "the training rows lack their id")


def _validate_actions(actions: Actions) -> None:
    ensure(0 < len(set(map(str, actions.labels))) == len(actions) <= MAX_ACTIONS, "the actions are malformed")
    if isinstance(actions, Cells):
        ensure(0 < actions.width < math.inf and 0 < actions.bandwidth < math.inf, "the range of actions is malformed")
        ensure(all(isinstance(label, float) for label in actions.labels), "the range of actions is malformed")


def _validate_policy(policy: LearnedPolicy | RestrictedPolicy) -> None:
    actions, order = len(policy.actions), policy.order
    whole = len(order) == actions or (isinstance(policy, RestrictedPolicy) and len(order) > 0)
    ensure(within(order, actions) and len(np.unique(order)) == len(order) and whole, "the actions' order is malformed")
    if isinstance(policy, Argmax):
        ensure(within(policy.outputs, actions) and len(policy.outputs), "the model has outputs for no action")
        ensure(policy.model.outputs(policy.encoder) == len(policy.outputs), "the model has wrong outputs")
    if isinstance(policy, NetArgmax):
        ensure(policy.weights.shape == (len(policy.guarded) + 2 + actions,), "the weights of the net are malformed")
        alike = ((each.actions, each.columns) == (policy.actions, policy.encoder.columns) for each in policy.guarded)
        ensure(all(alike) and np.isfinite(policy.weights).all(), "the model of a guarded metric is malformed")
    if isinstance(policy, PartitionPolicy):
        ensure(within(policy.plays, actions), "a leaf plays no action")
        ensure(policy.logged is None or policy.logged.shape == (len(policy.plays), actions), "the leaves are malformed")
    if isinstance(policy, Tree):
        ensure(sorted(policy.paths) == list(range(len(policy.plays))), "the tree's leaves are malformed")
    if isinstance(policy, LookupTable):
        _validate_table(policy)


def _validate_table(table: LookupTable) -> None:
    ensure(0 < len(table.fields) == len(table.cells), "the table has no columns")
    cells = list(zip(*table.cells, strict=True))
    ensure(len(set(cells)) == len(cells) == len(table.plays) - 1, "the table's cells are malformed")
    for field, values in zip(table.fields, table.cells, strict=True):
        if field.feature.kind != "category":
            np.array([value for value in values if value is not None], dtype=np.float64)
