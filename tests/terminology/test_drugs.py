import csv
import gzip
import json
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medarbor.terminology.drugs.classes import (
    NEEDS_ROUTE,
    SAYS_NOT_GIVEN,
    atc_names,
    classes_by_route,
    classify,
)
from medarbor.terminology.drugs.table import drug_table, phrase, words
from tests.terminology.support import drug_classes, is_diluent


def cases(text):
    return [tuple(cell.strip() for cell in line.split(" | ")) for line in text.strip().splitlines()]


def rows(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("atc", "name"),
    cases("""
    B01A | Heparin Flush (10 units/ml)
    N02A | HYDROmorphone (Dilaudid)
    J01D | *NF* Ertapenem Sodium
    H02A | Dexamethasone Sodium Phosphate
    H02A | Hydrocortisone Na Succ.
    C09C | Losartan Potassium
    C10A | atorvastatin calcium 40 mg
    L03A | Filgrastim-sndz
    B05X | Potassium Chl 20 mEq / 1000 mL D5 1/2 NS
    J01X | vancomycin 1,250 mg in sodium chloride 0.9 % 250 mL IVPB
    A10B | 24 HR Metformin hydrochloride 500 MG Extended Release Oral Tablet
    C01C | NDA020800 0.3 ML Epinephrine 1 MG/ML Auto-Injector
    G03A | {28 (Norethindrone 0.35 MG Oral Tablet) } Pack [Camila 28 Day]
    N02B | Product containing precisely paracetamol 500 milligram/1 each conventional release oral tablet
    A02B | Omeprazole 20mg gastro-resistant capsules (Teva UK Ltd)
    A10A | Insulin glargine 100units/ml solution for injection 3ml pre-filled disposable devices
    A03B | Hyoscine butylbromide 10mg tablets
    A04A | Hyoscine hydrobromide 300microgram tablets
    N03A | Sodium valproate 200mg
    C03C |   FRUSEMIDE
    C03C | furosémide
    B03B | Vit B-12
    A07E | 5-ASA
    B01A | ASA 81
    J01C | Amoxicillin for UTI
    A10B | Unlistedbrand (metformin) 500 mg
    V03A | Digoxin Immune Fab
    R06A | Benadryl
    M01A | ibuprofen 200 mg liquid gel capsules
    M01A | Advil Liqui-Gels
    C01B | Lidocaine 4 MG/ML in D5W
    G03A | medroxyprogesterone 150 MG/ML suspension
    G02B | levonorgestrel 19.5 mg insert
    R01A | triamcinolone 55 mcg spray
    V03A | hydroxocobalamin 5 g
    B05X | zinc sulfate injection
    A12B | POTASSIUM CHLORIDE CRYS ER 20 MEQ PO TBCR
    R06A | Zyrtec Allergy
    R06A | cetirizine 10 mg for allergies
    C07A | Metoprolol 25 mg (hold for SBP < 100)
    C08C | Nifedipine ER 30 mg (do not crush)
    B01A | Heparin (no bolus)
    N02A | Tylenol No. 3
    """),
)
def test_names_as_written(atc, name):
    assert drug_classes(name) == (atc,)


@pytest.mark.parametrize(
    ("atc", "name"),
    cases("""
    N02A | Acetaminophen 325 MG / Oxycodone Hydrochloride 5 MG Oral Tablet [Percocet]
    N02A | Tylenol with Codeine
    N02A | Tylenol #3
    J01C | Co-amoxiclav 500mg/125mg tablets
    C09B | Lisinopril/HCTZ
    C09B | hydrochlorothiazide and lisinopril
    C09B | Lisinopril (HCTZ)
    C09D | Benicar HCT
    C10B | Amlodipine 5 MG / Atorvastatin 10 MG Oral Tablet
    C03E | Triamterene-Hydrochlorothiazide
    R01B | Claritin-D 24 Hour
    R03A | Ipratropium-Albuterol Neb
    R05F | Guaifenesin-CODEINE Phosphate
    A12A | Calcium + Vit D
    A10B | Alogliptin / Pioglitazone
    """),
)
def test_a_combination_takes_its_own_class(atc, name):
    assert drug_classes(name) == (atc,)


