"""The columns of a user's own table: which is which, and a date that has its clock in another."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.events.options import ReadOptions
from medarbor.events.raw import cell
from medarbor.io.batch import RowBatch
from medarbor.io.tables import Table, to_text
from medarbor.io.text import column_key
from medarbor.readers.common import bare_date

EVENT_COLUMNS = (
    *("patient_id", "visit_id", "time", "kind", "system", "code", "position", "route", "split"),
    *("value", "unit", "end", "known", "ending", "part_of", "concept", "on_admission"),
)
OUTCOME_COLUMNS = ("label", "duration", "event")
_TIMES = ("time", "end", "known")
_WHOLE_NUMBERS = ("patient_id", "visit_id", "position")
# A spreadsheet puts a time of day on a date around 1900.
_CLOCK = r"(?i)^(?:(?:1899-12-3[01]|1900-01-01)[ T])?(\d\d?:\d\d(?:[\d:. ]*)(?:[ap]m)? ?(?:z|[+-][\d:]+)?)$"


class ColumnMapping(NamedTuple):
    """What the user says of a table's columns: their name for each of ours, and values for all rows."""

    names: dict[str, str]
    constants: dict[str, str]


def column_mapping(options: ReadOptions) -> ColumnMapping:
    mapping = ColumnMapping({}, {})
    for given in options.columns:
        for entry in re.split(r",(?=\s*\w+\s*:?=)", given):
            match = re.fullmatch(r"\s*(\w+)\s*(:?)=\s*(.*\S)\s*", entry)
            if not match or match[1].lower() not in (*EVENT_COLUMNS, *OUTCOME_COLUMNS):
                raise MedarborError(
                    f"{option('columns')} {entry!r} is not OURS=THEIRS or OURS:=VALUE, where OURS is one of "
                    f"{', '.join((*EVENT_COLUMNS, *OUTCOME_COLUMNS))}.",
                    option="columns",
                )
            (mapping.constants if match[2] else mapping.names)[match[1].lower()] = match[3]
    return mapping


def partner_of(table: Table, name: str) -> str | None:
    """The column that may hold the other half of a time: `lab_time` beside `lab_date`, or the reverse."""
    key = column_key(name)
    if "date" in key:
        choices = [key.replace("date", word) for word in ("time", "clock", "timeofday")]
    else:
        choices = [key.replace("time", "date"), key + "date", key + "time"]
    return next((table.names[table.keys.index(it)] for it in choices if it != key and it in table.keys), None)


def typed_batches(table: Table, columns: Mapping[str, str | int | None]) -> Iterator[RowBatch]:
    """A table's rows as text, but for typed times and numbers, which the cleaning takes as they are."""
    for origin, rows in with_clocks(table, columns, _TIMES):
        typed = [name for name, dtype in rows.schema.items() if _is_usable(name, dtype)]
        texts = to_text(rows.drop(typed), origin)
        yield RowBatch(origin, texts.with_columns(rows[name] for name in typed))


def _is_usable(name: str, dtype: pl.DataType) -> bool:
    if name in _TIMES:
        return dtype in (pl.Date, pl.Datetime)
    return dtype == pl.Float64 if name == "value" else name in _WHOLE_NUMBERS and dtype.is_integer()


def with_clocks(
    table: Table, columns: Mapping[str, str | int | None], times: Collection[str]
) -> Iterator[RowBatch]:
    """A table's rows with their types, where each of `times` is joined to its partner.

    date        time        time
    2024-03-01  08:30   ->  2024-03-01 08:30
    2024-03-02              2024-03-02
    """
    named = {ours: theirs for ours in times if isinstance(theirs := columns.get(ours), str)}
    partners = {ours: partner for ours, theirs in named.items() if (partner := partner_of(table, theirs))}
    wanted = {**columns, **{f"beside {ours}": partner for ours, partner in partners.items()}}
    for origin, rows in table.batches(wanted, as_text=False):
        for ours in partners:
            beside = f"beside {ours}"
            texts = to_text(rows[[ours, beside]], origin)
            joined = texts.select(_joined(ours, beside)).to_series()
            if joined.count():
                rows = rows.with_columns(joined.fill_null(texts[ours]).alias(ours))
            rows = rows.drop(beside)
        yield RowBatch(origin, rows)


def _joined(own: str, beside: str) -> pl.Expr:
    """The date with the clock, whichever column has which; or the date beside a blank clock; or else null."""

    def clock(name: str) -> pl.Expr:
        return cell(name).str.replace(r"^(\d\d?)([0-5]\d)$", "${1}:${2}").str.extract(_CLOCK)

    def day(name: str) -> pl.Expr:
        date = bare_date(cell(name).str.replace(r":00\.0+$", ":00"))
        return pl.when(~date.str.contains(":"), clock(name).is_null()).then(date)

    alone = pl.when(cell(own).is_null()).then(day(beside))
    return pl.coalesce(day(own) + " " + clock(beside), day(beside) + " " + clock(own), alone)
