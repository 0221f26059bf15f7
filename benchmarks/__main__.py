"""Print medarbor's times beside release 0.2.0, plain implementations, PyHealth and ACES.

    python -m benchmarks                  # every table below, one after another
    python -m benchmarks labels           # on the MEDS demo ten times over
    python -m benchmarks hourly           # a question every hour of intensive care
    python -m benchmarks hospital         # default commands on a cohort of MIMIC-IV's size
    python -m benchmarks reading          # raw tables and lab rows by the million
    python -m benchmarks labs             # training and predicting on up to 100 million lab rows
    python -m benchmarks parallel         # two jobs against one; needs two idle cores
    python -m benchmarks processes        # training on two threads and two processes; the same
    python -m benchmarks defaults         # default arbor on small cohorts
    python -m benchmarks peers            # the papers' models beside plain implementations and PyHealth

Run it from the repository's root. docs/speed.md has the method.

`peers` uses the papers' cohorts from --shared, or else generated ones of their size. Budgets and PyHealth's
recorded times are scaled to your core from one of 100 GFLOP/s; --pyhealth runs PyHealth 2.0.1 instead. An
epoch leaves out imports, reading and validation, and a recipe is all of `train`. One patient is the median of
`predict` on 300 patients' frames. The plain baselines are the same models, timed on a sample of steps and
scaled up. PyHealth's models and ours take 64 visits a batch, and have 128-wide layers.
"""

import argparse
import platform
import tempfile
from pathlib import Path

from benchmarks import scale
from benchmarks.measure import Cost, call, medarbor
from benchmarks.printing import head, show, time

PYHEALTH = {"RETAIN": 8.1, "GAMENet": 3.4, "RNN": 3.2}
"""Recorded seconds for an epoch, on a core of 100 GFLOP/s."""


class Cohorts:
    """The papers' cohorts, or generated ones of their size where those are absent."""

    def __init__(self, shared: Path, scratch: Path) -> None:
        self.real = (shared / "cohorts").is_dir()
        self.published, self.medication, self.diagnosis = (
            shared / "cohorts" / f"{name}.csv.gz"
            for name in ("medication-published", "medication", "diagnosis")
        )
        self.options = {"hierarchy": [str(shared / "terminology/ccs_multi_dx_tool_2015.csv.gz")]}
        if not self.real:
            print(f"There is no {shared}/cohorts, so generated cohorts of the same size stand in.")
            self.published = self.medication = scratch / "medication.parquet"
            self.diagnosis, self.options = scratch / "diagnosis.parquet", {}
            call("generate", "events", self.medication, 15_016, 2.4, {"ICD9CM": (1958, 14), "ATC": (145, 15)})
            call("generate", "events", self.diagnosis, 19_911, 2.7, {"ICD9CM": (4880, 13)})


