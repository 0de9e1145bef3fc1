"""`predict`."""

import os
from typing import TypeAlias, Unpack, overload

import polars as pl

from offbandit.api.arguments import FilePath, LogLike, public
from offbandit.api.keywords import ReadingKeywords
from offbandit.api.learning import Fit
from offbandit.errors import InputError
from offbandit.learning.predictions import write_predictions
from offbandit.logs.output import reserve_output
from offbandit.policies.trained import Predictor, TrainedPolicy, read_policy
from offbandit.reports.result import Result


class PredictKeywords(ReadingKeywords, total=False):
    """The options of `predict`, which its docstring describes."""

    epsilon: float
    id: str | None
    available: str | None
    items: LogLike | None
    action_id: str | None
    seed: int | None
    allow_unseen: bool


Playable: TypeAlias = FilePath | TrainedPolicy | Fit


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
    """Play a learned policy on each row of a table, in order.

    Parameters
    ----------
    policy
        A policy file, or what `learn` or `load_policy` gave.
    table
        Anything that `read_log` takes. It needs only the columns that the policy reads.
    output
        A .csv, .tsv, .jsonl or .parquet file to stream the rows to.
    epsilon
        The share of rows on which to play a uniformly drawn action, so that the next log can be evaluated too.
    id
        A column to copy to the output.
    available
        The column that lists the actions on offer. By default, the one used in learning.
    items, action_id
        For a scorer: the table of the actions' features, and what names an action. With no list of candidates, it
        chooses among all the items.
    seed
        Repeats earlier draws. By default they are fresh.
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
    """
    if output is not None:
        reserve_output(output, "`output`")
    policy = read_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    if not isinstance(policy := policy.policy if isinstance(policy, Fit) else policy, TrainedPolicy):
        raise InputError(f"predict needs a policy from learn, or its file, and got a {type(policy).__name__}.")
    if output is None:
        return policy.predict(table, **options)
    acting = Predictor.on(policy, table, **options)
    return Result(write_predictions(acting, output), acting.seed, acting.source)
