"""The built-in table of tests. The header of tables/labs.toml describes its fields."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from medarbor.errors import MedarborError
from medarbor.terminology.labs.units import measures, show_unit, show_value, spell_unit
from medarbor.terminology.sources import TABLES

TEST, PANEL = "TEST", "PANEL"
"""The systems of the table's own nodes, such as TEST:creatinine under PANEL:kidney."""
UNIT_MARK = " |"
"""Stands between the code and the unit in the node of a test that is not known: `LAB:zinc |ug/dL`."""
DIGITS = 6
"""A converted value is rounded to so many significant digits."""
_CODE_SYSTEMS = ("LOINC", "MIMIC", "EICU", "CLIF")

Range = tuple[float, float]


class Conversion(NamedTuple):
    """A value in the usual unit is `value * factor + offset`."""

    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class LabTest:
    id: str
    key: str
    """The id, but for another way of weighing the same test: urea is read as urea nitrogen."""
    name: str
    unit: str
    panel: str
    panel_name: str
    specimen: str | None
    possible: Range = field(compare=False)
    typical: Range = field(compare=False)
    other_units: tuple[str, ...] = field(default=(), compare=False)
    molar_mass: float | None = None
    valence: int | None = None
    mass_share: float = 1.0
    """The part of a reported mass that counts, such as the nitrogen in urea."""
    conversions: Mapping[str, tuple[float, float]] = field(default_factory=dict, compare=False)
    names: tuple[str, ...] = field(default=(), compare=False)
    codes: tuple[tuple[str, str], ...] = field(default=(), compare=False)

    @property
    def node(self) -> str:
        return f"{TEST}:{self.id}"

    @property
    def panel_node(self) -> str:
        return f"{PANEL}:{self.panel}"

    @property
    def units(self) -> tuple[str, ...]:
        """The units in common use, the usual one first. Any other size of these converts too."""
        return (self.unit, *self.other_units)

    def conversion(self, unit: str) -> Conversion | None:
        """From this unit to the usual one, if it measures this test."""
        for special, conversion in self.conversions.items():
            if _is_same_unit(unit, special):
                return Conversion(*conversion)
        usual = measures(self.unit)[0]
        per_mole = {
            "moles/volume": 1.0,
            "mass/volume": self.molar_mass,
            "equivalents/volume": self.valence,
        }
        for quantity, size in measures(unit):
            factor = size / usual.size * (self.mass_share if quantity == "mass/volume" else 1)
            if quantity == usual.quantity:
                return Conversion(float(f"{factor:.12g}"))
            if (given := per_mole.get(quantity)) and (wanted := per_mole.get(usual.quantity)):
                return Conversion(float(f"{factor * wanted / given:.12g}"))
        return None

    def to_usual(self, value: float, unit: str | None, difference: bool = False) -> float:
        """A value, or a difference between two values, in the usual unit."""
        conversion = Conversion() if unit is None else self.conversion(unit)
        if conversion is None:
            units = " or ".join(filter(None, map(show_unit, self.units))) or "no unit"
            raise MedarborError(f"{self.name} is not measured in {unit}.", f"Use {units}.")
        if conversion == Conversion():
            return value
        converted = value * conversion.factor + (0 if difference else conversion.offset)
        return _rounded(converted)

    def in_unit(self, usual: Range, unit: str) -> Range:
        """A range in the usual unit, in another of the test's."""
        factor, offset = self.conversion(unit) or Conversion()
        return _rounded((usual[0] - offset) / factor), _rounded((usual[1] - offset) / factor)


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def _is_same_unit(first: str, second: str) -> bool:
    if measures(first) and measures(second):
        return bool(set(measures(first)) & set(measures(second)))
    return _letters(first) == _letters(second)


def _letters(unit: str) -> str:
    return "".join(filter(str.isalnum, spell_unit(unit).lower()))


@cache
def all_tests() -> dict[str, LabTest]:
    """Every test, by its key."""
    panels = tomllib.loads((TABLES / "labs.toml").read_text("utf-8"))
    tests: dict[str, LabTest] = {}
    for panel_id, panel in panels.items():
        for key, entry in panel["tests"].items():
            codes = tuple((system, str(code)) for system in _CODE_SYSTEMS for code in entry.pop(system, ()))
            if "same_as" in entry:
                same = tests[entry["same_as"]]
                share = same.molar_mass / entry["molar_mass"]
                tests[key] = replace(same, key=key, mass_share=share, names=(), codes=codes)
                continue
            fields: dict[str, Any] = {"specimen": panel.get("specimen")}
            fields |= {name: tuple(it) if isinstance(it, list) else it for name, it in entry.items()}
            tests[key] = LabTest(key, key, panel=panel_id, panel_name=panel["name"], codes=codes, **fields)
    return tests


@cache
def _tests_by_code() -> dict[tuple[str, str], LabTest]:
    return {
        (system, code.lower()): test
        for test in all_tests().values()
        for system, code in ((TEST, test.key), *test.codes)
    }


def test_of_code(system: str, code: str | int) -> LabTest | None:
    """The test of a LOINC code, or of an identifier of MIMIC, eICU, CLIF or this table."""
    return _tests_by_code().get((system.upper(), str(code).lower()))


def test_of_node(node: str) -> LabTest | None:
    """The test of a model's variable such as TEST:creatinine, or TEST:urine_ketones=large."""
    system, _, code = node.partition(":")
    return all_tests().get(code.partition("=")[0]) if system == TEST and UNIT_MARK not in code else None


def name_of_node(node: str) -> str:
    """The name of one of the table's own nodes, or else ""."""
    if node.startswith(f"{PANEL}:"):
        return next((test.panel_name for test in all_tests().values() if test.panel_node == node), "")
    return describe(node) if test_of_node(node) else ""


def describe(node: str, value: float | None = None, name: str = "") -> str:
    """A model's variable and its value in words: "Creatinine, 3.4 mg/dL". `name` serves an unknown test."""
    code, _, unit = node.partition(":")[2].partition(UNIT_MARK)
    code, _, word = code.partition("=")
    if test := test_of_node(node):
        name, unit = test.name, test.unit
    if value is None or math.isnan(value):
        return f"{name or code}, {word}" if word else name or code
    return f"{name or code}, {show_value(value, unit)}"
