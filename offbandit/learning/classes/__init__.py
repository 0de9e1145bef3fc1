"""Policy classes by name. Each finds the policy with the highest total score.

policy_class = parse_class("tree:depth=2", Scope.of(log))  # or Scope(features=("age", "country"))
batch = log.sample(10_000, policy_class.columns)
policy = policy_class.fit(batch, scores)                   # scores: rows by actions, higher is better
policy.choose(batch).action                                # `Picks`, unless a finite class's member is random
policy_class.log_size(batch)                               # ln|Π|, or None if the class is infinite
"""

from collections.abc import Mapping
from typing import Any

from offbandit.errors import InputError
from offbandit.learning.classes.base import PolicyClass, Scope
from offbandit.learning.classes.finite import Finite
from offbandit.learning.classes.linear import Linears
from offbandit.learning.classes.tables import Constants, Tables
from offbandit.learning.classes.trees import MOST_BINS, MOST_DEPTH, Trees
from offbandit.learning.settings import Setting, names, parse_spec, positive, whole
from offbandit.logs.columns import require_column
from offbandit.logs.roles import unique
from offbandit.policies.base import Policy

__all__ = ["CLASSES", "PolicyClass", "Scope", "parse_class"]

CLASSES: dict[str, dict[str, Setting]] = {
    "constant": {},
    "table": {"by": names()},
    "finite": {},
    "tree": {"depth": whole(2, 1, MOST_DEPTH), "bins": whole(32, 2, MOST_BINS), "min_leaf": positive(1)},
    "linear": {"penalty": positive(1.0)},
}


def parse_class(spec: Any, scope: Scope, policies: Mapping[str, Policy] | None = None) -> PolicyClass:
    """The class that a spec or a scikit-learn model stands for. `policies` are the members of `finite`."""
    name, settings = parse_spec(spec, CLASSES, "policy class")
    if name == "constant":
        return Constants(spec, scope)
    if name == "finite":
        if not policies:
            raise InputError("Class finite needs its members. Name each with --policy.")
        return Finite(spec, scope, policies)
    if name == "table" and settings["by"]:
        known = unique([*scope.features, *scope.candidates])
        return Tables(spec, scope, unique(require_column(column, known, "by=") for column in settings["by"]))
    scope.require_features(f"Class {name}")
    if name == "table":
        return Tables(spec, scope, scope.features)
    return (Trees if name == "tree" else Linears)(spec, scope, **settings)
