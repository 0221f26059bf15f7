"""RETAIN (Choi et al., NeurIPS 2016). The steps are those of its section 2.2."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from medarbor.events.schema import KINDS, Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged
from medarbor.models.base import NetworkConfig, Share, Width
from medarbor.models.encoders.code_tables import PlainTable
from medarbor.models.ops import GRU, dropout, gather, segment_softmax
from medarbor.models.papers.code_network import CodeNetwork
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema


@dataclass(frozen=True)
class Contributions:
    """One entry for each asked step and each code that its prediction reads."""

    rows: Ints
    """The entry's place in `batch.visits.asked`."""
    steps: Ints
    """The step that holds the code."""
    kinds: Ints
    """The code's kind, as a place in `KINDS`."""
    codes: Ints
    """The code's number in that kind's input vocabulary."""
    values: Tensor
    """Entries by labels. A row's entries and the output bias add up to its logits, before any softmax."""


class RetainConfig(NetworkConfig):
    """RETAIN: attention on visits and on their variables, from two GRUs that read backwards in time."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "learning_rate": 5e-4,
        "epochs": 100,
        "batch_size": 100,
        "embedding": 300,
        "hidden": 300,
        "dropout": 0.4,
        "context_dropout": 0,
        "threshold": 0.3,
    }
    BY_TASK: ClassVar[dict[str, dict[str, Any]]] = {
        "diagnosis": {"learning_rate": 6e-3},
        "procedure": {"epochs": 10},
    }

    epochs: PositiveInt = 6
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.1
    code_dropout: Share = 0.15
    embedding: Width = 128
    hidden: Width = Field(64, description="The size of each of the two GRUs.")
    dropout: Share = Field(0.4, description="Dropout on the visit vectors.")
    context_dropout: Share = Field(0.3, description="Dropout on the context vector.")
    window: PositiveInt = Field(32, description="A prediction reads this many of the latest visits.")

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return task.main_kinds


class Retain(CodeNetwork):
    """Next codes come from a softmax, as in RETAIN's paper; medications from sigmoids, as in G-BERT's."""

    config: RetainConfig

    def __init__(self, config: RetainConfig, schema: Schema) -> None:
        super().__init__(config, schema, lambda known: PlainTable(known, config.embedding, 0.05))
        self.alpha_gru = GRU(config.embedding, config.hidden)
        self.beta_gru = GRU(config.embedding, config.hidden)
        self.alpha = nn.Linear(config.hidden, 1, bias=False)  # the softmax would cancel a bias
        self.beta = nn.Linear(config.hidden, config.embedding)
        self.output = nn.Linear(config.embedding, schema.labels.size)

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        if self.config.recipe == "fast":
            self.output.bias.copy_(self.base_rates())

    def _attend(self, batch: Batch) -> tuple[Ragged, Tensor, Tensor]:
        """Each asked step's visits, latest first; the vector of each of them; and its alpha times beta."""
        visits = dropout(self.visit_vectors(batch), self.config.dropout, self.training)  # Step 1
        recent = batch.visits.recent(self.config.window)
        g, h = (
            gru.recur(gather(gru.project(visits), recent.values), recent.offsets)
            for gru in (self.alpha_gru, self.beta_gru)
        )
        alpha = segment_softmax(self.alpha(g).to(visits.dtype), recent)  # Step 2
        beta = self.beta(h).tanh()  # Step 3
        return recent, gather(visits, recent.values), alpha * beta

    def forward(self, batch: Batch) -> Tensor:
        recent, visits, attention = self._attend(batch)
        context = visits.new_zeros(len(recent), visits.shape[1])
        context = context.index_add(0, self.tensor(recent.rows), attention * visits)  # Step 4
        context = dropout(context, self.config.context_dropout, self.training)
        return self.log_odds(self.output(context))  # Step 5

    @torch.no_grad()
    def contributions(self, batch: Batch) -> Contributions:
        """`alpha_j W (beta_j * W_emb[:, k])` for code k of visit j. Ask for few steps at a time."""
        recent, _, attention = self._attend(batch)
        entries, values = [], []
        for kind, table in self._tables.items():
            sets = batch.visits.codes[kind].take(recent.values)
            visits, kinds = sets.rows, np.full_like(sets.values, KINDS.index(kind))
            entries.append(np.stack([recent.rows[visits], recent.values[visits], kinds, sets.values]))
            values.append(gather(attention, visits) * gather(table.basic, sets.values))
        rows, steps, kinds, codes = np.concatenate(entries, 1)
        return Contributions(rows, steps, kinds, codes, torch.cat(values) @ self.output.weight.T)
