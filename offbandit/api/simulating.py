"""`simulate`: online algorithms in a world whose rewards are known."""

import os
from typing import Unpack

from offbandit.api.arguments import Algorithms, FilePath, LogLike, Period, Policies, Scheduler, as_log, either, public
from offbandit.api.keywords import TableKeywords
from offbandit.engine import engine_for
from offbandit.errors import InputError, listing
from offbandit.logs.log import Log
from offbandit.logs.output import reserve_output
from offbandit.logs.roles import Roles, option
from offbandit.logs.sources.dialect import Dialect
from offbandit.online.feedback import Timing
from offbandit.online.runs import MAX_ROUNDS, check_count
from offbandit.online.simulation import builtin, simulating, tables
from offbandit.reports.result import Result
from offbandit.stats.inputs import check_confidence


@public
def simulate(
    environment: LogLike,
    algorithms: Algorithms = None,
    *,
    policies: Policies = None,
    against: str | None = None,
    rounds: int | None = None,
    update_every: Period = None,
    delay: Period = None,
    warm_start: LogLike | None = None,
    seeds: int = 20,
    label: str | None = None,
    log: FilePath | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    scheduler: Scheduler = None,
    algorithm: Algorithms = None,
    policy: Policies = None,
    **roles: Unpack[TableKeywords],
) -> Result:
    """Run online algorithms live in a known world, and give their regret beside the bounds proved for them.

    Parameters
    ----------
    environment
        A built-in one, such as "contexts:gap=0.1"; or a table, in any form that `read_log` takes, with `label` or
        `rewards`.
    algorithms, algorithm, policies, policy, seeds, confidence, seed
        As in `replay`.
    against
        The class whose best policy the regret is measured against: "all", "constant", "table:by=COL" or "finite". By
        default, the environment's own.
    rounds
        The length of each run. By default 10,000, or each row of a table once.
    update_every, delay
        As in `replay`, but only as numbers of rounds.
    warm_start
        A log for every run to start from, such as one that `log` wrote.
    label
        A table's column that names the action that pays 1, where the others pay 0.
    log
        A Parquet file in which to write one run, with its propensities.
    scheduler, **roles
        As in `read_log`, for a table. `rewards` is the prefix of its reward columns, one for each action.

    Returns
    -------
    Result
        `table` has each algorithm's regret and bound, and `details["curves"]` their growth.

    Examples
    --------
    >>> import offbandit as ob
    >>> result = ob.simulate("contexts", "ucb1:by=context", rounds=500, seeds=2)
    >>> (result.table["regret"] < result.table["bound"]).item()
    True
    """
    algorithms, policies = either(algorithms=algorithms, algorithm=algorithm), either(policies=policies, policy=policy)
    check_count(seeds, "`seeds`", simulating.MAX_SEEDS)
    check_count(1 if rounds is None else rounds, "`rounds`", MAX_ROUNDS)
    check_confidence(confidence)
    given = Roles().updated(**Dialect.among(roles)[1])
    rewards = environment.roles.rewards if isinstance(environment, Log) else given.rewards
    is_table = label is not None or rewards is not None
    if is_table:
        world, source = tables.from_table(environment, label, dict(roles))
        name = source.name
    else:
        name = _built_in_spec(environment)
        if unfit := given.stated():
            raise InputError(f"{', '.join(map(option, unfit))} does not apply to this environment. Leave it out.")
        rounds = rounds or simulating.DEFAULT_ROUNDS
        world, source = builtin.built_in(name, rounds, seed), None
    if log is not None and reserve_output(log, "`log`").suffix != ".parquet":
        raise InputError(f"`log` writes Parquet, which can hold the roles. Name it NAME.parquet, not {log}.")
    production = Timing.of(update_every, delay), None if warm_start is None else as_log(warm_start)
    request = simulating.SimulationSettings(
        name, algorithms, policies, against, rounds, seeds, confidence, seed, log, *production
    )
    return Result(simulating.simulate(world, request, engine_for(scheduler)), seed, source)


def _built_in_spec(environment: LogLike) -> str:
    if not (isinstance(environment, str) and environment.partition(":")[0].strip() in builtin.SETTINGS):
        named = repr(os.fspath(environment)) if isinstance(environment, str | os.PathLike) else "This"
        raise InputError(
            f"{named} is not a built-in environment: {listing(builtin.SETTINGS)}. "
            "If it is a table, name its `label=COL`, or its reward columns with `rewards=PREFIX`."
        )
    return environment
