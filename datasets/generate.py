"""Write the example logs in datasets/logs, and the true values of some policies on them in datasets/truth.json.

Run: python datasets/generate.py
"""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

HERE = Path(__file__).parent
POPULATION = 2_000_000  # the contexts over which true values are averaged


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def draw(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def newsletter(rng, n):
    """One of four e-mails goes to each subscriber. The logger favours the digest, and explores 40% of the time."""
    emails = np.array(["digest", "discount", "new_arrivals", "tips"])
    age = rng.integers(18, 75, n)
    device = rng.choice(["desktop", "phone", "tablet"], n, p=[0.35, 0.55, 0.1])
    country = rng.choice(["DE", "FR", "UK", "US"], n, p=[0.2, 0.15, 0.2, 0.45])
    idle = rng.geometric(1 / 30, n)
    click = sigmoid(
        np.column_stack(
            [
                -2.1 + 0.02 * (age - 45),
                -2.7 + 1.3 * (idle > 40),
                -2.6 + 1.1 * (age < 35) + 0.3 * (device == "phone"),
                -2.7 + 0.3 * (device == "desktop"),
            ]
        )
    )
    basket = np.array([40.0, 28.0, 55.0, 35.0])
    leaving = np.array([0.004, 0.005, 0.004, 0.002]) * np.ones((n, 1))
    logger = 0.1 + 0.6 * np.eye(4)[np.where(idle > 90, 1, 0)]
    proposed = np.where(idle > 45, 1, np.where(age < 32, 2, 0))
    action, rows = draw(rng, logger), np.arange(n)
    clicked = rng.random(n) < click[rows, action]
    spent = clicked * (rng.random(n) < 0.3) * basket[action] * rng.lognormal(-0.18, 0.6, n)
    log = {
        "id": rows + 1,
        "sent": np.datetime64(datetime(2026, 3, 2), "ms") + np.sort(rng.integers(0, 56 * 86_400, n)) * 1000,
        "age": age,
        "country": country,
        "device": device,
        "days_idle": idle,
        "action": emails[action],
        "propensity": logger[rows, action].round(1),
        "reward": clicked.astype(np.int8),
        "revenue": spent.round(2),
        "unsubscribed": (rng.random(n) < leaving[rows, action]).astype(np.int8),
        "proposed": emails[proposed],
    }
    policies = {"logged": logger, "uniform": np.full((1, 4), 0.25), "column:proposed": np.eye(4)[proposed]}
    policies |= {f"constant:{email}": np.eye(4)[[place]] for place, email in enumerate(emails)}
    return log, policies, {"reward": click, "revenue": 0.3 * click * basket, "unsubscribed": leaving}


def trial(rng, n):
    """A randomised trial of three treatments, with no propensity column. Fewer days in hospital are better."""
    arms = np.array(["standard", "drug_a", "drug_b"])
    age, severity = rng.normal(62, 12, n).round(), rng.integers(1, 6, n)
    smoker = rng.random(n) < 0.25
    usual = 3 + 1.2 * severity + 0.03 * (age - 62) + smoker
    days = usual[:, None] * np.column_stack([np.ones(n), np.where(severity >= 4, 0.75, 1.0), 1.1 - 0.25 * (age < 55)])
    action = rng.integers(0, 3, n)
    log = {"patient": np.arange(n) + 1, "age": age.astype(int), "severity": severity, "smoker": smoker}
    log |= {"treatment": arms[action], "days": rng.poisson(days[np.arange(n), action])}
    policies = {"logged": np.full((1, 3), 1 / 3)} | {f"constant:{arm}": np.eye(3)[[i]] for i, arm in enumerate(arms)}
    return log, policies, {"days": days}


def pricing(rng, n):
    """A price is drawn uniformly from 5 to 25, so the propensity is a density. Members pay more readily."""
    member, visits = rng.random(n) < 0.3, rng.poisson(3, n)

    def buys(price):
        return sigmoid((11 + 7 * member + 0.3 * visits - price) / 2.5)

    price = rng.uniform(5, 25, n).round(2)
    log = {"member": member, "visits": visits, "action": price, "propensity": np.full(n, 1 / 20)}
    log["reward"] = price * (rng.random(n) < buys(price))
    prices = np.arange(5.25, 25, 0.5)
    revenue = np.column_stack([offer * buys(offer) for offer in prices])
    return log, {"logged": np.full((1, len(prices)), 1 / len(prices))}, {"reward": revenue}


def shop_items():
    rng, count = np.random.default_rng(0), 3_000
    items = {"item": np.arange(count) + 1, "category": rng.choice(["books", "garden", "kitchen", "toys"], count)}
    return items | {"price": rng.lognormal(3, 0.6, count).round(2), "rating": rng.uniform(1, 5, count).round(1)}


def shop(rng, n):
    """Each visit is offered five items, and the live ranker shows one by a softmax. An order may follow, days later."""
    items = shop_items()
    offered = (rng.integers(0, 3_000, (n, 1)) + rng.integers(1, 600, (n, 5)).cumsum(axis=1)) % 3_000
    category, price, rating = (items[name][offered] for name in ("category", "price", "rating"))
    parent, member = rng.random((2, n, 1)) < [[[0.4]], [[0.3]]]
    appeal = 0.3 * (rating - 3) + 1.2 * parent * (category == "toys") - 0.7 * ~member * np.log(price / 20)
    orders = sigmoid(appeal - 2.2)
    live, new = (0.3 * rating).round(1), (appeal + rng.normal(0, 0.2, appeal.shape)).round(1)
    logger = np.exp(live) / np.exp(live).sum(axis=1, keepdims=True)
    shown = np.arange(n), draw(rng, logger)
    fields = pl.DataFrame({"item": offered.ravel() + 1, "live_score": live.ravel(), "new_score": new.ravel()})
    log = {
        "visit": np.arange(n) + 1,
        "at": np.datetime64(datetime(2026, 3, 2), "ms") + np.sort(rng.integers(0, 56 * 1440, n)) * 60_000,
        "parent": parent[:, 0],
        "member": member[:, 0],
        "candidates": fields.to_struct().reshape((n, 5)).arr.to_list(),
        "item": offered[shown] + 1,
        "propensity": logger[shown].round(4),
        "ordered": rng.random(n) < orders[shown],
        "amount": price[shown],
    }
    # Of equal scores, the lowest id wins.
    best = np.eye(5)[(new - 1e-6 * offered).argmax(axis=1)]
    return log, {"logged": logger, "greedy:new_score": best}, {"reward": orders, "revenue": orders * price}


def shop_tables(visits):
    """The visits without their outcomes, and the orders up to the last visit. A few orders were delivered twice."""
    rng, orders = np.random.default_rng(3), visits.filter("ordered").with_row_index("event_id", 1)
    delay = pl.duration(minutes=pl.Series(rng.exponential(12 * 60, len(orders)).clip(max=72 * 60)).cast(int))
    orders = orders.select("event_id", "visit", (pl.col("at") + delay).cast(pl.Datetime("ms")), "amount")
    orders = (
        pl.concat([orders, orders.gather_every(40)]).filter(pl.col("at") <= visits["at"].max()).sort("at", "event_id")
    )
    tables = {"shop": visits.drop("ordered", "amount"), "shop_orders": orders, "shop_items": pl.DataFrame(shop_items())}
    return {f"{name}.parquet": table for name, table in tables.items()}


def mailing(rng, n):
    """A test of two letters against none. The catalogue wins back lapsed customers, and the voucher new ones."""
    letters = np.array(["none", "catalogue", "voucher"])
    months, orders = rng.integers(1, 25, n), rng.geometric(0.35, n)
    age, region = rng.integers(18, 85, n), rng.choice(["city", "suburb", "rural"], n, p=[0.4, 0.4, 0.2])
    habit = -2.9 + 0.5 * np.log(orders) - 0.03 * months
    catalogue = 0.05 * (months - 8) + 0.015 * (age - 50) + 0.4 * (region == "rural")
    buys = sigmoid(habit[:, None] + np.column_stack([np.zeros(n), catalogue, 0.9 * (orders == 1) + 0.1]))
    leaving = np.array([0.002, 0.004, 0.02]) * np.ones((n, 1))
    action, rows = rng.integers(0, 3, n), np.arange(n)
    log = {
        "customer": rows + 1,
        "age": age,
        "region": region,
        "months_idle": months,
        "orders": orders,
        "letter": letters[action],
        "bought": (rng.random(n) < buys[rows, action]).astype(np.int8),
        "opted_out": (rng.random(n) < leaving[rows, action]).astype(np.int8),
    }
    policies = {"logged": np.full((n, 3), 1 / 3)} | {
        f"constant:{name}": np.eye(3)[[a]] for a, name in enumerate(letters)
    }
    return log, policies, {"bought": buys, "opted_out": leaving}


EXAMPLES = {
    "newsletter.parquet": (newsletter, 30_000),
    "trial.csv": (trial, 3_000),
    "pricing.parquet": (pricing, 20_000),
    "shop.parquet": (shop, 15_000),
    "mailing.parquet": (mailing, 60_000),
}


def example(name):
    world, rows = EXAMPLES[name]
    return pl.DataFrame(world(np.random.default_rng(1), rows)[0])


def truth(name):
    _, policies, means = EXAMPLES[name][0](np.random.default_rng(2), POPULATION)
    return {
        metric: {policy: round(float((table * mean).sum(axis=1).mean()), 4) for policy, table in policies.items()}
        for metric, mean in means.items()
    }


if __name__ == "__main__":
    for name in EXAMPLES:
        for file, frame in (shop_tables(example(name)) if name == "shop.parquet" else {name: example(name)}).items():
            (frame.write_csv if file.endswith(".csv") else frame.write_parquet)(HERE / "logs" / file)
    (HERE / "truth.json").write_text(json.dumps({name: truth(name) for name in EXAMPLES}, indent=2) + "\n")
