"""`predictor.json`: what a saved predictor is, and where it came from. It holds no patient's data."""

import platform
from datetime import datetime
from importlib.metadata import version
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from medarbor.events.schema import Split
from medarbor.models.samples import Sample
from medarbor.study.attrition import Step
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.training.checkpoint import Epoch
from medarbor.training.conventions import FORMAT


def versions() -> dict[str, str]:
    """Of the software that is running."""
    return {"python": platform.python_version()} | {p: version(p) for p in ("medarbor", "torch", "polars")}


class Part(BaseModel):
    """The size of one split. `examples` are the visits to predict that follow another."""

    patients: int
    visits: int
    examples: int


class Provenance(BaseModel):
    fingerprint: str
    seed: NonNegativeInt
    salt: NonNegativeInt = 0
    """With the seed and a patient's id, it gives their part."""
    min_visits: int
    split_by_time: bool
    validation_from: datetime | None = None
    test_from: datetime | None = None
    """The cut dates of a split by time."""
    unmarked_fingerprint: str | None = None
    """The data's fingerprint without any split."""
    split_was_given: bool | None = None
    """Whether the data or a table marked the parts. Before format 3, only then is there that fingerprint."""
    drug_hours: float | None
    source_format: str
    rows: dict[str, Any]
    """How many rows were read, kept, merged and left out, by reason."""
    too_few_visits: int
    """The number of patients whom `min_visits` left out."""
    left_out: list[Step] = []
    """The questions that the task did not ask, by cause."""
    max_rows: int | None = None
    positions: bool | None = None
    """Whether the training patients' diagnoses had positions. Format 1 does not say."""
    started_from: dict[str, Any] | None = None
    """The run that this one went on from."""
    splits: dict[Split, Part]
    epochs: list[Epoch]
    samples: list[Sample] | None = None
    """The parts that were fitted to only some of the questions. Earlier formats do not say."""
    cpu_seconds: float
    versions: dict[str, str]


class Adjustment(BaseModel):
    """What `recalibrate` does to a model's log-odds: it multiplies them, and adds each label's shift."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    slope: float
    shifts: list[float]


class Reliance(BaseModel):
    """An input on which the model relies heavily."""

    node: str
    effect: float
    """How far taking it out of a validation patient's record moves the log-odds, on average."""
    patient_share: float
    """Of those patients, who have it."""


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    record_format: int
    """The format of the release that made the vocabulary. It says how the run reads a record, and whether its
    text was checked. Saving or recalibrating an old run does not change it."""
    model: str
    settings: dict[str, Any]
    task: dict[str, Any]
    labelled_visits: Annotated[int, Field(lt=2**53)]
    incidences: list[Annotated[float, Field(allow_inf_nan=False)]] = []
    """Each label's rate in training, among such questions as are scored. It allows for any censoring."""
    interactions: list[tuple[str, str]]
    calibrators: dict[str, Calibrator]
    """For the model and for each of the two baselines, by name."""
    adjustments: dict[str, Adjustment] = {}
    relies_on: list[Reliance] = []
    provenance: Provenance
    files: dict[str, str] = {}
    """The SHA-256 digest of each other file in the folder."""
