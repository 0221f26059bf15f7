"""One patient's predictions with their reasons, by name, as plain dictionaries."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from medarbor.errors import MedarborError, option
from medarbor.events.schema import KINDS
from medarbor.features.batch import AGE, Batch
from medarbor.features.cohort import Cohort
from medarbor.features.ragged import Floats, Ints
from medarbor.features.record import ROW_KINDS, Record, split_unit, time_text
from medarbor.models.base import Model
from medarbor.models.papers.retain import Retain
from medarbor.options import ExplainOptions, PredictOptions
from medarbor.runs.explain.naming import label_name, names_of
from medarbor.runs.explain.removal import Explainer, grouped
from medarbor.targets.base import ModelOutput
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.tasks.encoding import place
from medarbor.tasks.schema import Schema
from medarbor.terminology import normalise_code

log = logging.getLogger("medarbor")

Json = dict[str, Any]
RECENT_QUESTIONS = RECENT_MENTIONS = 10
"""Each removal scores the record again, so that all of a variable's would cost the square of its length."""
MANY_VARIABLES, MOST_ROWS_COPIED = 500, 20_000_000
"""Beyond both, taking out each variable in turn would take too long."""
NEGLIGIBLE = 0.005
"""A code that moves a probability by fewer points than this is no reason."""


def explain_patient(
    model: Model,
    calibrator: Calibrator,
    schema: Schema,
    cohort: Cohort,
    wanted: ExplainOptions,
    *,
    paths: bool = True,
) -> list[Json]:
    """Explain the labels in `codes`, or else the `top` best, or else the recommended set, for a cohort of one
    patient in canonical codes. The result is ready for JSON; docs/explaining.md lists its fields.

    `paths=False` leaves out the attention on ancestors, which for `hap` costs more than all the rest.
    """
    explained, times = [], schema.examples(cohort, "latest").batch.times
    if not len(times):
        raise MedarborError(
            "No question is asked of this patient: they had died, had no record yet, or are left out "
            f"by {option('labels')} or a condition. Choose another moment with {option('at')}."
        )
    variables, rows = len(cohort.record.used()), int(cohort.record.lengths.sum())
    if is_long := variables > MANY_VARIABLES and variables * rows > MOST_ROWS_COPIED:
        log.warning(
            f"This record has {variables:,} distinct codes in {rows:,} rows, too many to take out one by "
            "one. They are searched in groups, so a reason may be missed. The points shown are exact."
        )
    for time in times[-RECENT_QUESTIONS:].tolist():
        last = np.flatnonzero(cohort.questions["time"] == time)[-1:]
        asked = replace(cohort, questions=cohort.questions.at(np.arange(2), last))
        question = Explainer(model, calibrator, schema, asked)
        batch, labels, predictions = _predictions(question, wanted)
        tried = question.variables()
        if is_long and len(tried) > MANY_VARIABLES and len(labels):
            tried = question.likely_strongest(tried, labels, wanted.reasons)
        reasons = _Reasons(question, batch, labels, paths).strongest(tried, wanted.reasons)
        when = {} if schema.task.asks_at_visits else {"time": time_text(time)}
        explained += [one | when | {"reasons": own} for one, own in zip(predictions, reasons, strict=True)]
    return explained


