"""The linear online algorithms, with one model over the actions' features."""

import numpy as np
import polars as pl
import pytest
from shop import ROLES, Shop

import offbandit as ob
from offbandit.online.algorithm import Round
from offbandit.online.algorithms import parse_algorithms, shared
from offbandit.online.problem import BanditProblem

SHOP = Shop(items=4000, offered=4, rate=0.4, temperature=1e9)
LOG = SHOP.log(np.random.default_rng(0), 24_000)
DESCRIBED = ROLES | {"items": SHOP.catalogue, "action_features": "v*"}


def test_the_state_is_the_ridge_regression_on_the_products():
    problem, rng = (
        BanditProblem.of(ob.read_log(LOG.head(1000), **DESCRIBED), {}, "constant", 0),
        np.random.default_rng(0),
    )
    algorithm = parse_algorithms({"given": "lints:alpha=1,penalty=2"}, problem)["given"]
    phi, state = (
        algorithm.representation(problem.sample(algorithm.representation.columns)),
        algorithm.start(40, None).state,
    )
    assert phi.shape == (1000, 4, 25)
    arms, rewards = rng.integers(0, 4, 40), rng.random(40)
    for row, arm in enumerate(arms):
        shared.update_with_root(state, Round(phi, row, np.ones(4, bool)), arm, 1.0, rewards[row])
    played = phi[np.arange(40), arms]
    inverse = np.linalg.inv(2 * np.eye(25) + played.T @ played)
    assert state.theta[0] == pytest.approx(inverse @ played.T @ rewards)
    assert state.inverse[1] @ state.inverse[1].T == pytest.approx(inverse, abs=1e-10)


def test_replay_learns_though_hardly_any_item_comes_twice():
    table = ob.replay(LOG, seeds=3, policies="greedy:new", **DESCRIBED).table
    value, uniform = dict(table.select("algorithm", "value").iter_rows()), SHOP.value("old", 1e9, 50_000)
    assert value["uniform"] == pytest.approx(uniform, abs=0.02)
    for name in ("linucb", "lints", "squarecb"):
        assert uniform + 0.05 < value[name] < SHOP.value("new", rows=50_000) + 0.02
    assert table.filter(algorithm="best fixed")["policy"].item() == "greedy:new"


def test_in_a_simulation_sharing_learns_sooner():
    rng = np.random.default_rng(0)
    x, size = rng.normal(size=600), np.linspace(-1, 1, 40)
    table = pl.DataFrame({"x": x} | {f"pays{a}": 0.5 + 0.5 * np.tanh(x * size[a]) for a in range(40)})
    specs, items = ["linucb", "linucb:shared=false"], {"id": np.arange(40), "size": size}
    found = ob.simulate(table, specs, rewards="pays", items=items, rounds=600, seeds=2).table
    regret = dict(found.select("algorithm", "regret").iter_rows())
    assert 3 * regret["linucb"] < regret["linucb:shared=false"]
