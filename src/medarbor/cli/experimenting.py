"""The commands for experiments: `compare`, `reproduce`, `tune`, `split`, `questions` and `score`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from medarbor import api
from medarbor.cli.arguments import (
    FLAT,
    Attributes,
    Cohort,
    Data,
    Json,
    OverwriteResult,
    Reading,
    Settings,
    Study,
    TaskName,
    parse_settings,
)
from medarbor.cli.printing import show_assessment, show_json, show_table
from medarbor.options import (
    DEFAULT_MODEL,
    CohortOptions,
    ComparisonOptions,
    ManyRuns,
    OutsideOptions,
    Paper,
    QuestionOptions,
    TuningOptions,
)
from medarbor.readers import ReadOptions

if TYPE_CHECKING:
    from medarbor.experiments.comparison import Tables

log = logging.getLogger("medarbor")

Seed = Annotated[int, Parameter(help="Decides the split, as it does for train.")]


def compare(
    data: Data,
    /,
    *,
    task: TaskName = None,
    models: str | None = None,
    out: Path = Path("medarbor-compare"),
    html: Path | None = None,
    attributes: Attributes = None,
    settings: Settings = (),
    plan: Annotated[ComparisonOptions, FLAT] = ComparisonOptions(),
    study: Study = QuestionOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Train and score several models over several seeds, beside two simple baselines.

    Run it again to go on with a stopped comparison, or to add models or seeds: finished runs are kept.

    Parameters
    ----------
    models
        Model names with commas between, each with any settings after colons: arbor,hap,hap:levels=2.
        By default arbor, with boosted and logistic for a learning curve.
    out
        The folder for the runs, and for the results as CSV, Markdown and LaTeX.
    html
        Also write a report to this file.
    """
    shared = parse_settings(settings)
    problem = api.training.Problem(data, task, study, cohort, reading)
    comparison = api.experimenting.compare(
        problem, models, shared, plan, out=out, html=html, attributes=attributes
    )
    _show_comparison(comparison, out)
    if html:
        log.info("Wrote the report to %s.", html)


def reproduce(
    paper: Paper,
    data: Data,
    /,
    *,
    task: str | None = None,
    seeds: int | None = None,
    out: Path = Path("medarbor-reproduce"),
    settings: Settings = (),
    many: Annotated[ManyRuns, FLAT] = ManyRuns(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Measure every row of a paper's tables, beside the published figures.

    A raw MIMIC folder first gets the paper's cohort rules. Run it again to go on after a stop. A setting,
    such as --set recipe=paper, is for all the models that have it.

    Parameters
    ----------
    paper
        Whose tables to measure.
    task
        Measure only this task's table.
    seeds
        How many seeds to run: by default 3 for gbert and 5 for hap.
    out
        The folder for the runs, and for the tables as CSV, Markdown and LaTeX.
    """
    shared = parse_settings(settings)
    for comparison in api.experimenting.reproduce(
        paper, data, shared, many, cohort, reading, task=task, seeds=seeds, out=out
    ):
        _show_comparison(comparison, out)


def _show_comparison(comparison: "Tables", out: Path) -> None:
    table, stem = comparison.table(), out / comparison.name
    print(f"{comparison.title}\n")
    show_table(table.columns, table.rows())
    print("", *comparison.notes(), f"Verdict: {' '.join(comparison.verdict())}", "", sep="\n")
    log.info(f"Wrote {stem}.md, {stem}.tex, {stem}.csv and {stem}-runs.csv.")


def tune(
    data: Data,
    /,
    *,
    task: TaskName = None,
    out: Path,
    model: str = DEFAULT_MODEL,
    settings: Settings = (),
    options: Annotated[TuningOptions, FLAT] = TuningOptions(),
    study: Study = QuestionOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Search a model's settings on the validation patients, and save the best run with a table of the trials.

    Settings given with --set stay fixed. Run it again to go on after a stop.

    Parameters
    ----------
    out
        The folder to save the best predictor in, with trials.csv.
    model
        One of those that `medarbor models` lists.
    """
    problem = api.training.Problem(data, task, study, cohort, reading)
    search = api.experimenting.tune(problem, model, parse_settings(settings), options, out=out)
    finished = search.finished()
    rows = (
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row] for row in finished.rows()
    )
    show_table(finished.columns, rows)
    print(f"\nThese are the finished trials, on validation patients. The best is in {out}, with trials.csv.")
    best = [f"{name}={value}" for name, value in search.best_settings().items()]
    print(f"To compare it: --models {':'.join([model, *best])}")


def split(
    data: Data,
    /,
    *,
    out: Path,
    task: str | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
    study: Study = QuestionOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Write each patient's split, as `train` deals them with the same options.

    Parameters
    ----------
    out
        The CSV or Parquet file to write, with the columns patient_id and split.
    task
        The task that the split is for. The default suits medication, diagnosis and procedure.
    overwrite
        Replace the file even if it holds a different split.
    """
    problem = api.training.Problem(data, task, study, cohort, reading)
    table = api.experimenting.split(problem, seed=seed, out=out, overwrite=overwrite)
    sizes = table.group_by("split").len().sort("len", descending=True)
    log.info(f"Wrote {out}: {', '.join(f'{count:,} {name}' for name, count in sizes.rows())}.")


def questions(
    data: Data,
    /,
    *,
    task: TaskName = None,
    out: Path,
    seed: Seed = 0,
    overwrite: OverwriteResult = False,
    study: Study = QuestionOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Write a task's questions, the rows that each may see, and their answers, for another tool.

    Parameters
    ----------
    out
        The folder to write questions.parquet, inputs.parquet and answers.parquet in.
    """
    problem = api.training.Problem(data, task, study, cohort, reading)
    tables = api.experimenting.questions(problem, seed=seed, out=out, overwrite=overwrite)
    for table in tables.values():
        table.write()
    log.info(f"Wrote {', '.join(f'{name}.parquet' for name in tables)} in {out}.")


def score(
    predictions: str,
    data: Data,
    /,
    *,
    task: TaskName = None,
    json: Json = False,
    outside: Annotated[OutsideOptions, FLAT] = OutsideOptions(),
    study: Study = QuestionOptions(),
    cohort: Cohort = CohortOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Score anyone's predictions by our metrics, beside two simple baselines.

    Parameters
    ----------
    predictions
        A table of patient_id, system, code, score and perhaps visit_id; for an outcome, of patient_id, time,
        score and, for several spans, within.
    """
    problem = api.training.Problem(data, task, study, cohort, reading)
    result = api.experimenting.score(predictions, problem, outside)
    if json:
        show_json(result.to_dict())
    else:
        show_assessment(result.assessment)
