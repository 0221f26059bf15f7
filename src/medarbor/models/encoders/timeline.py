"""From a timeline to a vector for each member of an ensemble: what was recorded, when, and how high."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.features.batch import Batch
from medarbor.features.ragged import Floats, Ints, Ragged, offsets_of, patients_in
from medarbor.features.timeline import Timeline
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.code_tables import AncestorSums, commonest_lineages
from medarbor.models.encoders.fitted import FittedArrays, Ranges, window
from medarbor.models.encoders.series import Rows, Series
from medarbor.models.ensemble import Linears
from medarbor.models.ops import bag, compact, gather, like, mean_bag

_AGES = np.arange(0, 101, 10)
AGE_AND_SEX = len(_AGES) + 4
"""The width of `age_and_sex`."""
_ANCESTOR_SHARE = 0.5
_PERIODS = 12
_WHOLE = 2**40
"""Scores are summed as whole multiples of one over this."""
_REST_HIDDEN, _REST_DROPOUT = 32, 0.2


def age_and_sex(questions: Batch) -> Floats:
    """Age, both as a line and as bumps ten years apart, and sex. What is unknown is 0."""
    age, sex = questions.age.clip(0, _AGES[-1])[:, None], questions.female[:, None] * 2 - 1
    line = (age - 60) / 15
    table: Floats = np.nan_to_num(
        np.hstack([line, sex, line * sex, np.isnan(age), 1 - abs(age - _AGES) / 10])
    )
    table[:, 4:] = table[:, 4:].clip(0)
    return table


def ancestor_sums(vocabulary: Vocabulary, dim: int, scale: float, most: int) -> AncestorSums:
    """Only so many of the commonest nodes have a vector of their own."""
    return AncestorSums(vocabulary, commonest_lineages(vocabulary, most), dim, scale, _ANCESTOR_SHARE)


def mention_gates(width: int) -> nn.ParameterList:
    """What each of the weights of `Series.mentions` does to each number of a code's vector."""
    return nn.ParameterList(torch.full((width,), start) for start in (0.5, 0.0, 0.5, 0.0))


def add_mentions(
    total: Tensor, table: AncestorSums, gates: nn.ParameterList, codes: Ragged, weights: Iterable[Floats]
) -> Tensor:
    """Add the vectors of each question's codes, once for each kind of weight."""
    nodes, codes = compact(codes)
    vectors = table(nodes)
    for own, gate in zip(weights, gates, strict=True):
        total = total.addcmul(bag(vectors, codes.where(own > 0), like(own[own > 0], total)), gate)
    return total


class Recorded(nn.Module):
    """The sum of the vectors of a question's variables, each scaled by how often and how lately it came."""

    def __init__(self, variables: Vocabulary, width: int, most: int) -> None:
        super().__init__()
        self.table = ancestor_sums(variables, width, 0.03, most)
        self.gates = mention_gates(width)
        self.fitted = FittedArrays(windows=np.ones(2, np.float32), usual=np.ones(1, np.float32))

    def fit(self, sample: Timeline) -> None:
        short = window(sample, np.ones(len(sample.variables), bool), 0.15)
        self.fitted.update(windows=np.array([short, window(sample, sample.days_ago > short, 0.4)]))

    def forward(self, series: Series, drop: float) -> Tensor:
        codes, weights = series.mentions(self.fitted["windows"])
        kept = (torch.rand(len(series)) >= drop).numpy() if drop else np.ones(len(series), bool)
        weights = [(each * (each > 0.01))[kept] / (1 - drop) for each in weights]
        nothing = self.table.basic.new_zeros(len(codes), self.table.basic.shape[1])
        return add_mentions(nothing, self.table, self.gates, codes.where(kept), weights)


