"""LEAP (Zhang, Chen, Tang, Stewart and Sun, KDD 2017): a visit's drugs as a sequence that ends itself."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.ragged import Flags, Ints, Ragged
from medarbor.models.base import Network, NetworkConfig, Share, Stage, Width
from medarbor.models.encoders.code_tables import CodeTable, PlainTable
from medarbor.models.ops import dropout, gather, segment_softmax
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema

Choose = Callable[[int, Ints, Tensor], Ints]
"""From the turn, the visits that are still open and their log-probabilities to the next token of each."""


class LeapConfig(NetworkConfig):
    """LEAP: a decoder that attends to a visit's diagnoses and emits its drugs one by one."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "learning_rate": 5e-4,
        "epochs": 100,
        "embedding": 300,
        "dropout": 0.4,
    }

    threshold: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        0.5, description="At 0.5 the recommended set is the decoded one."
    )
    epochs: PositiveInt = 5
    monitor: Literal["ranking", "loss"] = Field("loss", description="How the best epoch is chosen.")
    learning_rate: PositiveFloat = 1.5e-2
    weight_decay: NonNegativeFloat = 0.1
    code_dropout: Share = 0.1
    embedding: Width = Field(64, description="The size of the code vectors and of the decoder's state.")
    dropout: Share = Field(0.1, description="Dropout on the code vectors.")
    order: Literal["frequent_first", "rare_first", "vocabulary"] = Field(
        "vocabulary", description="The order in which the decoder learns to emit a visit's drugs."
    )
    max_drugs: PositiveInt = Field(64, description="Decoding stops after this many drugs.")
    reinforce_epochs: NonNegativeInt = Field(0, description="Epochs of fine-tuning by policy gradient.")
    reinforce_rate: PositiveFloat = Field(1e-3, description="The learning rate of those epochs.")
    interaction_cost: Annotated[float, Field(ge=0, le=1)] = Field(
        0.0, description="The share of its reward that a set loses for each interacting pair in it."
    )

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return ("diagnosis",)

    def stages(self) -> list[tuple[Stage, int]]:
        return [("training", self.epochs), ("reinforcement", self.reinforce_epochs)]

    def rate(self, stage: Stage) -> float:
        return self.reinforce_rate if stage == "reinforcement" else self.learning_rate


def _likeliest(turn: int, rows: Ints, log_p: Tensor) -> Ints:
    return log_p.argmax(1).cpu().numpy()


def _sampled(turn: int, rows: Ints, log_p: Tensor) -> Ints:
    return torch.multinomial(log_p.detach().exp(), 1)[:, 0].cpu().numpy()


