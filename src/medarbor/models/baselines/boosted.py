"""Gradient-boosted trees on the summaries of a timeline."""

import logging
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.models.base import Model
from medarbor.models.encoders.summaries import Summaries
from medarbor.models.heads.summary_table import SummaryTable
from medarbor.models.heads.trees import TreeConfig, Trees
from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")


class BoostedConfig(TreeConfig):
    """LightGBM on summaries over time windows, with codes counted under their ancestors too."""

    BY_SIZE: ClassVar[dict[int, dict[str, Any]]] = {200_000: {"trees": 400, "tree_rate": 0.08}}


class Boosted(Model):
    target_types = ("risk",)
    config: BoostedConfig

    def __init__(self, config: BoostedConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.summaries, self.trees = Summaries(schema.variables, config.max_features), Trees(config)

    def prepare(self, train: Examples, validation: Examples) -> None:
        table = SummaryTable.for_training(self, self.summaries, train)
        gains = self.trees.fit(table, SummaryTable.of(self.summaries, validation, len(table)), self.deadline)
        best = [self.summaries.name(i) for i in np.argsort(-gains)[:5].tolist() if gains[i]]
        log.info("The trees gain most from: %s.", "; ".join(best) or "nothing")

    def forward(self, batch: Batch) -> Tensor:
        return self.tensor(self.trees(self.summaries.dense(batch)))

    def size(self) -> int:
        return self.trees.size()
