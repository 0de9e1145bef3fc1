"""What a parser makes of a chunk of any Vowpal Wabbit log, and how the actions on offer get their names."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from offbandit.logs.sources.text.chunks import LineError

UNLABELLED = "without a label"


class Events(NamedTuple):
    # line, action, cost and propensity; and any of available, weight, time, id and tag
    rows: pl.DataFrame
    # row, name, and a number or a text; in order of row
    features: pl.DataFrame
    skipped: Counter[str]


def refuse(frame: pl.DataFrame, wrong: pl.Expr, message: str, shown: str = "line") -> None:
    """Stop at the first wrong row. Its value in the column `shown` takes the place of {} in the message."""
    if (first := frame.select(wrong.arg_true().first()).item()) is not None:
        raise LineError(frame["line"][first], message.replace("{}", repr(frame[shown][first]).removesuffix(".0")[:60]))


def named(offers: pl.DataFrame, action_id: str | None, features: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """Add a `label` to each offer (event, line, text, tag). Order changes between events, so a place is no name."""
    place = (pl.int_range(pl.len()).over("event") + 1).cast(pl.String)
    if action_id == "position":
        return offers.with_columns(label=place)
    offers = offers.with_columns(label=pl.lit(None, pl.String) if action_id else pl.col("tag"))
    if len(texts := offers.filter(pl.col("label").is_null())["text"].unique()):
        names = _names(features(texts), action_id)
        described = pl.col("text").replace_strict(texts.gather(names["row"]), names["label"], default=None)
        offers = offers.with_columns(label=pl.coalesce("label", described.cast(pl.String)))
        if action_id:
            message = f"offers an action without the feature {action_id!r}. Check --action-id, such as namespace.name."
            refuse(offers, pl.col("label").is_null(), message)
        offers = offers.with_columns(label=pl.coalesce("label", place))
    if offers.select("event", "label").n_unique() == offers.height:
        return offers
    # Each twin has a probability of its own, so each must be an action of its own.
    twin = pl.int_range(pl.len()).over("event", "label") + 1
    return offers.with_columns(label=pl.when(twin > 1).then(pl.format("{} #{}", "label", twin)).otherwise("label"))


def value_text() -> pl.Expr:
    return pl.coalesce("text", pl.col("number").cast(pl.String).str.strip_suffix(".0"))


def _names(features: pl.DataFrame, action_id: str | None) -> pl.DataFrame:
    if action_id:
        words = features.filter(pl.col("name") == action_id).select("row", label=value_text())
    else:
        sign = pl.when(pl.col("text").is_null()).then(pl.lit(":")).otherwise(pl.lit("="))
        word = pl.when(pl.col("number") == 1).then("name").otherwise(pl.concat_str("name", sign, value_text()))
        words = features.filter(pl.col("number").ne_missing(0)).select("row", label=word)
    return words.drop_nulls().group_by("row").agg(pl.col("label").sort().str.join(" "))
