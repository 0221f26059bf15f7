"""Cleans the raw rows of some whole patients. It needs nothing of the others but the `Decisions`."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from medarbor.events import known, lives
from medarbor.events.decisions import Decisions
from medarbor.events.frames import looked_up, only, sorting_order, split_by, with_series
from medarbor.events.intake import CODE, NOT_A_PATIENT
from medarbor.events.ledger import Ledger
from medarbor.events.numbered import Numbered
from medarbor.events.packed import Packed
from medarbor.events.rows import code_rows, observation_rows, with_clean_codes
from medarbor.events.schema import ALL_KINDS, ICU, SCHEMA, VISIT_KEY
from medarbor.events.stays import hide_later_stays, mark_open, name_stays, without_mistyped_ends
from medarbor.events.visits import (
    NO_VISITS,
    VisitFacts,
    hold_intensive_care,
    listed_visits,
    merge_same_start,
    moved,
    place_codes,
)

_TIMES = ["time", "timed", "utc_offset", "known", "end", "end_utc_offset"]
_ALWAYS = [*VISIT_KEY, *_TIMES, "kind", "system", "code", "position"]
_NO_VISIT_ROWS = NO_VISITS.with_columns(stay_id=pl.lit(None, pl.String))
_NO_EVENTS = SCHEMA.to_frame()
_NO_ROWS = _NO_EVENTS[_ALWAYS]
_WANTED = {*SCHEMA, "short_year"}
_ORDER = ("patient_id", "time", "kind", "position", "system", "code")
_OF_TIES = ("unit", "known", "value", "visit_id", "end", "concept")
_KINDS_IN_ORDER = pl.Enum(ALL_KINDS)


class CleanShard(NamedTuple):
    rows: Packed
    ledger: Ledger
    last_times: pl.Series
    """The time of each patient's last row."""


def clean_shard(rows: pl.DataFrame, decisions: Decisions) -> CleanShard:
    """One shard of the event table."""
    ledger = Ledger()
    clean = _clean_rows(rows, decisions, ledger)
    order = _order(clean)
    patients = clean.each("patient_id", pl.Series.hash)[order].to_numpy()
    is_last = np.diff(patients, append=~patients[-1:]) != 0
    return CleanShard(Packed.of(clean, order, _NO_EVENTS), ledger, clean.rows["time"][order.filter(is_last)])


def _clean_rows(rows: pl.DataFrame, decisions: Decisions, ledger: Ledger) -> Numbered:
    facts, is_whole = decisions.visits, decisions.options.record == "whole"
    if decisions.patients is not None:
        rows = _of_listed_patients(rows, decisions.patients, facts, ledger)
    rows = decisions.clock.resolve(rows, ledger)
    raw = split_by(rows, "kind")

    # The source's own visits: those that it lists, and those that its codes name or form.
    visits, units = NO_VISITS, None
    if "visit" in raw:
        visits, units = _visits_and_units(raw["visit"], facts, ledger)
    if units is not None:
        own_ids = units.join(visits, on=VISIT_KEY, how="anti")
        raw |= {kind: moved(raw[kind], own_ids, "host") for kind in (CODE, "observation") if kind in raw}
    if CODE in raw:
        raw[CODE], visits = place_codes(with_clean_codes(raw[CODE], decisions, ledger), visits, facts, ledger)
    visits = known.with_closing_times(visits, rows, facts.stays_have_ends)

    # The table's visits. A row is dated by the visit that the source gave it, and then moves to a merged one.
    merged, new_ids = merge_same_start(visits, ["time", "known"] if is_whole else ["time"], ledger)
    moves = visits.select(*VISIT_KEY, new_id=new_ids) if merged.height < visits.height else None
    merged = name_stays(merged, ledger)
    records = []
    if CODE in raw:
        records.append(code_rows(raw[CODE], with_series(visits, new_ids), decisions, ledger))
    if not is_whole:
        merged = _having_codes(merged, records[0]) if records else merged.clear()
    ledger.visits["kept"] += merged.height

    # All but codes and observations are few, and keep their text.
    parts = [_NO_ROWS, merged.with_columns(kind=pl.lit("visit"))]
    if is_whole:
        if units is not None:
            parts.append(_icu_rows(moved(units.with_columns(visit_id="host"), moves), merged))
        if of_life := [raw[kind].cast({"kind": pl.String}) for kind in lives.KINDS if kind in raw]:
            parts.append(moved(lives.life_rows(pl.concat(of_life), ledger), moves))
        if visits["follow_up"].count():
            parts.append(lives.follow_up_of(merged))
    marks = pl.concat([only(part, _WANTED) for part in parts], how="diagonal")
    if "observation" in raw and decisions.labs is not None:
        others = [Numbered(marks), *records]
        records.append(observation_rows(raw["observation"], decisions.labs, visits, moves, others, ledger))
    if is_whole:
        marks = lives.with_deaths_in_hospital(marks, merged, ledger)
    return _assembled(marks, records, merged, decisions, ledger)


