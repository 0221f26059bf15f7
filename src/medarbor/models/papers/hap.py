"""Hierarchical Attention Propagation (Zhang, King, Avidan and Chen, KDD 2020), and its sequence model.

`hap`, `gram`, `rnn` and `rollup` differ only in their code table.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from medarbor.events.schema import KINDS, Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import NetworkConfig, Share, Width
from medarbor.models.encoders.code_tables import CodeTable, PlainTable
from medarbor.models.ops import GRU, bag, compact, dropout, gather, segment_logsumexp, segment_softmax
from medarbor.models.papers.code_network import CodeNetwork
from medarbor.models.papers.gram import GramTable, PairScorer, RollupTable, glove, lowest
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema


@dataclass(frozen=True)
class _Plan:
    """How some nodes attend to themselves and to groups that are already up to date."""

    nodes: Ints
    others: Ints
    picks: list[tuple[int, Ints]]
    """Where `others` are found: each tier that holds some, with their rows in it."""
    edges: Ragged
    """For each node, rows of the table that has `nodes` first and `others` after them."""


class HapTable(CodeTable):
    """Eq. 3 to 7. Each level's groups are one tensor, a "tier", so a pass touches each edge once."""

    def __init__(
        self, vocabulary: Vocabulary, dim: int, scale: float, hidden: int, levels: int | None
    ) -> None:
        super().__init__(vocabulary, len(vocabulary), dim, scale)
        self.upward, self.downward = PairScorer(dim, hidden), PairScorer(dim, hidden)
        codes = vocabulary.size
        self.parents = lowest(vocabulary, vocabulary.parents, levels)
        self.lineages = lowest(vocabulary, vocabulary.lineages, levels)
        children = Ragged.from_pairs(self.parents.values, self.parents.rows, len(vocabulary))
        self.leaves = children.where(children.values < codes).take(np.arange(codes, len(vocabulary)))
        subgroups = children.where(children.values >= codes)
        self.starts = codes + np.flatnonzero(np.diff(vocabulary.levels[codes:], prepend=-1, append=-1))
        tiers = [np.arange(a, b) for a, b in zip(self.starts[:-1], self.starts[1:], strict=True)]
        self.sizes = [len(tier) for tier in tiers]
        self.up = [self._plan(tier, subgroups) for tier in tiers]
        self.down = [self._plan(tier, self.parents) for tier in tiers]
        self._trail: list[tuple[_Plan, Tensor]] | None = None

    def _plan(self, nodes: Ints, neighbours: Ragged) -> _Plan:
        others, edges = compact(neighbours.take(nodes))
        tiers = np.searchsorted(self.starts, others, side="right") - 1
        picks = [(int(tier), others[tiers == tier] - self.starts[tier]) for tier in np.unique(tiers)]
        own = np.arange(len(nodes))
        rows, values = np.append(own, edges.rows), np.append(own, edges.values + len(nodes))
        return _Plan(nodes, others, picks, Ragged.from_pairs(rows, values, len(nodes)))

    def _bottom_up(self, codes: Tensor, groups: Tensor) -> list[Tensor]:
        """Eq. 3 and 4. Codes do not change in this pass, so all groups attend to their codes at once. That
        result enters a group's softmax as one more neighbour, whose score is the log of the codes' total."""
        scores = self.upward(groups, codes, self.leaves)
        totals = segment_logsumexp(scores, self.leaves)
        pooled = bag(codes, self.leaves, (scores - gather(totals, self.leaves.rows)).exp())
        tiers: list[Tensor] = []
        parts = (whole.split(self.sizes) for whole in (groups, totals, pooled))
        for plan, own, total, mean in zip(self.up, *parts, strict=True):
            table = torch.cat([own, *(gather(tiers[tier], rows) for tier, rows in plan.picks)])
            scores = self.upward(own, table, plan.edges)
            whole = torch.logaddexp(segment_logsumexp(scores, plan.edges), total)
            weights = (scores - gather(whole, plan.edges.rows)).exp()
            tiers.append(bag(table, plan.edges, weights) + (total - whole).exp()[:, None] * mean)
        return tiers

    def _descend(self, plan: _Plan, own: Tensor, tiers: list[Tensor]) -> tuple[Tensor, Tensor]:
        table = torch.cat([own, *(gather(tiers[tier], rows) for tier, rows in plan.picks)])
        weights = segment_softmax(self.downward(own, table, plan.edges), plan.edges)  # Eq. 7
        return bag(table, plan.edges, weights), weights  # Eq. 6

    def _propagate(self, nodes: Ints) -> tuple[Tensor, list[tuple[_Plan, Tensor]]]:
        """The nodes' final vectors, and the top-down weights from the root down to them."""
        size = self.vocabulary.size
        codes, groups = self.basic.split([size, len(self.basic) - size])
        tiers, trail = self._bottom_up(codes, groups), []
        for tier in reversed(range(len(tiers))):
            tiers[tier], weights = self._descend(self.down[tier], tiers[tier], tiers)
            trail.append((self.down[tier], weights))
        plan = self._plan(nodes[nodes < size], self.parents)
        vectors, weights = self._descend(plan, gather(codes, plan.nodes), tiers)
        if len(plan.nodes) < len(nodes):
            vectors = torch.cat([vectors, gather(torch.cat(tiers), nodes[nodes >= size] - size)])
        return vectors, [*trail, (plan, weights)]

    def compute(self, nodes: Ints) -> Tensor:
        return self._propagate(nodes)[0]

    @torch.no_grad()
    def attention(self, node: int) -> dict[int, float]:
        """The share that each ancestor's bottom-up vector has in the node's final one."""
        if self._trail is None:  # one pass serves all nodes
            self._trail = self._propagate(np.arange(self.vocabulary.size))[1]
        passed_on, shares = defaultdict(float, {node: 1.0}), {}
        for plan, weights in reversed(self._trail):
            members = np.append(plan.nodes, plan.others)
            for row in np.flatnonzero(np.isin(plan.nodes, list(passed_on))):
                own, *parents = members[plan.edges[row]].tolist()
                kept, *given = weights[plan.edges.offsets[row] : plan.edges.offsets[row + 1]].tolist()
                shares[own] = passed_on[own] * kept
                for parent, weight in zip(parents, given, strict=True):
                    passed_on[parent] += passed_on[own] * weight
        return shares

    def train(self, mode: bool = True) -> Self:
        self._trail = None
        return super().train(mode)

    def sources(self) -> Ragged:
        return self.lineages.take(np.arange(self.vocabulary.size))


