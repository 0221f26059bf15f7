"""What came of each question: the outcome, a competing event, or neither for as long as it was followed."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.study.attrition import Questions
from medarbor.study.definition import Study
from medarbor.study.follow_up import FollowUp, reach_of
from medarbor.study.index_times import OWN_DAY
from medarbor.study.language import DEATH, Milestone
from medarbor.study.occurrences import Finder
from medarbor.study.survey import Survey
from medarbor.study.times import NEVER, PATIENT, PatientTimes, nearest

NO_EVENT, OUTCOME, COMPETING = 0, 1, 2
DAY = timedelta(days=1)

_TIME, _STAY_END, _FOLLOWED = pl.col("time"), pl.col("stay_end"), pl.col("followed_until")
_DISCHARGES = {Milestone("discharge"), Milestone("icu-discharge")}
_ADMISSIONS = {Milestone("admission"), Milestone("readmission")}
_ANY_DIAGNOSIS = Finder(codes=pl.col("kind") == "diagnosis", kinds_without_times=("diagnosis",))


@dataclass(frozen=True)
class Answers:
    """A study's outcome and competing events, checked against the data. Onset has no outcome here."""

    study: Study
    follow_up: FollowUp
    outcome: Finder
    competing: Finder
    lacks_times: bool = False
    """Whether some stay has one of these events with no word of when in the stay."""

    @classmethod
    def of(cls, study: Study, survey: Survey, follow_up: FollowUp) -> Self:
        outcome = Finder.of(study.outcomes, survey, "outcome")
        competing = Finder.of(study.competitors, survey, "competing", required=False)
        needing = [option(name) for name in ("within", "gap", "competing") if getattr(study, name)]
        finders = {"outcome": outcome, "competing": competing} if needing else {}
        untimed = next((name for name, finder in finders.items() if _has_no_time(finder, survey)), None)
        if untimed and (study.asks_during_stays or not study.spans):
            raise MedarborError(
                f"{option(untimed, getattr(study, untimed))} is coded for a whole stay, with no time of its "
                f"own, so {needing[0]} cannot tell whether it came before or after a question in that stay.",
                f"Leave out {' and '.join(needing)} to ask whether the stay has it, or give "
                f"{option('at', 'discharge')}, or define it by results, as in creatinine>=2.",
                option=untimed,
            )
        competing = replace(competing, milestones=(*competing.milestones, DEATH))
        lacks_times = bool(untimed)
        if not study.outcomes and not study.asks_during_stays and survey.has_stays:
            lacks_times = _has_no_time(_ANY_DIAGNOSIS, survey)
        return cls(study, follow_up, outcome, competing, lacks_times)

    def answer(self, asked: Questions, times: PatientTimes) -> Questions:
        """The questions of those who are at risk, with their answers. For death within 30 days:

        time   died   followed_until      label  duration  event
        03-01  03-11  12-31           ->  1      10        1
        03-01         12-31               0      30        0
        03-01         03-21               null   20        0        censored
        """
        study = self.study
        if not study.spans:
            asked = asked.without("not in hospital then", _STAY_END.is_null())
        asked = asked.with_rows(self.follow_up.added_to(asked.rows, times))
        # An index event outside the enrolment is still asked about, and is censored at once.
        was_there = (pl.col("index_event_time") == _TIME) & bool(study.index_events)
        asked = asked.without("not followed at that moment", (_FOLLOWED < _TIME).fill_null(True) & ~was_there)
        asked = asked.with_rows(asked.rows.with_columns(pl.max_horizontal("followed_until", "time")))
        if self.lacks_times:
            asked = asked.requiring("in hospital then, where the outcome has no time", _STAY_END.is_null())
        if study.outcomes:
            asked = self._at_risk(asked, times)
        rows = _with_next(asked.rows, self._ahead(self.outcome, times), "outcome")
        rows = _with_next(rows, self._ahead(self.competing, times), "competing")
        if not study.spans:
            rows = rows.with_columns(
                pl.min_horizontal(name, "stay_end") for name in ("competing", "competing_earliest")
            )
        horizon = study.spans[-1].after(OWN_DAY) if study.spans else pl.lit(NEVER)
        asked = asked.with_rows(_decided(rows.with_columns(horizon=horizon)))
        if gap := study.span_of("gap"):
            is_over = pl.col("at_risk_until") < gap.after(OWN_DAY)
            asked = asked.without("outcome sooner than the gap", is_over & (pl.col("event") == OUTCOME))
            asked = asked.requiring("no longer at risk when the gap ends", ~is_over)
        settled = pl.min_horizontal("stay_end", "followed_until")
        if study.spans:
            settled = study.spans[0].after(OWN_DAY)
        return replace(asked, rows=asked.rows.with_columns(settled=settled), reach=reach_of(asked.rows))

    def _at_risk(self, asked: Questions, times: PatientTimes) -> Questions:
        """Without those who are known to have had the outcome."""
        study, found = self.study, self.outcome.find(times).sort(PATIENT, "known")
        leaves_icu = pl.when("in_icu", Milestone("icu") in study.outcomes).then("left")
        so_far = found.select(
            PATIENT,
            seen="known",
            happened=pl.col("latest").cum_max().over(PATIENT),
            was_recorded=pl.col("is_recorded").cum_max().over(PATIENT),
            in_icu_until=leaves_icu.forward_fill().over(PATIENT),
        )
        columns, happened = asked.rows.columns, pl.col("happened")
        asked = asked.with_rows(nearest(asked.rows, so_far, "seen"))
        asked = asked.without("already in intensive care", pl.col("in_icu_until") > _TIME)
        if washout := study.span_of("washout"):
            is_recent = washout.after(happened) > _TIME
            asked = asked.requiring(f"had the outcome in the last {washout}", ~is_recent.fill_null(False))
        else:
            asked = asked.without("already had the outcome", pl.col("was_recorded"))
        if study.every:
            asked = asked.without("after the outcome", happened > pl.col("first_asked"))
        return asked.with_rows(asked.rows.select(columns))

    def _ahead(self, finder: Finder, times: PatientTimes) -> pl.DataFrame:
        """When some events happened, for a question that looks ahead."""
        rest = set(finder.milestones) - _DISCHARGES - _ADMISSIONS
        found = replace(finder, milestones=tuple(rest)).find(times)
        if not self.study.spans:  # a code with no time counts if the stay has it
            found = found.with_columns(
                pl.coalesce("in_stay_by", name).alias(name) for name in ("earliest", "latest")
            )
        parts = [found]
        # Any stay that begins after the question is a readmission, and who dies is not discharged.
        if _ADMISSIONS.intersection(finder.milestones):
            parts.append(times.stays)
        if discharges := _DISCHARGES.intersection(finder.milestones):
            leaving = times.with_death(Finder(tuple(discharges)).find(times))
            parts.append(leaving.filter(~(pl.col("died_earliest") <= pl.col("latest")).fill_null(False)))
        return pl.concat(part.select(PATIENT, "earliest", "latest") for part in parts)


