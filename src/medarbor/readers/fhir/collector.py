"""The first pass over FHIR resources, before it is known what their references point to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from medarbor.events.intake import NOT_A_CODE
from medarbor.events.options import ReadOptions, only_whole
from medarbor.io.batch import ORIGIN
from medarbor.io.text import ROW
from medarbor.readers.claims import billing
from medarbor.readers.common import names_intensive_care
from medarbor.readers.fhir import resources
from medarbor.readers.fhir.claims import CLAIMS, read_claim, replaced_claims
from medarbor.readers.fhir.codes import Term, coded_term, day_or_time, each, text
from medarbor.readers.fhir.drugs import Drug, Drugs, route
from medarbor.readers.fhir.references import References
from medarbor.readers.fhir.resources import EVENTS, VOID, Fact
from medarbor.readers.fhir.versions import RowBuffer, Versions
from medarbor.readers.fhir.visits import Contents, Encounter, Place, is_intensive_care, read_encounter

_WHOLE_RECORD = {"Observation", "DiagnosticReport", "Coverage", "Location"}
_TYPES = {*EVENTS, *CLAIMS, *_WHOLE_RECORD, "Bundle", "Patient", "Encounter", "Medication"}
_CONTAINED_TYPES = {*EVENTS, "Patient", "Encounter"}
DETAILS = Fact._fields[1:]
PLACE = {ORIGIN: pl.String(), ROW: pl.UInt32()}
_PARTIAL_DATES = "Dates without a day were read as the first of their month or year."
_ONE_PAGE = "A Bundle is one page of several. Check that all its pages were given."


class Context(NamedTuple):
    """Whose a resource is, and when. A contained one has its container's `number`, and all that it lacks."""

    number: int
    place: Place
    patient: str | None = None
    visit: str | None = None
    time: Any = None
    issued: str | None = None
    skip: str | None = None


