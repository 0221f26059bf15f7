"""The training questions of an outcome or an onset, as release 0.2.0 asked and answered them.

A checkpoint's digest has the counts of their labels, and an onset's weights have a row for each label that
occurred. Only these questions can therefore prove that a stopped training is of this data, and finish it.
That release had visits and no stays, knew no zones, and left out whomever it could not follow for the span.
"""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from medarbor.events.days import INSTANT, REST_OF_DAY, YEAR
from medarbor.events.schema import TIME, UNDATED, VISIT_KEY
from medarbor.events.table import Events
from medarbor.features.cohort import Cohort
from medarbor.features.record import ROW_KINDS, UNIT
from medarbor.runs.formats.format_2 import as_read
from medarbor.runs.formats.format_2_events import as_timed
from medarbor.study.code_lists import covered
from medarbor.study.definition import Study
from medarbor.study.spans import parse_date
from medarbor.study.times import PATIENT, nearest

_A_DAY = timedelta(days=1)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_STEPS_A_PATIENT, _MOST_STEPS = 14, 250_000
_FILLER_DATE_AFTER = timedelta(days=25 * 365)
_KIND, _NODE, _TIME, _END, _KNOWN = map(pl.col, ("kind", "node", "time", "end", "known"))
_DIED, _DISCHARGED, _OUTCOME = map(pl.col, ("died", "discharged", "outcome"))
_DIED_IN_VISIT = _DIED.dt.date() <= _DISCHARGED.dt.date()
_LAST_OF_DAY = _TIME.dt.truncate("1d") + REST_OF_DAY


def training_questions(task: str, study: Study, events: Events, labels: pl.DataFrame | None) -> pl.DataFrame:
    record = _Record(events)
    if labels is not None:
        asked = labels.select(PATIENT, "label", time=pl.when("timed").then(_TIME).otherwise(_LAST_OF_DAY))
        asked = asked.drop_nulls("label").unique([PATIENT, "time"], keep="first", maintain_order=True)
        asked = _eligible(record.askable(asked), study, record).select(PATIENT, "time", "label")
    elif task == "outcome":
        asked = _outcomes(_eligible(_ask(study, record), study, record), study, record)
    else:
        asked = _ask(study, record) if study.at else _spread(study, record)
        asked = _onsets(_eligible(asked, study, record), study, record)
    return asked.with_columns(dated_when_known=True)


