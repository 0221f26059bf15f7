"""The shift from visits to steps, and the batches that come of it."""

import numpy as np
import pytest

from medarbor.events.schema import KINDS
from medarbor.runs.differences import Differences
from medarbor.runs.tally import RecordTally
from medarbor.tasks.encoding import single_visits
from medarbor.tasks.schema import Schema
from medarbor.terminology import Ontology
from tests.support import cohort_of, small_events, table, task_of

EVENTS = table(
    a=["4019 | 3995 | C09A", "4280 | | C03C C09A", "486 | 966", "311 | | N06A"],
    b=["25000 4019 | | A10A"],
)


def build(events=EVENTS, *, hierarchy=None, fall_back=True, **task):
    task = task_of(**task)
    cohort = cohort_of(events).recode(task.canonical)
    return Schema.build(task, cohort, KINDS, hierarchy=hierarchy, fall_back=fall_back), cohort


def written(rows, vocabulary):
    return [" ".join(vocabulary.nodes[i].partition(":")[2] for i in rows[row]) for row in range(len(rows))]


def steps(schema, examples, kind):
    return written(examples.batch.visits.codes[kind], schema.inputs[kind])


def test_a_medication_step_holds_its_own_diagnoses_and_the_last_visits_drugs():
    schema, cohort = build(target="medication")
    examples = schema.examples(cohort, "all")
    assert steps(schema, examples, "diagnosis") == ["4019", "4280", "486", "311", "25000 4019"]
    assert steps(schema, examples, "procedure") == ["3995", "", "966", "", ""]
    assert steps(schema, examples, "medication") == ["", "C09A", "C03C C09A", "", ""]
    assert written(examples.batch.visits.history, schema.labels) == ["", "C09A", "C03C C09A", "", ""]
    assert examples.batch.visits.gaps.tolist() == [0, 30, 30, 30, 0]
    assert examples.batch.visits.asked.tolist() == [0, 1, 3, 4]
    assert written(examples.answers, schema.labels) == ["C09A", "C03C C09A", "N06A", "A10A"]
    later = schema.examples(cohort, "later")
    assert (later.batch.visits.asked.tolist(), later.patients.tolist(), schema.answer_count) == (
        [1, 3],
        [0],
        4,
    )


def test_hidden_current_codes_lag_too():
    schema, cohort = build(target="medication", hide_current_codes=True)
    examples = schema.examples(cohort, "all")
    assert steps(schema, examples, "diagnosis") == ["", "4019", "4280", "486", ""]
    assert steps(schema, examples, "procedure") == ["", "3995", "", "966", ""]


@pytest.mark.parametrize(
    ("target", "asked", "answers"),
    [("diagnosis", [0, 1, 2], ["4280", "486", "311"]), ("procedure", [1], ["966"])],
)
def test_the_other_tasks_ask_for_the_next_visit_that_has_an_answer(target, asked, answers):
    schema, cohort = build(target=target)
    examples = schema.examples(cohort, "later")
    assert (examples.batch.visits.asked.tolist(), written(examples.answers, schema.labels)) == (
        asked,
        answers,
    )
    assert steps(schema, examples, "medication") == ["C09A", "C03C C09A", ""][: asked[-1] + 1]
    assert written(examples.batch.visits.history, schema.labels) == steps(schema, examples, target)


@pytest.mark.parametrize("target", KINDS)
def test_latest_asks_once_for_everyone_and_holds_no_answer(target):
    schema, cohort = build(target=target)
    examples = schema.examples(cohort, "latest")
    assert (examples.batch.visits.asked.tolist(), examples.patients.tolist()) == ([3, 4], [0, 1])
    assert not len(examples.answers.values)
    assert ("N06A" in steps(schema, examples, "medication")) == (target != "medication")


def test_single_visits_are_unshifted():
    schema, cohort = build(target="medication")
    visits = single_visits(schema, [cohort, cohort.take(np.array([1]))])
    assert steps(schema, visits, "medication") == ["C09A", "C03C C09A", "", "N06A", "A10A", "A10A"]
    assert visits.batch.visits.lengths.tolist() == [1] * 6


@pytest.mark.parametrize(("fall_back", "placed", "ignored"), [(True, ["", "401"], 2), (False, ["", ""], 3)])
def test_an_unseen_code_falls_back_to_its_nearest_known_ancestor(fall_back, placed, ignored):
    schema, _ = build(target="diagnosis", fall_back=fall_back)
    cohort = cohort_of(table(new=["LOCAL:x 8208", "4011 | | C09A"]))
    assert steps(schema, schema.examples(cohort, "latest"), "diagnosis") == placed
    assert Differences(schema, None, RecordTally.of(schema, cohort, [])).code_counts == {
        "codes": 4,
        "fell_back": 3 - ignored,
        "ignored": ignored,
    }


