"""Delimited text, parsed by DuckDB a block at a time so that memory does not grow with the file."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from statistics import mode
from typing import Any
from uuid import uuid4

import polars as pl

from medarbor.errors import MedarborError
from medarbor.io.databases import DUCKDB_SETTINGS
from medarbor.io.items import Item, Keys
from medarbor.io.text import HEADER_LINES, MAX_LINE, ROW, header_row, read_blocks

MAX_COLUMNS = 10_000
BLOCK = 8 << 20
_SEPARATOR = re.compile(r"[,;\t|]")
_EXCEL_NOTE = re.compile(r'"?sep=."?[,;]*')
# A line to end each block with. It is read as a row, unless a quoted cell is still open: that, it closes.
_LAST_LINE = 'end of block"'


@dataclass(frozen=True)
class DelimitedText:
    """A text table. An empty file has no names."""

    file: Item
    encoding: str
    separator: str
    header_line: int
    names: tuple[str, ...]
    quote: str

    @classmethod
    def open(cls, file: Item, hints: Collection[str], encoding: str, quoted_tabs: bool) -> "DelimitedText":
        """Without `quoted_tabs`, quotes in tab-separated text are plain text, unless its header has any."""
        with closing(read_blocks(file, encoding, size=1 << 16)) as blocks:
            lines = next(blocks, "").split("\n", HEADER_LINES)[:HEADER_LINES]
        words = [[] if _EXCEL_NOTE.fullmatch(line) else _SEPARATOR.split(line, MAX_COLUMNS) for line in lines]
        if (number := header_row(words, hints)) is None:
            return cls(file, encoding, ",", 0, (), '"')
        if len(words[number]) > MAX_COLUMNS:
            raise MedarborError(f"{file} has over {MAX_COLUMNS:,} columns.", "Save only those needed.")
        header = lines[number]
        separator = _separator_of(header)
        try:
            cells = next(csv.reader([header], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            raise MedarborError(
                f"{file} has no header.", "Put the columns' names in its first row."
            ) from None
        quote = "" if separator == "\t" and not quoted_tabs and '"' not in header else '"'
        return cls(file, encoding, separator, number + 1, tuple(map(str.strip, cells)), quote)

    def read(self, places: list[int], only: Keys | None) -> Iterator[pl.DataFrame]:
        wanted, spare = [str(place) for place in places], str(len(self.names))
        row, unfinished, skip = self.header_line + 1, "", self.header_line
        for block in read_blocks(self.file, self.encoding, BLOCK):
            below_header = "".join(block.split("\n", skip)[skip:])
            text = self._regular(unfinished + below_header)
            skip = 0
            rows = self._parse(text, dict.fromkeys(["0", *wanted, spare]), row)
            unfinished = "" if rows["0"][-1] == _LAST_LINE else self._last_row(text, row)
            rows = rows.head(-1).with_row_index(ROW, offset=row)
            row += rows.height
            if len(unfinished) > MAX_LINE:
                break
            if rows[spare].count() and (too_long := rows.filter(_filled(spare))).height:
                raise self._too_many_cells(too_long[ROW][0])
            rows = rows.select(*wanted, ROW)
            if "'" in text or "=" in text:
                rows = rows.with_columns(_unguarded(rows[column]) for column in wanted)
            all_filled = rows.select(_filled(wanted[0]).all(ignore_nulls=False)).item()
            yield rows if all_filled else rows.filter(pl.any_horizontal(map(_filled, wanted)))
        if unfinished:
            raise self._unclosed_quote(row)

    def _regular(self, text: str) -> str:
        """Whole lines as people type them, in the form that the parser takes."""
        text += "" if text.endswith("\n") or not text else "\n"
        # An empty line would be passed over, and the rows below it would get wrong numbers.
        if text.startswith("\n") or re.search("\n\n", text):
            text = re.sub(r"(?m)^\n", " \n", text)
        if '"' not in text:
            return text
        start, plain = f"(^|[{self.separator}\n])", f'[^"{self.separator}\n]'
        padded_quote = f'{start} +"([^"])', '${1}"${2}'  # a,   "b, c"
        quoted_word = f'{start}"({plain}+)"({plain})', "${1}${2}${3}"  # a,"Big" one
        quoted_tab = f'\t"({plain}*)\t({plain}*)"\t', "\t${1} ${2}\t"
        block = pl.Series([text])
        for pattern, replacement in [padded_quote, quoted_word] if self.quote else [quoted_tab]:
            if block.str.contains(pattern).item():
                block = block.str.replace_all(pattern, replacement)
                text = block.item()
        return text

    def _parse(self, text: str, columns: Collection[str], first_row: int) -> pl.DataFrame:
        """These columns of the rows, and of one row more. There is a spare column after the header's."""
        import duckdb

        types = {str(place): "TEXT" for place in range(len(self.names) + 1)}
        wanted = ", ".join(f'"{column}"' for column in columns)
        content = f"{text}{_LAST_LINE}\n".encode()
        try:
            with _in_memory(content) as file, _duckdb().cursor() as cursor:
                rows = cursor.sql(
                    f"SELECT {wanted} FROM read_csv('{file}', columns = {types}, delim = '{self.separator}', "
                    f"quote = '{self.quote}', escape = '{self.quote}', "
                    f"max_line_size = {len(content) + 1024}, buffer_size = {len(content) + 1024}, "
                    "auto_detect = false, header = false, null_padding = true, parallel = false)"
                )
                return pl.DataFrame(rows)
        except duckdb.Error as error:
            said = str(error)
        line = re.search(r"CSV Error on Line: (\d+)", said)
        row = first_row + int(line[1]) - 1 if line else first_row
        raise self._too_many_cells(row) if "Expected Number of Columns" in said else self._unclosed_quote(row)

    def _last_row(self, text: str, first_row: int) -> str:
        """The lines of a block's last row, which has a quoted cell that goes on in the next block."""
        cells = self._parse(text, [str(place) for place in range(len(self.names) + 1)], first_row).row(-1)
        lines = sum(cell.count("\n") for cell in cells if cell)
        return "\n".join(text.rsplit("\n", lines + 1)[-lines - 1 :])

    def _too_many_cells(self, row: int) -> MedarborError:
        cause = f"it has more cells than the header's {len(self.names)}."
        remedy = f"Put double quotes around a cell that holds {self.separator!r}."
        return MedarborError(cause, remedy, file=self.file, row=row)

    def _unclosed_quote(self, row: int) -> MedarborError:
        remedy = 'Close or remove it. Inside a quoted cell, write a quote as "".'
        return MedarborError(
            "a double quote opens a cell and none closes it.", remedy, file=self.file, row=row
        )


