"""The built-in tables of drug names, of the words around them, and of NDCs. Their headers give the syntax."""

import gzip
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from medarbor.terminology.sources import TABLES, table_lines

Phrase = tuple[str, ...]
Ingredients = frozenset[str]

FLUIDS = frozenset({"sodium chloride", "glucose"})  # drugs alone, and carriers beside another drug


@dataclass(frozen=True)
class Name:
    """What one name in the table stands for."""

    ingredients: Ingredients
    route: str | None = None  # the route that a brand implies
    atc: str | None = None  # the class of a brand that is not classed as its generic is


@dataclass(frozen=True)
class DrugTable:
    names: dict[Phrase, Name]
    classes: dict[Ingredients, dict[str, str]]  # ingredients -> tag -> class


def ingredients_of(names: list[Name]) -> Ingredients:
    return frozenset(ingredient for name in names for ingredient in name.ingredients)


def active(names: list[Name]) -> Ingredients:
    """The ingredients, less the fluid that they are dissolved in, and less "insulin" beside its kind."""
    found = ingredients_of(names) - FLUIDS or ingredients_of(names)
    return found - {"insulin"} if any(one.startswith("insulin ") for one in found) else found


def fold(text: str) -> str:
    """Lower case, without accents or apostrophes."""
    return re.sub("['\u2019\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).lower())


def phrase(text: str) -> Phrase:
    """Runs of letters and of digits, so that `B12`, `b-12` and `B 12` are the same."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", fold(text)))


@cache
def words() -> dict[str, frozenset[Phrase]]:
    """Each kind of word with its phrases, in the file's order."""
    return {kind: frozenset(map(phrase, entries)) for kind, entries in table_lines("drugs_words.txt")}


@cache
def drug_table() -> DrugTable:
    """The table of drugs. Two lines that disagree are an error, so their order never matters."""
    rows = [
        (head.split()[0], head.split()[1:] or ["?", "systemic"], [name.strip() for name in entry.split("=")])
        for head, entries in table_lines("drugs.txt")
        for entry in entries
    ]
    generic = {name: drug for _, _, (drug, *others) in rows if "+" not in drug for name in others}
    names: dict[Phrase, Name] = {}
    classes: dict[Ingredients, dict[str, str]] = defaultdict(dict)

    def add_name(text: str, name: Name) -> None:
        if names.setdefault(phrase(text), name) != name:
            raise ValueError(f"drugs.txt gives {text!r} two meanings")

    for atc, tags, (drug, *others) in rows:
        for parts in product(*(part.split("|") for part in drug.split("+"))):
            ingredients = frozenset(generic.get(part, part) for part in parts)
            for ingredient in ingredients:
                add_name(ingredient, Name(frozenset([ingredient])))
            route = tags[0] if tags[0] in words() or tags[0] == "systemic" else None
            brand = Name(ingredients, route, atc if tags == ["brand"] else None)
            for other in others:
                add_name(other, brand if other[0].isupper() else Name(ingredients))
            for tag in set(tags) - {"brand", "none"}:
                if classes[ingredients].setdefault(tag, atc) != atc:
                    raise ValueError(f"drugs.txt gives {drug!r} two classes for {tag!r}")
    return DrugTable(names, dict(classes))


class Product(NamedTuple):
    name: str
    route: str | None


def ndc_product(digits: str) -> Product | None:
    """The product of a package's 11 digits (5-4-2), or of its own 9, if the FDA listed it in April 2019."""
    return _products().get(digits[:9])


@cache
def _products() -> dict[str, Product]:
    text = gzip.decompress((TABLES / "ndc.txt.gz").read_bytes()).decode()
    products: dict[str, Product] = {}
    for name, route, codes in (line.split("\t") for line in text.splitlines() if not line.startswith("#")):
        products.update(dict.fromkeys(codes.split(), Product(name, route or None)))
    return products
