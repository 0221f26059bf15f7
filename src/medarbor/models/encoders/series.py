"""A patient's rows, read once however many questions are asked about them.

Each row goes to the first question that sees it. A chain is a run of one patient's questions in time order,
and each of them sees all that the one before it saw:

    rows        a   b     c   d  e        f
    questions         q1           q2  q3      q1 adds a and b; q2 adds c, d and e; q3 adds nothing
"""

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
        times = np.where(record["own_time"][rows], record["time"][rows], known)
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
    to the end of `rows`, and make a second range. So `starts` and `stops` are ranges by cells.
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
        self.questions, self.variables = (
            spans(first_questions, lengths),
            rows.variables[firsts].repeat(lengths),
        )
        seen_from = (offsets_of(lengths)[:-1] - first_questions)[series] + rows.questions
        in_order_from = np.maximum.accumulate(seen_from)
        self.starts = firsts.repeat(lengths)[None]
        self.stops = np.bincount(in_order_from, minlength=len(self)).cumsum()[None]

        self.rows, self._range_of_row = rows, firsts[series]
        if (waits := in_order_from - seen_from).any():
            cells, order = sorted_order(spans(seen_from, waits))
            copies = len(series) + offsets_of(np.bincount(cells, minlength=len(self)))
            self.starts, self.stops = (
                np.vstack([self.starts, copies[:-1]]),
                np.vstack([self.stops, copies[1:]]),
            )
            own = np.arange(len(series))
            self.rows = rows.take(np.append(own, own.repeat(waits)[order]))
            self._range_of_row = np.append(self._range_of_row, copies[cells])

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

    def row(self, numbers: Ints) -> Ints:
        """Each cell's row of some number, from 0, as a place in `rows`."""
        places = self.starts[0] + numbers
        rows: Ints = np.where(places < self.stops[0], places, places - self.stops[0] + self.starts[-1])
        return rows

    @cached_property
    def last(self) -> Ints:
        return self.row(self.counts - 1)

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
        ranges = zip(starts[:, is_new], stops[:, is_new], strict=True)
        each = (Moments.of_ranges(values, self.rows.times, *ends) for ends in ranges)
        return reduce(Moments.join, each), (is_new.cumsum() - 1).reshape(len(windows), -1)

    @cached_property
    def _in_time(self) -> tuple[Ints, Ints]:
        """The distinct times, and for each row a number that rises with its range and then with its time."""
        times, ranks = np.unique(self.rows.times, return_inverse=True)
        return times, self._range_of_row * (len(times) + 1) + ranks
