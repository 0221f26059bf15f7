import polars as pl
import pytest

import medarbor
from tests.study.records import LATER, enrolled, labelled, record, result, stay
from tests.support import table

ROWS = (
    "a,,1955-06-01,birth",
    "a,0,2019-06-01 12:00,diagnosis,ICD10CM,E11.9",
    "a,0,2019-06-01 12:00,medication,ATC,A10B",
    stay("a", "2020-06-01 08:00", "2020-06-05"),
    "b,,1955-06-02,birth",
    "b,0,2020-01-01,diagnosis,ICD9CM,250.00",
    stay("b", "2020-06-01 08:00", "2020-06-01 13:00", "emergency"),
    result("b", "2020-06-01 09:00", "glucose", 3, "mmol/L"),
    "c,,2020-01-01,observation,PATIENT,age,,,70",
    "c,1,2020-06-01 12:00,medication,ATC,A10B",
    "d,1,2020-05-01,diagnosis,ICD10CM,I10",
    "d,,2021-01-01,death",
)
FUTURE = (
    "b,2020-06-01 08:00,2020-06-01 08:00,diagnosis,ICD10CM,I10",
    "c,2,2010-01-01,diagnosis,ICD10CM,E11.9,,2020-06-02",
    result("c", "2020-06-01 09:00", "glucose", 3, "mmol/L", known="2020-06-01 12:01"),
    "d,,2020-06-02,observation,PATIENT,age,,,70",
    stay("d", "2020-06-01", "2020-06-03"),
)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"min_age": 65}, "ac"),
        ({"max_age": 64}, "b"),
        ({"min_age": 65, "max_age": 65}, "a"),
        ({"asked_from": "2020-06-01", "asked_until": "2020-06-01"}, "abcd"),
        ({"min_history": "1y"}, "a"),
        ({"visit_kind": "inpatient,emergency"}, "ab"),
        ({"having": "ICD10CM:E11,ATC:A10"}, "abc"),
        ({"having": ["ICD10CM:E11", "ATC:A10"]}, "a"),
        ({"having": "admission,glucose<3.9 mmol/L"}, "ab"),
        ({"lacking": "ICD10CM:I10"}, "abc"),
    ],
)
def test_a_condition_sees_only_what_is_known_at_the_index_time(conditions, expected):
    for rows in (ROWS, (*ROWS, *FUTURE)):
        assert "".join(labelled(rows, "death", "2020-06-01T12:00", "1d", **conditions)) == expected


def test_history_is_unbroken_enrolment_where_the_data_states_it():
    rows = (
        *(stay(patient, "2020-03-01", "2020-03-05") for patient in ("old", "broken", "whole", "unstated")),
        *(f"{patient},0,1998-05-01,diagnosis,ICD10CM,I10" for patient in ("old", "unstated")),
        enrolled("old", "2019-12-01"),
        enrolled("broken", "2010-01-01", "2020-01-30"),
        enrolled("broken", "2020-02-01"),
        enrolled("whole", "2018-01-01", "2019-12-31"),
        enrolled("whole", "2020-01-01"),
        enrolled("unstated", "2020-06-01"),
        LATER,
    )
    assert set(labelled(rows, "readmission", "discharge", "30d", min_history="1y")) == {"whole", "unstated"}


@pytest.mark.parametrize(
    ("task", "conditions", "asked"),
    [
        ("medication", {"having": "ATC:A10"}, ["a"]),
        ("medication", {"lacking": "ICD9CM:428"}, ["b"]),
        ("diagnosis", {"having": "ICD9CM:486"}, ["a"]),
    ],
)
def test_a_visits_own_answer_does_not_decide_whether_it_is_asked(task, conditions, asked):
    visits = ["4019 | | C09A", "4280 | | A10B", "486 | | J01D"]
    predictor = medarbor.train(
        table(**{f"p{i}": visits for i in range(10)}), task, "frequency", progress=False
    )
    answers = predictor.predict(table(a=visits, b=visits[:2]), top=1, **conditions)
    assert answers["patient_id"].to_list() == asked


def test_ages_need_the_whole_record():
    codes = record(*ROWS).filter(pl.col("kind") == "diagnosis")
    with pytest.raises(medarbor.MedarborError, match="needs more than the codes"):
        medarbor.train(codes, "diagnosis", "frequency", min_age=18)
