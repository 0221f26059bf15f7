"""A model's code vectors, and how far they follow the ontology."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from medarbor.events.schema import Kind
from medarbor.features.ragged import Floats, Ints
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import Model
from medarbor.models.encoders.code_tables import CodeTable
from medarbor.models.papers.gram import RollupTable

NEIGHBOURS = 10


@dataclass(frozen=True)
class Agreement:
    """The share of a code's nearest neighbours that are in its top-level category; None where undefined."""

    with_ontology: float | None = None
    without_ontology: float | None = None
    chance: float | None = None


@dataclass(frozen=True)
class Embedding:
    """The vectors of one kind's recorded codes, in the order of its vocabulary."""

    table: CodeTable

    @property
    def vocabulary(self) -> Vocabulary:
        return self.table.vocabulary

    @cached_property
    def vectors(self) -> Floats:
        with torch.inference_mode():
            vectors: Floats = self.table(np.arange(self.vocabulary.size)).float().cpu().numpy()
        return vectors

    @cached_property
    def categories(self) -> Ints:
        return top_categories(self.vocabulary)[: self.vocabulary.size]

    @cached_property
    def category_names(self) -> list[str | None]:
        nodes, names = self.vocabulary.nodes, self.vocabulary.names
        return [names[c] or nodes[c].partition(":")[2] if c >= 0 else None for c in self.categories.tolist()]

    def agreement(self) -> Agreement:
        """Without the ontology, a code has its own row of `basic`, before any ancestor is mixed in."""
        placed = np.flatnonzero(self.categories >= 0)
        categories, sizes = self.categories[placed], np.bincount(self.categories[placed])
        if np.count_nonzero(sizes) < 2:
            return Agreement()
        chance = float(sizes @ (sizes - 1) / (len(placed) * (len(placed) - 1)))
        final = neighbour_agreement(self.vectors[placed], categories)
        if isinstance(self.table, RollupTable):  # a code has no row of its own
            return Agreement(final, None, chance)
        own = self.table.basic.detach().float().cpu().numpy()[placed]
        if np.array_equal(own, self.vectors[placed]):
            return Agreement(None, final, chance)
        return Agreement(final, neighbour_agreement(own, categories), chance)

    def project(self, most: int) -> tuple[Ints, Floats]:
        """The commonest so many codes, and their places on a t-SNE map."""
        from sklearn.manifold import TSNE

        codes = np.argsort(-self.vocabulary.counts, kind="stable")[:most]
        if len(codes) < 3:
            return codes, np.eye(len(codes), 2)
        perplexity = min(30, max(1, len(codes) // 6))
        tsne = TSNE(perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=0)
        return codes, tsne.fit_transform(self.vectors[codes])


def embeddings_of(model: Model) -> dict[Kind, Embedding]:
    """Empty for a model without code vectors."""
    return {kind: Embedding(table) for kind, table in model.code_tables().items()}


def top_categories(vocabulary: Vocabulary) -> Ints:
    """Each node's ancestor just below the root (the first of several), or -1 for a code under no group."""
    lineages, root = vocabulary.lineages, len(vocabulary) - 1
    tops = lineages.where((vocabulary.levels[lineages.values] == 1) & (lineages.values >= vocabulary.size))
    categories = np.full(root + 1, -1)
    categories[tops.lengths > 0] = tops.values[tops.offsets[:-1][tops.lengths > 0]]
    return categories


def neighbour_agreement(vectors: Floats, categories: Ints) -> float:
    """By cosine distance. A code is not its own neighbour."""
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(vectors) - 1), metric="cosine").fit(vectors)
    with config_context(working_memory=64):
        return float((categories[search.kneighbors(return_distance=False)] == categories[:, None]).mean())
