"""The lasting store: a MEDS data set with its clean shards beside it, so that it need not be cleaned again.

The MEDS files are the truth. The shards are used only while those files are as `convert` wrote them, and
only where cleaning with the options given would change nothing.
"""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import polars as pl
from pydantic import BaseModel, ConfigDict

from medarbor.errors import MedarborError, option
from medarbor.events.labs.mapping import EXCLUDED, LabMap
from medarbor.events.ledger import Ledger, counts_of
from medarbor.events.observations import Labs, Measured
from medarbor.events.options import DrugLevel, ReadOptions, Record
from medarbor.events.packed import Packed
from medarbor.events.schema import SCHEMA, Calendar
from medarbor.events.shards import Frames
from medarbor.events.table import Events
from medarbor.io.items import Item
from medarbor.io.outputs import replacing_folder
from medarbor.readers.meds.write import CLEANED, check_meds_folder, write_meds
from medarbor.terminology import Ontology
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.workers.progress import Progress

log = logging.getLogger("medarbor")

_MANIFEST, _ONTOLOGY = f"{CLEANED}/store.json", f"{CLEANED}/ontology.arrow"


class _Facts(BaseModel):
    """The fields of `Events` that hold for the store as they did for its source."""

    record: Record
    aliases: dict[str, str]
    calendar: Calendar
    visits_are_listed: bool
    visits_are_typed: bool
    stays_have_ends: bool
    columns_of_days: frozenset[tuple[str | None, str]]


class _Manifest(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    release: str
    checksums: dict[str, int]
    """Of every other file, by its path in the store."""
    heights: list[int]
    facts: _Facts
    drug_level: DrugLevel
    drug_hours: float | None
    measured: list[Measured]
    lab_effects: int
    """A checksum of what the lab map made of the measured variables."""
    ledger: Ledger


class _Shard(NamedTuple):
    path: Path
    height: int
    checksum: int

    def load(self) -> Packed:
        try:
            content = self.path.read_bytes()
        except OSError:
            content = b""
        if zlib.crc32(content) != self.checksum:
            raise MedarborError(f"{self.path} changed while it was being read.", "Run the command again.")
        return Packed.from_bytes(content, SCHEMA, self.height)


def write_store(events: Events, options: ReadOptions, folder: Path, progress: Progress) -> None:
    """Write `data`, `metadata` and the clean shards in a folder, whole or not at all."""
    check_meds_folder(folder)
    with replacing_folder(folder) as draft:
        write_meds(events, draft, progress)
        (draft / CLEANED).mkdir()
        heights = []
        for number, shard in enumerate(events.frames.packed()):
            (draft / _shard_name(number)).write_bytes(shard.to_bytes())
            heights.append(shard.height)
        if events.ontology:
            (draft / _ONTOLOGY).write_bytes(events.ontology.to_frame().write_ipc(None).getvalue())
        labs = events.labs or Labs(pl.DataFrame(), [], LabMap())
        excluded = {each.variable for each in labs.variables if each.reading.rule == EXCLUDED}
        measured = [each for each in labs.measured if each.variable not in excluded]
        manifest = _Manifest(
            release=version("medarbor"),
            checksums=_checksums(draft, filter(Path.is_file, draft.rglob("*"))),
            heights=heights,
            facts=_Facts.model_validate(events, from_attributes=True),
            drug_level=options.drug_level or "class",
            drug_hours=options.drug_hours,
            measured=measured,
            lab_effects=_lab_effects(measured, labs.lab_map),
            ledger=_ledger_of_store(events),
        )
        (draft / _MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")


def open_store(
    folder: Path, files: list[Item], options: ReadOptions, drug_map: DrugMap | None, lab_map: LabMap | None
) -> Events | None:
    """The events of a store whose MEDS files are `files`, or None if they have to be cleaned again."""
    lab_map, manifest = lab_map or LabMap(), _trusted_manifest(folder, files)
    if manifest is None:
        return None
    is_different = {
        "record": (options.record or "codes") != manifest.facts.record,
        "drug_level": options.drug_level not in (None, manifest.drug_level),
        "drug_hours": options.drug_hours not in (None, manifest.drug_hours),
        "drug_map": drug_map is not None,
        "lab_map": _lab_effects(manifest.measured, lab_map) != manifest.lab_effects,
    }
    if different := [option(name) for name, differs in is_different.items() if differs]:
        log.info(f"{folder} is cleaned again, since it is now read with another {' and '.join(different)}.")
        return None
    for file in files:
        file.columns_read = set()
    names = map(_shard_name, range(len(manifest.heights)))
    shards = zip(names, manifest.heights, strict=True)
    has_ontology = _ONTOLOGY in manifest.checksums
    return Events(
        Frames(_Shard(folder / name, height, manifest.checksums[name]) for name, height in shards),
        ledger=manifest.ledger,
        format="meds",
        name=str(folder),
        ontology=Ontology.from_frame(pl.read_ipc((folder / _ONTOLOGY).read_bytes()))
        if has_ontology
        else None,
        labs=Labs(pl.DataFrame(), manifest.measured, lab_map) if manifest.measured else None,
        **dict(manifest.facts),
    )


def _trusted_manifest(folder: Path, files: list[Item]) -> _Manifest | None:
    cause = "its files have been changed"
    with suppress(OSError, ValueError, TypeError, RecursionError):
        text = (folder / _MANIFEST).read_bytes()
        if dict(json.loads(text)).get("release") != version("medarbor"):
            cause = "another release of medarbor wrote it"
        else:
            manifest = _Manifest.model_validate_json(text)
            own = (path for path in (folder / CLEANED).iterdir() if path != folder / _MANIFEST)
            if _checksums(folder, [*(Path(file.path) for file in files), *own]) == manifest.checksums:
                return manifest
    log.warning(
        f"{folder} is cleaned again, since {cause}. Its folder {CLEANED} is not used, and still holds the "
        "rows as they were converted. Delete that folder, or convert the data again."
    )
    return None


def _shard_name(number: int) -> str:
    return f"{CLEANED}/{number}.shard"


def _checksums(folder: Path, files: Iterable[Path]) -> dict[str, int]:
    """By content, since a copy of the store has other times."""
    checksums = {}
    for path in sorted(files):
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        checksums[path.relative_to(folder).as_posix()] = checksum
    return checksums


def _lab_effects(measured: Sequence[Measured], lab_map: LabMap) -> int:
    """Two lab maps with the same effects give the same rows."""
    effects = []
    for each, spelling in zip(measured, lab_map.spellings([it.variable for it in measured]), strict=True):
        test, unit, rule = reading = lab_map.read(each.variable, each.values, each.terms)
        limits = [float(limit) for limit in lab_map.limits(each.variable, reading, each.values)]
        effects.append((test and test.id, test and unit, rule == EXCLUDED, limits, spelling.node()))
    return zlib.crc32(ascii(effects).encode())


def _ledger_of_store(events: Events) -> Ledger:
    """Every row of a store is kept."""
    source, kinds = events.ledger, sum(events.frames.map(_count_kinds), Counter[str]())
    if events.record == "codes":
        del kinds["visit"]
    return Ledger(
        read=events.height,
        kept=events.height,
        read_by_kind=kinds,
        in_day_visits=source.in_day_visits,
        visits=Counter(read=source.visits["kept"], kept=source.visits["kept"]),
        cannot_say=source.cannot_say,
    )


def _count_kinds(shard: Packed) -> Counter[str]:
    return counts_of(shard.scan().select("kind").collect(engine="in-memory")["kind"])
