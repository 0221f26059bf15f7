"""The first table of a paper: who the patients are, by part of the split and by outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.features.record import DAY
from medarbor.report import groups
from medarbor.report.disclosure import HIDDEN, MIN_PATIENTS, OLDEST_SHOWN, Disclosure, roughly
from medarbor.report.evidence import Evidence
from medarbor.report.table import Cell, ReportTable, with_interval
from medarbor.report.views import View
from medarbor.runs.explain.overall import Effect, Overall
from medarbor.runs.measuring import without_inputs

_PARTS = ("training", "validation")
_FACTS = ("age", "sex")
_PREDICTORS = 8
"""The table describes the tests and codes that the model relies on most."""
_STEPS_AT_ONCE = 4096


@dataclass(frozen=True)
class Part:
    name: str
    cohort: Cohort
    examples: Examples
    outcomes: Flags | None
    groupings: list[groups.Grouping]
    disclosure: Disclosure
    is_exact: bool = True
    """False where exact sizes would tell a small step of the flow."""


def first_table(
    evidence: Evidence, view: View, scored: Part, flow: ReportTable, relied_on: Overall
) -> ReportTable:
    """Percentages and medians are of the questions, since a patient's age differs from one to the next."""
    predictors = [
        each for each in relied_on.effects if each.level in ("test", "code") and each.system != "VISIT"
    ]
    predictors = [] if evidence.schema.task.asks_at_visits else predictors[:_PREDICTORS]
    columns: dict[str, dict[str, Cell]] = {}
    for part in (*_learnt_from(evidence, view, flow), scored):
        columns |= _columns(evidence, part, predictors)
    unit = evidence.schema.task.target_type.unit
    titles = dict.fromkeys(
        title for column in sorted(columns.values(), key=len, reverse=True) for title in column
    )
    rows = [  # a patient may be both with and without the outcome, so those columns count none
        [title, *(column.get(title, "" if title == "patients" else HIDDEN) for column in columns.values())]
        for title in titles
    ]
    note = (
        f"Shares are of {unit}. Other figures are medians over {unit}, with their quartiles. A hidden "
        f"cell would tell a count of under {MIN_PATIENTS} patients."
    )
    note += " Those without the outcome include any who left follow-up." * (scored.outcomes is not None)
    return ReportTable("Who the patients are", ["", *columns], rows, note)


def _learnt_from(evidence: Evidence, view: View, flow: ReportTable) -> Iterator[Part]:
    """The training and the validation patients, if this is the run's own data."""
    data, places = evidence.data, evidence.data.overlap.parts
    if places is None or evidence.assessment.trained_on:
        return
    numbers = np.array([places.get(patient, -1) for patient in data.cohort.patient_ids])
    cohorts = [data.cohort.where(numbers == i).recode(data.schema.task.canonical) for i in range(len(_PARTS))]
    asked = [without_inputs(data.schema).examples(cohort, "all") for cohort in cohorts]
    together = [f"{sum(map(len, asked)):,}", f"{sum(len(examples.answers) for examples in asked):,}"]
    is_exact = together in [row[1:] for row in flow.rows] and min(map(len, asked)) >= MIN_PATIENTS
    for name, cohort, examples in zip(_PARTS, cohorts, asked, strict=True):
        if len(examples) >= MIN_PATIENTS:
            groupings, outcomes = groups.from_record(examples), view.outcomes(examples)
            disclosure = Disclosure(examples.owners, outcomes, [each.groups for each in groupings])
            yield Part(name, cohort, examples, outcomes, groupings, disclosure, is_exact)


def _columns(evidence: Evidence, part: Part, predictors: Sequence[Effect]) -> dict[str, dict[str, Cell]]:
    """The whole part and, if they may be counted, the questions that the outcome followed and the others."""
    everyone = np.ones(len(part.examples.answers), bool)
    results = _latest_results(part.examples, [predictor.node for predictor in predictors])
    found = list(zip(predictors, results, strict=True))
    columns = {part.name: _column(evidence, part, everyone, found, by_outcome=False)}
    if part.outcomes is not None and part.disclosure.release(np.zeros(len(everyone), int), by_outcome=True):
        halves = {"with the outcome": part.outcomes} | (
            {} if part.name in _PARTS else {"without": ~part.outcomes}
        )
        for title, inside in halves.items():
            columns[f"{part.name}, {title}"] = _column(evidence, part, inside, found, by_outcome=True)
    return columns


