"""Policy files. The stored samples of each format version must open and play alike for ever."""

import base64
import copy
import json
import random
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier

import offbandit as ob
from offbandit.policies import file_format
from offbandit.policies.trained import FILE_FORMAT
from tests.learning.worlds import FEATURES, contexts, planted

VERSIONS = [Path(__file__).parent / f"version{number}" for number in range(1, file_format.VERSION + 1)]
SAMPLES = VERSIONS[-1]
RECIPES = {
    "constant": {"classes": "constant"},
    "table": {"classes": "table:by=group"},
    "tree": {"classes": "tree", "id": "key"},
    "offers": {"classes": "tree:depth=1", "available": "offer"},
    "price": {"classes": "tree:depth=1", "action": "price", "action_range": (0, 1), "propensity": "uniform"},
    "linear": {"classes": "linear"},
    "forest": {"classes": "forest:trees=2,min_leaf=5"},
    "boosting": {"classes": "boosting:rounds=2,min_leaf=5"},
    "regression": {"classes": "regression:centres=6,trees=5"},
    "regressor": {"classes": Ridge()},
    "network": {"classes": MLPClassifier((3,), solver="lbfgs", tol=0.05)},
    "sql": {"policies": "sql:CASE WHEN x > 0.5 THEN 'A' ELSE 'B' END"},
    "column": {"policies": "column:pick"},
    "columns": {"policies": "columns:chance_"},
    "uniform": {"policies": "uniform"},
    "label": {"policies": "constant:B"},
}


PRICED = {"reward": "spend", "action_cost": {"A": 0.1, "B": 0.2}, "control": "C", "budget": 0.05}
LATER_RECIPES = {  # since version 2
    "budget": {"classes": "table:by=group"} | PRICED,
    "effect": {"classes": "effect:model=sparse"} | PRICED,
    "guarded": {"classes": "effect:model=sparse", "require": "spend<=+0.5", "holdout": 0.3},
}


def furnished(frame):
    chances = {"chance_A": 0.25, "chance_C": 0.75}
    pick, price = pl.when(pl.col("x") > 0).then(pl.lit("A")).otherwise(pl.lit("C")), pl.col("x").abs() * 100 % 1
    return frame.with_row_index("key").with_columns(offer=pl.lit("A|B|C"), pick=pick, price=price, **chances)


def made(kind):
    frame = furnished(planted(120 if kind in RECIPES else 300))
    frame = frame.with_columns(spend=pl.col("reward") * pl.col("price").exp())
    options = {"features": FEATURES, "objective": "ips", "holdout": 0} | (RECIPES | LATER_RECIPES)[kind]
    return ob.learn(frame, **options).policy


@pytest.fixture(scope="module")
def table():
    return pl.read_csv(SAMPLES / "table.csv")


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("kind", RECIPES)
def test_stored_samples_play_as_they_did(kind, folder):
    table = pl.read_csv(folder / "table.csv")
    played = ob.predict(folder / f"{kind}.policy", table, seed=0)["action"].to_list()
    assert played == pytest.approx(table[f"played by {kind}"].to_list())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_samples_know_their_training_rows_and_can_be_saved_again(folder, tmp_path):
    ob.load_policy(folder / "tree.policy").save(tmp_path / "again")
    for path in (folder / "tree.policy", tmp_path / "again"):
        with pytest.raises(ob.InputError, match="was trained on the rows of this log"):
            ob.evaluate(furnished(planted(120)), path)
        assert ob.evaluate(furnished(planted(120, seed=3)), path).rows == 120


def test_the_stored_scorer_ranks_as_it_did():
    """It was learned on pages from a large catalogue, by `ob.learn` at its defaults."""
    table = pl.read_ndjson(VERSIONS[1] / "pages" / "pages.jsonl")
    assert (
        ob.predict(VERSIONS[1] / "pages" / "scorer.policy", table, allow_unseen=True)["action"].to_list()
        == table["played"].to_list()
    )


@pytest.mark.parametrize("kind", LATER_RECIPES)
def test_stored_samples_with_gains_play_and_score_as_they_did(kind, table):
    played = ob.predict(VERSIONS[1] / f"{kind}.policy", table, seed=0, scores=True)
    assert_frame_equal(played, pl.read_csv(VERSIONS[1] / f"{kind}.csv"), abs_tol=1e-5)


def test_the_samples_hold_every_type():
    text = "".join(path.read_text() for path in SAMPLES.rglob("*.policy"))
    assert [name for name in FILE_FORMAT.types if f'"type": "{name}"' not in text] == []


