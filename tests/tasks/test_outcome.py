import json
import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import average_precision_score, roc_auc_score

import medarbor
from medarbor.cli import main
from medarbor.errors import MedarborError
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.readers import ReadOptions
from medarbor.training.training_set import TrainingSet
from tests.study.records import record, result, stay
from tests.support import same_run
from tests.tasks.cases import QUESTIONS, small_record, train, trained

NO_STUDY = dict.fromkeys(QUESTIONS["outcome"])


@pytest.fixture(scope="module")
def labels():
    return medarbor.labels(small_record(), **QUESTIONS["outcome"])


def test_a_definition_and_its_label_table_train_the_same_model(labels):
    by_table = train("age_sex", "outcome", labels=labels, **NO_STUDY)
    assert same_run(by_table, trained("age_sex", "outcome"))
    with pytest.raises(MedarborError, match="or else --labels FILE"):
        by_table.evaluate(small_record())


def test_a_label_table_keeps_its_censored_questions_and_its_span():
    study = {"outcome": "readmission", "at": "discharge", "within": "1y"}
    table = medarbor.labels(small_record(), **study)
    assert table["label"].has_nulls()
    assert same_run(
        train("age_sex", "outcome", labels=table, **NO_STUDY), train("age_sex", "outcome", **study)
    )


def test_a_record_without_the_runs_index_event_is_told_of_another_moment():
    with pytest.raises(MedarborError, match=r"24 hours after each admission.*--at end"):
        trained("age_sex", "outcome").predict(record(result("a", "2024-06-03", "lactate", 4.1, "mmol/L")))


def test_evaluate_scores_what_predict_answers(labels):
    predictor, events = trained("age_sex", "outcome"), small_record()
    answers = predictor.predict(events, labels=labels.drop("label"))
    assert answers.columns == ["patient_id", "time", "score"]
    tested = answers.join(events.filter(split="test"), on="patient_id", how="semi")
    assert_frame_equal(tested, predictor.predict(events, every_visit=True), check_row_order=False)
    tested = tested.join(labels, on=["patient_id", "time"])
    metrics = dict(predictor.evaluate(events).filter(model="age_sex").select("metric", "value").rows())
    assert metrics["auroc"] == pytest.approx(roc_auc_score(tested["label"], tested["score"]))
    assert metrics["auprc"] == pytest.approx(average_precision_score(tested["label"], tested["score"]))


def test_predict_asks_at_the_runs_own_moments_or_at_the_end_of_each_living_patients_record(labels):
    predictor, events = trained("age_sex", "outcome"), small_record()
    assert_frame_equal(predictor.predict(events).drop("score"), labels.select("patient_id", "time"))
    living = events.filter((pl.col("kind") != "death").all().over("patient_id"))
    ends = living.group_by("patient_id").agg(time=pl.col("known").max()).sort("patient_id")
    assert_frame_equal(predictor.predict(events, at="end").drop("score"), ends)


@pytest.mark.parametrize(
    ("study", "hours"),
    [
        ({}, ["06-04 10"]),
        ({"at": "admission+6h", "every": "6h"}, ["06-03 16", "06-03 22"]),
        ({"outcome": "readmission", "at": "discharge", "within": "30d"}, ["06-03 19"]),
    ],
)
def test_a_patient_who_is_still_in_hospital_gets_a_risk(study, hours):
    now = record(stay("a", "2024-06-03 10:00"), result("a", "2024-06-03 19:00", "lactate", 4.1, "mmol/L"))
    answers = train("prevalence", "outcome", **study).predict(now)
    assert answers["time"].dt.to_string("%m-%d %H").to_list() == hours


def test_with_codes_alone_a_question_sees_no_measurement_and_still_no_discharge_diagnosis():
    study_options = QuestionOptions(**QUESTIONS["outcome"])
    cohort = TrainingSet.read(
        small_record(), "outcome", ReadOptions(record="codes"), CohortOptions(), study_options
    ).cohort
    first = cohort.questions.offsets[:-1][cohort.questions.lengths > 0]
    record, patient = cohort.record, cohort.questions.owners[first[0]]
    seen = record.take(patient[None]).where(
        record.take(patient[None])["known"] <= cohort.questions["time"][0]
    )
    assert {record.nodes[i].partition(":")[0] for i in record["node"]} == {
        "ATC",
        "ICD9CM",
        "ICD9PROC",
        "VISIT",
    }
    assert {record.nodes[i].partition(":")[0] for i in seen["node"]} == {"ATC", "VISIT"}


def test_a_split_by_time_learns_no_answer_from_the_test_period():
    study_options = QuestionOptions(outcome="readmission", at="discharge", within="90d")
    options = CohortOptions(split_by_time=True)
    parts = TrainingSet.read(
        small_record().drop("split"), "outcome", ReadOptions(), options, study_options
    ).split(0)
    assert parts.train.questions["time"].max() + 90 * 86_400e6 < parts.test.first_times.min()


def test_a_split_by_time_censors_the_longer_spans_where_the_test_period_begins():
    def learnt_from(within):
        study = {"outcome": "readmission", "at": "discharge", "within": within, "test_from": "2011-01-01"}
        asked = medarbor.questions(small_record().drop("split"), "outcome", **study)["questions"]
        return asked.filter(pl.col("split") != "test")

    asked, days_left = learnt_from("30d,1y"), pl.datetime(2011, 1, 1) - pl.col("time")
    assert_frame_equal(asked["patient_id", "time"], learnt_from("30d")["patient_id", "time"])
    asked = asked.with_columns(days_left=days_left / pl.duration(days=1))
    assert (asked["duration"] <= asked["days_left"]).all()
    cut = asked.filter(pl.col("days_left") < 365, event=0)
    assert cut["label"].null_count() == cut.height > 0
    assert cut["duration"].to_list() == pytest.approx(cut["days_left"].to_list())


