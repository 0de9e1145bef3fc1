"""`convert`."""

import polars as pl
import pytest

import offbandit as ob
from tests.helpers import uniform_log


def same_results(cli, original, converted, *roles):
    asked = ["--estimator", "ips", "--estimator", "dr", "--model", "mean", "--format", "json"]
    assert cli("convert", original, "-o", converted, *roles).code == 0
    before, after = cli("evaluate", original, *roles, *asked).json, cli("evaluate", converted, *asked).json
    assert len(after["results"]) > 2
    for one, other in zip(before["results"], after["results"], strict=True):
        assert one == pytest.approx(other)
    return after


def test_converted_log_needs_no_options(cli, tmp_path):
    log = uniform_log(600).select("age", "country", arm=pl.col("action").replace("A", "007"), loss=pl.col("reward") / 2)
    text = "Title\n" + log.write_csv(separator=";", decimal_comma=True) + "40;DE;B;\n41;DE;C;oops\n"
    (path := tmp_path / "log.csv").write_text(text)
    roles = "--action arm --cost loss --propensity shares --features age,country --missing-reward 0 --drop-invalid"
    after = same_results(cli, path, tmp_path / "log.parquet", *roles.split(), "--where", "age > 20")
    assert {"estimated_propensity", "filled", "dropped"} <= {warning["code"] for warning in after["warnings"]}
    assert "constant:007" in {record["policy"] for record in after["results"]}


@pytest.mark.parametrize("name", ["dsjson_cb.json", "cb_test_medium.ldf", "cb_multi_cost.dat"])
def test_vw_logs(cli, real_data, tmp_path, name):
    same_results(cli, real_data / "vw" / name, tmp_path / "log.parquet")


def test_frame_keeps_its_nested_columns(tiny, tmp_path):
    tiny = tiny.with_columns(context=pl.struct(e=pl.concat_list(1.5, 2.5), os=pl.lit("ios")))
    result = ob.convert(tiny, path := tmp_path / "log.parquet", model="linear")
    assert pl.read_parquet(path).equals(tiny)
    assert result.table["role"].to_list() == ["action", "reward", "propensity", "feature"]
    assert [notice.code for notice in result.warnings] == ["model_not_stored"]
    assert "Wrote 4 rows and 4 columns" in repr(result)


def test_refusals_write_nothing(cli, tiny, tmp_path):
    tiny.write_parquet(path := tmp_path / "log.parquet")
    before = path.read_bytes()
    assert "is an input" in cli("convert", path, "-o", path).err
    assert "part of that log" in cli("convert", tmp_path, "-o", tmp_path / "all.parquet").err
    assert "ends in .parquet" in cli("convert", path, "-o", tmp_path / "log.csv").err
    assert "outside --reward-range" in cli("convert", path, "-o", tmp_path / "a.parquet", "--reward-range", 2, 3).err
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
