"""Where the events of the language occur in a shard."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.days import DAY, EARLIEST, LATEST
from medarbor.events.schema import ICU, KINDS, TIME
from medarbor.study.code_lists import as_in_data, covered, is_any_of
from medarbor.study.language import Change, Code, Event, Milestone, Result, near_names, spelt
from medarbor.study.results import ResultFinder
from medarbor.study.survey import Survey
from medarbor.study.times import NEVER, PATIENT, STAY_KEY, PatientTimes

log = logging.getLogger("medarbor")

OCCURRENCES = pl.Schema(
    {
        PATIENT: pl.String(),
        "earliest": TIME,  # when it happened
        "latest": TIME,
        "known": TIME,
        # Of an arrival, in hospital or in intensive care:
        "left": TIME,
        "in_icu": pl.Boolean(),
        # Of a milestone within a stay:
        "stay_end": TIME,
        # Of a code or result:
        "is_recorded": pl.Boolean(),
        "visit_id": pl.String(),
        "day": pl.Date(),
        # Of a code with no time of its own, which stands at its visit's start:
        "in_stay_by": TIME,  # the stay had it at some time up to this one, and not on admission
    }
)

_LEFT = pl.col("left")


class _Lack(NamedTuple):
    """Why the data cannot have an event."""

    cause: str
    remedy: str


class NoSuchEventError(MedarborError):
    def __init__(self, event: str, lack: _Lack, option: str) -> None:
        super().__init__(f"{event}: {lack.cause}", lack.remedy, option=option)
        self.reason = lack.cause


@dataclass(frozen=True)
class Finder:
    """A list of events, matched with the codes and tests that the data has."""

    milestones: tuple[Milestone, ...] = ()
    codes: pl.Expr | None = None
    kinds_without_times: tuple[str, ...] = ()
    results: tuple[ResultFinder, ...] = ()

    @classmethod
    def of(cls, events: Sequence[Event], survey: Survey, name: str, *, required: bool = True) -> Self:
        """For the option of this name. If it is `required`, the data must have at least one of the events."""
        flag, milestones, results, lacks = option(name), [], [], {}
        for event in events:
            if isinstance(event, Milestone):
                if lack := _lack_of_milestone(event, survey):
                    lacks[f"{flag} {event}"] = lack
                else:
                    milestones.append(event)
            elif isinstance(event, Result | Change):
                if result := ResultFinder.of(event, survey, flag):
                    results.append(result)
                else:
                    lacks[f"{flag} {event}"] = _lack_of_test(event, survey)
        finder, warnings = cls(tuple(milestones), results=tuple(results)), list[str]()
        if listed := [event.node for event in events if isinstance(event, Code)]:
            wanted = as_in_data(listed, survey, flag)
            nodes, warnings = covered(wanted, survey.nodes, survey.events.ontology, flag)
            if nodes:
                finder = replace(finder, codes=is_any_of(nodes), kinds_without_times=_without_times(survey))
        if required and events and not (milestones or results) and finder.codes is None:
            lacks = lacks or {f"{flag} {spelt(events)}": _lack_of_code(events[0], survey)}
            lacking, lack = next(iter(lacks.items()))
            raise NoSuchEventError(lacking, lack, name)
        for warning in (*warnings, *(f"{lacking}: {lack.cause}" for lacking, lack in lacks.items())):
            log.warning(warning)
        return finder

    def find(self, times: PatientTimes) -> pl.DataFrame:
        """The occurrences in a shard, in no order."""
        recorded = [result.find(times) for result in self.results]
        if self.codes is not None:
            recorded.append(self._dated(times.rows.filter(self.codes), times))
        found = [pl.DataFrame(schema=OCCURRENCES)]
        found += [rows.with_columns(is_recorded=True) for rows in recorded]
        found += [_milestones(each, times).with_columns(is_recorded=False) for each in self.milestones]
        return pl.concat(found, how="diagonal")

    def _dated(self, codes: pl.DataFrame, times: PatientTimes) -> pl.DataFrame:
        """A code with no time of its own dates from its visit's start or, if it was present on admission,
        from the start of the stay, whichever of its bills names it."""
        of_visit = {"stay_id": pl.col("stay_id"), "visit_earliest": EARLIEST, "visit_latest": LATEST}
        stays = times.asked_stays.select(*STAY_KEY, "left", admitted="latest")
        rows = times.with_visit(codes.drop("stay_id"), **of_visit).join(stays, on=STAY_KEY, how="left")

        untimed = ~pl.col("own_time") & pl.col("kind").is_in(self.kinds_without_times)
        on_admission = pl.col("on_admission").fill_null(False)
        latest = (
            pl.when(on_admission).then("admitted").fill_null(pl.max_horizontal("visit_latest", "admitted"))
        )
        earliest = pl.min_horizontal("visit_earliest", latest)
        comes_to_light = untimed & ~on_admission & (pl.col("known") > pl.col("admitted"))
        return times.with_death(rows).select(
            PATIENT,
            "visit_id",
            "known",
            day=DAY,
            earliest=pl.when(untimed).then(earliest).otherwise(EARLIEST),
            latest=pl.when(untimed).then(latest).otherwise(LATEST),
            in_stay_by=pl.when(comes_to_light).then(pl.min_horizontal("known", "left", "died")),
        )


def _without_times(survey: Survey) -> tuple[str, ...]:
    """Where a drug or a procedure can have a time of its own, one at its visit's start was given then."""
    with_times = survey.codes.filter(pl.col("own_time") > 0)["kind"].to_list()
    return tuple(kind for kind in KINDS if kind == "diagnosis" or kind not in with_times)


