"""Open a source, and list what it holds. A new kind of source is one file, and one line here."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from medarbor.errors import MedarborError, option
from medarbor.io import databases, workbooks
from medarbor.io.addresses import is_address, source_name
from medarbor.io.archives import HIDDEN, members
from medarbor.io.items import File, Item
from medarbor.io.postgres import Postgres

MAX_DEPTH = 6
_DATA = (".csv", ".tsv", ".parquet", ".pq", "json", ".jsonl", ".xlsx")
_OF_SPARK = {
    "_temporary": "Spark left it from a task that did not finish. Check that the export is whole.",
    "_delta_log": "A Delta table's log is not followed, so deleted rows are read too. Export plain Parquet.",
}
MANIFEST = "predictor.json"
"""What marks a folder as a saved run."""


@contextmanager
def open_source(source: str | os.PathLike[str], schema: str | None = None) -> Iterator[list[Item]]:
    """The items of a file, folder, zip, workbook or database, shallowest first, while they can be read.

    Those with a `cause` are not to be read. A path may go on inside a file, like `data.zip/hosp`,
    and an address may go on to a schema or table.
    """
    with ExitStack() as stack:
        if is_address(source):
            server = Postgres(os.fspath(source), stack)
            yield databases.tables(server, server.part or schema)
            return
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        root = existing_part(path)
        if not root.is_dir() and not root.is_file():
            raise MedarborError(f"{root} is a pipe or a device. Save the data to a file, and give that.")
        if root.is_file() and (engine := databases.engine_of(root)):
            items = databases.tables(engine(root, stack), schema)
        elif schema is not None:
            raise MedarborError(f"{root} is not a database. Leave out {option('db_schema')}.")
        elif root.is_dir():
            items = _unpack(walk(root), stack)
        elif root.suffix.lower() == ".zip":
            items = _unpack(list(members(File(root), stack)), stack)
        else:
            items = workbooks.sheets(File(root)) if _is_workbook(root) else [File(root)]
        items = _below(path, root, items)
        for item in items:
            if path in item.path.parents:
                item.find_partitions(path)
                for folder in _OF_SPARK.keys() & item.path.relative_to(path).parts:
                    item.pass_over(_OF_SPARK[folder], warn=True)
        yield sorted(items, key=lambda item: (len(item.path.parts), item.path))


def existing_part(path: Path) -> Path:
    """The path itself; or, of one that goes on inside a file, that file."""
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return path
    if file := next(filter(os.path.isfile, path.parents), None):
        return file
    raise MedarborError(f"{source_name(path)} does not exist. Give the path of a file or folder.")


def file_states(source: str | os.PathLike[str]) -> list[tuple[str, int, int]]:
    """The path, size and time of change of each file of a source, and of a database's journal."""
    root = existing_part(Path(os.path.expanduser(source))).resolve()  # noqa: PTH111 (Path's may raise)
    files = list(map(str, walk(root))) if root.is_dir() else [str(root), f"{root}-wal", f"{root}.wal"]
    states = []
    for file in files:
        with suppress(OSError):
            about = Path(file).stat()
            states.append((file, about.st_size, about.st_mtime_ns))
    return sorted(states)


def _below(path: Path, root: Path, items: list[Item]) -> list[Item]:
    if path == root:
        return items
    if not (inside := [item for item in items if item.path.is_relative_to(path)]):
        names = list(dict.fromkeys(part for item in items for part in item.path.relative_to(root).parts[:1]))
        held = f" ({root.name} holds {', '.join(names[:12])})" if names else ""
        raise MedarborError(f"{path} does not exist{held}. Check the path.")
    return inside


def _is_workbook(file: Item | Path) -> bool:
    return file.suffix.lower() in workbooks.ENDINGS


def walk(root: Path) -> list[Item]:
    """The files in and below a folder, but for hidden ones; and the folders that are not looked into."""
    found: list[Item] = []
    seen = set()

    def pass_over(path: Path, cause: str) -> None:
        found.append(File(path))
        found[-1].pass_over(cause, warn=True)

    def unreadable(error: OSError) -> None:
        if Path(error.filename) == root:
            raise MedarborError(f"Cannot read {root}: {error.strerror}. Check the path.")
        pass_over(Path(error.filename), f"The folder cannot be read: {error.strerror}.")

    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        real, again = Path(folder).resolve(), Path(folder).resolve() in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if not again and not name.startswith(HIDDEN))
        if MANIFEST in names and Path(folder) != root:
            found.append(File(Path(folder)))
            found[-1].pass_over("It is a saved run.")
            folders[:], names[:] = [], []
        if len(Path(folder).relative_to(root).parts) == MAX_DEPTH:
            while folders:
                pass_over(
                    Path(folder, folders.pop()), f"It is over {MAX_DEPTH} folders deep. Give its own path."
                )
        for path in (Path(folder, name) for name in names if not again and not name.startswith(HIDDEN)):
            if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (Path.exists may raise)
                pass_over(path, "It is a pipe or a device.")
            else:
                found.append(File(path))
    return found


def _unpack(files: list[Item], stack: ExitStack) -> list[Item]:
    """The files, with each zip's members and each workbook's sheets in their place."""
    paths = {file.path for file in files}
    names = {_plain_name(file) for file in files if _plain_name(file).endswith(_DATA)}
    found: list[Item] = []
    for file in files:
        inside: list[Item] = []
        try:
            if file.cause:
                pass
            elif file.suffix.lower() == ".gz" and file.path.with_suffix("") in paths:
                file.pass_over("It is unpacked beside itself, and that file is used.")
            elif _is_workbook(file):
                inside = workbooks.sheets(file)
            elif file.suffix.lower() == ".zip" and file.container:
                file.pass_over("It is an archive in an archive. Unpack the outer one.", warn=True)
            elif file.suffix.lower() == ".zip":
                packed = members(file, stack)
                if twice := [member.name for member in packed if _plain_name(member) in names]:
                    file.pass_over(
                        f"The folder also has its {twice[0]}, so it counts as unpacked.", warn=True
                    )
                else:
                    inside = _unpack(list(packed), stack)
        except MedarborError as error:
            file.pass_over(str(error), warn=True)
        found += inside or [file]
    return found


def _plain_name(file: Item) -> str:
    return file.name.lower().removesuffix(".gz")
