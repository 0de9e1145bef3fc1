"""Stream a policy's actions to a file, and count them."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from offbandit.errors import InputError, listing
from offbandit.findings import Findings
from offbandit.logs.actions import Cells
from offbandit.logs.output import atomic
from offbandit.logs.slots import is_list
from offbandit.logs.stored import write_parquet
from offbandit.policies.predictor import Predictor

ENDINGS = (".csv", ".tsv", ".jsonl", ".parquet")


def write_predictions(acting: Predictor, path: str | os.PathLike[str]) -> Findings:
    """Write each row's action and propensity in the format that the path's ending names, and count the actions."""
    if (ending := Path(path).suffix.lower()) not in ENDINGS:
        raise InputError(f"Cannot tell how to write {path}. End its name with one of: {listing(ENDINGS)}.")
    actions, counts = acting.actions, Counter[Any]()

    def counting(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for frame in frames:
            played = frame["action"]
            played = played.explode(empty_as_null=False) if is_list(played.dtype) else played
            played = actions.decode(actions.locate(played.to_numpy())) if isinstance(actions, Cells) else played
            counts.update(dict(played.value_counts().sort("action").iter_rows()))
            yield frame

    with atomic(path) as draft:
        _write(counting(acting.frames()), draft, ending)
    rows, source = acting.table.rows, acting.contexts.source
    results = [{"action": label, "rows": n, "share": n / rows} for label, n in counts.most_common()]
    facts = {"table": source.name, "class": acting.name, "epsilon": acting.epsilon}
    facts |= {"output": os.fspath(path), "cell_width": actions.width if isinstance(actions, Cells) else None}
    facts |= {"seed": acting.seed if acting.draws else None}
    return Findings("predict", rows, results, [*source.notices, *acting.notices], facts)


def _write(frames: Iterator[pl.DataFrame], path: Path, ending: str) -> None:
    if ending == ".parquet":
        write_parquet(path, frames)
        return
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            if ending == ".jsonl":
                frame.write_ndjson(file)
            else:
                lists = pl.col(name for name, dtype in frame.schema.items() if is_list(dtype))
                frame = frame.with_columns(lists.cast(pl.List(pl.String)).list.join("|"))
                frame.write_csv(file, include_header=not index, separator="," if ending == ".csv" else "\t")
