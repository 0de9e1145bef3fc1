"""The roles of a log's columns: merged from the file and the call, checked, and matched to the columns.

The roles themselves are declared in `offbandit.options`.
"""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from offbandit.errors import InputError, listing
from offbandit.logs.columns import escaped, find_column, matching_columns, numbers, prefixed_columns, require_column
from offbandit.logs.rules import Rule
from offbandit.options import CLICK_MODELS, DERIVED_PROPENSITIES, ROLES, RoleOptions, Takes, require_known, roles_taking
from offbandit.options import LARGEST_NUMBER as LARGEST_NUMBER

NO_COLUMN = "none"  # for `unit` and `id`, in place of a column that is stored or would be found
MAX_FEATURES = 20_000

_LISTS = roles_taking(Takes.NAMES, Takes.LABELS, Takes.TEXTS)
_OBJECTS = roles_taking(Takes.MODEL, Takes.SCORING, Takes.TABLE)
_PLAIN_COLUMNS = roles_taking(Takes.COLUMN)


@dataclass(frozen=True, eq=False)
class Roles(RoleOptions):
    """The roles of one log. A model, scorer or table that is an object is equal only to itself."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roles) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        values = ((name, getattr(self, name)) for name in ROLES)
        return tuple(id(value) if name in _OBJECTS and not isinstance(value, str) else value for name, value in values)

    def stated(self) -> dict[str, Any]:
        """The roles that are set, by name."""
        return {name: value for name in ROLES if not _is_empty(value := getattr(self, name))}

    def updated(self, **options: Any) -> "Roles":
        """These roles with the given ones on top. An option left empty changes nothing."""
        require_known(options, ROLES, "A log")
        given = {name: _normalised(name, value) for name, value in options.items()}
        given = {name: value for name, value in given.items() if not _is_empty(value)}
        if "reward" in given or "cost" in given:  # either one replaces the other
            given = {"reward": None, "cost": None} | given
        return replace(self, **given)

    def resolved(self, columns: Sequence[str]) -> "Roles":
        """Fill in the defaults, and spell every column as the log does."""
        self._check_facts()
        named: dict[str, Any] = {
            role: require_column(name, columns, option(role))
            for role in _PLAIN_COLUMNS
            if (name := getattr(self, role)) and not (name == NO_COLUMN and role in ("id", "unit"))
        }
        roles = replace(replace(self, id=None), **named)
        roles = roles._with_feedback(columns) if self.rewards is None else roles
        roles = replace(roles, metrics=roles._metrics(columns))
        roles = replace(roles, reward_value=roles.resolved_value(columns))
        for role in ("strata", "logger"):
            roles.refuse_outcomes(unique([getattr(roles, role)]), columns, option(role))
        if self.where:
            roles.refuse_outcomes(Rule.parse(self.where, columns, "`where`").columns, columns, "`where`")
        return roles._with_features(columns)

    @property
    def outcome(self) -> str:
        """The name of the reward or cost."""
        return self.reward or self.cost or "reward"

    @property
    def metric_columns(self) -> list[str]:
        """The columns of the further outcomes."""
        return [metric.removesuffix(":min") for metric in self.metrics]

    @property
    def derives_propensity(self) -> bool:
        """Whether the propensities are worked out from the log's actions, and not read from it."""
        return self.propensity in DERIVED_PROPENSITIES

    @property
    def has_fixed_odds(self) -> bool:
        """Whether the actions' probabilities are said to be the same in every row that offers them."""
        return self.propensity == "uniform" or (self.propensity == "shares" and not self.groups)

    @property
    def propensity_column(self) -> str | None:
        """The column of propensities, or None if they come from anything else."""
        return None if self.derives_propensity or (self.propensity or "").startswith("sql:") else self.propensity

    @property
    def logging_prefix(self) -> str | None:
        """Of the columns with the logging policy's probabilities; None if it is a scorer, or is not given."""
        return self.logging if isinstance(self.logging, str) else None

    @property
    def given_bias(self) -> tuple[float, ...] | None:
        """The position bias, with NaN for what is no number. None if there is none, or it is to be estimated."""
        if self.position_bias in ((), ("estimate",)):
            return None
        return tuple(numbers(pl.Series([str(seen) for seen in self.position_bias])).tolist())

    @property
    def unit_column(self) -> str | None:
        """The unit as declared. `Log.unit` is the one in use."""
        return None if self.unit == NO_COLUMN else self.unit

    @property
    def row_key(self) -> tuple[str, ...]:
        """The columns whose values no two rows may share. An id that is also the unit is meant to repeat."""
        return unique([self.id, self.position]) if self.id not in (None, self.unit) else ()

    @property
    def context(self) -> tuple[str, ...]:
        """What a model may read: the features, and the display slot."""
        return unique([*self.features, self.position])

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns across whose values the logging policy is said to differ."""
        return unique([self.strata, self.logger])

    @property
    def covariates(self) -> tuple[str, ...]:
        """What a reward model may read: the context, and the stratum."""
        return unique([*self.context, self.strata])

    @property
    def categories(self) -> tuple[str, ...]:
        """The columns of the context whose values are names, even if they are written as numbers."""
        return unique([*self.categorical, self.position])

    def labelled_columns(self, prefix: str, columns: Sequence[str], what: str) -> dict[str, str]:
        """The columns named prefix + action label, by label. Columns with another role are passed over."""
        taken = {self.action, self.reward, self.cost, self.propensity, *self.metric_columns, *self.features}
        taken |= {getattr(self, role) for role in _PLAIN_COLUMNS}
        return prefixed_columns(prefix, [column for column in columns if column not in taken], what)

    def after_action(self, columns: Sequence[str]) -> set[str]:
        """The columns known to be recorded with or after the action."""
        recorded = [self.action, self.reward, self.cost, self.propensity_column, *self.metric_columns]
        if self.rewards is not None:
            recorded += replace(self, features=()).labelled_columns(self.rewards, columns, "`rewards`").values()
        return set(unique(recorded))

    def candidates(self, columns: Sequence[str]) -> list[str]:
        """The columns that could be features."""
        taken = self.after_action(columns) | {self.id, self.unit, self.available, self.sample_weight}
        return [column for column in columns if column and column not in taken]

    def matches(self, pattern: str, columns: Sequence[str]) -> list[str]:
        """The candidates that a pattern such as `x*` matches; none if it is a column's own name, or has no wildcard."""
        return [] if escaped(pattern) in columns else matching_columns(pattern, self.candidates(columns))

    def refuse_outcomes(self, read: Iterable[str], columns: Sequence[str], reader: str) -> None:
        """Raise if `reader`, such as a policy or a filter, reads a column that is known only after the action."""
        if late := sorted(self.after_action(columns) & {find_column(name, columns) for name in read}):
            raise InputError(
                f"{reader} reads {listing(map(repr, late))}, which is not known until the action is taken, "
                "so the results would be biased. Use only context or time."
            )

    def _check_facts(self) -> None:
        if self.reward and self.cost:
            raise InputError("Give `reward` or `cost`, not both.")
        for role in roles_taking(Takes.RANGE):
            ends = getattr(self, role)
            if ends is not None and not (len(ends) == 2 and -LARGEST_NUMBER <= ends[0] < ends[1] <= LARGEST_NUMBER):
                raise InputError(
                    f"{option(role)} needs two finite numbers within ±1e100, the lower first; got {listing(ends)}."
                )
        for role in roles_taking(Takes.NUMBER):
            value, (least, most) = getattr(self, role), ROLES[role].limits
            if role == "min_propensity" and self.action_range:
                most = math.inf  # the propensity of a real-valued action is a density, which may exceed 1
            if value is not None and not (math.isfinite(value) and least <= value <= most):
                wanted = "above 0" if 0 < least < 1 else f"from {least:g}"
                raise InputError(f"{option(role)} is {value:g}. It must be finite, {wanted} and at most {most:g}.")
        self._check_combinations()

    def _check_combinations(self) -> None:
        clashes = {
            "action_range": ("available", "logging", "actions", "rewards", "items", "action_features"),
            "click_model": ("action_range", "rewards", "strata", "logger", "reward_range", "max_rate"),
            "rewards": ("propensity", "logging", "reward", "cost", "metrics", "available", "strata", "logger"),
            "action_cost": ("action_range", "click_model"),
            "reward_value": ("action_range", "click_model"),
        }
        for role, others in clashes.items():
            for other in others:
                if getattr(self, role) is not None and not _is_empty(getattr(self, other)):
                    raise InputError(f"{option(role)} cannot be combined with {option(other)}. Leave one out.")
        self._check_pages()
        if self.bandwidth and not self.action_range:
            raise InputError("`bandwidth` is for actions that are real numbers. Give `action_range=(LO, HI)` too.")
        # A float holds about 16 digits, so a window under 1e-12 of the actions' size would keep only 4 of them.
        if self.bandwidth and self.action_range and self.bandwidth < 1e-12 * max(map(abs, self.action_range)):
            raise InputError(f"`bandwidth={self.bandwidth:g}` is lost in rounding on this `action_range`. Raise it.")
        if self.propensity == "shares" and self.available:
            raise InputError(
                "`propensity='shares'` cannot be combined with `available`: an action's share depends on what it was "
                "offered beside. Use `propensity='uniform'`, or a column."
            )

    def _check_pages(self) -> None:
        if self.click_model not in (None, *CLICK_MODELS):
            raise InputError(f"There is no `click_model={self.click_model!r}`. Choose from: {listing(CLICK_MODELS)}.")
        if (self.click_model == "position") != bool(self.position_bias):
            raise InputError(
                "`click_model='position'` and `position_bias` go together. Give each slot's chance of being seen, as "
                "in `position_bias='1,0.6,0.4'`, or the word estimate."
            )
        if self.click_model and (self.propensity in ("shares", "estimate") or self.logging_prefix is not None):
            raise InputError("Pages need logged propensities, `propensity='uniform'`, or a scorer as `logging`.")
        if not all(0 < seen < math.inf for seen in self.given_bias or ()):
            raise InputError(f"`position_bias` is {listing(self.position_bias)}. Give numbers above 0, or estimate.")

    def _with_feedback(self, columns: Sequence[str]) -> "Roles":
        def column(given: str | None, role: str) -> str:
            default = find_column(role, columns) or find_column(role[0], columns) or role
            return require_column(given or default, columns, option(role))

        outcome = {"cost": column(self.cost, "cost")} if self.cost else {"reward": column(self.reward, "reward")}
        named: dict[str, Any] = outcome | {"action": column(self.action, "action")}
        if self.propensity_column:
            named["propensity"] = column(self.propensity, "propensity")
        elif not self.propensity:
            named["propensity"] = find_column("propensity", columns) or find_column("p", columns)
            if not named["propensity"] and self.logging is None and self.given_bias is None:
                raise InputError(
                    f"The log has no propensity column. Its columns are: {listing(columns, 30)}.\n"
                    "Say how actions were chosen, with `propensity` and one of:\n"
                    "  COLUMN     the probability with which the logged action was chosen\n"
                    "  uniform    every action was equally likely\n"
                    "  shares     fixed odds that ignored the context, taken from the actions' frequencies\n"
                    "  sql:EXPR   a rule that gives the probability\n"
                    "  estimate   fit a model on `features`, which must hold all that the logging policy used"
                )
        if len(unique(named.values())) < sum(name is not None for name in named.values()):
            stated = ", ".join(f"`{role}={name!r}`" for role, name in named.items())
            raise InputError(f"One column cannot have two roles: {stated}.")
        return replace(self, **named)

    def _metrics(self, columns: Sequence[str]) -> tuple[str, ...]:
        found: dict[str, str] = {}
        for metric in self.metrics:
            name = require_column(metric.removesuffix(":min").removesuffix(":max"), columns, "`metric`")
            if name == self.reward and metric.endswith(":min"):
                raise InputError(f"`metric={metric!r}` contradicts `reward={name!r}`. Use `cost={name!r}`.")
            if name != self.outcome:
                found.setdefault(name, f"{name}:min" if metric.endswith(":min") else name)
        return tuple(found.values())

    def resolved_value(self, columns: Sequence[str]) -> float | str | None:
        """A number, or the column as the log spells it."""
        if self.reward_value is None:
            return None
        try:
            value = float(self.reward_value)
        except (TypeError, ValueError):
            column = require_column(str(self.reward_value), columns, "`reward_value` a number, or")
            self.refuse_outcomes([column], columns, "`reward_value`")
            return column
        if not 0 < value <= LARGEST_NUMBER:
            raise InputError(
                f"`reward_value` is {value:g}. It must be finite and above 0. Where more is worse, name the outcome "
                "with `cost`."
            )
        return value

    def _with_features(self, columns: Sequence[str]) -> "Roles":
        candidates = self.candidates(columns)

        def matching(patterns: Sequence[str], what: str) -> tuple[str, ...]:
            found = []
            for pattern in patterns:
                found += self.matches(pattern, columns) or [require_column(pattern, columns, what)]
            self.refuse_outcomes(found, columns, what)
            return unique(found)

        categorical = matching(self.categorical, "`categorical`")
        default = find_column("context", candidates) or find_column("x", candidates)
        features = unique([*(matching(self.features, "`features`") or [default]), *categorical])
        if len(features) > MAX_FEATURES:
            raise InputError(f"{len(features):,} features are named, and the limit is {MAX_FEATURES:,}. Name fewer.")
        return replace(self, features=features, categorical=categorical)


