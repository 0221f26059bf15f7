"""`arbor`'s answer for an outcome: the log-odds of a head, blended with those of trees.

The head is the fine-tuned network's, or else a penalised regression. The penalty and the trees' share are
chosen on questions that were not fitted: the validation patients' and, if those hold few cases, each fold of
the training patients' in turn. Every choice has a usual value, which it leaves only as far as the evidence
goes.
"""

import logging
from collections.abc import Iterator
from time import monotonic
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from medarbor.features.ragged import Floats, Ints
from medarbor.models.baselines.logistic import PenalisedLogistic, linear_scores
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.heads.summary_table import SummaryTable
from medarbor.models.heads.trees import TreeConfig, TreeCount, TreeRate, Trees

log = logging.getLogger("medarbor")

BLEND_PENALTY = 12
"""What a share of trees must gain in log-likelihood, for each unit of squared distance from the usual one."""
STRENGTH_PENALTY = 1
"""The same for the regression's penalty, whose distance is counted in steps of `_STRENGTHS`."""
_STRENGTHS, _USUAL = 0.3 / 3.0 ** np.arange(-2, 6), 2
_ENOUGH_CASES = 100
"""With so many patients who are cases, validation needs no cross-validation beside it."""
_CASES_FOR_TREES = 30
"""With fewer, no evidence could give the trees a share, so none are grown."""
_CASES_FOR_A_QUARTER = 300
"""The trees' usual share grows with the cases towards a half, and is a quarter at so many."""
_FOLDS, _FOLDS_OF_MANY, _MANY_QUESTIONS = 5, 3, 2000
_ITERATIONS, _TOLERANCE = 30, 1e-5
_COARSER = 3


class BlendConfig(TreeConfig):
    STRETCH: ClassVar[int] = 8

    max_cells: PositiveInt = Field(
        50_000_000, description="If the states would fill more cells, a sample of the questions is fitted."
    )
    strength: PositiveFloat | None = Field(
        None, description="The small head's L2 penalty. Unset, cross-validation chooses."
    )
    trees: TreeCount = Field(3000, description="Validation may stop at fewer.")
    tree_rate: TreeRate = Field(0.03, description="The weight of each tree.")
    tree_share: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="The trees' weight in the blend; 0 grows none. Unset, held-out patients choose."
    )


class _Trial(NamedTuple):
    """Questions to fit, and others to try the fit on."""

    fitted: SummaryTable
    tried: SummaryTable

    def loss(self, scores: Floats) -> float:
        return self.tried.answers.log_loss(scores + self.tried.shift)


