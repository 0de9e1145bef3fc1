"""The command as a real process: how it starts, and every way in which it can end."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.helpers import uniform_log

COMMAND = [sys.executable, "-m", "offbandit"]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def test_a_plain_evaluation_loads_no_heavy_library():
    done = run("evaluate", "example:newsletter", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "polars" in loaded
    assert not loaded & {"altair", "numba", "pandas", "scipy", "sklearn"}


def test_exit_codes():
    unmet = run("evaluate", "example:newsletter", "--policy", "constant:tips", "--require", "better")
    bad = run("evaluate", "example:newsletter", "--reward", "clicks")
    assert (unmet.returncode, bad.returncode, bad.stdout) == (1, 2, "")
    assert bad.stderr.startswith("Error: There is no column 'clicks'.")


@posix_only
def test_a_closed_pipe():
    for style in ("table", "json"):
        reader, writer = os.pipe()
        os.close(reader)
        arguments = [*COMMAND, "evaluate", "example:newsletter", "--format", style]
        done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, text=True)
        os.close(writer)
        assert (done.returncode, done.stderr) == (141, "")


@posix_only
def test_ctrl_c_in_the_middle_of_slow_work(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef rule(rows):\n    open('started', 'w')\n    time.sleep(100)\n")
    (scratch := tmp_path / "scratch").mkdir()
    arguments = ["example:newsletter", "--unit", "age", "--policy", "python:slow:rule", "--report", "out.html"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"}}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, "evaluate", *arguments], stderr=subprocess.PIPE, text=True, **options) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.02)
        assert any(scratch.iterdir())
        process.send_signal(signal.SIGINT)
        assert (process.wait(timeout=20), process.stderr.read().split()[-1]) == (130, "Interrupted.")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["scratch", "slow.py", "started"]


@posix_only
@pytest.mark.parametrize(
    "arguments", [("evaluate", "--report", "out"), ("convert", "-o", "out.parquet"), ("evaluate", "--unit", "age")]
)
def test_a_disk_that_takes_no_more(tmp_path, arguments):
    import resource

    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    uniform_log().write_parquet(tmp_path / "log.parquet")
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    done = run(arguments[0], "log.parquet", *arguments[1:], cwd=tmp_path, env=environment, preexec_fn=limited)
    assert done.returncode == 3
    assert len(done.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["log.parquet"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_output_to_a_full_disk():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*COMMAND, "evaluate", "example:newsletter"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 3
    assert done.stderr.startswith("Error: the disk is full")


def test_shell_completion(cli):
    assert "_OFFBANDIT_COMPLETE=bash_complete" in cli("completion", "bash").out
    typed = {
        "_OFFBANDIT_COMPLETE": "bash_complete",
        "COMP_WORDS": "offbandit evaluate --interval an",
        "COMP_CWORD": "3",
    }
    assert run(env=os.environ | typed).stdout.strip() == "plain,anytime"
