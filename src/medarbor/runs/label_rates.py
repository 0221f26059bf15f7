"""How common the run's labels are among the scored questions, and how common they were in training."""

from typing import NamedTuple

import numpy as np

from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ragged, patients_in
from medarbor.runs.manifest import Manifest
from medarbor.targets.times_to_event import TimesToEvent
from medarbor.tasks.base import Asked
from medarbor.tasks.schema import Schema


class Rate(NamedTuple):
    """A share of visits or, for a time to an event, a cumulative incidence."""

    code: str
    name: str
    training: float
    here: float
    patients: int


def label_rates(schema: Schema, manifest: Manifest, examples: Examples, asked: Asked) -> list[Rate]:
    """Those that moved most come first. Rates within another span than training's are not compared."""
    labels, answers, own_spans = schema.labels, examples.answers, schema.task.study.spans
    if own_spans and own_spans[-1].days != schema.spans[-1].days:
        return []
    # The labels' own counts include first visits. They also serve for runs that kept no other rates.
    with_first_visits = schema.task.history_lag and asked == "all"
    has_rates = manifest.incidences and not with_first_visits
    then = np.array(manifest.incidences) if has_rates else labels.counts / schema.answer_count
    now = _rates(schema, answers)
    patients = patients_in(answers.values, examples.owners[answers.rows], labels.size)
    names = labels.names if schema.task.label_kind else ["the outcome"]
    return [
        Rate(labels.nodes[i], names[i], float(then[i]), float(now[i]), int(patients[i]))
        for i in np.argsort(-np.abs(now - then), kind="stable").tolist()
    ]


def incidences(schema: Schema, train: Examples) -> list[float]:
    """What a run keeps of the answers to those training questions that are usually scored."""
    answers = train.answers
    if schema.task.history_lag:
        visits = train.batch.visits
        answers = answers.take(np.flatnonzero(visits.step_numbers[visits.asked] > 0))
    return [round(each, 6) for each in _rates(schema, answers).tolist()] if len(answers) else []


def _rates(schema: Schema, answers: Ragged) -> Floats:
    if isinstance(answers, TimesToEvent):
        return answers.incidences()
    return np.bincount(answers.values, minlength=schema.labels.size) / len(answers)
