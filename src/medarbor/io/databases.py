"""Databases, as tables that are read in one transaction. SQLite and DuckDB files are here too.

Each engine is read through its own driver. SQLAlchemy would spare the few statements here, but it hands
over Python rows, which takes three times as long as PostgreSQL's Arrow driver.
"""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import groupby, islice
from pathlib import Path, PurePath
from typing import Any

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.io.items import Item, Keys
from medarbor.io.text import ROW

BATCH_ROWS = 200_000
DUCKDB_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "memory_limit": "1GB",
}
"""DuckDB must neither fetch or load an extension, nor spill patients' rows to disk."""
_PIECE_ROWS = 2_000
_SQLITE_NUMBER = "number or text"
_WHOLE = re.compile(r"(?i)(small|big|tiny)?int(eger)?")
_FRACTIONAL = re.compile(r"(?i)(numeric|decimal).*|double( precision)?")
_DATE_NAME = re.compile(r"(?i)(date|time)$|^(end|known)$")
_SINGLE = re.compile(r"(?i)real|float")


class Database:
    """A connection that only reads, and sees the database as it was at one moment."""

    name: str
    path: PurePath
    errors: tuple[type[Exception], ...]

    def columns(self) -> Iterable[tuple[str, str, str, str]]:
        """Each column's schema, table, name and type, table by table. Views are tables."""
        raise NotImplementedError

    def fetch(self, query: str) -> Iterator[pl.DataFrame]:
        """The rows of a query, in batches."""
        raise NotImplementedError

    def default_schemas(self) -> list[str]:
        """The schemas to read where none is named. An empty list means all."""
        return []

    def explain(self, error: Exception) -> str:
        """The cause and the remedy."""
        cause = str(error).split("\n")[0][:300].rstrip(".")
        if "out of memory" in cause.lower():
            return f"{cause}. If it is a view, store it as a table."
        return f"{cause}. Check that the file is whole, and that no other program is writing to it."

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            said = self.explain(error)
        else:
            return
        # Raised out here, it does not carry the driver's error, which may quote the address.
        raise MedarborError(f"Cannot read {name}: {said}") from None


def tables(database: Database, schemas: str | None) -> list[Item]:
    """The tables and views of these comma-separated schemas or [SCHEMA.]TABLEs, in any letter case."""
    with database.reading(database.name):
        found = [
            DatabaseTable(database, schema, name, [(column, type) for _, _, column, type in columns])
            for (schema, name), columns in groupby(database.columns(), key=lambda column: column[:2])
        ]
        known = {table.schema for table in found}
        if schemas is None:
            usual = database.default_schemas()
            return [table for table in found if not usual or table.schema in usual]
    chosen: list[Item] = []
    for wanted in [schemas] if schemas in known else map(str.strip, schemas.split(",")):
        exact = [table for table in found if wanted in table.labels]
        alike = [table for table in found if wanted.strip('"').lower() in map(str.lower, table.labels)]
        alike = alike or [table for table in found if wanted.lower() == table.name.lower()]
        if not alike and not exact:
            raise MedarborError(
                f"{database.name} has no schema {wanted} with tables in it (it has "
                f"{', '.join(sorted(known)[:20]) or 'none'}). Correct {option('db_schema')}."
            )
        chosen += exact or alike
    return list(dict.fromkeys(chosen))


def check_one_schema(items: Iterable[Item]) -> None:
    """Tables that are known only by their columns are parts of one data set only within one schema."""
    if len(schemas := sorted({item.schema for item in items if isinstance(item, DatabaseTable)})) > 1:
        raise MedarborError(
            f"The schemas {', '.join(schemas[:20])} all hold data. Choose with {option('db_schema')}."
        )


