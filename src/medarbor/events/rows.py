"""A shard's codes and observations: each dated, in its visit, and without its repeats."""

import math
from datetime import time

import numpy as np
import polars as pl

from medarbor.events import known
from medarbor.events.days import DAY, EARLIEST, LOCAL_TIME
from medarbor.events.decisions import Decisions
from medarbor.events.frames import distinct, only, ranks, repeated, with_each_match, with_series, without
from medarbor.events.ledger import Ledger, counts_of, source_rows
from medarbor.events.numbered import Numbered
from medarbor.events.observations import Labs
from medarbor.events.positions import from_one
from medarbor.events.schema import SCHEMA, VISIT_KEY
from medarbor.events.visits import moved

NO_TIME = "no time, and no visit that has one"
_START = ("time", "timed", "utc_offset", "known", "stated")
_OF_CODES = (*VISIT_KEY, *_START, "key", "position", "billed", "on_admission", "stay")
_OF_RESULTS = (*VISIT_KEY, *_START, "result_key", "value", "billed")
_FIRST_OF_REPEATS = ("known", "time", "position", "on_admission", "concept", "row")
_NUMBERS = {name for name, dtype in SCHEMA.items() if dtype != pl.String}


def with_clean_codes(rows: pl.DataFrame, decisions: Decisions, ledger: Ledger) -> pl.DataFrame:
    """Each row with its clean code. A drug of several classes becomes several rows with one `row`."""
    table = decisions.codes.table
    rows, places = with_each_match(only(rows, _OF_CODES).with_row_index("row"), table["key"])
    said = ["term", "kind", *(["reason", "usable"] if table["reason"].count() else [])]
    rows = without(rows, "key").hstack(table[said][places])
    if not table["usable"].all():
        ledger.left_out += counts_of(rows["reason"].filter(~rows["usable"]))
        rows = rows.filter(rows["usable"])
    if "position" not in rows.columns:
        return rows
    if decisions.kinds_from_zero is not None:
        rows = rows.with_columns(position=from_one(decisions.kinds_from_zero))
    return rows


def code_rows(rows: pl.DataFrame, visits: pl.DataFrame, decisions: Decisions, ledger: Ledger) -> Numbered:
    rows = ledger.keep_without_reason(rows)
    if rows["visit"].has_nulls():
        for code in decisions.codes.terms["code"][rows.filter(pl.col("visit").is_null())["term"].head(100)]:
            ledger.note_example(NO_TIME, code)
        rows = ledger.keep(rows, pl.col("visit").is_not_null(), NO_TIME)
    if decisions.options.drug_hours is not None:
        rows = with_series(rows, visits["visit_id"].gather(rows["visit"]))
        rows = _with_early_drugs(rows, visits, decisions.options.drug_hours, ledger)
    rows = known.date_codes(without(rows, *VISIT_KEY), visits)
    # Visits that were merged have one id, and their codes now share the place of the first.
    if ledger.visits["merged"]:
        places = visits.with_row_index().select(pl.min("index").over(VISIT_KEY)).to_series()
        rows = rows.with_columns(visit=places.gather(rows["visit"]))
    rows = only(rows, {"row", "visit", "term", *_NUMBERS})
    if decisions.options.record == "whole":
        rows = _without_repeats(rows, ["visit", "term", "time", "timed"], ledger)
    else:
        rows = _without_repeats(rows, ["visit", "term"], ledger, best_position=True)
    numbers = only(rows, _NUMBERS).hstack([rows["visit"].alias("ids"), rows["term"].alias("words")])
    return Numbered(numbers, {"ids": visits[VISIT_KEY], "words": decisions.codes.terms})


