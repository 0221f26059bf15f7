"""A user's own table from NDC, GSN, RxNorm codes or drug names to ATC (`--drug-map`)."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import polars as pl

from medarbor.errors import MedarborError
from medarbor.terminology.drugs.names import read_route

EXCLUDE = "none"  # in place of an ATC code: leave this drug out
NO_ROUTE = "(none)"  # in place of a route: only for rows that have none. A blank route stands for any.


class MapRow(NamedTuple):
    """One row of a drug map. Empty text stands for what it does not say."""

    kind: str
    key: str
    atc: str
    route: str = ""
    name: str = ""


class Listing(NamedTuple):
    """What a table says of one product code or name."""

    kind: str
    codes: tuple[str, ...]  # ATC codes of level 3 or deeper
    excluded: bool
    names: tuple[str, ...]  # the product's names. With these, `codes` serve only if the names are unknown.


class DrugMap:
    """ATC codes, or names to find them by, for the product codes and names that a user's table lists."""

    def __init__(self, entries: Iterable[MapRow]) -> None:
        self._entries: dict[tuple[str, str], list[MapRow]] = {}
        for entry in dict.fromkeys(entries):
            self._entries.setdefault((entry.kind, entry.key), []).append(entry)

    def listings(self, route: str | None = None, **written: str | None) -> Iterator[Listing]:
        """What the table says of a drug's `ndc`, `gsn`, `rxnorm` and `name`, in that order."""
        for kind, spell in KEYS.items():
            keys = spell(written.get(kind) or "")
            products = [package[:9] for package in keys if kind == "ndc" and len(package) > 9]
            for some in (keys, products):
                found = [one for key in some for one in _by_route(self._entries.get((kind, key), []), route)]
                classed = [entry for entry in found if entry.atc and not entry.name]
                if found := classed or [entry for entry in found if entry.name]:
                    codes = {entry.atc for entry in found}
                    names = tuple(sorted({entry.name for entry in found} - {""}))
                    yield Listing(kind, tuple(sorted(codes - {"", EXCLUDE})), codes == {EXCLUDE}, names)

    def to_frame(self) -> pl.DataFrame:
        """The table's entries, for `from_frame`."""
        rows = sorted(entry for entries in self._entries.values() for entry in entries)
        return pl.DataFrame(rows, schema=dict.fromkeys(MapRow._fields, pl.String), orient="row")

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "DrugMap":
        """A format-1 run has no columns for routes and names."""
        if not {"kind", "key", "atc"} <= set(frame.columns):
            raise MedarborError(
                "The saved drug map lacks its columns kind, key and atc. Train the run again."
            )
        cells = (pl.col(name) if name in frame.columns else pl.lit("").alias(name) for name in MapRow._fields)
        return cls(map(MapRow._make, frame.select(cells).cast(pl.String).fill_null("").iter_rows()))


def _by_route(entries: list[MapRow], route: str | None) -> list[MapRow]:
    """The entries with this very route, or else with the same route in other words, or else for any route."""
    if not any(entry.route for entry in entries):
        return entries
    written = next(iter(KEYS["name"](route or "")), NO_ROUTE)
    if same := [entry for entry in entries if entry.route == written]:
        return same
    meant = read_route(written)
    alike: dict[str, set[str]] = {}
    for entry in entries:
        if meant and entry.atc and read_route(entry.route) == meant:
            alike.setdefault(entry.route, set()).add(entry.atc)
    agreed = len({frozenset(codes) for codes in alike.values()}) == 1
    return [entry for entry in entries if (entry.route in alike if agreed else not entry.route)]


def _ndcs(cell: str) -> list[str]:
    """A package's NDC as 11 digits (5-4-2), or a product's as 9. Nothing for `0`, which means none."""
    cell = cell.strip().removesuffix(".0")
    if parts := re.fullmatch(r"(\d{4,5})-([\d*]\d{2,3})(?:-([\d*]?\d))?", cell):
        padded = (
            part.replace("*", "0").zfill(n) for part, n in zip(parts.groups(), (5, 4, 2), strict=True) if part
        )
        cell = "".join(padded)
    elif re.fullmatch(r"\d{1,11}", cell):
        cell = cell.zfill(11)
    else:
        return []
    return [cell] if cell.strip("0") else []


def _numbers(cell: str) -> list[str]:
    """The numbers in a cell, without the leading zeros that only some files keep."""
    numbers = [part.removesuffix(".0").lstrip("0") for part in re.split(r"[\s,;|]+", cell)]
    return [number for number in numbers if number.isdigit()]


def _names(cell: str) -> list[str]:
    """Less the apostrophe that keeps a spreadsheet from running a name as a formula."""
    name = " ".join(re.sub(r"^[\s']+(?=[=+@-])", "", cell).casefold().split())
    return [name] if name else []


KEYS: dict[str, Callable[[str], list[str]]] = {
    "ndc": _ndcs,
    "gsn": _numbers,
    "rxnorm": _numbers,
    "name": _names,
}
