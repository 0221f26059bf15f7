"""A frame in about a twentieth of its size, while it waits or goes to another process."""

import io
from dataclasses import dataclass
from zipfile import ZipFile, ZipInfo

import polars as pl

from medarbor.events.frames import FEW_ROWS, filled, only, with_series
from medarbor.events.numbered import Numbered


@dataclass(frozen=True)
class Packed:
    """`Numbered` rows and their tables, each as compressed Arrow."""

    schema: pl.Schema
    height: int
    rows: bytes | pl.DataFrame
    """Less the empty columns. A few rows stay as they are."""
    texts: dict[str, bytes]
    """The distinct rows of `ids` and of `words`."""

    @classmethod
    def of(
        cls, rows: pl.DataFrame | Numbered, order: pl.Series | None = None, blank: pl.DataFrame | None = None
    ) -> "Packed":
        """The rows, perhaps in another order. `blank` has the columns that they shall have."""
        given = rows if isinstance(rows, Numbered) else Numbered(rows)
        blank = given.rows.clear() if blank is None else blank
        schema, height = blank.schema, given.rows.height
        if height < FEW_ROWS:
            whole = only(pl.concat([blank, given.frame()], how="diagonal"), schema)
            return cls(schema, height, whole if order is None else whole[order], {})
        wanted = [name for name in filled(given.rows) if name in schema or name in given.tables]
        given = Numbered(given.rows[wanted], given.tables).with_tables()
        numbers = pl.DataFrame([it.shrink_dtype() if it.name in given.tables else it for it in given.rows])
        texts = {name: _compressed(table[filled(table)]) for name, table in given.tables.items()}
        return cls(schema, height, _compressed(numbers if order is None else numbers[order]), texts)

    @property
    def nbytes(self) -> int:
        rows = len(self.rows) if isinstance(self.rows, bytes) else int(self.rows.estimated_size())
        return rows + sum(map(len, self.texts.values()))

    def frame(self) -> pl.DataFrame:
        return self.rows if isinstance(self.rows, pl.DataFrame) else self.scan().collect(engine="in-memory")

    def to_bytes(self) -> bytes:
        """A zip of Arrow files, which holds no code, unlike a pickle. It leaves out the schema."""
        rows = _compressed(self.rows) if isinstance(self.rows, pl.DataFrame) else self.rows
        with ZipFile(content := io.BytesIO(), "w") as zipped:
            zipped.writestr(ZipInfo("rows"), rows)
            for name, texts in self.texts.items():
                zipped.writestr(ZipInfo(name), texts)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, schema: pl.Schema, height: int) -> "Packed":
        with ZipFile(io.BytesIO(content)) as zipped:
            parts = {name: zipped.read(name) for name in zipped.namelist()}
        return cls(schema, height, parts.pop("rows"), parts)

    def numbered(self) -> Numbered:
        """Without the empty columns."""
        if isinstance(self.rows, pl.DataFrame):
            return Numbered(self.rows)
        rows = pl.read_ipc_stream(self.rows)
        rows = with_series(rows, *(rows[name].cast(pl.UInt32) for name in self.texts))
        return Numbered(rows, {name: pl.read_ipc_stream(content) for name, content in self.texts.items()})

    def scan(self) -> pl.LazyFrame:
        """For giving only some columns their text."""
        if isinstance(self.rows, pl.DataFrame):
            return self.rows.lazy()
        given = self.numbered()
        columns = {
            name: pl.col(name) if name in given.rows else pl.lit(None, dtype)
            for name, dtype in self.schema.items()
        }
        for name, table in given.tables.items():
            columns |= {text.name: pl.lit(text).gather(pl.col(name)) for text in table}
        return given.rows.lazy().select_seq(**columns)


def _compressed(rows: pl.DataFrame) -> bytes:
    content = io.BytesIO()
    rows.write_ipc_stream(content, compression="lz4")
    return content.getvalue()
