"""A timeline as one sparse row of features: counts under ancestors, and statistics of values, by window."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from medarbor.features.ragged import Flags, Floats, Ints, offsets_of
from medarbor.features.timeline import Timeline
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.fitted import HOUR, FittedArrays, Ranges, by_variable, runs, window

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_SHARES = (0.15, 0.5)
"""The two windows hold about these shares of the training questions' rows."""
_WINDOWS = ("short", "long", "ever")
_STATISTICS = ("mean", "least", "greatest", "sum", "spread", "trend")
KINDS = (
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

    def __len__(self) -> int:
        return len(self.fitted["features"])

    def fit(self, sample: Timeline) -> "csr_matrix":
        """Choose the windows, and the commonest features that are not copies. Returns the sample's table."""
        size, measured = len(self.variables), np.isfinite(sample.values)
        self.ranges.fit(sample.variables[measured], sample.values[measured], size)
        kinds_of_row = np.ones_like(measured), measured
        windows = [[*(window(sample, rows, share) for share in _SHARES), np.inf] for rows in kinds_of_row]
        self.fitted.update(windows=np.array(windows), features=np.arange(len(KINDS) * size))
        table = self(sample)
        support = np.bincount(table.indices, minlength=len(self))
        common = np.flatnonzero(support >= np.clip(len(sample.age) // 500, 2, 30))
        fingerprints = np.random.default_rng(0).random(table.shape[0]) @ table
        distinct = np.sort(common[np.unique(fingerprints[common], return_index=True)[1]])
        features = np.sort(distinct[np.argsort(-support[distinct], kind="stable")[: self.most]])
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
        kinds = [KINDS.index((name, "ever")) for name in ("age", "female")]
        return np.isin(self.fitted["features"] // len(self.variables), kinds)

    def definition(self, feature: int) -> tuple[str, int | None, float]:
        """Its statistic, its node unless it is of the question itself, and the days that it looks back."""
        kind, node = divmod(int(self.fitted["features"][feature]), len(self.variables))
        name, span = KINDS[kind]
        days = float(self.fitted["windows"][int(kind >= _COUNTS), _WINDOWS.index(span)])
        return name, node if kind < len(KINDS) - _OF_QUESTION else None, days

    def name(self, feature: int) -> str:
        """Such as "mean of LAB:HR in 12 h"."""
        name, node, days = self.definition(feature)
        if node is None:
            return name
        within = "" if np.isinf(days) else f" in {days * 24:.0f} h" if days < 1 else f" in {days:.0f} d"
        return f"{name}{'' if name == 'days since' else ' of'} {self.variables.nodes[node]}{within}"

    def forward(self, timeline: Timeline) -> "csr_matrix":
        from scipy import sparse  # a slow import that the other models do not need

        size, features, parts = len(self.variables), self.fitted["features"], []
        edges = np.searchsorted(features, np.arange(len(KINDS) + 1) * size)
        for kind, (questions, nodes, values) in enumerate(self._cells(timeline)):
            places = np.full(size, -1, np.int32)
            places[features[edges[kind] : edges[kind + 1]] - kind * size] = np.arange(*edges[kind : kind + 2])
            columns = places.take(nodes)
            kept = np.flatnonzero(columns >= 0)
            parts.append((questions[kept].astype(np.int32), columns[kept], values[kept].astype(np.float32)))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        values[np.abs(values) < _ZERO] = _ZERO
        return sparse.csr_matrix((values, (rows, columns)), (len(timeline.age), len(features)))

    @cached_property
    def _ancestry(self) -> Any:
        from scipy import sparse

        lineages = self.variables.lineages
        return sparse.csr_matrix(
            (np.ones(len(lineages.values), np.float32), lineages.values, lineages.offsets)
        )

    def _cells(self, timeline: Timeline) -> Iterator[Cells]:
        """One for each of `KINDS`."""
        from scipy import sparse

        size, count, (for_counts, for_values) = len(self.variables), len(timeline.age), self.fitted["windows"]
        order, keys = by_variable(timeline, size)
        days, values, (first, last) = timeline.days_ago[order], timeline.values[order], runs(keys)
        questions, variables = np.divmod(keys[first], size)
        principal = (timeline.positions[order] == 1) & (days <= for_counts[0])
        for counted in (*(days <= span for span in for_counts), principal):
            counts = np.add.reduceat(counted, first, dtype=np.float32)
            some = np.flatnonzero(counts)
            offsets = offsets_of(np.bincount(questions[some], minlength=count))
            own = sparse.csr_matrix((counts[some], variables[some], offsets), (count, size))
            under_ancestors = (own @ self._ancestry).tocoo()
            yield under_ancestors.row, under_ancestors.col, under_ancestors.data
        yield questions, variables, days[last]

        variables = timeline.variables[order]
        measured = np.flatnonzero(np.isfinite(values) & self.ranges.varies[variables])
        values = self.ranges.clip(variables[measured], values[measured]).astype(float)
        keys, days = keys[measured], days[measured].astype(float)
        first, last = runs(keys)
        yield from ((*np.divmod(keys[first], size), values[end]) for end in (last, first))
        first, last = first[last > first], last[last > first]
        for before in (first, last - 1):
            yield *np.divmod(keys[first], size), values[last] - values[before]
        for span in for_values:
            rows = np.flatnonzero(days <= span)
            yield from _statistics(keys[rows], size, values[rows], days[rows])
        for fact in (timeline.age, timeline.female, timeline.days_since_index_event):
            known = np.flatnonzero(np.isfinite(fact))
            yield known, np.zeros_like(known), fact[known]


def _statistics(keys: Ints, size: int, values: Floats, days: Floats) -> Iterator[Cells]:
    """One for each of `_STATISTICS`. The trend is the slope over time, times the times' own spread."""
    first, last = runs(keys)
    (questions, variables), counts = np.divmod(keys[first], size), last + 1 - first

    def mean(each: Floats) -> Floats:
        means: Floats = np.add.reduceat(each, first) / counts
        return means

    means, several = mean(values), counts > 1
    for statistic in (
        means,
        np.minimum.reduceat(values, first),
        np.maximum.reduceat(values, first),
        means * counts,
    ):
        yield questions, variables, statistic
    deviations, later = values - means.repeat(counts), mean(days).repeat(counts) - days
    for statistic in (
        np.sqrt(mean(deviations**2)),
        mean(deviations * later) / np.sqrt(mean(later**2) + 1e-12),
    ):
        yield questions[several], variables[several], statistic[several]


class Scale(Ranges):
    """Summaries on one scale, for the models that weigh and add them.

    A count enters by its log. Any other summary enters twice: as a distance from its median, and as the size
    of that distance, since a lab can be too low as well as too high. A missing one adds nothing.
    Age and sex matter to nearly every outcome, so they enter larger, and a penalty shrinks them less.
    """

    def __init__(self) -> None:
        super().__init__()
        self.arrays["age_and_sex"] = np.ones(1, np.float32)

    def fit_to(self, summaries: Summaries, rows: "csr_matrix") -> None:
        some = rows[:: rows.nnz // _SAMPLE_CELLS + 1]
        self.fit(some.indices, _logs(summaries, some), len(summaries))
        self.update(age_and_sex=np.array([_AGE_AND_SEX_FACTOR]))

    def forward(self, summaries: Summaries, rows: "csr_matrix") -> "csr_matrix":
        from scipy import sparse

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


def _logs(summaries: Summaries, rows: "csr_matrix") -> Floats:
    """The cells' values, with counts and days on the log scale."""
    counts, days = (flags[rows.indices] for flags in (summaries.are_counts, summaries.are_days))
    values: Floats = rows.data.copy()
    values[counts], values[days] = np.log2(1 + values[counts]), np.log(values[days].clip(0) + HOUR)
    return values
