"""The event table, a user's own long table under other names, and wide tables of measurements."""

import re
from collections.abc import Iterator
from itertools import chain

import polars as pl

from medarbor.errors import Note, option, printable
from medarbor.events.frames import distinct
from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw
from medarbor.events.spelling import KIND_SPELLINGS, OTHER_KINDS, SYSTEM_SPELLINGS
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.io.tables import Frame, Table, open_tables
from medarbor.io.text import column_key
from medarbor.readers import claims
from medarbor.readers.columns import EVENT_COLUMNS, column_mapping, typed_batches
from medarbor.readers.event_table import wide

COLUMNS = (*EVENT_COLUMNS, "timed", "utc_offset", "end_utc_offset", "stay_id")
"""Those of any table, and those that only a clean one has."""
_OF_RESULTS = ("value", "unit")
_PREDICTIONS = ("patient_id", "rank", "code", "score", "selected")
_OWN_WORDS = {"kind": KIND_SPELLINGS | OTHER_KINDS, "system": SYSTEM_SPELLINGS}
_LOOKS_LIKE = {
    "position": "seqnum sequence rank",
    "split": "fold subset partition",
    "value": "valuenum numericvalue valueasnumber result values",
    "unit": "units valueuom uom",
    "end": "endtime enddate stop dischtime discharge dischargetime dischargedate",
    "known": "knownat knowntime storetime resulttime",
}


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    """Those of a folder's tables that are event tables, or that plainly hold measurements."""
    names, constants = _names(options), column_mapping(options).constants
    long, measured = [], []
    for table in open_tables(files, [*names.values(), *wide.HINTS], options.encoding):
        # A table of visits, births, deaths or enrolments may do without a system and a code.
        has_kinds = ("kind" in constants or names["kind"] in table) and names["time"] in table
        if all(column in table for column in _PREDICTIONS) and names["kind"] not in table:
            table.item.pass_over("It holds predictions.")
        elif wide.is_wide(table, options) and wide.names_a_test(table):
            measured.append(table.item)
        elif names["patient_id"] in table and (
            names["code"] in table
            or (has_kinds and names["system"] not in table and _may_lack_codes(constants))
        ):
            long.append(table.item)
    if measured and not long and not options.format and claims.select(files, options):
        return []
    return long + measured


def _may_lack_codes(constants: dict[str, str]) -> bool:
    return "kind" not in constants or OTHER_KINDS.get(column_key(constants["kind"])) not in (
        None,
        "observation",
    )


def read(sources: list[Item] | list[Frame], options: ReadOptions) -> Raw:
    hints = [*_names(options).values(), *wide.HINTS]
    tables = [Table(source, hints, options.encoding) for source in sources]
    raw = Raw(())
    raw.events = chain.from_iterable(
        wide.rows(table, options, raw) if wide.is_wide(table, options) else _rows(table, options, raw.notes)
        for table in tables
    )
    return raw


def _names(options: ReadOptions) -> dict[str, str]:
    given = column_mapping(options).names
    return {ours: given.get(ours, ours) for ours in COLUMNS}


def _rows(table: Table, options: ReadOptions, notes: list[str]) -> Iterator[RowBatch]:
    names, (given, constants) = _names(options), column_mapping(options)
    for ours, words in _OWN_WORDS.items():  # system=ICD10CM can only mean system:=ICD10CM
        if ours in given and given[ours] not in table and column_key(given[ours]) in words:
            constants[ours] = given[ours]
    if "time" not in given and "time" not in table and "date" in table:
        names["time"] = "date"

    def require(*needed: str) -> None:
        table.require(
            *(names[ours] for ours in COLUMNS if ours in needed and ours not in constants),
            remedy="An event table has patient_id, visit_id, time, kind, system and code. If yours have "
            f"other names, give them like {option('columns', 'patient_id=mrn')}, or one value for all "
            f"rows like {option('columns', 'kind:=diagnosis')}. For a table with one row a patient, give its "
            f"time like {option('columns', 'time:=2020-01-01')}.",
            about="columns",
        )

    has_kinds = "kind" in constants or names["kind"] in table
    # With a mapping, the kind may follow from the system.
    of_codes = ("system", "code") if options.columns else ("kind", "system", "code")
    require("patient_id", "time", *given, *(() if has_kinds else of_codes))
    wanted = [ours for ours in COLUMNS if options.record == "whole" or ours not in _OF_RESULTS]
    found = {ours: names[ours] for ours in wanted if ours not in constants and names[ours] in table}
    notes += _missed_columns(table, found, [ours for ours in wanted if ours not in (*found, *constants)])

    has_codes = False
    for batch in typed_batches(table, found):
        batch = batch.with_columns(**{ours: pl.lit(constants[ours]) for ours in wanted if ours in constants})
        if not has_codes and (not has_kinds or _names_codes(batch.rows[["kind"]])):
            has_codes = True
            require(*of_codes)
            if "visit_id" not in batch.rows.columns:
                notes.append(f"{table.name} has no column visit_id, so each day of a patient's is one visit.")
        yield batch


def _names_codes(kinds: pl.DataFrame) -> bool:
    written = kinds.to_series()[distinct(kinds).firsts]
    return any(column_key(kind or "") not in OTHER_KINDS for kind in written)


def _missed_columns(table: Table, found: dict[str, str], lacking: list[str]) -> Iterator[str]:
    """Columns that are not read, though they look as if they were meant to be. `inspect` lists all others."""
    read = set(map(column_key, found.values()))
    for name in (name for name in table.names if column_key(name) not in read):
        key, cause = column_key(name), f"{table.name}: the column {name[:30]!r} is not read."
        if re.fullmatch(rf"{re.escape(column_key(found.get('code', 'code')))}\d+", key):
            yield Note(cause, "If it holds codes, give each a row of its own.")
        for ours in lacking:
            if key in _LOOKS_LIKE.get(ours, "").split():
                remedy = f"If it is the {ours}, give {option('columns', f'{ours}={printable(name)}')}."
                yield Note(cause, remedy, option="columns")
