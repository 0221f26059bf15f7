"""What a model sees. Nothing else decides which rows a question may use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from medarbor.features.ragged import Flags, Floats, Ints, Ragged, offsets_of, spans
from medarbor.features.record import BIRTH, DAY, UNIT, YEAR, Record
from medarbor.features.timeline import Timeline
from medarbor.features.visit_sequences import VisitSequences

AGE, BORN, FEMALE, MALE = "PATIENT:age", "PATIENT:birth", "PATIENT:sex=F", "PATIENT:sex=M"
_BY_QUESTION = ("places", "times", "seen", "age", "female", "days_since_index_event")


@dataclass(frozen=True)
class Batch:
    """Questions, each a patient and an index time. The patients' rows stand once, in `record`.

    A model reads that, or one of its two views, `visits` and `timeline`. Each is made when it is first asked
    for, so a batch of a whole cohort costs little until then, and `take` gives one that fits in memory.
    """

    all_rows: Record
    """Of the whole cohort, asked about or not. They may be in a store."""
    variables: Ints
    """For each of the record's nodes, its number in the schema's `variables`, or -1."""
    sequences: "VisitSequences | Callable[[Batch], VisitSequences]"
    """The visits of codes where a patient's questions share them, and otherwise how to make them."""
    places: Ints
    """For each question: its patient in the cohort."""
    times: Ints
    seen: Ints
    """How many of the patient's rows each question sees."""
    age: Floats
    """Years, or NaN."""
    female: Floats
    """1, 0 or NaN."""
    days_since_index_event: Floats

    @staticmethod
    def of(
        record: Record,
        variables: Ints,
        sequences: "VisitSequences | Callable[[Batch], VisitSequences]",
        patients: Ints,
        times: Ints,
        index_events: Ints,
    ) -> "Batch":
        """The questions stand in the order of their `patients`."""
        codes = np.array([node.partition(UNIT)[0] for node in record.nodes], object)
        flags = {name: codes == name for name in (AGE, BORN, FEMALE, MALE)}
        found, first = [], 0
        for piece in record.pieces():
            own = slice(*np.searchsorted(patients, [first, first + len(piece.lengths)]))
            found.append(_seen_age_and_sex(piece, flags, patients[own] - first, times[own]))
            first += len(piece.lengths)
        seen, age, female = map(np.concatenate, zip(*found, strict=True))
        # Age and sex are no rows of a timeline, so it does not matter how or when a source records them.
        variables = np.where(np.any(list(flags.values()), axis=0), -1, variables)
        facts = (fact.astype(np.float32) for fact in (age, female, (times - index_events) / DAY))
        return Batch(record, variables, sequences, patients, times, seen, *facts)

    @staticmethod
    def of_visits(visits: VisitSequences) -> "Batch":
        """Questions that see visits of codes and nothing else."""
        zeros = np.zeros(len(visits.asked), np.int64)
        return Batch.of(Record.empty(), zeros[:0], visits, zeros, zeros, zeros)

    def __len__(self) -> int:
        """The number of questions."""
        return len(self.times)

    def take(self, questions: Ints, visits: VisitSequences | None = None) -> "Batch":
        """Some of the questions, with their patients' visits or with the given ones."""
        shared = self.sequences if isinstance(self.sequences, VisitSequences) else None
        sequences = visits or (shared.take(questions) if shared else self.sequences)
        by_question = {name: getattr(self, name)[questions] for name in _BY_QUESTION}
        return replace(self, sequences=sequences, **by_question)

    def drop_codes(self, share: float, rng: np.random.Generator) -> "Batch":
        """Leave out a random share of the visits' codes, to regularise training."""
        return replace(self, sequences=self.visits.drop_codes(share, rng))

    @cached_property
    def record(self) -> Record:
        """In memory, with at least the patients who are asked about."""
        if self.all_rows.stored is None:
            return self.all_rows
        return self.all_rows.take(np.unique(self.places)).in_memory()

    @cached_property
    def patients(self) -> Ints:
        """For each question: its patient in `record`."""
        return self.places if self.all_rows.stored is None else np.unique(self.places, return_inverse=True)[1]

    def rows(self) -> Ragged:
        """For each question, the record's rows that it sees."""
        return Ragged(spans(self.record.offsets[self.patients], self.seen), offsets_of(self.seen))

    @cached_property
    def visits(self) -> VisitSequences:
        return self.sequences if isinstance(self.sequences, VisitSequences) else self.sequences(self)

    @cached_property
    def timeline(self) -> Timeline:
        record, seen = self.record, self.rows()
        seen = seen.where(self.variables[record["node"][seen.values]] >= 0)
        rows = seen.values
        return Timeline(
            offsets=seen.offsets,
            variables=self.variables[record["node"][rows]],
            values=record["value"][rows],
            days_ago=((self.times.repeat(seen.lengths) - record.dated(rows)) / DAY).astype(np.float32),
            positions=record["position"][rows],
            age=self.age,
            female=self.female,
            days_since_index_event=self.days_since_index_event,
        )


def _seen_age_and_sex(
    record: Record, flags: dict[str, Flags], patients: Ints, times: Ints
) -> tuple[Ints, Floats, Floats]:
    """For each question. `flags` say which of the record's nodes are an age, and each sex."""
    seen, first = record.known_by(patients, times), record.offsets[patients]

    def latest(flagged: Flags, values: Floats) -> Floats:
        """The value of the last flagged row that each question sees. Only flagged rows have a value."""
        rows = np.append(-1, np.flatnonzero(flagged))
        last = np.searchsorted(rows, first + seen) - 1
        return np.where(rows[last] >= first, np.append(np.nan, values)[last], np.nan)

    births, ages = record["kind"] == BIRTH, flags[AGE].take(record["node"]) & ~np.isnan(record["value"])
    born = latest(births, record["time"][births].astype(float))
    born_by_age = latest(ages, record["time"][ages] - record["value"][ages].astype(float) * YEAR)
    sexes = (flags[FEMALE] | flags[MALE]).take(record["node"])
    female = latest(sexes, flags[FEMALE][record["node"][sexes]].astype(float))
    return seen, (times - np.where(np.isnan(born), born_by_age, born)) / YEAR, female
