"""MEDS 0.3 and 0.4. It has neither kinds nor visits, so both are read from the spelling of its codes."""

import json
import re
from collections.abc import Iterator
from typing import Any, get_args

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.frames import filled, looked_up, once_each, with_series, without
from medarbor.events.intake import NOT_A_CODE
from medarbor.events.options import ReadOptions
from medarbor.events.raw import Outline, Raw, cell, identifier
from medarbor.events.schema import PATIENT, VISIT_KEY, Calendar
from medarbor.events.splits import split_name
from medarbor.io.batch import RowBatch, in_one_batch
from medarbor.io.items import Item
from medarbor.io.tables import Table, column_as_text, is_parquet
from medarbor.io.text import ROW
from medarbor.readers import mimic
from medarbor.readers.common import Columns, bare_date, note_nameless_drugs
from medarbor.readers.meds import write
from medarbor.readers.meds.codes import CodeBook
from medarbor.readers.meds.visits import MARK_SCHEMA, VisitSpans
from medarbor.readers.mimic.measurements import with_vessels

# MEDS 0.3.0 spoke of patients, and later versions of subjects.
_SUBJECT = ("subject_id", "patient_id")
_METADATA = ("codes.parquet", "subject_splits.parquet", "patient_splits.parquet", "dataset.json")
_COLUMNS: Columns = {
    "patient_id": _SUBJECT,
    "visit_id": ("hadm_id", "visit_id", "visit_occurrence_id", "encounter_id"),
    "time": "time",
    "end": "end",
    "meds_code": "code",
    "table": ("table", "table_name", "omop_table"),
    "route": "route",
    "position": ("position", "seq_num"),
    "value": "numeric_value",
    "text": "text_value",
    "unit_column": ("unit", "units", "valueuom", "unit_source_value"),
}
_IS_OBSERVATION, _IS_MARK = pl.col("kind") == "observation", pl.col("opens") | pl.col("closes")
_TIME = pl.col("time")
_TEXTS = ("patient_id", "visit_id", "route", "position", "text", "unit_column")


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    parquet = [file for file in files if is_parquet(file)]
    metadata = _metadata(files)
    roots = {file.parent.parent / "data" for file in metadata if is_parquet(file)}
    shards = [file for file in parquet if not roots.isdisjoint(file.path.parents)]
    shards = shards or [file for file in parquet if is_shard(Table(file, ()))]
    return shards + metadata if shards else []


def is_shard(table: Table) -> bool:
    has_subject = "subject_id" in table or (
        "patient_id" in table and "numeric_value" in table and "system" not in table
    )
    return has_subject and "time" in table and "code" in table and "kind" not in table


def read(files: list[Item], options: ReadOptions, outline: Outline | None = None) -> Raw:
    metadata = _metadata(files)
    if len({file.parent for file in metadata}) > 1:
        raise MedarborError(
            f"{metadata[0].parent.parent} is one of several MEDS data sets here.", "Give one."
        )
    by_name = {file.name: file for file in metadata}
    about = _about(by_name.get("dataset.json"))
    name = str(about.get("dataset_name"))
    book = CodeBook(by_name.get("codes.parquet"), is_mimic="mimic" in name.lower())
    raw = Raw((), terms=book.terms, calendar="shifted" if book.is_mimic else "real")
    if about.get("calendar") in get_args(Calendar):
        raw.calendar = about["calendar"]
    shards = [Table(file, ()) for file in files if file not in metadata]
    splits = _splits(
        by_name.get("subject_splits.parquet") or by_name.get("patient_splits.parquet"), raw.notes
    )
    if all(column in table for table in shards for column in write.COLUMNS.values()):
        raw.events = (batch for table in shards for batch in _written_here(table, book, splits))
        return raw

    spans = VisitSpans()

    def events() -> Iterator[RowBatch]:
        for origin, rows in (batch for table in shards for batch in _batches(table)):
            meanings, places = book.meanings(rows[["meds_code", "table"]])
            rows = without(rows, "meds_code", "table").hstack([places])
            of_visits = _those(rows, meanings, _IS_MARK | ~_IS_OBSERVATION)
            marked = rows[[*VISIT_KEY, ROW, "time", "end", "meaning"]].filter(of_visits)
            spans.add(RowBatch(origin, _beside(marked, meanings[["kind", *MARK_SCHEMA]])))
            if options.record != "whole":
                is_observation = _those(rows, meanings, _IS_OBSERVATION)
                raw.skipped[NOT_A_CODE] += int(is_observation.sum())
                rows = rows.filter(~is_observation)
            elif outline and not getattr(rows["time"].dtype, "time_zone", None):  # any row may tell the zone
                rows, raw.is_outline = rows.filter(_in_outline(rows, meanings, outline, origin)), True
            yield from _parts(RowBatch(origin, without(rows, "end")), meanings)

    batches = with_vessels(_with_splits(batch, splits) for batch in events())
    raw.events = note_nameless_drugs(batches, options, raw.notes)
    raw.visits = _visits(spans, book, splits, is_mimic_iv=bool(re.search(r"(?i)mimic.?(iv|4)", name)))
    raw.cannot_say.append("MEDS gives an event one time, so a result counts as known at that time.")
    return raw


