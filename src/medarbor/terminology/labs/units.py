"""Units: one spelling for each, and what each measures."""

import re
import unicodedata
from collections import defaultdict
from functools import cache, lru_cache
from typing import NamedTuple

# Each unit's spelling in the event table, then others for exactly the same quantity, in lower case without
# spaces. Stored runs hold these spellings, so a new one belongs in `_SIZES` instead.
_SPELLINGS = {
    "%": "percent pct",
    "mmHg": "mm[hg] torr",
    "cmH2O": "cm[h2o]",
    "Cel": "c °c degc deg.c celsius degreescelsius degreecelsius",
    "[degF]": "f °f degf deg.f fahrenheit degreesfahrenheit degreefahrenheit",
    "/min": "bpm 1/min perminute beats/min breaths/min insp/min {beats}/min {breaths}/min beats/minute",
    "10*9/L": "10^9/l x10^9/l x10*9/l 10e9/l x10e9/l k/ul 10*3/ul 10^3/ul x10^3/ul x10e3/ul "
    "10e3/ul thou/ul k/mm3",
    "10*12/L": "10^12/l x10^12/l 10e12/l m/ul 10*6/ul 10^6/ul x10^6/ul x10e6/ul mill/ul",
    "U/L": "iu/l [iu]/l units/l unit/l",
    "mIU/L": "m[iu]/l uiu/ml u[iu]/ml uu/ml mu/l",
    "ng/mL": "ug/l",
    "pg/mL": "ng/l",
    "g/dL": "gm/dl",
    "kg": "kgs kilogram kilograms",
    "lb": "lbs [lb_av] pound pounds",
    "cm": "centimeter centimeters centimetre centimetres",
    "in": "inch inches [in_i]",
    "kg/m2": "kg/m^2 kg/m²",
    "s": "sec secs second seconds",
    "mL": "cc",
    "a": "y yr yrs year years",
    "mo": "month months",
    "wk": "week weeks",
    "d": "day days",
}
_AS_THEY_ARE = (
    "mg/dL mg/L g/L ug/dL ug/mL ng/dL mmol/L umol/L nmol/L pmol/L mEq/L mL/min L/min mm/h fL pg kPa mOsm/kg"
)
SPELT_UNITS = {unit.lower(): unit for unit in (*_SPELLINGS, *_AS_THEY_ARE.split())} | {
    other: unit for unit, others in _SPELLINGS.items() for other in others.split()
}
_MICRO = re.compile(r"[\u00b5\u03bc]|\bmc(?=[gl]\b|mol)", re.IGNORECASE)
_SHOWN = {"Cel": "°C", "[degF]": "°F", "[pH]": "", "{score}": "", "{ratio}": "", "/[HPF]": "/hpf"}

