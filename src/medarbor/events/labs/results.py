"""The distinct results of a source, each read as a number or as words in the light of its test's others."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import polars as pl

from medarbor.events.labs.mapping import Variable, plausible_share
from medarbor.events.labs.text import Mark, Quantity, read_pressures, read_quantity, read_words
from medarbor.events.raw import text_of
from medarbor.events.schema import PATIENT
from medarbor.io.text import column_key
from medarbor.terminology.labs import LabTest, spell_unit

WRITTEN = ("system", "code", "unit", "concept", "text")
THREE_DECIMALS = "#.### "
"""The `text` beside a value that was written like 250.000, whose point may mark thousands."""

Candidates = Callable[[Variable], Sequence[LabTest]]

_SYSTEMS = {"patient": PATIENT, "loinc": "LOINC", "httploincorg": "LOINC"}
_SEXES = {"f": "F", "female": "F", "woman": "F", "w": "F", "m": "M", "male": "M", "man": "M"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


@dataclass
class Result:
    """The rows that have the same cells in `WRITTEN`. Reading fills in the fields after `values`."""

    key: int
    written_text: str | None
    concept: str | None
    variable: Variable
    count: int
    values: Counter[float]
    """The rows' numbers, rounded."""
    quantity: Quantity | None = None
    number: float | None = None
    """The number in the text."""
    scale: float = 1.0
    word: str | None = None
    change: str | None = None

    @property
    def text(self) -> str:
        """Blank where the result is a plain number, a missing value, or a spreadsheet's error."""
        text = unicodedata.normalize("NFKC", text_of(self.written_text) or "")
        return "" if self.values or _SPREADSHEET_ERROR.fullmatch(text) else text

    @property
    def is_age(self) -> bool:
        return self.variable[:2] == (PATIENT, "age")

    @property
    def is_ambiguous(self) -> bool:
        return self.written_text == THREE_DECIMALS or bool(self.quantity and self.quantity.is_ambiguous)

    def values_if(self, decimal_mark: Mark) -> Counter[float]:
        if self.quantity:
            return Counter({self.quantity.number(decimal_mark): self.count})
        if self.is_ambiguous and decimal_mark == ",":
            return Counter({1000 * value: count for value, count in self.values.items()})
        return self.values


def distinct_results(counted: pl.DataFrame) -> tuple[list[Result], list[int]]:
    """Each distinct result with its system and code spelt cleanly; and the keys of those without a code."""
    distinct: dict[int, dict[str, Any]] = {}
    values: dict[int, Counter[Any]] = defaultdict(Counter)
    names = [name for name in WRITTEN if name in counted]
    for key, value, count, *written in counted[["result_key", "value", "count", *names]].iter_rows():
        values[key][value] = count
        if key not in distinct:
            distinct[key] = dict(zip(names, written, strict=True))

    spellings: dict[str, str] = {}
    results, uncoded = [], []
    for key, cells in sorted(distinct.items(), key=lambda item: [str(item[1].get(it)) for it in WRITTEN]):
        system, code, unit, concept, _ = (text_of(cells.get(name)) for name in WRITTEN)
        if str(cells.get("code")).strip() == "NA":  # sodium, since an observation cannot do without a code
            code = "NA"
        if code is None:
            uncoded.append(key)
            continue
        system = (system or "LAB").replace(":", "_")
        system = _SYSTEMS.get(column_key(system)) or spellings.setdefault(system.upper(), system)
        code = spell_fact(code) if system == PATIENT else re.sub(r"^(\d+)\.0$", r"\1", code)
        count = values[key].total()
        del values[key][None]
        results.append(
            Result(key, cells.get("text"), concept, Variable(system, code, unit, concept), count, values[key])
        )
    return results, uncoded


def spell_fact(code: str) -> str:
    name, mark, word = (part.strip() for part in code.partition("="))
    if name.lower() in ("sex", "gender"):
        return f"sex{mark}{_SEXES.get(word.lower(), word.lower())}"
    return "age" if code.lower() == "age" else code


