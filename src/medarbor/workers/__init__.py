"""Work on shards side by side: in threads of this process, or on a Dask cluster.

Threads suffice on one machine, since polars, numpy and PyTorch compute without Python's lock. They start at
once, copy no shard, and need no main guard in a script.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from operator import length_hint
from typing import Any, Protocol, TypeVar

import polars as pl

from medarbor.errors import MedarborError
from medarbor.io.work_files import working_in
from medarbor.options import WorkOptions

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    def submitter(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """What starts `function` on one item, and gives its future."""

    def result(self, future: Any) -> Any: ...

    def count(self) -> int:
        """How many items can be worked on at once."""


class _Threads:
    def __init__(self, pool: ThreadPoolExecutor, count: int) -> None:
        self._pool, self._count = pool, count

    def submitter(self, function: Callable[[Any], Any]) -> Callable[[Any], Future[Any]]:
        context = copy_context()
        context.run(_workers.set, None)  # a worker that waited for other workers could wait for ever
        context.run(_sharing.set, None)
        return lambda item: self._pool.submit(context.copy().run, function, item)

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def count(self) -> int:
        return self._count


_workers: ContextVar[Workers | None] = ContextVar("workers", default=None)
_sharing: ContextVar[Callable[..., Iterator[Any]] | None] = ContextVar("sharing", default=None)
chosen_jobs: ContextVar[int | None] = ContextVar("chosen_jobs", default=None)
"""The user's own `jobs`, if any."""


def jobs() -> int:
    """How many cores to use. Polars knows how many a container or a batch system leaves to this process."""
    return chosen_jobs.get() or pl.thread_pool_size()


@contextmanager
def working(options: WorkOptions) -> Iterator[None]:
    """Within this, shards are worked on as the options say. Outside it, one after the other."""
    with ExitStack() as stack:
        stack.enter_context(working_in(options.work_dir))
        stack.callback(chosen_jobs.reset, chosen_jobs.set(options.jobs))
        workers: Workers | None = None
        if options.cluster is not None:
            from medarbor.workers.cluster import connected

            workers = stack.enter_context(connected(options.cluster))
        elif jobs() > 1:
            pool = ThreadPoolExecutor(jobs(), "medarbor")
            stack.callback(pool.shutdown, cancel_futures=True)
            workers = _Threads(pool, jobs())
        stack.callback(_workers.reset, _workers.set(workers))
        yield


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`: lazy, and in order. `function` must pickle, change nothing shared, and log nothing."""
    workers = _workers.get()
    if workers is None or (isinstance(workers, _Threads) and length_hint(items, 2) < 2):
        return map(function, items)
    return _in_order(workers, workers.submitter(function), iter(items))


def over_shards(
    function: Callable[[Any], Result],
    shards: Iterable[Item],
    load: Callable[[Item], Any] = lambda shard: shard,
) -> Iterator[Result]:
    """`side_by_side` for shards, which are the same in every process that reads the data, whatever the order
    of its rows. So processes can share them, and each has to `load` only its own."""
    if sharing := _sharing.get():
        return sharing(function, shards, load)
    return side_by_side(function, list(map(load, shards)) if length_hint(shards) == 1 else map(load, shards))


@contextmanager
def shared_by(sharing: Callable[..., Iterator[Any]]) -> Iterator[None]:
    """Within this, `sharing` stands in for `over_shards`."""
    token = _sharing.set(sharing)
    try:
        yield
    finally:
        _sharing.reset(token)


def _in_order(workers: Workers, submit: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[Any]:
    """Only a few items are under way at a time, so that memory does not follow their number."""
    under_way: deque[Any] = deque()
    try:
        while True:
            try:
                under_way.append(submit(next(items)))
            except StopIteration:
                break
            except MedarborError:
                # An earlier item's error comes first, as it would without workers.
                for future in under_way:
                    workers.result(future)
                raise
            if len(under_way) >= 2 * workers.count():
                yield workers.result(under_way.popleft())
        while under_way:
            yield workers.result(under_way.popleft())
    finally:
        for future in under_way:
            future.cancel()
