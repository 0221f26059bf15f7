"""Dates and times in their usual spellings, parsed by polars. Nothing ambiguous is guessed."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from medarbor.errors import option
from medarbor.events.days import minutes
from medarbor.events.frames import select_distinct
from medarbor.events.options import DateOrder
from medarbor.events.raw import by_distinct, cell, refuse
from medarbor.events.schema import TIME

_CALENDAR = np.array([datetime(1000, 1, 1), datetime.max], "datetime64[us]")
_ISO_FORMATS = {10: "%F", 16: "%F %R", 19: "%F %T", 23: "%F %T%.3f", 26: "%F %T%.6f"}
_ISO_ZONE = r"(Z|[+-][01]\d:[0-5]\d)$"

# The formats of a date, once it has single spaces between its parts. Each may have %y for %Y.
_UNMISTAKABLE = ("%d %b %Y", "%b %d %Y")
_YEAR_FIRST = ("%Y %m %d", "%Y %b %d")
_ORDERS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y", "ymd": "%Y %m %d"}
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p", "%H:%M:%S%.f%p", "%H:%M%p")
_RESPELLINGS = {
    r"\s+": " ",
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ": "",
    r"^(\d{8})t?(\d\d)(\d\d)(\d\d)": "${1} ${2}:${3}:${4}",
    r"^(\d{4})(\d\d)(\d\d)(?:\.0+$|(\D|$))": "${1}-${2}-${3}${4}",
    r"(-[a-z]{3}-\d+ \d\d?)\.(\d\d)\.(\d\d)": "${1}:${2}:${3}",  # Oracle's
    r"(\d:\d\d):60": "${1}:59",  # a leap second, or one that was rounded up
    # What databases write for "long ago" and "not yet" becomes a date that is known as a filler.
    r"^(0000-00-00|0001-01-01|-infinity$)": "1753-01-01",
    r"^infinity$": "9999-12-31",
}
_PARTS = (
    r"^(?P<date>.+?)(?:(?:t|:|,? |,? at )(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?)"
    r" ?(?P<utc>z|utc|gmt)?(?P<zone>[+-]\d\d?:?(?:\d\d)?)?)?$"
)


class LocalTimes(NamedTuple):
    local: pl.Series
    timed: pl.Series
    """Whether each has a time of day."""
    offset: pl.Series | None
    """In minutes. None if no time has a zone."""


def parse_times(rows: pl.DataFrame, order: DateOrder | None, notes: list[str]) -> pl.DataFrame:
    """The column `time`, in UTC if it has a zone, and `timed`, which is false for a bare date.

    A blank gives nulls. `rows` also says where each value came from, for messages.
    """
    text, local = pl.col("time"), pl.col("local")
    usual = usual_spellings(rows["time"])
    offset = pl.lit(None, pl.Int16) if usual.offset is None else usual.offset
    rows = rows.with_columns(local=usual.local, offset=offset, bare=~usual.timed)
    others = rows.filter(local.is_null() & text.is_not_null()).drop("local", "offset", "bare")
    if others.height:
        parsed = parse_spellings(others.unique("time", keep="first", maintain_order=True), order, notes)
        rows = rows.join(parsed, on="time", how="left", maintain_order="left").select(
            pl.coalesce(f"{name}_right", name).alias(name) for name in ("local", "offset", "bare")
        )
    return rows.select(time=local - minutes(pl.col("offset").fill_null(0)), timed=~pl.col("bare"))


def usual_spellings(written: pl.Series) -> LocalTimes:
    """Typed times, and the spellings that programs write, which are read quickly. Others are null."""
    return _typed_times(written) if written.dtype in (pl.Date, pl.Datetime) else _iso_times(written)


def _iso_times(written: pl.Series) -> LocalTimes:
    text, offset = written.cast(pl.String), None
    lengths = text.str.len_bytes()
    present = set(lengths.unique().to_list()) - {None}
    if not present <= _ISO_FORMATS.keys():
        offset = by_distinct(text.str.extract(_ISO_ZONE), _minutes_of, pl.Int16)
        text = text.str.replace(r"(:\d\d(?:\.\d+)?)" + _ISO_ZONE, "${1}")
        lengths = text.str.len_bytes()
        present = set(lengths.unique().to_list())
    parse = _parser(frozenset(present & _ISO_FORMATS.keys()))
    return LocalTimes(
        _within_calendar(select_distinct(text.to_frame(), local=parse).to_series()),
        lengths > len("2024-01-31"),
        offset if offset is not None and offset.count() else None,
    )


@cache
def _parser(lengths: frozenset[int]) -> pl.Expr:
    """For a column of ISO times, whose formats are told by their lengths."""
    text = pl.first().str.replace("T", " ", literal=True)
    parsed = [
        pl.when(pl.first().str.len_bytes() == length)
        .then(text)
        .str.to_datetime(_ISO_FORMATS[length], time_unit="us", strict=False, cache=False)
        for length in lengths
    ]
    return pl.coalesce(parsed or pl.repeat(None, pl.len(), dtype=TIME))


def _minutes_of(zone: str) -> int:
    return 0 if zone == "Z" else int(zone[:3]) * 60 + int(zone[0] + zone[4:])


def _typed_times(written: pl.Series) -> LocalTimes:
    offset, timed = None, pl.repeat(written.dtype != pl.Date, len(written), eager=True)
    if isinstance(written.dtype, pl.Datetime) and written.dtype.time_zone:
        offset = (written.dt.base_utc_offset() + written.dt.dst_offset()).dt.total_minutes().cast(pl.Int16)
        written = written.dt.replace_time_zone(None)
    return LocalTimes(_within_calendar(written.cast(TIME, strict=False)), timed, offset)


def _within_calendar(local: pl.Series) -> pl.Series:
    moments = local.to_numpy()
    outside = np.flatnonzero((moments < _CALENDAR[0]) | (moments > _CALENDAR[1]))
    return local.scatter(outside, None) if len(outside) else local


def parse_spellings(rows: pl.DataFrame, order: DateOrder | None, notes: list[str]) -> pl.DataFrame:
    """Each distinct `time` that is not blank, with what it says. `offset` is in minutes.

    time                      local             offset  bare   short_year
    25 March 2024             2024-03-25 00:00  null    true   false
    3/25/24 2:05 PM -05:00    2024-03-25 14:05  -300    false  true
    """
    text = cell("time").str.to_lowercase()
    for pattern, replacement in _RESPELLINGS.items():
        text = text.str.replace_all(pattern, replacement)
    rows = rows.with_columns(text=text).drop_nulls("text")
    refuse(
        rows,
        pl.col("text").str.contains(r"^\d{5}([.,]\d+)?$"),
        "the date {time!r} is a count of days, as a spreadsheet or SAS keeps them.",
        "Format the column as dates, such as 2024-01-31, and save it again.",
    )
    rows = rows.with_columns(parts=pl.col("text").str.extract_groups(_PARTS)).unnest("parts")
    for table in (
        _days(rows.unique("date", keep="first", maintain_order=True), order, notes),
        rows.select(pl.col("clock").unique()).with_columns(since_midnight=_since_midnight()),
        rows.select(pl.col("zone").unique()).with_columns(offset=_offset()),
    ):
        rows = rows.join(table, on=table.columns[0], how="left", nulls_equal=True, maintain_order="left")
    rows = rows.with_columns(local=pl.col("day").cast(pl.Datetime("us")) + pl.col("since_midnight"))
    refuse(
        rows,
        pl.col("local").is_null() | (pl.col("zone").is_not_null() & pl.col("offset").is_null()),
        "cannot read {time!r} as a date.",
        "Write it like 2024-01-31 or 2024-01-31 14:30"
        + (f", or check {option('date_order', order)}." if order else "."),
        option="date_order",
    )
    offset = pl.coalesce("offset", pl.when(pl.col("utc").is_not_null()).then(0))
    return rows.select("time", "local", offset, "short_year", bare=pl.col("clock").is_null())


def _since_midnight() -> pl.Expr:
    clock = pl.col("clock").fill_null("0:00").str.replace(" ", "").str.replace(",", ".")
    time = pl.coalesce(clock.str.to_time(format, strict=False) for format in _CLOCKS)
    is_end_of_day = clock.str.contains(r"^24:00(:00(\.0+)?)?$")
    return pl.when(is_end_of_day).then(timedelta(days=1)).otherwise(time.cast(pl.Duration("us")))


def _offset() -> pl.Expr:
    zone = pl.col("zone").str.replace(r"^([+-])(\d(:?\d\d)?)$", "${1}0${2}")
    midnight = ("2000-01-01 00:00" + zone).str.to_datetime("%F %H:%M%#z", strict=False, time_zone="UTC")
    return (datetime(2000, 1, 1) - midnight.dt.replace_time_zone(None)).dt.total_minutes().cast(pl.Int32)


def _days(rows: pl.DataFrame, order: DateOrder | None, notes: list[str]) -> pl.DataFrame:
    """Each `date` with its `day`, and whether it has a `short_year`."""
    words = (
        pl.col("date").str.replace(r"(\d)(st|nd|rd|th)", "${1}").str.replace(r"([a-z]{3})[a-z]*", " ${1} ")
    )
    rows = rows.with_columns(words=words.str.replace_all(r"[-/., ]+", " ").str.strip_chars())
    short_year = ~pl.col("words").str.contains(r"\d{4}") & pl.col("words").str.contains(r" \d\d$")
    rows = rows.with_columns(short_year=short_year)
    rows = rows.with_columns(
        day=pl.coalesce(_day(_UNMISTAKABLE), pl.when(~short_year).then(_day(_YEAR_FIRST))),
        dmy=_day([_ORDERS["dmy"]]),
        # Nobody writes the month first with dots, unless they say so.
        mdy=pl.when(~pl.col("date").str.contains(r"\.") | (order == "mdy")).then(_day([_ORDERS["mdy"]])),
        ymd=pl.when(pl.col("words").str.contains(r"^\d\d ")).then(_day([_ORDERS["ymd"]])),
    )
    if rows["short_year"].any():
        notes.append("Years of two digits were read as 1969 to 2068.")
    chosen = order or _only_order(rows.filter(pl.any_horizontal(pl.col(*_ORDERS).is_not_null())))
    return rows.select("date", "short_year", day=pl.coalesce("day", chosen))


def _day(formats: Iterable[str]) -> pl.Expr:
    """The column `words` in the first of these formats that fits it."""
    days = []
    for format in formats:
        long = pl.col("words").str.to_date(format, strict=False)
        short = pl.col("words").str.to_date(format.replace("%Y", "%y"), strict=False)
        short = pl.when(short.dt.year() > 2068).then(short.dt.offset_by("-100y")).otherwise(short)
        days.append(pl.when("short_year").then(short).when(long.dt.year() >= 1000).then(long))
    return pl.coalesce(days)


def _only_order(rows: pl.DataFrame) -> str:
    """The one order under which all the dates exist, or any of several that give the same days."""
    orders = sorted(_ORDERS, key=lambda order: rows[order].null_count())
    best, *rivals = (order for order in orders if not rows[order].null_count() or order == orders[0])
    refuse(
        rows,
        pl.col(best).is_null(),
        f"the date {{time!r}} is not in the order ({best}) that other dates have.",
        "Write them all in one order, best as 2024-01-31.",
    )
    for rival in rivals:
        refuse(
            rows,
            pl.col(best) != pl.col(rival),
            f"the date {{time!r}} is ambiguous: it may be {{{best}}} or {{{rival}}}, and no other date "
            "settles the order of day and month.",
            f"Give {option('date_order', best)} or {option('date_order', rival)}.",
            option="date_order",
        )
    return best
