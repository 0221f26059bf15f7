"""What a MEDS code means, from its spelling and from metadata/codes.parquet."""

import re
from typing import NamedTuple

import polars as pl

from medarbor.events.frames import distinct, filled
from medarbor.events.raw import Terms
from medarbor.events.schema import PATIENT
from medarbor.events.spelling import KIND_OF, KIND_SPELLINGS, node, system_name
from medarbor.io.items import Item
from medarbor.io.tables import Table, to_text
from medarbor.readers.meds.visits import MARK_SCHEMA, mark_of
from medarbor.readers.mimic.measurements import SYSTEM as MIMIC
from medarbor.terminology.graph import check_ancestors

_LIFE_EVENTS = {"MEDS_BIRTH": "birth", "MEDS_DEATH": "death"}
_KINDS_OF_VOCABULARIES = {
    "RXNORM": "medication",
    "NDC": "medication",
    "CPT4": "procedure",
    "HCPCS": "procedure",
}
_DRUG_VOCABULARY = re.compile(r"RXNORM.EXTENSION|.*_(DRUG|MEDICATION)S?")
_NOT_GIVEN = re.compile(r"(?i)\b(not|stop|stopped|end|hold|held|refused|missed|removed$)\b")
_ENDED = re.compile(r"(?i)//(end|stop)$")
_SEX = re.compile(r"(?i)(?:\w+_)?(?:gender|sex)(?://?|[_=])(\w+)")
_MIMIC_ITEM = re.compile(r"(?P<prefix>LAB|SUBJECT_FLUID_OUTPUT)//(?P<item>\d+)//(?P<unit>.+)")
_MEDS_ETL_ITEM = re.compile(r"MIMIC_IV_(?:LAB)?ITEM/(\d+)")
_BILLED = r"(?i)^((\w+[ _-])?DRG|HCPCS|APR|HCFA)/"


class Spelling(NamedTuple):
    """What a code's text says. Any code that follows no known pattern is whole a code of the system MEDS."""

    kind: str | None
    system: str
    code: str


class Meaning(NamedTuple):
    """A code in the columns of a raw row."""

    kind: str | None = None
    system: str | None = None
    code: str | None = None
    alias: str | None = None
    rxnorm: str | None = None
    ndc: str | None = None
    atc: str | None = None
    skip: str | None = None
    unit: str | None = None
    concept: str | None = None


_DESCRIBED = dict.fromkeys(Meaning._fields, pl.String) | MARK_SCHEMA


