import polars as pl
import pytest

from medarbor.cli.reasons import show_reasons
from medarbor.errors import MedarborError
from tests.tasks.cases import small_record, trained

AT = "admission+24h"


@pytest.fixture(scope="module")
def patient():
    """The first stay of a patient who lives, and stays past 24 hours."""
    events = small_record().filter(patient_id="P00002")
    return events.filter(
        pl.col("time") <= events.filter(kind="visit")["end"].min(), pl.col("kind") != "death"
    )


def test_a_measurement_is_shown_with_its_value_and_time_and_its_points_are_those_of_removing_it(patient):
    predictor = trained("logistic", "outcome")
    reasons = predictor.explain(patient, at=AT, reasons=100)
    score, moment = predictor.predict(patient, at=AT).select("score", "time").row(0)
    assert reasons["score"][0] == pytest.approx(score)
    assert "diagnosis" not in reasons["reason_kind"]
    reason = reasons.filter(reason_system="TEST").row(0, named=True)
    rows = pl.col("code").eq_missing(reason["reason_code"])
    seen = patient.filter(rows, pl.col("known") <= moment).sort("time")
    assert (reason["value"], reason["unit"]) == seen.select("value", "unit").row(-1)
    assert [row["time"] for row in reason["visits"]] == [time.isoformat() for time in seen["time"]]
    without = predictor.predict(patient.filter(~rows), at=AT)["score"].item()
    assert reason["points"] == pytest.approx(100 * (score - without), abs=1e-3)


def test_the_latest_result_is_the_last_one_taken_though_an_earlier_one_is_reported_after_it(patient):
    predictor = trained("logistic", "outcome")
    moment = predictor.predict(patient, at=AT)["time"].item()
    reasons = predictor.explain(patient, at=AT, reasons=100).filter(reason_system="TEST")
    before = reasons.filter(pl.col("records") > 1).row(0, named=True)
    is_own = pl.col("code").eq_missing(before["reason_code"])
    is_first = is_own & (pl.col("time") == patient.filter(is_own)["time"].min())
    late = patient.with_columns(known=pl.when(is_first).then(moment).otherwise("known"))
    after = predictor.explain(late, at=AT, reasons=100).filter(reason_code=before["reason_code"])
    assert after.select("value", "reason_time").row(0) == (before["value"], before["reason_time"])
    assert [row["time"] for row in after["visits"][0]] == [row["time"] for row in before["visits"]]


def test_onset_explains_only_what_the_patient_has_not_had(patient):
    predictor = trained("age_sex", "onset")
    explained = predictor.explain(patient, top=3, reasons=1)
    assert explained["code"].to_list() == predictor.predict(patient, top=3)["code"].to_list()
    assert set(explained["reason_code"]) <= {"age", "sex=F", "sex=M", None}
    with pytest.raises(MedarborError, match="already had"):
        predictor.explain(patient, codes=patient.filter(kind="diagnosis")["code"][0])


def test_a_patient_who_is_not_asked_is_told_so():
    dead = small_record().filter(kind="death")["patient_id"][0]
    with pytest.raises(MedarborError, match="No question is asked of this patient"):
        trained("age_sex", "outcome").explain(small_record(), patient=dead, at="end")


def test_the_text_gives_the_value_and_time(capsys):
    named = {"system": "LOCAL", "code": "lactate", "name": None}
    reason = named | {"kind": "observation", "points": 4.0, "value": 3.5, "unit": "mmol/L", "records": 2}
    about = {"rank": 1, "score": 0.2, "selected": True, "time": "2020-01-02T23:59:59.999999"}
    show_reasons([named | about | {"reasons": [reason | {"time": "2020-01-02T08:30:00"}]}])
    printed = capsys.readouterr().out
    assert "20.0%, asked at 2020-01-02\n" in printed
    assert "+4.0  observation lactate, 3.5 mmol/L at 2020-01-02 08:30, the latest of 2" in printed
