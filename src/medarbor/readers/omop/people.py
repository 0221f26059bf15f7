"""OMOP's tables about the person: birth, sex, death, observation periods and visits."""

from collections.abc import Iterator

import polars as pl

from medarbor.events.raw import by_distinct, cell, identifier
from medarbor.events.visit_words import visit_type
from medarbor.io.batch import RowBatch
from medarbor.readers.common import (
    Columns,
    NamedTables,
    bare_date,
    ending_in_words,
    life_events,
    names_intensive_care,
    patient_facts,
    undated_deaths,
    whole_number,
    year_in,
)
from medarbor.readers.omop.vocabulary import Vocabulary, concept_id, distinct_concepts

IDS = {"patient_id": "person_id", "visit_id": "visit_occurrence_id"}
_SEXES = {8532: "F", 8507: "M"}
_INTENSIVE_CARE = (32037, 581379, 581383, 4148981, 4149943, 4305366, 40481392)
# The top concepts of the Visit domain, and those below them that extracts use most.
_VISIT_KINDS = {
    "inpatient": (262, 9201, 8717, 38004279, 38004515, 581384, *_INTENSIVE_CARE),
    "emergency": (9203, 8870),
    "outpatient": (9202, 8756, 8883, 8940, 581477, 581476, 581458, 32036, 5083, 722455, 38004207),
    "other": (42898160, 8863, 8676, 8546, 581478, 581385, 38004193),
}
_STILL_PATIENT = 32220
_DESTINATIONS = {4216643: "died", _STILL_PATIENT: "open"} | dict.fromkeys((9201, 8717, 38004279), "transfer")


def moment(rows: pl.DataFrame, timestamp: str, date: str, clock: str | None = None) -> pl.Expr:
    """Each row's time, from OMOP's columns for it. OMOP writes midnight where the time of day is unknown.

    timestamp         date        result
    2020-03-01 08:00  2020-03-01  2020-03-01 08:00
    2020-03-01 00:00  2020-03-01  2020-03-01
    1970-01-01 00:00  2020-03-01  2020-03-01
    08:00:00          2020-03-01  2020-03-01 08:00:00
    """
    stamp, true_year = pl.col(timestamp).str.strip_chars(), year_in(pl.col(date))
    in_same_year = ((year_in(stamp) == true_year) | ~true_year.is_between(1901, 9998)).fill_null(True)
    has_date = (stamp.str.len_bytes() > 5) & ~stamp.str.contains(r"^\d\d?:")
    times = rows.select(
        time=bare_date(pl.when(has_date & in_same_year).then(timestamp).otherwise(date)),
        clock=pl.coalesce(pl.when(~has_date).then(stamp), clock).str.extract(r"^(\d\d?:\d\d(:\d\d)?)$"),
    )
    time = pl.col("time")
    with_clock = pl.when(~time.str.contains(":")).then(bare_date(time + " " + pl.col("clock")))
    return pl.lit(times.select(pl.coalesce(with_clock, time)).to_series())


def persons(tables: NamedTables) -> RowBatch:
    columns = {
        "year": "year_of_birth",
        "month": "month_of_birth",
        "day": "day_of_birth",
        "timestamp": "birth_datetime",
        "gender": "gender_concept_id",
        "gender_in_words": "gender_source_value",
    }
    return tables.whole("person", {"patient_id": "person_id"}, columns)


def lives(tables: NamedTables, persons: RowBatch) -> Iterator[RowBatch]:
    month, day = (whole_number(name).replace(0, None).fill_null(1) for name in ("month", "day"))
    persons = persons.with_columns(
        date=pl.format("{}-{}-{}", whole_number("year").replace(0, None), month, day)
    )
    born = moment(persons.rows, "timestamp", "date")
    sex = pl.coalesce(concept_id("gender").replace_strict(_SEXES, default=None), cell("gender_in_words"))
    yield life_events(persons, "birth", born)
    yield patient_facts(persons, born, code="sex=" + sex)

    person = {"patient_id": "person_id"}
    deaths = tables.whole("death", person, {"timestamp": "death_datetime", "date": "death_date"})
    died = moment(deaths.rows, "timestamp", "date")
    yield life_events(deaths, "death", died)
    yield undated_deaths(deaths, cell("timestamp").is_null() & cell("date").is_null())

    span = {"time": "observation_period_start_date", "end": "observation_period_end_date"}
    for batch in tables.batches("observation_period", person | span):
        yield batch.with_columns(
            kind=pl.lit("enrolment"), time=bare_date(pl.col("time")), end=bare_date(pl.col("end"))
        )


