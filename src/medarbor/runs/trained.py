"""A trained model with all that it needs to answer for new patients. `Predictor` is its public face."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from medarbor.errors import MedarborError, option
from medarbor.events.labs.mapping import LabMap
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.free_text import is_free_text
from medarbor.features.record import UNIT
from medarbor.models.base import Model
from medarbor.models.ops import like
from medarbor.options import PredictOptions, QuestionOptions
from medarbor.readers import Events, ReadOptions, Source, read_events
from medarbor.readers.side_tables.splits import marked_by
from medarbor.runs.formats import conventions_of
from medarbor.runs.manifest import Adjustment, Manifest
from medarbor.runs.new_data import NewData, Shards, steps_between
from medarbor.runs.own_patients import OwnPatients
from medarbor.runs.tally import RecordTally
from medarbor.study.definition import Study
from medarbor.study.spans import Span
from medarbor.targets.base import Columns, ModelOutput
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.tasks.base import Purpose, Task
from medarbor.tasks.schema import Schema
from medarbor.terminology import labs
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.training.conventions import Conventions
from medarbor.training.training_set import (
    SourcePatients,
    combine,
    for_question,
    read_pairs,
    with_label_table,
    within_rows,
)

log = logging.getLogger("medarbor")


def adjust(model: Model, adjustment: Adjustment | None) -> None:
    """Pass a model's log-odds through an adjustment from now on, in place of any earlier one."""
    model._forward_hooks.clear()
    if adjustment:
        if len(adjustment.shifts) != model.schema.labels.size:
            raise ValueError("its recalibration is for other labels")
        shifts = np.array(adjustment.shifts)
        model.register_forward_hook(lambda _, __, scores: scores * adjustment.slope + like(shifts, scores))


