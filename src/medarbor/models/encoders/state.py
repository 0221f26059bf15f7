"""What is known of each code and measurement at an index time, from one pass over the patient's rows.

Sums are carried from one question to the next, and decay on the way, so the work grows with the rows plus
the questions. A question's state is the same whichever other questions are asked.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from medarbor.features.batch import Batch
from medarbor.features.ragged import Flags, Floats, Ints, Ragged, patients_in
from medarbor.features.record import DAY
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.fitted import HOUR, FittedArrays, Ranges
from medarbor.models.encoders.series import Rows, Series, chains_of
from medarbor.models.encoders.timeline import AGE_AND_SEX, age_and_sex
from medarbor.models.samples import affordable, some_questions

_TIME_SCALES = ("short", "long", "ever")
STATISTICS = (
    *("measured", "last", "size of last", "first", "freshness", "last change", "change", "size of mean"),
    *(f"{name}, {scale}" for name in ("count", "mean", "greatest", "least") for scale in _TIME_SCALES),
    *(f"range, {scale}" for scale in _TIME_SCALES[1:]),
)
"""What the state holds of each measurement. All are 0 until it is first taken."""
_HOURS_SINCE_INDEX = 3.0 ** np.arange(1, 10)
FACTS = AGE_AND_SEX + 2 + len(_HOURS_SINCE_INDEX)
"""Age and sex, the number of distinct codes, and the time since the index event as a line and as steps."""
AGE_FACT, TIME_FACT = 0, AGE_AND_SEX + 1

_SHARES_OF_ROWS = (0.12, 0.45)
"""About these shares of the rows that a question sees are younger than the two time scales."""
_SHARPNESS = 3
"""The greatest and least values are soft: the log of a mean of exponentials, which can decay like any sum."""
_LAST_VALUE_WEIGHT = 0.01
"""Once the values have decayed to less than this, a mean falls back on the last of them."""
_GRID = 256
"""Statistics are rounded to this fraction, so that no tree can split on a rounding error."""
_SAMPLE_ROWS = 2_000_000
_FEWEST_PATIENTS = 5


@dataclass(frozen=True)
class State:
    measurements: Floats
    """Questions by measurements by `STATISTICS`. The questions are adjacent in memory, as trees need them."""
    codes: Ragged
    """For each question, the other variables that it has seen."""
    code_weights: Floats
    """The weights of `Series.mentions`, by the values of `codes`."""
    facts: Floats
    """Questions by `FACTS`."""

    def with_codes(self, keep: Flags, scale: float = 1) -> "State":
        return replace(self, codes=self.codes.where(keep), code_weights=self.code_weights[:, keep] * scale)


class StateReader(nn.Module):
    """The commonest measurements each have a slot. Every other row counts as a code."""

    def __init__(self, variables: Vocabulary, most: int) -> None:
        super().__init__()
        self.size, self.capacity, self.ranges = len(variables), min(most, variables.size), Ranges()
        self.fitted = FittedArrays(
            slots=np.full(self.size, -1),
            value_scales=np.zeros(0),
            code_scales=np.zeros(0),
            usual=np.zeros((0, len(STATISTICS)), np.float32),
        )
        """Each variable's slot or -1, the time scales in days, and each slot's mean statistics."""

    @property
    def slots(self) -> int:
        return len(self.fitted["usual"])

    def fit(self, train: Batch) -> None:
        """Values come from all patients of the batch's record, and time scales from its questions.

        What `inherit` has set stays, so that inherited weights keep their meaning.
        """
        record, slots, inherited = train.all_rows, self.fitted["slots"].copy(), self.slots
        some = record.take(affordable(record.lengths, _SAMPLE_ROWS))
        variables = train.variables[some["node"]]
        rows = (variables >= 0) & np.isfinite(some["value"])
        ranges = self.ranges["table"]
        self.ranges.fit(variables[rows], some["value"][rows], self.size)
        if inherited:
            self.ranges.update(table=np.where(slots >= 0, ranges, self.ranges["table"]))

        patients = patients_in(variables[rows], some.owners[rows], self.size) * (slots < 0)
        new = np.argsort(-patients, kind="stable")[: self.capacity - inherited]
        new = new[patients[new] >= _FEWEST_PATIENTS]
        slots[new] = inherited + np.arange(len(new))
        usual = np.pad(self.fitted["usual"], ((0, len(new)), (0, 0)))
        self.fitted.update(slots=slots, usual=usual)

        asked = self.sample(train)
        seen = _no_later_than_known(Rows.of(asked, asked.rows()))
        days_ago, is_measured = (asked.times[seen.questions] - seen.times) / DAY, self.is_measured(seen)
        if not inherited:
            self.fitted.update(value_scales=_time_scales(days_ago[is_measured]))
        if not len(self.fitted["code_scales"]):
            self.fitted.update(code_scales=_time_scales(days_ago[~is_measured]))
        usual[inherited:] = self(asked).measurements[:, inherited:].mean(0)
        self.fitted.update(usual=usual)

    def sample(self, batch: Batch) -> Batch:
        """As many questions as are cheap to read, the same ones every time."""
        return some_questions(batch, _SAMPLE_ROWS, self.fitted["usual"].size // 8)

    def inherit(self, source: "StateReader", theirs: Ints, ours: Ints) -> None:
        """Read the variables that both have as the source does. The two arrays number the same ones."""
        slots, ranges = np.full(self.size, -1), np.zeros((4, self.size))
        slots[ours], ranges[:, ours] = source.fitted["slots"][theirs], source.ranges["table"][:, theirs]
        self.fitted.update(**source.fitted.arrays | {"slots": slots})
        self.ranges.update(table=ranges)

    def is_measured(self, rows: Rows) -> Flags:
        measured: Flags = (self.fitted["slots"][rows.variables] >= 0) & np.isfinite(rows.values)
        return measured

    def forward(self, batch: Batch) -> State:
        rows = _no_later_than_known(Rows.of(batch))
        is_measured = self.is_measured(rows)
        codes, weights = self._codes(batch, rows.where(~is_measured))
        hours = 24 * batch.days_since_index_event.clip(0)[:, None]
        steps = (hours / _HOURS_SINCE_INDEX * 1.5 - 0.5).clip(0, 1)
        amount = np.log1p(codes.lengths[:, None]) - 2
        facts = np.hstack([age_and_sex(batch), amount, np.log1p(hours) / 4, steps], dtype=np.float32)
        measurements = self._measurements(batch.times, rows.where(is_measured), chains_of(batch))
        return State(measurements, codes, weights, facts)

    def _measurements(self, now: Ints, rows: Rows, chains: Ragged) -> Floats:
        shape, scales = (len(now), self.slots), self.fitted["value_scales"]
        cells = rows.questions * self.slots + self.fitted["slots"][rows.variables]
        values = self.ranges.standardise(rows.variables, rows.values).astype(float)
        rates = np.append(1 / scales, 0) / DAY
        sums = np.empty((4, len(rates), *shape))
        high = np.exp(_SHARPNESS * values)
        for scale, rate in enumerate(rates):
            weights = np.exp(rate * (rows.times - now[rows.questions]))
            for term, each in enumerate((1, values, high, 1 / high)):
                sums[term, scale] = np.bincount(cells, weights * each, np.prod(shape)).reshape(shape)
        # A result may be reported late, so the first and last go by their rank in time.
        order = np.argsort(rows.times, kind="stable")
        first, last = np.full(shape, len(order)), np.full(shape, -1)
        np.minimum.at(first.ravel(), cells[order], np.arange(len(order)))
        np.maximum.at(last.ravel(), cells[order], np.arange(len(order)))

        decays = np.exp(-rates[:, None] * np.diff(now, prepend=0).clip(0))[:, :, None]
        for turn in range(1, chains.lengths.max(initial=0)):
            questions = chains.offsets[:-1][chains.lengths > turn] + turn
            sums[:, :, questions] += sums[:, :, questions - 1] * decays[:, questions]
            first[questions] = np.minimum(first[questions], first[questions - 1])
            last[questions] = np.maximum(last[questions], last[questions - 1])

        values, times = np.append(values[order], 0), np.append(rows.times[order], 0)
        freshness = (last >= 0) / (1 + (now[:, None] - times[last]).clip(0) / DAY / scales[0])
        by_slot = (np.swapaxes(each, -1, -2) for each in (sums, values[first], values[last], freshness))
        return _statistics(*(each.astype(np.float32, order="C") for each in by_slot))

    def _codes(self, batch: Batch, rows: Rows) -> tuple[Ragged, Floats]:
        """Of a code's rows at one time, a principal one counts as the latest."""
        series = Series(batch, rows.take(np.argsort(rows.is_principal, kind="stable")))
        codes, weights = series.mentions(self.fitted["code_scales"])
        return codes, _rounded(np.array(weights, np.float32))


