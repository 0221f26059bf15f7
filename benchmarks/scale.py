"""Whole commands on large data, each beside the same command of release 0.2.0, which git supplies."""

import argparse
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from benchmarks.measure import Cost, call, medarbor, run
from benchmarks.printing import head, show, time

RELEASE = "592394d"
READMISSION = "--task", "outcome", "--outcome", "readmission", "--at", "discharge", "--within", "30d"
DEATH = "--outcome", "death", "--at", "admission+24h"
_HOURLY_QUESTIONS = 190_000

Command = Callable[[Path], Sequence[object]]
"""A command's arguments, given the folder for what it writes."""


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.ours = scratch / "ours"
        self.ours.mkdir(exist_ok=True)
        if not options.alone:
            # That release has no --overwrite for most commands, so it starts in an empty folder.
            self.theirs = Path(tempfile.mkdtemp(prefix="release-", dir=scratch))
            archive = subprocess.run(["git", "archive", RELEASE, "src"], check=True, capture_output=True)
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(self.theirs, filter="data")

    def head(self) -> None:
        head("work", "time", "peak MiB", "0.2.0", "peak MiB", "times as fast")

    def row(self, work: str, command: Command, *, alone: bool = False) -> Cost:
        ours, beside = medarbor(*command(self.ours), "--overwrite"), ["", "", ""]
        if not (alone or self.options.alone):
            theirs = medarbor(*command(self.theirs), source=self.theirs / "src")
            beside = [
                time(theirs.seconds),
                f"{theirs.mebibytes:,.0f}",
                f"{theirs.seconds / ours.seconds:.2f}",
            ]
        show(work, time(ours.seconds), f"{ours.mebibytes:,.0f}", *beside)
        return ours

    def generated(self, name: str, function: str, *arguments: object) -> Path:
        """The file or folder that a generator writes. Its arguments have `name` in the place of that path."""
        path = self.scratch / name
        if not path.exists():
            call("generate", function, *(path if each == name else each for each in arguments))
        return path

    def large(self) -> Path:
        """The given large cohort, or else one of its size whose codes mean nothing."""
        systems = {"ICD10CM": (20_000, 13), "ATC": (200, 17)}
        name = "large.parquet"
        return self.options.large or self.generated(name, "events", name, 545_126, 2.44, systems)

    def meds(self) -> Path | None:
        demo = self.options.shared / "samples/mimic4-demo-meds"
        return self.generated("meds", "repeated_meds", demo, "meds", 10) if _is_there(demo) else None

    def lab_rows(self, rows: int) -> Path:
        return self.generated(f"labs-{rows}", "labs", f"labs-{rows}", rows)


def _is_there(path: Path) -> bool:
    if not path.exists():
        print(f"\nThere is no {path}, so that table is left out.")
    return path.exists()


def labels(bench: Bench) -> None:
    if (data := bench.meds()) is None:
        return
    bench.head()
    bench.row(
        "`labels`, the MEDS demo ten times over", lambda to: ["labels", data, *DEATH, "--out", to / "l.csv"]
    )
    if python := bench.options.aces:
        aces = call("peer", "aces_labels", data, bench.scratch / "aces.parquet", python=python)
        show("The same in ACES", time(aces.seconds), f"{aces.mebibytes:,.0f}", "", "", "")


def hourly(bench: Bench) -> None:
    """The first stays of one sepsis cohort. Each release predicts with a run of its own."""
    cohorts = bench.options.shared / "open-cohorts"
    if not _is_there(cohorts):
        return
    asked = pl.read_parquet(cohorts / "sepsis-a-labels.parquet").sort("patient_id")
    is_kept = pl.col("patient_id") <= asked["patient_id"][_HOURLY_QUESTIONS]
    data, table = bench.scratch / "hourly.parquet", bench.scratch / "hourly-labels.parquet"
    pl.read_parquet(cohorts / "sepsis-a.parquet").filter(is_kept).write_parquet(data)
    asked.filter(is_kept).write_parquet(table)
    given = data, "--labels", table, "--out"
    bench.head()
    bench.row("`train`, hourly sepsis", lambda to: ["train", "--task", "outcome", *given, to / "hourly"])
    bench.row("`predict`, 190,000 hours", lambda to: ["predict", to / "hourly", *given, to / "hours.parquet"])


