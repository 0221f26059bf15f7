"""The measurements on which a run relies heavily, and which of them some data lacks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from medarbor.features.batch import AGE, BORN, FEMALE, MALE
from medarbor.features.cohort import Cohort
from medarbor.features.ragged import Flags, Floats, spans
from medarbor.features.record import OBSERVATION, UNIT, Record
from medarbor.models.base import Model
from medarbor.runs.manifest import Reliance

_PATIENTS, _ROWS, _INPUTS = 200, 100_000, 40
"""Each of the commonest inputs is taken out of a sample's records in turn. These bound what that costs."""
_HEAVY_SHARE, _LEAST_EFFECT = 0.05, 0.03
"""An input is heavy with this share of all inputs' effects, if it moves the log-odds by so much."""


def heavy_inputs(model: Model, validation: Cohort) -> list[Reliance]:
    """For a model that answers at a moment, the heaviest first. `validation` is in canonical codes."""
    schema = model.schema
    if schema.task.asks_at_visits:
        return []
    cohort = _sample(validation)
    record = cohort.record
    measured = {record.nodes[i] for i in record.used(record["kind"] == OBSERVATION)}
    inputs = sorted({AGE} | measured.intersection(schema.variables.index) - {FEMALE, MALE})
    having = patients_having(cohort, [node for node in inputs if "=" not in node])
    shares = {node: count / len(cohort) for node, count in having.items()}
    inputs = sorted(filter(shares.__getitem__, shares), key=lambda node: -shares[node])[:_INPUTS]
    if not inputs:
        return []

    def scores(rows: Record) -> Floats:
        examples = schema.examples(replace(cohort, record=rows), "latest")
        return np.concatenate([scores for _, scores in model.score_chunks(examples)])

    whole = scores(record)
    effects = {
        node: float(
            np.abs(whole - scores(record.where(~_nodes_of(record, node).take(record["node"])))).mean()
        )
        for node in inputs
    }
    least = max(_HEAVY_SHARE * sum(effects.values()), _LEAST_EFFECT)
    return [
        # The figures are rough, which also keeps a count of few patients out of the run.
        Reliance(node=node, effect=round(effects[node], 2), patient_share=round(shares[node], 1))
        for node in sorted(inputs, key=lambda node: -effects[node])
        if effects[node] >= least
    ]


def _sample(cohort: Cohort) -> Cohort:
    """Some patients, each with the middle one of their questions."""
    asked = np.flatnonzero(cohort.questions.lengths)
    affordable = _ROWS * len(asked) // max(int(cohort.record.lengths[asked].sum()), 1)
    size = min(len(asked), _PATIENTS, max(affordable, _PATIENTS // 10))
    cohort = cohort.take(asked[np.linspace(0, len(asked), size, endpoint=False).astype(np.int64)])
    questions = cohort.questions
    middle = np.isin(np.arange(questions.offsets[-1]), questions.offsets[:-1] + questions.lengths // 2)
    return replace(cohort, questions=questions.where(middle))


def _nodes_of(record: Record, node: str) -> Flags:
    """A birth and a stated age are one input."""
    if node == AGE:
        return np.array([each.partition(UNIT)[0] in (AGE, BORN) for each in record.nodes], bool)
    return np.array([each == node for each in record.nodes], bool)


def patients_having(cohort: Cohort, inputs: Sequence[str]) -> dict[str, int]:
    """For each input, how many of the patients who are asked about have it by their last question."""
    if not inputs:
        return {}
    record, questions = cohort.record, cohort.questions
    asked = np.flatnonzero(questions.lengths)
    seen = record.known_by(asked, questions["time"][questions.offsets[asked + 1] - 1])
    places = np.full(len(record.nodes), len(inputs))
    for place, node in enumerate(inputs):
        places[_nodes_of(record, node)] = place
    has = np.zeros((len(cohort), len(inputs) + 1), bool)
    has[asked.repeat(seen), places[record["node"][spans(record.offsets[asked], seen)]]] = True
    return dict(zip(inputs, has.sum(0).tolist(), strict=False))
