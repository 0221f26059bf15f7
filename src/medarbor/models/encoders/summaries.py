"""A timeline as one sparse row of features: counts under ancestors, and statistics of values, by window."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_matrix
from torch import nn

from medarbor.features.batch import Batch
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.fitted import HOUR, FittedArrays, Ranges, window
from medarbor.models.encoders.series import Rows, Series

_SHARES = (0.15, 0.5)
"""The two windows hold about these shares of the training questions' rows."""
_WINDOWS = ("short", "long", "ever")
_STATISTICS = ("mean", "least", "greatest", "sum", "spread", "trend")
FEATURE_KINDS = (
    *(("count", span) for span in _WINDOWS),
    ("principal", "short"),
    ("days since", "ever"),
    *((name, "ever") for name in ("last", "first", "change", "last change")),
    *((name, span) for span in _WINDOWS for name in _STATISTICS),
    ("age", "ever"),
    ("female", "ever"),
    ("days since the index event", "ever"),
)
"""A feature is one of these, of one node."""
_COUNTS, _DAYS_SINCE, _OF_QUESTION = 4, 4, 3
"""The first so many are counts, the next is the days since, and the last so many are of no node."""
_SAMPLE_CELLS = 3_000_000
_AGE_AND_SEX_FACTOR = 4
USUAL_DISTANCE = 0.7
_ZERO = 1e-20
"""Stands for a value of 0, since a sparse row leaves out what is missing."""
Cells = tuple[Ints, Ints, Floats]
"""Questions, nodes and values."""


