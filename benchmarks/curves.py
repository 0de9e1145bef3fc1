"""Costs and the Qini curve: how often their intervals cover in simulated logs, and how long the curve takes.

python benchmarks/curves.py coverage [RUNS] [WORLD ...]
python benchmarks/curves.py speed [ROWS]
"""

import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
from harness import cached, ours, workload

import offbandit as ob

LABELS = np.array(["none", "mail", "call"])
POPULATION = 400_000


@dataclass(frozen=True)
class World:
    """A mail test. The effect of mail rises with x, and that of a call with z; unless `flat`, where neither varies."""

    rows: int
    rate: float = 0.2  # of buying, under the control
    actions: int = 2
    flat: bool = False
    control_share: float | None = None  # by default, all actions are equally likely
    softmax: bool = False  # the logging policy follows the context
    baskets: bool = False  # a purchase is log-normal
    by_row: bool = False  # the value and the costs
    unit_size: int = 1  # rows that share a context, a taste and an action
    downsampled: bool = False  # a fifth of the rows that did not buy are kept
    features: bool = False
    ties: bool = False
    full: bool = False  # every action's reward is shown, and has no noise

    def contexts(self, rng, rows):
        """The columns known before the action; then each action's true rate of buying, its cost, and the value."""
        x, z = (np.repeat(each, self.unit_size) for each in rng.random((2, rows // self.unit_size)))
        lifts = np.column_stack([0 * x, 1.5 * x**2, 1.8 * z])[:, : self.actions]
        base = (0.5 + x)[:, None]
        rates = self.rate * (base + (np.array([0, 0.5, 0.9])[: self.actions] if self.flat else lifts))
        value = np.exp(rng.normal(-0.125, 0.5, len(x)) if self.by_row else 0 * x) / self.rate
        costs = np.array([0, 0.4, 0.9])[: self.actions] * (rng.uniform(0.5, 1.5, rates.shape) if self.by_row else 1)
        gains = (lifts.round(0) if self.ties else lifts) * (value * self.rate)[:, None]
        columns = {"x": x, "z": z, "value": value, "plan": LABELS[(x > 0.5) * (self.actions - 1)]}
        for action in range(1, self.actions):
            columns[f"gain_{LABELS[action]}"] = gains[:, action]
            columns[f"cost_{LABELS[action]}"] = np.broadcast_to(costs, rates.shape)[:, action]
        return pl.DataFrame(columns), rates, np.broadcast_to(costs, rates.shape), value

    def log(self, rng):
        frame, rates, _, _ = self.contexts(rng, self.rows)
        if self.full:
            return frame.with_columns(**{f"pays_{LABELS[a]}": rates[:, a] for a in range(self.actions)})
        rows, index = len(frame), np.arange(len(frame))
        odds = np.exp(4 * self.softmax * np.outer(frame["x"] - 0.4, np.arange(self.actions)))
        if self.control_share:
            odds[:, 0] = (self.actions - 1) * self.control_share / (1 - self.control_share)
        odds /= odds.sum(axis=1, keepdims=True)
        draw, taste = (np.repeat(each, self.unit_size) for each in rng.random((2, rows // self.unit_size)))
        action = (draw[:, None] > odds.cumsum(axis=1)[:, :-1]).sum(axis=1)
        bought = rng.random(rows) < rates[index, action] * (2 * taste if self.unit_size > 1 else 1)
        frame = frame.with_columns(
            action=LABELS[action],
            reward=bought * (rng.lognormal(-0.5, 1, rows) if self.baskets else 1.0),
            propensity=odds[index, action],
            user=index // self.unit_size,
            weight=np.where(bought, 1.0, 5.0),
        )
        return frame.filter(bought | (rng.random(rows) < 0.2)) if self.downsampled else frame

    @property
    def roles(self):
        fixed = dict(zip(LABELS[1 : self.actions].tolist(), (0.4, 0.9), strict=False))
        return {
            "reward_value": "value" if self.by_row else 1 / self.rate,
            "action_cost": "columns:cost_" if self.by_row else fixed,
            "features": ["x", "z"] if self.features else None,
            "model": None if self.features or self.full else "mean",
            "unit": "user" if self.unit_size > 1 else "none",
            "sample_weight": "weight" if self.downsampled else None,
            "rewards": "pays_" if self.full else None,
        }


class Truth:
    """A world's true curve, from the rule's choices at a fine grid of prices in a large population."""

    def __init__(self, world, rows=POPULATION):
        frame, rates, costs, value = world.contexts(np.random.default_rng(0), rows)
        worth, index = rates * value[:, None], np.arange(len(frame))
        gains = np.column_stack([0 * value, frame.select(pl.selectors.starts_with("gain_")).to_numpy()])
        prices = np.quantile((gains[:, 1:] / costs[:, 1:]).ravel(), np.linspace(0, 1, 61))
        prices = np.unique([-1e-9, *prices, *np.linspace(1e-9, 3, 31), 1e9])[::-1]
        plays = ((gains - price * costs).argmax(axis=1) for price in prices)
        points = [(costs[index, play].mean(), (worth[index, play] - worth[:, 0]).mean()) for play in plays]
        self.spend, self.gain = np.array(points).T
        plan = np.where(frame["plan"] == "none", 0, world.actions - 1)
        self.net = (worth - costs)[index, plan].mean()
        self.lift = self.net - (worth - costs)[:, 0].mean()
        ranked = (worth[:, 1] - worth[:, 0])[np.argsort(-gains[:, 1] / costs[:, 1])]
        toc = ranked.cumsum() / (index + 1) - ranked.mean()
        self.autoc = 0.0 if world.flat else toc.mean() if world.actions == 2 and not world.ties else None

    def at(self, spend):
        return np.interp(spend, self.spend, self.gain)


WORLDS = {
    "clicks": World(4000),
    "short": World(300),
    "rare": World(5000, rate=0.01),
    "very rare": World(3000, rate=0.003),
    "rare, 10% control": World(10_000, rate=0.01, control_share=0.1),
    "baskets": World(6000, rate=0.03, baskets=True),
    "three actions": World(6000, actions=3),
    "by row": World(6000, actions=3, by_row=True),
    "ties": World(4000, actions=3, ties=True),
    "softmax": World(6000, actions=3, softmax=True),
    "features": World(3000, features=True),
    "units": World(2000, rate=0.1, unit_size=20),
    "downsampled": World(10_000, rate=0.02, downsampled=True),
    "full information": World(500, actions=3, by_row=True, full=True),
    "noise": World(4000, flat=True),
    "noise, three actions": World(6000, actions=3, flat=True),
    "noise, rare": World(10_000, rate=0.01, control_share=0.1, flat=True),
    "noise, baskets": World(10_000, rate=0.03, control_share=0.2, baskets=True, flat=True),
    "noise, units": World(2000, rate=0.1, unit_size=20, flat=True),
}


def covers(low, truth, high):
    return np.nan if low is None or truth is None else float(low - 1e-9 <= truth <= high + 1e-9)


def one_run(world, truth, seed):
    """Whether each interval covers, with NaN where none is given; and whether the curve does at each budget."""
    log = world.log(np.random.default_rng([1, seed]))
    result = ob.evaluate(log, "column:plan", baseline="constant:none", curve="gain_", **world.roles)
    facts, net = result.facts["curve"], result.table.row(1, named=True)
    points = result.findings.details["curve"][1:-1]
    peak, is_judged = facts["peak"], net["verdict"] is not None
    best = truth.spend[(truth.gain - truth.spend).argmax()]
    step = points[0]["spend"]
    found = {
        "net": covers(net["low"], truth.net, net["high"]) if is_judged else np.nan,
        "net lift": covers(net["lift_low"], truth.lift, net["lift_high"]) if is_judged else np.nan,
        "AUTOC": covers(facts["autoc_low"], truth.autoc, facts["autoc_high"]),
        "peak": covers(peak["net_low"], truth.at(peak["spend"]) - peak["spend"], peak["net_high"]) if peak else np.nan,
        "best budget": covers(peak["spend_low"] - step, best, peak["spend_high"] + step) if peak else np.nan,
        "found": float(facts["verdict"] in ("better", "worse")),
    }
    return found, {each["spend"]: covers(each["low"], truth.at(each["spend"]), each["high"]) for each in points}


def coverage(runs, names):
    print("| world | curve | its worst budget | given | net | net lift | AUTOC | peak | best budget | verdicts |")
    for name in names or WORLDS:
        world = WORLDS[name]
        truth = Truth(world)
        found, by_budget = zip(*(one_run(world, truth, seed) for seed in range(runs)), strict=True)
        curve = pl.DataFrame([{str(key): hit for key, hit in each.items()} for each in by_budget]).fill_nan(None)
        common = [column for column in curve if 2 * column.count() > runs]
        shares = (
            [np.mean([each.mean() for each in common]), min(each.mean() for each in common)] if common else [None] * 2
        )
        given = np.mean([~np.isnan(hit) for each in by_budget for hit in each.values()])
        shares += [given, *pl.DataFrame(found).fill_nan(None).mean().row(0)]
        print(f"| {name} | {' | '.join('–' if each is None else f'{each:.1%}' for each in shares)} |", flush=True)


def speed(rows):
    def write(path):
        frame = workload(rows, actions=5, uniform=True)
        frame.with_columns(**{f"gain_{a}": pl.col(f"x{a}") + 0.3 * a for a in range(1, 5)}).write_parquet(path)

    call = ["evaluate", cached(f"curve-{rows}.parquet", write), "--format", "json"]
    costs = ["--reward-value", "10", "--action-cost", "1=0.1,2=0.2,3=0.4,4=0.8"]
    for name, roles in {"no costs": [], "costs": costs, "costs and features": [*costs, "--features", "x*"]}.items():
        policy, curve = (
            ours(*call, *roles, *asked).seconds for asked in (["--policy", "column:proposed"], ["--curve", "gain_"])
        )
        print(f"{name}: one policy {policy:.2f} s, the curve {curve:.2f} s, {curve / policy:.1f} times", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "speed":
        speed(int(sys.argv[2]) if sys.argv[2:] else 1_000_000)
    else:
        coverage(int(sys.argv[2]) if sys.argv[2:] else 1000, sys.argv[3:])
