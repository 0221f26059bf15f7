import asyncio
import gzip
import json
import re
import threading
from pathlib import Path

import httpx
import polars as pl
import pytest
from fastapi.testclient import TestClient

from medarbor.cli import serving
from medarbor.errors import MedarborError
from medarbor.models import MODELS
from medarbor.readers import ReadOptions
from medarbor.serve import messages, work
from medarbor.serve.app import create_app, route_names
from medarbor.serve.served import Served
from tests.serve.support import PATIENT, app_of, client_of, predictor, refusal, request_of
from tests.support import code_tasks, small_events, table, train_tiny, trained

EVENTS = small_events()
PATIENTS = EVENTS["patient_id"].unique(maintain_order=True).to_list()


@pytest.fixture(scope="module")
def client():
    return client_of("medication")


def assert_same_rows(rows, frame):
    expected = frame.drop("patient_id", "visit_id", "time").to_dicts()
    assert rows == [row | {"score": pytest.approx(row["score"], abs=1e-5)} for row in expected]


def visit(*codes, time="2024-01-01"):
    return {"time": time, "codes": [{"system": "ICD9CM", "code": code} for code in codes]}


def in_process(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("medication", {}),
        ("medication", {"top": 3, "stopped": True}),
        ("medication", {"recall": 0.5}),
        ("diagnosis", {"new_only": True}),
    ],
)
def test_predictions_are_those_of_predict(task, options):
    client = client_of("medication", "diagnosis")
    frame = predictor(task).predict(EVENTS, **options)
    for patient in PATIENTS[:4]:
        answer = client.post("/predict", json=request_of(EVENTS, patient) | options | {"predictor": task})
        messages.Predictions.model_validate(answer.json())
        assert_same_rows(answer.json()["predictions"], frame.filter(patient_id=patient))


def test_concurrent_requests_keep_their_own_answers():
    async def ask(bodies):
        async with in_process(app_of()) as client:
            return await asyncio.gather(*(client.post("/predict", json=body) for body in bodies))

    bodies = [request_of(EVENTS, patient) for patient in PATIENTS[:8]]
    *answers, last = asyncio.run(ask([*bodies, {"visits": [visit("4019;4280")]}]))
    assert (last.status_code, last.json()["place"]) == (422, ["visits", 0, "codes", 0])
    frame = predictor("medication").predict(EVENTS)
    for patient, answer in zip(PATIENTS, answers, strict=False):
        assert_same_rows(answer.json()["predictions"], frame.filter(patient_id=patient))


def test_a_stuck_explanation_holds_up_nothing_else_and_the_queue_is_bounded(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Served, "explain", lambda *_, **__: {"released": release.wait(60)})
    monkeypatch.setattr(work, "MAX_EXPLANATIONS", 2)

    async def ask():
        async with in_process(app_of()) as client:
            asked = [asyncio.create_task(client.post("/explain", json=PATIENT)) for _ in range(3)]
            (third,), waiting = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
            assert (third.result().status_code, third.result().headers["retry-after"]) == (503, "1")
            assert (await client.post("/predict", json=PATIENT)).status_code == 200
            assert (await client.get("/health")).json() == {"status": "ok"}
            release.set()
            assert [(await task).json() for task in waiting] == [{"released": True}] * 2

    try:
        asyncio.run(ask())
    finally:
        release.set()


def test_a_reason_is_what_removing_its_code_does(client):
    visits = [visit("4019", "53081"), visit("25000", "2724", time="2024-02-01")]
    answer = client.post("/explain", json={"visits": visits, "top": 1, "paths": True}).json()
    messages.Explanations.model_validate(answer)
    [best] = answer["predictions"]
    reason = best["reasons"][0]
    for one in visits:
        one["codes"] = [code for code in one["codes"] if code["code"] != reason["code"]]
    without = client.post("/predict", json={"visits": visits, "top": 1000}).json()["predictions"]
    [score] = [row["score"] for row in without if row["code"] == best["code"]]
    assert reason["points"] == pytest.approx(100 * (best["score"] - score), abs=1e-3)


