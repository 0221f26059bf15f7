"""An answer that is the risk of one outcome: its curves, thresholds, groups, and course over time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags
from medarbor.report import over_time
from medarbor.report.charts import Chart
from medarbor.report.disclosure import HIDDEN, Disclosure, is_small
from medarbor.report.evidence import Evidence
from medarbor.report.groups import Grouping, group_table, large_groups
from medarbor.report.risk_charts import RiskCharts
from medarbor.report.table import Cell, Estimate, ReportTable, estimate, percent
from medarbor.report.thresholds import alarm_table, threshold_table
from medarbor.report.views.base import View
from medarbor.study.spans import Span
from medarbor.targets.metrics.alarms import is_repeated
from medarbor.targets.metrics.risk import Risks, area_under_roc, ranked_sums
from medarbor.targets.metrics.sums import interval, resampling_weights
from medarbor.targets.risk import RiskResult


class RiskView(View):
    """Unless it names a span, everything is for the longest."""

    template = "risk.html"

    def outcomes(self, examples: Examples) -> Flags:
        return examples.answers.lengths > 0

    def hides_rate(self, evidence: Evidence) -> bool:
        risks = _leading(evidence).risks
        classes = risks.labels, ~risks.labels, ~risks.labels & (risks.weights > 0)
        return any(is_small(len(np.unique(risks.patients[members]))) for members in classes)

    def calibration(self, evidence: Evidence) -> str:
        """The verdict's, less any span whose observed rate would tell its few cases."""
        if not (said := super().calibration(evidence)):
            return ""
        result = _leading(evidence)
        by_span = {span: result.by_span[span] for span in _shown_spans(result)}
        if len(by_span) < len(result.by_span):
            _, said = replace(result, by_span=by_span).calibration() or (None, "")
        return said

    def curves(self, evidence: Evidence) -> list[Chart]:
        if self.hides_rate(evidence):
            return []
        spans = self._spans(evidence)
        risks = {name: result.risks for name, result in _results(evidence).items()}
        return RiskCharts(evidence, risks, spans[-1].words if len(spans) > 1 else "").all()

    def by_group(self, evidence: Evidence, grouping: Grouping, disclosure: Disclosure) -> ReportTable:
        everyone = {name: each.risks for name, each in _results(evidence).items() if name in evidence.ranking}
        name, first = next(iter(everyone.items()))
        large = large_groups(grouping, first.patients, disclosure)
        with_rate = disclosure.release_some(large.groups, np.ones(len(large.names), bool), by_outcome=True)
        cells: list[list[Cell]] = []
        for inside, has_rate in zip(large.members(), with_rate, strict=True):
            own = first.where(inside)
            if has_rate:
                aurocs = (_auroc(risks.where(inside)) for risks in everyone.values())
                cells.append([percent(own.expected), percent(own.observed), *aurocs])
            else:
                cells.append([percent(own.expected), *[HIDDEN] * (1 + len(everyone))])
        header = ["questions", f"mean risk, {name}", "observed", *(f"AUROC, {name}" for name in everyone)]
        return group_table(large, first.patients, f"By {grouping.title}", header, cells)

    def tables(self, evidence: Evidence, disclosure: Disclosure) -> Iterator[ReportTable]:
        times, spans = evidence.examples.times, self._spans(evidence)
        within = f", within {spans[-1].words}" if len(spans) > 1 else ""
        for name in evidence.models:
            result = _results(evidence)[name]
            if evidence.study.every or is_repeated(result.risks.patients, times):
                durations = result.follow_up.durations if result.follow_up else None
                yield alarm_table(name + within, result.risks, times, durations, disclosure)
            yield threshold_table(name + within, result.risks, disclosure)

    def over_time(self, evidence: Evidence, disclosure: Disclosure) -> list[list[ReportTable | Chart]]:
        (name, result), *_ = _results(evidence).items()
        if result.follow_up is None or self.hides_rate(evidence) or not result.risks.labels.any():
            return []
        spans, results = self._spans(evidence), _results(evidence)
        parts = [over_time.incidence(result, result.follow_up, spans, disclosure)]
        shown = _shown_spans(result)
        if len(spans) > 1:
            parts += [[over_time.by_span(model, results[model], spans, shown)] for model in evidence.models]
        for span in (span for span in spans[:-1] if str(span) in shown):
            risks = {
                model: each.by_span[str(span)] for model, each in results.items() if str(span) in each.by_span
            }
            if risks[name].labels.any():
                figures = RiskCharts(evidence, risks, span.words)
                parts.append([figures.calibration(), figures.decision()])
                parts.append([threshold_table(f"{name}, within {span.words}", risks[name], disclosure)])
        return parts

    def _spans(self, evidence: Evidence) -> list[Span]:
        return [span for span in evidence.schema.spans if str(span) in _leading(evidence).by_span]


def _results(evidence: Evidence) -> dict[str, RiskResult]:
    return {name: result for name, result in evidence.compared.items() if isinstance(result, RiskResult)}


def _leading(evidence: Evidence) -> RiskResult:
    return next(iter(_results(evidence).values()))


def _shown_spans(result: RiskResult) -> list[str]:
    cases = {span: risks.labels for span, risks in result.by_span.items()}
    return over_time.spans_with_enough_cases(cases, result.risks.patients)


def _auroc(risks: Risks) -> Estimate:
    """Alone, since resampling all the metrics for each group would take far longer."""
    patients, owners = np.unique(risks.patients, return_inverse=True)
    ranked = ranked_sums(risks.scores, risks.labels, owners, len(patients), risks.weights)
    weights = [np.ones((1, len(patients))), *resampling_weights(len(patients))]
    value, *draws = np.concatenate([area_under_roc(*(sums(each.T) for sums in ranked)) for each in weights])
    return (
        estimate("auroc", value, interval(np.array(draws))) if np.isfinite(value) else estimate("auroc", None)
    )
