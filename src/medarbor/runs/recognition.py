"""Recognise the patients whom a run learnt from, without holding their ids or rows.

A run keeps hashes of a few parts of each such record, so that a patient is still known after their data is
refreshed, corrected or cut to days. Strangers often share a small part, such as a visit with two common codes
on a placeholder date. So a part is hashed by itself only if it is distinctive, and then it is found under any
id. Any other part is hashed together with the patient's id. No hash is of an id alone.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from medarbor.features.cohort import Cohort
from medarbor.features.hashing import Hashes, hash_ids, hash_texts, mix, sums
from medarbor.features.ragged import Flags, Floats, Ints, offsets_of, run_starts, sorted_distinct
from medarbor.features.record import BIRTH, DAY, OBSERVATION

_PARTS_OF_A_SORT = 2
"""How many of a patient's visits are kept, and as many of their days, and so on."""
_BITS_WITH_ID = 15
"""A part that says less than this could be shared by a stranger with the same id at another site."""
_BITS_ALONE = 20
"""A distinctive part says this much more than it takes to tell the run's patients apart."""
_SHARED = 0.0002
"""Of the run's own patients, at most this share may have a distinctive part in common with another."""
_MARGIN = 1.1
_ROWS_AT_ONCE = 2_000_000
_DROPPED_BITS = np.uint64(14)


class Parts(NamedTuple):
    """Parts of one sort, such as visits, in the order of their patients."""

    patients: Ints
    hashes: Hashes
    bits: Floats
    """How much each says, if its rows were independent of each other."""

    def grouped(self, offsets: Ints, patients: Ints) -> "Parts":
        """Each run of these parts as one."""
        bits = np.diff(np.append(0, np.cumsum(self.bits))[offsets])
        return Parts(patients, mix(sums(self.hashes, offsets)), bits)

    def by_patient(self, count: int) -> "Parts":
        return self.grouped(offsets_of(np.bincount(self.patients, minlength=count)), np.arange(count))

    def joined(self, hashes: Hashes, bits: Floats) -> "Parts":
        """Each with something more, such as its day."""
        return Parts(self.patients, mix(self.hashes + mix(hashes)), self.bits + bits)

    def take(self, rows: Ints | Flags) -> "Parts":
        return Parts(*(column[rows] for column in self))  # type: ignore[arg-type]


def marks_of(cohorts: Iterable[Cohort]) -> Hashes:
    """The hashes by which to know these patients again. The cohorts are in their recorded codes."""
    marks, chosen, ids = [np.zeros(0, np.uint64)], [], []
    for cohort in (some for whole in cohorts for some in _slices(whole)):
        own_ids, (whole_record, *sorts) = hash_ids(cohort.patient_ids), _parts(cohort)
        marks.append(mix(whole_record.hashes + own_ids))
        for parts in map(_most_telling, [whole_record, *sorts]):
            chosen.append(parts)
            ids.append(own_ids[parts.patients])
    if not chosen:
        return marks[0]
    _, hashes, bits = map(np.concatenate, zip(*chosen, strict=True))
    patient_ids = np.concatenate(ids)
    is_distinctive = bits > _distinctive_from(hashes, bits, patient_ids)
    marks += [hashes[is_distinctive], mix(hashes + patient_ids)[~is_distinctive & (bits >= _BITS_WITH_ID)]]
    return sorted_distinct(np.concatenate(marks) >> _DROPPED_BITS)


def recognised(marks: Hashes, cohort: Cohort) -> Flags:
    """For each patient, whether some part of their record is among the marks."""
    ids, known = hash_ids(cohort.patient_ids), np.zeros(len(cohort), bool)
    for parts in _parts(cohort) if len(marks) and len(cohort) else ():
        for hashes in (parts.hashes, mix(parts.hashes + ids[parts.patients])):
            wanted = hashes >> _DROPPED_BITS
            is_marked = marks.take(np.searchsorted(marks, wanted), mode="clip") == wanted
            known[parts.patients[is_marked]] = True
    return known


