"""A log: a source with its roles, read as often as needed as a stream of validated batches.

`Log` is the front of three parts. A `Surveyor` (first_pass.py) loads the columns in use and learns the facts about the
whole log. A `LogView` says which rows to show, and in what order. A `BatchStream` (stream.py) is one pass over those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any, TypeVar

import polars as pl

from offbandit.engine import Engine
from offbandit.findings import Notice
from offbandit.logs import regroup
from offbandit.logs.actions import Actions, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.catalogue import Catalogue
from offbandit.logs.costs import Costs, Pricing
from offbandit.logs.first_pass import AcceptedLog, Surveyor, refuse_stray_text
from offbandit.logs.roles import Roles, no_features, unique
from offbandit.logs.rules import naming_strays
from offbandit.logs.slots import SLOT
from offbandit.logs.sources.base import Source
from offbandit.logs.sources.table import Table
from offbandit.logs.stream import BatchStream, Favour, RowFilter
from offbandit.logs.survey import Outcome, Profile, Survey

Part = TypeVar("Part")

# Roles that only say how to analyse the batches, so that a change in them needs no new survey.
_ANALYSIS_ROLES = ("model", "min_propensity", "max_weight", "max_rate", "lipschitz", "allow_unseen")


@dataclass(frozen=True)
class LogView:
    """Which of a surveyor's rows a log shows, and in what order. By default all, as the source has them."""

    roles: Roles  # the surveyor's, apart from those that do not change the batches
    surveyor: Surveyor
    filters: tuple[RowFilter, ...] = ()
    filter_columns: tuple[str, ...] = ()  # what the filters read
    regrouping: regroup.Regrouping | None = None

    @classmethod
    def whole(cls, source: Source, roles: Roles) -> "LogView":
        return cls(roles, Surveyor(source, roles))


