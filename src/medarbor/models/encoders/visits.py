"""From visits of codes to a vector for each ensemble member: this visit, and earlier ones by relevance."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.ragged import UNRANKED, Codes, Floats, Ragged
from medarbor.features.visit_sequences import VisitSequences
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import Config, Share, Width
from medarbor.models.encoders.code_tables import AncestorSums, thin_lineages
from medarbor.models.encoders.timeline import RestOfRecord
from medarbor.models.ensemble import Linears, bags
from medarbor.models.ops import compact, dropout, gather, like, near_products, segment_softmax

TIMING = ("is_last_visit", "log_visits_ago", "log_days_ago", "log_codes")
CONTEXT = ("is_first_visit", "log_visits", "log_gap", "log_codes_last_visit")
ATTENTION_HEADS = 2
"""Ways of weighing past visits. The first also pools them for the record's vector."""
_FULL_VISIT = 40


class VisitEncoderConfig(Config):
    members: Annotated[int, Field(ge=1, le=64)] = Field(8, description="How many networks are averaged.")
    embedding: Width = 64
    hidden: Width = 128
    copy_hidden: Width = 16
    input_dropout: Share = Field(0.35, description="The share of codes that each network leaves out.")
    dropout: Share = 0.3
    window: PositiveInt = Field(32, description="How many of the latest visits are looked at.")
    ancestors: bool = Field(True, description="Add the ancestors' vectors and copy terms to a code's own.")
    positions: bool = Field(True, description="Use each diagnosis's place in the visit's list.")
    gaps: bool = Field(True, description="Use the days between visits.")
    group_growth: Annotated[float, Field(ge=1)] = Field(
        3.0, description="Use a group only if it has this many times the codes of any that is used below it."
    )

    def falls_back(self) -> bool:
        return self.ancestors

    def table(
        self, vocabulary: Vocabulary, dim: int, scale: float, largest: int | None = None
    ) -> AncestorSums:
        lineages = Ragged(np.arange(len(vocabulary)), np.arange(len(vocabulary) + 1))
        if self.ancestors:
            lineages = thin_lineages(vocabulary, self.group_growth, largest)
        return AncestorSums(vocabulary, lineages, self.members * dim, scale)


@dataclass(frozen=True)
class RecentVisits:
    steps: Ragged
    """For each question, its latest steps, from its own backwards."""
    timing: Floats
    """The values of `steps` by `TIMING`."""
    context: Floats
    """Questions by `CONTEXT`."""

    @staticmethod
    def of(visits: VisitSequences, window: int, *, lag: int, use_gaps: bool) -> "RecentVisits":
        recent, asked = visits.recent(window), visits.asked
        rows, steps, gaps = recent.rows, recent.values, visits.gaps.astype(np.float64) * use_gaps
        back, clock, lengths = asked[rows] - steps, np.cumsum(gaps), visits.history.lengths[steps]
        # Days from the visit of a recent step's history to the asked step's visit.
        days = clock[asked[rows]] - clock[steps] + lag * gaps[steps]
        sizes, filled = np.log1p(lengths) / 3, np.bincount(rows, lengths > 0, len(asked))
        timing = [back == 0, np.log1p(back), np.log1p(days) / 4, sizes]
        is_first = visits.step_numbers[asked] == 0
        context = [is_first, np.log1p(filled), np.log1p(gaps[asked]) / 4, sizes[recent.offsets[:-1]]]
        return RecentVisits(recent, np.stack(timing, 1), np.stack(context, 1))


class EncodedVisits(NamedTuple):
    sums: Tensor
    """Questions by members by `VisitEncoder.width`: this visit's code vectors, and the recent visits'."""
    state: Tensor
    """Questions by members by `hidden`."""
    recent: RecentVisits
    relevance: Tensor
    """Each recent visit's weights, for each member: normalised, and alone."""


class VisitEncoder(nn.Module):
    """`lag` is 1 where a step's history is that of the visit before its own."""

    def __init__(
        self, config: VisitEncoderConfig, inputs: dict[Kind, Vocabulary], variables: Vocabulary, lag: int
    ) -> None:
        super().__init__()
        self.config, self.lag, self.drops_codes = config, lag, True
        self.by_kind = {
            kind: config.table(known, config.embedding, 0.05) for kind, known in inputs.items() if known.size
        }
        kinds, members, small = len(self.by_kind), config.members, config.copy_hidden
        self.tables = nn.ModuleDict({str(kind): table for kind, table in self.by_kind.items()})
        self.relevance = nn.Sequential(
            Linears(members, len(TIMING) + kinds, small), nn.ReLU(), Linears(members, small, ATTENTION_HEADS)
        )
        self.width = (2 * kinds + ("diagnosis" in self.by_kind)) * config.embedding
        self.deep = Linears(members, len(CONTEXT) + kinds + self.width, config.hidden)
        self.rest = RestOfRecord(variables, members, config.hidden) if variables.size else None

    def _code_sums(self, kind: Kind, codes: Codes) -> list[Tensor]:
        """Each step's codes summed; diagnoses a second time, with the principal one weighing most."""
        nodes, sets = compact(codes)
        vectors = self.by_kind[kind].by_member(nodes, self.config.members)
        # A plain sum: a code calls for its drug however many others the visit has. Only huge ones shrink.
        weights = [np.minimum(1, _FULL_VISIT / sets.lengths[sets.rows]) ** 0.5 / 2]
        if kind == "diagnosis":
            weights.append(((codes.positions != UNRANKED) & self.config.positions) * 2 / codes.positions)
        ones = vectors.new_ones(len(sets.values), self.config.members)
        kept = dropout(ones, self.config.input_dropout, self.training and self.drops_codes)
        return [bags(vectors, sets, like(each[:, None], kept) * kept) for each in weights]

    def forward(self, batch: Batch) -> EncodedVisits:
        config, visits = self.config, batch.visits
        recent = RecentVisits.of(visits, config.window, lag=self.lag, use_gaps=config.gaps)
        steps, by_kind = recent.steps, [self._code_sums(kind, visits.codes[kind]) for kind in self.by_kind]
        plain = torch.cat([each[0] for each in by_kind], 2)
        unit = F.normalize(plain.unflatten(2, (len(by_kind), -1)).flatten(1, 2), dim=2)
        # For medication, a step's history was prescribed for the diagnoses of the step before it.
        then = steps.values - self.lag * (visits.step_numbers[steps.values] > 0)
        likeness = near_products(unit, visits.asked[steps.rows], then).unflatten(1, (config.members, -1))
        relevance = self.relevance(_beside(like(recent.timing, plain), likeness))
        attention = segment_softmax(relevance, steps)
        now = gather(torch.cat([sums for each in by_kind for sums in each], 2), visits.asked)
        sums = torch.cat([now, bags(plain, steps, attention[..., 0])], 2)
        sums = dropout(sums, config.dropout, self.training)

        sizes = [np.log1p(visits.codes[kind].lengths[visits.asked]) / 2 for kind in self.by_kind]
        hidden = self.deep(_beside(like(np.column_stack([recent.context, *sizes]), plain), sums))
        if self.rest is not None:
            hidden = hidden + self.rest(batch)
        state = dropout(F.gelu(hidden), config.dropout, self.training)
        return EncodedVisits(sums, state, recent, torch.cat([attention, relevance.sigmoid()], 2))


def _beside(shared: Tensor, *own: Tensor) -> Tensor:
    """The features that all members share, followed by each member's own."""
    return torch.cat([shared[:, None].expand(-1, own[0].shape[1], -1), *own], 2)
