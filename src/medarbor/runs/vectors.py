"""One vector for each question: what a network has made of the record just before it scores the labels."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from medarbor.errors import MedarborError
from medarbor.features.batch import Batch
from medarbor.features.cohort import Cohort
from medarbor.models.base import Model
from medarbor.options import QuestionOptions
from medarbor.readers import ReadOptions, Source
from medarbor.runs.trained import TrainedModel
from medarbor.study.definition import END, Study
from medarbor.study.questions import to_predict
from medarbor.tasks.schema import Schema
from medarbor.tasks.visits import VisitTask
from medarbor.training.training_set import with_label_table

log = logging.getLogger("medarbor")

_READOUTS = ("head", "output")
"""The names that the built-in networks give to the layer which takes a patient's vector."""


def patient_vectors(
    trained: TrainedModel, source: Source, reading: ReadOptions, study: QuestionOptions
) -> Iterator[pl.DataFrame]:
    """`patient_id`, `time` and `vector`, for the rows of a label table or the questions of `predict`."""
    task = trained.task
    if not isinstance(task, VisitTask) or study.labels is None:
        data = trained.read(source, reading, study, "predict")
        for step in data.left_out if task.asks_at_visits else ():
            if step.patients:
                log.warning(f"{step.patients:,} patients get no vector: {step.cause}.")
        return _vectors(trained, data.schema, data.cohort)

    # A model of visits answers once for each patient, so each row gets a copy of the patient as then known.
    table = with_label_table(study, reading, answers=False).labels
    data = trained.read(source, reading, replace(study, labels=None, at=END), "predict")
    asking = to_predict(Study().for_prediction(study), data.events, table)
    rows = asking.over(data.events).rows.select("patient_id", "time")
    everyone = trained.conventions.cohort(Cohort.join(data.events.map(Cohort.from_events)), data.events)
    questions = everyone.with_questions(rows).questions
    copies = everyone.take(questions.owners)
    rows = pl.DataFrame({"patient_id": copies.patient_ids, "time": questions["time"]}, rows.schema)
    is_known = copies.record["known"] <= questions["time"].repeat(copies.record.lengths)
    numbers = np.arange(len(copies)).astype(str).astype(object)
    copies = replace(copies, patient_ids=numbers, record=copies.record.where(is_known))
    copies = task.ask_at_every_visit(task.with_visits(copies.without_empty_visits()))
    if not len(copies):
        raise MedarborError("No patient of the label table has a visit by their time.", "Give later times.")
    if without := len(rows) - len(copies):
        log.warning(f"{without:,} rows of the label table get no vector: no visit by then.")
    return (
        rows[frame["patient_id"].cast(pl.Int64)].with_columns(frame["vector"])
        for frame in _vectors(trained, data.schema, copies)
    )


def _vectors(trained: TrainedModel, schema: Schema, recorded: Cohort) -> Iterator[pl.DataFrame]:
    model, cohort = trained.model, trained.canonical(schema, recorded)
    for chunk in schema.examples(cohort, "latest").chunks(model.chunk_steps):
        with torch.inference_mode():
            vectors = _represent(model, chunk.batch)
        if vectors is None:
            raise MedarborError(
                f"The model {trained.name} makes no vector for a patient.", "Train a network, such as arbor."
            )
        patients = cohort.patient_ids[chunk.patients[chunk.owners]].tolist()
        yield pl.DataFrame(
            {
                "patient_id": pl.Series(patients, dtype=pl.String),
                "time": pl.Series(chunk.times, dtype=pl.Datetime("us")),
                "vector": np.ascontiguousarray(vectors.flatten(1).float().cpu().numpy()),
            }
        )


def _represent(model: Model, batch: Batch) -> Tensor | None:
    if represent := getattr(model, "represent", None):
        vectors: Tensor | None = represent(batch)
        return vectors
    linear = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    named = (getattr(model, name) for name in _READOUTS if hasattr(model, name))
    if (readout := next(named, linear[-1] if linear else None)) is None:
        return None
    taken: list[Tensor] = []
    with readout.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
        model(batch)
    return torch.cat(taken) if sum(map(len, taken)) == len(batch) else None