@dataclass(frozen=True)
class TrainedModel:
    manifest: Manifest
    models: dict[str, Model]
    """By name: the model, and then the baselines that stand beside it."""
    drug_map: DrugMap | None
    own_patients: OwnPatients
    lab_map: LabMap = field(default_factory=LabMap)

    @property
    def name(self) -> str:
        return self.manifest.model

    @property
    def model(self) -> Model:
        return self.models[self.name]

    @property
    def calibrator(self) -> Calibrator:
        self.require_answers()
        return self.manifest.calibrators[self.name]

    def require_answers(self) -> None:
        if not self.task.has_answers:
            raise MedarborError(
                "The run is a pre-trained encoder, which predicts nothing.",
                f"Train a model from it with {option('init')}, or ask for its vectors.",
            )

    @property
    def task(self) -> Task:
        return self.model.schema.task

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.manifest.record_format)

    @property
    def knows_its_patients(self) -> bool:
        """A run of format 1 does not, and nor does one that came from it."""
        source = self.manifest.provenance.started_from or {}
        return bool(len(self.own_patients.marks) or self.own_patients.earlier) and source.get(
            "patients_known", True
        )

    def may_show(self, node: str) -> bool:
        """Whether a node of the run is no patient's own text. Earlier formats do not say who shared it."""
        if self.conventions.checks_text or not is_free_text(node, self.model.schema.hierarchy):
            return True
        name, _, unit = node.partition(UNIT)
        system, _, code = name.partition(":")
        test = labs.test_of_code(system, code) or labs.find_test(code)
        return bool(test and "=" not in code and (not unit or unit in test.units))

    def reading(self, given: ReadOptions) -> ReadOptions:
        """Options that read data as training did. Only the drugs' hours may be given anew."""
        task = self.task
        for name, wanted, learnt in (
            ("record", given.record, task.record),
            ("drug_level", given.drug_level, task.drug_level),
        ):
            if wanted not in (None, learnt):
                raise MedarborError(f"The run was trained with {option(name, learnt)}. Leave the option out.")
        hours = given.drug_hours or self.manifest.provenance.drug_hours
        return replace(given, drug_hours=hours, record=task.record, drug_level=task.drug_level)

    def shards(
        self,
        source: Source,
        reading: ReadOptions,
        study_options: QuestionOptions,
        purpose: Purpose,
        interactions: Path | None = None,
    ) -> Shards:
        reading = self.reading(reading)
        self.task.check(study_options, PredictOptions(interactions=interactions))
        pairs = read_pairs(interactions, reading)
        study_options = with_label_table(study_options, reading, answers=purpose != "predict")
        events = read_events(
            source, for_question(reading, study_options), drug_map=self.drug_map, lab_map=self.lab_map
        )
        origin = self.manifest.provenance
        if purpose == "evaluate" and origin.max_rows and events.ledger.read == origin.rows["read"]:
            events = within_rows(events, origin.max_rows)  # the sample that the run was split in
        shards = self.view(events, study_options, purpose)
        if purpose == "predict" and study_options.split is not None:
            shards = shards.listed_in(study_options.split, reading)
        return replace(shards, schema=replace(shards.schema, interactions=pairs)) if interactions else shards

    def view(self, events: Events, study_options: QuestionOptions, purpose: Purpose) -> Shards:
        """For events that have been read already."""
        schema = replace(self.model.schema, asked_spans=self._spans_asked(study_options, purpose))
        if events.ontology:
            schema = replace(schema, hierarchy=combine(schema.hierarchy, events.ontology, override=True))
        events = self.conventions.events(events)
        builder = self.task.cohort_builder(events.with_ontology(schema.hierarchy), study_options, purpose)
        as_read = partial(self.conventions.cohort, events=events.with_shards([]))
        return Shards(events, schema, study_options, builder, as_read)

    def read(
        self,
        source: Source,
        reading: ReadOptions,
        study_options: QuestionOptions,
        purpose: Literal["train", "evaluate"],
        interactions: Path | None = None,
    ) -> NewData:
        """Everyone with their answers. Whom to score or fit on can be told only from all of them."""
        data = self.shards(source, reading, study_options, purpose, interactions).joined(Cohort.pinned)
        everyone, rows_read = SourcePatients.of(data.cohort), data.events.ledger.read
        overlap = self.own_patients.overlap(
            self.manifest.provenance, self.task, data.cohort, everyone, rows_read
        )
        cohort, table = data.cohort, study_options.split
        listed = cohort if table is None else marked_by(table, cohort, self.reading(reading))
        left_out = [*data.left_out, *steps_between(cohort, listed, "not in the table of splits")]
        return replace(data, cohort=listed, left_out=left_out, overlap=overlap, source_patients=everyone)

    def _spans_asked(self, study_options: QuestionOptions, purpose: Purpose) -> tuple[Span, ...]:
        """Any up to the run's longest. An outcome may still be scored at another, with a warning."""
        own, asked = self.task.study.spans, Study.from_options(study_options).spans
        if asked in ((), own) or (self.calibrator.curve and asked[-1].days <= own[-1].days):
            return asked
        if self.calibrator.curve:
            cause = f"The run looks no further than {own[-1]}."
            remedy = "Give a shorter span, or train again."
        else:
            cause = f"The run predicts {self.task.prediction}, and knows nothing of other spans."
            remedy = f"Leave out {option('within')}, or train again on times to the outcome."
        if purpose == "predict" or self.task.label_kind:
            raise MedarborError(cause, remedy)
        if own or self.task.study.outcome:
            log.warning(f"{cause} Its risks will not match the labels.")
        return asked

    def columns(
        self, schema: Schema, cohort: Cohort, examples: Examples, wanted: PredictOptions
    ) -> Iterator[Columns]:
        """The answers as arrays, which cost far less than a frame where there are few patients."""
        self.task.check(wanted)
        for chunk, scores in self.model.score_chunks(examples):
            output = ModelOutput(schema, self.calibrator, chunk, scores)
            yield self.task.target_type.columns(output, cohort, wanted)

    def tally(self, cohort: Cohort) -> RecordTally:
        return RecordTally.of(self.model.schema, cohort, self.manifest.relies_on)
