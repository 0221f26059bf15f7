"""The contract that every model must keep, as checks to run on your own."""

import logging
from collections.abc import Iterable, Mapping
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

import medarbor
from medarbor.api.predictor import Predictor, trained_model
from medarbor.errors import DivergedError
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.features.ragged import Floats
from medarbor.options import QuestionOptions
from medarbor.readers import ReadOptions

__all__ = ["check_model"]

_NOT_FINITE = "gives scores that are not finite. Values, age and sex may be NaN."


def check_model(
    model: Any,
    tasks: str | Iterable[str] = ("medication", "diagnosis", "outcome"),
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Train a `Network` class briefly on made-up patients, and raise AssertionError at a fault.

    Its scores must be finite, repeatable, the same after saving and loading, and the same for a question
    alone as in a batch, where later questions hold its answer.
    """
    record = synthetic_record(60, seed=0).drop("split")
    personal = (pl.col("kind") == "birth") | pl.col("system").eq_missing("PATIENT")
    record = record.filter(~(personal & pl.col("patient_id").str.ends_with("0")))
    visits = record.filter(kind="visit").select("patient_id", time="end").drop_nulls().sort(pl.all())
    labels = visits.with_columns(label=pl.int_range(pl.len()) % 3 // 2)
    questions: dict[str, dict[str, Any]] = {"outcome": {"labels": labels}, "onset": {"within": "90d"}}
    options: dict[str, Any] = {
        "settings": {"epochs": 2, "min_steps": 0, **(settings or {})},
        "progress": False,
        "threads": 1,
    }
    log = logging.getLogger("medarbor")
    was_disabled, log.disabled = log.disabled, True  # its warnings would be of the made-up patients
    try:
        for task in [tasks] if isinstance(tasks, str) else tasks:
            asked = questions.get(task, {})
            try:
                predictor = medarbor.train(record, task, model, **options | asked)
            except DivergedError:
                raise AssertionError(f"On the task {task}, the model {_NOT_FINITE}") from None
            _check(model, predictor, record, asked.get("labels"))
    finally:
        log.disabled = was_disabled


def _check(model: Any, predictor: Predictor, record: pl.DataFrame, labels: Any) -> None:
    def same(one: Floats, other: Floats, fault: str) -> None:
        if not np.allclose(one, other, rtol=1e-3, atol=1e-4):
            raise AssertionError(f"On the task {predictor.task}, {predictor.model} {fault}")

    trained = trained_model(predictor)
    data = trained.read(record, ReadOptions(), QuestionOptions(labels=labels), "evaluate")
    examples = data.schema.examples(data.cohort.recode(trained.task.canonical), "all")
    score = trained.model.score
    scores = score(examples.batch)
    same(scores, np.nan_to_num(scores), _NOT_FINITE)
    same(scores, score(examples.batch), "gives other scores each time. Turn noise off unless self.training.")
    alone = np.concatenate([score(examples.only(one).batch) for one in np.eye(len(scores), dtype=bool)])
    same(scores, alone, "looks ahead, or at other patients: a score depends on the rest of its batch.")

    with TemporaryDirectory() as folder:
        predictor.save(f"{folder}/run")
        loaded = medarbor.load(f"{folder}/run", model=None if isinstance(model, str) else model)
    again = trained_model(loaded).model.score(examples.batch)
    same(scores, again, "changes when saved. Keep its state in parameters or buffers.")
