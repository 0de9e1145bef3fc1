"""`learn` under a budget and under a guardrail, on simulated campaigns whose effects are known.

Run: python benchmarks/budgets.py [--seeds 10] [--rows 100000] [--guardrails 100]
"""

import argparse

import numpy as np
import polars as pl
from harness import in_parallel, print_table, rounded
from learning_tables import frame_of
from uplift import log_of
from uplift_worlds import World, arms, converts, sigmoid

import offbandit as ob

VALUE = 40.0  # of one conversion


def conversions(x):
    effects = arms(0, 0.4 + 0.45 * x[:, 0], 0.6 + 0.5 * (x[:, 1] > 0.5) + 0.3 * x[:, 2])
    return sigmoid(-2.6 + 0.4 * x[:, [3]] - 0.2 * x[:, [0]] + effects)


CAMPAIGN = World(100_000, 15, conversions, converts, (0, 0.5, 1.5))
CASES = {
    "a tight budget": {"budget": 0.1},
    "a loose budget": {"budget": 0.4},
    "20% of the rows": {"budget": "20%"},
    "a budget and a capacity": {"budget": 0.3, "capacity": {2: 0.05}},
}


def usages(options, costs):
    """What each action uses of each constraint, (constraints, actions), and the limits."""
    budget, actions = options["budget"], np.arange(len(costs))
    first = (actions != 0, float(budget[:-1]) / 100) if isinstance(budget, str) else (costs, budget)
    rows = [first, *((actions == action, share) for action, share in options.get("capacity", {}).items())]
    return np.array([usage for usage, _ in rows], dtype=float), np.array([limit for _, limit in rows])


def best_gain(gains, usage, limits):
    """The value of the best allocation, by duality: the least over λ ≥ 0 of E max_a (gain − λ · usage) + λ · limits."""
    from scipy.optimize import minimize

    def dual(prices):
        return (gains - np.abs(prices) @ usage).max(axis=1).mean() + np.abs(prices) @ limits

    return minimize(dual, np.ones(len(limits)), method="Nelder-Mead").fun


def probabilities(policy, x, actions):
    """(rows, actions): the policy's whole distribution, which has none of the noise of drawing from it."""
    log = ob.read_log(frame_of(x).with_columns(action=np.arange(len(x)) % actions, reward=0.0), propensity="uniform")
    batch = log.sample(len(x), policy.columns)
    return policy.choose(batch).table(actions)


def under_budget(options, classes, rows, seed, world=CAMPAIGN, new_rows=500_000):
    """The share of the best allocation's net gain, the spend over the budget, and whether the intervals hold."""
    costs, x = np.array(world.costs), world.test(new_rows)
    priced = {"reward_value": VALUE, "action_cost": dict(enumerate(world.costs))}
    fit = ob.learn(log_of(world, seed, rows), classes, features="x*", **priced, **options)
    net = VALUE * world.means(x) - costs
    gains, (usage, limits), played = net - net[:, [0]], usages(options, costs), probabilities(fit.policy, x, len(costs))
    used, spend = usage @ played.mean(axis=0), fit.details["spending"].row(-1, named=True)
    value = fit.table.filter(policy="learned").row(0, named=True)
    return {
        "gain": (played * gains).sum(axis=1).mean() / best_gain(gains, usage, limits),
        "overspend": (used / limits).max() - 1,
        "spend covered": spend["low"] <= used[0] <= spend["high"],
        "value covered": value["low"] <= (played * net).sum(axis=1).mean() <= value["high"],
    }


def complaints(x):
    return 0.01 + arms(0, 0.01, 0.04) * 2 * sigmoid(2 * x[:, [2]])


def under_guardrail(classes, rows, seed, limit=0.015):
    """Whether the rule is shown, whether it truly holds, and the share of the best gain within the limit."""
    frame, x, rng = log_of(CAMPAIGN, seed, rows), CAMPAIGN.test(), np.random.default_rng([seed, 2])
    chance = complaints(frame.select("^x.*$").to_numpy())[np.arange(rows), frame["action"]]
    frame = frame.with_columns(complaint=pl.Series(converts(rng, chance)))
    fit = ob.learn(frame, classes, features="x*", baseline="constant:0", require=f"complaint<=+{limit}")
    played = probabilities(fit.policy, x, 3)
    gain, harm = ((played * (means - means[:, [0]])).sum(axis=1).mean() for means in (conversions(x), complaints(x)))
    return {"shown": fit.passed, "holds": harm <= limit, "share of the limit used": harm / limit, "gain": gain}


def summary(name, found, **extremes):
    means = {key: float(np.mean([each[key] for each in found])) for key in found[0]}
    worst = {f"{pick.__name__} {key}": float(pick(each[key] for each in found)) for key, pick in extremes.items()}
    return {"case": name} | means | worst


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=CAMPAIGN.rows)
    parser.add_argument("--guardrails", type=int, default=100, help="logs of 30,000 rows for each class")
    given = parser.parse_args()
    cases = [(name, options, "auto") for name, options in CASES.items()]
    cases += [(f"a loose budget, {name}", CASES["a loose budget"], name) for name in ("tree", "linear", "forest")]
    table = []
    for name, options, classes in cases:
        found = in_parallel(under_budget, [(options, classes, given.rows, seed) for seed in range(given.seeds)])
        table.append(summary(name, found, gain=min, overspend=max))
    print_table(rounded(table))
    runs = {name: [(name, 30_000, seed) for seed in range(given.guardrails)] for name in ("auto", "tree")}
    print_table(rounded([summary(name, in_parallel(under_guardrail, cases)) for name, cases in runs.items()]))
