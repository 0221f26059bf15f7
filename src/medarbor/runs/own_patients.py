"""Which of a data set's patients a run has met: in which part of its split, or anywhere in its learning."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from medarbor.features.cohort import Cohort
from medarbor.features.hashing import Hashes
from medarbor.features.ragged import Flags, Ints
from medarbor.runs.formats import format_2
from medarbor.runs.manifest import Provenance
from medarbor.runs.recognition import recognised
from medarbor.tasks.base import Task
from medarbor.training.splits import TRAIN, VALIDATION
from medarbor.training.training_set import SourcePatients
from medarbor.workers import side_by_side


@dataclass(frozen=True)
class Overlap:
    """What a data set has in common with a run's own."""

    learnt_from: frozenset[str]
    """The patients whom the run, or a run that it came from, learnt from."""
    parts: dict[str, int] | None
    """On the very data that the run was made from: the part of each patient who was in one."""
    is_own_data: bool
    """Whether this is that data, or a refresh of it with few new patients."""


NO_OVERLAP = Overlap(frozenset(), None, False)


@dataclass(frozen=True)
class OwnPatients:
    """What a run keeps in order to know its patients again. None of it is an id or a row."""

    marks: Hashes
    """Of everyone who was learnt from, as `recognition` makes them."""
    parts: Ints
    """Each patient's part or -1, in the order of their records' signatures. Empty before format 3."""
    earlier: format_2.TrainedOn | None = None
    """What a run of format 2 kept, where this is one or came from one."""

    def overlap(
        self, origin: Provenance, task: Task, everyone: Cohort, source: SourcePatients, rows_read: int
    ) -> Overlap:
        """`everyone` is in their recorded codes, before any table of splits has left some out."""
        ids, parts = everyone.patient_ids, None
        if not len(self.parts):
            parts = format_2.own_parts(
                origin, self.earlier, everyone, everyone.recode(task.canonical), rows_read
            )
        elif source.fingerprint == origin.unmarked_fingerprint:
            stored = dict(zip(source.ids, self.parts.tolist(), strict=True))
            parts = np.array([stored[patient] for patient in ids])
        if parts is not None:
            learnt = np.isin(parts, (TRAIN, VALIDATION))
            if (parts < 0).any():  # pre-training or the run's source may have used them
                learnt[parts < 0] = self.learnt_from(task, everyone.where(parts < 0))
            by_id = {patient: part for patient, part in zip(ids, parts.tolist(), strict=True) if part >= 0}
            return Overlap(frozenset(compress(ids, learnt)), by_id, True)
        learnt = self.learnt_from(task, everyone)
        then = sum(origin.splits[name].patients for name in ("train", "validation"))
        strangers = int((~learnt & everyone.has_visits(origin.min_visits)).sum())
        is_refresh = learnt.sum() >= 0.9 * then and strangers <= origin.splits["test"].patients + 0.1 * then
        return Overlap(frozenset(compress(ids, learnt)), None, bool(is_refresh))

    def learnt_from(self, task: Task, cohort: Cohort) -> Flags:
        """For each patient of a cohort in their recorded codes."""
        found = side_by_side(partial(self._learnt_from, task), cohort.pieces())
        return np.concatenate([np.zeros(0, bool), *found])

    def _learnt_from(self, task: Task, cohort: Cohort) -> Flags:
        found = recognised(self.marks, cohort)
        if self.earlier is None:
            return found
        return found | self.earlier.holds(
            replace(cohort, record=cohort.record.without_tests()).recode(task.canonical)
        )
