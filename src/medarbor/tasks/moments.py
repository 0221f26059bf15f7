"""The examples of an outcome or onset: what each question sees at its index time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from medarbor.events.schema import KINDS, Kind
from medarbor.features.batch import Batch
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Codes, Floats, Ints, Ragged, offsets_of, spans
from medarbor.features.record import DAY
from medarbor.features.visit_sequences import VisitSequences
from medarbor.tasks.encoding import batch_of, numbers_of
from medarbor.tasks.schema import Schema


def examples_at(
    schema: Schema, cohort: Cohort, answers: Callable[[Floats], Ragged] | None = None
) -> Examples:
    """The cohort's `questions`. `answers`, if they have any, gives a row for each from the ages then."""
    record, questions = cohort.record, cohort.questions
    numbers = {
        kind: numbers_of(schema, known, record.nodes, record.nodes_of([kind]))
        for kind, known in schema.inputs.items()
    }
    patients, times = np.flatnonzero(questions.lengths), questions["time"]
    batch = batch_of(schema, cohort, questions, partial(_visits_as_known, cohort, numbers))
    unanswered = Ragged(np.zeros(0, np.int64), np.zeros(len(times) + 1, np.int64))
    return Examples(
        patients=patients,
        sizes=questions.lengths[patients],
        times=times,
        visits=np.full(len(times), -1),
        answers=answers(batch.age) if answers else unanswered,
        unseen=np.zeros(len(times), np.int64),
        batch=batch,
    )


def _visits_as_known(cohort: Cohort, numbers: dict[Kind, Ints], batch: Batch) -> VisitSequences:
    """A step for each visit of which a question knows anything, or one empty step if there is none."""
    patients, owners = np.unique(batch.patients, return_inverse=True)
    record = batch.record.take(patients)
    record = record.where(record["visit"] >= 0)
    counts = record.known_by(owners, batch.times)
    seen = Ragged(spans(record.offsets[owners], counts), offsets_of(counts))
    rows, without_visit = seen.values, np.flatnonzero(seen.lengths == 0)
    width = int(record["visit"][rows].max(initial=0)) + 1
    keys = np.append(seen.rows * width + record["visit"][rows], without_visit * width)
    steps, step_of_row = np.unique(keys, return_inverse=True)
    questions, visits = np.divmod(steps, width)
    offsets = offsets_of(np.bincount(questions, minlength=len(batch)))
    starts = np.zeros(len(steps), np.int64)
    real = np.flatnonzero(seen.lengths[questions])
    starts[real] = cohort.times[cohort.offsets[batch.places[questions[real]]] + visits[real]]
    gaps = (np.diff(starts, prepend=0) / DAY).astype(np.float32)
    gaps[offsets[:-1]] = 0

    def codes(kind: Kind) -> Codes:
        values = numbers[kind][record["node"][rows]]
        own = np.flatnonzero((record["kind"][rows] == KINDS.index(kind)) & (values >= 0))
        return Codes.collect(step_of_row[own], values[own], record["position"][rows[own]], len(steps))

    no_history = Codes(np.zeros(0, np.int64), np.zeros(len(steps) + 1, np.int64), np.zeros(0, np.uint8))
    return VisitSequences(offsets, {kind: codes(kind) for kind in numbers}, no_history, gaps, offsets[1:] - 1)
