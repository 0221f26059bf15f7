"""The verb `labels`. It needs no model, and so no PyTorch."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from medarbor.api.guard import check_outputs
from medarbor.api.outputs import check_new
from medarbor.errors import MedarborError, option
from medarbor.io.tables import is_parquet
from medarbor.io.write import check_events_path, write_csv, write_parquet
from medarbor.options import LabelOptions, QuestionOptions, input_files
from medarbor.readers import ReadOptions, Source, read_events
from medarbor.readers.labels import read_labels
from medarbor.study.attrition import Questions
from medarbor.study.definition import Study
from medarbor.study.label_tables import own_span
from medarbor.study.outcomes import one_class
from medarbor.study.outline import fuller_outline, needs_only_stays
from medarbor.study.questions import check_outcome, with_outcome

log = logging.getLogger("medarbor")


def labels(
    data: Source,
    labelling: LabelOptions,
    study: QuestionOptions,
    reading: ReadOptions,
    *,
    out: Path | None = None,
    overwrite: bool = False,
) -> Questions:
    """The questions that `train` would ask with these options. With `out`, they are written there."""
    if out:
        check_events_path(out)
        check_outputs([out], [data, *input_files(labelling, study)], reading, could_be_data=False)
        check_new(out, overwrite)
    labelled = _label(data, reading, study, labelling.hierarchy)
    if out:
        _write(labelled.rows, out)
    return labelled


def _label(
    source: Source, reading: ReadOptions, study_options: QuestionOptions, hierarchies: Sequence[str]
) -> Questions:
    if reading.record == "codes":
        raise MedarborError(
            f"Labels need the ends of visits and the deaths. Leave out {option('record', 'codes')}."
        )
    if study_options.split is not None:
        raise MedarborError(
            f"Labels are made for every patient, whatever the split. Leave out {option('split')}."
        )
    study = Study().for_answers(study_options)
    if study_options.labels is None:
        check_outcome(study)
    table = None if study_options.labels is None else read_labels(study_options.labels, reading)
    if table is not None and not study.within:
        study = replace(study, within=own_span(table))
    in_outline = partial(fuller_outline, study) if needs_only_stays(study) and not hierarchies else None
    events = read_events(source, replace(reading, record="whole"), in_outline=in_outline)
    if hierarchies:
        from medarbor.training.training_set import with_hierarchies

        events = with_hierarchies(events, hierarchies, reading.encoding)
    asked = with_outcome(study, events, table).over(events)
    if message := one_class(asked.counts.cases, asked.rows.height):
        log.warning(message)
    return asked.with_rows(
        asked.rows.select("patient_id", "time", "label", pl.col("duration").round(6), "event")
    )


def _write(labels: pl.DataFrame, path: Path) -> None:
    """As MEDS's label table if the path ends in .parquet, and otherwise as CSV."""
    if not is_parquet(path):
        whole_seconds = (labels["time"].dt.microsecond() == 0).all()
        write_csv(
            [labels.with_columns(pl.col("time").dt.to_string("%F %T" + "%.6f" * (not whole_seconds)))], path
        )
        return
    if censored := labels["label"].null_count():
        log.warning(
            f"MEDS's label table cannot hold the {censored:,} censored questions. Without them the outcome "
            "looks commoner than it is. To keep them, end the name in .csv."
        )
        labels = labels.drop_nulls("label")
    numbers = labels["patient_id"].cast(pl.Int64, strict=False)
    if not numbers.cast(pl.String).equals(labels["patient_id"]):
        raise MedarborError(
            f"{path} would be a MEDS label table, whose ids are whole numbers, and this data's are not. "
            "End the name in .csv."
        )
    meds = labels.select(subject_id=numbers, prediction_time="time", boolean_value=pl.col("label") == 1)
    write_parquet([meds.sort("subject_id", "prediction_time")], path)
