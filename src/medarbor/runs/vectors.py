"""One vector for each question: what a network has made of the record just before it scores the labels."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import get_ident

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
from medarbor.runs.prediction import answers
from medarbor.runs.trained import TrainedModel
from medarbor.study.attrition import Counts, Step
from medarbor.study.definition import END, Study
from medarbor.study.questions import Asking, to_predict
from medarbor.tasks.base import CohortBuilder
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
    if isinstance(task, VisitTask) and study.labels is not None:
        table = with_label_table(study, reading, answers=False).labels
        shards = trained.shards(source, reading, replace(study, labels=None, at=END), "predict")
        asking = to_predict(Study().for_prediction(study), shards.events, table)
        shards = replace(shards, builder=_AsKnownThen(task, asking, shards.as_read), as_read=lambda it: it)
    else:
        shards = trained.shards(source, reading, study, "predict")

    def frames() -> Iterator[pl.DataFrame]:
        left_out = yield from answers(trained, shards, partial(_vectors, trained, shards.schema))
        for step in left_out if task.asks_at_visits else ():
            if step.patients:
                log.warning(f"{step.patients:,} patients get no vector: {step.cause}.")

    return frames()


@dataclass(frozen=True)
class _AsKnownThen(CohortBuilder):
    """A model of visits answers once for each patient, so each row of a label table gets a copy of its
    patient as then known. The copy's questions have the row's time as `row_time`."""

    task: VisitTask
    asking: Asking
    as_read: Callable[[Cohort], Cohort]

    def build(self, shard: pl.DataFrame) -> tuple[Cohort, Counts]:
        asked, everyone = self.asking.ask(shard), self.as_read(Cohort.from_events(shard))
        rows = everyone.with_questions(asked.rows.select("patient_id", "time")).questions
        copies = everyone.take(rows.owners)
        is_known = copies.record["known"] <= rows["time"].repeat(copies.record.lengths)
        numbered = replace(
            copies, patient_ids=np.arange(len(copies)).astype(object), record=copies.record.where(is_known)
        )
        kept = self.task.ask_at_every_visit(self.task.with_visits(numbered.without_empty_visits()))
        places, questions = kept.patient_ids.astype(np.int64), kept.questions
        questions = replace(
            questions, columns=questions.columns | {"row_time": rows["time"][places][kept.owners]}
        )
        no_visit = Step(cause="no visit by then", questions=len(copies) - len(kept), patients=0)
        counts = replace(asked.counts, all_steps=(*asked.all_steps, no_visit))
        return replace(kept, patient_ids=copies.patient_ids[places], questions=questions), counts

    def add_up(self, shards: Sequence[Counts]) -> tuple[Sequence[Step], Sequence[str]]:
        rows = self.asking.add_up(replace(each, all_steps=each.all_steps[:-1]) for each in shards).questions
        without = sum(each.all_steps[-1].questions for each in shards)
        if without == rows:
            raise MedarborError(
                "No patient of the label table has a visit by their time.", "Give later times."
            )
        if without:
            log.warning(f"{without:,} rows of the label table get no vector: no visit by then.")
        return (), ()


def _vectors(trained: TrainedModel, schema: Schema, cohort: Cohort) -> pl.DataFrame | None:
    model, questions, frames = trained.model, cohort.questions, []
    for chunk in schema.examples(cohort, "latest").chunks(model.chunk_steps):
        with torch.inference_mode():
            parts = [_represent(model, part) for _, part in model.parts(chunk.batch)]
        if not (vectors := [part for part in parts if part is not None]):
            raise MedarborError(
                f"The model {trained.name} makes no vector for a patient.", "Train a network, such as arbor."
            )
        patients, times = chunk.patients[chunk.owners], chunk.times
        if "row_time" in questions.columns:
            times = questions["row_time"][questions.offsets[patients]]
        columns = {
            "patient_id": pl.Series(cohort.patient_ids[patients].tolist(), dtype=pl.String),
            "time": pl.Series(times, dtype=pl.Datetime("us")),
            "vector": np.ascontiguousarray(torch.cat(vectors).flatten(1).float().cpu().numpy()),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames) if frames else None


def _represent(model: Model, batch: Batch) -> Tensor | None:
    if represent := getattr(model, "represent", None):
        vectors: Tensor | None = represent(batch)
        return vectors
    linear = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    named = (getattr(model, name) for name in _READOUTS if hasattr(model, name))
    if (readout := next(named, linear[-1] if linear else None)) is None:
        return None
    by_thread: dict[int, list[Tensor]] = defaultdict(list)  # other shards pass through the same layer
    with readout.register_forward_pre_hook(lambda _, inputs: by_thread[get_ident()].append(inputs[0])):
        model(batch)
    taken = by_thread[get_ident()]
    return torch.cat(taken) if sum(map(len, taken)) == len(batch) else None
