"""What format 2, of release 0.2.0, meant: how its runs read a record, dealt a split and knew their patients.

Format 1 read codes only, and dealt in the same way.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from medarbor.features.cohort import Cohort
from medarbor.features.hashing import Hashes, hash_texts, mix, sums
from medarbor.features.ragged import Flags, Ints, offsets_of
from medarbor.features.record import to_microseconds
from medarbor.features.vocabulary import Vocabulary
from medarbor.runs.manifest import Provenance
from medarbor.tasks.schema import Schema
from medarbor.terminology import build_ontology
from medarbor.training.splits import TEST, TRAIN, USUAL, VALIDATION, Dealer, Shares, Splits, marks_by_time

_PATTERN = np.array([TRAIN, TRAIN, TEST, VALIDATION, TRAIN, TRAIN, TRAIN, TEST, TRAIN, TRAIN])
_DROPPED_BITS = np.uint64(24)
_LEAST_CODES, _LEAST_OF_A_KIND, _FIRST_VALUES = 5, 6, 12


def as_read(cohort: Cohort) -> Cohort:
    """A code stood once in a visit, at the visit's start, as first known."""
    record = cohort.record.without_tests()
    if record.is_code.all():
        return cohort
    is_code, visits = record.is_code & (record["visit"] >= 0), cohort.visits_of(record)
    rows = pl.DataFrame(record.columns | {"owner": record.owners, "is_code": is_code}).with_columns(
        time=np.where(is_code, np.append(cohort.times, 0)[visits], record["time"]),
        own_time=record["own_time"] & ~is_code,
    )
    is_first = pl.struct("owner", "visit", "kind", "node").is_first_distinct()
    rows = rows.sort("known", "position").filter(~pl.col("is_code") | is_first)
    rows = rows.sort("owner", "known", "time", "kind", "node", "value")
    offsets = offsets_of(np.bincount(rows["owner"].to_numpy(), minlength=len(cohort)))
    columns = {name: rows[name].to_numpy() for name in record.columns}
    return replace(cohort, record=replace(record, offsets=offsets, columns=columns))


class RecordDealer(Dealer):
    """Patients were ordered by their records, shuffled and dealt in turn, those with more visits first."""

    def deal(self, cohort: Cohort, among: Flags, shares: Shares) -> tuple[Ints, int]:
        order = np.argsort(cohort.signatures[among], kind="stable")
        order = order[np.random.default_rng(self.seed).permutation(len(order))]
        order = order[np.argsort(cohort.lengths[among][order] < 2, kind="stable")]
        parts = np.empty(len(order), np.int64)
        parts[order] = np.resize(_PATTERN if shares[TEST] else _PATTERN[_PATTERN != TEST], len(order))
        return parts, 0

    def before(self, cohort: Cohort, time: int) -> Cohort:
        """A visit that had begun kept all its codes, even those that were known only later."""
        record, questions = cohort.record.in_memory(), cohort.questions
        has_begun = np.append(cohort.times < time, False)
        is_kept = (record["known"] < time) | (record.is_code & has_begun[cohort.visits_of(record)])
        earlier = replace(cohort, record=record.where(is_kept), as_read=None)
        if "visit" in questions.columns:
            earlier = replace(earlier, questions=questions.where(has_begun[cohort.visits_of(questions)]))
        earlier = earlier.without_empty_visits().where(cohort.first_times < time)
        return (
            earlier
            if "visit" in questions.columns
            else replace(earlier, questions=cohort.before(time).questions)
        )


def with_variables_as_known(schema: Schema, parts: Splits) -> Schema:
    """The codes that `RecordDealer.before` keeps from the test period were no variables of the timeline."""
    if parts.test_from is None:
        return schema
    counts = parts.train.before(to_microseconds(parts.test_from)).record.counts(schema.task.timeline_kinds)
    return replace(schema, variables=Vocabulary.build(counts, build_ontology(counts, schema.hierarchy)))