@dataclass(frozen=True, eq=False)
class _Record:
    """The times in the data that decided what was asked."""

    events: Events

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every row's `kind`, `node`, `value`, `time`, `known` and `visit_id`, and an enrolment's `end`."""
        return pl.concat(map(self._rows_of, self.events.shards()), how="diagonal")

    def _rows_of(self, shard: pl.DataFrame) -> pl.DataFrame:
        cohort = as_read(as_timed(Cohort.from_events(shard), self.events))
        record = cohort.record
        nodes = pl.Series([node.partition(UNIT)[0] for node in record.nodes], dtype=pl.Categorical)
        inputs = pl.DataFrame(
            {
                PATIENT: pl.Series(cohort.patient_ids, dtype=pl.String).gather(record.owners),
                "visit_id": pl.Series([*cohort.visit_ids, None], dtype=pl.String).gather(
                    cohort.visits_of(record)
                ),
                "kind": pl.Series(ROW_KINDS).gather(record["kind"]),
                "node": nodes.gather(record["node"]),
                "value": record["value"].astype(np.float64),
                "time": pl.Series(record["time"]).cast(TIME),
                "known": pl.Series(record["known"]).cast(TIME),
            }
        )
        midnights = [kind for kind, column in self.events.columns_of_days if column == "time"]
        happened = pl.when(pl.col("timed") | _KIND.is_in(midnights)).then(_TIME).otherwise(_LAST_OF_DAY)
        deaths = shard.filter(_KIND == "death", pl.col("code").ne_missing(UNDATED))
        deaths = deaths.select(PATIENT, "kind", time=happened, known=happened)
        # The follow-up that each of MIMIC's stays promises was one period, from the first stay to the last.
        periods = shard.filter(kind="enrolment").with_columns(known=happened)
        by_patient = periods.drop_nulls("visit_id").group_by(PATIENT, "kind")
        of_stays = by_patient.agg(pl.min("time", "known"), pl.max("end"))
        stated = periods.filter(pl.col("visit_id").is_null()).select(of_stays.columns)
        results = shard.filter(kind="observation").drop_nulls("visit_id").group_by(VISIT_KEY)
        last_results = results.agg(pl.max("known")).with_columns(kind=pl.lit("last result"))
        return pl.concat([inputs, deaths, of_stays, stated, last_results], how="diagonal")

    @cached_property
    def patients(self) -> pl.DataFrame:
        """When each patient's `first` row and first care were known, their `last_day` and their death."""
        is_fact = _NODE.cast(pl.String).str.starts_with("PATIENT:").fill_null(False)
        care = pl.when(~is_fact).then(_KNOWN)
        last = pl.when(_KIND == "discharge").then(_KNOWN).when(_KIND != "enrolment").then(_TIME)
        rows = self.rows.with_columns(care=care, last=last).group_by(PATIENT)
        return rows.agg(
            first=_KNOWN.min(),
            last_day=pl.max("last").dt.date(),
            care_known=pl.min("care"),
            care_time=_TIME.filter(pl.col("care") == pl.min("care")).min(),
            died=_TIME.filter(_KIND == "death").min(),
        )

    @cached_property
    def visits(self) -> pl.DataFrame:
        """Each visit's `start` as written, its `visit_kind`, and when it was `admitted` and `discharged`."""
        by_visit = self.rows.drop_nulls("visit_id").group_by(VISIT_KEY)
        ends = by_visit.agg(end=pl.coalesce(_KNOWN.filter(_KIND == "discharge").max(), _KNOWN.max()))
        is_date = (_TIME.dt.time() == time.min) & (_LAST_OF_DAY <= _KNOWN)
        admitted = pl.when(is_date).then(_LAST_OF_DAY).otherwise(_TIME)
        visits = self.rows.filter(kind="visit").drop("end").join(ends, on=VISIT_KEY)
        return visits.sort(PATIENT, "time").select(
            *VISIT_KEY,
            start=_TIME,
            visit_known=_KNOWN,
            admitted=admitted,
            discharged=pl.max_horizontal(_END, admitted),
            visit_kind=_NODE.cast(pl.String).str.strip_prefix("VISIT:"),
        )

    @cached_property
    def periods(self) -> pl.DataFrame:
        """The unbroken periods in which each patient was followed, `since` and `until`."""
        data_end = datetime.combine(self.patients.select(pl.max("last_day")).item(), time.max)
        is_open = _END.is_null() | (_END - data_end > _FILLER_DATE_AFTER)
        until = pl.when(is_open).then(data_end).otherwise(_END)
        periods = self.rows.filter(kind="enrolment").select(PATIENT, since=_TIME, until=until)
        reached = pl.col("until").cum_max().shift().over(PATIENT).dt.date()
        is_new = (pl.col("since").dt.date() - reached > _A_DAY).fill_null(True)
        periods = periods.sort(PATIENT, "since").with_columns(period=is_new.cum_sum())
        periods = periods.group_by(PATIENT, "period").agg(pl.min("since"), pl.max("until"))
        periods = periods.join(self.patients, on=PATIENT)

        # A period that a death ended counted as running on, for as long as anyone else's did.
        day, died = pl.col("until").dt.date(), _DIED.dt.date()
        is_soon = (day <= died + _A_DAY) | (day == died.dt.month_end()) | (day == pl.col("last_day"))
        ended_by_death = ((day >= died) & is_soon).fill_null(False)
        others = self.patients.join(periods, on=PATIENT, how="anti")
        ends = periods.filter(~ended_by_death)["until"].top_k(1).to_list()
        closing = max(ends if ends and others.is_empty() else [*ends, data_end])
        until = pl.when(ended_by_death).then(pl.max_horizontal("until", closing)).otherwise("until")
        others = others.select(PATIENT, since=datetime.min, until=data_end)
        return pl.concat([periods.select(PATIENT, "since", until=until), others])

    def first_records(self, codes: str) -> pl.DataFrame:
        """When each patient first `had` one of some codes or one under them, and in which visit."""
        nodes = self.rows["node"].unique().drop_nulls().cast(pl.String).sort().to_list()
        wanted, _ = covered(set(codes.split(",")), nodes, self.events.ontology, "")
        rows = self.rows.filter(_NODE.is_in(list(wanted))).sort("known", "visit_id")
        return rows.unique(PATIENT, keep="first").select(PATIENT, had="known", had_in="visit_id")

    def askable(self, asked: pl.DataFrame, is_dead: pl.Expr = _DIED <= _TIME) -> pl.DataFrame:
        """In order, and without the questions of the dead and those that have nothing to see."""
        asked = asked.join(self.patients, on=PATIENT, maintain_order="left")
        asked = asked.filter(~is_dead.fill_null(False), pl.col("first") <= _TIME)
        return asked.sort(PATIENT, "time", maintain_order=True)

    def followed(self, asked: pl.DataFrame, until: datetime | None) -> pl.DataFrame:
        if until:
            return asked.with_columns(followed_until=until)
        return nearest(asked, self.periods, "since").rename({"until": "followed_until"})


