"""From a study and the event table to the table of questions, one shard at a time."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.days import INSTANT
from medarbor.events.schema import IS_CODE, VISIT_KEY
from medarbor.events.table import Events
from medarbor.study import index_times, label_tables
from medarbor.study.attrition import Counts, Questions, Step
from medarbor.study.conditions import Eligibility
from medarbor.study.definition import END, Study
from medarbor.study.follow_up import FollowUp, cautions
from medarbor.study.language import Milestone
from medarbor.study.occurrences import Finder, NoSuchEventError
from medarbor.study.outcomes import COMPETING, Answers
from medarbor.study.spans import require_real_dates
from medarbor.study.survey import Survey
from medarbor.study.times import PATIENT, PatientTimes

log = logging.getLogger("medarbor")

ASKED = (PATIENT, "time", "index_event_time")
ANSWERED = (*ASKED, "label", "duration", "event", "settled")
"""`settled` is when the answer for the shortest span is certain to be known, whatever it is."""
UNREAD = "no usable row"
"""The first step of every attrition, which thereby starts from everyone in the source."""

Start = Callable[[PatientTimes], Questions]
Stage = Callable[[Questions, PatientTimes], Questions]


@dataclass(frozen=True, eq=False)
class Asking:
    """A study that has been checked against the whole data, and can now be put to any one shard, anywhere."""

    start: Start | None
    """The first questions of a shard. A task of codes brings its own."""
    stages: tuple[Stage, ...]
    """Each leaves questions out, or adds columns."""
    columns: tuple[str, ...] = ASKED
    visit_kinds: tuple[str, ...] = ()
    predicting: bool = False
    lost: tuple[Step, ...] = ()
    """Those who are in no shard."""
    table_rows: int = 0
    follow_up: FollowUp | None = None
    cautions: tuple[str, ...] = ()
    nodes: Sequence[str] = ()
    """For onset, the data's distinct codes."""

    def ask(self, shard: pl.DataFrame, visits: pl.DataFrame | None = None) -> Questions:
        """One shard's questions. A task of codes gives the shard's `visits`, and gets some of them back."""
        times = PatientTimes(shard, self.visit_kinds, self.predicting)
        if visits is None:
            assert self.start is not None
            asked, columns = self.start(times), list(self.columns)
        else:
            asked, columns = _at_visits(visits, times), visits.columns
        for stage in self.stages:
            asked = stage(asked, times)
        return asked.with_rows(asked.rows[columns])

    def add_up(self, shards: Iterable[Counts]) -> Counts:
        """The whole data's counts. It says what was left out, and refuses a study that leaves nothing."""
        total = Counts.add_up(list(shards))
        if not total.questions:
            remedy = _other_moment() if self.predicting else "Check the moment and the conditions."
            raise MedarborError(f"No question is left to ask ({total.causes()}).", remedy, option="at")
        if self.follow_up:
            self.follow_up.require_reach(total.reach)
        total = replace(total, all_steps=(*self.lost, *total.all_steps), cautions=self.cautions)
        lost = [step for step in total.steps if step.questions and step.cause not in total.conditions]
        if self.table_rows and lost:
            causes = "; ".join(f"{step.cause}: {step.questions:,}" for step in lost)
            rows = sum(step.questions for step in lost)
            log.warning(f"Left out {rows:,} of the label table's {self.table_rows:,} rows ({causes}).")
        elif self.predicting and not self.table_rows and total.causes():
            log.warning(f"Some questions are not asked ({total.causes()}).")
        return total

    def over(self, events: Events) -> Questions:
        """The questions of every shard, in one table."""
        shards = list(events.map(self.ask))
        total = self.add_up(shard.counts for shard in shards)
        rows = pl.concat(shard.rows for shard in shards).sort(PATIENT, maintain_order=True)
        return Questions(
            rows, all_steps=total.all_steps, conditions=total.conditions, cautions=total.cautions
        )


def to_predict(study: Study, events: Events, table: pl.DataFrame | None = None) -> Asking:
    """The questions that get a risk: a label table's, or the study's. Nobody is left out for their future."""
    survey = Survey.of(events, study.kinds_asked_at, codes=study.names_codes)
    if table is not None:
        asking = _from_table(study, survey, table.select(PATIENT, "time", "timed"))
    else:
        asking = _eligible(study, survey, _start(study, survey, None))
    return replace(asking, predicting=True)


def with_outcome(study: Study, events: Events, table: pl.DataFrame | None = None) -> Asking:
    """The questions with their answers, which a label table gives or else the study's outcome."""
    if table is None:
        check_outcome(study)
    survey = Survey.of(events, study.kinds_asked_at, codes=study.names_codes, answers=table is None)
    if table is None:
        return replace(_answered(study, survey), columns=ANSWERED)
    asking = _from_table(study, survey, label_tables.check_answers(table, study))
    answers: Stage = partial(label_tables.with_answers, study)
    return replace(asking, stages=(answers, *asking.stages), columns=ANSWERED)


def for_onset(study: Study, events: Events, each: int, most: int) -> Asking:
    """The questions with the `horizon` of their span, how long each was `followed_until`, and whether a
    competing `event` ended that.

    Without `at`, they are spread over the follow-up: about `each` a patient, and `most` in all.
    """
    survey = Survey.of(events, study.kinds_asked_at, codes=True, answers=True)
    asking = _answered(study, survey, (each, most))
    columns = (*ASKED, "duration", "event", "followed_until", "horizon")
    return replace(asking, stages=(*asking.stages, _followed_at_all), columns=columns, nodes=survey.nodes)


