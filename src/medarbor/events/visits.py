"""A shard's visits, and which of them each code belongs to."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from medarbor.events.days import DAY, EARLIEST, END_DAY, LATEST
from medarbor.events.frames import distinct, looked_up, places_in, repeated, sort, with_series
from medarbor.events.ledger import Ledger
from medarbor.events.schema import ICU, SCHEMA, TIME, VISIT_KEY, VISIT_TYPES

_START = ["time", "timed", "utc_offset", "known"]
_STATED: dict[str, pl.DataType | type[pl.DataType]] = {
    "end": TIME,
    "end_utc_offset": pl.Int16,
    "opens": TIME,
    "code": pl.String,
    "ending": pl.String,
    "part_of": pl.String,
    "follow_up": pl.String,
}
NO_VISITS = pl.DataFrame(
    schema={**{name: SCHEMA[name] for name in (*VISIT_KEY, *_START)}, **_STATED, "is_stay": pl.Boolean}
)
_END, _TYPE = pl.col("end"), pl.col("code")
_IS_BACKWARDS = _END < EARLIEST
_GRAVEST_FIRST = _TYPE.cast(pl.Enum(VISIT_TYPES))


@dataclass(frozen=True)
class VisitFacts:
    """What the whole data says of its visits."""

    all_listed: bool
    """Whether the source lists every visit, so that an id alone makes none."""
    any_listed: bool
    any_typed: bool
    any_in_named_stay: bool
    """Whether the data is a clean table, which says itself which visits are stays."""
    stays_have_ends: bool
    count_as_rows: bool
    """Whether the ledger counts `visit` rows among the rows, as well as among the visits."""


def listed_visits(rows: pl.DataFrame, facts: VisitFacts, ledger: Ledger) -> pl.DataFrame:
    """One row for each visit that has `visit` rows: it starts as first known, and lasts to its last end."""
    ledger.visits["read"] += rows.height
    of_rows = ledger if facts.count_as_rows else Ledger()
    if rows["visit_id"].has_nulls() or rows["time"].has_nulls():
        is_usable = pl.col("visit_id").is_not_null() & pl.col("time").is_not_null()
        rows = of_rows.keep(rows, is_usable, "a visit with no id or no start")
    rows = _ends_after_starts(rows, ledger)
    # Untyped visits are stays only in data that types no visit.
    untyped_is_stay = pl.col("stay_id").is_not_null() if facts.any_in_named_stay else not facts.any_typed
    if facts.any_in_named_stay:
        rows = rows.with_columns(part_of=pl.coalesce("part_of", "stay_id"))
    visits = rows.with_columns(is_stay=(_TYPE == "inpatient").fill_null(untyped_is_stay))[NO_VISITS.columns]
    if len(repeated(visits[VISIT_KEY])):
        visits = _combined(visits.sort("known", "time", _GRAVEST_FIRST, nulls_last=True), VISIT_KEY)
    of_rows.count_kept(visits.height, of=rows.height)
    ledger.visits["merged"] += rows.height - visits.height
    return visits


def _ends_after_starts(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    if rows["end"].count() and (backwards := rows.select(_IS_BACKWARDS).to_series().sum()):
        ledger.count_change("a visit's end before its start, moved to it", int(backwards))
        rows = rows.with_columns(end=pl.when(_IS_BACKWARDS).then(LATEST).otherwise(_END))
    return rows


def _combined(visits: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The visits with the same keys as one, which starts as the first of them and ends as the last."""
    is_open = pl.col("ending").eq_missing("open")
    order_of_ends = [is_open & _END.is_null(), _END, pl.col("ending").is_in(["home", "transfer", "died"])]
    last = pl.col("end", "end_utc_offset", "ending").sort_by(order_of_ends, maintain_order=True).last()
    stated = pl.col("code", "part_of", "follow_up").drop_nulls().first()
    first = pl.exclude(*keys, "end", "end_utc_offset", "ending", "code", "part_of", "follow_up").first()
    return visits.group_by(keys).agg(first, stated, last).select(visits.columns)


