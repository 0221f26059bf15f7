"""Gradient-boosted trees. LightGBM grows them, and they are saved as its own text."""

import logging
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.heads.summary_table import (
    RowsOnDemand,
    SummaryConfig,
    SummaryTable,
    can_choose,
    with_periods,
)

if TYPE_CHECKING:
    from lightgbm import Dataset
    from lightgbm.callback import CallbackEnv

log = logging.getLogger("medarbor")

TreeCount = Annotated[int, Field(ge=1, le=100_000)]
TreeRate = Annotated[float, Field(gt=0, le=1)]
_PATIENCE, _UNCHECKED = 3, 6
"""As a count of trees times their rate: how far to go past the best, and how far with no validation."""
_QUESTIONS_FOR_BINS, _ROWS_AT_ONCE = 10_000, 4096
_CELLS_IN_CACHE = 2**17
_WHOLE_TABLE = 1.25
"""A table of up to so many times `max_cells` is held whole. Pieces are slower, above all if it is sparse."""
_DEFAULT_LEFT, _ZERO_IS_MISSING = 2, 4
"""Bits of LightGBM's `decision_type`."""


class TreeConfig(SummaryConfig):
    STRETCH: ClassVar[int] = 16

    trees: TreeCount = Field(1500, description="Validation may stop at fewer.")
    tree_rate: TreeRate = Field(0.04, description="The weight of each tree.")
    leaves: Annotated[int, Field(ge=2, le=4096)] = 15
    leaf_size: PositiveInt = Field(30, description="The fewest questions in a leaf; fewer on a small cohort.")
    leaf_penalty: NonNegativeFloat = Field(20, description="The L2 penalty on the leaves' values.")
    feature_share: Annotated[float, Field(gt=0, le=1)] = Field(
        0.15, description="The share of the summaries that each tree may use."
    )
    random_splits: bool = Field(True, description="Try one random threshold for each summary, not all.")


class Trees(FittedArrays):
    """They add to each period's log-odds in training."""

    def __init__(self, config: TreeConfig) -> None:
        super().__init__(
            text=np.zeros(0, np.uint8), base=np.zeros(1), seed=torch.randint(2**30, (1,)).numpy()
        )
        self.config = config
        self.splits: TreeSplits | None = None

    def update(self, **arrays: NDArray[Any]) -> None:
        super().update(**arrays)
        self.splits = TreeSplits.read(self["text"].tobytes().decode()) if len(self["text"]) else None

    def fit(self, train: SummaryTable, validation: SummaryTable, deadline: float) -> Floats:
        """Returns what the trees gain from each feature."""
        import lightgbm  # a slow import that only training needs

        config, (questions, features), base = self.config, train.rows.shape, train.log_odds
        self.update(text=np.zeros(0), base=base)
        if not features:
            return np.zeros(0)
        small = min(questions / 1500, 1)
        settings = {
            "objective": "binary",
            "learning_rate": config.tree_rate,
            "num_leaves": config.leaves,
            "min_data_in_leaf": max(round(config.leaf_size * small), 2),
            "lambda_l2": config.leaf_penalty * small,
            "feature_fraction": min(max(config.feature_share, 30 / features), 1),
            "extra_trees": config.random_splits,
            "max_bin": 63,
            "zero_as_missing": True,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "deterministic": True,
            "seed": int(self["seed"][0]),
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        }
        if _cells(train) <= _WHOLE_TABLE * config.max_cells:
            train, validation = train.whole(), validation.whole()
            fitted = _dataset(train, base, settings)
        else:
            bins = _dataset(_some(train, _QUESTIONS_FOR_BINS), base, settings).construct()
            fitted = _dataset(train, base, settings, bins)

        def in_time(state: "CallbackEnv") -> None:
            if monotonic() > deadline and state.iteration + 1 < state.end_iteration:
                log.warning("The time limit ended the growing of trees at %d.", state.iteration + 1)
                raise lightgbm.callback.EarlyStopException(state.iteration, [])

        if can_choose(validation.answers):
            stop = lightgbm.early_stopping(round(_PATIENCE / config.tree_rate), verbose=False)
            checked = [_dataset(validation, base, settings, fitted)]
            booster = lightgbm.train(settings, fitted, config.trees, checked, callbacks=[stop, in_time])
        else:
            trees = min(config.trees, round(_UNCHECKED / config.tree_rate))
            booster = lightgbm.train(settings, fitted, trees, callbacks=[in_time])
        self.update(text=np.frombuffer(booster.model_to_string().encode(), np.uint8))
        return booster.feature_importance("gain")[:features]

    def forward(self, rows: Any) -> Floats:
        """Questions by periods, for a table's `rows` or a dense table."""
        scores: Floats = np.tile(self["base"], (rows.shape[0], 1))
        for start in range(0, len(scores) if self.splits else 0, _ROWS_AT_ONCE):
            assert self.splits
            some, periods = slice(start, start + _ROWS_AT_ONCE), scores.shape[1]
            scores[some] += self.splits.scores(with_periods(_dense(rows[some]), periods)).reshape(-1, periods)
        return scores

    def size(self) -> int:
        """Each split has a threshold, and each leaf a value."""
        splits = np.isfinite(self.splits.thresholds[self.splits.tests]).sum() if self.splits else 0
        return 1 + 2 * int(splits)