def peers(options: argparse.Namespace, scratch: Path, core: float) -> None:
    cohorts, slower = Cohorts(options.shared, scratch), 100 / core
    head("work", "ours", "peak MiB", "budget", "baseline", "its time", "ratio")

    def row(work: str, ours: Cost, budget: float | None, baseline: str = "", theirs: float = 0) -> None:
        against = (baseline, time(theirs), f"{theirs / ours.seconds:.1f}") if theirs else ("", "", "")
        show(
            work,
            time(ours.seconds),
            f"{ours.mebibytes:.0f}",
            time(budget * slower) if budget else "",
            *against,
        )

    gbert = cohorts.published, "medication", {}, "gbert"
    tuning = {"pretrain": False, "first_visits": False}
    plain = call("work", "epoch", *gbert, tuning | {"batch_size": 1}, 200).seconds
    ours = call("work", "epoch", *gbert, tuning | {"batch_size": 128})
    row("G-BERT, a fine-tuning epoch at batch 128", ours, 10, "one patient a step", plain)
    row("G-BERT, the default recipe", call("work", "recipe", *gbert), 500, "75 such epochs", 75 * plain)

    hap, settings = (
        (cohorts.diagnosis, "diagnosis", cohorts.options, "hap"),
        {"batch_size": 100, "glove": False},
    )
    plain = call("work", "dense_epoch", *hap, settings, 12).seconds
    row("HAP, an epoch at batch 100", call("work", "epoch", *hap, settings), 8, "dense multi-hot", plain)
    row("HAP, the default recipe", call("work", "recipe", *hap), 60, "50 such epochs", 50 * plain)

    for name, recorded in PYHEALTH.items():
        # Our batches count patients, and 27 of them have 64 visits.
        sizes = {"embedding": 128, "hidden": 128, "batch_size": 27} | (
            {"inputs": "all"} if name == "RNN" else {}
        )
        ours = call("work", "epoch", cohorts.medication, "medication", {}, name.lower(), sizes)
        baseline, theirs = "PyHealth, recorded", recorded * slower
        if options.pyhealth and cohorts.real:
            baseline = "PyHealth"
            theirs = call("peer", "epoch", cohorts.medication, name, python=options.pyhealth).seconds
        row(f"{name}, an epoch", ours, theirs / 2 / slower, baseline, theirs)

    for times, budget, recorded in ((50, 3.7, 37), (500, None, 0)):
        folder, demo = scratch / f"demo-{times}", options.shared / "samples/mimic3-demo"
        if demo.is_dir():
            call("generate", "repeated_demo", demo, folder, times)
        else:
            call("generate", "raw_mimic", folder, times * 12_894)
        ours = medarbor("convert", folder, "--out", scratch / f"{times}.csv")
        row(
            f"`convert`, the MIMIC-III demo {times} times over",
            ours,
            budget,
            "PyHealth, recorded",
            recorded * slower,
        )

    for name in ("arbor", "gbert"):
        ours = call("work", "one_patient", cohorts.published, name)
        row(f"One patient, from a loaded `{name}`", ours, 0.005, "PyHealth, recorded", 0.077 * slower)
    row(
        "`--help`",
        min(medarbor("--help") for _ in range(5)),
        0.3,
        "importing PyHealth, recorded",
        10 * slower,
    )


def defaults(options: argparse.Namespace, scratch: Path, core: float) -> None:
    cohorts, visits = Cohorts(options.shared, scratch), options.shared / "samples/omop-gibleed"
    rows = [(cohorts.published, "medication", {}, 38), (cohorts.diagnosis, "diagnosis", cohorts.options, 113)]
    rows += [(visits, task, {}, 60) for task in ("medication", "diagnosis") if visits.is_dir()]
    head("cohort", "task", "time", "peak MiB", "budget")
    for data, task, given, budget in rows:
        cost = call("work", "recipe", data, task, given, "arbor")
        show(data.name, task, time(cost.seconds), f"{cost.mebibytes:.0f}", time(budget * 100 / core))


def main() -> None:
    at_scale = {table.__name__: table for table in scale.TABLES}
    small = {table.__name__: table for table in (defaults, peers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", nargs="?", choices=[*at_scale, *small])
    parser.add_argument("--large", type=Path, help="an event table of a hospital's size")
    parser.add_argument("--lab-rows", type=int, nargs="+", default=[10_000_000, 100_000_000])
    parser.add_argument("--shared", type=Path, default=Path("../shared/data"), help="the cohorts and samples")
    parser.add_argument("--work", type=Path, help="a folder in which to keep generated data and runs")
    parser.add_argument("--alone", action="store_true", help="without release 0.2.0")
    parser.add_argument("--pyhealth", metavar="PYTHON", help="an interpreter that has PyHealth 2.0.1")
    parser.add_argument("--aces", metavar="PYTHON", help="an interpreter that has ACES 0.7.3")
    options = parser.parse_args()
    core = call("work", "core_speed").seconds
    print(f"{platform.platform()}, Python {platform.python_version()}; one core does {core:.0f} GFLOP/s.")
    print("Budgets and recorded times are scaled to it from a core of 100.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.work or Path(temporary)
        scratch.mkdir(exist_ok=True)
        for name in [options.table] if options.table else [*at_scale, *small]:
            if name in at_scale:
                at_scale[name](scale.Bench(options, scratch))
            else:
                small[name](options, scratch, core)


if __name__ == "__main__":
    main()
