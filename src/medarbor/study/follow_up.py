"""Up to when each question's patient was followed."""

import logging
from dataclasses import dataclass
from datetime import date
from typing import Self

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.days import INSTANT, end_of_day
from medarbor.study.attrition import Reach
from medarbor.study.definition import Study
from medarbor.study.language import DEATH
from medarbor.study.spans import Span, for_patient, require_real_dates
from medarbor.study.survey import Enrolled, Survey
from medarbor.study.times import LONGEST_STAY, NEVER, PATIENT, PatientTimes, nearest

log = logging.getLogger("medarbor")

AFTER_A_STAY = Span(1, "y")
"""The follow-up where dates are shifted and nothing else is said. It is MIMIC-IV's."""

_FEW_DEATHS = 0.05
_TIME, _STAY_END = pl.col("time"), pl.col("stay_end")


@dataclass(frozen=True)
class FollowUp:
    """A study's follow-up, given what the survey says of the whole data."""

    study: Study
    last_day: date | None
    """The data's end, where its dates are real, and it can end a follow-up."""
    enrolled: Enrolled
    periods_say_who_left: bool

    @classmethod
    def of(cls, study: Study, survey: Survey) -> Self:
        calendar = survey.events.calendar
        if study.follow_up_until:
            require_real_dates(calendar, option("follow_up_until"))
        if calendar == "none" and not study.ends_with_the_stay:
            raise MedarborError(
                "This data does not say what happened when between stays, so nobody can be followed past "
                "one.",
                f"Ask during a stay, without {option('within')} or with {option('competing', 'discharge')}, "
                "or give a label table.",
            )
        matters = not study.ends_with_the_stay or survey.patients["has_open_stay"].any()
        last_day = survey.last_day if calendar == "real" and matters else None
        return cls(study, last_day, survey.enrolled, survey.periods_say_who_left)

    @property
    def _data_end(self) -> pl.Expr:
        return end_of_day(pl.lit(self.last_day)) if self.last_day else pl.col("last")

    def added_to(self, questions: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
        """The questions with `followed_until`, which is null or past for a patient who was not followed then.

        `promised_until` is the same, had the data not ended first.
        """
        study, rows = self.study, times.with_patient(questions, "last")
        stated = for_patient(study.followed_to) if study.followed_to else None
        if study.ends_with_the_stay:
            # A stay is followed to its end, and an open one for as long as the data runs.
            is_open = _STAY_END - pl.max_horizontal(_TIME, self._data_end) > LONGEST_STAY
            followed = promised = pl.when(is_open).then(self._data_end).otherwise(NEVER)
            if stated is not None:
                followed = promised = pl.min_horizontal(followed, stated)
        elif stated is not None:
            followed = promised = stated
        else:
            rows = self._with_periods(rows, times)
            promised = pl.col("period_end")
            followed = pl.min_horizontal(promised, self._data_end) if self.last_day else promised
            followed = pl.when(promised.is_not_null()).then(followed)
        # Who is dead with no date was alive, as far as anyone knows, only up to their last row.
        last_alive = pl.max_horizontal(_TIME, pl.col("last") - INSTANT * (DEATH in study.outcomes))
        lost = pl.col(PATIENT).is_in(times.undated_deaths.implode()) & (last_alive < followed)
        return rows.select(
            *questions.columns,
            followed_until=pl.when(lost).then(last_alive).otherwise(followed),
            promised_until=promised,
        )

    def _with_periods(self, rows: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
        """`period_end`: of the follow-up that the patient's latest stay promises, or else of their enrolment,
        or else of the data.

        Who is not yet enrolled is treated like one who never will be, or their future would decide.
        """
        unstated = self._data_end
        if not self.last_day:
            discharge = pl.when(_STAY_END < NEVER).then(_STAY_END)
            unstated = AFTER_A_STAY.after(pl.max_horizontal(_TIME, discharge))
        rows = nearest(rows, times.periods.select(PATIENT, "since", "until"), "since")
        rows = nearest(
            rows, times.stay_periods.rename({"since": "stay_since", "until": "stay_until"}), "stay_since"
        )
        until = pl.col("until")
        if self.enrolled == "some":  # from the first care, as if the first period had begun then
            firsts = times.periods.group_by(PATIENT).agg(first_until=until.first())
            rows = times.with_patient(rows, "care_known").join(
                firsts, on=PATIENT, how="left", maintain_order="left"
            )
            has_had_care = pl.col("care_known") <= _TIME
            until = until.fill_null(pl.when(has_had_care).then(pl.col("first_until").fill_null(NEVER)))
        elif self.enrolled == "none":
            until = until.fill_null(NEVER)
        is_open = until == NEVER if self.periods_say_who_left else until.is_not_null()
        period_end = pl.coalesce("stay_until", pl.when(is_open).then(unstated).otherwise(until))
        if not self.last_day:
            period_end = pl.when(_STAY_END == NEVER).then(self._data_end).otherwise(period_end)
        return rows.with_columns(period_end=period_end)

    def require_reach(self, reach: Reach) -> None:
        """Refuse a span for which the data follows nobody, unless every answer is there anyway."""
        if self.study.ends_with_the_stay or reach.whole_spans or not reach.censored:
            return
        span = self.study.spans[-1]
        if self.last_day:
            until = option("follow_up_until")
            remedy = f"Or ask earlier, or give {until} DATE if patients were followed for longer."
        elif span.days > AFTER_A_STAY.days:
            remedy = (
                "Where dates are shifted, as in MIMIC, a stay is followed for a fixed time after its end."
            )
        else:
            return
        raise MedarborError(
            f"{option('within', str(span))} is longer than the data: nobody is followed for more than "
            f"{reach.most_days:,} days after a question.",
            f"Shorten the span. {remedy}",
            option="within",
        )


def reach_of(answered: pl.DataFrame) -> Reach:
    promised, horizon = pl.col("promised_until"), pl.col("horizon")
    counts = answered.select(
        whole_spans=(promised >= horizon).sum(),
        censored=((pl.col("event") == 0) & (pl.col("followed_until") < horizon)).sum(),
        most_days=(promised - _TIME).max().dt.total_days().fill_null(0),
    )
    return Reach(*counts.row(0))


def cautions(study: Study, survey: Survey) -> list[str]:
    """What the data's follow-up cannot show. All but what is true of most sources is a warning too."""
    if study.ends_with_the_stay:
        return []
    patients, is_real, found = survey.patients, survey.events.calendar == "real", []
    unlisted = patients["enrolled_to"].is_null() & ~patients["has_stay_periods"]
    end = "to the data's end" if is_real else "for a year after each stay"
    assumed = f"followed {end}, and only what this site records is counted."
    usual = f"The data does not say who left. Everyone is {assumed}"
    if study.follow_up_until is None:
        if not survey.periods_say_who_left:
            cause = "Enrolment ends a fixed time after the last contact, so it does not say who left."
            found.append(f"{cause} Everyone is {assumed}")
        elif unlisted.any() and survey.enrolled == "all":
            found.append("A few patients have no enrolment, and so are never followed.")
        elif unlisted.any():
            some = f"Some patients have no enrolment. They, and those not yet enrolled, are {assumed}"
            found.append(usual if unlisted.all() else some)
    in_stay = patients["died_in_stay"].drop_nulls()
    if DEATH in study.outcomes and (~in_stay).sum() < _FEW_DEATHS * len(in_stay):
        found.append(
            f"{'No' if in_stay.all() else 'Hardly any'} death outside hospital is recorded, so those who "
            "died elsewhere count as alive, and the true risk is higher."
        )
    if (patients["is_dead"] & patients["died"].is_null()).any():
        found.append("Some patients are marked as dead with no date. They are censored at their last record.")
    for caution in found:
        log.log(logging.INFO if caution == usual and is_real else logging.WARNING, caution)
    return found
