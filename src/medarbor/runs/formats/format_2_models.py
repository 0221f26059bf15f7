"""The models of formats 1 and 2, under today's names. These are literals on purpose."""

import re
from typing import Any

import numpy as np
import torch

from medarbor.features.ragged import Floats, Ints, offsets_of, spans
from medarbor.models.encoders.series import Series, affordable_runs

_RENAMED = {r"^(?!network\.)(.*\b)learnt\.": r"\1fitted.", r"^ranges\.": "scale."}
_RENAMED_IN_ARBOR = {
    r"^whole\.": "encoder.rest.",
    r"^deep\.": "encoder.deep.",
    r"^(query|shortcut|labels|copier|side|by_person|bias)\b": r"head.\1",
}
_AFTER_FORMAT_1 = {"group_growth": 1.0, "largest_copied_group": None, "validation_patients": None}
_WITH_A_TIMELINE = ("arbor", "gbert", "hap", "gram", "rnn", "rollup", "retain")


def later_settings(model: str, task: str) -> dict[str, Any]:
    """The settings that a stored run or checkpoint may lack, with the values that give its behaviour."""
    if task in ("outcome", "onset"):
        return {"time_since_index": False} if model in _WITH_A_TIMELINE else {}
    return _AFTER_FORMAT_1 if model == "arbor" else {}


def upgrade_weights(model: str, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Today's names stay as they are. Age and sex were scaled as any other summary."""
    for old, new in (_RENAMED | (_RENAMED_IN_ARBOR if model == "arbor" else {})).items():
        weights = {re.sub(old, new, name): each for name, each in weights.items()}
    return ({"scale.age_and_sex": torch.ones(1)} if "scale.table" in weights else {}) | weights


def trends(series: Series, values: Floats, starts: Ints) -> Floats:
    """Each question rounded its rows' days on its own. Trees split on those errors, so they are made again,
    although that takes each question through all its rows."""
    found, sizes = np.zeros(len(series)), series.count(starts)
    several = np.flatnonzero(sizes > 1)
    for run in affordable_runs(sizes[several]):
        cells = several[run]
        rows = spans(starts.T[cells].ravel(), (series.stops.T[cells] - starts.T[cells]).ravel())
        days = series.days_ago(rows, cells.repeat(sizes[cells])).astype(float)
        found[cells] = _trends(values[rows], days, sizes[cells])
    return found


def _trends(values: Floats, days: Floats, sizes: Ints) -> Floats:
    def mean(each: Floats) -> Floats:
        means: Floats = np.add.reduceat(each, offsets_of(sizes)[:-1]) / sizes
        return means

    deviations, later = values - mean(values).repeat(sizes), mean(days).repeat(sizes) - days
    found: Floats = mean(deviations * later) / np.sqrt(mean(later**2) + 1e-12)
    return found