# For each quantity, its units by their size. They are in lower case, without spaces, dots or brackets.
_SIZES: dict[str, dict[float, str]] = {
    "mass": {
        1e3: "kg",
        453.59237: "lb",
        28.349523: "oz oz_av ounce ounces",
        1: "g gm gram grams",
        1e-3: "mg",
        1e-6: "ug",
        1e-9: "ng",
        1e-12: "pg pg/cell",
    },
    "moles": {1: "mol", 1e-3: "mmol mmoles", 1e-6: "umol umoles micromol", 1e-9: "nmol", 1e-12: "pmol"},
    "equivalents": {1e-3: "meq mval"},
    "activity": {
        1e3: "ku kiu",
        60: "ukat",
        1: "u iu ui unit units",
        0.06: "nkat",
        1e-3: "mu miu",
        1e-6: "uu uiu",
    },
    "count": {1: "# 1 cells cell", 1e3: "k th thou thous thousand thousands 1000", 1e6: "m mil mill million"},
    "volume": {
        1: "l liter litre liters litres",
        0.1: "dl 100ml",
        1e-3: "ml",
        1e-6: "ul mm3 cumm cmm",
        1e-9: "nl",
        1e-12: "pl",
        1e-15: "fl um3",
    },
    "length": {100: "m meter metre meters metres", 30.48: "ft feet", 2.54: "in in_i", 1: "cm", 0.1: "mm"},
    "pressure": {7.500617: "kpa", 1: "mmhg", 0.750062: "mbar hpa", 0.735559: "cmh2o cmh20"},
    "fraction": {100: "1 l/l fraction ratio proportion", 1: "% vol% /100wbc"},
    "number": {1: "1 score points point ratio ph inr unit units phunits unitless nounits"},
    "rate": {1: "/min min-1 b/min br/min /minute breaths/minute beatsperminute breathsperminute rpm brpm"},
    "flow": {1: "l/min lpm", 1e-3: "ml/min"},
    "filtration": {1: "ml/min/173m2 ml/min/173 ml/min/173sqm ml/min/173_m2"},
    "speed": {1: "mm/h mm/hr mm/hour"},
    "osmolality": {1: "mosm/kg mosmol/kg mosm/kgh2o"},
    "celsius": {1: "cel degreesc degreec centigrade"},
    "fahrenheit": {1: "degf degreesf degreef"},
    "time": {1: "s"},
    "mass per area": {1: "kg/m2"},
    "per field": {1: "/hpf #/hpf cells/hpf"},
    "mass ratio": {1e3: "mg/mg g/g", 1: "mg/g ug/mg"},
    "mole ratio": {1: "mmol/mol"},
    "mass per mole": {1: "mg/mmol g/mol"},
}
# Abbreviations of concentrations. G/L is giga per litre in some laboratories, and grams in others.
_ABBREVIATIONS = {
    "mg%": "mg/dl",
    "g%": "g/dl",
    "gm%": "g/dl",
    "mm": "mmol/l",
    "um": "umol/l",
    "g/l": "10*9/l",
    "giga/l": "10*9/l",
    "t/l": "10*12/l",
}
_POWER_OF_TEN = re.compile(r"[x*]?10[*^e]?(3|6|9|12)(?:cells)?")


class Measure(NamedTuple):
    """What a unit measures, such as "mass/volume", and its size beside the other units of that quantity."""

    quantity: str
    size: float


def spell_unit(unit: str) -> str:
    unit = _MICRO.sub("u", " ".join(unit.split()))
    # In French and German laboratories, G/L is giga per litre.
    return unit if unit in ("G/L", "G/l") else SPELT_UNITS.get(unit.lower().replace(" ", ""), unit)


def show_unit(unit: str) -> str:
    """A unit as people write it. A score or a ratio has none."""
    return _SHOWN.get(unit, unit.replace("10*", "10^"))


def show_value(value: float, unit: str | None) -> str:
    """To four digits, since a converted value has more than were measured."""
    number = f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{number} {show_unit(unit or '')}".strip()


def is_unit(text: str) -> bool:
    """Whether what follows a number is its unit. In 2nd and 120/80 it is not."""
    if spell_unit(text).lower() in SPELT_UNITS or (measures(text) and not text.isdigit()):
        return True
    return bool(re.search(r"^[^/]*[^\W\d]/[^\W\d]|^/[^\W\d]", text))


@lru_cache(maxsize=4096)
def measures(unit: str) -> tuple[Measure, ...]:
    """Everything that a unit can mean: mm is a length or millimolar, and only the test can tell which."""
    key = unicodedata.normalize("NFKC", spell_unit(unit)).lower().replace("\u00d7", "x")
    key = re.sub(r"[\s.,()\[\]{}]|\^(?=[23]$)", "", key)
    found = _simple_measures(key)
    for spelling in (key, _ABBREVIATIONS.get(key, "")):
        amount, slash, volume = spelling.partition("/")
        litres = dict(_simple_measures(volume)).get("volume")
        if slash and litres:
            amounts = _simple_measures(amount or "#")
            found += [Measure(f"{quantity}/volume", size / litres) for quantity, size in amounts]
    return tuple(found)


def _simple_measures(key: str) -> list[Measure]:
    if power := _POWER_OF_TEN.fullmatch(key):
        return [Measure("count", 10.0 ** int(power[1]))]
    return list(_measures_by_spelling().get(key, ()))


@cache
def _measures_by_spelling() -> dict[str, list[Measure]]:
    found = defaultdict(list)
    for quantity, sizes in _SIZES.items():
        for size, spellings in sizes.items():
            for spelling in spellings.split():
                found[spelling].append(Measure(quantity, size))
    return dict(found)
