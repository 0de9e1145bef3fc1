"""Standard input and named pipes. They can be read only once, so they are copied to a temporary file."""

import shutil
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offbandit.errors import InputError
from offbandit.logs.sources.files import File
from offbandit.logs.sources.spool import Spool

STANDARD_INPUT = "standard input"


@dataclass(frozen=True, kw_only=True)
class PipedFile(File):
    copy: File
    spool: Spool  # keeps the copy alive

    @classmethod
    def of(cls, path: str) -> "PipedFile":
        if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise InputError("The log is -, but nothing is piped to standard input. Pipe a log in, or name a file.")
        spool = Spool()
        copy = spool.new_path()
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as pipe, copy.open("wb") as kept:
            shutil.copyfileobj(pipe, kept, 1 << 20)
        return cls(STANDARD_INPUT if path == "-" else path, copy=File(str(copy)), spool=spool)

    def open(self) -> Any:
        return self.copy.open()
