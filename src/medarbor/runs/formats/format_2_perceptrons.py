"""Part of format 2's `arbor` for an outcome: small networks on the scaled summaries of a timeline."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ints, Ragged
from medarbor.features.visit_sequences import VisitSequences
from medarbor.models.base import Model, Network, NetworkConfig, Share
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.heads.summary_table import SummaryConfig, SummaryTable
from medarbor.models.ops import bag, like
from medarbor.tasks.schema import Schema
from medarbor.training.loop import TrainingData, fit

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_WIDTH, _BATCH, _STEPS_AN_EPOCH, _RATE, _DECAY = 32, 512, 40, 0.04, 2
_WEIGHTS = ("inputs", "biases", "outputs", "base")


class PerceptronConfig(SummaryConfig):
    perceptrons: Annotated[int, Field(ge=0, le=64)] = Field(
        4, description="The small networks on the summaries, whose log-odds are averaged."
    )
    perceptron_epochs: PositiveInt = 8
    summary_dropout: Share = Field(0.5, description="The share of summaries left out in training those.")


class Perceptrons(FittedArrays):
    """Their size follows the summaries that training chooses, so they are kept as arrays."""

    def __init__(self) -> None:
        super().__init__(**{name: np.zeros(0, np.float32) for name in _WEIGHTS})

    def fit(self, config: PerceptronConfig, owner: Model, table: SummaryTable, deadline: float) -> None:
        seed = torch.initial_seed()  # the run's, which training sets just before `finish`
        network = _Trainable(config, owner.schema, table).to(owner.anchor.device)
        # Each question is a patient of its own, with no rows to read, so steps are even and well mixed.
        numbers, zeros = np.arange(len(table)), np.zeros(len(table), np.int64)
        plain = {field.name: getattr(table.batch, field.name) for field in fields(Batch)}
        batch = replace(_SummarisedBatch(**plain, summaries=table.rows), seen=zeros)
        train = Examples(numbers, zeros + 1, batch, zeros, zeros, table.answers, zeros)
        fit(network, TrainingData(train, train.take(numbers[:0])), seed, deadline=deadline)
        trained = (weights.detach().cpu().numpy() for weights in network.weights())
        self.update(**dict(zip(_WEIGHTS, trained, strict=True)))

    def forward(self, rows: "csr_matrix") -> Floats:
        """Questions by periods."""
        scores: Floats = _members(rows, *(torch.from_numpy(self[name]) for name in _WEIGHTS)).mean(0).numpy()
        return scores

    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())


@dataclass(frozen=True)
class _SummarisedBatch(Batch):
    """A batch that brings its summaries along, so that they are made once and not in every epoch."""

    summaries: "csr_matrix"

    def take(self, questions: Ints, visits: VisitSequences | None = None) -> "_SummarisedBatch":
        some = super().take(questions, visits)
        assert isinstance(some, _SummarisedBatch)
        return replace(some, summaries=self.summaries[questions])


class _Trainable(Network):
    def __init__(self, own: PerceptronConfig, schema: Schema, table: SummaryTable) -> None:
        (count, features), members = table.rows.shape, own.perceptrons
        reach = max(table.rows.nnz / count, 10) ** -0.5
        schedule = {"epochs": own.perceptron_epochs, "min_steps": _STEPS_AN_EPOCH * own.perceptron_epochs}
        steps = {"batch_size": _BATCH, "learning_rate": _RATE * reach, "weight_decay": _DECAY}
        super().__init__(NetworkConfig.model_validate(schedule | steps), schema)
        self.dropout, self.shift = own.summary_dropout, table.shift
        self.means = np.bincount(table.rows.indices, table.rows.data, features) / count
        self.inputs = nn.Parameter(torch.randn(features, members * _WIDTH) * reach / 2)
        self.biases = nn.Parameter(torch.zeros(members * _WIDTH))
        self.outputs = nn.Parameter(torch.randn(members, _WIDTH) * _WIDTH**-0.5 / 2)
        self.base = nn.Parameter(like(np.tile(table.log_odds, members), self.biases))

    def weights(self) -> list[Tensor]:
        """The summaries are centred through the biases, which keeps them sparse."""
        return [self.inputs, self.biases - self.tensor(self.means) @ self.inputs, self.outputs, self.base]

    def forward(self, batch: Batch) -> Tensor:
        assert isinstance(batch, _SummarisedBatch)
        rows = batch.summaries.copy()
        rows.data *= (torch.rand(rows.nnz) >= self.dropout).numpy() / np.float32(1 - self.dropout)
        rows.eliminate_zeros()
        return _members(rows, *self.weights()) + self.shift

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        return self.schema.task.target_type.loss(self(batch), answers).mean(0)


def _members(rows: "csr_matrix", inputs: Tensor, biases: Tensor, outputs: Tensor, base: Tensor) -> Tensor:
    """Members by questions by periods."""
    cells = Ragged(rows.indices.astype(np.int64), rows.indptr.astype(np.int64))
    hidden = F.gelu(bag(inputs, cells, like(rows.data, inputs)) + biases)
    shared = (hidden.view(len(hidden), *outputs.shape) * outputs).sum(2)
    return shared.T[:, :, None] + base.view(len(outputs), 1, -1)
