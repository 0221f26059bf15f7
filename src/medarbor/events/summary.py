"""What `inspect` shows: the data's size, its ledger, and the tasks that it can support."""

from typing import Any, NamedTuple

import polars as pl

from medarbor.errors import option
from medarbor.events.schema import IS_CODE, IS_FACT, IS_ICU, IS_VISIT, KINDS, SPLITS, VISIT_KEY
from medarbor.events.stays import KNOWN_END, stays
from medarbor.events.table import Events

# With a fifth held out, fewer than this leaves under a hundred patients to score.
ENOUGH_PATIENTS = 500
_ENOUGH_COVERAGE = 0.9
_KIND, _CODE = pl.col("kind"), pl.col("code")
_FACTS = {
    "age": (_KIND == "birth") | (IS_FACT & (_CODE == "age")),
    "sex": IS_FACT & _CODE.str.starts_with("sex="),
    "observations": (_KIND == "observation") & ~IS_FACT,
    "enrolment": _KIND == "enrolment",
    "death": _KIND == "death",
}


class _Counts(NamedTuple):
    """A row for each patient, visit and stay, and for each distinct code and unit."""

    patients: pl.DataFrame
    visits: pl.DataFrame
    stays: pl.DataFrame
    terms: pl.DataFrame


def inspect_events(events: Events) -> dict[str, Any]:
    """A summary that is ready for JSON and holds no patient's id."""
    ledger = events.ledger.to_dict()
    counts = _Counts(*map(pl.concat, zip(*events.map(_count), strict=True)))
    patients, visits = counts.patients, counts.visits
    codes = counts.terms.group_by("kind", "system").agg(pl.sum("rows"), distinct=_CODE.n_unique())
    tasks = {kind: _code_task(visits, kind) for kind in ("medication", "diagnosis", "procedure")}
    splits = dict(patients["split"].drop_nulls().value_counts().iter_rows())
    per_patient = visits["patient_id"].value_counts()["count"]
    whole = {}
    if events.record == "whole":
        whole = _whole_record(events, counts)
        tasks |= _risk_tasks(patients, visits)
        ledger["cannot_say"] += _unsaid(events, counts)
    return {
        "format": events.format,
        "record": events.record,
        "patients": patients.height,
        "patients_with_two_or_more_visits": int((per_patient > 1).sum()),
        "visits": visits.height,
        "most_visits": per_patient.max() or 0,
        "events": events.height,
        "splits": {split: splits[split] for split in SPLITS if split in splits},
        "codes": codes.sort("kind", "system").to_dicts(),
        **whole,
        "source_visits": ledger.pop("visits"),
        **ledger,
        "tasks": tasks,
        "warnings": _warnings(events, tasks, visits),
    }


def _count(shard: pl.DataFrame) -> _Counts:
    facts = {name: has.any() for name, has in _FACTS.items()}
    patients = shard.group_by("patient_id").agg(pl.first("split"), icu=IS_ICU.sum(), **facts)
    is_new = pl.struct("patient_id", "system", "code").is_first_distinct() & (_KIND == "diagnosis")
    codes = shard.select(*VISIT_KEY, "kind", "system", "code").filter(IS_CODE).with_columns(onset=is_new)
    contents = codes.group_by(VISIT_KEY).agg(
        pl.any("onset"), *(_KIND.eq(kind).any().alias(kind) for kind in KINDS)
    )
    visits = shard.filter(IS_VISIT).select(
        *VISIT_KEY,
        type="code",
        ends=KNOWN_END.is_not_null(),
        later=pl.col("time") > pl.col("time").min().over("patient_id"),
    )
    visits = visits.join(contents, on=VISIT_KEY, how="left").with_columns(pl.col(pl.Boolean).fill_null(False))
    measured = {"numbers": pl.count("value"), "lowest": pl.min("value"), "highest": pl.max("value")}
    terms = (
        shard.drop_nulls("system").group_by("kind", "system", "code", "unit").agg(rows=pl.len(), **measured)
    )
    return _Counts(patients, visits, stays(shard).select("ending", "end"), terms)


