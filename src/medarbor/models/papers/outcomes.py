"""The papers' networks for an outcome.

Each reads the codes in its own way, and all read the rest of the record in one shared way. Two of them
therefore differ only in what they make of the codes and their ontology.
"""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from medarbor.errors import MedarborError, option
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints
from medarbor.models.base import Network, NetworkConfig, Share, Width
from medarbor.models.encoders.series import new_rows, so_far
from medarbor.models.encoders.timeline import TimelineEncoder
from medarbor.models.ensemble import Linears
from medarbor.models.heads.risks import PeriodTerms
from medarbor.models.ops import dropout
from medarbor.models.papers.gbert import GBert, GBertConfig
from medarbor.models.papers.gram import MAX_VISITS
from medarbor.models.papers.hap import GramConfig, HapConfig, RnnConfig, RollupConfig, SequenceModel
from medarbor.models.papers.retain import Retain, RetainConfig
from medarbor.tasks.schema import Schema

_HIDDEN, _DROPOUT = 64, 0.2
_CODE_COST = 8
"""What a code of a visit takes in a network, counted in rows."""


class OutcomeConfig(NetworkConfig):
    PAPER: ClassVar[dict[str, Any]] = {}

    observations: bool = Field(
        True, description="Read observations and visit types too. Off, only codes, age and sex count."
    )
    time_since_index: bool = Field(True, description="Read the time since the index event.")
    epochs: PositiveInt = 4
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 2e-3
    weight_decay: float = Field(0.5, ge=0)
    average_over: Literal["patient", "visit"] = "visit"
    code_dropout: Share = 0.2
    mixed_precision: bool = False


class RnnRiskConfig(OutcomeConfig, RnnConfig):
    """A GRU over visits, with no ontology."""

    embedding: Width = 64
    hidden: Width = 64
    init_scale: PositiveFloat = Field(0.05, description="The deviation of the code vectors' random start.")


class RollupRiskConfig(RnnRiskConfig, RollupConfig):
    """A GRU over visits, with each code replaced by its parent."""


class GramRiskConfig(RollupRiskConfig, GramConfig):
    """GRAM: a GRU over visits, with attention on each code's ancestors."""

    attention: Width = 32


class HapRiskConfig(GramRiskConfig, HapConfig):
    """HAP: a GRU over visits, with attention passed up and down the whole hierarchy."""


class RetainRiskConfig(OutcomeConfig, RetainConfig):
    """RETAIN: attention on visits and on their variables, from two GRUs that read backwards in time."""

    embedding: Width = 64
    hidden: Width = 32


class GBertRiskConfig(OutcomeConfig, GBertConfig):
    """G-BERT: a pre-trained Transformer over each visit's codes, with graph attention on the ontology."""

    pretrain_epochs: PositiveInt = Field(1, description="Pre-training epochs a round.")
    pretrain_batch_size: PositiveInt = Field(256, description="Visits a pre-training step.")
    dim: Width = 64
    feed_forward: Width = 64


class ForOutcome(Network):
    """Stands before one of the papers' networks in a class's bases, and adds to its log-odds."""

    target_types = ("risk",)
    config: OutcomeConfig

    def __init__(self, config: OutcomeConfig, schema: Schema) -> None:
        if not any(known.size for known in schema.inputs.values()):
            raise MedarborError(
                f"This model learns from {' or '.join(schema.inputs)} codes, and the training patients have "
                f"none. Use {option('model')} arbor, boosted or logistic, which need no codes."
            )
        super().__init__(config, schema)
        variables = schema.variables
        self.beside_codes = np.zeros(len(variables), bool)
        if config.observations:
            leaves = variables.nodes[: variables.size]
            self.beside_codes[: variables.size] = [node not in schema.known_codes for node in leaves]
        self.rest = TimelineEncoder(variables, 1, _HIDDEN, time_since_index=config.time_since_index)
        self.rest_output = Linears(1, _HIDDEN, 1, bias=False)
        self.periods = PeriodTerms(schema.periods, 1, _HIDDEN)

    def _without_codes(self, batch: Batch) -> Batch:
        return replace(batch, variables=np.where(self.beside_codes[batch.variables], batch.variables, -1))

    def costs(self, batch: Batch) -> Ints:
        """Each question has a sequence of its own, with all the visits that it sees."""
        new = new_rows(batch)
        in_visits = so_far(batch, new.where(batch.record["visit"][new.values] >= 0).lengths)
        return super().costs(batch) + _CODE_COST * in_visits

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        order = np.random.default_rng(0).permutation(len(train))
        super().prepare(train.take(train.partition(order, MAX_VISITS, MAX_VISITS)[0]), validation)
        self.rest.fit(self._without_codes(self.sample_for_scales(train)))
        self.periods.start(train, self.base_rates())

    def forward(self, batch: Batch) -> Tensor:
        hidden = self.rest(self._without_codes(batch), self.config.code_dropout)
        hidden = dropout(hidden, _DROPOUT, self.training)
        shared = super().forward(batch) + self.rest_output(hidden)[:, 0]
        scores: Tensor = self.periods(shared[None], hidden.transpose(0, 1))[0]
        return scores


class SequenceRisk(ForOutcome, SequenceModel):  # type: ignore[misc]
    pass


class RetainRisk(ForOutcome, Retain):  # type: ignore[misc]
    pass


class GBertRisk(ForOutcome, GBert):  # type: ignore[misc]
    pass
