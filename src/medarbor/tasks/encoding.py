"""From a cohort's codes to the numbers of a schema's vocabularies."""

from collections.abc import Callable, Sequence

import numpy as np

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Codes, Ints, PatientRows, Ragged, offsets_of
from medarbor.features.record import ROW_KINDS, UNIT
from medarbor.features.visit_sequences import VisitSequences
from medarbor.features.vocabulary import Vocabulary
from medarbor.tasks.schema import Schema
from medarbor.terminology import build_ontology


def numbers_of(schema: Schema, vocabulary: Vocabulary, nodes: Sequence[str], used: Ints) -> Ints:
    """Each of the `used` nodes as a number of the vocabulary: its own, an ancestor's, or -1."""
    numbers, present = np.full(len(nodes), -1), np.flatnonzero(np.bincount(used)).tolist()
    numbers[present] = [vocabulary.index.get(nodes[i], -1) for i in present]
    unseen = [i for i in present if numbers[i] < 0 and UNIT not in nodes[i]]
    if unseen and not schema.task.top_codes:
        ontology = build_ontology([nodes[i] for i in unseen], schema.hierarchy)
        groups = vocabulary.group_index if schema.fall_back else {}
        for i in unseen:
            lineage = (nodes[i], *ontology.ancestors(nodes[i]))
            found = (groups.get(node, vocabulary.index.get(node)) for node in lineage)
            numbers[i] = next((number for number in found if number is not None), -1)
    return numbers


def place(schema: Schema, cohort: Cohort, kind: Kind) -> dict[int, int | None]:
    """The number of each of the cohort's codes of a kind, or None for one that is ignored."""
    used = cohort.codes[kind].values
    numbers = numbers_of(schema, schema.inputs[kind], cohort.nodes, used).tolist()
    return {i: None if numbers[i] < 0 else numbers[i] for i in np.flatnonzero(np.bincount(used)).tolist()}


def encode(schema: Schema, cohort: Cohort, kind: Kind) -> Codes:
    numbers = numbers_of(schema, schema.inputs[kind], cohort.nodes, cohort.codes[kind].values)
    known = numbers >= 0
    return cohort.codes[kind].recode(Ragged(numbers[known], offsets_of(known.astype(np.int64))))


def batch_of(
    schema: Schema,
    cohort: Cohort,
    questions: PatientRows,
    sequences: VisitSequences | Callable[[Batch], VisitSequences],
) -> Batch:
    """Some of a cohort's questions, with the rows that the task's timeline holds."""
    record = cohort.record.of_kinds(schema.task.timeline_kinds)
    numbers = numbers_of(schema, schema.variables, record.nodes, record.nodes_of(ROW_KINDS))
    # A group can stand in for a code, but not for a measurement, whose values would be on another scale.
    is_unseen = np.array([node not in schema.variables.index for node in record.nodes], bool)
    record = record.without_values_of(is_unseen & (numbers >= 0))
    times = questions["time"]
    index_events = questions.columns.get("index_event_time", times)
    return Batch.of(record, numbers, sequences, questions.owners, times, index_events)


def single_visits(schema: Schema, cohorts: Sequence[Cohort]) -> Examples:
    """Every visit on its own, unshifted and with no answer, for pre-training."""
    codes = {
        kind: Codes.stack([encode(schema, cohort, kind) for cohort in cohorts]) for kind in schema.inputs
    }
    visits = np.flatnonzero(sum(rows.lengths for rows in codes.values()))
    each, zeros = np.arange(len(visits)), np.zeros(len(visits), np.int64)
    none = next(iter(codes.values())).take(zeros - 1)
    codes = {kind: rows.take(visits) for kind, rows in codes.items()}
    sequences = VisitSequences(np.arange(len(visits) + 1), codes, none, zeros.astype(np.float32), each)
    return Examples(each, zeros + 1, Batch.of_visits(sequences), zeros, zeros - 1, none, zeros)
