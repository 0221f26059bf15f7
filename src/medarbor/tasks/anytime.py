"""What the outcome and onset tasks share: they may ask about a patient at any moment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from medarbor.events.schema import KINDS
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.record import ROW_KINDS
from medarbor.options import QuestionOptions
from medarbor.study.attrition import Counts, Step
from medarbor.study.definition import Study
from medarbor.study.questions import Asking, to_predict
from medarbor.tasks.base import CohortBuilder, Purpose, Task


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
