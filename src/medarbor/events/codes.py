"""The data's distinct codes. Each is cleaned once: its kind, system and spelling, and a drug's classes."""

import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import polars as pl

from medarbor.errors import MedarborError, Note, option
from medarbor.events.frames import frame_of
from medarbor.events.ledger import Ledger
from medarbor.events.options import ReadOptions
from medarbor.events.raw import error_at, text_of
from medarbor.events.spelling import KIND_SPELLINGS, NO_CODE, clean_code, kind_and_system
from medarbor.events.zeros import DIGITS, check_zeros
from medarbor.io.batch import ORIGIN
from medarbor.io.text import ROW, column_key
from medarbor.terminology.codes import BUILT_IN, is_code
from medarbor.terminology.drugs.choice import PRODUCT_CODES, UNMAPPED, Choice, Order, choose_drug
from medarbor.terminology.drugs.classes import IS_DILUENT
from medarbor.terminology.drugs.drug_map import DrugMap


class WrittenCode(NamedTuple):
    """All that a row says of its code."""

    kind: str | None = None
    system: str | None = None
    code: str | None = None
    route: str | None = None
    alias: str | None = None
    atc: str | None = None
    ndc: str | None = None
    gsn: str | None = None
    rxnorm: str | None = None
    concept: str | None = None


@dataclass(slots=True)
class _Code:
    """A written code, where it first stood, and what cleaning has made of it so far."""

    key: int
    written: WrittenCode
    origin: str
    row: int
    rows: int
    kind: str | None = None
    system: str | None = None
    codes: tuple[str, ...] = ()
    reason: str | None = None
    is_drug: bool = False

    @property
    def place(self) -> dict[str, Any]:
        return {ORIGIN: self.origin, ROW: self.row}


@dataclass
class CleanCodes:
    table: pl.DataFrame
    """By `key`: the `term`, its `kind`, any `reason` to leave it out, and whether it is `usable` to date a
    visit. A drug of several classes has a row for each."""
    terms: pl.DataFrame
    """The `kind`, `system`, `code` and `concept` of each term."""
    drug_choices: Counter[tuple[Order, Choice]] = field(default_factory=Counter)


_CLEAN = {"key": pl.UInt64, "term": pl.UInt32, "kind": pl.String, "reason": pl.String, "usable": pl.Boolean}
_TERMS = dict.fromkeys(("kind", "system", "code", "concept"), pl.String)


