"""What some patients' records hold, as counts that add up over shards."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from medarbor.events.schema import KINDS
from medarbor.features.cohort import Cohort
from medarbor.features.ragged import UNRANKED, Flags, Ints
from medarbor.features.record import ROW_KINDS
from medarbor.features.vocabulary import Vocabulary
from medarbor.runs.manifest import Reliance
from medarbor.runs.reliance import patients_having
from medarbor.tasks.schema import Schema


@dataclass
class RecordTally:
    patients: int = 0
    asked: int = 0
    """The patients with a question."""
    returning: int = 0
    """The patients with a second visit."""
    ranked_diagnoses: int = 0
    """The rows of diagnoses that have a position."""
    rows: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By kind of row, and then by node."""
    having_unseen: Counter[str] = field(default_factory=Counter)
    """The patients with each node that training never saw."""
    having_heavy: Counter[str] = field(default_factory=Counter)
    """The patients with each input on which the model relies heavily."""

    @staticmethod
    def of(schema: Schema, cohort: Cohort, relies_on: list[Reliance]) -> "RecordTally":
        """The cohort is in canonical codes."""
        record, inputs = cohort.record, inputs_by_kind(schema)
        is_ranked = (record["kind"] == KINDS.index("diagnosis")) & (record["position"] != UNRANKED)
        tally = RecordTally(
            patients=len(cohort),
            asked=int(np.count_nonzero(cohort.questions.lengths)),
            returning=int((cohort.lengths > 1).sum()),
            ranked_diagnoses=int(is_ranked.sum()),
            having_heavy=Counter(patients_having(cohort, [each.node for each in relies_on])),
        )

        def by_node(counts: Ints) -> Counter[str]:
            used = np.flatnonzero(counts)
            return Counter(
                dict(zip(map(record.nodes.__getitem__, used.tolist()), counts[used].tolist(), strict=True))
            )

        unseen = set[str]()
        for kind, counts in zip(ROW_KINDS, record.tally.sum(2), strict=True):
            tally.rows[kind] = by_node(counts)
            if kind in inputs:
                unseen |= set(tally.rows[kind]).difference(inputs[kind].index)
        if unseen:
            is_unseen: Flags = np.array([node in unseen for node in record.nodes])
            tally.having_unseen = by_node(record.patient_counts(is_unseen[record["node"]]))
        return tally

    def add(self, other: "RecordTally") -> None:
        self.patients += other.patients
        self.asked += other.asked
        self.returning += other.returning
        self.ranked_diagnoses += other.ranked_diagnoses
        self.having_unseen.update(other.having_unseen)
        self.having_heavy.update(other.having_heavy)
        for kind, counts in other.rows.items():
            self.rows[kind].update(counts)


def inputs_by_kind(schema: Schema) -> dict[str, Vocabulary]:
    """Each kind of row that the model reads, with the nodes that it knows."""
    in_timeline = [kind for kind in (*KINDS, "observation") if kind in schema.task.timeline_kinds]
    return dict.fromkeys(in_timeline, schema.variables) | {
        str(kind): it for kind, it in schema.inputs.items()
    }
