import json
import shutil

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import medarbor
from medarbor.errors import MedarborError
from medarbor.readers import ReadOptions, read_events
from tests.readers import test_eicu, test_mimic
from tests.readers.tables import write_tables


@pytest.mark.parametrize("record", ["codes", "whole"])
@pytest.mark.parametrize(("tables", "held_out"), [(test_mimic.FOURTH, ()), (test_eicu.TABLES, ("59",))])
def test_it_passes_the_schemas_and_reads_back(tmp_path, tables, held_out, record):
    source, out = write_tables(tmp_path, **tables), tmp_path / "out"
    dataset = read_events(source, ReadOptions(record=record, test_hospital=held_out))
    medarbor.convert(source, out, record=record, test_hospital=held_out)
    codes = pq.read_table(out / meds.code_metadata_filepath)
    meds.CodeMetadataSchema.validate(codes)
    meds.SubjectSplitSchema.validate(pq.read_table(out / meds.subject_splits_filepath))
    meds.DatasetMetadataSchema.validate(json.loads((out / meds.dataset_metadata_filepath).read_text()))
    for path in (out / meds.data_subdirectory).rglob("*.parquet"):
        meds.DataSchema.validate(pq.ParquetFile(path).read())
        shard = pl.read_parquet(path)
        assert_frame_equal(shard, shard.sort("subject_id", "time", maintain_order=True))
        assert set(shard["code"]) <= set(codes["code"].to_pylist())
    assert_frame_equal(read_events(out, ReadOptions(record=record)).frame(), dataset.frame())
    shutil.rmtree(out / ".cleaned")
    again = read_events(out, ReadOptions(record=record))
    assert_frame_equal(again.public(), dataset.public())
    assert (again.format, again.calendar) == ("meds", dataset.calendar)
    if dataset.ontology:
        assert_frame_equal(again.ontology.to_frame(), dataset.ontology.to_frame())


def test_other_programs_see_a_diagnosis_only_from_the_discharge(tmp_path):
    medarbor.convert(write_tables(tmp_path, **test_mimic.FOURTH), tmp_path / "out", record="whole")
    shard = pl.read_parquet(tmp_path / "out/data/0.parquet").filter(subject_id=1)
    times = dict(shard.reverse().select("code", pl.col("time").dt.to_string("%F %R")).rows())
    assert times["DIAGNOSIS//ICD10CM//I509"] == times["VISIT_END//inpatient"] == "2150-01-05 10:00"
    assert times[meds.birth_code] == "2090-01-01 00:00"


def test_a_folder_of_other_data_is_not_replaced(tmp_path):
    source = write_tables(tmp_path, **test_mimic.FOURTH)
    (tmp_path / "project/data").mkdir(parents=True)
    with pytest.raises(MedarborError, match="other things"):
        medarbor.convert(source, tmp_path / "project")
