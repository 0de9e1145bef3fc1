"""The user's table as an environment: it has a label, which pays 1, or a reward for every action."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbandit.arrays import Floats, Ints
from offbandit.errors import InputError
from offbandit.logs.actions import factorise
from offbandit.logs.columns import require_column
from offbandit.logs.problems import missing
from offbandit.logs.reading import open_log, source_of
from offbandit.logs.roles import NO_COLUMN
from offbandit.logs.sources.base import ColumnUses, Source
from offbandit.logs.sources.dialect import Dialect
from offbandit.logs.survey import Outcome
from offbandit.online.rewards import NO_NOISE, RewardDistribution
from offbandit.online.runs import CHUNK_ROUNDS
from offbandit.online.simulation.environment import ALL, Environment, RoundProcess

MAX_CELLS = 1 << 27  # rows times columns and actions; the table is held in memory
MAX_LABELS = 1_000
_PAYS = "__offbandit_pays__"


@dataclass(frozen=True)
class ShuffledRounds(RoundProcess):
    """Every row comes up once, in a random order, before any comes up again."""

    independent = False

    def order(self, rows: int, horizon: int, rng: np.random.Generator) -> Iterator[Ints]:
        passes = max(CHUNK_ROUNDS // rows, 1)
        for done in range(0, horizon, rows * passes):
            order = rng.permuted(np.tile(np.arange(rows), (passes, 1)), axis=1).ravel()[: horizon - done]
            yield from np.split(order, range(CHUNK_ROUNDS, len(order), CHUNK_ROUNDS))

    def rewards(self, means: Floats, horizon: int, rng: np.random.Generator) -> RewardDistribution:
        return RewardDistribution(means, NO_NOISE)

    def outcome(self, of_means: Outcome) -> Outcome:
        return of_means


def from_table(data: Any, label: str | None, options: dict[str, Any]) -> tuple[Environment, Source]:
    """The environment for a table with a `label` column or with `rewards`, and the source that it was read from."""
    if label is None:
        log = open_log(data, **options, unit=NO_COLUMN)  # the table is the whole population, and not a sample of one
        source = log.source
        check_size(source, log.rows * (len(log.actions) + len(log.roles.context)))
    elif options.get("rewards") is not None:
        raise InputError("Give `label` or `rewards`, not both.")
    else:
        dialect, roles = Dialect.among(options)
        source = source_of(data, dialect)
        label = require_column(label, source.columns, "`label`")
        log = open_log(_with_rewards(source, label), **roles | {"rewards": _PAYS, "action": label, "unit": NO_COLUMN})
    contextual = ("linucb", "lints", "squarecb") if log.roles.features or log.models_pairs else ()
    algorithms = "uniform", "ucb1", "thompson", *contextual
    return Environment(
        log, ShuffledRounds(), "linear" if log.roles.features else "constant", ALL, algorithms, is_data=True
    ), source


def check_size(source: Source, cells: int) -> None:
    """Refuse a table that is too large to hold in memory."""
    if cells > MAX_CELLS:
        raise InputError(
            f"A simulation holds its table in memory, and {source.name} has more than {MAX_CELLS:,} values, counting "
            "one for each action in each row. Take a sample, or stream it with replay `rewards`."
        )


def _with_rewards(source: Source, label: str) -> pl.DataFrame:
    """The table with a reward column for each label, which is 1 where the row has that label."""
    table = source.load(source.columns, ColumnUses([label]))
    check_size(source, table.rows * table.width(source.columns))
    if not table.rows:
        raise InputError(f"{source.name} has no rows.")
    frame = pl.concat(frame for frame, _ in table.frames(source.columns))
    if (absent := missing(frame[label])).any():
        raise InputError(
            f"The label {label!r} is missing at {source.location(int(absent.argmax()))}. Remove such rows."
        )
    labels, index = factorise(frame[label])
    if len(labels) > MAX_LABELS:
        raise InputError(f"{label!r} has {len(labels):,} values, and the limit is {MAX_LABELS:,}. Check `label`.")
    check_size(source, table.rows * len(labels))
    return frame.with_columns(pl.Series(f"{_PAYS}{name}", index == code) for code, name in enumerate(labels))
