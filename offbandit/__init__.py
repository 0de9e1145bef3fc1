"""Evaluate, learn and replay policies on logged contextual-bandit data."""

from importlib import import_module
from typing import TYPE_CHECKING

from offbandit.errors import InputError
from offbandit.version import __version__

if TYPE_CHECKING:
    from offbandit.api.evaluating import evaluate
    from offbandit.api.learning import learn, load_policy
    from offbandit.api.live import algorithm, load_algorithm
    from offbandit.api.logs import check, convert, read_log
    from offbandit.api.predicting import predict
    from offbandit.api.replaying import replay
    from offbandit.api.scoring import greedy, softmax
    from offbandit.api.simulating import simulate
    from offbandit.logs.log import Log
    from offbandit.reports.result import Result

__all__ = [
    "InputError",
    "Log",
    "Result",
    "__version__",
    "algorithm",
    "check",
    "convert",
    "evaluate",
    "greedy",
    "learn",
    "load_algorithm",
    "load_policy",
    "predict",
    "read_log",
    "replay",
    "simulate",
    "softmax",
]

# Each name is imported on first use, so that a command loads only the libraries that it needs.
_HOMES = {
    "Log": "logs.log",
    "Result": "reports.result",
    "algorithm": "api.live",
    "check": "api.logs",
    "convert": "api.logs",
    "evaluate": "api.evaluating",
    "greedy": "api.scoring",
    "learn": "api.learning",
    "load_algorithm": "api.live",
    "load_policy": "api.learning",
    "predict": "api.predicting",
    "read_log": "api.logs",
    "replay": "api.replaying",
    "simulate": "api.simulating",
    "softmax": "api.scoring",
}


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'offbandit' has no attribute {name!r}")
        return getattr(import_module(f"offbandit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
