import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import xarray as xr

import rainmap
from rainmap.core import progress
from rainmap.models.store import SHIPPED
from rainmap.workflows import cluster, listening


@pytest.fixture
def dask_cluster(tmp_path):
    """A scheduler and two workers on loopback, started as a user would, in a folder of their own."""
    (folder := tmp_path / "cluster").mkdir()
    processes = []

    def start(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        for _ in range(2):
            start(
                "worker",
                "--scheduler-file",
                "scheduler.json",
                "--no-nanny",
                "--nthreads",
                "1",
                "--local-directory",
                ".",
            )
        for _ in range(600):
            if (folder / "scheduler.json").exists() and (
                text := (folder / "scheduler.json").read_text()
            ).endswith("}"):
                break
            time.sleep(0.1)
        address = json.loads(text)["address"]
        with cluster.connected(address) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_result(field, dask_cluster, tmp_path, monkeypatch):
    address, workers = dask_cluster
    field.minutes([0, 5, 20, 40, 10, 0] * 3)
    field.table()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(listening, "_BATCH_WORK_S", 0)
    shutil.copytree(SHIPPED / "default", "mine")
    local = rainmap.estimate("stations.csv", model="mine", cache="local")

    @contextmanager
    def killing_at_the_first_result(description, total):
        yield lambda amount: workers[0].kill()

    token = progress.display.set(killing_at_the_first_result)
    try:
        remote = rainmap.estimate("stations.csv", model="mine", cache="remote", scheduler=address)
    finally:
        progress.display.reset(token)
    assert workers[0].wait(10) != 0
    xr.testing.assert_equal(remote, local)


def test_an_address_where_nothing_answers_is_explained(field, cli, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.5)
    field.minutes([5])
    result = cli("estimate", "--stations", field.table(), "--scheduler", "tcp://127.0.0.1:1", status=1)
    assert "No Dask scheduler answers at tcp://127.0.0.1:1" in result.stderr
