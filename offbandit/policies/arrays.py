"""Arrays, Series and frames in memory, lined up with a log's rows and actions.

Row i of an array belongs to row i of the log's source, counted before `where` and `drop_invalid` remove any. Each batch
carries those row numbers, so the match survives filtering, regrouping and a cluster.

Nothing in a bare array says which action a column is for, and a wrong match would give a plausible, wrong number. So
where two readings are possible the array is refused.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError, counted, first_line, listing
from offbandit.logs.actions import UNKNOWN, Actions, Cells, Positions, factorise
from offbandit.logs.batch import Batch
from offbandit.logs.columns import numbers
from offbandit.logs.log import Log
from offbandit.logs.slots import SLOT
from offbandit.policies.base import Policy, Precomputed
from offbandit.policies.contexts import Contexts
from offbandit.policies.distributions import ActionDistribution, from_actions, from_probabilities, listed_pages

_NAME_THE_COLUMNS = "Give `actions` with the action of each column, in order, or a frame with a column named for each."


@dataclass(frozen=True, eq=False)
class ActionTable:
    """A number for each row of a log and each action: a policy's probabilities, or a model's predictions."""

    what: str  # for messages, such as "Policy new"
    values: Any  # (n, K, slots), of any numeric type
    labels: tuple[Any, ...]  # the action of each of the K columns; some may be outside the log
    position: str | None  # the log's column that holds each row's slot, if there are several

    @classmethod
    def of(cls, array: Any, log: Log | Contexts, what: str) -> "ActionTable":
        """Line up a frame, an (n, K) array or an (n, K, slots) array with the log, or raise `InputError`.

        A frame's columns are named for their actions. An array's column k is for the action k if the actions are
        integers from 0 to K − 1, and otherwise for the kth label in `actions`. A row's slot is its `position`, from 0.
        """
        if isinstance(log.actions, Cells):
            raise InputError(f"{what} has a column for each action, but with `action_range` actions are real numbers.")
        names, values = _names_and_values(array, what)
        if values.ndim not in (2, 3) or 0 in values.shape[1:]:
            raise InputError(
                f"{what} has the shape {values.shape}. It needs (rows, actions) or (rows, actions, slots)."
            )
        _require_same_rows(array, log, what)
        values = values if values.ndim == 3 else values[:, :, None]
        labels = _unnamed_labels(values.shape[1], log, what) if names is None else _named_labels(names, log, what)
        return cls(what, values, labels, _position_column(values.shape[2], log, what))

    @property
    def columns(self) -> tuple[str, ...]:
        """The log's columns that a batch must hold."""
        return () if self.position in (None, SLOT) else (str(self.position),)

    def rows(self, batch: Batch) -> Floats:
        """(len(batch), len(batch.actions)): a new array, in the order of the log's actions, which must all be there."""
        column = np.full(len(batch.actions), UNKNOWN)
        for index, label in enumerate(self.labels):
            if (code := batch.actions.code(label)) != UNKNOWN:
                column[code] = index
        if lacking := [batch.actions.labels[code] for code in np.flatnonzero(column == UNKNOWN)]:
            raise InputError(f"{self.what} has no column for the action {listing(map(repr, lacking))}. Add one.")
        return self.rows_as_given(batch).take(column, axis=1)

    def rows_as_given(self, batch: Batch) -> Floats:
        """(len(batch), len(labels)). Only rows that are used need be finite, so those that `where` drops may be NaN."""
        values = np.asarray(self.values[batch.row, :, self._slots(batch)], dtype=np.float64)
        if not (finite := np.isfinite(values)).all():
            row, column = np.argwhere(~finite)[0]
            raise InputError(
                f"{self.what} has {values[row, column]} at row {batch.row[row] + 1:,}, for the action "
                f"{self.labels[column]!r}. Give a finite number for every action, with no NaN."
            )
        return values

    def _slots(self, batch: Batch) -> Ints | int:
        if self.position is None:
            return 0
        slots, count = numbers(batch.frame[self.position]), self.values.shape[2]
        if (wrong := ~np.isin(slots, np.arange(count))).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{self.what} has the slots 0 to {count - 1}, but {self.position!r} is "
                f"{batch.frame[self.position][row]!r} at row {batch.row[row] + 1:,}. Number the positions from 0."
            )
        return slots.astype(np.int64)


@dataclass(frozen=True, eq=False)
class ArrayPolicy(Precomputed):
    """A policy that is known only on the rows of one log."""

    is_tied_to_rows = True

    name: str
    log_columns: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.log_columns


@dataclass(frozen=True, eq=False)
class ActionArray(ArrayPolicy):
    """An action for each row of the source."""

    played: pl.Series

    def choose(self, batch: Batch) -> ActionDistribution:
        return from_actions(self.played.gather(batch.row), batch, self.name)


