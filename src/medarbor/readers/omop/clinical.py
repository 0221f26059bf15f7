"""OMOP's conditions, procedures, drugs, measurements and observations."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from medarbor.events.frames import detached
from medarbor.events.raw import cell, identifier
from medarbor.events.spelling import KIND_OF
from medarbor.io.batch import RowBatch
from medarbor.readers.common import NamedTables, product_name, result_cell, whole_number
from medarbor.readers.omop.people import IDS, moment
from medarbor.readers.omop.vocabulary import Vocabulary, concept_id, distinct_concepts


class Domain(NamedTuple):
    """A table's kind of row, and how the names of its concept's and its date's columns start."""

    kind: str
    prefix: str
    date_prefix: str

    def concept_columns(self) -> dict[str, str]:
        own = {"standard": f"{self.prefix}_concept_id", "source": f"{self.prefix}_source_concept_id"}
        return own | _OTHER_CONCEPTS.get(self.kind, {})

    def columns(self) -> dict[str, str]:
        own = {
            "timestamp": f"{self.date_prefix}_datetime",
            "date": f"{self.date_prefix}_date",
            "time_of_day": f"{self.date_prefix}_time",
            "written": f"{self.prefix}_source_value",
            "type": f"{self.prefix}_type_concept_id",
        }
        return IDS | self.concept_columns() | own | _OTHER_COLUMNS.get(self.kind, {})


CODE_TABLES = {
    "condition_occurrence": Domain("diagnosis", "condition", "condition_start"),
    "procedure_occurrence": Domain("procedure", "procedure", "procedure"),
    "drug_exposure": Domain("medication", "drug", "drug_exposure_start"),
}
OBSERVATION_TABLES = {
    "observation": Domain("observation", "observation", "observation"),
    "measurement": Domain("observation", "measurement", "measurement"),
    "device_exposure": Domain("observation", "device", "device_exposure_start"),
}
_OTHER_CONCEPTS = {
    "medication": {"route": "route_concept_id"},
    "observation": {"result": "value_as_concept_id", "unit": "unit_concept_id"},
}
_OTHER_COLUMNS = {
    "diagnosis": {"status": "condition_status_concept_id"},
    "medication": {"written_route": "route_source_value"},
    "observation": {
        "value": "value_as_number",
        "operator": "operator_concept_id",
        "text": "value_as_string",
        "written_result": "value_source_value",
        "written_unit": "unit_source_value",
    },
}
_ICD = [system for system in KIND_OF if system.startswith("ICD")]
# Statuses, and the types that stood for them before 2020: primary, first position, and a claim header's.
_PRIMARY = [32902, 32903, 44786627, 44786628, 38000199, 38000200, 38000230]
_PRIMARY_ON_ADMISSION = 32901
_ON_ADMISSION = [32890, _PRIMARY_ON_ADMISSION, 32907]
# Types of record that are written after the visit. A pharmacy's claim (32869) is not one.
_WRITTEN_LATER = [
    *(32810, 32812, 32814, 32816, 32852, 32886),  # claims and costs
    *(32844, 32845, 32846, 32853, 32854, 32855),  # facility and inpatient claims
    *(32859, 32860, 32861, 32871, 32872, 32873),  # outpatient and professional claims
    *(32821, 32823, 32824),  # the hospital's bill and the discharge's papers
    *range(38000183, 38000245),  # before 2020: a diagnosis's place on a claim
    *range(38000248, 38000275),  # and a procedure's
]
_NDC = r"^(\d{11}|\d+-\d+-\d+)$"
_OPERATORS = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}


