"""An outcome over time: the results at each span, and its cumulative incidence by group of risk."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.report import charts
from medarbor.report.disclosure import HIDDEN, MIN_PATIENTS, Disclosure, is_small, roughly
from medarbor.report.table import Cell, ReportTable, estimate, percent, term
from medarbor.study.spans import Span
from medarbor.targets.metrics.follow_up import FollowUp
from medarbor.targets.metrics.names import is_of_ranking
from medarbor.targets.risk import RiskResult, TimeToEventResult

_CUTS = ((0.25, 0.5, 0.75), (1 / 3, 2 / 3), (0.5, 0.8), (0.7, 0.9), (0.5,), (0.75,), (0.9,), ())
"""Shares of the questions by rising risk. Those are taken that first leave no group with few cases."""
_METRICS = ("auroc", "mean_auroc", "concordance", "brier", "observed_over_expected", "calibration_slope")
_POINTS = 80
_UNITS = {"years": 365.25, "months": 365.25 / 12, "days": 1.0, "hours": 1 / 24}


def spans_with_enough_cases(cases: Mapping[str, Flags], patients: Ints) -> list[str]:
    """Those of some rising spans with enough cases within them, and between them and the next."""
    kept: list[str] = []
    for span in reversed(list(cases)):
        later = cases[kept[0]] & ~cases[span] if kept else cases[span]
        if not any(is_small(len(np.unique(patients[some]))) for some in (cases[span], later)):
            kept.insert(0, span)
    return kept


def by_span(name: str, result: TimeToEventResult, spans: Sequence[Span], shown: Sequence[str]) -> ReportTable:
    """What tells the number of cases is given only for the `shown` spans."""
    rows: list[list[Cell]] = []
    columns = {span.words: (result.by_span[str(span)], str(span) in shown) for span in spans}
    rows.append(["Mean risk", *(percent(risks.expected) for risks, _ in columns.values())])
    rows.append(["Observed", *(percent(risks.observed) if ok else HIDDEN for risks, ok in columns.values())])
    figures = [(risks.values(), risks.intervals(), ok) for risks, ok in columns.values()]
    for metric in (metric for metric in result.metrics if metric in _METRICS):
        is_ranking = is_of_ranking(metric)
        cells = (
            estimate(metric, values.get(metric), intervals.get(metric)) if ok or is_ranking else HIDDEN
            for values, intervals, ok in figures
        )
        rows.append([term(metric).name, *cells])
    note = "Observed is the cumulative incidence, which allows for censoring and competing events."
    if len(shown) < len(spans):
        note += f" Hidden figures would tell a count of under {MIN_PATIENTS} cases."
    return ReportTable(f"At each span, for {name}", ["within", *columns], rows, note)


def incidence(
    result: RiskResult, follow_up: FollowUp, spans: Sequence[Span], disclosure: Disclosure
) -> list[ReportTable | charts.Chart]:
    """The figure, and its numbers at risk."""
    names, groups = _risk_groups(result.risks.scores, disclosure)
    last = spans[-1].days if spans else float(np.quantile(follow_up.durations, 0.9)) or 1.0
    unit = next((name for name, days in _UNITS.items() if last >= 3 * days), "hours")
    ticks = _ticks(last / _UNITS[unit])

    axes = charts.panel(
        "Cumulative incidence by risk", xlabel=f"{unit} after the question", ylabel="had the outcome"
    )
    days = np.linspace(0, last, _POINTS + 1)
    for group, name in reversed(list(enumerate(names))):
        inside, colour = (
            groups == group,
            charts.RISING[group * (len(charts.RISING) - 1) // max(len(names) - 1, 1)],
        )
        axes.plot(days / _UNITS[unit], _smoothed(follow_up.take(inside), days), color=colour, label=name)
        predicted = [result.by_span[str(span)].scores[inside].mean() for span in spans]
        axes.plot([span.days / _UNITS[unit] for span in spans], predicted, "o", color=colour, clip_on=False)
    axes.set(xlim=(0, last / _UNITS[unit]), ylim=(0, None), xticks=ticks)
    charts.in_percent(axes.yaxis)
    caption = "Lines are what was observed, smoothed." + " Dots are each group's mean risk." * bool(spans)
    at_risk, is_exact = _at_risk(follow_up, names, groups, ticks * _UNITS[unit], disclosure)
    header = [f"{unit} after", *(f"{tick:g}" for tick in ticks)]
    note = "Questions that are still followed, with no outcome or competing event so far."
    note += "" if is_exact else " They are rounded, since few leave between some times."
    return [charts.chart(axes, caption), ReportTable("Numbers at risk", header, at_risk, note)]


def _ticks(last: float) -> Floats:
    """Whole numbers from 0, up to the last if that can be."""
    steps = next((steps for steps in (5, 4, 3, 6) if abs(last - steps * round(last / steps)) < 1e-6), 0)
    return np.linspace(0, last, steps + 1) if steps else np.arange(0, last, max(np.ceil(last / 5), 1))


def _risk_groups(scores: Floats, disclosure: Disclosure) -> tuple[list[str], Ints]:
    for shares in _CUTS:
        groups = np.searchsorted(np.quantile(scores, shares), scores)
        sizes = np.bincount(groups, minlength=len(shares) + 1)
        if shares and sizes.all() and disclosure.release(groups, by_outcome=True):
            names = [
                "lowest",
                *(["middle"] if len(shares) == 2 else ["second", "third"][: len(shares) - 1]),
                "highest",
            ]
            return [
                f"{name} {size / len(scores):.0%}" for name, size in zip(names, sizes, strict=True)
            ], groups
    return ["everyone"], np.zeros(len(scores), np.int64)


def _smoothed(follow_up: FollowUp, days: Floats) -> Floats:
    """The cases of each step are spread over its neighbours, so the curve keeps both its ends."""
    steps = np.diff(follow_up.incidence(days[1:]), prepend=0)
    width = 0.5 * _POINTS / max(follow_up.cases(days[-1]).sum(), 1) ** 0.5
    return np.append(0, gaussian_filter1d(steps, max(width, 1)).cumsum())


def _at_risk(
    follow_up: FollowUp, names: list[str], groups: Ints, days: Floats, disclosure: Disclosure
) -> tuple[list[list[str]], bool]:
    """A row for each group, and whether the counts are exact."""
    reached = np.searchsorted(days, follow_up.durations, side="right")
    is_exact = disclosure.release(groups * (len(days) + 1) + reached)
    rows = []
    for group, name in reversed(list(enumerate(names))):
        counts = follow_up.take(groups == group).at_risk(days).tolist()
        rows.append([name, *(f"{count:,}" if is_exact else roughly(count, "") for count in counts)])
    return rows, is_exact
