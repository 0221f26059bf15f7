"""Wide claims tables, such as CMS's and the Tuva project's: a row is a claim, with its codes in columns."""

from collections.abc import Iterator

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.frames import detached
from medarbor.events.options import ReadOptions, only_whole
from medarbor.events.raw import Raw, by_distinct, cell, identifier
from medarbor.events.visit_words import visit_type
from medarbor.io.batch import ORIGIN, RowBatch
from medarbor.io.items import Item
from medarbor.io.tables import Table, open_tables, to_text
from medarbor.io.text import ROW, column_key
from medarbor.readers.claims import billing, codes, people
from medarbor.readers.claims.corrections import withdrawn_rows
from medarbor.readers.columns import OUTCOME_COLUMNS, column_mapping, with_clocks

# Our name for each column, and the names that tables have for it, best first.
_NAMES = {
    "patient_id": "desynpuf_id bene_id desy_sort_key patient_id person_id member_id",
    "visit_id": "clm_id claim_no claim_id visit_id encounter_id",
    "time": "clm_from_dt clm_admsn_dt srvc_dt time admission_date admit_date service_date date "
    "claim_start_date claim_line_start_date visit_date encounter_date dispensing_date fill_date",
    "end": "clm_thru_dt nch_bene_dschrg_dt discharge_date claim_end_date claim_line_end_date end_date",
    "system": "icd_version dx_version dxver diagnosis_code_type prncpal_dgns_vrsn_cd icd_dgns_vrsn_cd1",
    "procedure_system": "procedure_code_type",
    "ndc": "prod_srvc_id ndc_code ndc",
    "drug": "gnn generic_name ndc_description",
    "split": "split",
    # What tells an admission from other care, and how it ended.
    "admitted": "clm_admsn_dt admission_date admit_date",
    "setting": "visit_type encounter_type",
    "cms_type": "nch_clm_type_cd",
    "claim_type": "claim_type",
    "bill": "bill_type_code bill_type type_of_bill tob",
    "revenue": "revenue_center_code rev_cntr revenue_code",
    "place": "place_of_service_code line_place_of_srvc_cd place_of_service",
    "status": "ptnt_dschrg_stus_cd stus_cd discharge_disposition_code discharge_disposition "
    "discharge_status discharge_status_code patient_status patient_status_code patient_discharge_status",
    # What tells a correction.
    "frequency": "clm_freq_cd claim_frequency_code claim_frequency frequency_code",
    "adjustment": "clm_adjsmt_type_cd",
    "claim_status": "claim_status adjustment_type",
    "amount": "clm_pmt_amt paid_amount paid_amt amount_paid allowed_amount",
    "original": "original_claim_id orig_claim_id replaced_claim_id",
}
_OF_CORRECTIONS = ("bill", "frequency", "adjustment", "claim_status", "amount")
_SETTABLE = {"patient_id", "visit_id", "time", "end", "system", "split", *OUTCOME_COLUMNS}
_FILL_DATES = ("dispensing_date", "fill_date")
_TOTAL = r"(?i)^\s*(grand )?totals?:?\s*$"
_GUESSED = "The ICD version of a claim that states none was taken from the shape of its diagnoses."
_MISPLACED = (
    "Some ICD-9 procedure columns hold diagnosis codes. Those that cannot be procedures were left out; "
    "others, such as 4019, may remain as procedures."
)

Names = dict[str, list[str]]


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    """The tables of claims, and with them any that tell who the patients are."""
    names, is_named, mapping = _names(options), bool(options.format), column_mapping(options)
    if "time" in mapping.constants and not is_named:  # a row is then a patient, and no claim
        return []
    code = [mapping.names.get("code", "code"), "code"]
    tables = [
        table
        for table in open_tables(files, _hints(names), options.encoding)
        if is_named or (table.first_of(*names["patient_id"]) and not table.first_of(*code))
    ]
    claims = [table for table in tables if _holds_claims(table, names, is_named)]
    patients = [it for it in tables if it.first_of(*names["patient_id"]) and people.columns_of(it)]
    return list(dict.fromkeys(table.item for table in claims + patients)) if claims else []


def read(files: list[Item], options: ReadOptions) -> Raw:
    given, constants = column_mapping(options)
    if unused := sorted((given.keys() - _SETTABLE) | (constants.keys() - {"system"})):
        raise MedarborError(
            f"{option('columns')} cannot set {unused[0]} that way in a wide claims table.",
            "It takes patient_id=NAME, visit_id=NAME, time=NAME, end=NAME, split=NAME, and the ICD version "
            "as system=NAME or system:=10.",
            option="columns",
        )
    visits: list[RowBatch] = []
    raw = Raw((), _with_first_bills(visits), cannot_say=[billing.DELAY])
    raw.events = _events([_ClaimsTable(file, options) for file in files], options, raw, visits)
    return raw


