"""Rows that may not fit in memory, which are read back a few patients at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medarbor.features.ragged import Ints
from medarbor.io import work_files

Columns = dict[str, NDArray[Any]]


class RowStore:
    """Rows of one fixed width, end to end: in memory at first, and in a work file once they outgrow it."""

    def __init__(self, row_type: np.dtype[np.void], content: bytes = b"") -> None:
        self._row_type = row_type
        self._file = work_files.WorkFile(in_memory=max(work_files.BYTES_IN_MEMORY, len(content)))
        self._file.append(content)

    def append(self, columns: Columns) -> None:
        rows = np.empty(len(next(iter(columns.values()))), self._row_type)
        for name, column in columns.items():
            rows[name] = column
        self._file.append(rows.view(np.uint8).data)

    def read(self, starts: Ints, lengths: Ints) -> NDArray[np.void]:
        """The runs of rows that have these starts and lengths, one after another."""
        width = self._row_type.itemsize
        content = self._file.read((starts * width).tolist(), (lengths * width).tolist())
        return np.frombuffer(content, self._row_type)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a copy in its memory, since a work file has no name."""
        return RowStore, (self._row_type, bytes(self._file.read([0], [self._file.size])))


@dataclass(frozen=True, eq=False)
class StoredColumns(Mapping[str, NDArray[Any]]):
    """Some patients' columns in a store. Nothing is read until a column is asked for."""

    store: RowStore
    starts: Ints
    lengths: Ints
    names: tuple[str, ...]
    renumbered: Columns
    """For a column of numbers that changed after it was stored, what each has become."""

    def take(self, patients: Ints) -> "StoredColumns":
        starts, lengths = self.starts[patients], self.lengths[patients]
        return StoredColumns(self.store, starts, lengths, self.names, self.renumbered)

    def read(self) -> Columns:
        rows = self.store.read(self.starts, self.lengths)
        return {
            name: self.renumbered[name][rows[name]] if name in self.renumbered else rows[name].copy()
            for name in self.names
        }

    @cached_property
    def _held(self) -> Columns:
        return self.read()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._held[name]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __or__(self, other: Columns) -> Columns:
        return self._held | other
