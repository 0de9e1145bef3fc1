import csv
import io
import shlex

import polars as pl
import pytest

from offbandit.cli import output
from offbandit.cli.main import COMMANDS
from tests.helpers import AWKWARD_LABELS, awkward_log, record

FIELDS = [
    "policy",
    "metric",
    "segment",
    "estimator",
    "value",
    "low",
    "high",
    "lift",
    "lift_low",
    "lift_high",
    "verdict",
    "ess",
    "mean_weight",
]


def test_json_and_csv_hold_the_same_records(cli):
    call = ("evaluate", "example:newsletter", "--policy", "new=column:proposed", "--policy", "constant:never")
    found = cli(*call, "--format", "json").json
    table = pl.read_csv(io.StringIO(cli(*call, "--format", "csv").out))
    assert found["rows"] == 30_000
    assert all(set(notice) == {"code", "message"} for notice in found["warnings"])
    assert table.select(FIELDS).to_dicts() == [{field: item[field] for field in FIELDS} for item in found["results"]]
    assert (record(found, "new")["verdict"], record(found, "constant:never")["value"]) == ("better", None)


def test_the_same_call_gives_the_same_output_and_the_seed_changes_it(cli):
    call = ("evaluate", "example:newsletter", "--estimator", "dr", "--features", "age,device", "--format", "csv")
    assert cli(*call).out == cli(*call).out != cli(*call, "--seed", "1").out


def test_the_table_shows_the_best_ten_constants(cli, tmp_path):
    log = pl.DataFrame({"a": list(range(15)) * 100}).with_row_index()
    log.with_columns(r=pl.col("index") // 15 < 5 * pl.col("a")).write_parquet(path := tmp_path / "log.parquet")
    lines = cli("evaluate", path, "--propensity", "uniform").out.splitlines()
    shown = [line.split()[0] for line in lines if "  " in line and " to " in line]
    assert shown == ["logged", "uniform", *(f"constant:{action}" for action in range(14, 4, -1))]


def test_labels_stay_text(cli, tmp_path):
    awkward_log().write_parquet(path := tmp_path / "log.parquet")
    table = cli("evaluate", path, "--by", "country", "--policy", "constant:\x1b[2J", "--policy", "constant:[red]x")
    assert "\x1b" not in table.out + table.err
    assert "constant:[red]x" in table.out
    assert "country=</script><b>" in table.out
    policies = [argument for label in AWKWARD_LABELS for argument in ("--policy", f"constant:{label}")]
    done = cli("evaluate", path, *policies, "--policy", "@SUM(A1)=uniform", "--reward", "=1+1", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert (rows[-1]["policy"], rows[-1]["metric"]) == ("'@SUM(A1)", "'=1+1")
    assert "\x1b" not in done.out + cli("evaluate", path, "--reward", "absent").err


def test_a_long_run_shows_progress(cli, monkeypatch):
    assert "Scoring" not in cli("evaluate", "example:newsletter").err
    clock = iter(range(0, 10**6, 60))
    monkeypatch.setattr(output, "monotonic", lambda: next(clock))
    assert "Scoring ━━━━━━━━━━━━━━━━━━━━ 30,000 of 30,000" in cli("evaluate", "example:newsletter").err


@pytest.mark.parametrize("command", [command for command in COMMANDS if command != "completion"])
def test_the_example_in_each_help_text_works(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = cli(command, "--help").out.partition("Example")[2].partition("Options:")[0].replace("\\\n", " ")
    calls = [shlex.split(line)[1:] for line in example.splitlines() if line.strip().startswith("offbandit ")]
    assert command in [call[0] for call in calls]
    for call in calls:
        assert (done := cli(*call)).code == 0, done.err
