"""What batches of rows show of the whole data, in forms that add up."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from medarbor.events.frames import FEW_ROWS, detached, distinct, only, with_series

_WAITING_ROWS = 200_000


class Findings:
    """Flags, sets, mappings and lists of what was seen, and anything else that has `add`."""

    def add(self, other: Self) -> None:
        for name, theirs in vars(other).items():
            if isinstance(theirs, bool | set | dict):
                vars(self)[name] |= theirs
            elif isinstance(theirs, list):
                vars(self)[name] += theirs
            else:
                vars(self)[name].add(theirs)


@dataclass
class DistinctRows:
    """The first of the rows that agree in some columns, with the `count` of them.

    key  row      key  row  count
    7    1    ->  7    1    2
    3    2        3    2    1
    7    3
    """

    by: tuple[str, ...]
    _parts: list[pl.DataFrame] = field(default_factory=list)

    def count(self, rows: pl.DataFrame) -> None:
        counted = self._counted(rows)
        self._parts.append(detached(counted) if rows.height >= FEW_ROWS else counted)

    def add(self, other: "DistinctRows") -> None:
        self._parts += other._parts
        if sum(part.height for part in self._parts) > _WAITING_ROWS + 2 * sum(map(len, self._parts[:1])):
            self._parts = [self.total()]

    def total(self) -> pl.DataFrame:
        if len(self._parts) < 2:
            return self._parts[0] if self._parts else pl.DataFrame()
        rows = pl.concat(self._parts, how="diagonal_relaxed", rechunk=True)
        return self._counted(rows, rows["count"])

    def _counted(self, rows: pl.DataFrame, weights: pl.Series | None = None) -> pl.DataFrame:
        firsts, places = distinct(only(rows, self.by))
        counts = np.bincount(places.to_numpy(), None if weights is None else weights.to_numpy())
        return with_series(rows[firsts], pl.Series("count", counts.astype(np.int64)))
