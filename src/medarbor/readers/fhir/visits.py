"""Encounters as visits: their spans and kinds, which is part of which, and the diagnoses that they list."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from medarbor.events.visit_words import visit_type
from medarbor.readers import mimic
from medarbor.readers.claims.billing import ending_of_status
from medarbor.readers.common import names_intensive_care
from medarbor.readers.fhir.codes import Term, at, coded_term, codes, day_or_time, each, moment, name, text
from medarbor.readers.fhir.references import References
from medarbor.readers.fhir.resources import Fact

_CLASSES = {
    "inpatient": "imp acute nonac ss i inpatient",
    "emergency": "emer e emergency",
    "outpatient": "amb hh vr fld prenc obsenc o outpatient ambulatory home virtual wellness urgentcare",
}
_KINDS = {code: kind for kind, listed in _CLASSES.items() for code in listed.split()}
_IN_PROGRESS = ("arrived", "triaged", "in-progress", "onleave", "on-hold")
_INTENSIVE_CARE = {"305351004", "309904001"}  # SNOMED CT's admission to the unit, and the unit
# A rank counts within its role. These roles order the final diagnoses, best first; "" is no role.
_FINAL_ROLES = ("billing", "dd", "final", "")
_EARLY_ROLES = ("post-op", "pre-op", "ad", "working", "cc")
_DIAGNOSIS_SYSTEMS = ("ICD9CM", "ICD10CM", "SNOMED")

Place = tuple[str, int]
"""A file and a line."""


class Ward(NamedTuple):
    """A period at a Location. `is_icu` is what the Encounter itself tells of the place."""

    location: str | None
    is_icu: bool
    start: str | None
    end: str | None


class Encounter(NamedTuple):
    """An Encounter, or a claim that stands for one. A claim gives way to an Encounter of the same id."""

    id: str | None
    start: str | None
    end: str | None
    kind: str | None
    ending: str | None = None
    part_of: str | None = None
    follow_up: str | None = None
    is_claim: bool = False
    is_icu: bool = False
    wards: tuple[Ward, ...] = ()


class Contents(NamedTuple):
    """What an Encounter or a claim holds: itself, codes of its own, and Conditions with their positions."""

    encounter: Encounter | None
    facts: list[Fact]
    conditions: list[tuple[str, str | None]]


class VisitRow(NamedTuple):
    patient_id: str | None
    visit_id: str | None
    time: str | None
    end: str | None
    code: str | None
    ending: str | None = None
    part_of: str | None = None
    follow_up: str | None = None
    opens: str | None = None
    is_bed: str | None = None


def read_encounter(resource: Any, key: str | None, references: References) -> Contents:
    encounter = _encounter(resource, key, references)
    contents = Contents(encounter, [], [])
    diagnoses = each(resource, "diagnosis")
    for diagnosis, rank in zip(diagnoses, _positions(diagnoses), strict=True):
        for pointer in each(diagnosis, "condition"):
            if condition := references.to(pointer, "Condition"):
                contents.conditions.append((condition, rank))
            elif concept := pointer.get("concept"):
                contents.facts.append(Fact(coded_term(concept, "diagnosis"), encounter.start, position=rank))
    reasons = [it for reason in each(resource, "reason") for it in each(reason, "value") or [reason]]
    for reason in (*each(resource, "reasonCode"), *each(resource, "reasonReference"), *reasons):
        if "reference" not in reason and "identifier" not in reason:
            contents.facts.append(Fact(_reason(reason.get("concept") or reason), encounter.start))
        elif condition := references.to(reason, "Condition"):
            contents.conditions.append((condition, None))
    if encounter.end and encounter.ending == "died":
        # This is more exact than the Patient's date, unless it is a date padded with midnight.
        contents.facts.append(Fact(Term("death"), encounter.end.partition("T00:00:00")[0]))
    return contents


def _encounter(resource: Any, key: str | None, references: References) -> Encounter:
    period = resource.get("period") or resource.get("actualPeriod")
    start, end = day_or_time(at(period, "start")), day_or_time(at(period, "end"), last=True)
    classes = codes(resource.get("class"))
    in_words = visit_type(text(resource, "class", "display") or name(resource.get("class")))
    kind = next(filter(None, map(_KINDS.get, classes)), "inpatient" if in_words == "icu" else in_words)
    # MIMIC's class tells how a patient was admitted, and its identifier that they were.
    source_table = (text(resource, "identifier", "system") or "").partition("mimic/identifier/encounter-")[2]
    kind = "inpatient" if source_table == "hosp" else kind

    disposition = at(resource.get("hospitalization") or resource.get("admission"), "dischargeDisposition")
    endings = {ending_of_status(it) for it in (*codes(disposition), name(disposition) or "")}
    ending: str | None = next((it for it in ("died", "transfer", "interim", "home") if it in endings), None)
    if not end and text(resource, "status") in _IN_PROGRESS:
        ending = "open"

    services = [*each(resource, "type"), *each(resource, "serviceType")]
    is_icu = source_table == "icu" or any(map(is_intensive_care, [*services, *each(resource, "class")]))
    wards = tuple(
        Ward(
            references.to(ward.get("location"), "Location"),
            names_intensive_care(text(ward, "location", "display") or ""),
            day_or_time(at(ward, "period", "start")),
            day_or_time(at(ward, "period", "end"), last=True),
        )
        for ward in each(resource, "location")
        if text(ward, "status") not in ("planned", "reserved")
    )
    part_of = references.to(resource.get("partOf"), "Encounter")
    follow_up = mimic.FOLLOW_UP if source_table == "hosp" else None
    is_icu = is_icu and kind != "outpatient"
    return Encounter(key, start, end, kind, ending, part_of, follow_up, is_icu=is_icu, wards=wards)


def is_intensive_care(concept: Any) -> bool:
    words = " ".join([*codes(concept), name(concept) or ""])
    return names_intensive_care(words) or not _INTENSIVE_CARE.isdisjoint(codes(concept))


def _reason(concept: Any) -> Term:
    term = coded_term(concept, "diagnosis")
    is_procedure = (term.alias or name(concept) or "").endswith(("(procedure)", "(regime/therapy)"))
    if term.system in _DIAGNOSIS_SYSTEMS and not is_procedure:
        return term
    return term.skipped("a reason for a visit that is not an ICD or SNOMED CT diagnosis")


def _positions(diagnoses: list[Any]) -> list[str | None]:
    """The ranks within the one role that best gives the final order, or all if they form one list."""
    ranks = [text(it, "rank") for it in diagnoses]
    roles = [set(codes(it.get("use") or it.get("role"))) or {""} for it in diagnoses]
    present = set().union(*roles)
    ranked = set().union(*(own for own, rank in zip(roles, ranks, strict=True) if rank))
    local = sorted(present - {*_FINAL_ROLES, *_EARLY_ROLES, "cm"})
    best_first = [*(role for role in local if role.startswith("pri")), *_FINAL_ROLES, *local]
    if not present & (set(best_first) - {""}):
        best_first += _EARLY_ROLES
    best = next((role for role in best_first if role in ranked), None)
    within_best = [rank if best in own else None for own, rank in zip(roles, ranks, strict=True)]
    given = list(filter(None, ranks))
    is_one_list = len(set(given)) == len(given) and ("1" in within_best or "1" not in given)
    return ranks if is_one_list else within_best


class Visits:
    """All encounters, with their references resolved. A visit is an outermost one, with all its parts.

    An inpatient part of an emergency or outpatient encounter is a visit of its own, so that no stay is lost.
    """

    def __init__(self, found: list[tuple[str | None, Encounter, Place]]) -> None:
        real = {(patient, it.id) for patient, it, _ in found if not it.is_claim}
        self._found = [row for row in found if not (row[1].is_claim and (row[0], row[1].id) in real)]
        self._by_id = {(patient, it.id): it for patient, it, _ in self._found}
        self._outermost: dict[tuple[str | None, str | None], str | None] = {}
        for patient, id in sorted(self._by_id, key=str):
            path: dict[str | None, None] = {}
            while (patient, id) not in self._outermost and id not in path:
                path[id] = None
                id = self._parent(patient, id) or id
            self._outermost |= dict.fromkeys(((patient, step) for step in path), self.of(patient, id))

    def _parent(self, patient: str | None, id: str | None) -> str | None:
        if not (own := self._by_id.get((patient, id))):
            return None
        parent = self._by_id.get((patient, own.part_of))
        is_stay_apart = own.kind == "inpatient" and parent and parent.kind not in ("inpatient", None)
        return None if is_stay_apart else own.part_of

    def of(self, patient: str | None, id: str | None) -> str | None:
        """The id of the visit that an encounter is, or is part of."""
        return self._outermost.get((patient, id), id)

    def rows(self, icu_locations: set[str | None]) -> Iterator[tuple[VisitRow, Place]]:
        families = defaultdict(list)
        for patient, encounter, place in self._found:
            families[patient, self.of(patient, encounter.id)].append((encounter, place))
        for (patient, id), family in families.items():
            encounters = [encounter for encounter, _ in family]
            whole = self._by_id.get((patient, id))
            opens = min(
                (it.start for it in encounters if it.start), key=lambda it: moment(it) or 0, default=None
            )
            for encounter, place in family:
                yield _visit_row(patient, id, encounter, whole or encounter)._replace(opens=opens), place
            units = [VisitRow(patient, id, it.start, it.end, "icu") for it in encounters if it.is_icu]
            beds = [
                VisitRow(patient, id, *it, "icu", is_bed="true") for it in _beds(encounters, icu_locations)
            ]
            yield from ((row, family[0][1]) for row in units or beds)


def _beds(encounters: list[Encounter], icu_locations: set[str | None]) -> list[tuple[str | None, str | None]]:
    """The start and end of each period at a Location in intensive care."""
    return [
        (ward.start, ward.end) if ward.start else (it.start, it.end)
        for it in encounters
        for ward in it.wards
        if ward.is_icu or ward.location in icu_locations
    ]


def _visit_row(patient: str | None, id: str | None, own: Encounter, whole: Encounter) -> VisitRow:
    """A part repeats its whole's row. Only a later inpatient part puts off the discharge."""
    last = own if own.kind == "inpatient" and not own.is_icu and whole.end and own.end else whole
    start, kind = whole.start or own.start, whole.kind or own.kind
    return VisitRow(patient, id, start, last.end, kind, last.ending, whole.part_of, whole.follow_up)