def _ask(study: Study, record: _Record) -> pl.DataFrame:
    if study.date:
        return record.askable(record.patients.select(PATIENT, time=study.date))
    at_discharge = "discharge" in study.index_milestones
    moment = _DISCHARGED if at_discharge else pl.col("admitted")
    asked = record.visits.with_columns(time=moment.dt.offset_by(str(study.offset or "0d")))
    if at_discharge:
        return record.askable(asked, _DIED_IN_VISIT | (_DIED <= _TIME))
    return record.askable(asked.filter(_DISCHARGED > _TIME) if study.offset else asked)


def _spread(study: Study, record: _Record) -> pl.DataFrame:
    """Questions at even steps through each patient's follow-up, and at the first discharge after each."""
    if study.followed_to:
        rows = record.patients.with_columns(since="first", until=study.followed_to)
    else:
        periods = record.periods.group_by(PATIENT).agg(pl.min("since"), pl.max("until"))
        rows = record.patients.join(periods, on=PATIENT)
    opens = pl.min("care_known") if record.events.calendar == "real" else pl.col("care_known")
    rows = rows.select(
        PATIENT,
        start=pl.max_horizontal("first", "since", opens).dt.epoch("us"),
        stop=pl.min_horizontal("until", "died").dt.epoch("us"),
        phase=(pl.coalesce("care_known", "first").dt.epoch("s") * _GOLDEN_RATIO) % 1,
    )
    followed = rows.select((pl.col("stop") - pl.col("start")).clip(0).cast(pl.Float64).sum()).item()
    half = timedelta(days=study.spans[-1].days / 2) // INSTANT
    step = max(half, int(followed / min(_STEPS_A_PATIENT * rows.height, _MOST_STEPS)))
    rows = rows.with_columns(first_step=pl.col("start") + (pl.col("phase") * step).cast(pl.Int64))
    steps = rows.select(PATIENT, time=pl.int_ranges("first_step", "stop", step)).explode("time")
    ends = record.visits.select(PATIENT, time=_DISCHARGED.dt.epoch("us")).join(rows, on=PATIENT)
    ends = ends.filter(_TIME.is_between("start", "stop", closed="left"))
    ends = ends.group_by(PATIENT, turn=(_TIME - pl.col("first_step")) // step).agg(_TIME.min())
    moments = pl.concat([steps.drop_nulls(), ends.drop("turn")]).unique()
    return record.askable(moments.cast({"time": TIME}))


def _eligible(asked: pl.DataFrame, study: Study, record: _Record) -> pl.DataFrame:
    if study.asked_from:
        asked = asked.filter(parse_date(study.asked_from, "", bare=time.min) <= _TIME)
    if study.asked_until:
        asked = asked.filter(parse_date(study.asked_until, "") >= _TIME)
    if study.visit_kind:
        if "visit_kind" not in asked.columns:
            asked = nearest(asked, record.visits.select(PATIENT, "visit_kind", "visit_known"), "visit_known")
        asked = asked.filter(pl.col("visit_kind").is_in(study.visit_kind))
    if study.min_age is not None or study.max_age is not None:
        age, oldest = pl.lit(_ages(asked, record)), 150 if study.max_age is None else study.max_age
        asked = asked.filter(age >= (study.min_age or 0), (age if oldest % 1 else age.floor()) <= oldest)
    if study.min_history:
        long_enough = pl.col("care_time").dt.offset_by(study.min_history) <= _TIME
        asked = asked.filter(long_enough, pl.col("care_known") <= _TIME)
    for entries, wanted in ((study.having, True), (study.lacking, False)):
        for codes in entries:
            rows = asked.join(record.first_records(codes), on=PATIENT, how="left", maintain_order="left")
            asked = asked.filter((rows["had"] <= rows["time"]).fill_null(False) == wanted)
    return asked


def _ages(asked: pl.DataFrame, record: _Record) -> pl.Series:
    """In years: from the birth, or else from the latest age known by then."""
    births = record.rows.filter(kind="birth").select(PATIENT, born="time")
    ages = record.rows.filter(node="PATIENT:age").select(PATIENT, "value", "known", taken="time")
    rows = nearest(asked, ages, "known").join(births, on=PATIENT, how="left", maintain_order="left")
    born = pl.col("born")
    birthdays = _TIME.dt.year() - born.dt.year() - (_TIME.dt.to_string("%m%d") < born.dt.to_string("%m%d"))
    by_birth = ((_TIME - born) / YEAR).clip(birthdays, birthdays + 0.9999)
    return rows.select(pl.coalesce(by_birth, pl.col("value") + (_TIME - pl.col("taken")) / YEAR)).to_series()


def _outcomes(asked: pl.DataFrame, study: Study, record: _Record) -> pl.DataFrame:
    asked = _with_outcome_times(asked, study, record)
    horizon = _TIME.dt.offset_by(study.within) if study.within else _DISCHARGED
    if study.within or study.followed_to:
        asked = record.followed(asked, study.followed_to).filter(horizon <= pl.col("followed_until"))
    happens = (horizon >= _OUTCOME).fill_null(False)
    if study.gap:
        asked = asked.filter(~(happens & (_TIME.dt.offset_by(study.gap) > _OUTCOME)))
    return _once(asked).select(PATIENT, "time", label=happens.cast(pl.Int8), settled=horizon)


def _with_outcome_times(asked: pl.DataFrame, study: Study, record: _Record) -> pl.DataFrame:
    """Those who are at risk, with when the `outcome` next came."""
    if study.outcome == "death":
        if study.date:
            return asked.with_columns(outcome=_DIED)
        in_visit = pl.when(_DIED_IN_VISIT).then(pl.min_horizontal(_DIED, _DISCHARGED))
        return asked.with_columns(outcome=in_visit.otherwise(_DIED))
    if study.outcome == "readmission":
        stays = record.visits.filter(pl.col("visit_kind").is_in(["inpatient", "visit"]))
        if not study.date:
            later = stays.select(PATIENT, next_start="start", next_admitted="admitted")
            asked = nearest(
                asked.sort(PATIENT, "start"), later, "next_start", at="start", direction="forward"
            )
            is_transferred = (pl.col("next_admitted") <= _DISCHARGED).fill_null(False)
            asked = asked.filter(~is_transferred).sort(PATIENT, "time", "start")
        return nearest(asked, stays.select(PATIENT, outcome="admitted"), "outcome", direction="forward")
    had = pl.col("had")
    asked = asked.join(
        record.first_records(study.outcome or ""), on=PATIENT, how="left", maintain_order="left"
    )
    if not study.within:  # a visit's own code was in that visit, even if it was coded after the discharge
        own = pl.when(pl.col("had_in") == pl.col("visit_id")).then(pl.min_horizontal(had, _DISCHARGED))
        had = own.otherwise(had)
    return asked.filter((pl.col("had") > _TIME).fill_null(True)).with_columns(outcome=had)


def _onsets(asked: pl.DataFrame, study: Study, record: _Record) -> pl.DataFrame:
    asked = record.followed(_once(asked), study.followed_to).filter(pl.col("followed_until") > _TIME)
    horizon = _TIME.dt.offset_by(str(study.spans[-1]))
    duration = (pl.min_horizontal(horizon, "followed_until") - _TIME) / _A_DAY
    return asked.select(PATIENT, "time", "followed_until", horizon=horizon, duration=duration, event=0)


def _once(asked: pl.DataFrame) -> pl.DataFrame:
    """Of two visits that ended together, the one that began last was asked about."""
    return asked.unique([PATIENT, "time"], keep="last", maintain_order=True)
