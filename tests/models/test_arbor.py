from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch

import medarbor
from medarbor.experiments.synthetic import synthetic_events
from medarbor.models import configure
from medarbor.models.encoders import series
from medarbor.models.encoders.code_tables import thin_lineages
from medarbor.models.encoders.visits import RecentVisits
from medarbor.models.heads import copy_terms
from tests.support import (
    assert_same_function,
    mark,
    randomise,
    saved,
    scores,
    table,
    train_tiny,
    untrained,
    without_noise,
)

RECORDS = table(a=["4280 4019", "42822", "4019 4280", "25000"], b=["25000", "4019"])


def test_a_code_is_the_sum_of_its_own_and_its_ancestors_vectors():
    model, _ = untrained("arbor", "diagnosis", RECORDS, group_growth=1)
    codes = model.code_tables()["diagnosis"]
    known = codes.vocabulary
    line = [known.index["ICD9CM:42822"], *(known.group_index[f"ICD9CM:{c}"] for c in ("4282", "428"))]
    assert set(line) < set(known.lineages[line[0]].tolist())
    expected = sum(codes.basic[node] for node in known.lineages[line[0]])
    torch.testing.assert_close(codes(np.array(line[:1]))[0], expected)


def test_the_past_is_summarised_for_labels_and_their_groups():
    model, cohort = untrained("arbor", "diagnosis", RECORDS)
    labels, batch = model.schema.labels, model.schema.examples(cohort, "all").batch
    recent = RecentVisits.of(batch.visits, 32, lag=0, use_gaps=True)
    past = copy_terms.History.of(batch.visits, recent, labels.lineages, use_positions=True)

    def facts(node):  # of patient a, asked after the third visit
        [entry] = np.flatnonzero((past.questions == 2) & (past.nodes == node))
        return past.facts[:, entry]

    heart_failure = facts(labels.index["ICD9CM:4280"])
    faded = (1 + 0.6**2) / (1 + 0.6 + 0.6**2)
    assert heart_failure == pytest.approx([1, 2 / 3, faded, np.log(2), 0, 0, 0, np.log(2) / 2, 1])
    systolic = facts(labels.index["ICD9CM:42822"])
    assert systolic[[0, 1, 4, 5, 6]] == pytest.approx([0, 1 / 3, np.log(2), np.log(31) / 4, 1])
    assert facts(labels.group_index["ICD9CM:428"])[:2] == pytest.approx([1, 1])
    assert labels.index["ICD9CM:25000"] not in past.nodes[past.questions < 3]


def test_sampled_negatives_give_the_whole_loss_on_average(monkeypatch):
    monkeypatch.setattr("medarbor.models.heads.labels._NEGATIVES", 20)
    model, cohort = untrained("arbor", "medication", members=1, given_size=False, **without_noise("arbor"))
    examples = model.schema.examples(cohort, "all").take(np.arange(2))
    model = randomise(model, scale=0.1)
    with torch.no_grad():
        whole = model.loss(examples.batch, examples.answers).sum().item()
        plain = torch.nn.functional.binary_cross_entropy_with_logits(
            model(examples.batch), model.multi_hot(examples.answers), reduction="sum"
        )
        sampled = [model.train().loss(examples.batch, examples.answers).sum().item() for _ in range(150)]
    assert whole == pytest.approx(plain.item())
    assert np.std(sampled) > 0
    assert np.mean(sampled) == pytest.approx(whole, rel=0.01)


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        ("gaps", lambda e: e.with_columns(e["time"] + (e["time"] - e["time"].min()))),
        ("positions", lambda e: e.with_columns(3 - e["position"])),
    ],
)
def test_a_part_that_is_switched_off_changes_no_score(setting, change):
    for used in (True, False):
        predictor = train_tiny("arbor", "diagnosis", settings={setting: used, "members": 1})
        assert np.array_equal(scores(predictor, RECORDS), scores(predictor, change(RECORDS))) != used


