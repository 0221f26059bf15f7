"""Write the event table, a shard at a time."""

from datetime import time
from functools import partial
from pathlib import Path

import polars as pl

from medarbor.events.frames import once_each
from medarbor.events.packed import Packed
from medarbor.events.table import Events
from medarbor.events.views import public_rows
from medarbor.io.write import check_events_path, write_table

_OPTIONAL = ("position", "split")
_IN_FULL = "%F %T%.f"


def export_events(events: Events, path: Path) -> None:
    """As .csv, .csv.gz or .parquet. The whole record has every time in full.

    Visits of codes leave out the optional columns that are empty, and the clock if all times are midnights.
    """
    check_events_path(path)
    empty, time_format = [], _IN_FULL
    if events.record == "codes":
        used = pl.concat(events.frames.map(_what_is_used))
        empty = [name for name in _OPTIONAL if not used[name].any()]
        time_format = _IN_FULL if used["clock"].any() else "%F"
    is_text = path.suffix.lower() != ".parquet"
    written = partial(_as_written, events.public_schema, empty, time_format if is_text else None)
    write_table(events.frames.map(written), path)


def _what_is_used(shard: Packed) -> pl.DataFrame:
    has_clock = (pl.col("kind") == "visit") & (pl.col("time").dt.time() != time.min)
    used = shard.scan().select(pl.col(_OPTIONAL).is_not_null().any(), clock=has_clock.any())
    return used.collect(engine="in-memory")


def _as_written(schema: pl.Schema, empty: list[str], time_format: str | None, shard: Packed) -> pl.DataFrame:
    rows = public_rows(schema, shard).drop(empty)
    if time_format is None:
        return rows
    times = rows.select(pl.col(pl.Datetime))
    return rows.with_columns(once_each(each, lambda some: some.dt.to_string(time_format)) for each in times)
