"""The first pass over a source: each batch is made compact and stored, and facts of the whole are noted."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import polars as pl

from medarbor.events import observations, times
from medarbor.events.codes import WrittenCode, keyed_codes
from medarbor.events.findings import DistinctRows, Findings
from medarbor.events.frames import (
    FEW_ROWS,
    detached,
    distinct,
    filled,
    once_each,
    only,
    split_by,
    with_series,
)
from medarbor.events.ledger import Ledger, counts_of
from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw, as_whole_number, by_distinct, cell, flags, identifier, refuse
from medarbor.events.schema import ALL_KINDS, ICU, IS_FACT, VISIT_KEY
from medarbor.events.shards import Chunk, Sharder, chunk_of
from medarbor.events.spelling import KIND_SPELLINGS, NO_CODE, OTHER_KINDS
from medarbor.events.times import TimeReader
from medarbor.events.visit_words import visit_ending, visit_type
from medarbor.events.visits import VisitFacts
from medarbor.io.batch import ORIGIN, RowBatch
from medarbor.io.text import ROW, column_key
from medarbor.workers import side_by_side

NOT_A_CODE = "not a diagnosis, procedure or medication, so only the whole record has it"
NOT_A_PATIENT = "of a patient whom the source does not list"

CODE = "code"
"""The `kind` of a diagnosis, procedure or medication, until its code has been cleaned."""
_KINDS = (*ALL_KINDS, CODE, "header")
_KIND_NAMES = pl.Series("clean_kind", _KINDS, pl.Enum(_KINDS))
_IS_CODE = pl.Series([kind not in OTHER_KINDS for kind in _KINDS])
_GROUPS = pl.Series("group", [OTHER_KINDS.get(kind, CODE) for kind in _KINDS], pl.Enum(_KINDS))
_IDS = (*VISIT_KEY, "part_of", "stay_id", "stay")
# Nearly all ids are letters, hyphens and at least one digit, and need no cleaning.
_PLAIN_ID = r"^[A-Za-z_-]*[0-9][A-Za-z0-9_-]*$"
_NOT_OF_CODES = ("observation", "birth", "death", "enrolment")
_FLAGS = ("timed", "billed", "on_admission", "is_bed")
_OFFSETS = ("utc_offset", "end_utc_offset")
_TEXTS = (*WrittenCode._fields, "unit", "split", "ending", "skip", "follow_up")
_RAW = {*_IDS, *_FLAGS, *_OFFSETS, *_TEXTS, *times.COLUMNS, "position", "value", ORIGIN, ROW}
_COMMON = (*VISIT_KEY, "source", "timed", *_OFFSETS, *times.COLUMNS, *times.PARTS)
# Besides those, rows keep these columns.
_COLUMNS = {
    CODE: ("key", "position", "billed", "on_admission", "stay"),
    "observation": ("result_key", "value", "billed"),
    "visit": ("code", "ending", "part_of", "stay_id", "follow_up", "is_bed"),
    "death": ("code",),
}


class _Rules(NamedTuple):
    is_whole: bool
    is_event_table: bool
    all_listed: bool
    """Whether the source lists every visit."""

    @property
    def visits_are_rows(self) -> bool:
        """Whether the ledger counts `visit` rows among the rows, as well as among the visits."""
        return self.is_whole and not self.all_listed


@dataclass
class Found(Findings):
    """What some batches have shown. A source is the rows of one kind in one table."""

    ledger: Ledger = field(default_factory=Ledger)
    patients: DistinctRows = field(default_factory=partial(DistinctRows, ("patient_id", "split")))
    codes: DistinctRows = field(default_factory=partial(DistinctRows, ("key",)))
    results: DistinctRows = field(default_factory=partial(DistinctRows, ("result_key", "value")))
    times: TimeReader = field(default_factory=TimeReader)
    kinds: dict[int, str | None] = field(default_factory=dict)
    """The kind of each source's rows."""
    tables: dict[int, str] = field(default_factory=dict)
    """The table of each source, unless it says itself which of its times are dates."""
    visit_types: set[str | None] = field(default_factory=set)
    types_with_ends: set[str | None] = field(default_factory=set)
    odd_types: set[str] = field(default_factory=set)
    has_named_stays: bool = False
    has_ends_on_codes: bool = False
    has_position_zero: bool = False


