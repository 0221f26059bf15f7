# ruff: noqa: E501  (a table has a row on each line)
"""A program's word for a blank never hides the column that stands in for a blank."""

import pytest

import medarbor
from tests.readers.tables import write_tables

SOURCES = {
    "mimic": {
        "admissions": "subject_id,hadm_id,admittime,dischtime,discharge_location\n1,1,2150-01-01 08:00,2150-01-05 10:00,{}",
        "diagnoses_icd": "subject_id,hadm_id,icd_code,icd_version\n1,1,I509,10",
        "labevents": "subject_id,itemid,charttime,value,valuenum,comments\n1,50940,2150-01-01 09:00,{},{},NEGATIVE.",
    },
    "omop": {
        "drug_exposure": """person_id,drug_concept_id,drug_exposure_start_date,drug_source_value
            1,7,2020-01-01,00002143361
            1,7,2020-02-01,{}""",
        "measurement": "person_id,measurement_concept_id,measurement_date,value_as_string,value_source_value\n1,8,2020-01-01,{},Positive",
    },
    "clif": {
        "clif_hospitalization": "patient_id,hospitalization_id,admission_dttm,discharge_dttm,discharge_category\np,1,2021-03-01 08:00,2021-03-09 10:00,{}",
        "clif_labs": "hospitalization_id,lab_collect_dttm,lab_result_dttm,lab_category,lab_value\n1,{},2021-03-02 11:00,sodium,140",
    },
}


@pytest.mark.parametrize("blank", ["NA", "\\N", "NaN"])
@pytest.mark.parametrize("format", SOURCES)
def test_a_word_for_a_blank_reads_as_an_empty_cell(tmp_path, format, blank):
    def read(cell):
        tables = {name: text.replace("{}", cell) for name, text in SOURCES[format].items()}
        return medarbor.read(write_tables(tmp_path, **tables), record="whole").rows()

    assert read(blank) == read("")
