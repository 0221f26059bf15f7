"""What earlier releases stored, in today's terms. Format 1 is of release 0.1.0, and format 2 of 0.2.0."""

import logging
from dataclasses import replace
from typing import Any

import polars as pl
from torch import Tensor

from medarbor.errors import option
from medarbor.events.labs.mapping import LabMap
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.models.base import Config, Model
from medarbor.models.encoders.summaries import Summaries
from medarbor.options import QuestionOptions
from medarbor.runs.formats import format_2, format_2_arbor, format_2_events, format_2_models, format_2_study
from medarbor.runs.formats.format_2_labs import Format2LabMap
from medarbor.runs.formats.format_2_questions import training_questions
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema
from medarbor.training.conventions import TODAY, Conventions
from medarbor.training.splits import Splits

log = logging.getLogger("medarbor")


class Format2(Conventions):
    """Format 1 read codes only, and did so in the same way."""

    format = 2
    dealer = format_2.RecordDealer
    max_rows = 20_000_000
    checks_text = False
    knows_source_patients = False
    other_checkpoint = (
        "Repeat the command that wrote it. If this is that command, the data's rows are read otherwise than "
        "by the earlier release that began it: finish it with that release"
    )

    def lab_map(self) -> LabMap:
        return Format2LabMap()

    def events(self, events: Events) -> Events:
        return format_2_events.with_earlier_visits(events)

    def cohort(self, cohort: Cohort, events: Events) -> Cohort:
        return format_2.as_read(format_2_events.as_timed(cohort, events))

    def training_questions(
        self, task: Task, events: Events, study_options: QuestionOptions
    ) -> pl.DataFrame | None:
        if task.target not in ("outcome", "onset") or not format_2_study.could_be_stored(task.study):
            return None
        log.warning(
            "The checkpoint is from an earlier release, so training is finished with the questions and "
            "labels of the release that began it. `evaluate` follows today's rules. To learn by those too, "
            f"start again with {option('overwrite')}."
        )
        return training_questions(task.target, task.study, events, study_options.labels)

    def schema(self, schema: Schema, parts: Splits) -> Schema:
        return replace(format_2.with_variables_as_known(schema, parts), pools_rates=False)

    def task_fields(self, task: Task) -> dict[str, Any]:
        return format_2_study.as_stored(task)

    def find_model(self, name: str, task: str) -> tuple[type[Model], type[Config]]:
        if name == "arbor" and task in format_2_arbor.BY_TASK:
            return format_2_arbor.BY_TASK[task]
        return super().find_model(name, task)

    def adapt(self, model: Model) -> None:
        for module in model.modules():
            if isinstance(module, Summaries):
                module.trends = format_2_models.trends

    def later_settings(self, name: str, task: str) -> dict[str, Any]:
        return format_2_models.later_settings(name, task)

    def upgrade_weights(self, name: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return format_2_models.upgrade_weights(name, weights)


def conventions_of(format: int) -> Conventions:
    return Format2() if format <= 2 else TODAY


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """A `predictor.json` of any format, with today's fields. Format 1 read codes, with drugs as classes."""
    if manifest["format"] > 2:
        return manifest
    name, task = manifest["model"], format_2_study.upgrade_task(manifest["task"])
    if manifest["format"] == 1:
        task |= {"record": "codes", "drug_level": "class"}
    return manifest | {
        "record_format": 2,
        "task": task,
        "settings": format_2_models.later_settings(name, task["target"]) | manifest["settings"],
        "calibrators": {each: {"strata": policy["rules"]} for each, policy in manifest["policies"].items()},
    }
