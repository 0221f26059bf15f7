"""What the papers' networks share: a table of vectors for each kind of code that they read."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from medarbor.events.schema import Kind
from medarbor.features.batch import Batch
from medarbor.features.vocabulary import Vocabulary
from medarbor.models.base import Network, NetworkConfig
from medarbor.models.encoders.code_tables import CodeTable
from medarbor.tasks.schema import Schema


class CodeNetwork(Network):
    def __init__(
        self, config: NetworkConfig, schema: Schema, table: Callable[[Vocabulary], CodeTable]
    ) -> None:
        super().__init__(config, schema)
        self._tables = {kind: table(known) for kind, known in schema.inputs.items() if known.size}
        self.tables = nn.ModuleDict({str(kind): table for kind, table in self._tables.items()})

    def code_tables(self) -> dict[Kind, CodeTable]:
        return self._tables

    def visit_vectors(self, batch: Batch) -> Tensor:
        """For each step, the sum of its codes' vectors, of all kinds."""
        return torch.stack(
            [table.sums(batch.visits.codes[kind]) for kind, table in self._tables.items()]
        ).sum(0)

    def log_odds(self, logits: Tensor) -> Tensor:
        """A ranking's are those of a softmax, so that the usual binary cross-entropy is the papers' loss."""
        if not self.schema.task.target_type.exclusive:
            return logits
        log_p = logits.log_softmax(1)
        return log_p - (1 - log_p.exp()).clamp(min=1e-7).log()
