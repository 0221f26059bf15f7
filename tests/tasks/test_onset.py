from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from torch.nn import functional as F

from medarbor.errors import MedarborError
from medarbor.features.ragged import Ragged
from medarbor.options import QuestionOptions
from medarbor.readers import ReadOptions, read_events
from medarbor.study.definition import Study
from medarbor.study.questions import for_onset
from medarbor.study.spans import Span
from medarbor.targets.metrics.follow_up import FollowUp
from medarbor.targets.onset import FirstDiagnoses, Onsets
from medarbor.tasks.onset import Onset
from medarbor.tasks.schema import Schema
from tests.study.records import LATER, record, stay
from tests.support import build_cohort, evaluation
from tests.tasks.cases import small_record, train, trained

ROWS = (
    *(f"{patient},1,2019-06-01,diagnosis,ICD10CM,I10" for patient in "abcd"),
    "a,2,2020-12-31,diagnosis,ICD10CM,E11",
    "a,2,2020-12-31,diagnosis,ICD10CM,I10",
    "a,3,2021-01-01,diagnosis,ICD10CM,N18",
    "b,,2019-01-01,enrolment,,,2020-07-01",
    "b,2,2020-03-01,diagnosis,ICD10CM,N18",
    "b,3,2020-09-01,diagnosis,ICD10CM,E11",
    "c,,2019-01-01,enrolment,,,2020-02-01",
    "c,,2020-02-01,death",
    stay("d", "2019-12-30", "2020-01-02"),
    "d,2019-12-30,2019-12-30,diagnosis,ICD10CM,E11",
    "e,1,2019-06-01,diagnosis,ICD10CM,I10",
    stay("e", "2020-12-31", "2021-01-20"),
    "e,2020-12-31,,diagnosis,ICD10CM,N18",
    "f,1,2019-06-01,diagnosis,ICD10CM,I10",
    stay("f", "2021-01-01", "2021-01-02"),
    "f,2021-01-01,,diagnosis,ICD10CM,N18",
    LATER,
)


def events_of(*rows):
    return read_events(record(*rows), ReadOptions(record="whole"))


def answers(purpose, rows=ROWS, at="2019-12-31"):
    task = Onset(target="onset", study=Study(within="1y"), record="whole")
    cohort = build_cohort(task, events_of(*rows), QuestionOptions(at=at), purpose)
    schema = Schema.build(task, cohort, ())
    examples = schema.examples(cohort, "all")
    found = examples.answers
    named = ([schema.labels.nodes[label][-3:] for label in found[row]] for row in range(len(found)))
    return dict(
        zip(
            cohort.patient_ids[examples.patients],
            zip(named, found.follow_up.durations.round(), strict=True),
            strict=True,
        )
    )


def test_a_patient_counts_while_followed_and_a_bill_from_its_admission():
    expected = {"a": (["E11"], 365), "b": (["N18"], 183), "c": ([], 32), "e": (["N18"], 365), "f": ([], 365)}
    assert answers("train") == answers("evaluate") == expected


@pytest.mark.parametrize("at", ["admission", "admission+24h", "discharge"])
@pytest.mark.parametrize("billed", ["2020-01-01 08:00", "2020-01-05 12:00", ""])
def test_the_bill_of_a_stay_that_has_begun_is_no_onset(at, billed):
    rows = (
        stay("a", "2020-01-01 08:00", "2020-01-05 12:00"),
        f"a,2020-01-01 08:00,{billed},diagnosis,ICD10CM,E11,,2020-01-09",
        "a,2,2020-03-01,diagnosis,ICD10CM,E11",
        "a,2,2020-03-01,diagnosis,ICD10CM,N18",
        stay("b", "2020-01-01 08:00", "2020-01-05 12:00"),
        "b,2,2020-03-01,diagnosis,ICD10CM,E11",
        LATER,
    )
    assert answers("evaluate", rows, at) == {"a": (["N18"], 365), "b": (["E11"], 365)}


def test_a_diagnosis_that_was_made_during_the_stay_is_an_onset():
    rows = (
        stay("a", "2020-01-01 08:00", "2020-01-05 12:00"),
        "a,2020-01-01 08:00,2020-01-03 09:00,diagnosis,ICD10CM,N17",
        "a,2020-01-01 08:00,2020-01-01 09:00,diagnosis,ICD10CM,E11",
        LATER,
    )
    assert answers("evaluate", rows, "admission+24h") == {"a": (["N17"], 365)}


