"""Birth, age, sex, death and enrolment, from a table of beneficiaries or from the claims themselves."""

import re
from collections.abc import Iterator

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.raw import cell, flags, identifier
from medarbor.io.batch import RowBatch
from medarbor.io.tables import Table
from medarbor.readers.common import life_events, patient_facts, undated_deaths

_NAMES = {
    "born": ("bene_birth_dt", "dob_dt", "birth_date", "date_of_birth", "dob"),
    "died": ("bene_death_dt", "death_dt", "death_date", "date_of_death", "dod"),
    "dead": ("death_flag",),
    "sex": ("sex", "gender"),
    "cms_sex": ("bene_sex_ident_cd", "sex_ident_cd", "gndr_cd"),
    "age": ("age",),
    "enrolled": ("enrollment_start_date", "enrolment_start_date", "enrollment_start", "enrolment_start"),
    "left": ("enrollment_end_date", "enrolment_end_date", "enrollment_end", "enrolment_end"),
    "months": ("bene_hi_cvrage_tot_mons", "hi_coverage"),
    "hmo_months": ("bene_hmo_cvrage_tot_mons", "hmo_coverage"),
    "year": ("bene_enrollmt_ref_yr", "rfrnc_yr", "reference_year"),
}
_PART_YEARS = (
    "Years without full fee-for-service cover may lack claims, so they do not count as follow-up. "
    "Each is an enrolment of its first day only."
)


def columns_of(table: Table) -> dict[str, str | None]:
    """The table's name for each fact, or nothing if it tells none."""
    found = {ours: table.first_of(*theirs) for ours, theirs in _NAMES.items()}
    telling = ("born", "died", "sex", "cms_sex", "age", "enrolled", "months")
    return found if any(found[name] for name in telling) else {}


def people(batch: RowBatch, table: Table, notes: list[str]) -> Iterator[RowBatch]:
    """The facts in a batch that has `columns_of` and a `time`, which an age needs."""
    batch = batch.with_columns(visit_id=pl.lit(None, pl.String))
    yield life_events(batch, "birth", cell("born"))
    yield life_events(batch, "death", cell("died"))
    yield undated_deaths(batch, cell("died").is_null() & flags(batch.rows["dead"]))
    written = pl.when(~cell("sex").str.to_lowercase().is_in(["u", "unknown"])).then(identifier("sex"))
    sex = pl.coalesce(identifier("cms_sex").replace_strict({"1": "M", "2": "F"}, default=None), written)
    yield patient_facts(batch, pl.col("time"), code="sex=" + sex)
    yield patient_facts(batch, pl.col("time"), code=pl.lit("age"), value=cell("age"))
    still_enrolled = cell("left").str.contains(r"\b9999|9999\b")
    yield life_events(batch, "enrolment", cell("enrolled"), end=pl.when(~still_enrolled).then(cell("left")))
    if table.first_of(*_NAMES["months"]):
        yield _covered_years(batch, table, notes)


def _covered_years(batch: RowBatch, table: Table, notes: list[str]) -> RowBatch:
    """Medicare's yearly summaries count months of cover. Care in an HMO's months leaves no claim."""
    year = identifier("year").str.extract(r"^(\d{4})$")
    if not table.first_of(*_NAMES["year"]):
        if not (named := re.search(r"(?<!\d)(?:19|20)\d\d(?!\d)", table.item.name)):
            raise MedarborError(
                f"{table.name} counts months of cover, but gives no year.",
                "Put the year in its name, or in a column reference_year.",
            )
        year = pl.lit(named[0])
    months, hmo = (cell(name).cast(pl.Float64, strict=False) for name in ("months", "hmo_months"))
    month_of_death = cell("died").str.extract(r"^\d{4}-?(\d\d)").cast(pl.Float64, strict=False).fill_null(1)
    died = cell("died").str.contains(r"^" + year + "|" + year + "$")
    needed = pl.when(died).then(month_of_death).otherwise(12)
    covered = ((months >= needed) & (hmo.fill_null(0) == 0)).fill_null(False)
    if not batch.rows.select(covered.all()).item():
        notes.append(_PART_YEARS)
    # A patient with no period at all would count as followed throughout.
    end = pl.when(~covered).then(year + "-01-01").when(died).then(cell("died")).otherwise(year + "-12-31")
    return life_events(batch, "enrolment", year + "-01-01", end=end)
