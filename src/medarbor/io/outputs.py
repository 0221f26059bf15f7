"""Every output is written whole or not at all, by one command at a time."""

from __future__ import annotations

import errno
import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from medarbor.errors import MedarborError, option

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other commands from writing this file or folder, and clear what a killed one left beside it.

    The system frees the lock when its process dies. A thread may take it again while it holds it.
    """
    real = _real(path)
    lock = FileLock(beside(real, "lock"), timeout=0, is_singleton=True)
    with ExitStack() as stack:
        with writing(path):
            real.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock)
            except Timeout:
                raise MedarborError(
                    f"Another command is writing {path}. Wait for it to end, or choose another "
                    f"{option('out')}."
                ) from None
            if lock.lock_counter == 1:
                stack.callback(_remove, Path(lock.lock_file))
                _clear_leftovers(real)
        yield


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    with writing(path):
        if os.path.exists(path) and not Path(path).is_file():  # noqa: PTH110 (Path.exists may raise)
            with Path(path).open("wb") as device:
                yield device
            return
        real = _real(path)
        draft = beside(real, "partial")
        with locked(path), ExitStack() as stack:
            stack.callback(_remove, draft)
            with draft.open("xb") as file:
                if real.exists():
                    draft.chmod(real.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)


@contextmanager
def replacing_folder(path: str | os.PathLike[str], ours: Collection[str] = ()) -> Iterator[Path]:
    """An empty folder that takes the place of `path` once it is filled.

    What was in the old one stays, unless the new one has its name or `ours` does.
    """
    real = _real(path)
    draft, old = beside(real, "partial"), beside(real, "old")
    with locked(path), writing(path):
        try:
            draft.mkdir()
            yield draft
            for written in filter(Path.is_file, draft.rglob("*")):
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
            if real.exists():
                draft.chmod(real.stat().st_mode)
                real.rename(old)
            draft.rename(real)
            for name in ours:
                _remove(old / name)
        finally:
            _clear_leftovers(real)


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Put a failure to write in our own words."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = "Free some space, or choose" if error.errno in _FULL else "Choose"
        raise MedarborError(
            f"Cannot write {path}: {error.strerror or error}. What was there is unchanged. "
            f"{remedy} another place."
        ) from None


def _clear_leftovers(real: Path) -> None:
    """Remove a draft, and finish or undo the exchange of two folders."""
    _remove(beside(real, "partial"))
    old = beside(real, "old")
    if old.is_dir() and not real.exists():
        old.rename(real)
    elif old.is_dir():
        for theirs in old.iterdir():
            if not os.path.lexists(real / theirs.name):
                theirs.rename(real / theirs.name)
        _remove(old)


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


def beside(output: Path, ending: str) -> Path:
    """A hidden name that belongs to this output alone, however long its own name is."""
    real = _real(output)
    return real.parent / f".{real.name[:40]}.{zlib.crc32(os.fsencode(real.name)):08x}.{ending}"


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
