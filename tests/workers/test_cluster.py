"""A Dask scheduler and two workers on loopback. The tests run in order, and take the cluster apart."""

import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import polars as pl
import pytest

import medarbor
from medarbor import cli
from medarbor.workers import cluster as on_cluster

distributed = pytest.importorskip("distributed")

STUDY = {"outcome": "readmission", "at": "discharge", "within": "90d"}
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def killing(pid):
    """A plugin that kills a worker as it starts on its second shard. A local class is sent by value."""

    class Kill(distributed.WorkerPlugin):
        shards = 0

        def transition(self, key, start, finish, **_):
            self.shards += finish == "executing" and "call" in key
            if self.shards == 2 and os.getpid() == pid:
                os.kill(pid, 9)

    return Kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    file, processes = folder / "scheduler.json", []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOCAL, "--scheduler-file", file]
        with (folder / "log").open("a") as log:
            processes.append(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        return processes[-1]

    def kill_midway(worker):
        with distributed.Client(address, set_as_default=False) as client:
            client.register_plugin(killing(worker.pid), name="kill")

    try:
        scheduler = start("scheduler", "--port", "0")
        workers = [
            start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", folder) for _ in "12"
        ]
        with distributed.Client(scheduler_file=str(file), set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        address = json.loads(file.read_text())["address"]
        yield SimpleNamespace(
            address=address, scheduler=scheduler, workers=workers, kill_midway=kill_midway, log=folder / "log"
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_workers_error_is_the_one_that_one_process_gives(cluster, record, small_shards):
    rows, errors = record.with_columns(position=pl.lit("a patient's text")), []
    for where in ({"jobs": 1}, {"cluster": cluster.address}):
        with pytest.raises(medarbor.MedarborError, match="not a whole number") as caught:
            medarbor.read(rows, **where)
        errors.append((str(caught.value), caught.value.file, caught.value.row, caught.value.remedy))
    assert errors[0] == errors[1]
    assert "patient's text" not in cluster.log.read_text()


def test_a_worker_that_is_killed_changes_no_result(cluster, record, small_shards, tmp_path):
    def results(name, **where):
        medarbor.convert(record, tmp_path / name, record="whole", **where)
        files = sorted((tmp_path / name).rglob("*.parquet"))
        return [pl.read_parquet(file).rows() for file in files], medarbor.labels(
            record, **STUDY, **where
        ).rows()

    cluster.kill_midway(cluster.workers[0])
    assert results("there", cluster=cluster.address) == results("here", jobs=1)
    assert [worker.poll() for worker in cluster.workers] == [-9, None]


def failed_convert(record, folder, address, capsys):
    """The command's message, once it is clear that it left nothing."""
    record.write_parquet(folder / "source.parquet")
    with pytest.raises(SystemExit, match="2"):
        cli.main(f"convert {folder}/source.parquet --out {folder}/store --cluster {address}".split())
    assert [path.name for path in folder.iterdir()] == ["source.parquet"]
    return capsys.readouterr().err


def test_the_loss_of_the_last_worker(cluster, record, small_shards, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(on_cluster, "SECONDS_WITHOUT_WORKERS", 2)
    cluster.kill_midway(cluster.workers[1])
    assert failed_convert(record, tmp_path, cluster.address, capsys).startswith("error: There was no worker")


def test_the_loss_of_the_scheduler(cluster, record, small_shards, tmp_path, capsys, monkeypatch):
    result = on_cluster.Cluster.result
    monkeypatch.setattr(
        on_cluster.Cluster, "result", lambda *given: cluster.scheduler.kill() or result(*given)
    )
    monkeypatch.setattr(on_cluster, "SECONDS_TO_CONNECT", 1)
    assert failed_convert(record, tmp_path, cluster.address, capsys).startswith(
        "error: The scheduler was lost"
    )


@pytest.mark.parametrize("is_silent", [False, True])
def test_an_unreachable_cluster(record, tmp_path, capsys, monkeypatch, is_silent):
    monkeypatch.setattr(on_cluster, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_silent:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        assert failed_convert(record, tmp_path, address, capsys).startswith("error: Cannot reach")


def test_a_missing_extra_says_how_to_install_it(record, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(medarbor.MedarborError, match=r"pip install 'medarbor\[cluster\]'"):
        medarbor.read(record, cluster="tcp://127.0.0.1:1")
