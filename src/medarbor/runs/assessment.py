"""A trained model's metrics on some patients, beside those of the baselines."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.free_text import MIN_PATIENTS
from medarbor.features.ragged import Flags
from medarbor.features.record import UNIT
from medarbor.options import Averaging, Scoring
from medarbor.runs.differences import Differences, OtherUnit
from medarbor.runs.label_rates import label_rates
from medarbor.runs.local_baselines import local_baselines
from medarbor.runs.manifest import Manifest
from medarbor.runs.measuring import Measuring, without_inputs
from medarbor.runs.new_data import NewData, steps_between
from medarbor.runs.trained import TrainedModel
from medarbor.runs.verdict import Verdict, judge
from medarbor.study.attrition import Step
from medarbor.targets.base import Observer, Result
from medarbor.targets.metrics.names import at_span
from medarbor.tasks.base import Asked
from medarbor.tasks.schema import Schema
from medarbor.training.splits import TEST

log = logging.getLogger("medarbor")

FEW_PATIENTS = 100
TOO_ROUGH = f"With fewer than {FEW_PATIENTS} patients, these figures are too rough to judge a model by."
_FLATTERED = "The model learnt from some of the scored patients, which flatters it."
_CANNOT_TELL = (
    "{} was saved by medarbor 0.1, so it cannot tell whether it was trained on any of these patients. "
    "Any that it was trained on flatter the model."
)


@dataclass(frozen=True)
class Assessment:
    model: str
    schema: Schema
    parameters: int
    whom: str
    """Who was scored, in words."""
    cohort: Cohort
    """The patients that `examples` points into, in canonical codes."""
    examples: Examples
    """They need not have the visits' codes, so no model can be scored on them."""
    differences: Differences
    trained_on: float | None
    """The share of scored patients whom the model learnt from, or None if the run cannot tell."""
    cautions: list[str]
    """What a reader of the figures must know."""
    scoring: Scoring
    results: dict[str, Result]
    """The model's first, then the baselines'."""
    other_data: bool = False
    """Whether this is not the data that the run was made from."""
    local: dict[str, Result] = field(default_factory=dict)
    """On other data, the results of the baselines as counted there."""
    remarks: list[str] = field(default_factory=list)
    """Where the run and the local baselines came from."""
    left_out: list[Step] = field(default_factory=list)
    """Whom of the data's cohort it does not score, and why."""
    learnt_from: int = 0
    """How many patients are left out only because the run learnt from them."""
    limits: Sequence[str] = ()
    """What the study's answers cannot show."""
    observed: dict[str, Observer] = field(default_factory=dict)
    """For a report: what was kept of the answers behind each result."""

    @cached_property
    def verdict(self) -> Verdict:
        task, own = self.schema.task, self.results[self.model]
        baselines = self.local or {
            name: result for name, result in self.results.items() if name != self.model
        }
        verdict = judge(
            self.model, own, baselines, task, other_data=self.other_data, flattered=bool(self.trained_on)
        )
        return replace(verdict, lacking=" ".join(self.differences.lacking()), limits=" ".join(self.limits))

    def log(self) -> None:
        """For a caller who gets only the frame. What calls for action is a warning."""
        log.info("Scored %s.", self.whom)
        for sentence in self.differences.sentences() if self.other_data else ():
            log.info(sentence)
        log.log(logging.WARNING if self.verdict.advice else logging.INFO, " ".join(self.verdict.sentences))

    def to_frame(self) -> pl.DataFrame:
        rows = []
        for name, longest in self.results.items():
            for span, result in ({"": longest} | longest.shorter_spans()).items():
                for metric, value in result.metrics.items():
                    ends = result.intervals.get(metric, (None, None))
                    rows.append((name, at_span(metric, span) if span else metric, value, *ends))
        numbers = dict.fromkeys(["value", "low", "high"], pl.Float64)
        return pl.DataFrame(rows, schema={"model": pl.String, "metric": pl.String} | numbers, orient="row")

    def to_dict(self) -> dict[str, Any]:
        target_type = self.schema.task.target_type
        measures = {
            name: {"metrics": r.metrics, "intervals": r.intervals}
            for name, r in (self.results | self.local).items()
        }
        return {
            "model": self.model,
            "task": self.schema.task.target,
            "parameters": self.parameters,
            "scored": {
                "whom": self.whom,
                "patients": len(self.examples),
                target_type.unit: len(self.examples.answers),
                "trained_on": self.trained_on,
                "left_out_as_trained_on": self.learnt_from,
            },
            "unseen_codes": self.differences.code_counts,
            **measures[self.model],
            "baselines": {name: measures[name] for name in target_type.baselines},
            **self.results[self.model].details(
                self.schema, {name: self.results[name] for name in target_type.baselines}
            ),
            "cautions": self.cautions,
            "verdict": self.verdict.to_dict(),
            "local_baselines": {name: measures[name] for name in self.local},
            "differences": self.differences.to_dict() if self.other_data else None,
            "remarks": self.remarks,
        }


class PatientsToScore(NamedTuple):
    cohort: Cohort
    """In canonical codes."""
    whom: str
    left_out: list[Step]
    learnt_from: int
    """How many of those left out would be scored, had the run not learnt from them."""


