"""What the tasks that ask for a visit's codes share: each visit is a step, shifted to hide the answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.schema import KINDS, TIME, Kind
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Codes, Flags, Ints, PatientRows, Ragged, offsets_of, spans
from medarbor.features.record import DAY, DISCHARGE, ROW_KINDS, VISIT, to_microseconds
from medarbor.features.visit_sequences import VisitSequences
from medarbor.options import QuestionOptions
from medarbor.study.attrition import Counts, Step
from medarbor.study.definition import CONDITIONS, END, Study
from medarbor.study.questions import UNREAD, Asking, at_visits
from medarbor.study.spans import parse_date, require_real_dates
from medarbor.tasks.base import Asked, CohortBuilder, Purpose, Task
from medarbor.tasks.encoding import batch_of, encode
from medarbor.tasks.schema import Schema


class VisitTask(Task):
    """Asks for the codes of a step's own visit if `history_lag` is 1, and otherwise for the next one's."""

    asks_at_visits = True

    @property
    def label_kind(self) -> Kind:
        return cast(Kind, self.target)

    @property
    def timeline_kinds(self) -> tuple[str, ...]:
        """The codes are in the visits already."""
        return ROW_KINDS[len(KINDS) :] if self.record == "whole" else ()

    def study_for(self, study_options: QuestionOptions, purpose: Purpose) -> Study:
        """Here `at` only cuts the data short, and is no part of the run."""
        return super().study_for(replace(study_options, at=None), purpose).only(*CONDITIONS)

    def cohort_builder(
        self, events: Events, study_options: QuestionOptions, purpose: Purpose
    ) -> CohortBuilder:
        date, until = None if study_options.at == END else study_options.at, None
        if date is not None:
            require_real_dates(events.calendar, option("at"))
            until = to_microseconds(parse_date(date, f"For this task, {option('at')}")) + 1
        study = self.study_for(study_options, purpose)
        conditions = at_visits(study, events, hides_own_codes=self.history_lag > 0) if study.given() else None
        return _AtVisits(self, purpose, conditions, date, until, events.name, events.ledger.patients_left_out)

    def with_visits(self, everyone: Cohort) -> Cohort:
        """The patients who have a visit that this task can read."""
        cohort = _visits_of_codes(everyone) if self.record == "codes" else everyone
        return cohort.where(cohort.lengths > 0)

    def ask_at_every_visit(self, cohort: Cohort) -> Cohort:
        """The index time is the visit's start if that visit holds the answer, and otherwise its end. A start
        that is a bare date lasts to the end of its day."""
        record, times = cohort.record, cohort.times.copy()
        for kind in (VISIT,) if self.history_lag else (VISIT, DISCHARGE):
            rows = record.where((record["kind"] == kind) & (record["visit"] >= 0))
            moved = (rows["known"] == rows["time"] + DAY - 1) | (kind == DISCHARGE)
            times[cohort.visits_of(rows)[moved]] = rows["known"][moved]
        numbers = np.arange(len(times)) - cohort.offsets[cohort.owners]
        return replace(cohort, questions=PatientRows(cohort.offsets, {"time": times, "visit": numbers}))

    def label_counts(self, train: Cohort) -> tuple[Counter[str], int]:
        labelled = train.recode(lambda node: [self.label(node)])
        answers, asked = labelled.codes[self.label_kind], train.visits_of(train.questions)
        if len(asked) < len(train.times):  # the study has conditions
            answers = answers.take(
                asked if self.history_lag else np.setdiff1d(asked, train.offsets[1:] - 1) + 1
            )
        counts = np.bincount(answers.values)
        labels = Counter({labelled.nodes[i]: int(counts[i]) for i in np.flatnonzero(counts)})
        return labels, int(np.count_nonzero(answers.lengths))

    def nothing_to_ask(self, whom: str) -> str:
        return (
            f"None of {whom} has a second visit with {self.label_kind} codes. Check that `time` differs "
            "between a patient's visits; `medarbor inspect` counts them."
        )

    def _labels(self, schema: Schema, cohort: Cohort) -> tuple[Codes, Ints]:
        """Each visit's labels, and how many more codes it has that training never saw."""
        named, size = [self.label(node) for node in cohort.nodes], schema.labels.size
        beyond = {label: size + i for i, label in enumerate(named)}  # numbers for labels that training lacks
        index = beyond | schema.labels.index
        numbers = Ragged(np.array([index[label] for label in named], np.int64), np.arange(len(named) + 1))
        targets = cohort.codes[self.label_kind].recode(numbers)
        labels = targets.where(targets.values < size)
        unseen = np.zeros(len(targets), np.int64) if self.top_codes else targets.lengths - labels.lengths
        return labels, unseen

    def _questions(self, cohort: Cohort, has_codes: Flags, asked: Asked) -> PatientRows:
        """A visit with nothing to predict is not asked for."""
        first, last = _first_and_last(cohort)
        if asked == "latest":
            wanted = last
        elif self.history_lag:
            wanted = has_codes & ~first if asked == "later" else has_codes
        else:
            wanted = np.roll(has_codes, -1) & ~last
        return cohort.questions.where(wanted[cohort.visits_of(cohort.questions)])

    def count_questions(self, schema: Schema, cohort: Cohort) -> int:
        labels, unseen = self._labels(schema, cohort)
        return len(self._questions(cohort, labels.lengths + unseen > 0, "later")["time"])

    def examples(self, schema: Schema, cohort: Cohort, asked: Asked) -> Examples:
        labels, unseen = self._labels(schema, cohort)
        visits, owners = np.arange(len(labels)), cohort.owners
        first, last = _first_and_last(cohort)
        before = np.where(first, -1, visits - 1)
        about = visits if self.history_lag else np.where(last, -1, visits + 1)
        kept = self._questions(cohort, labels.lengths + unseen > 0, asked)
        questions = cohort.visits_of(kept)
        ends = np.flatnonzero(np.diff(owners[questions], append=-1))
        patients = owners[questions[ends]]
        lengths = questions[ends] + 1 - cohort.offsets[patients]
        steps = spans(cohort.offsets[patients], lengths)
        sequences = VisitSequences(
            offsets=offsets_of(lengths),
            codes={
                kind: encode(schema, cohort, kind).take(before[steps] if self.lags(kind) else steps)
                for kind in schema.inputs
            },
            history=labels.take(before[steps] if self.history_lag else steps),
            gaps=np.where(first, 0, (cohort.times - cohort.times[before]) / DAY)[steps].astype(np.float32),
            asked=np.searchsorted(steps, questions),
        )
        answer = np.full_like(questions, -1) if asked == "latest" else about[questions]
        return Examples(
            patients=patients,
            sizes=np.diff(ends, prepend=-1),
            times=cohort.times[questions],
            visits=about[questions],
            answers=labels.take(answer),
            unseen=np.where(answer < 0, 0, unseen[answer]),
            batch=batch_of(schema, cohort, kept, sequences),
            recorded=self._recorded(cohort, answer) if schema.interactions else None,
        )

    def _recorded(self, cohort: Cohort, visits: Ints) -> tuple[Ragged, tuple[str, ...]]:
        codes = cohort.codes[self.label_kind].take(visits)
        used, values = np.unique(codes.values, return_inverse=True)
        return Ragged(values, codes.offsets), tuple(cohort.nodes[i] for i in used)


