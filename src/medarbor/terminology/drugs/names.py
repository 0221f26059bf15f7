"""Takes a drug's name, as written, apart: ingredients, strengths, route and whatever is not understood."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from medarbor.terminology.drugs.table import FLUIDS, Name, Phrase, drug_table, fold, phrase, words

ROUTES = (
    *("eye", "ear", "nasal", "uterine", "vaginal", "rectal", "dialysis", "irrigation", "mouth", "inhaled"),
    *("patch", "sl", "oral", "sc", "iv", "inj", "skin"),
)
_ROUTES_IF_ALONE: dict[Phrase, str] = {("as",): "ear", ("in",): "nasal"}  # elsewhere they are English
_LONGEST_PHRASE = 6
_STRENGTH = "#"
_AFTER_INGREDIENTS = ("strength", "weak oral", "weak inj", "drops", "spray", *ROUTES)
_MILLIGRAMS = {"mg": 1, "milligram": 1, "g": 1e3, "gm": 1e3, "gram": 1e3}
_MILLIGRAMS |= {"mcg": 1e-3, "ug": 1e-3, "\u03bcg": 1e-3, "microgram": 1e-3}
_TOKEN = re.compile(
    r"(?P<amount>\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)\s*"
    rf"(?P<unit>%|(?:{'|'.join(_MILLIGRAMS)}|meq|mmol|unit|unt|iu|ml)s?(?![a-z]))(?P<per_ml>\s*/\s*ml)?"
    r"|(?P<join>[/+&|]|(?<=\S)-|\b(?:and|with|w(?=/))\b)|(?P<word>[^\W\d_]+|\d+)"
)
_ASIDE = re.compile(r"[(\[](?!\s*(?:with\b|and\b|w/|[+&]))([^()\[\]]*)(?:[)\]]|$)")
_ISOTOPE = re.compile(r"\b(?:1[23][135] ?i|i-?1[23][135]|18f|f-?18|59fe|5[78]co|99mtc|1[34]c|32p)\b")
_BIOSIMILAR = re.compile(r"(mab|stim|cept|alfa|glargine|lispro|aspart|tecan)-[a-z]{4}\b")


@dataclass
class Reading:
    """One stretch of a name: its main text, or what stands in one pair of brackets."""

    words: list[str] = field(default_factory=list)  # a strength is one word, `#`
    names: list[Name] = field(default_factory=list)
    milligrams: list[float] = field(default_factory=list)
    percents: list[float] = field(default_factory=list)  # also from mg/mL
    has_percent_sign: bool = False
    has_carrier: bool = False
    is_negated: bool = False  # "no aspirin", "aspirin: no"
    has_unknown: bool = False  # a word that may be another ingredient, or may change the drug


def read_name(name: str) -> tuple[Reading, list[Reading]]:
    """The name's main text and its bracketed asides."""
    text = _BIOSIMILAR.sub(r"\1", fold(name).strip())
    if text.startswith("{"):  # an RxNorm pack, whose round brackets hold the ingredients
        text = re.sub(r"[()]", " ", text)
    main = _read(_ASIDE.sub(" ", text))
    main.is_negated |= main.words[:1] == ["no"] and not "".join(main.words[1:2]).isdigit()
    main.has_unknown |= bool(_ISOTOPE.search(text))  # a tracer is not the drug that it labels
    return main, [_read(aside) for aside in _ASIDE.findall(text)]


def kinds_of_word(text: Sequence[str], kinds: tuple[str, ...]) -> frozenset[str]:
    """Which of these kinds of word the text holds. A longer phrase hides the words inside it."""
    return _kinds_in(tuple(text), kinds)


@lru_cache(maxsize=1 << 15)
def _kinds_in(text: Phrase, kinds: tuple[str, ...]) -> frozenset[str]:
    known = _kinds(kinds)
    return frozenset(kind for found in phrases(text, known) for kind in known.get(found, ()))


def phrases(text: Sequence[str], known: Container[Phrase]) -> Iterator[Phrase]:
    """The text cut into the longest known phrases and the single words between them."""
    at = 0
    while at < len(text):
        found = _longest(text, at, known) or (text[at],)
        yield found
        at += len(found)


