"""What the cleaner often does with frames, in ways that are quick for one patient and for a hospital.

Text is costly to read, sort and move, so each distinct cell is read once, and rows are sorted as numbers.
Rows are told apart by a hash of 64 bits. Two in a shard share one by chance in about one shard of a billion.
"""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

FEW_ROWS = 1000
"""Below this, a call to polars costs more than the rows do."""


def frame_of(rows: Collection[Sequence[Any]], schema: Mapping[str, Any]) -> pl.DataFrame:
    """As `pl.DataFrame(rows, schema, orient="row")`, which goes cell by cell."""
    places = enumerate(schema.items())
    return pl.DataFrame(
        [pl.Series(name, [row[place] for row in rows], dtype) for place, (name, dtype) in places]
    )


def filled(rows: pl.DataFrame) -> list[str]:
    """The names of the columns that have anything in them."""
    nulls = rows.null_count().row(0)
    return [name for name, count in zip(rows.columns, nulls, strict=True) if count < rows.height]


def only(rows: pl.DataFrame, names: Container[str]) -> pl.DataFrame:
    """Those of these columns that the rows have."""
    kept = [name for name in rows.columns if name in names]
    if len(kept) == rows.width:
        return rows
    return rows[kept] if kept else pl.DataFrame()  # an empty list would pick no rows


def without(rows: pl.DataFrame, *names: str) -> pl.DataFrame:
    """As `rows.drop(names, strict=False)`, which plans a query."""
    return only(rows, set(rows.columns).difference(names))


def with_series(rows: pl.DataFrame, *columns: pl.Series) -> pl.DataFrame:
    """As `rows.with_columns(columns)`, which plans a query. The columns come last."""
    return without(rows, *(column.name for column in columns)).hstack(list(columns))


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """With a copy of their text. Any cell that is kept from DuckDB or a database keeps its whole batch."""
    return rows.with_columns_seq(pl.col(pl.String) + "")


def split_by(rows: pl.DataFrame, name: str) -> dict[str, pl.DataFrame]:
    return {part[name][0]: part for part in rows.partition_by(name)}


class Distinct(NamedTuple):
    """The first of each set of equal rows, and which of these each row is: `rows[firsts][places] == rows`."""

    firsts: pl.Series
    places: pl.Series


def distinct(rows: pl.DataFrame) -> Distinct:
    hashes = rows.hash_rows().to_numpy()
    changes = hashes[1:] != hashes[:-1]
    if len(hashes) < FEW_ROWS or 2 * np.count_nonzero(changes) > len(hashes):
        return Distinct(*map(pl.Series, _distinct(hashes)))
    starts = np.append(0, np.flatnonzero(changes) + 1)  # of the runs of equal rows
    firsts, places = _distinct(hashes[starts])
    lengths = np.diff(starts, append=len(hashes))
    return Distinct(pl.Series(starts[firsts].astype(np.uint32)), pl.Series(places.repeat(lengths)))