class Summaries(nn.Module):
    def __init__(self, variables: Vocabulary, most: int) -> None:
        super().__init__()
        self.variables, self.most, self.ranges = variables, most, Ranges()
        self.fitted = FittedArrays(windows=np.zeros((2, 3), np.float32), features=np.zeros(0, np.int64))
        """The windows for counts and those for values; each feature as `kind * len(variables) + node`."""
        self.trends: Callable[[Series, Floats, Ints], Floats] | None = None
        """For a run whose release rounded trends otherwise: from the series, values and starts."""

    def __len__(self) -> int:
        return len(self.fitted["features"])

    def fit(self, questions: Batch) -> csr_matrix:
        """Choose the windows, and the commonest features that are not copies. Returns the sample's table."""
        size, sample = len(self.variables), questions.timeline
        measured = np.isfinite(sample.values)
        self.ranges.fit(sample.variables[measured], sample.values[measured], size)
        kinds_of_row = np.ones_like(measured), measured
        windows = [[*(window(sample, rows, share) for share in _SHARES), np.inf] for rows in kinds_of_row]
        self.fitted.update(windows=np.array(windows), features=np.arange(len(FEATURE_KINDS) * size))
        table = self(questions)
        support = np.bincount(table.indices, minlength=len(self))
        features = commonest_columns(table, support >= np.clip(len(questions) // 500, 2, 30), self.most)
        self.fitted.update(features=features)
        return table[:, features]

    @property
    def are_counts(self) -> Flags:
        counts: Flags = self.fitted["features"] // len(self.variables) < _COUNTS
        return counts

    @property
    def are_days(self) -> Flags:
        days: Flags = self.fitted["features"] // len(self.variables) == _DAYS_SINCE
        return days

    @property
    def are_age_or_sex(self) -> Flags:
        kinds = [FEATURE_KINDS.index((name, "ever")) for name in ("age", "female")]
        return np.isin(self.fitted["features"] // len(self.variables), kinds)

    def definition(self, feature: int) -> tuple[str, int | None, float]:
        """Its statistic, its node unless it is of the question itself, and the days that it looks back."""
        kind, node = divmod(int(self.fitted["features"][feature]), len(self.variables))
        name, span = FEATURE_KINDS[kind]
        days = float(self.fitted["windows"][int(kind >= _COUNTS), _WINDOWS.index(span)])
        return name, node if kind < len(FEATURE_KINDS) - _OF_QUESTION else None, days

    def name(self, feature: int) -> str:
        """Such as "mean of LAB:HR in 12 h"."""
        name, node, days = self.definition(feature)
        if node is None:
            return name
        within = "" if np.isinf(days) else f" in {days * 24:.0f} h" if days < 1 else f" in {days:.0f} d"
        return f"{name}{'' if name == 'days since' else ' of'} {self.variables.nodes[node]}{within}"

    def forward(self, batch: Batch) -> csr_matrix:
        parts = [[each[cells[1] >= 0] for each in cells] for cells in self._in_columns(batch)]
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return csr_matrix((values, (rows, columns)), (len(batch), len(self)))

    def dense(self, batch: Batch) -> Floats:
        """The same table, with 0 for what is missing, and in the order in which trees read it."""
        table = np.zeros((len(self) + 1, len(batch)), np.float32)
        for questions, columns, values in self._in_columns(batch):
            table[columns, questions] = values
        return table[:-1].T

    def _in_columns(self, batch: Batch) -> Iterator[Cells]:
        """With each cell's column in place of its node, or -1 if it is no feature."""
        size, features = len(self.variables), self.fitted["features"]
        edges = np.searchsorted(features, np.arange(len(FEATURE_KINDS) + 1) * size)
        for kind, (questions, nodes, values) in enumerate(self._cells(batch)):
            places, values = np.full(size, -1), values.astype(np.float32)
            places[features[edges[kind] : edges[kind + 1]] - kind * size] = np.arange(*edges[kind : kind + 2])
            values[np.abs(values) < _ZERO] = _ZERO
            yield questions, places.take(nodes), values

    @cached_property
    def _ancestry(self) -> csr_matrix:
        return ancestry(self.variables)

    def _cells(self, batch: Batch) -> Iterator[Cells]:
        """One for each of `FEATURE_KINDS`."""
        rows = Rows.of(batch)
        yield from self._counts(Series(batch, rows))
        measured = np.isfinite(rows.values) & self.ranges.varies[rows.variables]
        yield from self._values(Series(batch, rows.where(measured)))
        for fact in (batch.age, batch.female, batch.days_since_index_event):
            known = np.flatnonzero(np.isfinite(fact))
            yield known, np.zeros_like(known), fact[known]

    def _counts(self, series: Series) -> Iterator[Cells]:
        cells, shape = series.by_question(), (len(series.now), len(self.variables))
        starts = [series.within(days) for days in self.fitted["windows"][0]]
        for counts in (*map(series.count, starts), series.total(series.rows.is_principal, starts[0])):
            some = cells.where(counts[cells.values] > 0)
            parts = counts[some.values].astype(np.float32), series.variables[some.values], some.offsets
            under_ancestors = (csr_matrix(parts, shape) @ self._ancestry).tocoo()
            yield under_ancestors.row, under_ancestors.col, under_ancestors.data
        yield series.questions, series.variables, series.days_ago(series.last)

    def _values(self, series: Series) -> Iterator[Cells]:
        def cells(which: Ints | slice, values: Floats) -> Cells:
            return series.questions[which], series.variables[which], values[which]

        values = self.ranges.clip(series.rows.variables, series.rows.values).astype(float)
        last, first, last_but_one = values[series.last], values[series.first], values[series.last_but_one]
        yield from (cells(slice(None), each) for each in (last, first))
        yield from (cells(np.flatnonzero(series.counts > 1), last - each) for each in (first, last_but_one))

        windows = np.stack([series.within(days) for days in self.fitted["windows"][1]])
        moments, places = series.moments(values, windows)
        statistics = (
            moments.mean,
            moments.least,
            moments.greatest,
            moments.total,
            moments.spread,
            moments.trend,
        )
        for starts, own in zip(windows, places, strict=True):
            some, several = (np.flatnonzero(series.count(starts) > fewest) for fewest in (0, 1))
            *plain, spread, trend = (each.astype(np.float32)[own] for each in statistics)
            trend = self.trends(series, values, starts) if self.trends else trend
            yield from (cells(some, each) for each in plain)
            yield from (cells(several, each) for each in (spread, trend))


def commonest_columns(table: csr_matrix, allowed: Flags, most: int) -> Ints:
    """So many of the allowed columns, in order, of which none is a copy of another."""
    columns, support = np.flatnonzero(allowed), np.bincount(table.indices, minlength=len(allowed))
    fingerprints = np.random.default_rng(0).random(table.shape[0]) @ table
    distinct = np.sort(columns[np.unique(fingerprints[columns], return_index=True)[1]])
    return np.sort(distinct[np.argsort(-support[distinct], kind="stable")[:most]])


def ancestry(variables: Vocabulary) -> csr_matrix:
    """Nodes by nodes: 1 where the column's is the row's own, or one of its ancestors."""
    lineages = variables.lineages
    return csr_matrix((np.ones(len(lineages.values), np.float32), lineages.values, lineages.offsets))


class Scale(Ranges):
    """Summaries on one scale, for the models that weigh and add them.

    A count enters by its log. Any other summary enters twice: as a distance from its median, and as the size
    of that distance, since a lab can be too low as well as too high. A missing one adds nothing.
    Age and sex matter to nearly every outcome, so they enter larger, and a penalty shrinks them less.
    """

    def __init__(self) -> None:
        super().__init__()
        self.arrays["age_and_sex"] = np.ones(1, np.float32)

    def fit_to(self, summaries: Summaries, rows: csr_matrix) -> None:
        some = rows[:: rows.nnz // _SAMPLE_CELLS + 1]
        self.fit(some.indices, _logs(summaries, some), len(summaries))
        self.update(age_and_sex=np.array([_AGE_AND_SEX_FACTOR]))

    def forward(self, summaries: Summaries, rows: csr_matrix) -> csr_matrix:
        counts, logs = summaries.are_counts[rows.indices], _logs(summaries, rows)
        scores = self.standardise(rows.indices, logs)
        # A count that is always large, such as that of a vital sign, is brought down to the others' scale.
        plain = np.where(counts, logs / self["table"][1].clip(1)[rows.indices], scores)
        sizes = np.where(counts, 0, np.abs(scores) - USUAL_DISTANCE)
        factors = np.where(summaries.are_age_or_sex, self["age_and_sex"], 1)[rows.indices]
        plain, sizes = plain * factors, sizes * factors
        design = sparse.hstack(
            [type(rows)((v, rows.indices, rows.indptr), rows.shape) for v in (plain, sizes)]
        )
        design.eliminate_zeros()
        return design


def _logs(summaries: Summaries, rows: csr_matrix) -> Floats:
    """The cells' values, with counts and days on the log scale."""
    counts, days = (flags[rows.indices] for flags in (summaries.are_counts, summaries.are_days))
    values: Floats = rows.data.copy()
    values[counts], values[days] = np.log2(1 + values[counts]), np.log(values[days].clip(0) + HOUR)
    return values