def _whole_record(events: Events, counts: _Counts) -> dict[str, Any]:
    tests = (
        counts.terms.filter(kind="observation")
        .group_by("system", "code", "unit")
        .agg(pl.sum("rows", "numbers"), pl.min("lowest"), pl.max("highest"))
        .sort("rows", "system", "code", "unit", descending=[True, False, False, False])
    )
    numeric = tests.filter(pl.col("numbers") > 0)
    several = numeric.group_by("system", "code", maintain_order=True).agg(units="unit")
    commonest = tests.head(20).to_dicts()
    known = events.labs.test_names() if events.labs else {}
    for test in commonest:
        node = f"{test['system']}:{test['code']}"
        test["name"] = known.get(node) or ("" if events.ontology is None else events.ontology.name(node))
    return {
        "calendar": events.calendar,
        "patients_with": {name: int(counts.patients[name].sum()) for name in _FACTS},
        "visit_types": dict(sorted(counts.visits["type"].fill_null("untyped").value_counts().iter_rows())),
        "visits_with_an_end": int(counts.visits["ends"].sum()),
        "stays": counts.stays.height,
        "open_stays": counts.stays.filter(ending="open").height,
        "times_in_intensive_care": int(counts.patients["icu"].sum()),
        "commonest_observations": commonest,
        "in_several_units": several.filter(pl.col("units").list.len() > 1).to_dicts(),
    }


def _unsaid(events: Events, counts: _Counts) -> list[str]:
    """What a study needs and the rows do not say, beyond what the reader knows of its format."""
    unsaid = []
    untyped = counts.visits["type"].null_count()
    if untyped and not events.visits_are_typed:
        unsaid.append("Which visits are stays in hospital. No visit has a type, so each counts as a stay.")
    elif untyped:
        unsaid.append(f"The type of {untyped:,} visits. Other visits have one, so these are no stays.")
    endless = counts.stays.filter(pl.col("end").is_null(), pl.col("ending").ne_missing("open")).height
    if endless:
        unsaid.append(f"When {endless:,} stays ended. Each counts as ended when its last row is known.")
    if counts.stays.height and not counts.stays["ending"].drop_nulls().ne("open").any():
        unsaid.append(
            "How stays ended. Visits that overlap or touch are one stay, and a later one is another."
        )
    return unsaid


def _support(targets: pl.DataFrame, needs: str) -> dict[str, Any]:
    return {
        "supported": not targets.is_empty(),
        "needs": needs,
        "patients": targets["patient_id"].n_unique(),
        "visits": targets.height,
    }


def _code_task(visits: pl.DataFrame, kind: str) -> dict[str, Any]:
    needs = "visits with medications" if kind == "medication" else f"a later visit with a {kind}"
    return _support(visits.filter(pl.col(kind) & (pl.col("later") | (kind == "medication"))), needs)


def _risk_tasks(patients: pl.DataFrame, visits: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """A label table makes an outcome of any data. This says whether a rule can find one."""
    can_ask = patients["death"].any() or visits["later"].any()
    needs = f"visits followed by deaths or later visits, or else {option('labels')}"
    return {
        "outcome": _support(visits if can_ask else visits.clear(), needs),
        "onset": _support(visits.filter("onset", "later"), "a later visit with a new diagnosis"),
    }


def _warnings(events: Events, tasks: dict[str, dict[str, Any]], visits: pl.DataFrame) -> list[str]:
    warnings = []
    small = {name: task["patients"] for name, task in tasks.items() if 0 < task["patients"] < ENOUGH_PATIENTS}
    if small:
        counts = ", ".join(f"{patients} for {name}" for name, patients in small.items())
        warnings.append(
            f"The data is too small to judge a model (patients: {counts}). It serves to try the commands; "
            f"scores need about {ENOUGH_PATIENTS} patients or more."
        )
    coverage = events.ledger.drug_coverage
    if coverage is not None and coverage < _ENOUGH_COVERAGE:
        warnings.append(
            f"Only {coverage:.0%} of drug rows have an ATC class. Give {option('drug_map')} a table for the "
            "others."
        )
    if events.record == "whole" and (endless := visits.filter("diagnosis", ~pl.col("ends")).height):
        warnings.append(
            f"Visits with diagnoses and no end: {endless:,}. Unless the column known says otherwise, their "
            "diagnoses count as known at their own time, which may be before they were made."
        )
    return warnings
