"""Outcomes with few labels and with all, as docs/results.md gives them.

python -m benchmarks.few_labels icu --labels 250 1000 --models arbor arbor:pretrain=false logistic boosted
python -m benchmarks.few_labels sepsis
python -m benchmarks.few_labels icu --labels 250 --source FOLDER

Each draw keeps the labels of a few random training patients, and none of a validation patient. With --source,
it keeps no other training record either, and each model is also started from an encoder of sepsis-b, which is
made in FOLDER if need be. The data is read once, and its CPU seconds are given apart.
"""

import argparse
import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import medarbor
from medarbor.features.examples import Examples
from medarbor.features.record import DAY
from medarbor.options import CohortOptions, QuestionOptions, Scoring, TrainingOptions
from medarbor.readers import ReadOptions
from medarbor.runs import creation
from medarbor.runs.trained import TrainedModel
from medarbor.training.hardware import training_hardware
from medarbor.training.splits import TRAIN
from medarbor.training.training_set import TrainingSet

COHORTS = Path(__file__).resolve().parents[2] / "shared/data/open-cohorts"
SHOWN = ("auroc", "auprc", "calibration_slope")


def read(cohort: str, folder: Path) -> TrainingSet:
    names = ["sepsis-a", "sepsis-b"] if cohort == "sepsis" else [cohort]
    files = [next(folder.glob(f"{name}-labels.*")) for name in names]
    events, labels = folder / f"{cohort}.parquet", files[0]
    if len(names) > 1:
        events = pl.read_parquet([folder / f"{name}.parquet" for name in names])
        labels = pl.read_parquet(files)
    study = QuestionOptions(labels=labels)
    return TrainingSet.read(events, "outcome", ReadOptions(), CohortOptions(), study)


def with_few_labels(data: TrainingSet, count: int, draw: int, *, other_records: bool) -> TrainingSet:
    cohort = data.cohort
    labelled = np.flatnonzero((cohort.splits == TRAIN) & (cohort.questions.lengths > 0))
    drawn = np.isin(np.arange(len(cohort)), np.random.default_rng(100 + draw).permutation(labelled)[:count])
    cohort = replace(cohort, questions=cohort.questions.where(drawn[cohort.questions.owners]))
    return replace(data, cohort=cohort if other_records else cohort.where(drawn | (cohort.splits != TRAIN)))


def gains_of_alarms(examples: Examples) -> tuple[np.ndarray, float]:
    """For the 2019 challenge's utility: what an alarm gains over silence in each hour, and the most in all.

    The label is 1 from six hours before the onset.
    """
    is_case, first_cases = examples.answers.lengths > 0, np.full(len(examples), np.inf)
    np.minimum.at(first_cases, examples.owners[is_case], examples.times[is_case])
    hours = (examples.times - first_cases[examples.owners]) / DAY * 24 - 6
    alarm = np.where(hours <= -6, np.maximum((hours + 12) / 6, -0.05), (3 - hours) / 9)
    silence = np.where(hours <= -6, 0, -2 * (hours + 6) / 9)
    gains = np.where(hours > 3, 0, alarm - silence)
    return gains, gains[hours >= -12].sum()


def utility(trained: TrainedModel, validation: Examples, test: Examples, test_scores: np.ndarray) -> float:
    """With the threshold that is best for the validation patients."""
    scores = np.concatenate([each[:, 0] for _, each in trained.model.score_chunks(validation)])
    order = np.argsort(-scores)
    threshold = scores[order[gains_of_alarms(validation)[0][order].cumsum().argmax()]]
    gains, most = gains_of_alarms(test)
    return gains[test_scores >= threshold].sum() / most


def measure(data: TrainingSet, given: TrainingSet, model: str, draw: int, init: Path | None) -> dict:
    name, *pairs = model.split(":")
    source, _, settings = creation.open_source(init, name, "outcome") if init else (None, name, {})
    settings |= dict(pair.split("=") for pair in pairs)
    run = creation.TrainingJob(TrainingOptions(seed=draw, threads=1))
    started = time.process_time()
    trained = creation.train(given, name, settings, run, source=source)
    figures = {"cpu_seconds": time.process_time() - started}
    schema, parts = trained.model.schema, data.split(draw)
    test = schema.examples(parts.test, "all")
    with training_hardware("cpu", 1):
        scored = list(trained.model.score_chunks(test))
        result = schema.task.target_type.measure(schema, trained.calibrator, iter(scored), Scoring())
        if test.sizes.mean() > 10:  # asked every hour
            scores = np.concatenate([each[:, 0] for _, each in scored])
            figures["utility"] = utility(trained, schema.examples(parts.validation, "all"), test, scores)
    return {name: result.metrics[name] for name in SHOWN} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohort", choices=["icu", "discharges", "readmission", "sepsis"])
    parser.add_argument("--labels", type=int, nargs="+", default=[0], help="0 keeps all, in one run")
    parser.add_argument("--models", nargs="+", default=["arbor"])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--source", type=Path)
    parser.add_argument("--cohorts", type=Path, default=COHORTS, help="the folder of the cohorts")
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO if arguments.verbose else logging.ERROR, format="    %(message)s")
    source, started = arguments.source, time.process_time()
    data = read(arguments.cohort, arguments.cohorts)
    print(f"{arguments.cohort}: read in {time.process_time() - started:.0f} CPU s", flush=True)
    if source and not source.exists():
        medarbor.pretrain(arguments.cohorts / "sepsis-b.parquet", out=source, threads=1, progress=False)
    ways = [(model, init) for model in arguments.models for init in ([None, source] if source else [None])]
    for count in arguments.labels:
        for model, init in ways:
            rows = []
            for draw in range(arguments.draws if count else 1):
                given = with_few_labels(data, count, draw, other_records=not source) if count else data
                rows.append(measure(data, given, model, draw, init))
            runs = pl.DataFrame(rows)
            means = ", ".join(f"{name} {value:.4f}" for name, value in runs.mean().row(0, named=True).items())
            each = " ".join(f"{value:.4f}" for value in runs["auroc"])
            title = f"{count or 'all'} labels, {model}{' from the source' if init else ''}"
            print(f"{title}: {means} (draws: {each})", flush=True)


if __name__ == "__main__":
    main()
