"""What a FHIR CodeableConcept or time stands for, and safe access to JSON of any shape."""

import re
from calendar import monthrange
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from medarbor.events.spelling import KIND_OF, system_name
from medarbor.terminology.labs import tests_named

_OID = r"2\.16\.840\.1\.113883\.6\."
# The first pattern that is found in a system's address names it.
_SYSTEMS = {
    "ICD10PCS": rf"icd-?10-?pcs|cms\.gov/medicare/coding/icd10$|{_OID}4$",
    "ICD10CM": rf"icd-?10-?cm$|{_OID}90$",
    "ICD9PROC": rf"cms\.gov/medicare/coding/icd9|{_OID}104$",
    "ICD10": rf"icd-?10$|{_OID}3$",
    "ICD9": rf"icd-?9(-?cm)?$|{_OID}(2|103)$",
    "SNOMED": rf"snomed\.info/sct|{_OID}96$",
    "ATC": rf"\batc$|{_OID}73$",
    "RXNORM": rf"rxnorm$|{_OID}88$",
    "NDC": rf"\bndc$|{_OID}69$",
    "GSN": r"\bgsn$",
    "CPT4": rf"\bcpt$|{_OID}12$",
    "HCPCS": rf"hcpcs|{_OID}(14|285)$",
    "LOINC": rf"loinc\.org$|{_OID}1$",
}
_MIMIC_ITEMS = ("MIMIC-D-LABITEMS", "MIMIC-D-ITEMS", "MIMIC-CHARTEVENTS-D-ITEMS")
# These say only that the code is unknown or withheld.
_ABSENT = re.compile(r"(?i)data-absent-reason|nullflavor|2\.16\.840\.1\.113883\.5\.1008$")
_YEAR_OR_MONTH = re.compile(r"([1-9][0-9]{3})(?:-(0[1-9]|1[0-2]))?")


class Term(NamedTuple):
    """A row's code, in the columns of a raw row. `alias` is a code's display."""

    kind: str
    system: str | None = None
    code: str | None = None
    alias: str | None = None
    ndc: str | None = None
    gsn: str | None = None
    rxnorm: str | None = None
    skip: str | None = None
    route: str | None = None
    concept: str | None = None

    def skipped(self, reason: str) -> "Term":
        """It keeps only a name, for the account of what was left out."""
        return Term(self.kind, alias=self.alias or self.code, skip=reason)


def at(value: Any, *path: str) -> Any:
    """The value down a path, through the first of any list; None where the JSON has another shape."""
    for key in path:
        if isinstance(value, list):
            value = value[0] if value else None
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def text(value: Any, *path: str) -> str | None:
    # The usual cases are spelt out, since reading spends most of its time here.
    found = value.get(path[0]) if len(path) == 1 and type(value) is dict else at(value, *path)
    if found is None:
        return None
    if isinstance(found, str):
        found = found.strip()
        return (found if found.isascii() else found.encode(errors="replace").decode()) or None
    return str(found) if isinstance(found, int | float) and not isinstance(found, bool) else None


def each(value: Any, key: str) -> list[dict[str, Any]]:
    found = value.get(key) if type(value) is dict else at(value, key)
    if isinstance(found, list):
        return [item for item in found if isinstance(item, dict)]
    return [found] if isinstance(found, dict) else []


def codes(value: Any) -> list[str]:
    """In lower case, a code, or the codes of one or more Codings or CodeableConcepts."""
    if not isinstance(value, list | dict):
        return [value.strip().lower()] if isinstance(value, str) else []
    items = value if isinstance(value, list) else [value]
    found = (text(it, "code") or text(it) for item in items for it in (item, *each(item, "coding")))
    return [code.lower() for code in found if code]


def name(concept: Any) -> str | None:
    return text(concept, "text") or next(filter(None, (text(it, "display") for it in codings(concept))), None)


def day_or_time(value: Any, last: bool = False) -> str | None:
    """A dateTime, or a Period's start, with a year or a month made its first day. `last` takes the ends."""
    time = text(value) or text(value, "end" if last else "start")
    if not time or not (part := _YEAR_OR_MONTH.fullmatch(time)):
        return time
    year, month = int(part[1]), int(part[2] or (12 if last else 1))
    return f"{year:04}-{month:02}-{monthrange(year, month)[1] if last else 1:02}"


def moment(time: str | None) -> float | None:
    """A time as seconds, to put times of different zones in order."""
    try:
        parsed = datetime.fromisoformat(time or "")
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def codings(concept: Any) -> list[dict[str, Any]]:
    return [coding for coding in each(concept, "coding") if not _is_absent(text(coding, "system") or "")]


@lru_cache(maxsize=1024)
def _is_absent(system: str) -> bool:
    return bool(_ABSENT.search(system))


def coded_term(concept: Any, kind: str) -> Term:
    """A diagnosis or procedure: by its ICD coding if it has one, else SNOMED CT, else its first."""
    terms = [
        Term(KIND_OF.get(system, kind), system, code, text(coding, "display"))
        for coding in codings(concept)
        if (code := text(coding, "code")) and (system := system_of(coding, kind))
    ]
    best = min(
        terms, key=lambda term: (term.system not in KIND_OF, term.system != "SNOMED"), default=Term(kind)
    )
    standard = (f"SNOMED:{term.code}" for term in terms if term.system == "SNOMED" and term is not best)
    return best._replace(concept=next(standard, None))


def observed_term(concept: Any) -> Term:
    """A lab, vital sign or other fact: by its LOINC coding, else SNOMED CT, else its first, else its text."""
    # A concept's text may be one patient's own words, so it names a code only if it names a known test.
    test_name = _if_test(name(concept))
    terms = [
        Term("observation", system_of(coding, "observation"), code, text(coding, "display") or test_name)
        for coding in codings(concept)
        if (code := text(coding, "code"))
    ]
    unnamed = Term("observation", "LAB", name(concept))
    best = min(terms, key=lambda term: (term.system != "LOINC", term.system != "SNOMED"), default=unnamed)
    return best._replace(concept=f"MIMIC:{best.code}") if best.system in _MIMIC_ITEMS else best


@lru_cache(maxsize=1024)
def _if_test(words: str | None) -> str | None:
    return words if words and tests_named(words).tests else None


def system_of(coding: Any, kind: str) -> str:
    return system_at(text(coding, "system"), kind)


@lru_cache(maxsize=1024)
def system_at(address: str | None, kind: str) -> str:
    address = (address or "local").lower().rstrip("/")
    for name, pattern in _SYSTEMS.items():
        if re.search(pattern, address):
            return system_name(name, kind) if name in ("ICD9", "ICD10") else name
    return system_name(re.split(r"[/:]", address)[-1].upper() or "LOCAL", kind)
