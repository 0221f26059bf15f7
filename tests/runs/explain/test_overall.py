"""What a run relies on over a cohort, where the truth is planted."""

import json
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import medarbor
from medarbor import cli
from medarbor.errors import MedarborError
from medarbor.runs.explain import overall
from tests.report.pages import report
from tests.support import small_events, trained

START = datetime(2020, 1, 1, 8)
COLUMNS = ["patient_id", "visit_id", "time", "kind", "system", "code", "value", "unit"]
RELEASES = Path(__file__).parents[2] / "release"
RARE = "seen by Dr Quimby"


@cache
def ward(leak=None, patients=700):
    """Lactate, age and heart failure raise the risk, as does sodium at either end. Glucose does nothing,
    though it rises with age."""
    rng, rows, labels = np.random.default_rng(0), [], []
    for i in range(patients):
        age, lactate, sodium, failing = rng.uniform(30, 89), rng.lognormal(), rng.normal(), rng.random() < 0.3
        score = (age - 60) / 25 + 0.8 * np.log(lactate) + 1.3 * abs(sodium) + 1.3 * failing - 3
        died = rng.random() < 1 / (1 + np.exp(-score))
        code = rng.choice(["I509", "I5022"]) if failing else "I10"
        own = [("diagnosis", "ICD10CM", code, None, None), ("observation", "PATIENT", "age", age, None)]
        own += [("observation", "LOINC", "2524-7", lactate, "mmol/L")]
        own += [("observation", "LOINC", "2951-2", 140 + 4 * sodium, "mmol/L")]
        own += [("observation", "LOINC", "2345-7", 60 + age + rng.normal(0, 9), "mg/dL")]
        own += [("observation", "LOCAL", RARE, 1.0, None)] * (i < 9)
        chance, noise = rng.random(), rng.normal()
        if (leak == "code" and chance < (0.9 if died else 0.01)) or (
            leak == "some" and died and chance < 0.5
        ):
            own += [("diagnosis", "ICD10CM", "Z515", None, None)]
        if leak == "lab":
            own += [("observation", "LOINC", "2160-0", 3 + 1.5 * died + noise / 2, "mg/dL")]
        rows += [(f"p{i}", "v" if row[0] == "diagnosis" else None, START, *row) for row in own]
        labels.append((f"p{i}", START + timedelta(days=2), int(died)))
    events = pl.DataFrame(rows, COLUMNS, orient="row", infer_schema_length=None)
    return events, pl.DataFrame(labels, ["patient_id", "time", "label"], orient="row")


@cache
def run_on(leak=None, model="logistic", **settings):
    events, labels = ward(leak)
    return medarbor.train(events, "outcome", model, labels=labels, settings=settings, progress=False)


def ranking(leak=None, **options):
    events, labels = ward(leak)
    return run_on(leak).explain(events, overall=True, labels=labels, **options)


def test_tests_codes_and_groups_are_ranked_with_their_direction_and_shape(caplog):
    found = ranking()
    by_name = {row["name"]: row for row in found.to_dicts()}
    expected = {
        "Lactate": ("test", "higher raises"),
        "Sodium": ("test", "both ends raise"),
        "Age": ("patient", "higher raises"),
        "I50 Heart failure": ("group", "raises"),
        "I10 Essential (primary) hypertension": ("code", "lowers"),
    }
    assert {name: (by_name[name]["level"], by_name[name]["direction"]) for name in expected} == expected
    assert found["importance"].is_sorted(descending=True)
    assert by_name["Glucose"]["importance"] < by_name["Lactate"]["importance"] / 2
    sodium = by_name["Sodium"]
    assert (sodium["unit"], sodium["value_3"]) == ("mmol/L", 140)
    assert sodium["points_1"] > sodium["points_3"] + 10 < sodium["points_5"]
    assert not found["leak"].any() and "leak" not in caplog.text and "Quimby" not in found.write_csv()


def test_an_inputs_points_are_those_of_the_patients_own_reasons():
    events, labels = (table.filter(pl.col("patient_id").is_in(["p20", "p21"])) for table in ward())
    own = pl.concat(run_on().explain(events, patient, labels=labels) for patient in ("p20", "p21"))
    found = run_on().explain(events, overall=True, labels=labels.drop("label")).filter(name="Lactate")
    points = own.filter(reason_name="Lactate")["points"]
    assert found.select("points", "importance").row(0) == pytest.approx((points.mean(), points.abs().mean()))


@pytest.mark.parametrize(("leak", "code"), [("code", "Z515"), ("some", "Z515"), ("lab", "creatinine")])
def test_a_planted_leak_is_flagged_and_nothing_else(leak, code, caplog):
    assert ranking(leak).filter("leak", pl.col("level") != "group")["code"].to_list() == [code]
    assert "usually a leak" in caplog.text


