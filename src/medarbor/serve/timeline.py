"""What one question made of each of its patient's entries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from medarbor.events.schema import KINDS
from medarbor.features.cohort import Cohort
from medarbor.features.record import ROW_KINDS, UNIT, Record, split_unit, time_text
from medarbor.runs.explain.naming import names_of
from medarbor.serve.inputs import LATER, Fate, Inputs, best, coded
from medarbor.serve.messages import Json
from medarbor.tasks.schema import Schema
from medarbor.terminology import labs


class _Row(NamedTuple):
    """A row of a `Record`."""

    kind: str
    node: str
    variable: str
    """The known test that the model reads for it, or else its node."""
    time: int
    known: int
    visit: int
    value: float | None


class Timeline:
    def __init__(self, schema: Schema, inputs: Inputs, cohort: Cohort, index_time: int) -> None:
        """`cohort` is one patient, in the recorded codes."""
        self._schema, self._inputs, self._index_time = schema, inputs, index_time
        self._rows, self._latest_visit = list(_rows(cohort.record)), len(cohort.times) - 1

    def notes(self) -> list[str]:
        """On the entries that training never saw."""
        inputs, unseen = self._inputs, defaultdict[tuple[str, str], set[str]](set)
        entries = {(row.kind, node, row.value is not None) for row in self._rows for node in self._nodes(row)}
        for kind, node, is_measured in entries:
            if (use := inputs.fate(kind, node, is_measured).use) != "read":
                unseen[kind, use].add(labs.name_of_node(node) or node.replace(UNIT, " in "))
        return [
            f"Unseen {kind} codes, {words}: {len(nodes)} "
            f"({', '.join(sorted(nodes)[:5])}{', ...' * (len(nodes) > 5)})."
            for kind in inputs.reads
            for use, words in (("ancestor", "read as their nearest known ancestor"), ("ignored", "ignored"))
            if (nodes := unseen[kind, use])
        ]

    def to_json(self) -> list[Json]:
        names = names_of(self._schema, {row.node for row in self._rows})
        for row in self._rows:
            if test := labs.name_of_node(row.variable):
                names[split_unit(row.node)[0]] = test
        return [
            {"unit": None, **coded(row.kind, row.node, names), "value": row.value}
            | {"time": time_text(row.time), "known": time_text(row.known), **self._fate(row)._asdict()}
            for row in self._rows
        ]

    def _nodes(self, row: _Row) -> Sequence[str]:
        return self._schema.task.canonical(row.node) if row.kind in KINDS else [row.variable]

    def _fate(self, row: _Row) -> Fate:
        task = self._schema.task
        found = best(self._inputs.fate(row.kind, node, row.value is not None) for node in self._nodes(row))
        if task.asks_at_visits and row.kind in KINDS:  # it takes a visit's codes whole
            is_later = row.visit == self._latest_visit and task.lags(row.kind)
        else:
            is_later = row.known > self._index_time
        if is_later and found.use != "ignored":
            return LATER
        return Fate("read", row.variable) if found.use == "read" and row.variable != row.node else found


def _rows(record: Record) -> Iterator[_Row]:
    columns = (record[name].tolist() for name in ("kind", "node", "time", "known", "visit"))
    tests = record.columns.get("test_node", record["node"]).tolist()
    for kind, node, time, known, visit, test, value in zip(*columns, tests, record["value"], strict=True):
        variable = record.nodes[node if test < 0 else test]
        number = None if np.isnan(value) else float(str(value))
        yield _Row(ROW_KINDS[kind], record.nodes[node], variable, time, known, visit, number)
