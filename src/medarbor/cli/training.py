"""The commands that make a run, and list the models."""

import logging
import os
import shlex
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from medarbor import api
from medarbor.cli.arguments import (
    FLAT,
    Cohort,
    Data,
    Overwrite,
    Reading,
    SavedRun,
    Settings,
    Study,
    TaskName,
    parse_settings,
)
from medarbor.cli.printing import show_table
from medarbor.errors import option
from medarbor.options import CohortOptions, QuestionOptions, TrainingOptions
from medarbor.readers import ReadOptions

if TYPE_CHECKING:
    from medarbor.runs.trained import TrainedModel

log = logging.getLogger("medarbor")

_KEPT_BY_THE_RUN = ("drug_map", "lab_map", "drug_hours", "record", "drug_level")


def train(
    data: Data,
    /,
    *,
    task: TaskName = None,
    out: Path,
    model: str | None = None,
    settings: Settings = (),
    training: Annotated[TrainingOptions, FLAT] = TrainingOptions(),
    study: Study = QuestionOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Train a model and save it as a predictor.

    Parameters
    ----------
    out
        The folder to save the predictor in.
    model
        One of those that `medarbor models` lists. By default arbor, or the model of --init.
    """
    started = time.monotonic()
    try:
        problem = api.training.Problem(data, task, study, cohort, reading)
        trained = api.training.train(
            problem, model, parse_settings(settings), training, out=out, started=started
        )
    except KeyboardInterrupt:
        log.info("Run the same command with --resume to go on from the last finished epoch.")
        raise
    if os.environ.get("RANK", "0") == "0":
        _show_run(trained, out, data, study, reading)


def pretrain(
    data: Data,
    /,
    *,
    out: Path,
    split: str | None = None,
    settings: Settings = (),
    training: Annotated[TrainingOptions, FLAT] = TrainingOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Learn an encoder from the training patients' whole records, with no task and no label.

    Its run can start any outcome or onset, here or at another hospital, and gives vectors of patients.

    Parameters
    ----------
    out
        The folder to save the encoder in.
    split
        A table of patient_id and split. Only its training patients are learnt from.
    """
    trained = api.training.pretrain(
        data, parse_settings(settings), training, cohort, reading, split=split, out=out
    )
    if os.environ.get("RANK", "0") == "0":
        origin = trained.manifest.provenance
        train, *others = (part.patients for part in origin.splits.values())
        print(f"Pre-trained an encoder in {origin.cpu_seconds:.0f} CPU seconds, and saved it in {out}.")
        print(f"It learnt from {train:,} training patients, and never saw the other {sum(others):,}.")
        print(f"To start a model from it, add to `medarbor train`: {shlex.join(['--init', str(out)])}")


def recalibrate(
    run: SavedRun,
    data: Data,
    /,
    *,
    out: Path,
    seed: int = 0,
    overwrite: Overwrite = False,
    study: Study = QuestionOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Keep a predictor's weights, and fit its probabilities and cut-offs to another site's patients.

    Test patients take no part. Where the data marks none, a fifth are held out, as by `train`.

    Parameters
    ----------
    out
        The folder to save the new predictor in.
    seed
        Decides the split, where the data has none.
    """
    trained = api.training.recalibrate(run, data, study, reading, seed=seed, out=out, overwrite=overwrite)
    _show_run(trained, out, data, study, reading)


def models(name: str | None = None, /, *, task: str | None = None) -> None:
    """List the models, or one model's settings.

    Parameters
    ----------
    name
        The model whose settings to list.
    task
        The task to list the models, or show the defaults, for.
    """
    if name is None:
        show_table(["model", "tasks", ""], api.training.models(task).rows())
    else:
        task, settings = api.training.model_settings(name, task)
        show_table(["setting", f"default for {task}", ""], settings.rows())


def _show_run(
    trained: "TrainedModel", out: Path, data: str, study: QuestionOptions, reading: ReadOptions
) -> None:
    origin = trained.manifest.provenance
    done = "Recalibrated" if trained.manifest.adjustments else "Trained"
    print(
        f"{done} {trained.name} for {trained.task.target} in {origin.cpu_seconds:.0f} CPU seconds, "
        f"and saved it in {out}."
    )
    print("Patients: " + ", ".join(f"{part.patients:,} {name}" for name, part in origin.splits.items()) + ".")
    if (table := out / "coefficients.csv").exists():
        print(f"The whole model is in {table}.")
    command = ["medarbor", "evaluate", str(out), data, *_flags_of_the_data(study, reading)]
    print(f"To score it beside the baselines: {shlex.join(command)}")


def _flags_of_the_data(study: QuestionOptions, reading: ReadOptions) -> list[str]:
    """The options that belong to the data and not to the run, and so are given again."""
    flags = ["--labels", str(study.labels)] if study.labels else []
    for name, value in asdict(reading).items():
        if name not in _KEPT_BY_THE_RUN and value != getattr(ReadOptions, name):
            for each in value if isinstance(value, tuple) else [value]:
                flags += [option(name)] if each is True else [option(name), str(each)]
    return flags