class Log:
    """Made by `read_log`. Nothing is read until something is asked, and only the columns in use."""

    def __init__(self, source: Source, given: Roles, engine: Engine, view: LogView | None = None) -> None:
        self.source, self.given, self.engine = source, given, engine
        self.columns = source.columns
        self._view = view or LogView.whole(source, given.resolved(self.columns))
        self.roles, self.design = self._view.roles, self._view.surveyor.design

    def __repr__(self) -> str:
        return f"<Log {self.source.name!r}: {self.rows:,} rows, {len(self.actions):,} actions>"

    @property
    def survey(self) -> Survey:
        """The first pass. It lists invalid values without refusing them."""
        return self._view.surveyor.first_pass(self.engine).survey

    @property
    def profile(self) -> Profile:
        """The facts about the whole log, even after `keep`. Raises `InputError` if the log cannot be used."""
        return self._accepted.profile

    @property
    def rows(self) -> int:
        """How many valid rows the whole log has."""
        return self.profile.rows

    @property
    def actions(self) -> Actions:
        """Every action that is logged, offered or declared."""
        return self.profile.actions

    @property
    def reward(self) -> Outcome:
        """The direction and range of the main outcome: the reward or cost, or with `costs` the net."""
        return self.profile.outcomes[self.pricing.net if self.pricing else self.roles.outcome]

    @property
    def gross(self) -> Outcome:
        """The same of the log's own reward or cost column."""
        return self.profile.outcomes[self.roles.outcome]

    @property
    def pricing(self) -> Pricing | None:
        """`costs`, with the names of the metrics that they give."""
        return self._view.surveyor.initial.pricing

    @property
    def costs(self) -> Costs | None:
        """The reward's value and the actions' costs, if either is stated. Every batch holds their columns."""
        return self.pricing.costs if self.pricing else None

    @property
    def own_metrics(self) -> tuple[str, ...]:
        """The names that results show without being asked through `metrics`. This reads no rows."""
        pricing = self.pricing
        return (pricing.net, pricing.gross, pricing.cost) if pricing else (self.roles.outcome,)

    @property
    def catalogue(self) -> Catalogue:
        """Where the actions are described."""
        return self._view.surveyor.initial.catalogue

    @property
    def action_features(self) -> tuple[str, ...]:
        """The fields of the candidates and the columns of the items that a model may read."""
        catalogue = self.catalogue
        if not catalogue.has_features:
            return ()
        return catalogue.features(self.table(catalogue.columns).schema.get(str(catalogue.column), pl.Null()))

    @property
    def models_pairs(self) -> bool:
        """Whether a model of the reward reads an action's features, and not its label alone."""
        is_large = self.roles.available and isinstance(self.actions, Positions)
        return bool(self.catalogue.has_features or self.roles.click_model or is_large)

    @property
    def slot_feature(self) -> tuple[str, ...]:
        """The column of a batch that tells a model the slot. The position model's rewards are already free of it."""
        return (SLOT,) if self.roles.click_model not in (None, "position") else ()

    @property
    def unit(self) -> str | None:
        """The column whose rows are not independent: as declared, or as the log showed."""
        return self._accepted.validator.unit

    @property
    def notices(self) -> list[Notice]:
        """What was skipped, dropped, filled or assumed in reading."""
        return [*self.profile.notices, *self.source.notices]

    @property
    def where_columns(self) -> tuple[str, ...]:
        """The columns that the `where` rule reads."""
        where = self._view.surveyor.initial.where
        return where.columns if where else ()

    def require_features(self, needer: str) -> None:
        """Raise, naming `needer` as what needs them, unless the log has features."""
        if not self.roles.features:
            raise no_features(needer, self.roles.candidates(self.columns))

    def table(self, columns: Iterable[str] = ()) -> Table:
        """The raw table, holding at least these columns. Ask for all at once, and text is parsed only once."""
        view = self._view
        wanted = unique([*view.filter_columns, *columns])
        if view.regrouping is None:
            return view.surveyor.table(wanted)
        return view.regrouping.table(unique([*self._accepted.validator.columns, *wanted]), view.surveyor.table)

    def whole_table(self) -> Table:
        """Every column, to be written out again. Those that have no role lose nothing of their spelling."""
        return self._view.surveyor.whole_table()

    def fold(
        self,
        summarise: Callable[[Batch], Part],
        merge: Callable[[Part, Part], Part] = add,
        *,
        columns: Iterable[str] = (),
        wide: bool = False,
        stage: str = "Reading",
    ) -> Part:
        """Summarise each batch, on all cores or the cluster, and merge the summaries in the log's order.

        `columns` are read beside the roles' own. `wide` keeps batches small enough for rows-by-actions arrays.
        Both functions may travel to a cluster, so they must not hold the log.
        """
        stream = self._stream(columns)
        with naming_strays(self.source.strays, self.source.location):
            return stream.fold(summarise, merge, self.engine, stage, wide)

    def fold_context(
        self, columns: Sequence[str], summarise: Callable[[pl.DataFrame], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        """`fold` over some columns alone. The others are read only if they decide which rows count."""
        stream, stage = self._stream(columns), "Listing values"
        if stream.keeps_every_row:
            return stream.table.fold(columns, lambda frame, _: summarise(frame), merge, self.engine, stage)
        return stream.fold(lambda batch: summarise(batch.frame.select(columns)), merge, self.engine, stage)

    def batches(self, columns: Iterable[str] = (), *, wide: bool = False, skip: int = 0) -> Iterator[Batch]:
        """The batches one by one, in order, after the first `skip` rows. None is empty."""
        yield from self._stream(columns).batches(wide, skip)

    def sample(
        self,
        size: int,
        columns: Iterable[str] = (),
        seed: int = 0,
        logged_only: bool = False,
        favour: Favour | None = None,
    ) -> Batch:
        """About `size` rows from all over the log, or all if it has no more.

        Very wide rows make it smaller. With `logged_only` they are narrow; see `Batch.logged_only`. `favour` makes
        some rows likelier, and gives them less weight.
        """
        return self._stream(columns).sample(size, seed, self.engine, logged_only, favour)

    def keep(self, chosen: RowFilter, columns: Iterable[str] = ()) -> "Log":
        """Part of this log, chosen without regard to action or reward, by a function that reads these columns."""
        view = self._view
        self.table(columns := tuple(columns))
        filter_columns = unique([*view.filter_columns, *columns])
        return self._showing(replace(view, filters=(*view.filters, chosen), filter_columns=filter_columns))

    def by_unit(self, columns: Iterable[str] = ()) -> "Log":
        """This log with each unit's rows side by side in one batch. Name all columns to be read, to sort only once."""
        return self._regrouped(regroup.by_unit, self.unit, columns)

    def by_time(self, columns: Iterable[str] = ()) -> "Log":
        """This log in `time` order, ties as they were. Name all columns to be read, to sort only once."""
        return self._regrouped(regroup.by_time, self.roles.time, columns)

    def with_options(self, engine: Engine, **options: Any) -> "Log":
        """The same rows under further roles. If those change the batches, it is surveyed anew and not regrouped."""
        given, view = self.given.updated(**options), self._view
        roles = given.resolved(self.columns)
        reads_features = self.design.propensity_inputs(self.roles) or view.surveyor.initial.logger
        harmless = [*_ANALYSIS_ROLES, *(() if reads_features else ["features"])]
        same_batches = replace(roles, **{role: getattr(self.roles, role) for role in harmless}) == self.roles
        if not (same_batches and view.surveyor.has_surveyed):
            view = replace(view, surveyor=Surveyor(self.source, roles), regrouping=None)
        return Log(self.source, given, engine, replace(view, roles=roles))

    @property
    def _accepted(self) -> AcceptedLog:
        return self._view.surveyor.accepted(self.engine)

    def _stream(self, columns: Iterable[str]) -> BatchStream:
        self.table(columns := tuple(columns))  # before the survey, so that text is parsed only once
        (validator, profile), view = self._accepted, self._view
        refuse_stray_text(self.source, self.roles, columns)
        names = unique([*validator.columns, *view.filter_columns, *columns])
        return BatchStream(self.source.name, self.table(columns), names, validator, profile, view.filters)

    def _regrouped(self, arrange: Callable[[Table, str], Table], key: str | None, columns: Iterable[str]) -> "Log":
        if key is None:
            return self
        names = self._stream(columns).columns
        log = self._showing(replace(self._view, regrouping=regroup.Regrouping(arrange, key)))
        log.table(names)
        return log

    def _showing(self, view: LogView) -> "Log":
        return Log(self.source, self.given, self.engine, view)
