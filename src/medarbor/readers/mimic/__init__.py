"""MIMIC-III and MIMIC-IV: a visit is a hospital admission."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import polars as pl

from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw, Terms, by_distinct, cell, identifier, refuse
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.io.tables import Table, tables_named
from medarbor.readers.common import (
    NamedTables,
    all_named,
    bare_date,
    ending_in_words,
    life_events,
    patient_facts,
    whole_number,
    year_in,
)
from medarbor.readers.mimic.measurements import item_names, measurements

FOLLOW_UP = "1y"
"""How long after a discharge MIMIC-IV is sure to know of a death."""
# MIMIC-III's promise depends on the system in which the unit charted.
_CAREVUE_FOLLOW_UP, _METAVISION_FOLLOW_UP = "4y", "90d"
_OLDEST = 91

_WHOLE_RECORD = ("patients", "icustays", "labevents", "chartevents", "omr")
_NAME_TABLES = ("d_icd_diagnoses", "d_icd_procedures", "d_labitems", "d_items")
_TABLES = ("admissions", "diagnoses_icd", "procedures_icd", "prescriptions", *_WHOLE_RECORD, *_NAME_TABLES)
_HINTS = ("subject_id", "hadm_id", "icd9_code", "icd_code", "long_title", "itemid")
_OF_MIMIC_IV = {
    "diagnoses_icd": "icd_code",
    "procedures_icd": "icd_code",
    "patients": "anchor_year",
    "icustays": "stay_id",
}
_IDS = {"patient_id": "subject_id", "visit_id": "hadm_id"}
_SYSTEMS = {"diagnosis": {"9": "ICD9CM", "10": "ICD10CM"}, "procedure": {"9": "ICD9PROC", "10": "ICD10PCS"}}


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    found = tables_named(files, _TABLES).keys()
    is_mimic = found & {"diagnoses_icd", "procedures_icd"} or found >= {"admissions", "prescriptions"}
    return all_named(files, _TABLES) if is_mimic or found >= {"admissions", "icustays"} else []


def read(files: list[Item], options: ReadOptions) -> Raw:
    tables = NamedTables(files, _TABLES, _HINTS, options)
    tables.require_stays("ADMISSIONS")
    raw = Raw((), terms=partial(_terms, tables), calendar="shifted")
    raw.notes += tables.leave_for_whole_record(_WHOLE_RECORD)
    icu_stays = tables.whole("icustays", _IDS | {"time": "intime"}, {"end": "outtime", "system": "dbsource"})
    admissions = _admissions(tables).with_columns(follow_up=_follow_up(tables, icu_stays))
    raw.visits = [admissions, icu_stays.with_columns(code=pl.lit("icu"))]
    raw.events = chain(
        _codes(tables), _drugs(tables), _lives(tables, admissions, raw.notes), measurements(tables, raw)
    )
    return raw


def _admissions(tables: NamedTables) -> RowBatch:
    optional = {
        "end": "dischtime",
        "death_time": "deathtime",
        "expired": "hospital_expire_flag",
        "destination": "discharge_location",
    }
    batch = tables.whole("admissions", _IDS | {"time": "admittime"}, optional)
    died = cell("death_time").is_not_null() | (whole_number("expired") == 1)
    stated = by_distinct(batch.rows["destination"], ending_in_words)
    return batch.with_columns(
        code=pl.lit("inpatient"), ending=pl.when(died).then(pl.lit("died")).otherwise(stated)
    )


def _follow_up(tables: NamedTables, icu_stays: RowBatch) -> pl.Expr:
    if any(column in table for name, column in _OF_MIMIC_IV.items() for table in tables.open(name)):
        return pl.lit(FOLLOW_UP)
    only_carevue = (cell("system").str.to_lowercase() == "carevue").fill_null(False).all().over("visit_id")
    in_carevue = icu_stays.rows.filter(only_carevue).select(identifier("visit_id")).to_series()
    return (
        pl.when(identifier("visit_id").is_in(in_carevue.implode()))
        .then(pl.lit(_CAREVUE_FOLLOW_UP))
        .otherwise(pl.lit(_METAVISION_FOLLOW_UP))
    )


def _codes(tables: NamedTables) -> Iterator[RowBatch]:
    for name, kind, columns in (
        ("diagnoses_icd", "diagnosis", {"position": "seq_num"}),
        ("procedures_icd", "procedure", {"time": "chartdate"}),
    ):
        for table in tables.open(name):
            table.require(*_IDS.values())
            yield from _icd_rows(table, kind, _IDS | columns)


def _icd_rows(table: Table, kind: str, columns: dict[str, str]) -> Iterator[RowBatch]:
    systems = _SYSTEMS[kind]
    if "icd9_code" in table:
        for batch in table.batches(columns | {"code": "icd9_code"}):
            yield batch.with_columns(kind=pl.lit(kind), system=pl.lit(systems["9"]))
        return
    table.require("icd_code", "icd_version")
    for batch in table.batches(columns | {"code": "icd_code", "version": "icd_version"}):
        system = pl.lit(by_distinct(batch.rows["version"], lambda it: systems.get(it.removesuffix(".0"))))
        batch = batch.with_columns(kind=pl.lit(kind), system=system)
        refuse(
            batch.located().filter(pl.col("system").is_null()),
            cell("code").is_not_null(),
            "the icd_version {version!r} is not 9 or 10. Correct it.",
        )
        yield batch


def _drugs(tables: NamedTables) -> Iterator[RowBatch]:
    columns = {
        "code": "drug",
        "alias": "drug_name_generic",
        "route": "route",
        "ndc": "ndc",
        "gsn": "gsn",
        "stay": "icustay_id",
    }
    for table in tables.open("prescriptions"):
        table.require(*_IDS.values(), "drug")
        start = table.first_of("starttime", "startdate")
        for batch in table.batches({**_IDS, **columns, "time": start}):
            if start == "startdate":
                batch = batch.with_columns(time=bare_date(pl.col("time")))
            yield batch.with_columns(kind=pl.lit("medication"), system=pl.lit("DRUG"))


def _lives(tables: NamedTables, admissions: RowBatch, notes: list[str]) -> Iterator[RowBatch]:
    """Births, sexes and deaths. A death in hospital has its time, and any other only its date."""
    in_hospital = pl.when(pl.col("ending") == "died").then(pl.coalesce(cell("death_time"), "end"))
    deaths = life_events(admissions, "death", in_hospital)
    yield deaths

    optional = {name: name for name in ("gender", "dob", "dod", "anchor_age", "anchor_year")}
    rows = tables.whole("patients", {"patient_id": "subject_id"}, optional).rows
    first_years = admissions.rows.group_by(identifier("patient_id")).agg(
        first_year=year_in(pl.col("time")).min()
    )
    rows = rows.with_columns(identifier("patient_id"))
    patients = RowBatch("", rows.join(first_years, on="patient_id", how="left", maintain_order="left"))
    # MIMIC-III hides an age above 89 by putting the birth 300 years before the first admission.
    is_hidden = pl.col("first_year") - year_in(pl.col("dob")) > 200
    birth_year = pl.coalesce(
        pl.when(is_hidden).then(pl.col("first_year") - _OLDEST),
        whole_number("anchor_year") - whole_number("anchor_age"),
    )
    born = pl.coalesce(birth_year.cast(pl.String) + "-01-01", bare_date(cell("dob")))
    died_here = pl.col("patient_id").is_in(deaths.rows.select(identifier("patient_id")).to_series().implode())
    yield life_events(patients, "birth", born)
    yield patient_facts(patients, born, code="sex=" + cell("gender"))
    yield life_events(patients, "death", pl.when(~died_here).then(bare_date(pl.col("dod"))))
    if hidden := patients.rows.select(is_hidden.sum()).item():
        notes.append(
            f"MIMIC-III writes ages above 89 as 300. They were read as {_OLDEST}: {hidden:,} patients."
        )


def _terms(tables: NamedTables, kept: pl.DataFrame) -> Terms:
    names = item_names(tables, kept)
    for name, kind in (("d_icd_diagnoses", "diagnosis"), ("d_icd_procedures", "procedure")):
        for table in tables.open(name):
            for _, rows in _icd_rows(table, kind, {"name": "long_title"}):
                used = rows.with_columns(pl.col("code").str.strip_chars()).join(kept, on=["system", "code"])
                named = used.select(pl.format("{}:{}", "system", "code"), cell("name")).drop_nulls()
                names.update(named.iter_rows())
    return Terms({}, names)
