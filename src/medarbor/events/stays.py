"""Stays: the inpatient visits and bills that overlap, touch or continue one another.

visit  from   to     ending     stay
1      03-20  03-31  interim    1      an interim bill is continued within a day,
2      04-01  04-10  transfer   1      and so is a transfer
3      04-11  04-14  home       1
4      04-14  04-18             4      a discharge home ends the stay, even on the same day
5      04-18  04-20             4      with nothing said, visits that touch are one stay
"""

from datetime import datetime, timedelta

import polars as pl

from medarbor.events.days import DAY, EARLIEST, END_DAY, END_TIMED, INSTANT, LATEST
from medarbor.events.frames import repeated, sort, without
from medarbor.events.ledger import Ledger
from medarbor.events.schema import IS_VISIT, TIME, VISIT_KEY

_END, _ENDING, _KNOWN, _TIME = pl.col("end"), pl.col("ending"), pl.col("known"), pl.col("time")
_STAY_KEY = ["patient_id", "stay_id"]
_OF_VISITS = [*VISIT_KEY, "stay_id", "kind", "code", "time", "timed", "utc_offset", "known", "end"]
_OF_VISITS += ["end_utc_offset", "ending"]
_IS_IN_STAY, _IS_OPEN = IS_VISIT & pl.col("stay_id").is_not_null(), _ENDING.eq_missing("open")
_DAY = timedelta(days=1)
_WEEK, _MONTH, _YEAR = 7 * _DAY, 30 * _DAY, 365 * _DAY
_IS_PART = (pl.col("part_of") != pl.col("visit_id")).fill_null(False)
_GAP = _TIME - _END.fill_null(_TIME).shift()
_IS_NEAR = (_GAP < 3 * _DAY) & (pl.col("patient_id") == pl.col("patient_id").shift())
_OF_JOINING = ["is_stay", "patient_id", "time", "end", "part_of", "ending"]
_MAY_JOIN = _IS_NEAR | pl.col("part_of").is_not_null() | (_ENDING == "open") | (_ENDING == "interim")

KNOWN_END = pl.when(_END > _TIME).then(_END).when(~pl.col("timed")).then(_END)
"""A visit's end. Sources that need one and have none repeat the start, so such an end is unknown."""


def stays(events: pl.DataFrame) -> pl.DataFrame:
    """A row for each stay in a shard of the event table, by patient and time.

    `time`, `timed`, `utc_offset` and `known` are of its admission; `end`, `end_utc_offset` and `ending` are
    of its discharge. The end is null for an open stay, and where it is unknown. `discharged` is the end, or
    where that is unknown, when the stay's last row is known. It is null only for an open stay.
    """
    visits = events[_OF_VISITS].filter(_IS_IN_STAY).with_columns(end=KNOWN_END)
    if visits.height > 1:
        visits = visits.sort("patient_id", EARLIEST, "known")
    found = (
        _joined(visits) if len(repeated(visits[_STAY_KEY])) else without(visits, "visit_id", "kind", "code")
    )
    if {"open", "interim"}.intersection(found["ending"].to_list()):
        # The bill that would have ended the patient's latest stay has not come yet.
        is_open = _IS_OPEN | (_ENDING.eq_missing("interim") & pl.col("patient_id").is_last_distinct())
        found = found.with_columns(
            end=pl.when(~is_open).then(_END), ending=pl.when(is_open).then(pl.lit("open")).otherwise(_ENDING)
        )
    if not found["end"].has_nulls():
        return found.hstack([found["end"].alias("discharged")])
    last_known = _last_known(found, visits, events)
    return found.with_columns(discharged=pl.when(~_IS_OPEN).then(_END.fill_null(last_known)))


def _joined(visits: pl.DataFrame) -> pl.DataFrame:
    """The visits of each stay as one, from its first admission to its last discharge."""
    by_stay = visits.group_by(_STAY_KEY, maintain_order=True)
    admissions = by_stay.agg(pl.first("time", "timed", "utc_offset"), pl.min("known"))
    in_order_of_end = visits.sort(_IS_OPEN, _END.fill_null(LATEST), _ENDING.ne_missing("interim"), "time")
    discharges = in_order_of_end.unique(_STAY_KEY, keep="last")[
        [*_STAY_KEY, "end", "end_utc_offset", "ending"]
    ]
    return admissions.join(discharges, on=_STAY_KEY, maintain_order="left")


