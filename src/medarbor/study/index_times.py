"""When each patient is asked. Nothing here looks past the index time."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.days import INSTANT, REST_OF_DAY
from medarbor.events.frames import without
from medarbor.events.schema import TIME
from medarbor.study.attrition import Questions
from medarbor.study.definition import Study
from medarbor.study.follow_up import AFTER_A_STAY, FollowUp
from medarbor.study.language import any_of
from medarbor.study.occurrences import Finder
from medarbor.study.spans import for_patient
from medarbor.study.survey import Survey, follow_up_of
from medarbor.study.times import NEVER, PATIENT, PatientTimes

MOST_QUESTIONS = 20_000_000
"""That `every` may make in one shard."""

_TIME, _LEFT, _STAY_END = pl.col("time"), pl.col("left"), pl.col("stay_end")
_INDEX_EVENT = pl.col("index_event_time")
_GOLDEN_RATIO = (1 + 5**0.5) / 2
OWN_DAY = pl.when("is_next_day").then(_TIME - INSTANT).otherwise(_TIME)
"""The moment from which a question's offset, steps and spans are counted."""
_NOT_ASKABLE = {
    "dead by then": pl.col("died") <= _TIME,
    "before any record": pl.col("first") > _TIME,
    "already left intensive care": (_TIME > _INDEX_EVENT) & pl.col("in_icu") & (_LEFT <= _TIME),
    "already discharged": (_TIME > _INDEX_EVENT) & _LEFT.is_not_null() & (_STAY_END <= _TIME),
}
_IS_REPEAT = (_TIME.shift(-1) == _TIME) & (pl.col(PATIENT) == pl.col(PATIENT).shift(-1))
"""Two index events may be known at once, or lead to one moment. The later one is asked about."""
_IS_NEXT_DAY = (
    (pl.col("known") - pl.col("earliest") == timedelta(days=1))
    & (pl.col("latest") == pl.col("known"))
    & _LEFT.is_not_null()
)
"""A stay that begins on the date of a discharge is known an instant after that day has ended."""


def at_events(study: Study, index: Finder, follow_up: FollowUp | None, times: PatientTimes) -> Questions:
    """The questions that follow the index events. With `--at admission+24h --every 1d`:

    admitted     discharged       index_event_time  time         first_asked
    03-01 08:00  03-03 10:00  ->  03-01 08:00       03-02 08:00  03-02 08:00
                                  03-01 08:00       03-03 08:00  03-02 08:00
    """
    found = _once_a_visit(index.find(times), times)
    if times.predicting and "discharge" in study.index_milestones:
        found = pl.concat([found, _as_if_discharged(times)], how="diagonal")
    columns = [PATIENT, "left", "in_icu", "stay_end", "visit_id"]
    rows = found.select(columns, time="known", index_event_time="known", is_next_day=_IS_NEXT_DAY)
    asked = Questions(times.with_offset(rows.sort(PATIENT, "time", "left")))
    events = any_of(study.index_events).removeprefix("a ")
    asked = asked.after_losing(f"has no {events}", times.patients.height - asked.patients)
    if study.first:
        asked = asked.requiring(f"not the first {events}", pl.col(PATIENT).is_first_distinct())
    if study.offset:
        asked = asked.with_rows(asked.rows.with_columns(time=study.offset.after(OWN_DAY), is_next_day=False))
    return _repeated(asked, study, times, follow_up)


def on_date(study: Study, follow_up: FollowUp | None, times: PatientTimes) -> Questions:
    assert study.date is not None
    everyone = times.with_offset(times.patients.select(PATIENT, time=pl.lit(study.date, TIME)))
    return _repeated(at_times(everyone.with_columns(time=for_patient(study.date))), study, times, follow_up)


def at_record_ends(times: PatientTimes) -> Questions:
    return at_times(times.with_offset(times.patients.select(PATIENT, time="last")))


def at_times(rows: pl.DataFrame) -> Questions:
    """Questions that follow no event."""
    nothing = pl.lit(None, TIME)
    return Questions(
        rows.with_columns(
            index_event_time=_TIME,
            left=nothing,
            stay_end=nothing,
            in_icu=pl.lit(None, pl.Boolean),
            is_next_day=False,
        )
    )


def askable(asked: Questions, times: PatientTimes) -> Questions:
    """Without the questions of the dead, of those who have left, and those that have nothing to see.

    The others get the `stay_end` of the stay under way, if there is one.
    """
    rows = times.with_death(times.with_patient(_with_stay_end(asked.rows, times), "first"))
    asked = asked.with_rows(rows).without_each(_NOT_ASKABLE).without("same moment as another", _IS_REPEAT)
    return asked.with_rows(without(asked.rows, "first", "died_earliest"))


