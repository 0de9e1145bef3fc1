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
    uniform_log(600_000).write_csv(tmp_path / "log.csv")  # long enough to be kept in a temporary folder
    arguments = ["log.csv", "--policy", "python:slow:rule", "--report", "out.html"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"}}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, "evaluate", *arguments], stderr=subprocess.PIPE, text=True, **options) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.02)
        spooled = any(scratch.iterdir())
        process.send_signal(signal.SIGINT)
        assert spooled
        assert (process.wait(timeout=20), process.stderr.read().split()[-1]) == (130, "Interrupted.")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["log.csv", "scratch", "slow.py", "started"]


# The command, held up once the first rows are in the draft.
STALLED = """
import os, time
import pyarrow.parquet as pq
from offbandit.__main__ import main
from offbandit.logs.sources import store

def stalled(self, *arguments, write=pq.ParquetWriter.write_table, **options):
    write(self, *arguments, **options)
    open("started", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)

pq.ParquetWriter.write_table, store._IN_MEMORY = stalled, 0
main()
"""


@posix_only
@pytest.mark.parametrize(
    ("sent", "on_hangup", "code"),
    [("SIGTERM SIGTERM", signal.SIG_DFL, 143), ("SIGHUP", signal.SIG_DFL, 129), ("SIGHUP", signal.SIG_IGN, 0)],
)
def test_a_signal_while_a_draft_is_being_written(tmp_path, sent, on_hangup, code):
    (scratch := tmp_path / "scratch").mkdir()
    uniform_log().write_csv(tmp_path / "log.csv")
    (output := tmp_path / "out.parquet").write_text("as it was")
    arguments = [sys.executable, "-c", STALLED, "convert", "log.csv", "-o", output.name]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, on_hangup)
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.02)
        left = [any(scratch.iterdir()), any(tmp_path.glob(".*out.parquet"))]
        for name in sent.split():
            process.send_signal(getattr(signal, name))
        (tmp_path / "go").touch()
        assert (left, process.wait(timeout=20), process.stderr.read()) == ([True, True], code, b"")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["go", "log.csv", "out.parquet", "scratch", "started"]
    assert (output.read_bytes() == b"as it was") == bool(code)


@posix_only
def test_a_signal_ends_even_a_command_that_does_not_unwind(tmp_path):
    stubborn = "import os, time\ntry:\n    os.kill(os.getpid(), 15)\nexcept BaseException:\n    time.sleep(100)\n"
    (tmp_path / "stubborn.py").write_text(stubborn)
    done = run("evaluate", "example:newsletter", "--policy", "python:stubborn:rule", cwd=tmp_path, timeout=30)
    assert done.returncode == 143


FORKS = """
import multiprocessing
import offbandit as ob

def rows(_):
    return ob.evaluate(log).rows

def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.map_async(rows, [0]).get(20))
        except ob.InputError as error:
            print(error)

log = "example:newsletter"
in_a_fork()
rows(0)
in_a_fork()
log = ob.read_log(log)
in_a_fork()
"""


@posix_only
def test_a_fork_works_before_the_first_call_and_is_refused_after():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    before, *after = done.stdout.splitlines()
    assert before.strip("[]").isdigit()
    assert ['get_context("spawn")' in line for line in after] == [True, True]


def test_loops_compile_with_no_folder_for_their_cache(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": str(tmp_path / "file/in")}
    script = "import offbandit.learning.classes.tree.loops, offbandit.policies.tree_traversal, "
    script += "offbandit.__main__ as m; m.main()"
    arguments = [sys.executable, "-c", script, "simulate", "contexts", "--algorithm", "uniform", "--rounds", "10"]
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | nowhere)
    said = [line for line in done.stderr.splitlines() if not line.startswith("Simulating")]  # a slow run shows progress
    assert (done.returncode, said) == (0, [])


@posix_only
@pytest.mark.parametrize(
    ("rows", "arguments"),
    [
        (3000, ("evaluate", "--report", "out")),
        (3000, ("convert", "-o", "out.parquet")),
        (600_000, ("evaluate", "--unit", "age")),
    ],
)
def test_a_disk_that_takes_no_more(tmp_path, rows, arguments):
    import resource

    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    uniform_log(rows).write_parquet(tmp_path / "log.parquet")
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


@posix_only
def test_an_argument_that_the_locale_cannot_spell():
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = run("evaluate", "example:newsletter", "--policy", "sql:'café'", env=os.environ | locale)
    assert (done.returncode, "PYTHONUTF8=1" in done.stderr) == (2, True)
