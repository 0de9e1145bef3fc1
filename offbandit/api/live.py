"""`algorithm` and `load_algorithm`: an online algorithm that serves real decisions."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import polars as pl

from offbandit.api.arguments import AlgorithmLike, FilePath, LogLike, Policies, as_log, like, public
from offbandit.api.keywords import RoleKeywords
from offbandit.errors import InputError
from offbandit.logs.log import Log
from offbandit.logs.reading import source_of
from offbandit.logs.sources.base import ColumnUses
from offbandit.logs.sources.dialect import Dialect
from offbandit.online.algorithms import parse_algorithms
from offbandit.online.live import LiveAlgorithm
from offbandit.online.problem import BanditProblem, prepare_policies
from offbandit.online.runs import MAX_ROUNDS, check_count
from offbandit.online.sweeps import name_of

_ACTION, _REWARD = "__offbandit_action__", "__offbandit_reward__"
_LINE_ROWS = 10_000  # a range is cut into cells by the length of its log, which makes 10 of them here


@public
def algorithm(
    spec: AlgorithmLike,
    log: LogLike | None = None,
    *,
    contexts: LogLike | None = None,
    warm_start: LogLike | None = None,
    policies: Policies = None,
    horizon: int = 100_000,
    seed: int = 0,
    **roles: Unpack[RoleKeywords],
) -> LiveAlgorithm:
    """Make an online algorithm that runs live, by the same code as in `replay` and `simulate`.

    Parameters
    ----------
    spec
        One algorithm, as in `replay`.
    log
        Gives the actions, the range of the reward and the features' scales. Nothing is learned from its rewards. By
        default it is the warm start. With neither, give `actions`, and `reward_range` unless that is (0, 1).
    contexts
        With no log: a table of typical contexts, for an algorithm that reads features. By default every column is one.
    warm_start
        A log to learn from first.
    policies
        As in `replay`.
    horizon
        The rounds to tune to, for the algorithms that need to know. It may run for longer.
    seed
        Of its random choices. Give each copy that serves at the same time its own.
    **roles
        As in `read_log`.

    Returns
    -------
    LiveAlgorithm
        It has `choose(context)`, `update(context, action, reward, propensity)` and `save(path)`.

    Examples
    --------
    >>> import offbandit as ob
    >>> live = ob.algorithm("epsilon-greedy:epsilon=0.5", actions=["A", "B"])
    >>> live.update({}, "A", 0)
    >>> live.update({}, "B", 1)
    >>> live.choose({})
    LiveChoice(action='B', propensity=0.75)
    """
    check_count(horizon, "`horizon`", MAX_ROUNDS)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"`seed` is {seed!r}. It must be a whole number of at least 0.")
    data, seed = warm_start if log is None else log, int(seed)
    if data is not None and contexts is not None:
        raise InputError("The log already has contexts. Leave out contexts=.")
    described = _without_log(contexts, dict(roles)) if data is None else as_log(data, **roles)
    if described.roles.click_model:
        raise InputError("These algorithms choose one action, and not a page. Use learn.")
    problem = BanditProblem.of(described, prepare_policies(policies, described, seed, False)[0], None, seed)
    try:
        found = parse_algorithms(spec, problem)
    except InputError as error:
        if data is None and contexts is None and "`features`" in str(error):
            raise InputError(f"{name_of(spec)} needs the context. Give a log, or typical ones as contexts=.") from None
        raise
    if len(found) != 1:
        raise InputError(f"That stands for {len(found)} algorithms. Give one, or compare them with replay.")
    live = LiveAlgorithm(found.popitem()[1], problem, horizon, seed)
    live.learn_from(described if log is None and warm_start is not None else like(described, warm_start, roles))
    return live


@public
def load_algorithm(path: FilePath, spec: AlgorithmLike | None = None) -> LiveAlgorithm:
    """Resume an algorithm that `replay` or its own `save` wrote. It goes on as if it had never stopped.

    Parameters
    ----------
    path
        The file. It holds only data, and opening it runs no code.
    spec
        For an algorithm over your own model: the spec or the model that it was made with.

    Returns
    -------
    LiveAlgorithm
        As from `algorithm`.

    Examples
    --------
    >>> import tempfile, offbandit as ob
    >>> live = ob.algorithm("epsilon-greedy", warm_start="example:newsletter")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     live.save(f"{folder}/mail.algorithm")
    ...     resumed = ob.load_algorithm(f"{folder}/mail.algorithm")
    >>> resumed.choose() == live.choose()
    True
    """
    return LiveAlgorithm.load(path, spec)


def _without_log(contexts: LogLike | None, options: dict[str, Any]) -> Log:
    """A log of these contexts that only describes the problem. Its rewards are all the lowest."""
    dialect, roles = Dialect.among(options)
    columns = "action", "reward", "cost", "propensity", *(("features", "available") if contexts is None else ())
    if named := [role for role in columns if roles.get(role) is not None]:
        raise InputError(f"`{named[0]}` names a column of a log, and there is none. Give a `log`, or leave it out.")
    line, actions = roles.get("action_range"), roles.get("actions")
    labels = list(actions) if isinstance(actions, Sequence) and not isinstance(actions, str) else []
    if not (line or labels) or any(label is None or np.ndim(label) for label in labels):
        raise InputError("Give a `log` like those to come; or `actions` as a list of labels, or `action_range`.")
    frame = pl.DataFrame({_ACTION: [0]})
    if contexts is not None:
        source = source_of(contexts, dialect)
        parts = [part for part, _ in source.load(source.columns, ColumnUses([])).frames(source.columns)]
        if not sum(map(len, parts)):
            raise InputError("The table of contexts has no rows. Give some typical ones.")
        frame, roles = pl.concat(parts), {"features": list(source.columns)} | roles
    reward_range = roles.pop("reward_range", None) or (0.0, 1.0)
    low = _ends(reward_range, "reward_range")[0]
    shown = pl.Series(np.linspace(*_ends(line, "action_range"), _LINE_ROWS) if line else labels, strict=False)
    rows = np.arange(max(frame.height, len(shown)))
    frame = frame[rows % frame.height].with_columns(shown[rows % len(shown)].alias(_ACTION), pl.lit(low).alias(_REWARD))
    fixed = {"action": _ACTION, "reward": _REWARD, "propensity": "uniform", "reward_range": reward_range}
    return as_log(frame, **roles | fixed)


def _ends(given: Any, option: str) -> tuple[float, float]:
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        raise InputError(f"`{option}` is {given!r}. Give two numbers, as (LO, HI).") from None
    return low, high
