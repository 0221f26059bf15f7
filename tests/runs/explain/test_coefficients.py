"""A reader with only coefficients.csv and a patient's rows gets the risks that `predict` gives."""

import csv
import io
from datetime import datetime, timedelta
from functools import cache
from math import asinh, exp, log, prod
from pathlib import Path
from statistics import fmean, median, pstdev

import numpy as np
import polars as pl
import pytest

import medarbor
from tests.support import saved, small_events, train_tiny

ASKED, DAY = datetime(2015, 1, 1, 10), timedelta(days=1)
COLUMNS = ["patient_id", "visit_id", "time", "kind", "system", "code", "value", "unit"]
FORMULA, RARE = "=HYPERLINK(1)", "seen by Dr Quimby"


@cache
def site(seed=0, patients=400, hazard=1.0):
    """Labs that are missing, repeated or absurd, and codes. Creatinine, heart failure and age matter."""
    rng, rows, labels = np.random.default_rng(seed), [], []
    for i in range(patients):
        age, kidney, failing = rng.integers(30, 90), rng.lognormal(0, 0.5), rng.random() < 0.3
        own = [(700, "observation", "PATIENT", "age", float(age), None)] * (i % 25 > 0)
        own += [(700, "observation", "PATIENT", f"sex={'FM'[i % 2]}", None, None)]
        codes = ["I10", *[rng.choice(["I509", "I5022"])] * failing, *["E119"] * (i % 3 == 0)]
        own += [(rng.integers(1, 600), "diagnosis", "ICD10CM", code, None, None) for code in codes]
        for day in rng.choice(np.arange(1, 600), rng.integers(0, 5), replace=False):
            value = (
                rng.choice([40.0, 90.0]) if rng.random() < 0.004 else round(kidney * rng.lognormal(0, 0.1), 2)
            )
            own += [(day, "observation", "LOINC", "2160-0", value, "mg/dL")]
            own += [(day, "observation", "LOCAL", FORMULA, float(rng.integers(0, 9)), "points")]
        own += [(5, "observation", "LOCAL", RARE, 1.0 + i, None)] * (i < 9)
        patient = f"s{seed}p{i:03}"
        for day, kind, *rest in own:
            rows.append(
                (patient, f"v{day}" if kind == "diagnosis" else None, ASKED - int(day) * DAY, kind, *rest)
            )
        rate = hazard * 0.08 * kidney**2 * (1 + 3 * failing) * exp((age - 60) / 25)
        waits = [rng.uniform(1, 8), rng.exponential(1 / rate), rng.exponential(12 * exp((60 - age) / 20))]
        labels.append((patient, ASKED, 365.25 * min(waits), int(np.argmin(waits))))
    return (
        pl.DataFrame(rows, COLUMNS, orient="row", infer_schema_length=None),
        pl.DataFrame(labels, ["patient_id", "time", "duration", "event"], orient="row"),
    )


@cache
def trained(model, within, competing=True, **settings):
    events, labels = site()
    labels = labels if competing else labels.with_columns(pl.col("event") % 2)
    return medarbor.train(
        events, "outcome", model, labels=labels, within=within, settings=settings, progress=False
    )


def sheet(run):
    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text.removeprefix("'") or None

    text = io.StringIO(saved(run)["coefficients.csv"].decode("utf-8-sig"))
    return [{name: cell(value) for name, value in row.items()} for row in csv.DictReader(text)]


def chart(events, patient, table):
    """Each row's code, its value and its days ago, oldest first. A visit is a row too."""
    possible = max(row["possible_high"] or 0 for row in table if row["code"] == "TEST:creatinine")
    is_impossible = (pl.col("code") == "2160-0") & (pl.col("value") > possible)
    rows = events.filter(~is_impossible, patient_id=patient).sort("time")
    visits = rows.drop_nulls("visit_id").unique("visit_id")
    return [
        (f"{system}:{code}".replace("LOINC:2160-0", "TEST:creatinine"), value, (ASKED - time) / DAY)
        for system, code, value, time in rows.select("system", "code", "value", "time").rows()
    ] + [("VISIT:visit", None, (ASKED - time) / DAY) for time in visits["time"].sort()]


