"""Find line ends, quotes and brackets in a chunk of text, with no loop in Python."""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from offbandit.arrays import Bools, Ints

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]  # one for each byte, 64 to a word

_BLOCK = 1 << 19  # bytes that stay in the processor's cache


def as_array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


def one_of(values: Bytes, characters: bytes) -> Bools:
    table = np.zeros(256, dtype=bool)
    table[as_array(characters)] = True
    return table.take(values)


def marked(text: Bytes, characters: bytes) -> list[Bits]:
    """For each of these characters, the bytes that are it."""
    words = np.zeros((len(characters), len(text) // 64 + 1), dtype="<u8")
    for start in range(0, len(text), _BLOCK):
        for bits, character in zip(words.view(np.uint8), characters, strict=True):
            block = np.packbits(text[start : start + _BLOCK] == character, bitorder="little")
            bits[start // 8 : start // 8 + len(block)] = block
    return list(words)


def places(bits: Bits) -> Ints:
    """Of the bits that are set, in order. Each round takes the lowest one from every word that has any left."""
    word = np.flatnonzero(bits != 0)
    left, found = bits[word], []
    while len(word):
        below = left - np.uint64(1)
        found.append(word * 64 + np.bitwise_count(below & ~left))
        more = np.flatnonzero((left := left & below) != 0)
        word, left = word[more], left[more]
    return found[0] if len(found) == 1 else np.sort(np.concatenate([word, *found]), kind="stable")


def quoted(quotes: Bits) -> Bits:
    """The bytes from each opening quote up to its closing one: a running exclusive or."""
    words = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << np.uint64(shift)
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> np.uint64(63))
    return words


def following(bits: Bits) -> Bits:
    """The byte after each."""
    return np.asarray(bits << np.uint64(1) | np.append(np.uint64(0), bits[:-1] >> np.uint64(63)))


def is_set(bits: Bits, places: Ints) -> Bools:
    return np.asarray(bits.view(np.uint8)[places >> 3] >> (places & 7).astype(np.uint8) & 1, dtype=bool)


def count_before(bits: Bits, places: Ints) -> Ints:
    word = places >> 6
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int32).take(word)
    return np.asarray(through_word - np.bitwise_count(bits.take(word) >> (places & 63).view(np.uint64)))


def sliced(data: bytes, edges: Ints) -> pl.Series:
    """The text between each edge and the next, without a copy. The edges must not split a character."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(edges, dtype=np.int64)), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers))


def lines_of(data: bytes) -> pl.Series:
    """Each with its line end."""
    return sliced(data, np.append(0, places(*marked(as_array(data), b"\n")) + 1))


def joined(texts: pl.Series, between: str = "") -> bytes:
    return bytes(texts.str.join(between).cast(pl.Binary).item())
