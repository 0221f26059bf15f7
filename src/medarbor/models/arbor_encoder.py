"""`arbor` before it has a task: the encoder of the whole record, and how it is pre-trained."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from medarbor.errors import MedarborError, option
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import SCALES, Network, NetworkConfig, Stage, TimelineConfig, Width
from medarbor.models.encoders.record import RecordEncoder
from medarbor.models.heads.pretraining import PretrainingHead
from medarbor.tasks.schema import Schema

Members = Annotated[int, Field(ge=1, le=64)]
_BY_RECORDS = {
    20_000: {"pretrain_batch_size": 256, "pretrain_epochs": 4},
    100_000: {"pretrain_epochs": 2},
    300_000: {"pretrain_epochs": 1},
}
"""Defaults that change from so many training patients on, labelled or not."""


class EncoderConfig(TimelineConfig, NetworkConfig):
    """An encoder of the whole record, pre-trained with no label."""

    SHAPE: ClassVar[tuple[str, ...]] = ("members", "hidden", "ontology")
    """The settings that a run takes over from the encoder that it starts from."""

    weight_decay: NonNegativeFloat = 0.1
    average_over: Literal["patient", "visit"] = "visit"
    members: Members = Field(1, description="The encoders that learn side by side, each on its own.")
    hidden: Width = Field(256, description="The length of each member's vector.")
    max_vectors: PositiveInt = Field(
        6000,
        description="So many codes and groups have a vector of their own. The rest use their ancestors'.",
    )
    measurements: Width = Field(96, description="The values of so many of the commonest are read.")
    ontology: bool = Field(True, description="A code also counts under each of its ancestors.")
    pretrain: bool = Field(
        True, description="First learn from every training patient's record, with no label."
    )
    pretrain_epochs: PositiveInt = 5
    pretrain_batch_size: PositiveInt = Field(128, description="Patients a pre-training step.")
    pretrain_rate: PositiveFloat = Field(4e-3, description="The learning rate of pre-training.")

    def joins_hierarchies(self) -> bool:
        return True

    def for_records(self, patients: int, given: Collection[str]) -> Self:
        """The settings for pre-training on so many patients. Those that were `given` stay as they are."""
        return self.with_defaults(_BY_RECORDS, patients, given)

    def stages(self) -> list[tuple[Stage, int]]:
        return [("pretraining", self.pretrain_epochs)] if self.pretrain else []

    def rate(self, stage: Stage) -> float:
        return self.pretrain_rate if stage == "pretraining" else self.learning_rate

    def visits_a_step(self) -> int:
        return self.pretrain_batch_size


class ArborEncoder(Network):
    """What `medarbor pretrain` saves. The models for outcome and onset add their heads to it."""

    target_types: ClassVar[tuple[str, ...]] = ("none",)
    config: EncoderConfig

    def __init__(self, config: EncoderConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        variables = schema.variables if config.ontology else _without_ancestors(schema.variables)
        sizes = config.members, config.hidden, config.max_vectors, config.measurements
        self.encoder = RecordEncoder(variables, *sizes)
        self.pretraining = PretrainingHead(self.encoder, config.hidden) if config.pretrain else None

    def inherit(self, source: "ArborEncoder") -> None:
        """Start from all that another has learnt. Call it before `prepare`."""
        differing = [
            name for name in EncoderConfig.SHAPE if getattr(self.config, name) != getattr(source.config, name)
        ]
        if self.encoder.reader.capacity < source.encoder.reader.slots:
            differing.append("measurements")
        if differing:
            raise MedarborError(
                f"The encoder given as {option('init')} fixes the setting {differing[0]}.",
                "Leave that setting out.",
            )
        self.encoder.inherit(source.encoder)
        if self.pretraining and source.pretraining:
            self.pretraining.inherit(source.pretraining, source.encoder, self.encoder)

    def prepare(self, train: Examples, validation: Examples) -> None:
        self.encoder.reader.fit(train.batch)
        self.note_sample(SCALES, self.encoder.reader.sample(train.batch), train)
        if self.pretraining:
            self.pretraining.start(self.encoder, len(train.batch.all_rows.lengths))

    def pretraining_loss(self, batch: Batch) -> Tensor:
        assert self.pretraining
        return self.pretraining.loss(self.encoder, batch)

    def work(self, examples: Examples) -> Ints:
        """A patient's rows are read once, however many questions there are."""
        return 1 + (examples.batch.seen[examples.offsets[1:] - 1] + examples.sizes) // 32

    def represent(self, batch: Batch) -> Tensor | None:
        """One vector for each question."""
        vectors: Tensor = self.encoder(self.encoder.reader(batch))
        return vectors.flatten(1)

    def size(self) -> int:
        spare_slots = self.encoder.measurements[self.encoder.reader.slots :]
        unused = [spare_slots, *(self.pretraining.parameters() if self.pretraining else ())]
        return super().size() - sum(parameter.numel() for parameter in unused)


def _without_ancestors(variables: Vocabulary) -> Vocabulary:
    """The same nodes, each right under the root."""
    root = len(variables) - 1
    return replace(variables, parents=Ragged(np.full(root, root), np.arange(root + 2).clip(max=root)))
