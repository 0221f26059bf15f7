"""The verbs that compare and tune models, and exchange splits, questions and predictions with other tools."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from medarbor.api.guard import check_outputs
from medarbor.api.outputs import LongTable, check_earlier_table, is_free
from medarbor.api.predicting import prepare_report
from medarbor.api.training import Problem
from medarbor.errors import MedarborError, option
from medarbor.experiments import learning_curve, papers, tuning
from medarbor.experiments.comparison import Comparison, Tables, parse_candidates, written_files
from medarbor.experiments.exports import TABLES, QuestionTables, split_table
from medarbor.experiments.outside import OutsideScore, score_predictions
from medarbor.experiments.runs import rounds_of, run_all
from medarbor.io.outputs import locked
from medarbor.io.tables import read_table
from medarbor.io.write import check_table_path, write_table
from medarbor.models import configure, find_model
from medarbor.models.own.names import name_of
from medarbor.options import (
    DEFAULT_MODEL,
    CohortOptions,
    ComparisonOptions,
    ManyRuns,
    OutsideOptions,
    Paper,
    Scoring,
    TuningOptions,
    check_seed,
    input_files,
)
from medarbor.readers import ReadOptions, Source
from medarbor.runs import storage
from medarbor.runs.trained import TrainedModel
from medarbor.tasks import find_task


def compare(
    problem: Problem,
    models: Any,
    settings: Mapping[str, Any],
    plan: ComparisonOptions,
    *,
    out: Path | None = None,
    html: Path | None = None,
    attributes: Source | None = None,
) -> Tables:
    """Train and score the models over seeds or folds. With `out`, the runs and tables are kept there."""
    task, study, reading = problem.task, problem.study, problem.reading
    if html and plan.validation:
        raise MedarborError(
            f"The report scores test patients, so {option('html')} does not go with {option('validation')}."
        )
    if html and plan.learning_curve:
        raise MedarborError("A learning curve has no report.", f"Leave out {option('html')}.")
    if models is None:
        models = learning_curve.MODELS if plan.learning_curve else DEFAULT_MODEL
    groups = prepare_report(html, attributes, problem.inputs, reading, plan.overwrite)
    find_task(task).build(task, reading, problem.cohort, study).check(plan)  # before the data is read
    candidates = parse_candidates(models, task, settings)
    for each in candidates:
        if html and find_model(each.model, task)[0].needs_pickle:
            raise MedarborError(
                f"The report is made from saved runs, and {each.label} cannot be saved.",
                f"Leave out {option('html')}, or that model.",
            )
    with TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        name = learning_curve.LearningCurve.name if plan.learning_curve else task
        _check_comparison(folder / name, problem.inputs, reading, plan.overwrite)
        training_set = problem.read()
        rounds = rounds_of(training_set, plan)
        if plan.learning_curve:
            curve = learning_curve.learning_curve(rounds, candidates, plan, folder)
            curve.write(folder)
            return curve
        scored = run_all(rounds, candidates, plan, folder)
        title = f"Models for {training_set.task.prediction if study.within or study.outcome else task}"
        spans = training_set.task.study.spans
        remarks = [f"Figures that name no span are within {spans[-1]}."] if len(spans) > 1 else []
        comparison = Comparison(task, title, scored, remarks=remarks, folds=bool(plan.folds))
        comparison.write(folder)
        if html:
            from medarbor.report import write_comparison

            runs = {
                run.candidate.label: storage.read(run.folder, plan.device, run.candidate.model)
                for run in comparison.firsts()
            }
            write_comparison(
                html,
                comparison.title,
                comparison.verdict(),
                comparison.table(),
                comparison.notes(),
                runs,
                runs[comparison.best].read(problem.data, reading, study, "evaluate"),
                Scoring(first_visits=plan.first_visits, per_patient=plan.per_patient),
                groups,
                folds=bool(plan.folds),
            )
    return comparison


def reproduce(
    paper: Paper,
    data: str | Path,
    settings: Mapping[str, Any],
    many: ManyRuns,
    cohort: CohortOptions,
    reading: ReadOptions,
    *,
    task: str | None = None,
    seeds: int | None = None,
    out: Path,
) -> Iterator[Comparison]:
    """Each of the paper's tables that the data can support, as soon as it is measured and written."""
    tasks = papers.tasks_of(paper, task)
    for each in tasks:
        _check_comparison(out / each, [data, *input_files(cohort)], reading, many.overwrite)
    plan = ComparisonOptions(seeds=papers.SEEDS[paper] if seeds is None else seeds, **vars(many))
    for comparison in papers.reproduce(paper, data, tasks, settings, reading, cohort, plan, out):
        comparison.write(out)
        yield comparison