def test_a_given_hierarchy_adds_to_the_built_in_one_unless_told_otherwise(tmp_path):
    (tmp_path / "tree.csv").write_text("child,parent\n4280,pump\n4019,pump\n")
    for both in (True, False):
        settings = {"both_hierarchies": both, "members": 1}
        predictor = train_tiny(
            "arbor", "diagnosis", settings=settings, hierarchy=f"ICD9CM={tmp_path}/tree.csv"
        )
        labels = pl.read_parquet(saved(predictor)["vocabulary.parquet"]).filter(role="label")
        parents = {node.lower() for node in labels["node"][labels.filter(node="ICD9CM:4280")["parents"][0]]}
        assert parents == ({"icd9cm:pump", "icd9cm:428"} if both else {"icd9cm:pump"})


def test_a_hundred_patients_are_enough_to_match_the_baselines():
    events = mark(synthetic_events(400, 3), train=7, validation=1, test=24)
    predictor = medarbor.train(events, "medication", settings={"members": 1}, progress=False, threads=1)
    jaccard = dict(predictor.evaluate(events).filter(metric="jaccard").select("model", "value").rows())
    assert jaccard["arbor"] >= max(jaccard["frequency"], jaccard["repeat"])


def test_the_ensemble_is_the_mean_of_members_that_share_nothing():
    whole, cohort = untrained("arbor", "diagnosis", members=3, **without_noise("arbor"))
    whole, single = randomise(whole, scale=0.1), untrained("arbor", "diagnosis", members=1)[0].double()
    examples = whole.schema.examples(cohort, "all")
    scores_and_losses = []
    for member in range(3):
        along = {name: int(name == "head.bias" or name.endswith("basic")) for name in whole.state_dict()}
        single.load_state_dict({k: w.chunk(3, along[k])[member] for k, w in whole.state_dict().items()})
        with torch.no_grad():
            scores_and_losses.append(
                (single.eval()(examples.batch), single.loss(examples.batch, examples.answers))
            )
    means = [torch.stack(each).mean(0) for each in zip(*scores_and_losses, strict=True)]
    torch.testing.assert_close([whole(examples.batch), whole.loss(examples.batch, examples.answers)], means)


@pytest.mark.parametrize("task", ["medication", "diagnosis"])
def test_sections_of_long_records_give_the_whole_batchs_scores_and_gradients(task, monkeypatch):
    model, cohort = untrained("arbor", task, synthetic_events(12), window=2, dropout=0, input_dropout=0)
    model, examples = randomise(model).train(), model.schema.examples(cohort, "all")
    assert examples.batch.visits.step_numbers.max() > 3

    def run():
        parts = list(model.parts(examples.batch))
        losses = (model.loss(part, examples.answers.take(questions)) for questions, part in parts)
        return torch.cat([*(model(part).flatten() for _, part in parts), *losses])

    whole = run()
    monkeypatch.setattr(series, "MOST_ROWS", 200)
    assert len(list(model.parts(examples.batch))) > 5
    assert_same_function(run(), whole, list(model.parameters()))


def test_a_group_is_used_only_if_it_is_much_larger_than_those_below_it():
    model, _ = untrained("arbor", "diagnosis", table(a=["42821 42822", "4280 4281 4289 42830 4019"]))
    known = model.schema.labels

    def used(*limits):
        return [known.nodes[i] for i in thin_lineages(known, *limits)[known.index["ICD9CM:42822"]]]

    assert used(1) == [known.nodes[i] for i in known.lineages[known.index["ICD9CM:42822"]]]
    assert used(2) == ["ICD9CM:42822", "ICD9CM:4282", "ICD9CM:428"]
    assert used(3) == ["ICD9CM:42822", "ICD9CM:428"]
    assert used(2, 5) == ["ICD9CM:42822", "ICD9CM:4282"]


