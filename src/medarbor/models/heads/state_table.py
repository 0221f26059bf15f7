"""The state at each question as one row, beside the encoder's vector, for a linear head and trees."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_matrix

from medarbor.features.ragged import Floats
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.encoders.state import AGE_FACT, TIME_FACT, State
from medarbor.models.encoders.summaries import ancestry, commonest_columns

_NOT_ZERO = np.float32(1e-3)
"""Added to the statistics of a measurement that was taken, since 0 stands for what is missing."""
_LEAST_VARIANCE = 0.002
"""Keeps a column that hardly varies, such as a very rare code's, from being scaled up without limit."""
_AGE_AND_TIME = 0.02
"""The further share of the variance that age and the time since the index event each get. They bear on
nearly every outcome, so the penalty holds them back less."""


class StateTable(FittedArrays):
    """A row holds the vector, the facts, the measurements' statistics, and the codes under their ancestors.

    The vector and the rest are each scaled to a total variance of a half. One penalty then suits any data.
    """

    def __init__(self, variables: Vocabulary, most: int) -> None:
        super().__init__(columns=np.zeros(0, np.int64), scales=np.zeros(0, np.float32))
        self.variables, self.most = variables, most

    def fit(self, state: State, vectors: Floats) -> float:
        """Keep the commonest columns that vary and are no copies. Returns how many cells a row fills."""
        rows, width = self._every_column(state, vectors).astype(float), vectors.shape[1]
        count, size = rows.shape
        support = np.bincount(rows.indices, minlength=size)
        means, squares = (np.bincount(rows.indices, rows.data**power, size) / count for power in (1, 2))
        variances = squares - means**2
        is_useful = (variances > 1e-8) & (support >= np.clip(count // 1000, 1, 20))
        columns = commonest_columns(rows, is_useful, self.most + width)

        variances, is_vector = variances[columns], columns < width
        shares = np.where(is_vector, variances, variances / (variances + _LEAST_VARIANCE))
        for block in (is_vector, ~is_vector):
            shares[block] /= shares[block].sum() * (1 + bool(width))
        shares[np.isin(columns - width, (AGE_FACT, TIME_FACT))] += _AGE_AND_TIME
        self.update(columns=columns, scales=np.sqrt(shares / variances))
        return float(support[columns].sum() / count)

    def forward(self, state: State, vectors: Floats) -> Floats:
        columns, numbers = self["columns"], _numbers(state, vectors)
        rows = np.empty((len(columns), len(vectors)), np.float32)
        split = np.searchsorted(columns, len(numbers))
        numbers.take(columns[:split], 0, out=rows[:split], mode="clip")
        self._codes(state)[:, columns[split:] - len(numbers)].toarray(out=rows[split:].T)
        rows *= self["scales"][:, None]
        return rows.T

    def _every_column(self, state: State, vectors: Floats) -> csr_matrix:
        return sparse.hstack([csr_matrix(_numbers(state, vectors).T), self._codes(state)], format="csr")

    def _codes(self, state: State) -> csr_matrix:
        codes, shape = state.codes, (len(state.codes), len(self.variables))
        own = (csr_matrix((each, codes.values, codes.offsets), shape) for each in state.code_weights)
        return sparse.hstack([(each @ self._ancestry).log1p() for each in own], format="csr")

    @cached_property
    def _ancestry(self) -> csr_matrix:
        return ancestry(self.variables)


def _numbers(state: State, vectors: Floats) -> Floats:
    """Columns by questions."""
    by_slot = state.measurements.transpose(1, 2, 0)
    return np.vstack([vectors.T, state.facts.T, *(slot + slot[0] * _NOT_ZERO for slot in by_slot)])
