"""A patient's rows, read once however many questions are asked about them.

Each row goes to the first question that sees it. A chain is a run of one patient's questions in time order,
and each of them sees all that the one before it saw:

    rows        a   b     c   d  e        f
    questions         q1           q2  q3      q1 adds a and b; q2 adds c, d and e; q3 adds nothing
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from medarbor.features.batch import Batch
from medarbor.features.ragged import Flags, Floats, Ints, Ragged, offsets_of, spans
from medarbor.features.record import DAY
from medarbor.models.encoders.moments import Moments
from medarbor.models.ops import sorted_order

MOST_ROWS = 2**20
"""So many rows, or their equal in memory, are worked on at once."""
QUESTION_COST = 256
"""What a row of a table of features is worth in such rows."""
_MOST_COPIES = MOST_ROWS // 4


def chains_of(batch: Batch) -> Ragged:
    """The questions of each chain."""
    begins = np.ones(len(batch), bool)
    begins[1:] = (np.diff(batch.places) != 0) | (np.diff(batch.times) < 0)
    return Ragged(np.arange(len(batch)), np.append(np.flatnonzero(begins), len(batch)))


def new_rows(batch: Batch) -> Ragged:
    """For each question, the record's rows that it is the first of its chain to see."""
    before = np.roll(batch.seen, 1)
    before[chains_of(batch).offsets[:-1]] = 0
    return rows_between(batch, before, batch.seen)


def rows_between(batch: Batch, starts: Ints, stops: Ints) -> Ragged:
    """For each question, its patient's rows from one number to another."""
    return Ragged(
        spans(batch.record.offsets[batch.patients] + starts, stops - starts), offsets_of(stops - starts)
    )


def so_far(batch: Batch, amounts: Ints | Flags) -> Ints:
    """For each question, the sum of its own amounts and those of the earlier ones in its chain."""
    chains, sums = chains_of(batch), amounts.cumsum(0)
    own: Ints = sums - (sums - amounts)[chains.offsets[chains.rows]]
    return own


def shared_costs(batch: Batch) -> Ints:
    """The memory that each question takes, in rows: its cells and, at a chain's start, the patient's."""
    firsts = chains_of(batch).offsets[:-1]
    costs: Ints = np.minimum(batch.seen, np.count_nonzero(batch.variables >= 0))
    costs[firsts] += batch.all_rows.lengths[batch.places[firsts]]
    return costs


def affordable_runs(costs: Ints) -> list[Ints]:
    """Runs of questions that cost about `MOST_ROWS` each. There is always one."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // MOST_ROWS)) + 1)


class Rows(NamedTuple):
    """Some of a record's rows, each with one question."""

    questions: Ints
    variables: Ints
    values: Floats
    times: Ints
    """The row's own or, if it has only its visit's, when it became known."""
    known: Ints
    is_principal: Flags

    @staticmethod
    def of(batch: Batch, chosen: Ragged | None = None) -> "Rows":
        """Each question's `new_rows` or some chosen ones, less those of no variable."""
        chosen = new_rows(batch) if chosen is None else chosen
        record, rows, questions = batch.record, chosen.values, chosen.rows
        variables, known = batch.variables[record["node"][rows]], record["known"][rows]
        times = record.dated(rows)
        every = Rows(questions, variables, record["value"][rows], times, known, record["position"][rows] == 1)
        return every.where(variables >= 0)

    def take(self, rows: Ints) -> "Rows":
        return Rows._make(column[rows] for column in self)

    def where(self, keep: Flags) -> "Rows":
        return self if keep.all() else self.take(np.flatnonzero(keep))