def test_prevalence_gives_each_span_its_rate_where_no_validation_patient_has_an_answer():
    table, study = [], {"within": "30d,1y", **NO_STUDY}
    rows = [stay(f"p{number}", "2020-01-01", "2020-01-05") for number in range(401)]
    for number in range(400):
        days = {0: 10, 1: 100, 2: 200}.get(number % 10)
        table.append((f"p{number}", "2020-01-05", days or 400, int(bool(days))))
    study["labels"] = pl.DataFrame(table, ["patient_id", "time", "duration", "event"], orient="row")
    is_unlabelled = pl.col("patient_id") == "p400"
    events = record(*rows).with_columns(
        split=pl.when(is_unlabelled).then(pl.lit("validation")).otherwise(pl.lit("train"))
    )
    risks = train("prevalence", "outcome", events, **study).predict(events)
    assert risks["score"][:2].to_list() == pytest.approx([0.1, 0.3], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (NO_STUDY, "needs --outcome and --at"),
        ({"labels": "labels.csv"}, "Give one of the two"),
        ({"within": "60y"}, "longer than the data"),
        ({"outcome": "ICD9CM:99999"}, "not a known code"),
        ({"min_age": 140}, "No question is left"),
        ({"rollup": "ccs"}, "does not apply"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(MedarborError, match=message):
        train("prevalence", "outcome", **options)


def test_labels_of_one_class_are_refused(labels):
    tests = small_record().filter(split="test")["patient_id"].implode()
    for label, whose in (
        (pl.lit(0), "None of the"),
        (pl.col("patient_id").is_in(tests), "training patients'"),
    ):
        with pytest.raises(MedarborError, match=f"{whose}.* one class"):
            train("prevalence", "outcome", labels=labels.with_columns(label=label), **NO_STUDY)


def test_the_command_writes_labels_that_read_back_and_accounts_for_everyone(labels, tmp_path, capsys):
    meds = pytest.importorskip("meds")
    import pyarrow.parquet

    events = small_record().with_columns(pl.col("patient_id").str.strip_chars_start("P0"))
    events.write_parquet(data := tmp_path / "events.parquet")
    command = ["labels", str(data), "--outcome", "death", "--at", "admission+24h", "--out"]
    main([*command, str(tmp_path / "labels.csv"), "--json"])
    counts = json.loads(capsys.readouterr().out)
    assert counts["labels"] + sum(step["questions"] for step in counts["left_out"]) == len(
        events.filter(kind="visit")
    )
    assert counts["patients"] + sum(step["patients"] for step in counts["left_out"]) == 120
    main([*command, str(tmp_path / "labels.parquet")])
    assert "left out: already discharged" in capsys.readouterr().out
    meds.LabelSchema.validate(pyarrow.parquet.read_table(tmp_path / "labels.parquet"))
    expected = labels.with_columns(pl.col("patient_id").str.strip_chars_start("P0")).sort(
        "patient_id", "time"
    )
    for name in ("labels.csv", "labels.parquet"):
        assert_frame_equal(medarbor.labels(events, labels=tmp_path / name)[:, :3], expected[:, :3])
    for out, message in (("labels.csv", "--overwrite"), ("events.parquet", "events.parquet")):
        with pytest.raises(SystemExit, match="2"):
            main([*command, str(tmp_path / out)])
        assert message in capsys.readouterr().err


def test_with_max_rows_the_patients_are_sampled_and_the_test_patients_are_found_again(caplog):
    record = small_record().drop("split")
    predictor = train("logistic", "outcome", record, max_rows=len(record) // 2)
    assert re.search(r"a random [4-7]\d of the 120 patients are used", caplog.text)
    predictor.evaluate(record)
    assert "trained on" not in caplog.text
    assert predictor.predict(record)["patient_id"].n_unique() > 70


def test_an_unseen_finding_counts_as_its_group_even_if_another_row_gives_it_a_value():
    def risk(*rows):
        events = record(stay("a", "2024-06-01", "2024-06-09"), *rows)
        return trained("logistic", "outcome").predict(events, at="end").filter(patient_id="a")["score"].item()

    finding = "a,,2024-06-02,observation,ICD9CM,42843"
    measured = "{},,2024-06-02,observation,ICD9CM,42843,,,7"
    assert risk(finding) != risk()
    assert risk(finding, measured.format("b")) == pytest.approx(risk(finding))
    assert risk(finding, measured.format("a")) == pytest.approx(risk(finding))


@pytest.mark.parametrize("model", ["logistic", "age_sex"])
@pytest.mark.parametrize(("validation_cases", "risk"), [(17, 0.11), (50, 0.5)])
def test_validation_moves_the_level_of_risks_far_only_if_its_rate_clearly_differs(
    model, validation_cases, risk
):
    """Of 700 training patients 70 are cases. Among 100 others, 17 can be chance, and 50 cannot."""
    ids = [str(number) for number in range(800)]
    events = record(*(result(each, "2024-01-01", "lactate", 1 + int(each) % 7) for each in ids))
    events = events.with_columns(split=pl.Series(["train"] * 700 + ["validation"] * 100))
    cases = [number < 70 for number in range(700)] + [number < validation_cases for number in range(100)]
    labels = pl.DataFrame({"patient_id": ids, "time": "2024-01-02", "label": cases})
    predictor = train(model, "outcome", events, labels=labels, **NO_STUDY)
    assert predictor.predict(events)["score"].mean() == pytest.approx(risk, abs=0.02)