def keyed_codes(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row's written code and place, with a hash of the code as `key`, by which it is looked up later."""
    names = [name for name in WrittenCode._fields if name in rows.columns]
    keys = rows[names].hash_rows(seed=zlib.crc32(" ".join(names).encode())).alias("key")
    return rows[[ORIGIN, ROW, *names]].hstack([keys])


def clean_codes(
    counted: pl.DataFrame, drug_map: DrugMap | None, options: ReadOptions, ledger: Ledger
) -> CleanCodes:
    """`counted` has the distinct rows of `keyed_codes`, each with its `count`."""
    cells = defaultdict(list, counted.to_dict(as_series=False))
    texts = [map(text_of, cells[name]) if name in cells else repeat(None) for name in WrittenCode._fields]
    codes = list(
        map(_Code, cells["key"], map(WrittenCode, *texts), cells[ORIGIN], cells[ROW], cells["count"])
    )
    _name_systems(codes)
    if not options.short_codes:
        numbers = (code for code in codes if code.system in DIGITS)
        check_zeros([(it.system, it.written.code or "", it.place) for it in numbers], ledger.notes)
    _spell(codes, ledger.notes)
    choices = _choose_drugs(codes, drug_map, options, ledger)
    for code in codes:
        if code.kind:
            ledger.read_by_kind[code.kind] += code.rows
        if options.record == "whole" and code.reason == UNMAPPED and code.written.concept:
            code.system = code.reason = None
        if code.reason:
            ledger.note_example(code.reason, code.written.code or code.written.alias)
    table = []
    terms: dict[tuple[str | None, ...], int] = {}
    for code in sorted(codes, key=lambda it: it.codes):  # so that each shard finds them nearly in order
        concept = code.written.concept if options.record == "whole" else None
        # A drug without a class still shows when its visit was.
        usable = code.is_drug or code.reason is None
        for each in code.codes or [None]:
            term = terms.setdefault((code.kind, code.system, each, concept), len(terms))
            table.append((code.key, term, code.kind, code.reason, usable))
    return CleanCodes(frame_of(table, _CLEAN), frame_of(terms, _TERMS), choices)


def _name_systems(codes: list[_Code]) -> None:
    names: dict[tuple[str | None, str | None], tuple[str, str]] = {}
    for code in codes:
        written = code.written
        if not (written.code or written.alias or written.atc or any(_product_codes(written).values())):
            code.kind = KIND_SPELLINGS.get(column_key(written.kind or ""))
            code.is_drug = code.kind == "medication" and written.concept is not None
            code.reason = UNMAPPED if code.is_drug else NO_CODE
            continue
        pair = written.kind, written.system
        try:
            code.kind, code.system = names.get(pair) or names.setdefault(pair, kind_and_system(*pair))
        except MedarborError as error:
            raise error_at(code.place, error.cause, error.remedy) from None
    # Names that differ only in their case are one system, whatever the order of the rows.
    spellings = {
        system.upper(): system for system in sorted({system for _, system in names.values()}, reverse=True)
    }
    for code in codes:
        code.system = code.system and spellings[code.system.upper()]


def _spell(codes: list[_Code], notes: list[str]) -> None:
    odd: dict[str, set[str]] = {system: set() for system in BUILT_IN}
    for code in codes:
        if not (code.system and code.written.code):
            continue
        try:
            spelt, code.reason = clean_code(code.system, code.written.code)
        except MedarborError as error:
            raise error_at(code.place, error.cause, error.remedy) from None
        if not code.reason:
            code.codes = (spelt,)
            if code.system in odd and not is_code(code.system, spelt):
                odd[code.system].add(spelt)
    notes += [
        f"Codes such as {min(some)[:20]!r} are not spelt like {system} codes, and have no place in its "
        f"hierarchy: {len(some):,} of them. Check their system and their column."
        for system, some in odd.items()
        if some
    ]


def _choose_drugs(
    codes: list[_Code], drug_map: DrugMap | None, options: ReadOptions, ledger: Ledger
) -> Counter[tuple[Order, Choice]]:
    """Turn drugs into ATC codes, and count the rows of each decision."""
    choices: Counter[tuple[Order, Choice]] = Counter()
    for code in codes:
        if code.reason or code.kind != "medication" or not (order := _order(code, drug_map)):
            continue
        choice = choose_drug(order, drug_map, options.drug_level)
        code.system, code.codes, code.reason, code.is_drug = "ATC", choice.codes, choice.reason, True
        choices[order, choice] += code.rows
        if choice.reason == UNMAPPED:
            ledger.unmapped[order.label[:100]] += code.rows
        elif choice.reason == IS_DILUENT:
            ledger.diluents += code.rows
        elif not choice.reason:
            ledger.drugs_mapped += code.rows
    if options.drug_level == "ingredient":
        groups = {each for code in codes if code.system == "ATC" for each in code.codes if len(each) <= 5}
        if groups:
            cause = (
                f"{option('drug_level', 'ingredient')}: some drugs are known only by their group, and stay "
                f"as that: {len(groups):,} groups, such as {min(groups)}."
            )
            ledger.notes.append(Note(cause, "Give their names or level-5 codes."))
    return choices


def _order(code: _Code, drug_map: DrugMap | None) -> Order | None:
    """The drug that a medication's row names, unless it is a plain code of some system."""
    written, system = code.written, (code.system or "").lower()
    products, names = _product_codes(written), code.codes
    # With a table for them, product codes are drugs like any other, and no longer a flat system.
    if drug_map is not None and system in PRODUCT_CODES:
        products[system], names = next(iter(code.codes), None), ()
    elif system != "drug":
        return None
    names = (*names, written.alias) if written.alias else names
    return Order(names, written.route, atc=written.atc, **products)


def _product_codes(written: WrittenCode) -> dict[str, str | None]:
    """Without the `.0` that they get in a float. An NDC or RxNorm code of 0 means none."""
    ndc, rxnorm = (text and text.removesuffix(".0") for text in (written.ndc, written.rxnorm))
    return {
        "ndc": None if ndc == "0" else ndc,
        "gsn": written.gsn,
        "rxnorm": None if rxnorm == "0" else rxnorm,
    }
