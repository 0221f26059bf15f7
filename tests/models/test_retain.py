import numpy as np
import pytest
import torch

from medarbor.events.schema import KINDS
from tests.models.plain import cross_entropy, multi_hot, visits_of
from tests.support import assert_same_function, randomise, small_events, untrained


def plain_logits(model, visits):
    """Steps 1 to 5 for the last of `visits`, each a multi-hot vector over all input codes."""
    w_emb = torch.cat([table.basic for table in model.code_tables().values()]).T
    v = [w_emb @ x for x in reversed(visits[-model.config.window :])]
    g = h = None
    e, beta = [], []
    for v_j in v:
        g, h = model.alpha_gru.cell(v_j, g), model.beta_gru.cell(v_j, h)
        e.append(model.alpha.weight[0] @ g)
        beta.append(torch.tanh(model.beta.weight @ h + model.beta.bias))
    alpha = torch.stack(e).softmax(0)
    coefficients = [a * model.output.weight @ (b[:, None] * w_emb) for a, b in zip(alpha, beta, strict=True)]
    context = sum(a * b * v_j for a, b, v_j in zip(alpha, beta, v, strict=True))
    return model.output.weight @ context + model.output.bias, coefficients[::-1]


def histories(model, cohort):
    """For each patient, each step's multi-hot vector: the visit's diagnoses, and the drugs before it."""
    parts = []
    for kind, known in model.schema.inputs.items():
        patients = visits_of(cohort, kind, known)
        patients = [[[], *visits[:-1]] for visits in patients] if kind == "medication" else patients
        parts.append([torch.stack([multi_hot(codes, known.size) for codes in visits]) for visits in patients])
    return [list(torch.cat(kinds, 1)) for kinds in zip(*parts, strict=True)]


def questions(model, cohort):
    examples = model.schema.examples(cohort, "all")
    batch, steps = examples.batch, histories(model, cohort)
    asked = [
        steps[examples.patients[batch.visits.owners[i]]][: batch.visits.step_numbers[i] + 1]
        for i in batch.visits.asked
    ]
    return examples, asked


@pytest.mark.parametrize(("task", "window"), [("medication", 32), ("medication", 2), ("diagnosis", 32)])
def test_scores_and_loss_follow_the_paper(task, window):
    model, cohort = untrained("retain", task, small_events(8), window=window)
    model = randomise(model, scale=0.3)
    examples, asked = questions(model, cohort)
    assert max(map(len, asked)) > 2
    logits = torch.stack([plain_logits(model, visits)[0] for visits in asked])
    p = logits.sigmoid() if task == "medication" else logits.softmax(1)
    truth = torch.tensor(examples.answers.dense(p.shape[1])).double()
    assert_same_function(model(examples.batch).sigmoid(), p, model.parameters())
    loss = model.loss(examples.batch, examples.answers)
    assert_same_function(loss, cross_entropy(p, truth).sum(1), model.parameters())


def test_contributions_are_the_papers_and_add_up_to_the_score():
    model, cohort = untrained("retain", "medication", small_events(8))
    model = randomise(model)
    examples, asked = questions(model, cohort)
    found = model.contributions(examples.batch)

    first_drug = model.schema.inputs["diagnosis"].size
    columns = found.codes + first_drug * (found.kinds == KINDS.index("medication"))
    ages = examples.batch.visits.step_numbers[found.steps]
    for row, visits in enumerate(asked):
        mine, coefficients = np.flatnonzero(found.rows == row), plain_logits(model, visits)[1]
        assert sorted([ages[i], columns[i]] for i in mine) == torch.stack(visits).nonzero().tolist()
        expected = torch.stack([coefficients[ages[i]][:, columns[i]] for i in mine])
        torch.testing.assert_close(found.values[mine], expected)
        torch.testing.assert_close(expected.sum(0) + model.output.bias, model(examples.batch)[row])
