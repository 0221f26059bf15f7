"""Logistic regression, by scikit-learn: on counts of codes for labels, and on summaries for an outcome."""

import logging
import warnings
from collections.abc import Iterator
from itertools import compress
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from medarbor.errors import option
from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints, Ragged
from medarbor.models.base import Config, Model
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.encoders.summaries import Scale, Summaries
from medarbor.models.heads.card import Card
from medarbor.models.heads.summary_table import (
    SummaryConfig,
    SummaryTable,
    best_penalised,
    can_choose,
    with_periods,
)
from medarbor.models.ops import bag, gather
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")

_STRENGTHS = {"l1": [32 / 2**i for i in range(9)], "l2": [300 / 3**i for i in range(8)]}
"""What validation chooses from, strongest first."""
_FALLBACK = {"l1": 1.0, "l2": 3.0}
_MIN_VALIDATION_PATIENTS = 10
_TOLERANCE = 1e-4
"""Validation losses that differ by less than this share count as equal."""
_LABELS_TO_CHOOSE_BY = 50
_CELLS_TO_CHOOSE_BY = 6_000_000


class LogisticConfig(Config):
    """Logistic regression: one regularised classifier a label, on the counts of a patient's codes."""

    penalty: Literal["l1", "l2"] = "l1"
    strength: PositiveFloat | None = Field(
        None, description="The penalty's weight against the summed log loss; unset, validation chooses."
    )
    window: PositiveInt = Field(32, description="Codes are counted over this many of the latest visits.")
    max_features: PositiveInt = Field(2500, description="Only so many of the commonest input codes count.")
    max_labels: PositiveInt = Field(
        1000, description="So many of the commonest labels get a classifier; the rest keep their base rate."
    )
    terms: PositiveInt | None = Field(None, description="The most codes that each label's regression keeps.")
    iterations: PositiveInt = Field(60, description="The solver's most steps for each strength.")

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return task.main_kinds


def _commonest(counts: Ints, most: int) -> tuple[Ints, Ints]:
    """The commonest items in ascending order, and each item's place among them or -1."""
    kept, places = np.sort(np.argsort(-counts, kind="stable")[:most]), np.full(len(counts), -1)
    places[kept] = np.arange(len(kept))
    return kept, places


