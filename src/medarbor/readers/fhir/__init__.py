"""FHIR: bundles and bulk NDJSON, from files or already parsed. A visit is an outermost Encounter or claim."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import polars as pl

from medarbor.events.clean import clean
from medarbor.events.labs.mapping import LabMap
from medarbor.events.options import DEFAULTS, ReadOptions
from medarbor.events.raw import Raw, Terms
from medarbor.events.spelling import node
from medarbor.events.table import Events
from medarbor.io.batch import RowBatch
from medarbor.io.items import Item
from medarbor.readers.fhir.claims import CLAIMS
from medarbor.readers.fhir.codes import Term, moment
from medarbor.readers.fhir.collector import DETAILS, PLACE, Collector
from medarbor.readers.fhir.files import documents, is_fhir
from medarbor.readers.fhir.versions import BATCH_ROWS
from medarbor.readers.fhir.visits import VisitRow, Visits
from medarbor.readers.mimic.measurements import with_vessels
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.terminology.drugs.map_files import read_drug_map

_NOT_ISSUED = (
    "An Observation that has no `issued`, and no report with one, counts as known when it was taken."
)

Resource = Mapping[str, Any]
Listings = dict[tuple[str | None, str | None], dict[str | None, str | None]]
"""For a patient's Condition, its position in each visit that lists it."""


def select(files: list[Item], options: ReadOptions) -> list[Item]:
    return [file for file in files if is_fhir(file)]


def read(files: list[Item], options: ReadOptions) -> Raw:
    collector = Collector(options)
    for file in files:
        for line, document in documents(file, collector.types):
            collector.add(document, (str(file), line))
    return _raw(collector)


def read_resources(
    resources: Iterable[Resource],
    options: ReadOptions = DEFAULTS,
    *,
    drug_map: DrugMap | None = None,
    lab_map: LabMap | None = None,
) -> Events:
    """The events in parsed resources and bundles. It logs nothing, and there may be none."""
    collector = Collector(options)
    for number, resource in enumerate(resources, 1):
        collector.add(resource, ("the FHIR resources", number))
    drug_map = read_drug_map(options.drug_map, options.encoding) if options.drug_map else drug_map
    return clean(_raw(collector), options, drug_map, "fhir", "the FHIR resources", lab_map)


def _raw(collector: Collector) -> Raw:
    stale = collector.versions.stale()
    visits = _visits(collector, stale)
    # A drug may stand for several terms, one for each ingredient.
    terms = [
        [term] if isinstance(term, Term) else list(collector.drugs.terms(*term)) or [Term("medication")]
        for term in collector.term_indexes
    ]
    names = {
        node(term.system, term.code): term.alias
        for term in sorted({term for own in terms for term in own}, key=str)
        if term.system and term.code and term.alias and term.kind != "medication"
    }
    icu_locations = set(map(collector.references.resolve, collector.icu_locations)) - {None}
    rows = _batches(
        _rows(collector, terms, visits, stale), ["patient_id", "visit_id", *DETAILS, *Term._fields]
    )
    return Raw(
        with_vessels(rows),
        _batches(((*row, *place) for row, place in visits.rows(icu_locations)), VisitRow._fields),
        lambda _: Terms({}, names),
        collector.skipped,
        list(collector.notes),
        cannot_say=collector.cannot_say,
        examples={why: list(dict(names.most_common(5))) for why, names in collector.skipped_names.items()},
    )


def _visits(collector: Collector, stale: dict[int, str]) -> Visits:
    resolve = collector.references.resolve
    encounter_ids = {resolve(it.id) for _, it in collector.encounters if not it.is_claim}
    for _, it in collector.encounters:  # Claim/1 is not Encounter/1
        if it.id and it.id.startswith(CLAIMS) and (id := resolve(it.id)) in encounter_ids:
            collector.references.rename(it.id, f"claim-{id}")
    found = []
    for context, it in collector.encounters:
        if context.number not in stale:
            wards = tuple(ward._replace(location=resolve(ward.location)) for ward in it.wards)
            resolved = it._replace(id=resolve(it.id), part_of=resolve(it.part_of), wards=wards)
            found.append((resolve(context.patient), resolved, context.place))
    return Visits(found)


