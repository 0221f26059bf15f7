"""Each patient's rows as numbers, in the order in which they became known."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from medarbor.events.frames import distinct
from medarbor.events.schema import ICU, KINDS
from medarbor.features.ragged import (
    UNRANKED,
    Flags,
    Ints,
    PatientRows,
    Ragged,
    offsets_of,
    patients_in,
)
from medarbor.features.row_store import Columns, RowStore, StoredColumns
from medarbor.terminology.labs import show_unit, test_of_node
from medarbor.terminology.labs.table import TEST, UNIT_MARK

ROW_KINDS = (*KINDS, "observation", "visit", "discharge", "birth")
OBSERVATION, VISIT, DISCHARGE, BIRTH = range(len(KINDS), len(ROW_KINDS))
DAY = 86_400_000_000
"""Times are microseconds since 1970."""
YEAR = 365.25 * DAY
UNIT = UNIT_MARK
"""Stands between an observation's code and its unit. Of an unknown test, each unit makes a variable."""
NO_TIME = np.iinfo(np.int64).min
"""What a null time becomes as a number."""
_COPY = -1
"""The `test_node` of a result that the record already has under another code."""
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
PIECE_ROWS = 500_000
"""About how many of a stored record's rows are in memory at once, in going over them all."""
_TESTS = {"test_node": "node", "test_value": "value"}
"""These columns, with what stands for each where a record has no known test."""
_ROW = np.dtype(
    [
        *((name, np.int64) for name in ("known", "time")),
        *((name, np.int32) for name in ("node", "test_node", "visit")),
        *((name, np.float32) for name in ("value", "test_value")),
        ("kind", np.int8),
        ("position", np.uint8),
        ("own_time", np.bool_),
    ]
)


def split_unit(node: str) -> tuple[str, str | None]:
    """A variable without its unit, and that unit. A score or a ratio has none."""
    code, _, unit = node.partition(UNIT)
    test = test_of_node(node)
    if test and node == test.node and show_unit(test.unit):
        return code, test.unit
    return code, unit or None


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + int(microseconds) * _MICROSECOND


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def time_text(microseconds: int) -> str:
    return to_datetime(microseconds).isoformat()


def _variable(
    kind: str, system: str | None, code: str | None, unit: str | None, test: str | None
) -> tuple[int, str, str]:
    """The `kind`, `node` and `test_node` of some rows of the event table. The kind -1 is no input.

    Thousands of named tuples a shard would keep the garbage collector busy.
    """
    if kind == "visit":
        return VISIT, f"VISIT:{code or 'visit'}", f"VISIT:{code or 'visit'}"
    if kind == "birth":
        return BIRTH, "PATIENT:birth", "PATIENT:birth"
    if kind not in ROW_KINDS or code is None:
        return -1, "", ""
    node = f"{system}:{code}" if unit is None else f"{system}:{code}{UNIT}{unit}"
    return ROW_KINDS.index(kind), node, node_of_test(test, code) if test else node


def node_of_test(test: str, code: str) -> str:
    """The variable that models read for a row of the event table that has a `test`."""
    _, mark, result = code.partition("=")
    return test if ":" in test else f"{TEST}:{test}{mark}{result}"


