"""Frames that may not fit in memory, and how rows in any order become shards of whole patients."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from medarbor.events.frames import filled, ranks
from medarbor.io.outputs import writing

SHARD_ROWS = 250_000
"""About how many rows are cleaned, and handed on, at one time."""
BYTES_IN_MEMORY = 200 << 20
"""Compressed, that is about 20 million rows."""
_SHARDS_IN_A_CHUNK = 2
MANY_CHUNKS = 25


class _Compressed(NamedTuple):
    """A frame less its empty columns."""

    content: bytes | Path
    schema: pl.Schema


class Frames:
    """A list of frames. The first stays as it is. Later ones are compressed, and past `BYTES_IN_MEMORY`
    they wait in a private temporary folder, which goes when the list does."""

    def __init__(self, frames: Iterable[pl.DataFrame] = (), *, slice_rows: int | None = None) -> None:
        """`slice_rows` is about how many rows will be read at a time, if not whole frames."""
        self._slice_rows = slice_rows
        self._items: list[pl.DataFrame | _Compressed] = []
        self._folder: Path | None = None
        self._bytes = self.height = 0
        for frame in frames:
            self.append(frame)

    def append(self, frame: pl.DataFrame) -> None:
        self.height += frame.height
        if not self._items:
            self._items.append(frame)
            return
        content, group_rows = io.BytesIO(), self._slice_rows or frame.height
        frame[filled(frame)].write_parquet(
            content, compression="lz4", statistics=False, row_group_size=group_rows
        )
        self._bytes += content.tell()
        stored = content.getvalue() if self._bytes <= BYTES_IN_MEMORY else self._saved(content)
        self._items.append(_Compressed(stored, frame.schema))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for item, scan in zip(self._items, self.scan(), strict=True):
            yield item if isinstance(item, pl.DataFrame) else scan.collect(engine="in-memory").rechunk()

    def scan(self) -> Iterator[pl.LazyFrame]:
        """For reading only some columns or rows of each."""
        for item in self._items:
            if isinstance(item, pl.DataFrame):
                yield item.lazy()
                continue
            scan = pl.scan_parquet(item.content)
            stored = scan.collect_schema()
            yield scan.select(
                name if name in stored else pl.lit(None, dtype).alias(name)
                for name, dtype in item.schema.items()
            )

    def _saved(self, content: io.BytesIO) -> Path:
        with writing(f"to the temporary folder {tempfile.gettempdir()}"):
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="medarbor-"))
                weakref.finalize(self, _remove, self._folder, os.getpid())
            path = self._folder / str(len(self._items))
            path.write_bytes(content.getbuffer())
        return path


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker only borrows it
        shutil.rmtree(folder, ignore_errors=True)


class Sharder:
    """Takes rows in any order, and gives them back in shards of whole patients, in order of their ids.

    Rows are stored in chunks that are sorted by patient. A shard is a range of patients from every chunk.
    """

    def __init__(self) -> None:
        self._chunks = Frames(slice_rows=20_000)
        self._waiting: list[pl.DataFrame] = []
        self._counts: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows)
        if sum(frame.height for frame in self._waiting) >= _SHARDS_IN_A_CHUNK * SHARD_ROWS:
            self._store()

    def _store(self) -> None:
        rows = pl.concat(self._waiting, how="diagonal", rechunk=True)
        self._waiting = []
        if not rows["patient_id"].is_sorted():
            places = ranks(rows["patient_id"]).to_numpy()
            rows = rows[np.argsort(places, kind="stable").astype(np.uint32)]
        self._counts.append(rows["patient_id"].rle().struct.unnest().select(patient_id="value", count="len"))
        self._chunks.append(rows)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if not self._counts:
            if self._waiting:
                yield pl.concat(self._waiting, how="diagonal", rechunk=True)
            return
        if self._waiting:
            self._store()
        count = pl.col("count").cast(pl.Int64)
        patients = pl.concat(self._counts).group_by("patient_id").agg(count.sum()).sort("patient_id")
        patients = patients.select("patient_id", shard=(count.cum_sum() - count) // SHARD_ROWS)
        # With many chunks, several shards are fetched at once, or finding the rows would cost most.
        at_once = 1 + len(self._counts) // MANY_CHUNKS
        for _, some in patients.group_by(pl.col("shard") // at_once, maintain_order=True):
            rows = self._between(some["patient_id"][0], some["patient_id"][-1])
            if at_once == 1:
                yield rows
            else:
                shards = rows.join(some, on="patient_id", maintain_order="left").partition_by(
                    "shard", as_dict=True
                )
                yield from (shards[number].drop("shard") for number in sorted(shards))

    def _between(self, first: str, last: str) -> pl.DataFrame:
        parts = []
        for chunk, counts in zip(self._chunks.scan(), self._counts, strict=True):
            start = counts["patient_id"].search_sorted(first, "left")
            stop = counts["patient_id"].search_sorted(last, "right")
            if start < stop:
                offset, length = int(counts["count"][:start].sum()), int(counts["count"][start:stop].sum())
                parts.append(chunk.slice(offset, length).collect(engine="in-memory"))
        return pl.concat(parts, how="diagonal", rechunk=True)