def _dense(rows: Any) -> Floats:
    table: Floats = rows if isinstance(rows, np.ndarray) else rows.toarray()
    return table


def _some(table: SummaryTable, most: int) -> SummaryTable:
    return table.take(np.sort(np.random.default_rng(0).permutation(len(table))[:most]))


def _cells(table: SummaryTable) -> float:
    """About how many its `by_period` fills."""
    some = _some(table, 500)
    return float(some.by_period().rows.nnz * len(table) / len(some))


def _dataset(
    table: SummaryTable, base: Floats, settings: dict[str, Any], bins: "Dataset | None" = None
) -> "Dataset":
    """The table's `by_period`. `RowsOnDemand` go a piece at a time into the given bins, a byte for a cell."""
    import lightgbm

    answers = table.answers
    questions, periods = np.nonzero(answers.weights > 0)

    class Pieces(lightgbm.Sequence):
        batch_size = _ROWS_AT_ONCE

        def __len__(self) -> int:
            return len(questions)

        def __getitem__(self, rows: Any) -> Floats:
            own, places = np.unique(questions[rows], return_inverse=True)
            every: Floats = with_periods(_dense(table.rows[own]), len(base))
            return every if len(base) == 1 else every[places * len(base) + periods[rows]]

    cases, weights = answers.cases[questions, periods], answers.weights[questions, periods]
    rows = Pieces() if isinstance(table.rows, RowsOnDemand) else table.by_period().rows
    return lightgbm.Dataset(
        rows, cases, bins, weights, init_score=base[periods] + table.shift, params=settings
    )


class TreeSplits(NamedTuple):
    """The trees as the splits that grew them, which score many questions at once.

    Every question starts in leaf 0. A tree's split `i` moves those of one leaf that pass a test to the new
    leaf `i + 1`. That is several times quicker than LightGBM's walk down each tree for each question.
    """

    features: Ints
    thresholds: Floats
    missing_passes: Flags
    """These three are the distinct tests, by feature. A value above the threshold passes."""
    tests: Ints
    divided: Ints
    """These two are splits by trees. A tree with fewer splits has a test that nothing passes for the rest."""
    values: Floats
    """Trees by leaves."""

    @staticmethod
    def read(text: str) -> "TreeSplits":
        blocks = text.partition("\nend of trees")[0].split("\nTree=")[1:]
        trees = [dict(line.split("=") for line in block.splitlines()[1:] if line) for block in blocks]
        most = max(int(tree["num_leaves"]) for tree in trees)

        def table(field: str, width: int, rest: float) -> Floats:
            rows = [tree[field].split() for tree in trees]
            return np.array([[*row, *[rest] * (width - len(row))] for row in rows], float)

        thresholds = table("threshold", most - 1, np.inf).T
        features, kinds, divided = (
            table(field, most - 1, -1).T.astype(np.int64)
            for field in ("split_feature", "decision_type", "left_child")
        )
        for split in reversed(divided):  # a leaf keeps its number on the left, and is written as `~leaf`
            below = np.flatnonzero(split >= 0)
            split[below] = divided[split[below], below]
        passes = np.where(kinds & _ZERO_IS_MISSING, kinds & _DEFAULT_LEFT == 0, thresholds < 0)
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        every = np.stack([features.clip(0), rounded, passes], 2).reshape(-1, 3)
        distinct, tests = np.unique(every, axis=0, return_inverse=True)
        return TreeSplits(
            features=distinct[:, 0].astype(np.int64),
            thresholds=distinct[:, 1].astype(np.float32),
            missing_passes=distinct[:, 2] > 0,
            tests=tests.reshape(thresholds.shape),
            divided=(~divided).astype(np.min_scalar_type(most)),
            values=table("leaf_value", most, 0),
        )

    def scores(self, table: Floats) -> Floats:
        """For a table of questions by features in float32, where 0 is missing. Column order is quickest."""
        scores, passed = np.zeros(len(table)), self._passed(np.ascontiguousarray(table.T))
        for trees in _blocks(len(self.values), len(table)):
            values = self.values[trees]
            leaves = np.zeros((len(values), len(table)), self.divided.dtype)
            for split, tests in enumerate(self.tests[:, trees]):
                moves = np.unpackbits(passed[tests], 1, len(table))
                moves &= leaves == self.divided[split, trees, None]
                np.maximum(leaves, moves * leaves.dtype.type(split + 1), out=leaves)
            scores += values.take(leaves + np.arange(0, values.size, values.shape[1])[:, None]).sum(0)
        return scores

    def _passed(self, columns: Floats) -> NDArray[np.uint8]:
        """Tests by questions, a bit for each."""
        missing = np.packbits(columns == 0, 1)[self.features]
        passed = missing * self.missing_passes[:, None]
        for tests in _blocks(len(passed), columns.shape[1]):
            are_above = columns[self.features[tests]] > self.thresholds[tests, None]
            passed[tests] |= np.packbits(are_above, 1) & ~missing[tests]
        return passed


def _blocks(rows: int, width: int) -> list[slice]:
    """Of a table's rows, each small enough for the processor's cache."""
    size = _CELLS_IN_CACHE // width + 1
    return [slice(first, first + size) for first in range(0, rows, size)]
