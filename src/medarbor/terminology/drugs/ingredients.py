"""Drugs at the level of their ingredients.

Such a drug is its ATC level-5 code (A10BA02), or else its class and ingredients (N02A_MORPHINE+NALTREXONE).
Either way, its first four characters are its class.
"""

from functools import cache

from medarbor.terminology.drugs.table import Ingredients, drug_table, phrase
from medarbor.terminology.sources import own_table, table_lines


def ingredient_code(atc: str, ingredients: Ingredients) -> str:
    """The code of these ingredients within a class or subgroup; that group, if they are not known."""
    if not ingredients or len(atc) > 5:
        return atc
    if listed := _level_5().get((atc[:4], ingredients)):
        return listed
    return f"{atc[:4]}_{'+'.join(sorted('_'.join(phrase(one)) for one in ingredients)).upper()}"


def drug_name(code: str) -> str:
    """The name of any ATC node. A code that the tables lack is named by its class."""
    classes = own_table("atc")
    if len(code) <= 4 or code[:4] not in classes:
        return classes.get(code, "")
    if code[4] == "_":
        return code[5:].replace("_", " ").replace("+", " + ").capitalize()
    return _names().get(code) or f"{classes[code[:4]]} ({code})"


@cache
def _level_5() -> dict[tuple[str, Ingredients], str]:
    names, codes = drug_table().names, {}
    for subgroup, entries in table_lines("atc5.txt"):
        for number, drug in (entry.split(" ", 1) for entry in entries):
            ingredients = frozenset(
                one for part in drug.split("+") for one in names[phrase(part)].ingredients
            )
            codes[subgroup[:4], ingredients] = subgroup + number
    return codes


@cache
def _names() -> dict[str, str]:
    return {code: " + ".join(sorted(drug)).capitalize() for (_, drug), code in _level_5().items()}
