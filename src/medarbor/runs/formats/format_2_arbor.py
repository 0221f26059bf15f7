"""`arbor` for outcome and onset as format 2 stored it, to score its runs and to finish its checkpoints.

A stored run or checkpoint holds all its settings, so these configs need no defaults.
"""

import logging
from time import monotonic
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ragged
from medarbor.models.arbor_encoder import Members
from medarbor.models.base import Config, Model, Network, NetworkConfig, Share, TimelineConfig, Width
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.encoders.summaries import Scale, Summaries
from medarbor.models.encoders.timeline import TimelineEncoder, age_and_sex
from medarbor.models.heads.risks import RiskHead
from medarbor.models.heads.summary_table import SummaryTable, can_choose
from medarbor.models.heads.trees import TreeConfig, Trees
from medarbor.models.ops import dropout
from medarbor.runs.formats.format_2_perceptrons import PerceptronConfig, Perceptrons
from medarbor.targets.risk import outcomes
from medarbor.targets.times_to_event import Outcomes
from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")

BLEND_PENALTY = 6
"""What a blend must gain in validation log-likelihood, for each unit of squared distance from an even one."""


class ArborOnsetConfig(TimelineConfig, NetworkConfig):
    members: Members
    hidden: Width
    dropout: Share
    max_vectors: PositiveInt
    measurements: Width
    time_since_index: bool

    def joins_hierarchies(self) -> bool:
        return True


class ArborRiskConfig(TreeConfig, PerceptronConfig, ArborOnsetConfig):
    STRETCH: ClassVar[int] = 1

    tree_share: Annotated[float, Field(ge=0, le=1)] | None


class ArborOnset(Network):
    target_types: ClassVar[tuple[str, ...]] = ("onset",)
    config: ArborOnsetConfig

    def __init__(self, config: ArborOnsetConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        variables, sizes = schema.variables, (config.members, config.hidden)
        self.encoder = TimelineEncoder(
            variables,
            *sizes,
            config.max_vectors,
            config.measurements,
            time_since_index=config.time_since_index,
        )
        scale = config.hidden**-0.5 / 2 if schema.task.label_kind is None else 0.005
        self.head = RiskHead(schema.labels, schema.periods, *sizes, scale, config.max_vectors)
        inputs, root = variables.group_index | variables.index, len(variables) - 1
        self.labels_as_inputs = np.array([inputs.get(node, root) for node in schema.labels.index])

    def prepare(self, train: Examples, validation: Examples) -> None:
        self.encoder.fit(self.sample_for_scales(train))
        self.head.start(train, self.base_rates())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What age and sex add directly does not decay: some diseases never occur in one sex."""
        (decaying, free), bias, by_person = (
            super().parameter_groups(),
            self.head.bias,
            self.head.by_person.basic,
        )
        decaying["params"] = [each for each in decaying["params"] if each is not by_person]
        free["params"] = [bias, *(each for each in free["params"] if each is not bias), by_person]
        return [decaying, free]

    def represent(self, batch: Batch) -> Tensor:
        """One vector for each question."""
        hidden: Tensor = self.encoder(batch)
        return hidden.flatten(1)

    def _members(self, batch: Batch) -> Tensor:
        config, are_codes = self.config, self.schema.task.label_kind is not None
        hidden = dropout(self.encoder(batch, config.code_dropout), config.dropout, self.training)
        as_inputs = self.encoder.recorded.table(self.labels_as_inputs) if are_codes else None
        scores: Tensor = self.head(hidden, self.tensor(age_and_sex(batch)), as_inputs)
        return scores

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """Each member learns on its own, so that their errors differ."""
        return self.schema.task.target_type.loss(self._members(batch), answers).mean(0)

    def forward(self, batch: Batch) -> Tensor:
        return self._members(batch).mean(0)


class ArborRisk(ArborOnset):
    target_types = ("risk",)
    loop_share = 0.4
    config: ArborRiskConfig

    def __init__(self, config: ArborRiskConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.summaries, self.scale = Summaries(schema.variables, config.max_features), Scale()
        self.perceptrons, self.trees = Perceptrons(), Trees(config)
        self.blend = FittedArrays(shares=np.array([1.0, 0, 0]))
        """Of the networks on the timeline, the perceptrons and the trees."""

    def finish(self, train: Examples, validation: Examples) -> None:
        """Fit the two models of the summaries, and weigh all three. In doubt, they count the same."""
        config, summaries = self.config, self.summaries
        trees, networks = config.tree_share, np.array([1.0, config.perceptrons > 0])
        if trees is None:
            shares = np.append(networks, 1) / (networks.sum() + 1)
        else:
            shares = np.append(networks / networks.sum() * (1 - trees), trees)
        if shares[1:].any():
            table = SummaryTable.for_training(self, summaries, train).whole()
        if shares[1]:
            self.scale.fit_to(summaries, table.rows)
            deadline = monotonic() + (self.deadline - monotonic()) / 3
            self.perceptrons.fit(config, self, table.scaled(self.scale, summaries), deadline)
        if shares[2]:
            self.trees.fit(table, SummaryTable.of(summaries, validation, len(table)), self.deadline)
        if trees is None and can_choose(outcomes(validation)):
            with torch.inference_mode():
                batches = (batch for _, batch in self.parts(validation.batch))
                parts = torch.cat([self._parts(batch, shares) for batch in batches]).cpu().numpy()
            shares = _best_shares(parts, outcomes(validation), shares)
            log.info(
                "The validation patients give %.0f%% of the blend to the networks on the timeline, %.0f%% to "
                "those on its summaries, and %.0f%% to the trees.",
                *100 * shares,
            )
        self.blend.update(shares=shares)

    def _parts(self, batch: Batch, shares: Floats) -> Tensor:
        """Questions by periods by the three models. One with no share is not asked."""
        timeline, others = super().forward(batch), np.zeros((len(batch), self.schema.periods, 2))
        if shares[1:].any():
            rows = self.summaries(batch)
            others[..., 0] = self.perceptrons(self.scale(self.summaries, rows)) if shares[1] else 0
            others[..., 1] = self.trees(rows) if shares[2] else 0
        return torch.cat([timeline[..., None], self.tensor(others)], 2)

    def forward(self, batch: Batch) -> Tensor:
        shares = self.blend["shares"]
        return self._parts(batch, shares) @ self.tensor(shares)

    def size(self) -> int:
        return super().size() + self.perceptrons.size() + self.trees.size()


BY_TASK: dict[str, tuple[type[Model], type[Config]]] = {
    "outcome": (ArborRisk, ArborRiskConfig),
    "onset": (ArborOnset, ArborOnsetConfig),
}


def _best_shares(parts: Floats, answers: Outcomes, even: Floats) -> Floats:
    """In steps of a twelfth, which both halves and thirds are."""
    steps = np.array([(i, j, 12 - i - j) for i in range(13) for j in range(13 - i)]) / 12
    steps = steps[(steps[:, even == 0] == 0).all(1)]
    losses = [answers.log_loss(parts @ each) + BLEND_PENALTY * ((each - even) ** 2).sum() for each in steps]
    best: Floats = steps[np.argmin(losses)]
    return best
