"""What a report may say about few patients: no count of 1 to 10 is printed, or follows from those that are.

A count of 1 to 10 questions or rows is treated alike, since it is of no more patients.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from medarbor.features.free_text import MIN_PATIENTS as MIN_PATIENTS
from medarbor.features.ragged import Flags, Ints, patients_in

OLDEST_SHOWN = 90
TOO_FEW = "too few"
HIDDEN = "hidden"
"""Stands for a count that need not be small itself, but would give a small one away."""
_ROUNDING_ERROR = 1e-6


def is_small(count: Any) -> Any:
    """For one count, or for each of an array."""
    return (count > 0) & (count < MIN_PATIENTS)


def roughly(count: int, prefix: str = "about ") -> str:
    """For counts that no table accounts for, and whose differences might be small."""
    if count < MIN_PATIENTS:
        return TOO_FEW if count else "0"
    return f"{prefix}{round(count, -1):,}" if count >= 15 else "11 to 14"


class Disclosure:
    """Keeps track of the counts that a report gives of some questions, and refuses those that say too much.

    A table splits the questions into groups, and a rate by outcome splits each group again. With the totals,
    that tells the size of every cell, and any sum or difference of cells, also from different tables:

        age        questions  cases
        under 65         140     20
        65 to 79          90     45
        80 and over       30      2   <- hiding this alone is no use, as all 67 cases less 65 leave 2

    To find out what follows, the questions get random weights that sum to zero in every cell that was given.
    The size of another set follows exactly if its weights then sum to zero too.
    """

    def __init__(
        self, patients: Ints, outcomes: Ints | Flags | None = None, groupings: Iterable[Ints] = ()
    ) -> None:
        """Each array has an entry for each question. The small groups of `groupings` are protected."""
        self._patients = patients
        self._outcomes = np.zeros_like(patients) if outcomes is None else outcomes.astype(np.int64)
        self._kinds = int(self._outcomes.max(initial=0)) + 1
        self._noise = np.random.default_rng(0).normal(size=(len(patients), 2))
        self._given = csr_array((0, len(patients)))
        self._overlaps = np.zeros((0, 0))
        splits = (cells for groups in groupings for cells in (groups, self._by_outcome(groups)))
        self._protected = vstack([self._given, *(_members(cells)[self._small(cells)] for cells in splits)])
        everyone = np.zeros_like(patients)
        self.release(everyone, by_outcome=True) or self.release(everyone)

    def release(self, groups: Ints, *, by_outcome: bool = False) -> bool:
        """Whether the sizes of all these groups may be given. If so, they count as given from now on."""
        cells = self._by_outcome(groups) if by_outcome else groups
        if self._small(cells).any():
            return False
        new = _members(cells)
        given, shared = vstack([self._given, new]), (self._given @ new.T).toarray()
        overlaps = np.block([[self._overlaps, shared], [shared.T, np.diag(np.bincount(cells))]])
        if self._protected.shape[0]:
            explained = given.T @ np.linalg.lstsq(overlaps, given @ self._noise, rcond=None)[0]
            sums = self._protected @ (self._noise - explained)
            if (np.abs(sums) < _ROUNDING_ERROR).all(axis=1).any():
                return False
        self._given, self._overlaps = given, overlaps
        return True

    def release_some(self, groups: Ints, wanted: Flags, *, by_outcome: bool = False) -> Flags:
        """Those of the `wanted` groups whose sizes may be given. The others count as one group.

        Small groups are hidden, and then the smallest of the rest, until nothing small follows.
        """
        size, kinds = len(wanted), self._kinds if by_outcome else 1
        cells = patients_in(self._by_outcome(groups) if by_outcome else groups, self._patients, size * kinds)
        cells = cells.reshape(size, kinds)
        shown: Flags = wanted & cells.any(axis=1) & ~is_small(cells).any(axis=1)
        while shown.any() and not self.release(np.where(shown[groups], groups, size), by_outcome=by_outcome):
            shown[np.where(shown, cells.sum(axis=1), np.inf).argmin()] = False
        return shown

    def _by_outcome(self, groups: Ints) -> Ints:
        return groups * self._kinds + self._outcomes

    def _small(self, cells: Ints) -> Flags:
        small: Flags = is_small(patients_in(cells, self._patients, int(cells.max()) + 1))
        return small


def _members(cells: Ints) -> csr_array:
    """Cells by questions: 1 where the question is in the cell."""
    return csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))
