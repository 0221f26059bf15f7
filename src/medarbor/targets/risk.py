"""An answer that is the risk of one outcome, by each of the study's spans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints, Ragged
from medarbor.options import PredictOptions, Scoring
from medarbor.study.spans import Span
from medarbor.targets.base import Columns, ModelOutput, Observer, Result, Scored, Target, judged
from medarbor.targets.metrics.calibrator import Calibrator, Stratum, fit_curve
from medarbor.targets.metrics.follow_up import FollowUp
from medarbor.targets.metrics.risk import METRICS, Risks, recalibration
from medarbor.targets.metrics.risk_by_disease import DiseaseRisks
from medarbor.targets.times_to_event import Outcomes, TimesToEvent, require_follow_up, steps_of

if TYPE_CHECKING:
    from torch import Tensor

    from medarbor.tasks.schema import Schema

_FEW_CASES = 100
_CLOSE = 0.1
"""How far a figure of calibration may be from its ideal."""
_IDEALS = {
    "calibration_intercept": (0, "too high overall", "too low overall"),
    "calibration_slope": (1, "too extreme", "too close to the mean"),
}
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
Measured = tuple[Floats, FollowUp, Ints]
"""For each question: its risk by each span, its follow-up and its patient."""


@dataclass(frozen=True)
class TimeToEventResult(Result):
    """What the results for one outcome and for many diseases share. `risks` is for the longest span."""

    risks: Risks | DiseaseRisks
    by_span: Mapping[str, Risks | DiseaseRisks] = field(default_factory=dict)
    names: ClassVar[tuple[str, ...]]
    """The metrics, in the order of the columns that `risks` gives."""

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.risks.values()

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return self.risks.intervals()

    def weighted(self, metric: str, weights: Floats) -> Floats:
        return self.risks.weighted(weights)[:, self.names.index(metric)]

    def draws(self, metric: str) -> Floats:
        return self.risks.draws[:, self.names.index(metric)]

    def calibration(self) -> tuple[bool | None, str] | None:
        """By the slope and the intercept at the longest span, and by the intercept at each shorter one."""
        ideals = {metric: ideal for metric, ideal in _IDEALS.items() if metric in self.intervals}
        if not ideals:
            return None
        close, faults = True, []
        for metric, (ideal, if_below, if_above) in ideals.items():
            if abs(self.metrics[metric] - ideal) > _CLOSE:
                close, (low, high) = False, self.intervals[metric]
                faults += [if_below] if high < ideal else [if_above] if low > ideal else []
        *shorter, longest = self.by_span or [""]
        finding = f"within {longest}, " * bool(shorter) + _mean_and_observed(self.risks)
        if "calibration_slope" in ideals:
            slope, (low, high) = self.metrics["calibration_slope"], self.intervals["calibration_slope"]
            finding += f", and the calibration slope, ideally 1, is {slope:.2f} ({low:.2f} to {high:.2f})"
        for span in shorter:
            risks = self.by_span[span]
            low, high = risks.intervals().get("calibration_intercept", (0, 0))
            if (low > 0 or high < 0) and abs(risks.values()["calibration_intercept"]) > _CLOSE:
                own = f"within {span}, {_mean_and_observed(risks)}"
                close, finding = False, f"{finding}; {own}" if faults else f"{own}; {finding}"
                faults = faults or [f"too {'low' if low > 0 else 'high'} within {span}"]
        return judged(close, " and ".join(faults), finding)

    def shorter_spans(self) -> dict[str, Result]:
        shorter = list(self.by_span.items())[:-1]
        return {span: replace(self, risks=risks, by_span={span: risks}) for span, risks in shorter}

    def details(self, schema: "Schema", baselines: dict[str, Result]) -> dict[str, Any]:
        return {"by_span": {span: self._described(span) for span in self.by_span}}

    def _described(self, span: str) -> dict[str, Any]:
        """Only the kinds of metric that the result has: for mere rankings, `score` takes the others out."""
        risks = self.by_span[span]
        return {
            "metrics": {name: value for name, value in risks.values().items() if name in self.metrics},
            "intervals": {name: ends for name, ends in risks.intervals().items() if name in self.metrics},
            "observed": risks.observed,
            "expected": risks.expected if "brier" in self.metrics else None,
        }


def _mean_and_observed(risks: Risks | DiseaseRisks) -> str:
    digits = 1 if risks.observed >= 0.01 else 3
    return f"the mean risk is {risks.expected:.{digits}%} where {risks.observed:.{digits}%} was observed"


@dataclass(frozen=True)
class RiskResult(TimeToEventResult):
    risks: Risks
    by_span: Mapping[str, Risks] = field(default_factory=dict)
    follow_up: FollowUp | None = None
    """None where the labels are yes or no, with no time."""
    names = METRICS

    @property
    def patients(self) -> Ints:
        return np.unique(self.risks.patients)

    def details(self, schema: "Schema", baselines: dict[str, Result]) -> dict[str, Any]:
        """With no times, every case is compared with every non-case, so the concordance is the AUROC."""
        concordance = self.metrics.get("concordance", self.metrics.get("auroc"))
        return {"concordance": concordance} | super().details(schema, baselines)

    def _described(self, span: str) -> dict[str, Any]:
        risks, names = self.by_span[span], ("threshold", "value", "low", "high")
        benefits = np.column_stack([_THRESHOLDS, risks.net_benefit(_THRESHOLDS)]).tolist()
        return super()._described(span) | {
            "cases": int(risks.labels.sum()),
            "censored": int((risks.weights == 0).sum()),
            "net_benefit": [
                dict(zip(names, row, strict=True)) for row in benefits if "brier" in self.metrics
            ],
        }


class TimeToEvent(Target):
    """What one outcome and the onset of many diagnoses share."""

    baselines = ("prevalence", "age_sex")
    unit = "questions"
    monitored = "log-likelihood"

    def loss(self, scores: "Tensor", answers: Ragged) -> "Tensor":
        """`scores` may have a first axis for the members of an ensemble."""
        import torch
        from torch.nn import functional as F

        assert isinstance(answers, TimesToEvent)
        cases, weights = (torch.as_tensor(each).to(scores) for each in answers.table(scores.shape[-1]))
        return F.binary_cross_entropy_with_logits(
            scores, cases.expand_as(scores), weights, reduction="none"
        ).sum(-1)

    def quality(self, examples: Examples, scores: Floats) -> tuple[float, float]:
        import torch

        return -float(self.loss(torch.from_numpy(scores), examples.answers).double().sum()), len(scores)


def scored_spans(schema: "Schema", calibrator: Calibrator) -> Sequence[Span]:
    """A calibrator with no curve gives one risk, which is taken to be for the longest span."""
    return schema.spans if calibrator.curve else schema.spans[-1:]


def for_each_span(columns: Columns, schema: "Schema", calibrator: Calibrator, scores: Floats) -> Columns:
    """Where spans are several or were asked for, each row once for each. `scores` are rows by periods.

    patient_id  score           patient_id  within  score
    A           0.30       ->   A           1y      0.05
                                A           5y      0.30
    """
    if not schema.names_spans:
        return columns
    risks = np.hstack([calibrator.risks(scores, span.days) for span in schema.spans])
    longer: Columns = {}
    for name, values in columns.items():
        if name == "score":
            longer["within"] = np.tile(np.array([str(span) for span in schema.spans], object), len(values))
        longer[name] = values.repeat(len(schema.spans))
    return longer | {"score": risks.ravel()}


class Risk(TimeToEvent):
    name = "risk"
    headline = "auroc"
    shown = ("auroc", "concordance", "auprc", "brier", "calibration_slope")

    def fit_calibrator(
        self, schema: "Schema", scored: Scored, train: Ragged, threshold: float | None
    ) -> Calibrator:
        assert isinstance(train, Outcomes)
        chunks = [(scores, outcomes(chunk).cases, outcomes(chunk).weights) for chunk, scores in scored]
        nothing = np.zeros((0, schema.periods)), train.cases[:0], train.weights[:0]
        scores, cases, weights = map(np.concatenate, zip(nothing, *chunks, strict=True))
        # Validation often has few cases, so training's rates count too.
        known_rates = (train.log_odds, train.weights.sum(0)) if schema.pools_rates else None
        calibration, shifts = recalibration(scores, cases, weights, known_rates)
        calibrator = Calibrator(strata=(Stratum(calibration=calibration),), period_shifts=shifts)
        if not schema.spans or not train.follow_up.has_times:
            return calibrator
        steps = steps_of(train.follow_up, schema.spans)
        hazards = calibration((scores if len(scores) else train.log_odds[None]) + shifts)
        curve = fit_curve(steps, train.follow_up.incidence(steps), hazards)
        return calibrator.model_copy(update={"curve": curve})

    def select(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        """A risk is given whatever its size. The threshold for acting on it is the user's to choose."""
        return np.ones((len(output.scores), 1), bool)

    def measure_chunk(self, output: ModelOutput, scoring: Scoring, observer: Observer) -> Measured:
        schema, calibrator, chunk, scores = output
        ends = [span.days for span in scored_spans(schema, calibrator)]
        risks = np.hstack([calibrator.risks(scores, days) for days in ends] or [calibrator.risks(scores)])
        return risks, outcomes(chunk).follow_up, chunk.patients[chunk.owners]

    def result(
        self, schema: "Schema", calibrator: Calibrator, chunks: Sequence[Measured], scoring: Scoring
    ) -> RiskResult:
        risks, follow_ups, places = zip(*chunks, strict=True)
        order = np.argsort(patients := np.concatenate(places), kind="stable")
        follow_up, spans = FollowUp.join(follow_ups).take(order), scored_spans(schema, calibrator)
        return measure_risks(np.concatenate(risks)[order], spans, follow_up, patients[order])

    def caution(self, examples: Examples) -> str | None:
        cases, questions = len(examples.answers.values), len(examples.answers)
        if cases in (0, questions):
            return f"All {questions:,} scored labels are {int(cases > 0)}: one class, which has no AUROC."
        follow_up = outcomes(examples).follow_up
        if min(cases, questions - cases - follow_up.censored(follow_up.horizon).sum()) < _FEW_CASES:
            return (
                f"The outcome followed {cases:,} of the {questions:,} questions. With under "
                f"{_FEW_CASES} of either class, the figures are rough."
            )
        return None

    def columns(self, output: ModelOutput, cohort: Cohort, wanted: PredictOptions) -> Columns:
        schema, calibrator, examples, scores = output
        columns: Columns = {
            "patient_id": cohort.patient_ids[examples.patients[examples.owners]],
            "time": examples.times,
            "score": calibrator.risks(scores)[:, 0],
        }
        return for_each_span(columns, schema, calibrator, scores)


def measure_risks(risks: Floats, spans: Sequence[Span], follow_up: FollowUp, patients: Ints) -> RiskResult:
    """`risks` are questions by spans, with one column where the outcome has no span."""
    if not follow_up.has_times:
        only = Risks(risks[:, -1], follow_up.cases(follow_up.horizon), patients)
        return RiskResult(only, {str(span): only for span in spans[-1:]})
    require_follow_up(follow_up, spans, scoring=True)
    ends = [span.days for span in spans] or [follow_up.horizon]
    each = [Risks.within(days, own, follow_up, patients) for days, own in zip(ends, risks.T, strict=True)]
    return RiskResult(each[-1], dict(zip(map(str, spans), each, strict=False)), follow_up)


def outcomes(examples: Examples) -> Outcomes:
    assert isinstance(examples.answers, Outcomes)
    return examples.answers