def patients_to_score(
    trained: TrainedModel, data: NewData, *, include_trained: bool = False
) -> PatientsToScore:
    """The data's test patients if it marks any, else the run's own, else everyone; and of those, by default,
    only the ones whom the run never learnt from."""
    origin, overlap = trained.manifest.provenance, data.overlap
    cohort, left_out = data.cohort, []

    def keep(wanted: Flags, cause: str) -> int:
        nonlocal cohort
        steps = steps_between(cohort, kept := cohort.where(wanted), cause)
        cohort = kept
        left_out.extend(steps)
        return sum(step.patients for step in steps)

    keep(cohort.has_visits(origin.min_visits), f"fewer than {origin.min_visits} visits")
    others, whom = "training and validation patients", "all patients"
    if (cohort.splits == TEST).any():
        keep(cohort.splits == TEST, others if overlap.is_own_data else "not marked as test")
        whom = "the data's test patients"
    elif overlap.parts and TEST in overlap.parts.values() and not include_trained:
        keep(cohort.among({patient for patient, part in overlap.parts.items() if part == TEST}), others)
        cohort = cohort.take(np.argsort(cohort.signatures, kind="stable"))
        whom = "the run's own test patients"
    learnt = 0 if include_trained else keep(~cohort.among(overlap.learnt_from), "the run learnt from them")
    if learnt:
        whom = f"{whom.removeprefix('all ')} whom the run never learnt from"
        if not cohort.questions.lengths.any():
            raise MedarborError(
                f"The run learnt from all {learnt:,} patients that could be scored in {data.events.name}.",
                f"Give other patients, or {option('include_trained')} for figures that flatter it.",
            )
        log.warning(f"{learnt:,} patients are not scored, since the run learnt from them.")
    if origin.min_visits > 1:
        whom += f" with at least {origin.min_visits} visits"
    return PatientsToScore(cohort.recode(data.schema.task.canonical), whom, left_out, learnt)


def questions_to_score(
    schema: Schema, cohort: Cohort, averaging: Averaging, whom: str
) -> tuple[Asked, Examples]:
    """The usual questions, or first visits where there are no others."""
    asked: Asked = "all" if averaging.first_visits else "later"
    if len(examples := schema.examples(cohort, asked)):
        return asked, examples
    if not len(examples := schema.examples(cohort, "all")):
        raise MedarborError(schema.task.nothing_to_ask(whom))
    log.warning("None of %s has a second visit to score, so first visits are scored.", whom)
    return "all", examples


def assess(
    trained: TrainedModel, data: NewData, scoring: Scoring, new_observer: Callable[[], Observer] = Observer
) -> Assessment:
    schema, manifest = data.schema, trained.manifest
    cohort, whom, left_out, learnt = patients_to_score(trained, data, include_trained=scoring.include_trained)
    target_type, for_answers = schema.task.target_type, without_inputs(schema)
    schema.task.check(scoring)
    asked, examples = questions_to_score(for_answers, cohort, scoring, f"{whom} in {data.events.name}")
    origin, scored = manifest.provenance, cohort.take(examples.patients)
    other_data = not data.overlap.is_own_data
    models = {name: (model, manifest.calibrators[name]) for name, model in trained.models.items()}
    local, counted_on = local_baselines(for_answers, data.cohort, cohort) if other_data else ({}, "")
    measuring = Measuring(schema, models | local, manifest.relies_on, asked, scoring, new_observer)
    results, observed, tally = measuring.over(cohort, examples)
    flattered = float(scored.among(data.overlap.learnt_from).mean())
    can_tell = trained.knows_its_patients or (data.overlap.parts is not None and not origin.started_from)
    share = flattered if can_tell else flattered or None
    cautions = [
        _FLATTERED if share else None,
        target_type.caution(examples),
    ]
    if not can_tell:
        which = "The run that this one came from" if origin.started_from else "This run"
        cautions.insert(1, _CANNOT_TELL.format(which))
    if other_data and schema.variables.size and np.isnan(examples.batch.age).all():
        cautions.append("No scored patient has an age. If the model was trained with ages, it will do worse.")
    for caution in filter(None, cautions):
        log.warning(caution)
    differences = Differences(schema, manifest, tally, label_rates(schema, manifest, examples, asked))
    differences.warn()

    def may_name(test: OtherUnit) -> bool:
        """Cautions go into the report, which holds no text that few patients share."""
        return test.patients >= MIN_PATIENTS and trained.may_show(
            f"{test.code}{UNIT}{test.training_units[-1]}"
        )

    return Assessment(
        trained.name,
        schema,
        trained.model.size(),
        whom,
        cohort,
        examples,
        differences,
        share,
        [*filter(None, cautions), *differences.cautions(may_name)],
        scoring,
        {name: results[name] for name in models},
        other_data,
        {name: results[name] for name in local},
        [*history(trained.manifest), *filter(None, [counted_on])],
        left_out,
        learnt,
        data.cautions,
        observed,
    )


def history(manifest: Manifest, count: Callable[[int], str] = "{:,}".format) -> Iterator[str]:
    """Where a run came from. `count` spells a number of patients."""
    origin = manifest.provenance
    if source := origin.started_from:
        earlier = (
            f"a run of {source['model']} for {source['task']} that had {count(source['patients'])} training "
            f"patients (data fingerprint {source['fingerprint'][:8]})"
        )
        if manifest.model in manifest.adjustments:
            yield (
                f"The weights are those of {earlier}. The probabilities were recalibrated on "
                f"{count(origin.splits['train'].patients)} patients: log-odds are multiplied by "
                f"{manifest.adjustments[manifest.model].slope:.2f}, and shifted to those patients' rates."
            )
        elif kept := source.get("kept"):
            yield f"Training went on from {earlier}. Validation chose to keep {kept:.0%} of its weights."
        else:
            yield f"Training was to go on from {earlier}, but validation chose to start from nothing."
    yield from (sample.sentence(count) for sample in origin.samples or ())
    if origin.test_from:
        validation = origin.validation_from and f", and validation patients from {origin.validation_from:%F}"
        yield (
            f"The run's split is by time: its test patients first came from {origin.test_from:%F} on"
            f"{validation or ''}. Nothing from the test period was learnt from."
        )
