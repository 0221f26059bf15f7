from functools import cache

import numpy as np
import polars as pl
import pytest

from medarbor.experiments.synthetic import synthetic_events
from medarbor.models.base import Model
from tests.support import table, train_tiny, trained

PATIENT = table(
    p=["4019 25000 | 3995 | C09A A10A", "4019 4280 | | C09A C03C", "4019 486 | 9604 | J01D"],
)


def probability(predictor, events, code):
    """By way of `predict`, which shares nothing with the removal."""
    return predictor.predict(events, top=10_000).filter(code=code)["score"].item()


def reasons(predictor, events, code):
    explained = predictor.explain(events, codes=code, reasons=100).drop_nulls("reason_code")
    return {row["reason_code"]: row for row in explained.rows(named=True)}


@pytest.mark.parametrize(
    ("name", "task", "label"),
    [("rnn", "medication", "C03C"), ("hap", "diagnosis", "4019"), ("repeat", "medication", "C03C")],
)
def test_effects_are_what_predict_gives_for_the_edited_record(name, task, label):
    predictor = trained(name, task)
    whole, found = probability(predictor, PATIENT, label), reasons(predictor, PATIENT, label)
    assert found

    def points(gone):
        return pytest.approx(100 * (whole - probability(predictor, PATIENT.filter(~gone), label)), abs=1e-3)

    for code in found.keys() & {"4019", "C09A", "C03C"}:
        everywhere = pl.col("code") == code
        assert found[code]["points"] == points(everywhere)
        for visit in found[code]["visits"]:
            assert visit["points"] == points(everywhere & (pl.col("visit_id") == visit["visit_id"]))


def test_only_what_the_model_may_see_is_a_reason():
    def visits(predictor):
        found = reasons(predictor, PATIENT, "C03C").values()
        return {(one["reason_kind"], visit["visit_id"]) for one in found for visit in one["visits"]}

    earlier = {(kind, visit) for kind in ("diagnosis", "medication") for visit in ("v0", "v1")}
    assert visits(trained("rnn", "medication")) == earlier | {("diagnosis", "v2")}
    assert visits(train_tiny("rnn", "medication", hide_current_codes=True)) == earlier


def test_a_record_with_nothing_to_remove():
    assert not reasons(trained("repeat", "medication"), table(p=["4019 | | C09A"]), "C03C")


def test_a_record_too_long_for_one_batch_has_the_same_reasons(monkeypatch):
    whole = reasons(trained("hap", "diagnosis"), PATIENT, "4019")
    monkeypatch.setattr(Model, "chunk_steps", 7)
    for code, reason in reasons(trained("hap", "diagnosis"), PATIENT, "4019").items():
        assert reason["points"] == pytest.approx(whole[code]["points"], abs=1e-3)


def test_a_long_record_is_broken_down_by_visit_only_at_its_end():
    visits = reasons(trained("hap", "diagnosis"), table(p=["4019 486"] + ["4019"] * 14), "4019")["4019"][
        "visits"
    ]
    assert [visit["points"] is None for visit in visits] == [True] * 5 + [False] * 10


@cache
def planted():
    """The synthetic cohort with one more rule: whoever has V1582 in a visit gets P01A in it."""
    events = synthetic_events(400, 0)
    visits = events.unique(["patient_id", "visit_id"], maintain_order=True).sample(fraction=0.2, seed=0)
    rule = [
        visits.with_columns(kind=pl.lit(kind), system=pl.lit(system), code=pl.lit(code), position=None)
        for kind, system, code in [("diagnosis", "ICD9CM", "V1582"), ("medication", "ATC", "P01A")]
    ]
    events = pl.concat([events, *rule], how="vertical_relaxed")
    settings = {
        "embedding": 32,
        "hidden": 32,
        "epochs": 15,
        "batch_size": 32,
        "learning_rate": 0.02,
        "dropout": 0,
    }
    return train_tiny("rnn", "medication", events, settings=settings)


def newcomers(count):
    events = synthetic_events(3 * count, 1).filter(pl.col("time").n_unique().over("patient_id") > 1)
    return events.partition_by("patient_id")[:count]


def test_a_planted_rule_is_found():
    for events in newcomers(5):
        last = events.tail(1).with_columns(
            kind=pl.lit("diagnosis"), system=pl.lit("ICD9CM"), code=pl.lit("V1582")
        )
        first, second = planted().explain(pl.concat([events, last]), codes="P01A", reasons=2).rows(named=True)
        assert (first["reason_code"], first["visits"][0]["visit_id"]) == ("V1582", last["visit_id"].item())
        assert first["points"] > max(30, 2 * abs(second["points"]))


def test_a_record_of_very_many_codes_is_searched_in_groups_and_says_so(monkeypatch, caplog):
    codes = synthetic_events(400, 0).filter(kind="diagnosis")["code"].unique().sort().to_list()
    events = table(p=[" ".join(codes[start::12]) for start in range(12)] + ["V1582 4019"])
    one_by_one = planted().explain(events, codes="P01A", reasons=1)
    monkeypatch.setattr("medarbor.runs.explain.reasons.MANY_VARIABLES", 100)
    monkeypatch.setattr("medarbor.runs.explain.reasons.MOST_ROWS_COPIED", 100)
    assert "searched in groups" not in caplog.text
    searched = planted().explain(events, codes="P01A", reasons=1)
    assert "searched in groups" in caplog.text
    assert searched["reason_code"].item() == one_by_one["reason_code"].item() == "V1582"
    assert searched["points"].item() == pytest.approx(one_by_one["points"].item(), abs=1e-3)


def test_removing_the_top_codes_moves_the_score_far_more_than_removing_random_ones():
    predictor, rng, drops = planted(), np.random.default_rng(0), []
    for events in newcomers(25):
        label, whole = predictor.predict(events, top=4).select("code", "score").row(3)
        found = reasons(predictor, events, label)
        raising = sorted(found, key=lambda code: -found[code]["points"])
        picks = raising[:3], rng.choice(events["code"].unique().sort(), 3, replace=False).tolist()
        without = (events.filter(~pl.col("code").is_in(gone)) for gone in picks)
        drops.append([whole - probability(predictor, rest, label) for rest in without])
    top, random = np.abs(drops).mean(0)
    assert top > 0.2
    assert top > 3 * random
