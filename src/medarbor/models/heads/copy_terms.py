"""How much likelier a label is for the patient's having had it, or something in one of its groups."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from medarbor.features.ragged import UNRANKED, Floats, Ints, Ragged, offsets_of
from medarbor.features.visit_sequences import VisitSequences
from medarbor.models.encoders.code_tables import AncestorSums
from medarbor.models.encoders.visits import ATTENTION_HEADS, CONTEXT, TIMING, EncodedVisits, RecentVisits
from medarbor.models.ensemble import Linears, bags, readout
from medarbor.models.ops import compact, gather, like, multi_hot, sorted_order, stacked_bags

FACTS = (
    "in_last_visit",
    "share_of_visits",
    "share_of_late_visits",
    "log_count",
    "log_visits_ago",
    "log_days_ago",
    "was_principal",
    "log_position",
    "relative_position",
)
_INPUTS = (*FACTS, *CONTEXT, "rarity", "is_label")
_BROAD = 256
"""In scoring, a group of more labels than this hands its term down by a matrix product."""


@dataclass(frozen=True)
class History:
    """An entry is a question with a node, label or group, that one of its recent visits holds."""

    questions: Ints
    nodes: Ints
    occurrences: Ragged
    """For each entry, the places among the recent steps that hold its node."""
    facts: Floats
    """`FACTS` by entries."""

    @staticmethod
    def of(
        visits: VisitSequences, recent: RecentVisits, lineages: Ragged, *, use_positions: bool
    ) -> "History":
        steps, owners = recent.steps.values, recent.steps.rows
        back, lengths = visits.asked[owners] - steps, visits.history.lengths[steps]
        held = visits.history.recode(lineages).take(steps)
        places = held.rows
        keys, order = sorted_order(owners[places] * len(lineages) + held.values)
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        counts = np.diff(starts, append=len(order))
        occurrences, latest = Ragged(places[order], offsets_of(counts)), order[starts]
        last, position = places[latest], held.positions[latest].astype(np.float32)
        questions, ranked = owners[last], (position != UNRANKED) & use_positions
        fading = 0.6**back * (lengths > 0)
        faded_count = np.bincount(occurrences.rows, fading[occurrences.values], len(questions))
        facts = [
            (back == 0)[last],
            counts / np.bincount(owners, lengths > 0)[questions],
            faded_count / np.bincount(owners, fading)[questions],
            np.log(counts.astype(np.float32)),
            recent.timing[:, TIMING.index("log_visits_ago")][last],
            recent.timing[:, TIMING.index("log_days_ago")][last],
            ranked & (position == 1),
            ranked * np.log(position) / 2,
            ranked * position / np.maximum(lengths[last], position),
        ]
        return History(questions, held.values[latest], occurrences, np.stack(facts, dtype=np.float32))


class CopyTerms(nn.Module):
    """A small network that gives each entry of a `History` a term, which every label under its node gets."""

    def __init__(self, traits: AncestorSums, answers: int, members: int, hidden: int, width: int) -> None:
        """`traits` has a vector for each of the labels' nodes, and `answers` is what their counts are of."""
        super().__init__()
        self.traits, self.members = traits, members
        self.from_state = Linears(members, hidden, width, bias=False)
        self.first = Linears(members, len(_INPUTS) + 2 * ATTENTION_HEADS + 1, width)
        self.last = Linears(members, width, 1)
        labels = traits.vocabulary
        lineages = traits.lineages.take(np.arange(labels.size))
        self.labels_under = Ragged.from_pairs(lineages.values, lineages.rows, len(labels))
        counts = np.bincount(lineages.values, labels.counts[lineages.rows], len(labels))
        self.rarity = np.log(counts.clip(1) / answers) / 4

    def label_entries(self, past: History) -> Ints:
        """The entries whose node is a label, and no group."""
        return np.flatnonzero(past.nodes < self.traits.vocabulary.size)

    def forward(self, past: History, encoded: EncodedVisits, logits: Tensor) -> Tensor:
        """Members by entries. `logits` are members by `label_entries`, without the terms."""
        is_label = past.nodes < self.traits.vocabulary.size
        context = encoded.recent.context.T.astype(np.float32).take(past.questions, 1)
        stacked = np.vstack([past.facts, context, self.rarity[past.nodes], is_label], dtype=np.float32)
        inputs, expected = like(stacked, self.first.weight), logits.new_zeros(len(logits), len(past.nodes))
        expected.index_copy_(1, like(np.flatnonzero(is_label), logits), logits / 4)
        seen = bags(encoded.relevance, past.occurrences).log1p()
        # An entry starts as the sum of two rows: its node's and its question's.
        nodes, numbered = compact(Ragged(past.nodes, np.array([0, len(past.nodes)])))
        of_questions = self.from_state(encoded.state).transpose(0, 1) * 0.3 + self.first.bias
        starts = torch.cat([self.traits.by_member(nodes, self.members).transpose(0, 1), of_questions], 1)
        pairs = np.column_stack([numbered.values, past.questions + len(nodes)]).ravel()
        hidden = stacked_bags(starts, Ragged(pairs, np.arange(0, len(pairs) + 1, 2)))
        for_all, for_each = self.first.weight.split([len(_INPUTS), 2 * ATTENTION_HEADS + 1], 1)
        hidden.baddbmm_(inputs.T.expand(len(hidden), -1, -1), for_all)
        hidden.baddbmm_(torch.cat([seen.permute(1, 2, 0), expected[:, None]], 1).mT, for_each)
        # Untrained, the model is a blend of the two baselines: the network learns what to add to that.
        named: dict[str, Tensor] = dict(zip(_INPUTS, inputs, strict=True))
        repeated = named["in_last_visit"] + 1.5 * named["share_of_visits"]
        return readout(hidden, self.last) + repeated * named["is_label"]

    def by_label(self, past: History, terms: Tensor, labels: Ints, questions: int) -> Tensor:
        """Members by `labels` by questions: each label's own term plus those of its groups."""
        nodes, lineages = compact(self.traits.lineages.take(labels))
        places = np.zeros(len(self.rarity), np.int64)
        places[nodes] = np.arange(len(nodes))
        table = terms.new_zeros(len(terms), len(nodes) * questions)
        table.index_copy_(1, like(places[past.nodes] * questions + past.questions, terms), terms)
        return stacked_bags(table.unflatten(1, (len(nodes), questions)), lineages)

    def add_to(self, scores: Tensor, past: History, terms: Tensor) -> None:
        """Add a term for each entry to `scores`, which are questions by all labels."""
        is_broad = self.labels_under.lengths[past.nodes] > _BROAD
        broad, narrow = np.flatnonzero(is_broad), np.flatnonzero(~is_broad)
        if len(broad):
            groups, columns = np.unique(past.nodes[broad], return_inverse=True)
            table = terms.new_zeros(len(scores), len(groups))
            table[like(past.questions[broad], terms), like(columns, terms)] = gather(terms, broad)
            scores.addmm_(table, multi_hot(self.labels_under.take(groups), scores.shape[1], scores))
        under = self.labels_under.take(past.nodes[narrow])
        cells = (past.questions[narrow] * scores.shape[1]).repeat(under.lengths) + under.values
        scores.view(-1).index_add_(0, like(cells, scores), gather(terms, narrow.repeat(under.lengths)))
