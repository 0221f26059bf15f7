"""Metrics as sums over visits, so that they can be streamed, regrouped and bootstrapped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.targets.metrics.label_sets import ratio

RESAMPLES = 1000


@dataclass(frozen=True)
class MetricSums:
    """Each metric is the sum of its `numerators` over the sum of its `denominators`. A row is a visit."""

    names: tuple[str, ...]
    numerators: Floats
    denominators: Floats
    patients: Ints

    @staticmethod
    def join(parts: Sequence["MetricSums"]) -> "MetricSums":
        """In the order of the patients."""
        columns = zip(*((part.numerators, part.denominators, part.patients) for part in parts), strict=True)
        numerators, denominators, patients = map(np.concatenate, columns)
        return MetricSums(parts[0].names, numerators, denominators, patients).where(
            np.argsort(patients, kind="stable")
        )

    def where(self, keep: Flags | Ints) -> "MetricSums":
        return MetricSums(self.names, self.numerators[keep], self.denominators[keep], self.patients[keep])

    def by_patient(self) -> "MetricSums":
        """One row a patient, with the same metrics."""
        patients, owners = np.unique(self.patients, return_inverse=True)
        numerators, denominators = np.zeros((2, len(patients), len(self.names)))
        np.add.at(numerators, owners, self.numerators)
        np.add.at(denominators, owners, self.denominators)
        return MetricSums(self.names, numerators, denominators, patients)

    def within_patients(self) -> "MetricSums":
        """Each metric taken within each patient first, so that all patients count the same."""
        sums = self.by_patient()
        return MetricSums(
            self.names,
            ratio(sums.numerators, sums.denominators),
            (sums.denominators > 0).astype(float),
            sums.patients,
        )

    def values(self) -> dict[str, float]:
        """The metrics that at least one visit contributes to."""
        numerators, denominators = self.numerators.sum(0, dtype=float), self.denominators.sum(0, dtype=float)
        return {
            name: float(a / b) for name, a, b in zip(self.names, numerators, denominators, strict=True) if b
        }

    def resampled(self) -> Floats:
        """The metrics under resampling of patients. The same patients give paired draws."""
        sums = self.by_patient()
        weights = resampling_weights(len(sums.patients))
        with np.errstate(invalid="ignore"):
            return np.concatenate([each @ sums.numerators / (each @ sums.denominators) for each in weights])

    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% percentile bootstrap intervals."""
        draws = dict(zip(self.names, self.resampled().T, strict=True))
        return {name: interval(draws[name]) for name in self.values()}


def interval(draws: Floats) -> tuple[float, float]:
    """The middle 95% of the draws that are numbers."""
    finite = draws[np.isfinite(draws)]
    low, high = np.percentile(finite, [2.5, 97.5]) if len(finite) else (np.nan, np.nan)
    return float(low), float(high)


def resampling_weights(patients: int) -> Iterator[Floats]:
    """How often each patient is drawn in each resample, some resamples at a time."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // 20):
        picks = rng.integers(patients, size=(20, patients))
        yield np.stack([np.bincount(row, minlength=patients) for row in picks]).astype(float)
