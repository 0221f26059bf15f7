"""The curves of some probabilities. They are smoothed, so that no step tells a count of patients."""

import numpy as np
import polars as pl
from scipy.ndimage import gaussian_filter1d

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.report.disclosure import MIN_PATIENTS
from medarbor.targets.metrics.calibration import GRID, cells, sigmoid

_Z = 1.959964
_RANKING_WIDTH, _CALIBRATION_WIDTH = 0.5, 1.25
"""The kernel's standard deviation is this, times that of the log-odds, times cases ** -0.2."""


class Histogram:
    """Probabilities and their outcomes, counted in narrow cells of log-odds, so its size is fixed."""

    def __init__(self) -> None:
        self._cases, self._totals, self._predicted = np.zeros((3, len(GRID)))
        self._lowest, self._highest = np.zeros((2, len(GRID)))

    def merge(self, other: "Histogram") -> None:
        for name, counts in vars(self).items():
            counts += getattr(other, name)

    def add(self, risks: Floats, labels: Flags, starts: Ints, weights: Floats | None = None) -> "Histogram":
        """Add whole patients, whose entries begin at `starts`. `weights` make up for censoring."""
        with np.errstate(divide="ignore"):
            cell = cells(np.log(risks / (1 - risks)))
        size = len(GRID)
        self._totals += np.bincount(cell, weights, size)
        self._cases += np.bincount(cell[labels], None if weights is None else weights[labels], size)
        self._predicted += np.bincount(cell, risks if weights is None else risks * weights, size)
        self._lowest += np.bincount(np.minimum.reduceat(cell, starts), minlength=size)
        self._highest += np.bincount(np.maximum.reduceat(cell, starts), minlength=size)
        return self

    @property
    def rate(self) -> float:
        return float(self._cases.sum() / self._totals.sum())

    @property
    def is_constant(self) -> bool:
        return bool(np.count_nonzero(self._totals) == 1)

    def by_threshold(self) -> pl.DataFrame:
        """The rows of `rates_at`, from the highest threshold that enough patients reach to the lowest."""
        cases, totals = (self._smooth(it, _RANKING_WIDTH) for it in (self._cases, self._totals))
        found, flagged = cases[::-1].cumsum(), totals[::-1].cumsum()
        shown = (totals[::-1] > 0) & (self._highest[::-1].cumsum() >= MIN_PATIENTS)
        return rates_at(sigmoid(GRID[::-1][shown]), found[shown], flagged[shown], found[-1], flagged[-1])

    def calibration(self) -> pl.DataFrame:
        """The `observed` rate at each `predicted` risk, between the risks that enough patients reach.

        `low` and `high` are Wilson's 95% interval, in which a patient counts once however often asked.
        """
        from_below, from_above = self._lowest.cumsum(), self._highest[::-1].cumsum()[::-1]
        counts = self._cases, self._totals, self._predicted
        cases, totals, predicted = (self._smooth(it, _CALIBRATION_WIDTH) for it in counts)
        shown = (np.minimum(from_below, from_above) >= MIN_PATIENTS) & (totals > 0)
        observed = (cases[shown] / totals[shown]).clip(0, 1)
        cells_averaged = 2 * np.sqrt(np.pi) * self._width(_CALIBRATION_WIDTH)
        patients = (totals[shown] * cells_averaged / totals.sum()).clip(max=1) * from_below[-1]
        middle = (observed * patients + _Z**2 / 2) / (patients + _Z**2)
        half = _Z * np.sqrt(patients * observed * (1 - observed) + _Z**2 / 4) / (patients + _Z**2)
        return pl.DataFrame(
            {
                "predicted": predicted[shown] / totals[shown],
                "observed": observed,
                "low": middle - half,
                "high": middle + half,
            }
        )

    def _width(self, multiple: float) -> float:
        """In cells."""
        spread = float(np.sqrt(np.cov(np.arange(len(GRID)), aweights=self._totals, ddof=0)))
        return max(multiple * spread * float(self._cases.sum().clip(1) ** -0.2), 2)

    def _smooth(self, counts: Floats, multiple: float) -> Floats:
        smooth: Floats = gaussian_filter1d(counts, self._width(multiple))
        return smooth


def rates_at(thresholds: Floats, found: Floats, flagged: Floats, cases: float, total: float) -> pl.DataFrame:
    """What flagging the risks at or above each threshold would do. A share of nobody is null.

    `found` are the flagged cases. `net_benefit` is Vickers and Elkin's (2006), for each 1,000 risks.
    """
    false_alarms, others = flagged - found, total - cases
    with np.errstate(invalid="ignore", divide="ignore"):
        harm = thresholds / (1 - thresholds)
        columns = {
            "threshold": thresholds,
            "flagged": flagged / total,
            "sensitivity": found / cases,
            "specificity": (others - false_alarms) / others,
            "ppv": found / flagged,
            "npv": (others - false_alarms) / (total - flagged),
            "net_benefit": 1000 * (found - false_alarms * harm) / total,
            "net_benefit_of_all": 1000 * (cases - others * harm) / total,
        }
    return pl.DataFrame(columns, nan_to_null=True)
