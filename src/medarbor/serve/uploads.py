"""One patient out of a file that the page uploads, by the commands' readers."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader, BytesIO
from pathlib import PurePath
from typing import Literal

import polars as pl
from pydantic import ValidationError

from medarbor.errors import MedarborError
from medarbor.events.clean import clean
from medarbor.events.raw import Raw, identifier
from medarbor.events.table import Events
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.readers import event_table, fhir
from medarbor.serve import messages
from medarbor.serve.guard import check_nesting
from medarbor.serve.messages import Json
from medarbor.serve.served import Served, check_events
from medarbor.serve.showing import as_request
from medarbor.serve.wording import for_caller, left_out_notes, notes_on
from medarbor.terminology import Ontology

_PACKED = (b"\x1f\x8b", b"PAR1", b"PK\x03\x04")
_NAME = "The file"
_ALL = " of the whole file"


class _Upload(Item):
    """A file that is only ever in memory."""

    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(PurePath(name))
        self._content = content

    def open(self, mode: Literal["rb"] = "rb") -> BufferedReader:
        return BufferedReader(BytesIO(self._content))

    def __str__(self) -> str:
        return _NAME


def read_upload(served: Served, body: bytes, number: int) -> Json:
    """The file's patients, and the record of one of them."""
    if body.startswith(_PACKED):
        raise MedarborError("The file is packed or binary.", "Load an event table as CSV, or FHIR as JSON.")
    text = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    is_json = text.startswith((b"{", b"["))
    if is_json:
        check_nesting(text)
    if is_json and b'"resourceType"' not in text:
        return {"patients": []} | _read_request(served, text)
    reader, format, name = (fhir, "fhir", "upload.json") if is_json else (event_table, "events", "upload.csv")
    raw = reader.read([_Upload(name, body)], served.reading)
    raw = replace(raw, events=list(raw.events), visits=None if raw.visits is None else list(raw.visits))
    events = clean(raw, served.reading, served.drug_map, format, _NAME, served.lab_map)
    patients = events.patient_ids.to_list()
    if not patients:
        reasons = " ".join(left_out_notes(events.ledger)) or "It has no rows."
        raise MedarborError(f"The file has no usable code. Each needs a patient and a time. {reasons}")
    if number >= len(patients):
        raise MedarborError(f"The file has {len(patients):,} patients, and they are counted from 0.")
    check_events(own := events.of_patient(patients[number]))
    notes = _notes(served, raw, events, patients[number])
    if events.ledger.patients_left_out:
        notes.append(f"Patients with no usable row: {events.ledger.patients_left_out:,}.")
    return {"patients": patients, **as_request(own, served.schema), "notes": notes}


def _notes(served: Served, raw: Raw, events: Events, patient: str) -> list[str]:
    """What was left out of one patient's rows, which are cleaned again on their own for that."""
    whole = events.ledger
    if not any(_ids(rows).ne_missing(patient).any() for _, rows in raw.events):
        return notes_on(whole)
    nobodys = replace(
        whole, left_out=raw.skipped + Counter({"no patient id": whole.left_out["no patient id"]})
    )
    visits = None if raw.visits is None else _own(list(raw.visits), patient)
    # Only the counts are used, so any order of day and month that fits the patient's dates will do.
    for order in (served.reading.date_order, "dmy", "mdy", "ymd"):
        own = Raw(_own(list(raw.events), patient), visits, lists_visits=raw.lists_visits)
        reading = replace(served.reading, short_codes=True, date_order=order)
        with suppress(MedarborError):
            ledger = clean(own, reading, served.drug_map, events.format, _NAME, served.lab_map).ledger
            return left_out_notes(ledger) + left_out_notes(nobodys, _ALL) + [*map(for_caller, whole.notes)]
    return left_out_notes(whole, _ALL)


def _own(batches: list[RowBatch], patient: str) -> list[RowBatch]:
    return [RowBatch(origin, rows.filter(_ids(rows) == patient)) for origin, rows in batches]


def _ids(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.col("patient_id").cast(pl.String)).select(identifier("patient_id")).to_series()


def _read_request(served: Served, text: bytes) -> Json:
    """A request's patient, cleaned and with names."""
    try:
        value = json.loads(text)
        given = value if isinstance(value, dict) else {"visits": value}
        patient = messages.Patient.model_validate(
            {key: given[key] for key in given.keys() & messages.Patient.model_fields.keys()}
        )
    except ValidationError as error:
        raise messages.refusal_of(error.errors()) from None
    except ValueError:
        raise MedarborError("The file is not valid JSON in UTF-8.", "Check that it is whole.") from None
    events, notes = served.clean(patient)
    codes = [code for visit in patient.visits for code in visit.codes]
    results = patient.observations + [result for visit in patient.visits for result in visit.observations]
    names = {f"{entry.system}:{entry.code}": entry.name for entry in codes + results if entry.name}
    events = replace(events, ontology=Ontology({}, names))
    return as_request(events, served.schema) | ({"at": patient.at} if patient.at else {}) | {"notes": notes}
