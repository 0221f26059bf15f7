"""From a data set and its options to the split cohort that models are trained on."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from medarbor.errors import MedarborError, option
from medarbor.events.schema import KINDS
from medarbor.features.cohort import Cohort
from medarbor.features.molecules import Molecules, molecules_of
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.readers import Events, ReadOptions, Source, read_events
from medarbor.readers.labels import read_labels
from medarbor.readers.side_tables.hierarchy import read_hierarchy
from medarbor.readers.side_tables.interactions import read_interactions
from medarbor.readers.side_tables.molecules import read_molecules
from medarbor.readers.side_tables.splits import marked_by
from medarbor.study.attrition import Step
from medarbor.study.label_tables import own_span
from medarbor.study.spans import parse_date, require_real_dates
from medarbor.study.survey import Survey
from medarbor.tasks import find_task
from medarbor.tasks.anytime import AnytimeTask, GivenQuestions
from medarbor.tasks.base import StudyCohort, Task
from medarbor.tasks.schema import Schema
from medarbor.terminology import Ontology
from medarbor.training.conventions import TODAY, Conventions
from medarbor.training.splits import TRAIN, Dealer, Splits, split

log = logging.getLogger("medarbor")


class SourcePatients(NamedTuple):
    """Everyone in the data, by which a run knows that data again whatever split it is given."""

    fingerprint: str
    ids: NDArray[np.object_]
    """In the order of their records' signatures."""

    @staticmethod
    def of(everyone: Cohort) -> "SourcePatients":
        order = np.argsort(everyone.signatures, kind="stable")
        return SourcePatients(everyone.fingerprint(with_split=False), everyone.patient_ids[order])


