"""Groups of the scored questions, from the record or from the user's attributes, and results within them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints, patients_in
from medarbor.report.disclosure import MIN_PATIENTS, Disclosure, is_small
from medarbor.report.table import Cell, ReportTable

AGES = (18, 40, 65, 80)
NOT_GIVEN = "not given"
MAX_GROUPS = 250
MERGED = "smaller groups together"
_MOST_FACTS = 8


@dataclass(frozen=True)
class Grouping:
    title: str
    names: list[str]
    groups: Ints
    """For each patient or question, its place in `names`."""

    def members(self) -> Iterator[Flags]:
        return (self.groups == group for group in range(len(self.names)))


def band_names(edges: Sequence[float]) -> list[str]:
    """Digits are not grouped, so that a year reads as one."""
    ends = [f"{edge:.10g}" for edge in edges]
    inner = (f"{low} to under {high}" for low, high in pairwise(ends))
    return [f"under {ends[0]}", *inner, f"{ends[-1]} and over"] if ends else []


def from_record(examples: Examples) -> list[Grouping]:
    """By age, and by each fact about the person such as `sex=F` or `hospital=73`, as known when asked."""
    if not (asked := examples.batch).seen.any():
        return []
    ages: Floats = asked.age
    bands = np.where(np.isnan(ages), len(AGES) + 1, np.searchsorted(AGES, ages, side="right"))
    found = [Grouping("age", [*band_names(AGES), NOT_GIVEN], bands)]
    record, facts = asked.all_rows, dict[str, dict[int, str]]()
    for i, node in enumerate(record.nodes):
        if match := re.fullmatch("PATIENT:([^=]+)=(.+)", node):
            facts.setdefault(match[1], {})[i] = match[2]
    is_fact = np.array([node.startswith("PATIENT:") for node in record.nodes], bool)
    record = record.by_piece(lambda piece: piece.where(is_fact[piece["node"]])).in_memory()
    first, seen = record.offsets[asked.places], record.known_by(asked.places, asked.times)
    for title in sorted(facts, key=lambda title: (title not in ("sex", "hospital"), title))[:_MOST_FACTS]:
        nodes = sorted(facts[title], key=lambda i: natural(facts[title][i]))
        places = np.full(len(record.nodes), len(nodes))
        places[nodes] = np.arange(len(nodes))
        latest = latest_row(np.isin(record["node"], nodes), first, seen)
        groups = np.where(latest >= 0, places[np.append(record["node"], 0)[latest]], len(nodes))
        found.append(Grouping(title, [*(facts[title][i] for i in nodes), NOT_GIVEN], groups))
    return [each for each in found if _is_shared(each, examples.owners)]


def latest_row(flagged: Flags, first: Ints, seen: Ints) -> Ints:
    """For each question, which sees so many rows from its patient's first: the last flagged one, or -1."""
    rows = np.append(-1, np.flatnonzero(flagged))
    latest = rows[np.searchsorted(rows, first + seen) - 1]
    return np.where(latest >= first, latest, -1)


def _is_shared(grouping: Grouping, patients: Ints) -> bool:
    """Whether enough patients have the fact at all. Its name may be one patient's own words."""
    return len(np.unique(patients[grouping.groups < len(grouping.names) - 1])) >= MIN_PATIENTS


def natural(text: str) -> list[tuple[int, str]]:
    """A key that puts 2 before 10."""
    return [(len(digits), digits or rest) for digits, rest in re.findall(r"(\d+)|(\D+)", text.lower())]


def large_groups(grouping: Grouping, patients: Ints, disclosure: Disclosure) -> Grouping:
    """The groups whose sizes may be given, and the others as one. A rare name can identify, so it goes."""
    sizes = patients_in(grouping.groups, patients, len(grouping.names))
    among_largest = np.argsort(np.argsort(-sizes, kind="stable")) < MAX_GROUPS
    shown = disclosure.release_some(grouping.groups, among_largest)
    names = [grouping.names[group] for group in np.flatnonzero(shown)]
    groups = np.where(shown, shown.cumsum() - 1, len(names))[grouping.groups]
    if sizes[~shown].any():
        large = np.flatnonzero(~shown & (sizes >= 2 * MIN_PATIENTS))
        is_named = len(large) == 1 and bool(names)
        names.append(f"{grouping.names[large[0]]} and {MERGED}" if is_named else MERGED)
    return Grouping(grouping.title, names, groups)


def group_table(
    grouping: Grouping, patients: Ints, caption: str, header: Sequence[str], cells: Sequence[Sequence[Cell]]
) -> ReportTable:
    """A row for each of the `large_groups`. `header` names the count of questions, and then the `cells`."""
    if grouping.names == [MERGED]:
        return ReportTable(
            caption, [], [], f"No group can be shown without a count of under {MIN_PATIENTS} patients."
        )
    counts = {header[0]: np.bincount(grouping.groups)}
    sizes = patients_in(grouping.groups, patients, len(grouping.names))
    if sizes.sum() == len(np.unique(patients)):  # or else their sum would tell how many are in two groups
        counts = {"patients": sizes} | counts
    rows = [
        [name, *(f"{column[group]:,}" for column in counts.values()), *cells[group]]
        for group, name in enumerate(grouping.names)
    ]
    note = f"Groups of under {MIN_PATIENTS} patients are merged, with any whose size would give theirs away."
    if len(rows) > MAX_GROUPS:
        note += f" So are all after the {MAX_GROUPS} largest."
    return ReportTable(
        caption, [grouping.title, *counts, *header[1:]], rows, note * grouping.names[-1].endswith(MERGED)
    )


def listed_labels(examples: Examples, labels: int) -> Flags:
    """The labels whose counts may be given: neither those who have one nor those who lack it are few.

    Nor are those with an unlisted label, which the number of all labels would tell.
    """
    answers, owners = examples.answers, examples.owners[examples.answers.rows]
    pairs, visits = np.unique(owners.astype(np.int64) * labels + answers.values, return_counts=True)
    having = np.bincount(pairs % labels, minlength=labels)
    always = np.bincount(pairs[visits == examples.sizes[pairs // labels]] % labels, minlength=labels)
    listed: Flags = (having >= MIN_PATIENTS) & ~is_small(len(examples) - always)
    if listed.any() and is_small(len(np.unique(owners[~listed[answers.values]]))):
        listed[np.where(listed, having, np.inf).argmin()] = False
    return listed
