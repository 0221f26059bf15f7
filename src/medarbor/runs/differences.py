"""How some patients' records differ from those that a model was trained on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from medarbor.errors import option
from medarbor.events.schema import KINDS
from medarbor.events.spelling import KIND_OF
from medarbor.features.batch import AGE, BORN
from medarbor.features.ragged import Ints
from medarbor.features.record import UNIT, split_unit
from medarbor.features.vocabulary import NO_CODES, Vocabulary
from medarbor.runs.explain.embeddings import top_categories
from medarbor.runs.explain.naming import names_of
from medarbor.runs.label_rates import Rate
from medarbor.runs.manifest import Manifest
from medarbor.runs.tally import RecordTally, inputs_by_kind
from medarbor.tasks.encoding import numbers_of
from medarbor.tasks.schema import Schema
from medarbor.terminology import labs
from medarbor.terminology.codes import system_of

log = logging.getLogger("medarbor")

_EXPECTED_ROWS = 30
"""An input is absent, and not merely rare, if training's mix would give so many rows of it here."""
_EXPECTED_PATIENTS = 5
"""One patient may well have no procedure, so a whole kind is missing only where so many should have it."""
_NAMED = 3
_LABS, _SEX = "labs or vital signs", "record of sex"
_ICD_VERSIONS = {"ICD9CM": "icd9", "ICD10CM": "icd10"}


class Coverage(NamedTuple):
    """One kind of input. A placed code is read as its nearest known ancestor."""

    kind: str
    distinct: int
    unseen: int
    placed: int
    unseen_share: float
    drift: float | None
    """The total variation distance between the two mixes of top-level categories."""


class Unseen(NamedTuple):
    kind: str
    code: str
    patients: int


class OtherUnit(NamedTuple):
    code: str
    name: str
    unit: str
    training_units: list[str]
    patients: int


class Absent(NamedTuple):
    code: str
    name: str
    training_share: float


class _Input(NamedTuple):
    """One kind of input that the model reads and the patients have."""

    kind: str
    known: Vocabulary
    nodes: list[str]
    counts: Ints
    """For each node, its rows of this kind."""
    unseen: Ints
    """Places in `nodes`."""
    placed: int