@dataclass(frozen=True, eq=False)
class ProbabilityArray(ArrayPolicy):
    """A probability for each row of the source and each action. An action with no column has probability 0."""

    table: ActionTable

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.table.labels

    def choose(self, batch: Batch) -> ActionDistribution:
        return from_probabilities(self.table.labels, self.table.rows_as_given(batch), batch, self.name)


def array_policy(array: Any, name: str, log: Log | Contexts) -> Policy:
    """The policy that an array or Series of actions, or anything that `ActionTable` takes, stands for."""
    what = f"Policy {name}"
    # A policy with no `columns` is taken to act alike in all rows, so name one that is read in any case.
    any_column = min(log.roles.after_action(log.columns), default=log.columns[0])
    if log.roles.click_model and (pages := listed_pages(array)) is not None:
        _require_same_rows(array, log, what)
        return ActionArray(name, (any_column,), pages)
    if (labels := _one_label_each(array, what)) is None:
        table = ActionTable.of(array, log, what)
        return ProbabilityArray(name, (any_column, *table.columns), table)
    _require_same_rows(array, log, what)
    if not isinstance(log.actions, Cells):
        _require_actions(labels, log.actions, what)
    return ActionArray(name, (any_column,), labels)


# Reading the many kinds of array


def _is_pandas(array: Any) -> bool:
    return hasattr(array, "iloc")


def _is_frame(array: Any) -> bool:
    return type(array).__name__ in ("DataFrame", "Table", "RecordBatch")


def _as_numpy(array: Any, what: str) -> Any:
    """Masked entries become missing values, and a Series of lists gets a second dimension."""
    try:
        if np.ma.is_masked(array):
            return np.array(array.tolist(), dtype=object)
        values = np.asarray(array)
        if values.dtype == object and values.ndim == 1:
            if len(values) and isinstance(values[0], list | tuple | np.ndarray):
                return np.array(values.tolist())
            if _is_pandas(array):
                return array.to_numpy(dtype=object, na_value=None)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be read as an array: {first_line(error)}") from None
    return values


def _one_label_each(array: Any, what: str) -> pl.Series | None:
    """The values of a one-dimensional array, or None if it has another shape."""
    if _is_frame(array):
        return None
    if type(array).__module__.startswith("pyarrow"):
        array = pl.Series(array)
    if isinstance(array, pl.Series) and not (array.dtype.is_nested() or array.dtype == pl.Object):
        return array
    if (values := _as_numpy(array, what)).ndim != 1:
        return None
    if values.dtype == object:
        return pl.Series([None if value != value else value for value in values], strict=False)
    return pl.Series(values.astype(str) if values.dtype.kind == "S" else values)


def _has_default_names(frame: Any) -> bool:
    """Whether the columns have the names that pandas or polars gives those of a bare array, which name no action."""
    names = list(frame.columns)
    if type(frame.columns).__name__ == "RangeIndex":
        return names == list(range(len(names)))
    return names == [f"column_{index}" for index in range(len(names))]


def _names_and_values(array: Any, what: str) -> tuple[list[Any] | None, Any]:
    """The columns' names, or None if the user gave them none; and the numbers."""
    names = None
    if _is_frame(array):
        array = array if _is_pandas(array) else pl.DataFrame(array)
        names = None if _has_default_names(array) else list(array.columns)
    values = _as_numpy(array, what)
    try:
        return names, values if values.dtype.kind in "biuf" else values.astype(object).astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            f"{what} must hold a number for each row and action, and some of its values are missing or are not numbers."
        ) from None


# Matching rows, columns and slots


def _require_same_rows(array: Any, log: Log | Contexts, what: str) -> None:
    if len(array) != (rows := log.table().rows):
        dropped = ", even those that `where` or `drop_invalid=True` leave out" if log.rows < rows else ""
        raise InputError(
            f"{what} has {counted(len(array), 'row')}, and the log has {rows:,}. Give one for each row of the log, in "
            f"its order{dropped}."
        )
    if _is_pandas(array) and not _is_in_order(array.index, log.source.pandas_index):
        raise InputError(
            f"{what} has a pandas index that is not in the order of the log's rows. To match rows by index, reindex it "
            "with the log's; to match them as they stand, give its .to_numpy()."
        )


def _is_in_order(index: Any, log_index: Any) -> bool:
    """Whether a pandas index gives no reason to match rows other than by position. Only a pandas log has an index."""
    if log_index is not None and index.equals(log_index):
        return True
    if index.dtype.kind not in "iu" or not np.array_equal(index, np.arange(len(index))):
        return False
    # The default index says nothing, unless the log's rows were drawn from it: the array may be from before that.
    return log_index is None or log_index.dtype.kind not in "iu" or not log_index.isin(index).all()