def _with_early_drugs(rows: pl.DataFrame, visits: pl.DataFrame, hours: float, ledger: Ledger) -> pl.DataFrame:
    """Of the drugs, only those that were started in their visit's first hours.

    Where a visit's drugs have dates alone, as in MIMIC-III, the first 24 hours are what the G-BERT and
    GAMENet authors took: the first day on which any drug was started, in the visit or in an ICU stay.
    """
    is_drug = pl.col("kind") == "medication"
    drugs = ledger.keep(rows.filter(is_drug), pl.col("time").is_not_null(), "a drug with no start time")
    days = pl.duration(days=math.ceil(hours / 24))
    on_first_days = DAY.min().over(VISIT_KEY) + days > DAY
    if "stay" in drugs.columns:
        on_first_days |= pl.col("stay").is_not_null() & (DAY.min().over(*VISIT_KEY, "stay") + days > DAY)
    start = pl.lit(visits.select(EARLIEST).to_series().gather(drugs["visit"]))
    in_first_hours = start + pl.duration(seconds=round(hours * 3600)) > EARLIEST
    have_clocks = (LOCAL_TIME.dt.time() != time.min).any().over(VISIT_KEY)
    is_early = pl.when(have_clocks).then(in_first_hours).otherwise(on_first_days)
    drugs = ledger.keep(drugs, is_early, f"a drug started after the first {hours:g} hours")
    return pl.concat([rows.filter(~is_drug), drugs])


def observation_rows(
    rows: pl.DataFrame,
    labs: Labs,
    visits: pl.DataFrame,
    moves: pl.DataFrame | None,
    others: list[Numbered],
    ledger: Ledger,
) -> Numbered:
    rows = labs.clean(only(rows, _OF_RESULTS).with_row_index("row"))
    if "reason" in rows and rows["reason"].count():
        is_usable = rows["reason"].is_null()
        rows, lost = without(rows, "reason").filter(is_usable), rows.filter(~is_usable)
        # Half of a blood pressure may be kept, and then its row is.
        is_half = np.isin(lost["row"].to_numpy(), rows["row"].to_numpy())
        lost = lost.filter(~is_half, pl.col("row").is_first_distinct())
        ledger.left_out += counts_of(lost["reason"])
        examples = Numbered(lost.head(100), {"words": labs.words}).frame()
        for reason, code, value, unit in examples[["reason", "code", "value", "unit"]].iter_rows():
            number = "" if value is None else f"{value:g}"
            ledger.note_example(reason, " ".join(filter(None, [code or "a result of", number, unit])))
    if "billed" in rows or rows["time"].has_nulls():
        rows = known.date_observations(rows.hstack(labs.words[["system", "code"]][rows["words"]]), visits)
    if rows["time"].has_nulls():
        rows = known.date_lasting_facts(
            rows, [part.frame(["patient_id", "time", "known"]) for part in others]
        )
    if rows["time"].has_nulls():
        for code in rows.filter(pl.col("time").is_null())["code"].head(100):
            ledger.note_example(NO_TIME, code)
        rows = ledger.keep(rows, pl.col("time").is_not_null(), NO_TIME)
    if "change" in rows and rows["change"].count():
        ledger.changed += counts_of(rows[["row", "change"]].drop_nulls().unique()["change"])
    rows = moved(rows, moves)
    firsts, places = distinct(rows[VISIT_KEY])
    numbers = only(rows, {"row", "variable", "words", *_NUMBERS}).hstack([places.alias("ids")])
    if (concepts := labs.words["concept"]).count():
        numbers = numbers.hstack([ranks(concepts)[numbers["words"]]])
    numbers = _without_repeats(numbers, ["ids", "variable", "time", "value"], ledger)
    tables = {"ids": rows[VISIT_KEY][firsts], "words": labs.words}
    return Numbered(only(numbers, {*tables, *_NUMBERS}), tables)


def _without_repeats(
    rows: pl.DataFrame, same: list[str], ledger: Ledger, *, best_position: bool = False
) -> pl.DataFrame:
    """Rows that agree in some columns stand once, as first known."""
    kept = rows
    if len(places := repeated(rows[same])):
        # Each row's first twin is found in a narrow table, which is far quicker to sort.
        order = [name for name in _FIRST_OF_REPEATS if name in rows]
        twins = only(rows, {*same, *order})[places]
        twins = twins.hstack([pl.Series("index", places), distinct(twins[same]).places.alias("group")])
        twins = twins.sort("group", *order, nulls_last=True)
        if best_position and "position" in twins:
            best = twins.select(pl.col("position").min().over("group")).to_series()
            rows = rows.with_columns(rows["position"].scatter(twins["index"], best))
        is_kept = np.ones(rows.height, bool)
        is_kept[twins["index"].filter(twins["group"].diff() == 0).to_numpy()] = False
        kept = rows.filter(is_kept)
    read = source_rows(rows)
    ledger.count_kept(read if kept is rows else source_rows(kept), of=read)
    return kept
