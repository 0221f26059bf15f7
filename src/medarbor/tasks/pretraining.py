"""No question at all: every record, for an encoder to learn from."""

from collections import Counter
from dataclasses import replace

import numpy as np

from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import PatientRows, offsets_of
from medarbor.options import QuestionOptions
from medarbor.targets.base import Target
from medarbor.tasks.anytime import AnytimeTask, GivenQuestions, examples_at
from medarbor.tasks.base import Asked, CohortBuilder, Purpose
from medarbor.tasks.schema import Schema

PRETRAINING = "pretraining"


class NoAnswer(Target):
    name = "none"
    baselines = ()


class Pretraining(AnytimeTask):
    """Its run holds an encoder, which gives vectors and can start a later run. It predicts nothing."""

    target_type = NoAnswer()
    title = "nothing"
    options = frozenset({"labels", "first", "every"})
    has_answers = False

    def cohort_builder(
        self, events: Events, study_options: QuestionOptions, purpose: Purpose
    ) -> CohortBuilder:
        if purpose == "predict":
            return super().cohort_builder(events, study_options, purpose)
        return GivenQuestions(self, at_record_ends)

    def label_counts(self, train: Cohort) -> tuple[Counter[str], int]:
        return Counter(), 0

    def examples(self, schema: Schema, cohort: Cohort, asked: Asked) -> Examples:
        return examples_at(schema, cohort)


def at_record_ends(cohort: Cohort) -> Cohort:
    """With one question for each patient who has any row, which sees them all."""
    has_rows, pieces = cohort.record.lengths > 0, cohort.record.pieces()
    times = np.concatenate([piece["known"][piece.offsets[1:][piece.lengths > 0] - 1] for piece in pieces])
    return replace(cohort, questions=PatientRows(offsets_of(has_rows.astype(np.int64)), {"time": times}))
