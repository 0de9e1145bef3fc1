import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import offbandit as ob
from tests.helpers import codes, record, uniform_log

RULE = pl.when(pl.col("age") > 40).then(pl.lit("C")).otherwise(pl.lit("A"))
LOG = uniform_log().with_row_index("id").with_columns(mine=RULE)
LOG = LOG.with_columns(
    *((pl.col("mine") == k).cast(float).alias(f"pi_{k}") for k in "ABC"), mine_p=pl.col("mine") == pl.col("action")
)
EXPECTED = LOG.filter("mine_p")["reward"].mean()


def value(policy, log=LOG, **options):
    return record(ob.evaluate(log, {"it": policy}, **options), "it")["value"]


@pytest.mark.parametrize(
    "policy",
    [
        "column:mine",
        "column:MINE",
        "columns:pi_",
        "probability:mine_p",
        "sql:CASE WHEN Age / 80.0 > 0.5 THEN 'C' ELSE 'A' END",
        lambda rows: np.where(rows["age"] > 40, "C", "A"),
        lambda rows: ["C" if age > 40 else "A" for age in rows["age"]],
        lambda rows: RULE,
        lambda rows: {"C": rows["age"] > 40, "A": rows["age"] <= 40},
        lambda rows: pd.DataFrame({"C": rows["pi_C"], "A": rows["pi_A"]}),
    ],
)
def test_one_policy_in_every_form(policy):
    assert value(policy) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    "columns", [{"action": "mine"}, {k: f"pi_{k}" for k in "CBA"}, {f"p_{k}": f"pi_{k}" for k in "AC"}]
)
@pytest.mark.parametrize("key", [pl.Int32, pl.String])
def test_a_table_is_joined_by_key(tmp_path, columns, key):
    LOG.select(pl.col("id").cast(key), **columns).reverse().write_parquet(path := tmp_path / "policy.parquet")
    assert value(f"table:{path}", id="id") == pytest.approx(EXPECTED)


@pytest.mark.parametrize(("rows", "message"), [(slice(1, None), "no row for id 0"), ([0, 0, 1], "more than once")])
def test_a_table_must_have_each_key_once(tmp_path, rows, message):
    LOG.select("id", action="mine")[rows].write_parquet(path := tmp_path / "policy.parquet")
    with pytest.raises(ob.InputError, match=message):
        value(f"table:{path}", id="id")


def test_fitted_models(tmp_path):
    by_name = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["country"]), remainder="passthrough"), DecisionTreeClassifier()
    ).fit(LOG.select("country", "age").to_pandas(), LOG["mine"])
    by_place = DecisionTreeClassifier().fit(LOG.select("age").to_numpy(), LOG["mine"])
    joblib.dump(by_name, path := tmp_path / "model.joblib")
    assert [value(by_name), value(by_place, features="age"), value(f"pickle:{path}")] == pytest.approx([EXPECTED] * 3)
    assert "assumes_unseen_rows" in codes(ob.evaluate(LOG, by_name))
    with pytest.raises(ob.InputError, match="write pickle:"):
        value(str(path))
    with pytest.raises(ob.InputError, match="Candidates: id, age"):
        value(by_place)


def test_a_module_in_the_working_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text(
        "def by_age(rows):\n    return ['C' if a > 40 else 'A' for a in rows['age']]\n"
    )
    LOG.write_parquet(tmp_path / "log.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    done = cli("evaluate", "log.parquet", "--policy", "new=python:my_rules:by_age", "--format", "json")
    assert record(done.json, "new")["value"] == pytest.approx(EXPECTED)


def test_a_function_cannot_see_the_outcome():
    with pytest.raises(ob.InputError, match="raised ColumnNotFoundError"):
        value(lambda rows: rows["action"])


def test_names():
    table = ob.evaluate(LOG, ["sql:CASE WHEN country='FR' THEN 'A' ELSE 'B' END", "new=constant:A"]).table
    assert table["policy"].to_list() == ["logged", "sql:CASE WHEN country='FR' THEN 'A' ELSE 'B' END", "new"]


def test_a_matrix_is_taken_only_where_place_and_label_agree():
    def even(rows):
        return np.full((len(rows), 3), 1 / 3)

    numbered = LOG.with_columns(pl.col("action").rank("dense").cast(int) - 1)
    assert value(even, numbered) == pytest.approx(LOG["reward"].mean())
    with pytest.raises(ob.InputError, match="column of probabilities for each action label"):
        value(even)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda rows: 1 / 0, "raised ZeroDivisionError"),
        (lambda rows: ["A"], "shape"),
        (lambda rows: None, "NoneType"),
        ("column:absent", "no column 'absent'"),
        ("column:action", "not known until"),
        ("columns:nothing_", "none starts so"),
        ("probability:age", "not probabilities"),
        ("sql:CASE WHEN age > 40 THEN 'C' END", "add ELSE"),
        ("sql:CASE WHEN age > AVG(age) THEN 'C' ELSE 'A' END", "beyond its own row"),
        ("sql:CASE WHEN reward > 0 THEN 'C' ELSE 'A' END", "not known until"),
        ("sql:(SELECT a FROM read_csv('other.csv'))", "holds a query"),
        ("sql:age >", "not a SQL expression"),
        ("table:somewhere.csv", "`id`"),
        ("python:no_such_module:rule", "ModuleNotFoundError"),
        ("constnat:A", "constant:ACTION"),
        (3, "Give a spec"),
    ],
)
def test_bad_policies_are_explained(policy, message):
    with pytest.raises(ob.InputError, match=message):
        value(policy)


def test_parsing_a_plain_spec_imports_only_what_it_needs():
    code = """
import sys, offbandit
from offbandit.policies.specs import parse_policies
parse_policies(["column:proposed", "logged"], offbandit.read_log("example:newsletter"), None)
print(*sorted(name.rpartition(".")[2] for name in sys.modules if name.startswith("offbandit.policies.")))
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert set(loaded) - {"logging"} == {"base", "contexts", "distributions", "objects", "specs"}
