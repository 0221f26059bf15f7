"""The papers' metrics, for each visit. Every function takes tables of visits by labels."""

from math import isqrt

import numpy as np

from medarbor.features.ragged import Flags, Floats, Ints

QUARTERS = ("0_25", "25_50", "50_75", "75_100")


def ratio(numerator: Floats | Ints, denominator: Floats | Ints) -> Floats:
    """0 where the denominator is."""
    zeros = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.divide(numerator, denominator, out=zeros, where=denominator != 0)


def set_metrics(selected: Flags, truth: Flags, unseen: Ints) -> dict[str, Floats]:
    """How well recommended sets match the true ones, which also hold `unseen` codes that are no labels."""
    hits, size, true = (selected & truth).sum(1), selected.sum(1), truth.sum(1) + unseen
    return {
        "jaccard": ratio(hits, size + true - hits),
        "f1": ratio(2 * hits, size + true),
        "precision": ratio(hits, size),
        "recall": ratio(hits, true),
    }


def average_precision(scores: Floats, truth: Flags) -> Floats:
    """PR-AUC as scikit-learn defines it: tied scores share the precision at the end of their run."""
    order = np.argsort(-scores, axis=1)
    ranked, hits = np.take_along_axis(scores, order, 1), np.take_along_axis(truth, order, 1)
    places = np.arange(scores.shape[1])
    ends = np.where(np.diff(ranked, axis=1, append=-np.inf) != 0, places, places[-1])
    ends = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    precision = np.take_along_axis(hits.cumsum(1), ends, 1) / (ends + 1)
    return ratio((precision * hits).sum(1), hits.sum(1))


def ranked(scores: Floats, floors: Floats) -> tuple[Ints, Ints, Ints]:
    """The row, label and rank of each cell that reaches its row's floor, best first. Ties go to the first
    label, and minus infinity has no rank."""
    reaching = scores >= np.maximum(floors, np.finfo(scores.dtype).min)[:, None]
    return in_order(scores, *np.divmod(np.flatnonzero(reaching), scores.shape[1]))


def in_order(scores: Floats, row: Ints, label: Ints) -> tuple[Ints, Ints, Ints]:
    label = label[np.lexsort((label, -scores[row, label], row))]
    return row, label, np.arange(1, len(row) + 1) - np.searchsorted(row, row)


def top(scores: Floats, k: int) -> Flags:
    """Each visit's `k` best labels, as `ranked` orders them.

    The labels are dealt into piles. The `k`th best of the piles' best is a floor that few piles reach, and
    only those are searched.
    """
    (rows, labels), k = scores.shape, min(k, scores.shape[1])
    piles = min(labels, 2 * isqrt(labels * k))
    depth, over = divmod(labels, piles)
    best = scores[:, : labels - over].reshape(rows, depth, piles).max(1)
    best[:, :over] = np.maximum(best[:, :over], scores[:, labels - over :])
    floors = np.maximum(np.partition(best, -k, axis=1)[:, -k], np.finfo(scores.dtype).min)
    row, pile = np.divmod(np.flatnonzero(best >= floors[:, None]), piles)
    held = pile[:, None] + piles * np.arange(depth + 1)
    values = scores.take(labels * row[:, None] + held, mode="clip")
    searched, place = np.nonzero((values >= floors[row, None]) & (held < labels))
    row, label, rank = in_order(scores, row[searched], held[searched, place])
    chosen = np.zeros(scores.shape, bool)
    chosen[row[rank <= k], label[rank <= k]] = True
    return chosen


def quarters(counts: Ints) -> Ints:
    """Each label's frequency group, 0 to 3 from the rarest; each group has a quarter of the occurrences."""
    order = np.argsort(counts, kind="stable")
    before = np.cumsum(counts[order]) - counts[order]
    groups = np.empty_like(counts)
    groups[order] = before * 4 // counts.sum()
    return groups
