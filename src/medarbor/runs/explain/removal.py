"""What a model really does when some rows are taken out of a patient's record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from medarbor.events.schema import KINDS
from medarbor.features.batch import AGE, BORN, Batch
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.hashing import hash_ids
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.features.record import BIRTH, OBSERVATION, UNIT
from medarbor.models.base import Model
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.tasks.base import Asked, Task
from medarbor.tasks.schema import Schema

_ROWS_AT_ONCE, _ROWS_A_COPY = 2**19, 128
_FEWEST_PATIENTS = 20
_FEWEST_GROUPS, _CUTS = 16, 4


class Change(NamedTuple):
    """A copy of a patient that lacks some rows of the cohort's record, or has other `cells` in a column."""

    patient: int
    rows: Ints
    column: str = ""
    cells: Floats | Ints | None = None


@dataclass(frozen=True)
class Explainer:
    """Asks a model again about copies of some patients, each of whom has one question in `cohort`."""

    model: Model
    calibrator: Calibrator
    schema: Schema
    cohort: Cohort
    asked: Asked = "latest"

    @cached_property
    def seen(self) -> Flags:
        """The rows that the model may see, and that could be otherwise without changing the question."""
        record, questions, task = self.cohort.record, self.cohort.questions, self.schema.task
        known: Flags = record["known"] <= questions["time"].repeat(record.lengths)
        if not task.asks_at_visits:
            return known
        seen = known & np.isin(record["kind"], (OBSERVATION, BIRTH))
        visits = questions["visit"].repeat(record.lengths)
        for place, kind in enumerate(KINDS):
            if kind in self.schema.inputs or kind == task.label_kind:
                seen |= (record["kind"] == place) & (record["visit"] <= visits - task.lags(kind))
        return seen

    @cached_property
    def seen_in_time(self) -> Ints:
        """Those rows, patient by patient, as they happened. A result may be reported after a later one."""
        record, rows = self.cohort.record, np.flatnonzero(self.seen)
        return rows[np.lexsort((record.dated(rows), record.owners[rows]))]

    def variables(self) -> list[Ints]:
        """The rows of each code or variable, the latest last."""
        record, rows = self.cohort.record, self.seen_in_time
        keys = record["kind"].astype(np.int64) * len(record.nodes) + record["node"]
        is_age = np.array([input_of(node) == AGE for node in record.nodes], bool)[record["node"]]
        return grouped(rows, np.where(is_age, -1, keys)[rows])

    def effects(self, removals: Sequence[Ints], labels: Ints) -> Floats:
        """For one patient: the `probabilities` with each of some sets of rows, minus those without it."""
        scored = self.after((Change(0, rows) for rows in [np.zeros(0, np.int64), *removals]), labels)
        effects: Floats = scored[0] - scored[1:]
        return effects

    def likely_strongest(self, variables: list[Ints], labels: Ints, most: int) -> list[Ints]:
        """For one patient: far fewer of the variables, among which each label's `most` strongest should be.

        Variables are taken out in groups, by when they were last recorded. The groups that move a label most
        are cut into smaller ones, and the others are dropped, until each holds one variable.
        """
        kept = max(2 * most * len(labels), _FEWEST_GROUPS)
        groups = _cut(np.argsort([rows.max() for rows in variables]), kept * _CUTS)
        while max(map(len, groups)) > 1:
            removals = [np.concatenate([variables[i] for i in group]) for group in groups]
            ranks = np.argsort(-np.abs(self.effects(removals, labels)), axis=0, kind="stable").argsort(axis=0)
            strongest = np.argsort(ranks.min(1), kind="stable")[:kept]
            groups = [part for place in strongest for part in _cut(groups[place], _CUTS)]
        return [variables[i] for i in np.sort(np.concatenate(groups))]

    def after(self, changes: Iterable[Change], labels: Ints) -> Floats:
        """The `probabilities` for each copy."""
        return np.concatenate(
            [
                self.probabilities(chunk.batch, scores, labels)
                for some in self._batches(changes)
                for chunk, scores in self.model.score_chunks(self._copies(some))
            ]
        )

    def _batches(self, changes: Iterable[Change]) -> Iterator[list[Change]]:
        waiting, rows = list[Change](), 0
        for change in changes:
            if rows > _ROWS_AT_ONCE:
                yield waiting
                waiting, rows = [], 0
            waiting.append(change)
            rows += self.cohort.record.lengths[change.patient] + _ROWS_A_COPY
        yield waiting

    def _copies(self, changes: list[Change]) -> Examples:
        copies = self.cohort.take(np.array([change.patient for change in changes]))
        record = copies.record.in_memory()
        kept = np.ones(record.offsets[-1], bool)
        for start, change in zip(record.offsets, changes, strict=False):
            rows = start + change.rows - self.cohort.record.offsets[change.patient]
            if change.column:
                record[change.column][rows] = change.cells
            else:
                kept[rows] = False
        return self.schema.examples(replace(copies, record=record.where(kept)), self.asked)

    def probabilities(self, batch: Batch, scores: Floats, labels: Ints) -> Floats:
        """A column for each of the labels or, where answers name their span, for each label and span."""
        scores = scores if self.model.schema.periods > 1 else scores[:, labels]
        if not self.schema.names_spans:
            return self.calibrator.probabilities(batch, scores)
        risks = [self.calibrator.risks(scores, span.days) for span in self.schema.spans]
        return np.stack(risks, 2).reshape(len(batch), -1)


def one_question_each(task: Task, cohort: Cohort, patients: int, rows: int, *, has_answers: bool) -> Cohort:
    """At most so many patients, with about so many rows at most, in memory and in canonical codes.

    They and their questions are drawn by their ids, so the data's order does not matter.
    """
    asked = np.flatnonzero(cohort.questions.lengths)
    asked = asked[np.argsort(hash_ids(cohort.patient_ids[asked], "sample"))[:patients]]
    affordable = int(np.searchsorted(cohort.record.lengths[asked].cumsum(), rows))
    cohort = cohort.take(asked[: max(affordable, _FEWEST_PATIENTS)])
    questions, chosen = cohort.questions, cohort.questions.lengths - 1
    if has_answers or not task.asks_at_visits:
        is_last_unanswered = task.asks_at_visits and not task.history_lag
        choices = (questions.lengths - is_last_unanswered).clip(1).astype(np.uint64)
        chosen = (hash_ids(cohort.patient_ids, "question") % choices).astype(np.int64)
    questions = questions.at(np.arange(len(cohort) + 1), questions.offsets[:-1] + chosen)
    return replace(cohort, record=cohort.record.in_memory(), questions=questions).recode(task.canonical)


def _cut(group: Ints, parts: int) -> list[Ints]:
    return np.array_split(group, min(parts, len(group)))


def input_of(node: str) -> str:
    """A birth and a stated age are one input, as each tells the other."""
    return AGE if node.partition(UNIT)[0] in (AGE, BORN) else node


def grouped(rows: Ints, keys: Ints) -> list[Ints]:
    """The rows of each key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else []
