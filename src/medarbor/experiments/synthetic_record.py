"""The synthetic cohort as a whole record: with ages, sexes, lengths of stay, measurements and deaths.

Nobody's record is in it. Its values are model-written to be plausible; they are not physiology.
"""

import math
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from medarbor.events.schema import WRITTEN_SCHEMA
from medarbor.experiments.synthetic import synthetic_events


class _Measure(NamedTuple):
    unit: str
    usual: float
    spread: float
    """How far one step of severity moves it, as the logarithm of a ratio."""
    moved_by: tuple[str, ...]
    """The starts of the ICD-9 codes that move it."""


_MEASURES = {
    "heart_rate": _Measure("/min", 78, 0.11, ("038", "995", "785", "4273", "415", "578")),
    "systolic_pressure": _Measure("mmHg", 128, -0.09, ("038", "995", "785", "410", "578", "456")),
    "respiratory_rate": _Measure("/min", 16, 0.15, ("518", "48", "507", "491", "428")),
    "creatinine": _Measure("mg/dL", 0.9, 0.3, ("584", "585", "403", "276")),
    "lactate": _Measure("mmol/L", 1.2, 0.35, ("038", "995", "785", "572", "19")),
}
_COLUMNS = ("visit_id", "time", "kind", "system", "code", "value", "unit", "end")
_HOURS = (1, 9, 20, 44)


def synthetic_record(patients: int = 1000, seed: int = 0) -> pl.DataFrame:
    """The stays of `synthetic_events`, up to each patient's death. Illness moves the measurements, and with
    age they decide who dies in hospital. It has no `known`, so reading it applies the usual rules."""
    codes, rng = synthetic_events(patients, seed), random.Random(f"record {seed}")
    codes = codes.with_columns(pl.col("time") + timedelta(hours=10))
    stays = codes.filter(kind="diagnosis").group_by("patient_id", "visit_id", "time", maintain_order=True)
    by_patient = stays.agg("code").partition_by("patient_id", as_dict=True, include_key=False)
    rows = [(patient, *row) for (patient,), own in by_patient.items() for row in _life(own.rows(), rng)]
    others = pl.DataFrame(
        rows, {name: WRITTEN_SCHEMA[name] for name in ("patient_id", *_COLUMNS)}, orient="row"
    )
    codes = codes.join(others.filter(kind="visit"), on=["patient_id", "visit_id"], how="semi")
    return pl.concat([codes, others], how="diagonal").sort("patient_id", "time", "kind", "code")


def _life(stays: list[tuple[str, datetime, list[str]]], rng: random.Random) -> Iterator[tuple[Any, ...]]:
    age = rng.triangular(25, 95, 70)
    born = (stays[0][1] - timedelta(days=round(age * 365.25))).replace(hour=0)
    yield None, born, "birth", None, None, None, None, None
    yield None, born, "observation", "PATIENT", f"sex={rng.choice('FM')}", None, None, None
    for visit, start, diagnoses in stays:
        frailty, end = rng.gauss(0, 0.6), start + timedelta(hours=rng.randint(20, 160))
        yield visit, start, "visit", None, "inpatient", None, None, end
        odds = -3.6 + 0.045 * (age - 65)
        for name, measure in _MEASURES.items():
            severity = frailty + 1.6 * any(code.startswith(measure.moved_by) for code in diagnoses)
            odds += 0.42 * severity
            for taken in (start + timedelta(hours=hours) for hours in _HOURS):
                if taken < end and rng.random() < 0.7:
                    value = measure.usual * math.exp(measure.spread * rng.gauss(severity, 0.7))
                    rounded = float(f"{value:.3g}")
                    yield visit, taken, "observation", "LOCAL", name, rounded, measure.unit, None
        if rng.random() < 1 / (1 + math.exp(-odds)):
            yield None, end, "death", None, None, None, None, None
            return
