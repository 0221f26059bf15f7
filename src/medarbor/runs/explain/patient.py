"""One patient of a data set, explained: as JSON, or as a table with a row for each reason."""

from dataclasses import dataclass

import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.options import ExplainOptions
from medarbor.runs.differences import Differences
from medarbor.runs.explain.reasons import Json, explain_patient
from medarbor.runs.new_data import Shards
from medarbor.runs.trained import TrainedModel

_NAMED = dict.fromkeys(["system", "code", "name"], pl.String)
_VISIT = {"visit": pl.Int64, "visit_id": pl.String, "time": pl.String}
_PREDICTION = {"rank": pl.Int64, **_NAMED, "score": pl.Float64, "selected": pl.Boolean}
_REASON = {
    "kind": pl.String,
    **_NAMED,
    "points": pl.Float64,
    "visits": pl.List(pl.Struct({**_VISIT, "points": pl.Float64, "contribution": pl.Float64})),
    "path": pl.List(pl.Struct({**_NAMED, "attention": pl.Float64})),
}
_AT_A_MOMENT = {
    "value": pl.Float64,
    "unit": pl.String,
    "time": pl.String,
    "records": pl.Int64,
    "visits": pl.List(
        pl.Struct({**_VISIT, **dict.fromkeys(["value", "points", "contribution"], pl.Float64)})
    ),
}


@dataclass(frozen=True)
class Explanation:
    run: TrainedModel
    patient_id: str
    predictions: list[Json]

    def to_dict(self) -> Json:
        about = {"patient_id": self.patient_id, "model": self.run.name, "task": self.run.task.target}
        return about | {"predictions": self.predictions}

    def to_frame(self) -> pl.DataFrame:
        """A prediction that no code moves keeps one row, with its reason null."""
        own, theirs = _PREDICTION, _REASON
        if any("time" in prediction for prediction in self.predictions):
            own = own | {"time": pl.String}
        if any("within" in prediction for prediction in self.predictions):
            own = own | {"within": pl.String}
        if "time" in own or any("time" in reason for one in self.predictions for reason in one["reasons"]):
            theirs = theirs | _AT_A_MOMENT
        names = {key: f"reason_{key}" if key in ("kind", "time", *own) else key for key in theirs}
        rows = [
            {"patient_id": self.patient_id}
            | {key: prediction[key] for key in own}
            | {name: reason.get(key) for key, name in names.items()}
            for prediction in self.predictions
            for reason in prediction["reasons"] or [{}]
        ]
        columns = {"patient_id": pl.String, **own, **{names[key]: theirs[key] for key in theirs}}
        return pl.DataFrame(rows, schema=columns)  # type: ignore[arg-type]


def explain_in(
    run: TrainedModel, shards: Shards, patient: str | int | None, wanted: ExplainOptions
) -> Explanation:
    """A lone patient needs no naming."""
    cohort = shards.joined().cohort if patient is None else shards.patient(str(patient).strip())
    if not cohort:
        raise MedarborError(
            f"There is no patient {str(patient)!r} with a usable code in {shards.events.name}. Give the "
            "patient as the patient_id column of `medarbor predict` writes it."
        )
    if len(cohort) > 1:
        raise MedarborError(
            f"There are {len(cohort):,} patients in {shards.events.name}. Name one with "
            f"{option('patient')} ID."
        )
    cohort = cohort.recode(run.task.canonical)
    Differences(shards.schema, run.manifest, run.tally(cohort)).warn()
    predictions = explain_patient(run.model, run.calibrator, shards.schema, cohort, wanted)
    return Explanation(run, cohort.patient_ids[0], predictions)
