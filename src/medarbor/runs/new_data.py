"""Data as a trained model sees it: shard by shard, or as one cohort whose rows wait in a store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.options import QuestionOptions
from medarbor.readers import ReadOptions, Source
from medarbor.readers.side_tables.splits import marked_by
from medarbor.runs.own_patients import NO_OVERLAP, Overlap
from medarbor.study.attrition import Step
from medarbor.tasks.base import CohortBuilder
from medarbor.tasks.schema import Schema
from medarbor.training.training_set import SourcePatients

_NOBODY = SourcePatients("", np.zeros(0, object))


@dataclass(frozen=True)
class NewData:
    events: Events
    cohort: Cohort
    """Everyone, in their recorded codes."""
    schema: Schema
    """The model's, with the data's own hierarchy and any interactions given with it."""
    left_out: Sequence[Step]
    """The questions that the task did not ask, by cause."""
    study_options: QuestionOptions
    cautions: Sequence[str] = ()
    """What the answers cannot show, such as outcomes at other sites."""
    overlap: Overlap = NO_OVERLAP
    source_patients: SourcePatients = _NOBODY
    """These two are found only for scoring and fitting."""


def steps_between(everyone: Cohort, kept: Cohort, cause: str) -> list[Step]:
    """The step of the attrition that leaves only some patients, if any of the others had a question."""
    before, after = everyone.questions.lengths, kept.questions.lengths
    patients = int(np.count_nonzero(before) - np.count_nonzero(after))
    return [Step(cause=cause, questions=before.sum() - after.sum(), patients=patients)] if patients else []


@dataclass(frozen=True)
class Shards:
    """Data that has been read and surveyed. Its questions are asked as each shard's turn comes."""

    events: Events
    schema: Schema
    study_options: QuestionOptions
    builder: CohortBuilder
    as_read: Callable[[Cohort], Cohort]
    """What each shard's cohort passes through, such as the conventions of the run's own release."""

    def joined(self, finish: Callable[[Cohort], Cohort] = lambda cohort: cohort) -> NewData:
        as_read = self.as_read
        cohort, left_out, cautions = self.builder.over(self.events, lambda some: finish(as_read(some)))
        return NewData(self.events, cohort, self.schema, left_out, self.study_options, cautions)

    def patient(self, patient_id: str) -> Cohort | None:
        for rows in self.events.map(lambda shard: shard.filter(patient_id=patient_id)):
            if rows.height:
                return self.as_read(self.builder.build(rows)[0])
        return None

    def listed_in(self, table: Source, reading: ReadOptions) -> Self:
        """Only the patients whom a table of splits lists."""
        firsts = self.events.map(lambda shard: Cohort.from_events(shard.unique("patient_id")))
        listed, as_read = frozenset(marked_by(table, Cohort.join(firsts), reading).patient_ids), self.as_read
        return replace(self, as_read=lambda cohort: as_read(cohort.where(cohort.among(listed))))

    def cut(self, patients: int) -> Self:
        """In smaller shards, of at most so many patients."""
        numbered = (
            shard.with_columns(run=shard["patient_id"].rle_id() // patients) for shard in self.events.shards()
        )
        runs = (run for shard in numbered for run in shard.partition_by("run", include_key=False))
        return replace(self, events=self.events.with_shards(runs))


@contextmanager
def one_thread_a_job() -> Iterator[None]:
    """While models score side by side. The number of jobs then changes no score."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
