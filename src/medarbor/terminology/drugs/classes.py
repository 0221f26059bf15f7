"""Drug names, as written, to ATC level-3 classes.

Names match whole words exactly, and a name with a word that might be a further ingredient gets no class:
a wrong class is worse than none. docs/drugs.md gives the rules.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from medarbor.terminology.drugs.names import ROUTES, Reading, kinds_of_word, phrases, read_name, read_route
from medarbor.terminology.drugs.table import (
    FLUIDS,
    Ingredients,
    active,
    drug_table,
    ingredients_of,
    phrase,
    words,
)
from medarbor.terminology.sources import own_table

IS_DILUENT = "a diluent, flush or container"
SAYS_NOT_GIVEN = "the name says that it was not given"
NEEDS_ROUTE = "needs a route"
UNKNOWN_NAME = "unknown name"
_LONGEST_NAME = 2000
_USUAL_ROUTES = (
    *("oral", "intravenous", "subcutaneous", "intramuscular", "sublingual", "oromucosal", "inhaled"),
    *("nasal", "eye", "ear", "topical", "transdermal", "rectal", "vaginal", "intrauterine"),
)


class Drug(NamedTuple):
    """What a name stands for. `rule` tells what decided its class, or why it has none."""

    atc: str | None
    rule: str
    ingredients: Ingredients = frozenset()  # empty unless the whole name is understood


def atc_names() -> Mapping[str, str]:
    """Every ATC code of levels 1 to 3, with this project's short plain name for it."""
    return own_table("atc")


def classes_by_route(name: str) -> dict[str, str]:
    """The class that a name has by each usual route. The routes are words for the `route` column."""
    return {route: atc for route in _USUAL_ROUTES if (atc := classify(name, route).atc)}


@lru_cache(maxsize=1 << 14)
def classify(name: str, route: str | None = None) -> Drug:
    """Without `route`, the name's dose form decides, and then the drug's predominant use if it has one."""
    if len(name) > _LONGEST_NAME:
        return Drug(None, UNKNOWN_NAME)
    main, asides = read_name(name)
    asides = [aside for aside in asides if not _rules_out_another(aside, main)]
    parts = [main, *asides]
    if any(_says_not_given(part) for part in parts):
        return Drug(None, SAYS_NOT_GIVEN)
    if _is_diluent(parts, route):
        return Drug(None, IS_DILUENT)
    vaccine = _vaccine_class(main, asides)
    return Drug(vaccine, "vaccine") if vaccine else _drug(parts, route)


def _rules_out_another(aside: Reading, main: Reading) -> bool:
    """Whether brackets only say what else is absent, as in "Saline flush (no heparin)"."""
    absent = aside.words[:1] in (["no"], ["without"], ["non"]) or aside.words[-1:] == ["free"]
    return absent and bool(aside.names) and not ingredients_of(aside.names) & ingredients_of(main.names)


def _says_not_given(part: Reading) -> bool:
    return (
        part.is_negated
        or part.milligrams == [0]
        or tuple(part.words) in words()["reaction"]
        or "not given" in kinds_of_word(part.words, ("not given", "still given"))
    )


def _is_diluent(parts: list[Reading], route: str | None) -> bool:
    """Saline and glucose are drugs where they are concentrated, or are for the mouth, nose, eye or lungs."""
    main = parts[0]
    if "diluent" in main.words[:2]:  # "Sterile Diluent for Flolan"
        return True
    ingredients = ingredients_of([name for part in parts for name in part.names])
    if main.has_unknown or ingredients - FLUIDS:
        return False
    if not ingredients:
        return main.has_carrier or bool(kinds_of_word(main.words, ("container",)))
    strongest = max((percent for part in parts for percent in part.percents), default=0)
    sugary = "glucose" in ingredients or main.has_carrier
    concentrated = (
        strongest > (10 if sugary else 1)
        or any("hypertonic" in part.words for part in parts)
        or (main.words[:1] == ["d"] and not main.has_carrier)  # D50W
    )
    treats = routes_of(parts, route) & {"oral", "mouth", "skin", "nasal", "eye", "inhaled"}
    return not (concentrated or treats)


