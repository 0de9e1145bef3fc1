"""Write files safely: never over an input, and either whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from offbandit.errors import InputError


def check_output(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> Path:
    """Refuse an unusable destination. Call this before the work starts."""
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: there is no folder {target.parent}. Create it first.")
    if target.exists():
        if not target.is_file():
            raise InputError(f"Cannot write {target}: it is not a regular file. Give a file name.")
        if any(Path(source).exists() and target.samefile(source) for source in inputs):
            raise InputError(f"Cannot write {target}: it is an input of this command. Choose another name.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {target}: the folder is read-only. Choose another.")
    return target


@contextmanager
def atomic(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> Iterator[Path]:
    """A hidden path to write to, which takes the destination's place only if the block succeeds."""
    target = check_output(path, inputs).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.{target.name[-100:]}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
