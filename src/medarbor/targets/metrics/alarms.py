"""Risks that are asked for again and again, judged as alarms. Each risk at or above a threshold is one."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.features.record import DAY
from medarbor.targets.metrics.risk import Risks
from medarbor.targets.metrics.sums import interval, resampling_weights

_FIGURES = ("caught", "warning_hours", "false_alarms_per_day")


def alarms(
    risks: Risks, times: Ints, durations: Floats | None, thresholds: Sequence[float] | Floats
) -> pl.DataFrame:
    """A row for each threshold. Questions come patient by patient in time order, with times in microseconds.

    A case is a run of questions that one outcome followed. It is `caught` if any of them gave an alarm, and
    `warning_hours` is the mean time from the first such alarm to the outcome, which needs `durations`. An
    alarm is false if its outcome is known not to have followed. A question watches its patient until the
    next, for the usual step between two at most. Each figure has a `_low` and a `_high`, from resampling
    patients, and `cases_caught` is a count.
    """
    owners = np.unique(risks.patients, return_inverse=True)[1]
    days = times / DAY
    same_patient = np.diff(owners, prepend=-1) == 0
    cases = _number_cases(risks.labels, same_patient, days, durations)
    case_starts = np.flatnonzero(risks.labels)[np.unique(cases[risks.labels], return_index=True)[1]]
    hours = np.full(len(days), np.nan) if durations is None else 24 * durations

    def by_patient(rows: Ints | Flags, values: Floats | None = None) -> Floats:
        return np.bincount(owners[rows], None if values is None else values[rows], owners.max() + 1) * 1.0

    known = risks.weights > 0
    all_cases, watched = by_patient(case_starts), by_patient(known, _days_watched(days, same_patient))
    numerators, denominators = [], []
    for threshold in thresholds:
        flagged = risks.scores >= threshold
        true = np.flatnonzero(flagged & risks.labels)
        first = true[np.unique(cases[true], return_index=True)[1]]
        false = flagged & known & ~risks.labels
        numerators.append([by_patient(first), by_patient(first, hours), by_patient(false)])
        denominators.append([all_cases, by_patient(first), watched])
    # Thresholds by figures by patients.
    numerator, denominator = (np.reshape(each, (-1, 3, len(watched))) for each in (numerators, denominators))
    with np.errstate(invalid="ignore", divide="ignore"):
        values = numerator.sum(2) / denominator.sum(2)
        draws = np.dstack([numerator @ w.T / (denominator @ w.T) for w in resampling_weights(len(watched))])
    columns = {"threshold": np.asarray(thresholds, float), "cases_caught": numerator[:, 0].sum(1).astype(int)}
    for figure, name in enumerate(_FIGURES):
        lows, highs = np.reshape([interval(row) for row in draws[:, figure]], (-1, 2)).T
        columns |= {name: values[:, figure], f"{name}_low": lows, f"{name}_high": highs}
    return pl.DataFrame(columns, nan_to_null=True)


def is_repeated(patients: Ints, times: Ints) -> bool:
    """Whether most questions follow their patient's last one at about the same step."""
    steps = np.diff(times)[np.diff(patients) == 0]
    return len(steps) > 0 and bool(np.isclose(steps, np.median(steps), rtol=0.1).sum() > len(times) / 2)


def highest_in_case(risks: Risks, times: Ints, durations: Floats | None) -> Floats:
    """Each question's risk or, where the outcome followed it, the highest risk of that case's questions."""
    cases = _number_cases(risks.labels, np.diff(risks.patients, prepend=-1) == 0, times / DAY, durations)
    highest = np.zeros(cases.max() + 1)
    np.maximum.at(highest, cases[risks.labels], risks.scores[risks.labels])
    return np.where(risks.labels, highest[cases], risks.scores)


def _number_cases(labels: Flags, same_patient: Flags, days: Floats, durations: Floats | None) -> Ints:
    """A number for each question, which those that one outcome followed have in common."""
    goes_on = same_patient & np.roll(labels, 1)
    if durations is not None:
        goes_on &= np.roll(days + durations, 1) >= days  # the earlier question's outcome is yet to come
    numbers: Ints = np.cumsum(~goes_on)
    return numbers


def _days_watched(days: Floats, same_patient: Flags) -> Floats:
    until_next = np.where(np.roll(same_patient, -1), np.roll(days, -1) - days, np.inf)
    steps = until_next[np.isfinite(until_next)]
    watched: Floats = np.minimum(until_next, np.median(steps) if len(steps) else np.nan)
    return watched