def _drug(parts: list[Reading], route: str | None) -> Drug:
    main, *asides = parts
    if any(kinds_of_word(part.words, ("not treatment",)) for part in parts):
        return Drug(None, "a placebo, study drug or drug level")
    if not main.names and "veto" not in kinds_of_word(main.words, ("veto", "plain")):
        main = next((aside for aside in asides if aside.names), main)  # an unlisted brand, then its generic
    if main.has_unknown or not main.names:
        return Drug(None, "a word is not understood" if main.names else UNKNOWN_NAME)
    for aside in asides:  # a bare metal in brackets is a salt or a laboratory value
        if aside is not main:
            aside.names = [name for name in aside.names if tuple(name.ingredients) not in words()["salt"]]
    names = [name for part in parts for name in part.names]
    ingredients = active(names)
    for name in names:
        if name.atc and name.ingredients == ingredients:
            return Drug(name.atc, "brand", ingredients)
    drugs = [ingredients]
    if ingredients != active(main.names) and ingredients not in drug_table().classes:
        # The brackets name another drug, which is harmless only if it is of the same class.
        drugs = [active(part.names) for part in parts if ingredients_of(part.names) - FLUIDS]
    routes = routes_of(parts, route)
    found = [class_by_route(drug, one, parts) or ("", "") for drug in drugs for one in sorted(routes)]
    atc, tag = found[0] if found else ("", "")
    if atc and all(other == atc for other, _ in found):
        return Drug(atc, _rule(ingredients, tag, routes == read_route(route or "")), ingredients)
    if ingredients not in drug_table().classes:
        return Drug(None, "an unlisted combination" if len(ingredients) > 1 else UNKNOWN_NAME)
    unsure = len(routes) > 1 or routes <= set(_UNKNOWN_ROUTES)
    return Drug(None, NEEDS_ROUTE if unsure else "no class by this route", ingredients)


def _rule(ingredients: Ingredients, tag: str, by_route_column: bool) -> str:
    if tag == "closed":
        return "ingredients of one class"
    if len(set(drug_table().classes.get(ingredients, {}).values())) <= 1:
        return "name"
    if tag.split("/")[-1][0].isdigit():
        return "name and strength"
    if tag in ("?", "any"):
        return "name and usual use"
    return "name and route" if by_route_column else "name and form"


def _vaccine_class(main: Reading, asides: list[Reading]) -> str | None:
    """J07A, J07B or J07C, for a vaccine against bacteria, viruses or both."""
    text = [word for part in (main, *asides) for word in part.words]
    targets = kinds_of_word(text, ("bacteria", "virus"))
    if not targets or kinds_of_word(text, ("not vaccine",)) or ingredients_of(main.names) - FLUIDS:
        return None
    # CVX's short names leave the word out ("Hep B, adult"), so then every other word must be expected.
    if not kinds_of_word(text, ("vaccine",)) and not (
        kinds_of_word(main.words, ("bacteria", "virus"))
        and all(
            found in _vaccine_words() or not found[0].isalpha()
            for found in phrases(main.words, _vaccine_words())
        )
    ):
        return None
    return "J07C" if len(targets) == 2 else "J07A" if "bacteria" in targets else "J07B"


@cache
def _vaccine_words() -> frozenset[tuple[str, ...]]:
    of_vaccines = ("bacteria", "virus", "vaccine detail", "plain")
    of_forms = ("weak inj", "inj", "iv", "sc", "nasal", "oral", "drops", "spray")
    return frozenset(found for kind in (*of_vaccines, *of_forms) for found in words()[kind])