def _check_comparison(stem: Path, inputs: list[object], reading: ReadOptions, overwrite: bool) -> None:
    files = written_files(stem)
    check_outputs(files, inputs, reading)
    for table in (file for file in files if file.suffix == ".csv"):
        check_earlier_table(table, overwrite, "model", "cpu_seconds")


@dataclass(frozen=True)
class Search:
    best: TrainedModel
    trials: pl.DataFrame

    def finished(self) -> pl.DataFrame:
        """The trials that were trained in full, best first."""
        metric = self.best.task.target_type.headline
        return self.trials.drop_nulls(metric).sort(metric, descending=True)

    def best_settings(self) -> dict[str, Any]:
        """The best trial's value of each setting that was searched or fixed."""
        row = self.trials.filter(status="best").row(0, named=True)
        return {name: value for name, value in row.items() if name in self.best.manifest.settings}


def tune(
    problem: Problem, model: Any, settings: Mapping[str, Any], search: TuningOptions, *, out: Path | None
) -> Search:
    """Search a model's settings on the validation patients. With `out`, the best run is saved there."""
    task, name = problem.task, name_of(model)
    configure(name, task, settings)
    storage.check_savable(name, find_model(name, task)[0])
    with TemporaryDirectory() as scratch:
        folder = out or Path(scratch, "run")
        work = Path(f"{folder}.trials")
        check_outputs([folder, work / "runs"], problem.inputs, problem.reading)
        with locked(folder):
            storage.check_target(folder, overwrite=search.overwrite)
            training_set = problem.read()
            best, trials = tuning.tune(training_set, name, settings, search, work)
            tuning.save(best, trials, folder, work, overwrite=search.overwrite)
    return Search(best, trials)


def split(problem: Problem, *, seed: int, out: Path | None, overwrite: bool) -> pl.DataFrame:
    """`patient_id` and `split`, as `train` deals them with the same seed and options."""
    check_seed(seed)
    if out:
        check_table_path(out)
        check_outputs([out], problem.inputs, problem.reading, could_be_data=False)
    if not problem.names_task:
        problem = replace(problem, given_task="diagnosis")
    table = split_table(problem.read(), seed)
    if out:
        if not (overwrite or is_free(out) or _holds(out, table)):
            raise MedarborError(
                f"{out} exists, and is not this split. Models may have been trained on what it holds.",
                f"Choose another name, or give {option('overwrite')}.",
                option="overwrite",
            )
        write_table([table], out)
    return table


def _holds(path: Path, table: pl.DataFrame) -> bool:
    with suppress(MedarborError):
        earlier = read_table(path, table.columns)
        return earlier.columns == table.columns and earlier.sort(table.columns).equals(table)
    return False


def questions(problem: Problem, *, seed: int, out: Path | None, overwrite: bool) -> dict[str, LongTable]:
    """A task's `questions`, the `inputs` that each may see, and their `answers`."""
    check_seed(seed)
    files = {name: out / f"{name}.parquet" for name in TABLES} if out else {}
    check_outputs(files.values(), problem.inputs, problem.reading)
    for file in files.values():
        check_earlier_table(file, overwrite, "question")
    tables = QuestionTables(problem.read(), seed)
    return {name: LongTable(getattr(tables, name)(), files.get(name)) for name in TABLES}


def score(predictions: Source, problem: Problem, outside: OutsideOptions) -> OutsideScore:
    return score_predictions(predictions, problem.read(), outside)
