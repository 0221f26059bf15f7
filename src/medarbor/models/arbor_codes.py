"""`arbor` for the tasks of codes: an ensemble that sums ancestors, and copies from the patient's past."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged
from medarbor.models.base import Network, NetworkConfig, Stage
from medarbor.models.encoders.code_tables import CodeTable
from medarbor.models.encoders.visits import VisitEncoder
from medarbor.models.heads.labels import LabelHead, LabelHeadConfig
from medarbor.tasks.schema import Schema

_LONG_RECORD = 16
"""Questions a patient, on average."""


class ArborConfig(LabelHeadConfig, NetworkConfig):
    """The default: codes as sums over their ancestors, with copy terms from the patient's own past."""

    # Drugs follow from particular codes, which wide vectors keep apart. Next codes only overfit with them.
    BY_TASK: ClassVar[dict[str, dict[str, Any]]] = {
        "medication": {"members": 4, "embedding": 128},
        "diagnosis": {"members": 6, "epochs": 16, "largest_copied_group": None},
    }
    # More data needs fewer passes, and less of what guards against overfitting.
    BY_SIZE: ClassVar[dict[int, dict[str, Any]]] = {
        20_000: {"members": 4, "epochs": 8, "validation_patients": 1000, "largest_copied_group": 128},
        40_000: {"members": 2, "epochs": 6, "input_dropout": 0.2, "dropout": 0.2},
        100_000: {"members": 1, "epochs": 4, "batch_size": 128, "self_prediction": 0.0, "dropout": 0.1},
        200_000: {
            "epochs": 2,
            "batch_size": 256,
            "learning_rate": 8e-3,
            "input_dropout": 0.0,
            "dropout": 0.0,
        },
    }

    epochs: PositiveInt = 12
    optimizer: Literal["adamw", "adam", "adadelta"] = "adam"
    learning_rate: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = Field(
        14.0, description="Divided by the number of training visits, so small cohorts stay near baselines."
    )
    average_over: Literal["patient", "visit"] = "visit"
    both_hierarchies: bool = Field(False, description="Keep the built-in hierarchy beside one that is given.")

    def sized(self, questions: int, patients: int, given: Collection[str]) -> Self:
        """Long records take half the passes: in each, a visit is read again by all the questions after it."""
        config = super().sized(questions, patients, given)
        if "epochs" in given or questions < max(_LONG_RECORD * patients, min(self.BY_SIZE)):
            return config
        return config.model_copy(update={"epochs": max(2, config.epochs // 2)})

    def joins_hierarchies(self) -> bool:
        return self.both_hierarchies


class Arbor(Network):
    reads_timeline = True
    config: ArborConfig

    def __init__(self, config: ArborConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.encoder = VisitEncoder(config, schema.inputs, schema.variables, schema.task.history_lag)
        self.head = LabelHead(config, schema, self.encoder.width)

    def prepare(self, train: Examples, validation: Examples) -> None:
        if self.encoder.rest is not None:
            self.encoder.rest.encoder.fit(self.sample_for_scales(train))

    def code_tables(self) -> dict[Kind, CodeTable]:
        return dict(self.encoder.by_kind)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The decay is a Gaussian prior. The few weights that all labels share are held less tightly."""
        # The loss is a mean over the members, so the prior is too.
        decay = self.config.weight_decay / self.schema.answer_count / self.config.members
        shared = ("relevance.", "copier.first.", "copier.last.", "rest.")
        # A checkpoint numbers the parameters in this order.
        order = sorted(self.named_parameters(), key=lambda pair: (pair[0] != "head.bias", "rest." in pair[0]))
        named = dict(order)
        loose = [named.pop(n) for n in list(named) if n.endswith("bias") or any(part in n for part in shared)]
        return [
            {"params": list(named.values()), "scale": 1.0, "weight_decay": decay},
            {"params": loose, "scale": 2.0, "weight_decay": decay / 20},
        ]

    def begin_epoch(self, stage: Stage, number: int) -> None:
        """The last sixth of training sees whole visits, as predictions will."""
        self.encoder.drops_codes = number < self.config.epochs - self.config.epochs // 6

    def costs(self, batch: Batch) -> Ints:
        """Each member has a copy term for each recent code, and for about two groups above it."""
        recent = batch.visits.recent(self.config.window)
        codes = np.bincount(recent.rows, batch.visits.history.lengths[recent.values], len(recent))
        terms: Ints = np.minimum(3 * codes.astype(np.int64), len(self.schema.labels))
        return super().costs(batch) + terms * max(self.config.members, 2)

    def part(self, batch: Batch, questions: Ints) -> Batch:
        return batch.take(questions, batch.visits.section(questions, self.config.window))

    def represent(self, batch: Batch) -> Tensor:
        state: Tensor = self.encoder(batch).state
        return state

    def forward(self, batch: Batch) -> Tensor:
        scores: Tensor = self.head(batch.visits, self.encoder(batch), self.base_rates())
        return scores

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        sample = self.head.sample_labels(batch.visits, answers)
        return self.head.loss(batch.visits, self.encoder(batch), self.base_rates(), answers, sample)
