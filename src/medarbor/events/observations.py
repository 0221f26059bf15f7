"""Clean labs, vital signs and other facts: their codes, their results as numbers or words, and their units.

How a result is read can depend on the other results of its test. So each distinct result is counted,
`decide` settles each once for the whole data, and `Labs.clean` applies that to any rows.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from medarbor.errors import Note, option
from medarbor.events.frames import frame_of, only, select_distinct, with_each_match, with_series, without
from medarbor.events.labs.mapping import (
    BY_RUN,
    EXCLUDED,
    NOT_KNOWN,
    OUT_OF_RANGE,
    STAND_INS,
    LabMap,
    Reading,
    Readings,
    SourceTerms,
    Variable,
)
from medarbor.events.labs.results import (
    THREE_DECIMALS,
    WRITTEN,
    Result,
    distinct_results,
    read_results,
    spell_fact,
)
from medarbor.events.labs.review import Reviewed
from medarbor.events.labs.text import AMBIGUOUS
from medarbor.events.raw import Terms
from medarbor.events.schema import PATIENT
from medarbor.events.spelling import NO_CODE
from medarbor.terminology.labs.table import DIGITS, Conversion, Range

OLDEST = 125
# MIMIC-III moves the birth of those over 89 to 300 years before their first admission.
SHIFTED_AGES = (290, 320)
HIDDEN_AGE = 90
SHIFTED = f"an age of about 300, which hides one over 89, read as {HIDDEN_AGE}"
IMPOSSIBLE = "an impossible value"

_VALUE = pl.col("value")
_ROUNDED = pl.when(_VALUE.is_in(STAND_INS)).then(_VALUE).otherwise(_VALUE.round_sig_figs(2))
_CELLS = _VALUE.cast(pl.String)
_NUMBER = _CELLS.cast(pl.Float64, strict=False)
_NUMBER_AND_TEXT = {
    "value": _NUMBER.fill_nan(None),
    "text": pl.when(_NUMBER.is_null())
    .then(_CELLS)
    .when(_CELLS.str.contains(f"^{AMBIGUOUS}$"))
    .then(pl.lit(THREE_DECIMALS)),
}
_YEARS_IN = {"a": 1.0, "mo": 1 / 12, "wk": 7 / 365.25, "d": 1 / 365.25}


class _Decision(NamedTuple):
    """What becomes of the rows with one `key`. Their values are multiplied by `scale`, and must then lie from
    `low` to `high`. `factor` and `offset` convert them to the test's usual unit."""

    key: int
    system: str | None = None
    code: str | None = None
    unit: str | None = None
    concept: str | None = None
    test: str | None = None
    change: str | None = None
    reason: str | None = None
    is_age: bool = False
    number: float = math.nan
    scale: float = 1
    low: float = -math.inf
    high: float = math.inf
    factor: float = math.nan
    offset: float = 0


_WORDS = ["system", "code", "unit", "concept", "test"]
_DECISIONS = (
    {"result_key": pl.UInt64()}
    | dict.fromkeys((*_WORDS, "change", "reason"), pl.String())
    | {"is_age": pl.Boolean()}
    | dict.fromkeys(("number", "scale", "low", "high", "factor", "offset"), pl.Float64())
)


def split_values(rows: pl.DataFrame) -> pl.DataFrame:
    """`value` as a number where it is plainly one, and any other result as `text`.

    Rows that are written alike get the same `result_key`, which with `value` is all that `Labs.clean` needs.
    """
    if "value" not in rows:
        rows = rows.with_columns(value=pl.lit(None, pl.Float64))
    elif rows["value"].dtype.is_numeric():
        rows = rows.with_columns(_VALUE.cast(pl.Float64).fill_nan(None))
    else:
        rows = with_series(rows, *select_distinct(rows[["value"]], **_NUMBER_AND_TEXT))
    said = [name for name in WRITTEN if name in rows.columns and rows[name].count()]
    # Hashing only these is quicker. The seed keeps batches apart that fill other columns.
    seed = sum(2 ** WRITTEN.index(name) for name in said)
    keys = rows[said].hash_rows(seed) if said else pl.zeros(rows.height, pl.UInt64, eager=True)
    return rows.hstack([keys.alias("result_key")])


def rounded_results(rows: pl.DataFrame) -> pl.DataFrame:
    """The cells of rows from `split_values`, with each value at two digits, so that few rows differ."""
    rounded = select_distinct(rows[["value"]], value=_ROUNDED)
    return only(rows, ("result_key", *WRITTEN)).hstack(rounded)


