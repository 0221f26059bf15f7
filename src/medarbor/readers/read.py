"""Recognise a source's format and read it."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from medarbor.errors import MedarborError, option
from medarbor.events.clean import clean
from medarbor.events.labs.mapping import LabMap
from medarbor.events.labs.review import read_lab_map
from medarbor.events.options import DEFAULTS, Format, ReadOptions
from medarbor.events.raw import Outline, Raw
from medarbor.events.table import Events
from medarbor.io.account import account_for
from medarbor.io.addresses import is_address, source_name
from medarbor.io.copies import without_copies
from medarbor.io.databases import check_one_schema
from medarbor.io.items import Item
from medarbor.io.listing import open_source
from medarbor.io.tables import Source
from medarbor.readers import claims, clif, eicu, event_table, fhir, meds, mimic, omop, synthea
from medarbor.readers.meds.write import CLEANED
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.terminology.drugs.map_files import read_drug_map
from medarbor.workers.progress import NOT_KEPT, Progress

log = logging.getLogger("medarbor")


class Reader(NamedTuple):
    """`select` picks a format's files from a folder's, or none if it is not of that format."""

    select: Callable[[list[Item], ReadOptions], list[Item]]
    read: Callable[[list[Item], ReadOptions], Raw]
    needs: str


READERS: dict[Format, Reader] = {
    "mimic": Reader(mimic.select, mimic.read, "ADMISSIONS and DIAGNOSES_ICD"),
    "omop": Reader(omop.select, omop.read, "condition_occurrence, procedure_occurrence or drug_exposure"),
    "eicu": Reader(eicu.select, eicu.read, "a table patient with patientunitstayid"),
    "clif": Reader(clif.select, clif.read, "clif_hospitalization"),
    "meds": Reader(meds.select, meds.read, "Parquet files with subject_id, time and code"),
    "fhir": Reader(fhir.select, fhir.read, ".json or .ndjson files of resources"),
    "synthea": Reader(synthea.select, synthea.read, "conditions, procedures or medications with PATIENT"),
    "claims": Reader(claims.select, claims.read, "a table with columns such as ICD9_DGNS_CD_1 or dx1"),
    "events": Reader(
        event_table.select, event_table.read, "a table with patient_id, and code or measurements"
    ),
}
# Any one table may be of these, so a folder is searched for them only if it has no other format.
_PLAIN_TABLES: list[Format] = ["claims", "events"]


def read_events(
    source: Source,
    options: ReadOptions = DEFAULTS,
    *,
    drug_map: DrugMap | None = None,
    lab_map: LabMap | None = None,
    in_outline: Callable[[Events], Outline | None] | None = None,
    progress: Progress = NOT_KEPT,
) -> Events:
    """Read a file, a folder, a database or a frame. The maps in `options` win over those given here.

    With `in_outline`, MEDS is first read in outline. That function then says if and how to read it again.
    """
    if options.drug_map is not None:
        drug_map = read_drug_map(options.drug_map, options.encoding)
    if options.lab_map is not None:
        lab_map = read_lab_map(options.lab_map, options.encoding, lab_map)
    if isinstance(source, str | os.PathLike):
        events = _read_source(source, options, drug_map, lab_map, in_outline, progress)
    elif options.format in (None, "events"):
        _check_hospitals("events", options)
        raw = event_table.read([source], options)
        events = clean(raw, options, drug_map, "events", source_name(source), lab_map)
    else:
        raise MedarborError(
            f"A frame is read only as an event table, not as {options.format}. "
            "Save it as Parquet, and give the path."
        )
    ledger, name = events.ledger, events.name
    if not ledger.read and not events.frames.height:
        raise MedarborError(f"{name} has no rows. Give data with diagnoses, procedures or medications.")
    if not events.frames.height:
        raise MedarborError(
            f"{name} has no usable row among its {ledger.read:,} ({ledger.reasons()}). "
            + " ".join(["Each needs a patient id, a time and a code.", *ledger.notes])
        )
    if ledger.left_out:
        log.warning(
            f"{name}: left out {ledger.left_out.total():,} of {ledger.read:,} rows ({ledger.reasons()}). "
            "`medarbor inspect` lists every reason."
        )
    for note in ledger.notes:
        log.warning(note)
    return events


def _read_source(
    source: str | os.PathLike[str],
    options: ReadOptions,
    drug_map: DrugMap | None,
    lab_map: LabMap | None,
    in_outline: Callable[[Events], Outline | None] | None,
    progress: Progress,
) -> Events:
    name = _name(source)
    with open_source(source, options.db_schema) as items:
        format, chosen = _recognise(items, name, options)
        _check_hospitals(format, options)
        if format == "meds" and os.path.isdir(Path(name, CLEANED)):  # noqa: PTH112 (Path.is_dir may raise)
            from medarbor.readers.meds.store import open_store

            if stored := open_store(Path(name), chosen, options, drug_map, lab_map):
                return _with_account(stored, items, chosen, options)
        chosen = without_copies(chosen, options.encoding, any_name=format in (*_PLAIN_TABLES, "meds"))
        cleaned = partial(
            clean, options=options, drug_map=drug_map, format=format, name=name, lab_map=lab_map
        )
        if in_outline and format == "meds":
            events = cleaned(raw := meds.read(chosen, options, Outline()))
            if raw.is_outline and (fuller := in_outline(events)):
                events = cleaned(meds.read(chosen, options, fuller))
        else:
            events = cleaned(READERS[format].read(chosen, options), progress=progress)
        return _with_account(events, items, chosen, options)


def _with_account(events: Events, items: list[Item], chosen: list[Item], options: ReadOptions) -> Events:
    account = account_for(items, chosen, events.name, events.format, options.encoding)
    events.ledger.files = {"read": account.read, "not_read": account.not_read}
    if account.warning:
        events.ledger.notes.insert(0, account.warning)
    if account.remark:
        log.info(account.remark)
    return events


def format_of(source: str | os.PathLike[str], options: ReadOptions = DEFAULTS) -> Format:
    with open_source(source, options.db_schema) as items:
        return _recognise(items, _name(source), options)[0]


def would_read(folder: Path, path: Path, options: ReadOptions, could_be_data: bool) -> bool:
    """Whether reading a folder, for any task, takes in what is or will be at a path inside it."""
    options = replace(options, record="whole")
    with open_source(folder) as items:
        format, chosen = _recognise(items, str(folder), options)
        if any(path == item.path or path in item.path.parents for item in chosen):
            return True
        # Some formats go by a file's name, and others have to look into it, which fails for this one.
        future = Item(path)
        future.find_partitions(folder)
        others = [item for item in items if not item.cause and item.path != path]
        try:
            return future in READERS[format].select([*others, future], options)
        except MedarborError:
            return could_be_data


def _name(source: str | os.PathLike[str]) -> str:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    return source_name(source if is_address(source) else path)


def _check_hospitals(format: Format, options: ReadOptions) -> None:
    if options.test_hospital and format != "eicu":
        raise MedarborError(
            f"{option('test_hospital')} is for eICU, and this is {format}. Give the test patients in a "
            f"split column, or with {option('split')}."
        )


def _recognise(items: list[Item], name: str, options: ReadOptions) -> tuple[Format, list[Item]]:
    """The format, and the items that it reads."""
    usable = [item for item in items if not item.cause]
    is_one_file = len(usable) == 1 and not os.path.isdir(name)  # noqa: PTH112 (Path.is_dir raises on a long name)
    groups = _formats_to_try(options, is_one_file)
    # A zip or a workbook in a folder may add to the data there, but does not decide what the data is.
    unpacked = [item for item in usable if not item.container]
    searches = [unpacked, usable] if 0 < len(unpacked) < len(usable) else [usable]
    for searched, formats in product(searches, groups):
        found = {
            format: chosen for format in formats if (chosen := READERS[format].select(searched, options))
        }
        if len(found) > 1:
            raise MedarborError(
                f"{name} holds data in several formats ({', '.join(found)}).",
                f"Give one data set's own path or {option('db_schema')}, or choose with {option('format')}.",
            )
        if found:
            format, chosen = found.popitem()
            if format in _PLAIN_TABLES:
                check_one_schema(chosen)
            return format, chosen if searched is usable else READERS[format].select(usable, options)
    # The event table's reader can say best what a single table lacks.
    if is_one_file and options.format in (None, "events") and ".json" not in usable[0].name.lower():
        return "events", usable
    needs = "; ".join(f"{format} needs {READERS[format].needs}" for formats in groups for format in formats)
    unread = account_for(items, (), name, "the data", options.encoding).warning
    raise MedarborError(f"{name} holds no data that can be read ({needs}).", unread or "Check the path.")


def _formats_to_try(options: ReadOptions, is_one_file: bool) -> list[list[Format]]:
    """Groups of formats. The first group in which any fits decides."""
    if options.columns and options.format not in (None, *_PLAIN_TABLES):
        raise MedarborError(
            f"The columns of {options.format} have fixed names.",
            f"Leave out {option('columns')}.",
            option="columns",
        )
    if options.format:
        return [[options.format]]
    if options.columns:
        return [_PLAIN_TABLES]
    with_named_tables = [format for format in READERS if format not in _PLAIN_TABLES]
    return [_PLAIN_TABLES, with_named_tables] if is_one_file else [with_named_tables, _PLAIN_TABLES]
