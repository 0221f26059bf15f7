"""What each command that writes may replace, with and without --overwrite."""

import polars as pl
import pytest

import medarbor
from medarbor import cli
from medarbor.experiments.synthetic import synthetic_events
from medarbor.io.write import write_table
from tests.support import small_events, trained


def run(*arguments):
    cli.main(list(map(str, arguments)))


def test_every_command_that_writes_takes_overwrite():
    for command in cli.COMMANDS:
        flags = {each.name for each in cli.app[command.__name__].assemble_argument_collection()}
        assert "--overwrite" in flags or not flags & {"--out", "--html"}, command.__name__


@pytest.mark.parametrize("command", ["predict", "vectors"])
def test_a_result_replaces_its_own_kind_and_other_files_only_when_told(command, tmp_path, capsys):
    trained("rnn", "diagnosis").save(tmp_path / "run")
    write_table([small_events()], tmp_path / "events.csv")
    out = tmp_path / "out.csv"
    arguments = [command, tmp_path / "run", tmp_path / "events.csv", "--out", out]
    out.write_text("patient_id,consent\na,yes\n")
    with pytest.raises(SystemExit):
        run(*arguments)
    assert "--overwrite" in capsys.readouterr().err
    assert "consent" in out.read_text()
    run(*arguments, "--overwrite")
    written = out.read_text()
    run(*arguments)
    assert out.read_text() == written
    assert "consent" not in written


def test_a_report_does_not_replace_another_page(tmp_path):
    page, predictor = tmp_path / "index.html", trained("repeat", "medication")
    page.write_text("<!doctype html><p>Our ward")
    with pytest.raises(medarbor.MedarborError, match="overwrite"):
        medarbor.write_report(predictor, small_events(), page)
    assert "Our ward" in page.read_text()


@pytest.mark.parametrize("name", ["split.csv", "split.parquet"])
def test_a_split_does_not_replace_a_different_one(name, tmp_path):
    events, out = synthetic_events(30).drop("split"), tmp_path / name
    read = pl.read_csv if name.endswith("csv") else pl.read_parquet
    first = medarbor.split(events, out=out)
    medarbor.split(events, out=out)
    with pytest.raises(medarbor.MedarborError, match="is not this split"):
        medarbor.split(events, seed=1, out=out)
    assert read(out).equals(first)
    second = medarbor.split(events, seed=1, out=out, overwrite=True)
    assert read(out).equals(second)
    assert not second.equals(first)


def test_a_comparison_trains_again_only_when_told(tmp_path):
    def times_saved(**options):
        medarbor.compare(small_events(), "medication", "repeat", seeds=1, jobs=1, out=tmp_path, **options)
        return {file: file.stat().st_ino for file in tmp_path.glob("runs/*/predictor.json")}

    first = times_saved(threads=2)
    assert times_saved() == first
    again = times_saved(overwrite=True)
    assert again.keys() == first.keys()
    assert all(again[file] != first[file] for file in first)
