"""The service for runs that read the whole record."""

import json
import logging
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient

import medarbor
from medarbor.serve import messages
from medarbor.serve.app import create_app
from tests.serve.support import PATIENT, WHOLE, client_of, predictor, refusal, whole_record
from tests.serve.test_hooks import HISTORY, SUBJECT, bundle, call, cards_of
from tests.support import model_of, table, train_tiny

RECORD = whole_record()
DEAD = RECORD.filter(kind="death")["patient_id"].to_list()
LIVING = RECORD.filter(~pl.col("patient_id").is_in(DEAD))["patient_id"].unique().sort().to_list()
LACTATE = {"system": "LOCAL", "code": "lactate", "unit": "mmol/L"}
STAY = {
    "time": "2024-06-03T10:00",
    "end": "2024-06-07T12:00",
    "type": "inpatient",
    "codes": [{"system": "ICD9CM", "code": "428.0"}, {"system": "DRUG", "code": "furosemide"}],
    "observations": [
        LACTATE | {"time": "2024-06-03T12:00", "value": 6.5},
        LACTATE | {"time": "2024-06-03T13:00", "value": "<0.5", "known": "2024-06-05"},
    ],
}
ADMITTED = {"age": 81, "sex": "female", "visits": [STAY]}
TABLE = """patient_id,visit_id,time,kind,system,code,value,unit,end,known
p,a,2024-06-03T10:00,visit,,inpatient,,,2024-06-07T12:00,
p,a,2024-06-03T10:00,diagnosis,ICD9CM,428.0,,,,
p,a,2024-06-03T10:00,medication,DRUG,furosemide,,,,
p,a,2024-06-03T12:00,observation,LOCAL,lactate,6.5,mmol/L,,
p,a,2024-06-03T13:00,observation,LOCAL,lactate,<0.5,mmol/L,,2024-06-05
p,,2024-06-03T10:00,observation,PATIENT,age,81,,,
p,,,observation,PATIENT,sex=F,,,,
"""


@pytest.fixture(scope="module")
def client():
    return client_of(*WHOLE, "medication")


def ask(client, name, patient, route="/predict", **options):
    response = client.post(route, json=patient | options | {"predictor": name})
    assert response.status_code == 200, response.text
    (messages.Predictions if route == "/predict" else messages.Explanations).model_validate(response.json())
    return response.json()


def assert_as_predict(answer, frame):
    frame = frame.filter(pl.col("time") == pl.col("time").max())
    assert [row["score"] for row in answer["predictions"]] == pytest.approx(
        frame["score"].to_list(), abs=1e-5
    )
    if "code" in frame:
        assert [row["code"] for row in answer["predictions"]] == frame["code"].to_list()


@pytest.mark.parametrize(
    ("name", "at"),
    [
        ("outcome", "admission+24h"),
        ("outcome", None),
        ("onset", "2024-06-05"),
        ("whole", None),
    ],
)
def test_a_request_gets_the_score_of_the_same_event_table(client, name, at, tmp_path):
    (path := tmp_path / "events.csv").write_text(TABLE)
    assert_as_predict(ask(client, name, ADMITTED, at=at), predictor(name).predict(path, at=at))


@pytest.mark.parametrize("name", ["outcome", "onset", "whole"])
@pytest.mark.parametrize("spelling", ["as it is", "bare dates", "offsets", "known later"])
def test_a_loaded_record_sent_back_gets_the_score_of_predict(client, name, spelling, tmp_path):
    events, times = RECORD.filter(pl.col("patient_id").is_in(LIVING[:2])), pl.col("time", "end")
    events = {
        "as it is": events,
        "bare dates": events.with_columns(times.dt.date()),
        "offsets": events.with_columns(times.dt.strftime("%FT%T-05:00")),
        "known later": events.with_columns(
            known=pl.when(pl.col("kind").is_in(["medication", "observation"])).then(
                pl.col("time") + timedelta(hours=20)
            )
        ),
    }[spelling]
    events.write_csv(path := tmp_path / "events.csv")
    read = client.post(f"/read?predictor={name}&patient=1", content=path.read_bytes()).json()
    patient, _ = read.pop("patients")[1], read.pop("notes")
    at = "admission+24h" if name == "outcome" else None
    assert_as_predict(
        ask(client, name, read, at=at), predictor(name).predict(path, at=at).filter(patient_id=patient)
    )


