"""Answers that are sets of codes: results by kind of code, by group of patients, and for each class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.report import charts
from medarbor.report.curves import Histogram
from medarbor.report.disclosure import MIN_PATIENTS, TOO_FEW, Disclosure, is_small
from medarbor.report.evidence import Evidence
from medarbor.report.groups import Grouping, group_table, large_groups, listed_labels
from medarbor.report.table import Estimate, ReportTable, estimate, percent
from medarbor.report.views.base import View
from medarbor.targets.base import Observer, Result
from medarbor.targets.labels import LabelResult
from medarbor.targets.metrics.label_sets import QUARTERS
from medarbor.targets.metrics.names import metric_title

_HISTORY = {0: "none", 1: "1", 2: "2", 3: "3 or 4", 5: "5 to 9", 10: "10 or more"}
_NOVELTY = ("_new", "_repeated")


class Sums(Observer):
    """One model's counts by label and by probability. Their size does not grow with the visits."""

    def __init__(self, labels: int) -> None:
        self.hits, self.selected, self.predicted = np.zeros((3, labels))
        self.patients = np.zeros((4, labels))
        """Those with a hit, a miss, a false alarm, and a label that was rightly left out."""
        self.histogram = Histogram()

    def add(self, examples: Examples, probabilities: Floats, selected: Flags) -> None:
        truth, starts = examples.answers.dense(len(self.hits)), examples.offsets[:-1]
        self.hits += (selected & truth).sum(0)
        self.selected += selected.sum(0)
        self.predicted += probabilities.sum(0)
        cells = selected & truth, ~selected & truth, selected & ~truth, ~selected & ~truth
        self.patients += [np.logical_or.reduceat(cell, starts).sum(0) for cell in cells]
        self.histogram.add(probabilities.ravel(), truth.ravel(), starts * len(self.hits))

    def merge(self, other: "Sums") -> None:
        self.hits += other.hits
        self.selected += other.selected
        self.predicted += other.predicted
        self.patients += other.patients
        self.histogram.merge(other.histogram)

    def ratios(self, numerators: Floats, denominators: Floats | Ints) -> list[str]:
        """A ratio of these counts for each label. Any of them would tell the label's small cells."""
        small = is_small(self.patients).any(axis=0)
        return [
            TOO_FEW if hidden else f"{a / b:.2f}" if b else "n/a"
            for a, b, hidden in zip(numerators, denominators, small, strict=True)
        ]


