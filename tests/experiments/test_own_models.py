import sys
from typing import ClassVar

import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import medarbor
from medarbor import MedarborError, cli
from medarbor.experiments.synthetic import synthetic_events
from medarbor.testing import check_model
from tests.support import small_events, table

QUICK = {"epochs": 2, "min_steps": 0}


class Bag(medarbor.Network):
    """The mean of a question's codes."""

    def __init__(self, vocabulary, width=8):
        super().__init__(vocabulary)
        self.codes = nn.EmbeddingBag(len(vocabulary.codes), width)
        self.output = nn.Linear(width, len(vocabulary.labels))

    def forward(self, batch):
        return self.output(self.codes(batch.codes, batch.offsets))


class Peeks(Bag):
    def forward(self, batch):
        return super().forward(batch) + batch.last_labels.roll(-1, 0) + super().forward(batch).roll(-1, 0)


class Forgets(Bag):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.noise = torch.randn(len(vocabulary.labels))

    def forward(self, batch):
        return super().forward(batch) + self.noise


def labelled(patients=120):
    events = synthetic_events(patients, 0).drop("split")
    labels = events.group_by("patient_id", "time").agg(label=(pl.col("code") == "4019").any().cast(int))
    return events, labels


def test_a_sound_model_passes_the_contract():
    check_model(Bag, ["medication", "diagnosis", "outcome", "onset"])


@pytest.mark.parametrize(("model", "fault"), [(Peeks, "looks ahead"), (Forgets, "changes when saved")])
def test_a_faulty_model_is_caught(model, fault):
    with pytest.raises(AssertionError, match=fault):
        check_model(model, "medication")


def test_a_batch_holds_each_questions_own_rows_and_never_its_answer():
    seen = []

    class Spy(Bag):
        def __init__(self, vocabulary):
            super().__init__(vocabulary)
            self.names = vocabulary.codes

        def forward(self, batch):
            seen.append(list(zip([self.names[i] for i in batch.codes], batch.days_ago.tolist(), strict=True)))
            return super().forward(batch)

    predictor = medarbor.train(small_events(), "medication", Spy, settings=QUICK, progress=False)
    predictor.predict(table(a=["4019 | | C09A", "4280 | | C03C"]))
    assert seen[-1] == [("ICD9CM:4019", 30), ("ATC:C09A", 30), ("ICD9CM:4280", 0)]


def test_a_saved_run_opens_only_with_the_callers_class(tmp_path):
    events = small_events()
    predictor = medarbor.train(
        events, "medication", Bag, settings=QUICK | {"width": "4"}, out=tmp_path / "run"
    )
    assert (predictor.model, predictor.settings["width"]) == ("Bag", 4)
    with pytest.raises(MedarborError, match="give its class"):
        medarbor.load(tmp_path / "run")
    assert medarbor.load(tmp_path / "run", model=Bag).predict(events).equals(predictor.predict(events))
    assert predictor.explain(events, "P00003")["reason_code"].is_not_null().any()
    assert medarbor.vectors(predictor, events)["vector"].dtype == pl.Array(pl.Float32, 4)


def test_an_installed_package_offers_its_model_to_the_command(tmp_path, monkeypatch, capsys):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[medarbor.models]\nbag = my_models:Bag\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "my_models", sys.modules[__name__])
    small_events().write_parquet(data := tmp_path / "events.parquet")
    run = str(tmp_path / "run")
    cli.main(["train", str(data), "--task", "diagnosis", "--model", "bag", "--out", run, "--set", "epochs=1"])
    cli.main(["evaluate", run, str(data)])
    cli.main(["models"])
    printed = capsys.readouterr().out
    assert "bag for diagnosis" in printed
    assert "The mean of a question's codes." in printed


def test_classes_and_classifiers_are_compared_beside_ours():
    events, labels = labelled()
    models = [Bag, LogisticRegression(), LogisticRegression(C=1e-9)]
    rows = medarbor.compare(events, "outcome", models, labels=labels, seeds=1, jobs=1, settings=QUICK)
    figures = dict(rows.select("model", "auroc").rows())
    assert list(figures) == ["Bag", "LogisticRegression", "LogisticRegression 2", "prevalence", "age_sex"]
    assert figures["LogisticRegression"] > max(0.7, figures["LogisticRegression 2"])


def test_a_comparison_of_a_class_has_a_report(tmp_path):
    page = tmp_path / "report.html"
    medarbor.compare(small_events(), "medication", [Bag], seeds=1, jobs=1, settings=QUICK, html=page)
    assert "Bag" in page.read_text()


def test_a_report_of_a_classifier_is_refused_before_any_training(tmp_path):
    events, labels = labelled(20)
    with pytest.raises(MedarborError, match="made from saved runs"):
        medarbor.compare(events, "outcome", [LogisticRegression()], labels=labels, html=tmp_path / "r.html")


def test_a_classifier_is_never_pickled(tmp_path):
    events, labels = labelled(20)
    with pytest.raises(MedarborError, match="only a pickle"):
        medarbor.train(events, "outcome", LogisticRegression(), labels=labels, out=tmp_path / "run")


def test_what_is_no_model_is_refused():
    with pytest.raises(MedarborError, match="A model is a name"):
        medarbor.train(small_events(), "medication", nn.Linear)


def test_a_model_that_reads_the_next_questions_history_is_caught():
    class Rolls(Bag):
        def forward(self, batch):
            later = batch.last_labels.roll(-1, 0)
            return super().forward(batch) + 3 * later * (later.sum() > 0)

    with pytest.raises(AssertionError, match="looks ahead"):
        check_model(Rolls, "medication")


def test_a_model_that_cannot_bear_an_unknown_age_is_told_so():
    class Aged(Bag):
        def forward(self, batch):
            return super().forward(batch) + batch.age[:, None] / 100

    with pytest.raises(AssertionError, match="may be NaN"):
        check_model(Aged, "outcome")


def test_a_keyword_cannot_pass_for_one_of_our_settings():
    class Kernel(Bag):
        def __init__(self, vocabulary, window=1):
            super().__init__(vocabulary)

    with pytest.raises(medarbor.MedarborError, match=r"window .* Rename it"):
        medarbor.train(small_events(), "diagnosis", Kernel)


def test_tuning_leaves_a_keyword_that_is_no_number_to_its_own_space():
    class Layers(Bag):
        search_space: ClassVar = {"hidden": [(8,), (8, 8)], "gain": [0.5]}

        def __init__(self, vocabulary, hidden=(8, 4), gain=1):
            super().__init__(vocabulary)

    _, trials = medarbor.tune(small_events(), "diagnosis", Layers, trials=2, settings=QUICK, jobs=1)
    assert trials["gain"].to_list() == [1, 0.5]
