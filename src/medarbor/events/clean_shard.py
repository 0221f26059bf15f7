"""Cleans the raw rows of some whole patients. It needs nothing of the others but the `Decisions`."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from medarbor.events import known, lives
from medarbor.events.decisions import Decisions
from medarbor.events.frames import (
    filled,
    looked_up,
    once_each,
    sorting_order,
    split_by,
    with_constant,
    with_series,
)
from medarbor.events.intake import CODE, NOT_A_PATIENT
from medarbor.events.ledger import Ledger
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
_NO_ROWS = pl.DataFrame(schema=SCHEMA)[_ALWAYS]
_WANTED = {*SCHEMA, "short_year"}
_KINDS_IN_ORDER = pl.Enum(ALL_KINDS)


class CleanShard(NamedTuple):
    rows: Packed
    ledger: Ledger
    last_times: pl.Series
    """The time of each patient's last row."""


def clean_shard(rows: pl.DataFrame, decisions: Decisions) -> CleanShard:
    """One shard of the event table."""
    ledger = Ledger()
    rows = _clean_rows(rows, decisions, ledger)
    order = _order(rows)
    patients = rows[["patient_id"]].hash_rows().to_numpy()[order.to_numpy()]
    last_rows = order.to_numpy()[np.flatnonzero(np.diff(patients, append=~patients[-1:]))]
    return CleanShard(Packed.of(rows, order, SCHEMA), ledger, rows["time"][last_rows])


def _clean_rows(rows: pl.DataFrame, decisions: Decisions, ledger: Ledger) -> pl.DataFrame:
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
    parts = []
    if CODE in raw:
        parts.append(code_rows(raw[CODE], with_series(visits, new_ids), decisions, ledger))
    if not is_whole:
        merged = _having_codes(merged, parts[0]) if parts else merged.clear()
    ledger.visits["kept"] += merged.height
    parts.append(with_constant(merged, "kind", "visit"))

    if is_whole:
        if units is not None:
            parts.append(_icu_rows(moved(units.with_columns(visit_id="host"), moves), merged))
        if marks := [with_constant(raw[kind], "kind", kind) for kind in lives.KINDS if kind in raw]:
            parts.append(moved(lives.life_rows(pl.concat(marks), ledger), moves))
        if visits["follow_up"].count():
            parts.append(lives.follow_up_of(merged))
        if "observation" in raw and decisions.labs is not None:
            parts.append(observation_rows(raw["observation"], decisions.labs, visits, moves, parts, ledger))
    return _assembled(parts, merged, decisions, ledger)


def _having_codes(visits: pl.DataFrame, codes: pl.DataFrame) -> pl.DataFrame:
    places = codes["visit"].to_numpy()
    if np.count_nonzero(np.bincount(places)) == visits.height:
        return visits
    return visits.join(codes[VISIT_KEY][codes["visit"].arg_unique()], on=VISIT_KEY, how="semi")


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
    parts: list[pl.DataFrame], visits: pl.DataFrame, decisions: Decisions, ledger: Ledger
) -> pl.DataFrame:
    """The rows of all kinds as one table."""
    parts = [part[[name for name in filled(part) if name in _WANTED]] for part in parts]
    rows = pl.concat([_NO_ROWS, *parts], how="diagonal", rechunk=True)
    if decisions.options.record == "whole":
        if visits["ending"].count():
            rows = lives.with_deaths_in_hospital(rows, visits, ledger)
        if (rows["kind"] == "birth").any():
            rows = lives.check_births(rows, ledger)
        if (rows["kind"] == "death").any():
            rows = lives.check_deaths(rows, ledger)
    rows = hide_later_stays(rows, visits)
    if (splits := decisions.splits) is not None:
        rows = with_series(rows, looked_up(rows[["patient_id"]], splits, "split"))
    end_offsets = rows["end_utc_offset"].zip_with(rows["end"].is_not_null(), rows["utc_offset"])
    return with_series(rows, end_offsets)


def _order(rows: pl.DataFrame) -> pl.Series:
    """By patient, time, kind and code. The other columns only decide between repeats."""
    further = [
        name for name in ("unit", "known", "value", "visit_id", "end", "concept") if name in rows.columns
    ]
    rows = with_series(rows, once_each(rows["kind"], lambda kinds: kinds.cast(_KINDS_IN_ORDER)))
    return sorting_order(rows, ["patient_id", "time", "kind", "position", "system", "code"], ties_by=further)
