"""Which of the data's codes a list of `SYSTEM:CODE` stands for."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import product

import polars as pl

from medarbor.errors import MedarborError
from medarbor.study.language import near_names
from medarbor.study.survey import Survey
from medarbor.terminology import Ontology, build_ontology, roll_up, translate, trees
from medarbor.terminology.codes import BUILT_IN, is_code, split

log = logging.getLogger("medarbor")

_OTHER_VERSION = {"ICD9CM": "ICD10CM", "ICD10CM": "ICD9CM", "ICD9PROC": "ICD10PCS", "ICD10PCS": "ICD9PROC"}
_GROUPS = ("CCSCAT", "CCSR")


def is_any_of(nodes: Collection[str]) -> pl.Expr:
    """Whether a row has one of these as its own code, or as its standard concept."""
    codes = defaultdict(list)
    for system, code in map(split, nodes):
        codes[system].append(code)
    own = [(pl.col("system") == system) & pl.col("code").is_in(each) for system, each in codes.items()]
    return pl.any_horizontal(pl.col("concept").is_in(list(nodes)), *own)


def as_in_data(listed: Sequence[str], survey: Survey, flag: str) -> set[str]:
    """The listed codes in the data's letter case, and by the data's own ids for them."""
    nodes, aliases = [*(survey.events.ontology or ()), *survey.nodes], survey.events.aliases
    systems = {system.upper(): system for system in (*BUILT_IN, *_GROUPS)}
    systems |= {split(each)[0].upper(): split(each)[0] for each in (*aliases, *nodes)}
    spelling = {each.lower(): each for each in nodes}
    present, found = set(nodes), set()
    for system, code in map(split, listed):
        if system.upper() not in systems:
            its_own = sorted({split(each)[0] for each in nodes})
            raise MedarborError(
                f"{flag} {system}:{code}: the data has no system {system}.",
                f"{near_names(system, its_own)}It has {', '.join(its_own[:12]) or 'no codes'}.",
            )
        typed = f"{systems[system.upper()]}:{code}"
        if typed in present or typed not in aliases:
            found.add(typed if typed in present else spelling.get(typed.lower(), typed))
        if typed in aliases:
            found.add(aliases[typed])
    return found


def covered(
    wanted: set[str], nodes: Sequence[str], hierarchy: Ontology | None, flag: str
) -> tuple[set[str], list[str]]:
    """Those of the data's `nodes` that are wanted, lie under a wanted code, or translate to one that does;
    and a sentence on each wanted code that has none."""
    direct = _listed_above(nodes, wanted, hierarchy)
    matched = direct | _in_other_version(
        wanted, [each for each in nodes if each not in direct], hierarchy, flag
    )
    lacks = []
    for absent in sorted(wanted.difference(*matched.values())):
        system = split(absent)[0]
        near = near_names(absent, [each for each in nodes if split(each)[0] == system], at_least=0.85)
        if system in (*BUILT_IN, *_GROUPS) and not build_ontology([absent], hierarchy).name(absent):
            raise MedarborError(
                f"{flag} {absent} is not a known code, nor in the data.", near or "Check its spelling."
            )
        lacks.append(f"{flag} {absent} is not in the data, nor is any code under it. {near}".strip())
    return set(matched), lacks


def _in_other_version(
    wanted: set[str], nodes: Sequence[str], hierarchy: Ontology | None, flag: str
) -> dict[str, set[str]]:
    """Where only one version of ICD is listed, the other's diagnoses count too, translated."""
    systems = {split(each)[0] for each in wanted}
    translated: dict[str, set[str]] = {}
    for system in sorted(systems & _OTHER_VERSION.keys()):
        other = _OTHER_VERSION[system]
        foreign = [each for each in nodes if split(each)[0] == other]
        if foreign and system in ("ICD9PROC", "ICD10PCS") and other not in systems:
            log.warning(
                f"{flag} lists {system} codes, but the data also uses {other}, and procedures cannot be "
                f"translated. List the {other} codes too, or their records are missed."
            )
        elif found := _by_translation(foreign, wanted, hierarchy):
            shown = ", ".join(sorted(found)[:5]) + " and more" * (len(found) > 5)
            if other in systems:
                log.warning(f"{flag} lists both ICD versions, so none is translated. Not counted: {shown}.")
            else:
                log.warning(f"{flag}: {len(found):,} {other} codes count too, translated: {shown}.")
                translated |= found
        elif foreign and other not in systems:
            log.warning(f"{flag}: none of the data's {other} codes translates to a listed one.")
    return translated


def _listed_above(nodes: Sequence[str], wanted: set[str], hierarchy: Ontology | None) -> dict[str, set[str]]:
    """The listed codes that each node is or lies under, for the nodes that have any."""
    systems = {split(each)[0] for each in wanted}
    if not hierarchy and not systems.intersection(_GROUPS):
        nodes = [each for each in nodes if split(each)[0] in systems]
    # A user's hierarchy replaces the built-in parents, but 428 still has to cover 428.0.
    graphs = [build_ontology(nodes), *([build_ontology(nodes, hierarchy)] if hierarchy else [])]
    above: dict[str, set[str]] = defaultdict(set)
    for graph, code in product(graphs, wanted):  # downwards, as a drug may have thousands of ancestors
        for each in (code, *graph.descendants([code])):
            above[each].add(code)
    found = {}
    for each in nodes:
        if "CCSCAT" in systems:
            above[each].add(roll_up(each, "ccs") or each)
        if "CCSR" in systems:
            above[each].add(roll_up(each, "ccsr") or each)
        # The links between ICD versions join whole categories by a majority: too rough to define a case.
        other = _OTHER_VERSION.get(split(each)[0])
        if hits := {hit for hit in above[each] & wanted if split(hit)[0] != other}:
            found[each] = hits
    return found


def _by_translation(
    nodes: Sequence[str], wanted: set[str], hierarchy: Ontology | None
) -> dict[str, set[str]]:
    """An incomplete code, which the GEMs lack, goes with most of the complete codes under it."""

    def equivalents(each: str) -> tuple[str, ...]:
        return translate(each, "icd10" if each.startswith("ICD9") else "icd9")

    readings = {}
    for each in nodes:
        system, code = split(each)
        if system in ("ICD9CM", "ICD10CM") and is_code(system, code):
            complete = trees.members(system, code) or [code]
            readings[each] = [equivalents(f"{system}:{member}") for member in complete]
    targets = {target for votes in readings.values() for vote in votes for target in vote}
    above = _listed_above(sorted(targets), wanted, hierarchy)
    found = {}
    for each, votes in readings.items():
        hits = [set().union(*(above.get(target, ()) for target in vote)) for vote in votes]
        if 2 * sum(map(bool, hits)) > len(hits):
            found[each] = set().union(*hits)
    return found
