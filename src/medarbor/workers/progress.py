"""Lets a long command that was stopped go on where it was."""

import logging
import os
import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from medarbor.io.outputs import beside, locked, writing
from medarbor.workers import Item, Result, over_shards, side_by_side

log = logging.getLogger("medarbor")


class Progress(NamedTuple):
    """Without a folder, nothing is kept."""

    folder: Path | None = None

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], stage: str) -> Iterator[Result]:
        """As `over_shards`, but results that a stopped command left are not worked out again."""
        if self.folder is None:
            return over_shards(function, items)
        return _resumed(function, items, self.folder / stage)


NOT_KEPT = Progress()


@contextmanager
def progress_towards(output: Path, inputs: str | None) -> Iterator[Progress]:
    """A private folder beside the output, which stays only if the command is interrupted or killed.

    What is in it is used if it was made from the same `inputs`. None means that this cannot be told.
    """
    folder, is_stopped = beside(output, "progress"), False
    with locked(output):
        try:
            if inputs is None or not _is_of(folder, inputs):
                shutil.rmtree(folder, ignore_errors=True)
            if inputs is not None and not _is_of(folder, inputs):
                with writing(output):
                    folder.mkdir(0o700)
                    (folder / "inputs").write_text(inputs, encoding="utf-8")
            yield NOT_KEPT if inputs is None else Progress(folder)
        except KeyboardInterrupt:
            is_stopped = inputs is not None
            if is_stopped:
                log.info(f"Run the same command to go on. Until then, {folder} holds patients' rows.")
            raise
        finally:
            if not is_stopped:
                shutil.rmtree(folder, ignore_errors=True)


def _is_of(folder: Path, inputs: str) -> bool:
    """Results are pickled, so they are taken only from a folder in which nobody else can write."""
    with suppress(OSError, ValueError):
        about = folder.lstat()
        is_private = os.name == "nt" or (about.st_uid == os.getuid() and not about.st_mode & 0o022)
        return is_private and (folder / "inputs").read_text(encoding="utf-8") == inputs
    return False


def _resumed(function: Callable[[Item], Result], items: Iterable[Item], path: Path) -> Iterator[Result]:
    done = end = 0
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while True:  # to the end, or to a result that was cut off
            result = pickle.load(file)
            done, end = done + 1, file.tell()
            yield result
    if done:
        log.info(f"Going on where it was stopped: {done:,} shards were already {path.name}.")
    for result in side_by_side(function, islice(items, done, None)):
        with writing(path), path.open("ab") as file:
            file.truncate(end)
            pickle.dump(result, file)
            file.flush()
            end = path.stat().st_size
        yield result
