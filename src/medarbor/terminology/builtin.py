"""Make the ontology of a set of codes from the built-in hierarchies and the user's own."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from medarbor.terminology import crosswalk, labs, trees
from medarbor.terminology.codes import BUILT_IN, category, is_code, split
from medarbor.terminology.graph import Ontology

_NOTHING = Ontology({})


def build_ontology(nodes: Iterable[str], custom: Ontology | None = None) -> Ontology:
    """These nodes and all their ancestors, with names.

    `custom` wins wherever it gives a node parents or a name. A code that it omits joins the groups of its
    nearest listed relatives. The built-in hierarchies serve the rest, and other systems are flat. A node's
    ancestors do not depend on which other nodes are asked for.
    """
    custom = custom or _NOTHING
    parents: dict[str, tuple[str, ...]] = {}
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in parents:
            parents[node] = custom.parents(node) or _beside_relatives(node, custom) or _built_in(node, custom)
            waiting.extend(parents[node])
    return Ontology(parents, {node: custom.name(node) or _name(node) for node in parents})


def _name(node: str) -> str:
    return labs.name_of_node(node) or trees.name(*split(node)) or crosswalk.group_name(*split(node))


def _built_in(node: str, custom: Ontology) -> tuple[str, ...]:
    system, code = split(node)
    if test := labs.test_of_node(node):
        return (test.panel_node if node == test.node else test.node,)
    above = trees.parent(system, code)
    parents = (above and f"{system}:{above}", crosswalk.link(system, code))
    return tuple(parent for parent in parents if parent and node not in custom.ancestors(parent))


def _beside_relatives(node: str, custom: Ontology) -> tuple[str, ...]:
    """The commonest parents among the grouped codes that share the longest prefix, within the category."""
    system, code = split(node)
    if not is_code(system, code):
        return ()
    grouped = _grouped_codes(custom)[system]
    for length in range(min(len(code), 7), max(len(category(system, code)), 2) - 1, -1):
        if relatives := trees.starting_with(grouped, code[:length]):
            return Counter(custom.parents(f"{system}:{each}") for each in relatives).most_common(1)[0][0]
    return ()


@lru_cache(maxsize=4)
def _grouped_codes(custom: Ontology) -> dict[str, list[str]]:
    """By system, the sorted codes that `custom` puts in groups of its own, not under other codes."""
    with_children = {parent for node in custom for parent in custom.parents(node)}
    others = with_children | custom.descendants(node for node in with_children if is_code(*split(node)))
    grouped: dict[str, list[str]] = {system: [] for system in BUILT_IN}
    for node in custom:
        system, code = split(node)
        if custom.parents(node) and is_code(system, code) and node not in others:
            grouped[system].append(code)
    return grouped