def _events(
    tables: list["_ClaimsTable"], options: ReadOptions, raw: Raw, visits: list[RowBatch]
) -> Iterator[RowBatch]:
    notes: list[str] = []
    correctable = [it for it in tables if any(it.columns[name] for name in _OF_CORRECTIONS)]
    withdrawn = withdrawn_rows(lambda: (batch for it in correctable for batch in it.claim_lines()))
    for table in tables:
        if not table.has_claims and options.record != "whole":
            notes.append(only_whole("Birth, sex, death and enrolment"))
            table.table.item.pass_over(notes[-1])
            continue
        for origin, rows in table.batches():
            claims = rows.filter(~pl.col("patient_id").fill_null("").str.contains(_TOTAL))
            raw.skipped["a row of totals"] += rows.height - claims.height
            if table.personal:
                yield from people.people(RowBatch(origin, claims), table.table, notes)
            if table.has_claims:
                reasons = withdrawn.filter(pl.col(ORIGIN) == origin).drop(ORIGIN).cast({ROW: rows[ROW].dtype})
                batch = RowBatch(origin, claims.join(reasons, on=ROW, how="left", maintain_order="left"))
                yield from table.rows_of_claims(batch, visits, notes)
        notes += table.notes_on_unread_columns()
    raw.notes += dict.fromkeys(notes)


def _with_first_bills(visits: list[RowBatch]) -> Iterator[RowBatch]:
    """A bill that starts after its date of admission is `part_of` the one that starts on that date."""
    if not visits:
        return
    rows = pl.concat((batch.located() for batch in visits), how="vertical_relaxed")
    is_stay, is_first = pl.col("code") == "inpatient", pl.col("time") == cell("admitted")
    first_bills = (
        rows.filter(is_stay, is_first).group_by("patient_id", "admitted").agg(part_of=pl.min("visit_id"))
    )
    rows = rows.join(first_bills, on=["patient_id", "admitted"], how="left", maintain_order="left")
    yield RowBatch("", rows).with_columns(part_of=pl.when(is_stay, ~is_first).then("part_of"))


