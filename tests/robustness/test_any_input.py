"""Whatever the input, the outcome is a sound result or a MedarborError of one line.

For a longer search: pytest tests/robustness/test_any_input.py, with EXAMPLES=2000 in the environment.
"""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medarbor.errors import MedarborError
from medarbor.events.schema import ALL_KINDS, CODES_SCHEMA, IS_CODE, KINDS, WHOLE_SCHEMA
from medarbor.events.summary import inspect_events
from medarbor.io.write import write_table
from medarbor.readers import ReadOptions, read_events
from medarbor.readers.side_tables.hierarchy import read_hierarchy
from medarbor.readers.side_tables.interactions import read_interactions
from medarbor.terminology import build_ontology
from medarbor.terminology.drugs.drug_map import EXCLUDE, DrugMap, MapRow
from medarbor.terminology.drugs.map_files import read_drug_map
from tests.io import places
from tests.robustness import samples
from tests.robustness.damage import damaged_bytes, damaged_frame, damaged_json, damaged_rows, texts
from tests.robustness.samples import FORMATS, TABLES, frame, save
from tests.support import cohort_of

search = settings(max_examples=int(os.environ.get("EXAMPLES", "8")))
OWN_DRUGS = DrugMap([MapRow("ndc", "00056017275", "B01A")])
some_options = st.builds(
    ReadOptions,
    date_order=st.sampled_from([None, "dmy"]),
    drug_hours=st.sampled_from([None, 24, 1_000_000]),
    short_codes=st.booleans(),
    record=st.sampled_from(["codes", "whole"]),
)


