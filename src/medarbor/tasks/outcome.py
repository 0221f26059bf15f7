"""Whether one outcome follows a moment, as the study or a label table says."""

import logging
from collections import Counter

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ragged
from medarbor.options import QuestionOptions
from medarbor.study.attrition import Counts
from medarbor.study.definition import Study
from medarbor.study.outcomes import one_class
from medarbor.study.questions import Asking, check_outcome, with_outcome
from medarbor.targets.risk import Risk
from medarbor.targets.times_to_event import Outcomes, follow_up_of, require_follow_up
from medarbor.tasks.anytime import AnytimeTask, examples_at
from medarbor.tasks.base import Asked, Purpose
from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")

LABEL = "OUTCOME:outcome"


class Outcome(AnytimeTask):
    target_type = Risk()
    title = "an outcome"
    options = frozenset(
        {"labels", "outcome", "outcome_name", "competing", "within", "gap", "washout"}
        | {"first", "every", "follow_up_until", "learning_curve"}
    )

    def check_study(self, study_options: QuestionOptions) -> None:
        if study_options.labels is None:
            check_outcome(self.study)

    @property
    def prediction(self) -> str:
        return self.study.prediction

    def labelled_questions(
        self, events: Events, study: Study, labels: pl.DataFrame | None, purpose: Purpose
    ) -> Asking:
        if not self.study.predicts_as(study):
            log.warning(
                f"The run predicts {self.prediction}, but is scored on {study.prediction}. Its risks will "
                "not match."
            )
        return with_outcome(study, events, labels)

    def check_answers(self, counts: Counts) -> None:
        if message := one_class(counts.cases, counts.questions):
            raise MedarborError(message)

    def label_counts(self, train: Cohort) -> tuple[Counter[str], int]:
        follow_up = follow_up_of(train.questions, self.study.spans)
        if not len(follow_up.events):
            raise MedarborError(self.nothing_to_ask("the training patients"))
        require_follow_up(follow_up, self.study.spans)
        cases = follow_up.cases(follow_up.horizon)
        if message := one_class(int(cases.sum()), len(cases), "the training patients'"):
            raise MedarborError(message)
        return Counter({LABEL: int(cases.sum())}), len(cases)

    def nothing_to_ask(self, whom: str) -> str:
        return f"None of {whom} has a label. `medarbor labels` counts who is left out, and why."

    def examples(self, schema: Schema, cohort: Cohort, asked: Asked) -> Examples:
        def answers(ages: Floats) -> Ragged:
            return Outcomes.of(follow_up_of(cohort.questions, schema.spans, ages), schema.spans)

        return examples_at(schema, cohort, None if asked == "latest" else answers)