def test_a_risk_comes_with_its_name_base_rate_and_moment(client):
    answer = ask(client, "outcome", ADMITTED, at="admission+24h")
    [row], schema = answer["predictions"], model_of(predictor("outcome")).schema
    assert row["name"] == "Death in the same stay"
    assert row["base_rate"] == pytest.approx(schema.labels.counts[0] / schema.answer_count, abs=0.005)
    assert answer["time"] == "2024-06-04T10:00:00"
    bound, lacking = answer["notes"]
    assert "<0.01" in bound and "relies heavily" in lacking and "Lactate" not in lacking
    assert ask(client, "outcome", ADMITTED) == answer
    assert "24 hours after each admission" in " ".join(ask(client, "outcome", ADMITTED, at="end")["notes"])


@pytest.mark.parametrize("name", ["outcome", "whole"])
def test_a_reason_shows_a_lab_with_its_value_and_time(client, name):
    early = STAY | {"observations": [LACTATE | {"time": "2024-06-03T10:00", "value": 6.5}]}
    at = {"at": "admission+24h"} if name == "outcome" else {}
    best = ask(client, name, ADMITTED | {"visits": [early]}, "/explain", top=1, reasons=20, **at)[
        "predictions"
    ][0]
    [reason] = [one for one in best["reasons"] if one["code"] == "lactate"]
    assert (reason["value"], reason["unit"], reason["time"]) == (6.5, "mmol/L", "2024-06-03T10:00:00")
    without = ask(client, name, ADMITTED | {"visits": [early | {"observations": []}]}, **at or {"top": 999})
    [score] = [row["score"] for row in without["predictions"] if row["code"] == best["code"]]
    assert reason["points"] == pytest.approx(100 * (best["score"] - score), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "uses"),
    [
        ("outcome", {"4280": "later", "C03C": "read", 6.5: "read", 0.5: "later", 9: "ignored", 81: "read"}),
        ("rule", {"4280": "ignored", "C03C": "ignored", 6.5: "ignored", 9: "ignored", 81: "ignored"}),
        ("whole", {"4280": "read", "C03C": "later", 6.5: "later", 81: "read"}),
    ],
)
def test_the_timeline_says_what_became_of_each_entry(client, name, uses):
    other_unit = LACTATE | {"time": "2024-06-03T11:00", "value": 9, "unit": "mg/24h"}
    at = None if name == "whole" else "admission+24h"
    answer = ask(client, name, ADMITTED, observations=[other_unit], at=at, timeline=True)
    found = {row["value"] or row["code"]: row["use"] for row in answer["timeline"]}
    assert {key: found[key] for key in uses} == uses
    assert any("LOCAL:lactate in mg/24h" in note for note in answer["notes"]) == (name != "rule")


def test_a_run_of_codes_says_that_it_leaves_the_rest_out(client):
    answer = ask(client, "medication", ADMITTED)
    assert "which is all that this predictor reads): 4, such as lactate;" in answer["notes"][0]
    first = {"visits": PATIENT["visits"][:1]}
    assert (
        ask(client, "medication", PATIENT, at="2024-02-01")["predictions"]
        == ask(client, "medication", first)["predictions"]
    )


def test_warnings_go_to_the_caller_and_not_to_the_log(client, caplog):
    with caplog.at_level(logging.INFO, "medarbor"):
        answer = ask(client, "outcome", ADMITTED | {"visits": [STAY | {"end": None}]}, at="admission+24h")
    assert "not plain to read" in " ".join(answer["notes"])
    assert caplog.records == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"top": 3}, '"top" does not apply'),
        ({"at": "noon"}, "is no event or test"),
        ({"at": "2020-01-01"}, "before any record"),
        ({"death": "2024-06-07T12:00", "at": "end"}, "dead by then"),
        ({"birth": "1940-01-01"}, "birth or age"),
        ({"age": 300}, "age: Input should be less"),
        ({"visits": [STAY | {"codes": [{"system": " ", "code": "1"}]}]}, "codes[0]: the system is blank"),
        ({"visits": [STAY | {"end": "later"}]}, "visits[0].end: write the time"),
        ({"visits": [], "age": None, "sex": None}, "no usable entry"),
    ],
)
def test_errors_name_json_keys(client, change, said):
    detail = refusal(client.post("/predict", json=ADMITTED | change | {"predictor": "outcome"}), 422)
    assert said in detail
    assert "--" not in detail