def _milestones(milestone: Milestone, times: PatientTimes) -> pl.DataFrame:
    if milestone.name == "death":
        return times.deaths.select(PATIENT, "earliest", "latest", known="latest")
    if milestone.name.startswith(ICU):
        rows = times.icu.with_columns(in_icu=True)
    else:
        rows = times.stays if milestone.name == "readmission" else times.asked_stays
        rows = rows.with_columns(stay_end="left", in_icu=False)
    if milestone.name == "readmission":
        rows = rows.filter(~pl.col(PATIENT).is_first_distinct())
    if milestone.name.endswith("discharge"):
        return rows.filter(_LEFT < NEVER).select(
            PATIENT, "stay_end", earliest="left_earliest", latest="left", known="left"
        )
    if span := milestone.still_there:
        rows = rows.with_columns(utc_offset=0)
        rows = rows.with_columns(
            span.after(pl.col(name)).alias(name) for name in ("earliest", "latest", "known")
        )
        rows = rows.filter(pl.col("earliest") <= _LEFT)
    return rows.select(PATIENT, "earliest", "latest", "known", "left", "in_icu", "stay_end")


def _lack_of_milestone(milestone: Milestone, survey: Survey) -> _Lack | None:
    if milestone.name == "death":
        return None if survey.has("death") else _Lack("the data records no death.", "Add rows of kind death.")
    if milestone.name.startswith(ICU):
        remedy = "Add the source's table of such stays, or rows of kind visit with the code icu."
        return None if survey.has("visit", ICU) else _Lack("the data has no time in intensive care.", remedy)
    if survey.has_stays or (survey.visit_kinds and milestone.name != "readmission" and survey.has("visit")):
        return None
    if not survey.has("visit"):
        return _Lack("the data has no visits.", "Ask on a date or at a code, or give a label table.")
    remedy = f"{option('visit_kind')} asks at other visits, but only a stay is a readmission."
    return _Lack("none of the data's visits is a stay in hospital.", remedy)


def _lack_of_test(event: Result | Change, survey: Survey) -> _Lack:
    measured = survey.codes.filter(pl.col("results") > 0)
    names = measured.select(pl.coalesce("test", pl.format("{}:{}", "system", "code"))).to_series().unique()
    remedy = f"`medarbor inspect` lists its tests, and {option('lab_map')} says which common test a code is."
    return _Lack("the data has no number for this test.", near_names(event.test, sorted(names)) + remedy)


def _lack_of_code(event: Event, survey: Survey) -> _Lack:
    return _Lack(
        "nobody in the data has such a code, or one under it.",
        near_names(str(event), survey.nodes, at_least=0.85)
        + "`medarbor inspect --record whole` shows the data's codes. A result in words is part of one, as in "
        f"LAB:covid=positive, and a drug's ingredient needs {option('drug_level', 'ingredient')}.",
    )