def summary(term, rows):
    """The `x` of a term, or None."""
    statistic = term["statistic"]
    if statistic == "age":
        return next((value + days / 365.25 for code, value, days in rows if code == "PATIENT:age"), None)
    if statistic == "female":
        return float(any(code == "PATIENT:sex=F" for code, _, _ in rows))
    if statistic == "days since the index event":
        return 0
    codes = term["includes"].split(" | ") if term["includes"] else [term["code"]]
    own = [row for row in rows if row[0] in codes and row[2] * 24 <= (term["hours"] or np.inf)]
    if not own or statistic == "count":
        return len(own) or None
    if statistic == "log days since":
        return log(1 / 24 + own[-1][2])
    low, high = (term["result_low"], term["result_high"]) if term["result_high"] else (-np.inf, np.inf)
    values, times = [median([low, value, high]) for _, value, _ in own], [-days for _, _, days in own]
    of_any = {"last": values[-1], "first": values[0], "least": min(values), "greatest": max(values)}
    of_any |= {"mean": fmean(values), "sum": sum(values)}
    if statistic in of_any or len(own) == 1:
        return of_any.get(statistic)
    return {
        "change": values[-1] - values[0],
        "last change": values[-1] - values[-2],
        "spread": pstdev(values),
        "trend": np.polyfit(times, values, 1)[0] * pstdev(times),
    }[statistic]


def total(table, rows, column="coefficient"):
    """Each term by the formula that stands in its own row."""
    functions = {"MEDIAN": lambda *three: median(three), "LN": log, "ASINH": asinh, "ABS": abs}
    return sum(
        eval(term["formula"], functions, term | {"x": x, "coefficient": term[column] or 0})
        for term in table
        if term["shape"] and (x := summary(term, rows)) is not None
    )


def constants(table, statistic):
    return [row for row in table if row["statistic"] == statistic]


def chances_by_cox(table, rows):
    ratios = {name: exp(total(table, rows, name)) for name in ("coefficient", "competing_coefficient")}
    incidence, hazard, by_span = 0, 0, {None: 0}
    for step in constants(table, "baseline hazard"):
        a, b = ((step[name] or 0) * ratio for name, ratio in ratios.items())
        incidence += exp(-hazard) * (1 - exp(-(a + b))) * a / (a + b)
        hazard += a + b
        by_span[step["within"]] = incidence
    (slope,), ends = constants(table, "calibration slope"), list(by_span.values())
    for before, after, level in zip(ends, ends[1:], constants(table, "calibration intercept"), strict=False):
        q = median([slope["low"], (after - before) / (1 - before), slope["high"]])
        yield 1 / (1 + exp(-(level["coefficient"] + slope["coefficient"] * log(q / (1 - q)))))


def risks_by_hand(table, rows):
    chances = [
        1 / (1 + exp(-(row["coefficient"] + total(table, rows)))) for row in constants(table, "intercept")
    ]
    chances = chances or list(chances_by_cox(table, rows))
    return [1 - prod(1 - chance for chance in chances[: i + 1]) for i in range(len(chances))]


def assert_gives_the_risks(run):
    (events, labels), table = site(seed=1, patients=60), sheet(run)
    by_hand = [
        risk
        for patient in labels["patient_id"]
        for risk in risks_by_hand(table, chart(events, patient, table))
    ]
    found = run.predict(events, labels=labels.select("patient_id", "time"))["score"]
    assert found.std() > 0.05
    assert by_hand == pytest.approx(found.to_list(), abs=5e-7)