def test_an_outcome_has_a_card_from_prefetched_observations(client, tmp_path):
    [service] = [it for it in client.get("/cds-services").json()["services"] if it["id"] == "outcome"]
    prefetch = HISTORY | {"patient": {"resourceType": "Patient", "id": "7", "birthDate": "1940-01-01"}}
    assert "lacks observations" in refusal(call(client, "outcome", prefetch=prefetch), 412)
    result = {"code": {"coding": [{"system": "LOCAL", "code": "lactate"}]}, "status": "final"}
    result |= {
        "effectiveDateTime": "2024-03-01T22:30:00-05:00",
        "valueQuantity": {"value": 6.5, "unit": "mmol/L"},
    }
    prefetch["observations"] = bundle({"resourceType": "Observation"} | SUBJECT | result)
    assert service["prefetch"].keys() == prefetch.keys()
    (path := tmp_path / "patient.json").write_text(json.dumps(bundle(*filter(None, prefetch.values()))))
    [card] = cards_of(call(client, "outcome", prefetch=prefetch))
    score = predictor("outcome").predict(path)["score"].item()
    assert card["summary"] == f"Predicted risk of death in the same stay: {score:.0%}"
    assert "Lactate, 6.5 mmol/L at 2024-03-01 22:30" in card["detail"]
    assert (
        "onset of diagnoses within 1 year" in cards_of(call(client, "onset", prefetch=prefetch))[0]["summary"]
    )
    assert (
        cards_of(call(client, "outcome", prefetch=dict.fromkeys(prefetch) | {"patient": prefetch["patient"]}))
        == []
    )


def test_an_old_runs_rare_text_is_not_listed():
    old = medarbor.load(Path(__file__).parents[1] / "release" / "format-2-outcomes" / "logistic-death")
    described = TestClient(create_app({"old": old}), "http://localhost").get("/predictors/old")
    assert "elm st" not in described.text
    assert {"2160-0", "HR"} <= {test["code"] for test in described.json()["observations"]}
    assert "observation" in described.json()["reads"]


def test_an_age_holds_at_an_earlier_visit_too(client):
    later = {"time": "2025-06-03T16:00", "type": "outpatient"}
    one, other = (
        ask(client, "outcome", patient, at="admission+24h")["predictions"][0]["score"]
        for patient in (ADMITTED, ADMITTED | {"age": 82, "visits": [STAY, later]})
    )
    assert one == pytest.approx(other)


def test_a_risk_is_for_the_runs_own_moment_or_for_any_event(client):
    def asked(patient=ADMITTED, **options):
        return ask(client, "outcome", patient, **options)["time"]

    assert asked() == asked(ADMITTED | {"visits": [STAY | {"end": None}]}) == "2024-06-04T10:00:00"
    assert (asked(at="end"), asked(at="lactate>4")) == ("2024-06-07T12:00:00", "2024-06-03T12:00:00")
    short = {"predictor": "outcome", "visits": [STAY | {"end": "2024-06-03T20:00", "observations": []}]}
    problem = client.post("/predict", json=short).json()
    assert "discharged" in problem["cause"] and problem["detail"].endswith('Give "at": "end".')
    assert client.post("/predict", json=short | {"at": problem["at"]}).status_code == 200


def test_a_patient_who_died_with_no_stay_is_told_why_and_offered_their_last_visit_alive(client):
    visits = [
        {"time": day, "type": "outpatient", "codes": STAY["codes"]} for day in ("2024-01-05", "2024-06-03")
    ]
    patient = {"predictor": "outcome", "death": "2024-06-03", "visits": visits}
    problem = client.post("/predict", json=patient).json()
    assert problem["cause"].endswith(
        "after each admission, but none of the data's visits is a stay in hospital."
    )
    assert problem["at"] == "2024-01-05"
    assert client.post("/predict", json=patient | {"at": problem["at"]}).status_code == 200


def test_a_file_is_read_in_all_the_detail_that_any_predictor_takes():
    drugs = table(a=["4019 | | C09AA03", "4019 | | C09AA05"])
    by_ingredient = train_tiny("repeat", "medication", drugs, drug_level="ingredient")
    app = create_app({"outcome": predictor("outcome"), "drugs": by_ingredient})
    text = TABLE + "p,a,2024-06-03T12:00,medication,ATC,C09AA03,,,,\n"
    record = TestClient(app, base_url="http://127.0.0.1").post("/read", content=text).text
    assert "C09AA03" in record and '"observations"' in record


