"""How a text file is written, where the file itself cannot say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    encoding: str | None = None
