"""A column of the user's attributes as groups: a name is a group, and a quantity is cut into bands."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from medarbor.events.observations import OLDEST, SHIFTED_AGES
from medarbor.features.ragged import Flags, Floats
from medarbor.report.groups import AGES, NOT_GIVEN, Grouping, band_names, natural

log = logging.getLogger("medarbor")

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"]
_MISSING_NUMBER = ["none", "unknown", "missing", "?", "-", "."]
"""Among words, these are answers: "None" may be someone's insurance."""
_SENTINELS = (-1, -9, -99, -999, -9999)
_FEW_VALUES = 12
_NUMBER = r"[-+]?(?:\d[\d.,' ]*\d|\d|[.,]\d+)(?:e[-+]?\d+)?"
_BOUNDED = re.compile(rf"(<=|>=|<|>)? *({_NUMBER}) *(?:(\+)|(?:-|to) *({_NUMBER}))?")
_SIGNS = str.maketrans(
    {"\u2264": "<=", "\u2265": ">=", "\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " "}
)
_PLACES_AND_PEOPLE = (
    "zip|postal|fips|tract|county|state|region|hospital|hosp|site|cent(er|re)|facility|clinic|practice|"
    "department|dept|ward|unit|icu|provider|physician|surgeon|drg"
)
_IDENTIFIER = re.compile(rf"\w*(id|code|npi)|(\w+_)?({_PLACES_AND_PEOPLE})(_?(no|nr|num|number|key|\d+))?")
_NO_IDENTIFIER = re.compile(r"\w*(oid|lipid|fluid|acid|covid|morbid|paid|valid)")
_AMOUNTS = {"count", "n", "days", "hours", "los", "distance", "visits", "in", "to", "per"}
_IN_A_YEAR = {"y": 1, "m": 12, "w": 365.25 / 7, "d": 365.25, "h": 24 * 365.25}
_AGE_UNIT = r"(y|yrs?|years?|m|mos?|mths?|months?|w|wks?|weeks?|d|days?|h|hrs?|hours?)"


def grouping_of(cells: pl.Series) -> Grouping:
    """`cells` are text, one for each patient."""
    written, words = cells.fill_null(""), re.findall(r"[^\W_]+", cells.name.lower())
    texts, firsts, places = np.unique(written.str.to_lowercase(), return_index=True, return_inverse=True)
    is_age = any(re.fullmatch(rf"age{_AGE_UNIT}?", word) for word in words)
    low, high = _bounds([_in_years(text) if is_age else text for text in texts])
    given, numeric = ~np.isin(texts, _MISSING), ~np.isnan(low)
    filled = given & ~np.isin(texts, _MISSING_NUMBER)
    if mostly_numbers := numeric[places].sum() > filled[places].sum() / 2:
        given = filled
    exact = low == high
    is_quantity = len(set(low[exact])) > _FEW_VALUES or (is_age and low[exact].max(initial=0) > AGES[0])
    if not mostly_numbers or not is_quantity or _is_identifier(words, texts.tolist()):
        order = sorted(range(len(texts)), key=lambda i: natural(texts[i]))
        names, groups = written.gather(firsts[order]).to_list(), np.argsort(order)
    else:
        in_years = is_age and _is_in_years(words, low[exact])
        coded = _stand_for_missing(low, high, in_years=in_years)
        if count := int(coded[places].sum()):
            log.warning(f'{count:,} values of {cells.name} are -1 or the like, and count as "not given".')
        given &= ~coded
        edges, names = (AGES, band_names(AGES)) if in_years else _bands(low[places][(given & exact)[places]])
        names += ["in no one band", "not a number"]
        first, last = (np.searchsorted(edges, end, side="right") for end in (low, high))
        groups = np.where(numeric, np.where(first == last, first, len(names) - 2), len(names) - 1)
    return Grouping(cells.name, [*names, NOT_GIVEN], np.where(given, groups, len(names))[places])


def _is_identifier(words: list[str], texts: Sequence[str]) -> bool:
    """Such as hospitalid, home_zip or a column with zeros in front, and not lipid or hospital_charges."""
    name = "_".join(words)
    named = _IDENTIFIER.fullmatch(name) and not _NO_IDENTIFIER.fullmatch(name) and not _AMOUNTS & set(words)
    return bool(named) or "id" in words or any(re.fullmatch(r"0\d{2,}", text) for text in texts)


def _in_years(age: str) -> str:
    """Such as 0.5 for "6 months"."""
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) *{_AGE_UNIT}", age)
    return str(float(match[1]) / _IN_A_YEAR[match[2][0]]) if match else age