class Collector:
    """Takes resources as they come, and keeps what they say with their references as written."""

    def __init__(self, options: ReadOptions) -> None:
        self.types = _TYPES if options.record == "whole" else _TYPES - _WHOLE_RECORD
        self.references = References()
        self.drugs, self.versions = Drugs(self.references), Versions(self.references)
        self._count = 0
        self.encounters: list[tuple[Context, Encounter]] = []
        self.listed_conditions: list[tuple[Context, str, str | None]] = []  # with their positions
        self.reported: list[tuple[Context, str]] = []  # the Observations that a report or a panel lists
        self.icu_locations: set[str | None] = set()
        self.term_indexes: dict[Term | tuple[Drug, str | None], int] = {}
        numbers = {"number": pl.UInt32(), "term_index": pl.UInt32()}
        self.facts = RowBuffer(
            numbers | dict.fromkeys(("patient", "visit", "key", *DETAILS), pl.String()) | PLACE
        )
        self.skipped: Counter[str] = Counter()
        self.skipped_names: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.notes: dict[str, None] = {}
        self.cannot_say: list[str] = []

    def add(self, document: Any, place: Place) -> None:
        found = [(text(it, "resourceType") or "", it, url) for it, url in self._unbundled(document)]
        medications = ((self.references.name(*it), it[1]) for it in found if it[0] == "Medication")
        self.drugs.add({key: medication for key, medication in medications if key})
        for type, resource, url in found:
            if type != "Medication":
                self._add_with_contained(type, resource, url, place)

    def _unbundled(self, document: Any) -> Iterator[tuple[Any, str | None]]:
        """The resources in any nesting of lists and Bundles, each with its address in its Bundle."""
        found: list[tuple[Any, str | None]] = [(document, None)]
        for resource, url in found:  # which grows by each Bundle's entries
            if isinstance(resource, list):
                found += ((item, None) for item in resource)
            elif text(resource, "resourceType") != "Bundle":
                yield resource, url
            else:
                for entry in each(resource, "entry"):
                    if (text(entry, "request", "method") or "").upper() == "DELETE":
                        self.versions.delete(entry)
                    elif "resource" in entry:
                        found.append((entry["resource"], text(entry, "fullUrl")))
                if any(text(link, "relation") == "next" for link in each(resource, "link")):
                    self.notes[_ONE_PAGE] = None

    def _skip(self, reason: str, name: str) -> None:
        self.skipped[reason] += 1
        self.skipped_names[reason][name] += 1

    def _add_with_contained(self, type: str, resource: Any, url: str | None, place: Place) -> None:
        self._count += 1
        contained = each(resource, "contained")
        if type not in _TYPES or type in ("DiagnosticReport", "Location"):
            self._skip("a resource with no code or result to read", type)
        elif type not in self.types:
            self._skip(NOT_A_CODE, type)
        if type not in self.types and not contained:
            return
        key = self.references.name(type, resource, url)
        self.references.container = key or f"{type}/{self._count}"
        context = self._add(type, resource, key, Context(self._count, place), resource)
        if key:
            self.versions.add(context.number, key, context.patient, resource, context.skip == VOID)
        for inner in contained:
            if (type := text(inner, "resourceType") or "") in _CONTAINED_TYPES:
                self.skipped[NOT_A_CODE] += type not in self.types
                self._add(type, inner, self.references.name(type, inner, None, True), context, resource)

    def _add(self, type: str, resource: Any, key: str | None, outer: Context, container: Any) -> Context:
        """Add one resource, and give the context for those that it contains."""
        to = self.references.to
        subject = resource.get("subject") or resource.get("patient") or resource.get("beneficiary")
        context = outer._replace(
            patient=key if type == "Patient" else to(subject, "Patient") if subject else outer.patient,
            visit=to(resource.get("encounter") or resource.get("context"), "Encounter") or outer.visit,
            time=resource.get("effectiveDateTime") or outer.time,
            issued=day_or_time(resource.get("issued"), last=True) or outer.issued,
            skip=outer.skip or resources.reason_to_skip(type, resource),
        )
        if type not in self.types:
            return context
        if context.issued and not context.skip:
            pointers = [*each(resource, "result"), *each(resource, "hasMember")]
            self.reported += ((context, it) for pointer in pointers if (it := to(pointer, "Observation")))
        if type in EVENTS:
            return self._add_event(type, resource, key, context, container)
        if type == "Encounter":
            return self._add_contents(
                read_encounter(resource, key, self.references), context._replace(visit=key)
            )
        if type in CLAIMS:
            return self._add_claim(resource, key, context)
        if type == "Patient":
            for fact in resources.patient_facts(resource):
                self._add_fact(fact, context._replace(visit=None))
                if "Coverage" not in self.types:
                    self.notes[only_whole("The patients' birth, sex and death")] = None
        elif type == "Coverage":
            self._add_fact(resources.enrolment(resource), context._replace(visit=None))
        elif type == "Location" and (
            names_intensive_care(text(resource, "name") or "")
            or any(map(is_intensive_care, each(resource, "type")))
        ):
            self.icu_locations.add(key)
        return context

    def _add_event(
        self, type: str, resource: Any, key: str | None, context: Context, container: Any
    ) -> Context:
        kind = EVENTS[type][0]
        written, known = resources.time_and_known(type, resource)
        written = written or context.time
        time, as_written = day_or_time(written), text(written) or text(written, "start")
        if time != as_written:
            self.notes[_PARTIAL_DATES] = None
            known = known or day_or_time(as_written, last=True)
        if kind == "observation":
            facts, known = list(resources.results(resource)), context.issued or known
        elif kind == "medication":
            facts = [Fact((self.drugs.of(resource, "medication", container), route(resource)))]
        else:
            facts = [Fact(coded_term(resource.get("code"), kind))]
        # Others may still have something to say of these: a visit lists a Condition, and a report a result.
        is_listable = kind == "diagnosis" or (kind == "observation" and not context.issued)
        for fact in facts:
            self._add_fact(fact._replace(time=time, known=known), context, key if is_listable else None)
        return context._replace(time=written)

    def _add_claim(self, resource: Any, key: str | None, context: Context) -> Context:
        contents, visit = read_claim(resource, key or f"claim-{context.number}", self.references)
        if not (contents.facts or contents.conditions):
            written = (text(resource, "created") or "no date")[:10]
            self._skip("a claim with no code of its own", f"{resource['resourceType']} of {written}")
        if not context.skip:
            self.versions.replaced_claims += replaced_claims(resource, key, self.references)
        if billing.DELAY not in self.cannot_say:
            self.cannot_say.append(billing.DELAY)
        return self._add_contents(contents, context._replace(visit=visit))

    def _add_contents(self, contents: Contents, context: Context) -> Context:
        if encounter := contents.encounter:
            self.encounters.append((context, encounter._replace(start=None) if context.skip else encounter))
        if not context.skip:
            self.listed_conditions += ((context, *listed) for listed in contents.conditions)
        for fact in contents.facts:
            self._add_fact(fact, context)
        return context._replace(time=encounter and encounter.start)

    def _add_fact(self, fact: Fact, context: Context, key: str | None = None) -> None:
        term, *details = fact
        if context.skip:
            term = _unread(fact.term).skipped(context.skip)
        index = self.term_indexes.setdefault(term, len(self.term_indexes))
        self.facts.add(context.number, index, context.patient, context.visit, key, *details, *context.place)


def _unread(term: Term | tuple[Drug, str | None]) -> Term:
    """A drug goes by its first name, without a look at what it is."""
    if isinstance(term, Term):
        return term
    return Term("medication", alias=next(iter(term[0].names), None))
