"""The small tables that go with the data: hierarchies, interactions, molecules, splits and predictions."""

from collections.abc import Collection, Mapping

import polars as pl

from medarbor.errors import MedarborError
from medarbor.events.options import ReadOptions
from medarbor.io.batch import in_one_batch
from medarbor.io.tables import Source, Table


def read_columns(
    source: Source, names: Mapping[str, tuple[str, ...]], options: ReadOptions, optional: Collection[str] = ()
) -> pl.DataFrame:
    """Some columns as text. `names` has each column's spellings. An absent optional one is left out."""
    hints = [spelling for spellings in names.values() for spelling in spellings]
    table = Table(source, hints, options.encoding)
    columns = {ours: theirs for ours, theirs in names.items() if theirs in table or ours not in optional}
    table.require(*columns.values(), remedy=f"It needs {', '.join(n for n in names if n not in optional)}.")
    rows = in_one_batch(table.batches(columns), columns).rows
    if rows.is_empty():
        raise MedarborError(f"{table.name} has no rows. Give a table of {', '.join(columns)}.")
    return rows
