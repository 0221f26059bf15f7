from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from medarbor.features.batch import Batch
from medarbor.features.ragged import offsets_of
from medarbor.features.record import DAY, OBSERVATION, Record
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.fitted import Ranges
from medarbor.models.encoders.series import Rows, Series
from medarbor.models.encoders.summaries import FEATURE_KINDS, Summaries
from medarbor.models.encoders.timeline import Measured, TimelineEncoder, ancestor_sums
from medarbor.terminology import Ontology

VARIABLES = Vocabulary.build(
    {"D:a1": 9, "D:a2": 1, "LAB:k": 9, "LAB:k |mg": 9}, Ontology({"D:a1": ["D:a"], "D:a2": ["D:a"]})
)
NAN = np.nan


def asked(sizes, patients, times, **columns):
    columns |= {"own_time": np.ones(sum(sizes), bool), "kind": np.full(sum(sizes), OBSERVATION)}
    record = Record(offsets_of(np.array(sizes)), columns, VARIABLES.nodes)
    return Batch.of(record, np.arange(len(VARIABLES)), None, patients, times, times)


def timeline(*questions, age=NAN):
    """Each question is about a patient of its own. A row is a variable, days ago, a value and a position."""
    nodes, days, values, positions = zip(*(row for rows in questions for row in rows), strict=True)
    batch = asked(
        [len(rows) for rows in questions],
        np.arange(len(questions)),
        np.zeros(len(questions), np.int64),
        node=np.array([VARIABLES.index[node] for node in nodes]),
        value=np.array(values, np.float32),
        time=-np.rint(np.array(days) * DAY).astype(np.int64),
        known=np.zeros(len(days), np.int64),
        position=np.array(positions, np.uint8),
    )
    return replace(batch, age=np.full(len(batch), age, np.float32), days_since_index_event=batch.female)


def labs(*pairs, node="LAB:k"):
    return [(node, days, value, 255) for days, value in pairs]


def summarised(rows, age=NAN):
    """Every feature by name, with windows of 1 and 30 days and usual values from 0 to 10."""
    summaries, size = Summaries(VARIABLES, 1000), len(VARIABLES)
    summaries.ranges.fit(np.array([2, 2, 3, 3]), np.array([0.0, 10, 0, 10]), size)
    summaries.fitted.update(windows=[[1, 30, np.inf]] * 2, features=np.arange(len(FEATURE_KINDS) * size))
    row = summaries(timeline(rows, age=age))
    return {summaries.name(i): value for i, value in zip(row.indices, row.data.tolist(), strict=True)}


def test_codes_are_counted_in_each_window_and_under_their_ancestors():
    found = summarised([("D:a1", 400, NAN, 1), ("D:a1", 20, NAN, 2), ("D:a2", 0.5, NAN, 1)], age=70)
    assert {name: value for name, value in found.items() if ":root" not in name} == {
        "count of D:a1": 2,
        "count of D:a1 in 30 d": 1,
        "count of D:a2": 1,
        "count of D:a2 in 30 d": 1,
        "count of D:a2 in 1 d": 1,
        "count of D:a": 3,
        "count of D:a in 30 d": 2,
        "count of D:a in 1 d": 1,
        "principal of D:a2 in 1 d": 1,
        "principal of D:a in 1 d": 1,
        "days since D:a1": 20,
        "days since D:a2": 0.5,
        "age": 70,
    }


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]], ids=["in time", "reported late"])
def test_values_are_summarised_in_the_order_of_their_measurement(order):
    rows = labs((40, 2), (20, 8), (0, 5))
    found = summarised([rows[i] for i in order])
    expected = {"first": 2, "last": 5, "change": 3, "last change": -3, "mean": 5, "least": 2, "greatest": 8}
    expected |= {"sum": 15, "spread": 6**0.5, "trend": 3 / 40 * np.std([40, 20, 0])}
    assert {name: found[f"{name} of LAB:k"] for name in expected} == pytest.approx(expected)
    assert (found["mean of LAB:k in 30 d"], found["mean of LAB:k in 1 d"]) == (6.5, 5)
    assert "spread of LAB:k in 1 d" not in found


def test_a_zero_is_not_missing_units_stay_apart_and_an_impossible_value_is_cut():
    found = summarised(labs((0, 0)) + labs((1, 735), (0, 4), (0, np.inf), node="LAB:k |mg"))
    assert 0 < found["last of LAB:k"] < 1e-10
    assert found["mean of LAB:k |mg"] == 7


def test_a_few_impossible_values_do_not_move_the_usual_range():
    ranges, values = Ranges(), np.append(np.linspace(7, 7.8, 998), [0, 735])
    ranges.fit(np.zeros(1000, np.int64), values, 2)
    assert_allclose(ranges["table"][:, 0], [7, 7.4, 7.8, 0.2], atol=0.01)
    assert ranges.varies.tolist() == [True, False]


