"""`predict` with policies that were not learned here."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

import offbandit as ob
from tests.helpers import record
from tests.learning.worlds import FEATURES, contexts, planted

ROWS = 6000
TABLE = contexts(np.random.default_rng(0), ROWS).with_row_index("key")
RULE = pl.when(pl.col("x") > 0).then(pl.lit("A")).otherwise(pl.lit("B"))
PICKS = TABLE.select(RULE).to_series()
TABLE = TABLE.with_columns(pick=PICKS, p_A=(pl.col("x") > 0) * 0.5 + 0.2).with_columns(p_B=1 - pl.col("p_A"))
CHANCES = TABLE.select(A="p_A", B="p_B")
ITEMS = pl.DataFrame({"id": ["A", "B", "C"], "score": np.log([1.0, 2.0, 5.0])})


def classifier(inputs):
    return DecisionTreeClassifier().fit(inputs, PICKS)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ("column:pick", {}),
        ("sql:CASE WHEN x > 0 THEN 'A' ELSE 'B' END", {}),
        (lambda rows: RULE, {}),
        (lambda rows: np.where(rows.to_numpy()[:, 0] > 0, "A", "B"), {"features": "x"}),
        (PICKS.to_numpy(), {}),
        (classifier(TABLE.select("x").to_pandas()), {}),
        (classifier(TABLE.select("x").to_numpy()), {"features": "x"}),
    ],
)
def test_a_policy_that_names_its_actions_needs_their_set_only_to_explore(policy, options):
    played = ob.predict(policy, TABLE, **options)
    assert played["action"].to_list() == PICKS.to_list()
    assert set(played["propensity"]) == {1.0}
    played = ob.predict(policy, TABLE, epsilon=0.3, actions="A,B,C", seed=0, **options)
    agrees = (played["action"] == PICKS).to_numpy()
    np.testing.assert_allclose(played["propensity"], np.where(agrees, 0.8, 0.1))
    assert agrees.mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ("columns:p_", {}),
        (lambda rows: {"A": rows["p_A"], "B": rows["p_B"]}, {"features": "p_*"}),
        (CHANCES, {}),
        (CHANCES.select("B", "A").to_numpy(), {"actions": ["B", "A"]}),
    ],
)
def test_a_stochastic_policy_is_drawn_from(policy, options):
    played = ob.predict(policy, TABLE, seed=1, **options)
    is_a = (played["action"] == "A").to_numpy()
    np.testing.assert_allclose(played["propensity"], np.where(is_a, TABLE["p_A"], TABLE["p_B"]))
    assert [is_a[pick == PICKS].mean() for pick in "AB"] == pytest.approx([0.7, 0.2], abs=0.03)


def test_a_scorer_chooses_among_the_items_or_the_offers():
    played = ob.predict("softmax:score", TABLE, items=ITEMS, epsilon=0.25, seed=0)
    chances = played.group_by("action").agg(pl.col("propensity").mean(), share=pl.len() / ROWS).sort("action")
    expected = 0.75 * np.array([1, 2, 5]) / 8 + 0.25 / 3
    np.testing.assert_allclose(chances["propensity"], expected)
    np.testing.assert_allclose(chances["share"], expected, atol=0.02)
    offers = pl.DataFrame({"offer": ["A|B", "C|A", "A"], "action": "A"})
    assert ob.predict("greedy:score", offers, items=ITEMS, available="offer")["action"].to_list() == ["B", "C", "A"]
    by_id = ob.greedy(lambda pairs: pairs["action"] == "B")
    assert ob.predict(by_id, offers, actions="A,B")["action"].to_list() == ["B"] * 3


def test_a_tie_is_broken_as_it_was_when_the_policy_was_evaluated():
    labels = [f"item {letter}" for letter in "qwertyuiop"]
    log = planted(50).with_columns(offer=pl.lit("|".join(labels)), propensity=0.1)
    policy = ob.greedy(lambda pairs: np.zeros(pairs.height))
    log = log.with_columns(action=ob.predict(policy, log, available="offer")["action"], reward=1.0)
    assert record(ob.evaluate(log, {"it": policy}, available="offer", estimator="ips"), "it")["value"] > 0


@pytest.mark.parametrize("distinct", [5, 3000])
def test_uniform_draws_among_each_rows_offers(distinct):
    offers = [[(row + step) % distinct for step in range(1 + row % 3)] for row in range(3000)]
    played = ob.predict("uniform", pl.DataFrame({"offer": offers}), available="offer", seed=0)
    assert all(action in offer for action, offer in zip(played["action"], offers, strict=True))
    np.testing.assert_allclose(played["propensity"], [1 / len(offer) for offer in offers])


def test_a_joined_table_and_the_seed_on_the_command_line(cli, tmp_path):
    TABLE.write_csv(table := tmp_path / "t.csv")
    TABLE.select("key", action="pick").reverse().write_csv(picks := tmp_path / "picks.csv")
    TABLE.select("key", "p_A", "p_B").write_csv(chances := tmp_path / "chances.csv")
    run = cli("predict", f"table:{picks}", table, "--id", "key", "-o", out := tmp_path / "o.csv")
    assert pl.read_csv(out)["action"].equals(PICKS)
    assert "seed" not in run.out
    assert "--actions" in cli("predict", f"table:{chances}", table, "--id", "key", "-o", out).err
    assert "seed" in cli("predict", f"table:{chances}", table, "--id", "key", "--actions", "A,B", "-o", out).out
    assert "is an input" in cli("predict", f"table:{picks}", table, "--id", "key", "-o", picks).err


def test_one_seed_gives_another_table_other_draws():
    today, tomorrow = (ob.predict("uniform", TABLE[half::2], actions=[0, 1], seed=0)["action"] for half in (0, 1))
    assert today.dtype.is_integer()
    assert (today == tomorrow).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("policy", ["uniform", "column:pick", "columns:p_"])
def test_an_empty_table_gives_an_empty_file(policy, tmp_path):
    ob.predict(policy, TABLE.clear(), tmp_path / "o.parquet")
    assert pl.read_parquet(tmp_path / "o.parquet").shape == (0, 2)


@pytest.mark.parametrize(
    ("policy", "options", "words"),
    [
        ("logged", {}, "already logged"),
        ("probability:p_A", {}, "already logged"),
        ("uniform", {}, "List them with `actions`"),
        ("greedy:score", {}, "List them with `actions`"),
        ("column:pick", {"epsilon": 0.1}, "List them with `actions`"),
        ("constant:A", {"epsilon": 0.1}, "List them with `actions`"),
        ("column:pick", {"actions": "A,C"}, "plays 'B'"),
        ("columns:p_", {"actions": "A,C"}, "plays 'B'"),
        ("constant:u", {"available": "group"}, "not on offer at"),
        ("columns:p_", {"available": "pick"}, "not on offer at"),
        ("constant:A", {"scores": True}, "no estimates of gain"),
        ("constant:A", {"action_cost": "A=1"}, "would not change"),
        (CHANCES.to_numpy(), {}, "no names"),
        (PICKS.head(5), {}, "has 5 rows"),
        (LogisticRegression(), {}, "not fitted"),
        (Ridge().fit([[0], [1]], [0, 1]), {"features": "x"}, "which are not actions"),
    ],
)
def test_refusals(policy, options, words):
    with pytest.raises(ob.InputError, match=words):
        ob.predict(policy, TABLE, **options)


def test_a_learned_policy_explores_further_actions():
    policy = ob.learn(planted(300), "table:by=group", features=FEATURES, objective="ips", holdout=0).policy
    assert set(policy.predict(TABLE, epsilon=1, actions="A,B,C,D")["propensity"]) == {0.25}