class Logistic(Model):
    config: LogisticConfig
    strength: Tensor

    def __init__(self, config: LogisticConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        counts = np.concatenate([known.counts for known in schema.inputs.values()])
        features, self.feature_places = _commonest(counts, config.max_features)
        self.fitted, self.label_places = _commonest(schema.labels.counts, config.max_labels)
        # The last row holds the intercepts.
        self.weights = nn.Parameter(torch.zeros(len(features) + 1, len(self.fitted)), requires_grad=False)
        self.weights[-1] = gather(self.base_rates(), self.fitted)
        self.register_buffer("strength", torch.tensor(config.strength or _FALLBACK[config.penalty]))

    def inputs(self) -> Iterator[tuple[Kind, str]]:
        """The kind and the code of each row of `weights` but the last."""
        codes = ((kind, node) for kind, known in self.schema.inputs.items() for node in known.index)
        return compress(codes, self.feature_places >= 0)

    def features(self, batch: Batch) -> Ragged:
        """Each step's codes of all kinds, as rows of `weights`."""
        steps, places, start = [], [], 0
        for kind, known in self.schema.inputs.items():
            steps.append(batch.visits.codes[kind].rows)
            places.append(self.feature_places[start + batch.visits.codes[kind].values])
            start += known.size
        rows = Ragged.from_pairs(np.concatenate(steps), np.concatenate(places), batch.visits.steps)
        return rows.where(rows.values >= 0)

    def forward(self, batch: Batch) -> Tensor:
        logits = bag(bag(self.weights, self.features(batch)), batch.visits.recent(self.config.window))
        scores = self.base_rates().repeat(len(batch), 1)
        return scores.index_copy(1, self.tensor(self.fitted), logits + self.weights[-1])

    def _table(self, examples: Examples) -> tuple[csr_matrix, Any]:
        """Questions by features, and questions by the fitted labels."""

        def matrix(rows: Ragged, width: int) -> csr_matrix:
            return csr_matrix((np.ones(len(rows.values)), rows.values, rows.offsets), (len(rows), width))

        visits, codes = examples.batch.visits, matrix(self.features(examples.batch), len(self.weights) - 1)
        answers = matrix(examples.answers, self.schema.labels.size).tocsc()[:, self.fitted]
        return matrix(visits.recent(self.config.window), visits.steps) @ codes, answers

    def _fit(self, counts: csr_matrix, answers: Any, labels: Ints, strength: float) -> Floats:
        """The weights of some of the fitted labels. One in all visits, or in none, keeps its base rate."""
        from sklearn.linear_model import LogisticRegression

        # liblinear penalises the intercept as the weight of a constant, so that constant is made large.
        solver = LogisticRegression(
            C=1 / strength,
            l1_ratio=float(self.config.penalty == "l1"),
            solver="liblinear",
            tol=1e-2 if self.config.penalty == "l1" else 1e-3,
            intercept_scaling=30,
            max_iter=self.config.iterations,
            random_state=0,
        )
        weights: Floats = self.weights.cpu().numpy()[:, labels]
        for column, label in enumerate(labels):
            has = answers[:, label].toarray().ravel() > 0
            if counts.shape[1] and has.any() and not has.all():
                weights[:, column] = self._fewest(solver, counts, has)
        return weights

    def _fewest(self, solver: Any, counts: csr_matrix, has: Flags) -> Floats:
        """With `terms`, the codes that move the log-odds most are fitted again on their own."""
        weights, most = _weights(solver, counts, has), self.config.terms
        if most and np.count_nonzero(weights[:-1]) > most:
            sizes = np.abs(weights[:-1]) * np.bincount(counts.indices, counts.data**2, counts.shape[1]) ** 0.5
            kept, weights = np.argsort(-sizes, kind="stable")[:most], np.zeros_like(weights)
            weights[[*kept, -1]] = _weights(solver, counts[:, kept], has)
        return weights

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        codes, labels = (int((places < 0).sum()) for places in (self.feature_places, self.label_places))
        if codes or labels:
            log.warning(
                f"logistic ignores the {codes} rarest input codes, and gives the {labels} rarest labels "
                f"their base rate. To fit them, raise max_features and max_labels with {option('settings')}."
            )
        counts, answers = self._table(train)
        if not self.config.strength and len(validation) >= _MIN_VALIDATION_PATIENTS:
            self.strength.fill_(self._best_strength(counts, answers, validation))
        weights = self._fit(counts, answers, np.arange(len(self.fitted)), float(self.strength))
        self.weights.copy_(self.tensor(weights))

    def _best_strength(self, counts: csr_matrix, answers: Any, validation: Examples) -> float:
        """Weaken the penalty until the validation loss rises, for labels of every frequency.

        The best strength is where a parabola through the least loss and its two neighbours is lowest.
        """
        order = np.argsort(self.schema.labels.counts[self.fitted], kind="stable")
        labels = order[:: -(len(order) // _LABELS_TO_CHOOSE_BY + 1)]
        held_out, truth = self._table(validation)
        signs, strengths, losses = 1 - 2 * truth[:, labels].toarray(), _STRENGTHS[self.config.penalty], []
        for strength in strengths:
            weights = self._fit(counts, answers, labels, strength)
            losses.append(np.logaddexp(0, signs * (held_out @ weights[:-1] + weights[-1])).sum())
            if losses[-1] > min(losses) * (1 + _TOLERANCE):
                break
        best = int(np.argmax(losses <= min(losses) * (1 + _TOLERANCE)))
        if not 0 < best < len(losses) - 1:
            return float(strengths[best])
        stronger, weaker = (max(losses[each] - losses[best], 0) for each in (best - 1, best + 1))
        steps = (stronger - weaker) / (stronger + weaker) / 2
        return float(strengths[best] * (strengths[1] / strengths[0]) ** steps)


class LogisticRiskConfig(SummaryConfig):
    """Logistic regression with an L2 penalty, on the same summaries as `boosted`."""

    strength: PositiveFloat | None = Field(
        None, description="The penalty's weight against the summed log loss; unset, validation chooses."
    )
    terms: Annotated[int, Field(ge=1, le=50)] | None = Field(
        None, description="Choose at most so many plain terms, for a model that fits on a card."
    )
    iterations: PositiveInt = Field(100, description="The solver's most steps for each strength.")


class Regression(Model):
    """Weighs and adds the summaries of a timeline: all of them on one scale, or the few terms of a card."""

    target_types = ("risk",)
    config: LogisticRiskConfig
    fitted: FittedArrays

    def __init__(self, config: LogisticRiskConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.summaries = Summaries(schema.variables, config.max_features)
        self.scale = Card() if config.terms else Scale()

    def tables(self, train: Examples, validation: Examples) -> tuple[SummaryTable, SummaryTable]:
        """Fit the summaries and their scale to the training questions, and give both parts' terms."""
        table = SummaryTable.for_training(self, self.summaries, train).whole()
        if isinstance(self.scale, Card):
            affordable = len(table) * _CELLS_TO_CHOOSE_BY // max(table.rows.nnz, 1)
            some = table
            if affordable < len(table):
                some = SummaryTable.of(self.summaries, train, affordable).whole()
                self.note_sample("Choosing the terms", some.batch, train, weighted=True)
            self.scale.choose(self.summaries, some, self.config.terms or 0, _fitted_scores)
        else:
            self.scale.fit_to(self.summaries, table.rows)
        held_out = SummaryTable.of(self.summaries, validation, len(table))
        return table.scaled(self.scale, self.summaries), held_out.scaled(self.scale, self.summaries)

    def terms(self, batch: Batch) -> csr_matrix:
        return self.scale(self.summaries, self.summaries(batch))

    def size(self) -> int:
        return int(np.count_nonzero(self.fitted["weights"]))


def _fitted_scores(table: SummaryTable) -> Floats:
    """What a barely penalised regression gives a table's own questions."""
    if not table.rows.shape[1]:
        return np.tile(table.answers.log_odds, (len(table), 1))
    weights = PenalisedLogistic(table, iterations=30).fit(1.0)
    return linear_scores(table.rows, weights, table.answers.cases.shape[1]) + table.shift


class LogisticRisk(Regression):
    def __init__(self, config: LogisticRiskConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.fitted = FittedArrays(weights=np.zeros(1, np.float32))

    def prepare(self, train: Examples, validation: Examples) -> None:
        config, periods = self.config, self.schema.periods
        table, held_out = self.tables(train, validation)
        regression = PenalisedLogistic(table, config.iterations)

        def loss(weights: Floats) -> float:
            return held_out.answers.log_loss(linear_scores(held_out.rows, weights, periods) + held_out.shift)

        checked = loss if can_choose(held_out.answers) else None
        self.fitted.update(weights=best_penalised(regression.fit, checked, config.strength, self.deadline))

    def forward(self, batch: Batch) -> Tensor:
        return self.tensor(linear_scores(self.terms(batch), self.fitted["weights"], self.schema.periods))


class PenalisedLogistic:
    """Fits to one table with an L2 penalty, each starting from the last."""

    def __init__(self, table: SummaryTable, iterations: int, tolerance: float = 1e-4) -> None:
        from sklearn.linear_model import LogisticRegression

        self.table, self.by_period = table, table.by_period()
        self.solver = LogisticRegression(
            solver="newton-cg", tol=tolerance, max_iter=iterations, warm_start=True
        )

    def fit(self, strength: float) -> Floats:
        """The weights for `linear_scores`."""
        rows, cases, weights, _ = self.by_period
        if not rows.shape[1] or cases.all():
            return np.append(np.zeros(rows.shape[1]), self.table.log_odds[0])
        fitted = _weights(self.solver.set_params(C=1 / strength), rows, cases, weights)
        fitted[-1] -= self.table.shift
        return fitted


def linear_scores(rows: csr_matrix, weights: Floats, periods: int) -> Floats:
    """Questions by periods. The last weight is the intercept."""
    scores: Floats = with_periods(rows, periods) @ weights[:-1] + weights[-1]
    return scores.reshape(-1, periods)


def _weights(solver: Any, rows: csr_matrix, cases: Flags, weights: Floats | None = None) -> Floats:
    """The coefficients and then the intercept. The setting `iterations` may stop the solver early."""
    with warnings.catch_warnings(action="ignore"):
        solver.fit(rows, cases, weights)
    return np.append(solver.coef_, solver.intercept_)
