"""What JSON Lines and dsjson share: the nesting of a chunk, and errors that name their line."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Ints
from offbandit.errors import first_line
from offbandit.logs.sources.text import marks
from offbandit.logs.sources.text.chunks import LineError

Output = TypeVar("Output")

DEEPEST = 32
_CONSTANT = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|NaN|Infinity')
_SPELLED = {b"NaN": b"null", b"Infinity": b"1e308"}
_ONE_A_LINE = "Each line must be one whole JSON object; jq -c '.[]' makes that of an array."


class Nesting(NamedTuple):
    """The brackets and braces outside strings."""

    places: Ints
    opens: Bools
    depths: Ints  # a pair shares its depth; the outermost is 1
    ends: Ints  # of the lines

    @classmethod
    def of(cls, data: bytes) -> "Nesting":
        plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
        text = marks.as_array(plain)
        inside, ends = marks.quoted(text == marks.QUOTE), np.flatnonzero(text == marks.NEWLINE)
        folded = text | 0x20  # brackets become braces
        places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        places = places[~marks.is_set(inside, places)]
        opens = folded[places] == ord("{")
        after = np.cumsum(opens * 2 - 1)
        broken = marks.is_set(inside, ends) | (np.append(0, after)[places.searchsorted(ends)] != 0)
        broken[ends.searchsorted(places[after < 0][:1])] = True
        if broken.any():
            raise LineError(int(broken.argmax()), f"is not whole JSON: it may be cut short. {_ONE_A_LINE}")
        if after.max(initial=0) > DEEPEST:
            raise LineError.at_byte(data, places[after.argmax()], f"is nested more than {DEEPEST} deep. Flatten it.")
        return cls(places, opens, after + ~opens, ends)

    def spans(self, depth: int) -> tuple[Ints, Ints]:
        """Where each object or array of this depth starts, and where the text after it does."""
        places = self.places[self.depths == depth]
        return places[::2], places[1::2] + 1


def standard(data: bytes) -> bytes:
    """Python writes NaN and Infinity, which JSON lacks. They become null, and a number beyond any limit."""
    if not marks.sliced(data, np.array([0, len(data)])).str.contains("NaN|Infinity").item():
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
