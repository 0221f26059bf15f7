"""Which parts of a record a run reads, and what it makes of each code and observation."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from medarbor.events.schema import KINDS, PATIENT, Kind
from medarbor.events.spelling import KIND_OF
from medarbor.features.record import split_unit
from medarbor.features.vocabulary import Vocabulary
from medarbor.runs.explain.naming import names_of
from medarbor.serve.messages import Json
from medarbor.tasks.encoding import numbers_of
from medarbor.tasks.schema import Schema
from medarbor.terminology.codes import system_of

_PROBED = 200


class Fate(NamedTuple):
    use: str
    read_as: str | None = None


READ, IGNORED, LATER = Fate("read"), Fate("ignored"), Fate("later")


class Inputs:
    """`differ` tells whether two patients get different scores. A model does not declare what it takes from
    the whole record, and a user's own cannot be known, so it is tried out."""

    def __init__(
        self, schema: Schema, differ: Callable[[Json, Json], bool], may_show: Callable[[str], bool]
    ) -> None:
        self._schema, self._differ, self._may_show = schema, differ, may_show
        self.fate = lru_cache(1 << 14)(self._fate)

    @cached_property
    def systems(self) -> dict[str, str]:
        """The run's spelling of each of its systems, by their upper case."""
        known = [self._schema.labels, *self._schema.inputs.values(), self._schema.variables]
        return {system_of(node).upper(): system_of(node) for vocabulary in known for node in vocabulary.index}

    @cached_property
    def _vocabularies(self) -> dict[Kind, Vocabulary]:
        """Those of a visit's codes. Earlier labels can always make a difference."""
        schema, kind = self._schema, self._schema.task.label_kind
        return ({kind: schema.labels} if kind and not self._variables.keys() & KINDS else {}) | schema.inputs

    @cached_property
    def _variables(self) -> dict[str, list[str]]:
        """The nodes of the timeline by kind, commonest first. A run does not keep the kind of a system of
        the user's own, which passes for an observation unless it is known as a code."""
        schema, variables = self._schema, self._schema.variables
        coded = {schema.task.label_kind: schema.labels} | schema.inputs
        kinds = {system_of(node): kind for kind, known in coded.items() if kind for node in known.index}
        kinds_of_system = {**kinds, **KIND_OF, "VISIT": "visit"}
        found: dict[str, list[str]] = {}
        for node in _commonest_first(variables) if variables.size else ():
            found.setdefault(kinds_of_system.get(system_of(node), "observation"), []).append(node)
        return found

    @cached_property
    def codes(self) -> list[Json]:
        """The codes that training saw, commonest first within each kind."""
        nodes = {kind: self._variables.get(kind, []) for kind in KINDS if not self._schema.inputs}
        nodes |= {kind: _commonest_first(known) for kind, known in self._vocabularies.items()}
        return self._listed([(kind, node) for kind in KINDS for node in nodes.get(kind, ())])

    @cached_property
    def observations(self) -> list[Json]:
        """Likewise, each with its unit. Age and sex are not among them."""
        nodes = self._variables.get("observation", ())
        return self._listed([("observation", node) for node in nodes if not _is_personal(node)])

    def _listed(self, pairs: list[tuple[str, str]]) -> list[Json]:
        """Less whatever may be a patient's own words."""
        pairs = [(kind, node) for kind, node in pairs if self._may_show(node)]
        names = names_of(self._schema, {node for _, node in pairs})
        return [coded(kind, node, names) for kind, node in pairs]

    @cached_property
    def reads(self) -> list[str]:
        """Kinds of code, and perhaps "observation" and "person", which is age and sex."""
        kinds: list[str] = [kind for kind in KINDS if kind in self._vocabularies]
        if self._schema.variables.size == 0:
            return kinds
        visit = {"time": "2024-01-01T00:00"}
        codes = [code for kind in KINDS for code in _some(self.codes, kind)]
        tests = [coded("observation", node, {}) for node in self._variables.get("observation", [])[:_PROBED]]
        results = [
            {key: test[key] for key in ("system", "code", "unit")}
            | {"value": None if "=" in test["code"] else 10, **visit}
            for test in tests
            if not _is_personal(f"{test['system']}:{test['code']}")
        ]
        plain = {"visits": [visit], "age": 30, "sex": "F"}
        if not kinds and codes and self._differ(plain, plain | {"visits": [visit | {"codes": codes}]}):
            kinds += KINDS
        changes: dict[str, Json] = {
            "observation": {"observations": results},
            "person": {"age": 85, "sex": "M"},
        }
        return kinds + [name for name, change in changes.items() if self._differ(plain, plain | change)]

    def _fate(self, kind: str, node: str, measured: bool = False) -> Fate:
        """Of a canonical node. `measured` says that it has a value, for which no ancestor can stand in."""
        schema, fates = self._schema, []
        if kind in ("visit", "discharge"):
            return READ
        if kind == "birth" or _is_personal(node):
            return READ if "person" in self.reads else IGNORED
        if kind not in self.reads:
            return IGNORED
        if schema.variables.size and kind not in self._vocabularies:
            fate = self._place(schema.variables, node)
            return IGNORED if measured and fate != READ else fate
        fates += [self._place(known, node) for its, known in schema.inputs.items() if its == kind]
        if kind == schema.task.label_kind and (label := schema.task.label(node)) in schema.labels.index:
            name = schema.labels.names[schema.labels.index[label]]
            fates.append(READ if label == node else Fate("ancestor", name or label))
        return best(fates)

    def _place(self, vocabulary: Vocabulary, node: str) -> Fate:
        if node in vocabulary.index:
            return READ
        number = numbers_of(self._schema, vocabulary, [node], np.zeros(1, np.int64))[0]
        return (
            IGNORED if number < 0 else Fate("ancestor", vocabulary.names[number] or vocabulary.nodes[number])
        )


def best(fates: Iterable[Fate]) -> Fate:
    return min(fates, key=lambda fate: ("read", "ancestor", "ignored").index(fate.use), default=IGNORED)


def coded(kind: str, node: str, names: dict[str, str]) -> Json:
    node, unit = split_unit(node)
    system, _, code = node.partition(":")
    named = {"kind": kind, "system": system, "code": code, "name": names.get(node) or None}
    return named if kind in KINDS else named | {"unit": unit}


def _some(codes: list[Json], kind: str) -> list[Json]:
    return [code for code in codes if code["kind"] == kind][: _PROBED // 2]


def _is_personal(node: str) -> bool:
    return node.startswith((f"{PATIENT}:age", f"{PATIENT}:sex="))


def _commonest_first(known: Vocabulary) -> list[str]:
    return [known.nodes[i] for i in (-known.counts).argsort(kind="stable").tolist()]
