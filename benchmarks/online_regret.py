"""Is mean regret under each bound, and does the worst regret grow as the theory says?

At one fixed gap every good algorithm's regret levels off. A rate shows only in the worst case, so each figure is the
largest mean regret over a sweep of gaps or peak widths, from those too small to find to the widest possible.

Run: python benchmarks/online_regret.py [FOLDER FOR THE PLOTS]
"""

import math
import sys
from pathlib import Path

import numpy as np
import polars as pl
from harness import print_table
from online_plots import panels

import offbandit as ob
from offbandit.online.algorithms import parse_algorithm
from offbandit.online.problem import BanditProblem
from offbandit.online.rewards import BERNOULLI, RewardDistribution
from offbandit.online.runs import Run
from offbandit.online.sampling import generator
from offbandit.online.simulation.builtin import built_in

SEEDS = 10
HORIZONS = (4_000, 16_000, 64_000, 256_000)
GAPS = tuple(0.5 ** np.arange(10))
WIDTHS = tuple(0.5 ** np.arange(7))
PER_CONTEXT = ("ucb1:by=context", "elimination:by=context", "exp3:by=context")
ON_A_LINE = ("uniform", "grid", "grid:base=exp3", "grid:base=thompson", "zooming", "ucb1", "thompson")

ratios = []  # of every mean regret to its bound, as (algorithm, ratio)


def worst(worlds, algorithms, rounds, seeds=SEEDS):
    """For each algorithm, its record in the world where its mean regret is largest."""
    table = pl.concat(ob.simulate(world, algorithms, rounds=rounds, seeds=seeds).table for world in worlds)
    ratios.extend(table.drop_nulls("bound").select("algorithm", pl.col("regret") / pl.col("bound")).rows())
    return {record["algorithm"]: record for record in table.sort("regret").to_dicts()}


def sweep(against, sizes, measure, theory, scale=float):
    """The fitted exponent of the worst regret in scale(size), and the curves behind it."""
    found, rows, curves = [measure(size) for size in sizes], [], {}
    for name, expected in theory.items():
        regrets = [records[name]["regret"] for records in found]
        exponent = np.polyfit(np.log([scale(size) for size in sizes]), np.log(regrets), 1)[0]
        rows.append({"algorithm": f"`{name}`", "grows with": against, "theory": expected, "fitted": f"{exponent:.2f}"})
        curves[name] = sizes, regrets, None
    return rows, curves


def growth():
    theory = {"uniform": "1"} | dict.fromkeys([*PER_CONTEXT, "exp4", "exp4:class=partition,depth=1", "greedy"], "1/2")
    theory |= {"explore-exploit": "2/3"}
    worlds = [f"contexts:contexts=2,actions=2,gap={gap}" for gap in GAPS]
    yield "Discrete contexts", "rounds", sweep("T", HORIZONS, lambda t: worst(worlds, list(theory), t), theory)

    lines, theory = [f"lipschitz:width={w}" for w in WIDTHS], {"uniform": "1", "grid": "2/3", "zooming": "2/3"}
    yield "A Lipschitz line", "rounds", sweep("T", HORIZONS, lambda t: worst(lines, list(theory), t), theory)

    def by_contexts(contexts):
        return worst([f"contexts:contexts={contexts},gap={gap}" for gap in GAPS[:7]], PER_CONTEXT, 256_000, 4)

    yield "More contexts", "contexts", sweep("contexts", (2, 8, 32), by_contexts, dict.fromkeys(PER_CONTEXT, "1/2"))

    sizes, names = (4, 16, 64, 256), ("exp4", "exp3-experts")
    found = {m: worst([f"experts:experts={m},gap={gap}" for gap in GAPS[:6]], names, 64_000, 4) for m in sizes}
    logs, first = sweep("ln M", sizes, found.get, {"exp4": "1/2"}, math.log)
    plain, second = sweep("M", sizes, found.get, {"exp4": "near 0", "exp3-experts": "1/2"})
    yield "More experts", "experts", (logs + plain, first | second)


def needle():
    rows = []
    for rounds in HORIZONS:
        for world in ("needle", "needle:reduction=true"):
            least = ob.simulate(world, ON_A_LINE, rounds=rounds, seeds=20).table.sort("regret").row(0, named=True)
            share = f"{least['regret'] / rounds ** (2 / 3):.2f}"
            rows.append(
                {"world": f"`{world}`", "T": f"{rounds:,}", "least regret / T^⅔": share, "by": least["algorithm"]}
            )
    return rows


def curves_under_bounds():
    cases = [("contexts", name) for name in (*PER_CONTEXT, "exp4:class=partition,depth=2", "greedy", "explore-exploit")]
    cases += [("experts", "exp4"), ("experts", "exp3-experts"), ("lipschitz", "grid")]
    for world, name in cases:
        curve = ob.simulate(world, name, rounds=100_000).details["curves"]
        rounds = curve["round"].to_list()
        band = curve["low"].to_list(), curve["high"].to_list()
        lines = {"bound": (rounds, curve["bound"].to_list(), None), "regret": (rounds, curve["regret"].to_list(), band)}
        yield f"{name} on {world}", "rounds", lines


def long_exp4(rounds=100_000_000):
    """The extremes of EXP4's weights after very many rounds at a high learning rate."""
    world = built_in("experts:experts=8", rounds, 0)
    batch = next(world.log.batches(["context"]))
    algorithm = parse_algorithm("exp4:eta=0.1", BanditProblem.of(world.log, world.experts, "finite", 0))
    run, contexts, reward_rng = Run(algorithm, rounds, generator(0)), algorithm.representation(batch), generator(1)
    for rows in world.process.order(len(batch), rounds, np.random.default_rng(0)):
        run.play(batch, contexts, RewardDistribution(np.ascontiguousarray(batch.rewards), BERNOULLI), rows, reward_rng)
    logs = -run.learner.state.eta * run.learner.state.loss
    assert np.isfinite(logs).all()
    return f"After {run.rounds:,} rounds, EXP4's log weights run from {logs.min():.3g} to {logs.max():.3g}."


def main(folder=None):
    sweeps = list(growth())
    print_table([row for _, _, (rows, _) in sweeps for row in rows])
    print()
    largest = dict(sorted(ratios, key=lambda pair: pair[1]))
    print_table([{"algorithm": f"`{name}`", "largest regret / bound": f"{r:.2f}"} for name, r in largest.items()])
    print()
    print_table(needle())
    print("\n" + long_exp4())
    if folder:
        Path(folder, "regret-bounds.svg").write_text(panels(list(curves_under_bounds()), columns=3))
        plots = [(title, axis, curves) for title, axis, (_, curves) in sweeps]
        Path(folder, "regret-growth.svg").write_text(panels(plots, columns=2, logarithmic=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
