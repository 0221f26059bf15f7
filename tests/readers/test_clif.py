# ruff: noqa: E501  (a table has a row on each line)
import pytest

import medarbor
from tests.readers.tables import intensive_care, rows, write_tables

TABLES = {
    "clif_patient": "patient_id,sex_category,birth_date,death_dttm\np,Female,1950-02-03,",
    "clif_hospitalization": """patient_id,hospitalization_id,admission_dttm,discharge_dttm,discharge_category
        p,1,2021-03-01 08:00:00+00:00,2021-03-09 10:00:00+00:00,Expired""",
    "clif_adt": """hospitalization_id,in_dttm,out_dttm,location_category
        1,2021-03-01 08:00:00+00:00,2021-03-02 08:00:00+00:00,ward
        1,2021-03-03 08:00:00+00:00,2021-03-04 08:00:00+00:00,icu
        1,2021-03-02 08:00:00+00:00,2021-03-03 08:00:00+00:00,icu""",
    "clif_labs": """hospitalization_id,lab_collect_dttm,lab_result_dttm,lab_name,lab_category,lab_value,lab_value_numeric,reference_unit,lab_specimen_category
        1,2021-03-01 09:00:00+00:00,2021-03-01 11:00:00+00:00,CREAT,creatinine,___,1.4,mg/dL,blood/plasma/serum
        1,2021-03-01 10:00:00+00:00,2021-03-01 12:00:00+00:00,CREAT,creatinine,90,90,mg/dL,urine
        2,2021-03-01 09:00:00+00:00,2021-03-01 11:00:00+00:00,CREAT,creatinine,1,1,mg/dL,""",
    "clif_vitals": "hospitalization_id,recorded_dttm,vital_category,vital_value\n1,2021-03-01 13:00:00+00:00,heart_rate,88",
    "clif_hospital_diagnosis": "hospitalization_id,diagnosis_code,diagnosis_code_format,diagnosis_primary,poa_present\n1,I50.9,ICD10CM,1,1",
    "clif_medication_admin_continuous": """hospitalization_id,admin_dttm,med_category,mar_action_category
        1,2021-03-02 09:00:00+00:00,norepinephrine,start
        1,2021-03-02 10:00:00+00:00,heparin,stop""",
}


def test_the_whole_record(tmp_path):
    write_tables(tmp_path, **TABLES)
    assert intensive_care(tmp_path) == [("03-02 08:00", "03-04 08:00")]
    assert rows(tmp_path, "death", "patient_id", "time") == [("p", "03-09 10:00")]
    assert rows(tmp_path, "diagnosis", "code", "position", "on_admission", "known") == [
        ("I509", 1, True, "03-09 10:00")
    ]
    assert rows(tmp_path, "medication", "code", "known") == [("C01C", "03-02 09:00")]
    assert rows(tmp_path, "observation", "system", "code", "value", "known") == [
        ("PATIENT", "sex=F", None, "02-03 23:59"),
        ("CLIF", "creatinine", 1.4, "03-01 11:00"),
        ("LAB", "CREAT (urine)", 90, "03-01 12:00"),
        ("CLIF", "heart_rate", 88, "03-01 13:00"),
    ]


def test_a_move_between_beds_is_no_arrival_however_dates_are_written(tmp_path):
    """As text, October sorts before September."""
    stays = "patient_id,hospitalization_id,admission_dttm,discharge_dttm\np,1,9/29/2021 8:00,10/9/2021 10:00"
    moves = """hospitalization_id,in_dttm,out_dttm,location_category
        1,9/30/2021 8:00,10/1/2021 9:00,icu
        1,10/1/2021 9:00,10/2/2021 9:00,icu
        1,10/2/2021 09:00:00,10/3/2021 9:00,icu
        1,10/5/2021 9:00,10/6/2021 9:00,icu"""
    write_tables(tmp_path, clif_hospitalization=stays, clif_adt=moves)
    assert intensive_care(tmp_path) == [("09-30 08:00", "10-03 09:00"), ("10-05 09:00", "10-06 09:00")]


def test_the_hospitalizations_are_needed(tmp_path):
    write_tables(tmp_path, clif_labs=TABLES["clif_labs"])
    with pytest.raises(medarbor.MedarborError, match="clif_hospitalization, which has the stays"):
        medarbor.read(tmp_path, format="clif")
