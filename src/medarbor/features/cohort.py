"""Some patients, with their rows, their visits and the questions that are asked about them."""

import hashlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from medarbor.events.frames import distinct, places_in, without
from medarbor.events.schema import ICU, KINDS, SPLITS, Kind
from medarbor.features.hashing import Hashes, hash_texts, mix, sums
from medarbor.features.ragged import Codes, Flags, Ints, PatientRows, offsets_of, spans
from medarbor.features.record import DAY, Record

_NEVER = np.iinfo(np.int64).max


class Identities(NamedTuple):
    signatures: Hashes
    first_times: Ints


@dataclass(frozen=True)
class Cohort:
    patient_ids: NDArray[np.object_]
    splits: Ints
    """Each patient's index in `SPLITS` as the data marks it, or -1."""
    offsets: Ints
    """Patient `i` has the visits `offsets[i]:offsets[i + 1]`, which may be none."""
    visit_ids: NDArray[np.object_]
    times: Ints
    """Each visit's start, in microseconds since 1970."""
    record: Record
    questions: PatientRows
    """Each has its index `time`, and whatever its task needs to answer it. A question about a visit has that
    visit's number among the patient's, as `visit`."""
    as_read: Identities | None = None
    """Set by `pinned`."""

    @staticmethod
    def join(cohorts: Iterable["Cohort"]) -> "Cohort":
        """All their patients, in order. Their rows go to a store as they come, unless there is only one."""
        first_two = list(islice(cohorts := iter(cohorts), 2))
        if len(first_two) == 1:
            return first_two[0]
        parts: list[Cohort] = []

        def records() -> Iterator[Record]:
            for cohort in chain(first_two, cohorts):
                parts.append(replace(cohort, record=Record.empty()))
                yield cohort.record

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([getattr(part, name) for part in parts])

        record = Record.join(records())
        pinned = [part.as_read for part in parts if part.as_read]
        return Cohort(
            joined("patient_ids"),
            joined("splits"),
            offsets_of(joined("lengths")),
            joined("visit_ids"),
            joined("times"),
            record,
            PatientRows.stack([part.questions for part in parts]),
            Identities(*map(np.concatenate, zip(*pinned, strict=True)))
            if len(pinned) == len(parts)
            else None,
        )

    @staticmethod
    def from_events(events: pl.DataFrame) -> "Cohort":
        """The patients of one shard, in whatever order its rows are, with no questions yet."""
        firsts, patients = distinct(events[["patient_id"]])
        people = events[["patient_id", "split"]][firsts]
        patient_ids = people["patient_id"].to_numpy()
        in_order = np.argsort(patient_ids)
        owners = np.argsort(in_order)[patients.to_numpy()]
        splits = people["split"].to_numpy()[in_order]

        keys = events[["visit_id"]].hstack([pl.Series("owner", owners)])
        is_visit = (events["kind"] == "visit") & events["code"].ne_missing(ICU)
        visits = keys.hstack([events["time"]]).filter(is_visit).sort("owner", "time", "visit_id")
        offsets = offsets_of(np.bincount(visits["owner"].to_numpy(), minlength=len(firsts)))
        starts = visits["time"].to_numpy().view(np.int64)
        places = np.nan_to_num(places_in(visits, keys).to_numpy(), nan=-1).astype(np.int64)

        # The table says it of codes. Any other row has a time of its own if that is not its visit's start.
        times, said = events["time"].to_numpy().view(np.int64), events["own_time"]
        differs = (places >= 0) & (times != np.append(starts, 0)[places])
        own_time = said.zip_with(said.is_not_null(), pl.Series(differs) | (events["kind"] == "observation"))
        numbers = np.where(places < 0, -1, places - offsets[owners])
        return Cohort(
            patient_ids=patient_ids[in_order],
            splits=np.array([-1 if split is None else SPLITS.index(split) for split in splits], np.int64),
            offsets=offsets,
            visit_ids=visits["visit_id"].to_numpy(),
            times=starts,
            record=Record.from_events(events, owners, numbers, own_time.to_numpy()),
            questions=_no_questions(len(firsts)),
        )

    def with_questions(self, table: pl.DataFrame) -> "Cohort":
        """With a study's table of questions. Its columns of times become microseconds."""
        ids = pl.DataFrame({"patient_id": self.patient_ids.tolist()}, {"patient_id": pl.String})
        owners = places_in(ids, table[["patient_id"]]).to_numpy()
        own = np.flatnonzero(~np.isnan(owners))
        order = own[np.lexsort((table["time"].to_numpy()[own], owners[own]))]
        offsets = offsets_of(np.bincount(owners[own].astype(np.int64), minlength=len(self)))
        columns = {c.name: c.to_physical().to_numpy() for c in without(table, "patient_id")[order]}
        return replace(self, questions=PatientRows(offsets, columns))

    def pinned(self) -> "Cohort":
        """The same, with `signatures` and `first_times` worked out once. They then outlast its rows."""
        return replace(self, as_read=Identities(self.signatures, self.first_times))

    def pieces(self) -> Iterator["Cohort"]:
        """All patients in order, as many at a time as have their rows in memory."""
        if self.record.stored is None:
            yield self
            return
        for patients in self.record.patients_by_piece():
            piece = self.take(patients)
            yield replace(piece, record=piece.record.in_memory())

    def __len__(self) -> int:
        return len(self.patient_ids)

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.record.nodes

    @cached_property
    def lengths(self) -> Ints:
        """Each patient's number of visits."""
        return np.diff(self.offsets)

    @cached_property
    def owners(self) -> Ints:
        """The patient of each visit."""
        return np.arange(len(self)).repeat(self.lengths)

    def visits_of(self, rows: PatientRows) -> Ints:
        """The `visit` of each of the record's rows or of the questions, among all patients'; or -1."""
        return np.where(rows["visit"] < 0, -1, self.offsets[:-1].repeat(rows.lengths) + rows["visit"])

    @cached_property
    def codes(self) -> dict[Kind, Codes]:
        """The record as the papers see it: for each kind, every visit's set of codes."""
        if self.record.stored is not None:
            pieces = [piece.codes for piece in self.pieces()]
            return {kind: Codes.stack([piece.pop(kind) for piece in pieces]) for kind in KINDS}
        record, visits, codes = self.record, self.visits_of(self.record), {}
        for place, kind in enumerate(KINDS):
            rows = np.flatnonzero((record["kind"] == place) & (visits >= 0))
            codes[kind] = Codes.collect(
                visits[rows], record["node"][rows], record["position"][rows], len(self.times)
            )
        return codes

    @cached_property
    def first_times(self) -> Ints:
        """When each patient was first seen: at a visit or, with none, by a first row after the birth."""
        if self.as_read:
            return self.as_read.first_times
        if self.record.stored is not None:
            return np.concatenate([piece.first_times for piece in self.pieces()])
        times: Ints = np.append(self.times, _NEVER)[np.where(self.lengths > 0, self.offsets[:-1], -1)]
        if not self.lengths.all():
            is_fact = np.array([node.startswith("PATIENT:") for node in self.nodes], bool)
            care = self.record.where(~is_fact[self.record["node"]])
            patients = np.flatnonzero((self.lengths == 0) & (care.lengths > 0))
            times[patients] = care["known"][care.offsets[patients]]
        return times

    def take(self, patients: Ints) -> "Cohort":
        """The given patients, in the given order."""
        lengths = self.lengths[patients]
        visits = spans(self.offsets[patients], lengths)
        return Cohort(
            self.patient_ids[patients],
            self.splits[patients],
            offsets_of(lengths),
            self.visit_ids[visits],
            self.times[visits],
            self.record.take(patients),
            self.questions.take(patients),
            self.as_read and Identities(self.signatures[patients], self.first_times[patients]),
        )

    def among(self, patient_ids: Container[str]) -> Flags:
        """For each patient, whether they have one of some ids."""
        return np.array([patient in patient_ids for patient in self.patient_ids], bool)

    def where(self, keep: Flags) -> "Cohort":
        """Only some of the patients."""
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def without_empty_visits(self) -> "Cohort":
        """The same patients, less the visits that have no row, and the questions about those."""
        keep = np.bincount(self.visits_of(self.record) + 1, minlength=len(self.times) + 1)[1:] > 0
        if keep.all():
            return self
        kept_before = offsets_of(keep.astype(np.int64))
        offsets = kept_before[self.offsets]
        numbers = np.append(kept_before[:-1] - offsets[self.owners], -1)

        def renumbered(rows: Any) -> Any:
            if "visit" not in rows.columns:
                return rows
            visits = self.visits_of(rows)
            columns = rows.columns | {"visit": numbers[visits].astype(np.int32)}
            return replace(rows, columns=columns).where(np.append(keep, True)[visits])

        return replace(
            self,
            offsets=offsets,
            visit_ids=self.visit_ids[keep],
            times=self.times[keep],
            record=renumbered(self.record),
            questions=renumbered(self.questions),
        )

    def has_visits(self, least: int) -> Flags:
        """Who has at least so many visits. With the default of one, a patient who has none counts too."""
        return (self.lengths >= least) | (least == 1)

    def before(self, time: int) -> "Cohort":
        """The visits, rows and questions before a time, and the patients who were first seen before it."""
        if self.record.stored is not None:
            return Cohort.join(piece.before(time) for piece in self.pieces())
        earlier = replace(
            self,
            as_read=None,
            record=self.record.where(self.record["known"] < time),
            questions=_answered_before(self.questions, time),
        )
        return earlier.without_empty_visits().where(self.first_times < time)

    def recode(self, change: Callable[[str], Sequence[str]]) -> "Cohort":
        """As models read it. See `Record.recode`."""
        record = self.record.recode(change)
        return self if record is self.record else replace(self, record=record, as_read=None)

    def counts(self, kind: Kind) -> dict[str, int]:
        """In how many visits each code of a kind is recorded."""
        counts = np.bincount(self.codes[kind].values, minlength=len(self.nodes))
        return {self.nodes[i]: int(counts[i]) for i in np.flatnonzero(counts)}

    @cached_property
    def signatures(self) -> Hashes:
        """A hash of each patient's record, without their id. Stored runs find their data by it."""
        record = self.record
        if self.as_read:
            return self.as_read.signatures
        if record.stored is not None:
            return np.concatenate([piece.signatures for piece in self.pieces()])
        signatures = sums(self.visit_hashes(positions=True), self.offsets)
        if not record.is_code.all():
            rows = hash_texts(self.nodes)[record["node"]] << np.uint64(32)
            rows += np.nan_to_num(record["value"]).view(np.uint32)
            signatures += sums(mix(mix(rows) + record["known"].astype(np.uint64)), record.offsets)
        return signatures

    def visit_hashes(self, *, positions: bool) -> Hashes:
        """A hash of each visit's start and codes."""
        nodes, visits = hash_texts(self.nodes), mix(self.times.astype(np.uint64))
        for codes in self.codes.values():
            items = mix(nodes[codes.values] << np.uint64(8) | codes.positions * positions)
            visits = mix(visits + sums(items, codes.offsets))
        return visits

    def fingerprint(self, *, with_split: bool = True) -> str:
        """A digest of the whole cohort, from which no patient can be read back."""
        marked = self.signatures + self.splits.astype(np.uint64) * with_split
        return hashlib.sha256(np.sort(marked).astype("<u8").tobytes()).hexdigest()[:32]


def _no_questions(patients: int) -> PatientRows:
    return PatientRows(np.zeros(patients + 1, np.int64), {"time": np.zeros(0, np.int64)})


def _answered_before(questions: PatientRows, time: int) -> PatientRows:
    """A question goes if not even its shortest span is `settled` by then. The others are censored then."""
    columns = questions.columns
    if "duration" in columns:
        days = (time - 1 - columns["time"]) / DAY
        is_cut = columns["duration"] > days
        censored = {"duration": days, "event": 0, "label": np.nan}
        columns = columns | {
            name: np.where(is_cut, value, columns[name])
            for name, value in censored.items()
            if name in columns
        }
    if "followed_until" in columns:
        columns = columns | {"followed_until": np.minimum(columns["followed_until"], time - 1)}
    return replace(questions, columns=columns).where(columns.get("settled", columns["time"]) < time)