def test_a_code_that_gives_a_drug_away_is_flagged():
    events = small_events(250)
    drug = events.filter(kind="medication")["code"].mode().sort()[0]
    telling = events.filter(code=drug).with_columns(
        kind=pl.lit("diagnosis"), system=pl.lit("ICD9CM"), code=pl.lit("V667")
    )
    run = trained("retain", "medication")
    assert not run.explain(events, overall=True)["leak"].any()
    data = pl.concat([events, telling])
    flagged = medarbor.train(data, "medication", "logistic", settings={"strength": 3}, progress=False)
    assert flagged.explain(data, overall=True, codes=drug).filter("leak", level="code")["code"].to_list() == [
        "V667"
    ]


def test_the_command_prints_and_writes_it_and_says_what_it_could_not_do(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(overall, "_PATIENTS", 200)
    run_on("lab").save("run")
    for table, name in zip(ward("lab"), ("events", "labels"), strict=True):
        table.write_parquet(f"{name}.parquet")
    command = ["explain", "run", "events.parquet", "--overall"]
    cli.main([*command, "--labels", "labels.parquet", "--out", "inputs.csv"])
    out, said = capsys.readouterr()
    assert "in 200 patients" in out and "Creatinine (a leak?)" in out and "a sample of the patients" in said
    assert pl.read_csv("inputs.csv").filter(level="test")["name"][0] == "Creatinine"
    cli.main([*command, "--json"])
    assert "No input was checked for a leak" in json.loads(capsys.readouterr().out)["notes"][-1]


def test_options_for_one_patient_and_for_all_are_not_mixed(tmp_path):
    with pytest.raises(MedarborError, match="is for all patients"):
        run_on().explain(ward()[0], "p1", overall=True)
    with pytest.raises(MedarborError, match="is for the ranking"):
        run_on().explain(ward()[0], "p1", out=tmp_path / "inputs.csv")


@pytest.mark.parametrize(
    ("run", "data"),
    [
        ("format-1/gram-medication", "events.csv.gz"),
        ("format-1/repeat-diagnosis", "events.csv.gz"),
        ("format-2/arbor-onset", "record.parquet"),
        ("format-2/hap-outcome", "record.parquet"),
    ],
)
def test_every_task_and_old_runs_are_explained(run, data):
    found = medarbor.load(RELEASES / run).explain((RELEASES / run).parent / data, overall=True)
    assert {"code", "group"} <= set(found["level"]) and not found["leak"].any()
    assert found["label"].is_null().all() == run.endswith("outcome")


def test_a_model_that_reads_nothing_relies_on_nothing():
    assert trained("frequency", "diagnosis").explain(small_events(), overall=True).is_empty()


def test_the_report_draws_it_warns_of_a_leak_and_prints_a_card(tmp_path):
    events, labels = ward("lab")
    run = run_on("lab", terms=3)
    page, _ = report(tmp_path, run, events, labels=labels)
    assert "usually a leak: Creatinine" in page.text and "The shape of each effect" in page.text
    assert page.rows("What it relies on most")["Creatinine"][:2] == ["test", "higher raises"]
    first = page.rows("Who the patients are")
    scored = run.predict(events, labels=labels, every_visit=True).join(labels, on="patient_id")
    results = events.filter(code="2160-0").join(scored["patient_id", "label"], on="patient_id")
    for title, label in (("scored, with the outcome", 1), ("scored, without", 0)):
        own, place = results.filter(label=label)["value"], first[""].index(title)
        assert first["Creatinine, measured"][place] == f"{len(own)} (100%)"
        assert first["Creatinine, latest, mg/dL"][place].startswith(f"{own.median():.2f} ")
    run.save(tmp_path / "run")
    table = pl.read_csv(tmp_path / "run/coefficients.csv")
    header, *rows = page.tables["Coefficients"]
    printed = [float(row[header.index("coefficient")]) for row in rows]
    assert float(rows[-1][header.index("odds ratio per unit")]) == pytest.approx(
        np.exp(printed[-1]), rel=2e-3
    )
    assert printed == pytest.approx(table["coefficient"].to_list(), rel=1e-3)
    assert "Quimby" not in page.source and "classes were not resampled" in page.text


def test_the_report_says_that_a_fit_used_a_weighted_sample(tmp_path):
    events, labels = ward()
    labels = pl.concat(labels.with_columns(pl.col("time") + timedelta(hours=hours)) for hours in (0, 5, 7))
    run = medarbor.train(events, "outcome", "logistic", labels=labels, settings={"max_cells": 5000})
    page, _ = report(tmp_path, run, events, labels=labels)
    assert "used a weighted sample" in page.text and "not resampled" not in page.text
    assert "usually a leak" not in page.text and "largest of" in page.text
