"""A real Dask scheduler with two worker processes, and a real S3 server, all on the loopback address."""

import os
import socket
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer
from pyarrow import fs

import offbandit as ob
from tests.helpers import uniform_log

pytestmark = pytest.mark.xdist_group("cluster")

LOG = uniform_log(420_000).with_columns(user=np.arange(420_000) % 5000)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    pq.write_table(LOG.to_arrow(), path := tmp_path_factory.mktemp("log") / "log.parquet", row_group_size=70_000)
    return path


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "scheduler_port": 0, "silence_logs": 50}
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(**options, **addresses) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    "options",
    [{}, {"policies": "constant:C", "estimator": "dr", "features": "age", "by": "country"}, {"unit": "user"}],
)
def test_a_cluster_gives_the_same_figures(client, path, options):
    before = tasks_run(client)
    assert ob.evaluate(path, scheduler=client, **options).table.equals(ob.evaluate(path, **options).table)
    assert tasks_run(client) >= before + 6


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (ob.check, {}),
        (ob.learn, {"classes": "table:by=country", "features": "country", "objective": "ips", "max_rows": 20_000}),
        (ob.replay, {"algorithms": "ucb1", "seeds": 2}),
    ],
)
def test_the_other_commands_on_a_cluster(client, path, command, options):
    before = tasks_run(client)
    assert command(path, scheduler=client, **options).to_json() == command(path, **options).to_json()
    assert tasks_run(client) >= before + 6


def test_simulated_seeds_on_a_cluster(client):
    before, options = tasks_run(client), {"algorithms": "ucb1", "rounds": 2000, "seeds": 4}
    assert (
        ob.simulate("contexts", scheduler=client, **options).to_json() == ob.simulate("contexts", **options).to_json()
    )
    assert tasks_run(client) > before


def test_from_the_command_line(cli, client, path):
    here, there = (
        cli("evaluate", path, "--format", "csv", *more) for more in ([], ["--scheduler", client.scheduler.address])
    )
    assert (there.code, there.out) == (0, here.out)


def test_bad_input_on_a_worker_is_told_as_such(client, path):
    with pytest.raises(ob.InputError, match="ZeroDivisionError"):
        ob.evaluate(path, lambda rows: 1 / 0, scheduler=client)


def test_a_worker_that_is_killed_mid_run(client, path, tmp_path):
    def dying_once(rows):
        try:
            Path(tmp_path, "died").touch(exist_ok=False)
        except FileExistsError:
            return ["C"] * len(rows)
        os._exit(9)

    survived = ob.evaluate(path, {"it": dying_once}, scheduler=client).table
    assert (tmp_path / "died").exists()
    assert survived.equals(ob.evaluate(path, {"it": dying_once}).table)


def test_an_absent_scheduler(cli, path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        start = time.monotonic()
        done = cli("evaluate", path, "--scheduler", f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert done.code == 2
    assert "No Dask scheduler answers" in done.err
    assert time.monotonic() - start < 20


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
    credentials = {"access_key": "dummy", "secret_key": "dummy", "region": "us-east-1"}
    store = fs.S3FileSystem(endpoint_override=endpoint, scheme="http", allow_bucket_creation=True, **credentials)
    store.create_dir("logs")
    yield store, f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    server.stop()


def test_a_log_in_object_storage(bucket, monkeypatch):
    from moto.s3.responses import S3Response

    store, query = bucket
    log = LOG[:60_000].sort("country", maintain_order=True)
    bulky = log.with_columns(pl.Series(f"unused{j}", np.random.default_rng(j).random(len(log))) for j in range(20))
    for (country,), part in bulky.group_by("country"):
        pq.write_table(part.drop("country").to_arrow(), f"logs/mail/country={country}/0.parquet", filesystem=store)
    sent, respond = [], S3Response.key_response

    def counting(self, *request):
        sent.append(len((response := respond(self, *request))[2] or ""))
        return response

    monkeypatch.setattr(S3Response, "key_response", counting)
    expected = ob.evaluate(log, by="country").table
    assert ob.evaluate(f"s3://logs/mail{query}", by="country").table.equals(expected)
    assert 0 < sum(sent) < bulky.estimated_size() / 5
    assert ob.evaluate(f"s3://logs/mail/*/*.parquet{query}", by="country").table.equals(expected)
    with pytest.raises(ob.InputError, match="no file at"):
        ob.evaluate(f"s3://logs/absent{query}")
