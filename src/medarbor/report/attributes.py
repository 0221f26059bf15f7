"""The user's table of patient attributes, as groups of the scored patients."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from medarbor.errors import MedarborError
from medarbor.io.tables import Frame, Table, read_table
from medarbor.io.text import ROW, column_key, tidy
from medarbor.readers import Source
from medarbor.report.bands import grouping_of
from medarbor.report.groups import Grouping

log = logging.getLogger("medarbor")

MAX_ATTRIBUTES = 30
_IDS = ("patient_id", "subject_id", "person_id", "patient", "id")


@dataclass(frozen=True)
class Attributes:
    name: str
    table: pl.DataFrame
    """Text only, one row a patient, with the id in the first column."""

    @staticmethod
    def read(source: Source, encoding: str = "utf-8") -> "Attributes":
        if isinstance(source, str | os.PathLike):
            name, table = str(source), read_table(Path(source).expanduser(), _IDS, encoding)
        else:
            name, table = "the attributes", _as_text(source)
        keys = {column_key(column): column for column in table.columns}
        id_column = next((keys[key] for key in map(column_key, _IDS) if key in keys), None)
        others = [c for c in table.columns if c != id_column and table[c].null_count() < table.height]
        if id_column is None or not others:
            raise MedarborError(
                f"There must be a column patient_id in {name}, and one or more such as sex, age or site."
            )
        if len(others) > MAX_ATTRIBUTES:
            raise MedarborError(f"There are over {MAX_ATTRIBUTES} attributes in {name}. Keep those you need.")
        table = table.select(id_column, *others).drop_nulls(id_column).unique(maintain_order=True)
        if twice := table.filter(pl.nth(0).is_duplicated())[id_column].n_unique():
            raise MedarborError(
                f"In {name}, {twice:,} patients have several rows that differ. Give each patient one row."
            )
        return Attributes(name, table)

    def require_some_of(self, patients: Sequence[str]) -> None:
        if not self.table[:, 0].is_in(list(patients)).any():
            raise MedarborError(
                f"None of the data's {len(patients):,} patients is in {self.name}. Write its column "
                f"{self.table.columns[0]} as the data does, with any leading zeros."
            )

    def groupings(self, patients: Sequence[str]) -> list[Grouping]:
        key = self.table.columns[0]
        wanted = pl.DataFrame({key: list(patients)}, schema={key: pl.String})
        if missing := wanted.join(self.table, on=key, how="anti").height:
            log.warning('%d scored patients are not in %s, and count as "not given".', missing, self.name)
        rows = wanted.join(self.table, on=key, how="left", maintain_order="left")
        return [grouping_of(column) for column in rows.drop(key)]


def _as_text(frame: Frame) -> pl.DataFrame:
    """By the readers' rules, so that an id is spelt as it is in the events."""
    table = Table(frame, ())
    parts = [pl.DataFrame(schema=dict.fromkeys(table.names, pl.String))]
    parts += [batch.rows.drop(ROW) for batch in table.batches({name: name for name in table.names})]
    return pl.concat(parts, how="diagonal").select(tidy(pl.all().str.strip_suffix(" 00:00:00.000000")))