def _distinct(hashes: NDArray[np.uint64]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    firsts = pl.Series(hashes).arg_unique().to_numpy()
    return firsts, places_among(hashes[firsts], hashes)


def places_among(known: NDArray[np.uint64], hashes: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """Where each hash first stands among the known, or else their number.

    Its first bits nearly always tell. Only those that share them with an earlier one are searched for.
    """
    count, bits = len(known), (8 * len(known) + 8).bit_length()
    if count + len(hashes) < FEW_ROWS:
        place_of = {each: place for place, each in reversed(list(enumerate(known.tolist())))}
        return np.array([place_of.get(each, count) for each in hashes.tolist()], np.uint32)
    guesses, slots = np.full(2**bits, count, np.uint32), (known >> (64 - bits)).view(np.int64)
    np.minimum.at(guesses, slots, np.arange(count, dtype=np.uint32))
    places = guesses.take((hashes >> (64 - bits)).view(np.int64))
    padded = np.append(known, np.uint64(0))
    if len(wrong := np.flatnonzero((padded.take(places) != hashes) & (places < count))):
        others = np.flatnonzero(known[guesses[slots]] != known)
        others = others[np.argsort(known[others], kind="stable")]
        found = np.append(others, count)[np.searchsorted(known[others], hashes[wrong])]
        places[wrong] = np.where(padded[found] == hashes[wrong], found, count)
    return places


def places_in(table: pl.DataFrame, keys: pl.DataFrame) -> pl.Series:
    """For each row of keys, the place of the table's first row with the same cells, or null."""
    hashes = table[keys.columns].vstack(keys).hash_rows().to_numpy()
    places = places_among(hashes[: table.height], hashes[table.height :])
    missing = np.flatnonzero(places == table.height)
    return pl.Series(places).scatter(missing, None) if len(missing) else pl.Series(places)


def looked_up(keys: pl.DataFrame, table: pl.DataFrame, name: str) -> pl.Series:
    """For each row of keys, a column of the table's first row with those keys, or null."""
    return table[name][places_in(table, keys)]


def with_each_match(rows: pl.DataFrame, key: pl.Series) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
    """The rows, once for each place that their hash has in a table's `key`; and those places.

    Every row has a place, and the table's equal keys stand together.

    rows  key      rows  places
    a     b    ->  a     1
    b     a        b     0
          a        a     2
    """
    known = key.to_numpy()
    has_next = np.append(known[1:] == known[:-1], False)
    parts, places = [rows], [places_among(known, rows[key.name].to_numpy())]
    while len(more := np.flatnonzero(has_next.take(places[-1]))):
        parts.append(parts[-1][more])
        places.append(places[-1][more] + 1)
    return pl.concat(parts, rechunk=len(parts) > 1), np.concatenate(places)


def once_each(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`convert(column)`, for a function that does not mind how often a value occurs."""
    if len(column) < FEW_ROWS:
        return convert(column)
    firsts, places = distinct(column.to_frame())
    return convert(column[firsts])[places]


def select_distinct(rows: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
    """`rows.select(**columns)`, for expressions that do not mind how often a row occurs."""
    if rows.height < FEW_ROWS or 2 * rows.head(FEW_ROWS).n_unique() > FEW_ROWS:
        return rows.select_seq(**columns)
    firsts, places = distinct(rows)
    return rows[firsts].select(**columns)[places]


def repeated(rows: pl.DataFrame) -> NDArray[np.uint32]:
    """The places of the rows that are equal to another."""
    hashes = rows.hash_rows().to_numpy()
    ordered = np.sort(hashes)
    if not len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        return np.empty(0, np.uint32)
    return np.flatnonzero(places_among(shared, hashes) < len(shared)).astype(np.uint32)


def sort(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """The rows in order of some columns, with nulls last. Equal ones keep their order."""
    order = sorting_order(rows, by)
    return rows if order.is_sorted() else rows[order]


def sorting_order(rows: pl.DataFrame, by: Sequence[str], ties_by: Sequence[str] = ()) -> pl.Series:
    """The rows' places, as `sort` would put them. `ties_by` are further columns that seldom matter."""
    if rows.height < FEW_ROWS:
        return _plain_order(rows, [*by, *ties_by])
    # Each row gets one number, which has the columns' ranks as its digits, and its own place as the last.
    keys, bits = np.zeros(rows.height, np.int64), rows.height.bit_length()
    for name in filled(rows[list(by)]):
        keys = _with_digits(keys, ranks(rows[name]).to_numpy())
    keys = _with_digits(keys, np.arange(rows.height), base=2**bits)
    keys.sort()
    order = keys.astype(np.uint32) & (2**bits - 1)
    keys >>= bits
    if ties_by and (ties := keys[1:] == keys[:-1]).any():
        is_tied = np.append(ties, False) | np.append(False, ties)
        places = order[is_tied]
        tied = rows[list(ties_by)][places].insert_column(0, pl.Series("key", keys[is_tied]))
        order[is_tied] = places[_plain_order(tied, tied.columns)]
    return pl.Series(order)


def _plain_order(rows: pl.DataFrame, by: Sequence[str]) -> pl.Series:
    return rows.select(pl.arg_sort_by(by, nulls_last=True, maintain_order=True)).to_series()


def _with_digits(keys: NDArray[np.int64], digits: NDArray[Any], base: int = 0) -> NDArray[np.int64]:
    base = base or int(digits.max()) + 1
    if (int(keys.max()) + 1) * base >= 2**63:
        keys = np.unique(keys, return_inverse=True)[1]
    keys *= base
    keys += digits
    return keys


def ranks(column: pl.Series) -> pl.Series:
    """Whole numbers from 0 or more, in the same order as the values. Nulls come last."""

    def nulls_last(numbers: pl.Series) -> pl.Series:
        return numbers.fill_null((numbers.max() or 0) + 1)  # type: ignore[operator]

    if column.dtype in (pl.UInt32, pl.Boolean, pl.Enum):
        return nulls_last(column.to_physical().cast(pl.UInt32))
    return once_each(column, lambda values: nulls_last(values.rank("dense")))
