"""Rows whose text stands in small tables, since numbers are far quicker to move, sort and compress."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from medarbor.events.frames import FEW_ROWS, distinct, filled, only, ranks, with_series, without

_IDS = ("patient_id", "visit_id", "stay_id", "part_of", "stay", "split")


@dataclass(frozen=True)
class Numbered:
    """The columns `ids` and `words` are places in the `tables` of those names.

    patient_id  code  value      ids  words  value       patient_id       code
    p1          hr    80     ->  0    0      80     and  p1          and  hr
    p1          hr    95         0    0      95

    Where a table is absent, its columns are still among the rows.
    """

    rows: pl.DataFrame
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    @staticmethod
    def concat(parts: Sequence["Numbered"]) -> "Numbered":
        """Any column may be absent from some. A few rows are not worth numbering, and get their text."""
        if sum(part.rows.height for part in parts) < FEW_ROWS:
            return Numbered(pl.concat([part.frame() for part in parts], how="diagonal", rechunk=True))
        frames, tables = [], {"ids": pl.DataFrame(), "words": pl.DataFrame()}
        for part in map(Numbered.with_tables, parts):
            frames.append(part.rows)
            for name, table in part.tables.items():
                places = part.rows[name].to_numpy()
                is_used = np.bincount(places, minlength=table.height) > 0
                new_places = (is_used.cumsum() - 1 + tables[name].height).astype(np.uint32)
                frames[-1] = with_series(frames[-1], pl.Series(name, new_places.take(places)))
                tables[name] = pl.concat([tables[name], table.filter(is_used)], how="diagonal", rechunk=True)
        return Numbered(pl.concat(frames, how="diagonal", rechunk=True), tables)

    def with_tables(self) -> "Numbered":
        """With all text in tables."""
        rows, tables = self.rows, dict(self.tables)
        texts = [name for name, dtype in rows.schema.items() if dtype == pl.String]
        ids = [name for name in texts if name in _IDS]
        for table, names in {"ids": ids, "words": [name for name in texts if name not in ids]}.items():
            if names:
                firsts, places = distinct(rows[names])
                tables[table] = pl.DataFrame([rows[name][firsts] for name in names])
                rows = without(rows.hstack([places.alias(table)]), *names)
        return Numbered(rows, tables)

    def frame(self, names: Collection[str] | None = None) -> pl.DataFrame:
        """The rows with their text: all their columns, or those that they have of these."""
        rows = without(self.rows, *self.tables) if names is None else only(self.rows, names)
        texts = [
            column[self.rows[name]]
            for name, table in self.tables.items()
            for column in table.get_columns()
            if names is None or column.name in names
        ]
        return rows.hstack(texts) if rows.width else pl.DataFrame(texts)

    def each(self, name: str, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
        """`convert` of a column, for a function that does not mind how often a value occurs."""
        table = self._table_of(name)
        return convert(self.tables[table][name])[self.rows[table]] if table else convert(self.rows[name])

    def with_each(self, name: str, convert: Callable[[pl.Series], pl.Series]) -> "Numbered":
        """With that as a further column."""
        if table := self._table_of(name):
            wider = with_series(self.tables[table], convert(self.tables[table][name]))
            return Numbered(self.rows, self.tables | {table: wider})
        return Numbered(with_series(self.rows, convert(self.rows[name])), self.tables)

    def sortable(self, names: Collection[str]) -> pl.DataFrame:
        """Those of these columns that can order the rows, with ranks in place of text."""
        varied = [name for table in self.tables.values() for name in filled(table) if name in names]
        return only(self.rows, names).hstack([self.each(name, ranks) for name in varied])

    def with_patients_changed(
        self, patients: pl.Series, change: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> "Numbered":
        """These patients' rows go through a function that needs their text."""
        is_theirs = self.each("patient_id", lambda ids: ids.is_in(patients.implode()))
        theirs, others = (Numbered(self.rows.filter(it), self.tables) for it in (is_theirs, ~is_theirs))
        return Numbered.concat([others, Numbered(change(theirs.frame()))])

    def _table_of(self, name: str) -> str | None:
        return next((table for table, texts in self.tables.items() if name in texts), None)
