"""The times in one shard that decide what is asked: stays, intensive care, deaths and enrolment.

Something that is dated only by its day has an `earliest` and a `latest` moment. A day is compared with a
moment as a day: it is after a question if its `latest` is, and within a span if its `earliest` is.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from medarbor.events.days import DAY, EARLIEST, END_DAY, END_TIMED, INSTANT, LATEST, REST_OF_DAY, local_day
from medarbor.events.frames import with_series
from medarbor.events.schema import IS_FACT, IS_ICU, IS_VISIT, TIME, UNDATED, VISIT_KEY
from medarbor.events.stays import KNOWN_END, stays

PATIENT = "patient_id"
STAY_KEY = [PATIENT, "stay_id"]
NEVER = datetime(9000, 1, 1)
"""When an open stay ends."""
LONGEST_STAY = timedelta(days=365)
"""A stay that ends later than this after the data does has a mistyped end, and counts as open."""
IS_CARE = ~IS_FACT & ~pl.col("kind").is_in(["birth", "death", "enrolment"])
"""A birth and a sex alone are no record to predict from."""

_KIND, _KNOWN, _LEFT, _TIME = pl.col("kind"), pl.col("known"), pl.col("left"), pl.col("time")
_IS_ENROLMENT = _KIND == "enrolment"
_IS_UNDATED = pl.col("code").eq_missing(UNDATED)
_FIRST_AND_LAST = (
    _KNOWN.min().alias("first"),
    pl.coalesce(pl.when(~_IS_ENROLMENT).then(_KNOWN).max(), _KNOWN.max()).alias("last"),
)
_ENDS_ON_A_DATE = (pl.col("end") == _LEFT) & ~END_TIMED
_OF_STAYS = {
    "earliest": EARLIEST,
    "latest": LATEST,
    "known": _KNOWN,
    "left": _LEFT,
    "left_earliest": pl.when(_ENDS_ON_A_DATE).then(_LEFT - REST_OF_DAY).otherwise(_LEFT),
    "left_day": pl.coalesce(END_DAY, local_day(_LEFT)),
    "has_end": pl.col("end").is_not_null(),
}
_NO_DEATHS = pl.DataFrame(
    schema={PATIENT: pl.String, "earliest": TIME, "latest": TIME, "in_stay": pl.Boolean}
)


@dataclass(frozen=True, eq=False)
class PatientTimes:
    rows: pl.DataFrame
    """A shard of the event table."""
    visit_kinds: tuple[str, ...] = ()
    """The kinds of visit to ask at, in place of stays."""
    predicting: bool = False
    """Whether a latest stay with no end is under way, whatever the rest of the data suggests."""

    @cached_property
    def _marks(self) -> pl.DataFrame:
        """The few rows that are no code or result."""
        return self.rows.filter(_KIND.is_in(["visit", "death", "enrolment"]))

    @cached_property
    def patients(self) -> pl.DataFrame:
        """For each patient, when their `first` and `last` rows are known."""
        return (
            self.rows[[PATIENT, "kind", "known"]].group_by(PATIENT, maintain_order=True).agg(_FIRST_AND_LAST)
        )

    @cached_property
    def contacts(self) -> pl.DataFrame:
        """For each patient, the local days of the `last_start` of anything and of the `last_contact`, which
        may be a visit's end.

        A birth, or a fact such as sex, is no care: `care_known` and `care_time` are of the first other row.
        """
        is_care = (_KIND != "birth") & ~IS_FACT
        rows = self.rows.select(
            PATIENT,
            "time",
            care=pl.when(is_care).then(_KNOWN),
            start=pl.when(~_IS_ENROLMENT).then(DAY),
            end=pl.when(_KIND == "visit").then(END_DAY),
        )
        return rows.group_by(PATIENT, maintain_order=True).agg(
            last_start=pl.max("start"),
            last_contact=pl.max_horizontal(pl.max("start"), pl.max("end")),
            care_known=pl.min("care"),
            care_time=_TIME.get(pl.col("care").arg_min()),
        )

    @cached_property
    def visits(self) -> pl.DataFrame:
        """The visit rows, less intensive care. `stay_id` names the stay or other visit that is asked at."""
        visits = self._marks.filter(IS_VISIT)
        return visits.with_columns(self._asked_at) if self.visit_kinds else visits

    @property
    def _asked_at(self) -> pl.Expr:
        others = [kind for kind in self.visit_kinds if kind != "inpatient"]
        own = pl.when(IS_VISIT, pl.col("code").is_in(others)).then("visit_id")
        return own.when("inpatient" in self.visit_kinds).then("stay_id").alias("stay_id")

    @cached_property
    def stays(self) -> pl.DataFrame:
        """A row for each stay, by patient and time.

        stay_id  earliest     latest       known        left         left_earliest  left_day
        1        03-01 08:00  03-01 08:00  03-01 08:00  03-05 10:00  03-05 10:00    03-05
        2        04-01 00:00  04-01 23:59  04-01 23:59  04-03 23:59  04-03 00:00    04-03    dates alone
        3        06-01 08:00  06-01 08:00  06-01 08:00  NEVER        NEVER          NEVER    open
        """
        found = self._as_stays(self.rows)
        if found.height < 2:
            return found
        # A stay that begins on the day of a discharge still comes after it.
        after_discharge = pl.when(pl.col(PATIENT) == pl.col(PATIENT).shift()).then(_LEFT.shift() + INSTANT)
        return found.with_columns(latest=pl.max_horizontal("latest", after_discharge))

    @cached_property
    def asked_stays(self) -> pl.DataFrame:
        """The stays, or the visits that take their place."""
        return self._as_stays(self.rows.with_columns(self._asked_at)) if self.visit_kinds else self.stays

    def _as_stays(self, rows: pl.DataFrame) -> pl.DataFrame:
        found, left = stays(rows), pl.max_horizontal("discharged", "known")
        if found["end"].has_nulls():
            is_open = pl.col("discharged").is_null()
            if self.predicting:
                is_open |= pl.col("end").is_null() & pl.col(PATIENT).is_last_distinct()
            left = pl.when(is_open).then(NEVER).otherwise(left)
        return found.with_columns(left=left).select(STAY_KEY, **_OF_STAYS)

    @cached_property
    def icu(self) -> pl.DataFrame:
        """The times in intensive care, in the columns of `stays`, and with the `stay_end` of their stay."""
        stay_ends = self.stays.select(*STAY_KEY, stay_end="left")
        rows = self._marks.filter(IS_ICU).join(stay_ends, on=STAY_KEY, how="left", maintain_order="left")
        left = pl.coalesce(KNOWN_END, "stay_end", pl.lit(NEVER))
        stay_end = pl.coalesce("stay_end", "left")
        return rows.with_columns(left=left).select(STAY_KEY, **_OF_STAYS, stay_end=stay_end)

    @cached_property
    def deaths(self) -> pl.DataFrame:
        """The `earliest` and `latest` moment of each dated death, and whether it came `in_stay`.

        A death on the day of a discharge is in that stay, and so comes no later than its end.
        """
        if not (self.rows["kind"] == "death").any():
            return _NO_DEATHS
        rows = self._marks.filter(_KIND == "death", ~_IS_UNDATED)
        rows = rows.select(PATIENT, "timed", day=DAY, earliest=EARLIEST, latest=LATEST)
        visits = pl.concat([self.stays, self.asked_stays]) if self.visit_kinds else self.stays
        visits = visits.select(PATIENT, "left", "left_earliest", "left_day", began="earliest")
        rows = nearest(rows, visits, "began", at="latest")
        day, left_day = pl.col("day"), pl.col("left_day")
        at_discharge = (day == left_day) & (~pl.col("timed") | (pl.col("latest") > _LEFT))
        return rows.select(
            PATIENT,
            earliest=pl.when(at_discharge).then("left_earliest").otherwise("earliest"),
            latest=pl.when(at_discharge).then(_LEFT).otherwise("latest"),
            in_stay=(day <= left_day).fill_null(False),
        )

    @cached_property
    def undated_deaths(self) -> pl.Series:
        """The patients who are dead, with no word of when."""
        return self._marks.filter(_KIND == "death", _IS_UNDATED)[PATIENT]

    @cached_property
    def periods(self) -> pl.DataFrame:
        """The unbroken periods of enrolment: `since`, `until` and `last_day`.

        Those that overlap, or follow each other with no day between, are one. An open one lasts until NEVER.
        """
        periods = self._marks.filter(_IS_ENROLMENT, pl.col("visit_id").is_null()).select(
            PATIENT,
            first_day=DAY,
            since=EARLIEST,
            until=pl.min_horizontal("end", NEVER),
            last_day=pl.min_horizontal(END_DAY, NEVER.date()),
        )
        reached = pl.col("last_day").cum_max().shift().over(PATIENT)
        is_new = (pl.col("first_day") - reached > timedelta(days=1)).fill_null(True)
        joined = periods.with_columns(period=is_new).group_by(PATIENT, pl.col("period").cum_sum())
        return joined.agg(pl.min("since"), pl.max("until", "last_day")).drop("period").sort(PATIENT, "since")

    @cached_property
    def stay_periods(self) -> pl.DataFrame:
        """The follow-up that a source promises after each stay, as MIMIC does: `since` and `until`."""
        rows = self._marks.filter(_IS_ENROLMENT, pl.col("visit_id").is_not_null())
        return rows.select(PATIENT, since=EARLIEST, until=pl.col("end").cum_max().over(PATIENT))

    def with_stay(self, rows: pl.DataFrame, at: str = "time") -> pl.DataFrame:
        """The rows with the `stay_id`, `admitted` and `stay_end` of the stay under way, or nulls."""
        found = self.asked_stays.select(*STAY_KEY, admitted="known", stay_end="left")
        under_way = pl.when(pl.col(at) < pl.col("stay_end"))
        return nearest(rows, found, "admitted", at=at).with_columns(
            under_way.then(name).alias(name) for name in ("stay_id", "admitted", "stay_end")
        )

    def with_visit(self, rows: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
        """The rows with some columns of the visit that they name."""
        visits = self.visits.select(*VISIT_KEY, **columns)
        return rows.join(visits, on=VISIT_KEY, how="left", maintain_order="left")

    def with_offset(self, questions: pl.DataFrame) -> pl.DataFrame:
        """The questions with the `utc_offset` of the patient's nearest row."""
        if not (self.rows["utc_offset"] != 0).any():
            return with_series(questions, pl.Series("utc_offset", np.zeros(questions.height, np.int16)))
        zones = self.rows.select(PATIENT, "utc_offset", then="time")
        found = nearest(questions, zones, "then", direction="nearest").drop("then")
        return found.with_columns(pl.col("utc_offset").fill_null(0))

    def with_patient(self, rows: pl.DataFrame, *names: str) -> pl.DataFrame:
        """The rows with some columns of `patients`, or of `contacts`."""
        table = self.patients if names[0] in self.patients.columns else self.contacts
        return rows.join(table[[PATIENT, *names]], on=PATIENT, how="left", maintain_order="left")

    def with_death(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with when their patient `died`, at the earliest and the latest."""
        if self.deaths.is_empty():
            return rows.with_columns(died=pl.lit(None, TIME), died_earliest=pl.lit(None, TIME))
        deaths = self.deaths.select(PATIENT, died="latest", died_earliest="earliest")
        return rows.join(deaths, on=PATIENT, how="left", maintain_order="left")


def nearest(
    questions: pl.DataFrame,
    rows: pl.DataFrame,
    on: str,
    *,
    at: str = "time",
    direction: Literal["backward", "forward", "nearest"] = "backward",
) -> pl.DataFrame:
    """Each question with its patient's last row by then, or going forward, the first row after then.

    The questions are sorted by `at` within each patient.
    """
    return questions.join_asof(
        rows.sort(on, maintain_order=True),
        left_on=at,
        right_on=on,
        by=PATIENT,
        strategy=direction,
        allow_exact_matches=direction != "forward",
        check_sortedness=False,
    )
