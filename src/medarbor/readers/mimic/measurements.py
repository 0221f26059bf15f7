"""MIMIC's labs, charted vital signs and outpatient measurements."""

from collections.abc import Iterable, Iterator

import polars as pl

from medarbor.events.frames import detached
from medarbor.events.raw import Raw, by_distinct, cell, identifier
from medarbor.io.batch import RowBatch
from medarbor.io.tables import Table
from medarbor.readers.common import NamedTables, bare_date, result_cell, whole_number
from medarbor.terminology.labs import test_of_code

SYSTEM = "MIMIC"
_COLUMNS = {
    "patient_id": "subject_id",
    "visit_id": "hadm_id",
    "code": "itemid",
    "time": "charttime",
    "known": "storetime",
    "value number": "valuenum",
    "value": "value",
    "unit": "valueuom",
    "comments": "comments",
    "error": "error",
    "specimen_id": "specimen_id",
}
# An item of a blood gas stands for arterial blood, unless a further item of its specimen names a vein.
_SPECIMEN_TYPES = ["52033", "50800"]
_VENOUS_LOINC = {
    "50820": "2746-6",
    "50821": "2705-2",
    "50818": "2021-4",
    "50817": "2711-0",
    "50802": "1927-3",
}
_MIXED_VENOUS_LOINC = _VENOUS_LOINC | {"50817": "19224-5"}
_NO_STORETIME = (
    "labevents has no storetime, as in MIMIC-III, so a lab result counts as known when its specimen was "
    "drawn. In truth it came later."
)


def measurements(tables: NamedTables, raw: Raw) -> Iterator[RowBatch]:
    for table in tables.open("labevents"):
        if table.names and "storetime" not in table and _NO_STORETIME not in raw.cannot_say:
            raw.cannot_say.append(_NO_STORETIME)
        yield from with_vessels(map(_results, _items(table)))
    for table in tables.open("chartevents"):
        for origin, rows in _items(table):
            known_tests = rows.filter(
                by_distinct(rows["code"], lambda it: bool(test_of_code(SYSTEM, it)), pl.Boolean)
            )
            raw.skipped["a charted item that is no known test"] += rows.height - known_tests.height
            yield _results(RowBatch(origin, known_tests))
    columns = {"patient_id": "subject_id", "time": "chartdate", "code": "result_name"}
    for batch in tables.batches("omr", columns | {"value": "result_value"}):
        yield batch.with_columns(
            kind=pl.lit("observation"), system=pl.lit(SYSTEM), time=bare_date(pl.col("time"))
        )


def with_vessels(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """The same rows, where a venous blood gas has its LOINC code as `concept`. The gases come last."""
    item = pl.col("code")
    is_gas = pl.col("system").str.starts_with(SYSTEM) & item.is_in([*_VENOUS_LOINC, *_SPECIMEN_TYPES])
    held = []
    for batch in batches:
        gases = batch.rows.select(is_gas.fill_null(False)).to_series()
        held.append(RowBatch(batch.origin, detached(batch.rows.filter(gases))).located())
        yield RowBatch(batch.origin, batch.rows.filter(~gases))
    if not any(rows.height for rows in held):
        return
    rows = pl.concat(held, how="diagonal_relaxed")
    specimen = [name for name in ("patient_id", "time", "specimen_id") if name in rows.columns]
    vessel = pl.col("value").filter(item.is_in(_SPECIMEN_TYPES)).first().over(specimen).str.to_uppercase()
    loinc = pl.coalesce(
        pl.when(vessel.str.contains("MIX")).then(item.replace_strict(_MIXED_VENOUS_LOINC, default=None)),
        pl.when(vessel.str.contains("VEN")).then(item.replace_strict(_VENOUS_LOINC, default=None)),
    )
    yield RowBatch("", rows.with_columns(concept=pl.coalesce("LOINC:" + loinc, "^concept$")))


def item_names(tables: NamedTables, kept: pl.DataFrame) -> dict[str, str]:
    """The names of the items among the kept codes, with any specimen in brackets: `Creatinine (urine)`."""
    used = kept.filter(system=SYSTEM)["code"].str.split("=").list.first()
    if used.is_empty():
        return {}
    specimen = (" (" + cell("fluid").str.to_lowercase() + ")").fill_null("")
    names: dict[str, str] = {}
    for table in ("d_labitems", "d_items"):
        rows = tables.whole(table, {}, {name: name for name in ("itemid", "label", "fluid")}).rows
        rows = rows.filter(identifier("itemid").is_in(used.implode()))
        named = rows.select(node=f"{SYSTEM}:" + identifier("itemid"), name=cell("label") + specimen)
        names.update(named.drop_nulls().iter_rows())
    return names


def _items(table: Table) -> Iterator[RowBatch]:
    table.require("subject_id", "itemid", "charttime", ("value", "valuenum"))
    return (batch.with_columns(code=identifier("code")) for batch in table.batches(_COLUMNS))


def _results(batch: RowBatch) -> RowBatch:
    written = result_cell("value").str.strip_suffix(".").replace(["___", ""], [None, None])
    # MIMIC-IV blanks many results in words, and has them at the start of the comments: "<0.01.  See ...".
    in_comments = pl.col("comments").str.extract(r"^([^_]{1,20}?)[\s*]*\.(?:\s|$)")
    return batch.with_columns(
        kind=pl.lit("observation"),
        system=pl.lit(SYSTEM),
        value=pl.coalesce(cell("value number"), written, in_comments),
        skip=pl.when(whole_number("error") == 1).then(pl.lit("charted in error")),
    )
