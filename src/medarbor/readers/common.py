"""What the readers share: a format's tables by name, and the rows that most formats have to make."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from medarbor.errors import MedarborError, Note, option
from medarbor.events.options import ReadOptions, only_whole
from medarbor.events.raw import cell
from medarbor.events.schema import PATIENT, UNDATED
from medarbor.io.batch import RowBatch, in_one_batch
from medarbor.io.items import Item
from medarbor.io.tables import Name, Table, tables_named
from medarbor.terminology.drugs.drug_map import KEYS
from medarbor.terminology.drugs.table import ndc_product

Columns = Mapping[str, Name | None]
"""Our name for each column, and the table's."""

_MIDNIGHT = r"(?i)[ T]+(0?0:00(:00([.,]0+)?)?|12:00(:00)? ?am) ?(z|utc|\+00(:?00)?)?\s*$"
_INTENSIVE_CARE = re.compile(r"(?i)\b([a-z]{0,4}icu|ccu|itu)\b|(intensive|critical|coronary) care")
# A discharge destination in words. The first pattern that is found decides, and any other place is `home`.
_ENDINGS = {
    r"^(|unk|unknown|missing|not available|none|null|n/?a)$": None,
    r"\b(died|dead|death|deceased|expired?|exp)\b": "died",
    r"^still\b": "open",
    r"long.term|(sub|post).?acute|rehab|psych|nursing|skilled|snf|hospice|home": "home",
    r"\b(acute|short.term|critical access|federal hc|cancer)\b": "transfer",
    r"other.hcf|other hospital|transfer": "transfer",
}


class NamedTables:
    """A format's tables by name. Each may be absent, or come in several files."""

    def __init__(
        self, files: list[Item], names: Collection[str], hints: Collection[str], options: ReadOptions
    ) -> None:
        self._files = tables_named(files, names, one_folder=True)
        self._hints, self._options, self._first = hints, options, files[0]

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def require_stays(self, name: str) -> None:
        if name.lower() not in self:
            raise MedarborError(
                f"{self._first} cannot be read alone: {name}, which has the stays, is not with it.",
                "Give the folder that holds both.",
            )

    def open(self, name: str) -> Iterator[Table]:
        for file in self._files.get(name, ()):
            # Athena's OMOP vocabulary is tab-separated and unquoted, with quotation marks in the names.
            yield Table(file, self._hints, self._options.encoding, quoted_tabs=name != "concept")

    def batches(
        self, name: str, required: Mapping[str, Name], optional: Columns | None = None
    ) -> Iterator[RowBatch]:
        for table in self.open(name):
            table.require(*required.values())
            yield from table.batches({**required, **(optional or {})})

    def whole(self, name: str, required: Mapping[str, Name], optional: Columns | None = None) -> RowBatch:
        """All of a table in one batch. This is for tables with a row for each patient or visit."""
        return in_one_batch(self.batches(name, required, optional), [*required, *(optional or {})])

    def leave_for_whole_record(self, names: Collection[str]) -> list[str]:
        """Treat these tables as absent unless the whole record is read, and give the note that says so."""
        present = sorted(self._files.keys() & set(names))
        if self._options.record == "whole" or not present:
            return []
        for name in present:
            for file in self._files.pop(name):
                file.pass_over(only_whole("Its rows"))
        return [only_whole(f"The rows of {', '.join(present)}")]


def all_named(files: list[Item], names: Collection[str]) -> list[Item]:
    return [file for parts in tables_named(files, names).values() for file in parts]


def bare_date(text: pl.Expr) -> pl.Expr:
    """A time without its clock if that is midnight, for columns in which midnight only pads a date."""
    return text.str.replace(_MIDNIGHT, "")


def result_cell(name: str) -> pl.Expr:
    """As `cell`, for a column of results. There `None` may be a result, as of a smear, and no blank."""
    return pl.when(pl.col(name).str.strip_chars() == "None").then(pl.lit("None")).otherwise(cell(name))


def year_in(text: pl.Expr) -> pl.Expr:
    return text.str.extract(r"(\d{4})").cast(pl.Int32, strict=False)


def whole_number(name: str) -> pl.Expr:
    return pl.col(name).str.strip_chars().str.strip_suffix(".0").cast(pl.Int64, strict=False)


def ending_in_words(destination: str) -> str | None:
    """How a stay ended: `ACUTE HOSPITAL` is a transfer, and `LONG TERM ACUTE CARE` a real discharge."""
    words = destination.strip().lower().replace("_", " ")
    return next((ending for pattern, ending in _ENDINGS.items() if re.search(pattern, words)), "home")


def names_intensive_care(words: str) -> bool:
    """Whether a ward's name or code is that of intensive care, such as `MICU 3` or `Coronary Care Unit`."""
    return bool(_INTENSIVE_CARE.search(words)) and not re.search(r"(?i)step.?down|intermediate", words)


def life_events(batch: RowBatch, kind: str, time: pl.Expr, **columns: pl.Expr) -> RowBatch:
    """A birth, death or enrolment from each row that has its time."""
    rows = batch.rows.with_columns(time=time, kind=pl.lit(kind), **columns)
    return RowBatch(batch.origin, rows.filter(cell("time").is_not_null()).drop("visit_id", strict=False))


def undated_deaths(batch: RowBatch, is_dead: pl.Expr) -> RowBatch:
    rows = batch.rows.filter(is_dead).drop("time", "visit_id", strict=False)
    return RowBatch(batch.origin, rows).with_columns(kind=pl.lit("death"), code=pl.lit(UNDATED))


def patient_facts(batch: RowBatch, time: pl.Expr, **columns: pl.Expr) -> RowBatch:
    """A fact such as `sex=F` or an age, from each row that has its `code` and any `value`."""
    rows = batch.rows.with_columns(time=time, kind=pl.lit("observation"), system=pl.lit(PATIENT), **columns)
    return RowBatch(batch.origin, rows.drop_nulls(list(columns)))


def product_name(ndc: str | None) -> str | None:
    products = (ndc_product(digits) for digits in KEYS["ndc"](ndc or ""))
    return next((product.name for product in products if product), None)


def note_nameless_drugs(
    batches: Iterable[RowBatch], options: ReadOptions, notes: list[str]
) -> Iterator[RowBatch]:
    """The same batches, and after them a note if some drugs are known only by a code."""
    nameless = 0
    for batch in batches:
        if "rxnorm" in batch.rows.columns:
            coded = pl.any_horizontal(pl.col("rxnorm", "ndc").is_not_null())
            rows = batch.rows.filter(coded, pl.coalesce("code", "alias", "atc").is_null())
            nameless += sum(n for ndc, n in rows["ndc"].value_counts().iter_rows() if not product_name(ndc))
        yield batch
    if nameless and options.drug_map is None:
        notes.append(
            Note(
                f"Drug rows with no name, and only an RxNorm code or an unknown NDC, get no class: "
                f"{nameless:,} of them.",
                f"Give a table of those codes as {option('drug_map')}, or put their names in the data.",
                option="drug_map",
            )
        )
