"""Where releases 0.1.0 and 0.2.0 made other inputs of the same rows. Their runs go on getting those inputs.

Which questions a stored run is asked, and their labels, follow today's rules.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from medarbor.events.days import DAY as LOCAL_DAY
from medarbor.events.days import REST_OF_DAY
from medarbor.events.intake import CODE
from medarbor.events.schema import IS_ICU, IS_VISIT, KINDS, VISIT_KEY
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.ragged import offsets_of
from medarbor.features.record import DAY, ROW_KINDS

_MINUTE = 60_000_000
_KIND, _TIME, _KNOWN = pl.col("kind"), pl.col("time"), pl.col("known")
_ENDS_A_DAY = _KNOWN % _MINUTE == _MINUTE - 1
_IS_BILLED = _KIND.is_in(["diagnosis", "procedure"])
_ITEMS = r"(?i)^((\w+[ _-])?DRG|HCPCS|APR|HCFA)/"


def with_earlier_visits(events: Events) -> Events:
    if events.record == "codes" and events.ledger.in_day_visits:
        return events.with_shards(events.map(_join_days))
    if events.record == "whole" and events.format == "fhir":
        return events.with_shards(events.map(_extend_stays))
    if events.record == "whole" and events.format == "meds":
        return events.with_shards(events.map(lambda shard: _bills_undated(_midnights_as_dates(shard))))
    return events


def _bills_undated(shard: pl.DataFrame) -> pl.DataFrame:
    """In MEDS, a billed item such as a DRG stood once in its visit, at the visit's start."""
    start = _TIME.filter(IS_VISIT).first().over(VISIT_KEY)
    is_item = (
        (_KIND == "observation") & pl.col("visit_id").is_not_null() & pl.col("code").str.contains(_ITEMS)
    )
    rows = shard.with_columns(
        time=pl.when(is_item).then(start).otherwise(_TIME), own_time=pl.col("own_time") & ~is_item
    )
    return rows.filter(~is_item | pl.struct(*VISIT_KEY, "system", "code", "value").is_first_distinct())


def _midnights_as_dates(shard: pl.DataFrame) -> pl.DataFrame:
    """In MEDS, even one of MIMIC's results at midnight was taken for a date."""
    is_date = (
        _KIND.is_in(["observation", "medication"]) & (_TIME.dt.truncate("1d") == _TIME) & (_KNOWN == _TIME)
    )
    is_mimic = (pl.col("system") == "MIMIC") | pl.col("concept").str.starts_with("MIMIC:")
    return shard.with_columns(known=pl.when(is_date, is_mimic).then(_TIME + REST_OF_DAY).otherwise(_KNOWN))


def _extend_stays(shard: pl.DataFrame) -> pl.DataFrame:
    """In FHIR, a stay lasted until its time in intensive care had ended, and so did the wait for its bill."""
    end = pl.col("end")
    stay_end = end.filter(IS_VISIT).max().over("patient_id", "stay")
    icu_end = end.filter(IS_ICU).max().over("patient_id", "stay")
    stay = pl.col("stay_id").drop_nulls().first().over(VISIT_KEY)
    is_extended = pl.col("stay").is_not_null() & (icu_end > stay_end)
    rows = shard.with_columns(stay=stay).with_columns(
        end=pl.when(is_extended, IS_VISIT, end == stay_end).then(icu_end).otherwise(end),
        known=pl.when(is_extended, _IS_BILLED, stay_end == _KNOWN).then(icu_end).otherwise(_KNOWN),
    )
    return rows.drop("stay")


def _join_days(shard: pl.DataFrame) -> pl.DataFrame:
    """With only codes read, those of no visit joined one that began later on their day."""
    visits = shard.filter(IS_VISIT).select(*VISIT_KEY, day=LOCAL_DAY)
    is_of_day = pl.col("visit_id").str.contains(r"^day-+\d{4}-\d\d-\d\d$")
    hosts = visits.filter(~is_of_day).unique(["patient_id", "day"], keep="last").rename({"visit_id": "host"})
    moves = visits.filter(is_of_day).join(hosts, on=["patient_id", "day"]).drop("day")
    rows = shard.join(moves, on=VISIT_KEY, how="left", maintain_order="left")
    rows = rows.filter(pl.col("host").is_null() | ~IS_VISIT)
    return rows.with_columns(visit_id=pl.coalesce("host", "visit_id")).drop("host")


