"""Questions from a user's label table."""

import logging
from datetime import time

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.days import end_of_day
from medarbor.study.attrition import Questions
from medarbor.study.definition import Study
from medarbor.study.index_times import at_times
from medarbor.study.outcomes import DAY, NO_EVENT, OUTCOME
from medarbor.study.spans import Span
from medarbor.study.survey import Survey
from medarbor.study.times import PATIENT, PatientTimes, nearest

log = logging.getLogger("medarbor")

_TIME, _LABEL, _DURATION, _EVENT = map(pl.col, ("time", "label", "duration", "event"))
_ROUNDING_OF_YEARS = 0.25 / 365.25


def check_table(table: pl.DataFrame, survey: Survey) -> pl.DataFrame:
    """What `read_labels` gave, in order. Its midnights are days if it has no other time, nor has the data."""
    if not table[PATIENT].is_in(survey.events.patient_ids.implode()).any():
        raise MedarborError(
            f"None of the label table's {table[PATIENT].n_unique():,} patients is in the data.",
            "Write their ids as the data does, with any leading zeros.",
        )
    if (table.filter("timed")["time"].dt.time() == time.min).all() and not survey.has_times_of_day:
        table = table.with_columns(timed=False)
    return table.sort(PATIENT, "time", maintain_order=True)


def from_table(table: pl.DataFrame, times: PatientTimes) -> Questions:
    """The rows of a shard's patients. The admission to a stay under way is their index event."""
    ids = times.patients[PATIENT].to_list()
    first = table[PATIENT].search_sorted(min(ids, default=""), "left")
    last = table[PATIENT].search_sorted(max(ids, default=""), "right")
    rows = table[first:last].join(times.patients, on=PATIENT, how="semi", maintain_order="left")
    rows = times.with_offset(rows)
    rows = rows.with_columns(time=pl.when("timed").then(_TIME).otherwise(end_of_day(_TIME.dt.date())))
    asked = at_times(rows.sort(PATIENT, "time", maintain_order=True))
    asked = asked.after_losing("not in the label table", times.patients.height - asked.patients)
    return asked.with_rows(asked.rows.with_columns(index_event_time=_admissions(asked.rows, times)))


def _admissions(questions: pl.DataFrame, times: PatientTimes) -> pl.Series:
    """When the stay under way began. Its end is not looked at unless the data states it."""
    rows = nearest(questions.select(PATIENT, "time"), times.stays, "known")
    is_under_way = ~pl.col("has_end") | (pl.col("left") >= _TIME)
    return rows.select(pl.when(is_under_way).then("known").fill_null(_TIME)).to_series()


def without_repeats(asked: Questions, _: PatientTimes) -> Questions:
    return asked.without("repeats another row", ~pl.struct(PATIENT, "time").is_first_distinct())


def with_answers(study: Study, asked: Questions, _: PatientTimes) -> Questions:
    """The table's own `label`, or with a span, what its `duration` and `event` say of that span."""
    rows = asked.rows
    if not (study.spans and "duration" in rows.columns):
        rows = rows.with_columns(
            duration=pl.lit(None, pl.Float64), event=pl.lit(None, pl.Int8), settled=_TIME
        )
        return asked.with_rows(rows).without("blank label", _LABEL.is_null())
    asked = asked.without("blank duration or event", _DURATION.is_null() | _EVENT.is_null())
    horizon = study.spans[-1].after(_TIME)
    days = (horizon - _TIME) / DAY
    # A table that stops at five years may call them 1,825 days.
    is_complete = pl.col("is_longest") & (days * (1 - _ROUNDING_OF_YEARS) - 1 < _DURATION) & (days > 364)
    is_complete |= _DURATION.round(6) >= days.round(6)
    event = pl.when(_DURATION.round(6) <= days.round(6)).then(_EVENT).otherwise(NO_EVENT).cast(pl.Int8)
    label = pl.when(event == OUTCOME).then(1).when((event != NO_EVENT) | is_complete).then(0).cast(pl.Int8)
    duration = pl.when(event == NO_EVENT, is_complete).then(days).otherwise(_DURATION)
    settled = study.spans[0].after(_TIME)
    return asked.with_rows(
        asked.rows.with_columns(label=label, event=event, duration=duration, settled=settled)
    )


def own_span(table: pl.DataFrame) -> str | None:
    """The span that a table's labels are for, if it has their durations too, as `labels` writes them.

    It is the one for which all who had no event were followed.
    """
    if not {"label", "duration"} <= set(table.columns) or _was_relabelled(table):
        return None
    spared = table.filter(label=0, event=NO_EVENT).with_columns(utc_offset=0).drop_nulls("duration")
    for unit in ("y", "d", "mo", "h") if spared.height else ():
        span = Span(round(spared["duration"][0] / Span(1, unit).days), unit)
        error = ((span.after(_TIME) - _TIME) / DAY - _DURATION).abs().max()
        if span.count and span.days < 150 * 365 and spared.select(error).item() < 1e-3:
            return str(span)
    return None


def _was_relabelled(table: pl.DataFrame) -> bool:
    """Whether some labels contradict their events, as after an edit of that column alone."""
    is_case = (_EVENT == OUTCOME) & (_DURATION.filter(_LABEL == 1).max() >= _DURATION)
    return bool(table.select(((_LABEL == 1) != is_case).any()).item())


def check_answers(table: pl.DataFrame, study: Study) -> pl.DataFrame:
    """What `read_labels` gave, with the columns that can answer for the study's spans."""
    if study.spans and {"label", "duration"} <= set(table.columns) and _was_relabelled(table):
        log.warning("The label table's labels contradict its events, so only the labels are used.")
        table = table.drop("duration", "event")
    if "duration" not in table.columns:
        if len(study.spans) > 1:
            raise MedarborError(
                f"{option('within', study.within)} has several spans, and the label table only one label.",
                "Give it the columns duration and event.",
            )
        return table
    if not study.spans and "label" not in table.columns:
        raise MedarborError(
            "The label table has a duration and an event, which say nothing without a span.",
            f"Give one or more, as in {option('within', '1y,5y')}.",
            option="within",
        )
    return table.with_columns(is_longest=_DURATION.max() == _DURATION)
