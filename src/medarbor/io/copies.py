"""A backup of a table is never merged with it, while the true parts of a table are.

A name tells some backups. The others give themselves away by their rows, since parts share few or none.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import combinations
from pathlib import PurePath

from medarbor.errors import MedarborError
from medarbor.io.items import Item
from medarbor.io.tables import Table, stem

_COMPARED_ROWS = 20_000
_WORD = r"(?:copy|back_?ups?|bak|bkp|bk|old|orig(?:inal)?|prev(?:ious)?|snapshot)[\d _.-]*"
_MARK = re.compile(
    rf"^copy of |^{_WORD}(?:(?<=[ _.-])|$)|(?:[ _.-]+{_WORD}| ?\(\d+\)| ?\([^()]*copy[^()]*\))+$"
)
_DATE = re.compile(r"(?<!\d)(?:\d{8}(?:\d{4,6})?|\d{4}[-_.]\d\d[-_.]\d\d|\d\d[-_.]\d\d[-_.]\d{4})(?!\d)")
_PART_NUMBER = re.compile(r"(?<![\d(])(?<![\W_]v)(?<!version)\d{1,5}(?![\d)])")


def without_copies(items: Sequence[Item], encoding: str, *, any_name: bool) -> list[Item]:
    """The items less the backups, which are passed over with a warning. Doubt about which is which stops.

    With `any_name`, tables are parts of one another by their columns alone, as event tables are.
    """
    if len(items) < 2:
        return list(items)
    root = os.path.commonpath([item.path for item in items])
    paths = {item: _plain_path(item, root) for item in items}
    _pass_over_by_name(paths)
    alike: dict[object, dict[str, Item]] = defaultdict(dict)
    for item, path in paths.items():
        if not item.cause and stem(item) is not None and not item.partitions:
            table = None if any_name else (item.parent, re.sub(r"[\W\d_]", "", _original(path)))
            # Of a numbered series, such as part-0 and part-1, the first stands for all.
            series = str(item.path) if _DATE.search(path) else _PART_NUMBER.sub("#", path) + item.suffix
            alike[table].setdefault(series, item)
    for tables in alike.values():
        if len(tables) > 1:
            _compare_rows(list(tables.values()), paths, encoding)
    return [item for item in items if not item.cause]


def _plain_path(item: Item, root: str) -> str:
    """Its path below the root, in lower case and without its ending."""
    *folders, name = [part.lower() for part in PurePath(item.path).relative_to(root).parts] or [""]
    name = stem(item) or re.sub(r"\.\w+(\.gz)?$", "", name)
    return "/".join([*(re.sub(r"\.(xlsx|xlsm|zip)$", "", folder) for folder in folders), name])


def _original(path: str) -> str:
    """What a path would be a copy of: `events` for `events_old`, `events (1)` or `backup/events`."""
    return "/".join(filter(None, (_MARK.sub("", part) for part in path.split("/"))))


def _pass_over_by_name(paths: dict[Item, str]) -> None:
    by_path = {path: item for item, path in paths.items()}
    folders_of_copies = set()
    for item, path in paths.items():
        if _original(path) != path and (original := by_path.get(_original(path))):
            item.pass_over(f"It is named as a copy of {original.name}, which is read.", warn=True)
            if _MARK.search(path.rpartition("/")[0].rpartition("/")[2]):
                folders_of_copies.add(item.parent)
    for item in paths:
        if item.parent in folders_of_copies and not item.cause:
            item.pass_over("It is among copies of the tables that are read.", warn=True)


def _compare_rows(items: list[Item], paths: dict[Item, str], encoding: str) -> None:
    columns, sample = cache(partial(_columns, encoding=encoding)), cache(partial(_sample, encoding=encoding))
    for pair in combinations(sorted(items, key=lambda item: len(paths[item])), 2):
        first, second = pair
        if first.cause or second.cause or columns(first) != columns(second):
            continue
        rows, other_rows = sample(first), sample(second)
        if not (shared := len(rows & other_rows)):
            continue
        added = paths[second].removeprefix(paths[first]).strip(" _-.")
        if rows == other_rows and len(rows) < _COMPARED_ROWS:
            second.pass_over(f"It has the same rows as {first.name}, which is read.", warn=True)
        elif _DATE.match(added) and paths[second].startswith(paths[first]):
            second.pass_over(f"It is a dated copy of {first.name}, which is read.", warn=True)
        elif 2 * shared > min(len(rows), len(other_rows)):
            raise MedarborError(
                f"{first} and {second} share most of their rows, so one seems to be a copy of the other.",
                "Give the path of the one to read, or move the other away. If both are parts of the data, "
                "number them, as in part-1 and part-2.",
            )


def _columns(item: Item, encoding: str) -> list[str]:
    with suppress(MedarborError):  # a table that cannot be read will say so later
        return sorted(Table(item, item.columns, encoding).keys)
    return []


def _sample(item: Item, encoding: str) -> set[int]:
    """A hash of each of a table's first rows."""
    with suppress(MedarborError):
        rows = Table(item, item.columns, encoding).head(_COMPARED_ROWS)
        return set(rows.hash_rows()) if rows.height else set()
    return set()
