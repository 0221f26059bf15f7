"""How well risks match outcomes, allowing for censoring, with intervals that resample patients."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.study.outcomes import COMPETING
from medarbor.targets.metrics.calibration import LIMIT, Calibration, sigmoid
from medarbor.targets.metrics.follow_up import FollowUp, concordant_pairs
from medarbor.targets.metrics.sums import interval, resampling_weights

METRICS = (
    "auroc",
    "auprc",
    "brier",
    "calibration_slope",
    "calibration_intercept",
    "observed_over_expected",
    "concordance",
)
_SLOPE_SPREADS, _SLOPE_CHANCES = np.array([0.07, 0.35]), np.array([0.75, 0.25])
"""The prior of a calibration slope: most models' are close to 1, and some are far from it."""
_LEVEL_PRIOR = 1 / 3**2
"""The precision of the prior on a shift of the log-odds."""
_CELLS_PER_UNIT = 32
SURE = 1e-7

Sums = Callable[[Floats], Floats]
"""From weights, patients by resamples, to weighted sums, groups by resamples."""


@dataclass(frozen=True)
class Risks:
    """For each question: its risk at one span, whether the outcome came by then, and its patient's number."""

    scores: Floats
    labels: Flags
    patients: Ints
    censoring_weights: Floats | None = None
    durations: Floats | None = None
    """The days until the outcome or the end of follow-up. After a competing event, they are infinite."""

    @staticmethod
    def within(days: float, scores: Floats, follow_up: FollowUp, patients: Ints) -> "Risks":
        durations = np.where(follow_up.events == COMPETING, np.inf, follow_up.durations)
        return Risks(scores, follow_up.cases(days), patients, follow_up.weights(days), durations)

    def where(self, keep: Flags) -> "Risks":
        columns = self.weights[keep], None if self.durations is None else self.durations[keep]
        return Risks(self.scores[keep], self.labels[keep], self.patients[keep], *columns)

    @cached_property
    def weights(self) -> Floats:
        """0 for a censored question, and more than 1 for those who stand in for it."""
        return np.ones(len(self.scores)) if self.censoring_weights is None else self.censoring_weights

    @property
    def observed(self) -> float:
        """The outcome's cumulative incidence."""
        return float(self.weights[self.labels].sum() / (self.weights.sum() or np.nan))

    @property
    def expected(self) -> float:
        return float(self.scores.mean())

    def values(self) -> dict[str, float]:
        """The metrics that these questions define. One class has no AUROC, and one score no slope."""
        return defined(METRICS, self._values) if len(self.scores) else {}

    @cached_property
    def _values(self) -> Floats:
        values: Floats = self._measure(log_odds(self.scores))(np.ones((1, self._count)))[0]
        return values

    @cached_property
    def weighted(self) -> Callable[[Floats], Floats]:
        """`METRICS`, or NaN, for each row of some weights, which say how often each patient counts."""
        # Rounded log-odds make each regression cost the same for any number of questions.
        return self._measure(_cell_means(log_odds(self.scores)))

    @cached_property
    def draws(self) -> Floats:
        """Resamples by `METRICS`. The censoring weights are not estimated again in each."""
        return np.concatenate([self.weighted(weights) for weights in resampling_weights(self._count)])

    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% percentile bootstrap intervals."""
        return percentile_intervals(METRICS, self.draws, self.values())

    def net_benefit(self, thresholds: Sequence[float] | Floats) -> Floats:
        """Thresholds by (Vickers and Elkin's net benefit, and the two ends of its 95% interval)."""
        gains = np.zeros((len(thresholds), self._count))
        for row, threshold in enumerate(thresholds):
            worth = np.where(self.labels, 1, -threshold / (1 - threshold))
            gains[row] = self._by_patient(self.weights * worth * (self.scores >= threshold))
        totals = self._by_patient(self.weights)
        with np.errstate(invalid="ignore"):
            draws = np.hstack([gains @ w.T / (w @ totals) for w in resampling_weights(self._count)])
            values = gains.sum(1) / totals.sum()
        return np.column_stack([values, np.reshape([interval(row) for row in draws], (-1, 2))])

    @cached_property
    def _owners(self) -> Ints:
        return np.unique(self.patients, return_inverse=True)[1]

    @property
    def _count(self) -> int:
        return int(self._owners.max()) + 1

    def _by_patient(self, values: Floats) -> Floats:
        return np.bincount(self._owners, values).astype(float)

    @cached_property
    def _pairs(self) -> Floats:
        """Two rows: each patient's rightly ranked pairs for the concordance, and all their pairs."""
        if self.durations is None:
            return np.zeros((2, self._count))
        counts = concordant_pairs(self.scores, self.labels, self.durations)
        return np.stack([self._by_patient(each) for each in counts])

    def _concordance(self, weights: Floats) -> Floats:
        """For weights as patients by resamples: to first order, from each patient's influence on it."""
        right, pairs = self._pairs
        value = right.sum() / pairs.sum()
        influence = (right - value * pairs) / (pairs.sum() / 2)
        values: Floats = np.clip(value + influence @ (weights - 1), 0, 1)
        return values

    def _measure(self, odds: Floats) -> Callable[[Floats], Floats]:
        levels, cells = np.unique(odds, return_inverse=True)
        ranked = ranked_sums(self.scores, self.labels, self._owners, self._count, self.weights)
        binned = _by_outcome(cells, self.labels, self._owners, self._count, self.weights)
        errors = self._by_patient(self.weights * (self.scores - self.labels) ** 2)
        predicted, questions = self._by_patient(self.scores), np.bincount(self._owners)

        def measure(weights: Floats) -> Floats:
            weights = np.ascontiguousarray(weights.T, float)
            cases, controls = (sums(weights) for sums in ranked)
            hits, misses = (sums(weights) for sums in binned)
            with np.errstate(invalid="ignore", divide="ignore"):
                known = (hits + misses).sum(0)
                observed, expected = hits.sum(0) / known, predicted @ weights / (questions @ weights)
                figures = [
                    area_under_roc(cases, controls),
                    _auprc(cases, controls),
                    errors @ weights / known,
                    *slope_and_intercept(levels, hits, misses),
                    observed / expected,
                    self._concordance(weights),
                ]
            return np.stack(figures, 1)

        return measure


def log_odds(probabilities: Floats) -> Floats:
    safe = np.clip(probabilities.astype(np.float64), SURE, 1 - SURE)
    odds: Floats = np.log(safe) - np.log1p(-safe)
    return odds


def recalibration(
    scores: Floats, cases: Flags, weights: Floats, known_rates: tuple[Floats, Floats] | None = None
) -> tuple[Calibration, tuple[float, ...]]:
    """A logistic regression on log-odds, as questions by periods: its line, and what to add to each period.

    With few patients, it keeps close to no change. `known_rates` are each period's log-odds among other
    patients of the same kind, and how many those are.
    """
    if not weights.any():
        return Calibration(), (0.0,) * scores.shape[1]
    scores, weights = scores.astype(np.float64).clip(-LIMIT, LIMIT), weights.astype(np.float64)
    centres = (weights * scores).sum(0) / weights.sum(0).clip(1e-12)
    hits, misses = weights * cases, weights * ~cases
    slope = _likeliest_slope(*(each.ravel() for each in (scores - centres, scores, hits, misses)))
    scaled, intercepts = centres + slope * (scores - centres), centres * (1 - slope)
    for period, (own, hit, miss) in enumerate(zip(scaled.T, hits.T, misses.T, strict=True)):
        if known_rates:
            rate, others = sigmoid(known_rates[0][period]), known_rates[1][period]
            borrowed = (hit + miss) * _worth_of_rate(sigmoid(own), hit, miss, rate, others)
            hit, miss = hit + borrowed * rate, miss + borrowed * (1 - rate)
        intercepts[period] += _regress(0 * own, own, hit[:, None], miss[:, None], (_LEVEL_PRIOR, 1))[0][0]
    knots = (-2.0 * LIMIT, 2.0 * LIMIT)
    line = Calibration(knots=knots, values=tuple(intercepts[0] + slope * knot for knot in knots))
    return line, tuple((intercepts - intercepts[0]) / slope)


def _likeliest_slope(deviations: Floats, scores: Floats, hits: Floats, misses: Floats) -> float:
    """A hundred cases fix a slope only to within a tenth, so it leaves 1 only where that is clearly wrong."""
    widest = _SLOPE_SPREADS[-1] ** -2
    level, change = _regress(deviations, scores, hits[:, None], misses[:, None], (_LEVEL_PRIOR, widest))
    p = sigmoid(scores + level + change * deviations)
    variances = (hits + misses) * p * (1 - p) + 1e-12
    # Under each part of the prior: the precision of the change, its best value, and the evidence.
    information = variances @ (deviations - np.average(deviations, weights=variances)) ** 2
    precisions = information + _SLOPE_SPREADS**-2
    changes = change * (information + widest) / precisions
    evidence = changes**2 * precisions / 2 + np.log(_SLOPE_CHANCES / _SLOPE_SPREADS / precisions**0.5)
    return max(1 + float(np.average(changes, weights=np.exp(evidence - evidence.max()))), 0.05)


def _worth_of_rate(risks: Floats, hits: Floats, misses: Floats, rate: Floats, others: float) -> float:
    """How much the rate among so many other patients says of these patients' mean risk, as a multiple of
    what their own labels say. It says nothing if the two rates clearly differ, as after a split by time."""
    weights = hits + misses
    total, variance = weights.sum(), rate * (1 - rate)
    from_others = total**2 * variance / max(others, 1)
    if not total or (hits.sum() - total * rate) ** 2 > 3**2 * (total * variance + from_others):
        return 0.0
    from_case_mix = weights @ (risks - np.average(risks, weights=weights)) ** 2
    return float(weights @ (risks * (1 - risks)) / (from_case_mix + from_others))


def defined(names: Sequence[str], figures: Floats) -> dict[str, float]:
    return {name: float(figure) for name, figure in zip(names, figures, strict=True) if np.isfinite(figure)}


def percentile_intervals(
    names: Sequence[str], draws: Floats, wanted: Container[str]
) -> dict[str, tuple[float, float]]:
    columns = zip(names, draws.T, strict=True)
    return {
        name: interval(column) for name, column in columns if name in wanted and np.isfinite(column).any()
    }


def ranked_sums(scores: Floats, labels: Flags, owners: Ints, patients: int, weights: Floats) -> list[Sums]:
    """The weights of cases and of controls, in groups by rising score: one for each score that a case has,
    and one for all between two."""
    bars = np.unique(scores[labels])
    groups = np.searchsorted(bars, scores, "left") + np.searchsorted(bars, scores, "right")
    return _by_outcome(groups, labels, owners, patients, weights)


def _cell_means(odds: Floats) -> Floats:
    cells = np.unique(np.floor(odds * _CELLS_PER_UNIT / (odds.std() or 1)), return_inverse=True)[1]
    return (np.bincount(cells, odds) / np.bincount(cells))[cells]


def _by_outcome(groups: Ints, labels: Flags, owners: Ints, patients: int, weights: Floats) -> list[Sums]:
    """Each group's weight of cases, and of controls."""
    from scipy.sparse import csr_array  # a slow import that predicting does not need

    shape = (groups.max() + 1, patients)
    places = np.stack([groups, owners]).astype(np.int32)
    weights = weights.astype(np.float32)
    return [csr_array((weights[rows], places[:, rows]), shape).dot for rows in (labels, ~labels)]


def area_under_roc(cases: Floats, controls: Floats) -> Floats:
    beaten = controls.cumsum(0) - controls / 2
    with np.errstate(invalid="ignore"):
        share: Floats = (cases * beaten).sum(0) / (cases.sum(0) * controls.sum(0))
    return share


def _auprc(cases: Floats, controls: Floats) -> Floats:
    found, flagged = cases[::-1].cumsum(0), (cases + controls)[::-1].cumsum(0)
    with np.errstate(invalid="ignore"):
        average: Floats = (cases[::-1] * found / flagged.clip(1e-300)).sum(0) / cases.sum(0)
    return average


def slope_and_intercept(odds: Floats, hits: Floats, misses: Floats) -> tuple[Floats, Floats]:
    """The intercept is fitted with the slope held at 1, and so shows if risks are too low overall."""

    def extremes(counts: Floats) -> tuple[Floats, Floats]:
        present = np.where(counts > 0, odds[:, None], np.nan)
        return np.fmin.reduce(present), np.fmax.reduce(present)

    # Where the scores part the classes, or are all alike, no finite slope fits best.
    (least_case, most_case), (least_control, most_control) = extremes(hits), extremes(misses)
    overlap = (least_case < most_control) & (least_control < most_case)
    both_classes = hits.any(0) & misses.any(0)

    # A column with no best fit is left out: it would never converge, and keep the others iterating.
    zeros, (slope, intercept) = np.zeros_like(odds), np.full((2, hits.shape[1]), np.nan)
    slope[overlap] = _regress(odds - odds.mean(), zeros, hits[:, overlap], misses[:, overlap], (0, 0))[1]
    intercept[both_classes] = _regress(zeros, odds, hits[:, both_classes], misses[:, both_classes], (0, 1))[0]
    return slope, intercept


def _regress(
    x: Floats, offset: Floats, hits: Floats, misses: Floats, priors: tuple[float, float]
) -> tuple[Floats, Floats]:
    """For each column of counts, the `a` and `b` of log-odds `offset + a + b x`, by Newton's method.

    `priors` are the precisions of normal priors around 0.
    """
    totals, (a, b) = hits + misses, np.zeros((2, hits.shape[1]))
    reach = np.full_like(a, 2.0)
    before = np.zeros((2, len(a)))
    for _ in range(100):
        p = sigmoid(offset[:, None] + a + x[:, None] * b)
        residual, spread = hits - totals * p, totals * p * (1 - p)
        ga, gb = residual.sum(0) - priors[0] * a, x @ residual - priors[1] * b
        # Where the last step overshot the peak, the next may go only half as far.
        overshot = ga * before[0] + gb * before[1] < 0
        aa, ab, bb = spread.sum(0) + priors[0] + 1e-12, x @ spread, x**2 @ spread + priors[1] + 1e-12
        step = np.stack([bb * ga - ab * gb, aa * gb - ab * ga]) / (aa * bb - ab**2).clip(1e-300)
        length = (np.abs(step[0]) + np.abs(step[1]) * x.std()).clip(1e-300)
        reach = np.where(overshot, reach / 2, reach)
        before = step * np.minimum(1, reach / length)
        a, b = a + before[0], b + before[1]
        if length.max(initial=0) < 1e-6:
            break
    return a, b
