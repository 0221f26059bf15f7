"""The rows of Parquet files, and of polars and pandas frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from medarbor.errors import MedarborError
from medarbor.io.items import File, Item, Keys
from medarbor.io.text import ROW

BATCH_ROWS = 250_000
MAX_PACKED_PARQUET = 1 << 30


class PolarsRows:
    def __init__(self, scan: Callable[[], pl.LazyFrame], origin: str) -> None:
        self._scan, self._origin = scan, origin
        with self._reading():
            self.names = scan().collect_schema().names()

    def read(self, places: list[int], only: Keys | None) -> Iterator[pl.DataFrame]:
        with self._reading():
            rows = self._scan().select(pl.nth(place).alias(str(place)) for place in places)
            yield from rows.with_row_index(ROW, offset=1).collect_batches(chunk_size=BATCH_ROWS)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).split("\n")[0][:200]
            raise MedarborError(
                f"Cannot read {self._origin} ({cause}). Check that it is whole, or write it again."
            ) from None


def scan_parquet(item: Item) -> pl.LazyFrame:
    source = item.path if isinstance(item, File) else _unpacked(item)
    scan = pl.scan_parquet(source, glob=False)
    schema, nanoseconds = scan.collect_schema(), pl.Datetime("ns", None)
    if nanoseconds not in schema.dtypes():
        return scan
    # Spark's INT96 times are otherwise read as nanoseconds, which end in 2262: 9999-12-31 would become that.
    wider = {name: pl.Datetime("us") if dtype == nanoseconds else dtype for name, dtype in schema.items()}
    casts = pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
    return pl.scan_parquet(source, glob=False, schema=wider, cast_options=casts)


def _unpacked(item: Item) -> bytes:
    """Parquet is read from its end, which an archive cannot give without unpacking all that comes before."""
    with item.open() as file:
        content = file.read(MAX_PACKED_PARQUET + 1)
    if len(content) > MAX_PACKED_PARQUET:
        raise MedarborError(
            f"{item} is over {MAX_PACKED_PARQUET >> 30} GiB, the limit for Parquet in a zip. Unpack it first."
        )
    return content


class PandasRows:
    def __init__(self, frame: Any) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        self._frame = frame.reset_index(levels) if levels else frame
        self.names = [str(name) for name in self._frame.columns]

    def read(self, places: list[int], only: Keys | None) -> Iterator[pl.DataFrame]:
        for start in range(0, len(self._frame), BATCH_ROWS):
            part = self._frame.iloc[start : start + BATCH_ROWS]
            columns = {str(place): _from_pandas(part.iloc[:, place]) for place in places}
            yield pl.DataFrame(columns).with_row_index(ROW, offset=start + 1)


def _from_pandas(column: Any) -> pl.Series:
    if column.dtype.kind == "f":
        width = f"f{getattr(column.dtype, 'subtype', column.dtype).itemsize}"  # a sparse column has a subtype
        return pl.Series(column.to_numpy(dtype=width, na_value=float("nan")))
    if column.dtype.kind == "M" and isinstance(column.dtype, np.dtype):
        # As text, a column of midnights would lose its clock, and be taken for bare dates.
        return pl.Series(column.to_numpy().astype("datetime64[us]"))
    try:
        texts = column.astype(str).to_numpy(dtype=object, copy=True)
    except (ValueError, OverflowError):
        raise MedarborError(
            f"The data frame's column {column.name} holds {column.dtype} values that cannot be read as text. "
            "Give one text, number or date in each row."
        ) from None
    texts[column.isna().to_numpy()] = None
    return pl.Series(texts.tolist(), dtype=pl.String)
