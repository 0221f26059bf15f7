"""What the encoder learns from records with no label.

At a few random moments of each record, a third of the codes and a quarter of the measurements are hidden.
From the rest, the encoder must tell

- which codes were hidden, with their ancestors, as in G-BERT's self-prediction, and the hidden values;
- for each of some periods ahead, which measurements will be taken, and their mean values;
- in which of those periods each code will next come, as a hazard for each, in the manner of MOTOR.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.features.batch import Batch
from medarbor.features.ragged import Flags, Floats, Ints, Ragged
from medarbor.features.record import DAY
from medarbor.models.encoders.code_tables import counts_under
from medarbor.models.encoders.record import RecordEncoder, shared_nodes, shared_rows
from medarbor.models.encoders.series import Rows, rows_between
from medarbor.models.encoders.state import STATISTICS, State
from medarbor.models.ensemble import Linears
from medarbor.models.ops import like

_HIDDEN_SHARE = 1 / 3
_ROWS_A_MOMENT, _MOST_MOMENTS = 32, 8
_TARGET_CODES, _RANK = 1000, 64
_VALUE_PERIODS, _CODE_PERIODS = 3, 2
_MEASURED, _MEAN = STATISTICS.index("measured"), STATISTICS.index("mean, long")


class PretrainingHead(nn.Module):
    def __init__(self, encoder: RecordEncoder, hidden: int) -> None:
        super().__init__()
        variables, members = encoder.variables, encoder.members
        lineages, counts = variables.lineages, counts_under(variables)
        self.targets = np.sort(np.argsort(-counts[:-1], kind="stable")[:_TARGET_CODES])
        """The commonest codes and groups."""
        self.counts = counts[self.targets]
        among = lineages.where(np.isin(lineages.values, self.targets))
        self.lineages = Ragged(np.searchsorted(self.targets, among.values), among.offsets)

        self.queries = Linears(members, hidden, (1 + _CODE_PERIODS) * _RANK)
        self.codes = nn.Parameter(torch.randn(len(self.targets), _RANK) * 0.07)
        self.code_rates = nn.Parameter(torch.zeros(len(self.targets)))
        outputs = encoder.reader.capacity, 1 + 2 * _VALUE_PERIODS
        self.values = nn.Parameter(torch.randn(*outputs, members, hidden) * 0.004)
        self.value_levels = nn.Parameter(torch.zeros(outputs))

    @torch.no_grad()
    def start(self, encoder: RecordEncoder, patients: int) -> None:
        """Each code starts at about the share of patients in whom it is hidden. Measurements are no codes."""
        is_code = encoder.reader.fitted["slots"][self.targets] < 0
        shares = (self.counts * is_code + 0.1) / patients * _HIDDEN_SHARE
        unset = self.code_rates == 0
        self.code_rates[unset] = like(np.log(shares).clip(max=0), self.codes)[unset]

    @torch.no_grad()
    def inherit(self, source: "PretrainingHead", theirs: RecordEncoder, ours: RecordEncoder) -> None:
        nodes, slots = shared_nodes(theirs.variables, ours.variables), theirs.reader.slots
        their_rows, our_rows = shared_rows(source.targets, self.targets, *nodes)
        self.queries.load_state_dict(source.queries.state_dict())
        for name in ("codes", "code_rates"):
            getattr(self, name)[our_rows] = getattr(source, name)[their_rows].to(self.codes)
        self.values[:slots], self.value_levels[:slots] = source.values[:slots], source.value_levels[:slots]

    def loss(self, encoder: RecordEncoder, records: Batch) -> Tensor:
        """The summed loss, for a batch with one question at the end of each record."""
        batch, weights = _random_moments(records)
        state = encoder.reader(batch)
        shown, hidden_codes, hidden_slots = encoder.hide(state, _HIDDEN_SHARE)
        vectors = encoder(shown)
        losses = self._code_losses(encoder, batch, vectors, state.codes.where(hidden_codes))
        if encoder.reader.slots:
            losses = losses + self._value_losses(encoder, batch, vectors, state, hidden_slots)
        return losses.mean(1) @ like(weights, losses)

    def _code_losses(self, encoder: RecordEncoder, batch: Batch, vectors: Tensor, hidden: Ragged) -> Tensor:
        """Questions by members."""
        queries = self.queries(vectors).split(_RANK, 2)
        scores = F.linear(queries[0], self.codes, self.code_rates)
        losses = _cross_entropy(scores, self._with_ancestors(hidden.rows, hidden.values, len(batch)))
        short, long = encoder.reader.fitted["code_scales"]
        rows, periods, followed = _ahead(batch, np.array([short, 2 * long]))
        is_code = ~encoder.reader.is_measured(rows)
        at_risk = np.ones((len(batch), len(self.targets)), bool)
        for period, query in enumerate(queries[1:]):
            new = rows.where(is_code & (periods == period))
            came = self._with_ancestors(new.questions, new.variables, len(batch))
            asked = np.flatnonzero(followed[:, period])
            scores = F.linear(query[asked], self.codes, self.code_rates)
            own = _cross_entropy(scores, came[asked], at_risk[asked])
            losses, at_risk = losses.index_add(0, like(asked, losses), own), at_risk & ~came
        return losses

    def _with_ancestors(self, questions: Ints, variables: Ints, count: int) -> Flags:
        """Questions by targets: whether one of a question's variables is at or under each."""
        lineages, table = self.lineages.take(variables), np.zeros((count, len(self.targets)), bool)
        table[questions.repeat(lineages.lengths), lineages.values] = True
        return table

    def _value_losses(
        self, encoder: RecordEncoder, batch: Batch, vectors: Tensor, state: State, hidden: Flags
    ) -> Tensor:
        """Questions by members."""
        reader, shape = encoder.reader, (len(batch), encoder.reader.slots, _VALUE_PERIODS)
        short, long = reader.fitted["value_scales"]
        rows, periods, followed = _ahead(batch, np.array([short, long, 2 * long]))
        is_measured = reader.is_measured(rows)
        rows, periods = rows.where(is_measured), periods[is_measured]
        cells = np.ravel_multi_index((rows.questions, reader.fitted["slots"][rows.variables], periods), shape)
        values = reader.ranges.standardise(rows.variables, rows.values)
        counts, sums = (np.bincount(cells, each, np.prod(shape)).reshape(shape) for each in (None, values))
        means = np.dstack([sums / counts.clip(1), state.measurements[..., _MEAN]])
        are_known = np.dstack([counts > 0, hidden * state.measurements[..., _MEASURED]])

        outputs = torch.einsum("qmh,somh->qmso", vectors, self.values[: reader.slots])
        taken, forecasts = (outputs + self.value_levels[: reader.slots]).tensor_split([_VALUE_PERIODS], 3)
        errors = (forecasts - like(means[:, None], outputs)).square() * like(are_known[:, None], outputs)
        return errors.sum((2, 3)) + _cross_entropy(taken, counts > 0, followed[:, None]).sum(2)


