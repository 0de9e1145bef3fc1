"""Tell the format of a log's files, from their names or else their first lines."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from offbandit.errors import InputError
from offbandit.logs.sources.dialect import Dialect
from offbandit.logs.sources.files import File

_BY_SUFFIX = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "csv", ".dsjson": "dsjson"}
_BY_SUFFIX |= dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow")
_BY_START = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
_UNREAD = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet. Save it as CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "an archive. Unpack it first"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle, which runs code when opened. Save it as Parquet"),
}
_DSJSON = re.compile(r'"(_label_cost|_labelIndex|_multi|_slots|_outcomes)"\s*:', re.IGNORECASE)
_VW_LABEL = re.compile(r"(?<![^\s:|,;])[^\s:|,;]++:[^\s:|,;]*+:[^\s:|,;]")
_VW_HEAD = re.compile(r"\s*+(ca\s++|shared\s*+)?([-+.\w]++(:[-+.\w]*+)*+\s++)*+[^\s|]*+\s*+\|")


def format_of(files: Sequence[File], dialect: Dialect) -> str:
    if dialect.input_format:
        return dialect.input_format
    named = {form: file.path for file in files if (form := _by_name(file.path))}
    unnamed = next((file for file in files if not _by_name(file.path) and _start(file)), None)
    found = named | ({_by_content(unnamed, dialect): unnamed.path} if unnamed else {})
    if len(found) > 1:
        (one, path), (other, other_path), *_ = found.items()
        raise InputError(
            f"The log mixes formats: {path} is {one} and {other_path} is {other}. "
            "Choose one kind with a pattern such as 'logs/*.csv', or convert them first."
        )
    return next(iter(found), "csv")


def _by_name(path: str) -> str | None:
    name = PurePosixPath(re.sub(r"\.(gz|bz2|zst|lz4|xz)$", "", path.lower()))
    if name.suffix in _UNREAD:
        raise InputError(f"{path} is {_UNREAD[name.suffix]}.")
    return _BY_SUFFIX.get(name.suffix)


def _start(file: File) -> bytes:
    with file.open() as stream:
        return bytes(stream.read(4))


def _by_content(file: File, dialect: Dialect) -> str:
    from offbandit.logs.sources.text.chunks import TextFile

    if binary := _BY_START.get(_start(file)):
        return binary
    head = TextFile(file, dialect).head().decode()
    if re.match(r"\s*(\{|\[\s*\{)", head) or re.search(r"\.(nd)?jsonl?(\.\w+)?$", file.path.lower()):
        return "dsjson" if _DSJSON.search(head) else "jsonl"
    return _vw_format(head.split("\n")[:-1]) or "csv"


def _vw_format(lines: list[str]) -> str | None:
    heads = [line.partition("|")[0] for line in lines]
    first = next((line for line in lines if line.strip()), "")
    is_header = re.match(r"\s*(?!shared\b)[^\W\d][^:|]*\|\S", first) and not any(" |" in line for line in lines)
    if is_header or not (_VW_HEAD.match(first) and any(map(_VW_LABEL.search, heads))):
        return None
    if any(head.split()[:1] == ["ca"] for head in heads):
        return "vw-cats"
    labelled = [bool(_VW_LABEL.search(head)) if line.strip() else None for line, head in zip(lines, heads, strict=True)]
    # An event of --cb_adf has one label on several lines, and ends with an empty line or with the file.
    beside_label = any({one, other} == {True, False} for one, other in pairwise(labelled))
    in_blocks = beside_label and (None in labelled or labelled.count(True) == 1)
    return "vw-adf" if in_blocks or any(head.split()[:1] == ["shared"] for head in heads) else "vw-cb"