class LabelView(View):
    template = "labels.html"

    def observer(self) -> Sums:
        return Sums(self.schema.labels.size)

    def curves(self, evidence: Evidence) -> list[charts.Chart]:
        limits: dict[str, Any] = {"xlim": (0, 1.01), "ylim": (0, 1.01)}
        calibration = charts.panel(
            "Calibration", xlabel="predicted probability", ylabel="share recorded", **limits
        )
        precision = charts.panel("Precision and recall", xlabel="recall", ylabel="precision", **limits)
        calibration.plot([0, 1], [0, 1], **charts.GUIDE)
        for name in evidence.compared:
            histogram, line = evidence.observed[name].histogram, charts.line(evidence, name)
            calibration.plot(*histogram.calibration().select("predicted", "observed"), **line)
            precision.plot(*histogram.by_threshold().select("sensitivity", "ppv"), **line)
        return [
            charts.chart(
                calibration, "All codes of all visits. On the diagonal, probabilities mean what they say."
            ),
            charts.chart(
                precision,
                "Precision is the share of predicted codes that were recorded, and recall the share of "
                "recorded codes that were predicted.",
            ),
        ]

    def overall(self, evidence: Evidence) -> ReportTable:
        metrics = [m for m in _first(evidence).metrics if not m.endswith((*QUARTERS, *_NOVELTY))]
        averaged = "within each patient first" if evidence.assessment.scoring.per_patient else "over visits"
        return self.by_metric(evidence, "All scored visits", metrics, f"Averaged {averaged}.")

    def tables(self, evidence: Evidence, disclosure: Disclosure) -> list[ReportTable]:
        visits = _first(evidence).visits
        metrics = [
            metric
            for metric, below in zip(visits.names, visits.denominators.T, strict=True)
            if len(np.unique(visits.patients[below > 0])) >= MIN_PATIENTS
        ]
        novelty = "A code is repeated if the patient has had it at any earlier visit."
        novelty += " New codes are ranked among the new ones only." * (not self.schema.task.history_lag)
        quarters = "The codes of each quarter make up a quarter of all occurrences in training."
        return [
            self.by_metric(evidence, caption, [m for m in metrics if m.endswith(endings)], note)
            for caption, endings, note in (
                ("New against repeated codes", _NOVELTY, novelty),
                ("By how common a code is", QUARTERS, quarters),
            )
        ]

    def by_groups(
        self, evidence: Evidence, groupings: Sequence[Grouping], disclosure: Disclosure
    ) -> list[ReportTable]:
        """First by the number of earlier visits."""
        steps = evidence.examples.batch.visits
        earlier = steps.step_numbers[steps.asked] + (not self.schema.task.history_lag)
        bands = np.searchsorted(list(_HISTORY), earlier, side="right") - 1
        grouping = Grouping("earlier visits", list(_HISTORY.values()), bands)
        history = self.by_group(evidence, grouping, Disclosure(evidence.examples.owners))
        # Each patient passes through these groups, so two sizes differ by those whose record stops between.
        rows = [[row[0], *row[-len(evidence.compared) :]] for row in history.rows]
        history = replace(history, header=[grouping.title, *evidence.compared], rows=rows)
        return [history, *super().by_groups(evidence, groupings, disclosure)]

    def by_group(self, evidence: Evidence, grouping: Grouping, disclosure: Disclosure) -> ReportTable:
        metric, patients = self.schema.task.target_type.headline, evidence.examples.owners

        def within(result: Result, inside: Flags) -> Estimate:
            visits = _labels(result).visits
            column = [visits.names.index(metric)]
            numerators, denominators = visits.numerators[:, column], visits.denominators[:, column]
            sums = replace(visits, names=(metric,), numerators=numerators, denominators=denominators)
            sums = sums.where(inside)
            sums = sums.within_patients() if evidence.assessment.scoring.per_patient else sums
            return estimate(metric, sums.values().get(metric), sums.intervals().get(metric))

        large, results = large_groups(grouping, patients, disclosure), evidence.compared
        cells = [[within(result, inside) for result in results.values()] for inside in large.members()]
        caption = f"{metric_title(metric)} by {grouping.title}"
        return group_table(large, patients, caption, ["visits", *results], cells)

    def by_label(self, evidence: Evidence) -> ReportTable:
        """Commonest first. A single predictor gets more columns than one of several."""
        labels, answers = self.schema.labels, evidence.examples.answers
        visible = listed_labels(evidence.examples, labels.size)
        true = np.bincount(answers.values, minlength=labels.size)
        columns = {"recorded": list(map(percent, true / len(answers)))}
        if len(evidence.predictors) == 1:
            sums = evidence.observed[next(iter(evidence.predictors))]
            columns["predicted"] = list(map(percent, sums.predicted / len(answers)))
            columns["precision"] = sums.ratios(sums.hits, sums.selected)
            columns["recall"] = sums.ratios(sums.hits, true)
        for name in evidence.compared:
            if name.removeprefix("local ") != "frequency":
                sums = evidence.observed[name]
                columns[f"F1, {name}"] = sums.ratios(2 * sums.hits, sums.selected + true)
        order = np.argsort(-true, kind="stable")
        rows = [
            [
                labels.nodes[i].partition(":")[2],
                labels.names[i],
                f"{true[i]:,}",
                *(c[i] for c in columns.values()),
            ]
            for i in order[visible[order]].tolist()
        ]
        note = (
            f"{len(rows):,} of {labels.size:,} classes. The others would tell a count of under "
            f"{MIN_PATIENTS} patients. "
        ) * (len(rows) < labels.size)
        note += (
            "Percentages are of scored visits. The other figures are for the recommended sets: F1 is the "
            f"harmonic mean of precision and recall. They need no or at least {MIN_PATIENTS} patients with "
            "a hit, and likewise with a miss and with a false alarm."
        )
        return ReportTable("Each class", ["code", "name", "visits", *columns], rows, note, words=2)


def _labels(result: Result) -> LabelResult:
    assert isinstance(result, LabelResult)
    return result


def _first(evidence: Evidence) -> LabelResult:
    return _labels(next(iter(evidence.results.values())))
