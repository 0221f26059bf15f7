"""Reads the times of raw rows into the event table's days and moments, which `days.py` describes.

The usual spellings are read batch by batch. The rest waits until all rows have been seen, since only the
whole data shows the order of day and month, and which columns hold nothing but midnights.
"""

from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from medarbor.errors import MedarborError
from medarbor.events import dates
from medarbor.events.days import REST_OF_DAY, minutes
from medarbor.events.findings import Findings
from medarbor.events.frames import detached, once_each, with_series, without
from medarbor.events.ledger import Ledger
from medarbor.events.options import DateOrder
from medarbor.events.schema import PATIENT, TIME
from medarbor.io.batch import ORIGIN
from medarbor.io.text import ROW

COLUMNS = ("time", "known", "end", "opens")
PARTS = [f"{name}_{part}" for name in COLUMNS for part in ("timed", "offset", "text")]
FILLER = "a filler date such as 1900-01-01 or 9999-12-31, read as blank"
NO_ZONE = "a time with no zone, read on the clock of the patient's other times"

_RECENT, _FAR = datetime(1930, 1, 1), datetime(2999, 1, 1)
_FILLERS = [date(1753, 1, 1), date(1800, 1, 1), date(1899, 12, 30), date(1899, 12, 31), date(1900, 1, 1)]

Column = tuple[int, str]
"""A column of times in one source of rows, that is, in the rows of one kind of one table."""


