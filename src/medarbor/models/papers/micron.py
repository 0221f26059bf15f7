"""MICRON (Yang, Xiao, Glass and Sun, IJCAI 2021)."""

from itertools import combinations_with_replacement
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ragged
from medarbor.models.base import DrugNetworkConfig, Share, Width
from medarbor.models.encoders.code_tables import PlainTable
from medarbor.models.ops import dropout, gather, running_sum
from medarbor.models.papers.code_network import CodeNetwork
from medarbor.models.papers.drug_losses import entropy_loss, interaction_loss, interaction_rate, margin_loss
from medarbor.targets.metrics.label_sets import set_metrics
from medarbor.tasks.schema import Schema

_CURRENT = 0.75
"""A visit's share of the prediction loss. The visit before it has the rest."""
_THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_ENOUGH_PATIENTS, _MOST_PATIENTS = 30, 2000
"""For choosing the thresholds."""


class MicronConfig(DrugNetworkConfig):
    """MICRON: the change in a patient's codes says which drugs to add to the last set, and which to stop."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "learning_rate": 2e-4,
        "weight_decay": 1e-5,
        "epochs": 40,
        "batch_size": 1,
        "embedding": 64,
        "hidden": 256,
        "dropout": 0.5,
        "margin_weight": 0.05,
        "reconstruction": "squared",
        "reconstruction_weight": 1.0,
        "interaction_weight": 1.0,
    }

    epochs: PositiveInt = 10
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.1
    code_dropout: Share = 0.15
    embedding: Width = Field(64, description="The size of the code vectors and of the health vector.")
    hidden: Width = Field(256, description="The size of the prescription network's hidden layer.")
    dropout: Share = Field(0.3, description="Dropout on the visit vectors.")
    previous: Literal["recommended", "recorded"] = Field(
        "recommended", description="Which set of the last visit is changed. A first visit's is the recorded."
    )
    margin_weight: NonNegativeFloat = Field(0.03, description="The weight of the multi-label margin loss.")
    reconstruction: Literal["divergence", "squared"] = Field(
        "divergence", description="How an updated medication vector is compared with the visit's own."
    )
    reconstruction_weight: NonNegativeFloat = Field(2.0, description="The weight of the reconstruction loss.")
    interaction_weight: NonNegativeFloat = Field(0.1, description="The weight of the interaction loss.")
    interaction_target: Share = Field(
        0.08, description="A visit whose set has a higher interaction rate takes the interaction loss too."
    )


class Micron(CodeNetwork):
    target_types = ("set",)
    config: MicronConfig
    thresholds: Tensor
    """In log-odds: a drug is stopped below the first, and added from the second on."""

    def __init__(self, config: MicronConfig, schema: Schema) -> None:
        super().__init__(config, schema, lambda known: PlainTable(known, config.embedding, 0.05))
        dim, drugs = config.embedding, schema.labels.size
        self.health = nn.ModuleDict({kind: nn.Linear(dim, dim, bias=False) for kind in self._tables})
        self.health_bias = nn.Parameter(torch.zeros(dim))
        self.prescription = nn.Sequential(
            nn.Linear(dim, config.hidden), nn.ReLU(), nn.Linear(config.hidden, drugs)
        )
        # It stands outside the network, or every update would add the drugs' base rates once more.
        self.start = nn.Parameter(torch.zeros(drugs))
        self.register_buffer("thresholds", torch.tensor([0.15, 0.7]).logit())

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        self.start.copy_(self.base_rates())

    def _health(self, batch: Batch) -> Tensor:
        health = self.health_bias.expand(batch.visits.steps, -1)
        for kind, table in self._tables.items():
            visits = dropout(table.sums(batch.visits.codes[kind]), self.config.dropout, self.training)
            health = health + self.health[kind](visits)
        return health

    def represent(self, batch: Batch) -> Tensor:
        return gather(self._health(batch), batch.visits.asked)

    def medication_vectors(self, batch: Batch) -> Tensor:
        """For each step: the first visit's prescription, plus that of every change in health since."""
        health, later = self._health(batch), batch.visits.step_numbers > 0
        before = gather(health, np.arange(batch.visits.steps) - later) * self.tensor(later)[:, None]
        return self.start + running_sum(self.prescription(health - before), batch)

    def _previous_sets(self, batch: Batch, vectors: Tensor, stop: float, add: float) -> Tensor:
        """For each asked step, whether each drug is in the set that it changes."""
        if self.config.previous == "recorded":
            return self.multi_hot(batch.visits.history.take(batch.visits.asked)) > 0
        steps, early = np.arange(batch.visits.steps), self.tensor(batch.visits.step_numbers <= 1)[:, None]
        before = gather(vectors, np.maximum(steps - 1, 0))
        held = torch.where(early, self.multi_hot(batch.visits.history) > 0, before >= add)
        decided = early | held | (before < stop)
        last_decision = (decided * self.tensor(steps)[:, None]).cummax(0).values
        return held.gather(0, gather(last_decision, batch.visits.asked))

    def _scores(self, batch: Batch, vectors: Tensor, stop: float, add: float) -> Tensor:
        """Shifted so that one cut, midway between the thresholds, gives the changed set."""
        sign = self._previous_sets(batch, vectors, stop, add).to(vectors.dtype) * 2 - 1
        later = self.tensor(batch.visits.step_numbers[batch.visits.asked] > 0)[:, None]
        return gather(vectors, batch.visits.asked) + sign * later * ((add - stop) / 2)

    def forward(self, batch: Batch) -> Tensor:
        return self._scores(batch, self.medication_vectors(batch), *self.thresholds.tolist())

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        config, health, asked = self.config, self._health(batch), batch.visits.asked
        later = batch.visits.step_numbers[asked] > 0
        whole = self.start + self.prescription(health).to(self.start.dtype)
        now, before = gather(whole, asked), gather(whole, asked - later)
        update = self.prescription(gather(health, asked) - gather(health, asked - later))
        p, history = now.sigmoid(), batch.visits.history.take(asked)

        def prediction(logits: Tensor, drugs: Ragged) -> Tensor:
            truth = self.multi_hot(drugs)
            return entropy_loss(logits, truth) + config.margin_weight * margin_loss(logits.sigmoid(), truth)

        share = self.tensor((1 - _CURRENT) * (history.lengths > 0))
        loss = (1 - share) * prediction(now, answers) + share * prediction(before, history)
        if config.reconstruction == "squared":
            missed = ((before + update).sigmoid() - p).square().sum(1)
        else:  # Unlike the squared error, this still pulls on an update that is sure and wrong.
            missed = entropy_loss(before + update, p) - entropy_loss(now, p)
        total: Tensor = loss + config.reconstruction_weight * missed * self.tensor(later)
        if not (self.schema.interactions and self.training):
            return total
        pairs = self.tensor(self.schema.interacts)
        over = interaction_rate((now >= 0).to(p.dtype), pairs) > config.interaction_target
        return total + config.interaction_weight * interaction_loss(p, pairs) * over

    @torch.no_grad()
    def finish(self, train: Examples, validation: Examples) -> None:
        """Choose the two thresholds that give the validation patients the best Jaccard index."""
        if len(validation) < _ENOUGH_PATIENTS:
            return
        pairs = list(combinations_with_replacement(torch.tensor(_THRESHOLDS).logit().tolist(), 2))
        sample = validation.take(np.arange(0, len(validation), -(-len(validation) // _MOST_PATIENTS)))
        totals = np.zeros(len(pairs))
        for chunk in sample.chunks(self.chunk_steps):
            vectors, truth = self.medication_vectors(chunk.batch), chunk.answers.dense(len(self.start))
            for number, (stop, add) in enumerate(pairs):
                chosen = self._scores(chunk.batch, vectors, stop, add) >= (stop + add) / 2
                totals[number] += set_metrics(chosen.cpu().numpy(), truth, chunk.unseen)["jaccard"].sum()
        self.thresholds.copy_(torch.tensor(pairs[totals.argmax()]))
