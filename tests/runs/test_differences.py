"""What `evaluate` says of how other data differs from training's."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import medarbor
from tests.support import evaluation

START = datetime(2020, 1, 1)


def site(name, patients, *, censored, births=False):
    """A third have the outcome within the year. With `censored`, half leave early, whatever their fate."""
    rng, ids = np.random.default_rng(len(name)), [f"{name}{i}" for i in range(patients)]
    ages = rng.integers(30, 80, patients)
    rows = pl.DataFrame({"patient_id": ids, "time": START, "kind": "observation", "value": ages * 1.0})
    lab = rows.with_columns(system=pl.lit("LAB"), code=pl.lit("x"), value=rng.normal(size=patients))
    age = rows.with_columns(system=pl.lit("PATIENT"), code=pl.lit("age"))
    if births:
        born = [START - timedelta(days=365 * int(years)) for years in ages]
        age = pl.DataFrame({"patient_id": ids, "time": born, "kind": "birth"})
    comes = np.where(np.arange(patients) % 3 == 0, rng.uniform(100, 300, patients), np.inf)
    leaves = np.where(censored & (np.arange(patients) % 2 == 0), 50.0, 400.0)
    answers = {"duration": np.minimum(comes, leaves), "event": (comes < leaves).astype(int)}
    labels = pl.DataFrame({"patient_id": ids, "time": START + timedelta(days=1), **answers})
    return pl.concat([lab, age], how="diagonal"), labels


@pytest.mark.parametrize("censored", [False, True])
def test_rates_allow_for_censoring_and_a_birth_counts_as_an_age(censored, tmp_path):
    events, labels = site("a", 900, censored=True)
    run = medarbor.train(events, "outcome", "age_sex", labels=labels, within="1y", progress=False)
    events, labels = site("other", 300, censored=censored, births=True)
    labels.write_csv(tmp_path / "labels.csv")
    differences = evaluation(run, events, "--labels", str(tmp_path / "labels.csv"))["differences"]
    [rate] = differences["rates"]
    assert (rate["training"], rate["here"]) == pytest.approx((1 / 3, 1 / 3), abs=0.04)
    assert differences["absent"] == []
