"""What each type of FHIR resource says about a patient, as rows. Other versions' field names count too."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from medarbor.events.schema import PATIENT, UNDATED
from medarbor.readers.fhir.codes import Term, at, codes, day_or_time, each, name, observed_term, text
from medarbor.readers.fhir.drugs import Drug

_EFFECTIVE = ("effectiveDateTime", "effectivePeriod", "effectiveInstant")
_OCCURRED = ("occurrenceDateTime", "occurrencePeriod", "occurenceDateTime", "occurencePeriod")
_RECORDED = ("recordedDate", "assertedDate", "dateRecorded")
# Each type's kind; where its time may be, best first; and where it says when it became known.
EVENTS = {
    "Condition": ("diagnosis", (*_RECORDED, "onsetDateTime", "onsetPeriod"), _RECORDED),
    "Procedure": ("procedure", ("performedDateTime", "performedPeriod", *_OCCURRED), ("recorded",)),
    "MedicationRequest": ("medication", ("authoredOn",), ()),
    "MedicationOrder": ("medication", ("dateWritten",), ()),
    "MedicationAdministration": ("medication", (*_EFFECTIVE, *_OCCURRED), ("recorded",)),
    "MedicationStatement": ("medication", (*_EFFECTIVE, "dateAsserted"), ("dateAsserted",)),
    "MedicationDispense": ("medication", ("whenHandedOver", "whenPrepared"), ()),
    "Observation": ("observation", (*_EFFECTIVE, "issued"), ("issued", "effectivePeriod")),
}
VOID = "entered in error, refuted, cancelled or not done"
# The numbers are SNOMED CT's words for certainty.
_REASONS = {
    VOID: "entered-in-error refuted cancelled not-done not-taken not-taking declined 410516002 410594000",
    "only drafted or planned": "draft planned preparation intended proposal plan option registered "
    "preauthorization predetermination",
    "a diagnosis that is not confirmed": "unconfirmed provisional differential 415684004 2931005",
}
_STATES = {"status", "intent", "use", "verificationStatus"}
_NEGATIONS = {"doNotPerform", "notDone", "notGiven", "notPerformed", "wasNotGiven", "wasNotTaken"}


class Fact(NamedTuple):
    """One thing that a resource says. Its `term` is a code, or a drug with its route."""

    term: Term | tuple[Drug, str | None]
    time: str | None = None
    known: str | None = None
    end: str | None = None
    value: str | None = None
    unit: str | None = None
    position: str | None = None
    on_admission: str | None = None


def reason_to_skip(type: str, resource: Any) -> str | None:
    """The reason, if a resource does not tell of something that happened."""
    states = {code for key in _STATES & resource.keys() for code in codes(resource[key])}
    states.update(codes(at(resource, "adherence", "code")))
    if any(resource[key] is True for key in _NEGATIONS & resource.keys()) or resource.get("taken") == "n":
        return VOID
    # US Core gives a drug that the patient reports taking as a plan.
    if "plan" in states and any(
        resource.get(key) for key in ("reportedBoolean", "reportedReference", "reported")
    ):
        states.discard("plan")
    if type == "Coverage" and text(resource, "period", "end"):  # Blue Button's word for one that has ended
        states.discard("cancelled")
    for reason, words in _REASONS.items():
        if not states.isdisjoint(words.split()):
            return reason
    waiting = states & {"in-progress", "on-hold", "stopped"}
    if type == "MedicationDispense" and waiting and not resource.get("whenHandedOver"):
        return "a drug that was not handed over"
    return "a modifierExtension, which may reverse its meaning" if resource.get("modifierExtension") else None


def time_and_known(type: str, resource: Any) -> tuple[Any, str | None]:
    """An event's time as written, and when it was known, if the resource says."""
    _, happened, told = EVENTS[type]
    written = next(filter(None, map(resource.get, happened)), None)
    known = next(filter(None, (day_or_time(resource.get(key), last=True) for key in told)), None)
    return written or at(resource, "dispenseRequest", "validityPeriod"), known


def results(observation: Any) -> Iterator[Fact]:
    """An Observation's own result and those of its components, such as the two of a blood pressure."""
    components = each(observation, "component")
    for item in (observation, *components):
        value, unit = _result(item)
        if value is not None:
            yield Fact(observed_term(item.get("code")), value=value, unit=unit)
        elif item is not observation or not components:
            yield Fact(observed_term(item.get("code")).skipped("an observation with no result"))


def _result(item: Any) -> tuple[str | None, str | None]:
    quantity = item.get("valueQuantity")
    if number := text(quantity, "value"):
        is_ucum = "unitsofmeasure" in (text(quantity, "system") or "")
        unit = (is_ucum and text(quantity, "code")) or text(quantity, "unit") or text(quantity, "code")
        return (text(quantity, "comparator") or "") + number, unit
    if isinstance(truth := item.get("valueBoolean"), bool):
        return str(truth).lower(), None
    for key, mark, ends in (("valueRatio", ":", "numerator denominator"), ("valueRange", "-", "low high")):
        if all(parts := [text(item, key, end, "value") or "" for end in ends.split()]):
            return mark.join(parts), None
    concept = item.get("valueCodeableConcept")
    word = text(concept, "coding", "display") or name(concept) or text(concept, "coding", "code")
    return word or text(item, "valueString") or text(item, "valueInteger"), None


def patient_facts(patient: Any) -> Iterator[Fact]:
    if born := day_or_time(patient.get("birthDate")):
        yield Fact(Term("birth"), born)
    if (gender := text(patient, "gender")) and gender != "unknown":
        yield Fact(Term("observation", PATIENT, f"sex={gender}"))
    if died := day_or_time(patient.get("deceasedDateTime"), last=True):
        yield Fact(Term("death"), died)
    elif patient.get("deceasedBoolean") is True or "_deceasedDateTime" in patient:
        yield Fact(Term("death", code=UNDATED))


def enrolment(coverage: Any) -> Fact:
    period = coverage.get("period")
    return Fact(Term("enrolment"), day_or_time(period), end=day_or_time(period, last=True))