class Leap(Network):
    """The token after the last drug's number starts a sequence as an input, and ends it as an output."""

    target_types = ("set",)
    config: LeapConfig
    reinforcing: Tensor

    def __init__(self, config: LeapConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        dim, self.end = config.embedding, schema.labels.size
        self.diagnoses = PlainTable(schema.inputs["diagnosis"], dim, 0.3)
        self.drugs = nn.Parameter(torch.randn(self.end + 1, dim) * 0.3)
        self.cell = nn.GRUCell(2 * dim, dim)
        self.output = nn.Linear(dim, self.end + 1)
        self.register_buffer("reinforcing", torch.tensor(False), persistent=False)

    def code_tables(self) -> dict[Kind, CodeTable]:
        return {"diagnosis": self.diagnoses} if self.diagnoses.known() else {}

    def begin_epoch(self, stage: Stage, number: int) -> None:
        self.reinforcing.fill_(stage == "reinforcement")

    def _unroll(self, batch: Batch, choose: Choose, turns: int) -> Iterator[tuple[Ints, Tensor, Ints]]:
        """For each turn: the open visits, their log-probabilities of each token, and the tokens chosen."""
        sets: Ragged = batch.visits.codes["diagnosis"].take(batch.visits.asked)
        codes = dropout(gather(self.diagnoses.basic, sets.values), self.config.dropout, self.training)
        rows, tokens = np.arange(len(sets)), np.full(len(sets), self.end)
        state = codes.new_zeros(len(rows), codes.shape[1])
        barred = np.zeros((len(rows), self.end + 1), bool)
        for turn in range(turns):
            owners = sets.rows
            attention = segment_softmax((gather(state, owners) * codes).sum(1), sets)
            context = torch.zeros_like(state).index_add(0, self.tensor(owners), attention[:, None] * codes)
            last = dropout(gather(self.drugs, tokens), self.config.dropout, self.training)
            state = self.cell(torch.cat([last, context], 1), state).to(codes.dtype)
            barred[:, self.end] = turn == 0  # no set is empty, and no drug comes twice
            logits = self.output(state).to(codes.dtype).masked_fill(self.tensor(barred[rows]), -1e9)
            log_p = logits.log_softmax(1)
            tokens = choose(turn, rows, log_p)
            yield rows, log_p, tokens
            barred[rows, tokens] = True
            going = np.flatnonzero(tokens != self.end)
            if not len(going):
                return
            if len(going) < len(rows):
                codes = gather(codes, np.flatnonzero((tokens != self.end)[owners]))
                rows, tokens, sets, state = rows[going], tokens[going], sets.take(going), gather(state, going)

    def _follow(self, batch: Batch, choose: Choose, turns: int) -> tuple[Flags, Tensor]:
        """Each visit's chosen drugs, and the log-probability of their sequence."""
        emitted = np.zeros((len(batch), self.end + 1), bool)
        total = self.anchor.new_zeros(len(batch))
        for rows, log_p, tokens in self._unroll(batch, choose, turns):
            emitted[rows, tokens] = True
            total = total.index_add(0, self.tensor(rows), log_p.gather(1, self.tensor(tokens[:, None]))[:, 0])
        return emitted[:, :-1], total

    def forward(self, batch: Batch) -> Tensor:
        """Decoded drugs score above 0 and the rest below, each by its probability summed over the turns."""
        emitted = np.zeros((len(batch), self.end + 1), bool)
        mass = self.anchor.new_full(emitted.shape, 1e-12)
        for rows, log_p, tokens in self._unroll(batch, _likeliest, self.config.max_drugs):
            emitted[rows, tokens] = True
            mass = mass.index_add(0, self.tensor(rows), log_p.exp())
        return torch.where(self.tensor(emitted), mass.log1p(), -mass.reciprocal().log1p())[:, :-1]

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        if self.training and self.reinforcing:
            return self._policy_loss(batch, answers)
        counts = self.schema.labels.counts[answers.values]
        keys = {"frequent_first": -counts, "rare_first": counts, "vocabulary": answers.values}
        in_order = answers.values[np.lexsort((answers.values, keys[self.config.order], answers.rows))]
        script = np.full((len(answers), answers.lengths.max() + 1), self.end)
        script[np.arange(script.shape[1]) < answers.lengths[:, None]] = in_order
        _, log_p = self._follow(batch, lambda turn, rows, _: script[rows, turn], script.shape[1])
        return -log_p * self.tensor(answers.lengths > 0)

    def _policy_loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """REINFORCE on one sampled set a visit, with the decoded set's reward as the baseline."""
        truth = answers.dense(self.end)
        with torch.no_grad():
            decoded, _ = self._follow(batch, _likeliest, self.config.max_drugs)
        sampled, log_p = self._follow(batch, _sampled, self.config.max_drugs)
        return (self.reward(decoded, truth) - self.reward(sampled, truth)) * log_p

    def reward(self, sets: Flags, truth: Flags) -> Tensor:
        """Each set's Jaccard index, less a share for each interacting pair in it."""
        pairs = (sets.astype(np.float32) @ self.schema.interacts * sets).sum(1) / 2
        jaccard = (sets & truth).sum(1) / (sets | truth).sum(1)
        return self.tensor(jaccard * (1 - self.config.interaction_cost) ** pairs)
