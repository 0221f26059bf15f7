"""One way to read the needed columns of any table, wherever it is; and to find tables by their names."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Protocol, TypeAlias

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.io.addresses import source_name
from medarbor.io.batch import RowBatch
from medarbor.io.delimited import DelimitedText
from medarbor.io.frames import PandasRows, PolarsRows, scan_parquet
from medarbor.io.items import Item, Keys, Rows
from medarbor.io.listing import open_source
from medarbor.io.text import ROW, column_key, tidy

_MOST_DAYS = 3e6
_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".pq")
_COPY = re.compile(r"^copy of |(?: ?\(\d+\)|[ _-]+copy(?: ?\d+)?)+(?=\.|$)")


class PandasFrame(Protocol):
    """A pandas DataFrame, known by its shape so that pandas need not be installed."""

    def reset_index(self) -> Any: ...


Frame: TypeAlias = pl.DataFrame | pl.LazyFrame | PandasFrame
Source: TypeAlias = str | os.PathLike[str] | Frame
Name: TypeAlias = str | tuple[str, ...]
"""A column's name, or several. The first that a table has is then taken."""


class Table:
    """A table whose columns are asked for by name, in any letter case, and come back as text.

    Of the tables in a workbook, zip or database, it is the one whose header has the most of `hints`.
    """

    def __init__(
        self,
        source: Item | Source,
        hints: Collection[str],
        encoding: str = "utf-8",
        *,
        quoted_tabs: bool = True,
    ) -> None:
        if isinstance(source, str | os.PathLike):
            opened = ExitStack()
            weakref.finalize(self, opened.close)
            source = _one_table(source, hints, encoding, opened)
        self.item = source if isinstance(source, Item) else Item(PurePath(source_name(source)))
        self.name = str(self.item)
        self._rows = _rows(source, self.name, hints, encoding, quoted_tabs)
        self.names = list(self._rows.names)
        own = {column_key(name) for name in self.names}
        partitions = self.item.partitions if own else {}
        self.names += [name for name in partitions if column_key(name) not in own]
        self.keys = [column_key(name) for name in self.names]
        self.item.columns = self.names

    def __contains__(self, name: Name) -> bool:
        return any(column_key(each) in self.keys for each in _choices(name))

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self), None)

    def require(
        self, *names: Name, remedy: str = "Export the table again, with its header.", about: str | None = None
    ) -> None:
        """Stop unless these columns are there. A file with nothing in it lacks none.

        `about` is the option that the remedy names.
        """
        missing = [_choices(name)[0] for name in names if name not in self]
        if missing and self.names:
            found = ", ".join(name[:30] for name in self.names[:12]) + ", ..." * (len(self.names) > 12)
            raise MedarborError(
                f"{self.name} has no column {', '.join(missing)} (it has {found}).", remedy, option=about
            )

    def batches(
        self,
        columns: Mapping[str, Name | int | None],
        *,
        as_text: bool = True,
        only: tuple[str, Collection[int]] | None = None,
    ) -> Iterator[RowBatch]:
        """The rows, under the keys of `columns`. A column is given by its name or its place, and one that
        the table lacks is all null.

        `only` names a column and the whole numbers that are wanted of it. A database sends no other rows.
        """
        places = {ours: theirs for ours, theirs in columns.items() if isinstance(theirs, int)}
        for ours, theirs in columns.items():
            if isinstance(theirs, str | tuple) and (name := self.first_of(*_choices(theirs))):
                places[ours] = self._place(name)
        absent = {ours: pl.lit(None, pl.String) for ours in columns if ours not in places}
        keys = None
        if only and self.names:
            self.require(only[0])
            keys = Keys(self._place(only[0]), only[1])
        needed = {*places.values(), *([keys.place] if keys else ())}
        self.item.columns_read = {*(self.item.columns_read or ()), *(self.names[each] for each in needed)}
        if not places or (keys and not len(keys.values)):
            return
        for rows in self._read(sorted(needed), keys):
            rows = rows.select(ROW, *(pl.col(str(place)).alias(ours) for ours, place in places.items()))
            for ours, place in places.items():
                if self.names[place] in self.item.number_columns:
                    _check_whole_codes(rows[ours], self.name)
            rows = rows.with_columns(**absent)
            yield RowBatch(self.name, to_text(rows, self.name) if as_text else rows)

    def describe_columns(self, fates: dict[str, str], unused: Collection[str]) -> None:
        """Say what became of each column, for the account of files."""
        self.item.column_fates, self.item.columns_read = fates, set(self.names).difference(unused)

    def head(self, count: int) -> pl.DataFrame:
        """At most so many of the first rows, as they come, with the columns in the order of their names."""
        places = sorted(range(len(self.keys)), key=self.keys.__getitem__)
        with closing(self._read(sorted(places), None)) as batches:
            rows = next(batches, None) if places else None
        return pl.DataFrame() if rows is None else rows.head(count).select(map(str, places))

    def _place(self, name: str) -> int:
        if self.keys.count(column_key(name)) > 1:
            raise MedarborError(f"{self.name} has two columns called {name}. Remove or rename one.")
        return self.keys.index(column_key(name))

    def _read(self, places: list[int], only: Keys | None) -> Generator[pl.DataFrame, None, None]:
        width = len(self._rows.names)
        partitions = {
            str(place): pl.lit(self.item.partitions[self.names[place]], pl.String)
            for place in places
            if place >= width
        }
        wanted = pl.Series(list(only.values) if only else [], dtype=pl.Int64).implode()
        for rows in self._rows.read([place for place in places if place < width] or [0], only):
            rows = rows.with_columns(**partitions)
            if only:
                key = rows[str(only.place)]
                if not key.dtype.is_integer():
                    key = column_as_text(key.alias("key"), self.name).str.strip_chars().str.strip_suffix(".0")
                rows = rows.filter(key.cast(pl.Int64, strict=False).is_in(wanted))
            yield rows


