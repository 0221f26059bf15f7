"""Decide which test each of a source's variables is, in which unit its values are, and which are possible."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from medarbor.terminology.labs import LabTest, names_other_specimen, test_of_code, tests_named
from medarbor.terminology.labs.table import UNIT_MARK, Range

if TYPE_CHECKING:
    from medarbor.events.labs.results import Result

Values = Mapping[float, int]
"""A variable's values, rounded, each with the number of its rows."""

BY_MAP, BY_CODE, BY_RUN, BY_SOURCE_NAME, BY_NAME = "lab map", "code", "run", "source's name", "name"
NOT_KNOWN = "not known"
EXCLUDED = "a test that the lab map leaves out"
OUT_OF_RANGE = "named like a test, but mostly outside its range"
OTHER_UNIT = "not in a unit of this test"
UNCLEAR_UNIT = "no unit, and the values do not tell which"

# Programs write these for a missing value.
STAND_INS = (-99.0, -999.0, -999.9, -9999.0, -99999.0, -999999.0, 999999.0, 9999999.0, 99999999.0)
# A name is believed if this share of the values is plausible. Standardised values reach a half at most.
_SHARE_TO_BELIEVE_NAME = 0.6
# A unit with fewer plausible values than this is ruled out.
_SHARE_TO_CONSIDER_UNIT = 0.1
# Among several plausible units, one fits if this share of the values is typical in it.
_SHARE_TO_FIT_UNIT = 0.9
# With a stated unit, it takes so many values to doubt a name rather than the values.
_VALUES_TO_DOUBT_UNIT = 20


class Variable(NamedTuple):
    """A source's code in one unit. `concept` is the standard concept that its rows state, if any."""

    system: str
    code: str
    unit: str | None = None
    concept: str | None = None

    def node(self, word: str | None = None) -> str:
        """As a model's variable, if it is no known test."""
        unit = UNIT_MARK + self.unit if self.unit and word is None else ""
        return f"{self.system}:{self.code}{'' if word is None else f'={word}'}{unit}"


class Reading(NamedTuple):
    """How a variable is read. Without a `unit` it is not converted, and stays a variable of its own."""

    test: LabTest | None
    unit: str | None
    rule: str


class SourceTerms(NamedTuple):
    """What a source's dictionaries say of a code."""

    name: str = ""
    parents: Sequence[str] = ()


class Readings:
    """A table of readings, looked up whatever a code's letter case. A blank system stands for any."""

    def __init__(self, rows: Iterable[tuple[Variable, Reading]] = ()) -> None:
        self.rows = list(rows)
        self._by_code: dict[tuple[str, str], dict[tuple[str | None, str | None], Reading]] = {}
        for variable, reading in self.rows:
            own = self._by_code.setdefault((variable.system.upper(), variable.code.lower()), {})
            own.setdefault((variable.unit, variable.concept), reading)

    def of_code(self, variable: Variable) -> dict[tuple[str | None, str | None], Reading]:
        """The readings of a variable's code, by their unit and concept."""
        code = variable.code.lower()
        return self._by_code.get((variable.system.upper(), code)) or self._by_code.get(("", code), {})

    def exact(self, variable: Variable) -> Reading | None:
        own = self.of_code(variable)
        return own.get((variable.unit, variable.concept)) or own.get((variable.unit, None))

    def get(self, variable: Variable) -> Reading | None:
        """The reading for this very unit, or else what the code's readings in other units agree on."""
        if exact := self.exact(variable):
            return exact
        others = [it for it in self.of_code(variable).values() if it.test or it.rule == EXCLUDED]
        if len({reading.test for reading in others}) != 1:
            return None
        units = {reading.unit for reading in others}
        return others[0]._replace(unit=variable.unit or (units.pop() if len(units) == 1 else None))