class RnnConfig(NetworkConfig):
    """A GRU over visits, with no ontology."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adadelta",
        "learning_rate": 1.0,
        "epochs": 50,
        "batch_size": 100,
        "monitor": "loss",
        "average_over": "patient",
        "init_scale": 0.05,
    }

    BY_TASK: ClassVar[dict[str, dict[str, Any]]] = {
        "medication": {
            "embedding": 128,
            "hidden": 128,
            "epochs": 10,
            "init_scale": 0.1,
            "learning_rate": 6e-3,
            "mixed_precision": False,
        }
    }

    epochs: PositiveInt = 4
    batch_size: PositiveInt = 50
    learning_rate: PositiveFloat = 4e-3
    code_dropout: Share = 0.2
    mixed_precision: bool = True
    average_over: Literal["patient", "visit"] = "visit"
    embedding: Width = 400
    hidden: Width = 400
    dropout: Share = 0.4
    glove: bool = Field(False, description="Start the code vectors from GloVe: the papers' RNN+ and Rollup+.")
    init_scale: PositiveFloat = Field(0.3, description="The deviation of the code vectors' random start.")
    glove_steps: PositiveInt = 150
    inputs: Literal["paper", "all"] = Field(
        "paper", description="`paper` reads the predicted kind of code, and diagnoses too for medication."
    )

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        if self.inputs == "all":
            return KINDS
        return task.main_kinds

    def table(self, vocabulary: Vocabulary) -> CodeTable:
        return PlainTable(vocabulary, self.embedding, self.init_scale)


class RollupConfig(RnnConfig):
    """A GRU over visits, with each code replaced by its parent."""

    def falls_back(self) -> bool:
        return True

    def table(self, vocabulary: Vocabulary) -> CodeTable:
        return RollupTable(vocabulary, self.embedding, self.init_scale)


class GramConfig(RollupConfig):
    """GRAM: a GRU over visits, with attention on each code's ancestors."""

    glove: bool = Field(True, description="Start the code vectors from GloVe.")
    attention: Width = 100
    levels: PositiveInt | None = Field(
        None, description="Keep only this many of the hierarchy's lowest levels."
    )

    def table(self, vocabulary: Vocabulary) -> CodeTable:
        return GramTable(vocabulary, self.embedding, self.init_scale, self.attention, self.levels)


class HapConfig(GramConfig):
    """HAP: a GRU over visits, with attention passed up and down the whole hierarchy."""

    def table(self, vocabulary: Vocabulary) -> CodeTable:
        return HapTable(vocabulary, self.embedding, self.init_scale, self.attention, self.levels)


class SequenceModel(CodeNetwork):
    """Next codes come from a softmax, as in the HAP paper; medications from sigmoids, as in G-BERT's."""

    config: RnnConfig

    def __init__(self, config: RnnConfig, schema: Schema) -> None:
        super().__init__(config, schema, config.table)
        self.gru = GRU(config.embedding, config.hidden)
        self.output = nn.Linear(config.hidden, schema.labels.size)

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        if self.config.recipe == "fast":
            self.output.bias.copy_(self.base_rates())
        for kind, table in self._tables.items() if self.config.glove else ():
            visits: Ragged = train.batch.visits.codes[kind]
            if (
                kind == self.schema.task.label_kind
                and self.schema.inputs[kind].nodes == self.schema.labels.nodes
            ):
                # A patient's last visit is in no step, only in the answers.
                last = train.answers.take(np.cumsum(train.sizes) - 1)
                offsets = np.append(visits.offsets, last.offsets[1:] + len(visits.values))
                visits = Ragged(np.append(visits.values, last.values), offsets)
            visits = visits.where(visits.values < table.vocabulary.size)
            steps, scale = self.config.glove_steps, self.config.init_scale
            table.basic.copy_(
                glove(visits, table.sources(), len(table.basic), self.config.embedding, steps, scale)
            )

    def forward(self, batch: Batch) -> Tensor:
        states = self.gru(self.visit_vectors(batch).tanh(), batch.visits.offsets)  # Eq. 8 and 9
        asked = dropout(gather(states, batch.visits.asked), self.config.dropout, self.training)
        return self.log_odds(self.output(asked))  # Eq. 10, whose loss is Eq. 11