def _choices(name: Name) -> tuple[str, ...]:
    return (name,) if isinstance(name, str) else name


def _rows(source: Item | Frame, name: str, hints: Collection[str], encoding: str, quoted_tabs: bool) -> Rows:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return PolarsRows(source.lazy, name)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return PandasRows(source)
    if not isinstance(source, Item):
        raise MedarborError(
            f"Cannot read a {type(source).__name__}.", "Give a path, an address, or a polars or pandas frame."
        )
    if source.is_table:
        return source.rows(hints)
    if is_parquet(source):
        return PolarsRows(partial(scan_parquet, source), name)
    return DelimitedText.open(source, hints, encoding, quoted_tabs)


def _one_table(
    source: str | os.PathLike[str], hints: Collection[str], encoding: str, opened: ExitStack
) -> Item:
    name = source_name(source)
    items = [item for item in opened.enter_context(open_source(source)) if not item.cause]
    if len(items) == 1:
        return items[0]
    keys = {column_key(hint) for hint in hints}
    fits = {it.item: len(keys.intersection(it.keys)) for it in open_tables(items, hints, encoding)}
    if not fits:
        raise MedarborError(
            f"{name} holds no table, or only hidden ones.", "Check that it is the right file."
        )
    first, *others = (item for item, fit in fits.items() if fit == max(fits.values()))
    if others:
        raise MedarborError(
            f"The tables {first.name} and {others[0].name} of {name} fit equally.", f"Name one, like {first}."
        )
    return first


def read_table(path: str | Path, header_hints: Collection[str] = (), encoding: str = "utf-8") -> pl.DataFrame:
    """A small table, with every cell as stripped text and blanks as null.

    The header is the first row with the most of `header_hints`, or else the first row. Its names are
    stripped and lower-cased; a blank or repeated one becomes `column_N`. Empty rows are dropped.
    """
    table = Table(path, header_hints, encoding)
    names: list[str] = []
    for index, name in enumerate(name.strip().lower() for name in table.names):
        names.append(name if name and name not in names else f"column_{index + 1}")
    if not names:
        return pl.DataFrame()
    batches = [pl.DataFrame(schema=dict.fromkeys(names, pl.String))]
    for rows in table._read(list(range(len(names))), None):
        # The brackets keep a column that is called like `ROW`, or like a pattern, apart from either.
        named = {str(place): f"{name} ({place + 1})" for place, name in enumerate(names)}
        rows = to_text(rows.select(ROW, *named).rename(named), table.name)
        batches.append(rows.select(tidy(pl.nth(place + 1)).alias(name) for place, name in enumerate(names)))
    return pl.concat(batches).filter(pl.any_horizontal(pl.all().is_not_null()))


def to_text(rows: pl.DataFrame, origin: str) -> pl.DataFrame:
    """Every column but `ROW` as text. `origin` names the table in messages."""
    typed = [name for name, dtype in rows.schema.items() if name != ROW and dtype != pl.String]
    return rows.with_columns(column_as_text(rows[name], origin) for name in typed)


