"""Each question's labels as rows of a table, best first."""

from typing import TYPE_CHECKING

import numpy as np

from medarbor.features.cohort import Cohort
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.targets.base import Columns, ModelOutput
from medarbor.targets.metrics.label_sets import in_order, ranked

if TYPE_CHECKING:
    from medarbor.tasks.schema import Schema


def ranked_cells(scores: Floats, shown: Flags, *, are_best: bool) -> tuple[Ints, Ints, Ints]:
    """The row, label and rank of each shown cell, best first. Unless those `are_best` in their rows, whatever
    may outrank one is sorted too."""
    row, label = np.divmod(np.flatnonzero(shown), scores.shape[1])
    if are_best:
        return in_order(scores, row, label)
    floors, values = np.full(len(scores), np.inf, scores.dtype), scores[row, label]
    np.minimum.at(floors, row, np.where(values > -np.inf, values, np.inf))
    row, label, rank = ranked(scores, floors)
    keep = shown[row, label]
    return row[keep], label[keep], rank[keep]


def label_columns(
    output: ModelOutput,
    cohort: Cohort,
    selected: Flags,
    listed: tuple[Ints, Ints, Ints],
    previous: Flags | None = None,
) -> Columns:
    """A row for each of the `ranked_cells`. With `previous`, the last visit's labels, each also says whether
    its label starts or stops."""
    schema, calibrator, examples, scores = output
    row, label, rank = listed
    systems, codes, names = schema.labels.spelt[:, label]
    columns: Columns = {
        "patient_id": cohort.patient_ids[examples.patients[examples.owners[row]]],
        "rank": rank,
        "system": systems,
        "code": codes,
        "name": names,
        "score": calibrator.probabilities(examples.batch, scores[row, label], row),
        "selected": selected[row, label],
    }
    if previous is not None:
        words = np.array([None, "stopped", "started", "continued"])
        columns["status"] = words[2 * selected[row, label] + previous[row, label]]
    if schema.interactions:
        columns["interacts_with"] = np.array(_partners(schema, selected, row, label), object)
    visit_ids = np.array([None if i < 0 else cohort.visit_ids[i] for i in examples.visits.tolist()], object)
    return columns | {"visit_id": visit_ids[row], "time": examples.times[row]}


def _partners(schema: "Schema", selected: Flags, rows: Ints, labels: Ints) -> list[str | None]:
    """For each row, the codes in the patient's recommended set that its own interacts with."""
    codes = [node.partition(":")[2] for node in schema.labels.nodes]
    found = (
        np.flatnonzero(schema.interacts[label] & selected[row])
        for row, label in zip(rows, labels, strict=True)
    )
    return [" ".join(codes[i] for i in others) or None for others in found]
