"""Find line ends, quotes and brackets in a chunk of text, with no loop in Python."""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from offbandit.arrays import Bools, Ints

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]  # one for each byte, 64 to a word

NEWLINE, QUOTE = b'\n"'


def as_array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


def one_of(values: Bytes, characters: bytes) -> Bools:
    table = np.zeros(256, dtype=bool)
    table[as_array(characters)] = True
    return table[values]


def packed(mask: Bools) -> Bits:
    words = np.zeros(len(mask) // 64 + 1, dtype="<u8")
    words.view(np.uint8)[: (len(mask) + 7) // 8] = np.packbits(mask, bitorder="little")
    return words


def quoted(quotes: Bools) -> Bits:
    """The bytes from each opening quote up to its closing one: a running exclusive or."""
    words = packed(quotes)
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << np.uint64(shift)
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> np.uint64(63))
    return words


def is_set(bits: Bits, places: Ints) -> Bools:
    return np.asarray(bits.view(np.uint8)[places >> 3] >> (places & 7).astype(np.uint8) & 1, dtype=bool)


def count_before(bits: Bits, places: Ints) -> Ints:
    word = places >> 6
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int64)[word]
    return np.asarray(through_word - np.bitwise_count(bits[word] >> (places & 63).astype(np.uint64)))


def sliced(data: bytes, edges: Ints) -> pl.Series:
    """The text between each edge and the next, without a copy. The edges must not split a character."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(edges, dtype=np.int64)), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers))


def lines_of(data: bytes) -> pl.Series:
    """Each with its line end."""
    return sliced(data, np.append(0, np.flatnonzero(as_array(data) == NEWLINE) + 1))


def joined(texts: pl.Series) -> bytes:
    return bytes(texts.str.join("").cast(pl.Binary).item())
