"""How common the run's labels are among some patients, and how common they were in training."""

from typing import NamedTuple

import numpy as np

from medarbor.errors import MedarborError
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints
from medarbor.runs.manifest import Manifest
from medarbor.targets.times_to_event import TimesToEvent
from medarbor.tasks.schema import Schema


class Rate(NamedTuple):
    """A share of visits or, for a time to an event, a cumulative incidence."""

    code: str
    name: str
    training: float
    here: float
    patients: int


def label_rates(schema: Schema, manifest: Manifest, cohort: Cohort, examples: Examples) -> list[Rate]:
    """Those that moved most come first. Rates within another span than training's are not compared."""
    labels, answers, own_spans = schema.labels, examples.answers, schema.task.study.spans
    if isinstance(answers, TimesToEvent):
        if own_spans and own_spans[-1].days != schema.spans[-1].days:
            return []
        now = answers.incidences()
    else:
        counts, total = label_counts(schema, cohort)
        now = counts / max(total, 1)
    # Earlier releases left out the censored, so their plain shares count none as a non-case.
    then = np.array(manifest.incidences or labels.counts / schema.visits)
    pairs = np.unique(examples.owners[answers.rows] * labels.size + answers.values)
    patients = np.bincount(pairs % labels.size, minlength=labels.size)
    names = labels.names if schema.task.label_kind else ["the outcome"]
    return [
        Rate(labels.nodes[i], names[i], float(then[i]), float(now[i]), int(patients[i]))
        for i in np.argsort(-np.abs(now - then), kind="stable").tolist()
    ]


def incidences(schema: Schema, train: Cohort) -> list[float]:
    """What a run keeps of training's times to an event."""
    if schema.task.asks_at_visits or not schema.task.has_answers:
        return []
    answers = schema.examples(train, "all").answers
    assert isinstance(answers, TimesToEvent)
    return [round(each, 6) for each in answers.incidences().tolist()]


def label_counts(schema: Schema, cohort: Cohort) -> tuple[Ints, int]:
    """The run's labels, counted as training counts them, and the number of answers."""
    try:
        counts, answers = schema.task.label_counts(cohort)
    except MedarborError:  # nothing could be learnt from these patients
        return np.zeros(schema.labels.size, np.int64), 0
    return np.array([counts[node] for node in schema.labels.index], np.int64), answers