@dataclass(frozen=True)
class _Reasons:
    """A chronic code hides from removal in one place, since its other mentions stand in for it. So each
    variable is removed from the whole record, and then each recent mention of the strongest on its own."""

    question: Explainer
    batch: Batch
    labels: Ints
    paths: bool

    def strongest(self, variables: list[Ints], most: int) -> list[list[Json]]:
        """For each label, its reasons among these variables."""
        overall = self.question.effects(variables, self.labels)
        strongest = [_strongest(column, most) for column in overall.T]
        mentions = {i: self._mentions(variables[i]) for some in strongest for i in some}
        recent = [rows for own in mentions.values() if len(own) > 1 for rows in own[-RECENT_MENTIONS:]]
        effects = self.question.effects(recent, self.labels)
        alone = {int(rows[0]): effect for rows, effect in zip(recent, effects, strict=True)}
        alone |= {int(own[0][0]): overall[i] for i, own in mentions.items() if len(own) == 1}
        described = {i: self._describe(variables[i]) for i in mentions}

        def reason(i: int, column: int) -> Json:
            listed = mentions[i] if self._is_by_visit(variables[i][0]) else mentions[i][-RECENT_MENTIONS:]
            visits = [self._mention(int(rows[0]), alone, column) for rows in listed]
            return described[i] | {"points": _points(overall[i, column]), "visits": visits}

        return [[reason(i, column) for i in some] for column, some in enumerate(strongest)]

    @property
    def _record(self) -> Record:
        return self.question.cohort.record

    def _is_by_visit(self, row: int) -> bool:
        """Whether the model knows only that a visit has this code, and not when or how often."""
        return self.question.schema.task.asks_at_visits and bool(self._record.is_code[row])

    def _mentions(self, rows: Ints) -> list[Ints]:
        return grouped(rows, self._record["visit"][rows]) if self._is_by_visit(rows[0]) else [*rows[:, None]]

    def _kind_and_number(self, row: int) -> tuple[str, int | None]:
        """A code's number is its own or its stand-in's among the model's inputs of that kind."""
        kind = ROW_KINDS[self._record["kind"][row]]
        return kind, self._numbers.get(kind, {}).get(int(self._record["node"][row]))

    @cached_property
    def _numbers(self) -> dict[str, dict[int, int | None]]:
        schema = self.question.schema
        return {kind: place(schema, self.question.cohort, kind) for kind in schema.inputs}

    @cached_property
    def _contributions(self) -> dict[tuple[str, int | None, int], Floats]:
        """RETAIN's own account, by kind, input code and visit: what each adds to the labels' log-odds."""
        model, task = self.question.model, self.question.schema.task
        if not (isinstance(model, Retain) and task.asks_at_visits):
            return {}
        own = model.contributions(self.batch)
        entries = zip(own.kinds.tolist(), own.codes.tolist(), own.steps.tolist(), strict=True)
        keys = ((KINDS[kind], code, step - task.lags(KINDS[kind])) for kind, code, step in entries)
        return dict(zip(keys, own.values.float().cpu().numpy()[:, self.labels], strict=True))

    def _describe(self, rows: Ints) -> Json:
        """A variable by name and, unless it is by visit, its latest row's `value`, `unit` and `time`."""
        row = int(rows[-1])
        kind, number = self._kind_and_number(row)
        code, unit = split_unit(self._record.nodes[self._record["node"][row]])
        latest: Json = {} if self._is_by_visit(row) else self._measured(row) | {"unit": unit}
        if kind == "discharge":
            latest["value"] = round(latest["value"], 1)
        if kind == "birth" or code == AGE:
            kind, code, age = "observation", AGE, round(float(self.batch.age[0]), 1)
            latest = {"value": None if np.isnan(age) else age, "unit": "years"}
            latest["time"] = time_text(self.batch.times[0])
        named = _named(code, names_of(self.question.schema, {code})[code])
        path = _path(self.question.model, kind, number) if self.paths else []
        return {"kind": kind, **named, **latest, "path": path} | ({"records": len(rows)} if latest else {})

    def _measured(self, row: int) -> Json:
        record = self._record
        value, time = record["value"][row], record["time" if record["own_time"][row] else "known"][row]
        return {"value": None if np.isnan(value) else float(str(value)), "time": time_text(time)}

    def _mention(self, row: int, alone: dict[int, Floats], column: int) -> Json:
        cohort, visit = self.question.cohort, int(self._record["visit"][row])
        where = _visit(cohort, visit) if visit >= 0 else {"visit": None, "visit_id": None}
        own = self._contributions.get((*self._kind_and_number(row), visit))
        return {
            **where,
            **({} if self._is_by_visit(row) else self._measured(row)),
            "points": _points(alone[row][column]) if row in alone else None,
            "contribution": None if own is None else float(own[column]),
        }


