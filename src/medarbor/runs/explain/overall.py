"""What a run relies on over a cohort: each input is taken out of some patients' records in turn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.features.batch import AGE
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.free_text import MIN_PATIENTS
from medarbor.features.ragged import Floats, Ints
from medarbor.features.record import split_unit
from medarbor.options import QuestionOptions
from medarbor.readers import ReadOptions, Source
from medarbor.runs.explain.inputs import Alone, Input, Inputs, LeakCheck, Recorded
from medarbor.runs.explain.naming import titles_of
from medarbor.runs.explain.reasons import find_labels
from medarbor.runs.explain.removal import Change, Explainer, one_question_each
from medarbor.runs.trained import TrainedModel
from medarbor.targets.times_to_event import Outcomes
from medarbor.tasks.base import Purpose
from medarbor.tasks.schema import Schema
from medarbor.terminology.labs import show_unit

_PATIENTS, _ROWS = 10_000, 2_000_000
"""The most in the sample."""
_COPIES, _COPIED_ROWS = 10_000, 4_000_000
"""The most that are scored again in each of up to three rounds."""
_FEWEST_TRIED, _STRONGEST = 4, 40
"""Where inputs are many, each is first tried on a few patients, and then the strongest on many."""
_INPUTS, _LABELS = 5000, 200
_PERCENTILES = np.array([2, 20, 50, 80, 98])
_ROUNDING_ERROR = 1e-4
_COLUMNS = {
    "rank": pl.Int64,
    **dict.fromkeys(["level", "system", "code", "name", "unit"], pl.String),
    "importance": pl.Float64,
    **dict.fromkeys(["direction", "label"], pl.String),
    **dict.fromkeys(["points", "share", "auroc_alone"], pl.Float64),
    "leak": pl.Boolean,
    "patients_tried": pl.Int64,
    **{f"{name}_{i + 1}": pl.Float64 for i in range(len(_PERCENTILES)) for name in ("value", "points")},
}


@dataclass(frozen=True)
class Effect:
    """An input's points are the probability with it minus that without it, times 100."""

    node: str
    level: str
    """test, code, group or patient."""
    system: str
    code: str
    name: str
    unit: str | None
    importance: float
    """The mean size of its points over all patients, summed over the labels."""
    direction: str
    label: str | None
    """Where labels are many: the one that it moves most, which `direction`, `points` and `shape` are for."""
    points: float
    """The mean, among those who have it."""
    share: float
    auroc_alone: float | None
    leak: bool
    patients_tried: int
    shape: dict[float, float]
    """For a test or the age: the points if it had each of some values."""


@dataclass(frozen=True)
class Overall:
    run: TrainedModel
    effects: list[Effect]
    """The most important first."""
    patients: int
    """How many it rests on."""
    notes: list[str]
    """What was sampled, and what could not be checked."""

    @property
    def leak_warning(self) -> str:
        """A group is named only if no single input explains it."""
        leaks = [effect for effect in self.effects if effect.leak]
        leaks = [effect for effect in leaks if effect.level != "group"] or leaks
        names = [f"{each.name} (for {each.label})" if each.label else each.name for each in leaks[:5]]
        if not names:
            return ""
        return (
            f"An input alone nearly gives the answer, which is usually a leak: {'; '.join(names)}. "
            "Check that it is known before the outcome, and is not recorded because of it."
        )

    def to_frame(self) -> pl.DataFrame:
        rows = []
        for rank, effect in enumerate(self.effects, 1):
            rows.append(vars(effect) | {"rank": rank})
            for number, (value, points) in enumerate(effect.shape.items(), 1):
                rows[-1] |= {f"value_{number}": value, f"points_{number}": points}
        return pl.DataFrame([[row.get(name) for name in _COLUMNS] for row in rows], _COLUMNS, orient="row")

    def to_dict(self) -> dict[str, Any]:
        about = {"model": self.run.name, "task": self.run.task.target, "patients": self.patients}
        return about | {"notes": self.notes, "inputs": self.to_frame().to_dicts()}


def overall_in(
    run: TrainedModel, source: Source, reading: ReadOptions, study: QuestionOptions, codes: Sequence[str]
) -> Overall:
    """For the questions that `evaluate` asks or, where the data has no answers, for those of `predict`."""

    def explained(purpose: Purpose) -> Overall:
        data = run.shards(source, reading, study, purpose).joined()
        return explain_overall(run, data.schema, data.cohort, has_answers=purpose == "evaluate", codes=codes)

    if not (run.task.label_kind or run.task.study.outcome or study.outcome or study.labels is not None):
        lacking = f"That takes the answers: give {option('labels')}."
    else:
        try:
            return explained("evaluate")
        except MedarborError as error:  # one that is not about the answers comes again
            lacking = error.cause
    found = explained("predict")
    return replace(found, notes=[*found.notes, f"No input was checked for a leak. {lacking}"])


