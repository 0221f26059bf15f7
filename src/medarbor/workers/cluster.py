"""Workers on a Dask cluster. Functions, shards and results travel as bytes, so no disk need be shared.

The scheduler keeps each shard until its result is back, and gives a dead worker's shards to another.
"""

import logging
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from medarbor.errors import Caller, MedarborError, caller, option

SECONDS_TO_CONNECT = 5
SECONDS_WITHOUT_WORKERS = 15
"""Time enough for a worker to be restarted."""
_SAME_PACKAGES = "Install the same packages for the scheduler and the workers as here."


@contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    if not find_spec("distributed"):
        raise MedarborError(
            f"{option('cluster')} needs its extra package.",
            "Install it with pip install 'medarbor[cluster]', or in medarbor's own folder, '.[cluster]'.",
            option="cluster",
        )
    from distributed import Client

    with ExitStack() as stack:
        for log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)  # they would print a traceback before each of our errors
        try:
            client = _in_time(partial(Client, address, timeout=SECONDS_TO_CONNECT, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise MedarborError(
                f"Cannot reach a Dask scheduler at {address} ({str(error) or 'it does not answer'}).",
                "Give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786.",
                option="cluster",
            ) from None
        stack.callback(client.close)
        yield Cluster(client, address)


def _in_time(connect: Callable[[], Any]) -> Any:
    """Dask would wait for ever on another program's port, which accepts the connection and says nothing."""
    client: Future[Any] = Future()

    def run() -> None:
        try:
            client.set_result(connect())
        except Exception as error:
            client.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return client.result(timeout=2 * SECONDS_TO_CONNECT)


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
        with self._reporting_failure():
            while not future.done():
                self._check_workers()
                with suppress(TimeoutError):
                    future.exception(timeout=1)
            content = future.result()
        result, error = pickle.loads(content)
        if error is not None:
            raise error
        return result

    def count(self) -> int:
        self._check_workers()
        return max(self._threads, 1)

    def _submit(self, *call: Any) -> Any:
        with self._reporting_failure(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would die with a worker
            return self._client.submit(*call, pure=False)

    def _check_workers(self) -> None:
        """Dask itself would wait for workers for ever."""
        now = time.monotonic()
        if now - self._counted_at < 1:
            return
        with self._reporting_failure():
            self._threads = sum(self._client.nthreads().values())
        if self._threads or now - self._counted_at > SECONDS_WITHOUT_WORKERS:  # or nobody was waiting
            self._last_worker_at = now
        self._counted_at = now
        if now - self._last_worker_at > SECONDS_WITHOUT_WORKERS:
            raise self._error(
                f"There was no worker for {SECONDS_WITHOUT_WORKERS} seconds", "Start some with `dask worker`."
            )

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """A shard's own error comes back as its result, so any that Dask raises is the cluster's."""
        from distributed import KilledWorker

        try:
            yield
        except MedarborError:
            raise
        except KilledWorker:
            cause = "A shard was lost, since every worker that took it died"
            raise self._error(cause, "Give the workers more memory, or fewer threads each.") from None
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise self._error("The scheduler was lost", "Start it and the command again.") from None
            raise self._error(f"A shard could not be run ({error!r})", _SAME_PACKAGES) from None

    def _error(self, cause: str, remedy: str) -> MedarborError:
        return MedarborError(f"{cause}, on the cluster at {self._address}.", remedy, option="cluster")


def _dumps(value: object) -> bytes:
    import cloudpickle

    content: bytes = cloudpickle.dumps(value)
    return content


def _versions() -> str:
    """Rows are matched by polars' hashes, which may change between its releases."""
    return ", ".join(f"{name} {version(name)}" for name in ("medarbor", "polars"))


def _load(function: bytes, versions: str) -> Any:
    if versions != _versions():
        raise MedarborError(
            f"A worker has {_versions()}, and not {versions}.", _SAME_PACKAGES, option="cluster"
        )
    return pickle.loads(function)


def _call(function: Callable[[Any], Any], item: bytes, called_from: Caller) -> bytes:
    """An error is returned. Raised, it would go into the worker's log, and it may quote a patient's row."""
    caller.set(called_from)
    try:
        return _dumps((function(pickle.loads(item)), None))
    except Exception as error:
        return _dumps((None, error))