class Measured(NamedTuple):
    """All that a lab map needs to know of a variable."""

    variable: Variable
    rows: int
    values: dict[float, int]
    terms: SourceTerms


@dataclass(frozen=True)
class Labs:
    """What was decided about a source's observations."""

    decisions: pl.DataFrame
    """A row for each way in which a result is written, and two for a blood pressure, by their key."""
    measured: Sequence[Measured]
    """The commonest first."""
    lab_map: LabMap

    @cached_property
    def variables(self) -> list[Reviewed]:
        """How each variable is read, but for age and sex."""
        return [
            Reviewed(it, self.lab_map.read(it, values, terms), rows, sum(values.values()), terms.name)
            for it, rows, values, terms in self.measured
            if it.code not in ("age", "sex") or it.system != PATIENT
        ]

    @cached_property
    def words(self) -> pl.DataFrame:
        """The text of each decision's rows: `kind`, `system`, `code`, `unit`, `concept` and `test`."""
        return self.decisions[_WORDS].with_columns(kind=pl.lit("observation"))

    def clean(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows from `split_values`, with a clean `value`, and their place among the `words`.

        They gain their `test_value` in the test's usual unit, a number for their `variable`, and perhaps a
        `change` that was made or a `reason` to leave them out.

        | code  | value | text   | unit   |    | code         | value | unit   | test          | test_value |
        | creat | 300.6 |        | µmol/l | -> | creat        | 300.6 | umol/L | creatinine    | 3.40039    |
        | BP    |       | 120/80 |        |    | BP systolic  | 120   |        | systolic_p... | 120        |
                                               | BP diastolic | 80    |        | diastolic_... | 80         |
        """
        rows, places = with_each_match(rows, self.decisions["result_key"])
        words, index = pl.Series("words", places), places.astype(np.intp)

        def each_row(name: str) -> NDArray[Any]:
            return self.decisions[name].to_numpy().take(index)

        value = rows["value"].to_numpy()
        value = np.where(np.isnan(value), each_row("number"), value)
        scaled = np.flatnonzero((scale := each_row("scale")) != 1)
        value[scaled] = (value[scaled] * scale[scaled]).round(9)
        shifted = each_row("is_age") & (SHIFTED_AGES[0] <= value) & (value <= SHIFTED_AGES[1])
        value[shifted] = HIDDEN_AGE
        impossible = np.isinf(value) | (value < each_row("low")) | (value > each_row("high"))
        factor = each_row("factor")
        usual = pl.Series("test_value", value * factor + each_row("offset"), nan_to_null=True)
        if len(converted := np.flatnonzero((factor < 1) | (factor > 1))):  # and so not NaN
            usual = usual.scatter(converted, usual.gather(converted).round_sig_figs(DIGITS))
        variables = self.decisions[["system", "code", "unit"]].hash_rows().alias("variable")
        columns = [words, variables[words], pl.Series("value", value, nan_to_null=True), usual]
        for name, where, mark in (("change", shifted, SHIFTED), ("reason", impossible, IMPOSSIBLE)):
            if self.decisions[name].count() or where.any():
                columns.append(_marked(self.decisions[name], words, where, mark))
        return with_series(without(rows, "result_key"), *columns)

    def test_names(self) -> dict[str, str]:
        """By `SYSTEM:code`, the name of the known test that most of a code's rows are."""
        readings = ((each.variable, each.reading.test) for each in reversed(self.variables))
        return {f"{variable.system}:{variable.code}": test.name for variable, test in readings if test}

    def for_a_run(self, shared_nodes: Collection[str]) -> LabMap:
        """The map that reads other data as this was read. It names only variables among `shared_nodes`.

        A user's row for a code that the data lacks is kept only if it names a test.
        """
        shared = [each for each in self.variables if each.variable.node() in shared_nodes]
        texts = {(it.variable.code.lower(), unit) for it in shared for unit in (it.variable.unit, None)}
        present = {each.variable.code.lower() for each in self.variables}
        given = [
            (variable, reading)
            for variable, reading in self.lab_map.given.rows
            if (variable.code.lower(), variable.unit) in texts
            or (reading.test and variable.code.lower() not in present)
        ]
        # What has no numbers says nothing of a unit, and nothing against a name.
        learnt = [
            (each.variable, each.reading._replace(rule=BY_RUN))
            for each in shared
            if each.numbers and each.reading.rule != NOT_KNOWN
        ]
        own = [each.variable for each in shared if not each.reading.unit]
        return LabMap(Readings(given), Readings(learnt), own)

    @property
    def notes(self) -> list[Note]:
        """Warnings about variables that look like a known test, and are not read as one."""
        remedy = f"Review them with inspect and {option('labs')}, and correct them with {option('lab_map')}."
        causes = {
            "are named like a known test but mostly lie outside its range": [
                it.variable for it in self.variables if it.reading.rule == OUT_OF_RANGE
            ],
            "are known tests whose unit is blank or not understood": [
                it.variable for it in self.variables if it.numbers and it.reading.test and not it.reading.unit
            ],
        }
        return [
            Note(
                f"Some variables {cause}, so each stays a variable of its own: "
                f"{', '.join(it.code for it in found[:5])}{', ...' * (len(found) > 5)}.",
                remedy,
                option="lab_map",
            )
            for cause, found in causes.items()
            if found
        ]


def _marked(remarks: pl.Series, places: pl.Series, where: NDArray[np.bool_], mark: str) -> pl.Series:
    """The remark at each of the places, or else the mark."""
    choices = pl.concat([remarks, pl.Series([mark])])
    choices = choices.cast(pl.Enum(choices.drop_nulls().unique()))  # which takes one byte a row
    return choices[pl.Series(np.where(where, np.uint32(len(remarks)), places.to_numpy()))]


def decide(
    counted: pl.DataFrame,
    terms: Callable[[pl.DataFrame], Terms] | None = None,
    lab_map: LabMap | None = None,
) -> Labs:
    """Settle how each distinct row of `rounded_results` is read, given its `count`.

    `terms` gives the source's names for a table of its codes.
    """
    lab_map = lab_map or LabMap()
    results, uncoded = distinct_results(counted)
    lab_map.read_ahead(results)
    source = _source_terms(results, terms)

    def terms_of(variable: Variable) -> SourceTerms:
        node = f"{variable.system}:{variable.code}"
        name = source.names.get(node) or source.names.get(variable.concept or "", "")
        return SourceTerms(name, source.parents.get(node, ()))

    by_variable = read_results(results, lambda it: lab_map.candidates(it, terms_of(it)))
    rows = {variable: sum(result.count for result in own) for variable, own in by_variable.items()}
    measured = []
    for variable in sorted(rows, key=lambda it: (-rows[it], it.node(), it.concept or "")):
        values: Counter[float] = Counter()
        for result in by_variable[variable]:
            values.update(result.values)
        measured.append(Measured(variable, rows[variable], values, terms_of(variable)))

    decisions = [_Decision(key, reason=NO_CODE) for key in uncoded]
    for each, spelling in zip(measured, lab_map.spellings([it.variable for it in measured]), strict=True):
        reading = lab_map.read(each.variable, each.values, each.terms)
        limits = lab_map.limits(each.variable, reading, each.values)
        decisions += (_decision(it, reading, limits, spelling) for it in by_variable[each.variable])
    decisions.sort(key=lambda decision: decision.key)
    return Labs(frame_of(decisions, _DECISIONS), measured, lab_map)


def _source_terms(results: list[Result], terms: Callable[[pl.DataFrame], Terms] | None) -> Terms:
    codes = {result.variable[:2] for result in results}
    concepts = (result.variable.concept.partition(":") for result in results if result.variable.concept)
    codes |= {(system, code) for system, _, code in concepts}
    if not terms or not codes:
        return Terms({}, {})
    return terms(pl.DataFrame(sorted(codes), {"system": pl.String, "code": pl.String}, orient="row"))


def _decision(result: Result, reading: Reading, limits: Range, spelling: Variable) -> _Decision:
    system, code, unit, _ = result.variable
    code = code if result.word is None else f"{code}={result.word}"
    code = spell_fact(code) if system == PATIENT else code
    is_age, scale = result.is_age, result.scale
    if is_age:
        limits = 0, OLDEST
        if unit in _YEARS_IN:
            scale, unit = scale * _YEARS_IN[unit], None
    conversion = reading.test.conversion(reading.unit) if reading.test and reading.unit else None
    test = reading.test.id if reading.test and (conversion or result.word) else None
    if test is None and not is_age and spelling.node(result.word) != result.variable.node(result.word):
        test, conversion = spelling.node(result.word), Conversion()
    return _Decision(
        result.key,
        system,
        code,
        unit,
        result.concept,
        test,
        change=result.change,
        reason=EXCLUDED if reading.rule == EXCLUDED else None,
        is_age=is_age,
        number=math.nan if result.number is None else result.number,
        scale=scale,
        low=limits[0],
        high=limits[1],
        factor=conversion.factor if conversion else math.nan,
        offset=conversion.offset if conversion else 0,
    )
