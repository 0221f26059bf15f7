import pandas as pd
import polars as pl
import pytest

from medarbor import MedarborError
from medarbor.report.attributes import Attributes
from tests.io.test_files import book


def groups(source, patients):
    attributes = Attributes.read(source)
    attributes.require_some_of(patients)
    return {g.title: [g.names[i] for i in g.groups] for g in attributes.groupings(patients)}


def test_a_table_as_a_spreadsheet_saves_it(tmp_path, caplog):
    path = tmp_path / "people.csv"
    path.write_text(
        "\ufeffOur cohort;;\n\nSubject ID;Sex;Empty\n007;F;\n8; f ;\n8; f ;\n9;NA;\n", encoding="utf-8"
    )
    assert groups(path, ["8", "007", "9", "10"]) == {"sex": ["f", "f", "not given", "not given"]}
    assert "1 scored patients are not in" in caplog.text


def test_numbers_are_banded_unless_they_are_few_or_name_something():
    ages = ["17", "18", "39.5", "40", "64,9", "65", ">89", "90+", "old", None, *map(str, range(20, 50))]
    table = pl.DataFrame(
        {"patient_id": range(40), "Age (years)": ages, "bmi": [20 + i / 3 for i in range(40)]}
    )
    table = table.with_columns(site_id="patient_id", stage=pl.col("patient_id") % 3)
    found = groups(table, [str(i) for i in range(40)])
    bands = [
        "under 18",
        *["18 to under 40"] * 2,
        *["40 to under 65"] * 2,
        "65 to under 80",
        *["80 and over"] * 2,
    ]
    assert found["Age (years)"][:10] == [*bands, "not a number", "not given"]
    assert list(dict.fromkeys(found["bmi"])) == [
        "under 23",
        "23 to under 26",
        "26 to under 30",
        "30 and over",
    ]
    assert (found["site_id"][-1], found["stage"][:3]) == ("39", ["0", "1", "2"])


def bands(name, odd, usual):
    values = [*odd, *map(str, usual)]
    table = pl.DataFrame({"patient_id": range(len(values)), name: values})
    return groups(table, [str(i) for i in range(len(values))])[name][: len(odd)]


@pytest.mark.parametrize(
    ("age", "band"),
    [
        ("<18", "under 18"),
        ("< 1", "under 18"),
        ("\u226417", "under 18"),
        ("<=18", "in no one band"),
        (">65", "in no one band"),
        ("\u226580", "80 and over"),
        ("40-64", "40 to under 65"),
        ("300", "80 and over"),
        ("None", "not given"),
        ("Unknown", "not given"),
        ("-1", "not given"),
        ("999", "not given"),
    ],
)
def test_an_age_lands_in_the_band_that_it_means(age, band):
    assert bands("age", [age], range(20, 50)) == [band]


def test_grouped_digits_decimal_commas_and_codes_for_missing(caplog):
    low, high = "under 200", "800 and over"
    usual = range(0, 1000, 10)
    assert bands("cost", ["1,200", "1 200", "1,200.50", "1.200", "-1"], usual) == [high] * 3 + [
        low,
        "not given",
    ]
    assert "1 values of cost are -1 or the like" in caplog.text
    assert bands("cost", ["1,200", "0,5", "1.200", "1.200,50", "999"], usual)[:4] == [low, low, high, high]
    assert bands("balance", ["-1", "-250"], usual) == ["under 200"] * 2


