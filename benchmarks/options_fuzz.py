"""Run every command with drawn options on small logs of many kinds. An exit code above 2, or a NaN, is a failure.

python benchmarks/options_fuzz.py CALLS [SEED] [--only COMMAND]
"""

import argparse
import contextlib
import faulthandler
import io
import math
import os
import random
import re
import shlex
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import polars as pl

import offbandit
from offbandit.cli.main import execute
from offbandit.estimators import ESTIMATORS
from offbandit.stats.intervals import METHODS

COMMANDS = ("evaluate", "learn", "predict", "replay", "simulate", "check", "convert")
LEFT_OUT = {"--scheduler", "--action-id"}  # a cluster has its own tests, and files_fuzz.py has Vowpal Wabbit's logs
HANG_SECONDS = 180

RANGES = {
    "clicks": (0, 1),
    "rare": (0, 1),
    "revenue": (0, 5000),
    "costs": (0, 100),
    "signed": (-10, 10),
    "huge": (0, 1e15),
    "tiny": (0, 1e-169),
    "zeros": (0, 1),
    "constant": (0, 5),
}
# What an option is now and then given in place of its drawn value.
ODD_NUMBERS = ["0", "1", "-1", "0.999999999", "1e-300", "1e300", "-1e300", "inf", "nan"]
ODD_COLUMNS = ["id", "user", "sent", "day", "local", "age", "score", "city", "member", "same", "empty", "offer"]
ODD_COLUMNS += ["ratio", "vector", "wait", "reward", "errors", "proposed"]
MODELS = """
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

classifier, regressor = LogisticRegression(), Ridge()

def rule(rows):
    return np.where(rows["age"].fill_null(0).to_numpy() > 40, "A", "B")
"""


