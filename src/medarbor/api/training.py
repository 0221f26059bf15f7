"""The verbs that make a run, `train`, `pretrain` and `recalibrate`, and the list of models."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from medarbor.api.guard import check_outputs
from medarbor.api.predicting import RunOrFolder, open_run
from medarbor.errors import MedarborError, option, setting
from medarbor.models import MODELS, configure, find_model, tasks_of
from medarbor.models.own.names import installed, name_of
from medarbor.options import DEFAULT_MODEL, CohortOptions, QuestionOptions, TrainingOptions, input_files
from medarbor.readers import ReadOptions, Source
from medarbor.runs import creation, recalibration, storage
from medarbor.runs.trained import TrainedModel
from medarbor.tasks import TASKS, find_task
from medarbor.tasks.pretraining import PRETRAINING
from medarbor.training.conventions import TODAY, Conventions
from medarbor.training.hardware import find_device, process_group, training_hardware
from medarbor.training.progress import progress_bar
from medarbor.training.sharing import sharing_shards
from medarbor.training.training_set import TrainingSet


@dataclass(frozen=True)
class Problem:
    """Some data, and the options that say what is to be learnt from it."""

    data: Source
    given_task: str | None
    study: QuestionOptions
    cohort: CohortOptions
    reading: ReadOptions

    @property
    def names_task(self) -> bool:
        """A study that has an outcome or labels needs no task named."""
        return self.given_task is not None or bool(self.study.outcome) or self.study.labels is not None

    @property
    def task(self) -> str:
        if not self.names_task:
            raise MedarborError(
                "There is nothing to predict.",
                f"Give {option('task')} ({', '.join(TASKS)}), {option('outcome')} or {option('study')}.",
                option="task",
            )
        return "outcome" if self.given_task is None else self.given_task

    @property
    def inputs(self) -> list[object]:
        """The files that no output may replace."""
        return [self.data, *input_files(self.study, self.cohort)]

    def read(self, *, scoring: bool = True, conventions: Conventions = TODAY) -> TrainingSet:
        options = self.reading, self.cohort, self.study
        return TrainingSet.read(self.data, self.task, *options, scoring=scoring, conventions=conventions)


def train(
    problem: Problem,
    model: Any,
    settings: Mapping[str, Any],
    training: TrainingOptions,
    *,
    out: Path | None = None,
    progress: bool = True,
    started: float | None = None,
) -> TrainedModel:
    """Train `model`: by default the one of `training.init`, or else the default model.

    A time limit counts from `started`, so that it covers importing this module.
    """
    task, reading = problem.task, problem.reading
    name, source = None if model is None else name_of(model), None
    if training.init:
        source, name, inherited = creation.open_source(training.init, name, task)
        settings = {**inherited, **settings}
        reading = replace(reading, drug_level=reading.drug_level or source.task.drug_level)
    name = DEFAULT_MODEL if name is None else name
    configure(name, task, settings)
    if out:
        storage.check_savable(name, find_model(name, task)[0])
    check_outputs([out], [*problem.inputs, training.init], reading)
    with (
        creation.claim_folder(training, out, started or time.monotonic()) as job,
        process_group(find_device(training.device)),
    ):
        with sharing_shards():
            training_set = replace(problem, reading=reading).read(scoring=False, conventions=job.conventions)
        if source and training_set.hierarchy is None:
            training_set = replace(training_set, hierarchy=source.model.schema.hierarchy)
        with progress_bar(name, shown=progress) as bar:
            return creation.train(training_set, name, settings, job, bar, source)


def pretrain(
    data: Source,
    settings: Mapping[str, Any],
    training: TrainingOptions,
    cohort: CohortOptions,
    reading: ReadOptions,
    *,
    split: Any = None,
    out: Path | None = None,
    progress: bool = True,
) -> TrainedModel:
    """A run of `arbor`'s encoder alone, which learns from the training patients' records with no label."""
    if not configure(DEFAULT_MODEL, PRETRAINING, settings).model_dump()["pretrain"]:
        raise MedarborError(f"With {setting('pretrain', 'false')}, there is nothing to do.", "Leave it out.")
    problem = Problem(data, PRETRAINING, QuestionOptions(split=split), cohort, reading)
    return train(problem, DEFAULT_MODEL, settings, training, out=out, progress=progress)


def recalibrate(
    run: RunOrFolder,
    data: Source,
    study: QuestionOptions,
    reading: ReadOptions,
    *,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
) -> TrainedModel:
    """A run with the same weights, whose probabilities and cut-offs are fitted to these patients."""
    training = TrainingOptions(seed=seed, overwrite=overwrite)
    check_outputs([out], [run, data, *input_files(study)], reading)
    source = open_run(run, "cpu")
    with creation.claim_folder(training, out, 0), training_hardware("cpu", None):
        local = source.read(data, reading, study, "train")
        trained = recalibration.recalibrate(source, local, source.reading(reading), seed)
        if out:
            storage.write(out, trained, overwrite=overwrite)
    return trained


def models(task: str | None = None) -> pl.DataFrame:
    """Each `model` that works for the task, or for any, with its `tasks` and its `description`."""
    if task:
        find_task(task)
    rows = []
    for name in [*MODELS, *installed()]:
        tasks = tasks_of(name)
        if task is None or task in tasks:
            _, config = find_model(name, task or tasks[0])
            rows.append((name, ", ".join(tasks), config.__doc__ or ""))
    return pl.DataFrame(rows, schema=["model", "tasks", "description"], orient="row")


def model_settings(name: str, task: str | None = None) -> tuple[str, pl.DataFrame]:
    """A task of the model, and each `setting` with its `default` for that task and its `description`."""
    if task is None:
        tasks = tasks_of(name) if name in MODELS else ["medication"]
        task = "medication" if "medication" in tasks else tasks[0]
    config = configure(name, task, {})
    fields = type(config).model_fields
    rows = [(key, str(value).lower(), fields[key].description or "") for key, value in config]
    return task, pl.DataFrame(rows, schema=["setting", "default", "description"], orient="row")