def _has_no_time(finder: Finder, survey: Survey) -> bool:
    if finder.codes is None:
        return False
    codes = survey.codes.filter(finder.codes, pl.col("kind").is_in(finder.kinds_without_times))
    return bool(codes["billed"].sum())


def one_class(cases: int, questions: int, whose: str = "the") -> str | None:
    """A message unless there are both cases and others, since nothing can be learnt or measured then."""
    if 0 < cases < questions:
        return None
    return (
        f"{'All' if cases else 'None'} of {whose} {questions:,} questions {'have' if cases else 'has'} the "
        "outcome: one class, where a model needs both 0 and 1. Check the outcome and its span, or use more "
        "patients."
    )


def _with_next(questions: pl.DataFrame, occurrences: pl.DataFrame, name: str) -> pl.DataFrame:
    """With the first occurrence after each question: its latest moment as `name`, and its earliest."""
    renamed = occurrences.rename({"latest": name, "earliest": f"{name}_earliest"})
    return nearest(questions, renamed, name, direction="forward")


def _decided(rows: pl.DataFrame) -> pl.DataFrame:
    """An outcome wins a tie with a competing event, and so never competes with itself."""
    end = pl.min_horizontal("horizon", "followed_until")
    is_case = pl.col("outcome_earliest") <= pl.min_horizontal(end, "competing")
    is_ended = (pl.col("competing_earliest") <= end) & (pl.col("competing") < NEVER)
    event = pl.when(is_case).then(OUTCOME).when(is_ended).then(COMPETING).otherwise(NO_EVENT).cast(pl.Int8)
    until = pl.when(is_case).then(_as_days("outcome")).when(is_ended).then(_as_days("competing"))
    rows = rows.with_columns(event=event, at_risk_until=pl.min_horizontal(until, end, "competing"))
    is_complete = (pl.col("event") == COMPETING) | (pl.col("horizon") <= _FOLLOWED)
    return rows.with_columns(
        label=pl.when(pl.col("event") == OUTCOME).then(1).when(is_complete).then(0).cast(pl.Int8),
        duration=(pl.col("at_risk_until") - OWN_DAY) / DAY,
    )


def _as_days(name: str) -> pl.Expr:
    """When an event came. One that is dated only by a later day is a whole number of days away."""
    moment = pl.col(name)
    days = (moment - OWN_DAY).dt.total_days()
    is_later_day = (pl.col(f"{name}_earliest") < moment) & (days > 0)
    return pl.when(is_later_day).then(OWN_DAY + pl.lit(DAY) * days).otherwise(moment)