class Series:
    """A series is one variable's rows in one chain, in the order in which they happened.

    A cell is a series as one question sees it, for each question from the first that sees any of it. A cell's
    rows are the range of `rows` from its `starts` to its `stops`, so that the cells share them:

        rows     HR 8:00   HR 9:00   HR 10:00   BP 9:30         question   variable   start   stop
                 0         1         2          3               9:00       HR         0       2
                                                                10:00      HR         0       3
                                                                10:00      BP         3       4

    A result that is reported late leaves a hole. The rows that a cell sees beyond its first hole are copied
    to the end of `rows`, and make further ranges. So `starts` and `stops` are ranges by cells.
    """

    def __init__(self, batch: Batch, rows: Rows) -> None:
        chains, self.now = chains_of(batch), batch.times
        chain = chains.rows[rows.questions]
        keys, order = sorted_order(chain * (rows.variables.max(initial=0) + 1) + rows.variables)
        is_first = np.diff(keys, prepend=-1) > 0
        if (~is_first[1:] & (np.diff(rows.times[order]) < 0)).any():
            order = order[np.lexsort((rows.times[order], keys))]
        rows, firsts, series = rows.take(order), np.flatnonzero(is_first), is_first.cumsum() - 1

        first_questions = np.minimum.reduceat(rows.questions, firsts)
        lengths = chains.offsets[chain[order[firsts]] + 1] - first_questions
        self.questions = spans(first_questions, lengths)
        self.variables = rows.variables[firsts].repeat(lengths)
        seen_from = (offsets_of(lengths)[:-1] - first_questions)[series] + rows.questions
        in_order_from = np.maximum.accumulate(seen_from)

        starts, stops = [firsts.repeat(lengths)], [np.bincount(in_order_from, minlength=len(self)).cumsum()]
        originals, range_of_row = [np.arange(len(series))], [firsts[series]]
        for width, copied, blocks in _in_blocks(seen_from, in_order_from):
            blocks, order = sorted_order(blocks)
            block_of_cell = np.arange(len(self)) // width
            edges = sum(map(len, originals)) + offsets_of(np.bincount(blocks, minlength=len(self)))
            starts.append(edges[block_of_cell])
            stops.append(edges[block_of_cell + 1])
            originals.append(copied[order])
            range_of_row.append(edges[blocks])
        self.starts, self.stops = np.array(starts), np.array(stops)
        self._originals, self._range_of_row = np.concatenate(originals), np.concatenate(range_of_row)
        self.rows = rows.take(self._originals) if originals[1:] else rows

    def __len__(self) -> int:
        """The number of cells."""
        return len(self.questions)

    @cached_property
    def counts(self) -> Ints:
        """Each cell's number of rows."""
        return self.count(self.starts)

    def count(self, starts: Ints) -> Ints:
        counts: Ints = (self.stops - starts).sum(0)
        return counts

    def by_question(self) -> Ragged:
        """Each question's cells, in the order of their variables."""
        sizes = np.bincount(self.questions, minlength=len(self.now))
        return Ragged(sorted_order(self.questions)[1], offsets_of(sizes))

    def total(self, amounts: Ints | Flags, starts: Ints) -> Ints:
        """For each cell, the sum of an amount that each of `rows` has. Whole numbers lose no digit."""
        before = offsets_of(amounts.astype(np.int64))
        totals: Ints = (before[self.stops] - before[starts]).sum(0)
        return totals

    @property
    def first(self) -> Ints:
        """Each cell's first row, as a place in `rows`."""
        heads = self._originals.take(self.starts, mode="clip")
        first: Ints = np.where(self.starts < self.stops, heads, len(self._originals)).min(0)
        return first

    @cached_property
    def last(self) -> Ints:
        return self._last_before(self.stops)

    @property
    def last_but_one(self) -> Ints:
        """For a cell of one row, -1."""
        return self._last_before(self.stops - (self._originals[self.stops - 1] == self.last))

    def _last_before(self, stops: Ints) -> Ints:
        last: Ints = np.where(self.starts < stops, self._originals[stops - 1], -1).max(0)
        return last

    def days_ago(self, rows: Ints, cells: Ints | slice = slice(None)) -> Floats:
        """From a row of each cell to its question."""
        days: Floats = ((self.now[self.questions[cells]] - self.rows.times[rows]) / DAY).astype(np.float32)
        return days

    def mentions(self, time_scales: Floats) -> tuple[Ragged, list[Floats]]:
        """Each question's variables, and weights for them: how often each came, how lately on each time
        scale, and how lately as a principal diagnosis."""
        cells = self.by_question()
        last = self.last[cells.values]
        lately = np.exp(-self.days_ago(last, cells.values).clip(0) / time_scales[:, None])
        often, principal = 1 + np.log(self.counts[cells.values]) / 2, self.rows.is_principal[last]
        return Ragged(self.variables[cells.values], cells.offsets), [often, *lately, principal * lately[0]]

    def within(self, days: np.floating) -> Ints:
        """The `starts` of the rows whose `days_ago` are at most so many."""
        if np.isinf(days):
            return self.starts
        rounds_to_days = (float(days) + float(np.nextafter(days, np.float32(np.inf)))) / 2
        times, keys = self._in_time
        earliest = np.searchsorted(times, self.now - int(rounds_to_days * DAY))[self.questions]
        starts: Ints = np.searchsorted(keys, self.starts * (len(times) + 1) + earliest)
        return starts.clip(self.starts, self.stops)

    def moments(self, values: Floats, windows: Ints) -> tuple[Moments, Ints]:
        """Of a value that each of `rows` has, for each cell in each window, which is some `starts`.

        A cell often has the same rows as the one before it. So this gives the distinct moments, and as
        windows by cells the place of each among them.
        """
        starts, stops = np.hstack(list(windows)), np.tile(self.stops, len(windows))
        is_new = (np.diff([starts, stops], prepend=-1) != 0).any((0, 1))
        starts, stops = starts[:, is_new], stops[:, is_new]
        moments = Moments.of_ranges(values, self.rows.times, starts.ravel(), stops.ravel())
        by_range = map(Moments._make, zip(*(each.reshape(starts.shape) for each in moments), strict=True))
        return reduce(Moments.join, by_range), (is_new.cumsum() - 1).reshape(len(windows), -1)

    @cached_property
    def _in_time(self) -> tuple[Ints, Ints]:
        """The distinct times, and for each row a number that rises with its range and then with its time."""
        times, ranks = np.unique(self.rows.times, return_inverse=True)
        return times, self._range_of_row * (len(times) + 1) + ranks


def _in_blocks(starts: Ints, stops: Ints) -> Iterator[tuple[int, Ints, Ints]]:
    """Each row's span of cells as blocks of cells: a width, and pairs of a row and a block of that width.

    A row is copied once for each of its blocks. Blocks are single cells where that makes few copies. Else
    only a span's odd ends stay single, and the rest is covered by blocks twice as wide, and so on:

        cells 3 to 12       width 1:  3, 12       width 2:  4-5, 6-7, 8-9, 10-11
    """
    rows, width = np.arange(len(starts)), 1
    while len(left := np.flatnonzero(starts < stops)):
        rows, starts, stops = rows[left], starts[left], stops[left]
        if (stops - starts).sum() <= _MOST_COPIES:
            yield width, rows.repeat(stops - starts), spans(starts, stops - starts)
            return
        at_start, at_stop = starts % 2 == 1, stops % 2 == 1
        yield width, np.append(rows[at_start], rows[at_stop]), np.append(starts[at_start], stops[at_stop] - 1)
        starts, stops, width = (starts + 1) // 2, stops // 2, 2 * width