def no_features(needer: str, candidates: Iterable[str]) -> InputError:
    """The error for a method that needs features, on a log that names none."""
    return InputError(
        f"{needer} needs the context. Name it with `features`, choosing only columns known before the action. "
        f"Candidates: {listing(candidates, 30) or 'none'}."
    )


def option(role: str) -> str:
    """A role as a message names it."""
    return "`metric`" if role == "metrics" else f"`{role}`"


def unique(names: Iterable[str | None]) -> tuple[str, ...]:
    """The names in order, without repeats and without None."""
    return tuple(dict.fromkeys(name for name in names if name is not None))


def _normalised(role: str, value: Any) -> Any:
    if role in _OBJECTS:
        is_one_path = ROLES[role].takes is Takes.TABLE and isinstance(value, list | tuple) and len(value) == 1
        value = value[0] if is_one_path else value
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if ROLES[role].takes is Takes.COSTS:
        return _labelled_costs(value)
    return _plain(_as_tuple(value) if role in _LISTS else value)


def _labelled_costs(value: Any) -> str | None:
    """A dict becomes the text that says the same, which can be hashed, stored and shown."""
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, Mapping):
        raise InputError("`action_cost` takes a dict from actions to their costs, or text such as 'A=0.15,B=1'.")
    return ",".join(f"{label}={cost}" for label, cost in value.items()) or None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str) and re.search("=(any|count|sum|max|first):", value):  # whose SQL may hold commas
        return (value,)
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return () if value is None else tuple(value)


def _plain(value: Any) -> Any:
    """Python's own numbers in place of numpy's, which behave differently in comparisons and in JSON."""
    if isinstance(value, tuple | list | np.ndarray):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _is_empty(value: Any) -> bool:
    return value is None or value is False or (isinstance(value, tuple) and not value)