class Intake:
    def __init__(self, raw: Raw, options: ReadOptions, ledger: Ledger, *, is_event_table: bool) -> None:
        rules = _Rules(options.record == "whole", is_event_table, raw.lists_visits or raw.visits is not None)
        self.sharder, self.found = Sharder(), Found(ledger)
        for parts, found in side_by_side(partial(_take_in, rules), _batches(raw)):
            self.found.add(found)
            for part in parts:
                self.sharder.add(part)
        patients = self.found.patients.total()
        self.patients = patients if patients.height else pl.DataFrame(schema={"patient_id": pl.String})
        """Each patient, with each split that is written for them, and where they first stood."""
        self.visits = _visit_facts(self.found, rules)
        if rules.is_whole:
            ledger.notes += _notes(self.found, self.visits)


def _batches(raw: Raw) -> Iterator[tuple[int, RowBatch]]:
    """Each batch that has rows, after the number of its table."""

    def all_batches() -> Iterator[RowBatch]:
        yield from raw.events
        yield from (batch.with_columns(kind=pl.lit("visit")) for batch in raw.visits or ())

    tables: dict[str, int] = {}
    return ((tables.setdefault(it.origin, len(tables)), it) for it in all_batches() if it.rows.height)


def _take_in(rules: _Rules, numbered: tuple[int, RowBatch]) -> tuple[list[Chunk | pl.DataFrame], Found]:
    """A batch's usable rows, as a frame of codes and one for each other kind; and what they show."""
    (table, batch), found, parts = numbered, Found(), []
    rows = _typed(batch.located())
    numbers = by_distinct(rows["kind"], _kind_number, pl.UInt32, blank=_KINDS.index(CODE))
    rows = _usable(rows.hstack([numbers.alias("kind_number"), _KIND_NAMES[numbers]]), rules, found.ledger)
    if rows.is_empty():
        return [], found
    found.patients.count(only(rows, ("patient_id", "split", ORIGIN, ROW)))

    kind_numbers, first_source = rows["kind_number"], table * len(_KINDS)
    found.kinds = dict(enumerate(_KINDS, first_source))
    if "timed" not in rows.columns:
        found.tables = dict.fromkeys(found.kinds, batch.origin)
    sources = (kind_numbers + first_source).alias("source")
    rows = found.times.read(rows.hstack([sources, _GROUPS[kind_numbers]]))
    for kind, part in sorted(split_by(rows, "group").items()):
        if kind != CODE and (kind != "visit" or rules.visits_are_rows):
            found.ledger.read_by_kind[kind] += part.height
        if kind == CODE:
            part = _codes(part, found)
        elif kind == "observation":
            part = observations.split_values(part)
            found.results.count(observations.rounded_results(part))
        elif kind == "visit":
            part = _visits(part, found)
        kept = only(part, {*_COMMON, *_COLUMNS.get(kind, ())})
        parts.append(chunk_of(kept.hstack([part["group"].alias("kind")])))
    return parts, found