def hold_intensive_care(
    units: pl.DataFrame, visits: pl.DataFrame, facts: VisitFacts, ledger: Ledger
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The times in intensive care, each with the visit that holds it as `host`; and the visits.

    That is the stay that it names, or else the one under way when it began. If there is none, it makes one.
    """
    of_rows = ledger if facts.count_as_rows else Ledger()
    dated = of_rows.keep(units, pl.col("time").is_not_null(), "a time in intensive care with no start")
    units = _ends_after_starts(_without_moves(dated), ledger).sort("end", descending=True, nulls_last=True)
    units = units.unique(["patient_id", "time"], keep="first")
    of_rows.count_kept(units.height, of=dated.height)
    stays = visits.filter("is_stay")
    for name in ("visit_id", "part_of"):
        hosts = stays.select(
            "patient_id", pl.col("visit_id").alias(name), pl.col("visit_id").alias(f"by_{name}")
        )
        units = units.join(hosts, on=["patient_id", name], how="left", maintain_order="left")
    units = units.with_columns(host=pl.coalesce("by_part_of", "by_visit_id", _visit_under_way(units, stays)))
    alone = units.filter(pl.col("host").is_null())
    if alone.height:
        ledger.count_conflict("a time in intensive care outside any stay, taken as a stay", alone.height)
        wanted = units.select("patient_id", visit_id=pl.coalesce("part_of", "visit_id"))
        taken = wanted.join(visits, on=VISIT_KEY, how="left", maintain_order="left")["time"].is_not_null()
        new_id = (
            pl.when(~taken)
            .then(wanted["visit_id"])
            .fill_null(pl.format("icu-{}", pl.col("time").dt.to_string("%FT%T")))
        )
        units = units.with_columns(is_alone=pl.col("host").is_null(), host=pl.coalesce("host", new_id))
        formed = units.filter("is_alone").with_columns(
            visit_id="host",
            code=pl.lit("inpatient" if facts.any_typed else None, pl.String),
            part_of=pl.lit(None, pl.String),
            is_stay=True,
        )
        formed = _combined(formed.select(visits.columns).sort("known", "time"), VISIT_KEY)
        ledger.visits["read"] += formed.height
        visits = pl.concat([visits, formed])
    return units.select(*VISIT_KEY, *_START, "end", "end_utc_offset", "host", code=pl.lit(ICU)), visits


def _without_moves(units: pl.DataFrame) -> pl.DataFrame:
    """One row for a visit's beds of which each starts as the last one ends."""
    if "is_bed" not in units:
        return units
    is_move = (pl.col("is_bed") & (_END.shift().over(VISIT_KEY) == LATEST)).fill_null(False)
    units = units.sort(*VISIT_KEY, "time", "end").with_columns(arrives=~is_move)
    last = pl.col("end", "end_utc_offset", "ending").last().over(pl.col("arrives").cum_sum())
    return units.with_columns(last).filter("arrives")


def place_codes(
    codes: pl.DataFrame, visits: pl.DataFrame, facts: VisitFacts, ledger: Ledger
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The codes with `visit`, their visit's place among the visits, or null; and the visits.

    A code takes the visit that it names; else one that had begun and spans its time or day; else it forms a
    visit with the patient's other such codes of that day.
    """
    if not facts.all_listed:
        named = _first_known(codes)
        if visits.height:
            named = named.join(visits, on=VISIT_KEY, how="anti")
        ledger.visits["read"] += named.height
        visits = _with_formed(visits, named, None, facts)
    codes = codes.hstack([places_in(visits, codes[VISIT_KEY]).alias("visit")])
    if not codes["visit"].has_nulls():
        return codes, visits

    loose = codes.select("patient_id", "visit", *_START).with_row_index()
    loose = loose.filter(pl.col("visit").is_null(), pl.col("time").is_not_null())
    loose = loose.with_columns(visit_id=_visit_under_way(loose, visits))
    in_day_visits = loose["visit_id"].null_count()
    ledger.in_day_visits += in_day_visits
    ledger.attached_by_time += loose.height - in_day_visits
    if in_day_visits:
        alone = pl.col("visit_id").is_null()
        loose = loose.with_columns(alone=alone, visit_id=pl.coalesce("visit_id", _day_id(loose, visits)))
        days = _first_known(loose.filter("alone"))
        ledger.visits["formed_from_days"] += days.height
        visits = _with_formed(visits, days, "outpatient" if facts.any_typed else None, facts)
    found = places_in(visits, loose[VISIT_KEY])
    return codes.with_columns(codes["visit"].scatter(loose["index"], found)), visits


def _first_known(codes: pl.DataFrame) -> pl.DataFrame:
    """A visit that has only its codes exists from the first that was known, and starts at that one's time."""
    dated = codes[[*VISIT_KEY, *_START]]
    dated = dated[dated.hash_rows().arg_unique()].drop_nulls()  # most of a visit's codes have the same time
    if len(repeated(dated[VISIT_KEY])):
        dated = sort(dated, ["known", "time", "timed", "utc_offset"])
    return dated[distinct(dated[VISIT_KEY]).firsts]


def _with_formed(
    visits: pl.DataFrame, formed: pl.DataFrame, type: str | None, facts: VisitFacts
) -> pl.DataFrame:
    """Where the data lists visits, one that only codes speak of is no stay."""
    formed = formed.with_columns(code=pl.lit(type, pl.String), is_stay=not facts.any_listed)
    return pl.concat([visits, formed], how="diagonal")


def _day_id(rows: pl.DataFrame, visits: pl.DataFrame) -> pl.Expr:
    """An id such as day-2024-03-25, with more hyphens where the patient has a visit of that id already."""
    day_id = rows.select(pl.format("day-{}", DAY)).to_series().alias("visit_id")
    while True:
        same = rows.select("patient_id", day_id).join(visits, on=VISIT_KEY, how="left", maintain_order="left")
        if same["time"].null_count() == same.height:
            return pl.lit(day_id)
        day_id = day_id.str.replace("-", "--").zip_with(same["time"].is_not_null(), day_id)


def _visit_under_way(rows: pl.DataFrame, visits: pl.DataFrame) -> pl.Series:
    """For each row, the id of the visit that had begun and spans its time, or else its day."""
    is_open = pl.col("ending").eq_missing("open")
    spans = visits.select(
        *VISIT_KEY,
        "time",
        # A visit takes rows from when it is known, or from when the source says that its care began.
        takes=pl.when(pl.col("opens") < EARLIEST).then("opens").otherwise("known"),
        last=pl.when(is_open).then(datetime.max).otherwise(_END.fill_null(pl.col("time"))),
        last_day=pl.when(is_open).then(datetime.max.date()).otherwise(pl.max_horizontal(DAY, END_DAY)),
    ).sort("patient_id", "takes", "time", "visit_id")
    by_time = _spanning(
        rows.select("patient_id", seen="time", at=pl.when("timed").then("time")), spans, "last"
    )
    by_day = _spanning(
        rows.select("patient_id", seen=pl.min_horizontal(LATEST, "known"), at=DAY), spans, "last_day"
    )
    return by_time.fill_null(by_day)


def _spanning(rows: pl.DataFrame, spans: pl.DataFrame, last: str) -> pl.Series:
    """The visit that began last before a row was `seen`, if it lasts until `at`; else the one that lasts
    longest, if that does."""
    reach = pl.col(last).cum_max().over("patient_id")
    spans = spans.with_columns(
        reach=reach, longest=pl.when(pl.col(last) == reach).then("visit_id").forward_fill()
    )
    found = (
        rows.with_row_index()
        .sort("seen")
        .join_asof(spans, left_on="seen", right_on="takes", by="patient_id", check_sortedness=False)
        .sort("index")
    )
    at = pl.col("at")
    return found.select(
        pl.when(at <= pl.col(last)).then("visit_id").when(at <= pl.col("reach")).then("longest")
    ).to_series()


def merge_same_start(visits: pl.DataFrame, same: list[str], ledger: Ledger) -> tuple[pl.DataFrame, pl.Series]:
    """A patient's visits that agree in some columns as one, of the gravest type; and each one's new id."""
    keys = ["patient_id", *same]
    if not len(repeated(visits[keys])):
        return visits, visits["visit_id"]
    new_ids = visits.select(pl.col("visit_id").sort_by("known", "visit_id").first().over(keys)).to_series()
    visits = visits.with_columns(new_ids, pl.col("known").min().over(keys), is_shared=pl.len().over(keys) > 1)
    # A stay's ending is that of its inpatient part.
    of_stay = pl.col("is_stay") == pl.col("is_stay").any().over(keys)
    shared = visits.filter("is_shared").with_columns(ending=pl.when(of_stay).then("ending"))
    merged = _combined(shared.sort(~pl.col("is_stay"), _GRAVEST_FIRST, "timed", nulls_last=True), VISIT_KEY)
    merged = merged.with_columns(end=pl.when(pl.col("ending").ne_missing("open")).then(_END))
    ledger.visits["merged"] += shared.height - merged.height
    return pl.concat([visits.filter(~pl.col("is_shared")), merged]).drop("is_shared"), new_ids


def moved(rows: pl.DataFrame, moves: pl.DataFrame | None, to: str = "new_id") -> pl.DataFrame:
    """The rows that name one of some visits now name the visit that it has become part of."""
    if moves is None:
        return rows
    new_ids = looked_up(rows[VISIT_KEY], moves.drop_nulls("visit_id"), to)
    return with_series(rows, new_ids.fill_null(rows["visit_id"]).alias("visit_id"))
