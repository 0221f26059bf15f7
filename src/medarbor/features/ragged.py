"""Lists of integers of uneven length, held as two flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]

UNRANKED = 255
"""The position of a code that has none. Real positions are cut off just below it."""


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start .. start + length`, one after another."""
    offsets = offsets_of(lengths)
    shifts: Ints = starts - offsets[:-1]
    return np.arange(int(offsets[-1])) + shifts.repeat(lengths)


def sorted_distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, whose hash table takes thirty times as long for many distinct whole numbers."""
    values = np.sort(values)
    return values[run_starts(values)]


def patients_in(groups: NDArray[np.integer], patients: Ints, size: int) -> Ints:
    """Each group's number of distinct patients, from pairs of a group and a patient."""
    pairs = sorted_distinct(patients.astype(np.int64, copy=False) * size + groups)
    return np.bincount(pairs % max(size, 1), minlength=size)


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Ints
    offsets: Ints

    @staticmethod
    def from_lists(lists: Iterable[Sequence[int]]) -> "Ragged":
        rows = list(lists)
        lengths = np.array([len(row) for row in rows], np.int64)
        return Ragged(np.fromiter(chain.from_iterable(rows), np.int64), offsets_of(lengths))

    @staticmethod
    def from_pairs(rows: Ints, values: Ints, size: int) -> "Ragged":
        return Ragged(values[np.argsort(rows, kind="stable")], offsets_of(np.bincount(rows, minlength=size)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int | np.integer) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def rows(self) -> Ints:
        """The row of each value."""
        return np.arange(len(self)).repeat(self.lengths)

    def take(self, rows: Ints) -> "Ragged":
        lengths = self.lengths[rows]
        return Ragged(self.values[spans(self.offsets[rows], lengths)], offsets_of(lengths))

    def where(self, keep: Flags) -> "Ragged":
        """The same rows with only some of the values."""
        return Ragged(self.values[keep], offsets_of(keep.astype(np.int64))[self.offsets])

    def dense(self, width: int) -> Flags:
        table = np.zeros((len(self), width), bool)
        table[self.rows, self.values] = True
        return table


@dataclass(frozen=True)
class Codes(Ragged):
    """Sets of codes, one a visit, in ascending order, each with its position in the visit's list."""

    positions: NDArray[np.uint8]

    @staticmethod
    def collect(rows: Ints, values: Ints, positions: NDArray[np.integer], size: int) -> "Codes":
        """Sort (row, code) pairs into sets. A repeated code keeps its first position."""
        bits = int(values.max(initial=0)).bit_length()
        keys = (rows.astype(np.int64, copy=False) << bits | values) << 8 | positions
        keys.sort()
        pairs = keys >> 8
        first = np.ones(len(pairs), bool)
        first[1:] = pairs[1:] != pairs[:-1]
        pairs = pairs[first]
        rows, values = pairs >> bits, pairs & (1 << bits) - 1
        return Codes(values, offsets_of(np.bincount(rows, minlength=size)), keys[first].astype(np.uint8))

    @staticmethod
    def stack(parts: Sequence["Codes"]) -> "Codes":
        """The sets of all the parts, one part after another."""
        return Codes(
            np.concatenate([part.values for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.positions for part in parts]),
        )

    def take(self, rows: Ints) -> "Codes":
        """The given rows; row -1 is the empty set."""
        lengths = np.where(rows < 0, 0, self.lengths[rows])
        items = spans(self.offsets[rows], lengths)
        return Codes(self.values[items], offsets_of(lengths), self.positions[items])

    def where(self, keep: Flags) -> "Codes":
        kept = super().where(keep)
        return Codes(kept.values, kept.offsets, self.positions[keep])

    def recode(self, table: Ragged) -> "Codes":
        """Replace each code by its row of `table`, which may hold none or several."""
        if len(self.values) > len(table):  # a large set, which is worth a look for the usual case
            used = np.flatnonzero(np.bincount(self.values))
            if (table.lengths[used] == 1).all() and (np.diff(table.values[table.offsets[used]]) > 0).all():
                return Codes(table.values[table.offsets[self.values]], self.offsets, self.positions)
        new = table.take(self.values)
        rows, positions = self.rows.repeat(new.lengths), self.positions.repeat(new.lengths)
        return Codes.collect(rows, new.values, positions, len(self))


@dataclass(frozen=True)
class PatientRows:
    """A table whose rows are grouped by patient: patient `i` has the rows `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    columns: dict[str, NDArray[Any]]

    @staticmethod
    def stack(parts: Sequence["PatientRows"]) -> "PatientRows":
        """The patients of all the parts, one part after another."""
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].columns}
        return PatientRows(offsets_of(np.concatenate([part.lengths for part in parts])), columns)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ints:
        """The patient of each row."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def take(self, patients: Ints) -> Self:
        lengths = self.lengths[patients]
        return self.at(offsets_of(lengths), spans(self.offsets[patients], lengths))

    def where(self, keep: Flags) -> Self:
        """The same patients with only some of the rows."""
        rows = np.flatnonzero(keep)
        return self.at(np.searchsorted(rows, self.offsets), rows)

    def at(self, offsets: Ints, rows: Ints) -> Self:
        """The given rows, grouped by the given offsets."""
        return replace(self, offsets=offsets, columns={name: c[rows] for name, c in self.columns.items()})
