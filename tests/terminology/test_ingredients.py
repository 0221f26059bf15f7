import csv
import gzip

import pytest

from medarbor.events.spelling import spell_code
from medarbor.terminology import build_ontology
from medarbor.terminology.codes import is_code
from medarbor.terminology.drugs.classes import classify
from medarbor.terminology.drugs.ingredients import drug_name, ingredient_code
from medarbor.terminology.drugs.names import read_name
from medarbor.terminology.drugs.table import drug_table, ingredients_of
from medarbor.terminology.sources import table_lines


@pytest.mark.parametrize(
    ("name", "route", "code", "title"),
    [
        ("Glucophage XR", None, "A10BA02", "Metformin"),
        ("Jardiance", None, "A10BK03", "Empagliflozin"),
        ("Insulin Glargine (Lantus)", None, "A10AE04", "Insulin glargine"),
        ("Vancomycin", "PO", "A07AA09", "Vancomycin"),
        ("Vancomycin in D5W", "IV", "J01XA01", "Vancomycin"),
        ("Percocet", None, "N02AJ17", "Oxycodone + paracetamol"),
        ("Embeda", None, "N02A_MORPHINE+NALTREXONE", "Morphine + naltrexone"),
    ],
)
def test_a_drug_has_a_code_and_a_name_under_its_class(name, route, code, title):
    drug = classify(name, route)
    assert ingredient_code(drug.atc, drug.ingredients) == code
    ontology = build_ontology([node := f"ATC:{code}"])
    assert (ontology.parents(node)[0], ontology.name(node)) == (f"ATC:{drug.atc}", title)


def test_every_drug_has_a_code_of_its_own_that_cleaning_keeps():
    drugs = {(atc, drug) for drug, classes in drug_table().classes.items() for atc in classes.values()}
    codes = {ingredient_code(atc, drug): atc for atc, drug in drugs}
    assert len(codes) == len(drugs)
    for code, atc in codes.items():
        assert code[:4] == atc and is_code("ATC", code) and spell_code("ATC", code) == code


def test_level_5_codes_agree_with_the_index(shared):
    with gzip.open(shared / "terminology" / "atc-index-2026.csv.gz", "rt", encoding="utf-8") as file:
        index = {row["atc_code"]: row["atc_name"] for row in csv.DictReader(file)}
    codes = [group + entry[:2] for group, entries in table_lines("atc5.txt") for entry in entries]
    differ = set()
    for code in codes:
        # The index words some combinations loosely, as in "losartan and diuretics".
        theirs, ours = (ingredients_of(read_name(text)[0].names) for text in (index[code], drug_name(code)))
        if not theirs or not theirs <= ours:
            differ.add(code)
    assert len(codes) > 1250
    # The same substances in other words, such as "insulin (human)" and "carbohydrates".
    assert differ == {"A09AA02", "A10AB01", "A10AC01", "A10AD04", "A10AD05", "B05BA03", "B05XA06", "N05BA05"}