def _with_stay_end(rows: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
    """An arrival keeps its own stay, even if that is over."""
    if not rows["left"].has_nulls():
        return rows
    under_way = times.with_stay(rows.select(PATIENT, "time"))["stay_end"]
    is_own = _LEFT.is_not_null() | (_STAY_END > _TIME)
    return rows.with_columns(stay_end=pl.when(is_own).then(_STAY_END).otherwise(under_way))


def _once_a_visit(found: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
    """The first code or result that is known in each stay, other visit or, with neither, day."""
    if not found["is_recorded"].any():
        return found
    recorded = found.filter("is_recorded").drop("stay_end").sort(PATIENT, "latest")
    recorded = times.with_visit(recorded, own_stay=pl.col("stay_id"))
    recorded = times.with_stay(recorded, at="latest").sort("known", maintain_order=True)
    visit = pl.coalesce("own_stay", "stay_id", "visit_id", pl.col("day").cast(pl.String))
    firsts = recorded.filter(pl.struct(PATIENT, visit).is_first_distinct()).with_columns(
        stay_end=pl.lit(None, TIME)
    )
    return pl.concat([found.filter(~pl.col("is_recorded")), firsts.select(found.columns)])


def _as_if_discharged(times: PatientTimes) -> pl.DataFrame:
    """A patient who is still in hospital is asked about at their latest row."""
    return times.with_patient(times.asked_stays.filter(_LEFT == NEVER), "last").select(PATIENT, known="last")


def _repeated(asked: Questions, study: Study, times: PatientTimes, follow_up: FollowUp | None) -> Questions:
    """A question at each step of `every`. The first always stays, so that it is counted if it is left out."""
    rows, step = asked.rows.with_columns(first_asked=_TIME), study.span_of("every")
    if step is None:
        return asked.with_rows(rows.sort(PATIENT, "time", maintain_order=True))
    rows = times.with_death(_with_stay_end(rows, times))
    if follow_up is None:  # a prediction: up to the first step that sees the whole record
        rows = times.with_patient(rows, "last").with_columns(
            followed_until=step.after(pl.col("last")) - INSTANT
        )
    else:
        rows = follow_up.added_to(rows, times)
    next_index_time = _TIME.shift(-1).over(PATIENT)
    is_over = pl.min_horizontal("left", "died", next_index_time)
    if not study.spans:
        is_over = pl.min_horizontal(is_over, _STAY_END if times.predicting else _STAY_END.fill_null(_TIME))
    last = pl.min_horizontal(pl.col("followed_until").fill_null(_TIME), is_over - INSTANT)
    # Months differ in length, so one step more than their mean would give is tried.
    steps = ((last - _TIME) / timedelta(days=step.days)).clip(0).cast(pl.Int64) + 2
    rows = rows.select(*asked.rows.columns, "first_asked", last_asked=last, steps=steps)
    if rows["steps"].sum() > MOST_QUESTIONS:
        raise MedarborError(
            f"{option('every', str(step))} would ask over {MOST_QUESTIONS:,} questions.", "Take longer steps."
        )
    rows = rows.with_columns(steps=pl.int_ranges("steps")).explode("steps").drop_nulls("steps")
    rows = rows.with_columns(
        time=pl.max_horizontal(_TIME, step.after(OWN_DAY, pl.col("steps"))),
        is_next_day=pl.col("is_next_day") & (pl.col("steps") == 0),
    )
    rows = rows.filter((pl.col("steps") == 0) | (pl.col("last_asked") >= _TIME))
    return asked.with_rows(rows.drop("steps", "last_asked").sort(PATIENT, "time", maintain_order=True))


@dataclass(frozen=True)
class Schedule:
    """Questions at even steps through each patient's follow-up, and at the first discharge after each step.

    Whether a patient is asked at a moment does not depend on what happens to them after it.
    """

    start: pl.Expr
    stop: pl.Expr
    step: int
    """All three are in microseconds. The first two are of the table that `follow_up_of` gives."""

    @classmethod
    def of(cls, study: Study, survey: Survey, each: int, most: int) -> Self:
        """A step is half the longest span, or more: about `each` a patient, and `most` in all."""
        enrolled_to = pl.col("enrolled_to").cast(TIME) + REST_OF_DAY
        enrolled_to = pl.when(survey.periods_say_who_left, enrolled_to < NEVER).then(enrolled_to)
        if survey.events.calendar == "real":
            # A birth may lie decades before the data begins, and nobody was followed in those years.
            opens = pl.lit(survey.patients["care_known"].min(), TIME)
            closes = pl.min_horizontal(enrolled_to, pl.lit(survey.last_day).cast(TIME) + REST_OF_DAY)
        else:
            opens = pl.col("care_known")
            closes = enrolled_to.fill_null(pl.col("last").dt.offset_by(str(AFTER_A_STAY)))
        followed_from = {"none": "first", "some": "care_known", "all": "enrolled_since"}[survey.enrolled]
        start = pl.max_horizontal("first", followed_from, opens)
        if until := study.followed_to:
            start, closes = pl.max_horizontal("first", opens), pl.lit(until)
        start, stop = start.dt.epoch("us"), pl.min_horizontal(closes, "died").dt.epoch("us")
        followed = survey.patients.select((stop - start).clip(0).cast(pl.Float64).sum()).item()
        half = timedelta(days=study.spans[-1].days / 2) // INSTANT
        return cls(start, stop, max(half, int(followed / min(each * survey.patients.height, most))))

    def ask(self, times: PatientTimes) -> Questions:
        # As good as random, yet the same in every run and under any ids.
        phase = (pl.coalesce("care_known", "first").dt.epoch("s") * _GOLDEN_RATIO) % 1
        first_step = self.start + (phase * self.step).cast(pl.Int64)
        rows = follow_up_of(times).select(PATIENT, start=self.start, stop=self.stop, first_step=first_step)
        steps = rows.select(PATIENT, time=pl.int_ranges("first_step", "stop", self.step)).explode("time")
        ends = times.visits.select(PATIENT, time=pl.coalesce("end", "known").dt.epoch("us")).join(
            rows, on=PATIENT
        )
        ends = ends.filter(_TIME.is_between("start", "stop", closed="left"))
        ends = ends.group_by(PATIENT, turn=(_TIME - pl.col("first_step")) // self.step).agg(_TIME.min())
        moments = pl.concat([steps.drop_nulls(), ends.drop("turn")]).unique().cast({"time": TIME})
        asked = at_times(times.with_offset(moments.sort(PATIENT, "time")))
        return asked.after_losing("followed too briefly", rows.height - asked.patients)