def _no_later_than_known(rows: Rows) -> Rows:
    return rows._replace(times=np.minimum(rows.times, rows.known))


def _statistics(sums: Floats, first: Floats, last: Floats, freshness: Floats) -> Floats:
    """`sums` are the decayed weights, values and two exponentials, by time scales by slots by questions."""
    counts, of_last = sums[0], np.exp(_SHARPNESS * last)
    means, high, low = (
        (each + _LAST_VALUE_WEIGHT * value) / (counts + _LAST_VALUE_WEIGHT)
        for each, value in zip(sums[1:], (last, of_last, 1 / of_last), strict=True)
    )
    greatest, least = np.log(high) / _SHARPNESS, -np.log(low) / _SHARPNESS
    single = counts[-1] > 0, last, abs(last), first, freshness, last - means[0], means[0] - means[-1]
    by_scale = *np.log1p(counts), *means, *greatest, *least, *(greatest - least)[1:]
    return _rounded(np.stack([*single, abs(means[1]), *by_scale], 1)).transpose(2, 0, 1)


def _rounded(values: Floats) -> Floats:
    """In place."""
    values *= _GRID
    np.rint(values, out=values)
    values *= 1 / _GRID
    return values


def _time_scales(days_ago: Floats) -> Floats:
    """Where nothing is older than its question, they are a day and a month."""
    earlier = days_ago[days_ago > 0]
    scales: Floats = np.quantile(earlier, _SHARES_OF_ROWS).clip(HOUR) if len(earlier) else np.array([1.0, 30])
    return scales
