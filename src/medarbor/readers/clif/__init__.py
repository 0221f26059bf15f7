"""CLIF 2, the Common Longitudinal ICU data Format: a visit is a hospitalization."""

from collections.abc import Iterator, Mapping
from itertools import chain

import polars as pl

from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw, by_distinct, cell, identifier
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.readers.columns import typed_batches
from medarbor.readers.common import (
    NamedTables,
    all_named,
    bare_date,
    ending_in_words,
    life_events,
    patient_facts,
    whole_number,
)

_DRUG_TABLES = ("clif_medication_admin_continuous", "clif_medication_admin_intermittent")
_CODE_TABLES = ("clif_hospital_diagnosis", "clif_patient_procedures", *_DRUG_TABLES)
_WHOLE_RECORD = ("clif_patient", "clif_adt", "clif_labs", "clif_vitals", "clif_patient_assessments")
_TABLES = ("clif_hospitalization", *_CODE_TABLES, *_WHOLE_RECORD)
_VISIT = {"visit_id": "hospitalization_id"}


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    return all_named(files, _TABLES)


def read(files: list[Item], options: ReadOptions) -> Raw:
    tables = NamedTables(files, _TABLES, ("patient_id", "hospitalization_id"), options)
    tables.require_stays("clif_hospitalization")
    raw = Raw((), notes=tables.leave_for_whole_record(_WHOLE_RECORD))
    stays = _Stays(tables, raw)
    raw.visits = stays.visits()
    raw.events = chain(_codes(stays), _drugs(stays), stays.patient_rows(), _labs(stays), _charted(stays))
    return raw


class _Stays:
    """The hospitalizations. Most tables name one of them, and not its patient."""

    def __init__(self, tables: NamedTables, raw: Raw) -> None:
        self._tables, self._skipped = tables, raw.skipped
        required = {"patient_id": "patient_id", "time": "admission_dttm"} | _VISIT
        optional = {
            "end": "discharge_dttm",
            "destination": "discharge_category",
            "joined_id": "hospitalization_joined_id",
            "value age": "age_at_admission",
        }
        self._stays = tables.whole("clif_hospitalization", required, optional)
        owners = self._stays.rows.select(identifier("visit_id"), "patient_id")
        self._owners = owners.unique("visit_id", keep="first")

    def rows(self, name: str, required: Mapping[str, str], optional: Mapping[str, str]) -> Iterator[RowBatch]:
        for table in self._tables.open(name):
            table.require(*_VISIT.values(), *required.values())
            yield from map(self._with_patients, typed_batches(table, {**_VISIT, **required, **optional}))

    def _with_patients(self, batch: RowBatch) -> RowBatch:
        rows = batch.rows.cast({"visit_id": pl.String}).with_columns(identifier("visit_id"))
        owned = rows.join(self._owners, on="visit_id", maintain_order="left")
        self._skipped["a hospitalization that clif_hospitalization lacks"] += rows.height - owned.height
        return RowBatch(batch.origin, owned)

    def visits(self) -> list[RowBatch]:
        ending = by_distinct(self._stays.rows["destination"], ending_in_words)
        first = pl.col("visit_id").sort_by("time").first().over("patient_id", "joined_id")
        first_of_joined = pl.when(cell("joined_id").is_not_null()).then(first)
        columns = {"time": "in_dttm", "ward": "location_category"}
        moves = self._tables.whole("clif_adt", _VISIT | columns, {"end": "out_dttm"}).rows
        units = self._with_patients(RowBatch("", moves.filter(cell("ward").str.to_lowercase() == "icu")))
        return [
            self._stays.with_columns(code=pl.lit("inpatient"), ending=ending, part_of=first_of_joined),
            units.with_columns(code=pl.lit("icu"), is_bed=pl.lit(True)),
        ]

    def patient_rows(self) -> Iterator[RowBatch]:
        stays = RowBatch("", self._stays.rows.drop("end"))
        yield patient_facts(stays, pl.col("time"), code=pl.lit("age"), value=cell("value age"))
        columns = {"born": "birth_date", "died": "death_dttm", "sex": "sex_category"}
        for batch in self._tables.batches("clif_patient", {"patient_id": "patient_id"}, columns):
            born = bare_date(cell("born").str.replace(r":00\.0+", ":00"))
            sex = pl.when(cell("sex").str.to_lowercase() != "unknown").then(cell("sex"))
            yield life_events(batch, "birth", born)
            yield life_events(batch, "death", cell("died"))
            yield patient_facts(batch, born, code="sex=" + sex)


