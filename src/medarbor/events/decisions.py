"""What is settled from all the data, before any shard is cleaned."""

from dataclasses import dataclass

import polars as pl

from medarbor.events import observations
from medarbor.events.codes import CleanCodes, clean_codes
from medarbor.events.intake import Intake
from medarbor.events.labs.mapping import LabMap
from medarbor.events.ledger import Ledger
from medarbor.events.observations import Labs
from medarbor.events.options import ReadOptions
from medarbor.events.positions import kinds_counted_from_zero
from medarbor.events.raw import Raw
from medarbor.events.splits import patient_splits
from medarbor.events.times import Clock
from medarbor.events.visits import VisitFacts
from medarbor.terminology.drugs.drug_map import DrugMap


@dataclass(frozen=True)
class Decisions:
    options: ReadOptions
    clock: Clock
    codes: CleanCodes
    labs: Labs | None
    visits: VisitFacts
    kinds_from_zero: list[str] | None
    """The kinds of codes whose positions count from 0. None if no position is 0."""
    splits: pl.DataFrame | None
    patients: pl.Series | None


def decide(
    intake: Intake,
    raw: Raw,
    options: ReadOptions,
    drug_map: DrugMap | None,
    lab_map: LabMap | None,
    ledger: Ledger,
) -> Decisions:
    found = intake.found
    codes = clean_codes(found.codes.total(), drug_map, options, ledger)
    labs = None
    if (results := found.results.total()).height:
        labs = observations.decide(results, raw.terms, lab_map)
        ledger.notes += labs.notes
    from_zero = None
    if found.has_position_zero:
        from_zero = kinds_counted_from_zero(intake.sharder, codes.table, ledger.notes)
    return Decisions(
        options=options,
        clock=found.times.settle(options.date_order, found.tables, ledger.notes),
        codes=codes,
        labs=labs,
        visits=intake.visits,
        kinds_from_zero=from_zero,
        splits=patient_splits(intake.patients) if "split" in intake.patients.columns else None,
        patients=raw.patients,
    )
