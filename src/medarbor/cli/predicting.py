"""The commands that use a run: `evaluate`, `predict`, `explain`, `vectors` and `embeddings`."""

import logging
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from medarbor import api
from medarbor.cli.arguments import (
    FLAT,
    Attributes,
    Computing,
    Data,
    Json,
    OverwriteResult,
    Reading,
    SavedRun,
    Study,
)
from medarbor.cli.printing import show_assessment, show_json, show_table
from medarbor.cli.reasons import show_explanation
from medarbor.options import ExplainOptions, PredictOptions, QuestionOptions, Scoring
from medarbor.readers import ReadOptions

log = logging.getLogger("medarbor")


def evaluate(
    run: SavedRun,
    data: Data,
    /,
    *,
    json: Json = False,
    html: Path | None = None,
    attributes: Attributes = None,
    overwrite: OverwriteResult = False,
    scoring: Annotated[Scoring, FLAT] = Scoring(),
    device: Computing = "auto",
    study: Study = QuestionOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Score a predictor, and say whether it beats two simple baselines.

    It scores the test patients if the data marks them or is what the run was trained on; otherwise everyone.

    Parameters
    ----------
    html
        Also write a validation report to this file.
    """
    assessment = api.predicting.evaluate(
        run,
        data,
        scoring,
        study,
        reading,
        device=device,
        html=html,
        attributes=attributes,
        overwrite=overwrite,
    )
    if html:
        log.info("Wrote the report to %s.", html)
    if json:
        show_json(assessment.to_dict())
    else:
        show_assessment(assessment)


def predict(
    run: SavedRun,
    data: Data,
    /,
    *,
    out: Path | None = None,
    overwrite: OverwriteResult = False,
    wanted: Annotated[PredictOptions, FLAT] = PredictOptions(),
    device: Computing = "auto",
    study: Study = QuestionOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Write each patient's predictions.

    Medications are for the patient's latest visit, and diagnoses and procedures for the visit after it. A
    risk is for the moments that the run was trained on, unless --at or --labels gives others.

    Parameters
    ----------
    out
        The CSV or Parquet file to write, instead of CSV on standard output.
    """
    api.predicting.predict(
        run, data, wanted, study, reading, device=device, out=out, overwrite=overwrite
    ).write()
    if out:
        log.info("Wrote the predictions to %s.", out)


def explain(
    run: SavedRun,
    data: Data,
    /,
    *,
    patient: str | None = None,
    overall: bool = False,
    out: Path | None = None,
    overwrite: OverwriteResult = False,
    wanted: Annotated[ExplainOptions, Parameter(name="*", consume_multiple=True)] = ExplainOptions(),
    json: Json = False,
    device: Computing = "cpu",
    study: Study = QuestionOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Show which of a patient's codes raised or lowered each prediction, or what a run relies on overall.

    Each code is taken out of the record, and the model is asked again.

    Parameters
    ----------
    patient
        The patient's id; needless if the data holds only one.
    overall
        Rank the tests, codes and groups over all patients, and flag any that alone nearly gives the answer.
    out
        For --overall: also write every input's row to this CSV or Parquet file.
    """
    found = api.predicting.explain(
        run,
        data,
        patient,
        wanted,
        study,
        reading,
        device=device,
        overall=overall,
        out=out,
        overwrite=overwrite,
    )
    if out:
        log.info("Wrote the ranking to %s.", out)
    if json:
        show_json(found.to_dict())
    else:
        show_explanation(found)


def vectors(
    run: SavedRun,
    data: Data,
    /,
    *,
    out: Path,
    overwrite: OverwriteResult = False,
    device: Computing = "auto",
    study: Study = QuestionOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Write one vector for each patient, from what was known at --at or at the end of their record.

    With --labels, write one for each row of that table, which needs only patient_id and time.

    Parameters
    ----------
    out
        The Parquet file to write, with patient_id, time and vector; or a CSV file, with a column a number.
    """
    api.predicting.vectors(run, data, study, reading, device=device, out=out, overwrite=overwrite).write()
    log.info("Wrote the vectors to %s.", out)


def embeddings(
    run: SavedRun, /, *, out: Path, json: Json = False, overwrite: OverwriteResult = False
) -> None:
    """Write a model's code vectors, a map of them, and each code's attention on its ancestors.

    It also measures how well neighbouring codes share a top-level category, with and without the ontology.

    Parameters
    ----------
    out
        The folder to write in. The TSV files are those that the Embedding Projector loads.
    """
    from medarbor.runs.explain.embeddings import NEIGHBOURS

    agreements = api.predicting.embeddings(run, out=out, overwrite=overwrite)
    log.info("Wrote the vectors, their labels and their maps in %s.", out)
    if json:
        show_json({kind: asdict(agreement) for kind, agreement in agreements.items()})
        return
    print(f"The share of a code's {NEIGHBOURS} nearest neighbours that are in its top-level category:\n")
    rows = (
        [kind, *("" if share is None else f"{share:.1%}" for share in astuple(agreement))]
        for kind, agreement in agreements.items()
    )
    show_table(["codes", "with the ontology", "without it", "by chance"], rows)
