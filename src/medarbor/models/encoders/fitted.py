"""What is learnt about the training questions without gradients: their ranges of values and spans of time."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from medarbor.features.ragged import Flags, Floats, Ints, offsets_of
from medarbor.features.timeline import Timeline

HOUR = 1 / 24
_SPANS = np.array([HOUR, 3 * HOUR, 0.25, 0.5, 1, 2, 4, 7, 14, 30, 90, 180, 366, 731, 1827, 3653, 7305])
"""The days that a window may have."""
_TAIL = 0.002


class FittedArrays(nn.Module):
    """Holds arrays whose sizes only training tells. They are saved with the weights, and stay on the CPU."""

    def __init__(self, **arrays: NDArray[Any]) -> None:
        super().__init__()
        self.arrays = arrays

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def update(self, **arrays: NDArray[Any]) -> None:
        self.arrays |= {name: np.asarray(array, self[name].dtype) for name, array in arrays.items()}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: torch.tensor(array) for name, array in self.arrays.items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any) -> None:
        self.update(**{name: state_dict[prefix + name].cpu().numpy() for name in self.arrays})


class Ranges(FittedArrays):
    """The usual values of each of some quantities. No impossible value moves them, or counts for much."""

    def __init__(self) -> None:
        super().__init__(table=np.zeros((4, 0), np.float32))

    def fit(self, quantities: Ints, values: Floats, size: int) -> None:
        order = np.lexsort((values, quantities))
        quantities, values = quantities[order], np.append(values[order], 0)
        counts = np.bincount(quantities, minlength=size)
        starts, last = offsets_of(counts)[:-1], (counts - 1).clip(0)
        # At least the one most extreme value at each end is cut, unless there are very few.
        cut = np.maximum(counts * _TAIL, counts >= 20).astype(np.int64)
        low, middle, high = (values[starts + place] * (counts > 0) for place in (cut, last // 2, last - cut))
        distances = np.abs(
            values[:-1].clip(low[quantities], high[quantities]) - middle[quantities].astype(float)
        )
        spread = np.bincount(quantities, distances, size) / counts.clip(1)
        self.update(table=np.stack([low, middle, high, spread]))

    @property
    def varies(self) -> Flags:
        varies: Flags = self["table"][3] > 0
        return varies

    def clip(self, quantities: Ints, values: Floats) -> Floats:
        low, _, high, _ = self["table"]
        return values.clip(low.take(quantities), high.take(quantities))

    def standardise(self, quantities: Ints, values: Floats) -> Floats:
        """Near the median, the distance from it in usual distances; further out, about the log of that."""
        _, middle, _, spread = self["table"]
        distances = self.clip(quantities, values) - middle.take(quantities)
        scores: Floats = np.arcsinh(distances / spread.take(quantities).clip(1e-30))
        return scores


def window(timeline: Timeline, rows: Flags, share: float) -> float:
    """The shortest round number of days that holds a share of some rows. Each question counts the same."""
    weights = 1 / np.diff(timeline.offsets)[timeline.questions[rows]]
    held = np.bincount(np.searchsorted(_SPANS[:-1], timeline.days_ago[rows]), weights, len(_SPANS)).cumsum()
    return float(_SPANS[np.searchsorted(held, share * held[-1])])
