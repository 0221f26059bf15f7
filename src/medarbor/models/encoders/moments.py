"""The statistics of many overlapping ranges of values, for little more than the cost of reading them once."""

from typing import NamedTuple

import numpy as np

from medarbor.features.ragged import Floats, Ints
from medarbor.features.record import DAY

_ROUNDING = 1e-12
"""A smaller squared correlation with time is a rounding error, on whose sign no tree must split."""


class Moments(NamedTuple):
    """Of some sets of values, each value with its time. Squares and products are about the set's own means,
    since sums of plain squares would lose the digits that a spread needs."""

    size: Floats
    total: Floats
    least: Floats
    greatest: Floats
    squares: Floats
    mean_day: Floats
    day_squares: Floats
    products: Floats

    @staticmethod
    def of_ranges(values: Floats, times: Ints, starts: Ints, stops: Ints) -> "Moments":
        """A range is joined from blocks whose lengths are powers of two: 13 rows are 1, 4 and 8.

        Each round has the blocks of one length that start at every row, and joins them into the next round's.
        """
        lengths = stops - starts
        zeros = np.zeros(len(values))
        blocks = Moments(zeros + 1, values, values, values, zeros, times / DAY, zeros, zeros)
        found = Moments(*np.array([0, 0, np.inf, -np.inf, 0, 0, 0, 0])[:, None].repeat(len(starts), 1))
        for length in 2 ** np.arange(int(lengths.max(initial=0)).bit_length()):
            if length > 1:
                blocks = blocks.take(slice(-length // 2)).join(blocks.take(slice(length // 2, None)))
            ranges = np.flatnonzero(lengths & length)
            joined = found.take(ranges).join(blocks.take(starts[ranges] + lengths[ranges] % length))
            for column, new in zip(found, joined, strict=True):
                column[ranges] = new
        return found

    def take(self, sets: Ints | slice) -> "Moments":
        return Moments._make(column[sets] for column in self)

    def join(self, other: "Moments") -> "Moments":
        """Each set together with the other's, by the formulae of Chan, Golub and LeVeque."""
        size = self.size + other.size
        share = other.size / np.maximum(size, 1)
        rise, later, weight = other.mean - self.mean, other.mean_day - self.mean_day, self.size * share
        return Moments(
            size=size,
            total=self.total + other.total,
            least=np.minimum(self.least, other.least),
            greatest=np.maximum(self.greatest, other.greatest),
            squares=self.squares + other.squares + rise * rise * weight,
            mean_day=self.mean_day + later * share,
            day_squares=self.day_squares + other.day_squares + later * later * weight,
            products=self.products + other.products + rise * later * weight,
        )

    @property
    def mean(self) -> Floats:
        return self.total / np.maximum(self.size, 1)

    @property
    def spread(self) -> Floats:
        return np.sqrt(self.squares / np.maximum(self.size, 1))

    @property
    def trend(self) -> Floats:
        """The slope over time, times the times' own spread."""
        size = np.maximum(self.size, 1)
        is_level = self.products**2 <= _ROUNDING * self.squares * self.day_squares
        return np.where(is_level, 0, self.products / size / np.sqrt(self.day_squares / size + 1e-12))
