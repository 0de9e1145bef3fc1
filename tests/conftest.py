"""Fixtures for all tests."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

from offbandit.cli.main import execute

# The workers of `-n auto` already fill the cores, and inherit this. Further threads for linear algebra would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process."""
    monkeypatch.delenv("OFFBANDIT_TRACEBACK", raising=False)

    def run(*arguments):
        capsys.readouterr()
        return Outcome(execute([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are not part of this repository."""
    folder = Path(os.environ.get("OFFBANDIT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not at {folder}; set OFFBANDIT_DATA")
    return folder


@pytest.fixture
def tiny():
    """Four rows whose estimates can be worked out by hand."""
    return pl.DataFrame({"action": list("AAAB"), "reward": [1, 0, 1, 1], "propensity": [0.8, 0.8, 0.8, 0.2]})
