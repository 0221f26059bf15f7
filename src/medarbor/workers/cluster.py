"""Workers on a Dask cluster. Functions, shards and results travel as bytes, so no disk need be shared.

The scheduler keeps each shard until its result is back, and gives a dead worker's shards to another.
"""

import logging
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from medarbor.errors import Caller, MedarborError, caller, option

SECONDS_TO_CONNECT = 5
SECONDS_WITHOUT_WORKERS = 15
"""Time enough for a worker to be restarted."""


@contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    if not find_spec("distributed"):
        raise MedarborError(
            f"{option('cluster')} needs its extra package.",
            "Install it with pip install 'medarbor[cluster]', or in medarbor's own folder, '.[cluster]'.",
            option="cluster",
        )
    from distributed import Client

    log = logging.getLogger("distributed")
    level = log.level
    log.setLevel(logging.CRITICAL)  # it would print a traceback before each of the errors below
    try:
        try:
            client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise MedarborError(
                f"Cannot reach a Dask scheduler at {address} ({error}).",
                "Give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786.",
                option="cluster",
            ) from None
        try:
            yield Cluster(client, address)
        finally:
            client.close()
    finally:
        log.setLevel(level)


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._threads, self._counted_at, self._last_worker_at = 0, 0.0, time.monotonic()

    def submitter(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The function may hold a model, so it is sent only once."""
        loaded = self._submit(_load, _dumps(function), _versions())
        called_from = caller.get()
        return lambda item: self._submit(_call, loaded, _dumps(item), called_from)

    def result(self, future: Any) -> Any:
        from distributed import KilledWorker

        with self._reporting_loss():
            while not future.done():
                self._check_workers()
                try:
                    future.exception(timeout=1)
                except TimeoutError:
                    continue
            try:
                result, error = pickle.loads(future.result())
            except KilledWorker:
                raise self._lost(
                    "A shard was lost, since every worker that took it died",
                    "Give the workers more memory, or fewer threads each.",
                ) from None
        if error is not None:
            raise error
        return result

    def count(self) -> int:
        self._check_workers()
        return max(self._threads, 1)

    def _submit(self, *call: Any) -> Any:
        with self._reporting_loss(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would die with a worker
            return self._client.submit(*call, pure=False)

    def _check_workers(self) -> None:
        """Dask itself would wait for workers for ever."""
        now = time.monotonic()
        if now - self._counted_at < 1:
            return
        with self._reporting_loss():
            self._threads = sum(self._client.nthreads().values())
        if self._threads or now - self._counted_at > SECONDS_WITHOUT_WORKERS:  # or nobody was waiting
            self._last_worker_at = now
        self._counted_at = now
        if now - self._last_worker_at > SECONDS_WITHOUT_WORKERS:
            raise self._lost(
                f"There was no worker for {SECONDS_WITHOUT_WORKERS} seconds", "Start some with `dask worker`."
            )

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError, RuntimeError, AttributeError):
            if self._client.status == "running" and self._client.scheduler_comm.comm.closed() is False:
                raise
            raise self._lost("The scheduler was lost", "Start it again, and repeat the command.") from None

    def _lost(self, cause: str, remedy: str) -> MedarborError:
        return MedarborError(f"{cause}, on the cluster at {self._address}.", remedy, option="cluster")


def _dumps(value: object) -> bytes:
    import cloudpickle

    content: bytes = cloudpickle.dumps(value)
    return content


def _versions() -> str:
    """Rows are matched by polars' hashes, which may change between its releases."""
    return ", ".join(f"{name} {version(name)}" for name in ("medarbor", "polars"))


def _load(function: bytes, versions: str) -> Any:
    remedy = "Install the same packages there as here."
    if versions != _versions():
        raise MedarborError(f"A worker has {_versions()}, and not {versions}.", remedy, option="cluster")
    try:
        return pickle.loads(function)
    except ImportError as error:
        raise MedarborError(f"A worker cannot import {error.name}.", remedy, option="cluster") from None


def _call(function: Callable[[Any], Any], item: bytes, called_from: Caller) -> bytes:
    """An error is returned. Raised, it would go into the worker's log, and it may quote a patient's row."""
    caller.set(called_from)
    try:
        return _dumps((function(pickle.loads(item)), None))
    except Exception as error:
        return _dumps((None, error))
