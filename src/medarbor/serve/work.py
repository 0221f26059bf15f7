"""Computing, off the event loop. Each sort of work has a thread of its own, so none waits behind another.

Requests are answered one at a time. Cleaned together, they would settle each other's units, kinds of visit
and clocks, and share one account of what was left out.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from medarbor.serve.messages import Refusal

MAX_PREDICTIONS, MAX_READINGS, MAX_EXPLANATIONS = 256, 32, 16
"""How many of each may wait."""

T = TypeVar("T")


class Queue:
    def __init__(self, name: str, most: int) -> None:
        self.thread = ThreadPoolExecutor(1, f"medarbor-{name}")
        self._name, self._most, self._waiting = name, most, 0

    async def run(self, job: Callable[[], T]) -> T:
        if self._waiting >= self._most:
            busy = f"{self._most} {self._name} are already waiting, which is the limit."
            raise Refusal(503, f"{busy} Try again in a moment.")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self.thread.submit(copy_context().run, job))
        finally:
            self._waiting -= 1


class Work:
    def __init__(self) -> None:
        self.predictions = Queue("predictions", MAX_PREDICTIONS)
        self.readings = Queue("readings", MAX_READINGS)
        self.explanations = Queue("explanations", MAX_EXPLANATIONS)

    def close(self) -> None:
        for queue in (self.predictions, self.readings, self.explanations):
            queue.thread.shutdown(wait=False, cancel_futures=True)