def _having_codes(visits: pl.DataFrame, codes: Numbered) -> pl.DataFrame:
    has_codes = np.bincount(codes.rows["ids"].to_numpy(), minlength=codes.tables["ids"].height) > 0
    if np.count_nonzero(has_codes) == visits.height:
        return visits
    return visits.join(codes.tables["ids"].filter(has_codes), on=VISIT_KEY, how="semi")


def _of_listed_patients(
    rows: pl.DataFrame, patients: pl.Series, facts: VisitFacts, ledger: Ledger
) -> pl.DataFrame:
    is_listed = pl.col("patient_id").is_in(patients.cast(pl.String).implode())
    strangers = rows.filter(~is_listed)
    visits = int((strangers["kind"] == "visit").sum())
    ledger.visits["read"] += visits
    ledger.left_out += Counter({NOT_A_PATIENT: strangers.height - (0 if facts.count_as_rows else visits)})
    ledger.count_conflict(
        "a patient who has rows but is not listed, left out", strangers["patient_id"].n_unique()
    )
    return rows.filter(is_listed)


def _visits_and_units(
    rows: pl.DataFrame, facts: VisitFacts, ledger: Ledger
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The visits that have rows of their own, and any times in intensive care."""
    rows = pl.concat([_NO_VISIT_ROWS, rows], how="diagonal")
    if (rows["code"] == ICU).any():
        is_icu = rows["code"].eq_missing(ICU)
        visits = listed_visits(rows.filter(~is_icu), facts, ledger)
        units, visits = hold_intensive_care(rows.filter(is_icu), visits, facts, ledger)
    else:
        units, visits = None, listed_visits(rows, facts, ledger)
    return without_mistyped_ends(mark_open(visits, facts.stays_have_ends, ledger), ledger), units


def _icu_rows(units: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    hosts = visits.select(*VISIT_KEY, "stay_id", host_known="known")
    units = units.join(hosts, on=VISIT_KEY)
    return units.with_columns(kind=pl.lit("visit"), known=pl.max_horizontal("known", "host_known"))


def _assembled(
    marks: pl.DataFrame, records: list[Numbered], visits: pl.DataFrame, decisions: Decisions, ledger: Ledger
) -> Numbered:
    """The rows of all kinds as one table."""
    rows = Numbered.concat([Numbered(marks), *records])
    doubtful = [visits.drop_nulls("after")["patient_id"]] if visits["after"].count() else []
    if decisions.options.record == "whole":
        doubtful += lives.doubtful_patients(rows, marks, ledger)

    def mended(some: pl.DataFrame) -> pl.DataFrame:
        some = lives.with_deaths_dated(lives.with_possible_births(some, ledger), ledger)
        return only(hide_later_stays(some, visits), SCHEMA)

    if any(map(len, doubtful)):
        rows = rows.with_patients_changed(pl.concat(doubtful), mended)
    if (splits := decisions.splits) is not None:
        rows = rows.with_each("patient_id", lambda ids: looked_up(ids.to_frame(), splits, "split"))
    numbers = rows.rows
    end_offsets = numbers["end_utc_offset"].zip_with(numbers["end"].is_not_null(), numbers["utc_offset"])
    return Numbered(with_series(numbers, end_offsets), rows.tables)


def _order(rows: Numbered) -> pl.Series:
    """By patient, time, kind and code. The other columns only decide between repeats."""
    keys = rows.with_each("kind", lambda kinds: kinds.cast(_KINDS_IN_ORDER)).sortable([*_ORDER, *_OF_TIES])
    by, ties_by = ([name for name in names if name in keys] for names in (_ORDER, _OF_TIES))
    return sorting_order(keys, by, ties_by)