@pytest.mark.parametrize(
    ("atc", "name", "route"),
    cases("""
    J01X | Vancomycin | IV
    A07A | Vancomycin | PO/NG
    A07A | Vancocin | Oral route
    A07A | Vancomycin Oral Liquid | -
    J01X | Vancomycin | -
    J01X | Metronidazole | Intravenous route
    P01A | Metronidazole | by mouth
    G01A | Metronidazole vaginal gel | TP
    A12B | Potassium Chloride | G TUBE
    B05X | KCl | IV DRIP
    A07E | Hydrocortisone 100 mg/60 ml | PR
    H02A | Hydrocortisone 100 mg | IV
    R01A | Ipratropium 0.03% solution | -
    C01B | Lidocaine in D5W | -
    B05Z | KCl | Hemodialysis
    B01A | Heparin | DIALYS
    S01A | Ciprofloxacin | BOTH EYES
    S01A | Erythromycin 0.5% Ophth Oint | Topical
    S02A | Ciprofloxacin 0.3% Ophth Soln | LEFT EAR
    S02A | Ciprofloxacin | AS
    J01M | Ciprofloxacin | as directed
    J01M | Ciprofloxacin | PO/IV
    S01E | Timolol | OU
    S01E | Timolol Maleate 0.5% | -
    C07A | Timolol | PO
    D07A | Hydrocortisone 1% cream | -
    C05A | Hydrocortisone | PR
    H02A | Hydrocortisone | IV
    R01A | Flonase | -
    R03B | Fluticasone | IH
    R03A | Albuterol vial | -
    R03C | Ventolin 2mg/5ml syrup | -
    N01A | Fentanyl | IV
    N02A | Fentanyl Patch | TP
    C01B | Lidocaine | IV DRIP
    N01B | Lidocaine 1% | SC
    A01A | Chlorhexidine Oral Rinse | ORAL
    L01B | Methotrexate | IV
    L04A | Methotrexate | SC
    G02B | Levonorgestrel 0.000833 MG/HR Intrauterine System | -
    G04C | Finasteride 5 mg | PO
    D11A | Finasteride 1 mg | PO
    D11A | finasteride (Propecia) | PO
    """),
)
def test_route_then_form_then_strength_decide(atc, name, route):
    assert drug_classes(name, None if route == "-" else route) == (atc,)


@pytest.mark.parametrize(
    ("name", "route"),
    cases("""
    Potassium Chloride | -
    Hydrocortisone | -
    Ciprofloxacin drops | -
    Betamethasone drops | -
    Triamcinolone spray | -
    Vancomycin (trough) | IV
    Metronidazole | PO/IV
    Metformin | LEFT EYE
    Amlodipine/Metformin | PO
    Amlodipine-Simvastatin | PO
    Metoprolol (amlodipine) | PO
    Metformin/unlistedin | PO
    Metformin with unlistedin | PO
    Metformin (with unlistedin) | PO
    Metformin 500 MG / unlistedin 5 MG Oral Tablet | PO
    Metformin 500 mg, unlistedin 5 mg | PO
    unlistedin 5 mg / metformin 500 mg | PO
    Advil PM | PO
    Tylenol Cold | PO
    Zinc nitrate | PO
    hydralzine | PO
    Propra | PO
    Vancomycin level | IV
    Donepezil 5 mg or Placebo | PO
    Insulin Syringe U-500 | SC
    sodium fluoride (18F) | -
    Influenza A PCR | -
    Normal saline | IV
    """),
)
def test_no_class_rather_than_a_wrong_one(name, route):
    assert drug_classes(name, None if route == "-" else route) == ()


@pytest.mark.parametrize(
    "name",
    [
        *("no aspirin", "NO HEPARIN PRODUCTS", "Aspirin: no", "Aspirin 81 mg (not taking)", "Warfarin 0 mg"),
        *(
            "warfarin (on hold)",
            "Warfarin 5 mg HOLD for surgery",
            "Warfarin 5 mg discontinued",
            "Lasix 40 mg d/c'd",
        ),
        *("Heparin (HIT - do not give)", "Penicillin (allergy)", "Allergic to codeine", "Benadryl (allergy)"),
        *("Amoxicillin (rash)", "Metformin 500 mg, patient refused", "Influenza vaccine not administered"),
    ],
)
def test_a_drug_that_was_not_given_has_no_class(name):
    assert classify(name, "PO")[:2] == (None, SAYS_NOT_GIVEN)


