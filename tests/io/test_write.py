import io

import polars as pl
import pytest

from medarbor.errors import MedarborError
from medarbor.experiments.synthetic import synthetic_events
from medarbor.io.write import write_csv, write_table
from medarbor.readers import read_events

IDS = [
    "=1+1",
    "+a",
    "-a",
    "@a",
    "'=a",
    "-9007199254740993",
    "+1.5",
    "a=b",
    "'a",
    'say "é", twice\nover',
    "007",
]


def test_only_formulas_are_escaped():
    stream = io.StringIO()
    write_csv((pl.DataFrame({"id": [id], "score": [-0.5]}) for id in IDS[:8]), stream)
    cells = ["'=1+1", "'+a", "'-a", "'@a", "''=a", "-9007199254740993", "+1.5", "a=b"]
    assert stream.getvalue().splitlines() == ["id,score", *(f"{cell},-0.5" for cell in cells)]


@pytest.mark.parametrize("name", ["e.csv", "e.csv.gz", "e.parquet"])
def test_events_read_back_unchanged(tmp_path, name):
    events = synthetic_events(2).head(len(IDS)).with_columns(patient_id=pl.Series(IDS))
    events = events.with_columns(pl.col("time") + pl.duration(microseconds=1)).sort("patient_id")
    write_table([events], tmp_path / name)
    assert read_events(tmp_path / name).public().equals(events)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    path = tmp_path / "old.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(frames(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    with pytest.raises(MedarborError, match="Cannot write"):
        write_csv([], path / "below.csv")


def test_a_terminal_gets_no_control_codes():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    write_csv([pl.DataFrame({"patient_id": ["A\033[31m"]})], terminal := Terminal())
    assert terminal.getvalue() == "patient_id\nA\\x1b[31m\n"