class TimeReader(Findings):
    """Each row has the number of its `source`."""

    def __init__(self) -> None:
        self._unread: list[pl.DataFrame] = []
        self._with_midnights: set[Column] = set()
        self._with_other_days: set[Column] = set()
        """Those with a midnight that is not of 1 January."""
        self._with_other_clocks: set[Column] = set()
        self._with_zones: set[Column] = set()
        self._has_local_zones = self._has_recent = self._has_remote = False

    def read(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each column of times as the local time, with NAME_timed, and perhaps NAME_offset and NAME_text.

        time                     ->  time              time_timed  time_offset  time_text
        2024-03-05T08:00+10:00       2024-03-05 08:00  true        600
        2024-03-05                   2024-03-05 00:00  false
        5/3/24                                                                  5/3/24
        """
        columns = []
        for name in [name for name in COLUMNS if name in rows.columns]:
            written = rows[name]
            local, timed, offset = dates.usual_spellings(written)
            self._observe(name, rows["source"], local, timed, offset)
            columns += [local.alias(name), timed.alias(f"{name}_timed")]
            if offset is not None:
                columns.append(offset.alias(f"{name}_offset"))
            if local.null_count() > written.null_count():
                text = pl.select(pl.when(local.is_null()).then(_as_text(written))).to_series()
                columns.append(text.alias(f"{name}_text"))
                unread = rows.select("source", ORIGIN, ROW, time=text, column=pl.lit(name)).drop_nulls("time")
                unread = unread.unique(["source", "time"], keep="first", maintain_order=True)
                self._unread.append(detached(unread))
        return with_series(rows, *columns)

    def _observe(
        self, name: str, sources: pl.Series, local: pl.Series, timed: pl.Series, offset: pl.Series | None
    ) -> None:
        def columns_with(found: NDArray[np.bool_]) -> set[Column]:
            return {(int(source), name) for source in np.flatnonzero(np.bincount(sources.to_numpy()[found]))}

        moments = local.to_numpy()
        days = moments.astype("datetime64[D]")
        is_midnight = days == moments
        if is_midnight.any() and (is_written := is_midnight & timed.to_numpy().astype(bool)).any():
            self._with_midnights |= columns_with(is_written)
            days_of_year = once_each(local.filter(is_written), lambda some: some.dt.ordinal_day())
            is_written[is_written] = days_of_year.to_numpy() != 1
            self._with_other_days |= columns_with(is_written)
        self._with_other_clocks |= columns_with(days < moments)
        if offset is not None:
            self._with_zones |= columns_with(offset.is_not_null().to_numpy())
            self._has_local_zones |= bool((offset != 0).any())
        first, last = local.min(), local.max()
        if isinstance(first, datetime) and isinstance(last, datetime):
            has_remote = first < _RECENT or last >= _FAR
            self._has_remote |= has_remote
            self._has_recent |= not has_remote or local.is_between(_RECENT, _FAR).any()

    def settle(self, order: DateOrder | None, tables: dict[int, str], notes: list[str]) -> "Clock":
        """`tables` names the table of each source, but for those that say themselves which times are days."""
        spellings = None
        if self._unread:
            unread = pl.concat(self._unread, how="vertical_relaxed")
            distinct = unread.unique("time", keep="first", maintain_order=True)
            spellings = dates.parse_spellings(distinct, order, notes).rename({"time": "text"})
            found = unread.join(spellings, left_on="time", right_on="text")
            for (name,), rows in found.partition_by("column", as_dict=True).items():
                self._observe(name, rows["source"], rows["local"], ~rows["bare"], rows["offset"])
        self._refuse_unknown_clock(tables)
        # A table that says to the minute when some rows were known means it for the others too.
        exact = {tables.get(source) for source, name in self._with_other_clocks if name == "known"}
        # Data with hours since admission, and no dates, counts them from a midnight such as 2000-01-01 00:00.
        padded = (
            self._with_other_days - self._with_other_clocks
            if self._with_other_clocks
            else self._with_midnights
        )
        days = [
            (source, name)
            for source, name in padded
            if source in tables and (name != "known" or tables[source] not in exact)
        ]
        # Data with no recent date at all may well count its days from 1900, and is believed.
        return Clock(spellings, days, has_fillers=self._has_remote and self._has_recent)

    def _refuse_unknown_clock(self, tables: dict[int, str]) -> None:
        """Times in UTC do not show the local zone, so a table without zones cannot be put on their clock."""
        in_utc = {
            tables[source] for source, _ in self._with_zones & self._with_other_clocks if source in tables
        }
        plain = {tables[source] for source, _ in self._with_other_clocks if source in tables} - in_utc
        if in_utc and plain and not self._has_local_zones:
            raise MedarborError(
                f"The times of {min(in_utc)} are in UTC, and those of {min(plain)} have no zone, so they may "
                "be hours apart.",
                "Write the zone in both, as in 2024-01-31T14:30-06:00, or local times in both.",
            )


def _as_text(written: pl.Series) -> pl.Series:
    if written.dtype.is_temporal():  # beyond any calendar, as a database's "infinity" is
        return pl.select(pl.when(written.is_not_null()).then(pl.lit("9999-12-31"))).to_series()
    return written.cast(pl.String)


@dataclass(frozen=True)
class Clock:
    """How the whole data writes its times."""

    spellings: pl.DataFrame | None
    """The times that were not in a usual spelling, by their `text`."""
    columns_of_days: list[Column]
    """Those that hold nothing but midnights."""
    has_fillers: bool

    def resolve(self, rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
        """A shard's rows with `time`, `timed`, `utc_offset`, `end`, `end_utc_offset` and `opens` as the event
        table has them. `known` is what the row says, or else its time; `stated` tells which."""
        names = [name for name in COLUMNS if name in rows.columns]
        for name in reversed(names):
            rows = self._complete(rows, name, ledger)
        if "time" not in names:
            rows = rows.with_columns(time=pl.lit(None, TIME), time_timed=pl.lit(None, pl.Boolean))
        if "known" in names:
            rows = rows.with_columns(time_timed=pl.col("time_timed") & ~_is_stated_date(rows))
        has_zones = any(f"{name}_offset" in rows.columns for name in COLUMNS) or "utc_offset" in rows.columns
        if has_zones:
            rows = _with_offsets(rows, ledger)
        return without(rows.with_columns_seq(**_moments(tuple(names), has_zones)), *PARTS)

    def _complete(self, rows: pl.DataFrame, name: str, ledger: Ledger) -> pl.DataFrame:
        """One column with its other spellings read, its midnights as days, and its fillers blank."""
        local, timed, offset = pl.col(name), f"{name}_timed", f"{name}_offset"
        if self.spellings is not None and f"{name}_text" in rows.columns:
            texts = rows.select(text=f"{name}_text")
            found = texts.join(self.spellings, on="text", how="left", maintain_order="left")
            rows = rows.with_columns(
                local.fill_null(found["local"]), (~found["bare"]).fill_null(rows[timed]).alias(timed)
            )
            if found["offset"].null_count() < found.height:
                offsets = found["offset"].cast(pl.Int16).alias(offset)
                rows = rows.with_columns(
                    offsets.fill_null(rows[offset]) if offset in rows.columns else offsets
                )
            if name == "time":
                rows = rows.with_columns(found["short_year"])
        if sources := [source for source, column in self.columns_of_days if column == name]:
            is_day = pl.col("source").is_in(sources)
            if name == "time" and "known" in rows.columns:  # no day is known at its first moment
                is_day &= ~(pl.col("known_timed") & (pl.col("known") == local)).fill_null(False)
            rows = rows.with_columns(pl.col(timed) & ~is_day)
            if offset in rows.columns:  # a midnight in UTC only pads a date
                rows = rows.with_columns(pl.when(~is_day | (pl.col(offset) != 0)).then(offset))
        if self.has_fillers:
            blanks = rows[name].null_count()
            rows = rows.with_columns(pl.when(~local.dt.date().is_in(_FILLERS), local < _FAR).then(local))
            ledger.count_change(FILLER, rows[name].null_count() - blanks)
        return rows


@cache
def _moments(names: tuple[str, ...], has_zones: bool) -> dict[str, pl.Expr]:
    """The event table's columns of times, from the local times of these names."""

    def moment(name: str, *, last_of_day: bool = True) -> pl.Expr:
        if name not in names:
            return pl.lit(None, TIME)
        local = pl.col(name)
        if last_of_day:
            local = pl.when(f"{name}_timed").then(local).otherwise(local + REST_OF_DAY)
        return local - minutes(f"{name}_offset") if has_zones else local

    start, no_offset = pl.col("time"), pl.lit(0, pl.Int16)
    if has_zones:
        start = pl.when("time_timed").then(moment("time")).otherwise(start)
    known = pl.coalesce(moment("known"), moment("time")) if "known" in names else moment("time")
    return {
        "time": start,
        "timed": pl.col("time_timed"),
        "utc_offset": pl.col("time_offset") if has_zones else no_offset,
        "known": pl.max_horizontal(start, known),
        "stated": pl.col("known").is_not_null() if "known" in names else pl.lit(False),
        "end": moment("end"),
        "end_utc_offset": pl.col("end_offset") if has_zones else no_offset,
        "opens": moment("opens", last_of_day=False),
    }


def _is_stated_date(rows: pl.DataFrame) -> pl.Expr:
    """A clean table holds a date as midnight, and says so in `timed`, or else by when the row is known."""
    is_date = pl.col("known").dt.time() == time.max
    if "timed" in rows.columns:
        is_date = pl.coalesce(~pl.col("timed"), is_date)
    return (is_date & (pl.col("time").dt.time() == time.min)).fill_null(False)


def _with_offsets(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Every time gets an offset: its own, or its row's, or that of the patient's nearest time with a zone."""
    absent = [f"{name}_offset" for name in COLUMNS if f"{name}_offset" not in rows.columns]
    rows = rows.with_columns(pl.lit(None, pl.Int16).alias(name) for name in absent)
    if "utc_offset" in rows.columns:
        rows = _as_local_times(rows)
    own = pl.coalesce("time_offset", "end_offset")
    present = [name for name in COLUMNS if name in rows.columns]
    times = rows.select("patient_id", "time_timed", at=pl.coalesce(present), zone=own).with_row_index()
    lacking = times.filter(pl.col("zone").is_null()).drop("zone").drop_nulls("at")
    zones = times["zone"]
    if lacking.height:
        zoned = times.select("patient_id", "at", "zone").drop_nulls().sort("at", "zone")
        found = lacking.sort("at").join_asof(
            zoned, on="at", by="patient_id", strategy="nearest", check_sortedness=False
        )
        ledger.count_change(NO_ZONE, found.filter("time_timed", pl.col("zone").is_not_null()).height)
        zones = zones.scatter(found["index"], found["zone"])
    # A date of birth is no moment of care, and sex and the like are often dated with it.
    is_lifelong = pl.col("kind").eq_missing("birth")
    if "system" in rows.columns:
        is_lifelong |= pl.col("system").eq_missing(PATIENT)
    zone = pl.when(is_lifelong).then(own).otherwise(zones).fill_null(0)
    return rows.with_columns(pl.col(f"{name}_offset").fill_null(zone) for name in COLUMNS)


def _as_local_times(rows: pl.DataFrame) -> pl.DataFrame:
    """A clean table holds its moments in UTC, and their offsets in columns of their own."""
    start = pl.col("utc_offset")
    end = pl.coalesce("end_utc_offset", start) if "end_utc_offset" in rows.columns else start
    for name, stated in (("time", start), ("known", start), ("end", end)):
        if name in rows.columns:
            offset = pl.col(f"{name}_offset")
            shift = pl.when(offset.is_null(), pl.col(f"{name}_timed")).then(stated).fill_null(0)
            rows = rows.with_columns(pl.col(name) + minutes(shift), offset.fill_null(stated))
    return rows
