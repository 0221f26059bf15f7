"""Answers that are a risk for each diagnosis: the curves of all of them together, and each one's AUROC."""

from dataclasses import replace
from itertools import islice

import numpy as np

from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, patients_in
from medarbor.report import over_time
from medarbor.report.charts import Chart
from medarbor.report.disclosure import HIDDEN, MIN_PATIENTS, TOO_FEW, Disclosure, is_small
from medarbor.report.evidence import Evidence
from medarbor.report.groups import Grouping, group_table, large_groups, listed_labels
from medarbor.report.risk_charts import RiskCharts
from medarbor.report.table import Cell, ReportTable, estimate, percent
from medarbor.report.thresholds import threshold_table
from medarbor.report.views.base import View
from medarbor.targets.base import Observer
from medarbor.targets.metrics.risk import Risks
from medarbor.targets.metrics.sums import interval, resampling_weights
from medarbor.targets.onset import OnsetResult, onsets

MOST_RISKS = 1_000_000
_BATCHES = 10
"""Of resamples, for a group's interval. Each ranks every disease again."""


class Sample(Observer):
    """A model's risks with their outcomes: all, or a random `share` that is the same for every model."""

    def __init__(self, days: float) -> None:
        self.days, self.share, self._parts, self._rng = days, 1.0, list[Risks](), np.random.default_rng(0)

    def add(self, examples: Examples, probabilities: Floats, selected: Flags) -> None:
        asked = ~onsets(examples).had.dense(probabilities.shape[1])
        patients = examples.patients[examples.owners].repeat(asked.sum(1))
        labels, weights = onsets(examples).within(self.days, -1)
        self.keep(Risks(probabilities[asked], labels[asked], patients, weights[asked]))

    def merge(self, other: "Sample") -> None:
        for part in other._parts:
            self.keep(part, other.share)

    def keep(self, part: Risks, its_share: float = 1) -> None:
        """`its_share` is the share of some risks that the part holds."""
        while self.share > its_share:
            self._halve()
        self._parts.append(part.where(self._rng.random(len(part.scores)) < self.share / its_share))
        while sum(len(each.scores) for each in self._parts) > MOST_RISKS:
            self._halve()

    def _halve(self) -> None:
        self.share /= 2
        self._parts = [each.where(self._rng.random(len(each.scores)) < 0.5) for each in self._parts]

    def risks(self) -> Risks:
        columns = zip(*((it.scores, it.labels, it.patients, it.weights) for it in self._parts), strict=True)
        scores, labels, patients, weights = map(np.concatenate, columns)
        return Risks(scores.astype(float), labels, patients, weights)


class OnsetView(View):
    template = "onset.html"

    def observer(self) -> Sample:
        return Sample(self.schema.spans[-1].days)

    def hides_rate(self, evidence: Evidence) -> bool:
        examples = evidence.examples
        return bool(is_small(len(np.unique(examples.owners[examples.answers.rows]))))

    def curves(self, evidence: Evidence) -> list[Chart]:
        pooled = {name: evidence.observed[name].risks() for name in evidence.compared}
        return [] if self.hides_rate(evidence) else RiskCharts(evidence, pooled, pooled=True).all()

    def over_time(self, evidence: Evidence, disclosure: Disclosure) -> list[list[ReportTable | Chart]]:
        answers, result = onsets(evidence.examples), evidence.results[evidence.models[0]]
        assert isinstance(result, OnsetResult)
        if len(result.by_span) < 2:
            return []
        cases = {str(span): answers.days <= span.days for span in self.schema.spans}
        shown = over_time.spans_with_enough_cases(cases, evidence.examples.owners[answers.rows])
        return [[over_time.by_span(evidence.models[0], result, self.schema.spans, shown)]]

    def groupings(self, examples: Examples, groupings: list[Grouping]) -> list[Grouping]:
        """Results are kept by patient, so each patient is in the group of their first question."""
        firsts = examples.offsets[examples.owners]
        return [replace(grouping, groups=grouping.groups[firsts]) for grouping in groupings]

    def tables(self, evidence: Evidence, disclosure: Disclosure) -> list[ReportTable]:
        """A threshold flags pairs of a question and a diagnosis, whose counts are an account of their own."""
        pooled = {name: evidence.observed[name].risks() for name in evidence.models}
        first = next(iter(pooled.values()))
        pairs = Disclosure(first.patients, first.labels)
        return [threshold_table(name, risks, pairs) for name, risks in pooled.items()]

    def by_group(self, evidence: Evidence, grouping: Grouping, disclosure: Disclosure) -> ReportTable:
        examples, results = evidence.examples, evidence.ranking
        metric = self.schema.task.target_type.headline
        firsts, has_onset = examples.offsets[:-1], examples.answers.lengths > 0

        def cells(inside: Flags) -> list[Cell]:
            if len(np.unique(examples.owners[inside & has_onset])) < MIN_PATIENTS:
                return [TOO_FEW] * len(results)
            mine = inside[firsts]
            drawn = np.concatenate([[np.ones(mine.sum())], *islice(resampling_weights(mine.sum()), _BATCHES)])
            weights = np.zeros((len(drawn), len(examples)))
            weights[:, mine] = drawn
            figures = (result.weighted(metric, weights) for result in results.values())
            return [
                estimate(metric, f[0], interval(f[1:])) if np.isfinite(f[0]) else TOO_FEW for f in figures
            ]

        large = large_groups(grouping, examples.owners, disclosure)
        caption = f"Mean AUROC by {grouping.title}"
        rows = [cells(inside) for inside in large.members()]
        return group_table(large, examples.owners, caption, ["questions", *results], rows)

    def by_label(self, evidence: Evidence) -> ReportTable:
        labels, examples = self.schema.labels, evidence.examples
        results = {name: r.risks for name, r in evidence.ranking.items() if isinstance(r, OnsetResult)}
        first = next(iter(results.values()))
        listed = listed_labels(examples, labels.size)
        had, observed, rows = onsets(examples).had, onsets(examples).incidences(), []
        had_it = patients_in(had.values, examples.owners[had.rows], labels.size)
        for i in np.argsort(-first.cases, kind="stable").tolist():
            label, cases, at_risk = first.diseases[i], first.cases[i], first.at_risk[i]
            if not listed[label] or not np.isfinite(first.aurocs[i]) or is_small(at_risk - cases):
                continue
            figures = [f"{at_risk:,}", f"{cases:,}", percent(observed[label])]
            if is_small(had_it[label]):  # they are all who were asked, less those at risk
                figures = [HIDDEN, f"{cases:,}", HIDDEN]
            aurocs = (f"{risks.aurocs[i]:.3f}" for risks in results.values())
            rows.append([labels.nodes[label].partition(":")[2], labels.names[label], *figures, *aurocs])
        note = (
            f"{len(rows):,} of the run's {labels.size:,} diagnoses; the others have too few cases here. The "
            f"mean AUROC is over {len(first.diseases):,}. At risk and cases count questions, and the rate "
            "allows for censoring."
        )
        header = ["code", "name", "at risk", "cases", "rate", *(f"AUROC, {name}" for name in results)]
        return ReportTable("Each diagnosis", header, rows, note, words=2)