# What stands for a route that is not known: nothing at all, or a hint that the product is a local one.
_UNKNOWN_ROUTES = ("?", "%", "drops", "spray")
_SYSTEMIC = ("oral", "inj", "rectal", "patch")
_WIDER_ROUTES = {
    "sl": ("oral",),
    "sc": ("inj",),
    "iv": ("inj",),
    "vial": ("inj",),
    "dialysis": ("irrigation", "inj"),
    "drops": ("%",),
    "spray": ("%",),
}
_ROUTES_OF_FORM = {"drops": ("eye", "ear", "nasal"), "spray": ("nasal", "skin")}


def routes_of(parts: list[Reading], route: str | None) -> set[str]:
    """The routes that a drug may have been given by, from the route column and the parts of its name."""
    main = parts[0]
    kinds = (*ROUTES, "weak oral", "weak inj", "drops", "spray")
    said = {kind for part in parts for kind in kinds_of_word(part.words, kinds)}
    implied = {name.route for part in parts for name in part.names if name.route}
    dissolved = main.has_carrier or ingredients_of(main.names) > active(main.names)
    if {"eye", "ear"} <= said and not route:
        return {"eye", "ear"}
    stated = said | (implied - {"oral", "inj", "sc"})
    form = (
        next((one for one in ROUTES if one in stated), None)
        or ("oral" if "weak oral" in said else None)
        or min(implied, default=None)
        or ("inj" if dissolved else "vial" if "weak inj" in said else None)
        or min(said & {"drops", "spray"}, default=None)
        or ("%" if any(part.has_percent_sign for part in parts) else "?")
    )
    given = read_route(route or "")
    # "Topical" and "oral" are written loosely, for an eye ointment or a mouthwash too.
    is_finer = (
        form in ("eye", "ear", "nasal", "vaginal", "rectal", "mouth", "patch", "skin")
        if given in ({"skin"}, {"patch"})
        else given == {"oral"} and form in ("mouth", "sl", "inhaled")
    )
    return {form} if is_finer or not given else set(given)


def class_by_route(ingredients: Ingredients, route: str, parts: list[Reading]) -> tuple[str, str] | None:
    """The class of these ingredients, and the table's tag that gave it. `parts` hold the strengths."""
    classes = drug_table().classes.get(ingredients)
    if classes is None:
        return _shared_class(ingredients, route) if len(ingredients) > 1 else None
    milligrams = [amount for part in parts for amount in part.milligrams][:1]
    # A spray that is metered in micrograms is for the nose.
    if route == "spray" and "nasal" in classes and ("skin" not in classes or min([1, *milligrams]) < 1):
        route = "nasal"
    weight = [f"{amount:g}mg" for amount in milligrams]
    percent = [f"{amount:g}%" for part in parts for amount in part.percents][:1]
    routes = [route, *_WIDER_ROUTES.get(route, ())]
    tags = [f"{way}/{strength}" for way in (route, "any") for strength in (*weight, *percent)]
    tags += weight if routes[-1] in ("oral", "?") else percent if routes[-1] in ("%", "skin") else []
    tags += routes
    if routes[-1] in _SYSTEMIC:
        tags.append("systemic")
    usual = classes.get("?")
    local = {classes[one] for one in _ROUTES_OF_FORM.get(route, ()) if one in classes}
    if routes[-1] == "%" and all(classes.get(one, usual) == usual for one in ("eye", "ear", "nasal", "skin")):
        tags.append("?")
    if route == "mouth" and "skin" not in classes and usual and usual[0] in "NC":
        tags.append("?")  # buccal drugs for the brain or heart are absorbed
    tag = next((tag for tag in (*tags, "any") if tag in classes), None)
    if not tag or (local and classes[tag] not in local) or (route == "spray" and len(local) > 1):
        return None  # such as a cream's class for drops
    return classes[tag], tag


def _shared_class(ingredients: Ingredients, route: str) -> tuple[str, str] | None:
    """The one class of an unlisted combination's ingredients, if it also holds their combinations."""
    found = {(class_by_route(frozenset([one]), route, []) or ("",))[0] for one in ingredients}
    atc = found.pop() if len(found) == 1 else ""
    return (atc, "closed") if phrase(atc) in words()["closed"] else None