def test_a_drug_ruled_out_in_brackets_is_no_ingredient():
    assert is_diluent("Saline flush (no heparin)")
    assert classify("Lidocaine 1% (without epinephrine)").ingredients == {"lidocaine"}


def test_a_name_that_needs_a_route_tells_its_classes():
    assert classify("metronidazole").rule == NEEDS_ROUTE
    found = classes_by_route("metronidazole")
    assert [found[route] for route in ("oral", "intravenous", "topical", "vaginal")] == [
        "P01A",
        "J01X",
        "D06B",
        "G01A",
    ]
    assert "eye" not in found
    assert classes_by_route("unlistedin") == {}


def test_look_alikes_stay_apart():
    names = "hydroxyzine hydralazine chlorpromazine chlorpropamide Celebrex Celexa Cerebyx Lamictal Lamisil"
    expected = "N05B C02D N05A A10B M01A N06A N03A N03A D01B"
    assert [drug_classes(name)[0] for name in names.split()] == expected.split()


@pytest.mark.parametrize(
    ("atc", "name"),
    cases("""
    J07A | Tdap
    J07A | Td (adult) preservative free
    J07A | Haemophilus influenzae type b vaccine, PRP-OMP conjugate
    J07A | Pneumococcal conjugate PCV 13
    J07B | Influenza, seasonal, injectable, preservative free
    J07B | Hep A, ped/adol, 2 dose
    J07B | COVID-19, mRNA, LNP-S, PF, 30 mcg/0.3 mL dose
    J07B | Shingrix
    J07C | DTaP-Hep B-IPV
    J06B | Hepatitis B Immune Globulin (Nabi-HB)
    """),
)
def test_vaccines(atc, name):
    assert drug_classes(name) == (atc,)


def test_diluents():
    diluents = (
        "NS;D5W;D5 1/2NS;0.9% Sodium Chloride (Mini Bag Plus);Sodium Chloride 0.9%  Flush;"
        "Iso-Osmotic Dextrose;"
        "Sterile Water;Vial;Syringe (Chemo);Bag;Soln.;Lactated Ringers;Hartmann's solution;"
        "Glucose 5% infusion 500ml bags;Sodium Chloride 9 MG/ML Injectable Solution;"
        "Sterile Diluent for Flolan"
    )
    drugs = (
        "Heparin Flush;Dextrose 50%;D50W;Glucose Gel;Sodium Chloride 3% (Hypertonic);Sodium Chloride Nasal;"
        "Esmolol in Saline (Iso-osm);Phenylephrine 60mL Syringe;Unlistedin Vial;"
        "NS 100 mL unlistedin;Syringe (morphine);"
    )
    assert [name for name in diluents.split(";") if not is_diluent(name)] == []
    assert [name for name in drugs.split(";") if is_diluent(name)] == []
    assert is_diluent("Sodium Chloride", "IV")
    assert not is_diluent("Sodium Chloride", "PO")
    assert drug_classes("Sodium Chloride", "PO") == ("A12C",)


@given(
    st.lists(
        st.sampled_from([*"()[]{}/+-%.,#0 5", "mg", "mgs", "ml", "aspirin", "NS", "eye", "\u00b5g", "\u00b2"])
    ),
    st.text(),
)
def test_any_text_gives_a_known_class_or_none(pieces, text):
    for name, route in (("".join(pieces), text), (text, None)):
        assert set(drug_classes(name, route)) <= set(atc_names())


def test_every_line_of_the_table_can_be_reached():
    table = drug_table()
    tags = {*words(), "?", "%", "any", "systemic", "vial"}
    routes = {"?": None, "any": None, "systemic": "oral", "mouth": "oromucosal"}
    for ingredients, classes in table.classes.items():
        name = " / ".join(sorted(ingredients))
        for tag, atc in classes.items():
            assert len(atc) == 4 and atc in atc_names()
            assert tag in tags or tag.split("/")[-1][0].isdigit()
            route = routes.get(tag, tag)
            overridden = tag == "systemic" and "oral" in classes
            if (tag in routes or tag in words()) and not overridden and not is_diluent(name, route):
                assert drug_classes(name, route) == (atc,), (name, tag)
    assert sum(len(ingredients) == 1 for ingredients in table.classes) > 1700