def explain_overall(
    run: TrainedModel,
    schema: Schema,
    cohort: Cohort,
    *,
    has_answers: bool,
    codes: Sequence[str] = (),
    fewest_patients: int = 1,
) -> Overall:
    """Over a sample of these patients, for the labels in `codes` or else the commonest."""
    asked = np.flatnonzero(cohort.questions.lengths)
    sample = one_question_each(schema.task, cohort, _PATIENTS, _ROWS, has_answers=has_answers)
    examples = schema.examples(sample, "all" if has_answers else "latest")
    if not len(examples):
        raise MedarborError(schema.task.nothing_to_ask("the patients"))
    explainer = _explainer(run, schema, sample.take(examples.patients), has_answers)
    commonest = np.sort(np.argsort(-schema.labels.counts, kind="stable")[:_LABELS])
    labels = find_labels(schema, codes) if codes else commonest
    inputs = Inputs(explainer, examples.batch.age)
    sizes = {each: len(inputs.recorded(each).patients) for each in inputs.known(run.may_show)}
    common = sorted((each for each in sizes if sizes[each] >= fewest_patients), key=lambda each: -sizes[each])

    check = _leak_check(examples, labels, schema) if has_answers else None
    alone = {each: check.alone(inputs.recorded(each)) for each in common[:_INPUTS]} if check else {}
    leaks = [
        each for each in alone if alone[each].is_leak and not _is_own_history(each, alone, labels, schema)
    ]
    trials = _Trials(inputs, examples, labels).of_all(common, leaks[:_STRONGEST])

    titles = titles_of(schema, [*(each.node for each in trials), *schema.labels.index], run.may_show)
    label_titles = [
        titles[schema.labels.nodes[label]] if schema.task.label_kind else None for label in labels
    ]
    effects = [
        trial.effect(each, titles[each.node], label_titles, alone.get(each), is_leak=each in leaks)
        for each, trial in trials.items()
    ]
    effects = [effect for effect in effects if effect.leak or effect.importance > _ROUNDING_ERROR]

    whom = "every patient" if len(sample) == len(asked) else "a sample of the patients"
    notes = [f"It rests on {whom}, with one question each."]
    if any(len(trial.points) < sizes[each] for each, trial in trials.items()):
        notes.append("A common input is taken out for a sample of those who have it.")
    if len(trials) < len(common):
        notes.append(f"Only the {len(trials):,} commonest of {len(common):,} inputs were tried.")
    if len(labels) < schema.labels.size and not codes:
        notes.append(f"It is for the {_LABELS} commonest labels.")
    if has_answers and not check:
        notes.append(f"No input was checked for a leak, which takes {MIN_PATIENTS} cases and non-cases.")
    return Overall(run, sorted(effects, key=lambda effect: -effect.importance), len(examples), notes)


def _explainer(run: TrainedModel, schema: Schema, cohort: Cohort, has_answers: bool) -> Explainer:
    if schema.task.asks_at_visits:
        return Explainer(run.model, run.calibrator, schema, cohort, "all" if has_answers else "latest")
    whole = Explainer(run.model, run.calibrator, schema, cohort)
    return replace(whole, cohort=replace(cohort, record=cohort.record.where(whole.seen)))


def _leak_check(examples: Examples, labels: Ints, schema: Schema) -> LeakCheck | None:
    answers = examples.answers
    followed = np.ones(len(answers), bool)
    if isinstance(answers, Outcomes):
        followed = ~answers.follow_up.censored(answers.follow_up.horizon)
    cases = [answers.take(some).dense(schema.labels.size)[:, labels] for some in _slices(len(answers))]
    check = LeakCheck(np.concatenate(cases), followed)
    return check if check.is_possible else None


