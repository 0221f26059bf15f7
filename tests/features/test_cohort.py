from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import medarbor
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.features.cohort import Cohort
from medarbor.readers import ReadOptions, read_events
from tests.support import cohort_of, table

EVENTS = table(b=["4280 4019 | 3995 | C09A", "486", "| | C03C C09A"], a=["486 | | J01D"])


def written(cohort, kind):
    codes = cohort.codes[kind]
    return [" ".join(cohort.nodes[i].partition(":")[2] for i in codes[row]) for row in range(len(codes))]


def test_visits_are_in_time_order_whatever_their_ids_and_rows():
    events = EVENTS.reverse().with_columns(pl.col("visit_id").replace({"v0": "v9"}))
    cohort = cohort_of(events)
    assert cohort.patient_ids.tolist() == ["a", "b"]
    assert cohort.visit_ids.tolist() == ["v9", "v9", "v1", "v2"]
    assert written(cohort, "diagnosis") == ["486", "4019 4280", "486", ""]
    assert written(cohort, "medication") == ["J01D", "C09A", "", "C03C C09A"]
    assert cohort.codes["diagnosis"].positions.tolist() == [1, 2, 1, 1]
    assert cohort.counts("medication") == {"ATC:C03C": 1, "ATC:C09A": 2, "ATC:J01D": 1}


def test_the_same_string_in_two_systems_is_two_codes():
    cohort = cohort_of(table(a=["V4501 ICD10CM:V4501"]))
    assert cohort.counts("diagnosis") == {"ICD10CM:V4501": 1, "ICD9CM:V4501": 1}


def test_subsets_keep_each_patients_own_visits():
    cohort = cohort_of(EVENTS)
    assert written(cohort.take(np.array([1, 0])), "diagnosis") == ["4019 4280", "486", "", "486"]
    kept = cohort.before(cohort.times[2])
    assert written(kept, "diagnosis") == ["486", "4019 4280"]


def test_recoding_merges_splits_and_drops_codes():
    changes = {"ICD9CM:4280": ["ICD9CM:4019"], "ICD9CM:486": ["X:1", "X:2"], "ATC:C09A": []}
    cohort = cohort_of(EVENTS).recode(lambda node: changes.get(node, [node]))
    assert written(cohort, "diagnosis") == ["1 2", "4019", "1 2", ""]
    assert written(cohort, "medication") == ["J01D", "", "", "C03C"]


def test_the_fingerprint_ignores_ids_and_row_order():
    renamed = EVENTS.reverse().with_columns(
        pl.col("patient_id").replace({"a": "z"}), pl.col("visit_id") + "x"
    )
    assert cohort_of(renamed).fingerprint() == cohort_of(EVENTS).fingerprint()


def test_the_fingerprint_stays_what_saved_predictors_hold():
    assert cohort_of(EVENTS).fingerprint() == "e3ad872aa37420a5642737f0f2d6ce49"


@pytest.mark.parametrize(
    "change",
    [
        pl.col("code").replace({"3995": "3996"}),
        pl.col("time") + timedelta(hours=1),
        pl.col("position") + 1,
        pl.lit("train").alias("split"),
        pl.when(visit_id="v1").then(pl.lit("a")).otherwise("patient_id").alias("patient_id"),
    ],
)
def test_the_fingerprint_follows_the_records(change):
    changed = cohort_of(EVENTS.with_columns(change))
    assert changed.fingerprint() != cohort_of(EVENTS).fingerprint()


def test_a_cohort_is_the_same_from_parts_as_from_the_whole_table():
    events = read_events(synthetic_record(9), ReadOptions(record="whole")).frame()
    parts = events.with_columns(part=pl.col("patient_id").rle_id() // 4).partition_by(
        "part", include_key=False
    )
    whole, joined = Cohort.from_events(events), Cohort.join(map(Cohort.from_events, parts))
    assert joined.nodes == whole.nodes
    assert joined.signatures.tolist() == whole.signatures.tolist()
    assert joined.counts("diagnosis") == cohort_of(medarbor.read(synthetic_record(9))).counts("diagnosis")
    np.testing.assert_equal(dict(joined.record.columns), whole.record.columns)
