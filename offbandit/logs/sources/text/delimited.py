"""CSV and TSV. polars reads the fields, but lets ragged rows pass, so the records are checked here first."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from offbandit.arrays import Bools, Ints
from offbandit.errors import InputError, counted, first_line
from offbandit.logs.sources.dialect import Dialect
from offbandit.logs.sources.files import File
from offbandit.logs.sources.text import marks
from offbandit.logs.sources.text.chunks import LONGEST_RECORD, LineError
from offbandit.logs.sources.text.header import Header
from offbandit.logs.sources.text.source import Rows
from offbandit.logs.sources.text.tabular import TabularFile, TabularSource

MOST_COLUMNS = 50_000
LONGEST_NAME = 10_000

_PLAIN_NUMBER = re.compile(r"(-?[0-9]++(\.[0-9]++)?([eE][-+]?[0-9]++)?)?")
_SURELY_DECIMAL = re.compile(r"-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))")  # unlike 1.234
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+")
_TOTAL = re.compile(rb'"?(grand )?totals?:?"?', re.IGNORECASE)
_QUOTING = 'Put the field in quotes and double those inside it, or give --no-quotes if " is ordinary in this file.'


def open_delimited(files: Sequence[File], name: str, dialect: Dialect) -> TabularSource:
    texts = [DelimitedFile(file, dialect) for file in files]
    spellings: dict[str, str] = {}
    for text in texts:  # files may differ in the letter case of their headers
        own = set(text.names)
        text.names = [n if (known := spellings.get(n.casefold(), n)) in own else known for n in text.names]
        spellings = {column.casefold(): column for column in text.names} | spellings
    if not spellings:
        raise InputError(f"{name} is empty. It needs a header and a row for each decision.")
    return TabularSource(texts, name)


class DelimitedFile(TabularFile):
    chunk_bytes = 16 << 20
    too_long = f"starts a row longer than the limit of {LONGEST_RECORD >> 20} MB, or a quote that is never closed."

    def __init__(self, file: File, dialect: Dialect) -> None:
        super().__init__(file, dialect)
        header = Header.of(self.head().decode(), dialect)
        if header is None:
            self.names, self.above = [], Counter({"empty file": 1})
            return
        if len(header.cells) > MOST_COLUMNS:
            raise InputError(f"{file.path} has {len(header.cells):,} columns, and the limit is {MOST_COLUMNS:,}.")
        if max(map(len, header.cells)) > LONGEST_NAME:
            raise InputError(f"{file.path} has a column name of over {LONGEST_NAME:,} characters. Is it a table?")
        self.names = [cell or f"column_{place + 1}" for place, cell in enumerate(header.cells)]
        top = "".join([*header.above, header.record])
        self.start, self.first_line = len(top.encode()), top.count("\n") + 1
        self.above = +Counter({"title line": "".join(header.above).count("\n")})
        commas = (_DECIMAL_COMMA.fullmatch(cell) for row in header.sample[:50] for cell in row)
        self.expects_points = header.separator == "," or not (header.separator == ";" or any(commas))
        self._separator, self._header = header.separator.encode(), header.record.encode()
        self._first_cells = Counter(row[0] for row in header.sample)
        self._decimals = set() if dialect.na or dialect.decimal == "," else _decimal_columns(header)

    def cut(self, before: bytes, data: bytes) -> int:
        """The last line end outside quotes."""
        end, is_open = super().cut(before, data), before.count(b'"') % 2
        if self.dialect.no_quotes or not (end and (is_open or b'"' in data)):
            return end
        quotes, newlines = marks.marked(marks.as_array(data), b'"\n')
        inside = marks.quoted(quotes)
        return int(marks.places(newlines & (inside if is_open else ~inside)).max(initial=-1)) + 1

    def parse(self, data: bytes, columns: Sequence[str], as_text: Collection[str]) -> Rows:
        has_quotes = not self.dialect.no_quotes and b'"' in data
        data, lines, skipped, count = self._regular(self._well_quoted(data) if has_quotes else data, has_quotes)
        wanted = set(columns)
        places = [place for place, name in enumerate(self.names) if name in wanted]
        if not (places and len(lines)):
            return Rows(pl.DataFrame(schema=dict.fromkeys(columns, pl.String)), lines, skipped, count)
        frame = None
        if decimals := {place for place in places if place in self._decimals and self.names[place] not in as_text}:
            with suppress(pl.exceptions.ComputeError):  # a value that needs a closer look, such as NA
                frame = self._fields(data, places, decimals, has_quotes)
        try:
            frame = self._fields(data, places, set(), has_quotes) if frame is None else frame
        except pl.exceptions.PolarsError as error:
            raise LineError(0, f"starts rows that are not valid CSV: {first_line(error)}") from None
        if frame.height != len(lines):
            raise LineError(0, f"starts rows whose ends are unclear. {_QUOTING}")
        return Rows(
            pl.DataFrame([frame[str(place)].alias(self.names[place]) for place in places]), lines, skipped, count
        )

    def _fields(self, data: bytes, places: list[int], decimals: set[int], has_quotes: bool) -> pl.DataFrame:
        guarded = data[0] in b"x\xef"  # polars would take such a start for zlib's, or for a byte-order mark
        return pl.read_csv(
            b"\n" + data if guarded else data,
            skip_lines=int(guarded),
            has_header=False,
            columns=places,
            schema={str(place): pl.Float64 if place in decimals else pl.String for place in range(len(self.names))},
            separator=self._separator.decode(),
            quote_char='"' if has_quotes else None,
        )

    def _regular(self, data: bytes, has_quotes: bool) -> tuple[bytes, Ints, Counter[str], int]:
        """The records that are rows of the table, with their lines; a count of the others; and of all the lines."""
        text = marks.as_array(data)
        newlines, separators, *quotes = marks.marked(text, b"\n" + self._separator + b'"' * has_quotes)
        lines = np.arange(count := len(ends := marks.places(newlines)))
        if has_quotes:
            inside = marks.quoted(*quotes)
            last_lines = np.flatnonzero(~marks.is_set(inside, ends))
            ends, separators, lines = ends[last_lines], separators & ~inside, np.append(0, last_lines[:-1] + 1)
        starts = np.append(0, ends[:-1] + 1)
        fields = np.diff(marks.count_before(separators, ends), prepend=0) + 1
        is_row, skipped = self._rows(data, starts, ends, misfit := fields != len(self.names))
        if len(ragged := np.flatnonzero(is_row & misfit)):
            raise LineError(lines[ragged[0]], self._ragged(int(fields[ragged[0]])))
        if is_row.any():
            self._refuse_totals(data, int(starts[-1 - is_row[::-1].argmax()]))
        if skipped:
            data, lines = text[np.repeat(is_row, ends + 1 - starts)].tobytes(), lines[is_row]
        return data, lines, skipped, count

    def _rows(self, data: bytes, starts: Ints, ends: Ints, ragged: Bools) -> tuple[Bools, Counter[str]]:
        """Which records are neither empty nor the header again, as when files are joined end to end."""
        text, blanks = marks.as_array(data), b" \t\r\n" + self._separator + b'"' * (not self.dialect.no_quotes)
        length = ends + 1 - starts
        short, like_header = (
            np.flatnonzero(length <= 4 * len(self.names) + 1),
            np.flatnonzero(length == len(self._header)),
        )
        suspects = ragged.copy()
        suspects[short] |= marks.one_of(text[starts[short]], blanks)
        suspects[like_header] |= text[starts[like_header]] == self._header[0]
        is_row, skipped = np.ones(len(starts), dtype=bool), Counter[str]()
        for place in np.flatnonzero(suspects).tolist():
            record = data[starts[place] : ends[place] + 1]
            if record == self._header or not record.strip(blanks):
                is_row[place] = False
                skipped["repeated header" if record == self._header else "empty row"] += 1
            elif ragged[place]:
                break
        return is_row, skipped

    def _well_quoted(self, data: bytes) -> bytes:
        """Quotes must wrap whole fields. Spaces around such fields are removed."""
        quotes, *others = marks.marked(marks.as_array(data), b'"\r\n' + self._separator)
        inside, edges = marks.quoted(quotes), np.bitwise_or.reduce([quotes, *others])
        opens_late = quotes & inside & marks.following(~edges)
        if len(wrong := marks.places(opens_late | (marks.following(quotes & ~inside) & ~edges))):
            is_padded = data[wrong[0] - int(marks.is_set(opens_late, wrong[:1])[0])] == ord(" ")
            if is_padded and len(tight := re.sub(rb' *+("[^"]*+") *+|( ++)', rb"\1\2", data)) < len(data):
                return self._well_quoted(tight)
            raise LineError.at_byte(data, wrong[0], f"has a quotation mark inside a field. {_QUOTING}")
        if inside[-1] >> np.uint64(63):
            message = "opens a quote that is never closed. The file may be cut short."
            raise LineError.at_byte(data, data.rindex(b'"'), message)
        return data

    def _ragged(self, fields: int) -> str:
        remedy = (
            "The row may be cut short. Complete or remove it."
            if fields < len(self.names)
            else f"A value that holds {self._separator.decode()!r} must be in quotes."
        )
        return f"has {counted(fields, 'field')}, but the header has {len(self.names):,}. {remedy}"

    def _refuse_totals(self, data: bytes, start: int) -> None:
        cell = data[start : start + 20].partition(self._separator)[0]
        if _TOTAL.fullmatch(cell) and data.count(cell) == 1 and self._first_cells[cell.strip(b'"').decode()] < 2:
            raise LineError.at_byte(data, start, "looks like a row of totals, not a decision. Remove it.")


def _decimal_columns(header: Header) -> set[int]:
    """The columns that start with plain decimal numbers. polars can read these straight into floats."""
    rows = [row for row in header.sample[:50] if len(row) == len(header.cells)]
    return {
        place
        for place, cells in enumerate(zip(*rows, strict=True))
        if any(map(_SURELY_DECIMAL.fullmatch, cells)) and all(map(_PLAIN_NUMBER.fullmatch, cells))
    }
