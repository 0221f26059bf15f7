"""Zip archives, read in place."""

from __future__ import annotations

import lzma
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from pathlib import PurePath
from typing import Literal, cast
from zipfile import BadZipFile, ZipFile, ZipInfo

from medarbor.errors import MedarborError
from medarbor.io.items import Item
from medarbor.io.text import ALWAYS_EXPANDED, MAX_EXPANSION

MAX_UNPACKED = 100 << 30
HIDDEN = (".", "~$", "__MACOSX")


def members(archive: Item, stack: ExitStack, limit: int = MAX_UNPACKED) -> list[Member]:
    """The files in an archive, which stays open until `stack` closes."""
    with _unpacking(archive):
        file = stack.enter_context(archive.open())
        packed = file.seek(0, 2)
        zipped = stack.enter_context(ZipFile(file))
    # Python unpacks no more of a member than its stated size, so the sum is a true bound.
    size = sum(entry.file_size for entry in zipped.infolist())
    if size > min(limit, max(ALWAYS_EXPANDED, MAX_EXPANSION * packed / archive.packing)):
        most = f"{limit >> 30} GiB" if size > limit else f"{MAX_EXPANSION} times its size"
        remedy = "unpack it first" if archive.suffix.lower() == ".zip" else "save its sheets as CSV"
        raise MedarborError(
            f"{archive} expands to over {most}, which is the limit. If it is the right file, {remedy}."
        )
    found = []
    for entry in zipped.infolist():
        name = entry.filename.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if parts and not name.endswith("/") and not any(part.startswith(HIDDEN) for part in parts):
            found.append(Member(archive.path.joinpath(*parts), archive, zipped, entry))
    return found


class Member(Item):
    def __init__(self, path: PurePath, archive: Item, zipped: ZipFile, entry: ZipInfo) -> None:
        super().__init__(path, archive.path)
        self._zipped, self._entry = zipped, entry
        self.packing = max(1.0, entry.file_size / max(1, entry.compress_size))

    @contextmanager
    def open(self, mode: Literal["rb"] = "rb") -> Iterator[BufferedReader]:
        if self._entry.flag_bits & 1:
            raise MedarborError(f"{self} is locked with a password. Unpack the archive first.")
        with _unpacking(self), self._zipped.open(self._entry) as file:
            yield cast(BufferedReader, file)  # it can do all that one does


@contextmanager
def _unpacking(item: Item) -> Iterator[None]:
    """Put damage in our own words. A wrong encoding is for the reader of the text to explain."""
    try:
        yield
    except (MedarborError, UnicodeError):
        raise
    except NotImplementedError:
        raise MedarborError(
            f"{item} is packed in a way that Python cannot read, such as Deflate64. Unpack the archive first."
        ) from None
    except PermissionError as error:
        raise MedarborError(f"Cannot read {item}: {error.strerror}. Check the path.") from None
    except (BadZipFile, EOFError, OSError, ValueError, OverflowError, zlib.error, lzma.LZMAError):
        raise MedarborError(
            f"{item} is damaged, incomplete or locked with a password, or is not what its ending says. "
            "Copy or save it again."
        ) from None
