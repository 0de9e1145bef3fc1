"""The features of Vowpal Wabbit's text lines: `name` is 1, `name:2.5` a number, and `name=value` a category."""

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Ints, distinct
from offbandit.logs.actions import labelled
from offbandit.logs.sources.vw.events import Features


def features(bodies: pl.Series) -> Features:
    """Of the text after each line's first bar. Names repeat, so they are worked out once for each distinct key."""
    spaces, row = _split(bodies.fill_null("").str.replace_all("\t", " ", literal=True), "|")
    words, space = _split(spaces, " ")
    is_title = np.diff(space, prepend=-1) > 0
    title, scale = _halves(words.filter(is_title), ":")
    kept = np.flatnonzero(~is_title & (words != "").to_numpy())
    (key, value), space = _halves(words[kept], ":"), space[kept]

    (titles, title_code), (keys, key_code) = labelled(title), labelled(_placed(key, space))
    is_bare = value.is_null().to_numpy()
    shape = len(titles), len(keys), 2
    kinds, kind = distinct((title_code[space] * len(keys) + key_code) * 2 + is_bare)
    of_title, of_key, bare = np.unravel_index(kinds, shape)
    names, levels = _named(titles[of_title], keys[of_key], bare > 0)
    names, code = labelled(names)

    number = (value.fill_null("1") if is_bare.any() else value).cast(pl.Float64, strict=False)
    if scale.count():
        number *= scale.cast(pl.Float64, strict=False).fill_null(1.0)[space]
    text = None
    if levels.count() or number.has_nulls():
        text = levels[kind].fill_null(value.set(number.is_not_null(), None))
        number = number.set(text.is_not_null(), None)
    return Features.of(names, row[space], code[kind], number, text)


def _split(texts: pl.Series, mark: str) -> tuple[pl.Series, Ints]:
    """The parts, and the place of the text that each is from."""
    parts = texts.str.split(mark)
    return parts.explode(empty_as_null=False), np.repeat(np.arange(len(texts)), parts.list.len().to_numpy())


def _halves(texts: pl.Series, mark: str) -> list[pl.Series]:
    return texts.str.splitn(mark, 2).struct.unnest().get_columns()


def _placed(key: pl.Series, space: Ints) -> pl.Series:
    """A value with no key, as in :0.5, is known by its place among those of its namespace."""
    if not len(nameless := (key == "").arg_true()):
        return key
    spaces = space[nameless.to_numpy()]
    return key.scatter(nameless, "[" + pl.Series(np.arange(len(spaces)) - spaces.searchsorted(spaces)).cast(str) + "]")


def _named(title: pl.Series, key: pl.Series, is_bare: Bools) -> tuple[pl.Series, pl.Series]:
    """The full name, and the level if it is a category."""
    name, level = _halves(key, "=")
    is_category = level.is_not_null() & (name != "") & pl.Series(is_bare, dtype=pl.Boolean)
    return (title + ".").replace(".", "") + name.zip_with(is_category, key), level.set(~is_category, None)
