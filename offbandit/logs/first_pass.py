"""What must be learned about a whole log before its batches can be made, and the passes that learn it.

Usually one pass does. The log is surveyed again only when a finding changes what the batches hold: repeated ids make
rows invalid, a column turns out to be the unit, real-valued actions get their cells, the catalogue turns out to
be large, or propensities are derived.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import polars as pl

from offbandit.arrays import BATCH_CELLS, Ints
from offbandit.engine import Engine
from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs import independence
from offbandit.logs.actions import Actions, Cells, LargeCatalogueError, Positions
from offbandit.logs.design import design_of
from offbandit.logs.groups import GroupTotals
from offbandit.logs.independence.ids import repeated_ids
from offbandit.logs.independence.keys import KeyColumns, choose_keys
from offbandit.logs.pages import SlotTotals
from offbandit.logs.roles import Roles, unique
from offbandit.logs.rules import naming_strays
from offbandit.logs.sources.base import ColumnUses, Source, TableLoader
from offbandit.logs.sources.table import Table
from offbandit.logs.stream import BatchStream, slices
from offbandit.logs.survey import Profile, Survey
from offbandit.logs.validation import Validator

# The number of actions is not yet known in a survey, so a batch with a value for each leaves room for 256.
_SURVEY_ROWS = BATCH_CELLS // 256
# The mean of the m − 1 other rows of an action in a stratum adds 1 / (m − 1) to the variance, so a quarter or more
# here. Whole strata as observations cost only degrees of freedom, which matter little from this many on.
_SMALL_CELL, _MANY_STRATA = 6, 20


class FirstPass(NamedTuple):
    """The log as it is. Invalid values are listed and not yet refused, so that `check` can report them."""

    validator: Validator
    survey: Survey


class AcceptedLog(NamedTuple):
    """A log that can be used: the validator that makes its batches from now on, and the facts about it."""

    validator: Validator
    profile: Profile


class Surveyor:
    """Surveys one source under one set of roles, when first asked, and keeps the results. A log's views share it."""

    def __init__(self, source: Source, roles: Roles) -> None:
        self.source, self.roles, self.design = source, roles, design_of(roles)
        self.initial = Validator.of(roles, source)  # it knows the roles, and nothing yet about the rows
        self._loader = TableLoader(source)
        self._found_unit: str | None = None
        self._first_pass: FirstPass | None = None
        self._accepted: AcceptedLog | None = None

    @property
    def has_surveyed(self) -> bool:
        return self._first_pass is not None

    def table(self, columns: Iterable[str] = ()) -> Table:
        """A table with these columns and the roles'; before the first pass, also those that may show dependent rows."""
        roles = self.roles
        wanted = unique([*self.initial.columns, self._found_unit, *columns, *self.design.propensity_inputs(roles)])
        keys = () if self.has_surveyed else self._keys
        return self._loader.table(wanted, self._labels, hashed=[name for key in keys for name in key.columns])

    def whole_table(self) -> Table:
        """A table with every column. Those that have no role are read so that they can be written out unchanged."""
        used = {*self.initial.columns, *self.roles.covariates, *self._labels}
        columns = unique([*self.source.columns, *self.initial.columns])
        return self.source.load(columns, ColumnUses(self._labels, copied=set(columns) - used))

    @property
    def _labels(self) -> tuple[str, ...]:
        roles = self.roles
        action = None if roles.action_range else roles.action
        groups = [column for column in roles.groups if column != roles.time]
        unit = self._found_unit or roles.unit_column
        return unique([action, roles.available, roles.id, unit, *roles.categories, *groups])

    def first_pass(self, engine: Engine) -> FirstPass:
        """Survey the log, unless that is done."""
        if self._first_pass is None:
            validator = self.initial
            try:
                survey = self._survey(validator, engine, self._keys)
            except LargeCatalogueError:
                validator = replace(validator, by_position=True)
                survey = self._survey(validator, engine, self._keys)
            if validator.logger and not validator.catalogue.column and survey.rows:
                # With no list of candidates, the logger's probabilities are known only once all actions are.
                validator = replace(validator, actions=self._actions(validator, survey))
                survey = self._survey(validator, engine, self._keys)
            if survey.repeats.ids.shows_repeats():
                validator = self._refusing_repeated_ids(validator)
                survey = self._survey(validator, engine, self._keys)
            self._first_pass = FirstPass(validator, survey)
        return self._first_pass

    def accepted(self, engine: Engine) -> AcceptedLog:
        """Settle the log's unit, actions and propensities, unless that is done. Raises if the log cannot be used."""
        if self._accepted is None:
            self._accepted = self._accept(*self.first_pass(engine), engine)
        return self._accepted

    @cached_property
    def _keys(self) -> tuple[KeyColumns, ...]:
        initial = self.initial
        labelled = {*initial.logging.values(), *initial.rewards.values(), *initial.cost_columns}
        return choose_keys(self.source, self.roles, labelled)

    def _survey(self, validator: Validator, engine: Engine, keys: tuple[KeyColumns, ...] = ()) -> Survey:
        table = self.table(validator.columns)
        if not table.rows:
            raise InputError(f"{self.source.name} has no rows.")
        step, design = _SURVEY_ROWS if validator.has_matrices else None, self.design
        sampled_rows, file_starts = sum(map(len, table.sampled_rows)), tuple(self.source.file_starts)
        sampler = independence.Sampler(validator.roles, keys, table.rows, sampled_rows, file_starts)

        def work(frame: pl.DataFrame, row: Ints) -> Survey:
            validated = (validator.validate(*part) for part in slices(frame, row, step))
            return reduce(
                add, (Survey.of(batch, design, found, sampler(batch.decisions.unpriced)) for batch, found in validated)
            )

        columns = unique([*validator.columns, *(name for key in keys if key.in_full for name in key.columns)])
        sampled = [name for key in keys for name in key.columns]
        with naming_strays(self.source.strays, self.source.location):
            return table.fold(columns, work, Survey.__add__, engine, "Checking", sampled=sampled)

    def _refusing_repeated_ids(self, validator: Validator) -> Validator:
        features = self.roles.features
        table = self.table(features).only(unique([*validator.columns, *features]))
        repeated = repeated_ids(
            table, self.roles.row_key, lambda frame, row: validator.validate(frame, row)[0].decisions.unpriced
        )
        return replace(validator, repeated=repeated)

    def _accept(self, validator: Validator, survey: Survey, engine: Engine) -> AcceptedLog:
        roles = self.roles
        independence.refuse_copied_files(survey.repeats, roles, self.source)
        survey.refuse_unusable(roles, self.source)
        self._found_unit, notices = independence.dependent_unit(survey.repeats, roles, self.source)
        actions = self._actions(validator, survey)
        if validator.pricing:
            validator.pricing.costs.check_labels(actions)
        validator = replace(validator, actions=actions, unit=self._found_unit or validator.unit)
        if not survey.problems:  # the ids and the candidates are sound, so later passes need not check them
            validator = replace(validator, roles=replace(roles, id=None), checks_candidates=False)
        if survey.slots:
            validator, notices = self._with_click_model(validator, survey.slots, len(actions), notices)
        if roles.action_range or self._found_unit or validator.bias != roles.given_bias:
            survey = self._survey(validator, engine)
        profile = Profile.of(survey, actions, roles, notices, validator.pricing)
        if roles.strata and not (validator.unit or roles.unit) and self._has_small_strata(validator, profile, engine):
            self._found_unit, validator = roles.strata, replace(validator, unit=roles.strata)
            profile = Profile.of(self._survey(validator, engine), actions, roles, notices, validator.pricing)
        accepted = AcceptedLog(validator, profile)
        return self._with_propensities(*accepted, notices, engine) if roles.derives_propensity else accepted

    def _with_click_model(
        self, validator: Validator, slots: SlotTotals, actions: int, notices: list[Notice]
    ) -> tuple[Validator, list[Notice]]:
        """Check the log against its click model, and estimate the position bias if that is asked for."""
        roles = self.roles
        if roles.click_model == "additive":
            slots.refuse_dependent_slots()
        elif not (roles.derives_propensity or validator.logger or validator.bias):
            slots.refuse_wrong_kind(str(roles.click_model), actions)
        if roles.click_model != "position" or validator.bias:
            return validator, notices
        bias = slots.position_bias(actions, is_uniform=roles.derives_propensity)
        shown = listing((f"{seen:.3g}" for seen in bias), 12)
        message = f"The position bias is estimated as {shown}. The intervals take it as known."
        return replace(validator, bias=bias), [*notices, Notice("estimated_bias", message)]

    def _actions(self, validator: Validator, survey: Survey) -> Actions:
        roles = self.roles
        if roles.action_range:
            return Cells.for_rows(survey.rows, *roles.action_range, roles.bandwidth)
        if not validator.by_position:
            return Actions.of(survey.labels.values(), validator.declared)
        positions = Positions.up_to(max(len(survey.labels), 1))
        if roles.propensity == "estimate" or validator.logging:
            positions.require_fixed("`propensity='estimate'`" if roles.derives_propensity else "`logging` as a prefix")
        return positions

    def _has_small_strata(self, validator: Validator, profile: Profile, engine: Engine) -> bool:
        """Whether they are too small for means of their own, as matched pairs are. Each is then one observation."""
        stream = BatchStream(self.source.name, self.table(), validator.columns, validator, profile)
        strata = stream.fold(partial(GroupTotals.of, columns=(str(self.roles.strata),)), add, engine, "Listing strata")
        return bool(len(strata.labels) >= _MANY_STRATA and np.median(strata.count[strata.count > 0]) < _SMALL_CELL)

    def _with_propensities(
        self, validator: Validator, profile: Profile, notices: list[Notice], engine: Engine
    ) -> AcceptedLog:
        from offbandit.logs import propensity  # most logs hold their own, and need not wait for this import

        inputs = self.design.propensity_inputs(self.roles)
        refuse_stray_text(self.source, self.roles, inputs)
        columns = unique([*validator.columns, *inputs])
        stream = BatchStream(self.source.name, self.table(inputs), columns, validator, profile)
        derived, assumed = propensity.derived(stream, engine, self.source.columns)
        survey = self._survey(derived, engine)
        notices = [*notices, *assumed]
        return AcceptedLog(derived, Profile.of(survey, profile.actions, self.roles, notices, validator.pricing))


def refuse_stray_text(source: Source, roles: Roles, columns: Sequence[str]) -> None:
    """Refuse a numeric feature that holds a little text, such as "n/a". A model would take it for a category."""
    for column in set(columns).intersection(roles.features, source.strays) - {*roles.categorical}:
        raise InputError(source.strays[column].describe(source.location))
