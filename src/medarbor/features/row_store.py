"""Rows that may not fit in memory, which are read back a few patients at a time."""

import io
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from medarbor.features.ragged import Ints
from medarbor.io.work_files import needs_disk, work_file, writing_work_file

Columns = dict[str, NDArray[Any]]


class RowStore:
    """Rows of one fixed width, end to end: in memory at first, and in a work file once they outgrow it."""

    def __init__(self, row_type: np.dtype[np.void], content: bytes = b"") -> None:
        self._row_type = row_type
        self._file: IO[bytes] = io.BytesIO(content)
        self._lock = threading.Lock()

    @property
    def is_on_disk(self) -> bool:
        return not isinstance(self._file, io.BytesIO)

    def append(self, columns: Columns) -> None:
        rows = np.empty(len(next(iter(columns.values()))), self._row_type)
        for name, column in columns.items():
            rows[name] = column
        with writing_work_file():
            if isinstance(held := self._file, io.BytesIO) and needs_disk(held.tell() + rows.nbytes):
                self._file = work_file()
                self._file.write(held.getbuffer())
            self._file.write(rows.view(np.uint8).data)
            self._file.flush()

    def read(self, starts: Ints, lengths: Ints) -> NDArray[np.void]:
        """The runs of rows that have these starts and lengths, one after another."""
        rows, width = np.empty(int(lengths.sum()), self._row_type), self._row_type.itemsize
        target, filled = rows.view(np.uint8).data, 0
        with self._lock:
            for start, size in zip((starts * width).tolist(), (lengths * width).tolist(), strict=True):
                self._file.seek(start)
                filled += self._file.readinto(target[filled : filled + size])  # type: ignore[attr-defined]
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a copy in its memory, since a work file has no name."""
        with self._lock:
            self._file.seek(0)
            return RowStore, (self._row_type, self._file.read())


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
