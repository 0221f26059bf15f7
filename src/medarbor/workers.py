"""Work on shards side by side."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`: lazy, and in order. `function` must pickle, change nothing shared, and log nothing."""
    return map(function, items)
