"""eICU: a visit is a hospital stay, and every time is a count of minutes from a unit's admission."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise

import polars as pl

from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw, Terms, cell, flags, identifier
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.io.tables import Table
from medarbor.readers.common import NamedTables, all_named
from medarbor.readers.eicu.stays import UNIT_STAY, UnitStays

_MEASURED = ("lab", "vitalperiodic", "vitalaperiodic")
_TABLES = ("patient", "diagnosis", "treatment", "medication", "infusiondrug", *_MEASURED)
_VITAL_SIGNS = {
    "vitalperiodic": "temperature sao2 heartrate respiration systemicsystolic systemicdiastolic systemicmean",
    "vitalaperiodic": "noninvasivesystolic noninvasivediastolic noninvasivemean",
}
_OWN_DIAGNOSES, _OWN_TREATMENTS = "EICU_DIAGNOSIS", "EICU_TREATMENT"
_ICD9 = r"^(\d{3}|V\d\d|E\d{3})(\.\d\d?)?$"
_ICD10 = r"^[A-Z]\d\w(\.\w{1,4})?$"
_DRUG = {"kind": pl.lit("medication"), "system": pl.lit("DRUG")}
_OBSERVATION = {"kind": pl.lit("observation"), "system": pl.lit("EICU")}


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    telling = all_named(files, ("patient", "diagnosis", "medication"))
    is_eicu = any(UNIT_STAY in Table(file, [UNIT_STAY], options.encoding) for file in telling)
    return all_named(files, _TABLES) if is_eicu else []


def read(files: list[Item], options: ReadOptions) -> Raw:
    tables = NamedTables(files, _TABLES, [UNIT_STAY], options)
    tables.require_stays("patient")
    raw = Raw((), terms=_terms, calendar="none")
    stays = UnitStays(tables, options, raw)
    raw.notes += tables.leave_for_whole_record(_MEASURED)
    raw.visits = stays.visits()
    raw.events = chain(
        _diagnoses(stays),
        _treatments(stays),
        _drugs(stays, tables),
        stays.patient_rows(),
        _labs(stays),
        _vital_signs(stays, raw.skipped),
    )
    return raw


def _diagnoses(stays: UnitStays) -> Iterator[RowBatch]:
    """A cell has a diagnosis in both ICD versions. It gives its ICD-9 codes, else ICD-10, else its words."""
    written = cell("code").str.to_uppercase().str.extract_all(r"[^\s,]+")
    icd9 = written.list.filter(pl.element().str.contains(_ICD9))
    icd10 = written.list.filter(pl.element().str.contains(_ICD10))
    has_icd9, has_icd10 = icd9.list.len() > 0, icd10.list.len() > 0
    required = {"offset": "diagnosisoffset", "code": "icd9code"}
    optional = {"path": "diagnosisstring", "priority": "diagnosispriority"}
    for origin, rows in stays.timed_rows("diagnosis", required, optional):
        rows = rows.with_columns(
            kind=pl.lit("diagnosis"),
            system=pl.when(has_icd9)
            .then(pl.lit("ICD9CM"))
            .when(has_icd10)
            .then(pl.lit("ICD10CM"))
            .otherwise(pl.lit(_OWN_DIAGNOSES)),
            code=pl.when(has_icd9).then(icd9).when(has_icd10).then(icd10).otherwise(pl.concat_list("path")),
            position=pl.when(cell("priority").str.to_lowercase() == "primary").then(pl.lit("1")),
        )
        yield RowBatch(origin, rows.explode("code", empty_as_null=True))


def _treatments(stays: UnitStays) -> Iterator[RowBatch]:
    for batch in stays.timed_rows("treatment", {"offset": "treatmentoffset", "code": "treatmentstring"}):
        yield batch.with_columns(kind=pl.lit("procedure"), system=pl.lit(_OWN_TREATMENTS))


def _drugs(stays: UnitStays, tables: NamedTables) -> Iterator[RowBatch]:
    names, hicl = _names_by_hicl(tables), identifier("hicl")
    optional = {
        "hicl": "drughiclseqno",
        "route": "routeadmin",
        "known_offset": "drugorderoffset",
        "cancelled": "drugordercancelled",
    }
    for batch in stays.timed_rows("medication", {"offset": "drugstartoffset", "code": "drugname"}, optional):
        yield batch.with_columns(
            **_DRUG,
            code=pl.coalesce(cell("code"), hicl.replace_strict(names, default="HICL " + hicl)),
            skip=pl.when(flags(batch.rows["cancelled"])).then(pl.lit("a cancelled order")),
        )
    # An infusion's name ends with the unit of its rate, as in "Norepinephrine (mcg/min)".
    without_unit = pl.col("code").str.replace(r"\s*\([^()]*\)\s*$", "")
    for batch in stays.timed_rows("infusiondrug", {"offset": "infusionoffset", "code": "drugname"}):
        yield batch.with_columns(**_DRUG, code=without_unit, route=pl.lit("IV"))


def _names_by_hicl(tables: NamedTables) -> dict[str, str]:
    """The commonest name of each HICL number, which stands for a set of ingredients."""
    counts: Counter[tuple[str, str]] = Counter()
    for _, rows in tables.batches("medication", {}, {"hicl": "drughiclseqno", "name": "drugname"}):
        pairs = rows.select(identifier("hicl"), cell("name")).drop_nulls().group_by("hicl", "name").len()
        counts.update({(hicl, name): count for hicl, name, count in pairs.iter_rows()})
    return dict(sorted(counts, key=lambda pair: (counts[pair], pair)))  # the commonest comes last, and stays


def _labs(stays: UnitStays) -> Iterator[RowBatch]:
    optional = {
        "value": "labresult",
        "text": "labresulttext",
        "unit": "labmeasurenamesystem",
        "known_offset": "labresultrevisedoffset",
    }
    for batch in stays.timed_rows("lab", {"offset": "labresultoffset", "code": "labname"}, optional):
        yield batch.with_columns(**_OBSERVATION, value=pl.coalesce(cell("value"), "text"))


def _vital_signs(stays: UnitStays, skipped: Counter[str]) -> Iterator[RowBatch]:
    """A row for each filled cell. The monitor gives a reading every five minutes, and one an hour is kept."""
    for name, signs in _VITAL_SIGNS.items():
        columns = {f"value {sign}": sign for sign in signs.split()}
        for origin, rows in stays.timed_rows(name, {"offset": "observationoffset"}, columns):
            kept = rows.filter(pl.col("offset") % 60 < 5) if name == "vitalperiodic" else rows
            skipped["a monitor's reading between the hourly ones"] += rows.height - kept.height
            others = [column for column in kept.columns if column not in columns]
            cells = kept.unpivot(list(columns), index=others, variable_name="code")
            batch = RowBatch(origin, cells.filter(cell("value").is_not_null()))
            yield batch.with_columns(**_OBSERVATION, code=pl.col("code").str.strip_prefix("value "))


def _terms(kept: pl.DataFrame) -> Terms:
    """eICU's own terms are paths, such as pulmonary|ventilation|mechanical, and so a hierarchy."""
    terms = Terms({}, {})
    for system, path in kept.filter(pl.col("system").is_in([_OWN_DIAGNOSES, _OWN_TREATMENTS])).iter_rows():
        steps = path.split("|")
        nodes = [f"{system}:{'|'.join(steps[:depth])}" for depth in range(1, len(steps) + 1)]
        terms.parents.update({child: [parent] for parent, child in pairwise(nodes)})
        for depth, node in enumerate(nodes):
            terms.names[node] = ": ".join(steps[max(depth - 1, 0) : depth + 1])
    return terms
