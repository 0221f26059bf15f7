"""How release 0.2.0 read a result in text, and which values it left out as impossible."""

import math
import re
from collections.abc import Sequence

from medarbor.events.labs.mapping import LabMap, Reading, Values, Variable, without_stand_ins
from medarbor.events.labs.results import Result
from medarbor.events.labs.text import BOUND, MOST_LETTERS, Quantity, read_pressures, read_words
from medarbor.io.text import column_key
from medarbor.terminology.labs.table import Range
from medarbor.terminology.labs.units import SPELT_UNITS, spell_unit

_STAND_INS = (-9999.0, -99999.0, -999999.0, 999999.0, 9999999.0, 99999999.0)
# The lowest and highest value in any unit, then LOINC codes and names.
_LIMITS = {
    (0, 400): "8867-4 heartrate pulse pulserate hr",
    (0, 300): "9279-1 respiratoryrate resprate",
    (0, 100): "2708-6 59408-5 spo2 sao2 o2sat oxygensaturation 4544-3 20570-8 hct hematocrit haematocrit "
    "3150-0 fio2 4548-4",
    (0, 500): "8480-6 8462-4 8478-0 sbp dbp map sysabp diasabp nisysabp nidiasabp nimap systolicbp "
    "diastolicbp systolicbloodpressure diastolicbloodpressure",
    (10, 320): "8310-5 temp temperature bodytemperature",
    (3, 10): "2744-1 2746-6 11558-4 5803-2",
    (0, 14): "ph",
    (3, 15): "9269-2",
    (0, math.inf): "29463-7 weight bodyweight 8302-2 height bodyheight 39156-5 bmi",
}
_OF_NAME = {column_key(name): limits for limits, names in _LIMITS.items() for name in names.split()}
_QUANTITY = re.compile(
    r"(?P<bound>[<>]=?|[≤≥]|less than|greater than)?\s*=?\s*"
    r"(?P<digits>[+-]?(?:\d[\d,]*(?:\.\d*)?|[.,]\d+)(?:e[+-]?\d+)?)\s*(?P<unit>(?:[^\W\d_]|[%°/]\D?)\S*)?",
    re.IGNORECASE,
)
# Thousands that can be nothing else: 1 200, 1'200, and 1.200 before a decimal comma.
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:(?:[\s']\d{3})+(?!\d)|(?:\.\d{3})+(?=,\d))")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_RATIO_OF_UNITS = re.compile(r"^[^/]*[^\W\d]/[^\W\d]|^/[^\W\d]")


class Format2LabMap(LabMap):
    def read_ahead(self, results: Sequence[Result]) -> None:
        """None was no result, 142 H and 3mm were words, and all tests shared one decimal mark."""
        has_decimal_commas = _has_decimal_commas({result.text for result in results})
        for result in results:
            text, unit = result.text, result.variable.unit
            if len(text) > MOST_LETTERS or read_pressures(result.variable.code, text):
                continue
            result.written_text = None
            number = text.removesuffix("+") if result.is_age else text
            if quantity := _quantity(number, unit, has_decimal_commas):
                result.quantity, unit, result.change = quantity, quantity.unit, quantity.change
            elif text:
                (result.word, result.change), unit = read_words(text), None
            result.variable = result.variable._replace(unit=unit)

    def limits(self, variable: Variable, reading: Reading, values: Values) -> Range:
        name = column_key(variable.code)
        # Digits name a test only in LOINC. Elsewhere they are the hospital's own numbers.
        is_named = name in _OF_NAME and (variable.system == "LOINC" or not name.isdigit())
        return without_stand_ins(_OF_NAME[name] if is_named else (-math.inf, math.inf), values, _STAND_INS)


def _has_decimal_commas(texts: set[str]) -> bool:
    """Whether 1,200 is 1.2: it is if most results with a comma, such as 7,4, can be nothing but decimals."""
    matches = (_QUANTITY.fullmatch(text) for text in texts if len(text) <= MOST_LETTERS)
    with_comma = [match["digits"] for match in matches if match and "," in match["digits"]]
    return 2 * sum(not _THOUSANDS.fullmatch(digits) for digits in with_comma) > len(with_comma)


def _quantity(text: str, unit: str | None, has_decimal_commas: bool) -> Quantity | None:
    text = _GROUPED.sub(lambda match: re.sub(r"\D", "", match[0]), text.replace("\u2212", "-"))
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    digits, own_unit = match["digits"], match["unit"]
    if own_unit not in (None, unit) and not _is_unit(own_unit):
        return None
    may_be_decimal = has_decimal_commas and "." not in digits and digits.count(",") == 1
    try:
        number = float(
            digits.replace(",", "" if _THOUSANDS.fullmatch(digits) and not may_be_decimal else ".")
        )
    except ValueError:
        return None
    return Quantity(f"{number:.17e}", own_unit or unit, BOUND if match["bound"] else None)


def _is_unit(text: str) -> bool:
    return spell_unit(text).lower() in SPELT_UNITS or bool(_RATIO_OF_UNITS.search(text))
