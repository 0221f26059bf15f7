"""What a run predicts, and what a row of the record is, in words."""

from collections.abc import Callable, Collection

from medarbor.features.record import UNIT
from medarbor.features.vocabulary import ROOT
from medarbor.study.spans import Span
from medarbor.tasks.schema import Schema
from medarbor.terminology import Ontology, build_ontology

_OWN_NAMES = {
    "PATIENT:age": "Age",
    "PATIENT:birth": "Birth",
    "PATIENT:sex=F": "Female sex",
    "PATIENT:sex=M": "Male sex",
    "VISIT:visit": "Visit",
    "VISIT:inpatient": "Inpatient stay",
    "VISIT:emergency": "Emergency visit",
    "VISIT:outpatient": "Outpatient visit",
    "VISIT:discharge": "Length of stay in days",
    "VISIT:icu": "Time in intensive care",
    "VISIT:icu-discharge": "Days in intensive care",
    ROOT: "Any code or measurement",
}
_OWN_SYSTEMS = ("", "OUTCOME", "PATIENT", "VISIT", "TEST", "PANEL")
_UNNAMED = "A name that few patients may share"


def label_name(schema: Schema, label: int, span: Span | None) -> str:
    if schema.task.label_kind:
        return schema.labels.names[label]
    name = f"{schema.task.study.name} within {span.words}" if span else schema.task.prediction
    return name[0].upper() + name[1:]


def names_of(schema: Schema, nodes: set[str], source: Ontology | None = None) -> dict[str, str]:
    """By node, without any unit. The name is empty where neither the run nor a `source` knows one."""
    nodes = {node.partition(UNIT)[0] for node in nodes}
    names = {
        node: known.names[known.index[node]]
        for known in (schema.labels, *schema.inputs.values())
        for node in nodes & known.index.keys()
    }
    others = build_ontology(nodes - names.keys(), schema.hierarchy)
    tables = [table for table in (others, schema.hierarchy, source) if table]

    def name_of(node: str) -> str:
        """A result in words, such as LOINC:72166-2=never smoker, is named after its test."""
        name = next(filter(None, (table.name(node) for table in tables)), "")
        test, _, words = node.partition("=")
        return f"{of_test}, {words}" if not name and words and (of_test := name_of(test)) else name

    return {node: names.get(node) or _OWN_NAMES.get(node) or name_of(node) for node in nodes}


def title_of(system: str, code: str, name: str) -> str:
    """As a reader would say it: "Creatinine", or "I50 Heart failure". A code in words only repeats a name."""
    is_name_enough = system in _OWN_SYSTEMS or code != code.upper()
    return name if name and is_name_enough else f"{code} {name}".strip()


def titles_of(schema: Schema, nodes: Collection[str], may_show: Callable[[str], bool]) -> dict[str, str]:
    names, titles = names_of(schema, set(nodes)), {}
    for node in nodes:
        plain = node.partition(UNIT)[0]
        system, _, code = plain.partition(":")
        titles[node] = title_of(system, code, names[plain]) if node == ROOT or may_show(node) else _UNNAMED
    return titles