class ClinicalTables:
    """With `icd_only`, only the ICD codes are read from the tables of observations."""

    def __init__(self, tables: NamedTables, icd_only: bool) -> None:
        self._tables, self._icd_only = tables, icd_only

    def used_concepts(self) -> tuple[set[int], set[int]]:
        """The concepts of all rows, and the drugs' standard ones. This costs a first pass over the rows."""
        used: set[int] = set()
        drugs: set[int] = set()
        for name, domain in (CODE_TABLES | OBSERVATION_TABLES).items():
            columns = domain.concept_columns()
            for _, rows in self._tables.batches(name, {}, columns):
                used.update(*(distinct_concepts(rows, column) for column in columns))
                if domain.kind == "medication":
                    drugs |= distinct_concepts(rows, "standard")
        return used, drugs

    def rows(self, vocabulary: Vocabulary, drugs: set[int], notes: list[str]) -> Iterator[RowBatch]:
        unnamed: set[int] = set()
        for name, domain in (CODE_TABLES | OBSERVATION_TABLES).items():
            batches = self._described(name, domain, vocabulary, unnamed)
            if domain.kind == "medication":
                all_are_named = bool(drugs) and drugs <= set(vocabulary.concepts["id"])
                names = ({} if all_are_named else self._product_names()) | vocabulary.borrowed_drug_names
                classes = vocabulary.sole_classes()
                yield from (_drugs(batch, classes, names) for batch in batches)
                continue
            coded = (_coded(batch, domain.kind) for batch in batches)
            if domain.kind == "diagnosis":
                yield from _diagnoses(coded)
            else:
                yield from map(_results, coded) if domain.kind == "observation" else coded
        if unnamed:
            notes.append(
                f"Concepts missing from the concept table keep their ids, in the system OMOP: "
                f"{len(unnamed):,} of them. Put the full vocabulary in the folder to get their names."
            )

    def _described(
        self, name: str, domain: Domain, vocabulary: Vocabulary, unnamed: set[int]
    ) -> Iterator[RowBatch]:
        """A table's rows, with their time and with what the vocabulary says of their concepts."""
        columns, only = domain.columns(), None
        if self._icd_only and domain.kind == "observation":
            icd_concepts = vocabulary.concepts.filter(pl.col("system").is_in(_ICD))["id"].to_list()
            only = (columns["source"], icd_concepts)
        for table in self._tables.open(name):
            if only and columns["source"] not in table:
                continue
            table.require("person_id", columns["standard"], (columns["date"], columns["timestamp"]))
            for origin, rows in table.batches(columns, only=only):
                rows = vocabulary.describe(rows, domain.concept_columns())
                unnamed.update(
                    rows.filter(pl.col("standard_code").is_null())["standard"].drop_nulls().unique()
                )
                yield RowBatch(origin, rows).with_columns(
                    time=moment(rows, "timestamp", "date", "time_of_day"),
                    concept=pl.coalesce("standard_node", "OMOP:" + pl.col("standard").cast(pl.String)),
                    billed=pl.when(whole_number("type").is_in(_WRITTEN_LATER)).then(True),
                )

    def _product_names(self) -> dict[int, str]:
        """Each drug concept's name by the NDCs recorded with it, so that one known NDC names them all."""
        columns = {"standard": "drug_concept_id", "written": "drug_source_value"}
        pairs: set[tuple[int, str]] = set()
        for _, rows in self._tables.batches("drug_exposure", {}, columns):
            rows = rows.select(concept_id("standard"), pl.col("written").str.strip_chars()).drop_nulls()
            pairs.update(rows.unique().filter(pl.col("written").str.contains(_NDC)).iter_rows())
        votes = Counter((id, name) for id, ndc in pairs if (name := product_name(ndc)))
        commonest_last = sorted(votes, key=lambda pair: (votes[pair], pair))
        return dict(commonest_last)


