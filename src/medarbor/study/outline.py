"""Whose codes and results a study of stays and deaths alone can do without.

It looks at them only to see when a record or the data ends: where a stay has no end or a death no date, and
where real dates are followed up to the data's last day.
"""

from datetime import timedelta

import polars as pl

from medarbor.events.raw import Outline
from medarbor.events.table import Events
from medarbor.study.definition import Study
from medarbor.study.survey import LAST_PATIENTS, Survey
from medarbor.study.times import PATIENT


def needs_only_stays(study: Study) -> bool:
    """A limit on age needs more, since a birth is checked against the patient's first row."""
    by_record = study.names_codes or study.visit_kind or study.min_history or study.limits_age
    return bool(study.index_events) and not by_record


def fuller_outline(study: Study, events: Events) -> Outline | None:
    """How to read the data again, now that everyone has been read in outline. None if that was enough."""
    if not (events.visits_are_listed and events.frames.height):  # then codes make the stays
        return Outline(patients=pl.Series(dtype=pl.String))
    patients = Survey.of(events, answers=True).patients
    is_undated = pl.col("is_dead") & pl.col("died").is_null()
    settled = patients.filter(~pl.col("has_open_stay"), ~is_undated)[PATIENT]
    all_settled = len(settled) == patients.height and not events.ledger.patients_left_out
    if events.calendar != "real":
        return None if all_settled else Outline(settled)
    if all_settled and study.ends_with_the_stay:
        return None
    # Fuller records can only end later, so this day is before all those that decide the data's end.
    day = patients.select(pl.col("last_start").top_k(LAST_PATIENTS).min()).item()
    return Outline(settled, until=day - timedelta(days=1))
