"""An answer that is a probability for each diagnosis that the patient has not had."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from medarbor.errors import option
from medarbor.features import ragged
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints, Ragged
from medarbor.options import PredictOptions, Scoring
from medarbor.study.spans import Span
from medarbor.targets.base import Columns, ModelOutput, Observer, Result, Scored
from medarbor.targets.columns import label_columns, ranked_cells
from medarbor.targets.metrics.calibration import GRID, Calibration, cells
from medarbor.targets.metrics.calibrator import Calibrator, Stratum, fit_curve
from medarbor.targets.metrics.follow_up import FollowUp, cumulative
from medarbor.targets.metrics.label_sets import top
from medarbor.targets.metrics.risk_by_disease import (
    METRICS,
    MIN_CASES,
    DiseaseRisks,
    ScoredChunk,
    scored_diseases,
)
from medarbor.targets.risk import TimeToEvent, TimeToEventResult, for_each_span, scored_spans
from medarbor.targets.times_to_event import TimesToEvent, case_weights, require_follow_up, steps_of

if TYPE_CHECKING:
    from medarbor.tasks.schema import Schema

_TOP = 20
_HAZARDS = 2000
"""So many quantiles stand for the validation patients' risks in fitting the curve."""
Measured = tuple[list[ScoredChunk], FollowUp, Ints]
"""Some questions at each span, their follow-up, and the diagnoses that are scored."""


@dataclass(frozen=True)
class Onsets(TimesToEvent):
    """For each question, the diagnoses that were first recorded while its patient was followed.

    A score has a column for each diagnosis, so there is one period, and shorter spans follow the curve.
    """

    days: Floats
    """For each onset, when it came."""
    onset_weights: Floats
    """For each onset, its censoring weight."""
    had: Ragged
    """The diagnoses known by the question, which are not asked about."""
    exposure: Floats
    span_weights: Floats
    """Questions by spans: the censoring weight of a diagnosis that has not come by then."""
    cases: Ints
    """Each diagnosis's number of onsets over all the questions that these were taken from."""
    rates: Floats

    @staticmethod
    def of(
        new: Ragged, days: Floats, had: Ragged, follow_up: FollowUp, spans: Sequence[Span], labels: int
    ) -> "Onsets":
        days = np.minimum(days, follow_up.durations[new.rows])
        weights = 1 / follow_up.chance_of_reaching(new.rows, days)
        [steps] = steps_of(follow_up)
        exposure = follow_up.exposure(steps, cumulative(days, weights, steps)).astype(np.float32)
        by_span = np.column_stack([follow_up.weights(span.days) for span in spans])
        cases = np.bincount(new.values, minlength=labels)
        at_risk = exposure.sum() - np.bincount(had.values, exposure[had.rows], labels)
        rates = cases / (at_risk + 1)
        return Onsets(new.values, new.offsets, follow_up, days, weights, had, exposure, by_span, cases, rates)

    def take(self, rows: Ints) -> "Onsets":
        lengths = self.lengths[rows]
        places = ragged.spans(self.offsets[rows], lengths)
        by_onset = {name: getattr(self, name)[places] for name in ("values", "days", "onset_weights")}
        by_question = {name: getattr(self, name)[rows] for name in ("exposure", "span_weights")}
        nested = {name: getattr(self, name).take(rows) for name in ("follow_up", "had")}
        return replace(self, offsets=ragged.offsets_of(lengths), **by_onset, **by_question, **nested)

    def table(self, columns: int) -> tuple[Flags, Floats]:
        weights = self.exposure[:, None].repeat(columns, 1)
        weights[self.had.rows, self.had.values] = 0
        weights[self.rows, self.values] = case_weights(self.rates[self.values], self.exposure[self.rows])
        return self.dense(columns), weights

    def incidences(self) -> Floats:
        size, weights = len(self.cases), self.span_weights[:, -1]
        cases = np.bincount(self.values, self.onset_weights, size)
        not_free = (np.bincount(some.values, weights[some.rows], size) for some in (self, self.had))
        incidences: Floats = cases / (cases + weights.sum() - sum(not_free)).clip(1e-9)
        return incidences

    def within(self, days: float, span: int) -> tuple[Flags, Floats]:
        """Questions by diagnoses: whether each came by the end of a span, and its censoring weight."""
        came = self.days <= days
        weights = self.span_weights[:, [span]].repeat(len(self.cases), 1)
        weights[self.rows[came], self.values[came]] = self.onset_weights[came]
        return self.where(came).dense(len(self.cases)), weights


