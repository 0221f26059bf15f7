from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from medarbor.models.papers.micron import Micron
from tests.models.plain import cross_entropy, multi_hot, visits_of
from tests.support import assert_same_function, randomise, small_events, table, train_tiny, untrained


def micron(**settings):
    """A random model in which the commonest drugs all interact, its cohort and its examples."""
    model, cohort = untrained("micron", "medication", small_events(8), **settings)
    labels = model.schema.labels
    commonest = sorted(labels.nodes[i] for i in np.argsort(-labels.counts)[:8])
    model = Micron(model.config, replace(model.schema, interactions=frozenset(combinations(commonest, 2))))
    return randomise(model, scale=0.3), cohort, model.schema.examples(cohort, "all")


def patients(model, cohort):
    """For each patient and visit, the health vector and the recorded drugs."""
    codes = {kind: visits_of(cohort, kind, known) for kind, known in model.schema.inputs.items()}
    w = torch.cat([layer.weight for layer in model.health.values()], 1)
    for patient, visits in enumerate(visits_of(cohort, "medication", model.schema.labels)):
        sums = [
            torch.cat([model.tables[kind].basic[codes[kind][patient][t]].sum(0) for kind in codes])
            for t in range(len(visits))
        ]
        yield [w @ each + model.health_bias for each in sums], visits


@pytest.mark.parametrize("previous", ["recommended", "recorded"])
def test_the_set_is_the_last_one_with_additions_and_removals(previous):
    model, cohort, examples = micron(previous=previous)
    assert examples.batch.visits.lengths.max() > 3
    stop, add = model.thresholds
    vectors, sets = [], []
    for health, drugs in patients(model, cohort):
        m, held = model.start + model.prescription(health[0]), set(drugs[0])
        for t, given in enumerate(drugs):
            if t:
                m = m + model.prescription(health[t] - health[t - 1])
                held = set(drugs[t - 1]) if previous == "recorded" else held
                held = (held | set(np.flatnonzero(m >= add))) - set(np.flatnonzero(m < stop))
            if given:
                vectors.append(m)
                sets.append(held if t else set(np.flatnonzero(m >= (stop + add) / 2)))
    found = model.medication_vectors(examples.batch)[examples.batch.visits.asked]
    assert_same_function(found, torch.stack(vectors), model.parameters())
    assert [set(np.flatnonzero(row >= (stop + add) / 2)) for row in model(examples.batch)] == sets


@pytest.mark.parametrize("reconstruction", ["divergence", "squared"])
def test_the_loss_has_its_four_parts(reconstruction):
    weights = {"margin_weight": 0.1, "reconstruction_weight": 2, "interaction_weight": 0.3}
    model, cohort, examples = micron(
        dropout=0, interaction_target=0.02, reconstruction=reconstruction, **weights
    )
    interacts, expected, over = model.train().schema.interacts, [], []

    def prediction(p, given):
        margin = F.multilabel_margin_loss(p, torch.tensor(given + [-1] * (len(p) - len(given)))) * len(p)
        return cross_entropy(p, multi_hot(given, len(p))).sum() + 0.1 * margin

    for health, drugs in patients(model, cohort):
        m = [model.start + model.prescription(h) for h in health]
        for t in (t for t, given in enumerate(drugs) if given):
            p = m[t].sigmoid()
            loss = prediction(p, drugs[t])
            if t and drugs[t - 1]:
                loss = 0.75 * loss + 0.25 * prediction(m[t - 1].sigmoid(), drugs[t - 1])
            if t:
                q = (m[t - 1] + model.prescription(health[t] - health[t - 1])).sigmoid()
                divergence = p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()
                loss = loss + 2 * ((q - p).square() if reconstruction == "squared" else divergence).sum()
            chosen = [interacts[pair] for pair in combinations(np.flatnonzero(p >= 0.5), 2)]
            over.append(sum(chosen) > 0.02 * len(chosen))
            expected.append(loss + 0.3 * int(over[-1]) * (torch.tensor(interacts) * torch.outer(p, p)).sum())
    assert 0 < sum(over) < len(over)
    found = model.loss(examples.batch, examples.answers)
    assert_same_function(found, torch.stack(expected), model.parameters())


def test_validation_widens_the_thresholds_until_a_past_drug_is_kept():
    """Everyone has the same diagnosis, so only the first visit's drug tells the second's."""
    drugs = ["A02B", "C09A", "J01D"]
    events = table(**{f"p{i:02}": [f"4019 | | {drugs[i % 3]}"] * 2 for i in range(30)})
    model, cohort = untrained("micron", "medication", events)
    later = model.schema.examples(cohort, "later")
    model.prepare(later, later)
    model.thresholds.zero_()
    model.eval().finish(later, later)
    chosen = model.score(later.batch) >= float(model.thresholds.mean())
    assert np.array_equal(chosen, later.answers.dense(3))


def test_the_paper_recipe_trains():
    predictor = train_tiny("micron", "medication", small_events(10), settings={"recipe": "paper"})
    assert (predictor.settings["first_visits"], predictor.settings["batch_size"]) == (False, 1)
    assert predictor.predict(small_events(10))["score"].is_between(0, 1).all()