def _predictions(question: Explainer, wanted: ExplainOptions) -> tuple[Batch, Ints, list[Json]]:
    """The question's batch, the labels to explain, and their scores and ranks, for each span."""
    schema, calibrator = question.schema, question.calibrator
    examples, target_type = schema.examples(question.cohort, "latest"), schema.task.target_type
    by_period = target_type.offered(examples, question.model.score(examples.batch))
    scores = by_period[:, : schema.labels.size]
    order = np.argsort(-scores[0], kind="stable")
    selected = target_type.select(ModelOutput(schema, calibrator, examples, scores), PredictOptions())[0]
    labels = order[: wanted.top] if wanted.top else order[selected[order]]
    labels = find_labels(schema, wanted.codes) if wanted.codes else labels[scores[0, labels] > -np.inf]
    for label in labels[scores[0, labels] == -np.inf]:
        raise MedarborError(f"The patient has already had {schema.labels.nodes[label]}, so it has no onset.")
    ranks, probabilities = np.argsort(order) + 1, question.probabilities(examples.batch, by_period, labels)[0]
    spans = schema.spans if schema.names_spans else (None,)
    predictions = [
        {
            "rank": int(ranks[label]),
            **_named(schema.labels.nodes[label], label_name(schema, label, span)),
            **({"within": str(span)} if span else {}),
            "score": float(probability),
            "selected": bool(selected[label]),
        }
        for (label, span), probability in zip(product(labels.tolist(), spans), probabilities, strict=True)
    ]
    return examples.batch, labels, predictions


def _strongest(effects: Floats, most: int) -> list[int]:
    sizes = np.abs(effects)
    return [i for i in np.argsort(-sizes, kind="stable")[:most].tolist() if 100 * sizes[i] >= NEGLIGIBLE]


def find_labels(schema: Schema, codes: Sequence[str]) -> Ints:
    """The labels that a user means, each written with or without its system and its dot."""
    labels, found = schema.labels, []
    systems = sorted({node.partition(":")[0] for node in labels.index})
    for text in codes:
        nodes: list[str] = []
        for system in systems:
            code = text.strip()
            code = code[len(system) + 1 :] if code.upper().startswith(f"{system.upper()}:") else code
            nodes += schema.task.canonical(f"{system}:{normalise_code(system, code)}")
        known = [labels.index[label] for node in nodes if (label := schema.task.label(node)) in labels.index]
        if not known:
            raise MedarborError(
                f"This run does not predict the code {text!r}: it is none of the {labels.size:,} "
                f"{schema.task.target} labels that it learnt. `medarbor predict --top K` lists them."
            )
        found += known
    return np.array(list(dict.fromkeys(found)), np.int64)


def _named(node: str, name: str) -> Json:
    system, _, code = node.partition(":")
    return {"system": system or None, "code": code, "name": name or None}


def _path(model: Model, kind: str, node: int | None) -> list[Json]:
    """From the code, or the group that stands in for an unseen one, up to the top."""
    table = model.code_tables().get(kind) if kind in KINDS else None
    if table is None or node is None:
        return []
    vocabulary = table.vocabulary
    return [
        _named(vocabulary.nodes[member], vocabulary.names[member]) | {"attention": weight}
        for member, weight in sorted(table.attention(node).items())
    ]


def _visit(cohort: Cohort, visit: int) -> Json:
    return {
        "visit": visit + 1,
        "visit_id": str(cohort.visit_ids[visit]),
        "time": time_text(cohort.times[visit]),
    }


def _points(effect: float) -> float:
    return 100 * float(effect)
