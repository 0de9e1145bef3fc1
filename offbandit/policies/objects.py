"""The user's own Python objects, named by python:MODULE:OBJECT or pickle:FILE."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from offbandit.errors import InputError, users_code
from offbandit.logs.output import reading


def package_among(model: Any, *names: str) -> str:
    """Which of these packages has the model's class, or a base of it; else empty."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((name for name in names if name in packages), "")


def causal_library(model: Any) -> str:
    """The package of an EconML or causalml model; else empty. scikit-learn cannot tell whether those are fitted."""
    return package_among(model, "econml", "causalml")


def is_unfitted(model: Any) -> bool:
    """Whether it is a scikit-learn estimator that has yet to be fitted."""
    if not hasattr(model, "__sklearn_tags__") or isinstance(model, type) or causal_library(model):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        return True
    return False


def names_object(spec: Any) -> bool:
    """Whether it is the spec of a Python object."""
    return isinstance(spec, str) and spec.startswith(("python:", "pickle:"))


def resolve_object(spec: Any) -> Any:
    """The object that a spec names, or else the spec."""
    return load_object(spec) if names_object(spec) else spec


def load_object(spec: str) -> Any:
    """The object behind python:MODULE:OBJECT or pickle:FILE. Both run the user's code, so both are spelled out."""
    kind, _, target = spec.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with users_code(f"Loading {spec}"):
        if kind == "pickle":
            import joblib

            reading([target])
            return joblib.load(target)
        module, _, name = target.rpartition(":")
        if not (module and name):
            raise InputError(f"{spec} must have the form python:MODULE:OBJECT.")
        if module.endswith(".py"):
            sys.path.append(str(Path(module).resolve().parent))
            module = Path(module).stem
        return reduce(getattr, name.split("."), importlib.import_module(module))