@pytest.fixture(scope="module")
def index(shared):
    return {
        row["atc_code"]: row["atc_name"] for row in rows(shared / "terminology" / "atc-index-2026.csv.gz")
    }


def test_every_class_of_the_index_has_a_name(index):
    assert set(atc_names()) == {code for code in index if len(code) <= 4}


# Uses that the index files under a group's name or a combination, and not under the substance's own.
NOT_UNDER_THEIR_OWN_NAME = {
    "acetic acid": {"B05C"},
    "choline salicylate": {"A01A"},
    "clotrimazole": {"S02A"},
    "copper": {"G02B"},
    "dimeticone": {"D02A"},
    "docusate": {"S02D"},
    "glucose": {"B05B"},
    "glycerol": {"S01X"},
    "hyaluronic acid": {"S01X"},
    "hypromellose": {"S01X"},
    "lactobacillus": {"A07F"},
    "levonorgestrel": {"G02B"},
    "magnesium": {"A12C"},
    "mineral oil": {"S01X"},
    "potassium iodide": {"H03C"},
    "potassium": {"A12B"},
    "sodium bicarbonate": {"A02A", "S02D"},
    "sodium chloride": {"R01A", "S01X"},
    "sodium citrate": {"A06A"},
}


def test_each_generic_agrees_with_the_index(index):
    table = drug_table()
    official = defaultdict(set)
    for code, text in index.items():
        found = phrase(text.split("(vit")[0])
        while len(found) > 1 and found not in table.names and found[-1:] in words()["salt"]:
            found = found[:-1]
        if (
            len(code) == 7
            and found in table.names
            and len(ingredients := table.names[found].ingredients) == 1
        ):
            official[ingredients].add(code[:4])
    # Dialysis fluids and the minerals of infusions are filed by their use, and mostly not by substance.
    ours = {
        key: set(table.classes[key].values()) - {"B05X", "B05Z"} for key in official if key in table.classes
    }
    assert len(ours) > 1650
    assert {
        min(key): extra for key in ours if (extra := ours[key] - official[key])
    } == NOT_UNDER_THEIR_OWN_NAME


def test_each_combination_agrees_with_the_index(index):
    official = defaultdict(set)
    for code, text in index.items():
        if len(code) == 7 and " and " in text:
            official[text].add(code[:4])
    ours = {text: found[0] for text in official if (found := drug_classes(text))}
    assert len(ours) > 150
    # The index lists these twice, the other time with other wording and our class.
    assert {text for text, atc in ours.items() if atc not in official[text]} == {
        "iron and multivitamins",
        "iron, multivitamins and minerals",
        "medroxyprogesterone and estradiol",
    }


@pytest.mark.parametrize(
    "file", ["mimic3-demo/PRESCRIPTIONS.csv.gz", "mimic4-demo/hosp/prescriptions.csv.gz"]
)
def test_the_mimic_demos_map(shared, file):
    orders = Counter((row["drug"], row["route"]) for row in rows(shared / "samples" / file))
    drugs = {order: count for order, count in orders.items() if not is_diluent(*order)}
    assert sum(drugs.values()) > 0.7 * orders.total()
    assert sum(count for order, count in drugs.items() if drug_classes(*order)) >= 0.99 * sum(drugs.values())


def test_synthea_names_map_unless_misspelt(shared):
    names = set()
    for path in (shared / "samples" / "synthea-fhir-bundles").glob("*.json.gz"):
        for entry in json.loads(gzip.decompress(path.read_bytes()))["entry"]:
            resource = entry["resource"]
            if concept := resource.get("medicationCodeableConcept") or resource.get("vaccineCode"):
                names.add(concept["coding"][0]["display"])
    assert {name for name in names if not drug_classes(name)} == {
        "Simvistatin 10 MG",
        "3 ML Amiodarone hydrocholoride 50 MG/ML Prefilled Syringe",
    }
