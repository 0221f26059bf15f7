"""A few terms, each a plain summary held within a range, so that a regression on them fits on a card."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix

from medarbor.features.free_text import MIN_PATIENTS
from medarbor.features.ragged import Floats, Ints
from medarbor.features.vocabulary import ROOT
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.encoders.summaries import Summaries
from medarbor.models.heads.summary_table import SummaryTable
from medarbor.targets.metrics.calibration import sigmoid

_STATISTICS = ("count", "last", "first", "mean", "least", "greatest")
"""Those that can be worked out by hand."""
_RANGES = [(1, 99), (5, 95), (1, 50), (50, 99)]
"""In percentiles. The last two are for a value that matters only where it is low, or only where high."""
_TRIALS = 4
"""The score test overrates a rare code, so this many of its favourites are each fitted."""
_LEAST_GAIN = 2.0
"""In summed log loss: what a term that is chance alone gains one time in twenty."""
Fit = Callable[[SummaryTable], Floats]
"""Gives the log-odds of a table's questions, by period, from a regression on its columns."""


class Card(FittedArrays):
    """A term is `(clip(summary, low, high) - centre) / scale`. A missing summary adds nothing."""

    def __init__(self) -> None:
        super().__init__(features=np.zeros(0, np.int64), table=np.zeros((4, 0)))

    def forward(self, summaries: Summaries, rows: csr_matrix) -> csr_matrix:
        return _terms(rows, self["features"], self["table"])

    def choose(self, summaries: Summaries, train: SummaryTable, most: int, fit: Fit) -> None:
        """Add the best term until there are so many, and then give each one's place to any better."""
        features, table = _candidates(summaries, train.rows)
        search = _Search(_terms(train.rows, features, table), train, fit)
        chosen: list[int] = []
        while len(chosen) < most and (added := search.best_addition(chosen)):
            chosen += added
        for term in list(chosen):
            others = [other for other in chosen if other != term]
            chosen = others + search.best_addition(others, term)
        self.update(features=features[chosen], table=table[:, chosen])


def _terms(rows: csr_matrix, features: Ints, table: Floats) -> csr_matrix:
    terms = rows[:, features]
    low, high, centre, scale = table.astype(np.float32)
    columns = terms.indices
    terms.data = (terms.data.clip(low[columns], high[columns]) - centre[columns]) / scale[columns]
    terms.eliminate_zeros()
    return terms


def _candidates(summaries: Summaries, rows: csr_matrix) -> tuple[Ints, Floats]:
    """The summary of each possible term, and a column of its low, high, centre and scale."""
    columns, features, table = rows.tocsc(), [], []
    measured = np.flatnonzero(summaries.ranges.varies)
    of_tests = set(summaries.variables.lineages.take(measured).values.tolist())
    for feature in range(len(summaries)):
        statistic, node, _ = summaries.definition(feature)
        values = columns.data[columns.indptr[feature] : columns.indptr[feature + 1]].astype(float)
        is_plain = node is None or (statistic in _STATISTICS and summaries.variables.nodes[node] != ROOT)
        if not is_plain or len(values) < MIN_PATIENTS:
            continue
        percentiles = np.percentile(values, np.arange(100), method="nearest").round(12)
        if statistic == "count":
            # How often a test is done is a habit of one hospital, so of tests only "any" is offered.
            centre, ranges = 0.0, {(0.0, 1.0), (0.0, 1.0 if node in of_tests else percentiles[90])}
        else:
            centre = _rounded(percentiles[50])
            ranges = {(_rounded(percentiles[low]), _rounded(percentiles[high])) for low, high in _RANGES}
        for low, high in sorted(ranges):
            if low < high:
                features.append(feature)
                table.append((low, high, np.clip(centre, low, high), (high - low) / 4))
    return np.array(features, np.int64), np.reshape(table, (-1, 4)).T


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


class _Search:
    def __init__(self, candidates: csr_matrix, train: SummaryTable, fit: Fit) -> None:
        self.candidates, self.train, self.answers, self.fit = candidates.tocsc(), train, train.answers, fit
        self.squares = self.candidates.power(2)

    def best_addition(self, chosen: list[int], *also_tried: int) -> list[int]:
        """The one term that adds most to those chosen, or none."""
        scores = self._scores(chosen)
        favourites = np.argsort(-self._score_tests(chosen, scores), kind="stable")[:_TRIALS].tolist()
        tried = dict.fromkeys([*also_tried, *favourites])
        losses = {term: self.answers.log_loss(self._scores([*chosen, term])) for term in tried}
        enough = self.answers.log_loss(scores) - _LEAST_GAIN
        return [term for term in sorted(losses, key=losses.__getitem__)[:1] if losses[term] < enough]

    def _scores(self, terms: list[int]) -> Floats:
        return self.fit(replace(self.train, rows=self.candidates[:, terms].tocsr()))

    def _score_tests(self, chosen: list[int], scores: Floats) -> Floats:
        """Rao's statistic for adding each candidate to the chosen ones."""
        risks, weights = sigmoid(scores), self.answers.weights
        residuals = (weights * (self.answers.cases - risks)).sum(1).astype(np.float32)
        variances = (weights * risks * (1 - risks)).sum(1).astype(np.float32)
        known = np.column_stack([np.ones(len(scores), np.float32), self.candidates[:, chosen].toarray()])
        weighted = known * variances[:, None]
        overlaps = self.candidates.T @ weighted
        explained = (overlaps @ np.linalg.pinv(known.T @ weighted) * overlaps).sum(1)
        tests: Floats = (residuals @ self.candidates) ** 2 / (
            (variances @ self.squares - explained).clip(0) + 1
        )
        return tests
