from medarbor.readers import read_events
from tests.readers.tables import read_whole, record_of, write_tables

FOURTH = {
    "admissions": """subject_id,hadm_id,admittime,dischtime,deathtime,hospital_expire_flag
        1,10,2150-01-01 08:00:00,2150-01-05 10:00:00,,0
        1,11,2150-03-01 08:00:00,2150-03-05 00:00:00,2150-03-05 21:00:00,1
        2,20,2160-01-01 08:00:00,2160-01-02 10:00:00,,0
        3,30,2170-01-01 08:00:00,2170-01-02 10:00:00,,1""",
    "patients": """subject_id,gender,anchor_age,anchor_year,dod
        1,F,60,2150,2150-03-05
        2,M,91,2159,2160-06-01
        3,M,50,2170,""",
    "diagnoses_icd": "subject_id,hadm_id,seq_num,icd_code,icd_version\n1,10,1,I509,10",
    "prescriptions": "subject_id,hadm_id,starttime,drug\n1,10,2150-01-02 09:00:00,Warfarin",
    "labevents": """subject_id,hadm_id,itemid,charttime,storetime,value,valuenum,valueuom,comments
        1,10,50912,2150-01-01 09:00:00,2150-01-01 11:00:00,___,1.4,mg/dL,
        1,,51003,2150-01-01 10:00:00,,,,ng/mL,<0.01.  Above 0.10 suggests an infarction.
        1,10,51464,2150-01-01 11:00:00,,NEG,,,""",
    "d_labitems": "itemid,label,fluid\n50912,Creatinine,Blood\n51464,Bilirubin,Urine",
    "chartevents": """subject_id,hadm_id,itemid,charttime,storetime,value,valuenum,valueuom
        1,10,220045,2150-01-01 12:00:00,2150-01-01 11:55:00,88,88,bpm
        1,10,224093,2150-01-01 12:00:00,2150-01-01 12:05:00,Supine,,""",
    "omr": "subject_id,chartdate,result_name,result_value\n1,2150-02-01,Blood Pressure,120/80",
}


def test_mimic_iv_gives_each_life_and_its_follow_up(tmp_path):
    dataset = read_whole(write_tables(tmp_path, **FOURTH))
    assert dataset.calendar == "shifted"
    assert record_of(dataset, "birth", "time")[:2] == [("2090-01-01 00:00",), ("2068-01-01 00:00",)]
    assert record_of(dataset, "death", "known") == [
        ("2150-03-05 21:00",),
        ("2160-06-01 23:59",),
        ("2170-01-02 10:00",),
    ]
    assert record_of(dataset, "enrolment", "time", "end")[0] == ("2150-01-01 08:00", "2151-01-05 10:00")
    assert record_of(dataset, "visit", "code", "end")[0] == ("inpatient", "2150-01-05 10:00")
    assert record_of(dataset, "diagnosis", "known") == [("2150-01-05 10:00",)]
    assert record_of(dataset, "medication", "known") == [("2150-01-02 09:00",)]


def test_results_are_known_when_they_were_stored(tmp_path):
    dataset = read_whole(write_tables(tmp_path, **FOURTH))
    assert record_of(dataset, "observation", "code", "value", "known")[:7] == [
        ("sex=F", None, "2090-01-01 23:59"),
        ("50912", 1.4, "2150-01-01 11:00"),
        ("51003", 0.01, "2150-01-01 10:00"),
        ("51464=negative", None, "2150-01-01 11:00"),
        ("220045", 88, "2150-01-01 12:00"),
        ("Blood Pressure diastolic", 80, "2150-02-01 23:59"),
        ("Blood Pressure systolic", 120, "2150-02-01 23:59"),
    ]
    assert dataset.ledger.left_out == {"a charted item that is no known test": 1}
    assert dataset.ledger.read_by_kind["observation"] == 8  # three sexes, four results and one blood pressure
    assert dataset.ontology.name("MIMIC:50912") == "Creatinine (blood)"


def test_a_blood_gas_is_venous_where_its_specimen_says_so(tmp_path):
    gases = """subject_id,specimen_id,itemid,charttime,value
        1,1,50820,2150-01-01 09:00:00,7.31
        1,2,50820,2150-01-01 09:00:00,7.42
        1,1,52033,2150-01-01 09:00:00,VEN."""
    dataset = read_whole(write_tables(tmp_path, **FOURTH | {"labevents": gases}))
    assert set(record_of(dataset, "observation", "value", "concept")) >= {
        (7.31, "LOINC:2746-6"),
        (7.42, None),
    }
    assert "known when its specimen was drawn" in dataset.ledger.cannot_say[0]


def test_the_codes_alone_say_what_they_pass_over(tmp_path):
    dataset = read_events(write_tables(tmp_path, **FOURTH))
    assert dataset.public()["code"].to_list() == ["I509", "B01A"]
    assert any("--record whole" in note and "labevents" in note for note in dataset.ledger.notes)


def test_mimic_iii_has_hidden_ages_and_dates_padded_with_midnight(tmp_path):
    write_tables(
        tmp_path,
        ADMISSIONS="SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME\n1,10,2150-06-01 08:00:00,2150-06-05 10:00:00",
        PATIENTS="SUBJECT_ID,GENDER,DOB,DOD\n1,M,1850-06-01 00:00:00,2151-01-01 00:00:00",
        DIAGNOSES_ICD="SUBJECT_ID,HADM_ID,ICD9_CODE\n1,10,4280",
        PRESCRIPTIONS="SUBJECT_ID,HADM_ID,STARTDATE,DRUG\n1,10,2150-06-02 00:00:00,Warfarin",
    )
    dataset = read_whole(tmp_path)
    assert record_of(dataset, "birth", "time") == [("2059-01-01 00:00",)]
    assert record_of(dataset, "medication", "known") == [("2150-06-02 23:59",)]
    assert record_of(dataset, "death", "known") == [("2151-01-01 23:59",)]
    assert record_of(dataset, "enrolment", "end") == [("2150-09-03 10:00",)]
    assert "read as 91" in dataset.ledger.notes[0]
