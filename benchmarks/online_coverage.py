"""Does replay agree with live runs of the same algorithm, and does its interval cover their mean?

Each kind of log is drawn many times from a known world and replayed with the defaults. The truth is the mean of many
live runs in that world, at the replay's horizon.

Run: python benchmarks/online_coverage.py [LOGS [KIND ...]]
"""

import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from harness import print_table
from scipy.special import softmax

import offbandit as ob
from offbandit.logs.batch import Batch
from offbandit.online.algorithms import parse_algorithm
from offbandit.online.deployment import Deployment
from offbandit.online.feedback import Timing
from offbandit.online.problem import BanditProblem
from offbandit.online.rewards import BERNOULLI, RewardDistribution
from offbandit.online.sampling import generator
from offbandit.online.warm_start import WarmStart

LOCKING = "epsilon-greedy:epsilon=0.02"  # it often locks on to a poor action, which is the hardest case
ALGORITHMS = ("ucb1", "thompson", "linucb", LOCKING)
MORE = ("uniform", "ucb1", "thompson", "exp4", "explore-exploit:class=constant", "linucb", LOCKING)
MEANS = np.array([[0.60, 0.45, 0.30, 0.40], [0.35, 0.60, 0.30, 0.45], [0.55, 0.30, 0.50, 0.35]])  # context by action
CELLS = 8
DAY, DAYS = 86_400, 20
POPULATION = 60_000