def _named_labels(names: list[Any], log: Log | Contexts, what: str) -> tuple[Any, ...]:
    log.actions.require_fixed(what)
    codes = [code for name in names if (code := log.actions.code(name)) != UNKNOWN]
    if log.actions and not codes:
        raise InputError(
            f"{what} has the columns {listing(map(repr, names), 8)}, and the log's actions are "
            f"{listing(map(repr, log.actions.labels), 8)}. Name each column for its action. A policy's actions are "
            "given as a Series."
        )
    if len(set(codes)) < len(codes):
        raise InputError(f"{what} has two columns for one action: {listing(map(repr, names), 8)}. Keep one of them.")
    return tuple(names)


def _unnamed_labels(count: int, log: Log | Contexts, what: str) -> tuple[Any, ...]:
    """The action of each column of a bare array.

    Sorted order is never assumed. It differs between libraries ("10" and "9", "a" and "B"), and many arrays are in the
    order of first appearance or of a catalogue instead.
    """
    actions, declared = log.actions, log.roles.actions
    actions.require_fixed(what)
    if not actions:
        raise InputError(f"{what} has {counted(count, 'column')} with no names. {_NAME_THE_COLUMNS}")
    # A file that lists its own actions may do so in order of first appearance, which the user never chose.
    from_file = declared == tuple(log.source.roles.get("actions", ())) and len(declared) > 0
    if from_file and declared != tuple(range(1, len(declared) + 1)):
        declared = ()
    every_action = set(range(len(actions)))
    by_number = [actions.code(number) for number in range(count)]
    by_declaration = [actions.code(label) for label in declared]
    are_numbers = every_action <= set(by_number)
    are_declared = len(declared) == count == len(actions) and every_action == set(by_declaration)
    if are_numbers and are_declared and by_number != by_declaration:
        cause = f"they could be for the actions 0 to {count - 1}, or in the order of `actions`"
        remedy = "Put both in ascending order, or give a frame with a column named for each action."
    elif are_declared:
        return declared
    elif are_numbers and by_number[0] != UNKNOWN:
        return tuple(range(count))
    elif are_numbers:
        cause = f"the log has no action 0, so they could be for 0 to {count - 1} or for 1 to {count}"
        remedy = _NAME_THE_COLUMNS
    else:
        cause = f"the log has {counted(len(actions), 'action')}: {listing(map(repr, actions.labels), 8)}"
        remedy = "Give a frame with a column named for each action." if from_file else _NAME_THE_COLUMNS
        remedy = remedy if count >= len(actions) else "Give a column for each action."
    raise InputError(f"{what} has {counted(count, 'column')} with no names, and {cause}. {remedy}")


def _position_column(slots: int, log: Log | Contexts, what: str) -> str | None:
    if slots == 1:
        return None
    if log.roles.click_model:
        return SLOT
    if (position := log.roles.position) is None:
        raise InputError(f"{what} has {slots} slots. Name the column that holds each row's slot with `position`.")
    # Positions that count from 1 would otherwise pass, each with its neighbour's numbers, if the last is not in use.
    if not any((numbers(frame[position]) == 0).any() for frame, _ in log.table().frames([position])):
        raise InputError(
            f"{what} has the slots 0 to {slots - 1}, but {position!r} is never 0. Number the positions from 0, or give "
            "only each row's own slot, as an array of (rows, actions)."
        )
    return position


def _require_actions(labels: pl.Series, actions: Actions, what: str) -> None:
    """Refuse what is easily given in place of actions. A real action that the log lacks is only missing support."""
    values = [value for value in factorise(labels.drop_nulls())[0] if value == value]
    unknown = [value for value in values if actions.code(value) == UNKNOWN]
    is_float, is_integer = labels.dtype.is_float(), labels.dtype.is_integer()
    has_fractions = is_float and any(0 < value < 1 for value in unknown)
    is_indicator = (is_float or labels.dtype == pl.Boolean) and set(values) == {0, 1} and len(actions) > 2
    if (has_fractions and all(0 <= value <= 1 for value in values)) or is_indicator:
        raise InputError(
            f"{what} has one number from 0 to 1 in each row, which looks like a probability and not an action. Give "
            "every action's probability, as (rows, actions); or put the logged action's in a column of the log, and "
            "give probability:COL. If they are the actions 0 and 1, give them as integers."
        )
    look_like_indices = (is_integer or is_float) and 0 in unknown and set(values) <= set(range(len(actions)))
    has_labels = actions and not isinstance(actions, Positions)
    if unknown and has_labels and (look_like_indices or len(unknown) == len(values)):
        raise InputError(
            f"{what} holds {listing(map(repr, unknown), 5)}, and the log's actions are "
            f"{listing(map(repr, actions.labels), 8)}. Give each action's label, not its index or score. If these "
            "are actions that were never logged, name them in `actions`."
        )
