"""A task with its vocabularies: all that a model is built from."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medarbor.events.schema import KINDS, Kind
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.molecules import Molecules, atc_groups
from medarbor.features.ragged import Flags
from medarbor.features.vocabulary import NO_CODES, Vocabulary
from medarbor.study.spans import Span
from medarbor.tasks.base import Asked, Task
from medarbor.terminology import Ontology, build_ontology


@dataclass(frozen=True)
class Schema:
    task: Task
    inputs: dict[Kind, Vocabulary]
    labels: Vocabulary
    answer_count: int
    """The number of training answers, which the labels' counts are out of."""
    hierarchy: Ontology | None = None
    """The user's and the source's own hierarchies, whole, so that unseen codes can be placed."""
    fall_back: bool = True
    """Whether the model has a vector for a group, to stand in for an unseen code."""
    interactions: frozenset[tuple[str, str]] = frozenset()
    variables: Vocabulary = NO_CODES
    """What the rows of a timeline can be."""
    molecules: Molecules = ()
    """The labels' structures, for a model that reads them."""
    asked_spans: tuple[Span, ...] = ()
    """The spans to answer for or to score at, where they are not simply the run's own."""
    pools_rates: bool = True
    """Whether the level of a risk is calibrated on the training patients' rate too."""

    @staticmethod
    def build(
        task: Task,
        train: Cohort,
        kinds: Iterable[Kind],
        *,
        extra: Sequence[Cohort] = (),
        hierarchy: Ontology | None = None,
        fall_back: bool = True,
        interactions: frozenset[tuple[str, str]] = frozenset(),
        withheld: Collection[str] = (),
    ) -> "Schema":
        """Number the codes of the training patients. Those of `extra` cohorts become inputs, never labels.

        The `withheld` nodes are neither.
        """
        kinds = sorted(kinds, key=KINDS.index)
        inputs = {
            kind: sum((Counter(c.counts(kind)) for c in (train, *extra)), Counter[str]()) for kind in kinds
        }
        labels, answers = task.label_counts(train)
        variables = Counter(train.record.counts(task.timeline_kinds))
        ontology = build_ontology(set(labels).union(variables, *inputs.values()), hierarchy)

        def number(counts: Counter[str], most: int | None = task.top_codes) -> Vocabulary:
            commonest = sorted(
                (item for item in counts.items() if item[0] not in withheld),
                key=lambda item: (-item[1], item[0]),
            )
            return Vocabulary.build(dict(commonest[:most]), ontology)

        vocabularies = {kind: number(counts) for kind, counts in inputs.items()}
        rows = number(variables, None)
        return Schema(task, vocabularies, number(labels), answers, hierarchy, fall_back, interactions, rows)

    @property
    def spans(self) -> tuple[Span, ...]:
        return self.asked_spans or self.task.study.spans

    @property
    def names_spans(self) -> bool:
        """Whether each answer says which span it is for."""
        return bool(self.asked_spans) or len(self.spans) > 1

    @property
    def periods(self) -> int:
        """How many scores a model gives for each label: for an outcome, one for each span."""
        return 1 if self.task.label_kind else max(len(self.spans), 1)

    def examples(self, cohort: Cohort, asked: Asked) -> Examples:
        return self.task.examples(self, cohort, asked)

    @cached_property
    def known_codes(self) -> frozenset[str]:
        return frozenset(node for vocabulary in self.inputs.values() for node in vocabulary.index)

    @cached_property
    def interacts(self) -> Flags:
        """Labels by labels: whether the two interact."""
        return self.interactions_among(self.labels.nodes[: self.labels.size])

    def interactions_among(self, drugs: Sequence[str]) -> Flags:
        """Drugs by drugs. A pair of classes holds for their ingredients too."""
        table = np.zeros((len(drugs),) * 2, bool)
        below: dict[str, list[int]] = {}
        for label, node in enumerate(drugs):
            for group in atc_groups(node):
                below.setdefault(group, []).append(label)
        for a, b in self.interactions:
            if a in below and b in below:
                table[np.ix_(below[a], below[b])] = table[np.ix_(below[b], below[a])] = True
        np.fill_diagonal(table, False)
        return table
