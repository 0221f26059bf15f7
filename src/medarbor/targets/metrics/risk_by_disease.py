"""How well risks for many diseases match their onsets. Each is scored among those who have not had it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.targets.metrics.risk import (
    Sums,
    area_under_roc,
    defined,
    log_odds,
    percentile_intervals,
    ranked_sums,
    slope_and_intercept,
)
from medarbor.targets.metrics.sums import resampling_weights

METRICS = ("mean_auroc", "brier", "calibration_slope", "calibration_intercept")
MIN_CASES = 20
_LEVELS = np.arange(-16.25, 16.3, 0.125)
_RESAMPLED_CELLS = 50_000_000
"""A larger table of questions by diseases gets fewer resamples, down to a hundred."""


def scored_diseases(cases: Ints) -> Ints:
    """Those with enough cases for an AUROC of their own or, failing that, with any."""
    return np.flatnonzero(cases >= (MIN_CASES if cases.max() >= MIN_CASES else 1))


class ScoredChunk(NamedTuple):
    """Some questions. Only the scored diseases keep their columns; calibration counts all."""

    patients: Ints
    scores: Floats
    labels: Flags
    at_risk: Flags
    weights: Floats
    predicted: Floats
    """For each question, the sum of its risks. `asked` is their number."""
    asked: Ints
    squared_error: Floats
    hits: Floats
    misses: Floats
    """Both are questions by `_LEVELS` of log-odds."""

    @staticmethod
    def of(
        scores: Floats, labels: Flags, at_risk: Flags, weights: Floats, diseases: Ints, patients: Ints
    ) -> "ScoredChunk":
        """The first four are questions by all diseases. `weights` allow for censoring."""
        cells = np.rint((log_odds(scores) - _LEVELS[0]) / (_LEVELS[1] - _LEVELS[0])).astype(np.int64)
        cells += np.arange(len(scores))[:, None] * len(_LEVELS)
        hits, misses = (
            np.bincount(cells[which], weights[which], len(scores) * len(_LEVELS)).astype(np.float32)
            for which in (labels, at_risk & ~labels)
        )
        return ScoredChunk(
            patients,
            scores[:, diseases].astype(np.float32),
            labels[:, diseases],
            at_risk[:, diseases],
            weights[:, diseases].astype(np.float32),
            scores.sum(1, float, where=at_risk),
            at_risk.sum(1),
            np.sum(weights * (scores - labels) ** 2, 1, where=at_risk),
            hits.reshape(len(scores), -1),
            misses.reshape(len(scores), -1),
        )


@dataclass(frozen=True)
class DiseaseRisks:
    diseases: Ints
    """The labels that have an AUROC. Every array over diseases is in this order."""
    cases: Ints
    at_risk: Ints
    expected: float
    """The mean of all risks that were asked for."""
    patients: Ints
    ranked: list[list[Sums]]
    squared_error: Floats
    hits: Floats
    misses: Floats
    """The last three have a row for each of `patients`."""

    @staticmethod
    def join(diseases: Ints, chunks: Sequence[ScoredChunk]) -> "DiseaseRisks":
        order = np.argsort(np.concatenate([chunk.patients for chunk in chunks]), kind="stable")
        whole = ScoredChunk(*(np.concatenate(column)[order] for column in zip(*chunks, strict=True)))
        patients, firsts, owners = np.unique(whole.patients, return_index=True, return_inverse=True)
        columns = zip(whole.scores.T, whole.labels.T, whole.weights.T, whole.at_risk.T, strict=True)
        ranked = [
            ranked_sums(scores[rows], labels[rows], owners[rows], len(patients), weights[rows])
            for scores, labels, weights, rows in columns
        ]
        errors, hits, misses = (np.add.reduceat(column, firsts, dtype=float) for column in whole[-3:])
        cases, at_risk = whole.labels.sum(0), whole.at_risk.sum(0)
        expected = float(whole.predicted.sum() / max(whole.asked.sum(), 1))
        return DiseaseRisks(diseases, cases, at_risk, expected, patients, ranked, errors, hits, misses)

    @property
    def observed(self) -> float:
        return float(self.hits.sum() / max(self.hits.sum() + self.misses.sum(), 1))

    @cached_property
    def aurocs(self) -> Floats:
        return self._aurocs(np.ones((len(self.patients), 1)))[:, 0]

    def weighted(self, weights: Floats) -> Floats:
        """`METRICS` for each row of `weights`, which says how often each patient counts."""
        aurocs = self._aurocs(np.ascontiguousarray(weights.T))
        hits, misses = (weights @ self.hits).T, (weights @ self.misses).T
        with np.errstate(invalid="ignore"):
            mean = np.nansum(aurocs, 0) / np.isfinite(aurocs).sum(0)
            brier = weights @ self.squared_error / (hits + misses).sum(0)
        return np.stack([mean, brier, *slope_and_intercept(_LEVELS, hits, misses)], 1)

    def values(self) -> dict[str, float]:
        return defined(METRICS, self.weighted(np.ones((1, len(self.patients))))[0])

    @cached_property
    def draws(self) -> Floats:
        """Resamples by `METRICS`."""
        batches = max(5, _RESAMPLED_CELLS // max(int(self.at_risk.sum()), 1))
        return np.concatenate([*map(self.weighted, islice(resampling_weights(len(self.patients)), batches))])

    def intervals(self) -> dict[str, tuple[float, float]]:
        return percentile_intervals(METRICS, self.draws, self.values())

    def _aurocs(self, weights: Floats) -> Floats:
        found = [area_under_roc(*(sums(weights) for sums in pair)) for pair in self.ranked]
        return np.reshape(found, (len(found), weights.shape[1]))
