"""Learning curves for `--init` and `recalibrate`.

python -m benchmarks.transfer site|shuffled FOLDER [--seeds 3]

The source run is trained into FOLDER, unless it is there.
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

import medarbor

DATA = Path(__file__).resolve().parents[2] / "shared/data"
train = partial(medarbor.train, threads=1, progress=False)


def every(events: pl.DataFrame, **steps: int) -> pl.DataFrame:
    """Every so-manyth patient of the named splits, in the order of their ids, and all of the others."""
    patients = events.select("patient_id", "split").unique().sort("patient_id")
    step = pl.col("split").replace_strict(steps, default=1)
    kept = patients.filter(pl.int_range(pl.len()).over("split") % step == 0)
    return events.join(kept, on="patient_id", how="semi")


def shuffled(events: pl.DataFrame) -> pl.DataFrame:
    """Each visit gets the medications of another."""
    drugs, keys = events.filter(kind="medication"), ["patient_id", "visit_id", "time", "split"]
    visits = drugs.select(keys).unique(maintain_order=True)
    others = visits.sample(fraction=1, shuffle=True, seed=0).select(pl.all().name.suffix("_other"))
    moved = drugs.join(visits.hstack(others), on=keys, nulls_equal=True)
    moved = moved.with_columns(pl.col(f"{key}_other").alias(key) for key in keys).select(events.columns)
    return pl.concat([events.filter(pl.col("kind") != "medication"), moved])


def show(title: str, make: Callable[[], medarbor.Predictor], events: pl.DataFrame) -> None:
    started = time.process_time()
    predictor = make()
    seconds = time.process_time() - started
    found = predictor.evaluate(events).filter(model=predictor.model)
    figures = found.filter(pl.col("metric").is_in(["jaccard", "pr_auc"]))
    listed = ", ".join(f"{name} {value:.4f}" for name, value in figures.select("metric", "value").rows())
    print(f"{title}: {listed}, {seconds:.0f} CPU s", flush=True)


def site(source: Path, seeds: int, *, useless: bool = False) -> None:
    if not source.exists():
        events = medarbor.read(DATA / "cohorts/medication.csv.gz")
        train(shuffled(events) if useless else events, "medication", out=source)
    everyone, run = medarbor.read(DATA / "open-cohorts/second-site.csv.gz"), medarbor.load(source)
    for size, events in {100: every(everyone, train=4, validation=3), 400: everyone}.items():
        local = partial(train, events, "medication")
        if not useless:
            show(f"{size}, source", lambda: run, events)
            show(f"{size}, frequency", partial(local, "frequency"), events)
            show(f"{size}, recalibrated", partial(medarbor.recalibrate, run, events), events)
        for seed in range(seeds):
            show(f"{size}, init, seed {seed}", partial(local, seed=seed, init=source), events)
            if not useless:
                show(f"{size}, local, seed {seed}", partial(local, seed=seed), events)


def main() -> None:
    curves = {"site": site, "shuffled": partial(site, useless=True)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curve", choices=curves)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.getLogger("medarbor").setLevel(logging.ERROR)
    curves[arguments.curve](arguments.folder / arguments.curve, arguments.seeds)


if __name__ == "__main__":
    main()
