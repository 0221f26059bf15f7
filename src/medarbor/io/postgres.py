"""A PostgreSQL server, through ADBC and libpq, so that the PG* variables and the password file work."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import PurePosixPath
from typing import Any

import polars as pl

from medarbor.errors import MedarborError
from medarbor.io import databases
from medarbor.io.addresses import postgres_address, source_name

CONNECT_SECONDS = 20
# The catalogue also lists what the user may not read, which must be an error and not a missing table.
# A partition's rows are read through its parent.
_COLUMNS = """
    SELECT n.nspname::text, c.relname::text, a.attname::text, pg_catalog.format_type(a.atttypid, NULL) AS type
    FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_inherits i JOIN pg_catalog.pg_class p ON p.oid = i.inhparent
        WHERE i.inhrelid = c.oid AND p.relnamespace = c.relnamespace
    )
    ORDER BY 1, 2, a.attnum
"""
_SEARCH_PATH = """
    SELECT unnest(current_schemas(false))::text FROM pg_catalog.pg_settings
    WHERE name = 'search_path' AND source = 'client'
"""
_SETTINGS = (
    "TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "LOCAL client_encoding = 'UTF8'",
    "LOCAL DateStyle = 'ISO'",
    "LOCAL TimeZone = 'UTC'",
    "LOCAL extra_float_digits = 1",
    "LOCAL cursor_tuple_fraction = 1",
    "LOCAL synchronize_seqscans = off",
)
_REMEDIES = {
    "password|authentication|pg_hba": "Check the user, and the password in PGPASSWORD or ~/.pgpass.",
    "permission denied": "Ask for USAGE on the schema and SELECT on the table, or name another schema.",
    "closed the connection|terminating connection|connection (has been )?lost|no connection|receive data": (
        "The connection was lost, and nothing was kept. Try again."
    ),
    "timeout": "Try again, or ask for a longer limit.",
}


class Postgres(databases.Database):
    def __init__(self, address: str, stack: ExitStack) -> None:
        given = postgres_address(address)
        steps = given.place.split("/")
        self.part = ".".join(filter(None, steps[2:]))
        """The schema or table that the address goes on to name, as in host/database/public/labels."""
        uri = str(given._replace(place="/".join(steps[:2])))
        try:
            from adbc_driver_postgresql import dbapi
        except ImportError:
            raise MedarborError(
                "Reading PostgreSQL needs a driver: pip install 'medarbor[databases]'"
            ) from None
        import pyarrow

        self.name, self.path = source_name(uri), PurePosixPath("postgresql")
        self.errors = (dbapi.Error, OSError, pyarrow.ArrowException)
        self._cursors = count()
        if "connect_timeout=" not in uri and "PGCONNECT_TIMEOUT" not in os.environ:
            uri += f"{'&' if '?' in uri else '?'}connect_timeout={CONNECT_SECONDS}"
        with self.reading(self.name):
            self._connection = dbapi.connect(uri, autocommit=True)
            stack.callback(self._close)
            for statement in ("BEGIN", *(f"SET {setting}" for setting in _SETTINGS)):
                self._ask(statement)

    def columns(self) -> Any:
        return self._ask(_COLUMNS).rows()

    def default_schemas(self) -> list[str]:
        return self._ask(_SEARCH_PATH).to_series().to_list()

    def fetch(self, query: str) -> Iterator[pl.DataFrame]:
        # With a cursor on the server, a reader may turn to another table before it has finished this one.
        cursor = f"medarbor_{next(self._cursors)}"
        self._ask(f"DECLARE {cursor} NO SCROLL CURSOR FOR {query}")
        while (rows := self._ask(f"FETCH {databases.BATCH_ROWS} FROM {cursor}")).height:
            yield rows
        self._ask(f"CLOSE {cursor}")

    def explain(self, error: Exception) -> str:
        said = " ".join(str(error).split())
        if re.search(r"URI|percent-encoded|invalid (connection option|integer value)", said):
            # These messages quote the address.
            return "the address is malformed. Write it like postgresql://user@host:5432/database."
        cause = re.split(r"Query was|SQLSTATE|LINE \d|This probably|Is the server", said)[0]
        cause = re.sub(r"^.*(?:ERROR|FATAL): |^.*?\[libpq\] (Failed to [\w ]+: )?", "", cause)
        remedies = (remedy for signs, remedy in _REMEDIES.items() if re.search(signs, said))
        remedy = next(remedies, "Check the address, and that the server is running.")
        return f"{cause[:300].strip('. ')}. {remedy}"

    def _ask(self, statement: str) -> pl.DataFrame:
        with self._connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": "false"})
            cursor.execute(statement)
            return pl.DataFrame(cursor.fetch_arrow_table())

    def _close(self) -> None:
        with suppress(*self.errors):
            self._connection.close()
