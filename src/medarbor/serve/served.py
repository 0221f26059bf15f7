"""A predictor as the service uses it: one patient in, plain dictionaries out.

request, file or FHIR -> clean -> Events -> ask -> Question -> predict or explain
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from medarbor.api.predictor import Predictor, trained_model
from medarbor.errors import MedarborError, option
from medarbor.events.labs.review import read_lab_map
from medarbor.events.options import DEFAULTS
from medarbor.events.schema import KINDS
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.record import time_text
from medarbor.options import ExplainOptions, PredictOptions, QuestionOptions
from medarbor.readers import ReadOptions
from medarbor.runs.differences import Differences
from medarbor.runs.explain.reasons import explain_patient
from medarbor.runs.new_data import NewData
from medarbor.serve import messages
from medarbor.serve.drugs import Pairs, as_classes, lacking_routes
from medarbor.serve.inputs import Inputs
from medarbor.serve.messages import Json, Refusal, check_size
from medarbor.serve.outcome import Outcome
from medarbor.serve.requests import clean_request
from medarbor.serve.timeline import Timeline
from medarbor.serve.wording import notes_on, warnings_as_notes
from medarbor.study.definition import END
from medarbor.study.times import IS_CARE
from medarbor.tasks.schema import Schema
from medarbor.terminology.drugs.map_files import read_drug_map

AS_TRAINED = QuestionOptions()


class Question(NamedTuple):
    """One patient at one moment."""

    events: Events
    schema: Schema
    """With the spans that were asked for."""
    cohort: Cohort
    """In the recorded codes."""
    notes: list[str]
    """What must be said about how the record was read and asked about."""


class Served:
    def __init__(
        self, name: str, predictor: Predictor, pairs: Pairs | None = None, reading: ReadOptions = DEFAULTS
    ) -> None:
        self.name, self.model_name = name, predictor.model
        self._trained = trained = trained_model(predictor)
        self.schema, self.task = trained.model.schema, trained.task
        self.reading = replace(trained.reading(reading), drug_map=None, lab_map=None)
        if pairs and "interactions" in self.task.options:
            own = pairs if self.reading.drug_level == "ingredient" else as_classes(pairs)
            self.schema = replace(self.schema, interactions=own)
        self.drug_map = trained.drug_map
        if reading.drug_map:
            self.drug_map = read_drug_map(reading.drug_map, reading.encoding)
        self.lab_map = trained.lab_map
        if reading.lab_map:
            self.lab_map = read_lab_map(reading.lab_map, reading.encoding, trained.lab_map)
        self.inputs = Inputs(self.schema, self._differ, trained.may_show)

    def clean(self, patient: messages.Patient) -> tuple[Events, list[str]]:
        """A request's events, and the notes on reading them."""
        events = clean_request(patient, self.reading, self.drug_map, self.lab_map, self.inputs.systems)
        notes = notes_on(events.ledger) + lacking_routes(events)
        if not has_care(events):
            cause = (
                "The record has no usable entry."
                if self.task.timeline_kinds
                else "No visit has a usable code."
            )
            raise MedarborError(" ".join([cause, "Add one.", *notes]))
        if fewer := events.ledger.visits["read"] - events.ledger.visits["kept"]:
            notes.append(f"Visits with no usable code, or merged with another of the same time: {fewer}.")
        return events, notes

    def question_in(self, patient: messages.Patient) -> Question:
        return self.ask(*self.clean(patient), QuestionOptions(at=patient.at, within=patient.within))

    def ask(
        self, events: Events, notes: Sequence[str], study_options: QuestionOptions = AS_TRAINED
    ) -> Question:
        """The latest question that `predict` would ask about one patient."""
        check_events(events)
        self.task.check(study_options)
        with warnings_as_notes() as warnings:
            try:
                data = self._view(events, study_options)
            except MedarborError as error:
                raise self._with_other_moment(error, events, study_options) from None
        cohort, schema = data.cohort, replace(self.schema, asked_spans=data.schema.asked_spans)
        if not len(cohort):
            cause = "This predictor answers for a visit, and the record has none."
            raise Refusal(422, f"{cause} Add one.", cause=cause)
        if not self.task.asks_at_visits:
            times = cohort.questions["time"]
            cohort = replace(cohort, questions=cohort.questions.where(times == times[-1]))
            warnings += self._doubts(cohort, study_options)
        return Question(events, schema, cohort, [*notes, *warnings])

    def _view(self, events: Events, study_options: QuestionOptions) -> NewData:
        events = replace(events, calendar="real")  # one patient's dates cannot show that they were shifted
        return self._trained.view(events, study_options, "predict").joined()

    def _with_other_moment(
        self, error: MedarborError, events: Events, study_options: QuestionOptions
    ) -> Refusal:
        """A refusal whose remedy is a moment that works, if there is one."""
        for at in () if self.task.asks_at_visits else _other_moments(events):
            with suppress(MedarborError):
                self._view(events, replace(study_options, at=at))
                return Refusal(422, f"{error.cause} Give {option('at', at)}.", cause=error.cause, at=at)
        return Refusal(422, error.cause if error.option == "at" else str(error), cause=error.cause)

    def _doubts(self, cohort: Cohort, study_options: QuestionOptions) -> Iterator[str]:
        study = self.task.study
        is_own_moment = (
            study.index_events and study.amended(QuestionOptions(at=study_options.at)).at == study.at
        )
        if study.at and not is_own_moment:
            yield f"The predictor learnt from questions asked {study.moments}, unlike this one."
        if len(cohort.times) and cohort.questions["time"][0] < cohort.times[-1]:
            yield "The question is asked before the latest visit began."

    def predict(
        self, question: Question, wanted: PredictOptions, *, timeline: bool = False, curve: bool = False
    ) -> Json:
        cohort, examples = self._examples(question)
        [columns] = self._trained.columns(question.schema, cohort, examples, wanted)
        columns = {
            name: cells.tolist()
            for name, cells in columns.items()
            if name not in ("patient_id", "visit_id", "time")
        }
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if self.task.label_kind:
            return self._answer(question, cohort, examples, rows, timeline=timeline)
        outcome = Outcome(self._trained, question.schema, examples.batch)
        answer = self._answer(question, cohort, examples, outcome.named(rows), timeline=timeline)
        return answer | {"curve": outcome.curve()} if curve else answer

    def explain(
        self, question: Question, wanted: ExplainOptions, *, paths: bool = False, timeline: bool = False
    ) -> Json:
        check_events(question.events, "explain")
        (cohort, examples), trained = self._examples(question), self._trained
        rows = explain_patient(
            trained.model, trained.calibrator, question.schema, cohort, wanted, paths=paths
        )
        return self._answer(question, cohort, examples, rows, timeline=timeline)

    def _examples(self, question: Question) -> tuple[Cohort, Examples]:
        cohort = question.cohort.recode(self.task.canonical)
        return cohort, self.schema.examples(cohort, "latest")

    def _differ(self, *patients: Json) -> bool:
        at = None if self.task.asks_at_visits else END
        requests = (messages.Patient.model_validate(patient | {"at": at}) for patient in patients)
        batches = (self._examples(self.question_in(request))[1].batch for request in requests)
        one, other = map(self._trained.model.score, batches)
        return not np.array_equal(one, other)

    def _answer(
        self, question: Question, cohort: Cohort, examples: Examples, found: list[Json], *, timeline: bool
    ) -> Json:
        starts, index_time = question.cohort.times, int(examples.batch.times[0])
        entries = Timeline(self.schema, self.inputs, question.cohort, index_time)
        predictions = [row for row in found if self._trained.may_show(f"{row['system']}:{row['code']}")]
        notes = [*question.notes, *entries.notes()]
        notes += Differences(self.schema, self._trained.manifest, self._trained.tally(cohort)).lacking()
        if hidden := len(found) - len(predictions):
            notes.append(f"Predictions left out, as their names may be a patient's own words: {hidden}.")
        answer = {
            "predictor": self.name,
            "task": self.task.target,
            "latest_visit": time_text(starts[-1]) if len(starts) else None,
            "time": time_text(index_time),
            "predictions": predictions,
            "notes": notes,
        }
        return answer | {"timeline": entries.to_json()} if timeline else answer

    def summary(self) -> Json:
        task = self.task
        return {
            "name": self.name,
            "task": task.target,
            "model": self.model_name,
            "labels": self.schema.labels.size,
            "reads": self.inputs.reads,
            "hidden_in_latest": [kind for kind in KINDS if task.lags(kind)],
            "interactions": len(self.schema.interactions),
            "predicts": task.prediction,
            "record": task.record,
            "options": sorted(task.options & messages.PredictRequest.model_fields.keys()),
            "any_moment": not task.asks_at_visits,
            "at": task.study.at if task.study.index_events else None,
            "asked": task.study.moments if task.study.index_events else "at the end of the record",
            "study": task.sentence,
            "spans": [str(span) for span in task.study.spans],
        }


def has_care(events: Events) -> bool:
    return any(shard.select(IS_CARE.any()).item() for shard in events.shards())


def check_events(events: Events, job: str = "predict") -> None:
    """Refuse one patient's record if it is past the service's limits."""
    rows = events.frame()[["visit_id", "kind", "code"]].rows()
    codes = dict.fromkeys((visit for visit, kind, _ in rows if kind == "visit"), 0)
    codes |= Counter(visit for visit, kind, code in rows if kind in KINDS and code is not None)
    check_size(list(codes.values()), sum(kind == "observation" for _, kind, _ in rows), job)


def _other_moments(events: Events) -> Iterator[str]:
    """The first of these that works is offered. The last is for a patient who died, and had no stay."""
    yield from (END, "discharge", "admission")
    rows, day = events.frame(), pl.col("time").dt.date()
    alive = rows.filter(IS_CARE, day < day.filter(pl.col("kind") == "death").min())
    yield from alive.select(day.max()).to_series().drop_nulls().cast(pl.String)
