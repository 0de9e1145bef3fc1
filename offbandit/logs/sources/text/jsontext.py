"""What JSON Lines and dsjson share: the nesting of a chunk, and errors that name their line."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from offbandit.arrays import Ints
from offbandit.errors import first_line
from offbandit.logs.sources.text import marks
from offbandit.logs.sources.text.chunks import LineError

Output = TypeVar("Output")

DEEPEST = 32
_CONSTANT = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|NaN|Infinity')
_SPELLED = {b"NaN": b"null", b"Infinity": b"1e308"}
_ONE_A_LINE = "Each line must be one whole JSON object; jq -c '.[]' makes that of an array."


class Nesting(NamedTuple):
    """A chunk as standard JSON, and its brackets and braces outside strings."""

    data: bytes
    places: Ints
    depths: Ints  # a pair shares its depth; the outermost is 1
    ends: Ints  # of the lines

    @classmethod
    def of(cls, data: bytes) -> "Nesting":
        inside, newlines, nan, infinity, *brackets = _marked(data, b"\nNI{}[]")
        if ((nan | infinity) & ~inside).any() and (respelled := standard(data)) != data:
            return cls.of(respelled)
        places, ends = marks.places(np.bitwise_or.reduce(brackets) & ~inside), marks.places(newlines)
        opens = marks.one_of(marks.as_array(data).take(places), b"{[")
        after = np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int64)
        broken = marks.is_set(inside, ends) | (np.append(0, after)[places.searchsorted(ends)] != 0)
        broken[ends.searchsorted(places[after < 0][:1])] = True
        if broken.any():
            raise LineError(int(broken.argmax()), f"is not whole JSON: it may be cut short. {_ONE_A_LINE}")
        if after.max(initial=0) > DEEPEST:
            raise LineError.at_byte(data, places[after.argmax()], f"is nested more than {DEEPEST} deep. Flatten it.")
        return cls(data, places, after + ~opens, ends)

    def pairs(self, depth: int) -> Ints:
        """(pairs, 2): the places in `places` at which each object or array of this depth opens and closes."""
        return np.flatnonzero(self.depths == depth).reshape(-1, 2)


def outside_strings(data: bytes, characters: bytes) -> marks.Bits:
    inside, *found = _marked(data, characters)
    return np.asarray(np.bitwise_or.reduce(found) & ~inside)


def _marked(data: bytes, characters: bytes) -> list[marks.Bits]:
    """The bytes inside strings, and then those that are each of these characters."""
    plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
    quotes, *found = marks.marked(marks.as_array(plain), b'"' + characters)
    return [marks.quoted(quotes), *found]


def standard(data: bytes) -> bytes:
    """Python writes NaN and Infinity, which JSON lacks. They become null, and a number beyond any limit."""
    if not outside_strings(data, b"NI").any():
        return data
    return _CONSTANT.sub(lambda match: _SPELLED.get(match[0], match[0]), data)


def objects(lines: pl.Series) -> Ints:
    """The places of the lines that are not empty. Each must hold an object."""
    bare = lines.str.strip_chars_start(" \t\r\n")
    if len(wrong := ((bare != "") & ~bare.str.starts_with("{")).arg_true()):
        raise LineError(wrong[0], f"is not a JSON object. {_ONE_A_LINE}")
    return np.flatnonzero((bare != "").to_numpy())


def parsed(texts: pl.Series, lines: Ints, parse: Callable[[pl.Series], Output]) -> Output:
    """What `parse` makes of these texts; or else an error for the first at which it fails, found by halving."""

    def failure(count: int) -> Exception | None:
        try:
            parse(texts.head(count))
        except pl.exceptions.PolarsError as error:
            return error
        return None

    try:
        return parse(texts)
    except pl.exceptions.PolarsError:
        place = bisect_left(range(1, len(texts)), True, key=lambda count: failure(count) is not None)
    try:
        json.loads(texts[place])
    except ValueError as error:
        raise LineError(lines[place], f"is not valid JSON: {str(error).partition(': line')[0]}. Correct it.") from None
    cause = first_line(failure(place + 1) or ValueError("unknown"))[:200]
    raise LineError(lines[place], f"holds a value that cannot be read, or is unlike those above it: {cause}")
