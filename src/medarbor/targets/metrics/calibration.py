"""From log-odds to probabilities that mean what they say, and how to tell whether they do."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.targets.metrics.label_sets import ratio

LIMIT, _PER_UNIT = 32, 32
GRID = np.arange(-LIMIT * _PER_UNIT, LIMIT * _PER_UNIT) / _PER_UNIT
"""Log-odds are counted in cells that start at these values, so that no table of all scores is kept."""
BINS = 15
_PIECES = 6
_MANY_LABELS = 1000
_NEARLY_ALL = 0.9
"""A baseline gives all visits the same scores, but for a few labels. The shared ones are mapped once."""
_IN_CACHE = 2**16
"""So many scores at a time stay in a core's cache from one operation to the next."""
_LogOdds = Annotated[float, Field(ge=-1e6, le=1e6)]


def cells(scores: Floats) -> Ints:
    places = scores * _PER_UNIT
    np.floor(places, out=places)
    places += LIMIT * _PER_UNIT
    whole: Ints = places.clip(0, len(GRID) - 1, out=places).astype(np.int64)
    return whole


def sigmoid(x: Floats) -> Floats:
    odds_against: Floats = np.exp(-np.clip(x, -80, 80))
    return 1 / (1 + odds_against)


def _lowered_sigmoid(scores: Floats, by: Floats) -> Floats:
    """`sigmoid(scores - by)`, written over `by`."""
    by -= scores
    np.exp(by.clip(-80, 80, out=by), out=by)
    by += 1
    return np.divide(1, by, out=by)


class Calibration(BaseModel):
    """A rising, piecewise linear map of log-odds, with slope 1 outside its knots. It changes no ranking."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    knots: tuple[_LogOdds, ...] = (0.0,)
    values: tuple[_LogOdds, ...] = (0.0,)

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if not len(self.knots) == len(self.values) > 0:
            raise ValueError("each knot needs one value")
        return self

    def __call__(self, scores: Floats) -> Floats:
        if scores.ndim != 2 or scores.shape[1] < _MANY_LABELS or len(self.knots) <= 2:
            return _lowered_sigmoid(scores, self._lowering(scores))
        table, step = np.empty(scores.shape, scores.dtype), max(1, _IN_CACHE // scores.shape[1])
        if len(scores) > 1 and np.mean(scores[0] == scores[-1]) > _NEARLY_ALL:
            table[:], others = self(scores[:1]), np.flatnonzero(scores != scores[0])
            table.ravel()[others] = self(scores.ravel()[others])
            return table
        for start in range(0, len(scores), step):
            some, out = scores[start : start + step], table[start : start + step]
            _lowered_sigmoid(some, self._lowerings(some, out))
        return table

    def log_odds(self, scores: Floats) -> Floats:
        return scores - self._lowering(scores)

    def _lowering(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self.knots, np.subtract(self.knots, self.values)))

    def _lowerings(self, scores: Floats, out: Floats) -> Floats:
        """The same in the scores' own precision. Of many labels, nearly all lie in the first piece."""
        low, high = self.knots[:2]
        slope = 1 - (self.values[1] - self.values[0]) / (high - low) if high > low else 0
        x: Floats = np.clip(scores, low, np.inf, out=out)
        x *= slope
        x += low - self.values[0] - slope * low
        others = np.flatnonzero(scores >= high)
        x.ravel()[others] = self._lowering(scores.ravel()[others])
        return x

    @staticmethod
    def fit(positives: Floats, totals: Floats) -> "Calibration":
        """Maximum likelihood on counts by cell. Where data is thin, slopes tend to 1 and to each other."""
        from scipy.optimize import minimize  # a slow import that only training needs

        if not 0 < positives.sum() < totals.sum():
            return Calibration()
        used = totals > 0
        x, hits, count = GRID[used] + 0.5 / _PER_UNIT, positives[used], totals[used]
        inner = x[np.searchsorted(hits.cumsum(), hits.sum() * np.arange(1, _PIECES) / _PIECES)]
        knots = np.unique([x[0], *inner, x[-1]])
        ramps = np.clip(x[:, None] - knots[:-1], 0, np.diff(knots))
        middle = ramps[np.searchsorted(x, inner[len(inner) // 2])]
        centre, ramps = knots[0] + middle.sum(), ramps - middle

        def objective(theta: Floats) -> tuple[float, Floats]:
            slopes, bends = np.exp(theta[1:]), np.diff(theta[1:])
            z = centre + theta[0] + ramps @ slopes
            residual = count * sigmoid(z) - hits
            loss = count @ np.logaddexp(0, z) - hits @ z + theta[1:] @ theta[1:] / 2 + bends @ bends
            prior = theta[1:] - 2 * np.diff(bends, prepend=0, append=0)[: len(slopes)]
            return float(loss), np.append(residual.sum(), residual @ ramps * slopes + prior)

        bounds = [(-2 * LIMIT, 2 * LIMIT), *[(-6, 3)] * (len(knots) - 1)]
        theta = minimize(objective, np.zeros(len(knots)), jac=True, bounds=bounds, method="L-BFGS-B").x
        rises = np.append(0, np.cumsum(np.diff(knots) * np.exp(theta[1:])))
        values = centre + theta[0] + rises - middle @ np.exp(theta[1:])
        return Calibration(knots=tuple(knots), values=tuple(values))


class Reliability(NamedTuple):
    """Predicted and observed rates in equal-width bins of probability, over all labels of all visits."""

    cells: Floats
    predicted: Floats
    observed: Floats

    @staticmethod
    def of(probabilities: Floats, truth: Flags | tuple[Ints, Ints]) -> "Reliability":
        """`truth` is a table like `probabilities`, or the rows and columns of its true cells."""

        def bins(some: Floats) -> Ints:
            return np.minimum(some * BINS, BINS - 1).astype(np.int64)

        # Among thousands of labels nearly all fall in the first bin, which is what the others leave over.
        likely = probabilities[probabilities >= 1 / BINS]
        count, predicted = (np.bincount(bins(likely), each, BINS).astype(float) for each in (None, likely))
        count[0] += probabilities.size - likely.size
        predicted[0] += probabilities.sum(-1).sum(dtype=float) - likely.sum(dtype=float)
        return Reliability(count, predicted, np.bincount(bins(probabilities[truth]), minlength=BINS) * 1.0)

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(ratio(np.abs(self.predicted - self.observed).sum(), self.cells.sum()))