@dataclass(frozen=True)
class Kind:
    """Three contexts and four actions. The logging policy gives each `floor`, and the rest to a favourite."""

    rows: int = 8_000
    floor: float = 0.25
    scale: float = 1.0  # of the mean rewards
    tied: bool = False
    twist: str = ""
    horizon: int | None = None
    method: str | None = None
    algorithms: tuple[str, ...] = ALGORITHMS
    update_every: int | str | None = None
    delay: int | str | None = None
    warm_rows: int = 0  # of an earlier log, which is the same for all the replays and the live runs

    def draw(self, rng, rows, balanced=False):
        """A log with its roles, and every action's mean reward in each of its rows."""
        context, index, columns, roles = rng.integers(0, 3, rows), np.arange(rows), {}, {"categorical": ["context"]}
        context = index % 3 if balanced else context
        means = self.scale * (np.full((rows, 4), 0.4) if self.tied else MEANS[context])
        logging_policy = self.floor + (1 - 4 * self.floor) * np.eye(4)[np.array([0, 0, 2])[context]]
        if self.twist == "unit":
            columns["user"], roles["unit"] = rng.integers(0, rows // 40, rows), "user"
            lucky = index % 2 if balanced else rng.integers(0, 2, rows)[columns["user"]]
            means = means + (lucky[:, None] - 0.5) / 2
        if self.twist == "available":
            offered = (rng.random((rows, 4)) < 0.6) | np.eye(4, dtype=bool)[rng.integers(0, 4, rows)]
            logging_policy = logging_policy * offered / (logging_policy * offered).sum(axis=1, keepdims=True)
            lists = pl.Series([[a for a in range(4) if mask >> a & 1] for mask in range(16)])
            columns["offered"], roles["available"] = lists.gather(offered @ (1 << np.arange(4))), "offered"
        if self.twist == "position":
            columns["slot"], roles["position"] = rng.integers(1, 3, rows), "slot"
            means = means / columns["slot"][:, None]
        if self.twist == "loggers":
            logging_policy[rows // 2 :] = [0.1, 0.6, 0.15, 0.15]
        if self.twist == "softmax":  # it follows noisy scores, so the least propensity falls as the log grows
            logging_policy = softmax(10 * (means + rng.normal(0, 0.07, means.shape)), axis=1)
        if self.twist == "time":
            columns["time"], roles["time"] = np.sort(rng.uniform(0, DAYS * DAY, rows)) + 20_000 * DAY, "time"
        action = (rng.random((rows, 1)) > logging_policy.cumsum(axis=1)[:, :-1]).sum(axis=1)
        mean, columns["propensity"] = means[index, action], logging_policy[index, action]
        if self.twist == "tiny":
            columns["propensity"][rows // 2] = 1e-4
        if self.twist == "line":
            action, columns["propensity"] = rng.random(rows), np.ones(rows)
            mean, roles = _hill(action), roles | {"action_range": (0, 1), "bandwidth": 0.5 / CELLS}
            means = np.tile(_hill(np.linspace(0, 1, 1000 * CELLS)).reshape(CELLS, -1).mean(axis=1), (rows, 1))
        frame = pl.DataFrame(columns | {"context": context, "action": action, "reward": rng.random(rows) < mean})
        return frame, roles, means

    def replayed(self, seed):
        frame, roles, _ = self.draw(rng := np.random.default_rng([1, seed]), self.rows)
        if self.twist == "weight":
            frame = frame.filter(frame["reward"].to_numpy() | (rng.random(self.rows) < 0.5))
            frame, roles = (
                frame.with_columns(weight=2 - pl.col("reward").cast(int)),
                roles | {"sample_weight": "weight"},
            )
        if self.twist == "estimate":
            roles |= {"propensity": "estimate"}
        roles |= {"model": "linear"} if self.method else {}
        roles |= {"update_every": self.update_every, "delay": self.delay, "warm_start": _earlier(self)}
        return ob.replay(frame, self.algorithms, method=self.method, horizon=self.horizon, seed=seed, **roles)


@cache
def _earlier(kind):
    if not kind.warm_rows:
        return None
    frame, roles, _ = kind.draw(np.random.default_rng(7), kind.warm_rows)
    return ob.read_log(frame, **roles)


def _hill(point):
    return 0.7 - np.abs(point - 0.62)


KINDS = {
    "uniform": Kind(algorithms=MORE),
    "skewed": Kind(20_000, floor=0.05, algorithms=MORE),
    "small": Kind(1_500, floor=0.1),
    "rare clicks": Kind(20_000, floor=0.1, scale=0.03),
    "all tied": Kind(tied=True),
    "short horizon": Kind(20_000, floor=0.1, horizon=300),
    "two loggers": Kind(10_000, floor=0.1, twist="loggers"),
    "available": Kind(10_000, floor=0.1, twist="available"),
    "position": Kind(twist="position"),
    "sample weight": Kind(16_000, floor=0.15, twist="weight", horizon=1_000),
    "unit": Kind(twist="unit"),
    "action range": Kind(twist="line", algorithms=("uniform", "grid", "zooming")),
    "batches": Kind(update_every=200, algorithms=MORE),
    "delay": Kind(20_000, floor=0.1, delay=300),
    "daily, a day late": Kind(twist="time", update_every="1d", delay="1d"),
    "warm start": Kind(10_000, floor=0.1, warm_rows=1_000, algorithms=MORE),
    "batches, delay, warm start": Kind(10_000, floor=0.1, update_every=100, delay=50, warm_rows=500),
    "forgetting": Kind(algorithms=("ucb1:discount=0.995", "thompson:window=200", "linucb:window=400")),
    "one tiny propensity": Kind(twist="tiny"),
    "sharp softmax": Kind(100_000, twist="softmax", horizon=1_000),
    "estimated, dr": Kind(floor=0.15, twist="estimate", horizon=800, method="dr:quantile=0"),
    "skewed, dr": Kind(floor=0.05, horizon=300, method="dr:quantile=0.5"),
    "skewed, model": Kind(floor=0.05, horizon=1_000, method="model"),
}


@cache
def _population(kind):
    frame, roles, means = kind.draw(np.random.default_rng(0), POPULATION, balanced=True)
    log = ob.read_log(frame, **roles)
    return BanditProblem.of(log, {}, "tree:depth=2", 0), Batch.concat(list(log.batches(log.roles.context))), means


@cache
def live(kind, spec, horizon, runs=2_000):
    """The mean reward of live runs."""
    problem, population, means = _population(kind)
    algorithm, rng, earned = parse_algorithm(spec, problem), np.random.default_rng(2), []
    contexts, reward_distribution = (
        algorithm.representation(population),
        RewardDistribution(np.ascontiguousarray(means), BERNOULLI),
    )
    deployment = Deployment(
        Timing.of(kind.update_every, kind.delay), WarmStart.of(_earlier(kind), problem.facts, [algorithm])
    )
    for number in range(runs):
        run, rows = deployment.run(algorithm, horizon, -1, number), rng.integers(0, POPULATION, horizon)
        times = np.zeros(1)
        if deployment.timing.needs_times:  # the same calendar as the log's, with one round for every 1 / floor rows
            arrivals = np.sort(rng.uniform(0, DAYS * DAY, rng.binomial(kind.rows, kind.floor)))
            rows, times = rng.permutation(POPULATION)[: min(horizon, len(arrivals))], np.zeros(POPULATION)
            times[rows] = arrivals[: len(rows)]
        played = run.play(population, contexts, reward_distribution, rows, generator("nature", number), times=times)
        earned.append(played.mean.mean())
    return float(np.mean(earned))


def study(kind, logs, runs=2_000):
    """A frame with a row for each log and algorithm."""
    rows = []
    for seed in range(logs):
        result = kind.replayed(seed)
        records = [record for record in result.findings.results if record["role"] == "algorithm"]
        truth = {record["algorithm"]: live(kind, record["algorithm"], record["rounds"], runs) for record in records}
        winner = result.facts["winner"]
        wrong = winner is not None and (kind.tied or truth[winner] < max(truth.values()))
        rows += [
            {key: record[key] for key in ("algorithm", "rounds", "value", "low", "high", "shortfall")}
            | {"likely_low": record["likely_value_low"], "likely_high": record["likely_value_high"]}
            | {"behind": max(truth.values()) - truth[record["algorithm"]], "seed": seed}
            | {"truth": truth[record["algorithm"]], "named": winner is not None, "wrong": wrong}
            for record in records
        ]
    return pl.DataFrame(rows).with_columns(
        covered=pl.col("truth").is_between("low", "high"), error=pl.col("value") - pl.col("truth")
    )


def _likely(table):
    return table.select(
        pl.col("truth").is_between(pl.col("likely_low").cast(float), pl.col("likely_high").cast(float)).mean()
    ).item()


def _shortfalls_hold(table):
    return table.group_by("seed").agg(holds=(pl.col("behind") <= pl.col("shortfall")).all())["holds"].mean()


def summary(name, table):
    each = table.group_by("algorithm").agg(
        pl.col("covered", "error").mean(),
        slack=(pl.col("high") - pl.col("low")).mean() / (3.92 * pl.col("error").std()),
    )
    worst = each.sort("covered", "algorithm").row(0, named=True)
    return {
        "log": name,
        "rounds": f"{table['rounds'].median():,.0f}",
        "coverage": f"{table['covered'].mean():.1%}",
        "least": f"{worst['covered']:.1%} ({worst['algorithm']})",
        "likely": "" if (likely := _likely(table)) is None else f"{likely:.1%}",
        "shortfalls hold": f"{_shortfalls_hold(table):.1%}",
        "largest bias": f"{each['error'].abs().max():.4f}",
        "width / ideal": f"{each['slack'].min():.1f} to {each['slack'].max():.1f}",
        "winner named": f"{table['named'].mean():.0%}",
        "wrongly": f"{table['wrong'].mean():.1%}",
    }


def main(logs=200, *names):
    rows = []
    for name in names or KINDS:
        rows.append(summary(name, study(KINDS[name], int(logs))))
        print(*rows[-1].values(), sep=" | ", file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