@dataclass(frozen=True)
class TrainedOn:
    """`trained-on.parquet`: 40-bit hashes of each record that was learnt from, and of some of its parts."""

    hashes: Hashes
    tested: Hashes
    """The records of the test patients, where a table and not the seed chose them."""

    def holds(self, cohort: Cohort) -> Flags:
        """For each patient of a cohort in canonical codes, whether the run learnt from them."""
        found = [np.zeros(0, bool)]
        for some in cohort.pieces():
            hashes, owners = _hashes(as_read(some))
            held = np.isin(hashes >> _DROPPED_BITS, self.hashes)
            found.append(np.bincount(owners[held], minlength=len(some)) > 0)
        return np.concatenate(found)

    def were_tested(self, cohort: Cohort) -> Flags:
        return np.isin(cohort.signatures >> _DROPPED_BITS, self.tested)

    def to_frame(self) -> pl.DataFrame:
        tested = np.repeat([False, True], [len(self.hashes), len(self.tested)])
        return pl.DataFrame({"hash": np.append(self.hashes, self.tested), "tested": tested})

    @staticmethod
    def from_frame(frame: pl.DataFrame) -> "TrainedOn":
        return TrainedOn(*(frame.filter(tested=tested)["hash"].to_numpy() for tested in (False, True)))


def own_parts(
    origin: Provenance, known: TrainedOn | None, everyone: Cohort, canonical: Cohort, rows_read: int
) -> Ints | None:
    """Each patient's part or -1, if this is the data that the run was made from."""
    enough, parts = everyone.has_visits(origin.min_visits), np.full(len(everyone), -1)
    cohort = everyone.where(enough)
    is_own = cohort.fingerprint() == origin.fingerprint
    if (cohort.splits >= 0).any():
        # A later release may time some rows differently, so the counts are evidence too.
        same_size = (rows_read, int((cohort.splits == TEST).sum())) == (
            origin.rows["read"],
            origin.splits["test"].patients,
        )
        learnt = cohort.splits != TEST
        if is_own or (same_size and known and known.holds(canonical)[enough][learnt].mean() > 0.9):
            parts[enough] = cohort.splits
            return parts
    elif is_own:
        if origin.split_by_time and not origin.test_from:
            parts[enough] = marks_by_time(cohort)[0]
        elif origin.test_from:
            parts[enough] = np.where(cohort.first_times >= to_microseconds(origin.test_from), TEST, TRAIN)
        else:
            parts[enough] = RecordDealer(origin.seed).deal(cohort, np.ones(len(cohort), bool), USUAL)[0]
        return parts
    if known and len(known.tested) and everyone.fingerprint(with_split=False) == origin.unmarked_fingerprint:
        return np.where(known.were_tested(canonical), TEST, np.where(known.holds(canonical), TRAIN, -1))
    if known and not origin.test_from:
        # Some rows are read otherwise today. Still, these are its patients if each part has its very size.
        learnt, sizes = known.holds(canonical), {name: part.patients for name, part in origin.splits.items()}
        found = int((enough & learnt).sum()), int((enough & ~learnt).sum())
        if found == (sizes["train"] + sizes["validation"], sizes["test"]):
            return np.where(enough, np.where(learnt, TRAIN, TEST), -1)
    return None


def _hashes(cohort: Cohort) -> tuple[Hashes, Ints]:
    """With their patients: of the record, each larger visit, each kind of code, and the first values."""
    visits, nodes = cohort.visit_hashes(positions=False), hash_texts(cohort.nodes)
    sizes = sum(codes.lengths for codes in cohort.codes.values())
    records = sums(visits, cohort.offsets)
    if not cohort.record.is_code.all():
        has_codes = np.bincount(cohort.owners, sizes, len(cohort)) >= _LEAST_CODES
        records = np.where(has_codes, records, cohort.signatures)
    large = sizes >= _LEAST_CODES
    found = [(records, np.arange(len(cohort))), (visits[large], cohort.owners[large])]
    for codes in cohort.codes.values():
        offsets = codes.offsets[cohort.offsets]
        many = np.flatnonzero(np.diff(offsets) >= _LEAST_OF_A_KIND)
        items = mix(nodes[codes.values] + mix(cohort.times.astype(np.uint64))[codes.rows])
        found.append((mix(sums(items, offsets))[many], many))
    measured = cohort.record.where(~np.isnan(cohort.record["value"]))
    many = np.flatnonzero(measured.lengths >= _FIRST_VALUES)
    first = measured.offsets[many, None] + np.arange(_FIRST_VALUES)
    times, values = measured["time"][first].astype(np.uint64), measured["value"][first].view(np.uint32)
    found.append((mix(mix(times) + values).sum(1), many))
    hashes, owners = map(np.concatenate, zip(*found, strict=True))
    return hashes, owners