@dataclass(frozen=True)
class TrainingSet:
    """Everything that training needs of the data, whatever the model and the seed."""

    events: Events
    """Without its events, which the cohorts hold in far less memory."""
    task: Task
    reading: ReadOptions
    options: CohortOptions
    cohort: Cohort
    """The patients with enough visits, in their recorded codes."""
    short: Cohort
    """The others."""
    left_out: Sequence[Step]
    """The questions that the task did not ask, by cause."""
    source_patients: SourcePatients
    second: Cohort | None = None
    """A second data set for pre-training."""
    hierarchy: Ontology | None = None
    interactions: frozenset[tuple[str, str]] = frozenset()
    molecules: Molecules = ()
    to_score: Cohort | None = None
    """Everyone with the questions of `evaluate`, where those are not the questions of training."""
    learnt_from: frozenset[str] = frozenset()
    """The patients whom the run that training goes on from has learnt from."""
    dealer: type[Dealer] = Dealer
    conventions: Conventions = TODAY

    @staticmethod
    def read(
        source: Source,
        target: str,
        reading: ReadOptions,
        options: CohortOptions,
        study_options: QuestionOptions,
        *,
        scoring: bool = True,
        conventions: Conventions = TODAY,
    ) -> "TrainingSet":
        """Without `scoring`, it serves for training alone."""
        options = replace(options, max_rows=options.max_rows or conventions.max_rows)
        task = find_task(target).build(target, reading, options, study_options)
        given_reading, reading = reading, replace(reading, record=task.record)
        interactions = read_pairs(options.interactions, reading)
        molecules = read_molecules(options.molecules, encoding=reading.encoding) if options.molecules else ()
        study_options = with_label_table(study_options, reading)
        labels = study_options.labels
        if labels is not None and not study_options.within and (span := own_span(labels)):
            task = find_task(target).build(
                target, given_reading, options, replace(study_options, within=span)
            )
        events = read_events(source, for_question(reading, study_options), lab_map=conventions.lab_map())
        events = conventions.events(within_rows(events, options.max_rows))
        second = None
        if options.pretrain_data:
            second, its_ontology = _second_cohort(options.pretrain_data, reading, events)
            events = events.with_ontology(combine(events.ontology, its_ontology))
        events = with_hierarchies(events, options.hierarchy, reading.encoding, task.canonical)

        to_score = None
        if scoring and task.learns_from_more:
            builder = task.cohort_builder(events, study_options, "evaluate")
            to_score = builder.over(events, _without_rows).cohort
        everyone, left_out, _ = _training_cohort(task, events, study_options, conventions)
        events = events.with_shards([])
        _warn_of_unconverted(task, everyone)
        source_patients = SourcePatients.of(everyone)
        if study_options.split is not None:
            everyone = marked_by(study_options.split, everyone, reading)
        if options.test_from or (options.split_by_time and events.calendar == "none"):
            require_real_dates(
                events.calendar, option("test_from") if options.test_from else option("split_by_time")
            )
        elif options.split_by_time and events.calendar == "shifted":
            log.warning("The data's dates are shifted for each patient, so a split by time is a random one.")

        enough = everyone.has_visits(options.min_visits)
        if not enough.any():
            raise MedarborError(
                f"No patient in {events.name} has {options.min_visits} visits. Lower {option('min_visits')}."
            )
        if not enough.all():
            log.info(
                "%d patients with fewer than %d visits are left out.", (~enough).sum(), options.min_visits
            )
        cohort, short = everyone.where(enough), everyone.take(np.flatnonzero(~enough))
        return TrainingSet(
            events,
            task,
            reading,
            options,
            cohort,
            short,
            left_out,
            source_patients,
            second,
            events.ontology,
            interactions,
            molecules,
            to_score,
            dealer=conventions.dealer,
            conventions=conventions,
        )

    def split(self, seed: int) -> Splits:
        """The three parts, in canonical codes."""
        dealer, by_time = self.dealer(seed, 2 * self.task.asks_at_visits), self.options.split_by_time
        parts = split(
            self.cohort, dealer, by_time=by_time, test_from=self.test_from, learnt_from=self.learnt_from
        )
        return parts.recode(self.task.canonical)

    def scored(self, part: Cohort) -> Cohort:
        """Some patients, with the questions that `evaluate` would ask of them."""
        if self.to_score is None:
            return part
        places = {patient: i for i, patient in enumerate(self.to_score.patient_ids)}
        theirs = np.array([places[patient] for patient in part.patient_ids], np.int64)
        return replace(part, questions=self.to_score.questions.take(theirs))

    @property
    def test_from(self) -> datetime | None:
        given = self.options.test_from
        return parse_date(given, option("test_from"), bare=time.min) if given else None

    def pretraining_extras(self, parts: Splits) -> list[Cohort]:
        """Further patients to pre-train on: none who is held out, by mark, by id or by their very record."""
        held_ids = {*parts.validation.patient_ids, *parts.test.patient_ids}
        held = self.cohort.signatures[self.cohort.among(held_ids)]
        extras = []
        for cohort in filter(None, (self.short, self.second)):
            allowed = (cohort.splits <= TRAIN) & ~cohort.among(held_ids)
            if cohort is self.second:
                allowed &= ~np.isin(cohort.signatures, held)
            if not allowed.all():
                log.warning("%d validation or test patients are kept out of pre-training.", (~allowed).sum())
            order = np.argsort(cohort.signatures, kind="stable")
            extra = cohort.take(order[allowed[order]])
            if parts.test_from:
                extra = extra.before(parts.test.first_times.min())
            extras.append(extra.recode(self.task.canonical))
        return extras


def _without_rows(cohort: Cohort) -> Cohort:
    return replace(cohort, record=cohort.record.of_kinds(()))


def _training_cohort(
    task: Task, events: Events, study_options: QuestionOptions, conventions: Conventions
) -> StudyCohort:
    questions = conventions.training_questions(task, events, study_options)
    if questions is None:
        builder = task.cohort_builder(events, study_options, "train")
    else:
        assert isinstance(task, AnytimeTask)
        builder = GivenQuestions(task, lambda cohort: cohort.with_questions(questions))
    facts = events.with_shards([])
    return builder.over(events, lambda cohort: conventions.cohort(cohort, facts).pinned())


def with_hierarchies(
    events: Events,
    specs: Sequence[str],
    encoding: str,
    canonical: Callable[[str], Sequence[str]] = lambda node: [node],
) -> Events:
    """The events under the user's hierarchies, which win over the source's own."""
    if not specs:
        return events
    nodes = {new for old in Survey.of(events, codes=True).nodes for new in canonical(old)}
    systems = defaultdict(set)
    for system, _, code in (node.partition(":") for node in nodes):
        systems[system].add(code)
    given = [read_hierarchy(spec, systems=systems, encoding=encoding) for spec in specs]
    for spec, ontology in zip(specs, given, strict=True):
        if not any(node in ontology for node in nodes):
            log.warning("The hierarchy %s holds none of the data's codes.", spec)
    return events.with_ontology(combine(combine(*given), events.ontology, override=True))