def onsets(new, had, followed, days=None):
    """Within one day."""
    new, followed = Ragged.from_lists(new), np.array(followed, float)
    follow_up = FollowUp(followed, np.zeros(len(new), int), followed * np.nan, 1)
    days = np.full(len(new.values), 0.5) if days is None else days
    return Onsets.of(new, days, Ragged.from_lists(had), follow_up, [Span(1, "d")], 3)


def test_with_whole_follow_up_the_loss_is_cross_entropy_over_what_was_not_had():
    scores, truth = torch.tensor([[-3.0, 0.5, 9], [2, -20, 1]]), torch.tensor([[1.0, 0, 0], [0, 1, 0]])
    each = F.binary_cross_entropy_with_logits(scores, truth, reduction="none")
    expected = (each * torch.tensor([[1, 1, 0], [1, 1, 1]])).sum(1)
    torch.testing.assert_close(FirstDiagnoses().loss(scores, onsets([[0], [1]], [[2], []], [1, 1])), expected)


def test_partly_followed_patients_give_the_risk_over_the_whole_span():
    rng, risk = np.random.default_rng(0), 0.4
    followed, days = rng.uniform(0.05, 1.1, 5000).clip(0, 1), rng.exponential(-1 / np.log(1 - risk), 5000)
    seen = days < followed
    given = onsets([[0] * int(each) for each in seen], [[]] * 5000, followed, days[seen])
    tried = torch.linspace(0.2, 0.6, 41)
    losses = [FirstDiagnoses().loss(torch.logit(each).expand(5000, 1), given).sum() for each in tried]
    assert seen.mean() < 0.26
    assert tried[np.argmin(losses)] == pytest.approx(risk, abs=0.025)
    cases, weights = (table[:, 0] for table in given.within(1, 0))
    assert np.average(cases, weights=weights) == pytest.approx(risk, abs=0.025)


def test_one_run_answers_and_is_scored_for_several_spans():
    run = train("age_sex", "onset", within="6mo,1y")
    risks = run.predict(small_record(), at="2011-12-31", top=3, within="1mo,6mo,1y")
    assert risks["within", "rank"][:4].rows() == [("1mo", 1), ("6mo", 1), ("1y", 1), ("1mo", 2)]
    assert (np.diff(risks["score"].to_numpy().reshape(-1, 3), prepend=0) > 0).all()
    half, whole = evaluation(run, small_record())["by_span"].values()
    assert half["expected"] / whole["expected"] == pytest.approx(
        half["observed"] / whole["observed"], abs=0.15
    )


def test_the_moments_of_training_do_not_depend_on_what_follows_them():
    past = ["a,,1950-01-01,birth", stay("a", "2010-01-01", "2010-01-05"), LATER]
    futures = [], [stay("a", "2016-01-01", "2016-01-05")], ["a,,2016-01-01,death"]
    records = [events_of(*past, *rows) for rows in futures]
    asked = [for_onset(Study(within="2y"), each, 100, 100).over(each).rows["time"] for each in records]
    early = [times.filter(times.dt.year() < 2016).to_list() for times in asked]
    assert early[0] == early[1] == early[2] == asked[2].to_list()
    assert set(Counter(time.year for time in early[0] if time.year > 2010).values()) == {1}
    assert early[0][0].year == 2010


def test_predictions_leave_out_what_the_patient_has_had():
    events = small_record()
    answered = trained("age_sex", "onset").predict(events, at="2011-12-31", top=10_000)
    had = events.filter(pl.col("kind") == "diagnosis", pl.col("known").dt.year() < 2012)
    had = had.select("patient_id", pl.col("code").str.head(3))
    assert answered.join(had, on=["patient_id", "code"]).is_empty()
    assert answered.group_by("patient_id").agg(pl.col("selected").sum())["selected"].unique().to_list() == [
        20
    ]


def test_evaluation_lists_each_disease_beside_age_and_sex():
    predictor = trained("prevalence", "onset")
    found = evaluation(predictor, small_record())
    assert {disease["auroc"] for disease in found["diseases"]} == {0.5}
    mean = np.mean([disease["age_sex_auroc"] for disease in found["diseases"]])
    assert found["baselines"]["age_sex"]["metrics"]["mean_auroc"] == pytest.approx(mean)
    assert "No diagnosis has 20 cases" in " ".join(found["cautions"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": None}, "needs a span"),
        ({"within": "60y"}, "longer than the data"),
        ({"gap": "1d"}, "not apply"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(MedarborError, match=message):
        train("prevalence", "onset", **options)