def _filled(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars() != ""


def _unguarded(cells: pl.Series) -> pl.Series:
    """Cells without the apostrophe that guards a formula, or the ="..." that guards zeros."""
    if cells.str.starts_with("'").any():
        cells = cells.str.replace(r"^'(\s*'*[=+\-@])", "${1}")
    if cells.str.ends_with('"').any():
        cells = cells.str.replace(r'^\s*="([\w.]*)"$', "${1}")
    return cells


def _separator_of(header: str) -> str:
    """The header's commonest. Decimal commas, ragged rows and quoted names mislead DuckDB's own guess."""
    return mode(_SEPARATOR.findall(re.sub(r'"[^"]*"', "", header)) or ",")


@contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    import fsspec

    files, name = fsspec.filesystem("memory"), f"memory://medarbor-{uuid4()}"
    files.pipe(name, content)
    try:
        yield name
    finally:
        files.rm(name)


@cache
def _duckdb() -> Any:
    import duckdb
    import fsspec

    as_polars_has_text: dict[str, Any] = {"produce_arrow_string_view": True, "arrow_output_version": "1.4"}
    connection = duckdb.connect(config=DUCKDB_SETTINGS | as_polars_has_text | {"threads": 1})
    connection.register_filesystem(fsspec.filesystem("memory"))
    return connection
