"""SafeDrug (Yang, Xiao, Ma, Glass and Sun, IJCAI 2021), with its two encoders of drugs' structures."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.molecules import Molecule, by_drug
from medarbor.features.ragged import Ints, Ragged, offsets_of
from medarbor.models.base import DrugNetworkConfig, Share, Width
from medarbor.models.encoders.code_tables import PlainTable
from medarbor.models.ops import GRU, bag, dropout, gather, like
from medarbor.models.papers.code_network import CodeNetwork
from medarbor.models.papers.drug_losses import entropy_loss, interaction_loss, interaction_rate, margin_loss
from medarbor.tasks.schema import Schema

_THRESHOLD = 0.35
_MOST_PRESSURE = 5.0
_RADIUS = 2
"""Atoms share a vector if their surroundings agree to this many bonds."""


def structures(schema: Schema) -> list[list[Molecule]]:
    """Each label's molecules. One with none gets an atom and a substructure that no other label has."""
    drugs = schema.labels.nodes[: schema.labels.size]
    return [
        known or [Molecule((drug,), (), (drug,))]
        for drug, known in zip(drugs, by_drug(drugs, schema.molecules), strict=True)
    ]


def _numbered(things: Iterable[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(thing, len(numbers)) for thing in things], np.int64)


def _means(table: Tensor, rows: Ragged) -> Tensor:
    return bag(table, rows) / like(rows.lengths, table)[:, None]


class MessagePassing(nn.Module):
    """A vector for each drug: the mean over its molecules of the mean over their atoms."""

    def __init__(self, drugs: Sequence[Sequence[Molecule]], dim: int, layers: int) -> None:
        super().__init__()
        listed = list(chain.from_iterable(drugs))
        molecules = list(dict.fromkeys(listed))
        self.molecules = Ragged(_numbered(listed), offsets_of(np.array([len(drug) for drug in drugs])))
        starts = offsets_of(np.array([len(molecule.atoms) for molecule in molecules]))
        self.atoms = Ragged(np.arange(starts[-1]), starts)
        bonded: list[list[tuple[int, int]]] = [[] for _ in range(starts[-1])]
        for start, molecule in zip(starts.tolist(), molecules, strict=False):
            for a, b, bond in molecule.bonds:
                bonded[start + a].append((start + b, bond))
                bonded[start + b].append((start + a, bond))
        self.neighbours = Ragged.from_lists([i, *(j for j, _ in bonds)] for i, bonds in enumerate(bonded))
        self.fingerprints = _numbered(atom for molecule in molecules for atom in molecule.atoms)
        for _ in range(_RADIUS):
            known = self.fingerprints.tolist()
            self.fingerprints = _numbered(
                (known[i], *sorted((known[j], bond) for j, bond in bonds)) for i, bonds in enumerate(bonded)
            )
        self.vectors = nn.Parameter(torch.randn(int(self.fingerprints.max()) + 1, dim) * 0.3)
        self.layers = nn.ModuleList(nn.Linear(dim, dim) for _ in range(layers))

    def forward(self) -> Tensor:
        atoms = gather(self.vectors, self.fingerprints)
        for layer in self.layers:
            atoms = bag(layer(atoms).relu().to(atoms.dtype), self.neighbours)
        drugs = _means(_means(atoms, self.atoms), self.molecules)
        # All molecules are much alike, and what they share would saturate every match at once.
        return drugs - drugs.mean(0)


class Bipartite(nn.Module):
    """How much a patient needs each substructure, and from that, each drug that contains some."""

    def __init__(self, drugs: Sequence[Sequence[Molecule]], dim: int) -> None:
        super().__init__()
        held = [sorted({part for molecule in drug for part in molecule.substructures}) for drug in drugs]
        self.parts = Ragged(_numbered(chain.from_iterable(held)), offsets_of(np.array([*map(len, held)])))
        self.needs = nn.Linear(dim, int(self.parts.values.max()) + 1)
        self.weights = nn.Parameter(torch.full((len(self.parts.values),), 2.0))

    def forward(self, patients: Tensor) -> Tensor:
        """It starts near 1 for every drug, however many substructures it has."""
        weights = self.weights / like(self.parts.lengths[self.parts.rows], self.weights)
        return bag(self.needs(patients).sigmoid().T.to(weights.dtype), self.parts, weights).T


