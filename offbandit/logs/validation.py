"""The one place where a raw frame is checked and becomes a batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Floats, Ints
from offbandit.errors import InputError
from offbandit.logs import pages
from offbandit.logs.actions import UNKNOWN, Actions, Cells, LargeCatalogueError, factorise
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates, LeadingCandidates, Offers
from offbandit.logs.catalogue import Catalogue, Pairs, fields_of, keys_of
from offbandit.logs.columns import numbers, require_key
from offbandit.logs.costs import Pricing
from offbandit.logs.design import Design, design_of
from offbandit.logs.pages import SlotInspection
from offbandit.logs.problems import DROP, FILL, Inspection, InvalidRows, missing
from offbandit.logs.roles import LARGEST_NUMBER, Roles, unique
from offbandit.logs.rules import Rule
from offbandit.logs.slots import PAGE, Slots, is_list
from offbandit.logs.sources.base import OPEN, Source

MIN_PROPENSITY = 1e-100  # squares of weights must stay finite
ROUNDING = 0.01  # how far probabilities may be from summing to 1: thirds written as 0.33 sum to 0.99
_ADD_ITEM = "Add it to that table, or leave such rows out with `drop_invalid=True`."


@dataclass(frozen=True)
class Validator:
    """Turns a frame of a log's raw columns into a `Batch`, and lists the values that cannot be used."""

    roles: Roles
    design: Design
    where: Rule | None
    propensity_rule: Rule | None
    logging: dict[str, str]  # columns by action label
    rewards: dict[str, str]
    actions: Actions | None = None  # until the whole log is surveyed, each batch has its own
    derive: Callable[[Batch], Batch] | None = None  # fills in the propensities, if the log does not hold them
    derived_from: tuple[str, ...] = ()  # the columns that `derive` reads
    unit: str | None = None  # as declared, or as found
    repeated: tuple[InvalidRows, ...] = ()  # rows whose id another row has
    has_open_rows: bool = False  # whose rewards may still arrive; see logs/events
    catalogue: Catalogue = field(default_factory=Catalogue)
    logger: Any = None  # the logging policy, where it is given as a scorer
    by_position: bool = False  # the catalogue is large; see `Positions`
    bias: tuple[float, ...] | None = None  # of the slots, as given or as estimated
    checks_candidates: bool = True  # until a survey has found them all valid
    pricing: Pricing | None = None

    @classmethod
    def of(cls, roles: Roles, source: Source) -> "Validator":
        """For a source, before anything is known about its rows."""
        columns, described = source.columns, (roles.available, roles.items, roles.action_id, roles.action)
        catalogue = Catalogue.of(columns, source.dialect, *described, roles.action_features)
        is_scorer = roles.logging is not None and roles.logging_prefix is None
        if is_scorer and not hasattr(roles.logging, "on"):
            raise InputError("`logging` takes the prefix of some columns, or a policy from greedy or softmax.")

        def labelled(prefix: str | None, what: str) -> dict[str, str]:
            return {} if prefix is None else roles.labelled_columns(prefix, columns, what)

        rule = (roles.propensity or "").partition("sql:")[2] if not roles.propensity_column else ""
        rewards = labelled(roles.rewards, "`rewards`")
        known = Actions.of((), rewards)
        if rewards and (lacking := [label for label in roles.actions if known.code(label) == UNKNOWN]):
            raise InputError(
                f"`actions` names {lacking[0]!r}, but there is no column {f'{roles.rewards}{lacking[0]}'!r}. With "
                "`rewards` every action needs one: add it, or leave that action out."
            )
        return cls(
            roles,
            design_of(roles),
            where=Rule.parse(roles.where, columns, "`where`") if roles.where else None,
            propensity_rule=Rule.parse(rule, columns, "`propensity`") if rule else None,
            logging=labelled(roles.logging_prefix, "`logging`"),
            rewards=rewards,
            actions=Cells.over(*roles.action_range, 1) if roles.action_range else None,
            unit=roles.unit_column,
            has_open_rows=source.has_open_rows,
            catalogue=catalogue,
            bias=roles.given_bias,
            pricing=Pricing.of(roles, columns),
            logger=roles.logging.on(roles, columns, catalogue) if is_scorer else None,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """What must be read to make a batch."""
        roles = self.roles
        feedback = [roles.action, roles.outcome, roles.propensity_column] if self.design.has_logging_policy else []
        others = [roles.id, roles.time, self.unit, roles.available, roles.position, roles.sample_weight, *roles.groups]
        ruled = [column for rule in (self.where, self.propensity_rule) if rule for column in rule.columns]
        labelled = [*self.logging.values(), *self.rewards.values(), *(self.logger.columns if self.logger else ())]
        return unique(
            [
                *feedback,
                *roles.metric_columns,
                *others,
                *ruled,
                *labelled,
                *self.derived_from,
                *self.cost_columns,
                OPEN if self.has_open_rows else None,
            ]
        )

    @property
    def cost_columns(self) -> tuple[str, ...]:
        """Those with a value or a cost for each row."""
        return self.pricing.costs.columns if self.pricing else ()

    @property
    def has_matrices(self) -> bool:
        """Whether those who read a batch may get (n, K) arrays from it, so that it must have few rows."""
        derives_table = self.derive and self.roles.propensity == "shares" and self.roles.groups
        has_tables = self.logging or self.logger or self.rewards or self.roles.click_model == "position"
        return bool(self.roles.available is not None or has_tables or derives_table or self.cost_columns)

    @property
    def declared(self) -> list[Any]:
        """The labels of actions that the roles name, whether or not any row shows them."""
        return [*self.roles.actions, *self.logging, *self.rewards]

    def validate(self, frame: pl.DataFrame, row: Ints) -> tuple[Batch, Inspection]:
        """The frame's valid rows, and what was wrong with the others."""
        if self.has_open_rows and (is_open := frame[OPEN]).any():
            frame, row = frame.filter(~is_open), row[~is_open.to_numpy()]
        if self.where:
            chosen = self.where(frame)
            if chosen.dtype != pl.Boolean:
                raise InputError(f"`where` must be true or false for each row, but it gives {chosen.dtype}.")
            chosen = chosen.fill_null(False)
            frame, row = frame.filter(chosen), row[chosen.to_numpy()]
        inspection = Inspection(row)
        batch = self._read(frame, inspection)
        if inspection.problems:
            # Reading again keeps the labels of invalid rows out of the action set.
            valid = ~inspection.invalid
            batch = self._read(frame.filter(valid), second := Inspection(row[valid]))
            inspection.filled = second.filled
        if self.logger and len(batch) and (self.actions or self.catalogue.column):
            batch = self._with_logger(batch, inspection)
        batch = self.derive(batch) if self.derive and len(batch) else batch
        if self.roles.click_model and len(batch):
            batch = pages.per_page(batch, self.roles, self.bias, pages.per_slot(frame, self.roles))
        return batch.priced(self.pricing) if self.pricing and len(batch) else batch, inspection

    def _read(self, frame: pl.DataFrame, inspection: Inspection) -> Batch:
        roles = self.roles
        for option, key in {"`id`": roles.id, "`unit`": self.unit}.items():
            if key:
                require_key(key, frame[key].dtype, option)
        for column in unique([roles.id, roles.time, roles.unit_column, roles.position, *roles.groups]):
            inspection.flag(frame[column], missing(frame[column]), "is missing")
        for rows in self.repeated:
            inspection.flag(frame[rows.column], rows.among(inspection.row), rows.cause, rows.remedy)
        for column in self.cost_columns:
            _finite(frame[column], inspection)
        weight = None
        if roles.sample_weight:
            weight = _finite(frame[roles.sample_weight], inspection)
            inspection.flag(frame[roles.sample_weight], weight <= 0, "is not above 0")
        if roles.click_model:
            return self._pages(frame, inspection)
        read = self._bandit_feedback if self.design.has_logging_policy else self._full_information
        return replace(read(frame, inspection), unit=self.unit, sample_weight=weight, catalogue=self.catalogue)

    def _pages(self, frame: pl.DataFrame, inspection: Inspection) -> Batch:
        roles = self.roles
        slots, of_slots = pages.by_slot(frame, roles, inspection)
        return replace(
            self._bandit_feedback(slots, of_slots),
            unit=self.unit or PAGE,
            sample_weight=numbers(slots[roles.sample_weight]) if roles.sample_weight else None,
            catalogue=self.catalogue,
            click_model=roles.click_model,
            has_one_offer=not (roles.available and is_list(frame[roles.available].dtype, 2)),
        )

    def _full_information(self, frame: pl.DataFrame, inspection: Inspection) -> Batch:
        actions = Actions.of((), self.rewards)
        columns = sorted(self.rewards.items(), key=lambda item: actions.code(item[0]))
        rewards = np.column_stack([self._outcome(frame[column], inspection, True) for _, column in columns])
        first, reward = np.zeros(frame.height, dtype=np.int64), rewards[:, 0]
        metrics = {self.roles.outcome: reward}
        return Batch(frame, actions, inspection.row, first, reward, np.ones(frame.height), metrics, rewards=rewards)

    def _bandit_feedback(self, frame: pl.DataFrame, inspection: Inspection) -> Batch:
        roles = self.roles
        if is_list(frame[str(roles.action)].dtype):
            raise InputError(pages.CHOOSE_MODEL.format(roles.action))
        metrics = {
            name: self._outcome(frame[name], inspection, name == roles.outcome)
            for name in (roles.outcome, *roles.metric_columns)
        }
        logged, point, candidates = frame[str(roles.action)], None, None
        if isinstance(actions := self.actions, Cells):
            point = _finite(logged, inspection)
            inspection.flag(logged, (point < actions.low) | (point > actions.high), "is outside `action_range`")
            action = actions.locate(np.nan_to_num(point))
        else:
            inspection.flag(logged, has_none := missing(logged), "is missing")
            actions, action, candidates = (self._by_position if self.by_position else self._by_label)(frame, inspection)
            if candidates is not None:
                # An action that only such rows hold is not in the action set, so it too has the index UNKNOWN.
                absent = ~candidates.contains(action) & ~has_none
                shown = frame[str(roles.available)]
                shown = logged.alias(shown.name) if self.by_position or fields_of(shown.dtype) else shown
                inspection.flag(shown, absent, "does not list the logged action")
        logging = self._logging(frame, actions, inspection) if self.logging else None
        propensity = self._propensity(frame, inspection, None if logging is None else _at(logging, action))
        propensity = propensity * actions.width if isinstance(actions, Cells) else propensity
        extras: dict[str, Any] = {"candidates": candidates, "logging": logging, "point": point}
        return Batch(frame, actions, inspection.row, action, metrics[roles.outcome], propensity, metrics, **extras)

    def _by_label(self, frame: pl.DataFrame, inspection: Inspection) -> tuple[Actions, Ints, Candidates | None]:
        """The action set, each row's index into it, and the rows' candidates."""
        available, catalogue, logged = self.roles.available, self.catalogue, frame[str(self.roles.action)]
        id_field = catalogue.id_field(frame[available].dtype) if available else None
        offers = Offers.of(frame[available], id_field) if available else None
        actions = self.actions
        actions, action = (actions, actions.encode(logged)[0]) if actions else self._own_actions(logged, offers)
        if self.checks_candidates and available and (id_field or catalogue.items):
            self._check_candidates(Pairs(frame, actions, catalogue.of_offers), inspection)
        elif self.checks_candidates and catalogue.items:
            lacking = (catalogue.items.rows(keys_of(logged)) == UNKNOWN) & ~missing(logged)
            inspection.flag(logged, lacking, "is not in `items`", _ADD_ITEM)
        return actions, action, offers and offers.candidates(actions)

    def _by_position(self, frame: pl.DataFrame, inspection: Inspection) -> tuple[Actions, Ints, Candidates | None]:
        """The same for a large catalogue."""
        pairs = Pairs(frame, self.actions, self.catalogue.of_offers)
        self._check_candidates(pairs, inspection)
        action = pairs.locate(frame[str(self.roles.action)])
        return pairs.actions, action, LeadingCandidates(pairs.counts, len(pairs.actions))

    def _check_candidates(self, pairs: Pairs, inspection: Inspection) -> None:
        for cause, wrong, ids in pairs.faults() if self.checks_candidates else ():
            inspection.flag(ids, wrong, cause, _ADD_ITEM if "`items`" in cause else DROP)

    def _with_logger(self, batch: Batch, inspection: Inspection) -> Batch:
        """With the scorer's probability of every action, less the rows whose propensity contradicts it."""
        table = self.logger.choose(batch).table(len(batch.actions))
        listed, is_stated = _at(table, batch.action), self.roles.propensity_column or self.propensity_rule
        # A stated propensity may be rounded. It is replaced, so that no weight exceeds the bound that the table gives.
        wrong = (listed < MIN_PROPENSITY) | bool(is_stated) & ~_rounds_to(listed, batch.propensity)
        if wrong.any():
            name = self.roles.propensity_column or "`propensity`"
            rows = SlotInspection(inspection, np.flatnonzero(~inspection.invalid)[_decision_of(batch)])
            remedy = f"In the first it gives {listed[wrong.argmax()]:.6g}. Check its score and its settings."
            rows.flag(pl.Series(name, batch.propensity), wrong, f"disagrees with {self.logger.name}", remedy)
            wrong = np.isin(batch.row, batch.row[wrong])
        batch = replace(batch, logging=table, propensity=listed)
        return batch.take(~wrong) if wrong.any() else batch

    def _own_actions(self, logged: pl.Series, offers: Offers | None) -> tuple[Actions, Ints]:
        """The action set that this frame shows by itself, and each row's index into it."""
        if offers is not None:
            LargeCatalogueError.check(len(offers.labels), int(offers.lengths.max(initial=0)))
        offered = [label for label in (offers.labels if offers else ()) if label is not None]
        labels, index = factorise(logged)
        seen = [label for label in labels if label is not None and label == label]
        actions = Actions.of(seen, [*offered, *self.declared])
        return actions, actions.recode(labels, index)[0]

    def _outcome(self, column: pl.Series, inspection: Inspection, is_reward: bool) -> Floats:
        values = _finite(column, inspection, self.roles.missing_reward, FILL)
        if is_reward and self.roles.reward_range:
            low, high = self.roles.reward_range
            inspection.flag(column, (values < low) | (values > high), "is outside `reward_range`", "Widen the range.")
        return values

    def _logging(self, frame: pl.DataFrame, actions: Actions, inspection: Inspection) -> Floats:
        logging = np.zeros((frame.height, len(actions)))
        for label, column in self.logging.items():
            logging[:, actions.code(label)] = _finite(frame[column], inspection)
        total = logging.sum(axis=1)
        wrong = (np.abs(total - 1) > ROUNDING + 1e-9) | (logging < 0).any(axis=1)
        inspection.flag(pl.Series(f"{self.roles.logging}*", total), wrong, "is not probabilities that sum to 1")
        return logging

    def _propensity(self, frame: pl.DataFrame, inspection: Inspection, listed: Floats | None) -> Floats:
        """From a rule, a column, or what the `logging` columns list for the action. Ones, if `derive` will set it."""
        if self.propensity_rule:
            column = self.propensity_rule(frame).alias("`propensity`")
        elif self.roles.propensity_column:
            column = frame[self.roles.propensity_column]
            if self.roles.click_model and is_list(column.dtype):
                column = pages.own_slot(frame, column.name, inspection)
        elif listed is not None:
            column = pl.Series(f"{self.roles.logging}*", listed)
        else:
            return np.ones(frame.height)
        if listed is None and len(values := numbers(column)) and MIN_PROPENSITY <= values.min() <= values.max() <= 1:
            return values  # the usual case, which spares the tests of each row
        values = _finite(column, inspection)
        impossible = "An action that was taken had a probability above 0. " + DROP
        inspection.flag(column, values < MIN_PROPENSITY, "is 0 or negative", impossible)
        if not self.roles.action_range:
            percent = (
                f"If it is in percent, use `propensity='sql:\"{column.name}\" / 100'`; if a density, `action_range`."
            )
            inspection.flag(column, values > 1 + 1e-6, "is above 1", percent)
        if listed is not None:
            inspection.flag(column, np.abs(values - listed) > ROUNDING, "disagrees with the `logging` columns")
        return values


def _finite(column: pl.Series, inspection: Inspection, fill: float | None = None, remedy: str = DROP) -> Floats:
    """The column's numbers. Any other value is flagged and becomes NaN, so no later test flags it again."""
    values = numbers(column)
    if not len(values) or -LARGEST_NUMBER <= values.min() <= values.max() <= LARGEST_NUMBER:
        return values
    absent, huge = missing(column), np.abs(values) > LARGEST_NUMBER
    inspection.flag(column, np.isnan(values) & ~absent, "is not a number")
    inspection.flag(column, huge, f"is infinite or beyond {LARGEST_NUMBER:g}")
    values = np.where(huge, np.nan, values)
    if fill is None:
        inspection.flag(column, absent, "is missing", remedy)
        return values
    inspection.filled[column.name] = int(absent.sum())
    return np.where(absent, fill, values)


def _decision_of(batch: Batch) -> Ints:
    """The index of each row among the batch's rows of the source."""
    return Slots.of(batch.frame).page if batch.click_model else np.arange(len(batch))


def _rounds_to(exact: Floats, stated: Floats) -> Bools:
    """Whether each is within 1% of the other, or within the rounding of a number that has up to six decimals."""
    close = np.abs(exact - stated) <= ROUNDING * exact
    for decimals in range(2, 7) if not close.all() else ():
        close |= np.isclose(exact.round(decimals), stated, rtol=1e-6, atol=0)
    return np.asarray(close)


def _at(table: Any, action: Ints) -> Any:
    return table[np.arange(len(action)), action] if table.size else np.zeros(len(action), dtype=table.dtype)
