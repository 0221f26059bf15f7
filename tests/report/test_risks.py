from urllib.parse import unquote

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import medarbor
from medarbor.report.views import onset
from medarbor.targets.metrics.risk import Risks
from tests.report.pages import RULE, report
from tests.support import provenance_of
from tests.tasks.cases import small_record, train


def test_an_outcome_opens_with_its_verdict_and_four_curves(risk_page, answers):
    opening = risk_page.text.partition("Performance")[0]
    assert f"Its AUROC is {roc_auc_score(answers['label'], answers['score']):.3f}, against" in opening
    assert "95% paired interval" in opening and "Its probabilities are" in opening
    assert (
        f"own test patients: {len(answers)} questions of {answers['patient_id'].n_unique()} patients"
        in opening
    )
    assert "Readmission within 90 days, asked at each discharge" in opening
    for title in ("ROC", "Precision and recall", "Calibration", "Decision curve"):
        assert f'aria-label="{title}"' in risk_page.source
    assert not any(patient in risk_page.source for patient in answers["patient_id"])


def test_a_threshold_by_hand(risk_page, answers):
    flagged, case = answers["score"].to_numpy() >= 0.3, answers["label"].to_numpy() == 1
    shares = flagged, flagged[case], ~flagged[~case], case[flagged], ~case[~flagged]
    benefit = 1000 * ((flagged & case).mean() - (flagged & ~case).mean() * 0.3 / 0.7)
    rows = risk_page.rows("What each threshold would do, for logistic")
    assert [cell.split()[0] for cell in rows["30%"][:6]] == [
        *(f"{each.mean():.1%}" for each in shares),
        f"{benefit:.1f}",
    ]
    for threshold in list(rows)[1:]:
        assert answers.filter(pl.col("score") >= float(threshold[:-1]) / 100)["patient_id"].n_unique() >= 11


def test_groups_by_age_sex_and_hospital_need_no_file(risk_page, answers):
    women = answers.filter(sex="sex=F")
    patients, questions, predicted, observed, auroc, _ = risk_page.rows("By sex")["F"]
    assert (int(patients), int(questions)) == (women["patient_id"].n_unique(), len(women))
    assert (predicted, observed) == (f"{women['score'].mean():.1%}", f"{women['label'].mean():.1%}")
    assert auroc.startswith(f"{roc_auc_score(women['label'], women['score']):.3f}")
    assert list(risk_page.rows("By hospital")) == ["hospital", "3", "73"]
    assert "65 to under 80" in risk_page.rows("By age")


def test_the_first_table_has_each_part_and_its_cases(risk_page, answers, record):
    rows = risk_page.rows("Who the patients are")
    column = {title: dict(zip(rows[""], cells, strict=True)) for title, cells in rows.items()}
    cases = answers.filter(label=1)
    assert {"training", "training, with the outcome", "validation", "scored"} < set(rows[""])
    assert column["questions"]["scored, with the outcome"] == str(len(cases))
    women = cases.filter(sex="sex=F").height
    assert column["sex F"]["scored, with the outcome"] == f"{women} ({women / len(cases):.0%})"
    everyone = sum(int(column["questions"][part]) for part in ("training", "validation", "scored"))
    assert everyone == len(medarbor.labels(record, **RULE, min_age=40))
    assert not any("" in cells for title, cells in rows.items() if title != "patients")
    assert "smaller groups" not in "".join(rows)

    # Few are censored, so the rate in training is nearly this table's share.
    cases, asked = (int(column["questions"][part]) for part in ("training, with the outcome", "training"))
    rate = risk_page.rows("The outcome's rate")["the outcome"][0]
    assert float(rate[:-1]) == pytest.approx(100 * cases / asked, abs=0.2)


def test_an_attribute_does_not_replace_the_records_own(tmp_path, risk, record):
    people = record.select("patient_id").unique().with_columns(age=50, site=pl.lit("=1+1"))
    page, _ = report(tmp_path, risk, record, attributes=people)
    assert "65 to under 80" in page.rows("By age")
    assert list(page.rows("By age, as in the attributes"))[1:] == ["40 to under 65"]
    saved = [unquote(link) for link in page.links if link.startswith("data:text/csv")]
    assert any("site,patients,questions" in text and "\n'=1+1," in text for text in saved)


