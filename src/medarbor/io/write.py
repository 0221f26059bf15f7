"""Write tables: whole or not at all, and safe to open in a spreadsheet."""

import gzip
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import polars as pl
from polars.io.plugins import register_io_source

from medarbor.errors import MedarborError, printable
from medarbor.io.outputs import replacing, writing

_ROWS = 250_000
# Apostrophes in front count too, so that the reader can take exactly one off again.
_FORMULA = r"^(?:\s*'*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def write_table(frames: Iterable[pl.DataFrame], target: str | os.PathLike[str] | IO[str]) -> None:
    """Write one or more frames with the same columns as Parquet, if the path ends so, or else as CSV."""
    if isinstance(target, str | os.PathLike) and Path(target).suffix.lower() in (".parquet", ".pq"):
        write_parquet(frames, target)
    else:
        write_csv(frames, target)


def check_table_path(path: Path) -> None:
    """Stop where the path's ending promises a format that `write_table` does not write."""
    if path.suffix.lower() in (".json", ".tsv", ".xls", ".xlsx"):
        raise MedarborError(f"Tables are not written as {path.suffix}. End {path.name} in .csv or .parquet.")


def write_parquet(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> None:
    """Polars asks for each frame from a thread of its own, and encodes several at once."""
    rest, context, failures = iter(frames), copy_context(), list[Exception]()
    first = next(rest)

    def keeping_failure(call: Callable[..., Any], *arguments: object) -> Any:
        """Polars would turn an error, such as a full disk, into one of its own."""
        try:
            return call(*arguments)
        except Exception as error:
            failures.append(error)
            raise

    def source(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        while (frame := keeping_failure(context.run, next, rest, None)) is not None:
            yield frame

    with replacing(path) as file:
        sink: Any = SimpleNamespace(
            write=partial(keeping_failure, file.write), flush=partial(keeping_failure, file.flush)
        )
        try:
            register_io_source(source, schema=first.schema).sink_parquet(sink)
        finally:
            if failures:
                raise failures[0] from None


def write_text(text: str, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def spreadsheet_text(frame: pl.DataFrame) -> str:
    """As CSV, with the mark by which Excel knows UTF-8 where it needs one."""
    text = "".join(_csv([frame]))
    return text if text.isascii() else "\N{BYTE ORDER MARK}" + text


def write_csv(frames: Iterable[pl.DataFrame], target: str | os.PathLike[str] | IO[str]) -> None:
    """Write frames with the same columns as one CSV, to a text stream or a path (gzipped if it ends in .gz).

    A cell that a spreadsheet would run as a formula gets an apostrophe in front; a number never does.
    """
    if not isinstance(target, str | os.PathLike):
        with writing("the output"):
            for text in _csv(frames):
                target.write("\n".join(map(printable, text.split("\n"))) if target.isatty() else text)
        return
    path = Path(target)
    with replacing(path) as file:
        chunks = (text.encode() for text in _csv(frames))
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as zipped:
                zipped.writelines(chunks)
        else:
            file.writelines(chunks)


def check_events_path(path: Path) -> None:
    """Stop unless the path's ending names a format that an event table is written in."""
    if not path.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise MedarborError(f"Cannot tell the format of {path}. End its name in .csv, .csv.gz or .parquet.")


def _csv(frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    for number, frame in enumerate(map(_flat, frames)):
        if number == 0:
            names = _escaped(pl.Series(frame.columns))
            yield pl.DataFrame(schema=names.to_list()).write_csv()
        for rows in frame.iter_slices(_ROWS):
            texts = rows.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum())
            rows = rows.with_columns(_escaped(column.cast(pl.String)) for column in texts)
            yield rows.write_csv(include_header=False, datetime_format="%FT%T%.f")


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """A column of arrays, such as `vector`, as the columns `vector_0`, `vector_1` and so on."""
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.Array):
            numbers = [f"{name}_{place}" for place in range(dtype.size)]
            frame = frame.with_columns(pl.col(name).arr.to_struct(numbers)).unnest(name)
    return frame


def _escaped(cells: pl.Series) -> pl.Series:
    risky = cells.str.contains(_FORMULA)
    if not risky.any():
        return cells
    return ("'" + cells).zip_with(risky & ~cells.str.contains(_NUMBER), cells).alias(cells.name)
