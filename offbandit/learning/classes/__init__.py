"""The registry of policy classes, and the parsing of their specs.

A policy class Π finds the policy π in Π with the highest total score, Σ_i w_i Γ[i, π(x_i)]. Γ is the score matrix, with
a row for each logged row and a column for each action (see `offbandit.learning.scoring`), and w is the sample weight.

To add a class, subclass `PolicyClass` or `ModelBasedClass` in a file of this folder, and give it a line in `CLASSES`.
tests/learning/test_contract.py then runs on it. Import scikit-learn, scipy and numba only inside methods, so that
listing the classes stays quick.

>>> import numpy as np, polars as pl, offbandit as ob
>>> frame = pl.DataFrame({"device": ["pc", "pc", "tv", "tv"], "action": ["A", "B", "A", "B"], "reward": 0.0})
>>> log = ob.read_log(frame, features="device", propensity="uniform")
>>> table = parse_class("table", Scope.of(log))
>>> batch = log.sample(4, table.columns)
>>> scores = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])
>>> table.fit(batch, scores).choose(batch).action.tolist()
[0, 0, 1, 1]
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from offbandit.errors import InputError
from offbandit.learning.classes.auto import AutoClass, under
from offbandit.learning.classes.base import ClassSpec, Members, PolicyClass, Scope
from offbandit.learning.classes.boosting import BoostingClass
from offbandit.learning.classes.constant import ConstantClass
from offbandit.learning.classes.effect import EffectClass
from offbandit.learning.classes.finite import FiniteClass
from offbandit.learning.classes.forest import ForestClass
from offbandit.learning.classes.linear import LinearClass
from offbandit.learning.classes.regression import RegressionClass
from offbandit.learning.classes.scorer import ScorerClass
from offbandit.learning.classes.selection import ClassSelection
from offbandit.learning.classes.table import TableClass
from offbandit.learning.classes.tree import TreeClass
from offbandit.learning.classes.user_models import class_of_model
from offbandit.policies.objects import load_object, names_object
from offbandit.policies.user_models import UserModel
from offbandit.specs import parse_spec

__all__ = ["CLASSES", "PolicyClass", "Scope", "parse_class", "parse_classes", "under"]

CLASSES: dict[str, type[PolicyClass]] = {
    "auto": AutoClass,
    "constant": ConstantClass,
    "table": TableClass,
    "finite": FiniteClass,
    "tree": TreeClass,
    "linear": LinearClass,
    "forest": ForestClass,
    "boosting": BoostingClass,
    "regression": RegressionClass,
    "effect": EffectClass,
    "scorer": ScorerClass,
}


def parse_class(spec: Any, scope: Scope, policies: Members | None = None, name: str | None = None) -> PolicyClass:
    """The policy class that a spec or a model stands for.

    Args:
        spec: Text such as "tree:depth=2" or "python:module:object", or an unfitted scikit-learn classifier, regressor,
            pipeline or `GridSearchCV`.
        scope: The columns that the class may read, and its seed.
        policies: The members of a finite class, by name.
        name: What to call a model in results and messages; by default, its type.
    """
    if isinstance(spec, str) and not names_object(spec):
        key, settings = parse_spec(spec, {key: each.settings for key, each in CLASSES.items()}, "policy class")
        if scope.needs_scorer and key not in ("auto", "scorer"):
            raise InputError(f"Class {key} {scope.needs_scorer}. Use the class scorer.")
        return CLASSES[key].from_spec(ClassSpec(spec, key, settings, scope, policies or {}, parse_class))

    from sklearn.model_selection import GridSearchCV

    model, name = (load_object(spec), spec) if isinstance(spec, str) else (spec, name or type(spec).__name__)
    if (scope.needs_scorer or scope.action_features) and hasattr(model, "fit"):
        return ScorerClass(name, scope, UserModel.of(model, f"Class {name}"))
    if isinstance(model, GridSearchCV):
        return FiniteClass.from_grid_search(model, name, scope, parse_class)
    return class_of_model(model, name, scope)


def parse_classes(specs: Sequence[Any], scope: Scope, policies: Members | None = None) -> PolicyClass:
    """The class of a single spec, or the choice by cross-validation among those of several."""
    classes: dict[str, PolicyClass] = {}
    for found in (parse_class(spec, scope, policies) for spec in specs):
        name = f"{found.name} {len(classes) + 1}" if found.name in classes else found.name
        classes[name] = replace(found, name=name)
    if policies and not any(found.takes_members for found in classes.values()):
        raise InputError("`policies` names the members of a finite class. Add `classes='finite'`, or use `baseline`.")
    return ClassSelection(", ".join(classes), scope, tuple(classes.values())) if len(classes) > 1 else classes[name]