class _ClaimsTable:
    """A table of claims, of patients, or of both, and which of its columns is which."""

    def __init__(self, file: Item, options: ReadOptions) -> None:
        names = _names(options)
        given, self._constants = column_mapping(options)
        self.table = table = Table(file, _hints(names), options.encoding)
        self.has_claims = _holds_claims(table, names, is_named=True)
        self.personal = people.columns_of(table)
        self.columns = columns = {ours: table.first_of(*theirs) for ours, theirs in names.items()}
        columns["claim"] = columns["visit_id"]
        if self.has_claims:
            table.require(
                *(columns[ours] or ours for ours in ("patient_id", "time")),
                *given.values(),
                remedy=f"Give your names for them like {option('columns', 'patient_id=mrn,time=admitted')}.",
                about="columns",
            )
        else:
            columns["split"] = None
        if columns["ndc"] and table.first_of(*_FILL_DATES):  # a pharmacy's claim is not a visit
            columns["visit_id"] = None
        ndc = column_key(columns["ndc"] or "")
        self._coded = [column for column in codes.code_columns(table) if column_key(column.name) != ndc]
        self._dates = {f"{ours} {it}": it for ours in ("time", "end") for it in names[ours] if it in table}
        self._wanted = columns | self._dates | self.personal
        for column in self._coded:
            self._wanted |= {column.key: column.name, column.poa_key: column.poa}
        self._unread = codes.unread_columns(table, {column_key(it) for it in self._wanted.values() if it})

    def batches(self) -> Iterator[RowBatch]:
        constants = {name: pl.lit(value) for name, value in self._constants.items()}
        for origin, rows in with_clocks(self.table, self._wanted, ["time", "end", *self._dates]):
            batch = RowBatch(origin, to_text(rows, origin))
            yield batch.with_columns(time=self._date("time"), end=self._date("end"), **constants)

    def claim_lines(self) -> Iterator[RowBatch]:
        """The rows without their codes."""
        for batch in self.table.batches(self.columns | self._dates):
            yield batch.with_columns(time=self._date("time"), end=self._date("end"))

    def _date(self, ours: str) -> pl.Expr:
        """The first date column that the row, or a row of the same claim, has filled."""
        of_claim = cell(ours).drop_nulls().first().over("patient_id", "visit_id")
        others = (cell(key) for key in self._dates if key.startswith(ours))
        return pl.coalesce(cell(ours), pl.when(cell("visit_id").is_not_null()).then(of_claim), *others)

    def rows_of_claims(self, batch: RowBatch, visits: list[RowBatch], notes: list[str]) -> Iterator[RowBatch]:
        """The codes and drugs of some claims. Their visits are added to `visits`."""
        in_words = [column.name for column in self._coded if codes.holds_words(batch.rows, column)]
        self._coded = [column for column in self._coded if column.name not in in_words]
        self._unread += in_words
        if self.columns["visit_id"] or any(column.kind != "medication" for column in self._coded):
            batch = self._with_visits(batch)
            spans = batch.rows.filter(pl.col("skip").is_null()).drop_nulls("visit_id")
            visit = ["patient_id", "visit_id", "time", "end", "code", "ending", "admitted", "split", ROW]
            visits.append(RowBatch(batch.origin, detached(spans.select(visit))))
        if self._coded:
            cells = codes.one_row_a_code(batch.rows, self._coded)
            if cells["guessed"].any():
                notes.append(_GUESSED)
            if (cells["skip"] == codes.NOT_A_PROCEDURE).any():
                notes.append(_MISPLACED)
            yield RowBatch(batch.origin, cells).with_columns(billed=pl.col("visit_id").is_not_null())
        if self.columns["ndc"]:
            drugs = batch.rows.drop_nulls("ndc") if self._coded else batch.rows
            yield RowBatch(batch.origin, drugs.drop("end")).with_columns(
                kind=pl.lit("medication"),
                system=pl.lit("DRUG"),
                code=pl.col("drug"),
                billed=pl.col("visit_id").is_not_null(),
            )

    def _with_visits(self, batch: RowBatch) -> RowBatch:
        if self.columns["status"] == "patient_status":  # in words, it may tell of today and not of this claim
            batch = batch.with_columns(status=identifier("status").str.extract(r"^(\d+)$"))
        stated = by_distinct(batch.rows["status"], billing.ending_of_status)
        by_frequency = identifier("frequency").is_in(["2", "3"])
        is_interim = identifier("bill").str.contains(billing.INTERIM_BILL) | by_frequency
        batch = batch.with_columns(
            code=self._visit_kind(batch.rows),
            ending=pl.when(is_interim, stated.ne_missing("died")).then(pl.lit("interim")).otherwise(stated),
        )
        # Without an id, a stay would lose its end and kind, and its diagnoses would be known too soon.
        needs_id = pl.col("end").is_not_null() | (pl.col("code") != "outpatient")
        made_up_id = pl.when(needs_id).then("day-" + pl.col("time"))
        return batch.with_columns(visit_id=pl.coalesce(cell("visit_id"), made_up_id))

    def _visit_kind(self, rows: pl.DataFrame) -> pl.Expr:
        """Only a hospital's own inpatient claim is an admission, and not a doctor's or a nursing home's."""
        by_setting, by_claim_type = (by_distinct(rows[it], visit_type) for it in ("setting", "claim_type"))
        marks_admissions = self.columns["admitted"] or self.columns["time"] == "clm_from_dt"
        # The first of these signs that the claim has decides.
        is_inpatient = pl.coalesce(
            pl.when(cell("claim_type").str.contains("(?i)professional|carrier|dental|vision")).then(False),
            by_setting.is_in(["inpatient", "icu"]),
            identifier("cms_type").str.contains(r"^6\d$"),
            identifier("bill").str.contains(billing.HOSPITAL_INPATIENT_BILL),
            by_claim_type == "inpatient",
            pl.when(cell("admitted").is_not_null()).then(True),
            pl.lit(False if marks_admissions else None, pl.Boolean),
        )
        is_emergency = (
            identifier("revenue").str.contains(billing.EMERGENCY_REVENUE)
            | (identifier("place") == billing.EMERGENCY_PLACE)
            | (pl.coalesce(by_setting, by_claim_type) == "emergency")
        )
        return pl.coalesce(
            pl.when(is_inpatient).then(pl.lit("inpatient")),
            pl.when(is_emergency).then(pl.lit("emergency")),
            pl.when(~is_inpatient).then(pl.lit("outpatient")),
            cell("setting"),
        )

    def notes_on_unread_columns(self) -> list[str]:
        shown = ", ".join(name[:30] for name in self._unread[:8])
        note = (
            f"{self.table.name}: columns that may hold codes are not read ({len(self._unread):,}): {shown}. "
            "To read one, name it like dx1, pr1 or rx1."
        )
        return [note] if self._unread and self.has_claims else []


def _holds_claims(table: Table, names: Names, is_named: bool) -> bool:
    """A table with one unnumbered column of codes may be an event table, unless the user named the format."""
    columns = codes.code_columns(table)
    is_wide = len(columns) > 1 or any(
        it.is_numbered or it.role in ("principal", "secondary") for it in columns
    )
    has_fills = table.first_of(*names["ndc"]) and table.first_of("prod_srvc_id", *_FILL_DATES)
    return bool(is_wide or has_fills or (is_named and columns))


def _names(options: ReadOptions) -> Names:
    names = {ours: theirs.split() for ours, theirs in _NAMES.items()}
    for ours, theirs in column_mapping(options).names.items():
        names.get(ours, []).insert(0, theirs)
    return names


def _hints(names: Names) -> list[str]:
    return [name for choices in names.values() for name in choices]