def _column(
    evidence: Evidence, part: Part, inside: Flags, results: list[tuple[Effect, Floats]], *, by_outcome: bool
) -> dict[str, Cell]:
    owners, total = part.examples.owners, int(inside.sum())

    def count(number: int) -> str:
        return f"{number:,}" if part.is_exact else roughly(number)

    def share(members: Flags) -> str:
        number = int((members & inside).sum())
        return f"{number:,} ({number / total:.0%})" if part.is_exact else f"{number / total:.0%}"

    def add_quartiles(title: str, values: Floats | Ints, most_digits: int = 4) -> None:
        known = inside & np.isfinite(values)
        if len(np.unique(owners[known])) >= MIN_PATIENTS and values[known].any():
            low, middle, high = np.quantile(values[known], [0.25, 0.5, 0.75])
            digits = int(np.clip(2 - np.floor(np.log10(max(abs(low), abs(high), 1e-3))), 0, most_digits))
            column[title] = with_interval(f"{{:,.{digits}f}}", middle, low, high)

    column: dict[str, Cell] = {} if by_outcome else {"patients": count(len(part.examples))}
    column[evidence.schema.task.target_type.unit] = count(total)
    if not total:
        return column
    for grouping in (each for each in part.groupings if each.title in _FACTS):
        large = groups.large_groups(grouping, owners, part.disclosure)
        wanted = np.array([name in grouping.names for name in large.names])
        shown = part.disclosure.release_some(large.groups, wanted, by_outcome=True) if by_outcome else wanted
        for name, members, is_shown in zip(large.names, large.members(), shown, strict=True):
            if is_shown:
                column[f"{grouping.title} {name}"] = share(members)
    for title, values in _quantities(evidence, part):
        add_quartiles(title, values, most_digits=0)
    for predictor, values in results:
        has = ~np.isnan(values)
        if part.disclosure.release(has.astype(int), by_outcome=by_outcome):
            column[predictor.name + ", measured" * (predictor.level == "test")] = share(has)
        add_quartiles(", ".join(filter(None, [predictor.name, "latest", predictor.unit])), values)
    return column


def _latest_results(examples: Examples, nodes: Sequence[str]) -> Floats:
    """Nodes by questions: NaN where a question sees no such row, and infinite for a row with no value."""
    parts = [np.zeros((len(nodes), 0), np.float32)]
    for batch in (chunk.batch for chunk in examples.chunks(_STEPS_AT_ONCE) if nodes):
        record, first = batch.record, batch.record.offsets[batch.patients]
        values = np.append(np.nan_to_num(record["value"], nan=np.inf), np.float32("nan"))
        is_node = (np.array([each == node for each in record.nodes], bool) for node in nodes)
        parts.append(
            values[[groups.latest_row(own[record["node"]], first, batch.seen) for own in is_node], ...]
        )
    return np.hstack(parts)


def _quantities(evidence: Evidence, part: Part) -> Iterator[tuple[str, Floats | Ints]]:
    """Each has a value for each question."""
    examples, batch, cohort = part.examples, part.examples.batch, part.cohort
    patients = examples.patients[examples.owners]
    yield "age in years", batch.age.clip(max=OLDEST_SHOWN)
    yield "days since the first record", ((batch.times - cohort.first_times[patients]) / DAY).clip(0)
    if evidence.schema.task.asks_at_visits:
        yield "the patient's visits in all", cohort.lengths[patients]
    yield "entries known when asked", batch.seen
    if evidence.schema.task.label_kind:
        yield "codes to predict", examples.answers.lengths + examples.unseen
