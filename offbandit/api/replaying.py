"""`replay`: online algorithms on a log."""

from typing import Unpack

from offbandit.api.arguments import (
    Algorithms,
    FilePath,
    LogLike,
    Period,
    Policies,
    Scheduler,
    as_log,
    either,
    like,
    public,
)
from offbandit.api.keywords import RoleKeywords
from offbandit.logs.output import reserve_output
from offbandit.online.feedback import Timing
from offbandit.online.replay import replaying
from offbandit.online.runs import MAX_ROUNDS, check_count
from offbandit.reports.result import Result
from offbandit.stats.inputs import check_confidence


@public
def replay(
    log: LogLike,
    algorithms: Algorithms = None,
    *,
    policies: Policies = None,
    method: str | None = None,
    horizon: int | None = None,
    update_every: Period = None,
    delay: Period = None,
    warm_start: LogLike | None = None,
    output: FilePath | None = None,
    seeds: int = 10,
    confidence: float = 0.95,
    seed: int = 0,
    scheduler: Scheduler = None,
    algorithm: Algorithms = None,
    policy: Policies = None,
    **roles: Unpack[RoleKeywords],
) -> Result:
    """Run online algorithms on a log as if they had been live, and rank them by mean reward at one horizon.

    Parameters
    ----------
    log
        Anything that `read_log` takes.
    algorithms, algorithm
        A spec such as "ucb1:by=device", or your own class; a list of those; or a dict from names to them. With none,
        the usual ones for this kind of log run. "linucb:alpha=0.1+0.5" runs one for each value. A scikit-learn model
        stands for contextual ε-greedy over it.
    policies, policy
        The experts of exp4, the members of class finite, and candidates for the best fixed policy, given as to
        `evaluate`.
    method
        "auto", which is exact unless a bias within the noise gives many more rounds; "exact"; "dr", for more rounds
        with some bias; or "model", for any horizon on trust in a reward model. By default "auto", or "dr" if the
        propensities are estimated.
    horizon
        The rounds to compare at. By default, about as many as the log can give.
    update_every, delay
        How often the algorithms are updated, and how long a reward takes to arrive. Each is a number of rounds, or with
        `time` a duration such as "1h". By default they learn each reward before the next round.
    warm_start
        An earlier log for every run to start from. It is read with the same roles, unless it is a `Log`.
    output
        A file in which to save the recommended algorithm, for `load_algorithm`.
    seeds
        The number of runs of each algorithm.
    confidence
        The level of the intervals.
    seed
        Of all random choices.
    scheduler, **roles
        As in `read_log`.

    Returns
    -------
    Result
        `table` has a row for each algorithm and reference policy, and `details["curves"]` the learning curves.
        `facts["recommended"]` names the one to deploy. `facts["winner"]` is None unless that is shown to beat all the
        others.

    Examples
    --------
    >>> import offbandit as ob
    >>> result = ob.replay("example:newsletter", ["uniform", "ucb1"], horizon=500, seeds=2)
    >>> result.table.filter(role="algorithm")["algorithm"].sort().to_list()
    ['ucb1', 'uniform']
    """
    algorithms, policies = either(algorithms=algorithms, algorithm=algorithm), either(policies=policies, policy=policy)
    check_count(seeds, "`seeds`", replaying.MAX_SEEDS)
    check_count(1 if horizon is None else horizon, "`horizon`", MAX_ROUNDS)
    check_confidence(confidence)
    timing, log = Timing.of(update_every, delay), as_log(log, scheduler, **roles)
    earlier = like(log, warm_start, roles)
    if output is not None:
        reserve_output(output, "`output`")
    request = replaying.ReplaySettings(
        algorithms, policies, method, horizon, seeds, confidence, seed, timing, earlier, output
    )
    return Result(replaying.replay(log, request), seed, log.source)
