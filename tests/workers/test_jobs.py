"""Shards side by side, and on disk."""

import os
import resource
import subprocess
import sys
import tempfile
import threading

import polars as pl
import pyarrow as pa
import pytest

import medarbor
from medarbor.events import clean, shards
from medarbor.io import delimited, work_files

STUDY = {"outcome": "readmission", "at": "discharge", "within": "90d"}


def test_jobs_and_shards_change_no_result(record, request):
    def results(jobs):
        return (
            medarbor.read(record, record="whole", jobs=jobs).rows(),
            medarbor.inspect(record, record="whole", jobs=jobs),
            medarbor.labels(record, **STUDY, jobs=jobs).rows(),
        )

    expected = results(1)
    request.getfixturevalue("small_shards")
    assert results(3) == expected


@pytest.mark.parametrize("jobs", [1, 2])
def test_jobs_is_how_many_shards_are_cleaned_at_once(record, small_shards, monkeypatch, jobs):
    threads, clean_shard = set(), clean.clean_shard

    def watched(*arguments):
        threads.add(threading.current_thread())
        return clean_shard(*arguments)

    monkeypatch.setattr(clean, "clean_shard", watched)
    medarbor.read(record, record="whole", jobs=jobs)
    assert len(threads) == jobs
    assert (threading.current_thread() in threads) == (jobs == 1)


def test_the_first_bad_row_is_reported_whatever_the_jobs(record, small_shards):
    rows = record.with_columns(position=pl.format("x{}", pl.int_range(pl.len())))
    messages = []
    for jobs in (1, 3):
        with pytest.raises(medarbor.MedarborError, match="not a whole number") as caught:
            medarbor.read(rows, jobs=jobs)
        messages.append(vars(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": 10**6}, {"jobs": "many"}, {"cluster": " "}])
def test_bad_options(record, options):
    with pytest.raises(medarbor.MedarborError) as caught:
        medarbor.read(record, **options)
    assert caught.value.option in options


def test_a_large_table_in_no_order_is_unpacked_only_a_few_times(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 16)
    rows = pl.select(place=pl.int_range(1280), patient_id=(pl.int_range(1280).shuffle(0) // 4).cast(str))
    unpacked, frame = [], shards.Packed.frame
    monkeypatch.setattr(shards.Packed, "frame", lambda it: unpacked.append(it.height) or frame(it))
    sharder = shards.Sharder()
    for batch in rows.iter_slices(32):
        sharder.add(shards.chunk_of(batch))
    parts = [shard.sort("patient_id", maintain_order=True) for shard in sharder]
    assert {part.height for part in parts} == {16}
    assert pl.concat(parts).equals(rows.sort("patient_id", maintain_order=True))
    assert sum(unpacked) < 6 * rows.height


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")  # noqa: PTH112
@pytest.mark.parametrize("fits", [True, False])
def test_rows_go_to_disk_only_if_they_must_and_no_kill_can_leave_them(
    record, small_shards, monkeypatch, tmp_path, fits
):
    expected, folder, seen = medarbor.read(record), tmp_path / "work", []
    monkeypatch.setattr(work_files, "BYTES_IN_MEMORY", 1 << 30 if fits else 0)
    spooled = tempfile.SpooledTemporaryFile
    monkeypatch.setattr(
        tempfile, "SpooledTemporaryFile", lambda *size, dir: seen.append(spooled(*size, dir=dir)) or seen[-1]
    )
    clean_shard = clean.clean_shard

    def watched(*arguments):
        assert not list(folder.iterdir())
        for file in (file for file in seen if not file.closed):
            assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith(str(folder))  # noqa: PTH115
            assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        return clean_shard(*arguments)

    monkeypatch.setattr(clean, "clean_shard", watched)
    assert medarbor.read(record, work_dir=folder, jobs=1).equals(expected)
    assert bool(seen) != fits
    assert folder.stat().st_mode & 0o777 == 0o700


def test_reading_keeps_no_block_of_a_text_file(monkeypatch, tmp_path):
    """A cell that is kept holds on to its whole block. Here the blocks lie in memory that Arrow counts."""
    lines = (
        f"patient-number-{row // 50},2020-01-01,diagnosis,LOCAL,a-long-code-{row % 9}"
        for row in range(12_000)
    )
    (tmp_path / "events.csv").write_text("\n".join(["patient_id,time,kind,system,code", *lines]))
    parse, held = delimited.DelimitedText._parse, []

    def counted(*arguments):
        block = parse(*arguments).to_arrow(compat_level=pl.CompatLevel.oldest())
        block = block.take(list(range(block.num_rows)))  # a copy
        held.append(pa.total_allocated_bytes())
        return pl.DataFrame(block)

    monkeypatch.setattr(delimited.DelimitedText, "_parse", counted)
    monkeypatch.setattr(delimited, "BLOCK", 80_000)
    monkeypatch.setattr(shards, "SHARD_ROWS", 8_000)
    assert medarbor.read(tmp_path / "events.csv", jobs=1)["patient_id"].n_unique() == 240
    assert len(held) > 8 and held[2] > 50_000
    assert held[-2] - held[2] < 10_000


def test_a_full_disk_is_a_clear_error(record, small_shards, monkeypatch, tmp_path):
    monkeypatch.setattr(work_files, "BYTES_IN_MEMORY", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(medarbor.MedarborError, match=r"--work-dir.*Free some space"):
            medarbor.read(record, work_dir=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_work_folder_that_cannot_be_made_is_refused_at_once(record, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(medarbor.MedarborError, match="--work-dir"):
        medarbor.read(record, work_dir=tmp_path / "file/work")


def test_one_job_is_one_thread_for_polars_too():
    script = (
        "import contextlib, medarbor.cli\n"
        "with contextlib.suppress(SystemExit): medarbor.cli.main(['inspect', 'absent.csv', '--jobs', '1'])\n"
        "import polars; print(polars.thread_pool_size())"
    )
    with_two = os.environ | {"POLARS_MAX_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=with_two, text=True) == "1\n"
