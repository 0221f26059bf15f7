import json
from datetime import datetime

import polars as pl

import medarbor
from medarbor.readers import read_events
from tests.readers.tables import read_whole, record_of, rows_of


def test_marks_make_visits_and_metadata_is_honoured(tmp_path):
    events = [
        (1, None, "GENDER//F"),
        (1, 1, "HOSPITAL_ADMISSION"),
        (1, 2, "LAB//1"),
        (1, 2, "RxNorm/1"),
        (1, 2, "MEDICATION//Warfarin//Administered"),
        (1, 2, "MEDICATION//Omeprazole//Not Given"),
        (1, 2, "MEDICATION//STOP//Omeprazole"),
        (1, 2, "MEDICATION//Zzyzxol"),
        (1, 3, "ICD10CM/I50.9"),
        (1, 3, "HOSPITAL_DISCHARGE"),
        (1, 9, "DIAGNOSIS//weak heart"),
        (2, 1, "PROCEDURE//ICD//10//0BJ08ZZ"),
        (3, 1, "ICD10CM/I10"),
    ]
    codes = [
        ("RxNorm/1", "furosemide 20 MG Oral Tablet", None),
        ("MEDICATION//Zzyzxol", None, ["ATC/C07AB02"]),
        ("ICD10CM/I50.9", "Heart failure", ["ICD10CM/I50.9"]),
        ("DIAGNOSIS//weak heart", "Weak heart", ["GROUP//heart", "ICD10CM/I50"]),
        ("GROUP//heart", None, ["GROUP//all"]),
    ]
    for name, rows, columns in (
        (
            "data/a/0",
            [(s, day and datetime(2020, 1, day, 8), c) for s, day, c in events],
            "subject_id time code",
        ),
        ("metadata/codes", codes, "code description parent_codes"),
        ("metadata/subject_splits", [(1, "tuning"), (2, "held_out")], "subject_id split"),
    ):
        pl.DataFrame(rows, columns.split(), orient="row").write_parquet(
            tmp_path / f"{name}.parquet", mkdir=True
        )
    dataset = read_events(tmp_path)
    stay = "admission-2020-01-01T08:00:00"
    assert rows_of(dataset, "visit_id", "system", "code", "split") == [
        (stay, "ICD10CM", "I509", "validation"),
        *((stay, "ATC", code, "validation") for code in ("B01A", "C03C", "C07A")),
        ("day-2020-01-09", "MEDS", "DIAGNOSIS//weak heart", "validation"),
        ("day-2020-01-01", "ICD10PCS", "0BJ08ZZ", "test"),
    ]
    assert dataset.ledger.read == len(events)
    ontology = dataset.ontology
    above = ("ICD10CM:I50", "MEDS:GROUP//heart", "MEDS:GROUP//all")
    assert ontology.ancestors("MEDS:DIAGNOSIS//weak heart") == above
    assert (ontology.parents("ICD10CM:I509"), ontology.name("ICD10CM:I509")) == ((), "Heart failure")


def test_a_discharge_and_an_admission_may_share_their_time(tmp_path):
    days = {"ADMISSION": [1, 5, 8, 20], "DISCHARGE": [5, 8, 10, 20], "ICD10CM/I10": [2, 6, 9, 15, 20]}
    rows = [(1, datetime(2020, 1, day), code) for code, each in days.items() for day in each]
    pl.DataFrame(rows, ["subject_id", "time", "code"], orient="row").write_parquet(tmp_path / "0.parquet")
    assert read_events(tmp_path).public()["time"].dt.day().to_list() == [1, 5, 8, 15, 20]


def write_shard(folder, columns, *rows):
    """One subject's events, each starting with its day and hour in January 2020."""
    rows = [(1, time and datetime(2020, 1, *time), *rest) for time, *rest in rows]
    shard = pl.DataFrame(rows, ["subject_id", "time", *columns.split()], orient="row")
    shard.write_parquet(folder / "0.parquet")
    return folder


