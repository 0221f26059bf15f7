"""The verbs that only read: `inspect` and `convert`."""

import hashlib
import logging
import os
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from medarbor.api.guard import check_outputs
from medarbor.api.outputs import check_new
from medarbor.errors import MedarborError, option
from medarbor.events import shards
from medarbor.events.export import export_events
from medarbor.events.labs.review import review_table
from medarbor.events.options import ReadOptions
from medarbor.events.summary import inspect_events
from medarbor.events.table import Events
from medarbor.io.addresses import is_address
from medarbor.io.listing import file_states
from medarbor.io.tables import Source
from medarbor.io.write import check_table_path, write_table
from medarbor.readers.meds.write import check_meds_folder
from medarbor.readers.read import read_events
from medarbor.workers.progress import NOT_KEPT, progress_towards

log = logging.getLogger("medarbor")


def inspect(
    data: Source,
    reading: ReadOptions,
    *,
    drugs: Path | None = None,
    labs: Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """The summary of the data. With `drugs` or `labs`, the list of its drugs or tests is written there."""
    if labs is not None:
        if reading.record == "codes":
            raise MedarborError(f"{option('labs')} needs {option('record', 'whole')}.")
        reading = replace(reading, record="whole")
    outputs = [path for path in (drugs, labs) if path is not None]
    check_outputs(outputs, [data], reading, could_be_data=False)
    for path in outputs:
        check_table_path(path)
        check_new(path, overwrite)
    events = read_events(data, reading)
    if drugs is not None and events.drugs is not None:
        write_table([events.drugs], drugs)
        log.info(f"Wrote {events.drugs.height:,} drugs to {drugs}.")
    if labs is not None:
        review = review_table(events.labs.variables if events.labs else ())
        write_table([review], labs)
        log.info(f"Wrote {review.height:,} variables to {labs}.")
    return inspect_events(events)


def convert(data: Source, reading: ReadOptions, *, out: Path, overwrite: bool = False) -> Events:
    """Write the data as an event table, or as MEDS if `out` has no ending or is a folder."""
    as_meds = not out.suffix or os.path.isdir(out)  # noqa: PTH112  (Path.is_dir raises on too long a name)
    if not as_meds and not out.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise MedarborError(
            f"Cannot tell the format of {out}.",
            "End its name in .csv, .csv.gz or .parquet, or name a folder, for MEDS.",
        )
    check_outputs([out], [data], reading)
    if as_meds:
        check_meds_folder(out)
    check_new(out, overwrite)
    is_device = os.path.exists(out) and not (out.is_file() or out.is_dir())  # noqa: PTH110 (may raise)
    with nullcontext(NOT_KEPT) if is_device else progress_towards(out, _inputs(data, reading)) as progress:
        events = read_events(data, reading, progress=progress)
        if as_meds:
            from medarbor.readers.meds.store import write_store

            write_store(events, reading, out, progress)
        else:
            export_events(events, out)
    return events


def _inputs(data: Source, reading: ReadOptions) -> str | None:
    """A digest of all that a conversion depends on. A frame or a server cannot say if it has changed."""
    if not isinstance(data, str | os.PathLike) or is_address(data):
        return None
    paths = [path for path in (data, reading.drug_map, reading.lab_map) if path is not None]
    releases = [version(name) for name in ("medarbor", "polars")]
    inputs = releases, os.fspath(data), reading, shards.SHARD_ROWS, [*map(file_states, paths)]
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()
