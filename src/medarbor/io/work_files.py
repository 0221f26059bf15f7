"""Where patients' rows wait when memory cannot hold them."""

import tempfile
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from medarbor.errors import option
from medarbor.io.outputs import writing

BYTES_IN_MEMORY = 256 << 20
"""The most that one store of rows keeps in memory. Compressed, that is about 25 million rows."""

work_dir: ContextVar[Path | None] = ContextVar("work_dir", default=None)
"""The folder that the user has chosen, if not the system's temporary one."""


def needs_disk(size: int) -> bool:
    """Whether a store of so many bytes has outgrown memory."""
    return size > BYTES_IN_MEMORY


def work_file() -> IO[bytes]:
    """A file in the work folder that has no name, so that no other user can open it.

    The system frees it once it is closed, or its process ends in any way.
    """
    with writing_work_file():
        return tempfile.TemporaryFile(prefix="medarbor-", dir=work_dir.get())


def writing_work_file() -> AbstractContextManager[None]:
    """Put a failure to write a work file, as on a full disk, in our own words."""
    return writing(f"to {work_dir.get() or tempfile.gettempdir()} ({option('work_dir')})")
