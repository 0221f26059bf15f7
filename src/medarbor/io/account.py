"""What became of each of a source's files and tables."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from medarbor.errors import MedarborError
from medarbor.io.items import Item
from medarbor.io.tables import Table, stem
from medarbor.io.text import column_key

_SHOWN = 5
_NOTICE = re.compile(r"(?i)(readme|licen[sc]e|change(s|log)|sha\d*sums?|notes?|notice|version|robots)\b.*")
_CAUSES = {
    r"(j|ndj)son|jsonl": "It is JSON, which is read only as FHIR, and not along with tables.",
    r"db|ddb|duckdb|sqlite3?": "It is a database. Give its own path.",
    r"xls|xlsb|ods|numbers": "Of workbooks, only .xlsx is read. Save it as that.",
    r"gz|bz2|xz|zst|lz4|7z|rar|tar|tgz|z\d\d": "Only .zip, and .gz after a table's ending, are unpacked.",
    r"part|partial|crdownload|download": "It is named as an unfinished download.",
    r"sas7bdat|xpt|dta|sav|rds|rdata|feather|arrow|avro|orc|dat|psv|tab|pkl|h5": "Save it as CSV or Parquet.",
}


class Account(NamedTuple):
    """`read` and `not_read` are ready for JSON. `warning` names what may have been meant to be read."""

    read: list[dict[str, Any]]
    not_read: list[dict[str, Any]]
    warning: str | None
    remark: str | None


def account_for(
    items: list[Item], chosen: Collection[Item], source: str, format: str, encoding: str
) -> Account:
    """Sort a source's items, once those `chosen` for a format have been read."""
    chosen = set(chosen)
    read = [
        item for item in items if item.columns_read is not None or (item in chosen and stem(item) is None)
    ]
    others = list(dict.fromkeys(items).keys() - set(read))
    others.sort(key=lambda item: item.path)
    kinds = list({tuple(item.columns): item for item in reversed(read) if item.columns}.values())
    unexplained = [item for item in others if item.cause is None]
    for item in unexplained:
        _find_cause(item, item in chosen, kinds, format, encoding)

    def name(item: Item) -> str:
        return str(item).removeprefix(source.rstrip("/")).lstrip("/\\") or item.name

    doubted = [f"{name(item)}: {item.cause}" for item in others if item.warn]
    unused = [name(it) for it in unexplained if not it.warn and stem(it) and not _NOTICE.match(it.name)]
    return Account(
        [
            {
                "name": name(it),
                "columns_not_read": [c for c in it.columns if c not in (it.columns_read or ())],
            }
            | ({"columns": it.column_fates} if it.column_fates else {})
            for it in read
        ],
        [{"name": name(item), "cause": item.cause} for item in others],
        f"Not read, in {source} ({len(doubted):,} of {len(items):,}): {_some(doubted, ' ')}"
        if doubted
        else None,
        f"Tables of {source} that are not needed ({len(unused):,}): {_some(unused, ', ')}"
        if unused
        else None,
    )


def _some(entries: list[str], between: str) -> str:
    return between.join(entries[:_SHOWN] + ["... `medarbor inspect` lists all."] * (len(entries) > _SHOWN))


def _find_cause(item: Item, chosen: bool, read: list[Item], format: str, encoding: str) -> None:
    if chosen:
        item.pass_over("It is not needed with these options.")
    elif _NOTICE.match(item.name) and stem(item) in (None, item.name.lower().removesuffix(".txt")):
        item.pass_over("It is a notice.")
    elif stem(item) is not None:
        _compare(item, read, format, encoding)
    else:
        ending = item.name.lower().rpartition(".")[2]
        cause = next((cause for endings, cause in _CAUSES.items() if re.fullmatch(endings, ending)), None)
        if "json" in ending and format == "meds":
            cause = None
        elif "json" in item.name.lower() and format == "fhir":
            cause = "It holds no FHIR resources."
        elif not cause and re.search(r"(?i)\.(csv|tsv|parquet)\W", item.name):
            cause = "Its name does not end as a table's does."
        item.pass_over(cause or "It is not a table.", warn=bool(cause))


def _compare(item: Item, read: list[Item], format: str, encoding: str) -> None:
    """Tell a stray part of a table that is read from a table of another sort.

    No cause quotes its header, which may be a patient's row.
    """
    try:
        table = Table(item, [column for other in read for column in other.columns], encoding)
        keys = table.keys
    except MedarborError as error:
        item.pass_over(str(error), warn=True)
        return
    if not keys:
        item.pass_over("It is empty.")
    elif sum(map(str.isdigit, keys)) > (len(keys) // 4 if len(keys) > 20 else 0):  # a wide one may name years
        item.pass_over("It seems to have no header. Put the columns' names in its first row.", warn=True)
    elif format in ("events", "claims") and read:
        nearest = max(read, key=lambda other: len(set(keys) & set(map(column_key, other.columns))))
        lacking = [
            name for name in nearest.columns if name in (nearest.columns_read or ()) and name not in table
        ]
        detail = f": it lacks {', '.join(lacking[:_SHOWN])}" if lacking else ""
        alike = not item.is_table or len(lacking) <= len(nearest.columns_read or ()) // 2
        item.pass_over(f"Its columns are not those of {nearest.name}{detail}.", warn=alike)
    elif twin := next((other for other in read if keys == list(map(column_key, other.columns))), None):
        item.pass_over(f"It has the columns of {twin.name}, but not a name that {format} knows.", warn=True)
    else:
        item.pass_over(f"The format {format} uses no table of this name.")
