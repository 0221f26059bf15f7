"""A request's patient as rows of an event table, cleaned as those of any file are."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, time

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.clean import clean
from medarbor.events.days import YEAR
from medarbor.events.labs.mapping import LabMap
from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw
from medarbor.events.schema import PATIENT
from medarbor.events.table import Events
from medarbor.io.batch import RowBatch
from medarbor.io.text import ROW
from medarbor.serve import messages
from medarbor.serve.messages import Json, Place, check_size
from medarbor.serve.wording import for_caller
from medarbor.terminology.drugs.drug_map import DrugMap


def clean_request(
    patient: messages.Patient,
    reading: ReadOptions,
    drug_map: DrugMap | None,
    lab_map: LabMap,
    systems: Mapping[str, str],
) -> Events:
    """Each visit's id is its index. `systems` has the run's spelling of each system, by its upper case."""
    results = len(patient.observations) + sum(len(visit.observations) for visit in patient.visits)
    check_size([len(visit.codes) for visit in patient.visits], results)
    placed = list(_rows(patient))
    columns: dict[str, list[str | None]] = {"patient_id": ["0"] * len(placed)}
    for number, (_, row) in enumerate(placed):
        for name, cell in row.items():
            if cell is not None:
                text = systems.get(cell.upper(), cell) if name == "system" else str(cell)
                columns.setdefault(name, [None] * len(placed))[number] = text
    table = pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).with_row_index(ROW)
    options = ReadOptions(short_codes=True, record=reading.record, drug_level=reading.drug_level)
    try:
        return clean(
            Raw([RowBatch("", table)], lists_visits=True), options, drug_map, "events", "The record", lab_map
        )
    except MedarborError as error:
        raise messages.refusal_at(
            () if error.row is None else placed[error.row][0], for_caller(error)
        ) from None


def _rows(patient: messages.Patient) -> Iterator[tuple[Place, Json]]:
    """Each row, after its place in the JSON."""
    for number, visit in enumerate(patient.visits):
        place, own = ("visits", number), {"visit_id": number}
        times = {"time": visit.time, "end": visit.end, "known": visit.known}
        yield place, own | times | {"kind": "visit", "code": visit.type, "ending": visit.ending}
        for i, code in enumerate(visit.codes):
            yield (*place, "codes", i), own | vars(code) | {"time": code.time or visit.time, "name": None}
        for i, result in enumerate(visit.observations):
            yield (*place, "observations", i), own | _observation(result)
    for i, result in enumerate(patient.observations):
        yield ("observations", i), _observation(result)
    for kind, moment in (("birth", patient.birth), ("death", patient.death)):
        if moment:
            yield (kind,), {"kind": kind, "time": moment}
    fact = {"kind": "observation", "system": PATIENT}
    if patient.sex:
        yield ("sex",), fact | {"code": f"sex={patient.sex}"}
    if patient.age is not None:
        yield ("age",), fact | {"code": "age"} | _first_age(patient, patient.age)


def _observation(result: messages.Observation) -> Json:
    return vars(result) | {"kind": "observation", "name": None}


def _first_age(patient: messages.Patient, age: float) -> Json:
    """The age when the record begins, so that a question at an earlier visit has it too.

    `age` holds at the start of the latest visit that has begun when the question is asked.
    """
    starts = [visit.time for visit in patient.visits]
    first = min([*starts, *(one.time for one in patient.observations if one.time)], key=_utc, default=None)
    if first is None:
        return {"value": age}
    try:
        asked = _utc(patient.at or "", bare=time.max)
    except (ValueError, OverflowError):  # an event, and no date
        asked = datetime.max
    stated = max((start for start in starts if _utc(start) <= asked), key=_utc, default=first)
    younger = age - (_utc(stated) - _utc(first)) / YEAR
    return {"time": first, "value": younger} if younger >= 0 else {"time": stated, "value": age}


def _utc(text: str, bare: time = time.min) -> datetime:
    moment = datetime.fromisoformat(text)
    if len(text) <= len("2024-01-31"):
        return datetime.combine(moment, bare)
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