def _usable(rows: pl.DataFrame, rules: _Rules, ledger: Ledger) -> pl.DataFrame:
    """Count the rows, and leave out those that can be of no use, so that they raise no error."""
    kind, counts = pl.col("clean_kind"), counts_of(rows["clean_kind"])
    reasons = []
    if "skip" in rows.columns:
        reasons.append(pl.col("skip"))
    if not rules.is_whole and not rules.all_listed:  # they still say when each visit was
        ledger.left_out += Counter({NOT_A_CODE: counts["visit"]})
        ledger.read += counts["visit"]
    if not rules.is_whole and counts.keys() & _NOT_OF_CODES:
        # A reader's own facts about patients come with tables that it opens anyway, and are no loss.
        if not rules.is_event_table:
            is_fact = IS_FACT if "system" in rows.columns else pl.lit(False)
            rows = rows.filter(~kind.is_in(["birth", "death", "enrolment"]), ~is_fact)
        reasons.append(pl.when(kind.is_in(_NOT_OF_CODES)).then(pl.lit(NOT_A_CODE)))
    if rows["patient_id"].has_nulls():
        reasons.append(pl.when(pl.col("patient_id").is_null()).then(pl.lit("no patient id")))
    if "header" in counts:
        reasons.append(pl.when(kind == "header").then(pl.lit("a repeated header")))
    is_code = _IS_CODE[rows["kind_number"]]
    if "code" not in rows.columns or rows["code"].filter(is_code).has_nulls():
        said = [name for name in WrittenCode._fields[2:] if name in rows.columns and name != "route"]
        is_blank = pl.all_horizontal(True, *(pl.col(name).is_null() for name in said))
        reasons.append(pl.when(is_blank, is_code).then(pl.lit(NO_CODE)))

    ledger.read += rows.height - (0 if rules.visits_are_rows else counts["visit"])
    if not reasons or not (why := rows.select(reason=pl.coalesce(reasons))).to_series().count():
        return rows
    lost = why.hstack([rows["clean_kind"]]).with_row_index().drop_nulls()
    groups = lost.group_by("reason", "clean_kind", maintain_order=True).agg(pl.len(), pl.head("index", 5))
    for reason, lost_kind, count, firsts in groups.iter_rows():
        for row in only(rows, ("code", "alias", ROW))[firsts].iter_rows(named=True):
            place = f" in row {row[ROW]}" if rules.is_event_table and reason != NOT_A_CODE else ""
            ledger.note_example(reason, f"{row.get('alias') or row.get('code') or lost_kind}{place}")
        if lost_kind == "visit":
            ledger.visits["read"] += count
        if lost_kind != "visit" or rules.visits_are_rows:
            ledger.left_out[reason] += count
            ledger.read_by_kind[lost_kind] += count * (lost_kind in ALL_KINDS and reason != NOT_A_CODE)
    return rows.filter(why["reason"].is_null())


def _codes(rows: pl.DataFrame, found: Found) -> pl.DataFrame:
    found.has_ends_on_codes = "end" in rows.columns and rows["end"].count() > 0
    found.codes.count(keyed := keyed_codes(rows))
    if "position" not in rows.columns:
        return rows.hstack([keyed["key"]])
    numbers = by_distinct(rows["position"], as_whole_number, pl.Int32)
    lowest = numbers.min()
    if numbers.null_count() > rows["position"].null_count() or (isinstance(lowest, int) and lowest < 0):
        refuse(
            rows.with_columns(pl.col("position").cast(pl.String)),
            cell("position").is_not_null() & (numbers < 0).fill_null(True),
            "the position {position!r} is not a whole number.",
            "Use 1 for the principal diagnosis.",
        )
    found.has_position_zero = lowest == 0
    return with_series(rows, keyed["key"], numbers)


def _visits(rows: pl.DataFrame, found: Found) -> pl.DataFrame:
    def type_of(name: str) -> str | None:
        found.visit_types.add(type := visit_type(name))
        if not type:
            found.odd_types.add(name)
        return type

    written = rows["code"] if "code" in rows.columns else pl.Series([None] * rows.height, dtype=pl.String)
    words = [by_distinct(written, type_of).alias("code")]
    if words[0].has_nulls():
        found.visit_types.add(None)
    if "ending" in rows.columns:
        words.append(by_distinct(rows["ending"], visit_ending))
        cause = "the ending {ending!r} is not home, transfer, interim, died or open."
        refuse(rows, cell("ending").is_not_null() & words[-1].is_null(), cause, "Use one of those.")
    rows = with_series(rows, *words)
    if "stay_id" in rows.columns:
        found.has_named_stays = rows["stay_id"].filter(rows["code"].ne_missing(ICU)).count() > 0
    for name in {"end", "end_text"}.intersection(rows.columns):
        types = rows["code"].filter(rows[name].is_not_null()) if rows[name].has_nulls() else rows["code"]
        found.types_with_ends.update(types.to_list())
    return rows


