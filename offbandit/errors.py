"""The one error that is the user's to fix, and help in wording it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad usage or input. The message gives the place, the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items for a message, cutting a long list short."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def without_secrets(text: str) -> str:
    """Addresses such as s3://key:secret@bucket, without the part before the @."""
    return re.sub(r"(?<=://)[^\s@/:]*:[^\s@]*@", "", text)


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Report a failure inside the user's own function or model as theirs."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} raised {type(error).__name__}: {first_line(error)}") from error
