"""From what the user typed or passed to policies.

Every evaluation imports this module, so whatever only some policies need is imported where it is used.
"""

import os
from collections.abc import Callable, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

from offbandit.errors import InputError
from offbandit.logs.columns import require_column
from offbandit.logs.log import Log
from offbandit.logs.rules import Rule
from offbandit.policies.base import (
    ActionColumn,
    Constant,
    Logged,
    Policy,
    ProbabilityColumn,
    ProbabilityColumns,
    SqlRule,
    Uniform,
    require_columns,
)
from offbandit.policies.contexts import Contexts
from offbandit.policies.objects import causal_library, is_unfitted, resolve_object

SPEC_FORMS = (
    "logged, uniform, constant:ACTION, column:COL, probability:COL, columns:PREFIX, sql:EXPR, table:FILE, "
    "greedy:SCORE, softmax:SCORE, python:MODULE:OBJECT, pickle:FILE, or a file written by learn"
)
_PICKLES = (".pkl", ".pickle", ".joblib")
_ONLY_LOGGED = (
    "gives only the probability of an action that was already logged, so predict cannot draw a new one from it. "
    "Give every action's probability with columns:PREFIX, or the action with column:COL."
)

FitPolicy = Callable[[Any, Log], Policy]  # what the caller does with an unfitted scikit-learn estimator


def parse_policies(specs: Any, log: Log, fit: FitPolicy) -> dict[str, Policy]:
    """Policies by name, from one spec or object, a list of them, or a dict from names to them."""
    policies: dict[str, Policy] = {}
    for name, spec in (pair for named in named_specs(specs) for pair in _expanded(*named, log)):
        policy = parse_policy(spec, name, log, fit)
        if policies.setdefault(name, policy) != policy or (name == "logged" and policy != Logged()):
            raise InputError(f"Two policies are named {name!r}. Name each, as in NAME=SPEC.")
    return policies


def _expanded(name: str, spec: Any, log: Log) -> list[tuple[str, Any]]:
    """`column:m*` stands for a policy for each matching column, which is named after that column."""
    kind, _, pattern = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    columns = log.roles.matches(pattern, log.columns) if kind in ("column", "probability") else []
    prefix = kind if name == f"{kind}:{pattern}" else name
    return [(f"{prefix}:{column}", f"{kind}:{column}") for column in columns] or [(name, spec)]


def named_specs(specs: Any) -> list[tuple[str, Any]]:
    """Each spec with its name: a dict's key, the NAME in NAME=SPEC, or else one made from the spec."""
    if isinstance(specs, Mapping):
        return [(str(name), spec) for name, spec in specs.items()]
    pairs: list[tuple[str, Any]] = []
    for spec in specs if isinstance(specs, list | tuple) else [] if specs is None else [specs]:
        if isinstance(spec, str | Path):
            name, equals, rest = str(spec).partition("=")
            has_name = equals and name and ":" not in name and not Path(spec).is_file()
            pairs.append((name, rest) if has_name else (str(spec), spec))
        elif isinstance(spec, Number | list | tuple):
            raise InputError(
                f"A list of policies holds {spec!r:.40}, which is not a policy. To give each row's action or "
                "probabilities, make the list a numpy array."
            )
        else:
            name = _default_name(spec)
            pairs.append((f"{name} {len(pairs) + 1}" if name in dict(pairs) else name, spec))
    return pairs


def is_array(value: Any) -> bool:
    """Whether it is an array, Series or frame, of any library that numpy can read."""
    return hasattr(type(value), "__array__") and hasattr(value, "__len__") and not isinstance(value, str)


def parse_scoring(spec: str) -> Any:
    """The scorer and its rule that greedy:… or softmax:… stands for; None for any other text."""
    if not spec.startswith(("greedy:", "softmax:")):
        return None
    from offbandit.policies.scoring import Scoring

    return Scoring.parse(spec)


def _is_scoring(spec: Any) -> bool:
    """Whether it came from `greedy` or `softmax`. Their module is imported only where it is used."""
    return hasattr(spec, "scorer") and hasattr(spec, "on")


