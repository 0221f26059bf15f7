"""Where patients' rows wait when memory cannot hold them."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import numpy as np

from medarbor.errors import option
from medarbor.io.outputs import writing

BYTES_IN_MEMORY = 256 << 20
"""The most that one store of rows keeps in memory. Compressed, that is about 25 million rows."""

_work_dir: ContextVar[str | None] = ContextVar("work_dir", default=None)
"""The folder that the user has chosen, if not the system's temporary one."""


@contextmanager
def working_in(folder: Path | None) -> Iterator[None]:
    """A folder that cannot be written is refused now, and not after an hour of reading."""
    before = _work_dir.set(str(folder.expanduser()) if folder else None)
    try:
        if chosen := _work_dir.get():
            with _writing():
                Path(chosen).mkdir(0o700, parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=chosen).close()
        yield
    finally:
        _work_dir.reset(before)


class WorkFile:
    """Bytes that any thread may add to and read. Once there are more than `in_memory`, all go to disk.

    The file in the work folder has no name, so no other user can open it, and the system frees it when its
    process ends in any way.
    """

    def __init__(self, in_memory: int = 0) -> None:
        self.size, self._lock = 0, threading.Lock()
        # A size of 0 would mean no limit.
        self._file = tempfile.SpooledTemporaryFile(in_memory + 1, dir=_work_dir.get())  # noqa: SIM115
        weakref.finalize(self, _close, self._file)

    def append(self, content: bytes | memoryview) -> int:
        """Gives the place at which the content starts."""
        with self._lock, _writing():
            start = self._file.seek(self.size)
            self.size += self._file.write(content)
            self._file.flush()
        return start

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> memoryview:
        """The runs of bytes that have these starts and sizes, one after another."""
        content, filled = np.empty(sum(sizes), np.uint8).data, 0
        with self._lock:
            for start, size in zip(starts, sizes, strict=True):
                self._file.seek(start)
                filled += self._file.readinto(content[filled : filled + size])
        return content


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # a full disk has been reported already
        file.close()


def _writing() -> AbstractContextManager[None]:
    """Put a failure to write a work file, as on a full disk, in our own words."""
    return writing(f"to {_work_dir.get() or tempfile.gettempdir()} ({option('work_dir')})")
