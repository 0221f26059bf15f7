"""What every task is."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, PositiveInt

from medarbor.errors import MedarborError, option
from medarbor.events.options import ReadOptions
from medarbor.events.schema import KINDS, Kind
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.study.attrition import Counts, Step
from medarbor.study.definition import Study
from medarbor.targets.base import Target
from medarbor.terminology import roll_up, translate

if TYPE_CHECKING:
    from medarbor.tasks.schema import Schema

Asked = Literal["later", "all", "latest"]
"""Which questions: those that are usually scored (for medication, not a first visit's), all that have an
answer, or those to act on, which have none."""
Purpose = Literal["train", "evaluate", "predict"]


class StudyCohort(NamedTuple):
    """The data's patients with their questions, the attrition, and what the answers cannot show."""

    cohort: Cohort
    left_out: Sequence[Step]
    cautions: Sequence[str] = ()


class CohortBuilder:
    """Asks a task's questions of one shard at a time. It holds no rows, so it can go to any worker."""

    def build(self, shard: pl.DataFrame) -> tuple[Cohort, Counts]:
        raise NotImplementedError

    def add_up(self, shards: Sequence[Counts]) -> tuple[Sequence[Step], Sequence[str]]:
        """The whole data's attrition and cautions. It refuses a study that leaves nothing to work with."""
        raise NotImplementedError

    def over(self, events: Events, finish: Callable[[Cohort], Cohort]) -> StudyCohort:
        """Everyone in one cohort. Each shard's patients pass through `finish` while they are in memory."""
        counts = []

        def cohorts() -> Iterator[Cohort]:
            for cohort, its_counts in events.map(partial(self._finished, finish)):
                counts.append(its_counts)
                yield cohort

        return StudyCohort(Cohort.join(cohorts()), *self.add_up(counts))

    def _finished(self, finish: Callable[[Cohort], Cohort], shard: pl.DataFrame) -> tuple[Cohort, Counts]:
        cohort, counts = self.build(shard)
        return finish(cohort), counts


class Task(BaseModel):
    """A kind of question. Its fields are saved with a run, so they hold no patient's data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    target_type: ClassVar[Target]
    title: ClassVar[str]
    """What is predicted, as in "Predicting next diagnoses"."""
    options: ClassVar[frozenset[str]] = frozenset()
    """Of the options that suit only some tasks, those that suit this one."""
    default_record: ClassVar[Literal["codes", "whole"]] = "codes"
    asks_at_visits: ClassVar[bool] = False
    """Whether each question is about a visit's codes, and not about what follows a moment."""
    learns_from_more: ClassVar[bool] = False
    """Whether training asks other questions than `evaluate` does."""
    has_answers: ClassVar[bool] = True
    """False for pre-training alone."""
    history_lag: ClassVar[int] = 0
    """1 if a step's own labels are its answer, so that its `history` is that of the visit before."""

    target: str
    """The task's name."""
    hide_current_codes: bool = False
    translate: Literal["icd9", "icd10"] | None = None
    rollup: Literal["category", "ccs", "ccsr"] | None = None
    top_codes: PositiveInt | None = None
    record: Literal["codes", "whole"] = "codes"
    drug_level: Literal["class", "ingredient"] = "class"
    study: Study = Study()

    @classmethod
    def build(
        cls, name: str, reading: ReadOptions, cohort_options: CohortOptions, study_options: QuestionOptions
    ) -> Self:
        """The task that some options describe."""
        shared = {key: value for key, value in asdict(cohort_options).items() if key in Task.model_fields}
        record = cls.record_fields(reading.record or cls.default_record)
        task = cls(target=name, drug_level=reading.drug_level or "class", **record, **shared)
        task.check(cohort_options, study_options)
        task = task.model_copy(update={"study": task.study_for(study_options, "train")})
        task.check_study(study_options)
        return task

    @classmethod
    def record_fields(cls, record: str) -> dict[str, Any]:
        """What the option `record` makes of the task."""
        return {"record": record}

    def check(self, *groups: object) -> None:
        """Refuse options that would have no effect on this task."""
        from medarbor.tasks import TASKS

        of_other_tasks = {name for task in TASKS.values() for name in task.options} - self.options
        for name, value in (item for group in groups for item in vars(group).items()):
            is_unset = value is None or (isinstance(value, int | float) and not value)
            if name in of_other_tasks and not is_unset:
                raise MedarborError(f"{option(name)} does not apply to the task {self.target}. Leave it out.")

    def check_study(self, study_options: QuestionOptions) -> None:
        """Refuse a study that lacks what the task needs."""

    @property
    def main_kinds(self) -> tuple[Kind, ...]:
        """The kinds of code that the papers' models read."""
        return KINDS

    @property
    def label_kind(self) -> Kind | None:
        """The kind of code that the labels are, if they are codes."""
        return None

    @property
    def timeline_kinds(self) -> tuple[str, ...]:
        """The kinds of row that a question's timeline holds."""
        raise NotImplementedError

    def lags(self, kind: Kind) -> bool:
        """Whether a step holds this kind's codes from the visit before its own."""
        return False

    def canonical(self, node: str) -> Sequence[str]:
        """The input codes that a recorded code stands for. One without a translation stays as it is."""
        if node.startswith("ATC:"):
            return [node[: len("ATC:A01A")] if self.drug_level == "class" else node]
        return (translate(node, self.translate) if self.translate else None) or [node]

    def label(self, node: str) -> str:
        """The label that an input code counts as. One without a group stays as it is."""
        return (roll_up(node, self.rollup) if self.rollup else None) or node

    def study_for(self, study_options: QuestionOptions, purpose: Purpose) -> Study:
        """The run's study under a call's options. Its conditions choose whom it learns from and is scored on,
        not whom it answers for."""
        if purpose == "predict":
            return self.study.for_prediction(study_options)
        return self.study.for_answers(study_options)

    @property
    def prediction(self) -> str:
        """Such as "death in the same stay", "the onset of diagnoses within 5 years" or "medications"."""
        return self.title

    @property
    def sentence(self) -> str:
        """The whole study in words."""
        return self.study.sentence(self.prediction)

    def as_options(self) -> dict[str, Any]:
        """The options that build this task again, less those that are at their default."""
        options = self.model_dump(exclude_defaults=True, exclude={"target", "study", "record"})
        record = "codes" if options.pop("codes_only", False) else self.record
        options |= {} if record == self.default_record else {"record": record}
        return {"task": self.target, **self.study.given(), **options}

    def cohort_builder(
        self, events: Events, study_options: QuestionOptions, purpose: Purpose
    ) -> CohortBuilder:
        """`study_options.labels`, if given, is the label table as a clean frame."""
        raise NotImplementedError

    def label_counts(self, train: Cohort) -> tuple[Counter[str], int]:
        """In how many of the training answers each label is, and how many answers there are."""
        raise NotImplementedError

    def examples(self, schema: "Schema", cohort: Cohort, asked: Asked) -> Examples:
        """The questions about a cohort in canonical codes, each with only what it may see."""
        raise NotImplementedError

    def count_questions(self, schema: "Schema", cohort: Cohort) -> int:
        """How many of the cohort's questions are usually scored."""
        return len(cohort.questions["time"])

    def nothing_to_ask(self, whom: str) -> str:
        """The message for patients among whom no question has an answer."""
        return f"No question about {whom} has an answer. Give data with longer records."
