"""What the outcome and onset tasks share: they may ask at any moment, and see what was known by then."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from medarbor.events.schema import KINDS, Kind
from medarbor.events.table import Events
from medarbor.features.batch import Batch
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Codes, Floats, Ints, Ragged, offsets_of, spans
from medarbor.features.record import DAY, ROW_KINDS
from medarbor.features.visit_sequences import VisitSequences
from medarbor.options import QuestionOptions
from medarbor.study.attrition import Counts, Step
from medarbor.study.definition import Study
from medarbor.study.questions import Asking, to_predict
from medarbor.tasks.base import CohortBuilder, Purpose, Task
from medarbor.tasks.encoding import batch_of, numbers_of
from medarbor.tasks.schema import Schema


class AnytimeTask(Task):
    default_record = "whole"

    codes_only: bool = False
    """With `--record codes`, the whole record still says when things were known, but only codes are seen."""

    @classmethod
    def record_fields(cls, record: str) -> dict[str, Any]:
        return {"record": "whole", "codes_only": record == "codes"}

    @property
    def timeline_kinds(self) -> tuple[str, ...]:
        return (*KINDS, "visit", "discharge") if self.codes_only else ROW_KINDS

    def labelled_questions(
        self, events: Events, study: Study, labels: pl.DataFrame | None, purpose: Purpose
    ) -> Asking:
        """The questions to learn from or to score, with the columns that `examples` needs to answer them."""
        raise NotImplementedError

    def check_answers(self, counts: Counts) -> None:
        """Refuse the whole data's answers, if nothing could be learnt from them or scored on them."""

    def cohort_builder(
        self, events: Events, study_options: QuestionOptions, purpose: Purpose
    ) -> CohortBuilder:
        study, labels = self.study_for(study_options, purpose), study_options.labels
        if purpose == "predict":
            return _AtMoments(self, to_predict(study, events, labels))
        return _AtMoments(self, self.labelled_questions(events, study, labels, purpose))

    def cohort_without_questions(self, shard: pl.DataFrame) -> Cohort:
        """A shard's patients, with the rows that the task reads and no question yet."""
        cohort = Cohort.from_events(shard)
        return replace(cohort, record=cohort.record.of_kinds(self.timeline_kinds))


@dataclass(frozen=True)
class _AtMoments(CohortBuilder):
    """Every patient stays, so that the split is the same whichever questions are asked."""

    task: AnytimeTask
    asking: Asking

    def build(self, shard: pl.DataFrame) -> tuple[Cohort, Counts]:
        asked = self.asking.ask(shard)
        return self.task.cohort_without_questions(shard).with_questions(asked.rows), asked.counts

    def add_up(self, shards: Sequence[Counts]) -> tuple[Sequence[Step], Sequence[str]]:
        total = self.asking.add_up(shards)
        if not self.asking.predicting:
            self.task.check_answers(total)
        return total.steps, total.cautions


@dataclass(frozen=True)
class GivenQuestions(CohortBuilder):
    """For questions that no study chooses."""

    task: AnytimeTask
    ask: Callable[[Cohort], Cohort]

    def build(self, shard: pl.DataFrame) -> tuple[Cohort, Counts]:
        return self.ask(self.task.cohort_without_questions(shard)), Counts(0, 0)

    def add_up(self, shards: Sequence[Counts]) -> tuple[Sequence[Step], Sequence[str]]:
        return (), ()


def examples_at(
    schema: Schema, cohort: Cohort, answers: Callable[[Floats], Ragged] | None = None
) -> Examples:
    """The cohort's `questions`. `answers`, if they have any, gives a row for each from the ages then."""
    record, questions = cohort.record, cohort.questions
    numbers = {
        kind: numbers_of(schema, known, record.nodes, record.nodes_of([kind]))
        for kind, known in schema.inputs.items()
    }
    patients, times = np.flatnonzero(questions.lengths), questions["time"]
    batch = batch_of(schema, cohort, questions, partial(_visits_as_known, cohort, numbers))
    unanswered = Ragged(np.zeros(0, np.int64), np.zeros(len(times) + 1, np.int64))
    return Examples(
        patients=patients,
        sizes=questions.lengths[patients],
        times=times,
        visits=np.full(len(times), -1),
        answers=answers(batch.age) if answers else unanswered,
        unseen=np.zeros(len(times), np.int64),
        batch=batch,
    )


def _visits_as_known(cohort: Cohort, numbers: dict[Kind, Ints], batch: Batch) -> VisitSequences:
    """A step for each visit of which a question knows anything, or one empty step if there is none."""
    patients, owners = np.unique(batch.patients, return_inverse=True)
    record = batch.record.take(patients)
    record = record.where(record["visit"] >= 0)
    counts = record.known_by(owners, batch.times)
    seen = Ragged(spans(record.offsets[owners], counts), offsets_of(counts))
    rows, without_visit = seen.values, np.flatnonzero(seen.lengths == 0)
    width = int(record["visit"][rows].max(initial=0)) + 1
    keys = np.append(seen.rows * width + record["visit"][rows], without_visit * width)
    steps, step_of_row = np.unique(keys, return_inverse=True)
    questions, visits = np.divmod(steps, width)
    offsets = offsets_of(np.bincount(questions, minlength=len(batch)))
    starts = np.zeros(len(steps), np.int64)
    real = np.flatnonzero(seen.lengths[questions])
    starts[real] = cohort.times[cohort.offsets[batch.places[questions[real]]] + visits[real]]
    gaps = (np.diff(starts, prepend=0) / DAY).astype(np.float32)
    gaps[offsets[:-1]] = 0

    def codes(kind: Kind) -> Codes:
        values = numbers[kind][record["node"][rows]]
        own = np.flatnonzero((record["kind"][rows] == KINDS.index(kind)) & (values >= 0))
        return Codes.collect(step_of_row[own], values[own], record["position"][rows[own]], len(steps))

    no_history = Codes(np.zeros(0, np.int64), np.zeros(len(steps) + 1, np.int64), np.zeros(0, np.uint8))
    return VisitSequences(offsets, {kind: codes(kind) for kind in numbers}, no_history, gaps, offsets[1:] - 1)