class Kind(NamedTuple):
    """All that decides a log's content."""

    design: str  # uniform, skewed, single (one action), offers, slots, pages, real (actions), full (information)
    reward: str
    rows: int
    gaps: str  # none, context, or all: where values are missing
    suffix: str

    @property
    def path(self):
        return f"{self.design}-{self.reward}-{self.rows}-{self.gaps}.{self.suffix}"

    @property
    def earlier(self):
        """Another log of this kind, for a warm start."""
        return self._replace(rows=90)

    def write(self):
        frame = self._frame()
        pl.DataFrame({"id": ["A", "B", "C"], "size": [1.0, 3, 2], "kind": ["x", "x", "y"]}).write_csv("items.csv")
        if self.design == "pages":
            second = pl.col("action").replace({"A": "B", "B": "C", "C": "A"})
            twice = (pl.concat_list(name, name) for name in ("reward", "propensity", "latency", "errors"))
            frame = frame.with_columns(*twice, action=pl.concat_list("action", second))
        if self.suffix in ("csv", "jsonl"):
            frame = frame.with_columns(pl.col("wait").dt.total_seconds())
        if self.suffix == "csv":
            frame = frame.with_columns(pl.col("vector").list.first())
            lists = pl.selectors.list().cast(pl.List(pl.String)).list.join("|")
            frame.with_columns(lists).write_csv(self.path)
        else:
            {"parquet": frame.write_parquet, "jsonl": frame.write_ndjson, "arrow": frame.write_ipc}[self.suffix](
                self.path
            )

    def _frame(self):
        rng, rows, labels = np.random.default_rng(self.rows), self.rows, np.array(["A", "B", "C"])
        age, real = rng.integers(18, 80, rows), self.design == "real"
        odds = np.tile({"skewed": [0.9, 0.09, 0.01], "single": [1.0, 0, 0]}.get(self.design, [1.0, 1, 1]), (rows, 1))
        offered = (rng.random((rows, 3)) < 0.7) | (np.arange(3) == rng.integers(0, 3, (rows, 1)))
        odds = odds * offered if self.design == "offers" else odds
        odds /= odds.sum(1, keepdims=True)
        action = (rng.random((rows, 1)) > odds.cumsum(1)[:, :2]).sum(1)
        rewards = self._rewards(rng, 0.2 + 0.4 * (np.arange(3) == (age[:, None] > 40)))
        sent = np.datetime64(datetime(2024, 1, 1)) + rng.integers(0, 24 * 60, rows) * np.timedelta64(1, "h")
        frame = pl.DataFrame(
            {
                "id": np.arange(rows),
                "user": rng.integers(0, rows // 4 + 1, rows),
                "sent": sent,
                "day": sent.astype("datetime64[D]"),
                "age": age,
                "score": rng.normal(size=rows),
                "city": rng.choice(["Oslo", "Rome", "Lyon", "Bern"], rows, p=[0.6, 0.3, 0.095, 0.005]),
                "member": rng.random(rows) < 0.5,
                "same": np.ones(rows),
                "empty": pl.Series([None] * rows, dtype=pl.Float64),
                "ratio": np.where(age > 22, 1 / age, np.where(age > 19, np.nan, np.inf)),
                "vector": rng.normal(size=(rows, 2)).tolist(),
                "local": pl.Series(sent).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris"),
                "wait": sent - sent.min(),
                "slot": rng.integers(1, 4, rows),
                "weight": rng.choice([1.0, 1.0, 10.0], rows),
                "offer": [labels[row].tolist() for row in offered],
                "action": (action + rng.random(rows)) * 10 / 3 if real else labels[action],
                "propensity": np.full(rows, 0.1) if real else odds[np.arange(rows), action],
                "reward": rewards[np.arange(rows), action],
                "latency": rng.exponential(100, rows),
                "errors": np.zeros(rows),
                "proposed": age / 8 if real else labels[(age > 40).astype(int)],
                "chance": np.full(rows, 0.1 if real else 1 / 3),
            }
            | {f"logger_{label}": odds[:, place] for place, label in enumerate(labels)}
            | {f"target_{label}": np.full(rows, share) for label, share in zip(labels, (0.5, 0.5, 0), strict=True)}
            | {f"guess_{label}": np.full(rows, rewards[:, place].mean()) for place, label in enumerate(labels)}
            | {f"pays_{label}": rewards[:, place] for place, label in enumerate(labels) if self.design == "full"}
        )
        context = ["age", "score", "city", "member", "day"]
        gaps = {"none": [], "context": context, "all": [*context, "reward", "pays_A", "latency"]}[self.gaps]
        return frame.with_columns(
            pl.when(pl.Series(rng.random(rows) > 0.1)).then(name).alias(name) for name in gaps if name in frame
        )

    def _rewards(self, rng, rate):
        paid = rng.random(rate.shape) < rate
        return {
            "clicks": paid * 1.0,
            "rare": paid * (rng.random(rate.shape) < 0.02) * 1.0,
            "revenue": paid * rng.lognormal(3, 1, rate.shape),
            "costs": rng.uniform(1, 50, rate.shape) + 20 * ~paid,
            "signed": rng.uniform(-5, 0, rate.shape) + 4 * paid,
            "huge": paid * rng.uniform(0, 1e15, rate.shape),
            "tiny": paid * rng.uniform(0, 1e-169, rate.shape),
            "zeros": 0.0 * paid,
            "constant": 0.0 * paid + 3,
        }[self.reward]


class Draw:
    """Draws one command's options for a kind of log. Most are valid together, so that calls reach deep code."""

    def __init__(self, rng):
        self.rng = rng
        self.kind = Kind(
            rng.choice(
                ["uniform", "uniform", "uniform", "skewed", "skewed", "offers", "slots", "pages", "real", "full"] * 2
                + ["single"]
            ),
            rng.choice(["clicks", "clicks", "revenue", *RANGES]),
            rng.choice([400, 400, 400, 1500, 1500, 60, 60] * 2 + [12, 12, 4, 2, 1]),
            rng.choice(["none", "none", "context", "all"]),
            rng.choice(["parquet", "parquet", "csv", "csv", "jsonl", "arrow"]),
        )
        self.real, self.full = self.kind.design == "real", self.kind.design == "full"
        self.features = rng.choice(
            ["age,city", "age,score,city,member", "city", "score", "day,member", "same,city", "vector,local", ""]
        )
        self.has_labels = self.kind.design not in ("real", "pages")
        self.has_single_labels = self.has_labels and self.kind.design != "slots"
        self.rules = ["better", "reward>=-2%", "reward<=0.1"]
        self.rules += [] if self.full else ["latency<=+5%", "latency:better", "errors<=0%", "errors>=0"]
        self.independent = True
        self.has_items = not self.real and self.chance(20)

    def chance(self, percent):
        return self.rng.randrange(100) >= 100 - percent

    def maybe(self, percent, option, *values, most=1):
        """Nothing, or the option with one of the values, up to `most` times. A tuple is a value of several words."""
        if not self.chance(percent):
            return []
        chosen = self.rng.sample(values, self.rng.randint(1, min(most, len(values)))) if values else [()]
        return [str(word) for value in chosen for word in (option, *(value if isinstance(value, tuple) else [value]))]

    def evaluate(self, *given):
        return [
            *("evaluate", self.kind.path, *given, *self.roles(), *(policies := self.policies(75)), *self.question()),
            *self.maybe(45 * bool(policies), "--require", *self.rules, most=2),
            *self.maybe(10, "--allow-unseen"),
            *self.maybe(10, "--looks", 2, 365),
            *self.maybe(15, "--effect", 0.01, -0.5, 1e-9, 1e6),
            *(curve := self.maybe(25 * self.has_labels, "--curve", "guess_", "guess_", "target_", "score", "same")),
            *self.maybe(90 * bool(curve), "--control", "A", "A", "C"),
            *self.report(),
        ]

    def learn(self, *given):
        """What is `given` writes a policy file, so the classes must fit in one."""
        rules = ["constant", *(["table", "table:by=city", "tree", "tree:depth=1,min_leaf=0.1"] * bool(self.features))]
        models = ["tree:depth=3,bins=4", "linear", "forest:trees=3", "boosting:rounds=3", "auto"]
        models += ["regression:centres=10,trees=5", "finite:model=tree,depth=1+2", "effect", "effect:model=boosted"]
        models += [] if given else ["python:fuzzed:classifier", "python:fuzzed:regressor"]
        if self.kind.design in ("slots", "pages") or (self.has_items and self.chance(70)):
            classes = self.maybe(60, "--class", "scorer", "scorer:linear", "scorer:boosting")
        elif self.chance(20):
            classes = [*self.policies(100, stored=True), *self.maybe(70, "--class", "finite", "auto")]
        elif self.chance(40) or not self.features:
            classes = self.maybe(100, "--class", *rules, most=2)
            classes += self.maybe(30 * (self.kind.design != "offers"), "--sql", "out.sql")
        else:
            classes = self.maybe(95, "--class", *rules, *models, *models, most=2)
        return [
            *("learn", self.kind.path, *given, *self.roles(), *classes, *self.question()),
            *self.maybe(50, "--objective", "ips", "ips", "dr"),
            *self.maybe(25, "--holdout", 0, 0.05, 0.5, 0.9),
            *self.maybe(10, "--allow-unseen"),
            *self.maybe(15, "--max-rows", 100, 1000),
            *self.maybe(10, "--refit"),
            *(limits := self.maybe(25 * self.has_single_labels, "--budget", "20%", "0%", "100%", 0.05, 1)),
            *self.maybe((10 + 80 * bool(limits)) * self.has_labels, "--control", "A", "A", "C"),
            *self.maybe(15 * self.has_single_labels, "--capacity", "B=10%", "A=0.5", "C=0%", most=2),
            *self.maybe(20, "--require", *self.rules, most=2),
            *self.report(),
        ]

    def predict(self):
        return [
            *("predict", "out.policy", self.kind.path),
            *self.maybe(100, "--output", "out.csv", "out.tsv", "out.jsonl", "out.parquet"),
            *self.maybe(10, "--allow-unseen"),
            *self.maybe(50, "--epsilon", 0, 0.1, 1),
            *self.maybe(40, "--id", "id", "user", "sent"),
            *self.maybe(0 if self.real else 25, "--available", "offer"),
            *self.maybe(20, "--scores"),
            *self.maybe(3, "--features", "age,city"),
            *self.maybe(3, "--actions", "A,B,C"),
            *self.maybe(2, "--cost", "reward"),
            *self.maybe(2, "--reward-value", 40),
            *self.maybe(2, "--action-cost", "B=0.1"),
            *self.items(),
            *self.dialect(),
            *self.output(),
        ]

    def replay(self):
        policies = self.policies(30, stored=True)
        return [
            *("replay", self.kind.path, *self.roles(online=True), *policies),
            *self.algorithms(self.real, "city", bool(self.features), bool(policies)),
            *self.maybe(40, "--method", "auto", "exact", "dr", "model"),
            *self.maybe(25, "--update-every", 1, 7, 1000, "1d"),
            *self.maybe(25, "--delay", 0, 5, 1000, "90m"),
            *self.maybe(15, "--warm-start", self.kind.path, self.kind.earlier.path, self.kind.earlier.path),
            *self.maybe(20, "--output", "out.algorithm"),
            *self.maybe(10, "--allow-unseen"),
            *self.maybe(25, "--horizon", 1, 2, 10, 10, 100),
            *self.maybe(100, "--seeds", 2, 1, 3),
            *self.confidence(),
            *self.report(),
        ]

    def simulate(self):
        if self.chance(35):
            self.kind, self.real, self.full = self.kind._replace(design="full"), False, True
            world = [self.kind.path, *self.rng.choice([["--rewards", "pays_"], ["--label", "proposed"]])]
            world += [*self.reading(), *self.dialect(), *(policies := self.policies(30, stored=True))]
            world += [*self.items(), *self.maybe(40 * self.has_items, "--action-features", "size", "kind")]
            world += self.algorithms(False, "city", bool(self.features), bool(policies))
            world += self.maybe(30, "--against", "all", "constant", "table:by=city", *["finite"] * bool(policies))
        else:
            name, settings = self.rng.choice(
                [
                    ("contexts", ["contexts=1", "actions=2,gap=0", "contexts=50,gap=1"]),
                    ("experts", ["experts=1", "experts=5,contexts=3"]),
                    ("linear", ["features=1", "actions=2"]),
                    ("drifting", ["phases=1", "actions=2,offered=0.1", "change=1"]),
                    ("adversarial", []),
                    ("lipschitz", ["lipschitz=50", "width=0.01,peak=0", "peak=1"]),
                    ("needle", ["reduction=true"]),
                ]
            )
            real, by = name in ("lipschitz", "needle"), "context" * (name in ("contexts", "experts"))
            world = [self.rng.choice([name, *(f"{name}:{setting}" for setting in settings)])]
            world += self.algorithms(real, by, name == "linear" or bool(by), name in ("experts", "adversarial"))
            world += self.maybe(15, "--policy", "uniform", "constant:1", most=2)
            world += self.maybe(0 if real else 30, "--against", "all", "constant", *[f"table:by={by}"] * bool(by))
        return [
            *("simulate", *world),
            *self.maybe(100 if not self.full else 60, "--rounds", 50, 300, 300, 1, 2, 7),
            *self.maybe(25, "--update-every", 1, 7, 1000),
            *self.maybe(25, "--delay", 0, 5, 1000),
            *self.maybe(20 * self.full, "--warm-start", self.kind.earlier.path),
            *self.maybe(100, "--seeds", 2, 1, 3),
            *self.maybe(30 * (world.count("--algorithm") == 1), "--log", "out.parquet"),
            *self.confidence(),
            *self.report(),
        ]

    def check(self):
        return ["check", self.kind.path, *self.roles(), *self.report()]

    def convert(self):
        return ["convert", self.kind.path, "--output", "out.parquet", *self.roles(), *self.metrics(), *self.output()]

    def algorithms(self, real, by, features, experts):
        plain = ["uniform", "epsilon-greedy", "epsilon-greedy:epsilon=0", "ucb1", "elimination", "exp3", "thompson"]
        specs = ["uniform", "grid", "grid:points=1", "grid:base=thompson", "zooming", "zooming:lipschitz=5"]
        if not real:
            specs = [*plain, "explore-exploit:class=constant,explore=1", "exp4:class=constant"]
            specs += ["ucb1:width=0+1,window=3", "thompson:discount=0.9"]
            specs += ["epsilon-greedy:model=linear", "linucb:window=20"] * features
            specs += [f"{name}:by={by}" for name in ("ucb1", "exp3", "elimination")] * bool(by)
            specs += ["linucb", "lints", "squarecb:gamma=0", "exp4:class=partition,depth=2"] * features
            specs += [
                "explore-exploit:class=tree:depth=1",
                "greedy:class=constant" if self.full else "linucb",
            ] * features
            specs += ["exp4", "exp4:eta=1000", "exp3-experts", "explore-exploit:class=finite"] * experts
        return self.maybe(90, "--algorithm", *specs, most=3)

    def policies(self, percent, stored=False):
        """If `stored`, only those that give every action's probability and fit in a policy file."""
        specs = ["uniform", "new=column:proposed", "column:prop*d"]
        if self.real:
            specs += ["constant:5", "constant:0", "sql:COALESCE(age, 0) / 10.0"]
        else:
            specs += ["constant:A", "constant:C", "columns:target_", "sql:CASE WHEN age > 40 THEN 'A' ELSE 'B' END"]
        if self.kind.design == "pages":
            specs = ["uniform", "constant:A+B", "constant:C+A"]
        if not stored:
            specs += ["greedy:size", "greedy:size,epsilon=0.1", "softmax:size,temperature=0.5"] * self.has_items
            specs += [] if self.full else ["logged", "probability:chance"]
            specs += ["python:fuzzed:rule"] * ("age" in self.features and not self.real)
            specs += ["python:fuzzed:classifier"] * bool(self.features)
        return self.maybe(percent, "--policy", *specs, most=3)

    def question(self):
        with_lambda = [f"{name}:lambda=2" for name, estimator in ESTIMATORS.items() if "lambda_" in vars(estimator)]
        methods = [name for name, method in METHODS.items() if self.independent or not method.finite_sample]
        return [
            *self.maybe(20, "--baseline", "uniform", "constant:5" if self.real else "constant:A", "column:proposed"),
            *self.maybe(40, "--estimator", "auto", *ESTIMATORS, *with_lambda, most=3),
            *self.maybe(50, "--interval", *methods),
            *self.maybe(40, "--by", "city", "age", "score", "day", "sent", "member", "same", "slot", "user", most=2),
            *self.metrics(),
            *self.confidence(),
        ]

    def metrics(self):
        return self.maybe(0 if self.full else 25, "--metric", "latency:min", "errors", most=2)

    def confidence(self):
        return self.maybe(20, "--confidence", 0.5, 0.9, 0.999999)

    def items(self):
        return ["--items", "items.csv"] * self.has_items

    def roles(self, online=False):
        design, (low, high) = self.kind.design, RANGES[self.kind.reward]
        words = {
            "offers": ["--available", "offer"],
            "slots": ["--position", "slot"],
            "pages": self.rng.choice(
                [
                    *(["--click-model", name] for name in ("independent", "independent", "cascade", "additive")),
                    *(["--click-model", "position", "--position-bias", bias] for bias in ("1,0.5", "estimate")),
                ]
            ),
            "real": ["--action-range", "0", "10"],
            "full": ["--rewards", "pays_"],
        }.get(design, [])
        if not self.full:
            derived = ["uniform", *["estimate"] * bool(self.features), *["shares"] * (design != "offers")]
            words += self.maybe(100 if self.kind.reward == "costs" else 10, "--cost", "reward") or self.maybe(
                10, "--reward", "reward"
            )
            words += self.maybe(5, "--action", "action")
            words += self.maybe(25, "--propensity", "propensity", "sql:propensity * 1", *derived * (design != "skewed"))
            words += self.maybe(0 if self.real else 10, "--logging", "logger_")
            words += self.events() if self.chance(12) else []
            words += self.maybe(12, "--strata", "city", "member", "user", "same")
            words += self.maybe(15, "--logger", "day", "city", "member", "id", "same")
        if self.real:
            words += self.maybe(40, "--bandwidth", 0.01, 1, 20) + self.maybe(30, "--lipschitz", 0, 0.1, 1e6)
        else:
            words += self.maybe(8, "--actions", "A,B,C", "A,B,C,D") + self.items()
            words += self.maybe(40 * self.has_items, "--action-features", "size", "*", "kind")
        if self.has_labels:
            words += self.maybe(20, "--action-cost", "B=0.1", "B=0.1,C=2", "A=-1", "columns:logger_")
            words += self.maybe(15, "--reward-value", 40, 0.01, "weight", "score")
        models = ["mean", *["linear", "linear", "forest", "python:fuzzed:regressor"] * bool(self.features)]
        words += self.maybe(40, "--model", *models, *["columns:guess_"] * (not self.real))
        words += self.maybe(10, "--min-propensity", 0.01, 1e-9) + self.maybe(10, "--max-weight", 100, 1e9)
        words += self.maybe(10, "--max-rate", high, (low + high) / 2)
        words += self.maybe(25, "--id", "id") + self.maybe(30, "--time", "sent", "sent", "id")
        words += self.maybe(20, "--unit", "user", "user", "id", "slot", "same", "none")
        words += self.maybe(3 if online else 15, "--sample-weight", "weight", "same")
        self.independent = not {"--unit", "--sample-weight", "estimate", "--logger", "--click-model"}.intersection(
            words
        )
        return words + self.reading() + self.dialect()

    def events(self):
        """The log serves as its own events, so each decision has at least one."""
        reward = self.rng.choice(["any:age > 40", "count:member", "sum:score", "max:age", "first:latency"])
        timed = [
            "--time",
            "sent",
            *self.maybe(70, "--window", "1h", "7d", "90d"),
            *self.maybe(30, "--event-time", "day"),
        ]
        return [
            *("--events", self.kind.path, "--reward", reward, "--event-key", self.rng.choice(["id", "id", "user"])),
            *(timed + self.maybe(20, "--until", "2024-02-01") if self.chance(80) else []),
            *self.maybe(30, "--event-id", "id", "user", "none"),
        ]

    def reading(self):
        """The roles that a table to simulate on takes too."""
        words = self.maybe(100 * bool(self.features), "--features", self.features)
        words += self.maybe(10, "--categorical", "slot", "age")
        words += self.maybe(15, "--where", "age > 30", "city = 'Oslo'", "id < 9", "day >= '2024-02-01'")
        words += self.maybe(20, "--reward-range", RANGES[self.kind.reward])
        gaps = 98 if self.kind.gaps == "all" else 3
        return words + (self.maybe(gaps // 2, "--missing-reward", 0, 1) or self.maybe(gaps, "--drop-invalid"))

    def dialect(self):
        words = self.maybe(5, "--input-format", self.kind.suffix)
        words += self.maybe(5, "--timezone", "Asia/Tokyo") + self.maybe(2, "--sheet", "log")
        if self.kind.suffix == "csv":
            values = {"--encoding": "latin-1", "--separator": ",", "--no-quotes": (), "--skip-lines": 0}
            values |= {"--decimal": ".", "--date-order": "dmy", "--na": "Bern"}
            words += [word for option, value in values.items() for word in self.maybe(5, option, value)]
        return words

    def output(self):
        return self.maybe(30, "--seed", 1, 2, 2**40) + self.maybe(60, "--format", "table", "json", "csv")

    def report(self):
        return self.output() + self.maybe(35, "--report", "out.html")


def draw_calls(rng, command):
    """The log, and a call of the command, after any that write the files that it reads."""
    draw, learned = Draw(rng), ("--output", "out.policy")
    if command == "predict":
        calls = [draw.learn(*learned), draw.predict()]
    elif command == "evaluate" and draw.chance(10):
        calls = [draw.learn(*learned), draw.evaluate("--policy", "out.policy")]
    elif command == "convert" and draw.chance(30):
        calls = [draw.convert(), [rng.choice(["evaluate", "check"]), "out.parquet"]]
    else:
        calls = [getattr(draw, command)()]
    if draw.chance(30):
        _make_odd(calls[-1], rng)
    return draw.kind, calls


def _make_odd(words, rng):
    """Give one option another number, or another column."""
    odd = {
        place: ODD_COLUMNS if word[0].isalpha() else ODD_NUMBERS
        for place, word in enumerate(words)
        if re.fullmatch(r"-?\d[\d.e+-]*", word) or {*word.split(",")} <= {*ODD_COLUMNS, "slot", "weight", "latency:min"}
    }
    if odd:
        place = rng.choice(list(odd))
        words[place] = rng.choice(odd[place])


def run_calls(kind, calls, codes):
    """Run them in the current folder, and count each (command, exit code). Returns what went wrong, if anything."""
    Path("fuzzed.py").write_text(MODELS)
    for path in Path().glob("out.*"):
        path.unlink()
    for each in (kind, kind.earlier):
        if not Path(each.path).exists() and (each is kind or any(each.path in call for call in calls)):
            each.write()
    for done, arguments in enumerate(calls, 1):
        code, fault = _run(arguments)
        codes[arguments[0], code] += 1
        if fault:
            return " && ".join(shlex.join(["offbandit", *call]) for call in calls[:done]) + f"\n  {fault}"
        if code:
            break
    return None


def _run(arguments):
    function, results, printed = getattr(offbandit, arguments[0]), [], io.StringIO()

    def recorded(*given, **options):
        results.append(function(*given, **options))
        return results[-1]

    with (
        mock.patch.object(offbandit, arguments[0], recorded),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", RuntimeWarning)  # numpy's, on making a NaN that may never be shown
        code = execute(arguments)
    if code > 2:
        return code, f"exit {code}: {printed.getvalue().strip()[-600:]}"
    if {"nan", "ratio"}.intersection(arguments) and (code == 2 or arguments[0] in ("check", "predict")):
        return code, None  # these quote or copy the NaN that they were given
    places = {"the output": printed.getvalue(), "the findings": [asdict(result.findings) for result in results]}
    places |= {path.name: _content(path) for path in Path().glob("out.*")}
    faults = [fault for place, value in places.items() for fault in _nans(value, place)]
    faults += [f"{w.filename}:{w.lineno}: {w.message}" for w in caught if w.category is RuntimeWarning]
    return code, next(iter(faults), None)


def _content(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path).drop("ratio", strict=False).select(pl.selectors.float()).to_dict(as_series=False)
    return path.read_text(encoding="utf-8")


def _nans(value, place):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nans(item, f"{place}[{key!r}]")
    elif isinstance(value, float | np.floating) and math.isnan(value):
        yield f"NaN in {place}"
    elif isinstance(value, str) and (found := re.search(r"(?i)(?<![a-z0-9/%])nan(?![a-z0-9/+])", value)):
        yield f"NaN in {place}: {value[max(found.start() - 80, 0) : found.end() + 40]!r}"


def accepted(codes, command):
    """The share of a command's calls that ran to their end."""
    return (codes[command, 0] + codes[command, 1]) / max(sum(n for (name, _), n in codes.items() if name == command), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--only", choices=COMMANDS)
    given, codes, failures = parser.parse_args(), Counter(), 0
    faulthandler.enable()
    os.chdir(folder := tempfile.mkdtemp(prefix="offbandit-fuzz-"))
    print("The logs are in", folder, flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        while (run := codes.total()) < given.calls and not any(code == 130 for _, code in codes):
            rng = random.Random(f"{given.seed} {run}")
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
            if failure := run_calls(*draw_calls(rng, given.only or rng.choice(COMMANDS[:2] + COMMANDS)), codes):
                print(failure, flush=True)
                failures += 1
    print(f"{failures:,} of {codes.total():,} calls failed. The share that exit 0 or 1:")
    print(", ".join(f"{command} {accepted(codes, command):.0%}" for command in COMMANDS))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