def test_a_users_hierarchy_places_unseen_codes():
    hierarchy = Ontology({"X:a": ["X:G"], "X:b": ["X:G"]})
    schema, _ = build(table(p=["X:a", "X:a"]), target="diagnosis", hierarchy=hierarchy)
    assert steps(schema, schema.examples(cohort_of(table(q=["X:b"])), "latest"), "diagnosis") == ["G"]


def test_unseen_answers_are_counted_once_a_label():
    cohort = cohort_of(table(new=["486", "4019 5849 5845 8208"]))
    for rollup, answer, unseen in ((None, "4019", 3), ("category", "401", 2)):
        schema, _ = build(target="diagnosis", rollup=rollup)
        examples = schema.examples(cohort, "later")
        assert (written(examples.answers, schema.labels), examples.unseen.tolist()) == ([answer], [unseen])


def test_rollup_changes_the_labels_and_not_the_inputs():
    schema, cohort = build(table(a=["4019 4011", "4011 4280"]), target="diagnosis", rollup="category")
    examples = schema.examples(cohort, "later")
    assert dict(zip(schema.labels.index, schema.labels.counts, strict=True)) == {
        "ICD9CM:401": 2,
        "ICD9CM:428": 1,
    }
    assert steps(schema, examples, "diagnosis") == ["4011 4019"]
    assert written(examples.batch.visits.history, schema.labels) == ["401"]


def test_top_codes_keeps_the_commonest_and_asks_for_no_other():
    schema, cohort = build(table(a=["4019 486", "4019 311", "4280"]), target="diagnosis", top_codes=1)
    examples = schema.examples(cohort, "later")
    assert (list(schema.labels.index), list(schema.inputs["diagnosis"].index)) == (["ICD9CM:4019"],) * 2
    assert (examples.batch.visits.asked.tolist(), examples.unseen.tolist()) == ([0], [0])


def test_canonical_codes():
    task = task_of("medication", translate="icd10")
    nodes = ("ATC:C09AA05", "ICD9CM:4019", "ICD10CM:I10", "LOCAL:x")
    assert [list(task.canonical(n)) for n in nodes] == [
        ["ATC:C09A"],
        ["ICD10CM:I10"],
        ["ICD10CM:I10"],
        ["LOCAL:x"],
    ]


def test_had_and_recent_look_only_backwards_within_a_patient():
    schema, cohort = build(target="medication")
    batch = schema.examples(cohort, "all").batch
    had = [np.flatnonzero(row) for row in batch.visits.had(schema.labels.size)]
    assert written(had, schema.labels) == ["", "C09A", "C03C C09A", ""]
    assert [batch.visits.recent(3)[row].tolist() for row in range(4)] == [[0], [1, 0], [3, 2, 1], [4]]


def test_taking_patients_equals_encoding_them_alone():
    schema, cohort = build(small_events(), target="medication")
    examples = schema.examples(cohort, "later")
    taken = examples.take(np.array([7, 2, 11]))
    direct = schema.examples(cohort.take(taken.patients), "later")
    assert written(taken.answers, schema.labels) == written(direct.answers, schema.labels)
    assert all(steps(schema, taken, kind) == steps(schema, direct, kind) for kind in KINDS)
    assert all(
        (getattr(taken.batch.visits, f) == getattr(direct.batch.visits, f)).all()
        for f in ("offsets", "asked", "gaps")
    )


def test_a_partition_respects_both_limits_and_lets_a_long_patient_stand_alone():
    events = table(**{f"p{i}": ["486"] * n for i, n in enumerate([1, 1, 1, 1, 9, 2, 3, 1])})
    schema, cohort = build(events, target="diagnosis")
    runs = schema.examples(cohort, "latest").partition(np.arange(8), 3, 5)
    assert [run.tolist() for run in runs] == [[0, 1, 2], [3], [4], [5, 6], [7]]


def test_code_dropout_drops_its_share_of_inputs_only():
    schema, cohort = build(small_events(), target="medication")
    batch = schema.examples(cohort, "all").batch.visits
    thinned = batch.drop_codes(0.3, np.random.default_rng(0))
    kept, whole = (sum(len(codes.values) for codes in b.codes.values()) for b in (thinned, batch))
    assert kept / whole == pytest.approx(0.7, abs=0.03)
    assert thinned.history is batch.history