def read_results(results: list[Result], candidates: Candidates) -> dict[Variable, list[Result]]:
    """The results with their numbers and words, by variable. `candidates` gives the tests that one may be."""
    results = [part for result in results for part in _read_text(result, candidates)]
    _read_nones(results)
    by_variable: dict[Variable, list[Result]] = defaultdict(list)
    for result in results:
        by_variable[result.variable].append(result)
    votes = {variable: _decimal_votes(own) for variable, own in by_variable.items()}
    all_votes = sum(votes.values(), Counter[Mark]())
    for variable, own in by_variable.items():
        mark: Mark = "."
        if unclear := [result for result in own if result.is_ambiguous]:
            mark = _decimal_mark(unclear, votes[variable], all_votes, candidates(variable))
        for result in own:
            _read_number(result, mark)
    return by_variable


def _read_text(result: Result, candidates: Candidates) -> list[Result]:
    """The result with the quantity or the words in its text. A blood pressure gives two results."""
    system, code, unit, concept = result.variable
    text = result.text
    if text and (pressures := read_pressures(code, text)):
        unit = pressures.unit or unit
        return [
            replace(
                result,
                variable=Variable(system, f"{code} {part}", unit and spell_unit(unit)),
                quantity=Quantity(digits, unit, None),
            )
            for part, digits in (("systolic", pressures.systolic), ("diastolic", pressures.diastolic))
        ]
    if text:
        may_be_litres = not unit and text.endswith(("L", "l"))
        is_volume = may_be_litres and any(test.unit == "mL" for test in candidates(result.variable))
        result.quantity = read_quantity(text.removesuffix("+") if result.is_age else text, unit, is_volume)
        if result.quantity:
            unit, result.change = result.quantity.unit, result.quantity.change
        else:
            result.word, result.change = read_words(text)
            unit = None if result.word else unit
    elif "=" in code and not result.values:  # as a clean table holds a result in words
        code, _, result.word = code.partition("=")
    result.variable = Variable(system, code, unit and spell_unit(unit), concept)
    return [result]


def _read_nones(results: list[Result]) -> None:
    """None is a result beside words such as Large, and Python's missing value beside nothing but numbers."""
    numeric = {result.variable[:2] for result in results if result.values or result.quantity}
    worded = {result.variable[:2] for result in results if result.word}
    for result in results:
        is_none = (result.written_text or "").strip() == "None" and result.variable.system != PATIENT
        if is_none and (result.variable[:2] in worded or result.variable[:2] not in numeric):
            result.word, result.variable = "none", result.variable._replace(unit=None)


def _decimal_votes(results: list[Result]) -> Counter[Mark]:
    """How many results can be read with only the one decimal mark: 7,4 and 1.250,5 vote for the comma."""
    votes: Counter[Mark] = Counter()
    for result in results:
        if result.quantity and len(marks := result.quantity.decimal_marks) == 1:
            votes[marks[0]] += result.count
        elif not result.is_ambiguous:
            votes["."] += sum(count for value, count in result.values.items() if value % 1 > 0)
    return votes


def _decimal_mark(
    unclear: list[Result], votes: Counter[Mark], all_votes: Counter[Mark], tests: Sequence[LabTest]
) -> Mark:
    """Which mark a variable uses for decimals, so that its results such as 1,200 and 250.000 can be read.

    Its other results tell best, and then which reading is plausible for its test. Failing both, three digits
    after a comma are thousands, and so are those after a point where the data has decimal commas.
    """
    if votes[","] != votes["."]:
        return votes.most_common(1)[0][0]
    unit = unclear[0].variable.unit
    units = [(test, each) for test in tests for each in ([unit] if unit else test.units)]
    shares = {}
    for mark in get_args(Mark):
        values: Counter[float] = Counter()
        for result in unclear:
            values.update(result.values_if(mark))
        shares[mark] = max((plausible_share(test, each, values) for test, each in units), default=0)
    if abs(shares[","] - shares["."]) >= 0.5:
        return "," if shares[","] > shares["."] else "."
    has_points = any(not result.quantity or "." in result.quantity.digits for result in unclear)
    return "," if has_points and all_votes[","] > all_votes["."] else "."


def _read_number(result: Result, decimal_mark: Mark) -> None:
    result.values = result.values_if(decimal_mark)
    if result.quantity:
        result.number = result.quantity.number(decimal_mark)
    if not result.is_ambiguous:
        return
    if result.quantity and "," in result.quantity.digits:
        result.change = f"a result such as 1,200, read as {1.2 if decimal_mark == ',' else 1200}"
    elif decimal_mark == ",":
        result.change = "a result such as 1.200, read as 1200"
        result.scale = 1 if result.quantity else 1000