def _cross_entropy(scores: Tensor, truth: Flags, asked: Flags | None = None) -> Tensor:
    """Summed over the last axis. `scores` have the members as their second axis, and the others do not."""
    targets = like(truth[:, None], scores).to(scores).expand_as(scores)
    weights = None if asked is None else like(asked[:, None], scores).to(scores)
    return F.binary_cross_entropy_with_logits(scores, targets, weights, reduction="none").sum(-1)


def _random_moments(records: Batch) -> tuple[Batch, Floats]:
    """Questions at the times of random rows, late ones more often, and weights that add to 1 a patient."""
    record, counts = records.record, (records.seen // _ROWS_A_MOMENT).clip(1, _MOST_MOMENTS)
    owners = np.arange(len(records)).repeat(counts)
    batch = records.take(owners)
    rows = (torch.rand(len(batch)).sqrt().numpy() * batch.seen).astype(np.int64).clip(max=batch.seen - 1)
    times = record["known"][record.offsets[batch.patients] + rows]
    times = times[np.lexsort((times, owners))]
    age = batch.age - (batch.times - times) / DAY / 365.25
    seen = record.known_by(batch.patients, times)
    return replace(batch, times=times, seen=seen, age=age), 1 / counts[owners]


def _ahead(batch: Batch, days: Floats) -> tuple[Rows, Ints, Flags]:
    """For periods that end so many days after each question: their rows, the period of each, and questions
    by periods whether the record goes on for about that long. A row counts from when it became known."""
    record, ends = batch.record, batch.times[:, None] + (days * DAY).astype(np.int64)
    edges = [batch.seen, *(record.known_by(batch.patients, each) for each in ends.T)]
    parts = [Rows.of(batch, rows_between(batch, *period)) for period in pairwise(edges)]
    periods = np.arange(len(days)).repeat([len(part.questions) for part in parts])
    days_left = (record["known"][record.offsets[batch.patients + 1] - 1] - batch.times) / DAY
    return Rows(*map(np.concatenate, zip(*parts, strict=True))), periods, days_left[:, None] >= 0.9 * days