def test_the_windows_follow_the_data_and_copies_are_dropped():
    rng, summaries = np.random.default_rng(0), Summaries(VARIABLES, 1000)
    hours = np.arange(47, -1, -1) / 24
    summaries.fit(timeline(*(labs(*zip(hours, rng.random(48), strict=True))[i:] for i in range(5))))
    names = {summaries.name(i) for i in range(len(summaries))}
    assert {"mean of LAB:k in 6 h", "mean of LAB:k in 1 d", "count of LAB:k"} <= names
    assert "count of :root" not in names


def test_a_rare_code_without_a_vector_has_its_ancestors():
    table = ancestor_sums(VARIABLES, 3, 1, most=len(VARIABLES) - 1)
    rare, group, root = (VARIABLES.nodes.index(node) for node in ("D:a2", "D:a", ":root"))
    assert rare not in table.owners
    assert torch.allclose(
        table(np.array([rare]))[0], 0.5 * table.basic[np.isin(table.owners, [group, root])].sum(0)
    )


def test_the_recurrent_network_tells_rising_from_falling():
    rising, falling = labs((2, 1), (1, 5), (0, 3)), labs((2, 5), (1, 1), (0, 3))
    both, network = timeline(rising, falling, [], rising), Measured(VARIABLES, 2, 4, 8)
    network.fit(both.timeline)
    first, second, empty, again = network(both, Rows.of(both), 0).detach()
    assert not torch.allclose(first, second, atol=1e-4)
    assert torch.allclose(first, again, atol=1e-6)
    assert not empty.any()


@pytest.fixture(scope="module")
def stays():
    """Five patients, asked twelve times each. Rows are reported up to two days late."""
    rng, rows = np.random.default_rng(0), 5 * 80
    known, nodes = np.sort(rng.integers(0, 10 * DAY, (5, 80))).ravel(), rng.integers(0, 4, rows)
    return asked(
        [80] * 5,
        np.arange(5).repeat(12),
        np.sort(rng.integers(-DAY, 11 * DAY, (5, 12))).ravel(),
        node=nodes,
        value=np.where(nodes < 2, NAN, rng.normal(1000, 1, rows)).astype(np.float32),
        time=known - rng.integers(0, 2 * DAY, rows) * (rng.random(rows) < 0.3),
        known=known,
        position=rng.integers(1, 3, rows).astype(np.uint8),
    )


@pytest.mark.parametrize("most_copies", [10_000, 50, 0])
def test_questions_that_share_their_rows_get_the_statistics_of_those_that_each_knew(
    stays, most_copies, monkeypatch
):
    monkeypatch.setattr("medarbor.models.encoders.series._MOST_COPIES", most_copies)
    summaries, line = Summaries(VARIABLES, 1000), stays.timeline
    summaries.ranges.fit(np.array([2, 2]), np.array([0.0, 2000]), len(VARIABLES))
    summaries.fitted.update(
        windows=[[1, 4, np.inf]] * 2, features=np.arange(len(FEATURE_KINDS) * len(VARIABLES))
    )
    for question, row in enumerate(summaries(stays)):
        found = dict(zip(map(summaries.name, row.indices), row.data.tolist(), strict=True))
        for span, window in ((1, " in 1 d"), (4, " in 4 d"), (np.inf, "")):
            own = (line.questions == question) & (line.variables == 2) & (line.days_ago <= span)
            order = np.argsort(-line.days_ago[own])
            values, days = line.values[own][order].astype(float), line.days_ago[own][order]
            assert found.get(f"count of LAB:k{window}", 0) == len(values)
            if len(values) < 2:
                continue
            expected = {"mean": values.mean(), "least": values.min(), "greatest": values.max()}
            expected |= {"spread": values.std(), "trend": -np.polyfit(days, values, 1)[0] * days.std()}
            if not window:
                expected |= {"first": values[0], "last": values[-1], "last change": values[-1] - values[-2]}
            own = {name: found[f"{name} of LAB:k{window}"] for name in expected}
            assert own == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("late", [1, 5000])
def test_results_that_come_weeks_late_do_not_copy_a_stay_for_each_question(late):
    rows, rng = 50_000, np.random.default_rng(0)
    known = np.linspace(0, 35 * DAY, rows).astype(np.int64)
    times = known.copy()
    times[-late:] = rng.integers(0, 20 * DAY, late)
    columns = {"node": np.full(rows, 2), "value": np.ones(rows, np.float32), "position": np.ones(rows)}
    hours = np.arange(1, 35 * 24 + 1) * (DAY // 24)
    stay = asked([rows], np.zeros(len(hours), np.int64), hours, time=times, known=known, **columns)
    series = Series(stay, Rows.of(stay))
    assert np.array_equal(series.counts, stay.seen)
    assert len(series.rows.times) < 15 * rows


def test_a_timelines_vector_is_the_same_whichever_other_questions_are_asked(stays):
    encoder = TimelineEncoder(VARIABLES, 1, 8).eval()
    encoder.fit(stays)
    alone = [encoder(stays.take(np.array([question]))) for question in range(len(stays))]
    torch.testing.assert_close(encoder(stays), torch.cat(alone))
