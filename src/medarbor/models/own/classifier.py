"""A scikit-learn classifier for an outcome, on the summaries that `boosted` reads."""

from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import create_model
from torch import Tensor

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.models.base import Config, Model
from medarbor.models.encoders.summaries import Summaries
from medarbor.models.heads.summary_table import SummaryConfig, SummaryTable, with_periods
from medarbor.targets.metrics.risk import log_odds
from medarbor.tasks.schema import Schema


class ClassifierConfig(SummaryConfig):
    """A scikit-learn classifier on summaries over time windows."""

    CLASSIFIER: ClassVar[Any]


class Classifier(Model):
    target_types = ("risk",)
    needs_pickle = True
    config: ClassifierConfig

    def __init__(self, config: ClassifierConfig, schema: Schema) -> None:
        from sklearn.base import clone

        super().__init__(config, schema)
        self.summaries = Summaries(schema.variables, config.max_features)
        self.classifier = clone(config.CLASSIFIER)
        seeds = [
            name
            for name, value in self.classifier.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        self.classifier.set_params(**dict.fromkeys(seeds, int(torch.randint(2**30, ()))))

    def _rows(self, rows: Any) -> Any:
        from sklearn.utils import get_tags

        # Few of the steps that a pipeline may hold take a sparse table, whatever its tags say.
        sparse = get_tags(self.classifier).input_tags.sparse and not hasattr(self.classifier, "steps")
        return rows if sparse else rows.toarray()

    def prepare(self, train: Examples, validation: Examples) -> None:
        """Not every classifier takes weights, so a row that counts in part is kept with that chance."""
        table = SummaryTable.for_training(self, self.summaries, train).whole()
        rows, cases, weights, _ = table.by_period()
        kept = np.random.default_rng(0).random(len(cases)) < weights
        self.classifier.fit(self._rows(rows[kept]), cases[kept].astype(int))

    def forward(self, batch: Batch) -> Tensor:
        rows = with_periods(self.summaries(batch), self.schema.periods)
        risks = self.classifier.predict_proba(self._rows(rows))[:, 1].astype(float).clip(1e-6, 1 - 1e-6)
        return self.tensor(log_odds(risks).reshape(len(batch), -1))


def classifier_model(classifier: Any) -> tuple[type[Model], type[Config]]:
    described = " ".join(repr(classifier).split())
    config = create_model("ClassifierConfig", __base__=ClassifierConfig, classifier=(str, described))
    config.CLASSIFIER, config.__doc__ = classifier, ClassifierConfig.__doc__
    return Classifier, config