def _default_name(spec: Any) -> str:
    if _is_scoring(spec):
        return str(spec)
    if is_array(spec):
        name = getattr(spec, "name", None)
        return name if isinstance(name, str) and name else "array"
    return str(getattr(spec, "__name__", type(spec).__name__))


def parse_policy(spec: Any, name: str, log: Log | Contexts, fit: FitPolicy | None = None) -> Policy:
    """The policy for one spec, array or object. `fit` is called for a scikit-learn estimator that is not fitted."""
    if isinstance(spec := resolve_object(spec), str | Path):
        spec = parse_scoring(str(spec)) or str(spec)
    if isinstance(spec, str):
        return _from_text(spec, log)
    if _is_scoring(spec):
        return _checked(spec.on(log.roles, log.columns, log.catalogue), name, log)
    if isinstance(spec, Policy):
        return _checked(spec, name, log)
    if is_array(spec) or isinstance(spec, list | tuple):
        from offbandit.policies.arrays import array_policy

        return array_policy(spec, name, log)
    if causal_library(spec):
        from offbandit.policies.effects import causal_policy

        return causal_policy(spec, name, log)
    if is_unfitted(spec):
        if not (fit and isinstance(log, Log)):
            raise InputError(f"Policy {name} is not fitted, and there is no reward to fit it on. Give it to learn.")
        return fit(spec, log)
    from offbandit.policies.user_policies import ClassifierPolicy, FunctionPolicy

    if hasattr(spec, "predict"):
        return ClassifierPolicy.on(spec, name, log)
    if callable(spec):
        return FunctionPolicy.on(spec, name, log)
    raise InputError(f"Policy {name} is a {type(spec).__name__}. Give a spec, array, function or scikit-learn model.")


def _from_text(spec: str, log: Log | Contexts) -> Policy:
    roles, columns = log.roles, log.columns
    match spec.partition(":"):
        case "logged", "", "":
            if isinstance(log, Contexts):
                raise InputError(f"Policy logged {_ONLY_LOGGED}")
            if not log.design.has_logging_policy:
                raise InputError("A table of all actions' rewards has no logging policy. Compare with another.")
            if (prefix := roles.logging_prefix) is None:
                return Logged()
            return Logged(tuple(roles.labelled_columns(prefix, columns, "`logging`").values()))
        case "uniform", "", "":
            return Uniform()
        case "constant", _, label if label:
            return Constant(label)
        case "probability", _, column if column:
            if isinstance(log, Contexts):
                raise InputError(f"Policy {spec} {_ONLY_LOGGED}")
            return ProbabilityColumn(require_column(column, columns, "probability:"))
        case "columns", _, prefix if prefix:
            return ProbabilityColumns(prefix, roles.labelled_columns(prefix, columns, f"Policy {spec}"))
        case "table", _, path if path:
            from offbandit.policies.joined import JoinedTable

            return JoinedTable.load(path, log)
        case "column", _, column if column:
            policy: Policy = ActionColumn(require_column(column, columns, "column:"))
        case "sql", _, text if text:
            policy = SqlRule(Rule.parse(text, columns, spec))
        case _:
            policy = _from_file(spec)
    return _checked(policy, spec, log)


def _checked(policy: Policy, name: str, log: Log | Contexts) -> Policy:
    """The policy, once it is known to read only columns that exist and that precede the action."""
    require_columns(policy.columns, log.columns, name)
    log.roles.refuse_outcomes(policy.columns, log.columns, f"Policy {name}")
    return policy


def _from_file(path: str) -> Policy:
    if path.lower().endswith(_PICKLES):
        raise InputError(f"Loading {path} runs the code inside it. If you trust the file, write pickle:{path}")
    if not os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113 - pathlib raises on a name that is too long
        raise InputError(f"{path!r} is neither a policy spec nor a file. Use {SPEC_FORMS}.")
    from offbandit.policies.trained import read_policy

    return read_policy(path)
