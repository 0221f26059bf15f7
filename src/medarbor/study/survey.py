"""The few facts about the whole data that a study needs. One pass over the shards finds them all."""

import logging
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import polars as pl

from medarbor.events.schema import IS_FACT, KINDS
from medarbor.events.table import Events
from medarbor.study.times import IS_CARE, LONGEST_STAY, PATIENT, STAY_KEY, PatientTimes

log = logging.getLogger("medarbor")

_SOON = timedelta(days=31)
_USUAL_PATIENTS = 20
"""The last dates of so many patients show how fast the data thins out towards its end."""
LAST_PATIENTS = 3 * _USUAL_PATIENTS
"""The data's end depends only on so many patients, whose records end last."""
_NO_DATA_HAS_A_GAP_OF = timedelta(days=50 * 365)
_LONG_GAP = timedelta(days=15 * 365)
"""Fewer patients than twenty say little, so among them a date is mistyped only beyond this."""
_NEARLY_ALL, _FEW = 0.8, 0.05
_KIND = pl.col("kind")
_IS_CODE_OR_TEST = _KIND.is_in([*KINDS, "observation"])
_IS_MARK = ~_IS_CODE_OR_TEST | (IS_FACT & (pl.col("code") == "age"))
_HAS_TIME_OF_DAY = (pl.col("timed") & IS_CARE).any()
_CODE_KEY = ["kind", "system", "code", "concept", "test", "unit"]


Enrolled = Literal["none", "some", "all"]


class _Found(NamedTuple):
    """What one shard adds to the survey."""

    marks: set[tuple[str, str | None, bool]]
    has_times_of_day: bool
    codes: pl.DataFrame
    patients: pl.DataFrame


@dataclass(frozen=True, eq=False)
class Survey:
    """It serves to check a study and to prepare it, and is not sent to the shards."""

    events: Events
    visit_kinds: tuple[str, ...]
    marks: set[tuple[str, str | None, bool]]
    """The `kind`, `code` and "is part of a stay" of the rows that are no code or test, and of ages."""
    has_times_of_day: bool
    codes: pl.DataFrame
    """The distinct codes and tests: how many rows have an `own_time`, how many `results` are numbers, how
    many of those are `converted` to the usual unit, and how many codes are `billed` for a whole stay."""
    patients: pl.DataFrame
    """`follow_up_of` for everyone."""

    @classmethod
    def of(
        cls, events: Events, visit_kinds: tuple[str, ...] = (), *, codes: bool = False, answers: bool = False
    ) -> Self:
        """`codes` is filled only if asked for. `patients` and `billed` are only needed for `answers`."""
        found = list(events.map(partial(_survey, visit_kinds=visit_kinds, codes=codes, answers=answers)))
        distinct = pl.concat(shard.codes for shard in found)
        return cls(
            events,
            visit_kinds,
            marks=set().union(*(shard.marks for shard in found)),
            has_times_of_day=any(shard.has_times_of_day for shard in found),
            codes=distinct.group_by(_CODE_KEY).sum() if codes and len(found) > 1 else distinct,
            patients=pl.concat(shard.patients for shard in found),
        )

    @cached_property
    def nodes(self) -> list[str]:
        """The distinct codes and standard concepts, as SYSTEM:code."""
        own = self.codes.select(pl.format("{}:{}", "system", "code")).to_series()
        return sorted({*own.drop_nulls(), *self.codes["concept"].drop_nulls()})

    def has(self, kind: str, code: str | None = None) -> bool:
        """Whether there is any birth, death or visit, perhaps with this code, or an observation of age."""
        return any(kind == its_kind and code in (None, its_code) for its_kind, its_code, _ in self.marks)

    @property
    def has_stays(self) -> bool:
        return any(in_stay for *_, in_stay in self.marks)

    @cached_property
    def last_day(self) -> date:
        """The data's end: its last recorded start or measurement, or an end soon after that."""
        starts = self.patients["last_start"].drop_nulls()
        if starts.is_empty():
            return self.patients.select(pl.max("last").dt.date()).item()  # type: ignore[no-any-return]
        last = _last_usual(starts.top_k(LAST_PATIENTS).sort(descending=True).to_list(), len(starts))
        ends = pl.concat([self.patients["last_contact"], self.patients["enrolled_to"]])
        return max([last, *ends.filter(ends <= last + _SOON).top_k(1)])

    @cached_property
    def enrolled(self) -> Enrolled:
        """How many of the patients have any enrolment. "All" allows for a few strays."""
        missing = self.patients["enrolled_to"].null_count()
        if missing == self.patients.height:
            return "none"
        return "all" if missing < _FEW * self.patients.height else "some"

    @cached_property
    def periods_say_who_left(self) -> bool:
        """False where nearly all periods end a fixed time after the patient's last contact. Such an end only
        marks that contact, and those who stayed well and away were still there."""
        ended = self.patients.filter(~pl.col("is_dead"), pl.col("enrolled_to") < self.last_day)
        lags = ended.group_by(pl.col("enrolled_to") - pl.col("last_contact")).agg(
            pl.len(), dates=pl.n_unique("enrolled_to")
        )
        return lags.filter(pl.col("len") >= _NEARLY_ALL * ended.height, pl.col("dates") > 1).is_empty()