@pytest.mark.parametrize("model", [name for name in MODELS if "medication" in code_tasks(name)])
def test_every_model_is_served(model):
    own = trained(model, "medication")
    client, body = TestClient(create_app({"run": own}), "http://localhost"), request_of(EVENTS, PATIENTS[1])
    rows = client.post("/predict", json=body).json()["predictions"]
    assert_same_rows(rows, own.predict(EVENTS).filter(patient_id=PATIENTS[1]))
    explained = messages.Explanations.model_validate(
        client.post("/explain", json=body | {"paths": True}).json()
    )
    assert explained.predictions[0].code == rows[0]["code"]


def test_what_is_left_out_or_unseen_is_said(client):
    odd = visit("428.99", "4019")
    odd["codes"] += [
        {"system": "drug", "code": "unobtainium"},
        {"system": "X", "kind": "diagnosis", "code": "1"},
    ]
    answer = client.post("/predict", json={"visits": [odd, visit(time="2025-01-01")]}).json()
    assert answer["latest_visit"] == "2024-01-01T00:00:00"
    assert answer["notes"] == [
        "Entries left out (a drug with no ATC class): 1, such as unobtainium.",
        "Visits with no usable code, or merged with another of the same time: 1.",
        "Unseen diagnosis codes, read as their nearest known ancestor: 1 (ICD9CM:42899).",
        "Unseen diagnosis codes, ignored: 1 (X:1).",
    ]


def coded(**code):
    return {"visits": [{"time": "2024-01-01", "codes": [code]}]}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({}, "visits: Field required"),
        ([], "Send a JSON object"),
        ({"visits": [visit()]}, "No visit has a usable code"),
        ({"visits": [visit("4019", time="01/02/2024")]}, "visits[0].time: write the time"),
        ({"visits": [visit("4019", time="0001-01-01T00:00+05:00")]}, "the year"),
        (coded(system="ICD9CM", code=389), "visits[0].codes[0].code"),
        (coded(system="ICD9CM", code="\ud800"), "visits[0].codes[0].code"),
        (coded(system="ICD9CM", code="4019;4280"), "several codes"),
        (coded(system="ICD10CM", code="I10 E11.9"), "several codes"),
        (coded(system="SNOMED", code="1"), "needs a kind"),
        (coded(system="ATC", code="B01A", kind="diagnosis"), "of kind medication"),
        (PATIENT | {"tpo": 3}, "tpo: Extra inputs"),
        (PATIENT | {"recall": 0.9999}, "validation patients can vouch"),
        ({"visits": [visit("4019")] * 501}, "at most 500"),
        ({"visits": [visit(*["4019"] * 501)]}, "at most 500"),
        ({"visits": [visit(*["4019"] * 500)] * 21}, "limit is 10,000"),
        ({"visits": [visit(*map(str, range(n, n + 300))) for n in (1000, 2000)]}, "codes in one visit"),
    ],
)
def test_bad_requests_get_one_message(client, body, said):
    response = client.post("/predict", content=json.dumps(body), headers={"content-type": "application/json"})
    assert said in refusal(response, 422)


def test_explanations_have_a_lower_limit(client):
    body = {"visits": [visit("4019", time=f"{1901 + year}-01-01") for year in range(101)]}
    assert client.post("/predict", json=body).status_code == 200
    assert "limit is 100" in refusal(client.post("/explain", json=body), 422)


def test_one_of_several_predictors_must_be_named():
    client = client_of("medication", "diagnosis")
    assert "medication, diagnosis" in refusal(client.post("/predict", json=PATIENT), 422)
    refusal(client.post("/predict", json=PATIENT | {"predictor": "other"}), 404)
    assert [one["task"] for one in client.get("/predictors").json()["predictors"]] == [
        "medication",
        "diagnosis",
    ]
    assert route_names(["run", "run", "my run?", "interactions", ".."]) == [
        *("run", "run-2", "my-run", "interactions-2", "run-3")
    ]