class SafeDrugConfig(DrugNetworkConfig):
    """SafeDrug: GRUs matched with the drugs' molecules, and trained towards a wanted interaction rate."""

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "learning_rate": 5e-4,
        "epochs": 50,
        "batch_size": 1,
        "first_visits": True,
        "embedding": 64,
        "hidden": 64,
        "dropout": 0.5,
        "margin_weight": 0.05,
        "threshold": 0.5,
        "average_over": "patient",
        "interaction_band": 0.05,
        "interaction_weight": 0.065,
        "adaptation": 0,
    }

    epochs: PositiveInt = 12
    learning_rate: PositiveFloat = 1e-2
    weight_decay: NonNegativeFloat = 0.3
    code_dropout: Share = 0.25
    average_over: Literal["patient", "visit"] = "visit"
    embedding: Width = Field(128, description="The size of the code, patient and molecule vectors.")
    hidden: Width = Field(128, description="The size of each GRU.")
    dropout: Share = Field(0.4, description="Dropout on the visit vectors.")
    layers: Annotated[int, Field(ge=0, le=8)] = Field(2, description="Rounds of messages between atoms.")
    margin_weight: Share = Field(0.01, description="The margin loss's share of the prediction loss.")
    interaction_target: Share = Field(0.06, description="The interaction rate that a set may have.")
    interaction_band: PositiveFloat = Field(
        0.2, description="This far above the target, a visit takes the interaction loss alone."
    )
    interaction_weight: NonNegativeFloat = Field(1.2, description="The weight of the interaction loss.")
    adaptation: NonNegativeFloat = Field(
        4.0,
        description="How fast that weight moves until the target is met, as a multiple of the learning rate.",
    )

    def reads_molecules(self) -> bool:
        return True


class SafeDrug(CodeNetwork):
    target_types = ("set",)
    config: SafeDrugConfig

    def __init__(self, config: SafeDrugConfig, schema: Schema) -> None:
        if schema.interactions and config.interaction_weight and not config.threshold:
            # Training leaves interacting drugs just below the threshold, where a lower one would find them.
            config = config.model_copy(update={"threshold": _THRESHOLD})
        super().__init__(config, schema, lambda known: PlainTable(known, config.embedding, 0.05))
        dim, hidden, drugs = config.embedding, config.hidden, structures(schema)
        self.encoders = nn.ModuleDict({kind: GRU(dim, hidden) for kind in self._tables})
        self.queries = nn.ModuleDict({kind: nn.Linear(hidden, dim, bias=False) for kind in self._tables})
        self.query_bias = nn.Parameter(torch.zeros(dim))
        self.molecules = MessagePassing(drugs, dim, config.layers)
        self.mixing = nn.Linear(len(drugs), len(drugs))
        self.norm = nn.LayerNorm(len(drugs))
        self.substructures = Bipartite(drugs, dim)
        self.pressure = nn.Parameter(torch.zeros(1))  # the log of a factor on the interaction weight

    @torch.no_grad()
    def prepare(self, train: Examples, validation: Examples) -> None:
        """Start at the base rates, with a normalisation that changes little."""
        rates = self.base_rates()
        self.mixing.bias.copy_(rates - self.mixing.weight.sum(1) / 2)
        self.norm.weight.fill_(max(float(rates.std(correction=0)), 1))
        self.norm.bias.fill_(rates.mean())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Every atom passes through the same layers, so these learn more slowly."""
        scales = dict.fromkeys(self.molecules.layers.parameters(), 0.1 if self.config.recipe == "fast" else 1)
        scales[self.pressure] = self.config.adaptation
        return [
            group | {"params": [p for p in group["params"] if scales.get(p, 1) == scale], "scale": scale}
            for group in super().parameter_groups()
            for scale in dict.fromkeys(scales.get(p, 1) for p in group["params"])
        ]

    def represent(self, batch: Batch) -> Tensor:
        patients = self.query_bias.expand(batch.visits.steps, -1)
        for kind, table in self._tables.items():
            visits = dropout(table.sums(batch.visits.codes[kind]), self.config.dropout, self.training)
            patients = patients + self.queries[kind](self.encoders[kind](visits, batch.visits.offsets))
        return gather(patients, batch.visits.asked)

    def forward(self, batch: Batch) -> Tensor:
        patients = self.represent(batch)
        match = (patients @ self.molecules().T).sigmoid()
        logits: Tensor = self.norm(match + self.mixing(match)) * self.substructures(patients)
        return logits

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """The prediction loss gives way to the interaction loss in proportion to a set's excess."""
        config, logits, truth = self.config, self(batch).to(self.anchor.dtype), self.multi_hot(answers)
        p = logits.sigmoid()
        prediction = entropy_loss(logits, truth).lerp(margin_loss(p, truth), config.margin_weight)
        if not (
            self.schema.interactions and config.interaction_weight and config.threshold and self.training
        ):
            return prediction
        pairs = self.tensor(self.schema.interacts)
        chosen = (p >= config.threshold).to(p.dtype)
        excess, size = interaction_rate(chosen, pairs) - config.interaction_target, chosen.sum(1)
        weight = config.interaction_weight * self.pressure.detach().clamp(max=_MOST_PRESSURE).exp()
        loss = prediction.lerp(
            weight * interaction_loss(p, pairs), (excess / config.interaction_band).clamp(0, 1)
        )
        # This is zero, but its gradient raises the pressure while the sets together exceed the target.
        push: Tensor = (self.pressure.detach() - self.pressure) * excess * size * (size - 1)
        return loss + push
