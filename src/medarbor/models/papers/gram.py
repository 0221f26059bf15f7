"""GRAM (Choi et al., KDD 2017): attention on ancestors, its baseline Rollup, and its start from GloVe."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from medarbor.features.ragged import Ints, Ragged
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.code_tables import CodeTable
from medarbor.models.ops import bag, compact, gather, mean_bag, segment_softmax

MAX_VISITS = 30_000
_PAIRS_A_STEP = 8192


class RollupTable(CodeTable):
    """A code takes its parent's vector (the mean, if it has several). One with no parent keeps its own."""

    def __init__(self, vocabulary: Vocabulary, dim: int, scale: float) -> None:
        parents = vocabulary.parents.take(np.arange(vocabulary.size))
        owners = np.where(parents.values == len(vocabulary) - 1, parents.rows, parents.values)
        groups, self.rows = compact(Ragged(owners, parents.offsets))
        super().__init__(vocabulary, len(groups), dim, scale)
        # A group stands for itself if it has a vector, and otherwise for nothing.
        own = np.flatnonzero(groups >= vocabulary.size)
        nodes, rows = np.append(self.rows.rows, groups[own]), np.append(self.rows.values, own)
        self.rows = Ragged.from_pairs(nodes, rows, len(vocabulary))

    def compute(self, nodes: Ints) -> Tensor:
        return mean_bag(self.basic, self.rows.take(nodes))

    def sources(self) -> Ragged:
        return self.rows.take(np.arange(self.vocabulary.size))

    def known(self) -> int:
        return len(self.vocabulary)


class PairScorer(nn.Module):
    """HAP Eq. 5, `u . tanh(W [own, other] + b)`, with W applied once a node and gathered for each edge."""

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.own = nn.Linear(dim, hidden)
        self.other = nn.Linear(dim, hidden, bias=False)
        self.u = nn.Linear(hidden, 1, bias=False)

    def forward(self, own: Tensor, others: Tensor, edges: Ragged) -> Tensor:
        hidden = gather(self.own(own), edges.rows) + gather(self.other(others), edges.values)
        scores: Tensor = self.u(hidden.tanh()).squeeze(1).to(own.dtype)
        return scores


def lowest(vocabulary: Vocabulary, rows: Ragged, levels: int | None) -> Ragged:
    """Rows of nodes, one for each node, without the others that lie above the lowest `levels` levels."""
    top = vocabulary.levels.max() + 1 - levels if levels else 0
    return rows.where((vocabulary.levels[rows.values] >= top) | (rows.values == rows.rows))


class GramTable(CodeTable):
    """A code is an attention-weighted sum of itself and its ancestors (HAP Eq. 1 and 2)."""

    def __init__(
        self, vocabulary: Vocabulary, dim: int, scale: float, hidden: int, levels: int | None
    ) -> None:
        super().__init__(vocabulary, len(vocabulary), dim, scale)
        self.lineages = lowest(vocabulary, vocabulary.lineages, levels)
        self.scorer = PairScorer(dim, hidden)

    def _attend(self, nodes: Ints) -> tuple[Tensor, Ragged, Tensor]:
        needed, edges = compact(self.lineages.take(nodes))
        basic = gather(self.basic, needed)
        own = gather(basic, edges.values[edges.offsets[:-1]])
        return basic, edges, segment_softmax(self.scorer(own, basic, edges), edges)  # Eq. 2

    def compute(self, nodes: Ints) -> Tensor:
        return bag(*self._attend(nodes))  # Eq. 1

    @torch.no_grad()
    def attention(self, node: int) -> dict[int, float]:
        return dict(
            zip(self.lineages[node].tolist(), self._attend(np.array([node]))[2].tolist(), strict=True)
        )

    def sources(self) -> Ragged:
        return self.lineages.take(np.arange(self.vocabulary.size))


def cooccurrence(visits: Ragged, sources: Ragged, size: int) -> sparse.coo_array:
    """`M[i, j]` sums `count(i) * count(j)` over visits; each code counts once for each of its sources."""
    augmented = sources.take(visits.values)
    entries = np.ones(len(augmented.values), np.float32), (visits.rows[augmented.rows], augmented.values)
    counts = sparse.csr_array(entries, shape=(len(visits), size))
    return sparse.triu(counts.T @ counts, k=1, format="coo")


def glove(visits: Ragged, sources: Ragged, size: int, dim: int, steps: int, scale: float) -> Tensor:
    """Fit GloVe and return the mean of its two vectors, which starts as noise of deviation `scale`.

    Pairs are drawn in proportion to GloVe's weight, `min(1, (x / 100) ** 0.75)`, instead of being weighted
    by it. The objective is the same, and no time goes to the many pairs that hardly count.
    """
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    pairs = cooccurrence(visits.take(rng.permutation(len(visits))[:MAX_VISITS]), sources, size)
    vectors, biases = torch.randn(2 * size, dim) * scale * 2**0.5, torch.zeros(2 * size)
    if not pairs.nnz:
        return vectors[:size]
    cumulative = np.cumsum(np.minimum(1, (pairs.data / 100) ** 0.75), dtype=np.float64)
    optimizer = torch.optim.Adagrad([vectors, biases], lr=0.05, initial_accumulator_value=1.0, fused=True)
    for _ in range(steps):
        draws = np.sort(rng.random(min(_PAIRS_A_STEP, pairs.nnz))) * cumulative[-1]
        drawn = np.searchsorted(cumulative, draws)
        i, j = pairs.row[drawn].astype(np.int64), pairs.col[drawn].astype(np.int64)
        swap = rng.random(len(drawn)) < 0.5
        word, context = np.where(swap, j, i), np.where(swap, i, j) + size
        products = [
            torch.linalg.vecdot(gather(vectors, word[at : at + 256]), gather(vectors, context[at : at + 256]))
            for at in range(0, len(drawn), 256)  # in pieces that stay in the cache
        ]
        errors = (
            torch.cat(products) + biases[word] + biases[context] - torch.from_numpy(pairs.data[drawn]).log()
        )
        ends, errors = np.append(word, context), errors.repeat(2)
        partners = Ragged.from_pairs(ends, np.append(context, word), 2 * size)
        vectors.grad = bag(vectors, partners, errors[np.argsort(ends, kind="stable")])
        biases.grad = torch.zeros(2 * size).index_add_(0, torch.from_numpy(ends), errors)
        optimizer.step()
    return (vectors[:size] + vectors[size:]) / 2
