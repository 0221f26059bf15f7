"""Input just past each stated limit is refused, by a command that may use little memory and time."""

import gzip
import hashlib
import json
import os
import sys

import polars as pl
import pytest

from medarbor.io.delimited import MAX_COLUMNS
from medarbor.io.listing import MAX_DEPTH
from medarbor.io.text import HEADER_LINES, MAX_LINE
from medarbor.readers.fhir.files import MAX_DOCUMENT
from medarbor.runs.storage import MAX_MANIFEST_BYTES, MAX_TABLE_ROWS
from medarbor.terminology.graph import MAX_ANCESTORS
from tests.robustness import samples
from tests.robustness.capped import run
from tests.support import trained

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

HEADER, ROW = "patient_id,visit_id,time,kind,system,code\n", "1,1,2020-01-01,diagnosis,X,0\n"


def assert_refused(message, *arguments):
    code, said = run(*arguments)
    assert (code, message in said) == (2, True), said


def bomb(start, filling):
    """A few megabytes that unpack to over four gigabytes."""
    return gzip.compress(start.encode()) + gzip.compress(filling.encode() * (2**24 // len(filling))) * 260


PATIENT = '{"resourceType": "Patient", "id": '
PAST_A_LIMIT = {
    "line.csv": (lambda: HEADER + "x" * (MAX_LINE + 1), "a line of over"),
    "line.ndjson": (lambda: f'{PATIENT}"{"x" * MAX_LINE}"}}', "a line of over"),
    "columns.csv": (lambda: "," * MAX_COLUMNS + "code", "columns"),
    "titles.csv": (lambda: "title\n" * HEADER_LINES + HEADER + ROW, "no column patient_id"),
    "document.json": (lambda: PATIENT + (" " * 1023 + "\n") * (MAX_DOCUMENT // 1024), "one JSON file"),
    "nesting.json": (lambda: PATIENT + "[" * 100_000, "nested too deeply"),
    "rows.csv.gz": (lambda: bomb(HEADER, ROW), "expands to over"),
    "line.csv.gz": (lambda: bomb(HEADER, "x"), "a line of over"),
    "spaces.json.gz": (lambda: bomb(PATIENT + "\n", " " * 99 + "\n"), "limit"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file(name, tmp_path):
    make, message = PAST_A_LIMIT[name]
    content = make()
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert_refused(message, "inspect", tmp_path / name)
    (tmp_path / name).unlink()


def test_folders(tmp_path):
    folder = tmp_path.joinpath(*"a" * (MAX_DEPTH + 1))
    folder.mkdir(parents=True)
    (folder / "events.csv").write_text(HEADER + ROW)
    assert_refused("holds no data", "inspect", tmp_path)
    assert run("inspect", tmp_path / "a")[0] == 0


@pytest.mark.parametrize("links", [MAX_ANCESTORS, MAX_ANCESTORS + 1, 100_000])
def test_a_hierarchy(links, tmp_path):
    (tmp_path / "events.csv").write_text(HEADER + ROW + "1,2,2020-02-01,diagnosis,X,0\n")
    (tmp_path / "tree.csv").write_text("child,parent\n" + "".join(f"{i},{i + 1}\n" for i in range(links)))
    command = ["train", tmp_path / "events.csv", "--task", "diagnosis", "--model", "repeat"]
    command += ["--hierarchy", f"X={tmp_path}/tree.csv", "--out", tmp_path / "run"]
    if links > MAX_ANCESTORS:
        assert_refused("ancestors", *command)
    else:
        assert run(*command)[0] == 0


def test_a_sources_own_hierarchy(tmp_path):
    chain = [[f"SNOMED/{i}", None, [f"SNOMED/{i + 1}"]] for i in range(84114007, 84114008 + MAX_ANCESTORS)]
    codes = {"metadata/codes.parquet": [["code", "description", "parent_codes"], *chain]}
    assert_refused("ancestors", "inspect", samples.save(tmp_path, samples.MEDS | codes))


def huge_settings(folder, manifest):
    manifest["settings"] |= {"members": 64, "embedding": 8192, "hidden": 8192}


def huge_manifest(folder, manifest):
    manifest["model"] = "x" * MAX_MANIFEST_BYTES


def huge_table(folder, manifest):
    path = folder / "vocabulary.parquet"
    pl.select(role=pl.repeat(None, MAX_TABLE_ROWS + 1, dtype=pl.Boolean)).write_parquet(path)
    manifest["files"][path.name] = hashlib.sha256(path.read_bytes()).hexdigest()


def endless_file(folder, manifest):
    (folder / "weights.safetensors").unlink()
    os.mkfifo(folder / "weights.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (huge_settings, "a larger model than"),
        (huge_manifest, "is larger than"),
        (huge_table, "rows"),
        (endless_file, "no file weights"),
    ],
)
def test_a_saved_predictor(change, message, tmp_path):
    trained("arbor", "diagnosis").save(tmp_path / "run")
    path = tmp_path / "run" / "predictor.json"
    manifest = json.loads(path.read_text())
    change(path.parent, manifest)
    path.write_text(json.dumps(manifest))
    (tmp_path / "events.csv").write_text(HEADER + ROW)
    assert_refused(message, "predict", path.parent, tmp_path / "events.csv")
