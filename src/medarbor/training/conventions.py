"""How a release makes a model and its inputs from the data.

These are today's conventions. A stored run or a stopped training keeps those of the release that began it,
which `runs/formats` has.
"""

from typing import Any

import polars as pl
from torch import Tensor

from medarbor.events.labs.mapping import LabMap
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.models import find_model
from medarbor.models.base import Config, Model
from medarbor.options import QuestionOptions
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema
from medarbor.training.splits import Dealer, Splits

FORMAT = 3
"""Of the runs and checkpoints that this release writes."""


class Conventions:
    format = FORMAT
    dealer = Dealer
    max_rows: int | None = None
    """The rows past which training samples the patients, unless the user says otherwise."""
    checks_text = True
    """Whether text that few patients share is kept out of a run."""
    knows_source_patients = True
    """Whether those whom the source of `init` learnt from are kept from validating and testing."""
    other_checkpoint = "Repeat the command that wrote it"
    """The remedy for a checkpoint that is not of this training."""

    def lab_map(self) -> LabMap | None:
        """The readings of tests that hold for every run, if they do not follow from its data."""
        return None

    def events(self, events: Events) -> Events:
        return events

    def cohort(self, cohort: Cohort, events: Events) -> Cohort:
        """Some of the patients of `events`, with their questions, as a model is to read them."""
        return cohort

    def training_questions(
        self, task: Task, events: Events, study_options: QuestionOptions
    ) -> pl.DataFrame | None:
        """The questions to learn from, with their answers, if they are not those that the task asks."""
        return None

    def schema(self, schema: Schema, parts: Splits) -> Schema:
        """The vocabularies that were just built from the training patients, as a model is to have them."""
        return schema

    def task_fields(self, task: Task) -> dict[str, Any]:
        """The task, as a checkpoint's digest has it."""
        return task.model_dump(exclude_defaults=True)

    def find_model(self, name: str, task: str) -> tuple[type[Model], type[Config]]:
        return find_model(name, task)

    def adapt(self, model: Model) -> None:
        """Make a new model compute its inputs as the release did."""

    def later_settings(self, name: str, task: str) -> dict[str, Any]:
        """A model's settings that came after the release, with the values that give its behaviour."""
        return {}

    def upgrade_weights(self, name: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A model's stored weights under today's names."""
        return weights


TODAY = Conventions()