@pytest.mark.parametrize("kind", RECIPES | LATER_RECIPES)
def test_the_saved_policy_is_the_one_that_was_learned(kind, table, tmp_path):
    (policy := made(kind)).save(tmp_path / "p")
    assert ob.load_policy(tmp_path / "p").predict(table, seed=0).equals(policy.predict(table, seed=0))


def test_opening_and_playing_need_no_scikit_learn():
    code = f"""
import sys, pathlib, polars, offbandit
sys.modules.update(dict.fromkeys(["sklearn", "lightgbm", "xgboost"]))
folder = pathlib.Path({str(SAMPLES)!r})
tables = {{".": polars.read_csv(folder / "table.csv"), "pipelines": folder / "pipelines" / "table.parquet"}}
print(sum(len(offbandit.predict(path, tables[at])) > 0 for at in tables for path in (folder / at).glob("*.policy")))
"""
    played = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert played == f"{len(RECIPES | LATER_RECIPES) + 3}\n"


def rewritten(document, path):
    path.write_text(json.dumps(document | {"checksum": file_format.checksum(document["policy"])}))
    return path


def packed(values):
    array = np.array(values, dtype="<i8")
    return {"type": "array", "shape": array.shape, "data": base64.b64encode(zlib.compress(array.tobytes())).decode()}


ODD_VALUES = [None, -1, 0, 7, 10**30, 1e308, float("nan"), "", "x", "\ud800", True, [], {}]
ODD_VALUES += [packed([5, -3]), packed([[0]])]


def test_damage_and_later_versions_are_named(tmp_path):
    text, path = (SAMPLES / "tree.policy").read_text(), tmp_path / "p"
    deep = text[: text.index('"policy"')] + '"policy": ' + "[" * 100_000
    faults = {text[:500]: "damaged", text.replace('"A"', '"Z"'): "checksum", "": "not a policy file", deep: "damaged"}
    for content, words in (faults | {text.replace('"version": 2', '"version": 3'): "Upgrade"}).items():
        path.write_text(content)
        with pytest.raises(ob.InputError, match=words):
            ob.load_policy(path)


@pytest.mark.parametrize(
    ("part", "fill"), [("children", 0), ("children", 10**9), ("feature", 99), ("roots", -1), ("first_output", 3)]
)
def test_a_tree_that_loops_or_points_outside_is_refused(tmp_path, part, fill):
    document = json.loads((SAMPLES / "forest.policy").read_text())
    model = document["policy"]["policy"]["model"]
    model[part] = packed(np.full(model[part]["shape"], fill))
    with pytest.raises(ob.InputError, match="damaged"):
        ob.load_policy(rewritten(document, tmp_path / "p"))


def test_a_file_cannot_claim_huge_arrays_or_hold_a_query(tmp_path):
    document = json.loads((SAMPLES / "sql.policy").read_text())
    document["policy"]["policy"]["policy"]["rule"]["text"] = "x IN (SELECT x FROM other)"
    with pytest.raises(ob.InputError, match="holds a query"):
        ob.load_policy(rewritten(document, tmp_path / "p"))
    document = json.loads((SAMPLES / "sql.policy").read_text())
    document["policy"]["policy"]["order"]["shape"] = [10**12]
    with pytest.raises(ob.InputError, match="over 1,024 MB"):
        ob.load_policy(rewritten(document, tmp_path / "p"))


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("kind", RECIPES | LATER_RECIPES)
def test_a_mutated_file_plays_or_is_refused(kind, table, tmp_path, rounds=25):
    rng, original, refused = random.Random(0), json.loads((SAMPLES / f"{kind}.policy").read_text()), 0
    for _ in range(rounds):
        places = list(slots((document := copy.deepcopy(original))["policy"]))
        (holder, key), (other, its) = rng.choice(places), rng.choice(places)
        holder[key] = copy.deepcopy(rng.choice([rng.choice(ODD_VALUES), other[its]]))
        try:
            assert len(ob.predict(rewritten(document, tmp_path / "p"), table, scores=kind in LATER_RECIPES)) == len(
                table
            )
        except ob.InputError:
            refused += 1
    assert refused > rounds / 3


if __name__ == "__main__":  # for a new version of the format, in a new folder
    SAMPLES.mkdir()
    rows = furnished(contexts(np.random.default_rng(1), 30).with_columns(pl.col("x").round(3)))
    for kind in RECIPES:
        (policy := made(kind)).save(SAMPLES / f"{kind}.policy")
        rows = rows.with_columns(policy.predict(rows, seed=0)["action"].alias(f"played by {kind}"))
    rows.write_csv(SAMPLES / "table.csv")
    for kind in LATER_RECIPES:
        (policy := made(kind)).save(SAMPLES / f"{kind}.policy")
        policy.predict(rows, seed=0, scores=True).write_csv(SAMPLES / f"{kind}.csv", float_precision=7)