class Blend(nn.Module):
    def __init__(self, config: BlendConfig) -> None:
        super().__init__()
        self.config, self.trees = config, Trees(config)
        self.fitted = FittedArrays(weights=np.zeros(0, np.float32), tree_share=np.array(np.nan))

    @property
    def is_fitted(self) -> bool:
        return bool(np.isfinite(self.fitted["tree_share"]))

    def fit(
        self, train: SummaryTable, validation: SummaryTable, network: Floats | None, deadline: float
    ) -> Floats | None:
        """`network` is a fine-tuned network's log-odds for `validation`.

        Returns the training questions' cross-validated log-odds, if there are any.
        """
        if network is None:
            train, validation = train.whole(), validation.whole()
        is_crossed = network is None and _cases(validation) < _ENOUGH_CASES and monotonic() < deadline
        folds = list(_folds(train)) if is_crossed else []
        everyone = np.arange(len(train))
        trials = [_Trial(train.take(np.setdiff1d(everyone, fold)), train.take(fold)) for fold in folds]
        trials.append(_Trial(train, validation))
        heads = self._fit_regression(trials, deadline) if network is None else [network]

        share, cases = self.config.tree_share, _cases(train)
        if share is None and cases < _CASES_FOR_TREES:
            share = 0
        trees = heads
        if share != 0:
            trees = self._fit_trees(trials, deadline)
        if share is None:
            share = _best_share(trials, heads, trees, cases / (cases + _CASES_FOR_A_QUARTER) / 2)
            judges = "Cross-validation gives" if folds else "The validation patients give"
            log.info(f"{judges} the trees {share:.0%} of the blend.")
        self.fitted.update(tree_share=np.array(share))
        if not share:
            self.trees.update(text=np.zeros(0))
        if not folds:
            return None
        blended = [head + share * (tree - head) for head, tree in zip(heads, trees, strict=True)]
        return np.concatenate(blended[:-1])[np.argsort(np.concatenate(folds))]

    def _fit_regression(self, trials: list[_Trial], deadline: float) -> list[Floats]:
        """Weaken the penalty until the loss rises. Returns each trial's log-odds under the best."""
        regressions = [PenalisedLogistic(trial.fitted, _ITERATIONS, _TOLERANCE) for trial in trials]
        periods, given = trials[0].fitted.answers.cases.shape[1], self.config.strength
        can_choose = not given and monotonic() < deadline
        best: list[Floats] = []
        least = np.inf
        for step, strength in enumerate(_STRENGTHS if can_choose else [given or _STRENGTHS[_USUAL]]):
            weights = [regression.fit(strength) for regression in regressions]
            scores = [
                linear_scores(t.tried.rows, each, periods) for t, each in zip(trials, weights, strict=True)
            ]
            loss = sum(map(_Trial.loss, trials, scores)) + STRENGTH_PENALTY * (step - _USUAL) ** 2
            if loss > least:
                break
            best, least = scores, loss
            self.fitted.update(weights=weights[-1])
            if step >= _USUAL and monotonic() > deadline:
                break
        return best

    def _fit_trees(self, trials: list[_Trial], deadline: float) -> list[Floats]:
        """Returns each trial's log-odds. Only the last one's trees are kept, so the others' are coarser."""
        config, (_, validation), scores = self.config, trials[-1], []
        rate, count = min(config.tree_rate * _COARSER, 1), config.trees // _COARSER + 1
        coarse = Trees(config.model_copy(update={"tree_rate": rate, "trees": count}))
        for left, (fitted, tried) in zip(range(len(trials), 0, -1), trials, strict=True):
            trees, now = coarse if left > 1 else self.trees, monotonic()
            trees.fit(fitted, validation, now + (deadline - now) / left)
            scores.append(trees(tried.rows))
        return scores

    def forward(self, rows: Floats, network: Floats | None, periods: int) -> Floats:
        head = linear_scores(rows, self.fitted["weights"], periods) if network is None else network
        share = float(self.fitted["tree_share"])
        return head + share * (self.trees(rows) - head) if share else head

    def size(self) -> int:
        return len(self.fitted["weights"]) + self.trees.size()


def _cases(table: SummaryTable) -> int:
    """How many patients are of the rarer class."""
    patients, is_case = table.batch.places, table.answers.lengths > 0
    return min(len(np.unique(patients[is_case])), len(np.unique(patients[~is_case])))


def _folds(table: SummaryTable) -> Iterator[Ints]:
    """Each fold's questions. Patients are dealt whole, the cases first, so that each fold has its share."""
    if _cases(table) < _FOLDS:
        return
    patients = np.unique(table.batch.places, return_inverse=True)[1]
    is_case = np.bincount(patients, table.answers.lengths) > 0
    order = np.lexsort((np.random.default_rng(0).random(len(is_case)), ~is_case))
    count = _FOLDS if len(table) < _MANY_QUESTIONS else _FOLDS_OF_MANY
    folds = (np.argsort(order) % count)[patients]
    yield from (np.flatnonzero(folds == fold) for fold in range(count))


def _best_share(trials: list[_Trial], heads: list[Floats], trees: list[Floats], usual: float) -> float:
    def loss(share: float) -> float:
        blended = (head + share * (tree - head) for head, tree in zip(heads, trees, strict=True))
        return sum(map(_Trial.loss, trials, blended)) + BLEND_PENALTY * (share - usual) ** 2

    return min((step / 10 for step in range(11)), key=loss)
