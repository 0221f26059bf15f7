"""Frames that may not fit in memory, and how rows in any order become shards of whole patients."""

import math
import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import polars as pl

from medarbor.events.frames import sort
from medarbor.events.packed import Packed
from medarbor.io import work_files
from medarbor.workers import over_shards, side_by_side

SHARD_ROWS = 250_000
"""About how many rows are cleaned, and handed on, at one time."""
_PIECES_IN_A_SHARD = 8
_MOST_TIMES_UNPACKED = 4
_PARTS = 8

Result = TypeVar("Result")


class OnDisk(Protocol):
    @property
    def height(self) -> int: ...

    def load(self) -> Packed: ...


class Frames:
    """A list of packed frames. Once they outgrow memory, further ones wait in a work file."""

    def __init__(self, frames: Iterable[pl.DataFrame | Packed | OnDisk] = ()) -> None:
        self._items: list[Packed | OnDisk] = []
        self._file: work_files.WorkFile | None = None
        self._bytes = self.height = 0
        for frame in frames:
            self.append(frame)

    def append(self, frame: pl.DataFrame | Packed | OnDisk) -> None:
        item = Packed.of(frame) if isinstance(frame, pl.DataFrame) else frame
        self.height += item.height
        if isinstance(item, Packed):
            self._bytes += item.nbytes
            if self._bytes > work_files.BYTES_IN_MEMORY:
                self._file, content = self._file or work_files.WorkFile(), pickle.dumps(item)
                item = _Waiting(self._file, self._file.append(content), len(content), item.height)
        self._items.append(item)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, place: int) -> Packed:
        item = self._items[place]
        return item if isinstance(item, Packed) else item.load()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (item.frame() for item in self.packed())

    def packed(self) -> Iterable[Packed]:
        """One frame comes as a list, for which no worker is started."""
        return [self[0]] if len(self) == 1 else (self[place] for place in range(len(self)))

    def map(self, function: Callable[[Packed], Result]) -> Iterator[Result]:
        """Side by side. Each worker unpacks what it needs of its frame."""
        return over_shards(function, range(len(self)), self.__getitem__)


class _Waiting(NamedTuple):
    file: work_files.WorkFile
    start: int
    size: int
    height: int

    def load(self) -> Packed:
        frame: Packed = pickle.loads(self.file.read([self.start], [self.size]))
        return frame


class Patients(NamedTuple):
    """A range of patients' ids, and a number of their rows."""

    first: str
    last: str
    height: int


class Chunk(NamedTuple):
    """Rows that are sorted by patient and cut into small pieces, so that few are unpacked for a shard."""

    pieces: list[tuple[Patients, Packed]]
    counts: pl.DataFrame
    """Each `patient_id` with its `count` of rows."""


def chunk_of(rows: pl.DataFrame) -> Chunk | pl.DataFrame:
    """The costly part of `Sharder.add`, which any worker can do. A few rows stay as they are."""
    return _sorted_chunk(rows) if rows.height >= SHARD_ROWS // _PIECES_IN_A_SHARD else rows


