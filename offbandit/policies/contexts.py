"""A table of contexts: the rows that `predict` plays a policy on, which have no action and no reward yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Ints
from offbandit.errors import InputError
from offbandit.logs.actions import Actions, LargeCatalogueError, Positions
from offbandit.logs.batch import Batch
from offbandit.logs.candidates import Candidates, LeadingCandidates, Offers
from offbandit.logs.catalogue import Catalogue, Pairs
from offbandit.logs.columns import find_column, require_column
from offbandit.logs.costs import Costs
from offbandit.logs.log import Log
from offbandit.logs.reading import source_of
from offbandit.logs.roles import Roles, no_features, unique
from offbandit.logs.slots import is_list
from offbandit.logs.sources.base import Source, TableLoader
from offbandit.logs.sources.dialect import Dialect
from offbandit.logs.sources.offers import with_offers
from offbandit.logs.sources.table import Table

PRICING_ROLES = ("cost", "reward_value", "action_cost")  # they say what a model of effects is to maximise
CONTEXT_ROLES = ("id", "features", "actions", "available", "items", "action_id", "allow_unseen", *PRICING_ROLES)


@dataclass(frozen=True, eq=False)
class Contexts:
    """It has what a policy needs of a `Log`, under the same names. Nothing is read until it is asked for."""

    rows_from: Source
    given: Roles
    dialect: Dialect

    @classmethod
    def among(cls, data: Any, options: Mapping[str, Any]) -> tuple["Contexts", dict[str, Any]]:
        """The table that these options describe, and the other options. The features may come with the data."""
        dialect, rest = Dialect.among(options)
        source = source_of(data, dialect)
        stored = data.given.stated() if isinstance(data, Log) else source.roles
        roles = Roles().updated(features=stored.get("features"), categorical=stored.get("categorical"))
        named = {role: rest.pop(role) for role in CONTEXT_ROLES if role in rest}
        return cls(source, roles.updated(**named), dialect), rest

    def as_in_training(self, text_columns: tuple[str, ...], **defaults: Any) -> "Contexts":
        """For a learned policy, which knows its own features, and has roles to use where the user gave none."""
        given = Roles().updated(**defaults).updated(**self.given.stated())
        return replace(self, given=replace(given, features=(), categorical=text_columns))

    @cached_property
    def source(self) -> Source:
        return with_offers(self.rows_from, self.given.available)

    @property
    def columns(self) -> list[str]:
        return self.source.columns

    @cached_property
    def roles(self) -> Roles:
        """With every column spelled as the table does."""
        given, columns = self.given, self.columns
        named: dict[str, Any] = {
            role: require_column(name, columns, f"`{role}`")
            for role in ("id", "available")
            if (name := getattr(given, role))
        }
        roles = replace(given, **named, reward_value=given.resolved_value(columns))

        def matching(patterns: Iterable[str]) -> list[str]:
            found = (roles.matches(each, columns) or [require_column(each, columns, "`features`")] for each in patterns)
            return [column for matches in found for column in matches]

        default = find_column("context", columns) or find_column("x", columns)
        features = matching(given.features) or unique([default])
        return replace(roles, features=unique([*features, *matching(given.categorical)]))

    @cached_property
    def catalogue(self) -> Catalogue:
        """Scorers may read a candidate's id as `action`, as they do on a log."""
        roles = self.roles
        described = roles.items, roles.action_id, "action", roles.action_features
        return Catalogue.of(self.columns, self.dialect, roles.available, *described)

    @cached_property
    def actions(self) -> Actions:
        """Those that are named; or else all that the rows offer; or else the items. Empty if nothing says."""
        if self.roles.actions:
            return Actions.of((), self.roles.actions)
        if self.catalogue.column:
            return self._offered(self.catalogue.column)
        items = self.catalogue.items
        return Actions.of(items.frame[items.id] if items else ())

    @property
    def costs(self) -> Costs:
        return Costs.of(self.roles, self.columns)

    @property
    def rows(self) -> int:
        return self.table().rows

    def require_features(self, needer: str) -> None:
        """Raise, naming `needer` as what needs them, unless the table has features."""
        if not self.roles.features:
            raise no_features(needer, self.roles.candidates(self.columns))

    def table(self, columns: Iterable[str] = ()) -> Table:
        """These columns, with the id and the candidates. If that makes none, the first, which counts the rows."""
        labels = unique([self.roles.id, self.roles.available])
        wanted = unique([*columns, *labels, *self.catalogue.columns]) or self.columns[:1]
        return self._loader.table(wanted, (*labels, *self.given.categorical), ()).only(wanted)

    def sample(self, size: int, columns: Iterable[str]) -> Batch:
        """Up to so many first rows, to try a model on."""
        frame = self.table(columns).head(size)
        return self._batch(frame, np.arange(frame.height), self.actions, None)

    def batch(self, frame: pl.DataFrame, row: Ints, actions: Actions, is_scored: bool) -> Batch:
        """These rows with their candidates. The lists that a scorer reads are checked as those of a log are."""
        if (column := self.catalogue.column) is None:
            return self._batch(frame, row, actions, None)
        if is_scored or isinstance(actions, Positions):
            pairs = self._checked_pairs(frame, row, column)
            if isinstance(actions, Positions):
                return self._batch(frame, row, pairs.actions, LeadingCandidates(pairs.counts, len(pairs.actions)))
        candidates = self._offers(frame[column]).candidates(actions)
        if (empty := candidates.counts == 0).any():
            raise InputError(
                f"Column {column!r} offers no action that the policy knows, at "
                f"{self.source.location(int(row[empty.argmax()]))}. "
                "Remove the row, or learn from a log with its actions."
            )
        return self._batch(frame, row, actions, candidates)

    @cached_property
    def _loader(self) -> TableLoader:
        return TableLoader(self.source)

    def _batch(self, frame: pl.DataFrame, row: Ints, actions: Actions, candidates: Candidates | None) -> Batch:
        zeros = np.zeros(len(row))
        return Batch(
            frame, actions, row, 0 * row, zeros, zeros + 1, {}, candidates=candidates, catalogue=self.catalogue
        )

    def _offers(self, lists: pl.Series) -> Offers:
        if is_list(lists.dtype, 2):
            raise InputError(f"predict needs one list of candidates in each row, and {lists.name!r} has several.")
        return Offers.of(lists, self.catalogue.id_field(lists.dtype))

    def _offered(self, column: str) -> Actions:
        """By label or by position, as on a log, so that a scorer breaks its ties as it did when it was evaluated."""
        labels, longest = dict[Any, None](), 0
        for frame, _ in self.table().frames([column]):
            offers = self._offers(frame[column])
            labels |= dict.fromkeys(label for label in offers.labels if label is not None)
            longest = max(longest, int(offers.lengths.max(initial=0)))
            try:
                LargeCatalogueError.check(len(labels), longest)
            except LargeCatalogueError:
                return Positions.up_to(longest)
        return Actions.of(labels)

    def _checked_pairs(self, frame: pl.DataFrame, row: Ints, column: str) -> Pairs:
        pairs = Pairs(frame, None, self.catalogue)
        for cause, wrong in [("is empty", pairs.counts == 0), *(fault[:2] for fault in pairs.faults())]:
            if wrong.any():
                place = self.source.location(int(row[wrong.argmax()]))
                raise InputError(f"Column {column!r} {cause} at {place}. Correct it.")
        return pairs
