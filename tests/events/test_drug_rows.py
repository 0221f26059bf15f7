"""Drug rows from reading to review, with each kind of drug map."""

from zipfile import ZipFile

import polars as pl
import pytest

import medarbor
from medarbor.errors import MedarborError
from medarbor.events.options import ReadOptions
from medarbor.io.write import write_csv
from medarbor.readers.read import read_events
from medarbor.terminology.drugs.choice import EXCLUDED, NOT_GIVEN, Order, choose_drug
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.terminology.drugs.map_files import map_files, read_drug_map
from tests.terminology.support import listed_classes

ORDERS = [
    ("Vancomycin", "PO"),
    ("Vancomycin", "IV"),
    ("Vancomycin", "IV"),
    ("Vancomycin", None),
    ("Vancomycin", "Left ear"),
    ("-Metformin", "PO"),
    ("Embeda", "PO"),
    ("Normal saline", "IV"),
    ("Warfarin (on hold)", "PO"),
    ("Unlistedin", "PO"),
]


def read(orders, system="DRUG", **options):
    events = pl.DataFrame(orders, {"code": pl.String, "route": pl.String}, orient="row").with_columns(
        patient_id=pl.int_range(pl.len()).cast(pl.String),
        time=pl.lit("2024-01-01"),
        kind=pl.lit("medication"),
        system=pl.lit(system),
    )
    return read_events(events, ReadOptions(**options))


def codes(dataset):
    return {int(patient): code for patient, code in dataset.public().select("patient_id", "code").rows()}


