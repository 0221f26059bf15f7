"""Days and moments in the event table. A day is always the patient's local day.

    written                   time               timed  utc_offset  DAY    LATEST
    2024-03-05T08:00+10:00    2024-03-04 22:00   true   600         03-05  2024-03-04 22:00
    2024-03-05                2024-03-05 00:00   false  600         03-05  2024-03-05 13:59:59.999999

A moment is held in UTC, and a date as it was written. `end` and `known` are always moments: for a date, the
last of that day. Data without zones has offsets of 0.
"""

from datetime import time, timedelta

import polars as pl

from medarbor.events.schema import TIME

INSTANT = timedelta(microseconds=1)
REST_OF_DAY = timedelta(days=1) - INSTANT
YEAR = timedelta(days=365.25)


def minutes(offset: pl.Expr | str) -> pl.Expr:
    return pl.duration(minutes=offset, time_unit="us")


def local_day(moment: pl.Expr, offset: pl.Expr | str = "utc_offset") -> pl.Expr:
    return (moment + minutes(offset)).dt.date()


def end_of_day(day: pl.Expr, offset: pl.Expr | str = "utc_offset") -> pl.Expr:
    """The last moment of a local day."""
    return day.cast(TIME) + REST_OF_DAY - minutes(offset)


_TIME = pl.col("time")

LOCAL_TIME = pl.when("timed").then(_TIME + minutes("utc_offset")).otherwise(_TIME)
DAY = LOCAL_TIME.dt.date()
EARLIEST = pl.when("timed").then(_TIME).otherwise(_TIME - minutes("utc_offset"))
"""The first moment at which a row can have happened."""
LATEST = pl.when("timed").then(_TIME).otherwise(end_of_day(_TIME))
"""The last moment at which a row can have happened."""

END_DAY = local_day(pl.col("end"), "end_utc_offset")
END_TIMED = (pl.col("end") + minutes("end_utc_offset")).dt.time() != time.max