def column_as_text(column: pl.Series, origin: str) -> pl.Series:
    """The text that a careful export would hold."""
    if column.dtype.is_float() and column.name.partition(" ")[0] == "value":
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif column.dtype.is_float():
        column = _whole_numbers(column.fill_nan(None), origin)
    elif column.dtype.is_decimal():
        column = column.cast(pl.String).str.replace(r"\.0+$", "")
        _check_whole_codes(column, origin)
    elif column.dtype in (pl.Date, pl.Datetime):
        _check_years(column, origin)
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise MedarborError(
            f"{origin}: the column for {column.name} holds {column.dtype} values. "
            "Give one text, number or date in each row."
        ) from None


def _check_years(column: pl.Series, origin: str) -> None:
    """Polars panics on a date beyond its calendar, such as the "infinity" that some databases export."""
    a_day = pl.Series([1]).cast(pl.Date).cast(column.dtype).to_physical()[0]
    if (column.to_physical().cast(pl.Float64).abs() > _MOST_DAYS * a_day).any():
        raise MedarborError(
            f"{origin}: the column for {column.name} holds a date thousands of years away. "
            "Blank such dates, or check the column's unit."
        )


def _whole_numbers(column: pl.Series, origin: str) -> pl.Series:
    exact = 2**24 if column.dtype == pl.Float32 else 2**53
    fractional = (column != column.floor()).any()
    if (column.abs() > exact).any() or (fractional and _holds_codes(column)):
        raise _lost_digits(column, origin)
    return column if fractional else column.cast(pl.Int64)


def _holds_codes(column: pl.Series) -> bool:
    """Readers ask for their codes as `code`, or as `code NAME` where a table has several such columns."""
    return column.name.partition(" ")[0] == "code"


def _check_whole_codes(numbers: pl.Series, origin: str) -> None:
    if _holds_codes(numbers) and numbers.str.contains(r"^-?\d*\.\d+$").any():
        raise _lost_digits(numbers, origin)


def _lost_digits(column: pl.Series, origin: str) -> MedarborError:
    return MedarborError(
        f"{origin}: the column for {column.name} holds floating-point numbers, which have lost digits "
        "or zeros. Load or export it as text."
    )


def is_parquet(file: Item | Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def stem(file: Item | Path) -> str | None:
    """A table's name in lower case without its endings, or None for a file that is no table."""
    if isinstance(file, Item) and file.is_table:
        return file.name.lower().strip()
    name = file.name.lower().removesuffix(".gz")
    return name.rpartition(".")[0] if name.endswith(_TABLE_ENDINGS) else None


def open_tables(files: list[Item], hints: Collection[str], encoding: str) -> Iterator[Table]:
    """Those of a source's items that are tables. A .txt file that cannot be read is taken for a notice."""
    for file in files:
        if stem(file) is not None:
            try:
                yield Table(file, hints, encoding)
            except MedarborError as error:
                if file.suffix.lower() != ".txt" or len(files) == 1:
                    raise
                file.pass_over(str(error), warn=True)


def tables_named(
    files: list[Item], names: Collection[str], one_folder: bool = False
) -> dict[str, list[Item]]:
    """Each named table's items: name.csv, 2b_name.csv, cdm.name.csv, name_001.csv or name/part.parquet.

    A second download, such as `name (1).csv`, is that table too.
    """
    pattern = re.compile(rf"(?:\d\w?_|(?:cdm|omop)_|\w+\.)?({'|'.join(names)})(?:[_.-]?\d+)?(?:\.\w+)?")
    found: dict[str, dict[PurePath, list[Item]]] = {}
    for file in files:
        if (written := stem(file)) is None:
            continue
        name, above = _COPY.sub("", written), file.folder.name.lower()
        places = [(name, file.folder), (_COPY.sub("", above) if file.is_table else above, file.folder.parent)]
        for part, folder in places:
            if match := pattern.fullmatch(part):
                found.setdefault(match[1], {}).setdefault(folder, []).append(file)
                break
    for name, folders in found.items():
        # A data dictionary has sheets named after the tables, and a backup has their older selves.
        packed = [folder for folder, its in folders.items() if all(file.container for file in its)]
        for folder in packed if len(packed) < len(folders) else ():
            for file in folders.pop(folder):
                file.pass_over(f"The table {name} is read from a file outside it.", warn=True)
        if one_folder and len(folders) > 1:
            first, second, *_ = (its[0] for its in folders.values())
            raise MedarborError(
                f"Both {first} and {second} hold the table {name}. Give one data set's folder, or for a "
                f"database its {option('db_schema')}."
            )
    return {name: [file for files in folders.values() for file in files] for name, folders in found.items()}
