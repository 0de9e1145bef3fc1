"""Write one simulated run as a log, with its true propensities."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from offbandit.engine import progress
from offbandit.errors import InputError, listing
from offbandit.findings import Notice
from offbandit.logs.actions import Cells
from offbandit.logs.log import Log
from offbandit.logs.stored import write_log
from offbandit.online.algorithm import Algorithm
from offbandit.online.simulation.regret import Simulation


def check_recordable(log: Log, algorithms: dict[str, Algorithm], repeats: bool) -> None:
    """Refuse to write a log that would be ambiguous or misleading. `repeats` says that rows come up twice."""
    if len(algorithms) != 1:
        raise InputError(
            f"`log` writes one run, but there are {len(algorithms)} algorithms. Name one with `algorithms`."
        )
    if repeats:
        raise InputError("`log` would repeat the table's rows, which then pass for new ones. Lower `rounds`.")
    if clashes := {"action", "reward", "propensity", "offers"}.intersection(log.roles.context):
        raise InputError(
            f"`log` writes a column {listing(map(repr, clashes))}, and a feature has that name. Rename it."
        )


def record(simulation: Simulation, log: Log, path: str | os.PathLike[str]) -> list[Notice]:
    """Write the first run of the only algorithm. Returns a warning if it ever chose with certainty."""
    ((name, algorithm),), actions, horizon = simulation.algorithms.items(), log.actions, int(simulation.ends[-1])
    has_density = isinstance(actions, Cells) and not algorithm.continuous
    certain, available = [], simulation.batch.available
    offers = pl.Series([] if available is None else [actions.decode(np.flatnonzero(row)) for row in available])

    def frames() -> Iterator[pl.DataFrame]:
        done = 0
        for _, rows, trajectory in simulation.play(algorithm, 0, algorithm.draws):
            if np.isnan(trajectory.probability).any():
                raise InputError(f"`log` needs propensities. Let {name} return a dict from actions to probabilities.")
            certain.append(bool((trajectory.probability == 1).any()))
            feedback = {
                "action": trajectory.point if isinstance(actions, Cells) else actions.decode(trajectory.action),
                "reward": log.reward.from_utility(trajectory.reward),
                "propensity": trajectory.probability * (len(actions) if has_density else 1),
            }
            if available is not None:
                feedback["offers"] = offers[rows]
            yield pl.DataFrame(feedback).with_columns(
                simulation.batch.frame[column][rows] for column in log.roles.context
            )
            progress.get()("Writing", done := done + len(rows), horizon)

    roles: dict[str, Any] = {"features": log.roles.context, "categorical": log.roles.categories}
    roles |= (
        {"action_range": (0.0, 1.0)} if has_density else {} if algorithm.continuous else {"actions": actions.labels}
    )
    write_log(path, frames(), roles | ({} if available is None else {"available": "offers"}))
    message = (
        f"{name} made some choices with certainty, so the log says nothing about the other actions in those rounds. "
        "For a log that can be replayed, use uniform, epsilon-greedy or squarecb."
    )
    return [Notice("deterministic_logger", message)] if any(certain) else []
