"""Write a data set as MEDS 0.4, with the event table in further columns so that nothing is lost."""

import io
import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.frames import distinct, once_each, sort
from medarbor.events.packed import Packed
from medarbor.events.schema import CODES_SCHEMA, IS_ICU, PATIENT, WHOLE_SCHEMA, WRITTEN_SCHEMA
from medarbor.events.table import Events
from medarbor.events.views import public_rows
from medarbor.terminology import Ontology
from medarbor.workers.progress import Progress

# The event table's columns, by their names in a shard.
COLUMNS = {"time": "event_time", "code": "event_code"} | {
    name: name for name in ("patient_id", "visit_id", "kind", "system", "position")
}
WHOLE_COLUMNS = {name: name for name in WRITTEN_SCHEMA if name not in CODES_SCHEMA}
_SPLITS = {"train": "train", "validation": "tuning", "test": "held_out"}
CLEANED = ".cleaned"
"""The folder in which a store keeps its clean shards."""


def check_meds_folder(folder: Path) -> None:
    """Stop if writing here would replace a `data` or `metadata` that is not a MEDS data set's."""
    taken = folder.is_file() or any((folder / name).exists() for name in ("data", "metadata"))
    if taken and not (folder / "metadata/dataset.json").is_file():
        raise MedarborError(f"{folder} holds other things than a MEDS data set. Choose another folder.")


def write_meds(dataset: Events, folder: Path, progress: Progress) -> None:
    """Write `data` and `metadata` in an empty folder, with a file for each shard and split."""
    schema, ids = dataset.public_schema, dataset.patient_ids
    columns = {ours: theirs for ours, theirs in (COLUMNS | WHOLE_COLUMNS).items() if ours in schema}
    # MEDS's ids are whole numbers. Unless all of ours are, the patients are numbered from 1.
    are_numbers = ids.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(ids).all()
    job = partial(_meds_shard, schema, columns, None if are_numbers else ids.rechunk())
    codes, splits = set[tuple[str, str | None]](), []
    for number, shard in enumerate(progress.map(job, dataset.frames.packed(), "written")):
        for split, content in shard.files.items():
            _save(content, folder / "data" / split / f"{number}.parquet")
        codes |= shard.codes
        splits.append(shard.splits)
    about = {
        "dataset_name": dataset.format,
        "etl_name": "medarbor",
        "etl_version": version("medarbor"),
        "meds_version": "0.4.1",
        "raw_source_id_columns": ["patient_id", "visit_id"],
        "other_extension_columns": [name for name in columns.values() if not name.endswith("_id")],
        "calendar": dataset.calendar,
    }
    _save(_parquet(_codes(codes, dataset.ontology)), folder / "metadata/codes.parquet")
    _save(_parquet(pl.concat(splits).sort("subject_id")), folder / "metadata/subject_splits.parquet")
    _save(json.dumps(about, indent=2).encode(), folder / "metadata/dataset.json")


def spell_node(node: str) -> str:
    """The MEDS code of a node of the hierarchy that no event has."""
    return node.removeprefix("MEDS:") if node.startswith("MEDS:") else node.replace(":", "/", 1)


class _MedsShard(NamedTuple):
    files: dict[str, bytes]
    """By the folder of their split, which may be blank."""
    codes: set[tuple[str, str | None]]
    """Each MEDS code with its node."""
    splits: pl.DataFrame


