"""`arbor`'s encoder of the whole record: from the state at an index time to a vector. It knows no task."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.features.ragged import Flags, Ints
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.encoders.state import FACTS, STATISTICS, TIME_FACT, State, StateReader
from medarbor.models.encoders.timeline import add_mentions, ancestor_sums, mention_gates
from medarbor.models.ensemble import Linears
from medarbor.models.ops import dropout, like


class RecordEncoder(nn.Module):
    """One layer adds up the codes' vectors, the measurements' statistics, age and sex. Two more mix them."""

    def __init__(
        self, variables: Vocabulary, members: int, hidden: int, vectors: int, measurements: int
    ) -> None:
        super().__init__()
        self.variables, self.members, width = variables, members, members * hidden
        self.reader = StateReader(variables, measurements)
        self.table = ancestor_sums(variables, width, 0.03, vectors)
        self.gates = mention_gates(width)
        self.measurements = nn.Parameter(torch.randn(self.reader.capacity, len(STATISTICS), width) * 0.02)
        self.facts = nn.Linear(FACTS, width)
        self.expand, self.reduce = Linears(members, hidden, hidden), Linears(members, hidden, hidden)
        with torch.no_grad():
            self.reduce.weight.mul_(0.1)
            self.facts.weight.mul_(0.3)
            self.facts.weight[:, TIME_FACT:] = 0  # pre-training has no index event, and leaves these at 0

    def hide(self, state: State, share: float) -> tuple[State, Flags, Flags]:
        """The state without a random share of its variables, and which codes and measurements those are."""
        codes = (torch.rand(len(state.codes.values)) < share).numpy()
        slots = (torch.rand(state.measurements.shape[:2]) < share * 0.75).numpy()
        measurements = np.where(slots[..., None], self.reader.fitted["usual"], state.measurements)
        return replace(state.with_codes(~codes, 1 / (1 - share)), measurements=measurements), codes, slots

    def forward(self, state: State, drop: float = 0) -> Tensor:
        """Questions by members by `hidden`. In training, a share `drop` of the first layer is left out."""
        total: Tensor = self.facts(like(state.facts, self.measurements))
        if slots := self.reader.slots:
            unusual = state.measurements.transpose(1, 2, 0) - self.reader.fitted["usual"][..., None]
            total = total.addmm(like(unusual, total).flatten(0, 1).T, self.measurements[:slots].flatten(0, 1))
        total = add_mentions(total, self.table, self.gates, state.codes, state.code_weights)
        hidden = dropout(F.gelu(total.unflatten(1, (self.members, -1))), drop, self.training)
        mixed: Tensor = hidden + self.reduce(F.gelu(self.expand(hidden)))
        return mixed

    @torch.no_grad()
    def inherit(self, source: "RecordEncoder") -> None:
        """Take over an encoder of the same shape. What it never saw starts with no effect of its own."""
        theirs, ours = shared_nodes(source.variables, self.variables)
        self.reader.inherit(source.reader, theirs, ours)
        for name in ("gates", "facts", "expand", "reduce"):
            getattr(self, name).load_state_dict(getattr(source, name).state_dict())
        self.measurements.zero_()[: source.reader.slots] = source.measurements[: source.reader.slots]
        their_rows, our_rows = shared_rows(source.table.owners, self.table.owners, theirs, ours)
        self.table.basic.zero_()[our_rows] = source.table.basic[their_rows].to(self.table.basic)


def shared_nodes(theirs: Vocabulary, ours: Vocabulary) -> tuple[Ints, Ints]:
    """The codes and groups that two vocabularies share, by their numbers in each."""
    pairs = [(len(theirs) - 1, len(ours) - 1)]
    for there, here in ((theirs.index, ours.index), (theirs.group_index, ours.group_index)):
        pairs += [(number, here[node]) for node, number in there.items() if node in here]
    first, second = np.array(pairs).T
    return first, second


def shared_rows(their_owners: Ints, our_owners: Ints, theirs: Ints, ours: Ints) -> tuple[Ints, Ints]:
    """The rows of two tables that belong to the same shared node. Each table lists its nodes in order."""
    both = np.isin(theirs, their_owners) & np.isin(ours, our_owners)
    return np.searchsorted(their_owners, theirs[both]), np.searchsorted(our_owners, ours[both])
