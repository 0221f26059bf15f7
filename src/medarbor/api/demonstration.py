"""The verb `demo`: a first look at medarbor that needs no files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from medarbor.api.outputs import is_free
from medarbor.api.predicting import evaluate, explain, predict
from medarbor.api.training import Problem, train
from medarbor.errors import MedarborError, option
from medarbor.events.export import export_events
from medarbor.experiments.synthetic import synthetic_events
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.io.write import write_csv
from medarbor.options import (
    CohortOptions,
    ExplainOptions,
    PredictOptions,
    QuestionOptions,
    Scoring,
    TrainingOptions,
)
from medarbor.readers import ReadOptions, read_events
from medarbor.runs import storage
from medarbor.runs.assessment import Assessment
from medarbor.runs.trained import TrainedModel
from medarbor.terminology import build_ontology

CAUTION = "The cohort is synthetic. Its figures show how medarbor works, and say nothing about real patients."
# The cohort has a few hundred codes and little noise, so narrow networks with little dropout suit it.
SETTINGS: dict[str, dict[str, Any]] = {
    "arbor": {"members": 2, "embedding": 48, "hidden": 96, "epochs": 8},
    "logistic": {},
    "gbert": {"dim": 64, "feed_forward": 64, "layers": 1, "dropout": 0, "code_dropout": 0}
    | {"pretrain_epochs": 2, "epochs": 12, "learning_rate": 4e-3},
    "hap": {"embedding": 64, "hidden": 64, "attention": 32, "dropout": 0.2, "glove_steps": 50}
    | {"epochs": 14, "batch_size": 64, "learning_rate": 1e-2},
}
_DEATH = QuestionOptions(outcome="death", at="admission+24h")
_READMISSION = QuestionOptions(outcome="readmission", at="discharge", within="30d,90d,1y")
# Each run's task, study and models. The first model is saved, and a second is on its own paper's task.
_RUNS = {
    "outcome": ("outcome", _DEATH, ("logistic",)),
    "readmission": ("outcome", _READMISSION, ("logistic",)),
    "medication": ("medication", QuestionOptions(), ("arbor", "gbert")),
    "diagnosis": ("diagnosis", QuestionOptions(), ("arbor", "hap")),
}
_NO_OPTIONS = QuestionOptions(), ReadOptions()
NEWCOMERS = 20


class Files(NamedTuple):
    events: Path
    record: Path
    report: Path


class NewPatient(NamedTuple):
    visits: int
    diagnoses: dict[str, str]
    """The latest visit's, by code."""
    answers: dict[str, pl.DataFrame]
    """For each task of codes, the likeliest answers with their strongest reason."""


@dataclass(frozen=True)
class Demo:
    files: Files
    assessments: dict[str, list[Assessment]]
    """For each run, one for each model."""
    patient: NewPatient
    highest_risk: pl.DataFrame
    """The reasons for the highest risk among the newcomers."""


def demo(*, out: Path, patients: int, seed: int, overwrite: bool = False) -> Demo:
    """Make a synthetic cohort, and save it in `out` with four runs, and a report on the first."""
    files = Files(out / "synthetic-events.csv", out / "synthetic-record.csv", out / "report.html")
    training = TrainingOptions(seed=seed, threads=1, device="cpu")
    if patients < 100:
        raise MedarborError(f"The demo needs {option('patients')} of at least 100.", option="patients")
    if not (overwrite or is_free(out) or files.events.exists()):
        raise MedarborError(
            f"{out} holds files that are not the demo's.",
            f"Choose a new folder with {option('out')}, or give {option('overwrite')}.",
            option="overwrite",
        )
    events, record = synthetic_events(patients, seed), synthetic_record(patients, seed)
    export_events(read_events(events), files.events)
    write_csv([record.drop("split")], files.record)

    runs, assessments = {}, {}
    for folder, (task, study, names) in _RUNS.items():
        data = record if task == "outcome" else events
        problem = Problem(data, task, study, CohortOptions(), ReadOptions())
        trained = [train(problem, name, SETTINGS[name], training) for name in names]
        assessments[folder] = [evaluate(run, data, Scoring(), *_NO_OPTIONS) for run in trained]
        runs[folder] = trained[0]
        storage.write(out / folder, trained[0], overwrite=True)
    evaluate(
        runs["outcome"], record, Scoring(), *_NO_OPTIONS, html=files.report, overwrite=True, notes=[CAUTION]
    )
    return Demo(files, assessments, _new_patient(runs, seed + 1), _highest_risk(runs["outcome"], seed + 1))


def _new_patient(runs: dict[str, TrainedModel], seed: int) -> NewPatient:
    returning = synthetic_events(50, seed).filter(pl.col("time").n_unique().over("patient_id") > 1)
    patient = returning.filter(pl.col("patient_id") == pl.col("patient_id").first())
    latest = patient.filter(pl.col("time") == pl.col("time").max(), kind="diagnosis").sort("position")
    nodes = {code: f"{system}:{code}" for system, code in latest.select("system", "code").rows()}
    ontology = build_ontology(nodes.values())
    answers = {
        task: explain(runs[task], patient, None, ExplainOptions(reasons=1), *_NO_OPTIONS).to_frame()
        for task in ("medication", "diagnosis")
    }
    diagnoses = {code: ontology.name(node) for code, node in nodes.items()}
    return NewPatient(patient["time"].n_unique(), diagnoses, answers)


def _highest_risk(run: TrainedModel, seed: int) -> pl.DataFrame:
    newcomers = synthetic_record(NEWCOMERS, seed)
    risks = predict(run, newcomers, PredictOptions(), *_NO_OPTIONS).collect()
    highest = risks.sort("score").row(-1, named=True)
    then = QuestionOptions(at=highest["time"].isoformat())
    explanation = explain(run, newcomers, highest["patient_id"], ExplainOptions(), then, ReadOptions())
    return explanation.to_frame()