def test_broad_and_narrow_groups_hand_down_the_same_terms(monkeypatch):
    model, cohort = untrained("arbor", "diagnosis", group_growth=1, largest_copied_group=None)
    model, batch = randomise(model, scale=0.1).eval(), model.schema.examples(cohort, "all").batch
    one_by_one = model.score(batch)
    monkeypatch.setattr(copy_terms, "_BROAD", 2)
    np.testing.assert_allclose(model.score(batch), one_by_one, atol=1e-6)


def test_the_losss_gradient_is_that_of_its_values():
    settings = without_noise("arbor") | {"members": 2, "group_growth": 1}
    model, cohort = untrained("arbor", "diagnosis", RECORDS, **settings)
    model, examples = randomise(model, scale=0.2).train(), model.schema.examples(cohort, "all")

    def loss():
        return model.loss(examples.batch, examples.answers) @ torch.arange(1.0, 5, dtype=torch.float64)

    loss().backward()
    for name, weights in model.named_parameters():
        direction, ends = torch.randn_like(weights), []
        for step in (1e-7, -2e-7, 1e-7):
            weights.data += step * direction
            ends.append(loss().item())
        slope = (ends[0] - ends[1]) / 2e-7
        assert (weights.grad * direction).sum().item() == pytest.approx(slope, rel=1e-4, abs=1e-6), name


def test_settings_follow_the_size_of_the_data_unless_they_are_given():
    def sized(questions, task="diagnosis", each=2, **given):
        return configure("arbor", task, given).sized(questions, questions // each, given)

    assert sized(10_000) == sized(10_000, each=40) == configure("arbor", "diagnosis", {})
    assert (sized(300_000).members, sized(300_000, members="8").members) == (1, 8)
    assert (sized(10_000, "medication").members, sized(300_000, "medication").members) == (4, 1)
    assert sized(300_000).epochs < sized(30_000).epochs < sized(10_000).epochs
    assert sized(30_000, each=40).epochs == sized(30_000).epochs // 2
    assert sized(30_000, each=40, epochs=10).epochs == 10


def lab_led_events(patients=120):
    """Each visit's drug follows from a glucose result of the day before, and from nothing else."""
    high = np.random.default_rng(0).random((patients, 2)) < 0.5
    visits = {
        f"p{i}": [f"4019 | | {'A10A' if each else 'C09A'}" for each in own] for i, own in enumerate(high)
    }
    codes = table(**visits)
    results = codes.filter(kind="medication").select(
        "patient_id",
        time=pl.col("time") - timedelta(days=1),
        kind=pl.lit("observation"),
        system=pl.lit("LOCAL"),
        code=pl.lit("glucose"),
        value=pl.when(code="A10A").then(300.0).otherwise(90.0),
    )
    return mark(pl.concat([codes, results], how="diagonal"), train=4, validation=1, test=1)


@pytest.fixture(scope="module")
def lab_led():
    settings = {"members": 2, "epochs": 12, "batch_size": 16, "weight_decay": 0.1, "learning_rate": 0.02}
    events = lab_led_events()
    return events, {
        record: train_tiny("arbor", "medication", events, settings=settings, record=record)
        for record in ("codes", "whole")
    }


def test_with_the_whole_record_drugs_follow_from_lab_results(lab_led):
    events, predictors = lab_led
    jaccard = {
        record: each.evaluate(events).filter(model="arbor", metric="jaccard")["value"].item()
        for record, each in predictors.items()
    }
    assert jaccard["codes"] < 0.7
    assert jaccard["whole"] > 0.9


def test_a_result_from_after_the_question_changes_no_score(lab_led):
    events, predictors = lab_led
    later = events.filter(kind="observation").unique("patient_id", keep="last")
    later = later.with_columns(pl.col("time") + timedelta(days=20), value=390 - pl.col("value"))
    assert predictors["whole"].predict(pl.concat([events, later])).equals(predictors["whole"].predict(events))


def test_a_model_of_the_whole_record_is_saved_whole(lab_led, tmp_path):
    events, predictors = lab_led
    predictors["whole"].save(tmp_path / "run")
    assert medarbor.load(tmp_path / "run").predict(events).equals(predictors["whole"].predict(events))