def _last_known(found: pl.DataFrame, visits: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """When each stay's last row is known. Results that name no visit are its rows too, for as long as they
    have a time of day and follow one another within a day, up to the next admission."""
    rows = events.select(*VISIT_KEY, "kind", "time", "timed", "known")
    own = rows.filter(pl.col("visit_id").is_not_null(), pl.col("kind") != "enrolment")
    own = own.join(visits.select(*VISIT_KEY, "stay_id"), on=VISIT_KEY)
    last_rows = own.group_by(_STAY_KEY).agg(last_known=_KNOWN.max())
    found = found.join(last_rows, on=_STAY_KEY, how="left", maintain_order="left")

    loose = rows.filter(pl.col("visit_id").is_null(), "timed", kind="observation")
    is_new = (_TIME.diff() > _DAY) | (pl.col("patient_id") != pl.col("patient_id").shift())
    loose = loose.with_columns(series=is_new.fill_null(True).cum_sum().set_sorted())
    series = loose.group_by("series", maintain_order=True).agg(
        pl.first("patient_id"), first_result=_TIME.first(), last_result=_KNOWN.max()
    )
    found = found.with_columns(reach=pl.col("last_known") + _DAY).join_asof(
        series, left_on="reach", right_on="first_result", by="patient_id", check_sortedness=False
    )
    before_next = EARLIEST.shift(-1).over("patient_id") - INSTANT
    last_result = pl.when(pl.col("last_result").is_not_null()).then(
        pl.min_horizontal("last_result", before_next)
    )
    return found.select(pl.max_horizontal("last_known", last_result)).to_series()


def mark_open(visits: pl.DataFrame, stays_have_ends: bool, ledger: Ledger) -> pl.DataFrame:
    """Only a patient's latest stay can be open: the source says so, or it alone has no end."""
    seems_open = _ENDING.eq_missing("open")
    if stays_have_ends:
        seems_open |= pl.col("is_stay") & _END.is_null() & _ENDING.is_null()
    if not visits.select(seems_open.any()).item():
        return visits
    own_start = pl.when("is_stay", ~_IS_PART).then(EARLIEST)
    is_latest = pl.col("is_stay") & (own_start.max().over("patient_id") <= EARLIEST).fill_null(True)
    passed = visits.filter(seems_open, "is_stay", ~is_latest).height
    ledger.count_conflict("a stay that never ended before the patient's next, taken as ended", passed)
    is_open = seems_open & is_latest
    return visits.with_columns(
        end=pl.when(~is_open).then(_END),
        ending=pl.when(is_open).then(pl.lit("open")).when(_ENDING != "open").then(_ENDING),
    )


def without_mistyped_ends(visits: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A stay's end is unknown where the patient's later stays contradict it, by over a week.

    visit  from        to          ending
    1      2023-03-01  2024-03-05          a year or more, with a later stay inside it
    2      2023-06-01  2023-07-08          though the patient went home from the next on 06-20
    3      2023-06-18  2023-06-20  home
    """
    if not visits["end"].count() or not ((visits["end"] - visits["time"]) > _WEEK).any():
        return visits
    first_home = pl.when(_ENDING == "home").then(_END).cum_min(reverse=True).backward_fill()
    later = visits.filter("is_stay", ~_IS_PART).sort("time")
    later = later.select("patient_id", next_start="time", next_home=first_home.over("patient_id"))
    long = visits.with_row_index().filter("is_stay", _END - _TIME > _WEEK, _ENDING.ne_missing("died"))
    holding = (
        long.with_columns(second_day=_TIME + _DAY)
        .sort("time")
        .join_asof(
            later,
            left_on="second_day",
            right_on="next_start",
            by="patient_id",
            strategy="forward",
            check_sortedness=False,
        )
        .filter(pl.col("next_start") < _END - _WEEK)
    )
    is_mistyped = (_END - _TIME >= _YEAR) | (pl.col("next_home") < _END - _WEEK).fill_null(False)
    mistyped, believed = holding.filter(is_mistyped), holding.filter(~is_mistyped, _END - _TIME > _MONTH)
    ledger.count_conflict("a stay's end that later stays contradict, read as unknown", mistyped.height)
    ledger.count_conflict("a stay of over a month with a later one inside it, taken as one", believed.height)
    return visits.with_columns(visits["end"].scatter(mistyped["index"], None))


def name_stays(visits: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """The visits with `stay_id`, which is the id of the stay's first visit.

    `after` is the discharge from the patient's previous stay, where it is not before the visit's start.
    """
    alone = pl.when("is_stay").then("visit_id")
    # Most patients' visits are far apart, and are spared the full rules.
    in_order = sort(visits[_OF_JOINING], ["is_stay", "patient_id", "time"])
    patients = in_order["patient_id"].filter(in_order.select(_MAY_JOIN & pl.col("is_stay")).to_series())
    if patients.is_empty():
        return visits.with_columns_seq(stay_id=alone, after=pl.lit(None, TIME))
    is_open = _ENDING.eq_missing("open")
    bills = visits.filter("is_stay", pl.col("patient_id").is_in(patients.implode())).select(
        *VISIT_KEY,
        "timed",
        "known",
        "ending",
        family=pl.coalesce("part_of", "visit_id"),
        start=EARLIEST,
        day=DAY,
        has_end=KNOWN_END.is_not_null(),
        last=pl.when(is_open).then(datetime.max).otherwise(_END.fill_null(LATEST)),
        last_day=pl.when(is_open).then(datetime.max.date()).otherwise(END_DAY.fill_null(DAY)),
        last_timed=END_TIMED.fill_null(pl.col("timed")),
    )
    bills = bills.sort("patient_id", "start", "known", "last", "visit_id")

    # Each is compared with the one that, of the patient's earlier visits, ends last.
    last = pl.col("last")
    furthest = pl.when(last == last.cum_max().over("patient_id")).then(pl.row_index()).forward_fill()
    earlier = pl.when(~pl.col("patient_id").is_first_distinct()).then(furthest.shift())
    previous = bills.select("last", "last_day", "last_timed", "ending", "has_end")[
        bills.select(earlier).to_series()
    ]
    bills = bills.hstack(previous.rename(lambda name: f"previous_{name}"))

    ended, previous_end = pl.col("previous_ending"), pl.col("previous_last")
    days_between = pl.col("day") - pl.col("previous_last_day")
    # A day is compared with a moment as a day.
    both_timed = pl.col("timed") & pl.col("previous_last_timed")
    between = pl.when(both_timed).then(pl.col("start") - previous_end).otherwise(days_between)
    overlaps, touches = between < timedelta(0), between == timedelta(0)
    lies_inside = (last <= previous_end) & _ENDING.is_null()
    continues = ended.is_in(["interim", "transfer"]) & (days_between <= timedelta(days=1))
    is_part = ~pl.struct("patient_id", "family").is_first_distinct()
    joins = overlaps | (touches & (ended.ne_missing("home") | lies_inside)) | continues | is_part
    bills = bills.with_columns(is_first=~joins.fill_null(False))

    dropped = bills.filter("is_first", ended == "interim").height
    ledger.count_conflict("an interim bill that no later bill continues, taken as a discharge", dropped)
    first_of_stay = pl.when("is_first").then(pl.row_index()).forward_fill()
    discharge = pl.when("previous_has_end").then(previous_end).gather(first_of_stay)
    named = bills.select(
        *VISIT_KEY,
        stay_id=pl.col("visit_id").gather(first_of_stay),
        after=pl.when(discharge >= pl.col("start")).then(discharge),
    )
    visits = visits.join(named, on=VISIT_KEY, how="left", maintain_order="left")
    return visits.with_columns(pl.col("stay_id").fill_null(alone))


def hide_later_stays(rows: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """Where a stay begins on the day of a discharge, its rows are known just after that discharge.

    Its rows are those that name its visits, and those with a time of day after its admission.
    """
    if visits["after"].null_count() == visits.height:
        return rows
    later = visits.drop_nulls("after")
    admissions = later.filter("timed").select("patient_id", admitted="time", since_admission="after")
    found = (
        rows.select(*VISIT_KEY, "time", "timed", "known")
        .with_row_index()
        .filter(pl.col("patient_id").is_in(later["patient_id"].implode()))
        .join(later.select(*VISIT_KEY, "after"), on=VISIT_KEY, how="left")
        .sort("time")
        .join_asof(
            admissions.sort("admitted"),
            left_on="time",
            right_on="admitted",
            by="patient_id",
            allow_exact_matches=False,
            check_sortedness=False,
        )
    )
    hidden_until = pl.max_horizontal("after", pl.when("timed").then("since_admission"))
    known = found.select(pl.max_horizontal("known", hidden_until + INSTANT)).to_series()
    return rows.with_columns(rows["known"].scatter(found["index"], known))