@pytest.mark.parametrize(
    ("name", "values", "first"),
    [
        ("hospitalid", range(100, 140), ["100", "101"]),
        ("ZipCode", range(10001, 10041), ["10001", "10002"]),
        ("area", [f"{i:05}" for i in range(40)], ["00000", "00001"]),
        ("postal", range(2000, 2040), ["2000", "2001"]),
        ("County FIPS", range(1001, 1041), ["1001", "1002"]),
        ("admitting_hospital_no", range(40), ["0", "1"]),
        ("hospital_charges", range(10_000, 50_000, 1000), ["under 20000", "20000 to under 30000"]),
        ("zip_income", range(100, 140), ["under 110", "110 to under 120"]),
        ("days_in_icu", range(40), ["under 10", "10 to under 20"]),
        ("age_hours", range(40), ["under 10", "10 to under 20"]),
        ("gestational_age", range(24, 43), ["under 28", "28 to under 33"]),
        ("age", range(17), ["under 4", "4 to under 8"]),
        ("age", range(150), ["under 40", "40 to under 70"]),
        ("fluid", range(100, 140), ["under 110", "110 to under 120"]),
        ("hospital_days", range(40), ["under 10", "10 to under 20"]),
        ("year", range(1990, 2030), ["under 2000", "2000 to under 2010"]),
        ("age_months", range(0, 200, 5), ["under 50", "50 to under 100"]),
        ("age", range(200, 1000, 20), ["under 400", "400 to under 600"]),
        ("age", ["6 months", "30 years", *range(40, 60)], ["under 18", "18 to under 40"]),
        ("falls", [0] * 90 + [*range(1, 15)], ["0", "over 0, under 5"]),
        ("dose", [0] * 30 + [i / 20 for i in range(1, 20)], ["0", "over 0, under 0.3"]),
    ],
)
def test_a_column_is_grouped_by_what_it_holds(name, values, first):
    found = bands(name, list(map(str, values)), [])
    assert list(dict.fromkeys(found))[:2] == first
    assert "not given" not in found


def test_none_is_an_answer_among_words_and_groups_are_in_natural_order():
    assert bands("insurance", ["None", "NA"], ["Private"] * 5) == ["None", "not given"]
    table = pl.DataFrame({"patient_id": range(3), "ward": ["W10", "W2", "W1"]})
    assert Attributes.read(table).groupings(["0", "1", "2"])[0].names[:3] == ["W1", "W2", "W10"]


def test_a_workbook_and_another_encoding(tmp_path):
    (tmp_path / "people.csv").write_bytes("patient_id,site\n1,K\xf6ln\n".encode("cp1252"))
    assert Attributes.read(tmp_path / "people.csv", "cp1252").table.rows() == [("1", "K\xf6ln")]
    (tmp_path / "people.xlsx").write_bytes(
        book({"notes": [["text"], ["x"]], "people": [["patient_id", "age"], [7, 71]]})
    )
    assert groups(tmp_path / "people.xlsx", ["7"]) == {"age": ["65 to under 80"]}


def test_a_pandas_frame_with_gaps():
    frame = pd.DataFrame({"patient_id": [1, 2, 3], "sex": ["F", float("nan"), "M"]})
    assert groups(frame, ["1", "2", "3"]) == {"sex": ["F", "not given", "M"]}


def test_frames_are_read_as_the_events_are():
    frame = pd.DataFrame(
        {
            "patient_id": [1, 2, None],  # a gap makes these floats
            "stage": pd.array([3, None, 1], "Int64"),
            "born": pd.to_datetime(["1950-01-31", None, None]),
        }
    )
    expected = {"stage": ["3", "not given"], "born": ["1950-01-31", "not given"]}
    assert groups(frame, ["1", "2"]) == groups(frame.set_index("patient_id"), ["1", "2"]) == expected
    assert groups(pl.LazyFrame({"patient_id": [1], "sex": [" F"]}), ["1"]) == {"sex": ["F"]}
    for wrong, message in (
        ({"patient_id": [1]}, "Cannot read a dict"),
        (frame[:0], "one or more such as sex"),
    ):
        with pytest.raises(MedarborError, match=message):
            Attributes.read(wrong)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a column patient_id"),
        ("mrn,sex\n1,F\n", "must be a column patient_id"),
        ("patient_id\n01\n", "one or more such as sex"),
        ("patient_id,sex\n01,F\n01,M\n", "1 patients have several rows that differ"),
        ("patient_id,sex\n1,F\n", "None of the data's 1 patients .* leading zeros"),
        ("patient_id" + "".join(f",c{i}" for i in range(31)) + "\n01" + ",x" * 31, "over 30 attributes"),
    ],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "people.csv").write_text(text)
    with pytest.raises(MedarborError, match=message):
        groups(tmp_path / "people.csv", ["01"])
