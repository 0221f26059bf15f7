"""The account from the rows that were read to the questions that were scored. Every table adds up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medarbor.features.ragged import Ints
from medarbor.report.disclosure import HIDDEN, MIN_PATIENTS, TOO_FEW, is_small, roughly
from medarbor.report.evidence import Evidence
from medarbor.report.table import ReportTable
from medarbor.runs.measuring import without_inputs
from medarbor.study.attrition import Step

_INDENT = "\N{EM SPACE}"


class Line(NamedTuple):
    """A total, or a step that takes its counts away from the total above it."""

    title: str
    counts: Sequence[int]
    is_total: bool = False

    @property
    def is_small(self) -> bool:
        return any(map(is_small, self.counts))


def rows(evidence: Evidence) -> ReportTable:
    ledger = evidence.data.events.ledger
    steps = {f"left out: {why}": n for why, n in ledger.to_dict()["left_out"].items()}
    steps["merged: the same as another row"] = ledger.merged
    lines = [Line("read", [ledger.read], is_total=True)]
    lines += [Line(title, [count]) for title, count in steps.items() if count]
    lines.append(Line("kept", [ledger.kept], is_total=True))
    notes = []
    if ledger.drug_coverage is not None:
        notes.append(f"{ledger.drug_coverage:.0%} of drug rows, diluents aside, got an ATC class.")
    if unread := len(ledger.files["not_read"]):
        notes.append(f"Files or tables that were not read: {unread:,}; medarbor inspect lists them.")
    return ReportTable("Rows", ["", "rows"], account(lines), " ".join(notes))


def questions(evidence: Evidence) -> ReportTable:
    """A patient is counted as left out at the step that takes their last question."""
    data, assessment, task = evidence.data, evidence.assessment, evidence.schema.task
    before = [_line("left out", step) for step in data.left_out]
    cohort = Line("in the cohort", _size(data.cohort.questions.lengths), is_total=True)
    patients, questions = np.sum([line.counts for line in (*before, cohort)], axis=0).tolist()
    everyone = data.events.patients + data.events.ledger.patients_left_out
    if (unasked := everyone - patients) > 0:
        before.insert(0, Line("left out: nothing to ask about", [unasked, 0]))
    title = "in the data or the label table" if unasked < 0 else "in the data"
    lines = [Line(title, [patients + max(unasked, 0), questions], is_total=True), *before]
    lines += [cohort] if before else []
    lines += [_line("not scored", step) for step in assessment.left_out]
    stages = {"no answer": evidence.examples}
    if task.asks_at_visits:
        lacking = f"{'no' if task.history_lag else 'no next visit with'} {task.label_kind} codes to predict"
        stages = {
            lacking: without_inputs(data.schema).examples(assessment.cohort, "all"),
            "a first visit": evidence.examples,
        }
    now = _size(assessment.cohort.questions.lengths)
    for cause, examples in stages.items():
        if (left := _size(examples.sizes)) != now:
            lines.append(Line(f"left out: {cause}", np.subtract(now, left).tolist()))
        now = left
    lines.append(Line("scored", now, is_total=True))
    unit = evidence.schema.task.target_type.unit
    note = (
        f"Someone with several {unit} counts as left out at the step that takes the last of them. A step "
        f"that takes under {MIN_PATIENTS} shares its row with the next, or else the total above it is hidden."
    )
    return ReportTable(f"Patients and {unit}", ["", "patients", unit], account(lines), note)


def development(evidence: Evidence) -> list[ReportTable]:
    """What the run remembers of its own data. Exact counts could be subtracted from the flow's."""
    origin, unit = evidence.first.manifest.provenance, evidence.schema.task.target_type.unit
    parts = [[name, roughly(part.patients), roughly(part.examples)] for name, part in origin.splits.items()]
    note = "The split is made first, so its patients include those who were then never asked about."
    note += " First visits are not counted." * evidence.schema.task.history_lag
    tables = [ReportTable("The run's split", ["", "patients", f"{unit} with an answer"], parts, note)]
    if evidence.assessment.other_data:
        steps = [[step.cause, roughly(step.patients), roughly(step.questions)] for step in origin.left_out]
        if origin.too_few_visits:
            steps.append([f"fewer than {origin.min_visits} visits", roughly(origin.too_few_visits), ""])
        counts = ", ".join(f"{roughly(n)} {key.replace('_', ' ')}" for key, n in origin.rows.items())
        caption = "Left out of the run's own data" if steps else "The run's own data"
        tables.append(ReportTable(caption, ["", "patients", unit], steps, f"Its rows: {counts}."))
    return tables


def account(lines: Sequence[Line]) -> list[list[str]]:
    """The lines as a table's rows, with no small count in them and none to be had by subtraction.

    in the data       300          in the data                        300
      aged under 18     4            aged under 18; or dead by then    34
      dead by then     30    ->    in the cohort                      266
    in the cohort     266
    """
    lines, hidden = list(lines), set[int]()
    while small := [i for i, line in enumerate(lines) if line.is_small and i not in hidden]:
        place, totals = small[0], [i for i, line in enumerate(lines) if line.is_total]
        above = max((i for i in totals if i < place), default=-1)
        below = min(i for i in totals if i >= place)
        steps = [i for i in range(above + 1, below) if any(lines[i].counts) and i != place]
        neighbours = [i for i in steps if i < place][-1:] + [i for i in steps if i > place][:1]
        if lines[below].is_small:  # any one of the steps above it would be all that is missing
            hidden |= set(range(above + 1, len(lines)))
        elif neighbours:
            first, second = sorted([place, min(neighbours, key=lambda i: lines[i].counts[-1])])
            lines[first] = _together(lines[first], lines.pop(second))
        elif above > 0:
            del lines[above]
        else:
            hidden |= {above, place}
    return [_row(line, i in hidden) for i, line in enumerate(lines)]


def _together(first: Line, second: Line) -> Line:
    verb = first.title.partition(": ")[0]
    title = f"{first.title}; or {second.title.removeprefix(f'{verb}: ')}"
    return Line(title, np.add(first.counts, second.counts).tolist())


def _row(line: Line, is_hidden: bool) -> list[str]:
    counts = [TOO_FEW if is_small(count) else HIDDEN if is_hidden else f"{count:,}" for count in line.counts]
    return [line.title if line.is_total else _INDENT + line.title, *counts]


def _line(fate: str, step: Step) -> Line:
    return Line(f"{fate}: {step.cause}", [step.patients, step.questions])


def _size(questions: Ints) -> list[int]:
    """The patients and the questions, from each patient's number of questions."""
    return [int(np.count_nonzero(questions)), int(questions.sum())]
