"""One of two local processes, run as `python -m tests.training.worker FOLDER RANK`."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import distributed

from medarbor.errors import MedarborError
from medarbor.experiments.synthetic import synthetic_events
from medarbor.features.cohort import Cohort
from medarbor.tasks.encoding import single_visits
from medarbor.training.checkpoint import Checkpoint
from medarbor.training.loop import TrainingData, fit
from medarbor.training.step import Steps
from tests.support import (
    NETWORKS,
    code_tasks,
    mark,
    provenance_of,
    randomise,
    small_events,
    train_tiny,
    untrained,
    without_noise,
)

SHARDS = {"uneven": [0, 1, 2, 3, 4], "empty": [5]}


def gradients():
    """For each network, stage and kind of shard, the gradient that one step leaves."""
    found = {}
    for name in NETWORKS:
        network, cohort = untrained(name, code_tasks(name)[-1], small_events(10), **without_noise(name))
        schema = randomise(network, scale=0.2).train().schema
        steps = Steps(network)
        for stage in sorted({stage for stage, count in network.config.stages() if count}):
            pretraining = stage == "pretraining"
            examples = single_visits(schema, [cohort]) if pretraining else schema.examples(cohort, "all")
            for shard, patients in SHARDS.items():
                patients, rng = np.array(patients), np.random.default_rng(0)
                network.zero_grad()
                steps.backward(examples, patients, pretraining, rng)
                found[f"{name} {stage} {shard}"] = {
                    key: p.grad.clone() for key, p in network.named_parameters() if p.grad is not None
                }
    return found


def whole_run(out=None):
    """The epochs' figures of a run with enough validation patients to be validated."""
    events = mark(synthetic_events(60), train=1, validation=2)
    settings = without_noise("rnn") | {"epochs": 2, "batch_size": 7}
    epochs = provenance_of(train_tiny("rnn", "medication", events, settings=settings, out=out)).epochs
    return [figure for epoch in epochs for figure in (epoch.loss, epoch.validation)]


def shards_encoded():
    """The first patient of each shard that this process encodes, and the losses, with many small shards."""
    firsts, from_events = [], Cohort.from_events

    def noted(shard):
        firsts.append(shard["patient_id"][0])
        return from_events(shard)

    with patch("medarbor.events.shards.SHARD_ROWS", 300), patch.object(Cohort, "from_events", noted):
        figures = whole_run()
    return firsts, figures


def full_disk(folder):
    """What each process says when only the first cannot write its checkpoint."""
    network, cohort = untrained("rnn", "medication", small_events(10), epochs=2)
    examples = network.schema.examples(cohort, "all")
    try:
        fit(
            network, TrainingData(examples, examples), 0, checkpoint=Checkpoint(folder / "no/such/folder", "")
        )
    except MedarborError as error:
        return str(error)


def main(folder, rank):
    distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
    results = {"gradients": gradients(), "error": full_disk(folder), "run": whole_run(folder / f"run{rank}")}
    results["shards"] = shards_encoded()
    torch.save(results, folder / f"{rank}.pt")

    def die(text, done):
        if rank == 1 and done > 0:
            os._exit(9)

    network, cohort = untrained("rnn", "medication", small_events(10), epochs=5)
    examples = network.schema.examples(cohort, "all")
    fit(network, TrainingData(examples, examples), 0, progress=die)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
