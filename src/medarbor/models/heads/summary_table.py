"""An outcome's questions as a table of summaries, for the models that are fitted to all of it at once."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.models.base import TimelineConfig
from medarbor.models.encoders.fitted import sample_timeline
from medarbor.models.encoders.summaries import Summaries
from medarbor.targets.risk import outcomes
from medarbor.targets.times_to_event import Outcomes

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

log = logging.getLogger("medarbor")

_CHUNK_ROWS = 500_000
_FEWEST_CASES = 10
PERIOD_MARK = 10
"""A period's column holds this in place of 1, so that a penalty on the weights hardly shrinks its level."""
_STRENGTHS = [3000 / 3**i for i in range(9)]
"""The penalties that validation chooses from, strongest first."""
_USUAL_STRENGTH = 30.0
_CLEARLY_WORSE = 0.5
"""In summed log loss. A solver that stops early can miss by less."""


class SummaryConfig(TimelineConfig):
    max_features: PositiveInt = Field(4000, description="Only so many of the commonest summaries count.")
    max_cells: PositiveInt = Field(
        25_000_000, description="If the summaries would fill more cells, a sample of the questions is fitted."
    )


class PeriodRows(NamedTuple):
    """A row for each question and each period in which it was at risk, as any classifier can be fitted to."""

    rows: "csr_matrix"
    cases: Flags
    weights: Floats
    periods: Ints


@dataclass(frozen=True)
class SummaryTable:
    batch: Batch
    rows: "csr_matrix"
    answers: Outcomes
    shift: float = 0
    """What sampling the two classes at different rates has added to the log-odds."""

    @classmethod
    def for_training(cls, summaries: Summaries, train: Examples, cells: int) -> Self:
        """Fits `summaries` too."""
        some, periods = summaries.fit(sample_timeline(train)), outcomes(train).cases.shape[1]
        table = cls.of(summaries, train, max(cells * some.shape[0] // max(some.nnz * periods, 1), 100))
        table.log_any_sampling(train)
        return table

    @classmethod
    def of(cls, summaries: Summaries, examples: Examples, most: int) -> Self:
        from scipy import sparse

        questions, answers, shift = outcomes(examples).sample(most)
        ends = np.flatnonzero(np.diff(np.cumsum(examples.batch.seen[questions]) // _CHUNK_ROWS)) + 1
        parts = [summaries(examples.batch.take(chunk).timeline) for chunk in np.split(questions, ends)]
        return cls(examples.batch.take(questions), sparse.vstack(parts, format="csr"), answers, shift)

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, questions: Ints) -> Self:
        parts = self.batch.take(questions), self.rows[questions], self.answers.take(questions)
        return type(self)(*parts, self.shift)

    def log_any_sampling(self, train: Examples) -> None:
        if len(self) < len(train.times):
            log.info(
                f"The summaries are those of a sample: {len(self):,} of the {len(train.times):,} questions. "
                "Raise max_cells to use more."
            )

    @property
    def log_odds(self) -> Floats:
        """Of the outcome in each period, before any sampling."""
        return self.answers.log_odds - self.shift

    def scaled(self, scale: "Callable[[Summaries, csr_matrix], csr_matrix]", summaries: Summaries) -> Self:
        return replace(self, rows=scale(summaries, self.rows))

    def by_period(self) -> PeriodRows:
        cases, weights = self.answers.cases, self.answers.weights
        rows, at_risk = with_periods(self.rows, cases.shape[1]), weights > 0
        rows = rows if at_risk.all() else rows[at_risk.ravel()]
        return PeriodRows(rows, cases[at_risk], weights[at_risk], np.nonzero(at_risk)[1])


def with_periods(rows: "csr_matrix", periods: int) -> "csr_matrix":
    """Where periods are several, each row once for each, with further columns that mark which it is.

    age  sex           age  sex  first  second
    70   1       ->    70   1    10
                       70   1           10
    """
    from scipy import sparse

    if periods == 1:
        return rows
    questions, which = np.divmod(np.arange(rows.shape[0] * periods), periods)
    marks = sparse.identity(periods, np.float32, format="csr")[which] * PERIOD_MARK
    return sparse.hstack([rows[questions], marks], format="csr")


def can_choose(validation: Outcomes) -> bool:
    """Whether these questions have enough of each class to choose a setting by more than chance."""
    cases = len(validation.values)
    return min(cases, len(validation) - cases) >= _FEWEST_CASES


def best_penalised(
    fit: Callable[[float], Floats],
    loss: Callable[[Floats], float] | None,
    strength: float | None,
    deadline: float,
) -> Floats:
    """The weights for a given strength of penalty or, failing that, for the one with the least validation
    `loss`. The penalty is weakened until that rises, so `fit` can start from its last weights."""
    if strength or loss is None:
        return fit(strength or _USUAL_STRENGTH)
    best: Floats = np.zeros(0)
    least = np.inf
    for strength in _STRENGTHS:
        weights = fit(strength)
        if (found := loss(weights)) < least:
            best, least = weights, found
        if found > least + _CLEARLY_WORSE:
            break
        if monotonic() > deadline:
            log.warning("The time limit ended the search for the penalty's strength at %.3g.", strength)
            break
    return best
