"""The models of formats 1 and 2, under today's names. These are literals on purpose."""

import re
from typing import Any

import torch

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