def _rows(
    collector: Collector, terms: list[list[Term]], visits: Visits, stale: dict[int, str]
) -> Iterator[tuple[Any, ...]]:
    """Each fact as raw rows: one for each of its terms, in each visit that has or lists it."""
    resolve = collector.references.resolve
    listings, absent = _listings(collector, visits, stale)
    issued = _first_issued(collector, stale)
    frames = collector.facts.frames()
    while frames:
        for number, index, patient, own_visit, key, *rest in frames.pop(0).iter_rows():
            time, known, end, value, unit, position, on_admission, *place = rest
            patient, kind = resolve(patient), terms[index][0].kind
            own_visit = visits.of(patient, resolve(own_visit))
            found = [terms[index][0].skipped(stale[number])] if number in stale else terms[index]
            listed = {}
            if kind == "observation":
                # A report need not name its patient.
                known = issued.get((patient, resolve(key))) or issued.get((None, resolve(key)), known)
                if not known and time and _NOT_ISSUED not in collector.cannot_say:
                    collector.cannot_say.append(_NOT_ISSUED)
            elif key:
                listed = listings.get((patient, resolve(key)), {})
                absent.discard((patient, resolve(key)))
            positions = {own_visit: position} if own_visit or not listed else {}
            for visit, rank in (positions | listed).items():
                # A position, or a place in another visit's list, is known only when that visit is coded.
                known_here = known if visit == own_visit and not rank else None
                details = (time, known_here, end, value, unit, rank, on_admission)
                yield from ((patient, visit, *details, *term, *place) for term in found)
    collector.skipped["a reference to a Condition that is absent"] += len(absent)


def _first_issued(
    collector: Collector, stale: dict[int, str]
) -> dict[tuple[str | None, str | None], str | None]:
    """For a patient's Observation, when the first report that lists it was issued."""
    resolve = collector.references.resolve
    latest_first = sorted(collector.reported, key=lambda pair: moment(pair[0].issued) or 0, reverse=True)
    return {
        (resolve(report.patient), resolve(observation)): report.issued
        for report, observation in latest_first
        if report.number not in stale
    }


def _listings(collector: Collector, visits: Visits, stale: dict[int, str]) -> tuple[Listings, set[Any]]:
    """The listings, and those of their keys that must be Conditions, since their references say so."""
    resolve = collector.references.resolve
    listed = [
        (resolve(context.patient), resolve(context.visit), condition, rank)
        for context, condition, rank in collector.listed_conditions
        if context.number not in stale
    ]
    # Each part of a stay may rank its own diagnoses, and the stay has only one principal diagnosis.
    ranking_parts = defaultdict(set)
    for patient, encounter, _, rank in listed:
        if rank:
            ranking_parts[patient, visits.of(patient, encounter)].add(encounter)
    listings: Listings = defaultdict(dict)
    expected = set()
    for patient, encounter, condition, rank in listed:
        visit, key = visits.of(patient, encounter), (patient, resolve(condition))
        rank_counts = encounter == visit or len(ranking_parts[patient, visit]) == 1
        listings[key][visit] = listings[key].get(visit) or (rank if rank_counts else None)
        if condition.startswith("Condition"):
            expected.add(key)
    return listings, expected


def _batches(rows: Iterator[tuple[Any, ...]], columns: Iterable[str]) -> Iterator[RowBatch]:
    schema = dict.fromkeys(columns, pl.String()) | PLACE
    while some := list(islice(rows, BATCH_ROWS)):
        yield RowBatch("", pl.DataFrame(some, schema, orient="row"))