@pytest.mark.parametrize(
    ("model", "within", "competing", "settings"),
    [
        ("logistic", "3y", True, {}),
        ("logistic", "1y,3y", True, {"terms": 4}),
        ("cox", "3y", False, {}),
        ("cox", "1y,3y", True, {"terms": 4}),
    ],
)
def test_the_table_gives_the_risks_also_after_recalibration(model, within, competing, settings):
    run, (events, labels) = (
        trained(model, within, competing, **settings),
        site(seed=2, patients=300, hazard=2),
    )
    assert_gives_the_risks(run)
    again = medarbor.recalibrate(run, events, labels=labels)
    assert sheet(again) != sheet(run)
    assert_gives_the_risks(again)


@pytest.mark.parametrize("model", ["logistic", "cox"])
def test_a_card_has_the_few_terms_that_matter_in_plain_units(model):
    terms = [row for row in sheet(trained(model, "1y,3y", True, terms=4)) if row["shape"]]
    assert len(terms) <= 4 and {term["shape"] for term in terms} == {"linear"}
    by_name = {term["term"].partition(",")[0]: term for term in terms}
    assert by_name["Creatinine"]["unit"] == "mg/dL" and by_name["Creatinine"]["coefficient"] > 0
    assert by_name["Age"]["unit"] == "years" and 0.015 < by_name["Age"]["coefficient"] < 0.08
    assert any(term["term"].startswith("I50") and term["coefficient"] > 0 for term in terms)


def test_test_patients_have_no_say_in_a_card():
    events, labels = site()
    is_test = pl.col("patient_id").str.ends_with("0")
    events = events.with_columns(split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train")))
    changed = labels.with_columns(event=pl.when(is_test).then(1).otherwise("event"))
    options = {"within": "3y", "settings": {"terms": 3}, "progress": False}
    one, other = (
        medarbor.train(events, "outcome", "cox", labels=each, **options) for each in (labels, changed)
    )
    assert sheet(one) == sheet(other)


def test_cells_stay_text_and_hold_no_rare_text():
    text = saved(trained("logistic", "3y", True))["coefficients.csv"].decode()
    assert f"'{FORMULA}" in text and "Quimby" not in text
    assert not [cell for row in csv.reader(io.StringIO(text)) for cell in row if cell.startswith("=")]


def test_an_old_run_that_is_saved_again_gets_the_table_and_other_models_have_none(tmp_path):
    old = medarbor.load(Path(__file__).parents[2] / "release/format-2/logistic-outcome")
    old.save(tmp_path / "run")
    assert "Age" in pl.read_csv(tmp_path / "run/coefficients.csv", infer_schema=False)["term"]
    trained("prevalence", "3y").save(tmp_path / "run", overwrite=True)
    assert not (tmp_path / "run/coefficients.csv").exists()


@pytest.mark.parametrize("settings", [{}, {"terms": 2}])
def test_each_label_of_a_regression_on_codes_has_its_rows(settings):
    events = small_events()
    run = train_tiny("logistic", "diagnosis", settings={"strength": 0.5} | settings)
    table = sheet(run)
    level, *pieces = (row for row in table if row["label"] == "all")
    for patient, system, code, found in run.predict(events, top=2)[
        "patient_id", "system", "code", "score"
    ].rows():
        own = events.filter(patient_id=patient).unique(["visit_id", "system", "code"])
        codes = (own["system"] + ":" + own["code"]).to_list()
        intercept, *terms = (row for row in table if row["label"] == f"{system}:{code}")
        assert len(terms) <= settings.get("terms", np.inf)
        score = intercept["coefficient"] + sum(row["coefficient"] * codes.count(row["code"]) for row in terms)
        slopes = (
            row["coefficient"] * (median([row["low"], score, row["high"]]) - row["centre"]) for row in pieces
        )
        assert 1 / (1 + exp(-level["coefficient"] - sum(slopes))) == pytest.approx(found, abs=1e-6)
