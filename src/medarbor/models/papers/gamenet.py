"""GAMENet (Shang, Xiao, Ma, Li and Sun, AAAI 2019). I, G, O and R are the four parts of its memory module."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ragged
from medarbor.models.base import DrugNetworkConfig, Share, Stage, Width
from medarbor.models.encoders.code_tables import PlainTable
from medarbor.models.ops import GRU, bag, dropout, gather, segment_softmax
from medarbor.models.papers.code_network import CodeNetwork
from medarbor.models.papers.drug_losses import entropy_loss, interaction_loss, interaction_rate, margin_loss
from medarbor.tasks.schema import Schema


class GameNetConfig(DrugNetworkConfig):
    """GAMENet: GRUs that query a memory of drug graphs and of the patient's past prescriptions."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "learning_rate": 5e-4,
        "epochs": 100,
        "batch_size": 1,
        "embedding": 300,
        "hidden": 600,
        "dropout": 0.4,
        "cooling": 0.85,
        "threshold": 0.3,
    }

    epochs: PositiveInt = 8
    learning_rate: PositiveFloat = 5e-3
    weight_decay: NonNegativeFloat = 0.1
    code_dropout: Share = 0.15
    interactions: bool = Field(True, description="Use the interacting pairs where they are given.")
    embedding: Width = 64
    hidden: Width = Field(128, description="The size of each GRU.")
    dropout: Share = Field(0.2, description="Dropout on the visit vectors.")
    window: PositiveInt = Field(32, description="The dynamic memory holds this many earlier visits.")
    margin_weight: NonNegativeFloat = Field(0.01, description="The weight of the multi-label margin loss.")
    interaction_weight: NonNegativeFloat = Field(0.1, description="The weight of the interaction loss.")
    interaction_target: Share = Field(
        0.05, description="A visit whose set has a higher interaction rate may take the interaction loss."
    )
    temperature: PositiveFloat = Field(0.5, description="The higher, the more often such a visit takes it.")
    cooling: Annotated[float, Field(gt=0, le=1)] = Field(
        0.5, description="Each epoch multiplies the temperature by this."
    )


class DrugGraph(nn.Module):
    """Two graph convolutions, `A tanh(A W1) W2`, where A has self-loops and is normalised symmetrically."""

    edges: Tensor

    def __init__(self, edges: Tensor, dim: int) -> None:
        super().__init__()
        self.register_buffer("edges", edges)
        # Common drugs have nearly the same neighbours, so only a wide start lets their vectors differ.
        self.first = nn.Parameter(torch.randn(len(edges), dim) * 3)
        self.second = nn.Linear(dim, dim, bias=False)

    def forward(self) -> Tensor:
        a = self.edges.to(self.first.dtype).fill_diagonal_(1)
        scale = a.sum(1).rsqrt()
        a = scale[:, None] * a * scale
        vectors: Tensor = self.second(a @ (a @ self.first).tanh())
        return vectors


class GameNet(CodeNetwork):
    target_types = ("set",)
    config: GameNetConfig
    temperature: Tensor

    def __init__(self, config: GameNetConfig, schema: Schema) -> None:
        super().__init__(config, schema, lambda known: PlainTable(known, config.embedding, 0.05))
        dim, hidden, drugs = config.embedding, config.hidden, schema.labels.size
        self.encoders = nn.ModuleDict({kind: GRU(dim, hidden) for kind in self._tables})
        self.queries = nn.ModuleDict({kind: nn.Linear(hidden, dim, bias=False) for kind in self._tables})
        self.query_bias = nn.Parameter(torch.zeros(dim))
        self.together = DrugGraph(torch.zeros(drugs, drugs, dtype=torch.bool), dim)
        aware = config.interactions and schema.interacts.any()
        self.interacting = DrugGraph(torch.tensor(schema.interacts), dim) if aware else None
        self.beta = nn.Parameter(torch.tensor([0.1]), requires_grad=self.interacting is not None)
        self.output = nn.Linear(3 * dim, drugs)
        self.register_buffer("temperature", torch.tensor(config.temperature), persistent=False)

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        if self.config.recipe == "fast":
            self.output.bias.copy_(self.base_rates())
        for chunk in train.chunks(self.chunk_steps):
            # A first visit that is not asked for stands only in the history.
            visits = torch.cat([self.multi_hot(chunk.answers), self.multi_hot(chunk.batch.visits.history)])
            self.together.edges |= visits.T @ visits > 0

    def begin_epoch(self, stage: Stage, number: int) -> None:
        self.temperature.fill_(max(self.config.temperature * self.config.cooling**number, 1e-9))

    def forward(self, batch: Batch) -> Tensor:
        queries = self.query_bias.expand(batch.visits.steps, -1)
        for kind, table in self._tables.items():
            visits = dropout(table.sums(batch.visits.codes[kind]), self.config.dropout, self.training)
            states = self.encoders[kind](visits, batch.visits.offsets)
            queries = queries + self.queries[kind](states.relu())  # I
        query = gather(queries, batch.visits.asked)

        bank = self.together().to(query.dtype)  # G
        if self.interacting is not None:
            bank = bank - self.beta * self.interacting()
        from_bank = (query @ bank.T).softmax(1) @ bank  # O

        # The dynamic memory: a visit's key is its query, and its drugs are the next step's history.
        recent = batch.visits.recent(self.config.window)
        past = recent.where(batch.visits.step_numbers[recent.values] > 0)
        likeness = (gather(query, past.rows) * gather(queries, past.values - 1)).sum(1)
        from_past = bag(bag(bank, batch.visits.history), past, segment_softmax(likeness, past))

        logits: Tensor = self.output(torch.cat([query, from_bank, from_past], 1))  # R
        return logits

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """The prediction loss, or by simulated annealing the interaction loss for a set with too many."""
        config, logits, truth = self.config, self(batch).to(self.anchor.dtype), self.multi_hot(answers)
        p = logits.sigmoid()
        prediction = 0.9 * entropy_loss(logits, truth) + config.margin_weight * margin_loss(p, truth)
        if self.interacting is None or not config.interaction_weight or not self.training:
            return prediction
        pairs = self.interacting.edges
        excess = interaction_rate((logits >= 0).to(p.dtype), pairs) - config.interaction_target
        switch = (excess > 0) & (torch.rand_like(excess) < (-excess / self.temperature).exp())
        return torch.where(switch, config.interaction_weight * interaction_loss(p, pairs), prediction)
