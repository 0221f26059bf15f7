"""Learning from every record: `pretrain`, a small head, `--init`, `vectors` and the learning curve."""

import shlex
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import medarbor
from medarbor import MedarborError, cli
from tests.support import auroc, same_run, small_events

START = datetime(2020, 1, 1, 8)
ASKED = START + timedelta(days=1)
SMALL = {"hidden": 16, "pretrain_epochs": 6, "pretrain_batch_size": 64, "pretrain_rate": 0.03, "min_steps": 0}
QUIET = {"progress": False, "threads": 1}


@cache
def hospital(patients=900, seed=0, frail=True):
    """Each patient has six of 360 codes, all from the frail half or all from the other, and a useless lab.

    A few labelled patients show few of the codes, but the records alone show which belong together.
    """
    rng, rows, labels = np.random.default_rng(seed), [], []
    for i in range(patients):
        patient, is_frail, split = (
            f"s{seed}p{i:03}",
            i % 3 == 0,
            ["validation", "test", *["train"] * 5][i % 7],
        )
        codes = rng.choice(180, 6, replace=False) * 2 + (is_frail if frail else rng.integers(0, 2, 6))
        rows += [
            (patient, "v", START, "diagnosis", "ICD9CM", f"{300 + code}0", None, split) for code in codes
        ]
        rows += [(patient, None, START, "observation", "LAB", "marker", 9 + rng.normal(), split)]
        labels.append((patient, ASKED, int(is_frail != (rng.random() < 0.1)), split))
    columns = ["patient_id", "visit_id", "time", "kind", "system", "code", "value", "split"]
    return (
        pl.DataFrame(rows, columns, orient="row"),
        pl.DataFrame(labels, ["patient_id", "time", "label", "split"], orient="row"),
    )


def few_labels(events=None, labels=None, *, settings=None, **options):
    """Trained on the labels of 30 training patients, and of no validation patient."""
    labels = (hospital()[1] if labels is None else labels).filter(split="train").head(30).drop("split")
    settings = SMALL | (settings or {})
    return medarbor.train(
        hospital()[0] if events is None else events, labels=labels, settings=settings, **QUIET, **options
    )


def risks_of_strangers(predictor):
    events, labels = hospital(400, seed=9)
    return predictor.predict(events, labels=labels.drop("split"))["score"].to_numpy(), labels[
        "label"
    ].to_numpy() == 1


def accuracy(predictor):
    return auroc(*risks_of_strangers(predictor))


@pytest.fixture(scope="module")
def default():
    return few_labels()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "encoder"
    medarbor.pretrain(hospital()[0], out=folder, settings=SMALL, **QUIET)
    return folder


def test_the_unlabelled_records_make_up_for_few_labels(default):
    """The labels' noise allows about .88."""
    assert accuracy(default) > max(0.83, accuracy(few_labels(settings={"pretrain": False})) + 0.05)


def test_risks_are_calibrated_with_no_validation_label(default):
    risks, cases = risks_of_strangers(default)
    assert risks.mean() == pytest.approx(cases.mean(), abs=0.1)
    assert risks[cases].mean() - risks[~cases].mean() > 0.2


def test_the_unlabelled_training_patients_count_as_learnt_from(default):
    events, labels = hospital()
    unlabelled = labels.filter(split="train").tail(100).drop("split")
    with pytest.raises(MedarborError, match="learnt from"):
        default.evaluate(
            events.join(unlabelled, on="patient_id", how="semi").drop("split"), labels=unlabelled
        )


def test_pretraining_sees_no_validation_or_test_patient(encoder):
    held_out = pl.col("split") != "train"
    changed = hospital()[0].with_columns(
        value=pl.col("value") + held_out,
        code=pl.when(held_out, kind="diagnosis").then(pl.lit("4280")).otherwise("code"),
    )
    again, (events, _) = medarbor.pretrain(changed, settings=SMALL, **QUIET), hospital(20, seed=9)
    assert_array_equal(*(medarbor.vectors(run, events)["vector"] for run in (again, medarbor.load(encoder))))


def test_an_encoder_holds_no_text_that_few_patients_share(tmp_path):
    events = hospital(140)[0]
    notes = events.filter(code="marker", split="train").with_columns(value=None)
    notes = notes.with_columns(
        code=pl.when(pl.int_range(pl.len()) < 10)
        .then(pl.lit("note=lives with Ann"))
        .otherwise(pl.lit("note=alone"))
    )
    medarbor.pretrain(
        pl.concat([events, notes]), out=tmp_path / "run", settings=SMALL | {"pretrain_epochs": 1}, **QUIET
    )
    nodes = " ".join(pl.read_parquet(tmp_path / "run/vocabulary.parquet")["node"]).lower()
    assert "alone" in nodes
    assert "ann" not in nodes


