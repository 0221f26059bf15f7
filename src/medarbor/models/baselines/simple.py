"""The baselines that learn nothing but counts. Two of them stand beside every result."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ints
from medarbor.models.base import Config, Model
from medarbor.targets.times_to_event import Outcomes, TimesToEvent
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema

_STEP = 2.5
_AGES = np.arange(0, 105 + _STEP, _STEP)
_SEXES = 3
_CELLS = _SEXES * (len(_AGES) + 1)
_SMOOTHING_YEARS = 5
_PRIOR_CASES = 3
_CELLS_AT_ONCE = 2**22


class BaselineConfig(Config):
    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return ()


class FrequencyConfig(BaselineConfig):
    """A baseline: everyone gets the labels that are commonest in training visits."""


class RepeatConfig(BaselineConfig):
    """A baseline: the last visit's labels first and the rest after them, each by training frequency."""


class Frequency(Model):
    def forward(self, batch: Batch) -> Tensor:
        return self.base_rates().repeat(len(batch), 1)


class Repeat(Model):
    def forward(self, batch: Batch) -> Tensor:
        rates = self.base_rates()
        lead = rates.max() - rates.min() + 1
        return rates + lead * self.multi_hot(batch.visits.history.take(batch.visits.asked))


class PrevalenceConfig(BaselineConfig):
    """A baseline: everyone gets the rate among the training questions."""


class AgeSexConfig(BaselineConfig):
    """A baseline: the rate among training patients of the same sex and about the same age."""


class Prevalence(Model):
    """Calibration gives each period its own rate."""

    target_types = ("risk", "onset")

    def prepare(self, train: Examples, validation: Examples) -> None:
        # Validation may have nobody in a period. A score that all share cannot overfit, so training's count.
        if isinstance(train.answers, Outcomes) and self.schema.pools_rates:
            self.cross_validated = self(train.batch).cpu().numpy()

    def forward(self, batch: Batch) -> Tensor:
        return self.base_rates().repeat(len(batch), self.schema.periods)


class AgeSex(Model):
    """Rates smoothed over age. Where cases are few, a sex tends to both sexes, and an age to all ages."""

    target_types = ("risk", "onset")
    log_odds: Tensor

    def __init__(self, config: BaselineConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.register_buffer("log_odds", torch.zeros(_CELLS, schema.labels.size * schema.periods))

    def prepare(self, train: Examples, validation: Examples) -> None:
        answers, size = train.answers, self.log_odds.shape[1]
        assert isinstance(answers, TimesToEvent)
        younger, share = _cells(train.batch.age, train.batch.female)
        membership = sparse.identity(_CELLS, format="csr")[younger + (share > 0.5)]
        cases, totals = np.zeros((2, _CELLS, size))
        for rows in np.array_split(np.arange(len(answers)), len(answers) * size // _CELLS_AT_ONCE + 1):
            is_case, weights = answers.take(rows).table(size)
            cases += membership[rows].T @ (weights * is_case)
            totals += membership[rows].T @ weights
        overall = (cases.sum(0) + 0.5) / (totals.sum(0) + 1)
        near = np.eye(len(_AGES) + 1)
        near[:-1, :-1] = np.exp(-0.5 * ((_AGES[:, None] - _AGES) / _SMOOTHING_YEARS) ** 2)
        cases, totals = (near @ each.reshape(_SEXES, -1, size) for each in (cases, totals))
        by_age = (cases.sum(0) + _PRIOR_CASES) / (totals.sum(0) + _PRIOR_CASES / overall)
        rates = (cases + _PRIOR_CASES) / (totals + _PRIOR_CASES / by_age)
        self.log_odds.copy_(torch.logit(torch.from_numpy(rates.reshape(-1, size)), 1e-9))

    def forward(self, batch: Batch) -> Tensor:
        cells, share = _cells(batch.age, batch.female)
        younger, older = (self.log_odds[self.tensor(each)] for each in (cells, cells + (share > 0)))
        return torch.lerp(younger, older, self.tensor(share.astype(np.float32))[:, None])


def _cells(ages: Floats, female: Floats) -> tuple[Ints, Floats]:
    """The table's row at or below each age, and how far it is to the next. An unknown age has its own row."""
    places = np.where(np.isnan(ages), len(_AGES), ages.clip(0, _AGES[-1]) / _STEP)
    sexes = np.nan_to_num(female, nan=2).astype(np.int64)
    return sexes * (len(_AGES) + 1) + places.astype(np.int64), places % 1
