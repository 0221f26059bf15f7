"""G-BERT (Shang, Ma, Xiao and Sun, IJCAI 2019): its ontology embedding (Eq. 1 to 4), its visit encoder
(Eq. 5), pre-training (Eq. 6 to 8) and fine-tuning (Eq. 9 and 10)."""

from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged, offsets_of
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import NetworkConfig, Share, Stage, Width
from medarbor.models.encoders.code_tables import CodeTable, PlainTable
from medarbor.models.ops import bag, compact, dropout, gather, mean_bag, running_sum, segment_softmax
from medarbor.models.papers.code_network import CodeNetwork
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema

Aggregator = Literal["gat", "sum", "mean"]
ANCESTORS = 3
_MASKED = -1
Groups = list[tuple[int, int]]
"""Tokens lie set after set, sorted by the set's length: so many sets of such a length, and so on."""


class GraphAttention(nn.Module):
    """Eq. 3 and 4 with no activation. Each row of `edges` lists its own node first, then the neighbours."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(dim, dim)).view(heads, -1, dim))
        self.a = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(heads, 2 * dim // heads)).view(heads, 2, -1)
        )
        self.bias = nn.Parameter(torch.zeros(dim))

    def weights(self, table: Tensor, edges: Ragged) -> Tensor:
        """Eq. 4, one column a head. `a . W h` is taken as `(a W) . h`, so no neighbour is projected."""
        own, other = F.linear(table, (self.a @ self.weight).transpose(0, 1).flatten(0, 1)).chunk(2, 1)
        scores = gather(own, edges.values[edges.offsets[edges.rows]]) + gather(other, edges.values)
        return segment_softmax(F.leaky_relu(scores, 0.2).to(table.dtype), edges)

    def forward(self, table: Tensor, edges: Ragged) -> Tensor:
        """Eq. 3, with W applied after the weighted sum instead of before it."""
        heads, _, dim = self.weight.shape
        offsets = offsets_of(np.tile(edges.lengths, heads))
        pooled = bag(
            table, Ragged(np.tile(edges.values, heads), offsets), self.weights(table, edges).T.flatten()
        )
        return torch.cat(list(map(F.linear, pooled.view(heads, len(edges), dim), self.weight)), 1) + self.bias


class OntologyTable(CodeTable):
    """A code keeps its three highest ancestors below the root: chapter, section and category in ICD.

    The root itself counts where the hierarchy is shallower than that, as it is for ATC classes.
    """

    def __init__(self, vocabulary: Vocabulary, dim: int, heads: int, aggregator: Aggregator) -> None:
        size, levels, lineages = vocabulary.size, vocabulary.levels, vocabulary.lineages
        top = 1 if levels.max() > ANCESTORS else 0
        kept = (np.arange(len(vocabulary)) < size) | ((levels >= top) & (levels <= ANCESTORS))
        row = np.cumsum(kept) - 1
        super().__init__(vocabulary, int(kept.sum()), dim, 0.02)
        self.members = np.flatnonzero(kept)
        # A group that is not kept stands in for an unseen code with its nearest kept ancestor.
        ancestry = lineages.where(kept[lineages.values])
        self.ancestors = Ragged(row[ancestry.values], ancestry.offsets)
        links = [(int(row[node]), int(row[node])) for node in self.members]
        for node in self.members:
            candidates = ancestry[node][1:].tolist()
            indirect = {higher for near in candidates for higher in ancestry[near][1:].tolist()}
            links += [(int(row[near]), int(row[node])) for near in candidates if near not in indirect]
        parents, children = np.array(links, np.int64).reshape(-1, 2).T
        self.family = Ragged.from_pairs(parents, children, len(self.members))
        self.aggregator = aggregator
        self.gat = GraphAttention(dim, heads) if aggregator == "gat" else None

    def _aggregate(self, table: Tensor, edges: Ragged) -> Tensor:
        if self.gat is not None:
            attended: Tensor = self.gat(table, edges)
            return attended
        return mean_bag(table, edges) if self.aggregator == "mean" else bag(table, edges)

    def _enhance(self, nodes: Ints) -> tuple[Tensor, Ragged]:
        needed, edges = compact(self.ancestors.take(nodes))
        return self._aggregate(self.basic, self.family.take(needed)), edges  # Eq. 1

    def compute(self, nodes: Ints) -> Tensor:
        return self._aggregate(*self._enhance(nodes))  # Eq. 2

    def known(self) -> int:
        return len(self.vocabulary) - 1

    @torch.no_grad()
    def attention(self, node: int) -> dict[int, float]:
        """The second stage's weights, averaged over the heads."""
        if self.gat is None:
            return {}
        weights = self.gat.weights(*self._enhance(np.array([node]))).mean(1)
        return dict(zip(self.members[self.ancestors[node]].tolist(), weights.tolist(), strict=True))


def _by_group(tokens: Tensor, groups: Groups) -> list[Tensor]:
    parts = tokens.split([count * length for count, length in groups])
    return [part.unflatten(0, group) for part, group in zip(parts, groups, strict=True)]