def test_the_counts_add_up_through_every_cohort_step(risk_page, answers, record):
    flow = risk_page.flow("Patients and questions")
    assert flow["in the data"] == ["500", f"{record.filter(kind='visit').height:,}"]
    assert "aged under 40" in "".join(flow) and "left out: dead by then" in flow
    assert flow["in the cohort"][1] == f"{len(medarbor.labels(record, **RULE, min_age=40)):,}"
    assert flow["scored"] == [str(answers["patient_id"].n_unique()), str(len(answers))]
    assert risk_page.flow("Rows")["read"] == [f"{record.height:,}"]


def test_the_counts_add_up_with_tables_of_labels_and_splits(tmp_path, risk, record):
    labels = medarbor.labels(record, **RULE).filter(pl.col("patient_id") < "P00200")
    stranger = labels.head(1).with_columns(patient_id=pl.lit("nobody"))
    splits = pl.DataFrame({"patient_id": [f"P{i:05}" for i in range(150)], "split": "test"})
    page, _ = report(tmp_path, risk, record, labels=pl.concat([labels, stranger]), split=splits)
    flow = page.flow("Patients and questions")
    assert "patient not in the data" in "".join(flow)
    assert "A label table gave the questions" in page.text


@pytest.mark.parametrize("task", ["medication", "diagnosis"])
def test_the_counts_add_up_for_visits_with_conditions(tmp_path, record, task):
    page, _ = report(tmp_path, train("repeat", task, record, record="whole", min_age=60), record)
    assert int(page.flow("Patients and visits")["left out: aged under 60"][0]) > 100
    assert any(title.endswith(" by hospital") for title in page.tables)


def test_a_split_by_time_gives_its_cut_dates(tmp_path, record):
    predictor = train("prevalence", "outcome", record, split_by_time=True)
    origin, (page, _) = provenance_of(predictor), report(tmp_path, predictor, record)
    assert (
        f"from {origin.test_from:%F} on, and validation patients from {origin.validation_from:%F}"
        in page.text
    )
    page.flow("Patients and questions")


def test_test_patients_of_one_class_get_a_page_without_a_verdict(tmp_path, record):
    died = record.filter(kind="death")["patient_id"].implode()
    marked = record.with_columns(
        split=pl.when(pl.col("patient_id").is_in(died)).then(pl.lit("train")).otherwise(pl.lit("test"))
    )
    page, _ = report(tmp_path, train("prevalence", "outcome", marked), marked)
    assert "answers give no AUROC" in page.text
    assert 'aria-label="ROC"' not in page.source


def test_onset_has_pooled_curves_and_each_diagnosis(tmp_path, record):
    predictor = train("age_sex", "onset", small_record())
    page, frame = report(tmp_path, predictor, record)
    assert page.tags.count("svg") == 7
    assert "What each threshold would do, for age_sex" in page.tables
    aurocs = [float(row[5]) for row in page.tables["Each diagnosis"][1:]]
    assert np.mean(aurocs) == pytest.approx(frame["value"][0], abs=0.001)
    moved, each = page.tables["The labels whose rate moved most"][1:], page.rows("Each diagnosis")
    assert moved and all(here == "0.0%" or here == each[code][3] for code, *_, here in moved)
    sexes = page.rows("Mean AUROC by sex")
    assert int(sexes["F"][0]) + int(sexes["M"][0]) == int(page.flow("Patients and questions")["scored"][0])


def test_too_many_risks_are_sampled_alike_for_every_model(monkeypatch):
    monkeypatch.setattr(onset, "MOST_RISKS", 3000)
    one, other = onset.Sample(30), onset.Sample(30)
    for patients in np.split(np.arange(10_000), 2):
        for sample, scores in ((one, patients / 1e4), (other, patients * 0.0)):
            piece = onset.Sample(30)
            piece.keep(Risks(scores, patients % 5 == 0, patients))
            sample.merge(piece)
    assert one.share == 0.25
    assert np.array_equal(one.risks().patients, other.risks().patients)
    assert one.risks().scores.mean() == pytest.approx(0.5, abs=0.02)
