"""Two gloo processes on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import medarbor
from medarbor.models import MODELS
from tests.support import NETWORKS, model_of, small_events, tiny
from tests.training import worker

LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
LAUNCH = {
    "cwd": Path(__file__).parents[2],
    "env": os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"},
    "text": True,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.PIPE,
}


def finish(*processes):
    try:
        return [process.communicate(timeout=500) for process in processes]
    finally:
        for process in processes:
            process.terminate()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    command = [sys.executable, "-m", worker.__name__, str(folder)]
    processes = [subprocess.Popen([*command, rank], **LAUNCH) for rank in "01"]
    errors = [error for _, error in finish(*processes)]
    assert all((folder / f"{rank}.pt").exists() for rank in "01"), errors
    return folder, [torch.load(folder / f"{rank}.pt") for rank in "01"], [p.returncode for p in processes]


def test_gradients_equal_one_processs_on_uneven_and_empty_shards(pair):
    alone = worker.gradients()
    assert {key.split()[0] for key in alone} == set(NETWORKS)
    assert "gbert pretraining empty" in alone
    assert all(any(gradient.any() for gradient in step.values()) for step in alone.values())
    for result in pair[1]:
        torch.testing.assert_close(result["gradients"], alone, rtol=1e-6, atol=1e-9)


def test_a_whole_run_has_one_processs_losses_and_validation_figures(pair):
    first, second = (result["run"] for result in pair[1])
    assert first == second == pytest.approx(worker.whole_run(), rel=1e-4)


def test_each_process_encodes_only_its_own_shards_and_the_run_is_the_same(pair):
    (first, figures), (second, _) = (result["shards"] for result in pair[1])
    everyone = sorted(first + second)
    assert len(set(everyone)) == len(everyone) > 8
    assert (sorted(first), sorted(second)) == (everyone[::2], everyone[1::2])
    assert figures == pair[1][0]["run"]


def test_only_the_first_process_writes(pair):
    assert [path.name for path in pair[0].glob("*run*")] == ["run0"]


def test_an_error_in_the_first_process_is_one_in_the_other_too(pair):
    first, second = (result["error"] for result in pair[1])
    assert first.startswith("Cannot write the checkpoint")
    assert second.startswith("Another process of this training failed")


def test_the_death_of_one_process_ends_the_other_with_an_error(pair):
    survivor, victim = pair[2]
    assert (survivor != 0, victim) == (True, 9)


def test_torchrun_pretrains_and_trains_from_the_command_line(tmp_path):
    small_events(20).write_csv(tmp_path / "events.csv")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    train = [
        "train",
        tmp_path / "events.csv",
        "--task=medication",
        "--model=gbert",
        "--out",
        tmp_path / "run",
    ]
    settings = [f"--set={key}={value}" for key, value in tiny("gbert").items()]
    command = [sys.executable, "-m", *launcher, "-m", "medarbor", *train, *settings, "--device=cpu"]
    process = subprocess.Popen(command, **LAUNCH)
    [(out, error)] = finish(process)
    assert process.returncode == 0, error
    assert out.count("Trained gbert") == error.count("pretraining, epoch 1 of 1") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.csv", "run"]
    assert isinstance(model_of(medarbor.load(tmp_path / "run")), MODELS["gbert"][0])