@dataclass(frozen=True)
class LabMap:
    """The built-in table, with a user's corrections and with what a run's training data showed."""

    given: Readings = field(default_factory=Readings)
    learnt: Readings = field(default_factory=Readings)
    own_variables: Sequence[Variable] = ()
    """The run's variables that are no known test, as it spells them."""

    def read(self, variable: Variable, values: Values, terms: SourceTerms) -> Reading:
        """By the first of: the user's table, the code, the run, the source's name, and the code as a name."""
        tests, named_unit, rule = _candidates(variable, terms)
        unit = variable.unit or named_unit
        if given := self.given.get(variable):
            if given.test is None:
                return given
            if given.unit:
                return _with_unit([given.test], given.unit, values, BY_MAP)
            tests, rule = [given.test], BY_MAP
        is_certain = rule in (BY_MAP, BY_CODE)
        learnt = self.learnt.get(variable)
        if learnt and (not is_certain or learnt.test in tests):
            if learnt.test is None or (learnt.unit is None and self.learnt.exact(variable)):
                return learnt
            is_stated_or_fits = unit or (learnt.unit and not _fits_another(learnt.test, learnt.unit, values))
            return _with_unit([learnt.test], learnt.unit if is_stated_or_fits else None, values, BY_RUN)
        if not tests:
            return Reading(None, None, NOT_KNOWN)
        reading = _with_unit(tests, unit, values, rule)
        return reading if is_certain else _if_believable(reading, tests, unit, values)

    def read_ahead(self, results: Sequence["Result"]) -> None:
        """Settle any results in text that are not to be read by today's rules."""

    def candidates(self, variable: Variable, terms: SourceTerms) -> Sequence[LabTest]:
        """The tests that a variable may be, whatever its values."""
        stated = self.given.get(variable) or self.learnt.get(variable)
        return [stated.test] if stated and stated.test else _candidates(variable, terms)[0]

    def limits(self, variable: Variable, reading: Reading, values: Values) -> Range:
        """The lowest and highest value that is kept, in the source's own unit."""
        limits = -math.inf, math.inf
        if reading.test and (reading.unit or not variable.unit):
            units = [reading.unit] if reading.unit else reading.test.units
            ranges = [reading.test.in_unit(reading.test.possible, unit) for unit in units]
            limits = min(low for low, _ in ranges), max(high for _, high in ranges)
        return without_stand_ins(limits, values)

    def spellings(self, variables: Sequence[Variable]) -> list[Variable]:
        """One spelling for variables that differ only in letter case: the run's, or else the first.

        A blank unit is the one that the run knew for that code.
        """
        spelt: dict[tuple[str, str, str], Variable] = {}
        runs_units: dict[tuple[str, str], list[Variable]] = defaultdict(list)
        for variable in self.own_variables:
            if spelt.setdefault(key := _folded(variable), variable) is variable:
                runs_units[key[:2]].append(variable)
        for code, known in runs_units.items():
            if len(known) == 1:
                spelt.setdefault((*code, ""), known[0])
        return [spelt.setdefault(_folded(variable), variable) for variable in variables]


def _folded(variable: Variable) -> tuple[str, str, str]:
    return variable.system.casefold(), variable.code.casefold(), (variable.unit or "").casefold()


def without_stand_ins(limits: Range, values: Values, stand_ins: Sequence[float] = STAND_INS) -> Range:
    """Limits that stop short of a number such as -999, unless the variable's other values come near it."""
    low, high = limits
    others = [value for value in values if value not in STAND_INS and math.isfinite(value)]
    for stand_in in stand_ins:
        if stand_in in values and all(other / stand_in < 0.1 for other in others):
            inside = math.nextafter(stand_in, 0)
            low, high = (max(low, inside), high) if stand_in < 0 else (low, min(high, inside))
    return low, high


def plausible_share(test: LabTest, unit: str, values: Values) -> float:
    return _share(values, _plausible(test, unit)) if test.conversion(unit) else 0