@lru_cache(maxsize=1 << 10)
def read_route(route: str) -> frozenset[str]:
    """The routes in a route column's value: several for `PO/IV`, none if it is not understood."""
    routes = set()
    short = tuple(kind for kind in words() if kind.startswith("route "))
    for part in re.split(r"\bor\b|(?<!mouth)/", fold(route)):
        text = phrase(part)
        found = kinds_of_word(text, ROUTES) or {kind.split()[1] for kind in kinds_of_word(text, short)}
        if one := _ROUTES_IF_ALONE.get(text, min(found, key=ROUTES.index, default=None)):
            routes.add(one)
    return frozenset(routes)


@cache
def _kinds(kinds: tuple[str, ...]) -> dict[Phrase, list[str]]:
    known: dict[Phrase, list[str]] = {}
    for kind in kinds:
        for found in words()[kind]:
            known.setdefault(found, []).append(kind)
    return known


@cache
def _vocabulary() -> dict[Phrase, str]:
    kinds = ("veto", "plain", "container", "weak oral", "weak inj", "drops", "spray", *ROUTES, "carrier")
    known = {found: kind for kind in kinds for found in words()[kind]}
    return known | dict.fromkeys(drug_table().names, "drug") | {(_STRENGTH,): "strength"}


@cache
def _openings() -> set[Phrase]:
    """The first two words of every listed phrase, without which no longer one is worth trying."""
    return {found[:2] for listed in (*words().values(), drug_table().names) for found in listed}


def _longest(text: Sequence[str], at: int, known: Container[Phrase]) -> Phrase:
    most = _LONGEST_PHRASE if tuple(text[at : at + 2]) in _openings() else 1
    for end in range(min(len(text), at + most), at, -1):
        if (found := tuple(text[at:end])) in known:
            return found
    return ()


def _read(text: str) -> Reading:
    reading = Reading(has_percent_sign="%" in text)
    joined = set()  # the places of words that follow a slash, a hyphen, "and" or the like
    for token in _TOKEN.finditer(text):
        if token["join"]:
            joined.add(len(reading.words))
        elif token["word"]:
            reading.words.append(token["word"])
        else:
            reading.words.append(_STRENGTH)
            amount, unit = float(token["amount"].replace(",", "")), token["unit"].removesuffix("s")
            if unit == "%" or (unit == "mg" and token["per_ml"]):
                reading.percents.append(amount if unit == "%" else amount / 10)
            elif unit in _MILLIGRAMS:
                reading.milligrams.append(amount * _MILLIGRAMS[unit])
    _find_drugs(reading, joined)
    return reading


def _find_drugs(reading: Reading, joined: set[int]) -> None:
    """Account for every word. One that is unknown is let pass only as a remark after the drug."""
    text, vocabulary, salts = reading.words, _vocabulary(), words()["salt"]
    takes_salt = after_drug = complete = after_no = False
    reading.is_negated = text[-1:] == ["no"]
    at = 0
    while at < len(text):
        found = _longest(text, at, vocabulary)
        kind = vocabulary.get(found, "plain" if text[at].isdigit() else "unknown")
        salt = _longest(text, at, salts)
        # "Atorvastatin calcium" is one drug, but "aspirin / calcium" and "vitamin D 10 mcg calcium" are two.
        if salt and takes_salt and (kind == "unknown" or (after_drug and at not in joined)):
            found, kind = salt, "salt"
        elif kind == "unknown" and text[at] in ("sodium", "disodium", "na", "sod"):
            kind = "plain"
        elif kind == "drug":
            reading.names.append(drug_table().names[found])
            reading.is_negated |= after_no
            takes_salt = found not in salts  # an unlisted salt of a bare metal is another drug
        elif kind == "carrier":
            reading.has_carrier = True
        elif kind in _AFTER_INGREDIENTS or found == ("for",):
            complete = any(name.ingredients - FLUIDS for name in reading.names)
        elif kind in ("veto", "unknown"):
            # A further ingredient would be joined to the one before, or have a strength of its own.
            like_ingredient = at in joined or _STRENGTH in text[at + 1 : at + 4]
            reading.has_unknown |= kind == "veto" or like_ingredient or not complete
        after_drug = kind in ("drug", "salt")
        after_no |= found == ("no",) and not "".join(text[at + 1 : at + 2]).isdigit()
        at += len(found) or 1
