"""Cox's proportional hazards on the summaries of a timeline: one model for each cause."""

import numpy as np
from scipy.sparse import csr_matrix
from torch import Tensor

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats
from medarbor.models.baselines.logistic import LogisticRiskConfig, Regression
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.heads.summary_table import SummaryTable, best_penalised, can_choose
from medarbor.study.outcomes import COMPETING, OUTCOME
from medarbor.targets.metrics.follow_up import cumulative
from medarbor.targets.metrics.risk import log_odds
from medarbor.targets.times_to_event import steps_of
from medarbor.tasks.schema import Schema

_MOST_LOG_RATIO = 30


class CoxConfig(LogisticRiskConfig):
    """Cause-specific Cox regression with an L2 penalty, on the same summaries as `boosted`."""


class Cox(Regression):
    def __init__(self, config: CoxConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.fitted = FittedArrays(weights=np.zeros((2, 0), np.float32), hazards=np.zeros((2, 1, 1)))
        """For the outcome and the competing event: the log hazard ratios, and the baseline hazard in each
        step of each period."""

    def prepare(self, train: Examples, validation: Examples) -> None:
        table, held_out = self.tables(train, validation)
        steps = steps_of(table.answers.follow_up, self.schema.spans)
        fits = [self._fit(table, held_out, cause, steps) for cause in (OUTCOME, COMPETING)]
        weights, hazards = map(np.stack, zip(*fits, strict=True))
        self.fitted.update(weights=weights, hazards=hazards)

    def _fit(
        self, table: SummaryTable, held_out: SummaryTable, cause: int, steps: Floats
    ) -> tuple[Floats, Floats]:
        own, checked = (_PartialLikelihood(each, cause) for each in (table, held_out))
        weights: Floats = np.zeros(table.rows.shape[1])

        def fit(strength: float) -> Floats:
            nonlocal weights
            weights = own.maximise(weights, strength, self.config.iterations)
            return weights

        if own.events.any():
            choosing = can_choose(held_out.answers) and checked.events.any()
            loss = (lambda tried: checked.loss(tried)[0]) if choosing else None
            weights = best_penalised(fit, loss, self.config.strength, self.deadline)
        jumps = own.events / own.at_risk(own.ratios(weights))
        reached = cumulative(np.minimum(own.durations, steps[-1, -1]), jumps, steps)
        reached[0, 0] = 0  # so that an event at the index time is in the first step
        return weights, np.diff(reached)

    def forward(self, batch: Batch) -> Tensor:
        """The two causes' hazards make a cumulative incidence, as in Aalen and Johansen's estimate."""
        rows, baselines = self.terms(batch), self.fitted["hazards"]
        ratios = (_ratios(rows, weights)[:, None] for weights in self.fitted["weights"])
        outcome, other = (ratio * hazards.ravel() for ratio, hazards in zip(ratios, baselines, strict=True))
        either = outcome + other + 1e-300
        event_free = np.exp(either - either.cumsum(1))
        by_step = event_free * -np.expm1(-either) * outcome / either
        by_period = by_step.reshape(len(batch), *baselines.shape[1:]).sum(2)
        spared = 1 - (by_period.cumsum(1) - by_period)
        return self.tensor(log_odds(by_period / spared.clip(1e-12)))


def _ratios(rows: csr_matrix, weights: Floats) -> Floats:
    ratios: Floats = np.exp(
        (rows @ weights.astype(np.float32)).clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO), dtype=float
    )
    return ratios


class _PartialLikelihood:
    """With Breslow's treatment of ties. In a sampled table, each question stands for several."""

    def __init__(self, table: SummaryTable, cause: int) -> None:
        follow_up = table.answers.follow_up
        self.rows, self.durations = table.rows, follow_up.durations
        self.counts = table.stands_for
        self.events = self.counts * (follow_up.events == cause)
        self.times = np.unique(self.durations, return_inverse=True)[1]

    def ratios(self, weights: Floats) -> Floats:
        return self.counts * _ratios(self.rows, weights)

    def at_risk(self, ratios: Floats) -> Floats:
        """For each question, the summed hazard ratios of all that last as long or longer."""
        sums: Floats = np.bincount(self.times, ratios)[::-1].cumsum()[::-1]
        return sums[self.times]

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        """Minus the log of the partial likelihood, and its gradient."""
        ratios = self.ratios(weights)
        at_risk = self.at_risk(ratios)
        expected = ratios * np.bincount(self.times, self.events / at_risk).cumsum()[self.times]
        gradient = (expected - self.events).astype(np.float32) @ self.rows
        return float(self.events @ np.log(at_risk / ratios)), gradient

    def maximise(self, start: Floats, strength: float, iterations: int) -> Floats:
        """By L-BFGS, on weights that are scaled to about the same curvature."""
        from scipy.optimize import minimize

        (count, width), cells = self.rows.shape, self.rows
        means, squares = (
            np.bincount(cells.indices, each, width) / count for each in (cells.data, cells.data**2)
        )
        scales = (self.events.sum() * (squares - means**2).clip(0) + strength) ** -0.5

        def objective(step: Floats) -> tuple[float, Floats]:
            weights = start + step * scales
            loss, gradient = self.loss(weights)
            return loss + strength / 2 * float(weights @ weights), (gradient + strength * weights) * scales

        options = {"maxiter": iterations, "ftol": 1e-7}
        found: Floats = minimize(objective, np.zeros(width), jac=True, method="L-BFGS-B", options=options).x
        weights: Floats = start + found * scales
        return weights
