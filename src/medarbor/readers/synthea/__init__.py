"""Synthea's CSV export. Its claims repeat its conditions, and are not read."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw, Terms, by_distinct, cell, identifier
from medarbor.events.spelling import node
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.io.tables import Table
from medarbor.readers.common import NamedTables, all_named, life_events, patient_facts
from medarbor.readers.fhir.codes import system_at

_KINDS = {
    "conditions": "diagnosis",
    "procedures": "procedure",
    "medications": "medication",
    "observations": "observation",
}
_TABLES = (*_KINDS, "encounters", "patients")
_COLUMNS = {"patient_id": "patient", "visit_id": "encounter", "code": "code", "name": "description"}
_TIME = {"time": ("start", "date")}
_HINTS = (*_COLUMNS.values(), "id", "start", "stop", "birthdate")
_CLASSES = {"inpatient": "(?i)^inpatient$", "emergency": "(?i)^emergency$", "outpatient": "."}
# Early exports have no class, but describe each encounter.
_DESCRIPTIONS = {"emergency": "(?i)emergency", "inpatient": "(?i)inpatient|admission|admit"}


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    for file in all_named(files, _KINDS):
        table = Table(file, _HINTS, options.encoding)
        if options.format or all(column in table for column in _COLUMNS.values()):
            return all_named(files, _TABLES)
    return []


def read(files: list[Item], options: ReadOptions) -> Raw:
    tables = NamedTables(files, _TABLES, _HINTS, options)
    notes = tables.leave_for_whole_record(("patients", "observations"))
    names: dict[str, str] = {}
    visits = _encounters(tables) if "encounters" in tables else None
    return Raw(_events(tables, names), visits, lambda _: Terms({}, names), notes=notes)


def _events(tables: NamedTables, names: dict[str, str]) -> Iterator[RowBatch]:
    """The rows of all tables but the encounters. The codes' descriptions are added to `names`."""
    optional = {"system": "system", "value": "value", "unit": "units"}
    for name, kind in _KINDS.items():
        for batch in tables.batches(name, _COLUMNS | _TIME, optional):
            batch = batch.with_columns(kind=pl.lit(kind))
            yield _drugs(batch) if kind == "medication" else _coded(batch, kind, names)
    optional = {"died": "deathdate", "sex": "gender"}
    for batch in tables.batches("patients", {"patient_id": "id", "born": "birthdate"}, optional):
        yield life_events(batch, "birth", cell("born"))
        yield life_events(batch, "death", cell("died"))
        yield patient_facts(batch, cell("born"), code="sex=" + cell("sex"))


def _drugs(batch: RowBatch) -> RowBatch:
    return batch.with_columns(
        system=pl.lit("DRUG"),
        code=pl.col("name"),
        rxnorm=pl.col("code"),
        concept="RXNORM:" + identifier("code"),
    )


def _coded(batch: RowBatch, kind: str, names: dict[str, str]) -> RowBatch:
    """Newer exports name the system. Observations never do, and a few, such as QALY, are Synthea's own."""
    shapes = {"LOINC": r"^\d+-\d$", "SYNTHEA": r"\D"}
    by_shape = [_first_match(shapes, identifier("code"))] if kind == "observation" else []
    stated = by_distinct(batch.rows["system"], partial(system_at, kind=kind))
    batch = batch.with_columns(system=pl.coalesce(stated, *by_shape, pl.lit("SNOMED")))
    named = batch.rows.select("system", identifier("code"), cell("name")).drop_nulls()
    for system, code, name in named.unique(maintain_order=True).iter_rows():
        names.setdefault(node(system, code), name)
    return batch


def _encounters(tables: NamedTables) -> Iterator[RowBatch]:
    kind = pl.coalesce(
        _first_match(_CLASSES, cell("class")), _first_match(_DESCRIPTIONS, cell("name")), pl.lit("outpatient")
    )
    optional = {"end": "stop", "class": "encounterclass", "name": "description"}
    for batch in tables.batches("encounters", {"patient_id": "patient", "visit_id": "id"} | _TIME, optional):
        yield batch.with_columns(code=kind)


def _first_match(patterns: dict[str, str], text: pl.Expr) -> pl.Expr:
    """The first key whose pattern is found in the text, or null."""
    return pl.coalesce(pl.when(text.str.contains(it)).then(pl.lit(key)) for key, it in patterns.items())
