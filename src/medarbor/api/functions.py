"""The functions of `medarbor`. Each sorts its keywords into groups, calls its verb, and returns frames."""

import logging
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import polars as pl

from medarbor import api
from medarbor.api.keywords import Keywords, checked, path_of, path_or_none, settings_of, with_work_options
from medarbor.api.predictor import Predictor, trained_model
from medarbor.options import (
    DEFAULT_MODEL,
    CohortOptions,
    ComparisonOptions,
    Device,
    LabelOptions,
    ManyRuns,
    OutsideOptions,
    Paper,
    QuestionOptions,
    Scoring,
    TrainingOptions,
    TuningOptions,
)
from medarbor.readers import ReadOptions, Source, read_events

if TYPE_CHECKING:
    from medarbor.experiments.comparison import Tables

log = logging.getLogger("medarbor")

StrPath = str | os.PathLike[str]
_OF_A_PROBLEM = QuestionOptions, CohortOptions, ReadOptions


def _problem(data: Source, task: str | None, given: Keywords) -> "api.training.Problem":
    groups = given[QuestionOptions], given[CohortOptions], given[ReadOptions]
    return api.training.Problem(data, given.task(task), *groups)


@with_work_options
def read(data: Source, **options: Any) -> pl.DataFrame:
    """Read a file, a folder, a database, or a polars or pandas frame as a clean event table.

    `options` are the reading options of the commands, such as `format`, `columns` and `drug_map`.
    """
    return read_events(data, Keywords(options, ReadOptions)[ReadOptions]).public()


