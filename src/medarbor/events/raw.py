"""What a format's reader hands to the shared cleaning: batches of rows, as the source wrote them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.frames import once_each
from medarbor.events.schema import Calendar
from medarbor.events.spelling import MISSING
from medarbor.io.batch import ORIGIN, RowBatch
from medarbor.io.text import ROW

_FLAGS = dict.fromkeys(("y", "yes", "true", "t", "1"), True)
_FLAGS |= dict.fromkeys(("n", "no", "false", "f", "0"), False)


class Terms(NamedTuple):
    """The hierarchy and names that a source gives, by "SYSTEM:code"."""

    parents: dict[str, list[str]]
    names: dict[str, str]
    aliases: Mapping[str, str] = {}
    """Other ids of its nodes, such as OMOP:192671 for SNOMED:74474003."""


class Outline(NamedTuple):
    """Lets a reader pass over the codes and results of some `patients`, or of all, `until` some day.

    Their visits, births and deaths are all read. So is the last row of one with no visit, who is there too.
    """

    patients: pl.Series | None = None
    until: date | None = None


@dataclass
class Raw:
    """One source's rows. A reader states the format's facts, and the cleaner decides what follows.

    `events` have any of the event table's columns, as text or typed, and times with their zones. Further:

    any row      `skip`, the reason to leave it out
    a code       `billed`: whether it is known only at its visit's end, as diagnoses and procedures are
    a DRUG       `route`, `ndc`, `gsn`, `rxnorm`, `alias` (a second name), `atc` (the source's own classes,
                 separated by spaces) and `stay` (its time in intensive care)
    observation  `billed`
    a visit      `part_of`, the id of the visit that holds it; `opens`, if its care began before its start;
                 `follow_up`, a span such as 1y for which the patient is followed after its end; and for
                 intensive care `is_bed`, if the source starts a new row whenever the patient changes beds

    `terms` is called with the distinct `system` and `code` of the codes, observations and concepts.
    """

    events: Iterable[RowBatch]
    visits: Iterable[RowBatch] | None = None
    """Rows of kind visit, which are taken after the events. They are all the visits that there are."""
    terms: Callable[[pl.DataFrame], Terms] | None = None
    skipped: Counter[str] = field(default_factory=Counter)
    """Rows that the reader saw and did not hand over, by reason."""
    notes: list[str] = field(default_factory=list)
    calendar: Calendar = "real"
    lists_visits: bool = False
    """Whether every visit has a row among the events, so that an id alone makes none."""
    patients: pl.Series | None = None
    """Everyone in the source, where it lists them. The rows of others are left out."""
    conflicts: Counter[str] = field(default_factory=Counter)
    cannot_say: list[str] = field(default_factory=list)
    examples: dict[str, list[str]] = field(default_factory=dict)
    """For a reason in `skipped`, a few of the things left out."""
    is_outline: bool = False
    """Whether rows were passed over, as an `Outline` allows."""


def cell(name: str) -> pl.Expr:
    """A column's tidied text, null where it is blank or a program's word for a missing value."""
    text = pl.col(name).str.strip_chars()
    return pl.when(~text.is_in(["", *MISSING])).then(text)


def identifier(name: str) -> pl.Expr:
    """A column of ids as exact text. One that passed through a float, such as 986.0, loses its `.0`."""
    return cell(name).str.replace(r"^(-?\d+)\.0+$", "${1}")


def by_distinct(
    column: pl.Series, read: Callable[[str], object], dtype: Any = pl.String, blank: object = None
) -> pl.Series:
    """What `read` makes of each cell's tidied text, or else `blank`. It reads each distinct one once."""

    def read_all(cells: pl.Series) -> pl.Series:
        texts = cells.cast(pl.String).to_list()
        results = {text: read(tidied) if (tidied := text_of(text)) else blank for text in set(texts)}
        return pl.Series(column.name, [results[text] for text in texts], dtype)

    return once_each(column, read_all)


def text_of(written: str | None) -> str | None:
    """The same as `cell`, for one value."""
    text = (written or "").strip()
    return None if not text or text in MISSING else text


def flags(column: pl.Series) -> pl.Series:
    """True for a word such as yes or 1, false for no or 0, and null for any other."""
    return by_distinct(column, lambda text: _FLAGS.get(text.lower().removesuffix(".0")), pl.Boolean)


def as_whole_number(text: str) -> int | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return int(number) if number.is_integer() and abs(number) < 2**31 - 1 else None


def refuse(
    rows: pl.DataFrame, bad: pl.Expr, cause: str, remedy: str = "", *, option: str | None = None
) -> None:
    """Stop at the first bad row. `cause` may quote the row's columns in braces."""
    found = rows.filter(bad)
    if found.height:
        row = found.row(0, named=True)
        shown = {name: value[:60] if isinstance(value, str) else value for name, value in row.items()}
        raise error_at(row, cause.format(**shown), remedy, option=option)


def error_at(
    row: dict[str, Any], cause: str, remedy: str = "", *, option: str | None = None
) -> MedarborError:
    return MedarborError(cause, remedy, option=option, file=row[ORIGIN], row=row[ROW])