def visits(tables: NamedTables) -> RowBatch:
    # Version 5.4 renamed discharge_to as discharged_to.
    columns = {
        "destination": ("discharged_to_concept_id", "discharge_to_concept_id"),
        "destination_in_words": ("discharged_to_source_value", "discharge_to_source_value"),
    }
    batch = _spans(tables, "visit_occurrence", "visit", columns)
    ending = pl.coalesce(
        "ending",
        concept_id("destination").replace_strict(_DESTINATIONS, default=None),
        pl.when(concept_id("destination").is_not_null()).then(pl.lit("home")),
        by_distinct(batch.rows["destination_in_words"], _ending_unless_code),
    )
    return batch.with_columns(ending=ending)


def _ending_unless_code(destination: str) -> str | None:
    return ending_in_words(destination) if any(map(str.isalpha, destination)) else None


def visit_details(tables: NamedTables) -> RowBatch:
    parent = ("parent_visit_detail_id", "visit_detail_parent_id")
    return _spans(tables, "visit_detail", "visit_detail", {"detail": "visit_detail_id", "parent": parent})


def _spans(tables: NamedTables, name: str, prefix: str, own_columns: Columns) -> RowBatch:
    times = {it: f"{prefix}_{it}" for it in ("start_datetime", "start_date", "end_datetime", "end_date")}
    columns = {**times, **own_columns}
    columns["setting"] = f"{prefix}_concept_id"
    columns["setting_in_words"] = f"{prefix}_source_value"
    columns["type"] = f"{prefix}_type_concept_id"
    rows = tables.whole(name, {**IDS, "time": (times["start_date"], times["start_datetime"])}, columns).rows
    rows = rows.with_columns(
        time=moment(rows, "start_datetime", "start_date"),
        end=moment(rows, "end_datetime", "end_date"),
        ending=pl.when(whole_number("type") == _STILL_PATIENT).then(pl.lit("open")),
    )
    return RowBatch("", rows.drop(*times))


def with_kinds(visits: RowBatch, vocabulary: Vocabulary, is_mimic: bool, notes: list[str]) -> RowBatch:
    """Visits with their kind as `code`: by their own concept, else its ancestors, else the source's word."""
    listed = {id: kind for kind, ids in _VISIT_KINDS.items() for id in ids}
    kinds = {}
    for id in distinct_concepts(visits.rows, "setting"):
        inherited = (kind for kind, tops in _VISIT_KINDS.items() if vocabulary.is_under(id, tops))
        kinds[id] = listed.get(id) or next(inherited, None)
    if unknown := sorted(id for id, kind in kinds.items() if not kind and id not in vocabulary.ancestors):
        notes.append(
            f"Visits whose concept is not known here, such as {unknown[0]}, count as no hospital stays. "
            "Put concept_ancestor in the folder to get their kinds."
        )
    kind = pl.coalesce(
        concept_id("setting").replace_strict(kinds, default=None, return_dtype=pl.String),
        by_distinct(visits.rows["setting_in_words"], _type_unless_id).replace("icu", "inpatient"),
        pl.when(concept_id("setting").is_not_null()).then(pl.lit("other")),
    )
    if is_mimic:
        # OHDSI's conversion types an admission by how the patient came in, such as by emergency.
        is_admission = cell("setting_in_words").str.contains(r"^\d+\|\d+$")
        kind = pl.when(is_admission).then(pl.lit("inpatient")).otherwise(kind)
    return visits.with_columns(code=kind)


def _type_unless_id(setting: str) -> str | None:
    return None if any(map(str.isdigit, setting)) else visit_type(setting)


def intensive_care(visits: RowBatch, details: RowBatch, vocabulary: Vocabulary) -> Iterator[RowBatch]:
    """The visit details in intensive care; and a visit without any, if it is there itself."""
    concepts = distinct_concepts(visits.rows, "setting") | distinct_concepts(details.rows, "setting")
    by_concept = concept_id("setting").is_in(
        [id for id in concepts if vocabulary.is_under(id, _INTENSIVE_CARE)]
    )
    by_words = by_distinct(details.rows["setting_in_words"], names_intensive_care, pl.Boolean)
    units = details.rows.filter(by_concept | by_words)
    # A bed within a unit is no second time in intensive care.
    units = units.filter(~identifier("parent").is_in(identifier("detail").implode()).fill_null(False))
    has_units = identifier("visit_id").is_in(units.select(identifier("visit_id")).to_series().implode())
    yield RowBatch("", units).with_columns(code=pl.lit("icu"), is_bed=pl.lit(True))
    yield RowBatch("", visits.rows.filter(by_concept, ~has_units)).with_columns(code=pl.lit("icu"))
