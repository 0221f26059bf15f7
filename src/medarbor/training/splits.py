"""Training, validation and test patients."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from medarbor.errors import MedarborError, option
from medarbor.features.cohort import Cohort
from medarbor.features.hashing import hash_ids
from medarbor.features.ragged import Flags, Floats, Ints
from medarbor.features.record import to_datetime, to_microseconds

log = logging.getLogger("medarbor")

TRAIN, VALIDATION, TEST = range(3)
Shares = tuple[float, float, float]
USUAL: Shares = (0.7, 0.1, 0.2)
WITHOUT_TEST: Shares = (0.875, 0.125, 0)
_HELD_OUT: Shares = (0, 1 / 3, 2 / 3)
_SALTS = 1000


@dataclass(frozen=True)
class Splits:
    train: Cohort
    validation: Cohort
    test: Cohort
    validation_from: datetime | None = None
    test_from: datetime | None = None
    """In a split by time, these two say when each part's patients began to come."""
    salt: int = 0
    """Which of the seed's deals was the first to give every part its patients."""

    def recode(self, change: Callable[[str], Sequence[str]]) -> "Splits":
        train, validation, test = (part.recode(change) for part in (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test)


@dataclass(frozen=True)
class Dealer:
    """Deals each patient by the seed and their id alone, so that a refresh of the data moves nobody."""

    seed: int
    least_visits: int = 0
    """Each part should have a patient with a question and so many visits."""

    def draws(self, cohort: Cohort, salt: int) -> Floats:
        """For each patient, a number from 0 to 1."""
        return (hash_ids(cohort.patient_ids, f"{self.seed}:{salt}") >> np.uint64(11)) / 2.0**53

    def deal(self, cohort: Cohort, among: Flags, shares: Shares) -> tuple[Ints, int]:
        """The parts of some of the patients, and the salt that gave them."""
        useful = among & (cohort.questions.lengths > 0) & (cohort.lengths >= self.least_visits)
        for salt in range(_SALTS):
            parts = np.searchsorted(np.cumsum(shares)[:-1], self.draws(cohort, salt), side="right")
            if _fills(parts[useful], shares) and _fills(parts[among], shares):
                break
        return parts[among], salt

    def before(self, cohort: Cohort, time: int) -> Cohort:
        """What may be learnt from, if the test period begins at that time."""
        return cohort.before(time)


def _fills(parts: Ints, shares: Shares) -> bool:
    """Whether each part has patients. With too few for all, training comes first and validation last.

    Far too few of many count as none: such patients were picked by this very deal, as another run's test
    patients are.
    """
    sizes = np.bincount(parts, minlength=3)
    needed = [part for part in (TRAIN, TEST, VALIDATION) if shares[part]][: len(parts)]
    return all(sizes[part] >= max(1, shares[part] * len(parts) // 20 * 5) for part in needed)


def split(
    cohort: Cohort,
    dealer: Dealer,
    *,
    by_time: bool = False,
    test_from: datetime | None = None,
    learnt_from: frozenset[str] = frozenset(),
) -> Splits:
    """Split by the data's own marks, else by time if asked, else by the dealer.

    The patients in `learnt_from` never validate or test. Within a part, patients are ordered by their
    records, so the ids and the order of rows change nothing that is learnt from it.
    """
    flag, is_marked = option("test_from" if test_from else "split_by_time"), bool((cohort.splits >= 0).any())
    if (by_time or test_from) and not is_marked:
        cohort = cohort.where(cohort.questions.lengths > 0)
    marks, salt, validation_from = cohort.splits.copy(), 0, None
    if test_from:
        by_date = _marks_by_date(cohort, test_from)
        if is_marked and ((marks == TEST) != (by_date == TEST)).any():
            raise MedarborError(f"{flag} conflicts with the data's own split. Drop one of the two.")
        marks = marks if is_marked else by_date
    elif by_time and is_marked:
        raise MedarborError(f"{flag} conflicts with the data's own split. Drop one of the two.")
    elif by_time:
        marks, validation_from, test_from = marks_by_time(cohort)
    elif not is_marked:
        marks, salt = dealer.deal(cohort, marks < 0, USUAL)
    elif not (marks == VALIDATION).any():
        log.info("The data marks no validation patients, so one training patient in eight serves as one.")

    new = ~cohort.among(learnt_from)
    if moved := int((~new & (marks != TRAIN)).sum()):
        log.warning(
            f"{moved:,} validation and test patients only train here, since the run of {option('init')} "
            "learnt from them."
        )
        marks[~new] = TRAIN
        if not (is_marked or test_from or {VALIDATION, TEST} <= set(marks.tolist())):
            held_out = marks != TRAIN if (marks != TRAIN).sum() > 1 else new
            marks[held_out], salt = dealer.deal(cohort, held_out, _HELD_OUT)
    if not (marks == VALIDATION).any() and (may_validate := new & (marks == TRAIN)).any():
        marks[may_validate], salt = dealer.deal(cohort, may_validate, WITHOUT_TEST)

    order = np.argsort(cohort.signatures, kind="stable")
    train, validation, test = (cohort.take(order[marks[order] == part]) for part in (TRAIN, VALIDATION, TEST))
    parts = Splits(train, validation, test, validation_from, test_from, salt)
    return _cut(parts, test_from, dealer) if test_from else parts


def fold(cohort: Cohort, number: int, folds: int, seed: int) -> Cohort:
    """The cohort marked for one fold of a cross-validation, in which each patient is tested once."""
    dealer, marks = Dealer(seed), np.full(len(cohort), TRAIN)
    # Patients with several visits come first, so that each fold gets its share even of a few.
    order = np.lexsort((dealer.draws(cohort, _SALTS), cohort.lengths < 2))
    marks[order[number::folds]] = TEST
    marks[marks == TRAIN] = dealer.deal(cohort, marks == TRAIN, WITHOUT_TEST)[0]
    return replace(cohort, splits=marks)


def marks_by_time(cohort: Cohort) -> tuple[Ints, datetime, datetime]:
    """With the times from which validation and test patients came."""
    cuts = np.sort(cohort.first_times)[[len(cohort) * 7 // 10, len(cohort) * 8 // 10]]
    marks = np.searchsorted(cuts, cohort.first_times, side="right")
    if not (marks == TRAIN).any():
        raise MedarborError(
            f"{option('split_by_time')} needs first visits that are spread over time, but most patients "
            "here start at the same moment. Leave the option out."
        )
    return marks, to_datetime(cuts[0]), to_datetime(cuts[1])


def _marks_by_date(cohort: Cohort, test_from: datetime) -> Ints:
    marks = np.where(cohort.first_times >= to_microseconds(test_from), TEST, TRAIN)
    if marks.min() == marks.max():
        first, last = map(to_datetime, np.sort(cohort.first_times)[[0, -1]])
        raise MedarborError(
            f"{option('test_from')} must lie between the first patient's coming ({first:%F}) and the last "
            f"one's ({last:%F}). Give such a date."
        )
    return marks


def _cut(parts: Splits, test_from: datetime, dealer: Dealer) -> Splits:
    """Learn from nothing that happened once the first test patient had come."""
    time = to_microseconds(test_from)
    if late := sum(int((part.times >= time).sum()) for part in (parts.train, parts.validation)):
        log.warning(
            "%d visits of training and validation patients fall in the test period and are left out.", late
        )
    validation = f", and validation patients from {parts.validation_from:%F}" if parts.validation_from else ""
    log.info(f"Test patients are those who first came from {test_from:%F} on{validation}.")
    return replace(
        parts, train=dealer.before(parts.train, time), validation=dealer.before(parts.validation, time)
    )