def _meds_shard(
    schema: pl.Schema, columns: dict[str, str], numbered: pl.Series | None, shard: Packed
) -> _MedsShard:
    def subject_ids(ids: pl.Series) -> pl.Series:
        return (ids if numbered is None else numbered.search_sorted(ids) + 1).cast(pl.Int64)

    rows = pl.concat([public_rows(schema, shard), pl.DataFrame(schema=WHOLE_SCHEMA)], how="diagonal")
    examples, places = distinct(rows[["kind", "system", "code", "unit"]])
    codes = rows[examples].select(meds=_meds_code(), node=pl.format("{}:{}", "system", "code"))
    rows = rows.with_columns(
        subject_id=once_each(rows["patient_id"], subject_ids),
        meds=codes["meds"].gather(places),
        numeric_value=pl.col("value").cast(pl.Float32),
        # MEDS lets a model see an event from its time on, so that time is when the row was known.
        meds_time=pl.when(kind="birth").then("time").otherwise(pl.coalesce("known", "time")),
    )
    discharges = _discharges(rows)
    events = sort(pl.concat([rows, discharges], how="diagonal"), ["subject_id", "meds_time"])
    standard = {"time": "meds_time", "code": "meds", "numeric_value": "numeric_value"}
    own = {theirs: ours for ours, theirs in columns.items()}
    files = {
        _SPLITS.get(split, ""): _parquet(part.select("subject_id", **standard, **own))
        for (split,), part in events.partition_by("split", as_dict=True).items()
    }
    subjects = rows.select("subject_id", "split").drop_nulls().unique("subject_id")
    return _MedsShard(
        files,
        {*codes.rows(), *((code, None) for code in discharges["meds"].unique())},
        subjects.with_columns(pl.col("split").replace(_SPLITS)),
    )


def _meds_code() -> pl.Expr:
    kind, system, code = pl.col("kind"), pl.col("system"), pl.col("code")
    spelt = pl.concat_str(kind.str.to_uppercase(), system, code, "unit", separator="//", ignore_nulls=True)
    return (
        pl.when(kind.is_in(["birth", "death"]), code.is_null())
        .then("MEDS_" + kind.str.to_uppercase())
        .when(IS_ICU)
        .then(pl.lit("ICU_ADMISSION"))
        .when(system == PATIENT, code.str.starts_with("sex="))
        .then("GENDER//" + code.str.strip_prefix("sex="))
        .otherwise(spelt)
    )


def _discharges(rows: pl.DataFrame) -> pl.DataFrame:
    visit_end = pl.concat_str(pl.lit("VISIT_END"), "code", separator="//", ignore_nulls=True)
    return rows.filter(pl.col("end").is_not_null(), kind="visit").select(
        *("subject_id", "patient_id", "visit_id", "split"),
        meds=pl.when(IS_ICU).then(pl.lit("ICU_DISCHARGE")).otherwise(visit_end),
        meds_time=pl.max_horizontal("end", "known"),
    )


def _codes(codes: set[tuple[str, str | None]], ontology: Ontology | None) -> pl.DataFrame:
    """Every code, and everything above it in the source's own hierarchy, with their names and parents."""
    nodes = dict(sorted(codes, key=lambda pair: (pair[0], pair[1] or "")))
    spelling = {node: code for code, node in nodes.items()}
    for node in ontology or ():
        nodes.setdefault(spelling.setdefault(node, spell_node(node)), node)
    rows = [
        (code, ontology.name(node) or None, [spelling[each] for each in ontology.parents(node)])
        if ontology and node
        else (code, None, [])
        for code, node in nodes.items()
    ]
    schema = {"code": pl.String(), "description": pl.String(), "parent_codes": pl.List(pl.String)}
    return pl.DataFrame(rows, pl.Schema(schema), orient="row")


def _parquet(frame: pl.DataFrame) -> bytes:
    """MEDS asks for Arrow's plain strings and lists, where polars would write the large ones."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    plain = {pa.large_string(): pa.string(), pa.large_list(pa.large_string()): pa.list_(pa.string())}
    table, content = frame.to_arrow(compat_level=pl.CompatLevel.oldest()), io.BytesIO()
    schema = pa.schema([(field.name, plain.get(field.type, field.type)) for field in table.schema])
    pq.write_table(table.cast(schema), content, compression="zstd", write_statistics=["subject_id", "time"])
    return content.getvalue()


def _save(content: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
