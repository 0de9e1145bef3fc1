"""Vowpal Wabbit's text format: `label [tag]|namespace features |...`."""

import re
from collections import Counter

import polars as pl

from offbandit.logs.actions import MOST_ACTIONS
from offbandit.logs.sources.text.chunks import TextFile
from offbandit.logs.sources.text.marks import lines_of
from offbandit.logs.sources.vw.events import UNLABELLED, Events, named, refuse

_THROUGH_LAST_EMPTY_LINE = re.compile(rb"(?s).*\n[ \t\r]*+\n")
_WORD = r"[^ \t]+"


class BlocksFile(TextFile):
    def cut(self, before: bytes, data: bytes) -> int:
        found = _THROUGH_LAST_EMPTY_LINE.match(before + data)
        return max(found.end() - len(before), 0) if found else 0


def parse_cb(text: TextFile, data: bytes) -> Events:
    lines = _lines(data, blocks=False)
    words = _label_words(lines)
    action = pl.col("action").cast(pl.Int64, strict=False)
    refuse(
        words,
        ~(action.is_between(1, MOST_ACTIONS).fill_null(False)),
        f"names the action {{}}, but --cb counts actions from 1 to at most {MOST_ACTIONS:,}. "
        "If an event takes several lines, give --input-format vw-adf.",
        "action",
    )
    words = words.with_columns(action)
    offers = words.group_by("event").agg(available=pl.col("action").unique(maintain_order=True), words=pl.len())
    offers = offers.filter(pl.col("words") > 1).drop("words")
    rows = _observations(words).join(offers, on="event", how="left", maintain_order="left")
    return _events(_with_tags(rows, lines), lines, lines)


def parse_cats(text: TextFile, data: bytes) -> Events:
    lines = _lines(data, blocks=False)
    marked = pl.col("head").str.contains(r"^\s*(ca(\s|$)|$)")
    refuse(lines, ~marked, "has a label that does not start with ca. It must read: ca action:cost:density | features")
    # Whatever follows the label, such as a pdf, describes a prediction.
    labels = lines.with_columns(pl.col("head").str.extract(r"^\s*ca\s+(\S*:\S*)"))
    rows = _observations(_label_words(labels))
    refuse(rows, _is_no_number("action"), "has the action {}, which is not a number.", "action")
    return _events(_with_tags(rows.cast({"action": pl.Float64}), lines), lines, lines)


def parse_adf(text: TextFile, data: bytes) -> Events:
    lines = _lines(data, blocks=True).with_columns(shared=pl.col("head").str.contains(r"^\s*shared(\s|$)"))
    late = pl.col("shared") & (pl.col("event") == pl.col("event").shift())
    refuse(lines, late, "is a shared line inside an event. Put an empty line between events.")
    labelled = pl.col("shared") & pl.col("head").str.contains(":")
    refuse(lines, labelled, "has a label on the shared line. Put it on the chosen action's line.")
    offers = lines.filter(~pl.col("shared"))
    rows = _observations(_label_words(offers)).drop("action")
    offers = offers.join(rows, on="event", how="semi", maintain_order="left").rename({"body": "text"})
    offers = named(offers, text.dialect.action_id, features)
    rows = rows.join(offers.select("line", action="label"), on="line", maintain_order="left")
    rows = rows.join(offers.group_by("event").agg(available="label"), on="event", maintain_order="left")
    return _events(rows, lines.filter("shared"), lines)


