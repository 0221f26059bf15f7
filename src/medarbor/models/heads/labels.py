"""From encoded visits to the log-odds of each label, for a set of drugs or a ranking of next codes.

A label's log-odds are its base rate, plus the product of its vector with one made from the record, plus a
copy term for the label and for each group above it that the patient has had.
"""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.features.ragged import Codes, Floats, Ints, Ragged
from medarbor.features.visit_sequences import VisitSequences
from medarbor.models.encoders.visits import EncodedVisits, VisitEncoderConfig
from medarbor.models.ensemble import Linears, cross_entropy
from medarbor.models.heads.copy_terms import CopyTerms, History
from medarbor.models.ops import gather, like
from medarbor.tasks.schema import Schema

_SIZE_GIVEN = 0.75
_NEGATIVES = 256
"""Of the labels that no patient in a batch has, training scores a sample of this size."""
_MANY_SCORES = 2**19
_HAS_AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _wide_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`. For many scores, oneDNN gives the same numbers in half MKL's time on AMD's cores."""
    is_scoring = x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()
    if is_scoring and _HAS_AVX512 and len(x) * len(weight) >= _MANY_SCORES:
        scores: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return scores
    return F.linear(x, weight, bias)


class LabelHeadConfig(VisitEncoderConfig):
    copying: bool = Field(True, description="Add copy terms from the patient's past.")
    self_prediction: NonNegativeFloat = Field(
        1.0, description="For next codes: the weight of a side task, to name this visit's and the next's."
    )
    given_size: bool = Field(True, description="Train knowing how many codes the answer has.")
    largest_copied_group: PositiveInt | None = Field(
        128, description="A group of more labels than this gets no copy term."
    )


class LabelSample(NamedTuple):
    labels: Ints
    """In ascending order. They include all that the patients have had or go on to get."""
    weights: Floats
    """How many labels each stands for."""


class LabelHead(nn.Module):
    def __init__(self, config: LabelHeadConfig, schema: Schema, width: int) -> None:
        """`width` is that of the encoder's sums."""
        super().__init__()
        members, labels = config.members, schema.labels
        self.config, self.usual_size = config, labels.counts.sum() / schema.answer_count
        self.query = Linears(members, config.hidden, config.embedding)
        self.shortcut = Linears(members, width, config.embedding, bias=False)
        self.labels = config.table(labels, config.embedding, 0.01)
        self.bias = nn.Parameter(torch.zeros(labels.size, members, 1))
        self.copier: CopyTerms | None = None
        if config.copying:
            traits = config.table(labels, config.copy_hidden, 0.01, config.largest_copied_group)
            self.copier = CopyTerms(traits, schema.answer_count, members, config.hidden, config.copy_hidden)
        has_side_task = config.self_prediction and not schema.task.history_lag
        self.side = Linears(members, config.hidden, config.embedding) if has_side_task else None

    def _history(self, visits: VisitSequences, encoded: EncodedVisits, copier: CopyTerms) -> History:
        return History.of(visits, encoded.recent, copier.traits.lineages, use_positions=self.config.positions)

    def forward(self, visits: VisitSequences, encoded: EncodedVisits, rates: Tensor) -> Tensor:
        """The members' mean. Only the copy terms need each one's own log-odds, so one product serves."""
        query = self.query(encoded.state) + self.shortcut(encoded.sums)
        start, vectors = rates + self.bias.mean(1)[:, 0], self.labels.whole()[: len(rates)]
        scores = _wide_linear(query.flatten(1) / self.config.members, vectors, start)
        if self.copier is not None:
            past = self._history(visits, encoded, self.copier)
            own = self.copier.label_entries(past)
            had, asking = past.nodes[own], gather(query, past.questions[own])
            products = (self.labels.by_member(had, self.config.members) * asking).sum(2)
            logits = products + gather(rates, had)[:, None] + gather(self.bias, had)[..., 0]
            terms = self.copier(past, encoded, logits.T)
            self.copier.add_to(scores, past, terms.mean(0))
        return scores

    def sample_labels(self, visits: VisitSequences, answers: Ragged) -> LabelSample:
        """A few stand for all that nobody in the batch has, so that many labels cost a step little."""
        scored = np.zeros(len(self.bias), bool)
        scored[answers.values] = scored[visits.history.values] = True
        absent = np.flatnonzero(~scored)
        drawn = absent[torch.randperm(len(absent))[:_NEGATIVES].numpy()] if self.training else absent
        weights = np.where(scored, 1.0, len(absent) / max(len(drawn), 1))
        scored[drawn] = True
        return LabelSample(np.flatnonzero(scored), weights[scored])

    def loss(
        self,
        visits: VisitSequences,
        encoded: EncodedVisits,
        rates: Tensor,
        answers: Ragged,
        sample: LabelSample,
    ) -> Tensor:
        """One for each question. Each member learns on its own."""
        labels = sample.labels
        vectors = self.labels.by_member(labels, self.config.members).transpose(0, 1)

        def loss(logits: Tensor, truth: Ragged) -> Tensor:
            # How many codes a visit gets is mostly noise, and says nothing about which.
            shifts = np.log(truth.lengths.clip(1) / self.usual_size) * _SIZE_GIVEN * self.config.given_size
            renumbered = Ragged(np.searchsorted(labels, truth.values), truth.offsets)
            return cross_entropy(logits, like(shifts, rates), like(sample.weights, rates), renumbered)

        query = self.query(encoded.state) + self.shortcut(encoded.sums)
        start = gather(rates, labels)[:, None] + gather(self.bias, labels).transpose(0, 1)
        logits = (vectors @ query.permute(1, 2, 0)).add_(start)  # members by labels by questions
        if self.copier is not None:
            past = self._history(visits, encoded, self.copier)
            own = self.copier.label_entries(past)
            cells = np.searchsorted(labels, past.nodes[own]) * len(answers) + past.questions[own]
            terms = self.copier(past, encoded, logits.flatten(1).index_select(1, like(cells, logits)))
            logits = self.copier.by_label(past, terms, labels, len(answers)).add_(logits)
        if self.side is None or not self.training:
            return loss(logits, answers)
        last = visits.history.take(visits.asked)
        rows, values = np.append(answers.rows, last.rows), np.append(answers.values, last.values)
        either = Codes.collect(rows, values, np.zeros_like(values), len(last))
        side = (vectors @ self.side(encoded.state).permute(1, 2, 0)).add_(gather(rates, labels)[:, None])
        return loss(logits, answers) + self.config.self_prediction * loss(side, either)