def _visit_facts(found: Found, rules: _Rules) -> VisitFacts:
    any_typed = bool(found.visit_types - {ICU, None})
    of_stays = {"inpatient", ICU} if any_typed else {None, ICU}
    return VisitFacts(
        all_listed=rules.all_listed,
        any_listed=bool(found.visit_types - {ICU}),
        any_typed=any_typed,
        any_in_named_stay=found.has_named_stays,
        stays_have_ends=bool(found.types_with_ends & of_stays),
        count_as_rows=rules.visits_are_rows,
    )


def _notes(found: Found, visits: VisitFacts) -> Iterator[str]:
    if found.has_ends_on_codes and not visits.any_listed:
        yield "The column end is not read on rows of codes. For a visit's end, add a row of kind visit."
    if found.odd_types:
        fate = "are no stays" if visits.any_typed else "count as stays, since no visit has one"
        yield (
            f"Visits whose code, such as {min(found.odd_types)[:20]!r}, names no known kind of visit "
            f"have no type, and {fate}. Write inpatient, emergency, outpatient or other."
        )


def _kind_number(written: str) -> int:
    """A row's place in `_KINDS`. One in doubt is taken for a code, whose system may settle it."""
    word = column_key(written)
    kind = OTHER_KINDS.get(word) or KIND_SPELLINGS.get(word) or ("header" if word == "kind" else CODE)
    return _KINDS.index(kind)


def _typed(rows: pl.DataFrame) -> pl.DataFrame:
    """Only the columns that the cleaner knows and that are not empty, with clean ids, flags and offsets."""
    rows = only(rows, _RAW.intersection(filled(rows))).rechunk()
    absent = [
        pl.lit(None, pl.String).alias(name) for name in ("kind", *VISIT_KEY) if name not in rows.columns
    ]
    if absent:
        rows = rows.with_columns(absent)
    columns = [_ids(rows, name) for name in _IDS if name in rows.columns]
    columns += [flags(rows[name]) for name in _FLAGS if name in rows.columns]
    columns += [by_distinct(rows[name], _as_offset, pl.Int16) for name in _OFFSETS if name in rows.columns]
    columns += [
        rows[name].cast(pl.String) for name in _TEXTS if name in rows and rows[name].dtype != pl.String
    ]
    rows = with_series(rows, *columns)
    offsets = [name for name in _OFFSETS if name in rows.columns]
    return rows.drop(offsets) if offsets and not any(rows[name].abs().max() for name in offsets) else rows


def _as_offset(text: str) -> int | None:
    minutes = as_whole_number(text)
    return minutes if minutes is not None and abs(minutes) <= 24 * 60 else None


def _ids(rows: pl.DataFrame, name: str) -> pl.Series:
    ids = rows[name]
    if ids.dtype.is_integer():
        return once_each(ids, lambda some: some.cast(pl.String))
    ids = ids.cast(pl.String)
    if len(ids) < FEW_ROWS:
        are_plain = all(re.fullmatch(_PLAIN_ID, id) for id in set(ids.to_list()) - {None})
    else:
        firsts, places = distinct(ids.to_frame())
        each = detached(ids[firsts].to_frame()).to_series()
        ids, are_plain = each[places], each.str.contains(_PLAIN_ID).all()
    if are_plain:
        return ids
    ids = ids.to_frame().select(identifier(name)).to_series()
    # R writes 100000 as 1e+05, which is exact. Spreadsheets round from 12 digits on.
    refuse(
        rows,
        pl.lit(ids).str.contains(r"^-?\d([.,]\d+[eE]\+\d+|[eE]\+[1-9]\d+)$"),
        f"the {name} is in scientific notation, so a spreadsheet has rounded it, and different ids may now "
        "be equal.",
        "Export the column again as text.",
    )
    return ids