def _plausible(test: LabTest, unit: str) -> Range:
    """The values that are possible, and not far below the typical ones."""
    low, high = test.possible
    return test.in_unit((max(low, test.typical[0] / 4) if test.typical[0] > 0 else low, high), unit)


def _share(values: Values, *ranges: Range) -> float:
    """How many of the values lie in any of these ranges."""
    # Some sources write -1 for a value that is not known, which tells nothing of the others.
    telling = {value: count for value, count in values.items() if value != -1 and value not in STAND_INS}
    inside = (count for value, count in telling.items() if any(low <= value <= high for low, high in ranges))
    return sum(inside) / sum(telling.values()) if telling else 1


def _candidates(variable: Variable, terms: SourceTerms) -> tuple[Sequence[LabTest], str | None, str]:
    """The tests that a variable's code or names stand for, the unit that a name states, and the rule."""
    by_name = tests_named(variable.code)
    for node in (variable.concept or "", f"{variable.system}:{variable.code}", *terms.parents):
        system, _, code = node.partition(":")
        if test := test_of_code(system, code):
            return [test], by_name.unit if test in by_name.tests else None, BY_CODE
    by_source_name = tests_named(terms.name)
    # A source that calls its GLU "Glucose (pleural)" knows better than the abbreviation.
    if by_source_name.tests or names_other_specimen(terms.name):
        return by_source_name.tests, by_source_name.unit, BY_SOURCE_NAME
    return by_name.tests, by_name.unit, BY_NAME


def _fits_another(test: LabTest, unit: str, values: Values) -> bool:
    """Whether values rule out the unit that a run knew, and fit another: a creatinine of 300 is in umol/L."""
    best = max(plausible_share(test, other, values) for other in test.units)
    return plausible_share(test, unit, values) < _SHARE_TO_CONSIDER_UNIT and best >= _SHARE_TO_FIT_UNIT


def _with_unit(tests: Sequence[LabTest], unit: str | None, values: Values, rule: str) -> Reading:
    """A stated unit must be one of the test's. A blank one is taken where the values fit one and no other."""
    if unit:
        test = next((test for test in tests if test.conversion(unit)), None)
        return Reading(test, unit, rule) if test else Reading(tests[0], None, f"{rule}; {OTHER_UNIT}")
    fitting = [(test, unit) for test in tests for unit in test.units]
    if len(fitting) > 1:
        fitting = [it for it in fitting if plausible_share(*it, values) >= _SHARE_TO_CONSIDER_UNIT]
    if len(fitting) > 1:
        typical = {(test, unit): test.in_unit(test.typical, unit) for test, unit in fitting}
        fitting = [it for it in fitting if _share(values, typical[it]) >= _SHARE_TO_FIT_UNIT]
    if len(fitting) == 1:
        return Reading(*fitting[0], f"{rule}; unit from the values")
    return Reading(tests[0] if len(tests) == 1 else None, None, f"{rule}; {UNCLEAR_UNIT}")


def _if_believable(reading: Reading, tests: Sequence[LabTest], unit: str | None, values: Values) -> Reading:
    """A name alone is weak evidence: HR may be standardised, and creatinine of 100 mg/dL is the urine's."""
    if not values:
        # Only tests of urine commonly have results in words. Elsewhere, digoxin=yes is no drug level.
        return reading if unit or tests[0].panel == "urine" else Reading(None, None, NOT_KNOWN)
    if unit:
        doubtful = reading.test and reading.unit and sum(values.values()) >= _VALUES_TO_DOUBT_UNIT
        if doubtful and all(plausible_share(it, unit, values) < _SHARE_TO_CONSIDER_UNIT for it in tests):
            return Reading(None, None, OUT_OF_RANGE)
        return reading
    if sum(values.values()) == 1:  # a lone value is more likely mistyped than standardised
        return reading
    ranges = [_plausible(test, each) for test in tests for each in test.units]
    return reading if _share(values, *ranges) >= _SHARE_TO_BELIEVE_NAME else Reading(None, None, OUT_OF_RANGE)