def at_visits(study: Study, events: Events, *, hides_own_codes: bool) -> Asking:
    """Those of a task of codes' questions that meet the conditions. Each has its `visit_id` and `start`."""
    eligibility = Eligibility.of(study, Survey.of(events, codes=study.names_codes))
    seen = pl.col("start") - INSTANT if hides_own_codes else pl.max_horizontal("time", "coded")
    return Asking(None, (partial(eligibility.select, seen=seen),))


def check_outcome(study: Study) -> None:
    """Refuse a definition that no data could answer."""
    if not study.outcome or not study.at:
        raise MedarborError(
            f"A study needs {option('outcome')} and {option('at')}, or else {option('labels')} FILE.",
            f"For example: {option('outcome', 'death')} {option('at', 'admission+24h')}.",
        )
    in_a_stay = study.index_events and "discharge" not in study.index_milestones
    ends_the_stay = set(study.outcomes) <= {Milestone("admission"), Milestone("readmission")}
    if not study.spans and (not in_a_stay or ends_the_stay):
        raise MedarborError(
            f"Without {option('within')}, the outcome must come in the same stay, which {study.outcome} "
            f"after {option('at', study.at)} cannot.",
            f"Give a span, such as {option('within', '30d')}.",
            option="within",
        )


def _start(
    study: Study, survey: Survey, follow_up: FollowUp | None, spread: tuple[int, int] | None = None
) -> Start:
    """When each patient is asked. A prediction has no `follow_up`."""
    if study.first and not study.index_events:
        raise MedarborError(
            f"{option('first')} needs an index event.", f"Give one, as in {option('at', 'admission')}."
        )
    if study.every and not (study.index_events or study.date):
        raise MedarborError(
            f"{option('every')} needs a start.", f"Give one, as in {option('at', 'admission')}."
        )
    if study.at == END and follow_up:
        raise MedarborError(
            f"{option('at', END)} picks its moment by the end of the record, which gives the future away.",
            "It is only for predicting. Give an event or a date.",
        )
    if study.date:
        require_real_dates(survey.events.calendar, option("at", study.at))
        return partial(index_times.on_date, study, follow_up)
    if not study.index_events:
        return index_times.Schedule.of(study, survey, *spread).ask if spread else index_times.at_record_ends
    try:
        return partial(index_times.at_events, study, Finder.of(study.index_events, survey, "at"), follow_up)
    except NoSuchEventError as error:
        if follow_up:
            raise
        cause = f"A risk is given {study.moments}, but {error.reason}"
        raise MedarborError(cause, _other_moment(), option="at") from None


def _other_moment() -> str:
    return f"Give another moment: {option('at', END)} asks at the end of each record."


def _eligible(study: Study, survey: Survey, start: Start) -> Asking:
    """The index times at which a patient can be asked, and meets the conditions."""
    unread = Step(cause=UNREAD, questions=0, patients=survey.events.ledger.patients_left_out)
    stages = (index_times.askable, Eligibility.of(study, survey).select)
    return Asking(start, stages, visit_kinds=survey.visit_kinds, lost=(unread,))


def _answered(study: Study, survey: Survey, spread: tuple[int, int] | None = None) -> Asking:
    follow_up = FollowUp.of(study, survey)
    asking = _eligible(study, survey, _start(study, survey, follow_up, spread))
    stages = (*asking.stages, Answers.of(study, survey, follow_up).answer)
    said = cautions(study, survey)
    if gap := study.span_of("gap"):
        said.append(f"Each risk is among those who were still at risk {gap.words} after the question.")
    return replace(asking, stages=stages, follow_up=follow_up, cautions=tuple(said))


def _from_table(study: Study, survey: Survey, table: pl.DataFrame) -> Asking:
    table = label_tables.check_table(table, survey)
    asking = _eligible(study, survey, partial(label_tables.from_table, table))
    strangers = table.filter(~pl.col(PATIENT).is_in(survey.events.patient_ids.implode()))[PATIENT]
    step = Step(cause="patient not in the data", questions=len(strangers), patients=strangers.n_unique())
    stages = (label_tables.without_repeats, *asking.stages)
    return replace(asking, stages=stages, lost=(step, *asking.lost), table_rows=table.height)


def _at_visits(visits: pl.DataFrame, times: PatientTimes) -> Questions:
    coded = times.rows.filter(IS_CODE).group_by(VISIT_KEY).agg(coded=pl.max("known"))
    rows = visits.join(coded, on=VISIT_KEY, how="left")
    return Questions(times.with_offset(rows.sort(PATIENT, "time")))


def _followed_at_all(asked: Questions, _: PatientTimes) -> Questions:
    """The dead are followed for the whole span: a last diagnosis may become known only after the death."""
    followed = pl.when(pl.col("event") == COMPETING).then("horizon").otherwise("followed_until")
    asked = asked.with_rows(asked.rows.with_columns(followed_until=followed))
    return asked.without("not followed for any of the span", pl.col("followed_until") <= pl.col("time"))