class Block(nn.Module):
    def __init__(self, dim: int, heads: int, feed_forward: int, share: float) -> None:
        super().__init__()
        self.heads, self.share, self.scale = heads, share, (dim // heads) ** -0.5
        self.attention_norm, self.feed_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.qkv, self.merge = nn.Linear(dim, 3 * dim, bias=False), nn.Linear(dim, dim)
        self.expand, self.shrink = nn.Linear(dim, feed_forward), nn.Linear(feed_forward, dim)

    def project(self, x: Tensor) -> Tensor:
        projected: Tensor = self.qkv(self.attention_norm(x))
        return projected

    def forward(self, x: Tensor, projected: Tensor, groups: Groups) -> Tensor:
        """Update every token. Sets of one length attend together, so nothing is padded or masked."""
        attended = []
        for part in _by_group(projected, groups):
            q, k, v = part.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous()
            weights = (q @ k.transpose(2, 3) * self.scale).softmax(3)
            attended.append((weights @ v).transpose(1, 2).flatten(2).flatten(0, 1))
        return self._finish(x, torch.cat(attended))

    def first_only(self, x: Tensor, groups: Groups) -> Tensor:
        """Update only each set's first token. The key and value matrices are applied to its query and to
        its weighted sum, so the other tokens need no projection."""
        lengths = np.repeat([length for _, length in groups], [count for count, _ in groups])
        firsts = np.cumsum(lengths) - lengths
        normed = self.attention_norm(x)
        wq, wk, wv = self.qkv.weight.unflatten(0, (3, self.heads, -1))
        query = F.linear(gather(normed, firsts), wq.flatten(0, 1)).unflatten(1, (self.heads, -1)) * self.scale
        probes = torch.einsum("nhk,hkd->nhd", query, wk).contiguous().split([count for count, _ in groups])
        pooled = [
            (probe @ part.transpose(1, 2)).softmax(2) @ part
            for probe, part in zip(probes, _by_group(normed, groups), strict=True)
        ]
        return self._finish(gather(x, firsts), torch.einsum("nhd,hkd->nhk", torch.cat(pooled), wv).flatten(1))

    def _finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + dropout(self.merge(attended), self.share, self.training)
        return x + dropout(self.shrink(F.gelu(self.expand(self.feed_norm(x)))), self.share, self.training)


class SetEncoder(nn.Module):
    """Eq. 5: a pre-norm Transformer over a set, without positions, read at [CLS]."""

    def __init__(self, dim: int, heads: int, feed_forward: int, layers: int, share: float) -> None:
        super().__init__()
        self._blocks = [Block(dim, heads, feed_forward, share) for _ in range(layers)]
        self.blocks = nn.ModuleList(self._blocks)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, table: Tensor, sets: Ragged) -> Tensor:
        """The final state of each set's first token. `sets` lists rows of `table`."""
        order = np.argsort(sets.lengths, kind="stable")
        tokens = sets.take(order).values
        lengths, counts = np.unique(sets.lengths, return_counts=True)
        groups = list(zip(counts.tolist(), lengths.tolist(), strict=True))
        x = gather(table, tokens)
        for depth, block in enumerate(self._blocks[:-1]):
            # Before any attention a token's projection depends on its code alone.
            x = block(x, block.project(x) if depth else gather(block.project(table), tokens), groups)
        return gather(self._blocks[-1].first_only(x, groups), np.argsort(order))