@dataclass(frozen=True)
class _AtVisits(CohortBuilder):
    task: VisitTask
    purpose: Purpose
    conditions: Asking | None
    date: str | None
    until: int | None
    """The `date` at which the data is cut short, as typed and as the first moment after it."""
    source: str
    unread_patients: int

    def build(self, shard: pl.DataFrame) -> tuple[Cohort, Counts]:
        everyone = Cohort.from_events(shard)
        cohort = self.task.with_visits(everyone if self.until is None else everyone.before(self.until))
        cohort = self.task.ask_at_every_visit(cohort)
        cause = f"no visit by {self.date}" if self.date else "no visit"
        no_visit = Step(cause=cause, questions=0, patients=len(everyone) - len(cohort))
        if self.conditions is None:
            return cohort, Counts(len(cohort.times), 0, all_steps=(no_visit,))
        kept = self.conditions.ask(shard, self._visits_asked(cohort))
        eligible = np.bincount(kept.rows["visit"].to_numpy(), minlength=len(cohort.times)) > 0
        counts = replace(kept.counts, all_steps=(no_visit, *kept.all_steps))
        return replace(cohort, questions=cohort.questions.where(eligible)), counts

    def add_up(self, shards: Sequence[Counts]) -> tuple[Sequence[Step], Sequence[str]]:
        total = self.conditions.add_up(shards) if self.conditions else Counts.add_up(shards)
        if self.date and not total.questions:
            raise MedarborError(f"{self.source} has no visit by {self.date}. Give a later {option('at')}.")
        unread = Step(cause=UNREAD, questions=0, patients=self.unread_patients)
        return replace(total, all_steps=(unread, *total.all_steps)).steps, ()

    def _visits_asked(self, cohort: Cohort) -> pl.DataFrame:
        """Every visit that has an answer, or for a prediction, each patient's last."""
        columns = {
            "patient_id": pl.Series(cohort.patient_ids[cohort.owners], dtype=pl.String),
            "visit_id": pl.Series(cohort.visit_ids, dtype=pl.String),
            "start": pl.Series(cohort.times).cast(TIME),
            "time": pl.Series(cohort.questions["time"]).cast(TIME),
        }
        is_last = pl.col("patient_id").is_last_distinct()
        is_asked = is_last if self.purpose == "predict" else ~is_last | bool(self.task.history_lag)
        return pl.DataFrame(columns).with_row_index("visit").filter(is_asked)


def _first_and_last(cohort: Cohort) -> tuple[Flags, Flags]:
    """Whether each visit is its patient's first, and their last."""
    return np.diff(cohort.owners, prepend=-1) != 0, np.diff(cohort.owners, append=-1) != 0


def _visits_of_codes(cohort: Cohort) -> Cohort:
    """Only the codes, and the visits that have any. As in the papers, a visit's codes are known together."""
    record = cohort.record.of_kinds(KINDS)
    starts = cohort.times[cohort.visits_of(record)]
    record = replace(record, columns=record.columns | {"known": starts})
    return replace(cohort, record=record).without_empty_visits()