class CodeBook:
    """The data set's descriptions and parents of codes. `nodes` has the node of each code met so far."""

    def __init__(self, file: Item | None, is_mimic: bool) -> None:
        self.is_mimic = is_mimic
        self.has_mimic_iv_admissions = False
        self.nodes: dict[str, str] = {}
        self._meanings = pl.DataFrame(schema={"meds_code": pl.String, "table": pl.String} | _DESCRIBED)
        self._names: dict[str, str] = {}
        self._parents: dict[str, list[str]] = {}
        columns = {name: name for name in ("code", "description", "parent_codes")}
        for origin, rows in Table(file, ()).batches(columns, as_text=False) if file else ():
            if isinstance(rows.schema["parent_codes"], pl.List):
                rows = rows.explode("parent_codes", empty_as_null=True)
            rows = to_text(rows, origin).select(*columns).drop_nulls("code")
            for code, name, parent in rows.iter_rows():
                if name:
                    self._names[code] = name
                if parent:
                    self._parents.setdefault(code, []).append(parent)

    def meanings(self, codes: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """The `Meaning` and `Mark` of each distinct `meds_code` and `table`, and each row's place there."""
        firsts, places = distinct(codes[filled(codes) or ["meds_code"]])
        own = codes[firsts].cast(pl.String).fill_null("")
        new = own.join(self._meanings, on=own.columns, how="anti", maintain_order="left").unique(
            maintain_order=True
        )
        if new.height:
            described = [(*self._meaning(*each), *mark_of(*each)) for each in new.iter_rows()]
            self._meanings = self._meanings.vstack(
                new.hstack(pl.DataFrame(described, _DESCRIBED, orient="row"))
            )
        found = own.join(self._meanings, on=own.columns, maintain_order="left").drop("table")
        is_item = (pl.col("system") == MIMIC) | pl.col("concept").str.starts_with(f"{MIMIC}:")
        found = found.with_columns(is_billed=pl.col("meds_code").str.contains(_BILLED), is_timed=is_item)
        return found, places.alias("meaning")

    def _meaning(self, code: str, table: str) -> Meaning:
        prefix = code.partition("/")[0]
        self.has_mimic_iv_admissions |= prefix == "MIMIC_IV_Admission"
        if prefix in _LIFE_EVENTS:
            return Meaning(_LIFE_EVENTS[prefix])
        own, ancestors = _spelling(code), [_spelling(each) for each in self._ancestors(code)]
        by_table = KIND_SPELLINGS.get(table.lower().rpartition("/")[2].partition("_")[0])
        # A laboratory result may have a parent too, but never one in ICD or ATC.
        by_ancestor = next((KIND_OF[it.system] for it in ancestors if it.system in KIND_OF), None)
        kind = own.kind or by_table or by_ancestor
        is_bedside = own.system == "MEDS" and own.code.split("//")[1:2] in (["START"], ["END"])
        if kind is None:
            return self._observation(code, own)
        if own.code.upper() in ("UNK", ""):
            return Meaning(kind, skip="no code")
        if _ENDED.search(code):
            return Meaning(kind, skip=f"the end of a {kind}, which counts at its start")
        if kind == "medication" and own.system != "ATC":
            return self._drug(code, own, ancestors)
        if is_bedside:
            return self._observation(code, own)
        self.nodes[code] = node(own.system, own.code)
        return Meaning(kind, own.system, own.code)

    def _observation(self, code: str, own: Spelling) -> Meaning:
        system, name, unit, concept = own.system, own.code, None, None
        item = _MIMIC_ITEM.fullmatch(code) if self.is_mimic else None
        if sex := _SEX.fullmatch(code):
            system, name = PATIENT, f"sex={sex[1]}"
        elif code.upper() == "AGE":
            system, name = PATIENT, "age"
        elif item and item["prefix"] == "LAB":
            system, name, unit = MIMIC, item["item"], None if item["unit"] == "UNK" else item["unit"]
        elif item:
            concept = f"{MIMIC}:{item['item']}"
        elif item := _MEDS_ETL_ITEM.fullmatch(code):
            system, name = MIMIC, item[1]
        self.nodes[code] = node(system, name)
        return Meaning("observation", system, name, unit=unit, concept=concept)

    def _drug(self, code: str, own: Spelling, ancestors: list[Spelling]) -> Meaning:
        parts, name = own.code.split("//"), None
        if own.system == "MEDS":  # MEDICATION//START//name, or MEDICATION//name//what was done
            name, *actions = [part for part in parts[1:] if part.upper() != "START"] or parts
            if name.upper() in ("STOP", "END") or any(map(_NOT_GIVEN.search, actions)):
                return Meaning("medication", skip="a drug that was stopped or not given")
        elif own.system == "DRUG" or not re.fullmatch(r"[A-Z]*[\d.-]+", parts[0]):
            name = parts[0]
        name = None if name == "UNK" else name
        nearest = {it.system: it.code for it in reversed([own, *ancestors])}
        rxnorm, ndc = nearest.get("RXNORM"), nearest.get("NDC")
        atc = " ".join(it.code.upper() for it in ancestors if it.system == "ATC") or None
        products = (each for each in self._ancestors(code) if _spelling(each).system in ("RXNORM", "NDC"))
        description = next(filter(None, map(self._names.get, [code, *products])), None)
        if own.system != "MEDS" and not (name or description or rxnorm or ndc or atc):
            name = code
        concept = rxnorm and f"RXNORM:{rxnorm}"
        return Meaning("medication", "DRUG", name, description, rxnorm, ndc, atc, concept=concept)

    def _ancestors(self, code: str) -> list[str]:
        found, waiting = {code: None}, [code]
        while waiting:
            new = [each for each in self._parents.get(waiting.pop(), ()) if each not in found]
            found.update(dict.fromkeys(new))
            waiting += new
            check_ancestors(code, len(found) - 1)
        return list(found)[1:]

    def _node(self, code: str) -> str:
        spelling = _spelling(code)
        return self.nodes.get(code) or node(spelling.system, spelling.code)

    def terms(self, kept: pl.DataFrame) -> Terms:
        used = {f"{system}:{code}" for system, code in kept.iter_rows()}
        used |= {name.partition("=")[0] for name in used}
        terms = Terms({}, {})
        codes = sorted(code for code, name in self.nodes.items() if name in used)
        seen = set(codes)
        for code in codes:  # which grows by each code's parents
            name = self._node(code)
            if code in self._names:
                terms.names.setdefault(name, self._names[code])
            for parent in self._parents.get(code, ()):
                # Most exports give a code's own standard spelling as its parent.
                if self._node(parent) not in (name, *terms.parents.get(name, ())):
                    terms.parents.setdefault(name, []).append(self._node(parent))
                if parent not in seen:
                    seen.add(parent)
                    codes.append(parent)
        return terms


def _spelling(code: str) -> Spelling:
    """Read KIND//ICD//9//code, KIND//SYSTEM//code or SYSTEM/code."""
    code = re.sub(r"(?i)//start$", "", code)
    prefix, _, rest = code.partition("//")
    kind = KIND_SPELLINGS.get(prefix.lower()) if rest else None
    qualified = re.sub(r"(?i)^ICD//(9|10)//", r"ICD\1//", rest if kind else code)
    match = re.fullmatch(r"(?P<system>[A-Za-z][\w -]*)(?P<slashes>//?)(?P<code>.+)", qualified)
    if not match:
        return Spelling(kind, "MEDS", code)
    system, bare = system_name(match["system"].upper(), kind), match["code"].strip()
    usual_kind = KIND_OF.get(system) or _KINDS_OF_VOCABULARIES.get(system)
    if (usual_kind and system != "DRUG") or (system == "SNOMED" and kind):
        bare = re.sub(r"//[A-Za-z_]{3}.*", "", bare)  # a word after the code, as in ICD10CM//I50.9//primary
    elif not kind and _DRUG_VOCABULARY.fullmatch(system):
        usual_kind = "medication"
    is_vocabulary = usual_kind or system in ("SNOMED", "LOINC") or (not kind and match["slashes"] == "/")
    # MIMIC has HCPCS//Cardiovascular, which is a description.
    is_description = system in _KINDS_OF_VOCABULARIES and not re.fullmatch(r"\S*\d\S*", bare)
    if not is_vocabulary or is_description:
        return Spelling(kind, "MEDS", code)
    return Spelling(KIND_OF.get(system) or kind or usual_kind, system, bare)
