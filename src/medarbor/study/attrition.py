"""A table of questions with its attrition: who was left out, at which step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict


class Step(BaseModel):
    """One cause for leaving questions out. `patients` counts those who thereby lose their last question."""

    model_config = ConfigDict(frozen=True)

    cause: str
    questions: int
    patients: int


class Reach(NamedTuple):
    """How far the data follows some questions."""

    whole_spans: int = 0
    """The questions for whose whole span the data promises to follow the patient."""
    censored: int = 0
    most_days: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Attrition:
    """Who was left out. A question has only one cause."""

    all_steps: tuple[Step, ...] = ()
    """Also those that left nobody out, so that every shard has the same ones."""
    conditions: frozenset[str] = frozenset()
    """The causes that the user asked for."""
    cautions: tuple[str, ...] = ()
    """What a reader of the results has to know about the answers. They hold no count of patients."""
    reach: Reach = field(default_factory=Reach)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The attrition: the user's conditions, and the other steps that left somebody out."""
        return tuple(
            step
            for step in self.all_steps
            if step.questions or step.patients or step.cause in self.conditions
        )

    def causes(self) -> str:
        """The causes and their counts, for a message."""
        return "; ".join(
            f"{step.cause}: {step.questions or step.patients:,}"
            for step in self.all_steps
            if step.questions or step.patients
        )


@dataclass(frozen=True, eq=False)
class Counts(Attrition):
    """What is kept of a shard's questions once their rows have been used."""

    questions: int
    cases: int

    @classmethod
    def add_up(cls, shards: Sequence[Self]) -> Self:
        steps = tuple(
            Step(
                cause=same[0].cause,
                questions=sum(step.questions for step in same),
                patients=sum(step.patients for step in same),
            )
            for same in zip(*(shard.all_steps for shard in shards), strict=True)
        )
        whole_spans, censored, days = zip(*(shard.reach for shard in shards), strict=True)
        return cls(
            questions=sum(shard.questions for shard in shards),
            cases=sum(shard.cases for shard in shards),
            all_steps=steps,
            conditions=shards[0].conditions,
            reach=Reach(sum(whole_spans), sum(censored), max(days)),
        )


@dataclass(frozen=True, eq=False)
class Questions(Attrition):
    """`rows` has `patient_id` and the index `time`, and is sorted by them."""

    rows: pl.DataFrame

    @property
    def counts(self) -> Counts:
        cases = int(self.rows["label"].sum()) if "label" in self.rows.columns else 0
        return Counts(
            self.rows.height, cases, all_steps=self.all_steps, conditions=self.conditions, reach=self.reach
        )

    @property
    def patients(self) -> int:
        return self.rows["patient_id"].n_unique()

    def with_rows(self, rows: pl.DataFrame) -> Self:
        """The same questions with other columns."""
        return replace(self, rows=rows)

    def without(self, cause: str, which: pl.Expr) -> Self:
        """Leave out the questions for which `which` is true, and not those for which it is null."""
        return self.without_each({cause: which})

    def without_each(self, causes: Mapping[str, pl.Expr]) -> Self:
        """As `without`, for several causes in turn. None may depend on which other questions there are."""
        marks = self.rows.with_columns(**causes)[["patient_id", *causes]]
        is_kept, steps = np.ones(marks.height, bool), []
        for cause in causes:
            questions = patients = 0
            if marks[cause].any():
                before, is_kept = is_kept, is_kept & ~marks[cause].fill_null(False).to_numpy()
                questions = int(before.sum() - is_kept.sum())
                had, have = (marks["patient_id"].filter(each).n_unique() for each in (before, is_kept))
                patients = had - have
            steps.append(Step(cause=cause, questions=questions, patients=patients))
        rows = self.rows if is_kept.all() else self.rows.filter(is_kept)
        return replace(self, rows=rows, all_steps=(*self.all_steps, *steps))

    def requiring(self, cause: str, condition: pl.Expr) -> Self:
        """Keep the questions that meet one of the user's conditions."""
        kept = self.without(cause, ~condition.fill_null(False))
        return replace(kept, conditions=self.conditions | {cause})

    def after_losing(self, cause: str, patients: int) -> Self:
        """With a first step for patients who never had a question."""
        return replace(self, all_steps=(Step(cause=cause, questions=0, patients=patients), *self.all_steps))