@with_work_options
def inspect(
    data: Source,
    *,
    drugs: StrPath | None = None,
    labs: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """What the data holds, and what was left out and why, as `medarbor inspect --json` gives it."""
    reading = Keywords(options, ReadOptions)[ReadOptions]
    return api.reading.inspect(
        data,
        reading,
        drugs=path_or_none(drugs, "drugs"),
        labs=path_or_none(labs, "labs"),
        overwrite=overwrite,
    )


@with_work_options
def convert(data: Source, out: StrPath, *, overwrite: bool = False, **options: Any) -> None:
    """Write the data as one clean event table, or as a MEDS data set, as `medarbor convert` does."""
    reading = Keywords(options, ReadOptions)[ReadOptions]
    api.reading.convert(data, reading, out=path_of(out, "out"), overwrite=overwrite)


@with_work_options
def labels(
    data: Source,
    outcome: str | Iterable[str] | None = None,
    at: str | None = None,
    within: str | None = None,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """Label an outcome, as a frame of `patient_id`, `time`, `label`, `duration` and `event`.

    `options` are the other options of `medarbor labels`, such as `gap` and `min_age`.
    """
    options |= {"outcome": outcome, "at": at, "within": within}
    given = Keywords(options, LabelOptions, QuestionOptions, ReadOptions)
    groups = given[LabelOptions], given[QuestionOptions], given[ReadOptions]
    labelled = api.labelling.labels(data, *groups, out=path_or_none(out, "out"), overwrite=overwrite)
    if causes := labelled.causes():
        log.warning(f"Questions asked: {labelled.rows.height:,}. Left out: {causes}.")
    return labelled.rows


@with_work_options
def train(
    data: Source,
    task: str | None = None,
    model: Any = None,
    *,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    threads: int | None = None,
    device: Device = "auto",
    progress: bool = True,
    **options: Any,
) -> Predictor:
    """Train a model. With `out`, training is checkpointed and the predictor is saved there.

    `model` is a name, a subclass of `medarbor.Network` or, for an outcome, a scikit-learn classifier. By
    default it is arbor, or the model of `init`. `settings` are the model's, as with `--set`. `options` are
    the other options of `medarbor train`, such as `outcome`, `hierarchy` and `min_visits`.
    """
    started = time.monotonic()
    options |= {"seed": seed, "overwrite": overwrite, "resume": resume, "threads": threads, "device": device}
    given = Keywords(options, TrainingOptions, *_OF_A_PROBLEM)
    trained = api.training.train(
        _problem(data, task, given),
        model,
        settings_of(settings),
        given[TrainingOptions],
        out=path_or_none(out, "out"),
        progress=progress,
        started=started,
    )
    return Predictor(trained)


@with_work_options
def pretrain(
    data: Source,
    *,
    settings: Mapping[str, Any] | None = None,
    split: Source | None = None,
    out: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> Predictor:
    """Pre-train arbor's encoder on the training patients' records, with no task and no label.

    The result gives `vectors`. Saved with `out`, it can be the `init` of any outcome or onset. `options` are
    the other options of `medarbor pretrain`, such as `seed` and `hierarchy`.
    """
    given = Keywords(options, TrainingOptions, CohortOptions, ReadOptions)
    groups = given[TrainingOptions], given[CohortOptions], given[ReadOptions]
    table = Keywords({"split": split}, QuestionOptions)[QuestionOptions].split
    folder = path_or_none(out, "out")
    return Predictor(
        api.training.pretrain(
            data, settings_of(settings), *groups, split=table, out=folder, progress=progress
        )
    )


@with_work_options
def recalibrate(
    predictor: Predictor,
    data: Source,
    *,
    seed: int = 0,
    out: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Predictor:
    """A predictor with the same weights, whose probabilities and cut-offs are fitted to these patients."""
    given = Keywords(options, QuestionOptions, ReadOptions)
    trained = api.training.recalibrate(
        trained_model(predictor),
        data,
        given[QuestionOptions],
        given[ReadOptions],
        seed=checked(int, seed, "seed"),
        out=path_or_none(out, "out"),
        overwrite=overwrite,
    )
    return Predictor(trained)


def load(path: StrPath, *, device: Device = "cpu", model: Any = None) -> Predictor:
    """Open a saved predictor. No code from the folder is run: for a model of your own, give its class."""
    from medarbor.models.own.names import name_of
    from medarbor.runs import storage

    return Predictor(storage.read(path_of(path, "path"), device, model and name_of(model)))


@with_work_options
def write_report(
    predictor: Predictor,
    data: Source,
    path: StrPath,
    *,
    attributes: Source | None = None,
    first_visits: bool = False,
    per_patient: bool = False,
    recall: float | None = None,
    interactions: StrPath | None = None,
    interaction_penalty: float = 0.0,
    overwrite: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """Write the validation report of `medarbor evaluate --html`, and return what `Predictor.evaluate` does.

    `attributes` is a file or frame of `patient_id` and columns such as sex, age or site, to give results by.
    """
    options |= {"first_visits": first_visits, "per_patient": per_patient, "recall": recall}
    options |= {"interactions": interactions, "interaction_penalty": interaction_penalty}
    given = Keywords(options, Scoring, QuestionOptions, ReadOptions)
    assessment = api.predicting.evaluate(
        trained_model(predictor),
        data,
        given[Scoring],
        given[QuestionOptions],
        given[ReadOptions],
        html=path_of(path, "path"),
        attributes=attributes,
        overwrite=overwrite,
    )
    return assessment.to_frame()


@with_work_options
def vectors(
    predictor: Predictor, data: Source, *, out: StrPath | None = None, overwrite: bool = False, **options: Any
) -> pl.DataFrame:
    """`patient_id`, `time` and `vector`: what the network makes of each record, as it was known `at` some
    moment, or at each time in the table `labels`."""
    given = Keywords(options, QuestionOptions, ReadOptions)
    groups = given[QuestionOptions], given[ReadOptions]
    run, file = trained_model(predictor), path_or_none(out, "out")
    return api.predicting.vectors(run, data, *groups, out=file, overwrite=overwrite).collect()


def embeddings(predictor: Predictor, out: StrPath, *, overwrite: bool = False) -> dict[str, dict[str, Any]]:
    """Write the vectors of codes in the folder `out`, and return what `medarbor embeddings --json` prints."""
    agreements = api.predicting.embeddings(
        trained_model(predictor), out=path_of(out, "out"), overwrite=overwrite
    )
    return {kind: asdict(agreement) for kind, agreement in agreements.items()}


@with_work_options
def compare(
    data: Source,
    task: str | None = None,
    models: str | Iterable[Any] | None = None,
    *,
    seeds: int = 3,
    settings: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
    validation: bool = False,
    first_visits: bool = False,
    per_patient: bool = False,
    device: Device = "auto",
    html: StrPath | None = None,
    attributes: Source | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Train and score models, such as `["arbor", "hap:levels=2", MyNetwork]`: one row a model or baseline.

    With `out`, runs and results are kept there, and a second call trains only what is missing. With
    `learning_curve=True`, those rows stand once for each number of `labels`. The other arguments are those of
    `medarbor compare`.
    """
    options |= {"seeds": seeds, "validation": validation, "device": device}
    options |= {"first_visits": first_visits, "per_patient": per_patient}
    given = Keywords(options, ComparisonOptions, *_OF_A_PROBLEM)
    comparison = api.experimenting.compare(
        _problem(data, task, given),
        models,
        settings_of(settings),
        given[ComparisonOptions],
        out=path_or_none(out, "out"),
        html=path_or_none(html, "html"),
        attributes=attributes,
    )
    return _summary(comparison)


@with_work_options
def reproduce(
    paper: Paper,
    data: StrPath,
    out: StrPath,
    *,
    task: str | None = None,
    seeds: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, pl.DataFrame]:
    """Measure the tables of `"gbert"` or `"hap"`: for each task, what `compare` returns."""
    given = Keywords(options, ManyRuns, CohortOptions, ReadOptions)
    comparisons = api.experimenting.reproduce(
        paper,
        os.fspath(data),
        settings_of(settings),
        given[ManyRuns],
        given[CohortOptions],
        given[ReadOptions],
        task=task,
        seeds=seeds,
        out=path_of(out, "out"),
    )
    return {comparison.name: _summary(comparison) for comparison in comparisons}


def _summary(comparison: "Tables") -> pl.DataFrame:
    log.info(f"Verdict: {' '.join(comparison.verdict())}")
    return comparison.summary


@with_work_options
def tune(
    data: Source,
    task: str | None = None,
    model: Any = DEFAULT_MODEL,
    *,
    trials: int = 20,
    settings: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
    **options: Any,
) -> tuple[Predictor, pl.DataFrame]:
    """Search a model's settings on the validation patients: the best predictor, and a row for each trial.

    `settings` stay fixed. With `out`, both are saved there, and a stopped search goes on when called again.
    """
    given = Keywords(options | {"trials": trials}, TuningOptions, *_OF_A_PROBLEM)
    problem, folder = _problem(data, task, given), path_or_none(out, "out")
    search = api.experimenting.tune(problem, model, settings_of(settings), given[TuningOptions], out=folder)
    return Predictor(search.best), search.trials


@with_work_options
def split(
    data: Source,
    task: str | None = None,
    *,
    seed: int = 0,
    out: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """`patient_id` and `split`, as `train` deals them with the same seed and options."""
    given = Keywords(options, *_OF_A_PROBLEM)
    seed, file = checked(int, seed, "seed"), path_or_none(out, "out")
    return api.experimenting.split(_problem(data, task, given), seed=seed, out=file, overwrite=overwrite)


@with_work_options
def questions(
    data: Source,
    task: str | None = None,
    *,
    seed: int = 0,
    out: StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, pl.DataFrame]:
    """A task's `questions`, the `inputs` that each may see, and their `answers`, as three frames."""
    given = Keywords(options, *_OF_A_PROBLEM)
    seed, folder = checked(int, seed, "seed"), path_or_none(out, "out")
    tables = api.experimenting.questions(
        _problem(data, task, given), seed=seed, out=folder, overwrite=overwrite
    )
    return {name: table.collect() for name, table in tables.items()}


@with_work_options
def score(predictions: Source, data: Source, task: str | None = None, **options: Any) -> pl.DataFrame:
    """Score anyone's predictions, and return what `Predictor.evaluate` does. Their model is `predictions`."""
    given = Keywords(options, OutsideOptions, *_OF_A_PROBLEM)
    scored = api.experimenting.score(predictions, _problem(data, task, given), given[OutsideOptions])
    return scored.assessment.to_frame()
