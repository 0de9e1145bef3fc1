"""The class `finite`, and the grids of settings that can supply its members."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

import numpy as np

from offbandit.arrays import Bools, Floats
from offbandit.errors import InputError, users_code
from offbandit.learning.classes.base import ClassParser, ClassSpec, Fitted, Members, PolicyClass, Scope
from offbandit.learning.exporting import can_store_fitted, stored_policy
from offbandit.learning.rows import ScoredBatch, TrainingRows
from offbandit.logs.batch import Batch
from offbandit.logs.roles import unique
from offbandit.policies.base import Policy
from offbandit.policies.learned import RestrictedPolicy
from offbandit.policies.objects import load_object, names_object
from offbandit.policies.trained import is_storable
from offbandit.specs import Setting, inner_spec, pairs

MAX_MEMBERS = 10_000
# The share of the rows that choose among fitted members. On the rows that fitted them, the most overfitted would win,
# and the certificate's union bound would not hold, since it needs members that are fixed before the rows are seen.
_SELECTION_SHARE = 0.4


@dataclass(frozen=True)
class FiniteClass(PolicyClass):
    """The best of a list of policies: those that the user gives, and those that other classes find.

    Parameters:
        model: A class with lists of settings, such as `tree:depth=1+2`. Each combination is fitted, and gives a member.

    Objective:
        max over members π of Σ_i w_i Σ_a π(a | x_i) Γ[i, a]. A member may be stochastic.

    Search:
        Exact, in one pass over the rows. If some members need fitting, 60% of the rows fit them, and the objective is
        taken on the other 40%.

    References:
        Kitagawa and Tetenov (2018), Who should be treated? Empirical welfare maximization methods for treatment choice.
    """

    policies: Mapping[str, Policy]
    learners: tuple[PolicyClass, ...] = ()  # each gives one member

    settings: ClassVar[Mapping[str, Setting]] = {"model": inner_spec()}
    takes_members = True

    @classmethod
    def from_spec(cls, spec: ClassSpec) -> PolicyClass:
        model = spec.settings["model"]
        return cls._of(spec.text, spec.scope, spec.members, _grid(model, spec.scope, spec.parse) if model else [])

    @classmethod
    def from_grid_search(cls, search: Any, name: str, scope: Scope, parse: ClassParser) -> PolicyClass:
        """A member for each candidate of a `GridSearchCV`. Its own scoring and folds are not used."""
        from sklearn.model_selection import ParameterGrid

        with users_code(f"Class {name}"):
            _refuse_too_many(len(grid := ParameterGrid(search.param_grid)))
        return cls._of(name, scope, {}, [_with_parameters(search.estimator, values, scope, parse) for values in grid])

    @classmethod
    def _of(cls, name: str, scope: Scope, members: Members, grid: list[PolicyClass]) -> PolicyClass:
        if not (members or grid):
            raise InputError(
                "Class finite needs its members. Give them with `policies`, or give a grid such as "
                "finite:model=tree,depth=1+2."
            )
        fixed = {key: member for key, member in members.items() if isinstance(member, Policy)}
        learners = [replace(member, name=key) for key, member in members.items() if isinstance(member, PolicyClass)]
        flat = [each for learner in (*learners, *grid) for each in _flattened(learner)]
        _refuse_too_many(len(fixed) + len(flat))
        return cls(name, scope, fixed, tuple(flat))

    @property
    def columns(self) -> tuple[str, ...]:
        return unique(column for member in self._members for column in member.columns)

    @property
    def inputs(self) -> tuple[str, ...]:
        return unique(column for member in self._members for column in member.inputs)

    @property
    def _members(self) -> list[Policy | PolicyClass]:
        return [*self.policies.values(), *self.learners]

    def log_size(self, batch: Batch) -> float:
        return math.log(len(self._members))

    def require_storable(self) -> None:
        for learner in self.learners:
            learner.require_storable()
        given = self.policies.items()
        if unstorable := [name for name, policy in given if not (can_store_fitted(policy) or is_storable(policy))]:
            raise InputError(
                f"A policy file holds only data, and {unstorable[0]} cannot be stored so. It can hold constant:, "
                "column:, columns:, sql:, uniform, other policy files, and the usual fitted classifiers. Leave that "
                "policy out, or leave out `output`."
            )

    def learn(self, rows: TrainingRows) -> Fitted:
        return self._fit_and_select(rows) if self.learners else self._select(rows)

    def _select(self, rows: TrainingRows) -> Fitted:
        order = rows.order[: rows.sample.observed_actions.sum()]
        members = [RestrictedPolicy(*named, rows.sample.batch.actions, order) for named in self.policies.items()]

        def summarise(part: ScoredBatch) -> Floats:
            scores = part.scores * part.weight[:, None]
            return np.array([*(each.choose(part.batch).average(scores).sum() for each in members), part.weight.sum()])

        *totals, weight = rows.fold(summarise).tolist()
        best = members[int(np.argmax(totals))]
        tried = tuple(
            {"class": member.name, "score": total / weight, "error": None, "chosen": member is best}
            for member, total in zip(members, totals, strict=True)
        )
        stored = replace(best, policy=stored_policy(best.policy, rows.sample.batch.frame))
        return Fitted(stored, self, math.log(len(members)), tried=tried)

    def _fit_and_select(self, rows: TrainingRows) -> Fitted:
        seed = self.scope.seed

        def selects(batch: Batch) -> Bools:
            return batch.draw(seed, "finite") < _SELECTION_SHARE

        if len(np.unique(selects(rows.sample.batch))) < 2:
            raise InputError(f"Class {self.name} needs some rows to fit on and others to choose by. Use a longer log.")
        fitting = TrainingRows(rows.sample.take(~selects(rows.sample.batch)))
        found = {learner.name: learner.learn(fitting).policy for learner in self.learners}
        fixed = FiniteClass(self.name, self.scope, {**self.policies, **found})
        return replace(fixed.learn(rows.where(selects)), selection_rows=selects)


def _flattened(learner: PolicyClass) -> list[PolicyClass]:
    """A member that is itself a grid brings its own members, so that one choice is made among all of them."""
    if not isinstance(learner, FiniteClass):
        return [learner]
    return [replace(inner, name=f"{learner.name} {inner.name}") for inner in learner.learners]


def _grid(spec: str, scope: Scope, parse: ClassParser) -> list[PolicyClass]:
    """A class for each combination in `forest:depth=2+4` or `python:module:model:C=0.1+1`."""
    head = spec[: spec.partition("=")[0].rindex(":")] if "=" in spec else spec
    lists = {key: values.split("+") for key, values in pairs(spec[len(head) + 1 :], spec)}
    _refuse_too_many(math.prod(map(len, lists.values())))
    points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    if not names_object(head):
        return [parse(_as_spec(head, point), scope) for point in points]
    model = load_object(head)
    literals = ({key: _literal(value) for key, value in point.items()} for point in points)
    return [_with_parameters(model, values, scope, parse) for values in literals]


def _with_parameters(model: Any, values: dict[str, Any], scope: Scope, parse: ClassParser) -> PolicyClass:
    from sklearn.base import clone

    with users_code(f"Class {(name := _as_spec(type(model).__name__, values))}"):
        # The values are cloned too, because one may be an estimator on which each member sets parameters of its own.
        return parse(clone(model).set_params(**clone(values, safe=False)), scope, name=name)


def _as_spec(name: str, values: Mapping[str, Any]) -> str:
    return f"{name}:{','.join(f'{key}={value}' for key, value in values.items())}" if values else name


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _refuse_too_many(members: int) -> None:
    if members > MAX_MEMBERS:
        raise InputError(f"A finite class has {members:,} members, and the limit is {MAX_MEMBERS:,}. Give fewer.")
