"""Peak memory on one very long record: a stay of 200,000 vital signs, or a patient with 2,000 visits.

python -m benchmarks.long_records stay|diagnosis|medication|onset|outcome [--models arbor,retain]

The long record stands among ordinary patients, in training, so that `train` reads it too. Nothing in the
data means anything.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import medarbor
from medarbor.terminology.drugs.classes import atc_names
from medarbor.terminology.sources import billable_names

LONG = "long"
"""The patient's id."""
_ORDINARY = 300
_START = pl.datetime(2000, 1, 1)
_VITAL_SIGNS = {"HR": 80, "SBP": 120, "DBP": 70, "Resp": 18, "SpO2": 95, "Temp": 37}


def _patients(long: int, ordinary: int) -> pl.DataFrame:
    """A row for each of so many steps of the long patient, and so many of each other."""
    ids = [LONG, *map(str, range(_ORDINARY))]
    splits = ["train", *np.resize(["train", "train", "train", "validation", "test"], _ORDINARY).tolist()]
    patients = pl.DataFrame({"patient_id": ids, "split": splits})
    return patients[np.arange(len(ids)).repeat([long, *[ordinary] * _ORDINARY])].with_columns(
        step=pl.int_range(pl.len()).over("patient_id")
    )


def _write(events: pl.DataFrame, questions: pl.DataFrame, folder: Path) -> None:
    labels = questions.with_columns(label=np.random.default_rng(0).random(len(questions)) < 0.2)
    labels = labels.select("patient_id", "time", pl.col("label").cast(pl.Int8))
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (("events", events.drop("step")), ("labels", labels)):
        table.write_parquet(folder / f"{name}.parquet")
        table.filter(patient_id=LONG).write_parquet(folder / f"{LONG}-{name}.parquet")


def write_stay(folder: Path, rows: int = 200_000) -> None:
    """`events.parquet` and hourly `labels.parquet`; and as `long-*`, the long stay alone.

    It has a vital sign every 15 seconds, which makes 832 questions. Each stay has a diagnosis too.
    """
    rng, steps = np.random.default_rng(0), _patients(rows, 72).with_columns(visit_id="patient_id")
    which = steps["step"].to_numpy() % len(_VITAL_SIGNS)
    seconds = pl.when(patient_id=LONG).then(15).otherwise(600) * pl.col("step")
    signs = steps.with_columns(
        time=_START + pl.duration(seconds=seconds),
        kind=pl.lit("observation"),
        system=pl.lit("ICU"),
        code=pl.Series(list(_VITAL_SIGNS)).gather(which),
        value=(np.array(list(_VITAL_SIGNS.values()))[which] * rng.normal(1, 0.05, len(which))).round(1),
    )
    diagnoses = steps.filter(step=0).with_columns(
        time=_START,
        known=_START,
        kind=pl.lit("diagnosis"),
        system=pl.lit("ICD10CM"),
        code=rng.choice(["A419", "I509", "J189"], _ORDINARY + 1),
    )
    hours = _patients(rows // 240 - 1, 11).with_columns(time=_START + pl.duration(hours=pl.col("step") + 1))
    _write(pl.concat([signs, diagnoses], how="diagonal"), hours, folder)


def write_visits(folder: Path, visits: int = 2000) -> None:
    """The same files for visits a week apart, each with 15 diagnoses, 10 drugs and a question."""
    rng, parts = np.random.default_rng(0), []
    first_week = pl.col("patient_id").cast(pl.Int64, strict=False).fill_null(0) * (visits - 4) // _ORDINARY
    listed = _patients(visits, 4).with_columns(
        visit_id=pl.int_range(pl.len()), time=_START + pl.duration(weeks=first_week + pl.col("step"))
    )
    drugs = [code for code in atc_names() if len(code) == 4]
    diagnoses = rng.permutation(list(billable_names("ICD10CM")))[:5000]
    for kind, system, codes, each in (
        ("diagnosis", "ICD10CM", diagnoses, 15),
        ("medication", "ATC", drugs, 10),
    ):
        weights = 1 / np.arange(10, len(codes) + 10)
        drawn = rng.choice(codes, len(listed) * each, p=weights / weights.sum())
        rows = listed[np.arange(len(listed)).repeat(each)]
        parts.append(rows.with_columns(kind=pl.lit(kind), system=pl.lit(system), code=drawn))
    _write(pl.concat(parts), listed.with_columns(pl.col("time") + pl.duration(days=2)), folder)


def measure(case: str, models: list[str], folder: Path) -> None:
    (write_stay if case == "stay" else write_visits)(folder)
    task = "outcome" if case == "stay" else case
    study: list[object] = ["--within", "1y"] if task == "onset" else []
    asked: list[object] = []
    if task == "outcome":
        study, asked = (
            ["--labels", folder / "labels.parquet"],
            ["--labels", folder / f"{LONG}-labels.parquet"],
        )
    for model in models:
        run, alone = folder / model, folder / f"{LONG}-events.parquet"
        commands = {
            "train": [folder / "events.parquet", "--task", task, "--model", model, *study, "--out", run],
            "predict": [run, alone, *asked, "--out", folder / f"{model}.parquet"],
            "explain": [run, alone, *asked],
        }
        for verb, arguments in commands.items():
            cost = medarbor(verb, *arguments)
            print(f"{case}, {model}, {verb}: {cost.seconds:.0f} CPU s, {cost.mebibytes:,.0f} MiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=["stay", "diagnosis", "medication", "onset", "outcome"])
    parser.add_argument("--models", default="arbor")
    given = parser.parse_args()
    for each in given.cases:
        with tempfile.TemporaryDirectory() as scratch:
            measure(each, given.models.split(","), Path(scratch))