def test_openapi_describes_the_routes_and_no_viewer_is_served(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/predict", "/explain", "/read", "/health", "/cds-services/{id}"} <= paths.keys()
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_the_example_is_in_the_vocabulary_and_is_no_training_patient(client):
    own = table(**{f"p{i}": [f"X:a X:b{i % 3}", f"X:c X:b{i % 2}"] for i in range(70)})
    other = TestClient(create_app({"medication": train_tiny("repeat", "diagnosis", own)}), "http://localhost")
    for each in (client, other):
        described = each.get("/predictors/medication").json()
        used = {code["code"] for one in described["example"] for code in one["codes"]}
        assert len(used) > 2
        assert used <= {code["code"] for code in described["codes"]}
        assert described["example"][0]["time"] == "2023-03-14T00:00:00"
        assert each.post("/predict", json={"visits": described["example"]}).json()["notes"] == []


def test_a_loaded_file_gives_the_predictions_of_predict(client):
    events = EVENTS.filter(pl.col("patient_id").is_in(PATIENTS[:3]))
    read = client.post("/read?patient=2", content=events.write_csv(separator=";")).json()
    assert read["patients"] == PATIENTS[:3]
    assert all(code["name"] for one in read["visits"] for code in one["codes"])
    rows = client.post("/predict", json={"visits": read["visits"]}).json()["predictions"]
    assert_same_rows(rows, predictor("medication").predict(events).filter(patient_id=PATIENTS[2]))
    assert client.post("/read", content=json.dumps(read)).json()["visits"] == read["visits"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "no usable code"),
        (b"a,b\n1,2\n", "The file has no column patient_id"),
        (gzip.compress(b"a,b", mtime=0), "packed"),
        (b'{"visits": [', "not valid JSON"),
        (b'[{"time": "2024-01-05", "codes": [{"system": "OWN", "code": "x"}]}]', "needs a kind"),
        (b'{"resourceType": "Bundle"', "The file, line 1"),
        (b"[" * 100, "nested"),
    ],
)
def test_a_bad_file_gets_one_message(client, content, said):
    assert said in refusal(client.post("/read", content=content), 422)


HEADER = "patient_id,visit_id,time,kind,system,code\n"


def test_notes_on_a_file_count_the_patient_shown(client):
    rows = ["a,1,13/01/2024,diagnosis,ICD9CM,4019", "b,2,01/02/2024,diagnosis,ICD9CM,4019"]
    rows += ["b,2,01/02/2024,medication,DRUG,xyzzy", "b,2,01/02/2024,observation,LAB,na"] * 2
    rows += [",3,01/02/2024,diagnosis,ICD9CM,4019"]
    first, second = (
        client.post(f"/read?patient={n}", content=HEADER + "\n".join(rows)).json() for n in (0, 1)
    )
    assert first["notes"] == ["Entries left out of the whole file (no patient id): 1, such as 4019 in row 8."]
    assert [note.partition("): ")[2] for note in second["notes"]] == [
        "2, such as na.",
        "2, such as xyzzy.",
        "1, such as 4019 in row 8.",
    ]
    assert "--" not in str(second["notes"])
    assert second["visits"][0]["time"] == "2024-02-01"


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b"a,b\n1,2\n", "the event table's names."),
        (HEADER.encode() + b"a,1,01/02/2024,diagnosis,ICD9CM,4019", "Write the dates like 2024-01-31."),
        (
            HEADER.encode() + "é,1,2024-01-01,diagnosis,ICD9CM,4019".encode("cp1252"),
            "Save the file as UTF-8.",
        ),
    ],
)
def test_an_error_in_a_file_names_no_option_that_a_caller_lacks(client, content, remedy):
    detail = refusal(client.post("/read", content=content), 422)
    assert remedy in detail
    assert not re.search(r'--|"(columns|date_order|encoding)"', detail)


def test_a_drug_that_needs_a_route_is_not_called_unknown(client):
    found = client.post("/drugs", json={"name": "hydrocortisone"}).json()
    by_route = {one["route"]: one["codes"][0]["code"] for one in found["routes"]}
    assert (found["codes"], by_route["oral"], by_route["topical"]) == ([], "H02A", "D07A")
    assert client.post("/drugs", json={"name": "xyzzy"}).json()["routes"] == []
    assert '"route": hydrocortisone' in refusal(
        client.post("/predict", json=coded(system="DRUG", code="hydrocortisone")), 422
    )


def test_a_drug_map_is_read_in_the_given_encoding(tmp_path):
    (path := tmp_path / "map.csv").write_text("name,atc\nHéparinex,B01AB01\n", "cp1252")
    client = client_of(reading=ReadOptions(drug_map=path, encoding="cp1252"))
    assert client.post("/drugs", json={"name": "Héparinex"}).json()["codes"][0]["code"] == "B01A"


def test_without_its_extra_serve_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(serving, "find_spec", lambda _: None)
    with pytest.raises(MedarborError, match=r"pip install 'medarbor\[serve\]'"):
        serving.serve(Path("run"))
