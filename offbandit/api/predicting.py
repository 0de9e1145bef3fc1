"""`predict`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, Unpack, overload

import polars as pl

from offbandit.api.arguments import FilePath, LogLike, PolicyLike, public
from offbandit.api.keywords import ReadingKeywords
from offbandit.api.learning import Fit
from offbandit.learning.predictions import write_predictions
from offbandit.logs.output import reserve_output
from offbandit.policies.contexts import Contexts
from offbandit.policies.predictor import Predictor
from offbandit.policies.specs import named_specs, parse_policy
from offbandit.policies.trained import TrainedPolicy
from offbandit.reports.result import Result


class PredictKeywords(ReadingKeywords, total=False):
    """The options of `predict`, which its docstring describes."""

    epsilon: float
    id: str | None
    features: str | Iterable[str] | None
    actions: str | Iterable[str | float] | None
    available: str | None
    items: LogLike | None
    action_id: str | None
    cost: str | None
    reward_value: float | str | None
    action_cost: str | Mapping[Any, float] | None
    seed: int | None
    scores: bool
    allow_unseen: bool


Playable: TypeAlias = PolicyLike | Fit


@overload
def predict(
    policy: Playable, table: LogLike, output: None = None, **options: Unpack[PredictKeywords]
) -> pl.DataFrame: ...
@overload
def predict(policy: Playable, table: LogLike, output: FilePath, **options: Unpack[PredictKeywords]) -> Result: ...
@public
def predict(
    policy: Playable, table: LogLike, output: FilePath | None = None, **options: Unpack[PredictKeywords]
) -> pl.DataFrame | Result:
    """Play a policy on each row of a table, in order.

    Parameters
    ----------
    policy
        What `learn` gave, or any one policy that `evaluate` takes, except "logged" and "probability:COL". A stochastic
        one is drawn from.
    table
        Anything that `read_log` takes. It needs only the columns that the policy reads.
    output
        A .csv, .tsv, .jsonl or .parquet file to stream the rows to.
    epsilon
        The share of rows on which to play a uniformly drawn action, so that the next log can be evaluated too.
    id
        A column to copy to the output.
    features
        The columns to hand to a function, or to a model that was fitted on an array.
    actions
        Every action that may be played. "uniform" and `epsilon` need it unless the policy, `available` or `items`
        says which there are.
    available
        The column that lists the actions on offer. For a learned policy, by default the one used in learning.
    items, action_id
        For a scorer: the table of the actions' features, and what names an action. With no list of candidates, it
        chooses among all the items.
    cost, reward_value, action_cost
        For an EconML or causalml model of effects, as they were given to `evaluate`. The table needs no `cost` column.
    seed
        Repeats earlier draws. By default they are fresh.
    scores
        Also write each action's estimated gain, for a learned policy that holds those.
    allow_unseen
        Go on though the table holds far more unseen or missing values than training did.
    **options
        How a text file is written, as in `read_log`.

    Returns
    -------
    polars.DataFrame or Result
        An `action` and its `propensity` for each row. With `output`, a `Result` that counts the actions.

    Examples
    --------
    >>> import offbandit as ob
    >>> fit = ob.learn("example:newsletter", "table", features="device", objective="ips")
    >>> played = ob.predict(fit, "example:newsletter", id="id")
    >>> played.columns, played.height
    (['id', 'action', 'propensity'], 30000)
    >>> ob.predict("uniform", "example:newsletter", actions=["tips", "digest"])["propensity"].unique().to_list()
    [0.5]
    """
    if output is not None:
        reserve_output(output, "`output`")
    [(name, spec)] = named_specs([policy.policy if isinstance(policy, Fit) else policy])
    contexts, rest = Contexts.among(table, options)
    played = parse_policy(spec, name, contexts)
    if isinstance(played, TrainedPolicy):
        predictor = played.predictor(contexts, **rest)
    else:
        predictor = Predictor.on(played, name, contexts, **rest)
    if output is None:
        return predictor.collect()
    return Result(write_predictions(predictor, output), predictor.seed, predictor.contexts.source)
