"""The ontology itself: an immutable directed acyclic graph of system-qualified codes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Self

import polars as pl

from medarbor.errors import MedarborError

_SCHEMA = pl.Schema({"node": pl.String(), "parents": pl.List(pl.String()), "name": pl.String()})
MAX_ANCESTORS = 1000


def check_ancestors(node: str, count: int) -> None:
    """Models hold every code's ancestors, so without a limit a long chain would cost its length squared."""
    if count > MAX_ANCESTORS:
        raise MedarborError(
            f"{node} has over {MAX_ANCESTORS:,} ancestors, which is the limit. Give a shallower hierarchy."
        )


class Ontology:
    """Nodes written "SYSTEM:code", each with any number of parents and perhaps a name.

    Every node that `parents` or `names` mentions belongs to the graph. There is no common root.
    """

    def __init__(self, parents: Mapping[str, Sequence[str]], names: Mapping[str, str] | None = None) -> None:
        nodes = set(parents).union(names or (), *parents.values())
        self._parents = {node: tuple(sorted(set(parents.get(node, ())))) for node in sorted(nodes)}
        self._names = {node: name for node, name in (names or {}).items() if name}
        try:
            TopologicalSorter(self._parents).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            shown = cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]]
            raise MedarborError(
                f"The hierarchy has a cycle (child -> parent): {' -> '.join(shown)}. "
                "Remove one of these links."
            ) from None

    def __contains__(self, node: object) -> bool:
        return node in self._parents

    def __len__(self) -> int:
        return len(self._parents)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parents)

    def __repr__(self) -> str:
        return f"<Ontology of {len(self)} nodes>"

    def parents(self, node: str) -> tuple[str, ...]:
        """The node's parents, sorted; none for a top or an unknown node."""
        return self._parents.get(node, ())

    def ancestors(self, node: str) -> tuple[str, ...]:
        """Everything above the node, once each: nearest first, and sorted at equal distance."""
        found: dict[str, None] = {}
        level: Sequence[str] = self.parents(node)
        while level:
            found.update(dict.fromkeys(level))
            check_ancestors(node, len(found))
            level = sorted({above for each in level for above in self._parents[each] if above not in found})
        return tuple(found)

    def descendants(self, nodes: Iterable[str]) -> set[str]:
        """Everything under any of these nodes."""
        found: set[str] = set()
        while nodes := {child for node in nodes for child in self._children.get(node, ())} - found:
            found |= nodes
        return found

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {}
        for node, parents in self._parents.items():
            for parent in parents:
                children.setdefault(parent, []).append(node)
        return children

    def name(self, node: str) -> str:
        """The node's name, or "" if it has none."""
        return self._names.get(node, "")

    def to_frame(self) -> pl.DataFrame:
        """One row a node, with the columns `node`, `parents` (a list) and `name`."""
        columns = {
            "node": list(self),
            "parents": [list(parents) for parents in self._parents.values()],
            "name": [self.name(node) for node in self],
        }
        return pl.DataFrame(columns, schema=_SCHEMA)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """The inverse of `to_frame`."""
        if missing := [column for column, dtype in _SCHEMA.items() if frame.schema.get(column) != dtype]:
            raise ValueError(f"its hierarchy lacks a usable column {missing[0]!r}")
        rows = frame.select(_SCHEMA.names()).rows()
        return cls({node: parents or () for node, parents, _ in rows}, {node: name for node, _, name in rows})

    @classmethod
    def merge(cls, ontologies: Iterable["Ontology"]) -> Self:
        """All the nodes and links of several ontologies. Where names differ, the first one stands."""
        parents: dict[str, list[str]] = {}
        names: dict[str, str] = {}
        for ontology in ontologies:
            for node in ontology:
                parents.setdefault(node, []).extend(ontology.parents(node))
            names = ontology._names | names
        return cls(parents, names)
