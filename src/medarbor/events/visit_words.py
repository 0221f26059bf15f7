"""The usual words for a kind of visit, and for how a visit ended. Model-labelled."""

import re

from medarbor.io.text import column_key

# The first type that has one of a name's words, or two of them in a row, is the name's. So "Inpatient
# Hospice" is no stay in hospital, and "Emergency Room and Inpatient Visit" is one.
_TYPE_WORDS = {
    "other": "snf nursinghome nursingfacility skillednursing longterm ltc nonhospital carehome "
    "residential hospice rehab rehabilitation home hh homehealth ambulance transport pharmacy lab laboratory "
    "dme field fld preadmission prenc ordersonly documentation refill",
    "icu": "icu itu micu sicu ccu cicu nicu picu intensivecare criticalcare",
    "outpatient": "outpatient outpt op opd amb ambulatory office clinic daycase daysurgery wellness "
    "urgentcare checkup followup appointment consultation gp primarycare telephone phone telehealth "
    "telemedicine video virtual vr av",
    "inpatient": "inpatient inpt ip imp ei erip acute nonac hospitalisation hospitalization admission "
    "admitted shortstay ss",
    "emergency": "emergency er ed emer ae observation obsenc",
}
_TYPES = {name: frozenset(words.split()) for name, words in _TYPE_WORDS.items()}
# These say the type only where they stand alone: "Hospital Outpatient" is no stay.
_WHOLE_NAMES = {
    "other": "other",
    "inpatient": "hospital hospitalstay stay i",
    "emergency": "e",
    "outpatient": "o",
}
_BY_WHOLE_NAME = {word: name for name, words in _WHOLE_NAMES.items() for word in words.split()}

_ENDING_WORDS = {
    "home": "home discharged discharge alive",
    "transfer": "transfer transferred",
    "interim": "interim",
    "died": "died dead death deceased expired",
    "open": "open stillpatient inprogress",
}
_ENDINGS = {word: name for name, words in _ENDING_WORDS.items() for word in words.split()}


def visit_type(name: str | None) -> str | None:
    """One of the event table's types of visit, `icu`, or None for a name that says none."""
    words = re.findall(r"[^\W_]+", (name or "").lower())
    said = {*words, *map(str.__add__, words, words[1:]), "".join(words)}
    found = (type for type, known in _TYPES.items() if said & known)
    return next(found, _BY_WHOLE_NAME.get("".join(words)))


def visit_ending(word: str) -> str | None:
    return _ENDINGS.get(column_key(word))