def write(folder, name, text, encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return folder / name


def test_the_review_lists_each_decision():
    dataset = read(ORDERS)
    review = dataset.drugs.select("drug", "route", "count", "atc", "rule").rows()
    assert review[0] == ("Vancomycin", "IV", 2, "J01X", "name and route")
    assert ("Vancomycin", "(none)", 1, "J01X", "name and usual use") in review
    assert ("Vancomycin", "Left ear", 1, None, "no class by this route") in review
    assert ("Warfarin (on hold)", "PO", 1, "none", "the name says that it was not given") in review
    assert dataset.drugs["count"].sum() == len(ORDERS)
    assert dataset.ledger.left_out[NOT_GIVEN] == 1


@pytest.mark.parametrize("level", ["class", "ingredient"])
def test_the_review_passed_back_changes_only_what_was_corrected(tmp_path, level):
    first, path = read(ORDERS, drug_level=level), tmp_path / "drugs.csv"
    fixes = pl.col("drug").replace_strict({"Unlistedin": "C07AB99", "-Metformin": "none"}, default=None)
    write_csv([first.drugs.with_columns(atc=pl.coalesce(fixes, "atc"))], path)
    again = read(ORDERS, drug_map=path, drug_level=level)
    expected = codes(first) | {9: "C07A" if level == "class" else "C07AB99"}
    del expected[5]
    assert codes(again) == expected
    assert again.ledger.left_out[EXCLUDED] == 3


def test_a_map_heeds_routes_in_any_words(tmp_path):
    text = "drug;route;atc\nMélange;PO;A07A\nMélange;IV;J01X\nMélange;;D06A\nHeparin Flush;;None\n"
    routes = ("by mouth", "IV DRIP", "PO/IV", None)
    orders = [*(("mélange", route) for route in routes), ("Heparin flush", "IV")]
    events = tmp_path / "events.csv"
    rows = "".join(
        f"{n},2024-01-01,medication,DRUG,{name},{route or ''}\n" for n, (name, route) in enumerate(orders)
    )
    write(tmp_path, events.name, "patient_id,time,kind,system,code,route\n" + rows, "cp1252")
    options = ReadOptions(drug_map=write(tmp_path, "map.csv", text, "cp1252"), encoding="cp1252")
    assert codes(read_events(events, options)) == {0: "A07A", 1: "J01X", 2: "D06A", 3: "D06A"}


def test_a_product_code_does_not_undo_a_hold(tmp_path):
    drugs = read_drug_map(write(tmp_path, "map.csv", "ndc,atc\n00056017270,B01AA03\n00056017271,None\n"))
    assert choose_drug(Order(("Warfarin (on hold)",), ndc="00056017270"), drugs).reason == NOT_GIVEN
    assert choose_drug(Order(("Warfarin",), ndc="00056017271"), drugs).codes == ("B01A",)


def test_an_ndc_without_a_name_is_named_by_the_fda():
    choice = choose_drug(Order(ndc="00056017270"), None, "ingredient")
    assert (choice.codes, choice.key) == (("B01AA03",), "ndc")
    assert choice.rule.startswith("the FDA calls it")
    assert choose_drug(Order(("Study drug",), ndc="00056017270"), None).codes == ()


def test_a_format_1_map_means_the_same():
    saved = pl.DataFrame({"kind": "name", "key": "vancomycin", "atc": ["A07A", "J01X"]})
    order, drugs = Order(("Vancomycin",), "PO"), DrugMap.from_frame(saved)
    assert choose_drug(order, drugs).codes == ("A07A", "J01X")
    assert choose_drug(order, drugs, "ingredient").codes == ("A07AA09", "J01XA01")


def test_ingredients_survive_reading_again():
    first = codes(read(ORDERS, drug_level="ingredient"))
    assert [first[n] for n in (0, 1, 5, 6)] == ["A07AA09", "J01XA01", "A10BA02", "N02A_MORPHINE+NALTREXONE"]
    again = read([(code, None) for code in (*first.values(), "B01A")], "ATC", drug_level="ingredient")
    assert list(codes(again).values()) == [*first.values(), "B01A"]
    assert "known only by their group" in " ".join(again.ledger.notes)


def atom(rxcui, source, kind, name, code=None):
    return f"{rxcui}|ENG||||||9{rxcui}||||{source}|{kind}|{code or rxcui}|{name}||N|4096|\n"


@pytest.fixture
def rrf(tmp_path):
    (folder := tmp_path / "rrf").mkdir()
    atoms = (
        atom(1, "MTHSPL", "DP", '"Our" tablets'),
        atom(1, "RXNORM", "SY", "Cipro eye thing"),
        atom(1, "RXNORM", "SCD", "ciprofloxacin 3 MG/ML Ophthalmic Solution"),
        atom(2, "RXNORM", "IN", "vancomycin"),
        atom(2, "ATC", "IN", "vancomycin", "A07AA09"),
        atom(2, "ATC", "IN", "vancomycin", "J01XA01"),
        atom(3, "RXNORM", "IN", "newolol"),
        atom(3, "ATC", "IN", "newolol", "C07AB99"),
        atom(4, "RXNORM", "SBD", "24 HR newolol 5 MG Extended Release Oral Tablet [Newbrand]"),
        atom(5, "RXNORM", "SCD", "newolol 5 MG/ML Ophthalmic Solution"),
        atom(6, "RXNORM", "SCD", "newolol 5 MG / unlistedin 2 MG Oral Tablet"),
    )
    write(folder, "RXNCONSO.RRF", "".join(atoms))
    write(
        folder,
        "RXNSAT.RRF",
        "1|||91|AUI|1|||NDC|RXNORM|99999000101|N|4096|\n2|||92|AUI|2|||DCSA|VANDF|3|N||\n",
    )
    write(
        folder,
        "RXNATOMARCHIVE.RRF",
        "97|A1|Warfarin 5 MG Oral Tablet|x|x|x|7||ENG|||RXNORM_04|7|RXNORM|SCD|8|\n",
    )
    return folder


@pytest.mark.parametrize("given", ["RXNCONSO.RRF", "RXNSAT.RRF", ".", ".."])
def test_rxnorm_files_as_released(rrf, given):
    drugs = DrugMap.from_frame(read_drug_map(rrf / given).to_frame())
    found = [
        choose_drug(Order(route="PO" if n == 2 else None, rxnorm=str(n)), drugs).codes for n in range(1, 8)
    ]
    assert found == [("S01A",), ("A07A",), ("C07A",), ("C07A",), (), (), ("B01A",)]
    assert choose_drug(Order(ndc="99999-0001-01"), drugs, "ingredient").codes == ("S01AE03",)
    assert len(map_files(rrf / given)) == 3


def test_rxnorm_in_its_zip(rrf):
    with ZipFile(path := rrf.parent / "RxNorm_full.zip", "w") as release:
        for file in rrf.iterdir():
            release.write(file, f"rrf/{file.name}")
        release.writestr("prescribe/rrf/RXNCONSO.RRF", atom(2, "RXNORM", "IN", "vancomycin"))
    assert read_drug_map(path).to_frame().equals(read_drug_map(rrf).to_frame())


def test_damaged_rxnorm_files_are_named(rrf):
    write(rrf, "RXNSAT.RRF", "1,NDC,99999000101\n")
    with pytest.raises(MedarborError, match=r"RXNSAT\.RRF has a line with fewer than 13"):
        read_drug_map(rrf)
    (rrf / "RXNCONSO.RRF").unlink()
    with pytest.raises(MedarborError, match=r"Put RXNCONSO\.RRF beside it"):
        read_drug_map(rrf)


@pytest.mark.parametrize(
    ("table", "dictionary"),
    [("ndc2atc_level4.csv", "ndc2rxnorm_mapping.txt"), ("RXCUI2atc4.csv", "ndc2RXCUI.txt")],
)
def test_the_tables_of_gamenet_and_safedrug(tmp_path, table, dictionary):
    write(tmp_path, dictionary, "{'99999000201': u'7', '99999000301': u'', 'idx': 0}")
    with pytest.raises(MedarborError, match="names no class"):
        read_drug_map(tmp_path / dictionary)
    write(tmp_path, table, "YEAR,MONTH,NDC,RXCUI,ATC4\n2014,11,99999-001-01,7,A10BJ\n")
    orders = [(ndc, None) for ndc in ("99999000101", "99999000201", "99999000301")]
    for given in (table, dictionary, "."):
        assert codes(read(orders, "NDC", drug_map=tmp_path / given)) == {0: "A10B", 1: "A10B"}


def test_the_faulty_names_and_their_map(shared):
    path = shared / "faults" / "drug-names.csv"
    for name, route, right in pl.read_csv(path).select("code", "route", "right").rows():
        assert choose_drug(Order((name,), route), None).codes == (() if right == "none" else (right,)), name
    drugs = read_drug_map(shared / "faults" / "drug-map-by-route.csv")
    assert [listed_classes(drugs, name="Vancomycin", route=route) for route in ("PO", "IV")] == [
        ("A07A",),
        ("J01X",),
    ]
    assert choose_drug(Order(("Heparin Flush",), "IV"), drugs).reason == EXCLUDED


def test_names_that_a_map_takes_for_one_have_one_row_to_correct(tmp_path):
    rows = {"patient_id": ["a", "b", "c"], "time": "2020-01-01", "kind": "rx", "system": "DRUG"}
    events = pl.DataFrame(rows | {"code": ["Lasix", "LASIX", "LASIX"], "route": ["po", "PO", "PO"]})
    medarbor.inspect(events, drugs=tmp_path / "drugs.csv")
    listed = pl.read_csv(tmp_path / "drugs.csv")
    assert listed.select("drug", "count").rows() == [("LASIX", 3)]
    listed.with_columns(atc=pl.lit("C03A")).write_csv(tmp_path / "drugs.csv")
    assert set(medarbor.read(events, drug_map=tmp_path / "drugs.csv")["code"]) == {"C03A"}
    with pytest.raises(medarbor.MedarborError, match=r"not written as \.xlsx"):
        medarbor.inspect(events, drugs=tmp_path / "drugs.xlsx")