@contextmanager
def refusal_allowed():
    """A folder to work in."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder)
        except MedarborError as error:
            assert str(error).isprintable()
            assert len(str(error)) < 5000


def check(source, folder, options=ReadOptions(), drug_map=None):
    """Read, and hold the result to what the rest of the package relies on."""
    dataset = read_events(source, options, drug_map=drug_map)
    events, ledger = dataset.public(), dataset.ledger
    if options.record == "whole":
        assert events.select(WHOLE_SCHEMA.names()).schema == WHOLE_SCHEMA
        assert events["kind"].is_in(ALL_KINDS).all()
        assert (events["known"] >= events["time"]).all(ignore_nulls=False)
        events = events.filter(IS_CODE).select(CODES_SCHEMA.names())
    else:
        assert inspect_events(dataset)["patients"] == len(cohort_of(events))
    assert events.schema == CODES_SCHEMA
    assert events.drop("position", "split").null_count().sum_horizontal().item() == 0
    assert events["kind"].is_in(KINDS).all()
    assert not events.drop("position").is_duplicated().any() or options.record == "whole"
    assert ledger.read == ledger.kept + ledger.merged + ledger.left_out.total()
    assert min(ledger.to_dict()["visits"].values()) >= 0
    assert json.loads(json.dumps(inspect_events(dataset)))["events"] == dataset.height
    assert all(time.year >= 999 for time in events["time"])
    write_table([dataset.public()], folder / "out.csv")
    return dataset


@pytest.mark.parametrize("format", FORMATS)
def test_the_undamaged_samples_are_read(format, tmp_path):
    dataset = check(save(tmp_path, FORMATS[format]), tmp_path)
    assert (dataset.format, dataset.public()["kind"].n_unique() > 1) == (format, True)


@pytest.mark.parametrize("format", ["events", "mimic", "omop", "claims"])
@search
@given(st.data(), some_options, st.sampled_from([None, OWN_DRUGS]))
def test_text_tables_with_any_cells(format, data, options, drug_map):
    files = TABLES[format]
    name = data.draw(st.sampled_from(list(files)))
    with refusal_allowed() as folder:
        check(save(folder, files | {name: data.draw(damaged_rows(files[name]))}), folder, options, drug_map)


@pytest.mark.parametrize("format", TABLES)
@search
@given(st.data(), some_options)
def test_parquet_with_any_columns(format, data, options):
    files = {name.replace(".csv", ".parquet"): frame(table) for name, table in TABLES[format].items()}
    name = data.draw(st.sampled_from(list(files)))
    with refusal_allowed() as folder:
        check(save(folder, files | {name: data.draw(damaged_frame(files[name]))}), folder, options)


@search
@given(damaged_frame(frame(samples.EVENTS)), st.sampled_from(["polars", "lazy", "pandas"]))
def test_frames_with_any_columns(events, library):
    if library == "pandas":
        events = events.to_pandas(use_pyarrow_extension_array=True)
    with refusal_allowed() as folder:
        check(events.lazy() if library == "lazy" else events, folder)


@pytest.mark.parametrize("name", FORMATS["fhir"])
@search
@given(st.data(), some_options)
def test_fhir_with_any_values(name, data, options):
    with refusal_allowed() as folder:
        check(save(folder, {name: data.draw(damaged_json(FORMATS["fhir"][name]))}), folder, options)


@pytest.mark.parametrize("format", FORMATS)
@search
@given(st.data())
def test_files_with_any_bytes(format, data):
    with refusal_allowed() as folder:
        path = save(folder, FORMATS[format]) / data.draw(st.sampled_from(list(FORMATS[format])))
        path.write_bytes(data.draw(damaged_bytes(path.read_bytes())))
        check(folder, folder)


@pytest.mark.parametrize("keep", [places.zip_of_gzips, places.workbook, places.sqlite, places.duckdb])
@search
@given(st.data())
def test_containers_with_any_bytes(keep, data):
    with refusal_allowed() as folder:
        path = keep({"events": frame(samples.EVENTS)}, folder)
        content = bytearray(path.read_bytes())
        # Most of a database is empty pages.
        filled = [at for at, byte in enumerate(content) if byte]
        for share, byte in data.draw(
            st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=3)
        ):
            content[filled[share * len(filled) // 10_000]] = byte
        path.write_bytes(content)
        check(path, folder)


_OURS = st.sampled_from(samples.EVENTS[0])
_THEIRS = st.sampled_from([*samples.EVENTS[0], *samples.CLAIMS[0]]) | texts


@search
@given(
    st.sampled_from(list(FORMATS)),
    st.sampled_from([None, *FORMATS]),
    st.lists(st.tuples(_OURS, st.sampled_from(["=", ":="]), _THEIRS).map("".join), max_size=2),
    st.sampled_from(["utf-8", "utf-8", "cp1252", "utf-16", "utf-7", "hex", "idna", "unicode_escape"]) | texts,
)
def test_any_options(written, format, columns, encoding):
    with refusal_allowed() as folder:
        options = ReadOptions(format, tuple(columns), encoding=encoding)
        check(save(folder, FORMATS[written]), folder, options)


def _hierarchy(path):
    ontology = read_hierarchy(path, systems={"ICD9CM": {"4280", "4019"}})
    whole = build_ontology([*ontology, "ICD9CM:4281"], ontology)
    assert all(":" in node and node not in whole.ancestors(node) for node in whole)


def _drug_map(path):
    table = read_drug_map(path).to_frame()
    assert (table["atc"].str.contains(r"^[A-Z]\d\d[A-Z]") | table["atc"].is_in(["", EXCLUDE])).all()
    assert DrugMap.from_frame(table).to_frame().equals(table)


def _interactions(path):
    assert all(len(a) == len(b) == len("ATC:B01A") and a < b for a, b in read_interactions(path))


OPTION_TABLES = pytest.mark.parametrize(
    ("table", "read"),
    [
        pytest.param(samples.HIERARCHY, _hierarchy, id="hierarchy"),
        pytest.param(samples.CCS, _hierarchy, id="ccs"),
        pytest.param(samples.DRUG_MAP, _drug_map, id="drug map"),
        pytest.param(samples.INTERACTIONS, _interactions, id="interactions"),
    ],
)


@OPTION_TABLES
def test_the_undamaged_tables_of_options_are_read(table, read, tmp_path):
    read(save(tmp_path, {"t.csv": table}) / "t.csv")


@OPTION_TABLES
@settings(max_examples=4 * search.max_examples)
@given(st.data(), st.booleans())
def test_the_tables_of_options_with_any_cells_and_bytes(table, read, data, in_bytes):
    with refusal_allowed() as folder:
        path = save(folder, {"t.csv": table if in_bytes else data.draw(damaged_rows(table))}) / "t.csv"
        if in_bytes:
            path.write_bytes(data.draw(damaged_bytes(path.read_bytes())))
        read(path)