def _sorted_chunk(rows: pl.DataFrame) -> Chunk:
    if not rows["patient_id"].is_sorted():
        rows = sort(rows, ["patient_id"])
    count = math.ceil(rows.height / (SHARD_ROWS // _PIECES_IN_A_SHARD)) or 1
    pieces = [
        (Patients(piece["patient_id"][0], piece["patient_id"][-1], piece.height), Packed.of(piece))
        for piece in rows.iter_slices(math.ceil(rows.height / count) or 1)
    ]
    runs = rows["patient_id"].rle().struct.unnest()
    return Chunk(pieces, runs.select(patient_id="value", count=pl.col("len").cast(pl.Int64)))


class RawShard(NamedTuple):
    """The pieces that hold some patients' rows. Without a range of patients, all their rows are wanted."""

    pieces: Sequence[Packed | pl.DataFrame]
    patients: Patients | None = None

    def frame(self) -> pl.DataFrame:
        """Each patient's rows are in the order in which they came."""
        parts = []
        for piece in self.pieces:
            rows = piece.frame() if isinstance(piece, Packed) else piece
            if self.patients:
                start = rows["patient_id"].search_sorted(self.patients.first, "left")
                rows = rows[start : rows["patient_id"].search_sorted(self.patients.last, "right")]
            parts.append(rows)
        return pl.concat(parts, how="diagonal", rechunk=True)


class Sharder:
    """Takes rows in any order, and gives them back in shards of whole patients, in order of their ids."""

    def __init__(self) -> None:
        self._pieces = _Pieces()
        self._waiting: list[pl.DataFrame] = []
        self._counts: list[pl.DataFrame] = []

    def add(self, rows: Chunk | pl.DataFrame) -> None:
        if isinstance(rows, Chunk):
            self._store_waiting()
            self._store(rows)
        else:
            self._waiting.append(rows)
            if sum(frame.height for frame in self._waiting) >= 2 * SHARD_ROWS:
                self._store_waiting()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (shard.frame() for shard in self.shards())

    def shards(self) -> Iterable[RawShard]:
        if not self._counts:
            return [RawShard(self._waiting)] if self._waiting else []
        self._store_waiting()
        count, patient = pl.col("count"), pl.col("patient_id")
        shards = (
            self._counted()
            .sort(patient)
            .group_by(shard=(count.cum_sum() - count) // SHARD_ROWS, maintain_order=True)
            .agg(first=patient.first(), last=patient.last(), height=count.sum())
        )
        return self._pieces.shards([Patients(*row) for row in shards.drop("shard").iter_rows()])

    def _store_waiting(self) -> None:
        if self._waiting:
            waiting, self._waiting = RawShard(self._waiting), []
            self._store(_sorted_chunk(waiting.frame()))

    def _store(self, chunk: Chunk) -> None:
        self._pieces.add(chunk)
        self._counts.append(chunk.counts)
        # In a table in no order, every chunk names most of the patients.
        if sum(counts.height for counts in self._counts) > 4 * max(self._counts[0].height, SHARD_ROWS):
            self._counts = [self._counted()]

    def _counted(self) -> pl.DataFrame:
        return pl.concat(self._counts).group_by("patient_id").sum()


class _Pieces:
    """Pieces in the order in which they came, each with its range of patients."""

    def __init__(self) -> None:
        self._frames, self._ranges = Frames(), list[Patients]()

    def add(self, chunk: Chunk) -> None:
        for patients, piece in chunk.pieces:
            self._ranges.append(patients)
            self._frames.append(piece)

    def shards(self, wanted: list[Patients]) -> Iterator[RawShard]:
        """In a large table in no order, each piece spans many shards. To unpack it for each of them would
        take the square of the time, so the patients are then taken in parts, whose rows are sorted again."""
        spans = self._spans(wanted)
        unpacked = sum(len(span) * piece.height for span, piece in zip(spans, self._ranges, strict=True))
        if len(wanted) <= _PARTS or unpacked <= _MOST_TIMES_UNPACKED * self._frames.height:
            places: list[list[int]] = [[] for _ in wanted]
            for place, span in enumerate(spans):
                for shard in span:
                    places[shard].append(place)
            for patients, its in zip(wanted, places, strict=True):
                yield RawShard([self._frames[place] for place in its], patients)
            return
        size = math.ceil(len(wanted) / _PARTS)
        for start in range(0, len(wanted), size):
            part, narrower = wanted[start : start + size], _Pieces()
            for chunk in side_by_side(
                _sorted_again, self._batches(Patients(part[0].first, part[-1].last, 0))
            ):
                narrower.add(chunk)
            yield from narrower.shards(part)

    def _spans(self, wanted: list[Patients]) -> list[range]:
        """For each piece, the places of the wanted ranges that it overlaps."""
        firsts, lasts = [each.first for each in wanted], [each.last for each in wanted]
        return [range(bisect_left(lasts, it.first), bisect_right(firsts, it.last)) for it in self._ranges]

    def _batches(self, patients: Patients) -> Iterator[RawShard]:
        """These patients' rows, a few pieces at a time."""
        batch: list[Packed] = []
        for place, span in enumerate(self._spans([patients])):
            if span:
                batch.append(self._frames[place])
            if sum(piece.height for piece in batch) >= 3 * SHARD_ROWS:
                yield RawShard(batch, patients)
                batch = []
        if batch:
            yield RawShard(batch, patients)


def _sorted_again(rows: RawShard) -> Chunk:
    return _sorted_chunk(rows.frame())
