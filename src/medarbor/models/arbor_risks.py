"""`arbor` for risks: the encoder of the whole record, with a head for the onset of diagnoses or one outcome.

                      with few labels                       with many
pre-trained encoder   stays as it is                        is fine-tuned
head                  a penalised regression on the         the network's own
                      vector and the state
trees                 on the vector and the state           on the state
"""

from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ints, Ragged
from medarbor.models.arbor_encoder import ArborEncoder, EncoderConfig, Members
from medarbor.models.base import NetworkConfig, Share, Stage, Width
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.encoders.record import shared_nodes, shared_rows
from medarbor.models.encoders.state import State
from medarbor.models.encoders.timeline import AGE_AND_SEX
from medarbor.models.heads.blend import Blend, BlendConfig
from medarbor.models.heads.risks import RiskHead
from medarbor.models.heads.state_table import StateTable
from medarbor.models.heads.summary_table import SummaryConfig, SummaryTable
from medarbor.models.ops import dropout
from medarbor.models.samples import spread_evenly
from medarbor.tasks.schema import Schema

_MANY_QUESTIONS, _MANY_PATIENTS = 12_000, 2000
_QUESTIONS_A_PATIENT = 6
"""Of a patient's questions that are no cases, about so many count in one epoch."""
_DENSE = 0.2
"""The share of its cells that a dense table fills."""
_PATIENTS_FOR_ONE_EPOCH = 100_000
"""With so many, and labels enough to fine-tune on, one epoch of pre-training does."""
_SCORES_A_ROW = 8
"""So many scores take about the memory of one row."""
_SOURCE_SCORE_WEIGHT = 4
"""A source's log-odds stand beside the vector at this scale, which gives them about as much variance."""


class ArborOnsetConfig(EncoderConfig):
    """An encoder of codes, values and elapsed time. A diagnosis shares weights with its relatives."""

    BY_SIZE: ClassVar[dict[int, dict[str, Any]]] = {
        220_000: {"epochs": 3, "batch_size": 256, "members": 1, "hidden": 128, "dropout": 0.15}
    }

    pretrain: bool = Field(
        False, description="Pre-train first. The task is itself to foresee the next codes."
    )
    epochs: PositiveInt = 6
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 5e-3
    weight_decay: NonNegativeFloat = 0.6
    code_dropout: Share = Field(0.1, description="The share of a question's variables left out in training.")
    members: Members = Field(2, description="The networks whose log-odds are averaged.")
    hidden: Width = Field(192, description="The length of each member's vector.")
    dropout: Share = 0.25

    def stages(self) -> list[tuple[Stage, int]]:
        return [*super().stages(), ("training", self.epochs)]


class ArborRiskConfig(BlendConfig, EncoderConfig):
    """A pre-trained encoder of the whole record with a small head, or fine-tuned; blended with trees."""

    BY_SIZE: ClassVar[dict[int, dict[str, Any]]] = {
        30_000: {"feature_share": 0.35},
        200_000: {"epochs": 2, "trees": 800, "tree_rate": 0.05, "feature_share": 0.15},
    }

    fine_tune: bool | None = Field(
        None,
        description=f"Train the encoder on the labels too. Unset, it is done from {_MANY_QUESTIONS:,} "
        f"questions about {_MANY_PATIENTS:,} patients on, or if epochs are given.",
    )
    epochs: PositiveInt = Field(3, description="Passes over the labelled patients in fine-tuning.")
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-3
    code_dropout: Share = Field(0.1, description="The share of a question's variables left out in training.")
    dropout: Share = 0.2

    def sized(self, questions: int, patients: int, given: Collection[str]) -> Self:
        config = super().sized(questions, patients, given)
        if self.fine_tune is not None:
            return config
        has_many = questions >= _MANY_QUESTIONS and patients >= _MANY_PATIENTS
        return config.model_copy(update={"fine_tune": has_many or "epochs" in given})

    def for_records(self, patients: int, given: Collection[str]) -> Self:
        config = super().for_records(patients, given)
        is_brief = self.fine_tune and patients >= _PATIENTS_FOR_ONE_EPOCH and "pretrain_epochs" not in given
        return config.model_copy(update={"pretrain_epochs": 1}) if is_brief else config

    def stages(self) -> list[tuple[Stage, int]]:
        return super().stages() + (NetworkConfig.stages(self) if self.fine_tune else [])


