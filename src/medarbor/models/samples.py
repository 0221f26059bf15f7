"""The samples of the training questions that parts of a model are fitted to, and the run's record of them."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from medarbor.features.batch import Batch
from medarbor.features.ragged import Floats, Ints

_UNSEEN_ROWS = 4
"""A patient is read whole. For each row that a sample sees, it may read so many."""


class Sample(BaseModel):
    """A part of a model that was fitted to only some of the training questions."""

    part: str
    weighted: bool
    """Whether the questions had unequal chances, which the fit makes up for."""
    questions: int
    of_questions: int
    patients: int
    of_patients: int

    def sentence(self, count: Callable[[int], str] = "{:,}".format) -> str:
        """`count` spells a number of patients."""
        whom = "all" if self.patients == self.of_patients else f"{count(self.patients)} of the"
        kind = "weighted" if self.weighted else "random"
        return (
            f"{self.part} used a {kind} sample: {self.questions:,} of the "
            f"{self.of_questions:,} training questions, about {whom} {count(self.of_patients)} patients."
        )


def affordable(costs: Ints, rows: int) -> Ints:
    """As many random items as cost so many rows in all, in order, and the same ones every time."""
    order = np.random.default_rng(0).permutation(len(costs))
    return np.sort(order[: np.searchsorted(np.cumsum(costs[order] + 20), rows) + 1])


def some_questions(batch: Batch, rows: int = 3_000_000, own_cost: int = 0) -> Batch:
    """Enough to learn the usual values and spans of time from: they see so many rows, less a cost of each."""
    to_read = affordable(batch.all_rows.lengths[batch.places], rows * _UNSEEN_ROWS)
    return batch.take(min(affordable(batch.seen + own_cost, rows), to_read, key=len))


def spread_evenly(chances: Floats, patients: Ints) -> Ints:
    """Questions, each drawn with its chance. They are taken at even steps through each patient's, from a
    random start, so a patient whose chances add up to 1 is never missed. `patients` rise from 0."""
    totals = np.bincount(patients, chances)
    starts = np.random.default_rng(0).random(len(totals)) - (totals.cumsum() - totals)
    reached = chances.cumsum() + starts[patients]
    return np.flatnonzero(np.floor(reached) > np.floor(reached - chances))