def hospital(bench: Bench) -> None:
    data = bench.large()
    bench.head()
    bench.row(
        "`train`, next diagnoses", lambda to: ["train", data, "--task", "diagnosis", "--out", to / "next"]
    )
    scored = bench.row("`evaluate`", lambda to: ["evaluate", to / "next", data, "--json"])
    bench.row("`predict`, top 20", lambda to: ["predict", to / "next", data, "--out", to / "top.parquet"])
    bench.row(
        "`train`, medication", lambda to: ["train", data, "--task", "medication", "--out", to / "drugs"]
    )
    bench.row("`train`, readmission", lambda to: ["train", data, *READMISSION, "--out", to / "readmission"])
    metrics = json.loads(scored.output)["metrics"]
    overall, new = metrics["accuracy_at_20"], metrics["accuracy_at_20_new"]
    print(f"\nAccuracy@20 is {overall:.4f}, and {new:.4f} on new codes.")


def labs(bench: Bench) -> None:
    """Past 20 million rows, release 0.2.0 trains on a sample, and its `predict` has no bound on memory."""
    bench.head()
    for rows in bench.options.lab_rows:
        _lab_commands(bench, bench.lab_rows(rows), rows)


def _lab_commands(bench: Bench, data: Path, rows: int) -> None:
    work = f"{rows:,} lab rows"
    bench.row(
        f"`train`, readmission, {work}", lambda to: ["train", data, *READMISSION, "--out", to / data.name]
    )
    bench.row(
        f"`predict`, {work}",
        lambda to: ["predict", to / data.name, data, "--out", to / f"{data.name}.parquet"],
        alone=rows > 20_000_000,
    )


def reading(bench: Bench) -> None:
    codes, results = bench.generated("codes", "raw_mimic", "codes", 2_000_000), bench.lab_rows(10_000_000)
    bench.head()
    bench.row("`convert`, 2 million raw codes", lambda to: ["convert", codes, "--out", to / "codes.parquet"])
    bench.row(
        "`convert`, 10 million lab rows",
        lambda to: ["convert", results, "--record", "whole", "--out", to / "results.parquet"],
    )


def parallel(bench: Bench) -> None:
    """It needs two idle cores."""
    data, results, to = bench.large(), bench.lab_rows(10_000_000), bench.ours
    train = "train", data, "--task", "diagnosis", "--device", "cpu", "--overwrite", "--out", to / "next"
    if not (to / "next").exists():
        medarbor(*train)
    commands = {
        "`convert`, 10 million lab rows": [
            "convert",
            results,
            "--record",
            "whole",
            "--out",
            to / "2.parquet",
        ],
        "`labels`, the same rows": ["labels", results, *READMISSION[2:], "--out", to / "2.csv"],
        "`predict`, top 20": ["predict", to / "next", data, "--out", to / "top.parquet"],
    }
    head("wall time", "one core", "two cores", "times as fast")
    for work, command in commands.items():
        one, two = (medarbor(*command, "--overwrite", "--jobs", n, threads=n).wall for n in (1, 2))
        show(work, time(one), time(two), f"{one / two:.2f}")


def processes(bench: Bench) -> None:
    """It needs two idle cores."""
    train = "train", bench.large(), "--task", "diagnosis", "--device", "cpu", "--overwrite"
    head("`train`, next diagnoses", "wall time")
    for work, count, threads in (("one thread", 1, 1), ("two threads", 1, 2), ("two processes", 2, 1)):
        start = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", count
        command = "-m", "medarbor", *train, "--threads", threads, "--out", bench.ours / "processes"
        show(work, time(run([sys.executable, *(start if count > 1 else ()), *command], threads).wall))


TABLES = labels, hourly, hospital, reading, labs, parallel, processes
