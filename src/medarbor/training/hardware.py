"""Where a run computes: the device, the threads, and the processes that `torchrun` started."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import distributed

from medarbor.errors import MedarborError, option
from medarbor.options import Device

ANOTHER_FAILED = "Another process of this training failed. Its message gives the cause."


def rank() -> int:
    return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0


def processes() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def find_device(name: Device) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise MedarborError(f"{option('device')} must be auto, cpu or cuda, but is {name!r}.")
    if name == "cuda" and not torch.cuda.is_available():
        raise MedarborError(
            f"{option('device', 'cuda')} needs a GPU and a CUDA build of PyTorch. Use "
            f"{option('device', 'cpu')}."
        )
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if "LOCAL_RANK" not in os.environ:
        return torch.device("cuda", torch.cuda.current_device())
    index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if index >= count:
        raise MedarborError(
            f"Each process needs a GPU of its own, and this machine has {count}. Start fewer processes, or "
            f"use {option('device', 'cpu')}."
        )
    return torch.device("cuda", index)


def gpus(name: Device) -> int:
    """How many GPUs separate jobs can be spread over."""
    return torch.cuda.device_count() if find_device(name).type == "cuda" else 0


def seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would also seed the GPUs that the run does not use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def training_hardware(name: Device, threads: int | None) -> Iterator[torch.device]:
    """Set PyTorch up for one run, and leave the caller's modes, threads and random state as they were."""
    device = find_device(name)
    if threads is not None and not 1 <= threads <= 1024:
        raise MedarborError(f"{option('threads')} must be from 1 to 1024, but is {threads}.")
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        # Adam's moments of rarely used codes decay into denormal numbers, on which a CPU is very slow.
        stack.callback(torch.set_flush_denormal, not torch.tensor(1e-40, dtype=torch.float32).item())
        torch.set_flush_denormal(True)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(_repeatable_kernels())
        stack.enter_context(process_group(device))
        yield device


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes that `torchrun` started, if there are any and the caller has not."""
    with ExitStack() as stack:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
        yield


@contextmanager
def _repeatable_kernels() -> Iterator[None]:
    """A GPU's usual scatter operations add in any order, so that no two runs would have equal weights."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=only_warned or not was)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was, warn_only=only_warned)


def total(values: list[float], device: torch.device) -> list[float]:
    """The sums over all processes."""
    if processes() == 1:
        return values
    sums = torch.tensor(values, dtype=torch.float64, device=device)
    distributed.all_reduce(sums)
    return sums.tolist()


@contextmanager
def together(device: torch.device) -> Iterator[None]:
    """Work that each process does alone. If it fails in one, it fails in all, and none is left waiting."""
    try:
        yield
    except Exception:
        total([1], device)
        raise
    if total([0], device)[0]:
        raise MedarborError(ANOTHER_FAILED)