class DatabaseTable(Item):
    is_table = True

    def __init__(self, database: Database, schema: str, name: str, columns: list[tuple[str, str]]) -> None:
        folder = () if schema == "main" and isinstance(database.path, Path) else (schema,)
        self._below = [re.sub(r"/|^\.+$", "_", part) for part in (*folder, name)]
        super().__init__(database.path.joinpath(*self._below), database.path)
        self._database, self._from = database, f"FROM {quoted(schema)}.{quoted(name)}"
        self.schema, self.labels = schema, (schema, f"{schema}.{name}")
        self.names, self._types = [name for name, _ in columns], [type for _, type in columns]
        self.number_columns = {name for name, type in columns if type == _SQLITE_NUMBER}

    def __str__(self) -> str:
        return "/".join([self._database.name.rstrip("/"), *self._below])

    def rows(self, hints: object) -> DatabaseTable:
        return self

    def read(self, places: list[int], only: Keys | None) -> Iterator[pl.DataFrame]:
        # The database writes each cell as text, as it would for an export, so any type can be read.
        columns = ", ".join(f"{self._cell(place)} AS c{place}" for place in places)
        query, row = f"SELECT {columns} {self._from}" + (f" WHERE {self._among(only)}" if only else ""), 1
        with self._database.reading(str(self)):
            for rows in self._database.fetch(query):
                typed = {str(place): self._typed(rows[f"c{place}"], place) for place in places}
                yield pl.DataFrame(typed).with_row_index(ROW, offset=row)
                row += rows.height

    def _cell(self, place: int) -> str:
        column = quoted(self.names[place])
        return column if _WHOLE.fullmatch(self._types[place]) else f"CAST({column} AS TEXT)"

    def _typed(self, cells: pl.Series, place: int) -> pl.Series:
        """Fractional numbers as numbers again, so that codes that have lost their zeros are noticed."""
        if self._types[place] == _SQLITE_NUMBER:
            return _from_sqlite(cells, self.names[place])
        if _SINGLE.fullmatch(self._types[place]):
            return cells.cast(pl.Float32)
        if not _FRACTIONAL.fullmatch(self._types[place]):
            return cells
        whole = cells.str.replace(r"\.0+$", "")
        exact = not self._types[place].lower().startswith("double") and whole.str.contains(r"^-?\d+$").all()
        return whole if exact else cells.cast(pl.Float64)

    def _among(self, only: Keys) -> str:
        column, type = quoted(self.names[only.place]), self._types[only.place]
        numbers = sorted(map(int, only.values))
        if _WHOLE.fullmatch(type) or _FRACTIONAL.fullmatch(type) or type == _SQLITE_NUMBER:
            return f"{column} IN ({','.join(map(str, numbers))})"
        texts = ",".join(f"'{number}','{number}.0'" for number in numbers)
        return f"TRIM(CAST({column} AS TEXT)) IN ({texts})"


def _from_sqlite(cells: pl.Series, name: str) -> pl.Series:
    """SQLite has no type for dates. R, and so OHDSI's tools, write them as seconds since 1970."""
    cells = cells.str.replace(r"^(-?\d+)\.0$", "${1}")
    if not _DATE_NAME.search(name):
        return cells
    seconds = cells.cast(pl.Float64, strict=False)
    # A date written as 20240131 is a number too, but below 10^8, and 20240131143000 is above 10^10.
    in_seconds = seconds.abs().is_between(1e8, 1e10).any() or (seconds % 86_400 == 0).all()
    if seconds.null_count() > cells.null_count() or not in_seconds:
        return cells
    times = (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    return times.dt.date() if name.lower().endswith("date") and (seconds % 86_400 == 0).all() else times


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def engine_of(path: Path) -> type[SQLite | DuckDB] | None:
    """Both kinds of file go by many endings, and say what they are in their first bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise MedarborError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if start == b"SQLite format 3\0":
        return SQLite
    return DuckDB if start[8:12] == b"DUCK" and 0 in start else None


class SQLite(Database):
    errors = (sqlite3.Error,)

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name, self.path = str(path), path
        with self.reading(self.name):
            address = f"{path.absolute().as_uri()}?mode=ro"
            with path.open("rb") as file:
                logged = file.read(19).endswith(b"\2")
            # With a write-ahead log, even a reader must make files beside the database.
            if logged and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
                address += "&immutable=1"
            self._connection = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
            self._connection.execute("BEGIN")

    def columns(self) -> Iterator[tuple[str, str, str, str]]:
        listed = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        for (table,) in self._connection.execute(listed).fetchall():
            try:
                columns = self._connection.execute("SELECT name, type FROM pragma_table_xinfo(?)", [table])
                # A cell may be of any type, whatever its column's, but one of these is a number if it can be.
                for name, type in columns.fetchall():
                    numeric = re.search("(?i)INT|REAL|FLOA|DOUB|NUM|DEC|DATE|TIME", type)
                    yield "main", table, name, _SQLITE_NUMBER if numeric else "text"
            except sqlite3.OperationalError:
                yield "main", table, "", "text"  # a broken view matters only if it is read

    def fetch(self, query: str) -> Iterator[pl.DataFrame]:
        cursor = self._connection.execute(query)
        schema = {name: pl.String for name, *_ in cursor.description}
        # A few rows at a time are turned into columns twice as fast as a whole batch is.
        pieces = iter(partial(cursor.fetchmany, min(_PIECE_ROWS, BATCH_ROWS)), [])
        frames = (pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col") for rows in pieces)
        while batch := list(islice(frames, max(1, BATCH_ROWS // _PIECE_ROWS))):
            yield pl.concat(batch, rechunk=True)


class DuckDB(Database):
    def __init__(self, path: Path, stack: ExitStack) -> None:
        import duckdb
        import pyarrow

        self.name, self.path = str(path), path
        self.errors = (duckdb.Error, OSError, pyarrow.ArrowException)
        with self.reading(self.name):
            # While it is open for reading, no program can write to the file.
            self._connection = stack.enter_context(
                duckdb.connect(str(path.absolute()), True, DUCKDB_SETTINGS)
            )

    def columns(self) -> Any:
        return self._connection.execute(
            "SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns() "
            "WHERE database_name = current_database() AND NOT internal ORDER BY 1, 2, column_index"
        ).fetchall()

    def fetch(self, query: str) -> Iterator[pl.DataFrame]:
        cursor = self._connection.cursor()
        cursor.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        for batch in cursor.sql(query).arrow(BATCH_ROWS):
            yield pl.DataFrame(batch)