@dataclass(frozen=True)
class Record(PatientRows):
    """The event table's rows that may be inputs. Death and enrolment are not.

    | column | content |
    |---|---|
    | `known`, `time` | When the row became known, and when it happened |
    | `own_time` | Whether `time` says more than when the row's visit began |
    | `kind` | A place in `ROW_KINDS` |
    | `node` | A place in `nodes` |
    | `value`, `position` | NaN and `UNRANKED` where the row has none |
    | `visit` | The number of the row's visit among the patient's, or -1 |
    | `test_node`, `test_value` | Where there are known tests: what `recode` makes of `node` and `value` |

    A visit's end is a row of its own, `VISIT:discharge`, with the stay's days as its value, so that it is
    known only once it has come.

    The record of many shards keeps its rows in a store, and reads them when a column is asked for. To bound
    the memory, `take` some patients first, or go over its `pieces`. Its own methods do that.
    """

    nodes: tuple[str, ...]
    """The distinct codes and variables as `SYSTEM:code`, sorted."""

    @staticmethod
    def from_events(events: pl.DataFrame, owners: Ints, visits: Ints, own_time: Flags) -> "Record":
        """Each row of `events` comes with its patient, its `visit` and its `own_time`."""
        names = events[["kind", "system", "code", "unit", "test"]]
        firsts, places = distinct(names)
        terms = places.to_numpy()
        found = [_variable(*term) for term in names[firsts].iter_rows()]
        own_nodes, test_nodes = [node for _, node, _ in found], [node for _, _, node in found]
        kinds = np.array([kind for kind, _, _ in found], np.int8)[terms]
        times, known, ends = (events[name].to_numpy().view(np.int64) for name in ("time", "known", "end"))
        values, test_values = (events[name].to_numpy().astype(np.float32) for name in ("value", "test_value"))

        rows, ended = np.flatnonzero(kinds >= 0), np.flatnonzero((kinds == VISIT) & (ends != NO_TIME))
        in_icu = np.array([node == f"VISIT:{ICU}" for node in own_nodes], bool)[terms[ended]]
        discharges = np.where(in_icu, "VISIT:icu-discharge", "VISIT:discharge").tolist()
        nodes = sorted({*discharges, *own_nodes, *test_nodes} - {""})
        index = {node: i for i, node in enumerate(nodes)}

        def numbers(texts: Iterable[str]) -> NDArray[np.int32]:
            return np.array([index.get(text, -1) for text in texts], np.int32)

        days, both = ((ends[ended] - times[ended]) / DAY).astype(np.float32), np.append(rows, ended)
        positions = np.nan_to_num(events["position"].to_numpy().clip(1, UNRANKED - 1), nan=UNRANKED)
        columns = {
            "owner": owners[both],
            "node": np.append(numbers(own_nodes)[terms[rows]], numbers(discharges)),
            "known": np.append(known[rows], np.maximum(known[ended], ends[ended])),
            "time": times[both],
            "own_time": own_time[both],
            "kind": np.append(kinds[rows], np.full(len(ended), DISCHARGE, np.int8)),
            "value": np.append(values[rows], days),
            "position": positions.astype(np.uint8)[both],
            "visit": np.where(kinds == OBSERVATION, -1, visits).astype(np.int32)[both],
        }
        if test_nodes != own_nodes:
            columns["test_node"] = np.append(numbers(test_nodes)[terms[rows]], numbers(discharges))
            columns["test_value"] = np.append(
                np.where(np.isnan(test_values), values, test_values)[rows], days
            )
        table = pl.DataFrame(columns).sort("owner", "known", "time", "kind", "node", "value")
        if len(set(test_nodes)) < len(set(zip(own_nodes, test_nodes, strict=True))):  # codes share a test
            table = _mark_copies(table)
        lengths = np.bincount(table.drop_in_place("owner").to_numpy(), minlength=owners.max(initial=-1) + 1)
        return Record(offsets_of(lengths), {column.name: column.to_numpy() for column in table}, tuple(nodes))

    @staticmethod
    def empty() -> "Record":
        """One patient with no rows."""
        columns = {name: np.zeros(0, _ROW[name]) for name in _ROW.names or () if name not in _TESTS}
        return Record(np.zeros(2, np.int64), columns, ())

    @staticmethod
    def join(records: Iterable["Record"]) -> "Record":
        """All their patients, in order, in a store. Only one of the records need be in memory at a time."""
        store, has_tests = RowStore(_ROW), False
        numbers: dict[str, int] = {}  # in the order of their coming, until all are known and can be sorted
        lengths = [np.zeros(0, np.int64)]
        for piece in (piece for record in records for piece in record.pieces()):
            stored = np.array([*(numbers.setdefault(node, len(numbers)) for node in piece.nodes), _COPY])
            columns = {name: piece[plain] for name, plain in _TESTS.items()} | piece.columns
            store.append(columns | {name: stored[columns[name]] for name in ("node", "test_node")})
            lengths.append(piece.lengths)
            has_tests |= "test_node" in piece.columns
        nodes = tuple(sorted(numbers))
        places = np.append(np.argsort([numbers[node] for node in nodes]), _COPY).astype(np.int32)
        offsets = offsets_of(np.concatenate(lengths))
        names = tuple(name for name in _ROW.names or () if has_tests or name not in _TESTS)
        renumbered = {"node": places, "test_node": places}
        rows = StoredColumns(store, offsets[:-1], np.diff(offsets), names, renumbered)
        return Record(offsets, cast(Columns, rows), nodes)

    @property
    def stored(self) -> StoredColumns | None:
        return self.columns if isinstance(self.columns, StoredColumns) else None

    def take(self, patients: Ints) -> Self:
        if self.stored is None:
            return super().take(patients)
        rows = self.stored.take(patients)
        return replace(self, offsets=offsets_of(rows.lengths), columns=cast(Columns, rows))

    def in_memory(self) -> Self:
        return self if self.stored is None else replace(self, columns=self.stored.read())

    def patients_by_piece(self) -> list[Ints]:
        """All patients in order, in runs whose rows fit in memory."""
        patients = np.arange(len(self.lengths))
        if self.stored is None:
            return [patients]
        return np.split(patients, np.flatnonzero(np.diff(self.offsets[:-1] // PIECE_ROWS)) + 1)

    def pieces(self) -> Iterator[Self]:
        """The records of those runs, in memory."""
        if self.stored is None:
            return iter([self])
        return (self.take(patients).in_memory() for patients in self.patients_by_piece())

    def by_piece(self, change: Callable[["Record"], "Record"]) -> "Record":
        """What a change that treats each patient apart makes of the record."""
        return change(self) if self.stored is None else Record.join(map(change, self.pieces()))

    @cached_property
    def tally(self) -> Ints:
        """`ROW_KINDS` by `nodes`, and by whether a row lacks or has a value: the number of rows."""
        shape = len(ROW_KINDS), len(self.nodes), 2
        counts = np.zeros(np.prod(shape), np.int64)
        for piece in self.pieces():
            cells = piece["kind"].astype(np.int64) * len(self.nodes) + piece["node"]
            counts += np.bincount(2 * cells + ~np.isnan(piece["value"]), minlength=len(counts))
        return counts.reshape(shape)

    def nodes_of(self, kinds: Collection[str]) -> Ints:
        """The distinct nodes of some kinds of row, as places in `nodes`."""
        return np.flatnonzero(self.tally[[kind in kinds for kind in ROW_KINDS]].sum((0, 2)))

    @cached_property
    def is_code(self) -> Flags:
        return self["kind"] < len(KINDS)

    def dated(self, rows: Ints) -> Ints:
        """When some rows count as having happened: at their own time or, with none, when they were known."""
        return np.where(self["own_time"][rows], self["time"][rows], self["known"][rows])

    def is_of(self, kinds: Collection[str]) -> Flags:
        return np.array([kind in kinds for kind in ROW_KINDS]).take(self["kind"])

    def of_kinds(self, kinds: Collection[str]) -> "Record":
        """The same patients with only some kinds of row."""
        if not len(self.nodes_of(set(ROW_KINDS).difference(kinds))):
            return self
        if not len(self.nodes_of(kinds)):
            return replace(Record.empty(), offsets=np.zeros_like(self.offsets), nodes=self.nodes)
        return self.by_piece(lambda piece: piece.where(piece.is_of(kinds)))

    def without_values_of(self, nodes: Flags) -> "Record":
        """The same patients, without the rows that give a value to one of some `nodes`."""
        if not self.tally[:, nodes, 1].any():
            return self
        return self.by_piece(lambda piece: piece.where(~nodes[piece["node"]] | np.isnan(piece["value"])))

    def used(self, rows: Flags | slice = slice(None)) -> Ints:
        """The distinct nodes of some rows, as places in `nodes`."""
        return np.flatnonzero(np.bincount(self["node"][rows]))

    def without_tests(self) -> "Record":
        """The same rows, which `recode` then leaves in the source's own variables and units."""
        names = tuple(name for name in self.columns if name not in _TESTS)
        if self.stored is not None:
            return replace(self, columns=cast(Columns, replace(self.stored, names=names)))
        return replace(self, columns={name: self[name] for name in names})

    def recode(self, change: Callable[[str], Sequence[str]]) -> "Record":
        """As models read it: a known test in its usual unit, and a code as `change` gives it."""
        changed: list[tuple[str, ...]] = [(node,) for node in self.nodes]
        for i in self.nodes_of(KINDS).tolist():
            changed[i] = tuple(change(self.nodes[i]))
        if all(new == (old,) for new, old in zip(changed, self.nodes, strict=True)):
            return self.by_piece(Record._as_tests) if "test_node" in self.columns else self
        nodes = tuple(sorted({node for new in changed for node in new}))
        index = {node: i for i, node in enumerate(nodes)}
        table = Ragged.from_lists([index[node] for node in each] for each in changed)
        return self.by_piece(lambda piece: piece._as_tests()._renumbered(table, nodes))

    def _as_tests(self) -> "Record":
        if "test_node" not in self.columns:
            return self
        as_tests = self.columns | {plain: self[name] for name, plain in _TESTS.items()}
        record, is_copy = replace(self, columns=as_tests).without_tests(), self["test_node"] == _COPY
        return record.where(~is_copy) if is_copy.any() else record

    def _renumbered(self, table: Ragged, nodes: tuple[str, ...]) -> "Record":
        """Each row once for each of the new `nodes` that its own has in the table."""
        new = table.take(self["node"])
        spread = self.at(new.offsets[self.offsets], new.rows)
        return replace(spread, columns=spread.columns | {"node": new.values.astype(np.int32)}, nodes=nodes)

    def counts(self, kinds: Collection[str] = ROW_KINDS) -> dict[str, int]:
        """In how many rows of some kinds each variable is recorded."""
        counts = self.tally[[kind in kinds and kind != "birth" for kind in ROW_KINDS]].sum((0, 2))
        return {self.nodes[i]: int(counts[i]) for i in np.flatnonzero(counts)}

    def patient_counts(self, rows: Flags) -> Ints:
        """For each node, how many patients have it in one of some rows."""
        return patients_in(self["node"][rows], self.owners[rows], len(self.nodes))

    def known_by(self, patients: Ints, moments: Ints) -> Ints:
        """For each patient and moment, how many of the patient's rows were known at or before it."""
        low, high, known = self.offsets[patients], self.offsets[patients + 1], self["known"]
        while (searching := low < high).any():  # a binary search within every patient at once
            middle = (low + high) // 2
            earlier = searching & (known[np.minimum(middle, len(known) - 1)] <= moments)
            low, high = np.where(earlier, middle + 1, low), np.where(earlier, high, middle)
        return low - self.offsets[patients]


def _mark_copies(rows: pl.DataFrame) -> pl.DataFrame:
    """A chart often repeats the laboratory's result under a code of its own. The first known counts."""
    firsts, places = distinct(rows["owner", "time", "test_node", "test_value"])
    is_copy = (pl.col("node") != rows["node"].gather(firsts).gather(places)) & (
        pl.col("test_node") != pl.col("node")
    )
    return rows.with_columns(test_node=pl.when(is_copy).then(_COPY).otherwise("test_node").cast(pl.Int32))
