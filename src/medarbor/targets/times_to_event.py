"""Answers that are a time to an event, of which yes or no is the fully observed case.

A model gives the log-odds of the outcome in each period, among those who have not had it when the period
begins. The periods end at the study's spans:

    --within 1y,3y,5y      |-- period 0 --|------ period 1 ------|------ period 2 ------|
                           0              1y                     3y                     5y

The risk by a span is one less the chance of passing each period up to it, so it never falls with time. Those
with a competing event stay among the non-cases, as in Fine and Gray's model, so a risk is a cumulative
incidence. A censored question counts for the share of each period that it was followed for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.features.ragged import Flags, Floats, Ints, PatientRows, Ragged, offsets_of
from medarbor.features.record import DAY
from medarbor.study.outcomes import NO_EVENT, OUTCOME
from medarbor.study.spans import Span
from medarbor.targets.metrics.follow_up import FollowUp, steps_of_periods

_A_MOMENT = 1e-6
"""In days: what rounding may add to a duration."""


@dataclass(frozen=True)
class TimesToEvent(Ragged):
    """For each question, the labels that came within the longest span, and its follow-up."""

    follow_up: FollowUp

    def take(self, rows: Ints) -> "TimesToEvent":
        labels = super().take(rows)
        return TimesToEvent(labels.values, labels.offsets, self.follow_up.take(rows))

    def table(self, columns: int) -> tuple[Flags, Floats]:
        """For each question and column of its scores: whether it is a case, and its weight in the loss."""
        raise NotImplementedError

    def incidences(self) -> Floats:
        """Each label's cumulative incidence by the longest span, among the questions at risk of it."""
        return self.follow_up.incidence(np.array([self.follow_up.horizon]))


@dataclass(frozen=True)
class Outcomes(TimesToEvent):
    """The answers for one outcome, whose scores have a column for each period."""

    cases: Flags
    weights: Floats

    @staticmethod
    def of(follow_up: FollowUp, spans: Sequence[Span]) -> "Outcomes":
        ends = [span.days for span in spans[:-1]] + [follow_up.horizon]
        steps = steps_of(follow_up, spans)
        cases, weights = np.zeros((2, len(follow_up.events), len(ends)))
        earlier = np.zeros(len(cases), bool)
        for period, (end, days) in enumerate(zip(ends, steps, strict=True)):
            new = follow_up.cases(end) & ~earlier
            exposure = follow_up.exposure(days, follow_up.incidence(days)) * ~earlier
            rate = new.sum() / (exposure.sum() + 1)
            own = np.where(new, case_weights(rate, exposure), exposure)
            cases[:, period], weights[:, period] = new, own * follow_up.age_weights((days[0] + days[-1]) / 2)
            earlier |= new
        labels = Ragged(np.zeros(earlier.sum(), np.int64), offsets_of(earlier.astype(np.int64)))
        return Outcomes(labels.values, labels.offsets, follow_up, cases > 0, weights.astype(np.float32))

    def take(self, rows: Ints) -> "Outcomes":
        some = super().take(rows)
        return Outcomes(some.values, some.offsets, some.follow_up, self.cases[rows], self.weights[rows])

    def table(self, columns: int) -> tuple[Flags, Floats]:
        return self.cases, self.weights

    @cached_property
    def log_odds(self) -> Floats:
        """Of the outcome in each period."""
        cases, others = ((self.weights * which).sum(0, dtype=float) for which in (self.cases, ~self.cases))
        odds: Floats = np.log((cases + 0.5) / (others + 0.5))
        return odds

    def log_loss(self, scores: Floats) -> float:
        return float(
            (self.weights * np.logaddexp(0, np.where(self.cases, -scores, scores), dtype=float)).sum()
        )


def case_weights(rates: Floats | float, exposure: Floats) -> Floats:
    """What a case weighs where a non-case weighs its exposure, so that a fit gives cases over exposure."""
    rates = np.minimum(rates, 0.9)
    weights: Floats = (1 - rates * exposure) / (1 - rates)
    return weights


def steps_of(follow_up: FollowUp, spans: Sequence[Span] = ()) -> Floats:
    """Periods by steps, in days. A period with no end lasts for the longest follow-up."""
    longest = follow_up.durations.max(initial=1, where=np.isfinite(follow_up.durations))
    last = follow_up.horizon if np.isfinite(follow_up.horizon) else longest
    return steps_of_periods(np.array([*(span.days for span in spans[:-1]), last]))


def follow_up_of(questions: PatientRows, spans: Sequence[Span], ages: Floats | None = None) -> FollowUp:
    """From a study's columns. Questions that have no answer yet are taken as followed by no outcome."""
    times, horizon = questions["time"], spans[-1].days if spans else np.inf
    ages = np.full(len(times), np.nan) if ages is None else ages
    durations = questions.columns.get("duration", np.full(len(times), np.nan))
    if np.isnan(durations).all():
        events = questions.columns.get("label", np.zeros(len(times))).astype(np.int64) * OUTCOME
        return FollowUp(np.full(len(times), horizon), events, ages, horizon, has_times=False)
    events = questions["event"].astype(np.int64)
    if "label" in questions.columns:
        durations = np.where((questions["label"] == 0) & (events == NO_EVENT), np.inf, durations)
    return FollowUp(np.minimum(_aligned(times, durations, events, spans), horizon), events, ages, horizon)


def _aligned(times: Ints, durations: Floats, events: Ints, spans: Sequence[Span]) -> Floats:
    """Months and years follow the calendar, so a span's length differs by a day or so among questions.

    Each duration near a span's end is put on the side of its mean length on which it truly lies.
    """
    starts = pl.DataFrame({"time": pl.Series(times, dtype=pl.Datetime("us"))}).with_columns(utc_offset=0)
    aligned: Floats = durations.astype(float)
    for span in spans:
        own = (starts.select(span.after(pl.col("time")).dt.epoch("us")).to_series().to_numpy() - times) / DAY
        # A table that ends follow-up at 365 days means a year.
        shortest = np.minimum(own, span.count * {"y": 365, "mo": 30}.get(span.unit, np.inf))
        reached = (events == NO_EVENT) & (durations >= shortest - _A_MOMENT)
        later, earlier = np.maximum(aligned, span.days + _A_MOMENT), np.minimum(aligned, span.days)
        aligned = np.where(reached | (durations > own + _A_MOMENT), later, earlier)
    return aligned


def require_follow_up(follow_up: FollowUp, spans: Sequence[Span], *, scoring: bool = False) -> None:
    """Refuse a span at which a few questions would have to stand in for all the censored."""
    whom, fewest = ("the scored patients", 3) if scoring else ("the training patients", 10)
    for span in spans:
        reaching = int(follow_up.at_risk(np.array(span.days)))
        censored = int(follow_up.censored(span.days).sum())
        if reaching < min(censored, max(fewest, censored // 100)):
            middle = np.median(follow_up.durations[follow_up.censored(span.days)])
            raise MedarborError(
                f"Too few of {whom} are followed for {span}: {reaching:,} of {len(follow_up.events):,} "
                f"questions reach it, and {censored:,} are censored before it, half of them within "
                f"{middle:,.0f} days.",
                f"Give a shorter {option('within')}, or data with longer follow-up.",
            )