def _is_in_years(words: list[str], ages: Floats) -> bool:
    """Whether the usual bands suit these distinct ages: not those of children alone, nor of another unit."""
    units = (re.fullmatch(rf"(?:age)?{_AGE_UNIT}", word) for word in words)
    if any(unit[1][0] != "y" for unit in units if unit) or any(word.startswith("gest") for word in words):
        return False
    return bool(ages[~_is_no_age(ages)].max(initial=0) > AGES[0] and _is_no_age(ages).mean() < 0.1)


def _is_no_age(years: Floats) -> Flags:
    """MIMIC's 300 is an age."""
    return (years > OLDEST) & ((years < SHIFTED_AGES[0]) | (years > SHIFTED_AGES[1]))


def _stand_for_missing(low: Floats, high: Floats, *, in_years: bool) -> Flags:
    """An age below 0 or of 999, and -1 or -99 where nothing else is negative."""
    negative: Flags = (low == high) & (low < 0)
    if in_years:
        return negative | _is_no_age(low)
    return negative & np.isin(low[negative], _SENTINELS).all()


def _bands(numbers: Floats) -> tuple[Sequence[float], list[str]]:
    """Edges at the quartiles, and the bands' names. A least value that many have, such as 0, stands alone."""
    least = float(numbers.min())
    if np.quantile(numbers, 0.25) > least:
        edges = _rounded_quantiles(numbers, [0.25, 0.5, 0.75])
        return edges, band_names(edges)
    others = numbers[numbers > least]
    edges = [edge for edge in _rounded_quantiles(others, [1 / 3, 2 / 3]) if edge > least]
    names = [f"over {least:g}, {name}" if not i else name for i, name in enumerate(band_names(edges))]
    return [np.nextafter(least, np.inf), *edges], [f"{least:g}", *(names or [f"over {least:g}"])]


def _rounded_quantiles(numbers: Floats, shares: list[float]) -> list[float]:
    """So that they read well, and are no one patient's value."""
    edges = np.quantile(numbers, shares)
    spread = edges[-1] - edges[0] or np.ptp(numbers) or 1
    digits = -int(np.floor(np.log10(spread / 2)))
    if (numbers % 1 == 0).all():
        digits = min(digits, 0)
    return sorted({round(float(edge), digits) for edge in edges})


def _bounds(texts: Sequence[str]) -> Floats:
    """The least and the greatest number that each text allows, as in 64,9 or <18 or 90+ or 18-39; else NaN.

    The comma of 1,200 groups digits, unless the column has a comma that can only be a decimal one.
    """
    matches = [_BOUNDED.fullmatch(text.translate(_SIGNS)) for text in texts]
    written = [number for match in matches if match for number in (match[2], match[4]) if number]
    grouped = r"[-+]?[1-9]\d{0,2}([%s]\d{3})+([%s]\d+)?"
    comma = any("," in each and not re.fullmatch(grouped % (",", "."), each) for each in written)
    between, point = (".' ", ",") if comma else (",' ", ".")

    def number(text: str) -> float:
        if re.fullmatch(grouped % (between, point), text):
            text = re.sub(f"[{between}]", "", text)
        try:
            return value if np.isfinite(value := float(text.replace(",", "."))) else np.nan
        except ValueError:
            return np.nan

    def ends(match: re.Match[str]) -> tuple[float, float]:
        sign, value = match[1] or "", number(match[2])
        if sign.startswith("<"):
            return -np.inf, value if "=" in sign else np.nextafter(value, -np.inf)
        return value, np.inf if sign or match[3] else number(match[4] or match[2])

    found = np.array([ends(match) if match else (np.nan, np.nan) for match in matches])
    return np.where(np.isnan(found).any(1), np.nan, found.T)
