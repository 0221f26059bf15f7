"""The one cleaner: any reader's raw rows become the event table, and each is accounted for.

1. `Intake` reads every batch, and deals the rows into shards of whole patients.
2. `decide` settles what needs all the data: the order of dates, each distinct code and test, and so on.
3. `clean_shard` cleans each shard on its own, given those decisions.
"""

from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from medarbor.errors import MedarborError
from medarbor.events.clean_shard import CleanShard, clean_shard
from medarbor.events.decisions import Decisions, decide
from medarbor.events.intake import Intake
from medarbor.events.labs.mapping import LabMap
from medarbor.events.ledger import Ledger, listed
from medarbor.events.options import ReadOptions
from medarbor.events.packed import Packed
from medarbor.events.raw import Raw, Terms
from medarbor.events.schema import Calendar
from medarbor.events.shards import Frames, RawShard
from medarbor.events.table import Events
from medarbor.terminology import Ontology
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.workers.progress import NOT_KEPT, Progress

# MIMIC moves each patient's dates to between 2100 and 2200.
SHIFTED_FROM = np.datetime64("2080")
# eICU has no dates, and its reader makes them up from here on.
MADE_UP_FROM = np.datetime64("2230")


def clean(
    raw: Raw,
    options: ReadOptions,
    drug_map: DrugMap | None,
    format: str,
    name: str,
    lab_map: LabMap | None = None,
    progress: Progress = NOT_KEPT,
) -> Events:
    """The event table of `raw`. It may be empty; the ledger then says why."""
    ledger = Ledger(notes=raw.notes, cannot_say=raw.cannot_say)
    intake = Intake(raw, options, ledger, is_event_table=format == "events")
    ledger.add(
        Ledger(raw.skipped.total(), left_out=raw.skipped, examples=raw.examples, conflicts=raw.conflicts)
    )
    decisions = decide(intake, raw, options, drug_map, lab_map, ledger)

    frames, used, last_times = Frames(), [], pl.Series(dtype=pl.Datetime("us"))
    job = partial(_clean, decisions, wants_terms=raw.terms is not None)
    for shard, its_terms in progress.map(job, intake.sharder.shards(), "cleaned"):
        ledger.add(shard.ledger)
        if shard.rows.height:
            frames.append(shard.rows)
            last_times.append(shard.last_times)
            used += its_terms

    everyone = intake.patients["patient_id"] if raw.patients is None else raw.patients
    ledger.patients_left_out = everyone.n_unique() - len(last_times)
    ledger.notes += _notes(ledger, name)
    terms = raw.terms(pl.concat(used).unique(maintain_order=True)) if raw.terms and used else Terms({}, {})
    return Events(
        frames,
        record=options.record or "codes",
        ledger=ledger,
        format=format,
        name=name,
        ontology=_ontology(terms, name),
        aliases=terms.aliases,
        drug_map=drug_map,
        drug_choices=decisions.codes.drug_choices,
        labs=decisions.labs,
        calendar=_calendar(raw.calendar, last_times.to_numpy()),
        visits_are_listed=intake.visits.any_listed,
        visits_are_typed=intake.visits.any_typed,
        stays_have_ends=intake.visits.stays_have_ends,
        columns_of_days=frozenset(
            (intake.found.kinds[source], name) for source, name in decisions.clock.columns_of_days
        ),
    )


def _clean(decisions: Decisions, rows: RawShard, wants_terms: bool) -> tuple[CleanShard, list[pl.DataFrame]]:
    shard = clean_shard(rows.frame(), decisions)
    return shard, [_terms_of(shard.rows)] if wants_terms else []


def _terms_of(rows: Packed) -> pl.DataFrame:
    """The distinct `system` and `code` of a shard's codes, observations and concepts."""
    shard = rows.scan().select("system", "code", "concept").collect(engine="in-memory")
    concepts = (
        shard["concept"].drop_nulls().unique().str.splitn(":", 2).struct.rename_fields(["system", "code"])
    )
    return (
        pl.concat([shard.select("system", "code").unique(), concepts.struct.unnest()])
        .drop_nulls()
        .sort(pl.all())
    )


def _ontology(terms: Terms, name: str) -> Ontology | None:
    try:
        return Ontology(terms.parents, terms.names) if terms.parents or terms.names else None
    except MedarborError as error:
        raise MedarborError(error.cause, error.remedy, file=name) from None


def _calendar(stated: Calendar, last_times: NDArray[np.datetime64]) -> Calendar:
    """A converted table does not say where it is from, but its dates do."""
    if stated != "real" or 2 * (last_times >= SHIFTED_FROM).sum() <= len(last_times):
        return stated
    return "none" if (last_times >= MADE_UP_FROM).all() else "shifted"


def _notes(ledger: Ledger, name: str) -> list[str]:
    said = {
        "some rows were not plain to read": ledger.changed,
        "the data contradicts itself": ledger.conflicts,
    }
    return [f"{name}: {what} ({listed(counts)})." for what, counts in said.items() if counts]