def _codes(stays: _Stays) -> Iterator[RowBatch]:
    required = {"code": "diagnosis_code", "system": "diagnosis_code_format"}
    optional = {"primary": "diagnosis_primary", "on_admission": "poa_present"}
    for batch in stays.rows("clif_hospital_diagnosis", required, optional):
        position = pl.when(whole_number("primary") == 1).then(pl.lit("1"))
        yield batch.with_columns(kind=pl.lit("diagnosis"), position=position)
    required = {"code": "procedure_code", "system": "procedure_code_format"}
    for batch in stays.rows("clif_patient_procedures", required, {"time": "procedure_billed_dttm"}):
        system = cell("system").str.to_uppercase().replace("CPT", "CPT4")
        yield batch.with_columns(kind=pl.lit("procedure"), system=system)


def _drugs(stays: _Stays) -> Iterator[RowBatch]:
    optional = {
        "name": "med_name",
        "route": "med_route_category",
        "action": "mar_action_category",
        "action_group": "mar_action_group",
    }
    not_given = cell("action").is_in(["stop", "not_given"]) | (cell("action_group") == "not_administered")
    for name in _DRUG_TABLES:
        for batch in stays.rows(name, {"time": "admin_dttm", "category": "med_category"}, optional):
            yield batch.with_columns(
                kind=pl.lit("medication"),
                system=pl.lit("DRUG"),
                code=pl.coalesce(cell("category").str.replace_all("_", " "), "name"),
                alias=pl.col("name"),
                skip=pl.when(not_given).then(pl.lit("a drug that was stopped or not given")),
            )


def _labs(stays: _Stays) -> Iterator[RowBatch]:
    """A category is a test of the blood. Any other result goes by the site's name for it and its specimen."""
    required = {"category": "lab_category", "known": "lab_result_dttm"}
    optional = {
        "time": "lab_collect_dttm",
        "site_name": "lab_name",
        "value number": "lab_value_numeric",
        "written": "lab_value",
        "unit": "reference_unit",
        "fluid": "lab_specimen_category",
        "loinc": "lab_loinc_code",
    }
    fluid = cell("fluid").str.to_lowercase()
    other_fluid = pl.when(~fluid.str.contains("blood|serum|plasma")).then(" (" + fluid + ")")
    is_category = cell("category").is_not_null() & other_fluid.is_null()
    own_name = pl.coalesce(cell("site_name"), "category") + other_fluid.fill_null("")
    for batch in stays.rows("clif_labs", required, optional):
        collected = cell("time") if batch.rows["time"].dtype == pl.String else pl.col("time")
        yield batch.with_columns(
            kind=pl.lit("observation"),
            system=pl.when(is_category).then(pl.lit("CLIF")).otherwise(pl.lit("LAB")),
            code=pl.when(is_category).then("category").otherwise(own_name),
            time=pl.coalesce(collected, "known") if batch.rows["time"].count() else pl.col("known"),
            value=pl.coalesce(cell("value number"), pl.col("written").replace("___", None)),
            concept="LOINC:" + cell("loinc"),
        )


def _charted(stays: _Stays) -> Iterator[RowBatch]:
    observation = {"kind": pl.lit("observation"), "system": pl.lit("CLIF")}
    required = {"time": "recorded_dttm", "code": "vital_category", "value": "vital_value"}
    for batch in stays.rows("clif_vitals", required, {}):
        yield batch.with_columns(**observation)
    required = {"time": "recorded_dttm", "code": "assessment_category"}
    results = {"value number": "numerical_value", "word": "categorical_value"}
    for batch in stays.rows("clif_patient_assessments", required, results):
        yield batch.with_columns(**observation, value=pl.coalesce(cell("value number"), "word"))
