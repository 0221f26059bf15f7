"""A comparison's result in words, corrected for the number of models."""

from collections.abc import Collection, Mapping
from statistics import NormalDist

import numpy as np

from medarbor.features.ragged import Floats
from medarbor.runs.verdict import LEAST_PATIENTS
from medarbor.targets.metrics.sums import interval

_LEVEL = 0.05


def clearly_beaten(figures: Mapping[str, float], draws: Mapping[str, Floats]) -> tuple[str, list[str]]:
    """The best model, and those that it beats beyond chance.

    Each paired difference is tested against its bootstrap spread, and as in `evaluate`, its interval must not
    hold 0. The best was picked after the scoring, so Holm's correction is taken over all pairs of models.
    """
    best, p_values = max(figures, key=figures.__getitem__), {}
    pairs = [(a, b) for a in figures for b in figures if a < b]
    for a, b in pairs:
        gap, spread = abs(figures[a] - figures[b]), float(np.nanstd(draws[a] - draws[b]))
        p_values[a, b] = 2 * NormalDist().cdf(-gap / spread) if spread > 0 else float(not gap)
        low, high = interval(draws[a] - draws[b])
        if not (low > 0 or high < 0):
            p_values[a, b] = 1.0
    beaten = set()
    for place, pair in enumerate(sorted(pairs, key=p_values.__getitem__)):
        if p_values[pair] > _LEVEL / (len(pairs) - place):
            break
        beaten |= set(pair) - {best} if best in pair else set()
    return best, [name for name in figures if name in beaten]


def verdict(
    figures: Mapping[str, float],
    draws: Mapping[str, Floats],
    baselines: Collection[str],
    metric: str,
    patients: int,
) -> list[str]:
    """The headline, and then the details."""
    best, beaten = clearly_beaten(figures, draws)
    headline = f"{best} has the best {metric}, {figures[best]:.4f}."
    if patients < LEAST_PATIENTS:
        return ["Too few patients were scored to tell which model is better.", f"On them, {headline}"]
    baselines = [name for name in baselines if name in figures]
    level = [name for name in figures if name not in (best, *beaten)]
    details = []
    if beaten:
        details.append(f"It is clearly better than {_listed(beaten)}.")
    if level:
        details.append(f"Its lead over {_listed(level)} could be chance.")
    if baselines and best not in baselines:
        baseline = max(baselines, key=figures.__getitem__)
        low, high = interval(draws[best] - draws[baseline])
        details.append(
            f"It leads the better baseline, {baseline}, by {figures[best] - figures[baseline]:.4f} "
            f"(95% paired interval {low:+.4f} to {high:+.4f})."
        )
    if not set(baselines) <= set(beaten):
        details.append("So no model clearly beats both simple baselines.")
    details.append(
        f"Clearly means p < {_LEVEL} in a paired bootstrap, with Holm's correction for {len(figures)} models."
    )
    return [headline, " ".join(details)]


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
