"""Births, deaths and periods of enrolment."""

from collections import Counter
from datetime import timedelta

import numpy as np
import polars as pl

from medarbor.events.days import DAY, END_DAY, END_TIMED, LATEST, YEAR, end_of_day
from medarbor.events.frames import looked_up
from medarbor.events.ledger import Ledger
from medarbor.events.numbered import Numbered
from medarbor.events.observations import HIDDEN_AGE, OLDEST, SHIFTED, SHIFTED_AGES
from medarbor.events.schema import IS_FACT, IS_VISIT, PATIENT, TIME, UNDATED

KINDS = ("birth", "death", "enrolment")

_TIME, _KNOWN, _BORN = pl.col("time"), pl.col("known"), pl.col("born")
_IS_BIRTH = pl.col("kind").eq("birth")
_IS_DEATH = pl.col("kind").eq("death")
_IS_PERIOD = pl.col("kind").eq("enrolment")
_NO_TIME = "a birth, death or enrolment with no time"
_COLUMNS = ["patient_id", "kind", "time", "timed", "utc_offset", "known"]


def life_rows(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """One birth and one death for a patient, as first known, and the periods of enrolment."""
    is_undated = _IS_DEATH & pl.col("code").eq_missing(UNDATED) if "code" in rows.columns else pl.lit(False)
    if rows["time"].has_nulls():
        rows = ledger.keep(rows, _TIME.is_not_null() | is_undated, _NO_TIME)
    rows = rows.select_seq(
        *_COLUMNS,
        *(["short_year"] if "short_year" in rows.columns else []),
        pl.when(_IS_PERIOD).then(pl.col("visit_id", "end", "end_utc_offset")).name.keep(),
        code=pl.when(is_undated).then(pl.lit(UNDATED)),
    )
    if rows["kind"].n_unique() == rows.height and not rows["end"].count():
        ledger.kept += rows.height
        return rows
    is_backwards = (END_DAY < DAY) | (pl.col("timed") & (pl.col("end") < _TIME))
    rows = ledger.keep(rows, ~is_backwards.fill_null(False), "an enrolment that ends before it starts")
    rows = rows.sort(pl.col("code").is_not_null(), "known", "time", "timed")
    apart = _TIME - _TIME.first().over("patient_id", "kind")
    agrees = _IS_PERIOD | pl.col("code").is_not_null() | (apart.abs() < timedelta(days=1))
    rows = ledger.keep(rows, agrees, "a second date of birth or death for one patient")
    same = pl.struct("patient_id", "kind", "visit_id", "end", pl.when(_IS_PERIOD).then(_TIME))
    kept = rows.filter(same.is_first_distinct())
    ledger.count_kept(kept.height, of=rows.height)
    return kept


def follow_up_of(visits: pl.DataFrame) -> pl.DataFrame:
    """An enrolment row for each visit that itself promises a span of follow-up, as MIMIC's do."""
    end = pl.col("end").fill_null(LATEST).dt.offset_by(pl.col("follow_up"))
    return (
        visits.drop_nulls("follow_up")
        .with_columns(kind=pl.lit("enrolment"), end=end)
        .select(*_COLUMNS, "visit_id", "end", "end_utc_offset")
    )


def with_deaths_in_hospital(rows: pl.DataFrame, visits: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A visit that ended in death dates that death, unless a row of its own does."""
    if not (is_fatal := visits["ending"] == "died").any():
        return rows
    fatal = visits.filter(is_fatal).sort("end", nulls_last=True)
    dated = rows.filter(_IS_DEATH, pl.col("code").is_null()).select("patient_id", died=DAY)
    late = fatal.join(dated, on="patient_id").filter(pl.col("died") - END_DAY > timedelta(days=1))
    ledger.count_conflict("a visit that ended in death, though the death is dated later", late.height)
    deaths = fatal.join(dated, on="patient_id", how="anti", maintain_order="left").unique(
        "patient_id", keep="first"
    )
    deaths = deaths.select(
        "patient_id",
        kind=pl.lit("death"),
        code=pl.when(pl.col("end").is_null()).then(pl.lit(UNDATED)),
        time=pl.when(END_TIMED).then("end").otherwise(END_DAY.cast(TIME)),
        timed=END_TIMED,
        utc_offset="end_utc_offset",
        known="end",
    )
    replaced = _IS_DEATH & pl.col("patient_id").is_in(deaths["patient_id"].implode())
    return pl.concat([rows.filter(~replaced), deaths], how="diagonal")


def doubtful_patients(rows: Numbered, marks: pl.DataFrame, ledger: Ledger) -> list[pl.Series]:
    """Those whose birth or death may have to be moved. `marks` has the visits, births and deaths."""
    patients = []
    if (is_birth := marks["kind"] == "birth").any():
        births = pl.DataFrame([marks[name].filter(is_birth) for name in ("patient_id", "time")])
        born = rows.each("patient_id", lambda ids: looked_up(ids.to_frame(), births, "time"))
        ages = (rows.rows["time"] - born).to_numpy()
        if (is_odd := (ages < np.timedelta64(0)) | (ages > np.timedelta64((OLDEST - 1) * YEAR))).any():
            patients.append(rows.frame(["patient_id"]).to_series().filter(is_odd).unique())
    if (marks["kind"] == "death").any():
        deaths = marks.filter(_IS_DEATH, pl.col("code").is_null()).select("patient_id", died=DAY)
        visits = marks.filter(IS_VISIT).join(deaths, on="patient_id")
        late = visits.filter(DAY - pl.col("died") > timedelta(days=1))
        ledger.count_conflict("a visit that starts over a day after the patient's death, kept", late.height)
        patients.append(marks["patient_id"].filter(marks["time"].is_null()))
    return patients


def with_deaths_dated(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """An undated death stands at the patient's last row."""
    if not rows["time"].has_nulls():
        return rows
    last = pl.when(~_IS_PERIOD).then(pl.max_horizontal("known", "end")).max().over("patient_id")
    rows = rows.with_columns(
        pl.col("time", "known").fill_null(last),
        pl.col("timed").fill_null(True),
        pl.col("utc_offset").fill_null(0),
    )
    kept = ledger.keep(rows, _TIME.is_not_null(), _NO_TIME)
    ledger.kept -= rows.height - kept.height
    return kept


def with_possible_births(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A birth lies before the patient's first record, and not impossibly long before."""
    births = rows[["patient_id", "time"]].filter(rows["kind"] == "birth")
    born = looked_up(rows[["patient_id"]], births, "time").alias("born")
    # Sex and the like are often dated at the birth, and so are no record of their own.
    is_of_birth = _IS_BIRTH | (IS_FACT & (_TIME == _BORN))
    marked = rows.hstack([born]).lazy().with_columns(of_birth=is_of_birth.fill_null(False))
    records = marked.filter(_BORN.is_not_null(), ~pl.col("of_birth"), ~_IS_PERIOD)
    firsts = records.group_by("patient_id").agg(
        first_day=DAY.min(), first_known=_KNOWN.min(), born=_BORN.first()
    )
    firsts = firsts.with_columns(age=(pl.col("first_day") - _BORN.dt.date()) / YEAR)
    # Two days allow for the clocks of a birth and a first record to differ.
    wrong = (
        firsts.filter(~pl.col("age").is_between(-2 / 365, OLDEST)).drop("born").collect(engine="in-memory")
    )
    if wrong.is_empty():
        return rows
    rows = marked.collect(engine="in-memory").join(wrong, on="patient_id", how="left", maintain_order="left")
    to_mend = pl.col("of_birth") & pl.col("age").is_not_null()
    return pl.concat([rows.filter(~to_mend), _mended(rows.filter(to_mend), ledger)], how="diagonal")


def _mended(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Wrong births, and the facts dated with them. `age` is what the birth gives at the first record."""
    age = pl.col("age")
    has_short_year = (
        pl.col("short_year").any().over("patient_id") if "short_year" in rows.columns else pl.lit(False)
    )
    rows = rows.with_columns(
        fault=pl.when(has_short_year, age.is_between(-100, 0))
        .then(pl.lit("century"))
        .when(age.is_between(-1, 0))
        .then(pl.lit("rounded"))
        .when(age < 0)
        .then(pl.lit("late"))
        .when(age.is_between(*SHIFTED_AGES))
        .then(pl.lit("hidden"))
        .otherwise(pl.lit("early"))
    )
    faults = Counter(rows.filter(_IS_BIRTH)["fault"])
    ledger.count_change(
        "a birth with a year of two digits, read as before the first record", faults["century"]
    )
    ledger.count_conflict("a birth in the year after the first record, moved to it", faults["rounded"])
    ledger.count_change(SHIFTED, faults["hidden"])
    ledger.left_out += Counter(
        {
            "a birth over a year after the patient's first record": faults["late"],
            f"a birth over {OLDEST} years before the record": faults["early"],
        }
    )
    ledger.kept -= faults["late"] + faults["early"]

    def having(*names: str) -> pl.DataFrame:
        return rows.filter(pl.col("fault").is_in(names))

    first_day, first_known = pl.col("first_day"), pl.col("first_known")
    as_age = {"kind": pl.lit("observation"), "system": pl.lit(PATIENT), "code": pl.lit("age")}
    ages = having("hidden").filter(_IS_BIRTH).with_columns(**as_age, value=pl.lit(HIDDEN_AGE, pl.Float64))
    at_first_record = pl.concat([ages, having("late", "hidden", "early").filter(~_IS_BIRTH)], how="diagonal")
    mended = [
        having("century").with_columns(pl.col("time", "known").dt.offset_by("-100y")),
        having("rounded").with_columns(time=first_day.cast(TIME), timed=False, known=end_of_day(first_day)),
        at_first_record.with_columns(time=first_known, timed=True, known=first_known),
    ]
    return pl.concat(mended, how="diagonal")
