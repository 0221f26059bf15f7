"""How long a training will take, and how it keeps to a deadline."""

import logging
import math
from time import monotonic

log = logging.getLogger("medarbor")

_FIRST_STEPS, _FIRST_SECONDS = 5, 3
"""An estimate rests on at least so many steps and seconds."""
_WORTH_SAYING = 30


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{round(seconds, -1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 90 * 60 else f"{seconds / 3600:.1f} hours"


class Pace:
    """Work is counted in any unit. With a deadline, each epoch gets its share of the time that is left, so
    every stage runs and the learning rate still falls to its end."""

    def __init__(self, work: float, deadline: float) -> None:
        """`deadline` is a value of `time.monotonic`, or infinite."""
        self.left, self.deadline = work, deadline
        self._steps, self._work, self._since = 0, 0.0, 0.0
        self._began, self._allowed, self._said = monotonic(), math.inf, False

    def begin_epoch(self, work: float) -> None:
        self._began = monotonic()
        self._allowed = (self.deadline - self._began) * work / self.left
        self.left -= work

    def spent(self) -> float:
        """The share of the epoch's time that has passed; infinite once the deadline has."""
        now = monotonic()
        return math.inf if now >= self.deadline else (now - self._began) / self._allowed

    def count_step(self, work: float, left_in_epoch: float) -> None:
        """Say once how long the rest will take. The very first step is slow, and is left out."""
        now = monotonic()
        self._steps += 1
        if self._steps == 1:
            self._since = now
            return
        self._work += work
        if self._said or self._steps <= _FIRST_STEPS or now - self._since < _FIRST_SECONDS:
            return
        self._said = True
        seconds = (self.left + left_in_epoch) * (now - self._since) / self._work
        if seconds >= _WORTH_SAYING:
            cut = " It is shortened to keep to the time limit." if now + seconds > self.deadline else ""
            log.info("At this pace, training takes about %s more.%s", in_words(seconds), cut)