def _metadata(files: list[Item]) -> list[Item]:
    return [file for file in files if file.parent.name == "metadata" and file.name in _METADATA]


def _about(file: Item | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        with file.open() as opened:
            return dict(json.loads(opened.read(1 << 20)))
    except (OSError, ValueError, TypeError, RecursionError):
        file.pass_over("It is not a JSON object.", warn=True)
        return {}


def _batches(table: Table) -> Iterator[RowBatch]:
    table.require(_SUBJECT, "time", "code")
    for origin, rows in table.batches(_COLUMNS, as_text=False):
        if not isinstance(rows["time"].dtype, pl.Datetime | pl.Date | pl.Null):
            raise MedarborError(f"time holds {rows['time'].dtype}.", "MEDS needs timestamps.", file=origin)
        yield RowBatch(origin, rows)


def _those(rows: pl.DataFrame, meanings: pl.DataFrame, condition: pl.Expr) -> pl.Series:
    """Whether each row's code meets a condition. A row has the place of its code's `meaning`."""
    return meanings.select(condition.fill_null(False)).to_series().gather(rows["meaning"])


def _beside(rows: pl.DataFrame, meanings: pl.DataFrame) -> pl.DataFrame:
    """The rows with the columns of their codes. Those that no row has anything in cost nothing."""
    given = filled(meanings[rows["meaning"].unique()])
    blanks = [pl.lit(None, dtype).alias(name) for name, dtype in meanings.schema.items() if name not in given]
    return (
        without(rows, "meaning")
        .hstack(meanings[given][rows["meaning"]] if given else [])
        .with_columns(blanks)
    )


def _in_outline(rows: pl.DataFrame, meanings: pl.DataFrame, outline: Outline, origin: str) -> pl.Series:
    ids, times = rows["patient_id"], rows["time"]
    admitted = ids.filter(_those(rows, meanings, pl.col("opens"))).implode()
    last_rows = ids.ne_missing(ids.shift(-1)).arg_true()
    wanted = _those(rows, meanings, pl.col("kind").is_in(["birth", "death"]))
    wanted.scatter(last_rows.filter(~ids.gather(last_rows).is_in(admitted)), True)
    if outline.patients is not None:
        wanted |= ~_as_text(ids, origin).is_in(outline.patients.implode()).fill_null(False)
    if outline.until is not None:
        wanted |= (times.cast(pl.Date, strict=False) >= outline.until).fill_null(False)
    return wanted


def _parts(batch: RowBatch, meanings: pl.DataFrame) -> Iterator[RowBatch]:
    """The rows as the cleaner takes them. Observations, numbers and dates each come apart from the rest,
    since they have other columns or types.

    MEDS can write a date only as its midnight. MIMIC's results have true times, at midnight too.
    """
    origin, rows = batch
    rows = with_series(rows, *(_as_text(rows[name], origin) for name in _TEXTS))
    is_observation = _those(rows, meanings, _IS_OBSERVATION)
    is_date = pl.lit(False)
    if rows["time"].dtype == pl.Datetime:
        is_date = (_TIME.dt.truncate("1d") == _TIME) & ~_those(rows, meanings, pl.col("is_timed"))
    # As text, a 32-bit 1.3 stays 1.3.
    numbers = once_each(rows["value"], lambda some: _as_text(some, origin).cast(pl.Float64, strict=False))
    rows = rows.with_columns(
        number=numbers,
        is_observation=is_observation,
        is_number=is_observation & numbers.is_not_null(),
        is_date=is_date | _TIME.is_null(),
    )
    parts = rows.partition_by("is_observation", "is_number", "is_date", as_dict=True, include_key=False)
    for (of_observations, of_numbers, of_dates), some in parts.items():
        part = _beside(some, without(meanings, *MARK_SCHEMA, "is_timed"))
        if of_dates and part["time"].dtype == pl.Datetime:
            part = part.with_columns(_TIME.dt.date())
        if of_observations:
            part = _with_results(part, origin, of_numbers=bool(of_numbers))
        yield RowBatch(origin, without(part, "meds_code", "is_billed", "number", "text", "unit_column"))


def _with_results(rows: pl.DataFrame, origin: str, *, of_numbers: bool) -> pl.DataFrame:
    """Observations with their values and units. One with no time or visit is a fact about the patient."""
    in_visit = pl.col("visit_id").is_not_null()
    if rows["time"].has_nulls():
        is_static = _TIME.is_null() & ~in_visit
        rows = rows.with_columns(
            system=pl.when(is_static).then(pl.lit(PATIENT)).otherwise("system"),
            code=pl.when(is_static, pl.col("system") != PATIENT).then("meds_code").otherwise("code"),
        )
    units = once_each(rows["unit_column"], lambda some: some.to_frame().select(cell(some.name)).to_series())
    rows = rows.with_columns(
        billed=pl.when(in_visit, "is_billed").then(True), unit=pl.coalesce("unit", units)
    )
    if of_numbers:
        return rows.with_columns(value="number")
    text = pl.when(pl.col("text") != "___").then("text")
    return rows.with_columns(value=pl.coalesce(_as_text(rows["value"], origin), text))


def _as_text(column: pl.Series, origin: str) -> pl.Series:
    if column.dtype == pl.String:
        return column
    return once_each(column, lambda some: column_as_text(some, origin))


def _visits(
    spans: VisitSpans, book: CodeBook, splits: pl.DataFrame | None, is_mimic_iv: bool
) -> Iterator[RowBatch]:
    for batch in spans.visits():
        if is_mimic_iv or book.has_mimic_iv_admissions:
            is_admission = pl.col("code") == "inpatient"
            batch = batch.with_columns(follow_up=pl.when(is_admission).then(pl.lit(mimic.FOLLOW_UP)))
        if not book.is_mimic:  # whose admissions have true times, at midnight too
            batch = batch.with_columns(
                **{it: bare_date(pl.col(it).cast(pl.String)) for it in ("time", "end")}
            )
        if splits is not None:
            batch = RowBatch(batch.origin, batch.rows.join(splits, on="patient_id"))
        yield batch


def _written_here(table: Table, book: CodeBook, splits: pl.DataFrame | None) -> Iterator[RowBatch]:
    """The rows of a shard that `convert` wrote, whose further columns hold the event table."""
    columns = write.COLUMNS | write.WHOLE_COLUMNS | {"meds_code": "code", "subject": "subject_id"}
    for origin, rows in table.batches(columns):
        # A discharge is written as an event for other programs. Its visit's own row has the end too.
        rows = rows.drop_nulls("kind")
        spellings = rows.select("meds_code", pl.format("{}:{}", "system", "code")).unique().drop_nulls()
        for code, node in spellings.iter_rows():
            test = node.partition("=")[0]
            book.nodes |= {code: node, write.spell_node(test): test}
        by_subject = rows.rename({"patient_id": "own_id", "subject": "patient_id"})
        yield _with_splits(RowBatch(origin, by_subject), splits).with_columns(patient_id=pl.col("own_id"))


def _splits(file: Item | None, notes: list[str]) -> pl.DataFrame | None:
    if file is None:
        return None
    table = Table(file, ())
    table.require(_SUBJECT, "split")
    columns: Columns = {"patient_id": _SUBJECT, "split": "split"}
    rows = in_one_batch(table.batches(columns), columns).rows
    if rows.is_empty():
        return None
    splits = rows.select(identifier("patient_id"), split=split_name("split")).drop_nulls().unique()
    if splits["patient_id"].is_duplicated().any():
        raise MedarborError(f"{file} puts a subject in two splits.", "Give each subject one.")
    if splits.is_empty():
        notes.append(f"{file} has none of the splits train, tuning and held_out, so it is not used.")
        return None
    return splits


def _with_splits(batch: RowBatch, splits: pl.DataFrame | None) -> RowBatch:
    if splits is None:
        return batch
    rows = batch.rows.with_columns(looked_up(batch.rows[["patient_id"]], splits, "split"))
    outside = pl.when(pl.col("split").is_null()).then(
        pl.lit("a subject in none of train, tuning and held_out")
    )
    return RowBatch(batch.origin, rows.with_columns(skip=pl.coalesce("^skip$", outside)))
