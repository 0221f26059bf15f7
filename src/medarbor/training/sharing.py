"""The processes of one training share the work on its data: each cleans and encodes only its own shards."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from torch import distributed

from medarbor.errors import MedarborError
from medarbor.training.hardware import ANOTHER_FAILED, processes, rank
from medarbor.workers import shared_by, side_by_side

_SHARDS_A_TURN = 4
"""Each process works on so many before they all exchange their results."""


@contextmanager
def sharing_shards() -> Iterator[None]:
    """Under `torchrun`, every process must do the same things within this, in the same order."""
    if processes() == 1:
        yield
        return
    group = distributed.new_group(backend="gloo")
    with shared_by(partial(_in_turns, group)):
        yield


def _in_turns(
    group: Any, function: Callable[[Any], Any], shards: Iterable[Any], load: Callable[[Any], Any]
) -> Iterator[Any]:
    """Shard `i` belongs to process `i % processes()`. Every process gets every result, in order."""
    shards, count = iter(shards), processes()
    while True:
        turn, own = list(islice(shards, count * _SHARDS_A_TURN)), []
        try:
            for result in side_by_side(function, map(load, turn[rank() :: count])):
                own.append(result)
        except Exception as error:  # every process raises it, so that none is left waiting
            own.append(error)
        sizes, results = zip(*_from_all(group, (len(turn), own)), strict=True)
        if len(set(sizes)) > 1:
            raise MedarborError("The processes of this training see different data.", "Give each the same.")
        if not turn:
            return
        for place in range(len(turn)):
            result = results[place % count][place // count]
            if isinstance(result, Exception):
                raise result
            yield result


def _from_all(group: Any, own: Any) -> list[Any]:
    gathered = [None] * processes()
    try:
        distributed.all_gather_object(gathered, own, group)
    except RuntimeError:
        raise MedarborError(ANOTHER_FAILED) from None
    return gathered
