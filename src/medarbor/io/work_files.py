"""Where patients' rows wait when memory cannot hold them."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from medarbor.errors import option
from medarbor.io.outputs import writing

BYTES_IN_MEMORY = 256 << 20
"""The most that one store of rows keeps in memory. Compressed, that is about 25 million rows."""

_work_dir: ContextVar[Path | None] = ContextVar("work_dir", default=None)
"""The folder that the user has chosen, if not the system's temporary one."""


@contextmanager
def working_in(folder: Path | None) -> Iterator[None]:
    """A folder that cannot be written is refused now, and not after an hour of reading."""
    before = _work_dir.set(folder and folder.expanduser())
    try:
        if chosen := _work_dir.get():
            with writing_work_file():
                chosen.mkdir(0o700, parents=True, exist_ok=True)
            work_file().close()
        yield
    finally:
        _work_dir.reset(before)


def needs_disk(size: int) -> bool:
    """Whether a store of so many bytes has outgrown memory."""
    return size > BYTES_IN_MEMORY


def work_file() -> IO[bytes]:
    """A file in the work folder that has no name, so that no other user can open it.

    The system frees it once it is closed, or its process ends in any way.
    """
    with writing_work_file():
        return tempfile.TemporaryFile(prefix="medarbor-", dir=_work_dir.get())


def writing_work_file() -> AbstractContextManager[None]:
    """Put a failure to write a work file, as on a full disk, in our own words."""
    return writing(f"to {_work_dir.get() or tempfile.gettempdir()} ({option('work_dir')})")
