"""What the public functions take: the types of their arguments, and the steps that all of them start with.

Other libraries' objects are described by protocols, so that naming a type imports nothing.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import wraps
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, TypeVar, get_args

import polars as pl

from offbandit.errors import InputError
from offbandit.estimators import EstimatorSpec
from offbandit.logs.columns import find_column
from offbandit.logs.log import Log
from offbandit.logs.output import tracking_files
from offbandit.logs.reading import open_log
from offbandit.options import require_known
from offbandit.policies.specs import parse_scoring

if TYPE_CHECKING:  # a command that evaluates nothing need not wait for this import
    from offbandit.evaluation.gates import Gate

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Item = TypeVar("Item")


class SupportsArray(Protocol):
    """A numpy array, or a Series or frame of polars or pandas."""

    def __array__(self) -> object: ...


class SupportsArrowStream(Protocol):
    """A polars, pandas or Arrow frame."""

    def __arrow_c_stream__(self) -> object: ...


class SupportsCollect(Protocol):
    """A polars `LazyFrame`."""

    def collect(self) -> object: ...


class SupportsFit(Protocol):
    """A model with scikit-learn's interface, fitted or not."""

    @property
    def fit(self) -> Callable[..., object]: ...


class SupportsPredict(Protocol):
    """A fitted model, or a policy from `learn` or `load_policy`."""

    @property
    def predict(self) -> Callable[..., object]: ...


class SupportsChoose(Protocol):
    """A policy of this package's own, or your own online algorithm."""

    @property
    def choose(self) -> Callable[..., object]: ...


class SupportsLog(Protocol):
    """What `greedy` or `softmax` gives."""

    @property
    def on(self) -> Callable[..., object]: ...


class SupportsSubmit(Protocol):
    """A Dask client."""

    @property
    def submit(self) -> Callable[..., object]: ...


FilePath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str] | None
Period: TypeAlias = int | str | timedelta | None  # a number of rounds, or a duration
Scheduler: TypeAlias = str | SupportsSubmit | None

# The values of a dict are arrays, but `bandit_feedback` also holds numbers and None.
LogLike: TypeAlias = Log | FilePath | Sequence[FilePath] | SupportsArrowStream | SupportsCollect | Mapping[str, object]

PolicyLike: TypeAlias = (
    FilePath
    | SupportsArray
    | SupportsFit
    | SupportsPredict
    | SupportsChoose
    | SupportsLog
    | Callable[[pl.DataFrame], object]
)
Policies: TypeAlias = PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike] | None

ModelLike: TypeAlias = str | SupportsFit | SupportsArray

EstimatorsLike: TypeAlias = EstimatorSpec | Sequence[EstimatorSpec] | None

Classes: TypeAlias = str | SupportsFit | Sequence[str | SupportsFit] | None

AlgorithmLike: TypeAlias = str | Callable[..., SupportsChoose] | SupportsChoose | SupportsFit
Algorithms: TypeAlias = AlgorithmLike | Sequence[AlgorithmLike] | Mapping[str, AlgorithmLike] | None


def public(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make a function refuse unknown keywords before any work, and never write over a file that it reads."""
    known = keywords_of(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        require_known(keywords, known, function.__name__)
        with tracking_files():
            return function(*arguments, **keywords)

    return call


def as_log(data: Any, scheduler: Any = None, **options: Any) -> Log:
    """The log that a call is about. A logging policy that is given as text is parsed here, above the layer of logs."""
    return open_log(data, scheduler, parse_scoring, **options)


def like(log: Log, data: Any, options: Mapping[str, Any]) -> Log | None:
    """A second log, which is read as the first was. One that is already a `Log` keeps its own roles."""
    if data is None:
        return None
    return as_log(data) if isinstance(data, Log) else as_log(data, **log.given.stated() | stated(options))


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not left empty."""
    return {name: value for name, value in options.items() if value is not None and not _is_empty_list(value)}


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, tuple | list) and not value


def with_metrics(log: Log, metrics: Sequence[str], gates: Sequence["Gate"]) -> Log:
    """With these metrics, and those that rules are about. One that may not rise is taken to be better when lower."""
    guarded = [gate for gate in gates if gate.metric and not find_column(gate.metric, log.own_metrics)]
    further = [*metrics, *(f"{gate.metric}:min" if gate.at_most else gate.metric for gate in guarded)]
    return as_log(log, metrics=[*log.roles.metrics, *further]) if further else log


def keywords_of(function: Callable[..., object]) -> list[str]:
    """The names of a function's parameters, with the keys of its `**keywords: Unpack[...]`."""
    names: list[str] = []
    for name, parameter in signature(function).parameters.items():
        is_unpacked = parameter.kind is Parameter.VAR_KEYWORD
        names += get_args(parameter.annotation)[0].__annotations__ if is_unpacked else [name]
    return names


def several(*given: Any) -> list[Any]:
    """All the items of options that each take None, one value or a list. An array is one value.

    >>> several("dr", None, ["ips", "snips"])
    ['dr', 'ips', 'snips']
    """
    lists = (value if isinstance(value, list | tuple) else [value] for value in given if value is not None)
    return [item for items in lists for item in items]


def either(**spellings: Item | None) -> Item | None:
    """The value of an option that has two names, such as `policies` and `policy`."""
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} are two names for one option. Give only one of them.")
    return spellings[given[0]] if given else None
