"""Which of the data's names may be a patient's own words, and so may enter a run only if many share them."""

import re
from collections.abc import Iterable

import numpy as np

from medarbor.features.batch import AGE, FEMALE, MALE
from medarbor.features.record import OBSERVATION, UNIT, Record
from medarbor.terminology import Ontology
from medarbor.terminology.codes import BUILT_IN, is_code

MIN_PATIENTS = 11
_LIKE_A_CODE = re.compile(r"[A-Z]{0,3}\d[\dA-Z.-]{0,17}")
_OUR_SYSTEMS = ("VISIT", "OUTCOME", "TEST")
"""Their codes are the project's own words."""


def is_free_text(node: str, hierarchy: Ontology | None = None) -> bool:
    """Whether a node has a result in words, a unit, or a name that is no code and is in no hierarchy."""
    system, _, code = node.partition(":")
    if node in (AGE, FEMALE, MALE):
        return False
    if "=" in code or UNIT in code:
        return True
    if system in _OUR_SYSTEMS or (system in BUILT_IN and is_code(system, code)):
        return False
    return not (_LIKE_A_CODE.fullmatch(code) or (hierarchy and hierarchy.parents(node)))


def rare_text(records: Iterable[Record], hierarchy: Ontology | None) -> set[str]:
    """The free text that too few patients have. A site's own name for a test counts, however it is spelt."""
    patients: dict[str, int] = {}
    for record in records:
        is_text = np.array([is_free_text(node, hierarchy) for node in record.nodes], bool)
        for i in record.nodes_of(["observation"]).tolist():
            is_text[i] |= not record.nodes[i].startswith(("LOINC:", "TEST:", AGE, FEMALE, MALE))
        counts = np.zeros(len(is_text), np.int64)
        for piece in record.pieces() if is_text.any() else ():
            counts += piece.patient_counts(is_text[piece["node"]] & (piece["kind"] <= OBSERVATION))
        for i in np.flatnonzero(counts).tolist():
            patients[record.nodes[i]] = max(patients.get(record.nodes[i], 0), int(counts[i]))
    return {node for node, count in patients.items() if count < MIN_PATIENTS}


def shared_variables(record: Record) -> set[str]:
    """The source's own variables that enough patients have, without any result in words."""
    counts = sum(piece.patient_counts(piece["kind"] == OBSERVATION) for piece in record.pieces())
    return {record.nodes[i].partition("=")[0] for i in np.flatnonzero(counts >= MIN_PATIENTS)}


def without_text(hierarchy: Ontology | None, kept: set[str]) -> Ontology | None:
    """A hierarchy less the names that a source gave to nodes outside it, unless the run has those nodes."""
    if hierarchy is None:
        return None
    parents = {node: above for node in hierarchy if (above := hierarchy.parents(node))}
    kept = {node.partition(UNIT)[0] for node in kept}.union(parents, *parents.values())
    kept |= {node.partition("=")[0] for node in kept}  # a result in words is named after its test
    names = {node: name for node in hierarchy if node in kept and (name := hierarchy.name(node))}
    return Ontology(parents, names) if parents or names else None
