"""The first pass over a source: each batch is made compact and stored, and facts of the whole are noted."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from medarbor.events import observations, times
from medarbor.events.codes import CodeBook, WrittenCode
from medarbor.events.frames import filled, once_each, split_by, with_series
from medarbor.events.labs.results import Tally
from medarbor.events.ledger import Ledger, counts_of
from medarbor.events.options import ReadOptions
from medarbor.events.raw import Raw, as_flag, as_whole_number, by_distinct, cell, identifier, refuse, text_of
from medarbor.events.schema import ALL_KINDS, ICU, IS_FACT, VISIT_KEY
from medarbor.events.shards import Sharder
from medarbor.events.spelling import KIND_SPELLINGS, NO_CODE, OTHER_KINDS
from medarbor.events.visit_words import visit_ending, visit_type
from medarbor.events.visits import VisitFacts
from medarbor.io.batch import ORIGIN, RowBatch
from medarbor.io.text import ROW, column_key

NOT_A_CODE = "not a diagnosis, procedure or medication, so only the whole record has it"
NOT_A_PATIENT = "of a patient whom the source does not list"

CODE = "code"
"""The `kind` of a diagnosis, procedure or medication, until its code has been cleaned."""
_GROUPS = pl.Enum(sorted({CODE, *OTHER_KINDS.values()}))
_IDS = (*VISIT_KEY, "part_of", "stay_id", "stay")
# Nearly all ids are letters, hyphens and at least one digit, and need no cleaning.
_PLAIN_ID = r"^[A-Za-z_-]*[0-9][A-Za-z0-9_-]*$"
_NOT_OF_CODES = ("observation", "birth", "death", "enrolment")
_FLAGS = ("timed", "billed", "on_admission")
_OFFSETS = ("utc_offset", "end_utc_offset")
_TEXTS = (*WrittenCode._fields, "unit", "split", "ending", "skip", "follow_up")
_RAW = {*_IDS, *_FLAGS, *_OFFSETS, *_TEXTS, *times.COLUMNS, "position", "value", ORIGIN, ROW}
_COMMON = (*VISIT_KEY, "source", "timed", *_OFFSETS, *times.COLUMNS, *times.PARTS)
# Besides those, rows keep these columns.
_COLUMNS = {
    CODE: ("key", "position", "billed", "on_admission", "stay"),
    "observation": ("result_key", "value", "concept", "billed"),
    "visit": ("code", "ending", "part_of", "stay_id", "follow_up"),
    "death": ("code",),
}


class Intake:
    def __init__(self, raw: Raw, options: ReadOptions, ledger: Ledger, *, is_event_table: bool) -> None:
        self.sharder, self.code_book, self.times = Sharder(), CodeBook(), times.TimeReader()
        self.lab_tallies: list[Tally] = []
        self._patients = [pl.DataFrame(schema={"patient_id": pl.String})]
        self.tables: dict[int, str] = {}
        """The table of each source of rows, unless it says itself which of its times are dates."""
        self.kinds: dict[int, str | None] = {}
        """The kind of each source's rows."""
        self.has_position_zero = False
        self._ledger, self._is_whole, self._is_event_table = ledger, options.record == "whole", is_event_table
        self._sources: dict[tuple[str, str | None], int] = {}
        self._odd_types: set[str] = set()
        self._ends_on_codes = self._untyped_have_ends = False
        all_listed = raw.lists_visits or raw.visits is not None
        self.visits = VisitFacts(all_listed, count_as_rows=self._is_whole and not all_listed)

        for batch in raw.events:
            self._add(batch)
        for batch in raw.visits or ():
            self._add(batch.with_columns(kind=pl.lit("visit")))
        self.patients = pl.concat(self._patients, how="diagonal_relaxed")
        """Each patient, perhaps several times, with any split as written, and where they stood."""
        self.visits.stays_have_ends |= self._untyped_have_ends and not self.visits.any_typed
        ledger.notes += self._notes()

    def _add(self, batch: RowBatch) -> None:
        if batch.rows.is_empty():
            return
        rows = _typed(batch.located())
        rows = self._usable(rows.hstack([by_distinct(rows["kind"], _kind_of, pl.String).alias("clean_kind")]))
        if rows.is_empty():
            return
        places = rows[[name for name in ("patient_id", "split", ORIGIN, ROW) if name in rows.columns]]
        self._patients.append(places[places[places.columns[:-2]].hash_rows().arg_unique()])

        def source_of(kind: str | None) -> int:
            source = self._sources.setdefault((batch.origin, kind), len(self._sources))
            self.kinds[source] = kind
            if "timed" not in rows.columns:
                self.tables[source] = batch.origin
            return source

        groups = by_distinct(rows["clean_kind"], lambda kind: OTHER_KINDS.get(kind or "", CODE), _GROUPS)
        sources = by_distinct(rows["clean_kind"], source_of, pl.UInt32)
        rows = self.times.read(rows.hstack([sources.alias("source"), groups.alias("group")]))
        for kind, part in sorted(split_by(rows, "group").items()):
            if kind == CODE:
                part = self._codes(part)
            elif kind == "observation":
                part = self._observations(part)
            else:
                part = self._marks(part, kind)
            kept = [name for name in (*_COMMON, *_COLUMNS.get(kind, ())) if name in part.columns]
            self.sharder.add(part[kept].hstack([part["group"].alias("kind")]))

    def _usable(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count the rows, and leave out those that can be of no use, so that they raise no error."""
        kind, ledger = pl.col("clean_kind"), self._ledger
        counts = counts_of(rows["clean_kind"])
        reasons = []
        if "skip" in rows.columns:
            reasons.append(pl.col("skip"))
        if not self._is_whole and not self.visits.all_listed:  # they still say when each visit was
            ledger.left_out += Counter({NOT_A_CODE: counts["visit"]})
            ledger.read += counts["visit"]
        if not self._is_whole and counts.keys() & _NOT_OF_CODES:
            # A reader's own facts about patients come with tables that it opens anyway, and are no loss.
            if not self._is_event_table:
                is_fact = IS_FACT if "system" in rows.columns else pl.lit(False)
                rows = rows.filter(~kind.is_in(["birth", "death", "enrolment"]), ~is_fact)
            reasons.append(pl.when(kind.is_in(_NOT_OF_CODES)).then(pl.lit(NOT_A_CODE)))
        if rows["patient_id"].has_nulls():
            reasons.append(pl.when(pl.col("patient_id").is_null()).then(pl.lit("no patient id")))
        if "header" in counts:
            reasons.append(pl.when(kind == "header").then(pl.lit("a repeated header")))
        said = [name for name in WrittenCode._fields[2:] if name in rows.columns and name != "route"]
        is_code = ~rows["clean_kind"].is_in(list(OTHER_KINDS.values()))
        if "code" not in rows.columns or rows["code"].filter(is_code).has_nulls():
            is_blank = pl.all_horizontal(True, *(pl.col(name).is_null() for name in said))
            reasons.append(pl.when(is_blank, is_code).then(pl.lit(NO_CODE)))

        uncounted = 0 if self.visits.count_as_rows else counts["visit"]
        ledger.read += rows.height - uncounted
        if not reasons:
            return rows
        rows = rows.with_columns(reason=pl.coalesce(reasons))
        lost = rows.filter(pl.col("reason").is_not_null())
        for lost_kind, reason, count in lost.group_by("clean_kind", "reason").len().iter_rows():
            if lost_kind == "visit":
                ledger.visits["read"] += count
            if lost_kind != "visit" or self.visits.count_as_rows:
                ledger.left_out[reason] += count
                ledger.read_by_kind[lost_kind] += count * (lost_kind in ALL_KINDS and reason != NOT_A_CODE)
        return rows.filter(pl.col("reason").is_null()) if lost.height else rows

    def _codes(self, rows: pl.DataFrame) -> pl.DataFrame:
        self._ends_on_codes |= "end" in rows.columns and rows["end"].count() > 0
        columns = [self.code_book.keys(rows)]
        if "position" in rows.columns:
            numbers = by_distinct(rows["position"], as_whole_number, pl.Int32)
            lowest = numbers.min()
            if numbers.null_count() > rows["position"].null_count() or (
                isinstance(lowest, int) and lowest < 0
            ):
                refuse(
                    rows.with_columns(pl.col("position").cast(pl.String)),
                    cell("position").is_not_null() & (numbers < 0).fill_null(True),
                    "the position {position!r} is not a whole number.",
                    "Use 1 for the principal diagnosis.",
                )
            self.has_position_zero |= lowest == 0
            columns.append(numbers)
        return with_series(rows, *columns)

    def _observations(self, rows: pl.DataFrame) -> pl.DataFrame:
        self._ledger.read_by_kind["observation"] += rows.height
        rows = observations.split_values(rows)
        self.lab_tallies.append(observations.tally(rows))
        return rows

    def _marks(self, rows: pl.DataFrame, kind: str) -> pl.DataFrame:
        """Visits, births, deaths and enrolments."""
        facts = self.visits
        if kind != "visit" or facts.count_as_rows:
            self._ledger.read_by_kind[kind] += rows.height
        if kind != "visit":
            return rows
        written = rows["code"] if "code" in rows.columns else pl.Series([None] * rows.height, dtype=pl.String)
        words = [by_distinct(written, self._visit_type, pl.String).alias("code")]
        if "ending" in rows.columns:
            words.append(by_distinct(rows["ending"], visit_ending, pl.String))
            cause = "the ending {ending!r} is not home, transfer, interim, died or open."
            refuse(rows, cell("ending").is_not_null() & words[-1].is_null(), cause, "Use one of those.")
        rows = with_series(rows, *words)
        types = set(rows["code"].unique()) - {ICU}
        facts.any_listed |= bool(types)
        facts.any_typed |= bool(types - {None})
        if "stay_id" in rows.columns:
            facts.any_in_named_stay |= rows["stay_id"].filter(rows["code"].ne_missing(ICU)).count() > 0
        for name in {"end", "end_text"}.intersection(rows.columns):
            ended = set(rows["code"].filter(rows[name].is_not_null()).unique())
            facts.stays_have_ends |= bool(ended & {"inpatient", ICU})
            self._untyped_have_ends |= None in ended
        return rows

    def _visit_type(self, name: str | None) -> str | None:
        found = visit_type(name)
        if name and not found:
            self._odd_types.add(name)
        return found

    def _notes(self) -> Iterator[str]:
        if self._ends_on_codes and self._is_whole and not self.visits.any_listed:
            yield "The column end is not read on rows of codes. For a visit's end, add a row of kind visit."
        if self._odd_types and self._is_whole:
            fate = "are no stays" if self.visits.any_typed else "count as stays, since no visit has one"
            yield (
                f"Visits whose code, such as {min(self._odd_types)[:20]!r}, names no known kind of visit "
                f"have no type, and {fate}. Write inpatient, emergency, outpatient or other."
            )


def _kind_of(written: str | None) -> str:
    """A row's kind. One in doubt is taken for a code, whose system may settle it."""
    word = column_key(written or "")
    return OTHER_KINDS.get(word) or KIND_SPELLINGS.get(word) or ("header" if word == "kind" else CODE)


def _typed(rows: pl.DataFrame) -> pl.DataFrame:
    """Only the columns that the cleaner knows and that are not empty, with clean ids, flags and offsets."""
    rows = rows[[name for name in filled(rows) if name in _RAW]].rechunk()
    absent = [
        pl.lit(None, pl.String).alias(name) for name in ("kind", *VISIT_KEY) if name not in rows.columns
    ]
    if absent:
        rows = rows.with_columns(absent)
    columns = [_ids(rows, name) for name in _IDS if name in rows.columns]
    columns += [by_distinct(rows[name], as_flag, pl.Boolean) for name in _FLAGS if name in rows.columns]
    columns += [by_distinct(rows[name], _as_offset, pl.Int16) for name in _OFFSETS if name in rows.columns]
    columns += [
        rows[name].cast(pl.String)
        for name, dtype in rows.schema.items()
        if name in _TEXTS and dtype != pl.String
    ]
    rows = with_series(rows, *columns)
    offsets = [name for name in _OFFSETS if name in rows.columns]
    return rows.drop(offsets) if offsets and not any(rows[name].abs().max() for name in offsets) else rows


def _as_offset(text: str | None) -> int | None:
    minutes = as_whole_number(text_of(text))
    return minutes if minutes is not None and abs(minutes) <= 24 * 60 else None


def _ids(rows: pl.DataFrame, name: str) -> pl.Series:
    ids = rows[name]
    if ids.dtype.is_integer():
        return once_each(ids, lambda some: some.cast(pl.String))
    ids = ids.cast(pl.String)
    if once_each(ids, lambda some: some.str.contains(_PLAIN_ID)).all():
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
