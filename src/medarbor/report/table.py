"""A table as the page's template takes it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from medarbor.io.write import write_csv
from medarbor.report.glossary import meaning
from medarbor.targets.base import Result
from medarbor.targets.metrics.names import metric_title


class Estimate(NamedTuple):
    value: str
    interval: str = ""


class Term(NamedTuple):
    name: str
    meaning: str


Cell = str | Estimate | Term


@dataclass(frozen=True)
class ReportTable:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    words: int = 1
    """So many columns hold words. The rest hold figures."""
    whole: str = ""
    """The CSV to save, if the rows are only an extract of it."""

    def to_csv(self) -> str:
        """For a spreadsheet or a manuscript."""
        if self.whole:
            return self.whole
        rows = [list(map(_text, row)) for row in (self.header, *self.rows) if row]
        text = io.StringIO()
        write_csv([pl.DataFrame(rows, orient="row")], text)
        _, _, lines = text.getvalue().partition("\n")  # names may repeat in the header, so it is a row
        return "\N{BYTE ORDER MARK}" + lines


def _text(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        return f"{cell.value} ({cell.interval})" if cell.interval else cell.value
    return cell.name if isinstance(cell, Term) else cell


def with_interval(
    form: str, value: float | None, low: float | None = None, high: float | None = None
) -> Estimate:
    """Each figure is spelt by the format `form`."""
    if value is None:
        return Estimate("n/a")
    ends = [form.format(end) for end in (low, high) if end is not None]
    return Estimate(form.format(value), (" to " if "-" in "".join(ends) else "\N{EN DASH}").join(ends))


def estimate(metric: str, value: float | None, interval: tuple[float, float] | None = None) -> Estimate:
    digits = 1 if metric.endswith("size") else 4 if metric in ("brier", "calibration_error") else 3
    return with_interval(f"{{:z.{digits}f}}", value, *interval or ())


def estimate_of(result: Result, metric: str) -> Estimate:
    return estimate(metric, result.metrics.get(metric), result.intervals.get(metric))


def term(metric: str) -> Term:
    return Term(metric_title(metric), meaning(metric))


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"