def _slices(size: int) -> list[Ints]:
    return np.array_split(np.arange(size), size // 1000 + 1)


def _is_own_history(each: Input, alone: dict[Input, Alone], labels: Ints, schema: Schema) -> bool:
    """A chronic code honestly tells that it will be recorded again."""
    lineage = {schema.labels.nodes[node] for node in schema.labels.lineages[labels[alone[each].label]]}
    return schema.task.label(each.node) in lineage


@dataclass(frozen=True)
class _Trial:
    """What changing one input did."""

    is_measured: bool
    share: float
    points: Floats
    """The patients tried, by labels."""
    shape: dict[float, Floats] = field(default_factory=dict)
    """For each of some values, the mean points by label."""

    @property
    def importance(self) -> float:
        return self.share * float(np.abs(self.points).sum(1).mean())

    def effect(
        self, each: Input, name: str, labels: Sequence[str | None], alone: Alone | None, *, is_leak: bool
    ) -> Effect:
        label = alone.label if alone and is_leak else int(np.abs(self.points).sum(0).argmax())
        points, (code, unit) = self.points[:, label], split_unit(each.node)
        shape = {value: float(by_label[label]) for value, by_label in self.shape.items()}
        system, _, code = code.partition(":")
        level = "test" if self.is_measured or system == "TEST" else "code"
        return Effect(
            node=each.node,
            level="group" if each.is_group else "patient" if system == "PATIENT" else level,
            system=system,
            code=code,
            name=name,
            unit="years" if each.node == AGE else show_unit(unit or "") or None,
            importance=self.importance,
            direction=_direction(points, np.array(list(shape.values()))),
            label=labels[label],
            points=float(points.mean()),
            share=self.share,
            auroc_alone=alone.auroc if alone else None,
            leak=is_leak,
            patients_tried=len(points),
            shape=shape,
        )


class _Trials:
    def __init__(self, inputs: Inputs, examples: Examples, labels: Ints) -> None:
        self.inputs, self.labels, explainer = inputs, labels, inputs.explainer
        schema, cohort = explainer.schema, explainer.cohort
        self.longest = (
            slice(len(schema.spans) - 1, None, len(schema.spans)) if schema.names_spans else slice(None)
        )
        whole = []
        for chunk, scores in explainer.model.score_chunks(examples):
            is_offered = schema.task.target_type.offered(chunk, scores)[:, labels] > -np.inf
            probabilities = explainer.probabilities(chunk.batch, scores, labels)[:, self.longest]
            whole.append(np.where(is_offered, probabilities, np.nan))
        self.whole = np.concatenate(whole)
        rows_each = (cohort.record.lengths + 20 * cohort.lengths).mean() + 1
        self.copies = int(np.clip(_COPIED_ROWS / rows_each, _FEWEST_TRIED * 100, _COPIES))

    def of_all(self, commonest_first: list[Input], leaks: list[Input]) -> dict[Input, _Trial]:
        def strongest(among: Iterable[Input]) -> list[Input]:
            return sorted(among, key=lambda each: (each not in leaks, -trials[each].importance))[:_STRONGEST]

        tried = list(dict.fromkeys(leaks + commonest_first[: self.copies // _FEWEST_TRIED]))
        trials = self._removed(tried)
        if len(tried) > 2 * _STRONGEST:
            trials |= self._removed(strongest(tried))
        measured = strongest(each for each in tried if trials[each].is_measured and trials[each].importance)
        for each in measured:
            patients = int(
                np.clip(self.copies // (len(measured) * (len(_PERCENTILES) + 1)), _FEWEST_TRIED, 100)
            )
            trials[each] = replace(trials[each], shape=self._shape(each, patients))
        return trials

    def _removed(self, inputs: list[Input]) -> dict[Input, _Trial]:
        recorded = {each: self.inputs.recorded(each) for each in inputs}
        tried = {each: _spread(recorded[each], max(self.copies // len(inputs), 1)) for each in inputs}
        changes = [
            Change(recorded[each].patients[i], recorded[each].rows[i]) for each in inputs for i in tried[each]
        ]
        ends = np.cumsum([len(some) for some in tried.values()], dtype=int)
        return {
            each: _Trial(own.is_measured, len(own.patients) / len(self.whole), -moved)
            for (each, own), moved in zip(
                recorded.items(), np.split(self._moves(changes), ends), strict=False
            )
        }

    def _shape(self, each: Input, most: int) -> dict[float, Floats]:
        """The same patients are given each value, so that nothing else about them differs."""
        recorded = self.inputs.recorded(each)
        known = np.sort(recorded.latest[np.isfinite(recorded.latest)])
        if len(known) < MIN_PATIENTS:
            return {}
        places = (_PERCENTILES * len(known) // 100).clip(
            MIN_PATIENTS // 2, len(known) - MIN_PATIENTS // 2 - 1
        )
        values = sorted({float(f"{value:.3g}") for value in known[places]})
        own = [
            (recorded.patients[i], recorded.rows[i])
            for i in _spread(recorded, most)
            if np.isfinite(recorded.latest[i])
        ]
        if len(values) < 2 or not own:
            return {}
        changes = [Change(*one) for one in own]
        changes += [self.inputs.set_to(each, *one, value) for value in values for one in own]
        without, *at_values = self._moves(changes).reshape(1 + len(values), len(own), -1).mean(1)
        return {value: moved - without for value, moved in zip(values, at_values, strict=True)}

    def _moves(self, changes: list[Change]) -> Floats:
        """By how many points each change moves each label that its patient can get."""
        if not changes:
            return np.zeros((0, len(self.labels)))
        after = self.inputs.explainer.after(changes, self.labels)[:, self.longest]
        moves: Floats = 100 * np.nan_to_num(after - self.whole[[change.patient for change in changes]])
        return moves


def _spread(recorded: Recorded, most: int) -> Ints:
    """Some of those who have an input, evenly from its lowest values to its highest."""
    order = np.lexsort((recorded.rows.lengths, recorded.latest))
    count = min(len(order), most)
    return order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]


def _direction(points: Floats, shape: Floats) -> str:
    """By the shape, unless the effect is much the same at every value."""
    size, mean = np.abs(points).mean(), points.mean()
    if not len(shape) or np.ptp(shape) <= size / 2:
        verb = "raises" if mean > size / 2 else "lowers" if mean < -size / 2 else "either way"
        return f"{verb} if measured" if len(shape) else verb
    ends, quarter = shape[[0, -1]], np.ptp(shape) / 4
    if ends.min() - shape.min() > quarter:
        return "both ends raise"
    if shape.max() - ends.max() > quarter:
        return "both ends lower"
    return "higher raises" if ends[1] > ends[0] else "higher lowers"
