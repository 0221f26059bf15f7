"""MEDS has no table of visits, so they are made from visit ids, admissions and discharges."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import polars as pl

from medarbor.io.batch import ORIGIN, RowBatch
from medarbor.io.tables import to_text
from medarbor.io.text import ROW
from medarbor.readers.common import ending_in_words

_ADMISSION = re.compile(r"(?i)((HOSPITAL_|INPATIENT_|MIMIC_IV_)?ADMISSION|VISIT|ENCOUNTER)(/|$)")
_DISCHARGE = re.compile(r"(?i)((HOSPITAL_|INPATIENT_)?DISCHARGE|(VISIT|ENCOUNTER)(_END|/.*/END))(/|$)")
_ICU = re.compile(r"(?i)(ICU|UNIT)_(?:(?P<admission>ADMISSION)|DISCHARGE)(/|$)")
_KINDS = {
    "inpatient": r"(?i)^\w*ADMISSION|inpatient|/(IP|ERIP|IMP|9201|262)(/|$)|service/+21(/|$)",
    "emergency": r"(?i)emergency|/(ER|ED|EMER|9203)(/|$)|service/+23(/|$)",
    "outpatient": r"(?i)outpatient|ambulatory|office|/(OP|AMB|9202)(/|$)|service/+(11|19|22|24)(/|$)",
}
_TIME = pl.Datetime("us")


class Mark(NamedTuple):
    """What an event says of a visit: that one of some kind `opens`, or that it `closes` in some way."""

    opens: bool = False
    closes: bool = False
    is_icu: bool = False
    visit_kind: str | None = None
    ending: str | None = None


MARK_SCHEMA = dict(zip(Mark._fields, (pl.Boolean, pl.Boolean, pl.Boolean, pl.String, pl.String), strict=True))


def mark_of(code: str, table: str) -> Mark:
    """`table` is the source table that some conversions name beside each event."""
    says_end, table = code.lower().endswith("//end"), table.lower().rpartition("/")[2]
    detail = code.partition("/")[2].strip("/")
    if icu := _ICU.match(code):
        return Mark(bool(icu["admission"]), not icu["admission"], is_icu=True, visit_kind="icu")
    if table == "visit_detail":
        is_icu = bool(re.search(r"(?i)\b(32037|581379|OMOP4822460|icu|intensive care)\b", code))
        return Mark(is_icu and not says_end, is_icu and says_end, is_icu, "icu")
    is_listed = table in ("visit", "visit_occurrence")
    if _DISCHARGE.match(code) or (is_listed and says_end):
        names_destination = "DISCHARGE" in code.partition("/")[0].upper()
        return Mark(closes=True, ending=ending_in_words(detail) if names_destination else None)
    if _ADMISSION.match(code) or is_listed:
        kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, code)), None)
        return Mark(opens=True, visit_kind=kind or detail or None)
    return Mark()


class VisitSpans:
    """The visits' spans, gathered as the shards go by.

    Only a discharge ends a visit, and it takes in nothing from before its admission, since either would
    need what was not yet known.
    """

    def __init__(self) -> None:
        self._marks: list[pl.DataFrame] = []
        self._first_codes: list[pl.DataFrame] = []

    def add(self, batch: RowBatch) -> None:
        """The rows are marks and codes, each with its `kind` and the fields of its `Mark`."""
        has_end = isinstance(batch.rows["end"].dtype, pl.Datetime | pl.Date)
        is_mark = pl.col("opens") | pl.col("closes")
        rows = batch.rows.with_columns(
            time=_in_calendar(pl.col("time")), end=_in_calendar(pl.col("end") if has_end else pl.lit(None))
        )
        rows = rows.drop_nulls("time")
        marks = rows.filter(is_mark).select("patient_id", "visit_id", ROW, "time", "end", *Mark._fields)
        codes = rows.filter(pl.col("kind") != "observation").drop_nulls("visit_id")
        first_codes = codes.group_by("patient_id", "visit_id").agg(pl.min(ROW, "time"))
        for frame, frames in ((marks, self._marks), (first_codes, self._first_codes)):
            ids = to_text(frame[["patient_id", "visit_id"]], batch.origin)
            frames.append(RowBatch(batch.origin, frame.with_columns(ids)).located())

    def visits(self) -> Iterator[RowBatch]:
        if not self._marks:
            return
        marks = pl.concat(self._marks)
        hospital = marks.filter(~pl.col("is_icu"))
        yield RowBatch("", _by_id(hospital.drop_nulls("visit_id"), pl.concat(self._first_codes)))
        unnamed = _paired(hospital.filter(pl.col("visit_id").is_null()))
        yield RowBatch("", unnamed.with_columns(visit_id=pl.col("time").dt.to_string("admission-%FT%T")))
        yield RowBatch("", _paired(marks.filter("is_icu")))


def _in_calendar(time: pl.Expr) -> pl.Expr:
    """Null for a time such as a database's "infinity", which cannot be spelt."""
    moment = time.cast(_TIME, strict=False)
    return pl.when(moment.is_between(datetime.min, datetime.max)).then(moment)


def _by_id(marks: pl.DataFrame, first_codes: pl.DataFrame) -> pl.DataFrame:
    """A visit for each id. Without an admission, it starts at its first code."""
    time = pl.col("time")
    return (
        pl.concat([marks, first_codes], how="diagonal")
        .sort("time")
        .group_by("patient_id", "visit_id")
        .agg(
            pl.first(ORIGIN, ROW),
            code=pl.col("visit_kind").drop_nulls().first(),
            time=pl.coalesce(time.filter("opens").min(), time.min()),
            end=pl.max_horizontal(time.filter("closes").max(), pl.col("end").filter("opens").max()),
            ending=pl.col("ending").drop_nulls().last(),
        )
    )


def _paired(marks: pl.DataFrame) -> pl.DataFrame:
    """A visit from each admission to the discharge that follows it.

    time   code            time   end
    1 Jan  ADMISSION  ->   1 Jan  5 Jan
    5 Jan  DISCHARGE       5 Jan  null
    5 Jan  ADMISSION
    """
    numbered = _in_order(marks).with_columns(number=pl.col("opens").cum_sum().over("patient_id"))
    return (
        numbered.filter(pl.col("number") > 0)
        .group_by("patient_id", "number")
        .agg(
            pl.first(ORIGIN, ROW, "visit_id", "time"),
            code=pl.first("visit_kind"),
            end=pl.coalesce(pl.first("end"), pl.col("time").filter("closes").first()),
            ending=pl.col("ending").filter("closes").first(),
        )
    )


def _in_order(marks: pl.DataFrame) -> pl.DataFrame:
    """Admissions and discharges by time. Where both fall together, a stay that is open is closed first."""
    moment, opens, closes = ["patient_id", "time"], pl.col("opens"), pl.col("closes")
    moments = marks.group_by(moment).agg(opens.any(), closes.any(), has_end=pl.col("end").is_not_null().any())
    is_open = pl.when(opens != closes).then(opens & ~pl.col("has_end")).forward_fill()
    moments = moments.sort(moment).select(*moment, was_open=is_open.shift().over("patient_id"))
    marks = marks.join(moments, on=moment, nulls_equal=True)
    return marks.sort(*moment, closes != pl.col("was_open").fill_null(False))
