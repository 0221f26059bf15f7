"""The named things that a source holds: files, the members of a zip, sheets and database tables."""

from __future__ import annotations

import errno
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, Protocol
from urllib.parse import unquote

import polars as pl


class Keys(NamedTuple):
    """The whole numbers that are wanted of the column at `place`."""

    place: int
    values: Collection[int]


class Rows(Protocol):
    """What lies behind a `Table`."""

    @property
    def names(self) -> Sequence[str]: ...

    def read(self, places: list[int], only: Keys | None) -> Iterator[pl.DataFrame]:
        """The columns at these places, each named by its place, and `ROW`. `only` may be ignored."""


class Item:
    """Something with a path within its source, such as `data.zip/hosp/admissions.csv` or `book.xlsx/Sheet1`.

    It also remembers what became of it, for the account of files.
    """

    is_table = False
    """A sheet or a database table. Whether a file is a table depends on its ending."""
    packing = 1.0
    """How many times smaller it is in its archive."""

    def __init__(self, path: PurePath, container: PurePath | None = None) -> None:
        self.path = path
        self.container = container
        self.partitions: dict[str, str | None] = {}
        self.columns: Sequence[str] = ()
        self.columns_read: set[str] | None = None
        self.number_columns: Collection[str] = ()
        """Those in which a database has turned into a number whatever looked like one."""
        self.column_fates: dict[str, str] = {}
        self.cause: str | None = None
        self.warn = False

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return "" if self.is_table else self.path.suffix

    @property
    def parent(self) -> PurePath:
        return self.path.parent

    @property
    def folder(self) -> PurePath:
        """The folder that it is in, above any partitions."""
        return self.path.parents[len(self.partitions)]

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def open(self, mode: Literal["rb"] = "rb") -> AbstractContextManager[BufferedReader]:
        raise OSError(errno.EINVAL, "It is not a file")

    def rows(self, hints: Collection[str]) -> Rows:
        """The rows of a sheet or a database table. `hints` are names that its header may have."""
        raise NotImplementedError

    def pass_over(self, cause: str, *, warn: bool = False) -> None:
        """Say why this is not read. With `warn`, it may well hold data that the user meant to be read."""
        self.cause, self.warn = cause, warn

    def find_partitions(self, root: PurePath) -> None:
        """Take folders below `root` that are named like `split=test` as columns, as Hive writes them."""
        for folder in reversed(self.path.relative_to(root).parts[:-1]):
            name, equals, value = folder.partition("=")
            if not (name and equals):
                break
            self.partitions[unquote(name)] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)


class File(Item):
    path: Path

    def open(self, mode: Literal["rb"] = "rb") -> BufferedReader:
        return self.path.open(mode)
