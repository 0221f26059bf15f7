"""What the tests of drugs ask of the tables."""

from medarbor.terminology.drugs.classes import IS_DILUENT, classify


def drug_classes(name, route=None):
    atc = classify(name, route).atc
    return (atc,) if atc else ()


def is_diluent(name, route=None):
    return classify(name, route).rule == IS_DILUENT


def listed_classes(drug_map, route=None, **written):
    """Every class that a user's table itself gives for the first of these keys that it lists."""
    codes = next((one.codes for one in drug_map.listings(route, **written) if not one.names), ())
    return tuple(sorted({code[:4] for code in codes}))
