"""An outcome's questions as a table of summaries, for the models that are fitted to all of it at once."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt
from scipy import sparse
from scipy.sparse import csr_matrix

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.models.base import Model, TimelineConfig
from medarbor.models.encoders.series import QUESTION_COST, affordable_runs, shared_costs
from medarbor.models.encoders.summaries import Summaries
from medarbor.models.samples import spread_evenly
from medarbor.targets.risk import outcomes
from medarbor.targets.times_to_event import Outcomes

log = logging.getLogger("medarbor")

_FEWEST_QUESTIONS, _QUESTIONS_AT_ONCE = 100, 2048
_FEWEST_CASES = 10
PERIOD_MARK = 10
"""A period's column holds this in place of 1, so that a penalty on the weights hardly shrinks its level."""
_STRENGTHS = [3000 / 3**i for i in range(9)]
"""The penalties that validation chooses from, strongest first."""
_USUAL_STRENGTH = 30.0
_CLEARLY_WORSE = 0.5
"""In summed log loss. A solver that stops early can miss by less."""


class SummaryConfig(TimelineConfig):
    STRETCH: ClassVar[int] = 2
    """A sample may have up to so many times `max_cells`, if it needs them to hold every patient."""

    max_features: PositiveInt = Field(4000, description="Only so many of the commonest summaries count.")
    max_cells: PositiveInt = Field(
        25_000_000, description="If the summaries would fill more cells, a sample of the questions is fitted."
    )


class PeriodRows(NamedTuple):
    """A row for each question and each period in which it was at risk, as any classifier can be fitted to."""

    rows: csr_matrix
    cases: Flags
    weights: Floats
    periods: Ints


@dataclass(frozen=True)
class RowsOnDemand:
    """A table's rows, which are worked out when they are indexed, a bounded number at a time."""

    batch: Batch
    read: Callable[[Batch], Any]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.batch), self[:0].shape[1]

    def __getitem__(self, questions: Ints | slice) -> Any:
        """Dense, if `read` gives them so and they are few."""
        batch = self.batch.take(np.arange(len(self.batch))[questions])
        runs = affordable_runs(shared_costs(batch) + QUESTION_COST)
        if not runs[1:]:
            return self.read(batch)
        return sparse.vstack([csr_matrix(self.read(batch.take(run))) for run in runs], format="csr")


@dataclass(frozen=True)
class SummaryTable:
    batch: Batch
    rows: csr_matrix
    """Or `RowsOnDemand`, until `whole` or `take` reads them."""
    answers: Outcomes
    stands_for: Floats
    """How many questions each does, if they are a sample."""
    shift: float = 0
    """What sampling the two classes at different rates has added to the log-odds."""

    @classmethod
    def for_training(cls, model: Model, summaries: Summaries, train: Examples) -> Self:
        """Fits `summaries` too."""
        config, some = model.config, summaries.fit(model.sample_for_scales(train))
        assert isinstance(config, SummaryConfig)
        most = config.max_cells * some.shape[0] // max(some.nnz * model.schema.periods, 1)
        table = cls.of(summaries, train, most, config.STRETCH)
        model.note_sample("Fitting to the summaries", table.batch, train, weighted=True)
        return table

    @classmethod
    def of(cls, read: Callable[[Batch], Any], examples: Examples, most: int, stretch: int = 1) -> Self:
        """About so many of the questions, or up to `stretch` times as many if every patient then has one.

        The commoner class gives way first. A question that had a better chance than the rest of its class, so
        that its patient is in the sample, weighs that much less.
        """
        answers, owners, most = outcomes(examples), examples.owners, max(most, _FEWEST_QUESTIONS)
        has_room = len(examples) <= most * stretch
        most = min(max(most, len(examples)), most * stretch)
        classes = (answers.lengths > 0).astype(np.int64)
        sizes = np.bincount(classes, minlength=2).clip(1)
        rates = (np.maximum(most / 2, most - len(answers) + sizes) / sizes).clip(max=1)
        chances = rates[classes]
        if has_room:
            chances /= np.bincount(owners, chances).clip(max=1)[owners]
        questions = spread_evenly(chances, owners)
        batch = examples.batch.take(questions)
        some = answers.take(questions)
        stands_for = 1 / chances[questions]
        # In the periods before its own, a case is one of the others, and must weigh as they were sampled.
        weights = some.weights * rates[some.cases.astype(np.int64)] * stands_for[:, None]
        some = replace(some, weights=weights.astype(np.float32))
        return cls(batch, RowsOnDemand(batch, read), some, stands_for, float(np.log(rates[1] / rates[0])))

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, questions: Ints) -> Self:
        batch, rows = self.batch.take(questions), csr_matrix(self.rows[questions])
        return type(self)(batch, rows, self.answers.take(questions), self.stands_for[questions], self.shift)

    def whole(self) -> Self:
        """With all its rows in memory."""
        return self.take(np.arange(len(self))) if isinstance(self.rows, RowsOnDemand) else self

    @property
    def log_odds(self) -> Floats:
        """Of the outcome in each period, before any sampling."""
        return self.answers.log_odds - self.shift

    def scaled(self, scale: Callable[[Summaries, csr_matrix], csr_matrix], summaries: Summaries) -> Self:
        """The scale takes the rows in runs, since it works on several copies of what it is given."""
        starts = range(0, max(len(self), 1), _QUESTIONS_AT_ONCE)
        runs = [scale(summaries, self.rows[start : start + _QUESTIONS_AT_ONCE]) for start in starts]
        return replace(self, rows=sparse.vstack(runs, format="csr"))

    def by_period(self) -> PeriodRows:
        cases, weights = self.answers.cases, self.answers.weights
        rows, at_risk = with_periods(self.rows, cases.shape[1]), weights > 0
        rows = rows if at_risk.all() else rows[at_risk.ravel()]
        return PeriodRows(rows, cases[at_risk], weights[at_risk], np.nonzero(at_risk)[1])


def with_periods(rows: Any, periods: int) -> Any:
    """Where periods are several, each row once for each, with further columns that mark which it is.

    age  sex           age  sex  first  second
    70   1       ->    70   1    10
                       70   1           10
    """
    if periods == 1:
        return rows
    questions, which = np.divmod(np.arange(rows.shape[0] * periods), periods)
    marks = sparse.identity(periods, np.float32, format="csr")[which] * PERIOD_MARK
    if isinstance(rows, np.ndarray):
        return np.hstack([rows[questions], marks.toarray()])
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
