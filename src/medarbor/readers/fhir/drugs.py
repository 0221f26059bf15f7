"""The drug that a FHIR resource means: its names, codes, dose form, route and ingredients."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from medarbor.readers.fhir.codes import Term, at, codings, each, name, system_of, text
from medarbor.readers.fhir.references import References
from medarbor.terminology.drugs.classes import IS_DILUENT, classify

# Routes and dose forms in SNOMED CT, the NCI Thesaurus (C…), EDQM's standard terms (200…) and HL7's codes.
_CODES = {
    "oral": "26643006 417985001 127490009 127491008 127492001 C38288 20053000",
    "intravenous": "47625008 C38276 20045000 IVINJ IVINJBOL IVPUSH IVPB IVC",
    "subcutaneous": "34206005 C38299 20066000",
    "injection": "78421000 72607000 12130007 58100008 38239002 404820008 C28161 20035000 385219001",
    "ophthalmic": "54485002 C38287 20051000 OPTHALTA 385125006",
    "otic": "10547007 C38192 20001000",
    "nasal": "46713006 C38284 20049000 NASINHL",
    "inhaled": "447694001 18679011000001101 404818005 C38216 20020000 IPINHL ORINHL",
    "topical": "6064005 448598008 C38304 20003000",
    "transdermal": "45890007 C38305 20070000 TRNSDERM",
    "rectal": "37161004 C38295 20061000",
    "vaginal": "16857009 C38313 20072000 VAGINSI",
    "intrauterine": "62226000",
    "sublingual": "37839007 C38300 20067000",
    "buccal": "54471007 372449004",
    "tablet": "385055001 421026006",
    "capsule": "385049006 420692007",
    "cream": "385099005",
    "ointment": "385101003",
}
_WORDS = {code: word for word, listed in _CODES.items() for code in listed.split()}
_ABSENT = "a reference to a Medication that is absent or has no code"


class Drug(NamedTuple):
    """A product; a mixture of `parts`; or a `reference` to a Medication, with its display as the name."""

    names: tuple[str, ...] = ()
    codes: tuple[tuple[str, str], ...] = ()
    form: str | None = None
    parts: tuple["Drug", ...] = ()
    reference: str | None = None


class Drugs:
    """The Medication resources seen so far, and the drugs that other resources name."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._all: dict[str, Drug] = {}
        self._near: dict[str, Drug] = {}

    def add(self, medications: dict[str, Any]) -> None:
        """One document's Medications by key. Ids recur from bundle to bundle, so these come first."""
        self._near = {}
        self._near = {key: self._medication(it, it) for key, it in medications.items()}
        self._all |= self._near

    def of(self, item: Any, field: str, holder: Any) -> Drug:
        """What `medication[x]` or `item[x]` gives. `holder` is the resource whose contained ones count."""
        concept = at(item, f"{field}CodeableConcept") or at(item, field, "concept")
        if concept and any(drug := product(concept)):
            return drug
        pointer = at(item, f"{field}Reference") or at(item, field, "reference")
        shown = tuple(filter(None, [text(pointer, "display")]))
        if (written := text(pointer, "reference") or "").startswith("#"):
            for contained in each(holder, "contained"):
                if text(contained, "id") == written[1:]:
                    others = [it for it in each(holder, "contained") if it is not contained]
                    inner = {"contained": others if field == "medication" else []}
                    return _also_called(self._medication(contained, inner), shown)
        reference = self._references.to(pointer, "Medication")
        if reference and (near := self._near.get(self._references.key(reference))):
            return _also_called(near, shown)
        return Drug(shown, reference=reference)

    def _medication(self, medication: Any, holder: Any) -> Drug:
        """A Medication's own code; or, for a mixture that has none, its ingredients."""
        active = (it for it in each(medication, "ingredient") if it.get("isActive") is not False)
        parts = tuple(self.of(item, "item", holder) for item in active)
        drug = product(at(medication, "code"), medication)
        if not any(drug):
            drug = Drug(parts=parts)
        elif len(parts) == 1:
            drug = _also_called(drug, parts[0].names)
        return drug._replace(form=_word(at(medication, "form") or at(medication, "doseForm")))

    def terms(self, drug: Drug, route: str | None) -> Iterator[Term]:
        """A row for the drug, or for each ingredient of a mixture, with every reference followed."""
        waiting, seen = [drug], set()
        for one in waiting:
            if one.reference:
                if (key := f"Medication/{self._references.resolve(one.reference)}") not in seen:
                    seen.add(key)
                    found = _also_called(self._all.get(key, Drug()), one.names)
                    waiting.append(found._replace(form=found.form or one.form))
            elif one.parts:
                waiting += (part._replace(form=one.form or part.form) for part in one.parts)
            elif one.names or one.codes:
                yield _term(one, route or one.form)
            else:
                yield Term("medication", skip=_ABSENT if any(drug) else None)


def product(concept: Any, medication: Any = None) -> Drug:
    """A drug's names and product codes. MIMIC keeps names as identifiers."""
    found: dict[str, str] = {}
    listed = codings(concept)
    names = [text(coding, "display") for coding in listed] + [text(concept, "text")]
    local = []
    for key, items in (("code", listed), ("value", each(medication, "identifier"))):
        for item in items:
            system, code = system_of(item, "medication"), text(item, key)
            if code and system.endswith("NAME"):
                names.append(code)
            elif code and system in ("ATC", "NDC", "GSN", "RXNORM"):
                found.setdefault(system, code)
            elif code and key == "code":
                local.append(code)
    known = tuple(dict.fromkeys(filter(None, names)))
    return Drug(known or (() if found else tuple(local)), tuple(found.items()))


def route(resource: Any) -> str | None:
    dosages = (it for key in ("dosageInstruction", "dosage") for it in each(resource, key))
    return next(filter(None, (_word(dosage.get("route")) for dosage in dosages)), None)


def _word(concept: Any) -> str | None:
    """A route or a form in words. A known code wins, since a display may be missing or in any language."""
    if concept is None:
        return None
    listed = codings(concept)
    written = [text(coding, "code") or "" for coding in listed]
    known = next((_WORDS[code] for code in written if code in _WORDS), None)
    return known or text(listed, "display") or name(concept) or next(iter(written), None)


def _also_called(drug: Drug, names: tuple[str, ...]) -> Drug:
    return drug if drug.parts else drug._replace(names=tuple(dict.fromkeys(drug.names + names)))


def _term(drug: Drug, route: str | None) -> Term:
    found = dict(drug.codes)
    if "ATC" in found:
        return Term("medication", "ATC", found["ATC"])
    first, second, *_ = (*_best_first(drug.names, drug.form, route), None, None)
    ndc, gsn, rxnorm = found.get("NDC"), found.get("GSN"), found.get("RXNORM")
    concept = rxnorm and f"RXNORM:{rxnorm}"
    return Term("medication", "DRUG", first, second, ndc, gsn, rxnorm, route=route, concept=concept)


def _best_first(names: tuple[str, ...], form: str | None, route: str | None) -> tuple[str, ...]:
    """The cleaning takes two names, so one with a class leads. Where they disagree, the fullest does."""
    choices = [*names, *(f"{it} {form}" for it in names if form)]
    if len(choices) < 2 or classify(names[0], route).rule == IS_DILUENT:
        return names
    classes = {it: found for it in choices if (found := classify(it, route).atc)}
    if not classes:
        return names
    best = max(classes, key=len) if len(set(classes.values())) > 1 else next(iter(classes))
    return tuple(dict.fromkeys((best, *names)))
