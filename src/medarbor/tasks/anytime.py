"""What the outcome and onset tasks share: they may ask about a patient at any moment."""

from dataclasses import replace
from typing import Any, Self

import polars as pl

from medarbor.events.options import ReadOptions
from medarbor.events.schema import KINDS
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.record import ROW_KINDS
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.study.attrition import Questions
from medarbor.study.definition import Study
from medarbor.study.questions import to_predict
from medarbor.tasks.base import Purpose, StudyCohort, Task


class AnytimeTask(Task):
    default_record = "whole"

    codes_only: bool = False
    """With `--record codes`, the whole record still says when things were known, but only codes are seen."""

    @classmethod
    def build(
        cls,
        name: str,
        reading: ReadOptions,
        cohort_options: CohortOptions,
        study_options: QuestionOptions,
        **own: Any,
    ) -> Self:
        codes_only, whole = reading.record == "codes", replace(reading, record="whole")
        return super().build(name, whole, cohort_options, study_options, codes_only=codes_only, **own)

    @property
    def timeline_kinds(self) -> tuple[str, ...]:
        return (*KINDS, "visit", "discharge") if self.codes_only else ROW_KINDS

    def answered(
        self, events: Events, study: Study, labels: pl.DataFrame | None, purpose: Purpose
    ) -> Questions:
        """The questions to learn from or to score, with the columns that `examples` needs to answer them."""
        raise NotImplementedError

    def build_cohort(self, events: Events, study_options: QuestionOptions, purpose: Purpose) -> StudyCohort:
        """Every patient stays, so that the split is the same whichever questions are asked."""
        study = self.study_for(study_options, purpose)
        if purpose == "predict":
            asked = to_predict(study, events, study_options.labels).over(events)
        else:
            asked = self.answered(events, study, study_options.labels, purpose)
        return StudyCohort(self.unasked(events).with_questions(asked.rows), asked.steps, asked.cautions)

    def unasked(self, events: Events) -> Cohort:
        """Everyone, with the rows that the task reads and no question yet."""
        cohort = Cohort.from_shards(events.shards())
        return replace(cohort, record=cohort.record.of_kinds(self.timeline_kinds))
