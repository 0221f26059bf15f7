"""Generated files of a given size. They have real codes and a skewed use of them, and mean nothing."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.labs import write_labs
from medarbor.terminology.drugs.classes import atc_names
from medarbor.terminology.sources import billable_names

_DRUGS = "Warfarin Furosemide Metoprolol Insulin Heparin Vancomycin Morphine Senna Lisinopril Aspirin"


def _draw(rng: np.random.Generator, choices: list[str], distinct: int, rows: int) -> pl.Series:
    """So many rows from so many of the choices, by Zipf's law."""
    weights = 1 / np.arange(10, distinct + 10)
    pool = pl.Series(rng.permutation(choices)[:distinct].tolist())
    return pool.gather(rng.choice(len(pool), rows, p=weights / weights.sum()))


def _visits(rng: np.random.Generator, visits: int, a_patient: float) -> pl.DataFrame:
    patients = np.cumsum(rng.random(visits) < 1 / a_patient)
    days = pl.col("gap").cum_sum().over("patient_id")
    listed = {"patient_id": patients, "visit_id": np.arange(visits), "gap": rng.geometric(1 / 200, visits)}
    return (
        pl.DataFrame(listed)
        .with_columns(time=pl.datetime(2000, 1, 1, 9) + pl.duration(days=days))
        .drop("gap")
    )


def events(path: str, visits: int, a_patient: float, systems: dict[str, tuple[int, int]]) -> None:
    """An event table. `systems` gives each one's number of distinct codes, and its rows a visit."""
    rng = np.random.default_rng(0)
    listed, parts = _visits(rng, visits, a_patient), []
    for system, (distinct, each) in systems.items():
        drugs = system == "ATC"
        choices = [code for code in atc_names() if len(code) == 4] if drugs else list(billable_names(system))
        parts.append(
            listed[np.arange(visits).repeat(each)].with_columns(
                kind=pl.lit("medication" if drugs else "diagnosis"),
                system=pl.lit(system),
                code=_draw(rng, choices, distinct, visits * each),
            )
        )
    pl.concat(parts).write_parquet(path)


def labs(folder: str, rows: int) -> None:
    write_labs(rows, Path(folder))


def raw_mimic(folder: str, rows: int) -> None:
    """MIMIC-IV's tables, with 10 diagnoses and 30 prescriptions an admission."""
    rng, out, count = np.random.default_rng(0), Path(folder), rows // 40
    out.mkdir()
    listed = _visits(rng, count, 2.4).rename({"patient_id": "subject_id", "visit_id": "hadm_id"})
    listed = listed.with_columns(
        pl.col("time") + pl.duration(minutes=pl.Series(rng.integers(5e7, size=count)))
    )
    spelling = {"datetime_format": "%F %T"}
    listed.rename({"time": "admittime"}).write_csv(out / "admissions.csv", **spelling)
    listed[np.arange(count).repeat(10)].drop("time").with_columns(
        seq_num=pl.int_range(pl.len()) % 10 + 1,
        icd_code=_draw(rng, list(billable_names("ICD10CM")), 20_000, count * 10),
        icd_version=10,
    ).write_csv(out / "diagnoses_icd.csv")
    names = [f"{drug} {dose} mg" for drug in _DRUGS.split() for dose in range(1, 501)]
    listed[np.arange(count).repeat(30)].with_columns(
        pl.col("time") + pl.duration(hours=pl.Series(rng.integers(100, size=count * 30))),
        drug=_draw(rng, names, len(names), count * 30),
        route=_draw(rng, ["PO", "IV", "SC"], 3, count * 30),
    ).rename({"time": "starttime"}).write_csv(out / "prescriptions.csv", **spelling)


def repeated_demo(demo: str, folder: str, times: int) -> None:
    """The MIMIC-III demo so many times over, each copy with ids of its own."""
    Path(folder).mkdir()
    for name in ("PATIENTS", "ADMISSIONS", "ICUSTAYS", "DIAGNOSES_ICD", "PROCEDURES_ICD", "PRESCRIPTIONS"):
        table = pl.read_csv(Path(demo, f"{name}.csv.gz"), infer_schema=False)
        ids = pl.col("^(?i)(subject|hadm|icustay)_id$").cast(pl.Int64)
        with Path(folder, f"{name}.csv").open("wb") as file:
            for copy in range(times):
                table.with_columns(ids + copy * 10**6).write_csv(file, include_header=not copy)


def repeated_meds(demo: str, folder: str, times: int) -> None:
    """A MEDS data set so many times over, each copy in files and with ids of its own."""
    Path(folder, "metadata").mkdir(parents=True)
    for name in ("codes.parquet", "dataset.json"):
        shutil.copyfile(Path(demo, "metadata", name), Path(folder, "metadata", name))

    def copies(path: Path) -> list[pl.DataFrame]:
        table = pl.read_parquet(path)
        return [table.with_columns(pl.col("subject_id") + copy * 10**8) for copy in range(times)]

    splits = Path("metadata", "subject_splits.parquet")
    pl.concat(copies(demo / splits)).write_parquet(folder / splits)
    for shard in Path(demo, "data").rglob("*.parquet"):
        part = folder / shard.parent.relative_to(demo)
        part.mkdir(parents=True, exist_ok=True)
        for copy, table in enumerate(copies(shard)):
            table.write_parquet(part / f"{shard.stem}-{copy}.parquet")
