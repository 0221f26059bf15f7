"""A frame in about a twentieth of its size, while it waits or goes to another process."""

import io
from dataclasses import dataclass
from zipfile import ZipFile, ZipInfo

import polars as pl

from medarbor.events.frames import FEW_ROWS, distinct, filled, without

_IDS = ("patient_id", "visit_id", "stay_id", "part_of", "stay", "split")


@dataclass(frozen=True)
class Packed:
    """Each distinct row of ids, and of other words, is held once, since text is slow to compress.

    patient_id  code  value      ids  words  value       patient_id       code
    p1          hr    80     ->  0    0      80     and  p1          and  hr
    p1          hr    95         0    0      95
    """

    schema: pl.Schema
    height: int
    rows: bytes | pl.DataFrame
    """As compressed Arrow, less the empty columns. A few rows stay as they are."""
    texts: dict[str, bytes]
    """The distinct rows of `ids` and of `words`."""

    @classmethod
    def of(
        cls, rows: pl.DataFrame, order: pl.Series | None = None, schema: pl.Schema | None = None
    ) -> "Packed":
        """The rows, perhaps in another order. `schema` may add columns, which are null, and drop some."""
        schema = schema or rows.schema
        if rows.height < FEW_ROWS:
            rows = rows if order is None else rows[order]
            return cls(
                schema, rows.height, pl.concat([schema.to_frame(), rows], how="diagonal")[list(schema)], {}
            )
        rows, texts = rows[[name for name in filled(rows) if name in schema]], {}
        repeating = [name for name, dtype in rows.schema.items() if dtype in (pl.String, pl.UInt64)]
        ids = [name for name in repeating if name in _IDS]
        for group, names in {"ids": ids, "words": [name for name in repeating if name not in ids]}.items():
            if names:
                firsts, places = distinct(rows[names])
                texts[group] = _compressed(rows[names][firsts])
                rows = without(rows.hstack([places.shrink_dtype().alias(group)]), *names)
        return cls(schema, rows.height, _compressed(rows if order is None else rows[order]), texts)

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

    def scan(self) -> pl.LazyFrame:
        """For reading only some columns."""
        if isinstance(self.rows, pl.DataFrame):
            return self.rows.lazy()
        rows = pl.read_ipc_stream(self.rows)
        columns = {name: pl.lit(None, dtype) for name, dtype in self.schema.items()}
        columns |= {name: pl.col(name) for name in rows.columns if name in columns}
        for group, content in self.texts.items():
            columns |= {text.name: pl.lit(text).gather(pl.col(group)) for text in pl.read_ipc_stream(content)}
        return rows.lazy().select(**columns)


def _compressed(rows: pl.DataFrame) -> bytes:
    content = io.BytesIO()
    rows.write_ipc_stream(content, compression="lz4")
    return content.getvalue()
