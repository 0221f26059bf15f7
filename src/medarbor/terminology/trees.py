"""Each built-in system's own tree: a code's one parent, and its name.

A code is placed by its spelling, so retired, new and incomplete codes have a place too.
"""

import re
from bisect import bisect_left, bisect_right
from functools import cache
from itertools import takewhile

from medarbor.terminology import sources
from medarbor.terminology.codes import category, is_code
from medarbor.terminology.drugs.ingredients import drug_name

_ATC_LENGTHS = (1, 3)
_LINKING_WORDS = {
    ",",
    "and",
    "by",
    "due",
    "for",
    "from",
    "in",
    "into",
    "of",
    "on",
    "or",
    "to",
    "using",
    "with",
}


def parent(system: str, code: str) -> str | None:
    """The code, section or chapter directly above, in the same system."""
    if system in ("ICD9CM", "ICD9PROC"):
        return _icd9_parent(system, code)
    if system == "ICD10CM":
        return _icd10_parent(code)
    if not is_code(system, code) or len(code) == 1:
        return None
    if system == "ATC" and len(code) > 4:
        return code[:4]  # a drug's subgroup is its second parent
    if system == "ATC":
        return code[: max(length for length in _ATC_LENGTHS if length < len(code))]
    return code[: min(len(code) - 1, 4)]  # ICD-10-PCS: section, body system, operation, body part


def name(system: str, code: str) -> str:
    """The name of a code, section or chapter, or "" if none is known."""
    if system == "ATC":
        return drug_name(code)
    if system in ("ICD9CM", "ICD9PROC"):
        return _icd9_name(system, code)
    if system == "ICD10CM":
        return sources.icd10_tabular().names.get(code) or sources.billable_names(system).get(code, "")
    if system == "ICD10PCS":
        return _pcs_name(code)
    return ""


def starting_with(codes: list[str], prefix: str) -> list[str]:
    """Those of the sorted codes that start with the prefix."""
    return codes[bisect_left(codes, prefix) : bisect_right(codes, prefix + "\U0010ffff")]


def members(system: str, prefix: str) -> list[str]:
    """The complete ICD codes that start with the prefix."""
    return starting_with(_sorted_codes(system), prefix)


@cache
def _sorted_codes(system: str) -> list[str]:
    return sorted(sources.billable_names(system))


@cache
def _icd9_ranges(system: str) -> list[tuple[str, str]]:
    """The sections and chapters, each after all those that lie within it."""
    spans = (key.partition("-") for key in reversed(sources.own_table(system.lower())))
    return [(first, last) for first, _, last in spans if last]


def _icd9_parent(system: str, code: str) -> str | None:
    if is_code(system, code):
        if code != category(system, code):
            return code[: min(len(code) - 1, 4 if system == "ICD9PROC" else 5)]
        span = (code, code)
    elif "-" in code and code in sources.own_table(system.lower()):
        span = code.partition("-")[::2]
    else:
        return None
    for first, last in _icd9_ranges(system):
        if first <= span[0] and span[1] <= last and f"{first}-{last}" != code:
            return f"{first}-{last}"
    return None


def _icd10_parent(code: str) -> str | None:
    tabular = sources.icd10_tabular()
    if code in tabular.above or not is_code("ICD10CM", code):
        return tabular.above.get(code)
    if len(code) > 3:
        prefixes = (code[:length] for length in range(len(code) - 1, 3, -1))
        return next((prefix for prefix in prefixes if prefix in tabular.names), code[:3])
    spans = [key for key in tabular.above if "-" in key] + tabular.chapters
    within = (span for span in spans if span[:3] <= code <= span[4:])
    return next(within, next((span for span in tabular.chapters if span[0] == code[0]), None))


def _icd9_name(system: str, code: str) -> str:
    """CMS names only complete codes, so a group of them is named by their shared words or by its parent."""
    listed = sources.billable_names(system).get(code) or sources.own_table(system.lower()).get(code)
    if listed or not is_code(system, code) or not members(system, code):
        return listed or ""
    head = category(system, code)
    shared = _shared_words(system, code)
    if len(shared.split()) < 2:
        shared = _icd9_name(system, _icd9_parent(system, code) or "").removesuffix(f" ({head})")
    return f"{shared} ({code if code == head else f'{head}.{code[len(head) :]}'})"


def _pcs_name(code: str) -> str:
    """ICD-10-PCS names are composed, so a table or row is named by the words that its codes start with."""
    own = sources.own_table("icd10pcs")
    listed = own.get(code) or sources.billable_names("ICD10PCS").get(code)
    if listed or not is_code("ICD10PCS", code) or not members("ICD10PCS", code):
        return listed or ""
    shared = _shared_words("ICD10PCS", code)
    if len(code) == 3 and code[:2] in own and shared:
        return f"{own[code[:2]]}: {shared}"
    return shared or f"{_pcs_name(code[:-1])} ({code})"


def _shared_words(system: str, prefix: str) -> str:
    """The words that the names of all the codes with this prefix start with."""
    names = sources.billable_names(system)
    split = [re.findall(r" ?[^ ,]+|,", names[code]) for code in members(system, prefix)]
    words = [same[0] for same in takewhile(lambda each: len(set(each)) == 1, zip(*split, strict=False))]
    while words and words[-1].strip() in _LINKING_WORDS:
        words.pop()
    return "".join(words)
