"""The regret of default `learn` on simulated campaigns, beside the T-, X- and R-learners and EconML's forest.

Regret is a percentage of the best constant action's, on fresh rows. The peers' results are kept in the cache, since
they take about two minutes for each seed of the main worlds.

Run: python benchmarks/uplift.py [--seeds 20] [--worlds main|shapes|further]
"""

import argparse
import json

import numpy as np
from harness import cached, in_parallel, peer, print_table
from learning_tables import frame_of
from uplift_worlds import GROUPS, WORLDS

import offbandit as ob

OURS = {"all rows": 0.0, "default hold-out": 0.3}


def log_of(world, seed, rows=None):
    x, action, reward, chances = world.log(seed, rows)
    return frame_of(x).with_columns(action=action, reward=reward, propensity=chances[np.arange(len(x)), action])


def costs_of(world):
    return {"action_cost": dict(enumerate(world.costs))} if any(world.costs) else {}


def regret(name, seed, holdout, classes=None):
    world = WORLDS[name]
    fit = ob.learn(log_of(world, seed), classes, features="x*", holdout=holdout, **costs_of(world))
    return world.regret(fit.policy.predict(frame_of(world.test()))["action"].to_numpy())


def regrets(name, seeds):
    """Each learner's regret for each seed."""

    def write(path):
        path.write_text(peer("uplift.py", name, 0, seeds).output)

    theirs = json.loads(cached(f"uplift-{name}-{seeds}.json", write).read_text())
    ours = {key: in_parallel(regret, [(name, seed, share) for seed in range(seeds)]) for key, share in OURS.items()}
    return ours | {key: [each[key] for each in theirs] for key in theirs[0]}


def row(name, found):
    """The lead is over the peer with the least mean, with the standard error of the paired difference."""
    gap = np.subtract(min((found[key] for key in found if key not in OURS), key=np.mean), found["all rows"])
    lead = f"{gap.mean():+.1f} ± {gap.std(ddof=1) / np.sqrt(len(gap)):.1f}"
    return {"world": name} | {key: f"{np.mean(values):.1f}" for key, values in found.items()} | {"lead": lead}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--worlds", choices=GROUPS, default="main")
    given = parser.parse_args()
    found = {name: regrets(name, given.seeds) for name in GROUPS[given.worlds]}
    means = {key: np.mean([each[key] for each in found.values()], axis=0) for key in next(iter(found.values()))}
    print_table([row(name, each) for name, each in (found | {"mean": means}).items()])