@dataclass(frozen=True)
class OnsetResult(TimeToEventResult):
    risks: DiseaseRisks
    names = METRICS

    @property
    def patients(self) -> Ints:
        return self.risks.patients

    def details(self, schema: "Schema", baselines: dict[str, Result]) -> dict[str, Any]:
        risks, labels, baseline = self.risks, schema.labels, baselines["age_sex"]
        assert isinstance(baseline, OnsetResult)
        columns = zip(
            risks.diseases, risks.cases, risks.at_risk, risks.aurocs, baseline.risks.aurocs, strict=True
        )
        diseases = [
            dict(zip(("system", "code"), labels.nodes[label].split(":", 1), strict=True))
            | {"name": labels.names[label], "cases": int(cases), "at_risk": int(at_risk)}
            | {"auroc": float(own), "age_sex_auroc": float(simple)}
            for label, cases, at_risk, own, simple in columns
            if np.isfinite(own)
        ]
        diseases.sort(key=lambda disease: -disease["cases"])
        return {"diseases": diseases} | super().details(schema, baselines)


class FirstDiagnoses(TimeToEvent):
    name = "onset"
    headline = "mean_auroc"
    shown = ("mean_auroc", "calibration_slope")

    def fit_calibrator(
        self, schema: "Schema", scored: Scored, train: Ragged, threshold: float | None
    ) -> Calibrator:
        assert isinstance(train, Onsets)
        positives, totals = np.zeros((2, len(GRID)))
        for chunk, scores in scored:
            (cases, weights), places = onsets(chunk).table(scores.shape[1]), cells(scores)
            totals += np.bincount(places.ravel(), weights.ravel(), len(GRID))
            positives += np.bincount(places[cases], weights[cases], len(GRID))
        calibration, steps = Calibration.fit(positives, totals), steps_of(train.follow_up)
        shares = np.linspace(0, 1, _HAZARDS, endpoint=False)
        usual = calibration(GRID[np.searchsorted(totals.cumsum(), shares * totals.sum())])
        curve = fit_curve(steps, cumulative(train.days, train.onset_weights, steps), usual[:, None])
        return Calibrator(strata=(Stratum(calibration=calibration),), curve=curve)

    def offered(self, examples: Examples, scores: Floats) -> Floats:
        return np.where(onsets(examples).had.dense(scores.shape[1]), -np.inf, scores)

    def select(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        return top(self.offered(output.examples, output.scores), _TOP)

    def measure_chunk(self, output: ModelOutput, scoring: Scoring, observer: Observer) -> Measured:
        schema, calibrator, chunk, scores = output
        answers, patients, by_span = onsets(chunk), chunk.patients[chunk.owners], []
        at_risk, diseases = ~answers.had.dense(schema.labels.size), scored_diseases(answers.cases)
        for span in scored_spans(schema, calibrator):
            risks = calibrator.risks(scores, span.days)
            truth, weights = answers.within(span.days, schema.spans.index(span))
            by_span.append(ScoredChunk.of(risks, truth, at_risk, weights, diseases, patients))
        observer.add(chunk, risks, self.select(output, PredictOptions()))
        return by_span, answers.follow_up, diseases

    def result(
        self, schema: "Schema", calibrator: Calibrator, chunks: Sequence[Measured], scoring: Scoring
    ) -> OnsetResult:
        spans, (scored, follow_ups, diseases) = scored_spans(schema, calibrator), zip(*chunks, strict=True)
        require_follow_up(FollowUp.join(follow_ups), spans, scoring=True)
        by_span = {
            str(span): DiseaseRisks.join(diseases[0], [chunk[place] for chunk in scored])
            for place, span in enumerate(spans)
        }
        return OnsetResult(by_span[str(spans[-1])], by_span)

    def caution(self, examples: Examples) -> str | None:
        cases = onsets(examples).cases
        if cases.max() >= MIN_CASES:
            return None
        return (
            f"No diagnosis has {MIN_CASES} cases among the scored questions, so the mean AUROC is over all "
            f"{np.count_nonzero(cases):,} that have any, and is rough. Training with {option('rollup')} "
            "helps."
        )

    def columns(self, output: ModelOutput, cohort: Cohort, wanted: PredictOptions) -> Columns:
        scores = self.offered(output.examples, output.scores)
        selected = top(scores, _TOP)
        shown = top(scores, wanted.top) if wanted.top else selected
        listed = ranked_cells(scores, shown, are_best=True)
        columns = label_columns(output, cohort, selected, listed)
        return for_each_span(columns, output.schema, output.calibrator, scores[listed[0], listed[1], None])


def onsets(examples: Examples) -> Onsets:
    assert isinstance(examples.answers, Onsets)
    return examples.answers
