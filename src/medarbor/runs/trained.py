"""A trained model with all that it needs to answer for new patients. `Predictor` is its public face."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.labs.mapping import LabMap
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.free_text import is_free_text
from medarbor.features.record import UNIT
from medarbor.models.base import Model
from medarbor.models.ops import like
from medarbor.options import CohortOptions, ExplainOptions, PredictOptions, QuestionOptions
from medarbor.readers import Events, ReadOptions, Source, read_events
from medarbor.readers.side_tables.splits import marked_by
from medarbor.runs.differences import Differences
from medarbor.runs.explain.reasons import Json, explain_patient
from medarbor.runs.formats import conventions_of
from medarbor.runs.manifest import Adjustment, Manifest
from medarbor.runs.own_patients import NO_OVERLAP, Overlap, OwnPatients
from medarbor.runs.tally import Tally
from medarbor.study.attrition import Step
from medarbor.study.definition import Study
from medarbor.study.spans import Span
from medarbor.targets.base import Columns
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

_TYPES: dict[str, Any] = {
    "rank": pl.Int64,
    "score": pl.Float64,
    "selected": pl.Boolean,
    "time": pl.Datetime("us"),
}
_NOBODY = SourcePatients("", np.zeros(0, object))


@dataclass(frozen=True)
class NewData:
    """Data as a trained model sees it."""

    events: Events
    cohort: Cohort
    """Everyone, in their recorded codes."""
    schema: Schema
    """The model's, with the data's own hierarchy and any interactions given with it."""
    left_out: Sequence[Step]
    """The questions that the task did not ask, by cause."""
    study_options: QuestionOptions
    cautions: Sequence[str] = ()
    """What the answers cannot show, such as outcomes at other sites."""
    overlap: Overlap = NO_OVERLAP
    source_patients: SourcePatients = _NOBODY
    """These two are found only for scoring and fitting."""

    def with_only(self, kept: Cohort, cause: str) -> "NewData":
        """Some of its patients, with a step for the others."""
        before, after = self.cohort.questions.lengths, kept.questions.lengths
        patients = int(np.count_nonzero(before) - np.count_nonzero(after))
        step = Step(cause=cause, questions=before.sum() - after.sum(), patients=patients)
        return replace(self, cohort=kept, left_out=[*self.left_out, step] if patients else self.left_out)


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

    def read(
        self,
        source: Source,
        reading: ReadOptions,
        study_options: QuestionOptions,
        purpose: Purpose,
        interactions: Path | None = None,
    ) -> NewData:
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
        elif purpose == "train":
            events = within_rows(events, CohortOptions.max_rows)
        data = self.view(events, study_options, purpose)
        if purpose != "predict":
            overlap = self.own_patients.overlap(origin, self.task, data.cohort, events.ledger.read)
            data = replace(data, overlap=overlap, source_patients=SourcePatients.of(data.cohort))
        if study_options.split is not None:
            data = data.with_only(
                marked_by(study_options.split, data.cohort, reading), "not in the table of splits"
            )
        return replace(data, schema=replace(data.schema, interactions=pairs)) if interactions else data

    def view(self, events: Events, study_options: QuestionOptions, purpose: Purpose) -> NewData:
        schema = replace(self.model.schema, asked_spans=self._spans_asked(study_options, purpose))
        if events.ontology:
            schema = replace(schema, hierarchy=combine(schema.hierarchy, events.ontology, override=True))
        events = self.conventions.events(events)
        cohort, left_out, cautions = self.task.build_cohort(
            events.with_ontology(schema.hierarchy), study_options, purpose
        )
        cohort = self.conventions.cohort(cohort, events)
        return NewData(events, cohort, schema, left_out, study_options, cautions)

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
        """The answers as plain lists, which cost far less than a frame where there are few patients."""
        self.task.check(wanted)
        for chunk, scores in self.model.score_chunks(examples):
            yield self.task.target_type.columns(schema, self.calibrator, cohort, chunk, scores, wanted)

    def frames(
        self, schema: Schema, cohort: Cohort, examples: Examples, wanted: PredictOptions
    ) -> Iterator[pl.DataFrame]:
        """The answers, a few hundred patients a frame."""
        for columns in self.columns(schema, cohort, examples, wanted):
            yield pl.DataFrame(
                [pl.Series(name, c, _TYPES.get(name, pl.String)) for name, c in columns.items()]
            )

    def predict(self, schema: Schema, cohort: Cohort, wanted: PredictOptions) -> Iterator[pl.DataFrame]:
        """Answer the questions to act on, for a cohort in its recorded codes."""
        cohort = self.canonical(schema, cohort)
        return self.frames(schema, cohort, schema.examples(cohort, "latest"), wanted)

    def explain(
        self, data: NewData, patient: str | int | None, wanted: ExplainOptions
    ) -> tuple[str, list[Json]]:
        cohort, source = data.cohort, data.events.name
        if patient is not None:
            cohort = cohort.take(np.flatnonzero(cohort.patient_ids == str(patient).strip()))
        if not len(cohort):
            raise MedarborError(
                f"There is no patient {str(patient)!r} with a usable code in {source}. Give the patient as "
                "the patient_id column of `medarbor predict` writes it."
            )
        if len(cohort) > 1:
            raise MedarborError(
                f"There are {len(cohort):,} patients in {source}. Name one with {option('patient')} ID."
            )
        cohort = self.canonical(data.schema, cohort)
        return cohort.patient_ids[0], explain_patient(
            self.model, self.calibrator, data.schema, cohort, wanted
        )

    def canonical(self, schema: Schema, cohort: Cohort) -> Cohort:
        """A cohort in the run's codes, with warnings of how it differs from training."""
        cohort = cohort.recode(schema.task.canonical)
        Differences(schema, self.manifest, self.tally(cohort)).warn()
        return cohort

    def tally(self, cohort: Cohort) -> Tally:
        return Tally.of(self.model.schema, cohort, self.manifest.relies_on)
