"""The measurements on which a run relies heavily, and which of them some data lacks."""

from collections.abc import Iterable, Sequence

import numpy as np

from medarbor.features.batch import AGE
from medarbor.features.cohort import Cohort
from medarbor.features.ragged import Floats, spans
from medarbor.models.base import Model
from medarbor.runs.explain.inputs import Inputs
from medarbor.runs.explain.removal import Change, Explainer, input_of, one_question_each
from medarbor.runs.manifest import Reliance
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.targets.metrics.risk import log_odds

_PATIENTS, _ROWS, _INPUTS = 200, 100_000, 40
"""Each of the commonest inputs is taken out of a sample's records in turn. These bound what that costs."""
_HEAVY_SHARE, _LEAST_EFFECT = 0.05, 0.03
"""An input is heavy with this share of all inputs' effects, if it moves the log-odds by so much."""


def heavy_inputs(model: Model, validation: Cohort) -> list[Reliance]:
    """For a model that answers at a moment, the heaviest first. `validation` is in canonical codes."""
    schema = model.schema
    if schema.task.asks_at_visits:
        return []
    cohort = one_question_each(schema.task, validation, _PATIENTS, _ROWS, has_answers=False)
    explainer = Explainer(model, Calibrator(period_shifts=(0,) * schema.periods), schema, cohort)
    inputs = Inputs(explainer, schema.examples(cohort, "latest").batch.age)
    measured = {AGE, *(cohort.nodes[i] for i in cohort.record.nodes_of(["observation"]))}
    recorded = {
        each.node: inputs.recorded(each)
        for each in inputs.known(lambda node: node in measured and "=" not in node)
        if not each.is_group
    }
    commonest = sorted(recorded, key=lambda node: -len(recorded[node].patients))[:_INPUTS]
    if not commonest:
        return []

    def scores(changes: Iterable[Change]) -> Floats:
        return log_odds(explainer.after(changes, np.arange(schema.labels.size)))

    whole, effects = scores(Change(patient, np.zeros(0, int)) for patient in range(len(cohort))), {}
    for node in commonest:
        patients, rows, *_ = recorded[node]
        without = scores(Change(patient, rows[i]) for i, patient in enumerate(patients))
        effects[node] = float(np.abs(whole[patients] - without).sum()) / whole.size
    least = max(_HEAVY_SHARE * sum(effects.values()), _LEAST_EFFECT)
    shares = {node: len(recorded[node].patients) / len(cohort) for node in commonest}
    return [
        # The figures are rough, which also keeps a count of few patients out of the run.
        Reliance(node=node, effect=round(effects[node], 2), patient_share=round(shares[node], 1))
        for node in sorted(commonest, key=lambda node: -effects[node])
        if effects[node] >= least
    ]


def patients_having(cohort: Cohort, inputs: Sequence[str]) -> dict[str, int]:
    """For each input, how many of the patients who are asked about have it by their last question."""
    if not inputs:
        return {}
    record, questions = cohort.record, cohort.questions
    asked = np.flatnonzero(questions.lengths)
    seen = record.known_by(asked, questions["time"][questions.offsets[asked + 1] - 1])
    place_of = {node: place for place, node in enumerate(inputs)}
    places = np.array([place_of.get(input_of(node), len(inputs)) for node in record.nodes], np.int64)
    has = np.zeros((len(cohort), len(inputs) + 1), bool)
    has[asked.repeat(seen), places[record["node"][spans(record.offsets[asked], seen)]]] = True
    return dict(zip(inputs, has.sum(0).tolist(), strict=False))
