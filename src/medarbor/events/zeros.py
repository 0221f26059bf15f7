"""Notice ICD codes that a spreadsheet took for numbers: 0389 (septicaemia) becomes 389 (hearing loss)."""

import re
from typing import Any

from medarbor.errors import option
from medarbor.events.raw import error_at
from medarbor.terminology.sources import billable_names
from medarbor.terminology.trees import members

# Digits before the dot, and in all.
DIGITS = {"ICD9CM": (3, 5), "ICD9PROC": (2, 4), "ICD10PCS": (3, 7)}
_CAUSE = "as happens when a spreadsheet takes codes for numbers"
_NUMBER = re.compile(r"\d+([.,]\d+)?")


def check_zeros(codes: list[tuple[str | None, str, dict[str, Any]]], notes: list[str]) -> None:
    """Stop where codes have surely lost zeros, and add a note where they may have.

    Each is a system, a code as written, and where it first stood.
    """
    for system, (head, longest) in DIGITS.items():
        numbers = [(code, place) for own, code, place in codes if own == system and _NUMBER.fullmatch(code)]
        written = {code.replace(",", ".") for code, _ in numbers}
        dotted = {code for code in written if 0 <= code.find(".") <= head}
        floats: set[str] = set()
        # Beside 4280.0, and with no other decimal in sight, 389.0 is a float too.
        if any(code.find(".") > head for code in written) and all(code.endswith(".0") for code in dotted):
            floats, dotted = {code.removesuffix(".0") for code in written if "." in code}, set()
        plain = {code.partition(".")[0] for code in written - dotted}
        sure = {code for code in dotted if code.find(".") < head}
        maybe = {code for code in plain if len(code) < head}
        # Codes that begin with a zero vouch for the others, but not for those that were floats.
        if plain := floats if any(code.startswith("0") for code in written) else plain:
            complete = billable_names(system)
            sure |= {code for code in floats if len(code) < 3}  # the float 66.0 was the procedure 00.66
            padded = {
                code
                for code in plain - complete.keys()
                if any(code.zfill(length) in complete for length in range(len(code) + 1, longest + 1))
            }
            unknown = {code for code in plain if len(code) < head or not members(system, code)}
            # Where most unknown codes are still unknown with zeros, something else is the cause.
            if 2 * len(unknown & (padded | maybe)) > len(unknown):
                sure |= unknown & (padded | maybe)
            maybe |= padded
        for code, place in numbers:
            if sure & {code, code.replace(",", ".").removesuffix(".0")}:
                raise error_at(
                    place,
                    f"the {system} code {code[:60]!r} has lost its leading zeros, {_CAUSE}.",
                    f"Export the column again as text, or give {option('short_codes')} to read the codes as "
                    "they are.",
                    option="short_codes",
                )
        if maybe:
            notes.append(f"{system} codes such as {min(maybe)} may have lost leading zeros, {_CAUSE}.")
        elif dotted and not any(code.endswith("0") for code in dotted):
            complete = billable_names(system)
            bare = {code: code.replace(".", "") for code in written}
            cut = [
                code
                for code, it in bare.items()
                if it not in complete and complete.keys() & {f"{it}0", f"{it}00"}
            ]
            if cut:
                notes.append(f"{system} codes such as {min(cut)} may have lost trailing zeros, {_CAUSE}.")