def _slices(cohort: Cohort) -> Iterator[Cohort]:
    count = min(len(cohort), 1 + int(cohort.record.offsets[-1]) // _ROWS_AT_ONCE)
    return map(cohort.take, np.array_split(np.arange(len(cohort)), count) if count else [])


def _parts(cohort: Cohort) -> list[Parts]:
    """The whole record, and then its parts. Times count only as days, and repeats not at all."""
    nodes, days = hash_texts(cohort.nodes), cohort.times // DAY
    of_a_kind = [
        _items(cohort.owners[codes.rows], nodes[codes.values], len(days)).grouped(
            codes.offsets, cohort.owners
        )
        for codes in cohort.codes.values()
    ]
    visits = of_a_kind[0]
    for other in of_a_kind[1:]:
        visits = visits.joined(other.hashes, other.bits)
    has_codes = np.any([codes.lengths for codes in cohort.codes.values()], axis=0)
    visits, diagnoses = visits.take(has_codes), of_a_kind[0].take(has_codes)
    dated_visits = _on_days(visits, days[has_codes])
    series, series_days = _series(cohort)
    starts = np.flatnonzero(
        (np.diff(series.patients, prepend=-1) != 0) | (np.diff(series_days, prepend=0) != 0)
    )
    measured_days = series.grouped(np.append(starts, len(series_days)), series.patients[starts])
    measured_days = _on_days(measured_days, series_days[starts])
    all_codes = dated_visits.by_patient(len(cohort))
    return [
        all_codes.joined(*measured_days.by_patient(len(cohort))[1:]),
        all_codes,
        all_codes.joined(*_births(cohort)[1:]),
        visits.by_patient(len(cohort)),
        visits,
        dated_visits,
        _on_days(diagnoses, days[has_codes]),
        _on_days(series, series_days),
        measured_days,
    ]


def _series(cohort: Cohort) -> tuple[Parts, Ints]:
    """The distinct values of each variable on each day, and those days."""
    record = cohort.record.where(np.isin(cohort.record["kind"], (OBSERVATION, BIRTH)))
    patients, days = record.owners, record["time"] // DAY
    since_first = days - days.min(initial=0)
    keys = (patients * (since_first.max(initial=0) + 1) + since_first) * len(cohort.nodes) + record["node"]
    _, firsts, series = np.unique(keys, return_index=True, return_inverse=True)
    pairs = sorted_distinct(series << 32 | np.nan_to_num(record["value"]).view(np.uint32))
    rows, values = firsts[pairs >> 32], pairs.astype(np.uint32)
    variables = hash_texts(cohort.nodes)[record["node"][rows]]
    results = _items(patients[rows], variables << np.uint64(32) | values, len(cohort))
    return results.grouped(np.append(run_starts(rows), len(rows)), patients[firsts]), days[firsts]


def _births(cohort: Cohort) -> Parts:
    births = cohort.record.of_kinds(["birth"])
    days = (births["time"] // DAY).astype(np.uint64)
    return _items(births.owners, days, len(days)).by_patient(len(cohort))


def _items(patients: Ints, values: Hashes, chances: int) -> Parts:
    """Single codes or results. One says the more, the fewer of its `chances` to be recorded it took."""
    hashes = mix(values)
    cells = (hashes >> np.uint64(42)).astype(np.int64)
    return Parts(patients, hashes, np.log2(np.maximum(chances / np.bincount(cells)[cells], 1)))


def _on_days(parts: Parts, days: Ints) -> Parts:
    return parts.joined(*_items(parts.patients, days.astype(np.uint64), len(days))[1:])


def _most_telling(parts: Parts) -> Parts:
    """Each patient's few parts with the most bits. Of equal ones, the first."""
    bits, starts = parts.bits.copy(), run_starts(parts.patients)
    is_chosen = np.zeros(len(bits), bool)
    for _ in range(_PARTS_OF_A_SORT if len(bits) else 0):
        most = np.maximum.reduceat(bits, starts).repeat(np.diff(starts, append=len(bits)))
        best = np.flatnonzero(bits == most)
        best = best[run_starts(parts.patients[best])]
        is_chosen[best], bits[best] = True, -np.inf
    return parts.take(is_chosen)


def _distinctive_from(hashes: Hashes, bits: Floats, ids: Hashes) -> float:
    """Rows go together, as a panel's results do, so a part may say less than its bits. The parts that the
    run's own patients share show by how much."""
    parts = pl.DataFrame({"hash": hashes, "bits": bits, "id": ids})
    shared = parts.filter(pl.col("id").min().over("hash") < pl.col("id").max().over("hash"))
    patients = parts["id"].n_unique()
    highest = shared.group_by("id").agg(pl.max("bits"))["bits"].sort(descending=True)
    by_evidence = _MARGIN * highest.slice(int(_SHARED * patients), 1)
    return float(max([np.log2(patients) + _BITS_ALONE, *by_evidence]))
