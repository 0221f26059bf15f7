"""What `convert` to MEDS leaves, and a `convert` that was stopped."""

import json
import os
import shutil

import polars as pl
import pytest

import medarbor
from medarbor.events import clean, shards
from medarbor.readers.meds import write

STUDY = {"outcome": "readmission", "at": "discharge", "within": "90d"}


@pytest.fixture(scope="module")
def converted(record, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted") / "store"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_ROWS", record.height // 2)
        medarbor.convert(record.drop("split"), folder, record="whole")
    return folder


@pytest.fixture
def store(converted, tmp_path):
    """A copy, with other times of change."""
    return shutil.copytree(converted, tmp_path / "store", copy_function=shutil.copy)


@pytest.fixture
def cleaned(monkeypatch):
    """A list that gains an item with each shard that is cleaned."""
    calls, clean_shard = [], clean.clean_shard
    monkeypatch.setattr(clean, "clean_shard", lambda *given: calls.append(1) or clean_shard(*given))
    return calls


def test_a_store_is_not_cleaned_again_and_gives_the_results_of_its_source(record, store, cleaned):
    def results(data):
        run = medarbor.train(data, model="logistic", progress=False, **STUDY)
        summary = medarbor.inspect(data, record="whole")
        return (
            medarbor.read(data, record="whole").rows(),
            medarbor.labels(data, **STUDY).rows(),
            run.predict(data).rows(),
            [summary[name] for name in ("patients", "events", "codes", "commonest_observations", "tasks")],
        )

    found = results(store)
    assert not cleaned
    assert found == results(record.drop("split"))


def without_a_patient(store):
    file = store / "data/0.parquet"
    pl.read_parquet(file).filter(pl.col("subject_id") != 1).write_parquet(file)


def of_another_release(store):
    file = store / ".cleaned/store.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"release": "0.0.1"}))


@pytest.mark.parametrize(
    "change",
    [
        without_a_patient,
        of_another_release,
        lambda store: (store / "data/1.parquet").unlink(),
        lambda store: pl.DataFrame({"subject_id": [2], "split": ["held_out"]}).write_parquet(
            store / "metadata/subject_splits.parquet"
        ),
        lambda store: os.truncate(store / ".cleaned/0.shard", 100),
        lambda store: (store / ".cleaned/store.json").write_text("[1"),
    ],
)
def test_a_changed_store_is_read_from_its_meds_files(store, cleaned, caplog, change):
    change(store)
    found = medarbor.read(store, record="whole")
    assert cleaned
    assert "cleaned again" in caplog.text
    shutil.rmtree(store / ".cleaned")
    assert found.equals(medarbor.read(store, record="whole"))


def test_other_reading_options_are_obeyed(record, store, tmp_path):
    assert medarbor.read(store).equals(medarbor.read(record.drop("split")))
    test = record.filter(pl.col("unit").is_not_null(), kind="observation").row(0, named=True)
    (tmp_path / "labs.csv").write_text(f"system,code,test\n{test['system']},{test['code']},none\n")
    assert test["code"] not in medarbor.read(store, record="whole", lab_map=tmp_path / "labs.csv")["code"]


def stop(monkeypatch, module, name, source, out):
    """Convert, and press Ctrl-C in the third call of a function."""
    calls, function = [], getattr(module, name)

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return function(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, name, interrupted)
        medarbor.convert(source, out, record="whole", jobs=1)
    (progress,) = out.parent.iterdir()
    assert progress.name.endswith(".progress")
    assert progress.stat().st_mode & 0o777 == 0o700
    return progress


@pytest.mark.parametrize(
    ("name", "stage", "left_to_clean"),
    [
        ("store", (clean, "clean_shard"), 3),
        ("store", (write, "_meds_shard"), 1),
        ("e.csv", (clean, "clean_shard"), 3),
    ],
)
def test_a_stopped_convert_goes_on(
    record, small_shards, monkeypatch, tmp_path, cleaned, name, stage, left_to_clean
):
    source, out = tmp_path / "source.parquet", tmp_path / "out" / name
    record.write_parquet(source)
    progress = stop(monkeypatch, *stage, source, out)
    os.truncate(progress / "cleaned", (progress / "cleaned").stat().st_size - 9)  # as a kill may leave it
    cleaned.clear()
    medarbor.convert(source, out, record="whole")
    assert len(cleaned) == left_to_clean
    assert list(out.parent.iterdir()) == [out]
    shutil.rmtree(out / ".cleaned", ignore_errors=True)
    monkeypatch.undo()
    assert medarbor.read(out, record="whole").equals(medarbor.read(source, record="whole"))


def test_it_starts_again_if_the_source_has_changed(record, small_shards, monkeypatch, tmp_path):
    source, out = tmp_path / "source.parquet", tmp_path / "out/store"
    record.write_parquet(source)
    stop(monkeypatch, clean, "clean_shard", source, out)
    record.with_columns(patient_id="new " + pl.col("patient_id")).write_parquet(source)
    medarbor.convert(source, out, record="whole")
    assert medarbor.read(out, record="whole")["patient_id"].str.starts_with("new ").all()
