"""One gradient step, the same on one process as on many."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints
from medarbor.models.base import Network
from medarbor.training.hardware import processes, rank, together, total
from medarbor.training.precision import mixed_precision

Part = tuple[Ints, Batch]
"""Some of the examples' questions, and their batch."""


def summed_loss(
    network: Network,
    examples: Examples,
    pretraining: bool = False,
    rng: np.random.Generator | None = None,
    part: Part | None = None,
) -> Tensor:
    """`count` gives the number that makes it a mean."""
    config, (questions, batch) = network.config, part or _whole(examples)
    with mixed_precision(network.anchor.device, network.training and config.mixed_precision):
        if pretraining:
            return network.pretraining_loss(batch).sum()
        if rng is not None and config.code_dropout and network.schema.inputs:
            batch = batch.drop_codes(config.code_dropout, rng)
        losses = network.loss(batch, examples.answers.take(questions))
    if config.average_over == "patient":
        losses = losses / network.tensor(examples.sizes[examples.owners[questions]].astype(float))
    return losses.sum()


def count(network: Network, examples: Examples, patients: Ints) -> int:
    return int(examples.sizes[patients].sum()) if network.config.average_over == "visit" else len(patients)


class _Loss(nn.Module):
    """`DistributedDataParallel` needs a module whose `forward` is all that a step computes."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.nothing = nn.Parameter(network.anchor.new_zeros(()))
        """The loss of a process that has no patient in a step, and must still join the others."""

    def forward(self, examples: Examples, pretraining: bool, rng: np.random.Generator, part: Part) -> Tensor:
        if not len(examples):
            return self.nothing * 0
        return summed_loss(self.network, examples, pretraining, rng, part)


class Steps:
    """Under `torchrun`, making one gives all processes the first one's weights."""

    def __init__(self, network: Network) -> None:
        self.network, self.loss = network, _Loss(network)
        self.shared = None
        if processes() > 1:
            self.shared = DistributedDataParallel(self.loss, find_unused_parameters=True)
            self.shared.broadcast_buffers = False  # from now on, since no step changes them

    def backward(
        self, examples: Examples, patients: Ints, pretraining: bool, rng: np.random.Generator
    ) -> float:
        """Leave the gradient of the mean loss over `patients` in every process, and return that loss.

        The processes' shares are uneven, so each divides its sum by the mean count, never by its own. Long
        records come in parts, whose gradients add up before the last part's exchanges them.
        """
        network, device, value = self.network, self.network.anchor.device, 0.0
        mean_count = count(network, examples, patients) / processes()

        def loss_of(part: Part) -> Tensor:
            summed: Tensor = (self.shared or self.loss)(mine, pretraining, rng, part)
            return summed / mean_count

        with together(device):
            mine = examples.take(_own_share(examples, patients))
            parts = network.parts(mine.batch) if len(mine) and not pretraining else iter([_whole(mine)])
            part = next(parts)
            with self.shared.no_sync() if self.shared else nullcontext():
                for following in parts:
                    value, part = value + _backward(loss_of(part)), following
            loss = loss_of(part)
        return total([value + _backward(loss)], device)[0] / processes()


def _whole(examples: Examples) -> Part:
    return np.arange(len(examples.batch)), examples.batch


def _backward(loss: Tensor) -> float:
    torch.autograd.backward(loss)
    return loss.item()


def _own_share(examples: Examples, patients: Ints) -> Ints:
    """This process's patients. The costliest are dealt first, there and back, so that none waits long."""
    if processes() == 1:
        return patients
    turns = np.arange(len(patients)) % (2 * processes())
    dealt = patients[np.argsort(-examples.costs[patients], kind="stable")]
    mine: Ints = dealt[np.minimum(turns, 2 * processes() - 1 - turns) == rank()]
    return mine