def _survey(shard: pl.DataFrame, visit_kinds: tuple[str, ...], *, codes: bool, answers: bool) -> _Found:
    times = PatientTimes(shard, visit_kinds)
    marks = shard[["kind", "system", "code", "stay_id"]].filter(_IS_MARK)
    return _Found(
        marks={(kind, code, stay is not None) for kind, _, code, stay in marks.iter_rows()},
        has_times_of_day=shard.select(_HAS_TIME_OF_DAY).item(),
        codes=_distinct_codes(times, with_bills=answers) if codes else pl.DataFrame(),
        patients=follow_up_of(times) if answers else pl.DataFrame(),
    )


def _distinct_codes(times: PatientTimes, *, with_bills: bool) -> pl.DataFrame:
    counts = (
        times.rows.lazy()
        .group_by(_CODE_KEY)
        .agg(pl.sum("own_time"), results=pl.count("value"), converted=pl.count("test_value"))
        .filter(_IS_CODE_OR_TEST)
        .collect(engine="in-memory")
    )
    if not with_bills:
        return counts
    untimed = times.rows.filter(
        _KIND.is_in(KINDS), ~pl.col("own_time"), pl.col("on_admission").ne_missing(True)
    )
    untimed = times.with_visit(untimed.drop("stay_id"), stay_id=pl.col("stay_id"))
    billed = untimed.join(times.asked_stays.select(*STAY_KEY, admitted="latest"), on=STAY_KEY)
    billed = billed.filter(pl.col("known") > pl.col("admitted")).group_by(_CODE_KEY).len("billed")
    return counts.join(billed, on=_CODE_KEY, how="left", nulls_equal=True)


def follow_up_of(times: PatientTimes) -> pl.DataFrame:
    """A shard's `patients` and `contacts`, with their death and the start and last day of their enrolment.

    `has_open_stay` also holds where a stay's end is not stated, or may be mistyped.
    """
    is_open = ~pl.col("has_end") | (pl.col("left") - pl.col("earliest") > LONGEST_STAY)
    enrolment = times.periods.group_by(PATIENT).agg(
        enrolled_since=pl.min("since"), enrolled_to=pl.max("last_day")
    )
    deaths = times.deaths.select(PATIENT, died="latest", died_in_stay="in_stay")
    rows = times.patients.hstack(times.contacts.drop(PATIENT)).join(
        enrolment, on=PATIENT, how="left", maintain_order="left"
    )
    return rows.join(deaths, on=PATIENT, how="left", maintain_order="left").with_columns(
        is_dead=pl.col("died").is_not_null() | pl.col(PATIENT).is_in(times.undated_deaths.implode()),
        has_open_stay=pl.col(PATIENT).is_in(times.asked_stays.filter(is_open)[PATIENT].implode()),
        has_stay_periods=pl.col(PATIENT).is_in(times.stay_periods[PATIENT].implode()),
    )


def _last_usual(days: list[date], patients: int) -> date:
    """The first of some patients' last days, latest first, that does not look mistyped.

    One patient's date, or those of one in a hundred, are mistyped if they stand far beyond the next twenty's.
    """
    most_strays = min(max(1, patients // 100), _USUAL_PATIENTS, len(days) - 1)
    for strays in range(most_strays, 0, -1):
        usual = days[strays : strays + _USUAL_PATIENTS]
        least = _SOON if len(usual) == _USUAL_PATIENTS else _LONG_GAP
        far = _NO_DATA_HAS_A_GAP_OF
        if len(usual) > 1:
            far = min(far, max(least, 3 * (usual[0] - usual[-1])))
        if days[strays - 1] - usual[0] > far:
            log.warning(
                f"The data is taken to end on {usual[0]}. Later rows belong to only {strays:,} of its "
                f"patients. The last is on {days[0]}, and that date looks mistyped."
            )
            return usual[0]
    return days[0]
