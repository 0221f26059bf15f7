"""Each test runs on the CPU, and on a GPU wherever there is one."""

import numpy as np
import pytest
import torch

from medarbor.experiments.synthetic import synthetic_events
from medarbor.training.hardware import training_hardware
from medarbor.training.loop import TrainingData, fit
from tests.support import NETWORKS, code_tasks, same_weights, untrained

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=gpu)])


@pytest.mark.parametrize("target", [torch.float64, pytest.param("cuda", marks=gpu)], ids=str)
def test_a_model_that_has_scored_can_be_moved(target):
    model, cohort = untrained("arbor", "diagnosis")
    batch = model.schema.examples(cohort, "all").batch
    before = model.eval().score(batch)
    np.testing.assert_allclose(model.to(target).score(batch), before, atol=1e-4)


def test_loaded_weights_replace_the_cached_vectors():
    (model, cohort), other = untrained("arbor", "diagnosis"), untrained("arbor", "diagnosis", seed=1)[0]
    batch = model.schema.examples(cohort, "all").batch
    model.eval().score(batch)
    model.load_state_dict(other.state_dict())
    np.testing.assert_array_equal(model.score(batch), other.eval().score(batch))


@gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_two_runs_on_a_gpu_give_equal_weights(name):
    def run():
        network, cohort = untrained(name, code_tasks(name)[-1], synthetic_events(200))
        examples = network.schema.examples(cohort, "all")
        with training_hardware("cuda", 1) as device:
            fit(network.to(device), TrainingData(examples, examples), 0)
        return network

    assert same_weights(run(), run())
    assert not torch.are_deterministic_algorithms_enabled()
