"""`check` on the command line."""

from tests.helpers import AWKWARD_LABELS, awkward_log

BROKEN = "action,reward,propensity,age\nA,1,0.8,3\n\nA,,0.7,old\nA,abc,80,4\nB,1,0,5\nB,0,0.3,6\n,0,0.5,7\n"


def test_all_problems_are_listed_and_the_exit_is_2(cli, tmp_path):
    (path := tmp_path / "log.csv").write_text(BROKEN)
    done = cli("check", path, "--features", "age")
    assert done.code == 2
    for column, cause, line in [
        ("reward", "is not a number", 5),
        ("reward", "is missing", 4),
        ("propensity", "is 0 or negative", 6),
        ("propensity", "is above 1", 5),
        ("action", "is missing", 8),
        ("age", "is not a number", 4),
    ]:
        assert f"Column '{column}' {cause} in 1 row:\n  line {line} of " in done.out
    assert "Actions in the valid rows" in done.out
    assert "--drop-invalid" not in done.out.splitlines()[1]
    assert "6 invalid values in 4 columns" in done.err
    assert cli("check", path, "--drop-invalid").code == 0


def test_healthy_log_exits_0_without_warnings(cli):
    done = cli("check", "example:newsletter", "--time", "sent", "--features", "age,country", "--format", "json")
    assert (done.code, done.err, done.json["usable"], done.json["rows"]) == (0, "", True, 30_000)
    assert sum(record["rows"] for record in done.json["results"]) == 30_000
    assert sum(record["rows"] for record in done.json["drift"]) == 30_000


def test_report_is_written_even_for_an_unusable_log(cli, tmp_path):
    (path := tmp_path / "log.csv").write_text(BROKEN)
    assert cli("check", path, "--report", report := tmp_path / "check.html").code == 2
    assert "cannot be used as it is" in report.read_text(encoding="utf-8")


def test_labels_stay_text(cli, tmp_path):
    awkward_log().write_parquet(path := tmp_path / "log.parquet")
    out = cli("check", path).out
    assert "\x1b" not in out
    assert AWKWARD_LABELS[1] in out
