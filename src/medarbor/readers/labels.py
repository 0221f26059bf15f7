"""Read a table of labels: ours, or MEDS's."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.dates import parse_times
from medarbor.events.options import DEFAULTS, ReadOptions
from medarbor.events.raw import cell, identifier, refuse
from medarbor.io.batch import RowBatch, in_one_batch
from medarbor.io.listing import walk
from medarbor.io.tables import Source, Table, stem, to_text
from medarbor.readers.columns import OUTCOME_COLUMNS, column_mapping, with_clocks
from medarbor.readers.event_table import wide

log = logging.getLogger("medarbor")

_NAMES = {
    "patient_id": ("patient_id", "subject_id"),
    "time": ("prediction_time", "time"),
    "label": ("label", "boolean_value"),
    "duration": ("duration",),
    "event": ("event",),
}
_HINTS = [name for names in _NAMES.values() for name in names]
_WORDS = dict.fromkeys(["0", "false", "f", "no", "n"], 0) | dict.fromkeys(["1", "true", "t", "yes", "y"], 1)
_EVENTS = _WORDS | {"2": 2}
_REMEDY = (
    "A label table has patient_id, time, and either label or both duration and event; or MEDS's subject_id, "
    "prediction_time and boolean_value."
)


def read_labels(source: Source, options: ReadOptions = DEFAULTS, *, answers: bool = True) -> pl.DataFrame:
    """`patient_id`, `time` and `timed`, from a file, folder or frame. `timed` is false for a bare date.

    With `answers`, also `label`, or `duration` and `event`, or all three. They are null where blank.
    """
    name = str(source) if isinstance(source, str | os.PathLike) else "the label table"
    renamed = column_mapping(options).names
    names = {ours: (*usual, renamed.get(ours, ours)) for ours, usual in _NAMES.items()}
    names |= {ours: (renamed[ours],) for ours in OUTCOME_COLUMNS if ours in renamed}
    parts = []
    tables = _tables(source, options)
    wanted = ["patient_id", "time", *(_answer_columns(tables[0], names) if answers and tables else ())]
    for table in tables:
        if table.first_of("split"):
            log.warning(
                f"The column split of {table.name} is not used. To use it, give the table as "
                f"{option('split')} too."
            )
        columns = {ours: table.first_of(*names[ours]) or renamed.get(ours, ours) for ours in wanted}
        parts += [RowBatch(file, to_text(rows, file)) for file, rows in _batches(table, columns, options)]
    rows = in_one_batch(parts, wanted).rows.with_columns(identifier("patient_id"))
    if rows.is_empty():
        raise MedarborError(f"{name} has no rows.", _REMEDY)
    notes: list[str] = []
    rows = rows.with_columns(parse_times(rows, options.date_order, notes))
    for note in notes:
        log.warning(f"{name}: {note}")
    refuse(
        rows, pl.col("patient_id").is_null(), "the patient's id is blank.", "Fill it in, or remove the row."
    )
    refuse(rows, pl.col("time").is_null(), "the time is blank.", "Fill it in, or remove the row.")
    return _with_answers(rows, wanted[2:]).select(*wanted, "timed")


def _batches(table: Table, columns: dict[str, str], options: ReadOptions) -> Iterator[RowBatch]:
    """A wide table may be the data too, and must then give the same patients and times here as there."""
    renamed = column_mapping(options).names
    has_own_keys = columns["patient_id"] in table and columns["time"] in table
    names_outcome = any(renamed[ours] in table for ours in OUTCOME_COLUMNS if ours in renamed)
    if wide.has_keys(table, options) and (names_outcome or not has_own_keys):
        answers = {ours: theirs for ours, theirs in columns.items() if ours in OUTCOME_COLUMNS}
        table.require(*answers.values(), remedy=_REMEDY)
        return wide.with_keys(table, options, answers)
    table.require(*columns.values(), remedy=_REMEDY)
    return with_clocks(table, columns, ["time"])


def _answer_columns(table: Table, names: dict[str, tuple[str, ...]]) -> list[str]:
    present = [ours for ours in ("label", "duration", "event") if table.first_of(*names[ours])]
    if "label" in present and len(present) < 3:
        return ["label"]
    return list(dict.fromkeys([*present, "duration", "event"])) if present else ["label"]


def _tables(source: Source, options: ReadOptions) -> list[Table]:
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).is_dir():
        return [Table(file, _HINTS, options.encoding) for file in sorted(walk(path), key=str) if stem(file)]
    return [Table(source, _HINTS, options.encoding)]


def _with_answers(rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    word = pl.col("written").str.to_lowercase().str.replace(r"[.,]0+$", "")
    number = pl.col("written").str.replace(r"^(\d+),(\d\d?|\d{4,})$", "$1.$2").cast(pl.Float64, strict=False)
    readings = {
        "label": (
            word.replace_strict(_WORDS, default=None, return_dtype=pl.Int8),
            "the label {written!r} is not 0 or 1.",
            "An outcome either happens or does not.",
        ),
        "event": (
            word.replace_strict(_EVENTS, default=None, return_dtype=pl.Int8),
            "the event {written!r} is unknown.",
            "Write 0 for none by then, 1 for the outcome, and 2 for any competing event.",
        ),
        "duration": (
            pl.when(number.is_finite(), number >= 0).then(number),
            "the duration {written!r} is negative, or no number.",
            "Write the days from the row's time to its event, or to the end of its follow-up.",
        ),
    }
    for name in names:
        value, fault, remedy = readings[name]
        rows = rows.with_columns(written=cell(name)).with_columns(value.alias(name))
        refuse(rows, pl.col(name).is_null() & pl.col("written").is_not_null(), fault, remedy)
        differs = (pl.col(name).min() < pl.col(name).max()).over("patient_id", "time")
        values = "both 0 and 1" if name == "label" else f"more than one {name}"
        refuse(
            rows,
            differs,
            f"this patient and time stand in several rows, with {values}.",
            "Keep the right one.",
        )
    return rows
