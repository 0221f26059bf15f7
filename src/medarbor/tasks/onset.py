"""For each diagnosis that a patient has not had, whether it is first recorded within a span."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.options import ReadOptions
from medarbor.events.schema import Kind
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ragged, offsets_of, spans
from medarbor.features.record import DAY, Record
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.study.definition import Study
from medarbor.study.questions import Asking, for_onset
from medarbor.targets.onset import FirstDiagnoses, Onsets
from medarbor.targets.times_to_event import follow_up_of, require_follow_up
from medarbor.tasks.anytime import AnytimeTask
from medarbor.tasks.base import Asked, Purpose
from medarbor.tasks.moments import examples_at

if TYPE_CHECKING:
    from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")

_STEPS: dict[Purpose, tuple[int, int]] = {"train": (14, 250_000), "evaluate": (2, 50_000)}
"""About how many steps of the schedule each patient gets, and all patients at most."""


class Onset(AnytimeTask):
    target_type = FirstDiagnoses()
    title = "the onset of diagnoses"
    learns_from_more = True
    options = frozenset({"within", "first", "every", "follow_up_until", "rollup", "top", "new_only"})

    @classmethod
    def build(
        cls,
        name: str,
        reading: ReadOptions,
        cohort_options: CohortOptions,
        study_options: QuestionOptions,
        **own: Any,
    ) -> Self:
        if study_options.within is None:
            raise MedarborError(
                "The task onset needs a span to look ahead.", f"Give one: {option('within', '5y')}."
            )
        return super().build(name, reading, cohort_options, study_options, **own)

    @property
    def label_kind(self) -> Kind:
        return "diagnosis"

    @property
    def prediction(self) -> str:
        return f"{self.title} {self.study.horizon}"

    def answered(self, events: Events, study: Study, labels: pl.DataFrame | None, purpose: Purpose) -> Asking:
        """Each question has the `horizon` of its span, and how long its patient was `followed_until`."""
        asking = for_onset(study, events, *_STEPS[purpose])
        self._warn_of_two_versions(asking.nodes)
        return asking

    def label_counts(self, train: Cohort) -> tuple[Counter[str], int]:
        names = sorted({self.label(node) for node in _diagnoses(train)})
        _, new, _ = self._first_diagnoses(train, names)
        counts = np.bincount(new.values, minlength=len(names))
        if not counts.any():
            raise MedarborError(self.nothing_to_ask("the training patients"))
        require_follow_up(follow_up_of(train.questions, self.study.spans), self.study.spans)
        return Counter({names[i]: int(counts[i]) for i in np.flatnonzero(counts)}), len(new)

    def nothing_to_ask(self, whom: str) -> str:
        return (
            f"None of {whom} is followed for {self.study.within} and gets a new diagnosis in that time. Give "
            f"longer records, or another {option('within')} or {option('at')}."
        )

    def examples(self, schema: "Schema", cohort: Cohort, asked: Asked) -> Examples:
        size = schema.labels.size
        beyond = sorted({self.label(node) for node in _diagnoses(cohort)}.difference(schema.labels.index))
        had, new, days = self._first_diagnoses(cohort, [*schema.labels.nodes[:size], *beyond])
        known = (new.values < size) & (asked != "latest")

        def answers(ages: Floats) -> Onsets:
            follow_up = follow_up_of(cohort.questions, schema.spans, ages)
            return Onsets.of(
                new.where(known), days[known], had.where(had.values < size), follow_up, schema.spans, size
            )

        return examples_at(schema, cohort, answers)

    def _first_diagnoses(self, cohort: Cohort, names: Sequence[str]) -> tuple[Ragged, Ragged, Floats]:
        """As places in `names`: what each question's patient has had, and what they go on to get while
        followed, with the days until each of those.

        A diagnosis that is known only some days later, as a bill's is, is moved back by those days. If that
        would put it before the question, it keeps the time at which it was known.
        """
        questions, index = cohort.questions, {name: i for i, name in enumerate(names)}
        numbers, used = np.zeros(len(cohort.nodes), np.int64), cohort.record.nodes_of(["diagnosis"])
        numbers[used] = [index[self.label(cohort.nodes[i])] for i in used]

        def firsts(record: Record) -> Record:
            record = record.where(record.is_of(["diagnosis"]))
            first = np.zeros(len(record["node"]), bool)
            first[np.unique(record.owners * len(names) + numbers[record["node"]], return_index=True)[1]] = (
                True
            )
            return record.where(first)

        record, owners, now = cohort.record.by_piece(firsts), questions.owners, questions["time"]
        labels, starts, before = numbers[record["node"]], record.offsets[owners], record.known_by(owners, now)

        delays = (record["known"] - record["time"]).clip(0) // DAY * DAY
        if "dated_when_known" in questions.columns:  # as a stopped training of an earlier release has them
            delays[:] = 0
        ends = known_by = now
        if "horizon" in questions.columns:
            ends = np.minimum(questions["horizon"], questions["followed_until"])
            known_by = ends + delays.max(initial=0)
        coming = record.known_by(owners, known_by) - before
        past, future = spans(starts, before), spans(starts + before, coming)

        asked_at, known = now.repeat(coming), record["known"][future]
        came = np.where(record["time"][future] > asked_at, known - delays[future], known)
        in_time = came <= ends.repeat(coming)
        new = Ragged(labels[future], offsets_of(coming)).where(in_time)
        return Ragged(labels[past], offsets_of(before)), new, (came - asked_at)[in_time] / DAY

    def _warn_of_two_versions(self, nodes: Sequence[str]) -> None:
        systems = {node.partition(":")[0] for node in nodes}
        if {"ICD9CM", "ICD10CM"} <= systems and not self.translate and self.rollup not in ("ccs", "ccsr"):
            log.warning(
                "The data has both ICD-9 and ICD-10, so an old disease under a new code counts as an "
                f"onset. Train with {option('translate', 'icd10')}, or {option('rollup', 'ccs')}."
            )


def _diagnoses(cohort: Cohort) -> list[str]:
    return [cohort.nodes[i] for i in cohort.record.nodes_of(["diagnosis"])]