class Measured(nn.Module):
    """A recurrent network over periods of time, which reads the latest value of each common measurement."""

    def __init__(self, variables: Vocabulary, members: int, width: int, most: int) -> None:
        super().__init__()
        self.size, self.most, self.ranges = len(variables), min(most, variables.size), Ranges()
        self.fitted = FittedArrays(slots=np.full(self.size, -1), edges=np.zeros(0, np.float32))
        self.members, self.width = members, width
        self.inputs = nn.Parameter(torch.randn(self.most, 4, members * width) * 0.06)
        self.periods = nn.Parameter(torch.zeros(_PERIODS, members * width))
        self.read = Linears(members, width, 2 * width)
        self.carry = Linears(members, width, 2 * width, bias=False)

    def fit(self, sample: Timeline) -> None:
        measured = np.isfinite(sample.values)
        variables, slots = sample.variables[measured], np.full(self.size, -1)
        self.ranges.fit(variables, sample.values[measured], self.size)
        support = patients_in(variables, sample.questions[measured], self.size)
        commonest = np.argsort(-support, kind="stable")[: min(self.most, np.count_nonzero(support))]
        slots[commonest] = np.arange(len(commonest))
        shares, days = np.arange(1, _PERIODS) / _PERIODS, np.append(sample.days_ago[measured], 0)
        self.fitted.update(slots=slots, edges=np.unique(np.quantile(days, shares, method="lower")))

    def _steps(self, batch: Batch, rows: Rows) -> tuple[Ints, Ints, Floats]:
        """A step for each question and period with a measurement, in time order: those two, and a table of
        steps by measurements by (the latest mean, how far that is from usual, the count, whether any yet)."""
        slots, edges = self.fitted["slots"], self.fitted["edges"]
        series = Series(batch, rows.where((slots[rows.variables] >= 0) & np.isfinite(rows.values)))
        standardised = self.ranges.standardise(series.rows.variables, series.rows.values)
        scores = (standardised * _WHOLE).astype(np.int64)
        # Questions by periods by slots: first since each period began, and then within it.
        counts, sums = np.zeros((2, len(batch), _PERIODS + 1, int(slots.max()) + 1), np.int64)
        for period, days in enumerate([np.float32(np.inf), *edges[::-1]], _PERIODS - 1 - len(edges)):
            starts, cells = series.within(days), (series.questions, period, slots[series.variables])
            counts[cells], sums[cells] = series.count(starts), series.total(scores, starts)
        questions, periods = np.nonzero(np.diff(counts.sum(2)) < 0)
        counts, sums = (each[questions, periods] - each[questions, periods + 1] for each in (counts, sums))
        latest = np.maximum.accumulate(np.where(counts > 0, np.arange(len(counts))[:, None], -1))
        seen = latest >= np.searchsorted(questions, questions)[:, None]
        means = np.take_along_axis(sums / _WHOLE / counts.clip(1), latest, 0) * seen
        parts = means, (np.abs(means) - 0.7) * seen, np.log1p(counts) / 2, seen / 2
        return questions, periods, np.stack(parts, 2, dtype=np.float32)

    def forward(self, batch: Batch, rows: Rows, drop: float) -> Tensor:
        """Questions by members by twice the width: the last state, and the mean of all."""
        (questions, periods, table), count = self._steps(batch, rows), len(batch)
        states = self.inputs.new_zeros(count, self.members, 2 * self.width)
        if not len(questions):
            return states
        if drop:
            table *= ((torch.rand(count, table.shape[1], 1) >= drop) / (1 - drop)).numpy()[questions]
        # All first steps come first, then all second steps, with the longest questions first in each.
        lengths = np.bincount(questions)
        numbers = np.arange(len(questions)) - np.searchsorted(questions, questions)
        order, sizes = np.lexsort((-lengths[questions], numbers)), np.bincount(numbers).tolist()
        x = like(table[order], self.inputs).flatten(1) @ self.inputs[: table.shape[1]].flatten(0, 1)
        x = F.gelu(x + gather(self.periods, periods[order])).view(-1, self.members, self.width)
        steps: list[Tensor] = []
        for gates in self.read(x).split(sizes):
            before = steps[-1][: len(gates)] if steps else torch.zeros_like(gates[..., : self.width])
            keep, new = (gates + self.carry(before) if steps else gates).chunk(2, 2)
            steps.append(torch.lerp(new.tanh(), before, keep.sigmoid()) if steps else new.tanh())
        own = Ragged(np.argsort(order), offsets_of(np.bincount(questions, minlength=count)))
        every, last = torch.cat(steps), numbers == lengths[questions] - 1
        pooled = bag(every.flatten(1), own.where(last)), mean_bag(every.flatten(1), own)
        return torch.cat([each.view(count, self.members, self.width) for each in pooled], 2)


class TimelineEncoder(nn.Module):
    def __init__(
        self,
        variables: Vocabulary,
        members: int,
        hidden: int,
        vectors: int = 2000,
        measurements: int = 64,
        *,
        time_since_index: bool = False,
    ) -> None:
        super().__init__()
        self.members, state = members, (hidden + 1) // 2
        self.recorded = Recorded(variables, members * hidden, vectors)
        self.measured = Measured(variables, members, state, measurements)
        self.person = nn.Linear(AGE_AND_SEX + 2 + time_since_index, members * hidden)
        self.join = Linears(members, 2 * state, hidden, bias=False)
        self.since_index = Ranges() if time_since_index else None

    def fit(self, sample: Batch) -> None:
        self.recorded.fit(sample.timeline)
        self.measured.fit(sample.timeline)
        self.recorded.fitted.update(usual=self._amounts(Series(sample, Rows.of(sample))).mean(0))
        if self.since_index is not None:
            self.since_index.fit(*_hours_since_index(sample), 1)

    def _amounts(self, series: Series) -> Floats:
        """How much was recorded, in all and lately."""
        counts = series.counts, series.count(series.within(self.recorded.fitted["windows"][0]))
        totals = [np.bincount(series.questions, each, len(series.now)) for each in counts]
        amounts: Floats = np.log1p(np.stack(totals, 1))
        return amounts

    def forward(self, batch: Batch, drop: float = 0) -> Tensor:
        """Questions by members by `hidden`. In training, a share `drop` of the variables is left out."""
        drop *= self.training
        rows = Rows.of(batch)
        series = Series(batch, rows)
        facts = [age_and_sex(batch), self._amounts(series) - self.recorded.fitted["usual"]]
        if self.since_index is not None:
            facts.append(self.since_index.standardise(*_hours_since_index(batch))[:, None])
        sums = self.recorded(series, drop) + self.person(like(np.hstack(facts), self.person.weight))
        hidden: Tensor = sums.view(len(sums), self.members, -1)
        if self.measured.fitted["slots"].max() >= 0:
            hidden = hidden + self.join(self.measured(batch, rows, drop))
        return F.gelu(hidden)


def _hours_since_index(batch: Batch) -> tuple[Ints, Floats]:
    """On the log scale, as the one quantity of some `Ranges`."""
    return np.zeros(len(batch), np.int64), np.log1p(24 * batch.days_since_index_event.clip(0))


class RestOfRecord(nn.Module):
    """What observations, visit types, age and sex add to an encoder of the visits' codes."""

    def __init__(self, variables: Vocabulary, members: int, width: int) -> None:
        super().__init__()
        self.encoder = TimelineEncoder(variables, members, _REST_HIDDEN)
        self.output = Linears(members, _REST_HIDDEN, width, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        vectors: Tensor = self.output(self.encoder(batch, _REST_DROPOUT))
        return vectors
