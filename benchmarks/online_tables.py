"""Mean reward on labelled tables: our contextual algorithms at their defaults and tuned, and Vowpal Wabbit's explorers.

Each round draws a row at random. With common rewards only its label pays, and always. With rare rewards its label pays
1 with a chance of 3%, and any other action with 0.5%. A run scores the mean chance of the actions that it played.

A best setting is the one with the highest mean over a group of tables, chosen afterwards, for each kind of reward. Our
default exploration was tuned on the first group alone, and the penalty for rare rewards on both. VW's learning rate is
swept along with its exploration.

Run: python benchmarks/online_tables.py [SEEDS]
Refitting a model is slow, so epsilon-greedy gets a third of the seeds.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import PEERS, cached, peer, print_table
from learning_tables import frame_of, table

import offbandit as ob
from offbandit.engine import Threads
from offbandit.online.simulation.environment import ALL, Environment, RoundProcess
from offbandit.online.simulation.simulating import SimulationSettings, simulate


class Rewards(NamedTuple):
    right: float
    wrong: float
    rounds: int
    learning_rates: tuple[float, ...]  # VW's, whose default is 0.5


KINDS = {"common": Rewards(1.0, 0.0, 3_000, (0.5, 2.0, 8.0)), "rare": Rewards(0.03, 0.005, 50_000, (0.03, 0.1, 0.5))}
GROUPS = {
    "tuning": ("ecoli", "vehicle", "pendigits", "wine", "friedman"),
    "held out": ("glass", "satimage", "digits", "breast_cancer", "clusters"),
}
SWEEPS = (  # an algorithm at its defaults, one of its settings, and values for that
    ("linucb", "alpha", (0.03, 0.06, 0.125, 0.25, 0.5, 1)),
    ("lints", "alpha", (0.01, 0.03, 0.06, 0.125, 0.25, 0.5)),
    ("squarecb", "gamma", (3, 10, 30, 100, 300, 1000)),
    ("epsilon-greedy:model=linear", "epsilon", (0, 0.02, 0.05, 0.15)),
    ("linucb", "penalty", (30, 300, 3000)),
)
EXPLORERS = {
    "epsilon": ("--epsilon 0.02", "--epsilon 0.1"),
    "bag": ("--bag 4 --greedify", "--bag 8 --greedify"),
    "cover": ("--cover 4 --psi 0.01 --nounif", "--cover 4 --psi 0.1 --nounif"),
    "squarecb": ("--squarecb --gamma_scale 10", "--squarecb --gamma_scale 1000"),
    "regcb": tuple(f"--regcbopt --cb_min_cost -1 --cb_max_cost 0 --mellowness {value}" for value in (0.001, 0.1)),
    "softmax": ("--softmax --lambda 30", "--softmax --lambda 300"),
}
VW_SEEDS = 2  # it is far slower


def world(name, kind):
    """Standardised features, and each action's chance of paying in each row."""
    x, y = table(name)
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-12)
    return x, np.where(y[:, None] == np.arange(y.max() + 1), kind.right, kind.wrong)


def our_rewards(name, kind, specs, seeds, seed=0):
    """Each spec's mean reward. `ob.simulate` would pay a table's values as they are, so this draws clicks from them."""
    x, means = world(name, kind)
    frame = frame_of(x).with_columns(**{f"pays{arm}": column for arm, column in enumerate(means.T)})
    log = ob.read_log(frame, rewards="pays", features="x*", reward_range=(0, 1))
    settings = SimulationSettings(name, specs, None, ALL, kind.rounds, seeds, 0.95, seed)
    found = simulate(Environment(log, RoundProcess(), "linear", ALL, ()), settings, Threads(1))
    return {row["algorithm"]: kind.right - row["regret"] / kind.rounds for row in found.results}


def vw_settings(explorer, kind):
    return [f"{options} -l {rate:g}" for options in EXPLORERS[explorer] for rate in kind.learning_rates]


def vw_run(name, kind, seed):
    """Each setting's mean reward in one run. It is kept in the cache, since it takes most of the time."""
    settings = [options for explorer in EXPLORERS for options in vw_settings(explorer, kind)]

    def write(path):
        (x, means), rng = world(name, kind), np.random.default_rng(seed)
        rows = rng.integers(len(x), size=kind.rounds)
        with tempfile.TemporaryDirectory() as folder:
            rounds = Path(folder, "rounds.npz")
            np.savez(rounds, x=x[rows], means=means[rows], rewards=rng.random(means[rows].shape) < means[rows])
            path.write_text(peer("online_tables.py", rounds, *settings).output)

    return json.loads(cached(f"vw-{name}-{zlib.crc32(repr((kind, seed, settings)).encode())}.json", write).read_text())


def averaged(runs):
    return {key: np.mean([run[key] for run in runs]) for key in runs[0]}


def compare(names, kind, seeds):
    """A row for each of our algorithms, and for each of VW's explorers."""
    uniform = np.mean([world(name, kind)[1].mean() for name in names])
    yield {"algorithm": "uniform", "default": f"{uniform:.4g}"}
    for spec, setting, values in SWEEPS:
        sweep = [f"{spec}{',' if ':' in spec else ':'}{setting}={value:g}" for value in values]
        repeats = -(-seeds // 3) if "model" in spec else seeds
        mean = averaged(runs := [our_rewards(name, kind, [spec, *sweep], repeats) for name in names])
        best, each = max(sweep, key=mean.get), np.mean([max(map(run.get, sweep)) for run in runs])
        yield {
            "algorithm": spec,
            "default": f"{mean[spec]:.4g}",
            "best": f"{mean[best]:.4g}",
            "best setting": best.replace(",", ":").split(":")[-1],
            "default against best": f"{mean[spec] / mean[best] - 1:+.1%}",
            "against each table's best": f"{mean[spec] / each - 1:+.1%}",
        }
    if PEERS:
        mean = averaged([vw_run(name, kind, seed) for name in names for seed in range(VW_SEEDS)])
        for explorer in EXPLORERS:
            best = max(vw_settings(explorer, kind), key=mean.get)
            yield {"algorithm": f"VW {explorer}", "best": f"{mean[best]:.4g}", "best setting": best}


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 12
    for rewards, kind in KINDS.items():
        for group, names in GROUPS.items():
            rows = list(compare(names, kind, seeds))
            print(f"\n{rewards.capitalize()} rewards, {group} tables: {', '.join(names)}\n")
            print_table([dict.fromkeys(rows[1], "") | row for row in rows])
    if not PEERS:
        print("\nVW was skipped: set OFFBANDIT_PEERS to the Python of the peers' environment.")