def test_an_encoder_serves_a_hospital_with_no_other_record(encoder):
    events, labels = hospital(42, seed=1)
    started = few_labels(events, labels, init=encoder)
    assert accuracy(started) > max(0.83, accuracy(few_labels(events, labels)) + 0.05)
    # Most of these codes are new to that hospital, and they keep what the source learnt of them.
    strangers = hospital(50, seed=9)[0]
    assert_allclose(
        *(medarbor.vectors(run, strangers)["vector"] for run in (started, medarbor.load(encoder))), atol=1e-5
    )


def test_a_useless_encoder_does_no_harm(default, tmp_path):
    medarbor.pretrain(hospital(140, seed=2, frail=False)[0], out=tmp_path / "run", settings=SMALL, **QUIET)
    assert accuracy(few_labels(init=tmp_path / "run")) > accuracy(default) - 0.02


def test_whom_an_encoder_learnt_from_is_never_tested(encoder):
    events, labels = (table.drop("split") for table in hospital())
    started = medarbor.train(
        events, labels=labels, init=encoder, settings=SMALL | {"pretrain": False, "tree_share": 0}, **QUIET
    )
    theirs = hospital()[1].filter(split="train").drop("split")
    with pytest.raises(MedarborError, match="learnt from"):
        started.evaluate(events.join(theirs, on="patient_id", how="semi"), labels=theirs)


def test_an_encoder_starts_an_onset_and_another_encoder(tmp_path):
    settings = {"hidden": 8, "pretrain_epochs": 1, "min_steps": 0}
    medarbor.pretrain(small_events(), out=tmp_path / "run", settings=settings, **QUIET)
    more = medarbor.pretrain(small_events(), init=tmp_path / "run", settings=settings, **QUIET)
    assert not same_run(more, medarbor.load(tmp_path / "run"))
    onset = medarbor.train(
        small_events(),
        "onset",
        within="1y",
        init=tmp_path / "run",
        settings={"epochs": 1, "min_steps": 0},
        **QUIET,
    )
    assert onset.settings["hidden"] == 8
    assert onset.predict(small_events())["score"].is_between(0, 1).all()


def test_an_encoder_says_what_it_cannot_do(encoder):
    events, labels = hospital(42, seed=1)
    for use in (medarbor.load(encoder).predict, medarbor.load(encoder).evaluate):
        with pytest.raises(MedarborError, match="pre-trained encoder, which predicts nothing"):
            use(events)
    with pytest.raises(MedarborError, match="fixes the setting hidden"):
        few_labels(events, labels, init=encoder, settings={"hidden": 8})


@pytest.mark.parametrize("task", ["pretraining", "medication"])
def test_a_vector_at_a_label_tables_time_is_that_of_the_record_as_it_then_was(task):
    events, settings = small_events(), {"min_steps": 0, "hidden": 8}
    if task == "pretraining":
        run = medarbor.pretrain(events, settings=settings | {"pretrain_epochs": 1}, **QUIET)
    else:
        run = medarbor.train(events, task, "rnn", settings=settings | {"epochs": 1, "embedding": 8}, **QUIET)
    visits = events.select("patient_id", "time").unique().sort("patient_id", "time")
    asked = (
        visits.filter(pl.len().over("patient_id") > 2)
        .head(5)
        .with_columns(pl.col("time").dt.truncate("1d") + timedelta(hours=36))
    )
    vectors = medarbor.vectors(run, events, labels=asked)
    assert vectors.drop("vector").equals(asked)
    assert len(np.unique(vectors["vector"].to_numpy(), axis=0)) == 5
    for row, (patient, time) in enumerate(asked.rows()[:3]):
        then = events.filter(pl.col("time") <= time, patient_id=patient)
        assert_allclose(
            medarbor.vectors(run, then, labels=asked[row])["vector"][0], vectors["vector"][row], atol=1e-5
        )


def test_the_commands_pretrain_and_draw_a_learning_curve(tmp_path, capsys):
    events, labels = hospital(350)
    events.write_parquet(data := tmp_path / "events.parquet")
    labels.drop("split").write_parquet(table := tmp_path / "labels.parquet")
    cli.main(
        [
            "pretrain",
            str(data),
            "--out",
            str(tmp_path / "run"),
            "--set",
            "hidden=8",
            "pretrain_epochs=1",
            "min_steps=0",
        ]
    )
    assert "learnt from 250 training patients, and never saw the other 100" in capsys.readouterr().out
    flags = shlex.split(
        "--learning-curve --label-counts 1 --label-counts 30 --models logistic --seeds 1 --jobs 1"
    )
    cli.main(["compare", str(data), "--labels", str(table), "--out", str(tmp_path / "curve"), *flags])
    shown = capsys.readouterr().out
    assert "300 labels" in shown
    assert "1 labels are left out" in shown
    curve = pl.read_csv(tmp_path / "curve/learning-curve.csv").filter(model="logistic")
    assert curve["labels"].to_list() == [30, 300]
    assert curve["auroc"][0] < curve["auroc"][1]
