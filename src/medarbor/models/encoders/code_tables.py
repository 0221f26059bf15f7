"""Ways to give each code a vector: its own, or a sum over its ancestors. The papers add their own ways."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from medarbor.features.ragged import Floats, Ints, Ragged
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.ops import bag, compact, gather, like


class CodeTable(nn.Module):
    """Vectors for a vocabulary's nodes. Training computes those that a batch needs; inference all, once."""

    def __init__(self, vocabulary: Vocabulary, rows: int, dim: int, scale: float) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.basic = nn.Parameter(torch.randn(rows, dim) * scale)
        self._all: Tensor | None = None

    def compute(self, nodes: Ints) -> Tensor:
        """The vectors of distinct nodes, given in ascending order."""
        return gather(self.basic, nodes)

    def attention(self, node: int) -> dict[int, float]:
        """The weight of the node itself and of each ancestor in the node's vector; empty if there is none."""
        return {}

    def sources(self) -> Ragged:
        """For each recorded code, the rows of `basic` that GloVe counts as occurring with it."""
        return Ragged(np.arange(self.vocabulary.size), np.arange(self.vocabulary.size + 1))

    def known(self) -> int:
        """The table has vectors for this many of the vocabulary's first nodes."""
        return len(self.basic)

    def forward(self, nodes: Ints) -> Tensor:
        return self.compute(nodes) if torch.is_grad_enabled() else gather(self.whole(), nodes)

    def whole(self) -> Tensor:
        """All the vectors."""
        if torch.is_grad_enabled():
            return self.compute(np.arange(self.known()))
        if self._all is None:
            self._all = self.compute(np.arange(self.known()))
        return self._all

    def sums(self, sets: Ragged) -> Tensor:
        """The sum of each set's vectors."""
        nodes, sets = compact(sets)
        return bag(self(nodes), sets)

    def train(self, mode: bool = True) -> Self:
        self._all = None
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """PyTorch calls this to change the weights' device or precision."""
        self._all = None
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._all = None
        super()._load_from_state_dict(*args, **kwargs)


class PlainTable(CodeTable):
    def __init__(self, vocabulary: Vocabulary, dim: int, scale: float) -> None:
        super().__init__(vocabulary, vocabulary.size, dim, scale)


class AncestorSums(CodeTable):
    """A node's vector is its own plus a share of each ancestor's, so rare codes borrow from relatives.

    Only the nodes that `lineages` lists have a vector of their own.
    """

    def __init__(
        self, vocabulary: Vocabulary, lineages: Ragged, dim: int, scale: float, ancestor_share: float = 1
    ) -> None:
        owners, rows = compact(lineages)
        super().__init__(vocabulary, len(owners), dim, scale)
        self.lineages, self.rows, self.owners, self.ancestor_share = lineages, rows, owners, ancestor_share

    def known(self) -> int:
        return len(self.vocabulary)

    def compute(self, nodes: Ints) -> Tensor:
        rows = self.rows.take(nodes)
        if self.ancestor_share == 1:
            return bag(self.basic, rows)
        is_own = self.owners[rows.values] == nodes.repeat(rows.lengths)
        return bag(self.basic, rows, like(np.where(is_own, 1, self.ancestor_share), self.basic))

    def by_member(self, nodes: Ints, members: int) -> Tensor:
        """Nodes by members by features, where each vector holds the members' in turn."""
        vectors: Tensor = self(nodes)
        return vectors.view(len(nodes), members, vectors.shape[1] // members)


def counts_under(vocabulary: Vocabulary) -> Floats:
    """For each node, how often it or a code below it was recorded."""
    codes = vocabulary.lineages.take(np.arange(vocabulary.size))
    counts: Floats = np.bincount(codes.values, vocabulary.counts[codes.rows], len(vocabulary)).astype(float)
    return counts


def commonest_lineages(vocabulary: Vocabulary, most: int) -> Ragged:
    """Each node's lineage, with only so many of the vocabulary's commonest codes and groups."""
    commonest = np.argsort(-counts_under(vocabulary), kind="stable")[:most]
    return vocabulary.lineages.where(np.isin(vocabulary.lineages.values, commonest))


def thin_lineages(vocabulary: Vocabulary, growth: float, largest: int | None = None) -> Ragged:
    """Each node's lineage, without the groups that add little.

    A group stays if it holds `growth` times as many codes as the largest node that stays below it, and no
    more than `largest`. With a growth of 1 and no limit, all stay.
    """
    lineages, parents = vocabulary.lineages, vocabulary.parents
    sizes = np.bincount(lineages.values[: lineages.offsets[vocabulary.size]], minlength=len(vocabulary))
    parent_nodes, starts = parents.values.tolist(), parents.offsets.tolist()
    largest_kept, stays = [0] * len(vocabulary), []
    for node, size in enumerate(sizes.tolist()):  # children come before their parents
        stays.append(growth * largest_kept[node] <= size <= (largest or size))
        for parent in parent_nodes[starts[node] : starts[node + 1]]:
            largest_kept[parent] = max(largest_kept[parent], size if stays[node] else largest_kept[node])
    return lineages.where(np.array(stays)[lineages.values])