def features(bodies: pl.Series) -> pl.DataFrame:
    """Of the text after each line's first bar: `name` is 1, `name:2.5` a number, and `name=value` a category."""
    spaces = bodies.str.split("|").to_frame("text").with_row_index("row").explode("text")
    title = pl.col("text").str.extract(r"^[^ \t]+", 0).str.splitn(":", 2)
    words = spaces.select(
        "row",
        space=(title.struct[0] + ".").replace(".", "").fill_null(""),
        scale=title.struct[1].cast(pl.Float64, strict=False).fill_null(1.0),
        word=pl.col("text").str.replace(r"^[^ \t]+", "").str.extract_all(_WORD),
    )
    words = words.with_row_index("group").explode("word").drop_nulls("word")
    parts = pl.col("word").str.splitn(":", 2)
    words = words.with_columns(key=parts.struct[0], value=parts.struct[1])
    key, value, pair = pl.col("key"), pl.col("value"), pl.col("key").str.splitn("=", 2)
    if (words["key"] == "").any():  # :0.5 is known by its place
        place = pl.format("[{}]", (key == "").cum_sum().over("group") - 1)
        words = words.with_columns(key=pl.when(key == "").then(place).otherwise(key))
    is_category = value.is_null() & key.str.contains("^[^=]+=")
    number = value.fill_null("1").cast(pl.Float64, strict=False) * pl.col("scale")
    return words.select(
        "row",
        name=pl.col("space") + pl.when(is_category).then(pair.struct[0]).otherwise(key),
        number=pl.when(~is_category).then(number),
        text=pl.when(is_category).then(pair.struct[1]).when(number.is_null()).then(value),
    )


def _lines(data: bytes, blocks: bool) -> pl.DataFrame:
    """The lines that are not empty: line, event, head (the label's words), tag and body."""
    text = pl.col("text")
    lines = lines_of(data).str.strip_chars_end(" \t\r\n").to_frame("text").with_row_index("line")
    lines = lines.with_columns(event=(text == "").cum_sum() if blocks else "line").filter(text != "")
    halves = text.str.splitn("|", 2)
    lines = lines.select("line", "event", head=halves.struct[0], body=halves.struct[1])
    refuse(lines, pl.col("body").is_null(), "has no | between the label and the features. It may be cut short.")
    lines = lines.with_columns(tag=pl.col("head").str.extract(_WORD + "$", 0))
    refuse(
        lines,
        pl.col("tag").str.contains("^(shared|[-+.0-9eE]+:[^:]*:[^:]*)$"),
        "lacks a space before the |, so Vowpal Wabbit takes {} for a tag and not a label. Add the space.",
        "tag",
    )
    quoted = r"(^|[ \t])'[^ \t]*"
    tag = pl.coalesce("tag", pl.col("head").str.extract(quoted, 0)).str.strip_chars(" \t").str.strip_prefix("'")
    return lines.with_columns(
        tag=tag.replace("", None), head=pl.col("head").str.replace(_WORD + "$", "").str.replace(quoted, "")
    )


def _label_words(lines: pl.DataFrame) -> pl.DataFrame:
    """Each `action`, `action:cost` or `action:cost:probability`."""
    words = lines.select("line", "event", word=pl.col("head").str.extract_all(_WORD)).explode("word").drop_nulls("word")
    parts = pl.col("word").str.splitn(":", 3)
    words = words.with_columns(action=parts.struct[0], cost=parts.struct[1], propensity=parts.struct[2])
    wrong = _is_no_number("cost") | _is_no_number("propensity")
    refuse(words, wrong, "has the label {}, which does not read action:cost:probability.", "word")
    return words.drop("word").cast({"cost": pl.Float64, "propensity": pl.Float64})


def _is_no_number(column: str) -> pl.Expr:
    return pl.col(column).is_not_null() & pl.col(column).cast(pl.Float64, strict=False).is_null()


def _observations(words: pl.DataFrame) -> pl.DataFrame:
    labels, repeated = words.drop_nulls("propensity"), pl.col("event") == pl.col("event").shift()
    if labels.select(repeated.any()).item():  # beside the chosen action, others may be listed with probability 0
        taken = pl.col("propensity") != 0
        labels = labels.filter(taken | ~taken.any().over("event"))
    message = "gives its event a second label. Only one action is taken; is an empty line missing, or --input-format?"
    refuse(labels, repeated, message)
    return labels


def _with_tags(rows: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    return rows.join(lines.select("line", "tag"), on="line", maintain_order="left")


def _events(rows: pl.DataFrame, contexts: pl.DataFrame, lines: pl.DataFrame) -> Events:
    bodies = rows.join(contexts.select("event", "body"), on="event", how="left", maintain_order="left")["body"]
    unlabelled = lines["event"].n_unique() - rows.height
    return Events(rows.drop("event"), features(bodies), +Counter({UNLABELLED: unlabelled}))
