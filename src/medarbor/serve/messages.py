"""The JSON that the service takes and gives, and its limits."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from medarbor.errors import MedarborError, printable
from medarbor.events.observations import OLDEST
from medarbor.events.schema import Kind
from medarbor.options import ExplainOptions, PredictOptions, QuestionOptions, help_of

MAX_BODY = 1 << 20
MAX_RECORD_BODY = 8 << 20
"""For whole files, FHIR prefetch, and records with their observations."""
MAX_NESTING = 32
MAX_VISITS, MAX_CODES, MAX_VISIT_CODES, MAX_OBSERVATIONS = 500, 10_000, 500, 50_000
# An explanation scores the whole record once for each code, so its cost is the square of the record's size.
MAX_EXPLAINED_VISITS, MAX_EXPLAINED_CODES, MAX_EXPLAINED_OBSERVATIONS = 100, 1_500, 10_000

Json = dict[str, Any]
Place = tuple[str | int, ...]
"""The keys and indices that lead to a part of a request."""
NOTICE = "Research software, not a medical device. Do not base a patient's care on it."


class Refusal(Exception):
    """An answer other than 200, with any further `fields` of a `Problem`. A `MedarborError` is a 422."""

    def __init__(self, status: int, message: str, **fields: Any) -> None:
        super().__init__(message)
        self.status, self.fields = status, fields


def check_size(codes: list[int], observations: int, job: str = "predict") -> None:
    """`codes` are counted for each visit."""
    explained = job == "explain"
    for count, most, what in (
        (len(codes), MAX_EXPLAINED_VISITS if explained else MAX_VISITS, "visits"),
        (sum(codes), MAX_EXPLAINED_CODES if explained else MAX_CODES, "codes"),
        (max(codes, default=0), MAX_VISIT_CODES, "codes in one visit"),
        (observations, MAX_EXPLAINED_OBSERVATIONS if explained else MAX_OBSERVATIONS, "observations"),
    ):
        if count > most:
            raise MedarborError(
                f"The record has {count:,} {what}, and the service's limit is {most:,}.",
                f"Send fewer, or use `medarbor {job}`.",
            )


def _iso_time(value: Any) -> str:
    """A bare date stays one, since it is known only at the end of its day."""
    try:
        time = datetime.fromisoformat(value.strip())
    except (AttributeError, ValueError):
        raise ValueError("write the time as text like 2024-01-31 or 2024-01-31T14:30") from None
    if not 1000 <= time.year < 9999:
        raise ValueError("the year must lie between 1000 and 9998")
    try:
        return date.fromisoformat(value.strip()).isoformat()
    except ValueError:
        return time.isoformat()


def _option(group: type, name: str, **limits: Any) -> Any:
    """An option of the commands as a JSON key, with any limits that only the service has."""
    return Field(getattr(group, name), description=help_of(group, name), **limits)


Text = Annotated[str, Field(max_length=300)]
Time = Annotated[str, BeforeValidator(_iso_time), Field(description="An ISO 8601 date or time.")]
_KNOWN = "When it became known, if later than the usual rules say."
_NAME = "No model reads it. /read gives it back for a code whose name it does not know."
_CONCEPT = "Its standard concept, such as SNOMED:74474003 or LOINC:2160-0."


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Code(_Strict):
    """A row of the event table."""

    system: Text = Field(
        description="ICD9CM, ICD9PROC, ICD10CM, ICD10PCS, ATC, DRUG for a drug's name, or your own."
    )
    code: Text = Field(description="With or without its dot.")
    kind: Kind | None = Field(None, description="Needed only for a system of your own.")
    position: int | None = Field(None, ge=0, lt=2**31, description="1 for the principal diagnosis.")
    route: Text | None = Field(None, description="For DRUG: PO, IV and so on.")
    name: str | None = Field(None, description=_NAME)
    time: Time | None = Field(None, description="When it was given or done, if not at its visit's start.")
    concept: Text | None = Field(None, description=_CONCEPT)
    known: Time | None = Field(None, description=_KNOWN)


class Observation(_Strict):
    """A lab result, a vital sign or another fact."""

    system: Text = Field(description="LOINC, PATIENT, or your own.")
    code: Text
    value: float | Text | None = Field(None, description="A number, or a result such as <0.01 or trace.")
    unit: Text | None = None
    time: Time | None = Field(None, description="When it was measured. Without it, it has its visit's.")
    known: Time | None = Field(None, description=_KNOWN)
    name: str | None = Field(None, description=_NAME)
    concept: Text | None = Field(None, description=_CONCEPT)


class Visit(_Strict):
    time: Time
    codes: list[Code] = Field([], max_length=MAX_VISIT_CODES, fail_fast=True)
    end: Time | None = Field(None, description="Its diagnoses and procedures are known only then.")
    type: Literal["inpatient", "emergency", "outpatient", "other", "icu"] | None = None
    ending: Literal["home", "transfer", "interim", "died", "open"] | None = None
    known: Time | None = Field(None, description=_KNOWN)
    observations: list[Observation] = Field([], max_length=MAX_OBSERVATIONS, fail_fast=True)


class Patient(_Strict):
    predictor: Text | None = Field(None, description="Its name in /predictors; needed if there are several.")
    visits: list[Visit] = Field([], max_length=MAX_VISITS, fail_fast=True)
    observations: list[Observation] = Field(
        [], max_length=MAX_OBSERVATIONS, fail_fast=True, description="Those that belong to no visit."
    )
    birth: Time | None = None
    age: float | None = Field(None, ge=0, le=OLDEST, description="Years, at the start of the latest visit.")
    sex: Text | None = Field(None, description="F or M.")
    death: Time | None = Field(None, description="Nothing is asked from then on.")
    at: Text | None = _option(QuestionOptions, "at")
    within: Text | None = Field(None, description="Spans such as 30d,1y, up to the run's longest.")
    timeline: bool = Field(False, description="Add what the question made of each entry.")

    @model_validator(mode="after")
    def _one_record(self) -> Self:
        if not self.model_fields_set & {"visits", "observations"}:
            raise ValueError("visits: Field required")
        if self.birth and self.age is not None:
            raise ValueError("give birth or age, not both")
        return self


class PredictRequest(Patient):
    """The options are those of `medarbor predict`."""

    top: int | None = _option(PredictOptions, "top", le=1000)
    recall: float | None = _option(PredictOptions, "recall")
    new_only: bool = _option(PredictOptions, "new_only")
    stopped: bool = _option(PredictOptions, "stopped")
    interaction_penalty: float = _option(PredictOptions, "interaction_penalty")
    curve: bool = Field(False, description="Add the outcome's risk at times up to the longest span.")


class ExplainRequest(Patient):
    top: int = _option(ExplainOptions, "top", le=50)
    codes: list[Text] | None = Field(None, min_length=1, max_length=50, description="Or explain these.")
    reasons: int = _option(ExplainOptions, "reasons", le=50)
    paths: bool = Field(False, description="Add the attention on each reason's ancestors.")

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if self.codes and "top" in self.model_fields_set:
            raise ValueError("give top or codes, not both")
        return self


class DrugRequest(_Strict):
    predictor: Text | None = None
    name: Text
    route: Text | None = None


class Named(BaseModel):
    system: str | None
    code: str
    name: str | None


class Ranked(Named):
    rank: int
    within: str | None = Field(None, description="The span, where there are several or one was asked for.")
    score: float = Field(description="A calibrated probability.")
    selected: bool = Field(description="Whether it is in the recommended set.")


class Prediction(Ranked):
    status: Literal["started", "continued", "stopped"] | None = Field(None, description="For medication.")
    interacts_with: str | None = Field(None, description="Selected classes, separated by spaces.")
    base_rate: float | None = Field(None, description="For an outcome: its rate in training.")
    days: float | None = Field(None, description="For an outcome: the length of its span.")


class Point(BaseModel):
    days: float
    score: float
    base_rate: float


class Mention(BaseModel):
    visit: int | None = Field(description="From 1, in time order. An observation has none.")
    visit_id: str | None = Field(description="The visit's index in the request.")
    time: str
    points: float | None = Field(description="The effect of this mention alone.")
    contribution: float | None
    value: float | None = None


class Ancestor(Named):
    attention: float


class Reason(Named):
    kind: Kind | Literal["observation", "visit", "discharge"]
    points: float = Field(description="Points of probability that the code adds; below 0 if it lowers it.")
    visits: list[Mention]
    path: list[Ancestor]
    value: float | None = Field(None, description="With the whole record: the latest value that was known.")
    unit: str | None = None
    time: str | None = Field(None, description="The time of that value.")
    records: int | None = Field(None, description="How often it was recorded by then.")


class Explained(Ranked):
    reasons: list[Reason]


class Seen(Named):
    kind: str
    time: str
    known: str
    value: float | None
    unit: str | None
    use: Literal["read", "ancestor", "ignored", "later"]
    read_as: str | None = Field(description="The known test, or the ancestor that stands in for a code.")


class Answer(BaseModel):
    predictor: str
    task: str
    latest_visit: datetime | None = Field(description="Medications are for this visit, next codes after it.")
    time: datetime = Field(description="When the question is asked, in UTC.")
    notes: list[str] = Field(description="What was left out, merged, or unseen in training.")
    timeline: list[Seen] | None = None


class Predictions(Answer):
    predictions: list[Prediction]
    curve: list[Point] | None = None


class Explanations(Answer):
    predictions: list[Explained]


class Problem(BaseModel):
    detail: str
    cause: str | None = Field(None, description="The detail without its place or its remedy.")
    place: list[str | int] | None = Field(None, description="The keys and indices that lead to the fault.")
    at: str | None = Field(None, description="A moment at which this patient can be asked about.")


def refusal_at(place: Place, cause: str) -> Refusal:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return Refusal(422, f"{path}: {cause}", cause=cause, place=place) if place else Refusal(422, cause)


def refusal_of(errors: Any) -> Refusal:
    """The first of pydantic's errors in one sentence, without the input."""
    error = errors[0]
    if error["type"] == "json_invalid":
        return Refusal(422, f"The body is not valid JSON ({error['ctx']['error']}).")
    place = tuple(part if isinstance(part, int) else printable(part[:40]) for part in error["loc"])
    place = place[1:] if place[:1] in (("body",), ("query",)) else place
    if error["type"] == "value_error":
        return refusal_at(place, f"{error['ctx']['error']}.")
    if not place:
        return Refusal(422, "Send a JSON object, with the header Content-Type: application/json.")
    return refusal_at(place, f"{error['msg']}.")