class ArborOnset(ArborEncoder):
    target_types: ClassVar[tuple[str, ...]] = ("onset",)
    config: ArborOnsetConfig | ArborRiskConfig

    def __init__(self, config: ArborOnsetConfig | ArborRiskConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        variables, sizes = schema.variables, (config.members, config.hidden)
        self.head = RiskHead(schema.labels, schema.periods, *sizes, 0.005, config.max_vectors)
        inputs, root = variables.group_index | variables.index, len(variables) - 1
        self.labels_as_inputs = np.array([inputs.get(node, root) for node in schema.labels.index])

    @torch.no_grad()
    def inherit(self, source: ArborEncoder) -> None:
        super().inherit(source)
        if isinstance(source, ArborOnset):
            nodes = shared_nodes(source.schema.labels, self.schema.labels)
            for name in ("labels", "by_person"):
                theirs, ours = getattr(source.head, name), getattr(self.head, name)
                their_rows, our_rows = shared_rows(theirs.owners, ours.owners, *nodes)
                ours.basic[our_rows] = theirs.basic[their_rows].to(ours.basic)

    def prepare(self, train: Examples, validation: Examples) -> None:
        super().prepare(train, validation)
        self.head.start(train, self.base_rates())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What age and sex add directly does not decay: some diseases never occur in one sex."""
        (decaying, free), by_person = super().parameter_groups(), self.head.by_person.basic
        decaying["params"] = [each for each in decaying["params"] if each is not by_person]
        return [decaying, free | {"params": [*free["params"], by_person]}]

    def costs(self, batch: Batch) -> Ints:
        return super().costs(batch) + self.schema.labels.size * self.config.members // _SCORES_A_ROW

    def _members(self, state: State) -> Tensor:
        """Members by questions by labels or periods."""
        config = self.config
        if self.training and config.code_dropout:
            state, _, _ = self.encoder.hide(state, config.code_dropout)
        hidden = dropout(self.encoder(state, config.dropout), config.dropout, self.training)
        as_inputs = self.encoder.table(self.labels_as_inputs) if self.schema.task.label_kind else None
        scores: Tensor = self.head(hidden, self.tensor(state.facts[:, :AGE_AND_SEX]), as_inputs)
        return scores

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """Each member learns on its own, so that their errors differ."""
        return self.schema.task.target_type.loss(self._members(self.encoder.reader(batch)), answers).mean(0)

    def forward(self, batch: Batch) -> Tensor:
        return self._members(self.encoder.reader(batch)).mean(0)


class ArborRisk(ArborOnset):
    target_types = ("risk",)
    loop_share = 0.5
    config: ArborRiskConfig

    def __init__(self, config: ArborRiskConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.table, self.blend = StateTable(self.encoder.variables, config.max_features), Blend(config)
        none = np.zeros(0, np.float32)
        self.fitted = FittedArrays(is_trained=np.array(bool(config.stages())), direction=none, inherited=none)
        """Whether the encoder has learnt anything. `direction` is the line through its vectors that best
        follows the final log-odds. A later run takes it over as `inherited`, to learn from head and trees."""

    def inherit(self, source: ArborEncoder) -> None:
        super().inherit(source)
        self.fitted.update(is_trained=np.array(True))
        if isinstance(source, ArborRisk):
            self.fitted.update(inherited=source.fitted["direction"])

    def represent(self, batch: Batch) -> Tensor | None:
        return super().represent(batch) if self.fitted["is_trained"] else None

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """A patient's many questions are much alike, so a weighted sample stands for the non-cases."""
        chances = _chances(batch, answers)
        kept = np.flatnonzero(torch.rand(len(batch)).numpy() < chances)
        losses = super().loss(batch.take(kept), answers.take(kept)) / self.tensor(chances[kept])
        return losses.new_zeros(len(batch)).index_copy(0, self.tensor(kept), losses)

    def finish(self, train: Examples, validation: Examples) -> None:
        config, reader = self.config, self.encoder.reader
        sample = reader(reader.sample(train.batch))
        cells = self.table.fit(sample, self._vectors(sample)) * self.schema.periods
        stretch = SummaryConfig.STRETCH
        if config.fine_tune:
            # Trees alone can take their table in pieces. That is slow for a sparse one, and the network has
            # already learnt from every patient.
            is_dense = cells >= _DENSE * len(self.table["columns"]) * self.schema.periods
            stretch = config.STRETCH if is_dense else 1
        fitted = SummaryTable.of(self._rows, train, int(config.max_cells / max(cells, 1)), stretch)
        checked, networks = SummaryTable.of(self._rows, validation, len(fitted)), None
        if config.fine_tune:
            an_epoch = spread_evenly(_chances(train.batch, train.answers), train.owners)
            self.note_sample("Each epoch of fine-tuning", train.batch.take(an_epoch), train, weighted=True)
            networks = np.concatenate([self._network(reader(part)) for _, part in self.parts(checked.batch)])
        fitting = "Growing the trees" if config.fine_tune else "Fitting the regression and the trees"
        self.note_sample(fitting, fitted.batch, train, weighted=True)
        held_out = self.blend.fit(fitted, checked, networks, self.deadline)
        self.cross_validated = held_out if len(fitted) == len(train.times) else None

        vectors, scores = self._encoded(sample).astype(float), self._scores(sample).mean(1)
        vectors -= vectors.mean(0)
        products = vectors.T @ vectors
        ridge = (0.1 * products.diagonal().mean() + 1e-9) * np.eye(len(products))
        self.fitted.update(direction=np.linalg.solve(products + ridge, scores @ vectors))

    def _rows(self, batch: Batch) -> Floats:
        state = self.encoder.reader(batch)
        rows: Floats = self.table(state, self._vectors(state))
        return rows

    @torch.no_grad()
    def _encoded(self, state: State) -> Floats:
        vectors: Floats = self.encoder(state).flatten(1).float().cpu().numpy()
        return vectors

    @torch.no_grad()
    def _network(self, state: State) -> Floats:
        scores: Floats = self._members(state).mean(0).float().cpu().numpy()
        return scores

    def _vectors(self, state: State) -> Floats:
        """Those for the table. A fine-tuned encoder has seen the labels, so its vectors would mislead."""
        if self.config.fine_tune or not self.fitted["is_trained"]:
            return np.zeros((len(state.facts), 0), np.float32)
        vectors, inherited = self._encoded(state), self.fitted["inherited"]
        return (
            np.column_stack([vectors, vectors @ inherited * _SOURCE_SCORE_WEIGHT])
            if len(inherited)
            else vectors
        )

    def _scores(self, state: State) -> Floats:
        network = self._network(state) if self.config.fine_tune else None
        scores: Floats = self.blend(self.table(state, self._vectors(state)), network, self.schema.periods)
        return scores

    def forward(self, batch: Batch) -> Tensor:
        """Until `finish`, the network answers alone."""
        if not self.blend.is_fitted:
            return super().forward(batch)
        return self.tensor(self._scores(self.encoder.reader(batch)))

    def size(self) -> int:
        return super().size() + self.blend.size()


def _chances(batch: Batch, answers: Ragged) -> Floats:
    """That each question counts in an epoch of fine-tuning."""
    questions = np.bincount(batch.places)[batch.places]
    return np.where(answers.lengths > 0, 1, (_QUESTIONS_A_PATIENT / questions).clip(1 / 12, 1))