def test_a_run_names_a_result_in_words_after_its_test(tmp_path):
    coding = {"system": "http://loinc.org", "code": "72166-2", "display": "Tobacco use"}
    result = {"resourceType": "Observation", "code": {"coding": [coding]}, "effectiveDateTime": "2020-01-01"}
    result["valueCodeableConcept"] = {"text": "Never smoker"}
    lines = [json.dumps(result | {"subject": {"reference": f"Patient/p{i}"}}) for i in range(40)]
    (path := tmp_path / "results.ndjson").write_text("\n".join(lines))
    labels = pl.DataFrame(
        {"patient_id": [f"p{i}" for i in range(40)], "time": "2020-01-03", "label": [0, 1] * 20}
    )
    run = medarbor.train(path, "outcome", "logistic", labels=labels, progress=False)
    known = TestClient(create_app({"run": run}), base_url="http://127.0.0.1").get("/predictors/run").json()
    assert [each["name"] for each in known["observations"]] == ["Tobacco use, never smoker"]


def test_what_is_left_out_of_a_file_is_named(client):
    def notes(text):
        return " ".join(client.post("/read", content=text).json()["notes"])

    undated = "p,,,diagnosis,ICD9CM,4019,,,,\np,,,observation,LOCAL,urea,9,,,\n"
    impossible = "p,a,2024-06-03T12:00,observation,LOINC,2160-0,99.123456789,mg/dL,,\n"
    uncoded = "p,a,2024-06-03,diagnosis,ICD9CM,,,,,\nq,,,diagnosis,ICD9CM,4280,,,,\n"
    said = notes(TABLE + uncoded + undated + impossible)
    assert f"such as diagnosis in row {len(TABLE.splitlines()) + 1}." in said
    assert "Patients with no usable row: 1." in said
    assert all(name in said for name in ("4019", "urea", "2160-0 99.1235 mg/dL"))
    unread = [{"resourceType": name, **SUBJECT} for name in ("CarePlan", "Goal", "Goal")]
    coding = {"system": "http://hl7.org/fhir/sid/icd-9-cm", "code": "428.0"}
    condition = {"resourceType": "Condition", **SUBJECT, "recordedDate": "2024-01-05"}
    refuted = condition | {"verificationStatus": {"coding": [{"code": "refuted"}]}}
    resources = [
        condition | {"code": {"coding": [coding]}},
        refuted | {"code": {"coding": [coding | {"display": "Weak heart"}]}},
        {"resourceType": "Observation", **SUBJECT, "code": {"coding": [{"code": "K"}]}},
        {"resourceType": "Claim", "patient": SUBJECT["subject"], "created": "2024-02-01T10:00:00Z"},
    ]
    said = notes(json.dumps(resources + unread))
    assert "3, such as Goal; CarePlan" in said
    assert all(f"1, such as {name}." in said for name in ("Weak heart", "K", "Claim of 2024-02-01")), said


def test_each_span_has_its_risk_and_the_curve_passes_through_them(client, tmp_path):
    (path := tmp_path / "events.csv").write_text(TABLE)
    for within in (None, "90d"):
        answer = ask(client, "spans", ADMITTED, within=within, curve=True)
        assert_as_predict(answer, predictor("spans").predict(path, within=within))
        curve = {point["days"]: point["score"] for point in answer["curve"]}
        assert list(curve.values()) == sorted(curve.values()) and curve[0] == 0
        assert all(curve[row["days"]] == pytest.approx(row["score"]) for row in answer["predictions"])
    [row] = answer["predictions"]
    assert (row["within"], row["name"]) == ("90d", "Readmission within 90 days")
    explained = ask(client, "spans", ADMITTED, "/explain", within="90d")["predictions"]
    assert [(it["within"], it["score"]) for it in explained] == [("90d", pytest.approx(row["score"]))]
    assert "1y" in refusal(
        client.post("/predict", json=ADMITTED | {"predictor": "spans", "within": "2y"}), 422
    )


def test_each_spans_base_rate_is_the_incidence_in_training(client):
    study = WHOLE["spans"][2]
    training = medarbor.split(whole_record(), task="outcome", **study).filter(split="train")
    labels = medarbor.labels(whole_record(), **study).join(training, on="patient_id", how="semi")
    at_risk, free, incidence, expected = len(labels), 1.0, 0.0, {}
    for days, event in (
        labels.sort("duration", "event", descending=[False, True]).select("duration", "event").rows()
    ):
        incidence += free * (event == 1) / at_risk
        free, at_risk = free * (1 - (event > 0) / at_risk), at_risk - 1
        expected |= {"1y": incidence} | ({"30d": incidence} if days <= 30 else {})
    found = {row["within"]: row["base_rate"] for row in ask(client, "spans", ADMITTED)["predictions"]}
    assert found == pytest.approx(expected, abs=0.02)
