"""What some patients' questions see, as inputs: each test, each code, and each group of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from medarbor.features.batch import AGE
from medarbor.features.ragged import Flags, Floats, Ints, Ragged, offsets_of
from medarbor.features.record import YEAR
from medarbor.runs.explain.removal import Change, Explainer, input_of
from medarbor.terminology import build_ontology


class Input(NamedTuple):
    node: str
    is_group: bool
    members: tuple[int, ...]
    """The record's nodes that it stands for."""


class Recorded(NamedTuple):
    """For each patient who has an input: their rows of it, and what those say. Values may be NaN."""

    patients: Ints
    rows: Ragged
    latest: Floats
    lowest: Floats
    highest: Floats

    @property
    def is_measured(self) -> bool:
        return bool(np.isfinite(self.latest).any())


@dataclass(frozen=True)
class Inputs:
    explainer: Explainer
    ages: Floats
    """At each patient's question."""

    def known(self, may_show: Callable[[str], bool]) -> list[Input]:
        """Those that the run has a name for. A group stands only if it holds more than anything under it."""
        schema, record = self.explainer.schema, self.explainer.cohort.record
        nodes = {i: input_of(record.nodes[i]) for i in record.used(self.explainer.seen).tolist()}
        ontology = build_ontology(nodes.values(), schema.hierarchy)
        members: dict[tuple[str, bool], list[int]] = {}
        for i, node in nodes.items():
            members.setdefault((node, False), []).append(i)
            for group in {*ontology.ancestors(node), schema.task.label(node)} - {node}:
                members.setdefault((group, True), []).append(i)
        for node, is_group in members:
            members[node, is_group] += members.get((node, False), []) if is_group else []
        vocabularies = schema.labels, schema.variables, *schema.inputs.values()
        named = {AGE, *(node for vocabulary in vocabularies for node in vocabulary.nodes)}
        distinct: dict[tuple[int, ...], Input] = {}
        for node, is_group in sorted(
            members, key=lambda key: (key[1], -len(ontology.ancestors(key[0])), key)
        ):
            if node in named and may_show(node):
                own = tuple(sorted(members[node, is_group]))
                distinct.setdefault(own, Input(node, is_group, own))
        return list(distinct.values())

    def recorded(self, each: Input) -> Recorded:
        record = self.explainer.cohort.record
        rows = self.explainer.seen_in_time[np.sort(self._places_by_node.take(np.array(each.members)).values)]
        patients, counts = np.unique(self._owners[rows], return_counts=True)
        by_patient = Ragged(rows, offsets_of(counts))
        if each.node == AGE:
            return Recorded(patients, by_patient, *[self.ages[patients]] * 3)
        values, starts = record["value"][rows] * (np.nan if each.is_group else 1), by_patient.offsets[:-1]
        extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        return Recorded(patients, by_patient, values[by_patient.offsets[1:] - 1], *extremes)

    def set_to(self, each: Input, patient: int, rows: Ints, value: float) -> Change:
        """A copy in which every result of the input is this value. An age moves the birth."""
        record = self.explainer.cohort.record
        if each.node == AGE:
            older = int((value - self.ages[patient]) * YEAR)
            return Change(patient, rows, "time", record["time"][rows] - older)
        return Change(patient, rows, "value", np.where(np.isnan(record["value"][rows]), np.nan, value))

    @cached_property
    def _owners(self) -> Ints:
        return self.explainer.cohort.record.owners

    @cached_property
    def _places_by_node(self) -> Ragged:
        """Each node's rows, as places in the explainer's `seen_in_time`."""
        record, rows = self.explainer.cohort.record, self.explainer.seen_in_time
        return Ragged.from_pairs(record["node"][rows], np.arange(len(rows)), len(record.nodes))


class Alone(NamedTuple):
    """How well one input tells the answers by itself, for the label that it tells best."""

    auroc: float
    label: int
    is_leak: bool


@dataclass(frozen=True)
class LeakCheck:
    """An input is tried as its count, and as its latest, lowest and highest value, either way up."""

    cases: Flags
    """Patients by labels."""
    followed: Flags
    """The patients whose answer is known."""

    _FEWEST_CASES = 11
    _SURE_AUROC, _SURE_AUROC_AMONG_LABELS = 0.88, 0.999
    """What the AUROC must reach, less its standard error. Of many labels, some nearly follow a code."""
    _SHARE_OF_CASES, _PURITY, _FEWEST_PURE = 0.3, 0.95, 20
    """It is a leak too if it picks out this share of an outcome's cases, and next to nobody else."""

    @cached_property
    def _answers(self) -> Floats:
        return self.cases[self.followed].astype(np.float32)

    @cached_property
    def _sizes(self) -> tuple[Floats, Floats]:
        cases = self._answers.sum(0)
        return cases, len(self._answers) - cases

    @property
    def is_possible(self) -> bool:
        return bool((np.minimum(*self._sizes) >= self._FEWEST_CASES).any())

    def alone(self, recorded: Recorded) -> Alone:
        from scipy.stats import rankdata

        views = self._views(recorded)[:, self.followed]
        (cases, others), is_one_label = self._sizes, self.cases.shape[1] == 1
        ranks = (rankdata(views, axis=1) - (views.shape[1] + 1) / 2).astype(np.float32)
        aurocs = (0.5 + np.abs(ranks @ self._answers).max(0) / (cases * others).clip(1)).clip(0, 1)
        fewer = np.minimum(cases, others)
        sure = (aurocs - np.sqrt(aurocs * (1 - aurocs) / fewer.clip(1))) * (fewer >= self._FEWEST_CASES)
        best = int(sure.argmax())
        if is_one_label:
            is_leak = sure[best] >= self._SURE_AUROC or any(map(self._picks_out_cases, [*views, *-views]))
        else:
            is_leak = sure[best] >= self._SURE_AUROC_AMONG_LABELS and fewer[best] >= 3 * self._FEWEST_CASES
        return Alone(float(aurocs[best]), best, bool(is_leak))

    def _views(self, recorded: Recorded) -> Floats:
        """A column for each patient. One with no value has the median."""
        values = [recorded.latest, recorded.lowest, recorded.highest] * recorded.is_measured
        views = np.zeros((1 + len(values), len(self.cases)))
        views[0, recorded.patients] = recorded.rows.lengths
        for view, own in zip(views[1:], values, strict=True):
            view[:] = np.nanmedian(own)
            view[recorded.patients] = np.where(np.isnan(own), view[0], own)
        return views

    def _picks_out_cases(self, view: Floats) -> bool:
        (cases,), (others,) = self._sizes
        wanted = max(int(self._SHARE_OF_CASES * cases), self._FEWEST_PURE)
        if wanted > cases or 2 * cases > others:
            return False
        return bool(self._answers[view >= np.partition(view, -wanted)[-wanted]].mean() >= self._PURITY)
