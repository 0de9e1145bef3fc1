"""Find the separator and the header of a CSV file from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from statistics import median_low

from offbandit.logs.sources.dialect import Dialect
from offbandit.logs.sources.text.chunks import HEAD_LINES

_SEPARATORS = "\t;,|"
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+"')
_RECORD = re.compile(rf'(?:[^"\n]++|{_QUOTED.pattern}|")*+\n')
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?$", re.IGNORECASE)
_JUDGED_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class Header:
    separator: str
    above: list[str]  # titles and empty lines
    record: str
    cells: list[str]
    sample: list[list[str]]  # the first rows below it

    @classmethod
    def of(cls, head: str, dialect: Dialect) -> "Header | None":
        """None if the file is empty."""
        *above, head = head.split("\n", min(dialect.skip_lines or 0, len(head)))
        records = _records(head, dialect)
        bare = [_QUOTED.sub("", record) if '"' in record else record for record in records if record.strip()]
        separator = dialect.separator or max(_SEPARATORS, key=lambda mark: _regularity(bare, mark))
        rows = [_cells(record, separator, dialect) for record in records]
        if not any(map(any, rows)):
            return None
        place = 0 if dialect.skip_lines is not None else _header_place(rows)
        titles = [line + "\n" for line in above] + records[:place]
        return cls(separator, titles, records[place], rows[place], rows[place + 1 :])


def _records(head: str, dialect: Dialect) -> list[str]:
    matches = islice(re.finditer(".*\n" if dialect.no_quotes or '"' not in head else _RECORD, head), HEAD_LINES)
    return [match[0] for place, match in enumerate(matches) if place < 8 or match.end() < _JUDGED_CHARACTERS]


def _regularity(records: list[str], mark: str) -> tuple[int, int, bool]:
    """How many records hold this mark equally often, and how often that is."""
    counts = Counter(record.count(mark) for record in records)
    agreeing, count = max(((rows, count) for count, rows in counts.items() if count), default=(0, 0))
    return (agreeing, count, mark != "|") if 4 * agreeing >= counts[0] and count else (0, 0, mark == ",")


def _cells(record: str, separator: str, dialect: Dialect) -> list[str]:
    if dialect.no_quotes or '"' not in record:
        return list(map(str.strip, record.split(separator)))
    mark = re.escape(separator)
    cells = re.findall(rf'((?: *+"(?:[^"]++|"")*+")?[^{mark}]*+){mark}', record + separator)
    return [_unquoted(cell.strip()) for cell in cells]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _header_place(rows: list[list[str]]) -> int:
    """The first row that is as full as the table's rows. An index column may lack a name."""
    filled = [sum(map(bool, row)) for row in rows]
    used = [place for place, count in enumerate(filled) if count]
    usual = median_low(filled[place] for place in used[len(used) // 2 :])
    place = next(p for p in used if filled[p] + (filled[p] > 1 and not rows[p][0]) >= usual)
    # A row with numbers is data: the header is then the row above, though it names too few columns.
    before = [p for p in used if p < place and filled[p] > 1 and not any(map(_NUMBER.match, rows[p]))]
    return before[-1] if before and 3 * sum(bool(_NUMBER.match(cell)) for cell in rows[place]) >= usual else place
