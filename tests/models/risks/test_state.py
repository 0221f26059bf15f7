"""The state that arbor's encoder reads, against its definition, and its cost."""

import tracemalloc
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import medarbor
from medarbor.features.batch import Batch
from medarbor.features.ragged import offsets_of
from medarbor.features.record import DAY, OBSERVATION, Record
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.state import STATISTICS, StateReader
from medarbor.terminology import Ontology
from tests.models.risks.wards import START, trained

NODES = ("LAB:a", "LAB:b", "LOCAL:x", "LOCAL:y")
ROUNDING = {"atol": 1 / 256}


@pytest.fixture(scope="module")
def batch():
    """Twelve patients, asked six times each. Rows are reported up to two days late."""
    rng, rows = np.random.default_rng(0), 30
    known = np.sort(rng.integers(0, 10 * DAY, (12, rows))).ravel()
    nodes = rng.integers(0, 4, len(known))
    columns = {
        "known": known,
        "time": known - rng.integers(0, 2 * DAY, len(known)),
        "own_time": np.ones(len(known), bool),
        "kind": np.full(len(known), OBSERVATION),
        "node": nodes,
        "value": np.where(nodes < 2, rng.normal(size=len(known)), np.nan).astype(np.float32),
        "position": rng.integers(1, 3, len(known)),
    }
    record = Record(offsets_of(np.full(12, rows)), columns, NODES)
    times = np.sort(rng.integers(-DAY, 11 * DAY, (12, 6))).ravel()
    return Batch.of(record, np.arange(4), None, np.arange(12).repeat(6), times, times)


@pytest.fixture(scope="module")
def reader(batch):
    reader = StateReader(Vocabulary.build(dict.fromkeys(NODES, 1), Ontology({})), 8)
    reader.fit(batch)
    return reader


def seen_rows(batch, question, node):
    """The rows of one node that a question sees, in the order in which they happened, and their days ago."""
    record, rows = batch.record, batch.rows()[question]
    rows = rows[record["node"][rows] == node]
    rows = rows[np.argsort(record["time"][rows])]
    return rows, (batch.times[question] - record["time"][rows]) / DAY


def test_a_measurements_statistics_are_those_of_the_rows_that_were_known(batch, reader):
    state, long = reader(batch), reader.fitted["value_scales"][1]
    for question, node in np.ndindex(len(batch), 2):
        found = dict(zip(STATISTICS, state.measurements[question, reader.fitted["slots"][node]], strict=True))
        rows, days_ago = seen_rows(batch, question, node)
        if not len(rows):
            assert not any(found.values())
            continue
        values = reader.ranges.standardise(np.full(len(rows), node), batch.record["value"][rows])
        weights = np.exp(-days_ago / long)
        expected = {
            "first": values[0],
            "last": values[-1],
            "count, ever": np.log1p(len(rows)),
            "count, long": np.log1p(weights.sum()),
            "mean, long": np.average([*values, values[-1]], weights=[*weights, 0.01]),
        }
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1 / 256)
        assert values.mean() - 0.02 <= found["greatest, ever"] <= values.max() + 0.01


def test_a_codes_weights_are_those_of_the_rows_that_were_known(batch, reader):
    state = reader(batch)
    for question, node in np.ndindex(len(batch), 2):
        rows, days_ago = seen_rows(batch, question, 2 + node)
        cell = (state.codes.rows == question) & (state.codes.values == 2 + node)
        assert cell.sum() == bool(len(rows))
        if len(rows):
            short, long = np.exp(-days_ago[-1] / reader.fitted["code_scales"])
            expected = (
                1 + np.log(len(rows)) / 2,
                short,
                long,
                short * (batch.record["position"][rows[-1]] == 1),
            )
            assert_allclose(state.code_weights[:, cell].ravel(), expected, **ROUNDING)


def test_the_state_is_the_same_whichever_questions_are_asked_and_in_whatever_order(batch, reader):
    whole, some = reader(batch), np.random.default_rng(1).permutation(len(batch))[:40]
    for questions in (some, np.sort(some), some[:1], some[:0]):
        state = reader(batch.take(questions))
        assert_array_equal(state.measurements, whole.measurements[questions])
        assert_array_equal(state.codes.values, whole.codes.take(questions).values)


@pytest.mark.parametrize("name", ["arbor", "boosted", "retain"])
def test_the_questions_of_a_long_stay_share_its_rows(name):
    """Each question with its own copy of the rows would need several GiB."""
    seconds = np.arange(200_000) * 15
    stay = pl.DataFrame({"seconds": seconds, "value": 5 + np.sin(seconds)}).select(
        "value",
        patient_id=pl.lit("long"),
        time=START + pl.duration(seconds="seconds"),
        kind=pl.lit("observation"),
        system=pl.lit("LAB"),
        code=pl.lit("marker"),
    )
    hours = pl.DataFrame({"patient_id": "long", "time": [START + timedelta(hours=h) for h in range(1, 833)]})
    predictor = trained(name)
    tracemalloc.start()
    risks = predictor.predict(stay, labels=hours)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert risks["score"].is_between(0, 1).sum() == 832
    assert peak < 100 * 2**20
    if name == "arbor":
        assert len(medarbor.vectors(predictor, stay, labels=hours[:3])) == 3