class GBertConfig(NetworkConfig):
    """G-BERT: a pre-trained Transformer over each visit's codes, with graph attention on the ontology."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "learning_rate": 5e-4,
        "batch_size": 1,
        "pretrain_batch_size": 64,
        "rounds": 15,
        "pretrain_epochs": 5,
        "epochs": 5,
        "dropout": 0.4,
        "threshold": 0.3,
    }

    graph: bool = Field(True, description="Embed codes through the ontology; off is the paper's G-.")
    pretrain: bool = Field(True, description="Pre-train on single visits; off is the paper's P-.")
    aggregator: Aggregator = Field("gat", description="How a node takes in its children and its ancestors.")
    rounds: PositiveInt = Field(1, description="How often pre-training and fine-tuning alternate.")
    pretrain_epochs: PositiveInt = Field(5, description="Pre-training epochs a round.")
    pretrain_batch_size: PositiveInt = Field(64, description="Visits a pre-training step.")
    epochs: PositiveInt = Field(6, description="Fine-tuning epochs a round.")
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    weight_decay: float = Field(0.05, ge=0)
    code_dropout: Share = 0.15
    mixed_precision: bool = True
    mask: Share = Field(0.15, description="The share of codes that pre-training replaces by [MASK].")
    dim: Width = 300
    heads: Width = 4
    feed_forward: Width = 300
    layers: Annotated[int, Field(ge=1, le=64)] = 2
    dropout: Share = 0.1

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
        return self

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return "diagnosis", "procedure" if task.label_kind == "procedure" else "medication"

    def falls_back(self) -> bool:
        return self.graph

    def table(self, vocabulary: Vocabulary) -> CodeTable:
        if self.graph:
            return OntologyTable(vocabulary, self.dim, self.heads, self.aggregator)
        return PlainTable(vocabulary, self.dim, 0.02)

    def stages(self) -> list[tuple[Stage, int]]:
        if not self.pretrain:
            return [("training", self.epochs * self.rounds)]
        return [("pretraining", self.pretrain_epochs), ("training", self.epochs)] * self.rounds

    def visits_a_step(self) -> int:
        return self.pretrain_batch_size


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class GBert(CodeNetwork):
    config: GBertConfig

    def __init__(self, config: GBertConfig, schema: Schema) -> None:
        super().__init__(config, schema, config.table)
        dim = config.dim
        self.special = nn.Parameter(torch.randn(2, dim) * 0.02)  # [CLS] and [MASK]
        self.types = nn.Parameter(torch.randn(len(self._tables), dim) * 0.02)
        self.encoder = SetEncoder(dim, config.heads, config.feed_forward, config.layers, config.dropout)
        self.by_type = nn.ModuleDict({kind: nn.Linear(dim, dim) for kind in self._tables})
        parts = len(self._tables) + ("diagnosis" in self._tables)
        self.head = _mlp(parts * dim, 2 * dim, schema.labels.size)
        pairs = product(self._tables, repeat=2) if config.pretrain else ()
        self.recover = nn.ModuleDict({f"{a}_{b}": _mlp(dim, dim, schema.inputs[b].size) for a, b in pairs})

    def size(self) -> int:
        return super().size() - sum(parameter.numel() for parameter in self.recover.parameters())

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        if self.config.recipe == "paper":
            return
        self.get_parameter("head.2.bias").copy_(self.base_rates())
        for pair in self.recover:
            counts = next(self.schema.inputs[kind].counts for kind in self._tables if pair.endswith(kind))
            visits = max(self.schema.answer_count, int(counts.max())) + 1
            self.get_parameter(f"recover.{pair}.2.bias").copy_(
                self.tensor(np.log(counts / (visits - counts)))
            )

    def encode(self, visits: dict[Kind, Ragged]) -> dict[Kind, Tensor]:
        """Eq. 5: one vector for each visit and kind, all from one shared encoder."""
        tables, tokens, lengths, start = [], [], [], 0
        for (kind, table), type_vector in zip(self._tables.items(), self.types, strict=True):
            nodes, sets = compact(visits[kind])
            masked = int(len(nodes) > 0 and nodes[0] == _MASKED)
            tables.append(torch.cat([self.special, table(nodes[masked:])]) + type_vector)
            tokens.append(start + np.insert(sets.values + 2 - masked, sets.offsets[:-1], 0))
            lengths.append(sets.lengths + 1)
            start += len(tables[-1])
        sets = Ragged(np.concatenate(tokens), offsets_of(np.concatenate(lengths)))
        vectors = self.encoder(torch.cat(tables), sets).split([len(part) for part in lengths])
        return dict(zip(self._tables, vectors, strict=True))

    def pretraining_loss(self, batch: Batch) -> Tensor:
        """Eq. 8: each kind's vector recovers its own codes (Eq. 6) and the other kind's (Eq. 7)."""
        masked: dict[Kind, Ragged] = {}
        for kind in self._tables:
            codes = batch.visits.codes[kind]
            hidden = (torch.rand(len(codes.values)) < self.config.mask).numpy()
            masked[kind] = Ragged(np.where(hidden, _MASKED, codes.values), codes.offsets)
        vectors, terms = self.encode(masked), []
        for target in self._tables:
            codes, size = batch.visits.codes[target], self.schema.inputs[target].size
            truth = self.multi_hot(codes.where(codes.values < size), size)
            for source, vector in vectors.items():
                logits = self.recover[f"{source}_{target}"](vector)
                terms.append(F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(1))
        return torch.stack(terms).sum(0)

    def forward(self, batch: Batch) -> Tensor:
        """Eq. 9: the mean of the earlier visits' vectors of each kind, and the current diagnoses."""
        task, earlier = self.schema.task, batch.visits.step_numbers
        # A lagging kind has no visit in a patient's first step.
        real = {kind: np.flatnonzero(earlier >= task.lags(kind)) for kind in self._tables}
        vectors = self.encode({kind: batch.visits.codes[kind].take(steps) for kind, steps in real.items()})
        means, current = [], []
        for kind, vector in vectors.items():
            typed = F.relu(self.by_type[kind](vector)).to(self.anchor.dtype)
            typed = typed.new_zeros(batch.visits.steps, typed.shape[1]).index_copy(
                0, self.tensor(real[kind]), typed
            )
            total, count = running_sum(typed, batch), earlier + 1.0 - task.lags(kind)
            if kind == "diagnosis":
                total, count = total - typed, count - 1
                current.append(typed)
            means.append(total / self.tensor(np.maximum(count, 1))[:, None])
        logits: Tensor = self.head(gather(torch.cat(means + current, 1), batch.visits.asked))
        return logits
