"""Conditions on who is asked. Each looks only at what is known at the index time, so none can leak."""

from dataclasses import dataclass
from datetime import time
from typing import Self

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.days import minutes
from medarbor.events.schema import IS_FACT
from medarbor.study.attrition import Questions
from medarbor.study.definition import OLDEST, Study
from medarbor.study.language import parse_events
from medarbor.study.occurrences import Finder
from medarbor.study.spans import Span, for_patient, parse_date, require_real_dates
from medarbor.study.survey import Survey
from medarbor.study.times import PATIENT, PatientTimes, nearest

_TIME = pl.col("time")


@dataclass(frozen=True)
class Eligibility:
    """A study's conditions, checked against the data."""

    study: Study
    having: dict[str, Finder]
    lacking: dict[str, Finder]

    @classmethod
    def of(cls, study: Study, survey: Survey) -> Self:
        events, by_age = survey.events, study.limits_age
        if events.record != "whole" and (study.visit_kind or by_age):
            limit = option("visit_kind") if study.visit_kind else "A limit on age"
            raise MedarborError(
                f"{limit} needs more than the codes.", f"Train with {option('record', 'whole')}."
            )
        if by_age and not (survey.has("birth") or survey.has("observation", "age")):
            raise MedarborError(
                f"{option('min_age')} and {option('max_age')} need a birth or an age. The data has none."
            )
        if study.visit_kind and not events.visits_are_typed and study.kinds_asked_at != ("inpatient",):
            raise MedarborError(
                f"{option('visit_kind')}: the data does not say of which kind its visits are.",
                "Leave it out.",
            )
        for name in ("asked_from", "asked_until"):
            if getattr(study, name):
                require_real_dates(events.calendar, option(name))

        def finders(name: str, entries: tuple[str, ...]) -> dict[str, Finder]:
            return {
                each: Finder.of(parse_events(each, name), survey, name, required=False) for each in entries
            }

        return cls(study, finders("having", study.having), finders("lacking", study.lacking))

    def select(self, asked: Questions, times: PatientTimes, seen: pl.Expr = _TIME) -> Questions:
        """The questions that meet every condition, with one step for each.

        An event counts as had if it is known by `seen`. That is earlier than the index time for a question
        about a visit's own codes, which must not decide whether it is asked.
        """
        study, columns = self.study, asked.rows.columns
        if study.asked_from:
            first = for_patient(parse_date(study.asked_from, "", bare=time.min), bare=time.min)
            asked = asked.requiring(f"before {study.asked_from}", first <= _TIME)
        if study.asked_until:
            last = for_patient(parse_date(study.asked_until, ""))
            asked = asked.requiring(f"after {study.asked_until}", last >= _TIME)
        if study.visit_kind and not study.kinds_asked_at:
            asked = asked.with_rows(_with_visit_kind(asked.rows, times))
            cause = f"not at an {' or '.join(study.visit_kind)} visit"
            asked = asked.requiring(cause, pl.col("visit_kind").is_in(study.visit_kind))
        if study.limits_age:
            asked = _by_age(asked, times, study.min_age, study.max_age)
        if history := study.span_of("min_history"):
            asked = _by_history(asked, times, history)
        has_had = (pl.col("had") <= seen).fill_null(False)
        for entry, finder in self.having.items():
            asked = _with_first(asked, finder.find(times)).requiring(f"has not had {entry}", has_had)
        for entry, finder in self.lacking.items():
            asked = _with_first(asked, finder.find(times)).requiring(f"has had {entry}", ~has_had)
        return asked.with_rows(asked.rows[columns])


def _with_first(asked: Questions, occurrences: pl.DataFrame) -> Questions:
    firsts = occurrences.group_by(PATIENT).agg(had=pl.min("known"))
    return asked.with_rows(
        asked.rows.drop("had", strict=False).join(firsts, on=PATIENT, how="left", maintain_order="left")
    )


def _by_age(asked: Questions, times: PatientTimes, youngest: float | None, oldest: float | None) -> Questions:
    age = pl.col("age")
    asked = asked.with_rows(_with_age(asked.rows, times)).without("age unknown", age.is_null())
    limits = [f"under {youngest:g}"] if youngest is not None else []
    limits += [f"over {oldest:g}"] if oldest is not None else []
    oldest = OLDEST if oldest is None else oldest
    # Someone is 65 until their 66th birthday.
    is_young_enough = age < oldest + 1 if oldest % 1 == 0 else age <= oldest
    return asked.requiring(f"aged {' or '.join(limits)}", (age >= (youngest or 0)) & is_young_enough)


def _with_age(questions: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
    """The questions with `age` in years: from the birth, or else from the latest age known by then."""
    births = times.rows.filter(kind="birth").select(PATIENT, born="time")
    ages = times.rows.filter(IS_FACT, pl.col("value").is_not_null(), code="age")
    ages = ages.select(PATIENT, age_known="known", age_taken="time", age_then="value")
    rows = nearest(questions, ages, "age_known").join(births, on=PATIENT, how="left", maintain_order="left")
    now, born = _TIME + minutes("utc_offset"), pl.col("born")

    def years_since(moment: pl.Expr) -> pl.Expr:
        return (_TIME - moment).dt.total_seconds() / (365.25 * 86400)

    def day_of_year(moment: pl.Expr) -> pl.Expr:
        return moment.dt.month().cast(pl.Int32) * 100 + moment.dt.day()

    birthdays = now.dt.year() - born.dt.year() - (day_of_year(now) < day_of_year(born))
    by_birth = years_since(born).clip(birthdays, birthdays + 0.9999)
    by_age = pl.col("age_then") + years_since(pl.col("age_taken"))
    return rows.select(*questions.columns, age=pl.coalesce(by_birth, by_age))


def _by_history(asked: Questions, times: PatientTimes, history: Span) -> Questions:
    """History is unbroken enrolment for a patient who has had any, or else runs from the first care."""
    rows = nearest(times.with_patient(asked.rows, "care_known", "care_time"), times.periods, "since")
    began = (
        pl.when(pl.col("since").is_not_null())
        .then(pl.when(pl.col("until") >= _TIME).then("since"))
        .when(pl.col("care_known") <= _TIME)
        .then("care_time")
    )
    return asked.with_rows(rows).requiring(f"under {history} of history", history.after(began) <= _TIME)


def _with_visit_kind(questions: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
    """The kind of the question's own visit, or else of the latest visit known by then."""
    latest = times.visits.select(PATIENT, latest_kind="code", visit_known="known")
    rows = nearest(questions, latest, "visit_known")
    if "visit_id" not in rows.columns:
        return rows.rename({"latest_kind": "visit_kind"})
    rows = times.with_visit(rows, own_kind=pl.col("code"))
    return rows.with_columns(visit_kind=pl.coalesce("own_kind", "latest_kind"))
