"""What `evaluate` and the report say in words, at home and at another site."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import medarbor
from medarbor.cli import main
from medarbor.experiments.synthetic import synthetic_events
from medarbor.runs.verdict import judge
from medarbor.targets.metrics.risk import Risks
from medarbor.targets.risk import RiskResult
from tests.report.pages import Page, report
from tests.support import evaluation, mark, table, task_of, train_tiny, trained

FORMAT_1 = Path(__file__).parents[1] / "release" / "format-1"


def judged(signal, shift=0.0, patients=5000):
    """A model that knows so much of a true log-odds, beside a rule that knows half of it."""
    rng = np.random.default_rng(1)
    parts = rng.normal(size=(2, patients))
    labels = rng.random(patients) < 1 / (1 + np.exp(1 - parts.sum(0)))

    def result(odds):
        return RiskResult(Risks(1 / (1 + np.exp(1 - odds)), labels, np.arange(patients)))

    rules = {"prevalence": result(0 * parts[0]), "age_sex": result(parts[0])}
    model = result(parts[0] + signal * parts[1] + shift)
    return judge("it", model, rules, task_of("outcome"), other_data=True, flattered=False)


def test_the_verdict_follows_the_paired_interval_and_the_calibration():
    good, high, worse, few = judged(1), judged(1, shift=1), judged(-1, patients=300), judged(1, patients=15)
    assert (good.beats_baselines, good.calibrated, good.advice) == (True, True, "")
    assert 0 < good.leads["age_sex"].low < good.leads["age_sex"].value < good.leads["age_sex"].high
    assert "the better baseline, age_sex" in good.margin
    assert (high.beats_baselines, high.calibrated) == (True, False) and "medarbor recalibrate" in high.advice
    assert "too high overall:" in high.calibration and "too extreme" in worse.calibration
    assert (worse.beats_baselines, worse.headline) == (False, "it does not beat the simple baselines.")
    assert (few.beats_baselines, few.calibrated) == (None, None)


def test_a_verdict_that_the_weaker_baseline_decides_says_so():
    """A baseline that guesses at random is behind the constant one by chance, and has a wider interval."""
    rng, labels = np.random.default_rng(0), np.arange(200) < 12

    def result(scores):
        return RiskResult(Risks(1 / (1 + np.exp(-scores)), labels, np.arange(200)))

    noise = rng.normal(size=200)
    rules = {"prevalence": result(0 * noise), "age_sex": result(-noise - 0.2 * labels)}
    verdict = judge(
        "it", result(noise + 0.7 * labels), rules, task_of("outcome"), other_data=False, flattered=False
    )
    assert verdict.leads["age_sex"].low < 0 < verdict.leads["prevalence"].low, verdict
    assert not verdict.beats_baselines and "Against age_sex, the interval is -" in verdict.margin


def site(common, rare):
    visits = {f"p{i}": [f"4019 | | {rare if i % 8 == 0 else common}"] for i in range(80)}
    return table(**visits)


def test_the_local_rules_are_what_the_site_would_train_itself(caplog):
    source = train_tiny("frequency", "medication", site("C09A", "A10A"))
    here = mark(site("A10A", "C09A").with_columns(pl.col("code").replace("4019", "486")), train=2, test=1)
    found = evaluation(source, here)
    own = (
        train_tiny("frequency", "medication", here).evaluate(here).filter(model="frequency", metric="jaccard")
    )
    assert found["local_baselines"]["local frequency"]["metrics"]["jaccard"] == pytest.approx(
        own["value"].item()
    )
    assert found["metrics"]["jaccard"] < 0.5 < own["value"].item()
    assert "counted on this data's training and validation patients" in found["remarks"][-1]
    assert source.evaluate(here)["model"].unique(maintain_order=True).to_list() == ["frequency", "repeat"]
    assert "frequency does not beat the local baselines" in caplog.text
    assert "medarbor train DATA --task medication --init RUN" in caplog.text


def test_another_sites_labs_units_and_absent_inputs(tmp_path, capsys, caplog, risk, record):
    code = pl.col("code")
    record.filter(code.ne_missing("lactate"), pl.col("patient_id") < "P00100").with_columns(
        unit=pl.when(code == "creatinine").then(pl.lit("mg/24h")).otherwise("unit"),
        code=code.replace({"heart_rate": "monitor 7"}),
    ).write_parquet(tmp_path / "site.parquet")
    risk.save(tmp_path / "run")
    command = ["evaluate", str(tmp_path / "run"), str(tmp_path / "site.parquet"), "--include-trained"]
    main([*command, "--html", str(tmp_path / "site.html")])
    printed, page = capsys.readouterr().out, Page(tmp_path / "site.html")
    assert "LOCAL:creatinine in mg/24h, where training had mg/dL" in caplog.text
    assert "Observation codes never seen in training: 2 of 8" in printed
    assert "the local baselines" in printed and "the local baselines" in page.text
    assert page.rows("Other units")["Creatinine (LOCAL creatinine)"][:2] == ["mg/24h", "mg/dL"]
    assert set(page.rows("Absent inputs")) == {"input", "Lactate", "Heart rate", "Creatinine"}
    assert page.rows("The commonest unseen codes")["observation"][0] == "LOCAL monitor 7"

    main([*command, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert {each["code"] for each in found["differences"]["absent"]} == {
        "TEST:lactate",
        "TEST:heart_rate",
        "TEST:creatinine",
    }
    assert found["verdict"]["leads"].keys() == found["local_baselines"].keys()
    share = found["scored"]["trained_on"]
    assert 0.5 < share < 0.9 and "learnt from some of the scored patients" in page.text
    assert page.rows("The outcome's rate")["the outcome"][1] == f"{found['by_span']['90d']['observed']:.1%}"


def test_the_page_says_where_a_run_came_from(tmp_path):
    source, here = trained("rnn", "diagnosis"), synthetic_events(60, 7)
    page, _ = report(tmp_path, medarbor.recalibrate(source, here), here)
    assert (
        "The weights are those of a run of rnn for diagnosis that had about 20 training patients" in page.text
    )
    assert "recalibrated on about 40 patients" in page.text
    source.save(tmp_path / "source")
    continued = train_tiny("rnn", "diagnosis", here, init=tmp_path / "source")
    (remark,) = evaluation(continued, here)["remarks"]
    assert "on from a run of rnn for diagnosis" in remark


def test_a_run_of_the_first_format_cannot_tell_whom_it_was_trained_on(tmp_path):
    old = medarbor.load(next(FORMAT_1.glob("**/repeat*/predictor.json")).parent)
    here = synthetic_events(60, 7)
    page, _ = report(tmp_path, old, here)
    assert "This run was saved by medarbor 0.1, so it cannot tell" in page.text
    assert "No scored patient's record matches" not in page.text
    later = medarbor.recalibrate(old, here)
    found = evaluation(later, here)
    assert (
        found["scored"]["trained_on"] is None
        and "that this one came from was saved by" in found["cautions"][0]
    )
