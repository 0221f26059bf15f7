"""An outside network as one of the built-in ones."""

import inspect
from functools import cache
from typing import Any, ClassVar, get_type_hints

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt, create_model
from torch import Tensor

from medarbor.errors import MedarborError
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import UNRANKED, Floats, Ints
from medarbor.models.base import Network, NetworkConfig
from medarbor.models.heads.risks import PeriodTerms
from medarbor.models.own import interface
from medarbor.tasks.schema import Schema

_SHARED = {"epochs", "batch_size", "learning_rate", "weight_decay"}
"""A keyword with one of these names also sets the default for training."""
_TYPES: dict[type, Any] = {type(None): Any, int: int | float}


class OwnConfig(NetworkConfig):
    NETWORK: ClassVar[type[interface.Network]]

    learning_rate: PositiveFloat = 5e-3
    window: PositiveInt = Field(
        64, description="A question about a visit sees this many of the latest visits."
    )


def _keywords(network: type[interface.Network]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(network).parameters.values())[1:]
    return [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


@cache
def config_of(network: type[interface.Network]) -> type[OwnConfig]:
    """The settings of training, and the keywords of the network's `__init__`."""
    hints, fields = get_type_hints(network.__init__), dict[str, Any]()
    for keyword in _keywords(network):
        if keyword.default is keyword.empty:
            raise MedarborError(f"The argument {keyword.name} of {network.__name__} needs a default value.")
        if keyword.name in OwnConfig.model_fields.keys() - _SHARED:
            raise MedarborError(
                f"The argument {keyword.name} of {network.__name__} has the name of one of medarbor's own "
                "settings. Rename it."
            )
        usual = _TYPES.get(type(keyword.default), type(keyword.default))
        fields[keyword.name] = hints.get(keyword.name, usual), keyword.default
    summary = (network.__doc__ or "").strip().partition("\n")[0]
    config: type[OwnConfig] = create_model(network.__name__, __base__=OwnConfig, __doc__=summary, **fields)
    config.NETWORK = network
    return config


class OwnNetwork(Network):
    target_types = ("set", "ranking", "risk", "onset")
    reads_timeline = True
    config: OwnConfig

    def __init__(self, config: OwnConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        variables = schema.variables
        # Where the timeline has the codes too, the steps would only repeat them.
        self._kinds = [] if schema.known_codes & variables.index.keys() else list(schema.inputs)
        parts = [*(schema.inputs[kind] for kind in self._kinds), *([variables] if variables.size else [])]
        self._starts = np.cumsum([0, *map(len, parts)])
        edges = [np.stack([p.parents.rows, p.parents.values]) + self._starts[i] for i, p in enumerate(parts)]
        vocabulary = interface.Vocabulary(
            codes=tuple(node for part in parts for node in part.nodes),
            parents=torch.as_tensor(np.concatenate(edges, 1)),
            labels=schema.labels.nodes[: schema.labels.size],
            base_log_odds=self.base_rates(),
        )
        settings = {keyword.name: getattr(config, keyword.name) for keyword in _keywords(config.NETWORK)}
        self.network = config.NETWORK(vocabulary, **settings)
        if not self.size():
            raise MedarborError(f"{config.NETWORK.__name__} has no parameters to learn. Give it a layer.")
        self.periods = PeriodTerms(schema.periods)

    def prepare(self, train: Examples, validation: Examples) -> None:
        self.periods.start(train, self.base_rates())

    def costs(self, batch: Batch) -> Ints:
        """Each question has its own copy of the rows that it sees."""
        return super().costs(batch) + batch.seen

    def forward(self, batch: Batch) -> Tensor:
        scores: Tensor = self.network(self.tensors(batch))
        shape = len(batch), self.schema.labels.size
        if not isinstance(scores, Tensor) or scores.shape != shape:
            found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise MedarborError(
                f"{type(self.network).__name__}.forward gave {found}. Return questions by labels, "
                f"here {shape}."
            )
        by_period: Tensor = self.periods(scores)
        return by_period

    def tensors(self, batch: Batch) -> interface.Batch:
        questions, codes, days, values, positions = map(np.concatenate, zip(*self._rows(batch), strict=True))
        order = np.lexsort((-days, questions))
        return interface.Batch(
            codes=self.tensor(codes[order]),
            questions=self.tensor(questions[order]),
            days_ago=self.tensor(days[order]),
            values=self.tensor(values[order]),
            positions=self.tensor((positions[order] % UNRANKED).astype(np.int64)),
            offsets=self.tensor(np.searchsorted(questions[order], np.arange(len(batch)))),
            age=self.tensor(batch.age),
            female=self.tensor(batch.female),
            last_labels=self.multi_hot(batch.visits.history.take(batch.visits.asked)),
            days_since_index_event=self.tensor(batch.days_since_index_event),
        )

    def _rows(self, batch: Batch) -> list[tuple[Ints, Ints, Floats, Floats, Any]]:
        """For each source of rows: their questions, codes, days ago, values and positions."""
        visits, rows = batch.visits, []
        recent, clock = visits.recent(self.config.window), np.cumsum(visits.gaps, dtype=float)
        days = clock[visits.asked[recent.rows]] - clock[recent.values]
        for kind, start in zip(self._kinds, self._starts, strict=False):
            codes = visits.codes[kind].take(recent.values)
            ago = (days + self.schema.task.lags(kind) * visits.gaps[recent.values])[codes.rows]
            rows.append((recent.rows[codes.rows], codes.values + start, ago, ago * np.nan, codes.positions))
        if self.schema.variables.size:
            line = batch.timeline
            variables = line.variables + self._starts[-2]
            rows.append((line.questions, variables, line.days_ago, line.values, line.positions))
        return rows
