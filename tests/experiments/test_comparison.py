from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import medarbor
from medarbor.cli import main
from medarbor.experiments import runs
from medarbor.experiments.comparison import Comparison, parse_candidates
from medarbor.experiments.synthetic import synthetic_events
from medarbor.io.write import write_table
from medarbor.targets.labels import LabelResult
from medarbor.targets.metrics.sums import MetricSums
from tests.support import mark, tiny

EVENTS = synthetic_events(60)
RNN = ":".join(["rnn", *(f"{key}={value}" for key, value in tiny("rnn").items())])


def test_each_row_is_the_mean_of_what_train_and_evaluate_give():
    summary = medarbor.compare(EVENTS, "diagnosis", ["rnn"], seeds=2, settings=tiny("rnn"), jobs=1)
    assert summary["model"].to_list() == ["rnn", "frequency", "repeat"]
    figures = []
    for seed in range(2):
        run = medarbor.train(EVENTS, "diagnosis", "rnn", settings=tiny("rnn"), seed=seed, progress=False)
        figures.append(run.evaluate(EVENTS).filter(model="rnn", metric="accuracy_at_20")["value"].item())
    row = summary.row(0, named=True)
    assert (row["accuracy_at_20"], row["accuracy_at_20_sd"]) == pytest.approx(
        (np.mean(figures), np.std(figures, ddof=1))
    )
    assert row["difference"] == pytest.approx(row["accuracy_at_20"] - summary["accuracy_at_20"].max())
    assert row["difference_low"] < row["difference"] < row["difference_high"] < 0


def test_a_stopped_comparison_trains_only_what_is_missing(tmp_path, monkeypatch):
    trained, train = [], runs.train

    def counting(training_set, model, settings, run):
        if len(trained) == 4 and stop:
            raise KeyboardInterrupt
        trained.append((model, run.options.seed))
        return train(training_set, model, settings, run)

    def compare(events=EVENTS):
        return medarbor.compare(events, "medication", RNN, seeds=2, out=tmp_path, jobs=1)

    monkeypatch.setattr(runs, "train", counting)
    stop = True
    with pytest.raises(KeyboardInterrupt):
        compare()
    stop = False
    resumed = compare()
    assert len(trained) == len(set(trained)) == 6
    assert compare().equals(resumed)
    assert len(trained) == 6
    compare(EVENTS.filter(pl.col("code") != "4019"))
    assert len(trained) == 12


def test_two_processes_give_the_results_of_one():
    one, two = (medarbor.compare(EVENTS, "procedure", RNN, seeds=1, jobs=jobs) for jobs in (1, 2))
    assert one.drop("cpu_seconds").equals(two.drop("cpu_seconds"))


def scored_run(label, values):
    sums = MetricSums(("jaccard",), values, np.ones_like(values), np.arange(len(values)))
    result = LabelResult(sums, sums, SimpleNamespace(error=0.0))
    return runs.ScoredRun(runs.Candidate(label, label), 0, None, 1, 1.0, result, sums.patients, False)


def test_differences_are_paired_by_patient():
    figures = np.random.default_rng(0).random((200, 1))
    scored = [scored_run("a", figures), scored_run("b", figures - 0.001)]
    summary = Comparison("medication", "", scored).summary
    assert summary.select("^difference.*$").row(1) == pytest.approx((-0.001,) * 3)


def test_a_table_drops_only_a_leading_zero():
    """A calibration slope can be negative, or 10 and more."""
    scored = [scored_run(str(value), np.full((30, 1), value)) for value in (0.5, -0.5, 10.5, -20.25)]
    shown = Comparison("medication", "", scored).table()["Jaccard"].to_list()
    assert shown == [".5000", "-.5000", "10.5000", "-20.2500"]


def test_a_few_patients_decide_nothing(tmp_path):
    medarbor.compare(synthetic_events(15), "medication", "repeat", seeds=2, jobs=1, out=tmp_path)
    said = (tmp_path / "medication.md").read_text()
    assert "Too few patients were scored to tell" in said
    assert "clearly" not in said


def test_the_command_prints_and_writes_its_tables(tmp_path, capsys):
    write_table([mark(EVENTS, train=3, validation=1)], tmp_path / "events.csv")
    options = ["--task", "medication", "--models", "repeat", "--seeds", "1", "--jobs", "1"]
    main(["compare", str(tmp_path / "events.csv"), *options, "--out", str(tmp_path / "out")])
    printed = capsys.readouterr()
    assert "on validation patients" in printed.out
    assert "no test patients" in printed.err
    jaccard = pl.read_csv(tmp_path / "out/medication.csv").filter(model="repeat")["jaccard"].item()
    shown = f"{jaccard:.4f}".removeprefix("0")
    assert shown in printed.out
    assert f"| repeat | {shown} |" in (tmp_path / "out/medication.md").read_text()
    assert pl.read_csv(tmp_path / "out/medication-runs.csv")["seed"].to_list() == [0, 0]


def test_a_models_own_settings_win_over_shared_ones():
    candidates = parse_candidates("hap:levels=2:epochs=3, logistic", "diagnosis", {"epochs": 1})
    assert [(e.model, e.settings) for e in candidates[:2]] == [
        ("hap", {"levels": "2", "epochs": "3"}),
        ("logistic", {}),
    ]


@pytest.mark.parametrize(
    ("models", "arguments", "message"),
    [
        ("leap", {}, "Models for diagnosis: arbor"),
        ("hap:2", {}, "hap:levels=2"),
        ("happ", {}, "no model 'happ'"),
        ("hap", {"settings": {"members": 2}}, "None of the models has a setting 'members'"),
        ("hap", {"first_visits": True}, "--first-visits does not apply"),
        ("hap", {"seeds": 0}, "--seeds must be at least 1"),
    ],
)
def test_bad_requests_are_refused_before_any_training(models, arguments, message):
    with pytest.raises(medarbor.MedarborError, match=message):
        medarbor.compare(EVENTS, "diagnosis", models, **arguments)
