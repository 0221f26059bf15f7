"""The verbs that use a run: `evaluate`, `predict`, `explain`, `vectors` and `embeddings`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from medarbor.api.guard import check_outputs
from medarbor.api.outputs import LongTable, check_earlier_report, check_earlier_table
from medarbor.errors import MedarborError, option, printable
from medarbor.events.schema import KINDS, Kind
from medarbor.io.addresses import without_password
from medarbor.io.tables import is_parquet
from medarbor.io.write import check_table_path, write_table
from medarbor.options import Device, ExplainOptions, PredictOptions, QuestionOptions, Scoring, input_files
from medarbor.readers import ReadOptions, Source
from medarbor.runs import storage
from medarbor.runs.assessment import Assessment, assess
from medarbor.runs.explain.embeddings import Agreement
from medarbor.runs.explain.overall import Overall, overall_in
from medarbor.runs.explain.patient import Explanation, explain_in
from medarbor.runs.prediction import predictions
from medarbor.runs.trained import TrainedModel
from medarbor.runs.vectors import patient_vectors

if TYPE_CHECKING:
    from medarbor.report.attributes import Attributes

log = logging.getLogger("medarbor")

RunOrFolder = TrainedModel | Path


def open_run(run: RunOrFolder, device: Device, *, for_answers: bool = True) -> TrainedModel:
    trained = storage.read(run.expanduser(), device) if isinstance(run, Path) else run
    if for_answers:
        trained.require_answers()
    return trained


def prepare_report(
    html: Path | None, attributes: Source | None, inputs: list[object], reading: ReadOptions, overwrite: bool
) -> "Attributes | None":
    """Before any work: refuse a report that could not be written, and read the attributes for it."""
    if html is None:
        if attributes is not None:
            raise MedarborError(f"{option('attributes')} is for the report.", f"Add {option('html')}.")
        return None
    from medarbor.report.attributes import Attributes

    if isinstance(attributes, str | os.PathLike):
        attributes = without_password(os.fspath(attributes))
    check_outputs([html], [*inputs, attributes], reading)
    check_earlier_report(html, overwrite)
    return None if attributes is None else Attributes.read(attributes, reading.encoding)


def _check_table(
    out: Path, inputs: list[object], reading: ReadOptions, overwrite: bool, *columns: str
) -> None:
    """Before any work: refuse a table that could not be written. An earlier one has these columns."""
    check_table_path(out)
    check_outputs([out], inputs, reading, could_be_data=False)
    check_earlier_table(out, overwrite, *columns)


def evaluate(
    run: RunOrFolder,
    data: Source,
    scoring: Scoring,
    study: QuestionOptions,
    reading: ReadOptions,
    *,
    device: Device = "auto",
    html: Path | None = None,
    attributes: Source | None = None,
    overwrite: bool = False,
    notes: Sequence[str] = (),
) -> Assessment:
    """Score a run beside the baselines. With `html`, write its report too, with any `notes` at the top."""
    groups = prepare_report(html, attributes, [run, data, *input_files(scoring, study)], reading, overwrite)
    trained = open_run(run, device)
    new_data = trained.read(data, reading, study, "evaluate", scoring.interactions)
    if html is None:
        return assess(trained, new_data, scoring)
    from medarbor.report import write_evaluation

    return write_evaluation(html, trained, new_data, scoring, groups, notes)


def predict(
    run: RunOrFolder,
    data: Source,
    wanted: PredictOptions,
    study: QuestionOptions,
    reading: ReadOptions,
    *,
    device: Device = "auto",
    out: Path | None = None,
    overwrite: bool = False,
) -> LongTable:
    if out:
        _check_table(
            out, [run, data, *input_files(wanted, study)], reading, overwrite, "patient_id", "time", "score"
        )
    return LongTable(predictions(open_run(run, device), data, reading, study, wanted), out)


def explain(
    run: RunOrFolder,
    data: Source,
    patient: str | int | None,
    wanted: ExplainOptions,
    study: QuestionOptions,
    reading: ReadOptions,
    *,
    device: Device = "cpu",
    overall: bool = False,
    out: Path | None = None,
    overwrite: bool = False,
) -> Explanation | Overall:
    """One patient's predictions or, with `overall`, what the run relies on in all of them."""
    if overall and patient is not None:
        raise MedarborError(f"{option('overall')} is for all patients.", f"Leave out {option('patient')}.")
    if out and not overall:
        raise MedarborError(f"{option('out')} is for the ranking of inputs.", f"Add {option('overall')}.")
    if out:
        _check_table(out, [run, data, *input_files(study)], reading, overwrite, "rank", "importance", "leak")
    trained = open_run(run, device)
    if not overall:
        return explain_in(trained, trained.shards(data, reading, study, "predict"), patient, wanted)
    found = overall_in(trained, data, reading, study, wanted.codes)
    log.info("%s", " ".join(found.notes))
    if found.leak_warning:
        log.warning("%s", printable(found.leak_warning))
    if out:
        write_table([found.to_frame()], out)
    return found


def vectors(
    run: RunOrFolder,
    data: Source,
    study: QuestionOptions,
    reading: ReadOptions,
    *,
    device: Device = "auto",
    out: Path | None = None,
    overwrite: bool = False,
) -> LongTable:
    if out:
        vector = "vector" if is_parquet(out) else "vector_0"
        _check_table(out, [run, data, *input_files(study)], reading, overwrite, "patient_id", vector)
    return LongTable(patient_vectors(open_run(run, device, for_answers=False), data, reading, study), out)


def embeddings(run: RunOrFolder, *, out: Path, overwrite: bool = False) -> dict[Kind, Agreement]:
    """Write the vectors of each kind of code, and measure how well they follow the ontology."""
    from medarbor.report.vectors import write_vectors

    for kind in KINDS:
        check_earlier_table(out / f"{kind}-metadata.tsv", overwrite, "code", "system", "category")
        check_earlier_table(out / f"{kind}-attention.csv", overwrite, "code", "ancestor", "attention")
    return write_vectors(open_run(run, "cpu"), out)
