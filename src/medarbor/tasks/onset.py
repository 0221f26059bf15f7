"""For each diagnosis that a patient has not had, whether it is first recorded within a span."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.schema import Kind
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ints, Ragged, offsets_of, spans
from medarbor.features.record import DAY, Record
from medarbor.options import QuestionOptions
from medarbor.study.definition import Study
from medarbor.study.questions import Asking, for_onset
from medarbor.targets.onset import FirstDiagnoses, Onsets
from medarbor.targets.times_to_event import follow_up_of, require_follow_up
from medarbor.tasks.anytime import AnytimeTask, examples_at
from medarbor.tasks.base import Asked, Purpose
from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")

_STEPS: dict[Purpose, tuple[int, int]] = {"train": (14, 250_000), "evaluate": (2, 50_000)}
"""About how many steps of the schedule each patient gets, and all patients at most."""


class Onset(AnytimeTask):
    target_type = FirstDiagnoses()
    title = "the onset of diagnoses"
    learns_from_more = True
    options = frozenset({"within", "first", "every", "follow_up_until", "rollup", "top", "new_only"})

    def check_study(self, study_options: QuestionOptions) -> None:
        if study_options.within is None:
            raise MedarborError(
                "The task onset needs a span to look ahead.", f"Give one: {option('within', '5y')}."
            )

    @property
    def label_kind(self) -> Kind:
        return "diagnosis"

    @property
    def prediction(self) -> str:
        return f"{self.title} {self.study.horizon}"

    def labelled_questions(
        self, events: Events, study: Study, labels: pl.DataFrame | None, purpose: Purpose
    ) -> Asking:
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

    def examples(self, schema: Schema, cohort: Cohort, asked: Asked) -> Examples:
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

        A diagnosis dates from its own time or, as on a bill, from its visit's start. One that came before the
        question and was known only after it is no onset, and is not asked about: it is among those had.
        """
        questions, index = cohort.questions, {name: i for i, name in enumerate(names)}
        numbers, used = np.zeros(len(cohort.nodes), np.int64), cohort.record.nodes_of(["diagnosis"])
        numbers[used] = [index[self.label(cohort.nodes[i])] for i in used]

        def firsts(record: Record) -> Record:
            record = record.where(record.is_of(["diagnosis"]))
            keys = record.owners * len(names) + numbers[record["node"]]
            is_first = np.zeros(len(keys), bool)
            is_first[np.unique(keys, return_index=True)[1]] = True
            return record.where(is_first)

        record, owners, now = cohort.record.by_piece(firsts), questions.owners, questions["time"]
        labels = numbers[record["node"]]

        dates, began = _dates_of(record, cohort)
        if "dated_when_known" in questions.columns:  # as a stopped training of an earlier release has them
            dates = began = record["known"]
        delays = (record["known"] - dates).clip(0) // DAY * DAY
        ends = known_by = now
        if "horizon" in questions.columns:
            ends = np.minimum(questions["horizon"], questions["followed_until"])
            known_by = ends + delays.max(initial=0) + DAY
        counts = record.known_by(owners, known_by)
        rows, asked_at = spans(record.offsets[owners], counts), now.repeat(counts)

        known, diagnoses = record["known"][rows], Ragged(labels[rows], offsets_of(counts))
        is_had = np.minimum(known, began[rows]) <= asked_at
        came = known - delays[rows]
        is_new = ~is_had & (came <= ends.repeat(counts))
        return diagnoses.where(is_had), diagnoses.where(is_new), (came - asked_at)[is_new].clip(1) / DAY

    def _warn_of_two_versions(self, nodes: Sequence[str]) -> None:
        systems = {node.partition(":")[0] for node in nodes}
        if {"ICD9CM", "ICD10CM"} <= systems and not self.translate and self.rollup not in ("ccs", "ccsr"):
            log.warning(
                "The data has both ICD-9 and ICD-10, so an old disease under a new code counts as an "
                f"onset. Train with {option('translate', 'icd10')}, or {option('rollup', 'ccs')}."
            )


def _dates_of(diagnoses: Record, cohort: Cohort) -> tuple[Ints, Ints]:
    """When each diagnosis is taken to have come, and from when a question is too late to foresee it.

    Without a time of its own, those are when its visit began, and when that visit was known.
    """
    visits = cohort.record.by_piece(lambda rows: rows.where(rows.is_of(["visit"]) & (rows["visit"] >= 0)))
    known = np.full(len(cohort.times), np.iinfo(np.int64).max)
    np.minimum.at(known, cohort.visits_of(visits), visits["known"])
    own, places = diagnoses["time"], cohort.visits_of(diagnoses)
    has_time = diagnoses["own_time"]
    return np.where(has_time, own, cohort.times[places]), np.where(has_time, own, known[places])


def _diagnoses(cohort: Cohort) -> list[str]:
    return [cohort.nodes[i] for i in cohort.record.nodes_of(["diagnosis"])]
