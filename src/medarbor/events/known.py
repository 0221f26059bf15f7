"""When the codes and observations of a visit were known.

Where a row does not say, what is coded for the bill is known at its visit's end, and so is whatever has no
time. No code is known before its visit.
"""

import polars as pl

from medarbor.events.days import DAY, END_DAY, END_TIMED, LOCAL_TIME, end_of_day
from medarbor.events.frames import looked_up, places_in
from medarbor.events.schema import IS_FACT, VISIT_KEY
from medarbor.events.stays import KNOWN_END

_TIME, _KIND, _TYPE = pl.col("time"), pl.col("kind"), pl.col("code")
_START = ["time", "timed", "utc_offset"]
_IS_BILLED = _KIND != "medication"
_NEEDS_END = (_TYPE == "inpatient") | (_TYPE == "emergency") | pl.col("end").is_not_null()
_FIRST_KNOWN = pl.when(_TIME.is_not_null()).then("known").min().over("patient_id")
_IS_LASTING_FACT = _TIME.is_null() & IS_FACT & (pl.col("code") != "age")


def with_closing_times(visits: pl.DataFrame, rows: pl.DataFrame, stays_have_ends: bool) -> pl.DataFrame:
    """Each visit with when it `closes`: at its end or, if that is unknown, with the day of its last row.

    Where a visit is not expected to have an end, as at a clinic, it has no such time.
    """
    needs_end = _NEEDS_END | pl.col("is_stay") if stays_have_ends else _NEEDS_END
    visits = visits.with_columns_seq(closes=KNOWN_END, is_endless=needs_end & KNOWN_END.is_null())
    if not visits["is_endless"].any():
        return visits
    dated = rows[[*VISIT_KEY, *_START]]
    last_days = dated[dated.hash_rows().arg_unique()].group_by(VISIT_KEY).agg(last_day=DAY.max())
    last_moment = end_of_day(pl.max_horizontal(DAY, looked_up(visits[VISIT_KEY], last_days, "last_day")))
    return visits.with_columns(closes=pl.when("is_endless").then(last_moment).otherwise("closes"))


def date_codes(codes: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """The codes with `known` and `own_time`. Each has its visit's place among the visits as `visit`."""
    visit = visits[[*_START, "known", "closes"]][codes["visit"]]
    earliest = [pl.col("known"), pl.lit(visit["known"])]
    if visits["closes"].count():
        is_billed = pl.col("billed").fill_null(_IS_BILLED) if "billed" in codes else _IS_BILLED
        earliest.append(pl.when(~pl.col("stated") & (is_billed | _TIME.is_null())).then(visit["closes"]))
    is_at_start = codes["time"].equals(visit["time"])
    return codes.with_columns_seq(
        *(_undated_as(visit) if codes["time"].has_nulls() else ()),
        known=pl.max_horizontal(earliest),
        own_time=False if is_at_start else _has_own_time(visits, codes["visit"]),
    )


def _undated_as(visit: pl.DataFrame) -> list[pl.Expr]:
    return [pl.when(_TIME.is_null()).then(visit[name]).otherwise(name).alias(name) for name in _START]


def _has_own_time(visits: pl.DataFrame, places: pl.Series) -> pl.Expr:
    """Sources that need a time for every code repeat the visit's start, or for a diagnosis its end."""
    visit = visits.select("time", "end", day=DAY, end_day=END_DAY, end_timed=END_TIMED)[places]
    timed = pl.col("timed")
    at_start = pl.when(timed).then(visit["time"] == _TIME).otherwise(_TIME.dt.date() == visit["day"])
    at_end = (
        pl.when(timed & visit["end_timed"])
        .then(visit["end"] == _TIME)
        .otherwise(LOCAL_TIME.dt.date() == visit["end_day"])
    )
    return (~at_start & ~((_KIND == "diagnosis") & at_end.fill_null(False))).fill_null(False)


def date_observations(rows: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """A result with no time has its visit's. It is known when the visit closes, as a billed one is."""
    waits = _TIME.is_null()
    if "billed" in rows.columns:
        waits |= pl.col("billed").fill_null(False) & ~pl.col("stated")
    if not (places := places_in(visits, rows[VISIT_KEY])).count():
        return rows
    visit = visits[[*_START, "known", "closes"]][places]
    closed = pl.max_horizontal("known", visit["known"], pl.when(~IS_FACT).then(visit["closes"]))
    return rows.with_columns_seq(*_undated_as(visit), known=pl.when(waits).then(closed).otherwise("known"))


def date_lasting_facts(rows: pl.DataFrame, others: list[pl.DataFrame]) -> pl.DataFrame:
    """A fact such as sex needs no time, and is then known with the patient's first row."""
    everything = pl.concat([part[["patient_id", "time", "known"]] for part in (rows, *others)])
    first_known = everything.select(_FIRST_KNOWN).to_series()[: rows.height]
    first = pl.when(_IS_LASTING_FACT).then(first_known)
    return rows.with_columns_seq(
        time=_TIME.fill_null(first),
        timed=pl.col("timed").fill_null(True),
        utc_offset=pl.col("utc_offset").fill_null(0),
        known=pl.max_horizontal("known", first),
    )
