"""The Charlson and Elixhauser comorbidity scores, each fitted with age and sex."""

from collections import defaultdict
from functools import cache, lru_cache
from importlib.resources import files
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_matrix
from torch import Tensor

from medarbor.errors import MedarborError, option
from medarbor.events.schema import KINDS
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ragged
from medarbor.models.base import Model, TimelineConfig
from medarbor.models.baselines.logistic import PenalisedLogistic, linear_scores
from medarbor.models.encoders.fitted import FittedArrays
from medarbor.models.encoders.series import new_rows, so_far
from medarbor.models.heads.summary_table import SummaryTable
from medarbor.targets.risk import outcomes
from medarbor.tasks.schema import Schema

_VERSIONS = {"ICD9CM": 9, "ICD10CM": 10, "ICD10": 10}
_SLIGHT_PENALTY = 0.1


class CharlsonConfig(TimelineConfig):
    """The Charlson comorbidity index, by Quan's codes, fitted with age and sex."""

    SCORE: ClassVar[str] = "charlson"


class ElixhauserConfig(CharlsonConfig):
    """Elixhauser's comorbidities, by Quan's codes and van Walraven's weights, fitted with age and sex."""

    SCORE: ClassVar[str] = "elixhauser"


class _Score(NamedTuple):
    weights: Floats
    replaced: list[tuple[int, int]]
    """Pairs of a severe condition and the milder one that does not count beside it."""
    conditions: dict[tuple[int, str], list[int]]
    """By ICD version and the start of a code."""


@cache
def _score(name: str) -> _Score:
    lines = files(__package__).joinpath("comorbidities.txt").read_text("utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in lines if line.startswith(name)]
    names, conditions = [row[0] for row in rows], defaultdict(list)
    for number, (*_, icd9, icd10) in enumerate(rows):
        for version, ranges in ((9, icd9), (10, icd10)):
            for start in (code for each in ranges.split() for code in _codes_in(each)):
                conditions[version, start].append(number)
    replaced = [(number, names.index(row[2])) for number, row in enumerate(rows) if row[2]]
    return _Score(np.array([float(row[1]) for row in rows]), replaced, dict(conditions))


def _codes_in(codes: str) -> list[str]:
    """`I47-I49` is I47, I48 and I49."""
    first, _, last = codes.partition("-")
    letter = first.rstrip("0123456789")
    numbers = range(int(first.removeprefix(letter)), int((last or first).removeprefix(letter)) + 1)
    return [letter + str(number).zfill(len(first) - len(letter)) for number in numbers]


@lru_cache(2**16)
def _conditions_of(name: str, node: str) -> list[int]:
    system, _, code = node.partition(":")
    keys = ((_VERSIONS.get(system, 0), code[:length]) for length in range(3, len(code) + 1))
    return [number for key in keys for number in _score(name).conditions.get(key, ())]


def points(name: str, batch: Batch) -> Floats:
    """Each question's score, from all the diagnoses that it sees, whether or not training saw them."""
    score, record, new = _score(name), batch.record, new_rows(batch)
    new = new.where(record["kind"][new.values] == KINDS.index("diagnosis"))
    nodes, numbers = np.unique(record["node"][new.values], return_inverse=True)
    found = Ragged.from_lists(_conditions_of(name, record.nodes[node]) for node in nodes).take(numbers)
    has = so_far(batch, Ragged(found.values, found.offsets[new.offsets]).dense(len(score.weights))) > 0
    for severe, mild in score.replaced:
        has[:, mild] &= ~has[:, severe]
    total: Floats = has @ score.weights
    return total


class Comorbidity(Model):
    target_types = ("risk",)
    config: CharlsonConfig

    def __init__(self, config: CharlsonConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.fitted = FittedArrays(weights=np.zeros(0, np.float32))

    def _features(self, batch: Batch) -> csr_matrix:
        columns = [points(self.config.SCORE, batch), (batch.age - 60) / 10, batch.female - 0.5]
        return csr_matrix(np.nan_to_num(np.column_stack(columns)), dtype=np.float32)

    def prepare(self, train: Examples, validation: Examples) -> None:
        if not any(node.partition(":")[0] in _VERSIONS for node in self.schema.variables.nodes):
            raise MedarborError(
                f"{self.config.SCORE} counts ICD-9 and ICD-10 diagnoses, and no training patient has one.",
                f"Choose another {option('model')}, such as age_sex or logistic.",
            )
        rows = sparse.vstack([self._features(part) for _, part in self.parts(train.batch)], "csr")
        table = SummaryTable(train.batch, rows, outcomes(train), np.ones(len(train.batch)))
        self.fitted.update(weights=PenalisedLogistic(table, iterations=100).fit(_SLIGHT_PENALTY))

    def forward(self, batch: Batch) -> Tensor:
        return self.tensor(linear_scores(self._features(batch), self.fitted["weights"], self.schema.periods))

    def size(self) -> int:
        return len(self.fitted["weights"])
