"""An evaluation's result in words: whether the model beats the baselines, and whether it is calibrated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from medarbor.targets.base import Result
from medarbor.targets.metrics.names import metric_title
from medarbor.targets.metrics.sums import interval
from medarbor.tasks.base import Task

LEAST_PATIENTS = 20
"""With fewer, a bootstrap interval is too narrow to decide anything by."""
_ADVICE = (
    "To suit it to this data, run `medarbor recalibrate RUN DATA --out NEW`, which refits its probabilities, "
    "or `medarbor train DATA --task {task} --init RUN --out NEW`, which goes on training a network and can "
    "also improve its ranking."
)


class Lead(NamedTuple):
    """The model's figure less a baseline's, with its 95% paired bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Verdict:
    headline: str
    beats_baselines: bool | None
    """None where the patients are too few, or too alike, to tell."""
    leads: dict[str, Lead]
    margin: str
    calibrated: bool | None
    calibration: str
    advice: str
    lacking: str = ""
    """Names the inputs that the model relies on heavily and the data lacks."""
    limits: str = ""
    """What the study's answers cannot show, such as outcomes at other sites."""

    @property
    def sentences(self) -> list[str]:
        parts = [self.headline, self.margin, self.calibration, self.limits, self.lacking, self.advice]
        return list(filter(None, parts))

    def to_dict(self) -> dict[str, Any]:
        return {
            "text": " ".join(self.sentences),
            "beats_rules": self.beats_baselines,
            "calibrated": self.calibrated,
            "leads": {baseline: lead._asdict() for baseline, lead in self.leads.items()},
        }


def judge(
    model: str,
    result: Result,
    baselines: Mapping[str, Result],
    task: Task,
    *,
    other_data: bool,
    flattered: bool,
) -> Verdict:
    """It must beat each baseline, so the test needs no correction for there being two."""
    metric = task.target_type.headline
    leads, title = {}, metric_title(metric)
    for name, baseline in baselines.items():
        if metric in result.intervals and metric in baseline.intervals:
            gaps = result.draws(metric) - baseline.draws(metric)
            leads[name] = Lead(result.metrics[metric] - baseline.metrics[metric], *interval(gaps))
    kind = "local" if any(name.startswith("local ") for name in baselines) else "simple"
    these = f"the {kind} baselines" if len(baselines) > 1 else f"the baseline {next(iter(baselines))}"
    beats, margin = None, ""
    if not leads:
        headline = f"These patients' answers give no {title}, so {model} cannot be judged."
    else:
        best = min(leads, key=lambda name: leads[name].value)
        lead, few = leads[best], len(result.patients) < LEAST_PATIENTS
        beats = None if few else all(each.low > 0 for each in leads.values())
        if few:
            headline = f"Too few patients were scored to tell whether {model} beats {these}."
        elif beats:
            headline = f"{model} beats {these}{', but it was trained on some of these patients' * flattered}."
        else:
            headline = f"{model} does not {'beat' if lead.value <= 0 else 'clearly beat'} {these}."
        rival = f"the better baseline, {best}" if len(baselines) > 1 else best
        margin = (
            f"Its {title.replace('Mean', 'mean')} is {result.metrics[metric]:.3f}, against "
            f"{baselines[best].metrics[metric]:.3f} for {rival}: "
            f"a difference of {lead.value:+.3f} (95% paired interval {lead.low:+.3f} to {lead.high:+.3f})."
        )
        for name, other in leads.items():
            if other.low <= 0 < lead.low:
                margin += f" Against {name}, the interval is {other.low:+.3f} to {other.high:+.3f}."
    calibrated, calibration = (beats is not None and result.calibration()) or (None, "")
    advice = _ADVICE.format(task=task.target) if other_data and False in (beats, calibrated) else ""
    return Verdict(headline, beats, leads, margin, calibrated, calibration, advice)
