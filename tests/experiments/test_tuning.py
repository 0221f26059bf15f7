import numpy as np
import polars as pl
import pytest

import medarbor
from medarbor.experiments import tuning
from medarbor.experiments.latex import to_latex
from medarbor.experiments.runs import rounds_of
from medarbor.experiments.verdict import clearly_beaten, verdict
from medarbor.options import ComparisonOptions
from tests.support import small_events, tiny, training_set_of

FIXED = tiny("rnn", epochs=3)


def search(events=None, **options):
    events = small_events() if events is None else events
    return medarbor.tune(events, "medication", "rnn", trials=5, settings=FIXED, jobs=1, **options)


def test_the_best_trial_is_saved_and_test_patients_play_no_part(tmp_path):
    predictor, trials = search(out=tmp_path / "run")
    assert 0 < len(trials.filter(status="stopped early")) < 4
    [best] = trials.filter(status="best").to_dicts()
    assert best["jaccard"] == trials["jaccard"].max()
    assert medarbor.load(tmp_path / "run").settings["learning_rate"] == best["learning_rate"]
    assert pl.read_csv(tmp_path / "run" / "trials.csv").shape == trials.shape
    assert [each.name for each in tmp_path.iterdir()] == ["run"]
    assert predictor.settings.items() >= FIXED.items()
    assert search(small_events().filter(pl.col("split") != "test"))[1].equals(trials)


def test_a_stopped_search_goes_on(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(tuning, "save", lambda *_, **__: 1 / 0)
        search(out=tmp_path / "run")
    with caplog.at_level("INFO", "medarbor"):
        search(out=tmp_path / "run")
    assert "5 of 5 runs are already in" in caplog.text


def test_folds_test_every_patient_once(tmp_path):
    rounds = rounds_of(training_set_of(small_events(), "medication"), ComparisonOptions(folds=4))
    tested = [patient for data, seed in rounds for patient in data.split(seed).test.patient_ids]
    assert sorted(tested) == small_events()["patient_id"].unique().sort().to_list()
    assert (
        medarbor.compare(small_events(), "medication", "repeat", folds=4, jobs=1, out=tmp_path)["runs"][0]
        == 4
    )
    assert "over 4 folds" in (tmp_path / "medication.tex").read_text()


def test_a_lead_that_is_clear_between_two_models_is_not_among_many():
    rng = np.random.default_rng(0)
    figures = {"a": 0.5, "b": 0.47} | {f"m{i}": 0.48 for i in range(8)}
    draws = {name: value + rng.normal(0, 0.01, 1000) for name, value in figures.items()}
    assert clearly_beaten({name: figures[name] for name in "ab"}, draws) == ("a", ["b"])
    assert clearly_beaten(figures, draws) == ("a", [])
    assert "no model clearly beats both simple baselines" in verdict(figures, draws, ["b"], "AUROC", 100)[1]


def test_a_comparison_says_by_how_much():
    noise = np.linspace(-0.1, 0.1, 1001)
    figures = {"a": 0.5, "rule": 0.4, "other": 0.1}
    draws = {name: value + noise for name, value in figures.items()}
    _, details = verdict(figures, draws, ["rule", "other"], "F1", 100)
    assert "leads the better baseline, rule, by 0.1000 (95% paired interval +0.1000 to +0.1000)" in details


def test_text_stays_text_in_latex():
    text = to_latex("50%", pl.DataFrame({"model": [r"a_b&\input{x}"], "F1": [".5 ±.1"]}), [])
    assert r"a\_b\&\textbackslash{}input\{x\} & .5 $\pm$.1 \\" in text
    assert r"\caption{50\%.}" in text