def _coded(batch: RowBatch, kind: str) -> RowBatch:
    """The ICD code that was recorded, where it is known; else the standard concept; else the source's."""

    def chosen(part: str, of_bare_id: pl.Expr, of_source_value: pl.Expr) -> pl.Expr:
        return pl.coalesce(
            pl.when(pl.col("source_system").is_in(_ICD)).then(f"source_{part}"),
            f"standard_{part}",
            pl.when(pl.col("standard").is_not_null()).then(of_bare_id),
            f"source_{part}",
            of_source_value,
        )

    system = chosen("system", pl.lit("OMOP"), pl.lit("OMOP_SOURCE"))
    return batch.with_columns(
        kind=system.replace_strict(KIND_OF, default=pl.lit(kind)),
        system=system,
        code=chosen("code", pl.col("standard").cast(pl.String), pl.col("written")),
    )


def _diagnoses(batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
    """Primary diagnoses get position 1. The one on admission gets it only if its visit has no other."""
    status, first = whole_number("status").fill_null(0), pl.lit("1")
    is_primary = status.is_in(_PRIMARY) | ((status == 0) & whole_number("type").is_in(_PRIMARY))
    is_admitting = status == _PRIMARY_ON_ADMISSION
    visit = pl.format("{} {}", identifier("patient_id"), pl.coalesce(identifier("visit_id"), "date"))
    admitting, visits_with_primary = [], [pl.Series(dtype=pl.String)]
    for origin, rows in batches:
        rows = rows.with_columns(on_admission=pl.when(status.is_in(_ON_ADMISSION)).then(True))
        visits_with_primary.append(detached(rows.filter(is_primary).select(visit)).to_series())
        admitting.append(RowBatch(origin, detached(rows.filter(is_admitting))))
        yield RowBatch(origin, rows.filter(~is_admitting)).with_columns(
            position=pl.when(is_primary).then(first)
        )
    has_primary = visit.is_in(pl.concat(visits_with_primary).implode())
    for batch in admitting:
        yield batch.with_columns(position=pl.when(~has_primary).then(first))


def _results(batch: RowBatch) -> RowBatch:
    value = pl.coalesce(
        whole_number("operator").replace_strict(_OPERATORS, default="") + cell("value"),
        "result_name",
        result_cell("text"),
        cell("written_result"),
        "OMOP " + pl.col("result").cast(pl.String),
    )
    unit = pl.coalesce("unit_code", cell("written_unit"), "OMOP " + pl.col("unit").cast(pl.String))
    # A diagnosis-related group sums up the whole stay, though it is often dated at the admission.
    is_group = pl.any_horizontal(pl.col("standard_system", "source_system").str.contains("DRG"))
    is_observation = pl.col("kind") == "observation"
    return batch.with_columns(
        value=pl.when(is_observation).then(value),
        unit=pl.when(is_observation).then(unit),
        billed=pl.when(is_group).then(True).otherwise("billed"),
    )


def _drugs(batch: RowBatch, classes: dict[int, str], names: dict[int, str]) -> RowBatch:
    def code_in(system: str) -> pl.Expr:
        return pl.coalesce(
            pl.when(pl.col(f"{key}_system") == system).then(f"{key}_code") for key in ("standard", "source")
        )

    def looked_up(by_concept: dict[int, str]) -> pl.Expr:
        return pl.col("standard").replace_strict(by_concept, default=None, return_dtype=pl.String)

    written = cell("written")
    ndc = pl.coalesce(code_in("NDC"), pl.when(written.str.contains(_NDC)).then(written))
    written_name = pl.when(written.str.contains(r"\p{L}{2}")).then(written)
    bare_id = pl.when(ndc.is_null()).then(pl.coalesce("OMOP " + pl.col("standard").cast(pl.String), written))
    name = pl.coalesce("standard_name", "source_name", written_name, looked_up(names), bare_id)
    return batch.with_columns(
        kind=pl.lit("medication"),
        system=pl.when(code_in("ATC").is_null()).then(pl.lit("DRUG")).otherwise(pl.lit("ATC")),
        code=pl.coalesce(code_in("ATC"), name),
        alias=pl.coalesce(written_name, "source_name"),
        route=pl.coalesce("route_name", "written_route"),
        rxnorm=code_in("RXNORM"),
        ndc=ndc,
        atc=looked_up(classes),
    )