def test_the_whole_record(tmp_path):
    write_shard(
        tmp_path,
        "code hadm_id numeric_value text_value",
        (None, "GENDER//F", None, None, None),
        (None, "EYES//BROWN", None, None, None),
        ((1, 0), "MEDS_BIRTH", None, None, None),
        ((2, 7), "MEDICATION//Warfarin", None, None, None),
        ((2, 8), "HOSPITAL_ADMISSION", 10, None, None),
        ((2, 8), "ICD10CM/I50.9", 10, None, None),
        ((2, 8), "DRG//291", 10, None, None),
        ((2, 9), "LOINC/2160-0", 10, 1.5, "1.5"),
        ((3, 0), "LAB//nitrite", 10, None, "Positive"),
        ((5, 10), "HOSPITAL_DISCHARGE", 10, None, None),
        ((7, 9), "LAB//nitrite", 11, None, None),
        ((8, 9), "VISIT//emergency", 12, None, None),
        ((9, 0), "MEDS_DEATH", None, None, None),
    )
    dataset = read_whole(tmp_path)
    assert record_of(dataset, "visit", "visit_id", "code", "end") == [
        ("day-2020-01-02", "outpatient", None),
        ("10", "inpatient", "2020-01-05 10:00"),
        ("12", "emergency", None),
    ]
    assert record_of(dataset, "diagnosis", "known") == [("2020-01-05 10:00",)]
    assert record_of(dataset, "death", "known") == [("2020-01-09 23:59",)]
    assert set(record_of(dataset, "observation", "system", "code", "value", "known")) >= {
        ("PATIENT", "sex=F", None, "2020-01-01 23:59"),
        ("PATIENT", "EYES//BROWN", None, "2020-01-01 23:59"),
        ("MEDS", "DRG//291", None, "2020-01-05 10:00"),
        ("LOINC", "2160-0", 1.5, "2020-01-02 09:00"),
        ("MEDS", "LAB//nitrite=positive", None, "2020-01-03 23:59"),
    }


def test_suffixes_are_no_part_of_a_code(tmp_path):
    codes = ["ICD10CM//I50.9//start", "ICD10CM//I10//end", "ICD10CM/E11.9//primary", "ATC//B01AA03//start"]
    dataset = read_events(write_shard(tmp_path, "code", *(((1, 8), code) for code in codes)))
    assert rows_of(dataset, "code") == [("E119",), ("I509",), ("B01AA03",)]
    assert dataset.ledger.left_out == {"the end of a diagnosis, which counts at its start": 1}


def test_the_codes_of_meds_etl(tmp_path):
    write_shard(
        tmp_path,
        "code visit_id table end",
        ((1, 0), "ICD9Proc/39.61", 10, "hosp/procedures_icd", None),
        ((1, 8), "MIMIC_IV_Admission/URGENT", 10, "hosp/admissions", datetime(2020, 1, 5, 10)),
        ((1, 9), "MIMIC_IV_Drug/Insulin", 10, "hosp/prescriptions", None),
        ((1, 9), "RxNorm/855332", 10, "drug_exposure", None),
        ((8, 9), "CMS Place of Service/23", 11, "visit", None),
    )
    dataset = read_whole(tmp_path)
    assert record_of(dataset, "visit", "time", "code") == [
        ("2020-01-01 08:00", "inpatient"),
        ("2020-01-08 09:00", "emergency"),
    ]
    assert record_of(dataset, "medication", "code", "concept") == [("A10A", None), (None, "RXNORM:855332")]
    assert any("--drug-map" in note for note in dataset.ledger.notes)


def test_mimics_results_at_midnight_are_known_then(tmp_path):
    rows = [(1, datetime(2150, 1, 1, 20), "HOSPITAL_ADMISSION", None)]
    rows += [(1, datetime(2150, 1, 2), code, 1.5) for code in ("LAB//50912//mg/dL", "Weight (Lbs)")]
    table = pl.DataFrame(rows, ["subject_id", "time", "code", "numeric_value"], orient="row")
    table.write_parquet(tmp_path / "data" / "0.parquet", mkdir=True)
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "dataset.json").write_text(json.dumps({"dataset_name": "MIMIC-IV"}))
    hours = dict(medarbor.read(tmp_path, record="whole").select("code", pl.col("known").dt.hour()).rows())
    assert (hours["50912"], hours["Weight (Lbs)"]) == (0, 23)
