"""Rows of a table, as a source hands them over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from medarbor.io.text import ROW

ORIGIN = "_origin"


class RowBatch(NamedTuple):
    """Rows of text, with their numbers in `ROW`, and their file's name (or a column `ORIGIN` of names)."""

    origin: str
    rows: pl.DataFrame

    def with_columns(self, **columns: pl.Expr | pl.Series) -> RowBatch:
        return RowBatch(self.origin, self.rows.with_columns(**columns))

    def located(self) -> pl.DataFrame:
        """The rows, each with its file's name."""
        return self.rows if ORIGIN in self.rows else self.rows.with_columns(pl.lit(self.origin).alias(ORIGIN))


def in_one_batch(batches: Iterable[RowBatch], columns: Iterable[str]) -> RowBatch:
    """These columns of text, with each row's file and number."""
    empty = pl.DataFrame(schema={**dict.fromkeys([*columns, ORIGIN], pl.String), ROW: pl.UInt32})
    return RowBatch("", pl.concat([empty, *(batch.located()[empty.columns] for batch in batches)]))