@dataclass(frozen=True)
class Differences:
    """Each list is made when it is first wanted, and has its weightiest entry first."""

    schema: Schema
    manifest: Manifest | None
    tally: RecordTally
    rates: Sequence[Rate] = ()
    """Where the patients have answers."""

    @cached_property
    def _inputs(self) -> list[_Input]:
        found = []
        for kind, known in inputs_by_kind(self.schema).items():
            if nodes := sorted(rows := self.tally.rows[kind]):
                unseen = np.flatnonzero([node not in known.index for node in nodes])
                placed = int((numbers_of(self.schema, known, nodes, unseen) >= 0).sum())
                found.append(_Input(kind, known, nodes, np.array([rows[n] for n in nodes]), unseen, placed))
        return found

    @property
    def code_counts(self) -> dict[str, int]:
        """How many distinct inputs the patients have, and what became of those that training never saw."""
        placed = sum(each.placed for each in self._inputs)
        return {
            "codes": sum(len(each.nodes) for each in self._inputs),
            "fell_back": placed,
            "ignored": sum(len(each.unseen) for each in self._inputs) - placed,
        }

    @cached_property
    def coverage(self) -> list[Coverage]:
        return [
            Coverage(
                kind=each.kind,
                distinct=len(each.nodes),
                unseen=len(each.unseen),
                placed=each.placed,
                unseen_share=float(each.counts[each.unseen].sum() / each.counts.sum()),
                drift=self._drift(each),
            )
            for each in self._inputs
        ]

    def _drift(self, each: _Input) -> float | None:
        known, everything = each.known, np.arange(len(each.nodes))
        if known is self.schema.variables or not (categories := top_categories(known) + 1).any():
            return None
        # Even a model that cannot use a group has it in its vocabulary.
        numbers = numbers_of(replace(self.schema, fall_back=True), known, each.nodes, everything)
        then = np.bincount(categories[: known.size], known.counts, len(known) + 1)
        now = np.bincount(np.where(numbers < 0, 0, categories[numbers]), each.counts, len(known) + 1)
        return float(np.abs(then / then.sum() - now / now.sum()).sum() / 2)

    @cached_property
    def _never_seen(self) -> list[Unseen]:
        found = [
            Unseen(each.kind, each.nodes[i], self.tally.having_unseen[each.nodes[i]])
            for each in self._inputs
            for i in each.unseen
        ]
        return sorted(found, key=lambda each: -each.patients)

    @cached_property
    def _in_training(self) -> dict[str, list[str]]:
        """Each test's variables, one for each unit."""
        variables = defaultdict(list)
        for node in self.schema.variables.index:
            variables[_without_unit(node)].append(node)
        return dict(variables)

    @property
    def unseen(self) -> list[Unseen]:
        return [each for each in self._never_seen if not self._same_test_in_training(each)]

    def _same_test_in_training(self, unseen: Unseen) -> list[str]:
        """Also for a known test that stays the source's own, since its unit is not understood."""
        system, _, code = _without_unit(unseen.code).partition(":")
        is_measured = unseen.kind == "observation" and "=" not in code
        test = labs.test_of_code(system, code) or labs.find_test(code) if is_measured else None
        return self._in_training.get(f"{system}:{code}") or self._in_training.get(
            test.node if test else "", []
        )

    @property
    def other_units(self) -> list[OtherUnit]:
        known, found = self.schema.variables, []
        for each in self._never_seen:
            if theirs := self._same_test_in_training(each):
                node, patients = each.code, each.patients
                name = known.names[known.index[theirs[0]]]
                found.append(
                    OtherUnit(_without_unit(node), name, _unit(node), list(map(_unit, theirs)), patients)
                )
        return found

    @cached_property
    def _training_rows(self) -> dict[str, tuple[str, int]]:
        """Each input's name, and its number of rows in training."""
        vocabularies = (*self.schema.inputs.values(), self.schema.variables)
        return {node: (v.names[i], int(v.counts[i])) for v in vocabularies for node, i in v.index.items()}

    @cached_property
    def absent(self) -> list[Absent]:
        """A test that is there in another unit is not absent, nor is a fact with another value, nor an age
        that a birth gives."""

        def plain(node: str) -> str:
            node = _without_unit(node.partition("=")[0] if node.startswith("PATIENT:") else node)
            return AGE if node == BORN else node

        here, then, names = self.tally.rows, Counter[str](), {}
        for node, (name, rows) in self._training_rows.items():
            then[plain(node)] += rows
            names[plain(node)] = name
        present = {plain(node) for counts in here.values() for node in counts}
        total, rows = then.total(), sum(here[kind].total() for kind in here if kind != "birth")
        return [
            Absent(code, names[code], count / total)
            for code, count in then.most_common()
            if code not in present and count * rows >= _EXPECTED_ROWS * total
        ]

    def cautions(self, may_name: Callable[[OtherUnit], bool] = lambda test: True) -> list[str]:
        """What the data lacks that the run relies on, or holds in a form that the run cannot use."""
        said = [
            f"The data has no {sort}, which the model was trained with. Its scores will be poorer than in "
            "training."
            for sort in self._missing_sorts()
        ]
        units = [each for each in self.other_units if not each.code.startswith("PATIENT:")]
        named = [
            f"{each.code} in {each.unit}, where training had {each.training_units[-1]}"
            for each in units
            if may_name(each)
        ]
        if units:
            said.append(
                f"Values in other units are ignored{f': {_some(named)}' * bool(named)}. Convert them."
            )
        return [*said, *self._other_icd_version()]

    def lacking(self) -> list[str]:
        """A sentence, if the patients lack inputs on which the run relies heavily: those that at most a tenth
        as many have as in training. One patient lacks what most had."""
        asked = self.tally.asked
        nodes = [
            each.node
            for each in (self.manifest.relies_on if self.manifest and asked else ())
            if each.patient_share * asked >= min(_EXPECTED_PATIENTS, asked / 2)
            if self.tally.having_heavy[each.node] / asked <= each.patient_share / 10
        ]
        if not nodes:
            return []
        names = names_of(self.schema, set(nodes))
        listed = "; ".join(names[code] or code.partition(":")[2] for code in map(_without_unit, nodes))
        whose = "This record" if self.tally.patients == 1 else "Nearly every patient here"
        return [f"{whose} lacks inputs on which the model relies heavily: {listed}."]

    def warn(self) -> None:
        counts = self.code_counts
        if unseen := counts["fell_back"] + counts["ignored"]:
            log.warning(
                f"{unseen:,} of {counts['codes']:,} distinct codes were unseen in training: "
                f"{counts['fell_back']:,} fell back to their nearest known ancestor, and "
                f"{counts['ignored']:,} were ignored."
            )
        for caution in (*self.cautions(), *self.lacking()):
            log.warning(caution)

    def _missing_sorts(self) -> list[str]:
        """A run does not keep the kind of a timeline's variables, so their systems have to tell."""
        if self.manifest is None:
            return []
        schema, tally, origin = self.schema, self.tally, self.manifest.provenance
        kinds: dict[str, str] = dict(KIND_OF)
        for kind in KINDS:
            nodes = {*tally.rows[kind], *schema.inputs.get(kind, NO_CODES).index}
            kinds |= dict.fromkeys(map(system_of, nodes), kind)

        def sort_of(node: str) -> str | None:
            if (system := system_of(node)) in ("PATIENT", "VISIT"):
                return _SEX if node.startswith("PATIENT:sex=") else None
            return f"{kinds[system]} codes" if system in kinds else _LABS

        rows = Counter[str | None]()
        for node, (_, count) in self._training_rows.items():
            rows[sort_of(node)] += count
        present = {sort_of(node) for counts in tally.rows.values() for node in counts}
        # A lone visit shows nothing of the kinds that a question takes from earlier visits only.
        if not tally.returning:
            present |= {f"{kind} codes" for kind in KINDS if schema.task.lags(kind)}
        missing = [
            sort
            for sort, count in rows.items()
            if sort and sort not in present
            if min(count / max(origin.splits["train"].patients, 1), 1) * tally.patients >= _EXPECTED_PATIENTS
        ]
        if self.manifest.settings.get("positions") and origin.positions and tally.rows["diagnosis"]:
            missing += ["positions of diagnoses"] * (not tally.ranked_diagnoses)
        return missing

    def _other_icd_version(self) -> Iterator[str]:
        """Onset leaves out what a patient has had, which it knows only by its own codes."""
        task = self.schema.task
        if task.asks_at_visits or task.label_kind is None or task.translate:
            return
        ours = set(map(system_of, self.schema.labels.index)) & _ICD_VERSIONS.keys()
        theirs = set(map(system_of, self.tally.rows["diagnosis"])) & _ICD_VERSIONS.keys()
        if ours and theirs - ours:
            yield (
                f"The run's diseases are in {min(ours)}, and the data has {min(theirs - ours)}, so a disease "
                "that a patient has had may be offered as new. Train with "
                f"{option('translate', _ICD_VERSIONS[min(ours)])}."
            )

    def sentences(self) -> list[str]:
        """What `evaluate` prints."""
        said = [
            f"{each.kind.capitalize()} codes never seen in training: {each.unseen:,} of {each.distinct:,}, "
            f"in {each.unseen_share:.1%} of their rows. Read as a known ancestor: {each.placed:,}."
            for each in self.coverage
            if each.unseen
        ]
        if self.absent:
            absent = [each.name if labs.test_of_node(each.code) else each.code for each in self.absent]
            said.append(f"Common in training, and absent here: {_some(absent)}.")
        if self.rates:
            rates = [f"{r.name or r.code} from {r.training:.1%} to {r.here:.1%}" for r in self.rates[:_NAMED]]
            said.append(f"The rates that moved most: {_some(rates)}.")
        return said

    def to_dict(self, most: int = 20) -> dict[str, Any]:
        lists = ("coverage", "unseen", "other_units", "absent", "rates")
        return {name: [each._asdict() for each in getattr(self, name)[:most]] for name in lists}


def _without_unit(node: str) -> str:
    return node.partition(UNIT)[0]


def _unit(node: str) -> str:
    return split_unit(node)[1] or "no unit"


def _some(entries: Sequence[str]) -> str:
    return "; ".join(entries[:_NAMED]) + f"; and {len(entries) - _NAMED:,} more" * (len(entries) > _NAMED)