def as_timed(cohort: Cohort, events: Events) -> Cohort:
    """A date ended at midnight in UTC, a written midnight was a moment, and the bill of a visit with no known
    end was known at the visit's start. Intensive care was not read."""
    record = cohort.record
    if record.is_code.all():
        return cohort
    in_icu = np.array([node.startswith("VISIT:icu") for node in record.nodes], bool)
    record = record.where(~in_icu[record["node"]])
    cohort = replace(cohort, record=record)
    rows = pl.DataFrame(record.columns | {"owner": record.owners})
    rows = rows.with_columns(kind_name=pl.Series(ROW_KINDS).gather(rows["kind"]))
    old = rows.select(
        "owner", "visit", "time", "known", kind="kind_name", visits_are_listed=events.visits_are_listed
    )
    old = old.with_columns(known=_without_unknown_ends())

    # Where a table has no column of kinds, the system of each code gave it.
    midnights = {
        (each, column)
        for kind, column in events.columns_of_days
        for each in (KINDS if kind == CODE else [kind])
    }
    if not events.visits_are_listed and any((kind, "time") in midnights for kind in KINDS):
        midnights.add(("visit", "time"))
    was_midnight = _KIND.is_in([kind for kind, column in midnights if column != "end"])
    if ("visit", "end") in midnights:
        was_midnight |= _IS_BILLED | (_KIND == "discharge")
    end_in_utc = pl.max_horizontal((_KNOWN + DAY // 2) // DAY * DAY - 1, _TIME)
    then = pl.when(~_ENDS_A_DAY).then(_KNOWN).when(was_midnight).then(_KNOWN + 1 - DAY).otherwise(end_in_utc)
    old = old.with_columns(known=then, is_sooner=(then < _KNOWN) & (pl.col("visit") >= 0))
    # A code was still known no earlier than its visit, or than the discharge if it was on the bill.
    earliest = pl.max_horizontal(
        pl.when("is_sooner", _KIND.is_in(KINDS)).then(_of_visit("visit", _KNOWN)),
        pl.when("is_sooner", _IS_BILLED).then(_of_visit("discharge", _KNOWN)),
    )
    known = old.select(pl.max_horizontal(_KNOWN, earliest)).to_series()
    if not known.equals(rows["known"]):
        stay_days = ((known - rows["time"]) / DAY).cast(pl.Float32)
        has_moved = (pl.col("kind_name") == "discharge") & (known != _KNOWN)
        rows = rows.with_columns(known=known, value=pl.when(has_moved).then(stay_days).otherwise("value"))
        rows = rows.sort("owner", "known", "time", "kind", "node", "value")
        offsets = offsets_of(np.bincount(rows["owner"].to_numpy(), minlength=len(cohort)))
        columns = {name: rows[name].to_numpy() for name in record.columns}
        cohort = replace(cohort, record=replace(record, offsets=offsets, columns=columns))

    questions = cohort.questions
    if ("visit", "time") not in midnights or "dated_when_known" in questions.columns:
        return cohort
    moments = {name: questions[name] for name in ("time", "index_event_time") if name in questions.columns}
    moved = {
        name: np.where(times % DAY == DAY - 1, times - (DAY - 1), times) for name, times in moments.items()
    }
    return replace(cohort, questions=replace(questions, columns=questions.columns | moved))


def _of_visit(kind: str, moment: pl.Expr) -> pl.Expr:
    return pl.when(kind == _KIND).then(moment).min().over("owner", "visit")


def _without_unknown_ends() -> pl.Expr:
    """When each row was known, without the wait for a visit whose end is missing or repeats its start."""
    opened = _of_visit("visit", _KNOWN)
    end_is_unknown = (_of_visit("discharge", _KNOWN) <= opened).fill_null(True)
    is_date = (_TIME % DAY == 0) & ((_of_visit("visit", _TIME) != _TIME) | (opened > _TIME))
    own = pl.when(is_date).then(_TIME + DAY - 1).otherwise(_TIME)
    waited = _IS_BILLED & _ENDS_A_DAY & end_is_unknown & pl.col("visits_are_listed")
    return pl.when(waited).then(pl.max_horizontal(own, opened)).otherwise(_KNOWN)