def _second_cohort(source: Path, reading: ReadOptions, first: Events) -> tuple[Cohort, Ontology | None]:
    """The codes of a second data set, with its own hierarchy."""
    plain = ReadOptions(
        drug_hours=reading.drug_hours, date_order=reading.date_order, drug_level=reading.drug_level
    )
    events = read_events(source, plain, drug_map=first.drug_map)
    cohort = Cohort.join(events.map(Cohort.from_events))
    return replace(cohort, record=cohort.record.of_kinds(KINDS)), events.ontology


def for_question(reading: ReadOptions, study_options: QuestionOptions) -> ReadOptions:
    """Only the whole record says when each code was known, which a question at a date must go by."""
    return reading if study_options.at is None else replace(reading, record="whole")


def within_rows(events: Events, most: int | None) -> Events:
    """A whole record, cut to a sample of its patients if the user has set a limit."""
    if most is None or events.record == "codes" or events.height <= most:
        return events
    some, ledger = events.sample(most / events.height), events.ledger
    log.warning(
        f"Because of {option('max_rows', most)}, a random {some.patients:,} of the {events.patients:,} "
        "patients are used, and the others count as not in the data."
    )
    left_out = min(events.height - some.height, ledger.kept)
    ledger.left_out["a patient outside the sample"] += left_out
    ledger.kept -= left_out
    return some


def read_pairs(path: Path | None, reading: ReadOptions) -> frozenset[tuple[str, str]]:
    """The interacting drugs, at the level of the data's drugs."""
    if path is None:
        return frozenset()
    return read_interactions(path, encoding=reading.encoding, level=reading.drug_level)


def with_molecules(schema: Schema, given: Molecules) -> Schema:
    """The schema with its labels' structures. Those that have none are counted."""
    drugs = schema.labels.nodes[: schema.labels.size]
    molecules = molecules_of(drugs, given)
    if lacking := len(drugs) - len({drug for drug, _ in molecules}):
        units = "ingredients" if schema.task.drug_level == "ingredient" else "classes"
        remedy = "" if given else f" Give their structures with {option('molecules')}."
        if units == "ingredients" and any(len(node) < len("ATC:A01AA01") for node, _ in given):
            remedy = " A class's molecules do not stand for its ingredients, so give level-5 codes."
        log.warning(
            f"{lacking:,} of {len(drugs):,} {units} have no structure and get a learnt vector.{remedy}"
        )
    return replace(schema, molecules=molecules)


def with_label_table(
    study_options: QuestionOptions, reading: ReadOptions, *, answers: bool = True
) -> QuestionOptions:
    """The same options, with any label table read."""
    if study_options.labels is None:
        return study_options
    return replace(study_options, labels=read_labels(study_options.labels, reading, answers=answers))


def combine(*ontologies: Ontology | None, override: bool = False) -> Ontology | None:
    """The ontologies as one. With `override`, the first to give a node parents decides them alone."""
    given = [ontology for ontology in ontologies if ontology]
    if len(given) < 2:
        return given[0] if given else None
    if not override:
        return Ontology.merge(given)
    parents = {node: above for one in reversed(given) for node in one if (above := one.parents(node))}
    return Ontology(
        parents, {node: name for one in reversed(given) for node in one if (name := one.name(node))}
    )


def _warn_of_unconverted(task: Task, cohort: Cohort) -> None:
    def canonical(kinds: Sequence[str]) -> set[str]:
        return {new for i in cohort.record.nodes_of(kinds) for new in task.canonical(cohort.nodes[i])}

    other = {"icd9": "ICD10", "icd10": "ICD9"}.get(task.translate or "")
    if other and (left := sum(node.startswith(other) for node in canonical(KINDS))):
        log.warning("%d codes have no translation to %s and stay as they are.", left, task.translate)
    if (
        task.label_kind
        and task.rollup in ("ccs", "ccsr")
        and (left := sum(task.label(node) == node for node in canonical([task.label_kind])))
    ):
        log.warning("%d codes have no %s group and stay as they are.", left, task.rollup.upper())
