"""Training reads its patients' rows a few at a time, and learns the same as with all of them in memory."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.features.row_store import RowStore
from tests.tasks.cases import train

RECORD = synthetic_record(120).drop("split", strict=False)
READMISSION = {"outcome": "readmission", "at": "discharge", "within": "1y"}
STUDIES = [
    ("arbor", "outcome", READMISSION),
    ("retain", "outcome", READMISSION | {"split_by_time": True}),
    ("age_sex", "onset", {"within": "1y", "translate": "icd10"}),
    ("arbor", "medication", {"record": "whole", "min_age": 40}),
    ("gbert", "medication", {"min_visits": 2}),
]


@pytest.fixture
def little_memory(monkeypatch):
    """Call it to make shards and pieces tiny, and to send every row to disk. It gives the sizes of reads."""
    sizes, read = [], RowStore.read

    def counted(store, starts, lengths):
        assert store._file._file.name is not None or not lengths.sum()  # a file in memory has none
        sizes.append(lengths.sum())
        return read(store, starts, lengths)

    def begin():
        monkeypatch.setattr("medarbor.events.shards.SHARD_ROWS", len(RECORD) // 4)
        monkeypatch.setattr("medarbor.features.record.PIECE_ROWS", len(RECORD) // 20)
        monkeypatch.setattr("medarbor.io.work_files.BYTES_IN_MEMORY", 0)
        monkeypatch.setattr(RowStore, "read", counted)
        return sizes

    return begin


@pytest.mark.parametrize(("model", "task", "study"), STUDIES)
def test_a_run_is_the_same_whether_its_rows_are_in_memory_or_on_disk(model, task, study, little_memory):
    some = RECORD.filter(pl.col("patient_id").rle_id() < 10)
    expected = train(model, task, RECORD, **study).predict(some)
    sizes = little_memory()
    assert_frame_equal(train(model, task, RECORD, **study).predict(some), expected)
    assert sizes


def test_no_step_of_training_reads_every_row_at_once(little_memory, monkeypatch):
    sizes = little_memory()
    monkeypatch.setattr("medarbor.runs.recognition._ROWS_AT_ONCE", len(RECORD) // 10)
    train("retain", "medication", RECORD, record="codes", settings={"batch_size": 8})
    assert 0 < max(sizes) < len(RECORD) // 5
