"""Score anyone's predictions by our metrics, on the questions that `evaluate` would ask."""

import copy
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, logit

from medarbor.errors import MedarborError, option
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Floats, Ragged
from medarbor.options import OutsideOptions, Scoring, TrainingOptions
from medarbor.readers import Source
from medarbor.readers.side_tables.predictions import read_predictions
from medarbor.runs.assessment import Assessment
from medarbor.runs.creation import TrainingJob, train
from medarbor.runs.differences import Differences
from medarbor.study.spans import Span
from medarbor.targets.base import Result
from medarbor.targets.metrics.calibrator import Calibrator, Stratum
from medarbor.targets.metrics.names import is_of_ranking, is_of_sets
from medarbor.targets.risk import TimeToEventResult, measure_risks, outcomes
from medarbor.tasks.schema import Schema
from medarbor.training.splits import TEST, TRAIN
from medarbor.training.training_set import TrainingSet

log = logging.getLogger("medarbor")

NAME = "predictions"
_NEED_EVERY_LABEL = (
    "brier",
    "calibration_error",
    "calibration_slope",
    "calibration_intercept",
    "observed_over_expected",
)


@dataclass(frozen=True)
class OutsideScore:
    assessment: Assessment
    not_scored: dict[str, int]
    """How many of the predictions' patients and rows had each fault."""

    def to_dict(self) -> dict[str, Any]:
        return self.assessment.to_dict() | {"not_scored": self.not_scored}


def score_predictions(source: Source, data: TrainingSet, options: OutsideOptions) -> OutsideScore:
    task, target_type = data.task, data.task.target_type
    task.check(options)
    rows = read_predictions(source, data.reading, coded="top" in task.options, timed=not task.asks_at_visits)
    predicted = set(rows["patient_id"])
    data, whom = _with_test_patients(data, predicted, options.seed)
    baselines = train(
        data, target_type.baselines[0], {}, TrainingJob(TrainingOptions(options.seed, device="cpu"))
    )
    schema, cohort = baselines.model.schema, data.scored(data.split(options.seed).test)

    examples = schema.examples(cohort, "all")
    names_questions = "time" in rows or "visit_id" in rows
    rows, other_spans = _with_spans(rows, schema)
    rows, ignored = _matched(rows, schema, cohort, examples)
    answered = np.bincount(rows["question"], minlength=len(examples.times)) > 0
    examples = examples.only(answered)
    rows = rows.with_columns(question=(np.cumsum(answered) - 1)[rows["question"]]).sort("question")

    given, expected = _questions(cohort, examples), _questions(cohort, schema.examples(cohort, "later"))
    scored, known = {patient for patient, _ in given}, {*data.cohort.patient_ids, *data.short.patient_ids}
    unanswered = sum(patient in scored for patient, _ in expected - given)
    counts = {
        "missing_patients": len({patient for patient, _ in expected} - scored),
        "missing_questions": unanswered if names_questions else 0,
        "unknown_patients": len(predicted - known),
        "not_test_patients": len(predicted & known - set(cohort.patient_ids)),
        **ignored,
    }
    if "within" in rows:
        counts["rows_of_other_spans"] = other_spans
    cautions = [f"{_FAULTS[fault]}: {count:,}." for fault, count in counts.items() if count]
    if not scored:
        raise MedarborError(f"No prediction answers a question about {whom}. {' '.join(cautions)}")

    scoring = Scoring(per_patient=options.per_patient)
    results = {NAME: _measure(rows, schema, examples, scoring, options, cautions)}
    for name, model in baselines.models.items():
        calibrator, chunks = baselines.manifest.calibrators[name], model.score_chunks(examples)
        results[name] = target_type.measure(schema, calibrator, chunks, scoring)
    cautions += filter(None, [target_type.caution(examples)])
    for caution in cautions:
        log.warning(caution)
    differences = Differences(schema, None, baselines.tally(cohort.take(examples.patients)))
    assessment = Assessment(
        NAME, schema, 0, whom, cohort, examples, differences, None, cautions, scoring, results
    )
    return OutsideScore(assessment, counts)


def _questions(cohort: Cohort, examples: Examples) -> set[tuple[str, int]]:
    """Each question's patient and time."""
    return set(zip(cohort.patient_ids[examples.patients[examples.owners]], examples.times, strict=True))


def _with_spans(rows: pl.DataFrame, schema: Schema) -> tuple[pl.DataFrame, int]:
    """The rows that can be scored, with the place of their `span` among the study's, and a count of the rest.

    A row with no `within` is for the longest span. Onsets are scored at that one alone.
    """
    spans = schema.spans
    longest = max(len(spans) - 1, 0)
    if "within" not in rows:
        return rows.with_columns(span=longest), 0
    places = {span.days: place for place, span in enumerate(spans) if place == longest or "node" not in rows}
    texts = [text for text in rows["within"].drop_nulls().unique() if text.strip()]
    written = {text: Span.parse(text, "In the predictions, within") for text in texts}
    place = {text: places.get(span.days) for text, span in written.items()}
    span = pl.col("within").replace_strict(place, default=longest, return_dtype=pl.Int64)
    usable = rows.with_columns(span=span).drop_nulls("span")
    if longest not in usable["span"]:
        theirs = ",".join(map(str, sorted(set(written.values()), key=lambda span: span.days)))
        raise MedarborError(
            f"The predictions are within {theirs}, and the study is of {schema.task.prediction}.",
            f"Give {option('within', theirs)}.",
            option="within",
        )
    return usable, len(rows) - len(usable)


_FAULTS = {
    "missing_patients": "Test patients with no prediction, who are left out of the figures",
    "missing_questions": "Questions about predicted patients that have no prediction, and are left out too",
    "unknown_patients": "Predicted patients who are not in the data",
    "not_test_patients": "Predicted patients who are not test patients, and are not scored",
    "rows_without_question": "Rows of test patients that match no visit or time with an answer",
    "doubled_rows": "Rows that repeat another, of which the first counts",
    "rows_of_unseen_codes": "Rows whose code no training patient has, which are not scored",
    "rows_of_other_spans": "Rows for a span that is not scored",
}


def _with_test_patients(data: TrainingSet, predicted: set[str], seed: int) -> tuple[TrainingSet, str]:
    """The split that `train` would make, unless none is given and other patients are predicted."""
    cohort, test = data.cohort, set(data.split(seed).test.patient_ids)
    if (cohort.splits == TEST).any() or data.options.split_by_time or data.options.test_from:
        return data, "the data's test patients"
    if predicted & set(cohort.patient_ids) <= test:
        return data, f"the test patients of seed {seed}"
    theirs = cohort.among(predicted)
    log.warning(
        f"No split is given, and not all predicted patients are test patients of seed {seed}, so all of "
        f"them are scored. If the model learnt from any, give {option('split')}."
    )
    asked = (
        cohort.lengths > 1 - data.task.history_lag
        if data.task.asks_at_visits
        else cohort.questions.lengths > 0
    )
    if theirs[asked].all():
        log.warning(
            "Every patient is predicted, so the baselines and the list of labels come from the scored ones."
        )
        cohort = cohort.take(np.tile(np.arange(len(cohort)), 2))
        theirs = np.append(np.zeros_like(theirs), theirs)
    return replace(
        data, cohort=replace(cohort, splits=np.where(theirs, TEST, TRAIN))
    ), "the predicted patients"


def _matched(
    rows: pl.DataFrame, schema: Schema, cohort: Cohort, examples: Examples
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The test patients' rows with the `question` and `label` of each, and counts of the other rows."""
    owners = examples.patients[examples.owners]
    questions = pl.DataFrame({"patient_id": cohort.patient_ids[owners].tolist()}, {"patient_id": pl.String})
    key = "time" if "time" in rows else "visit_id"
    if key == "time":
        questions = questions.with_columns(time=pl.Series(examples.times, dtype=pl.Datetime("us")))
    else:
        visits = pl.Series(cohort.visit_ids[examples.visits].tolist(), dtype=pl.String)
        questions = questions.with_columns(visit_id=visits)
        last = dict(zip(cohort.patient_ids, cohort.visit_ids[cohort.offsets[1:] - 1], strict=True))
        fallback = pl.col("patient_id").replace_strict(last, default=None, return_dtype=pl.String)
        rows = rows.with_columns(visit_id=pl.coalesce(*[key] * (key in rows), fallback))
    rows = rows.filter(pl.col("patient_id").is_in(cohort.patient_ids.tolist()))
    asked = rows.join(questions.with_row_index("question"), on=["patient_id", key], maintain_order="left")
    label, named = pl.lit(0), pl.lit("")
    if "node" in rows:
        task, nodes = schema.task, asked["node"].unique()
        spelt = {node: task.label(task.canonical(node)[0]) for node in nodes}
        numbers = {node: schema.labels.index.get(spelt[node]) for node in nodes}
        label = pl.col("node").replace_strict(numbers, return_dtype=pl.Int64)
        named = pl.col("node").replace_strict(spelt, return_dtype=pl.String)
    once = asked.with_columns(label=label, named=named).unique(
        ["question", "named", "span"], keep="first", maintain_order=True
    )
    usable = once.drop_nulls("label")
    return usable, {
        "rows_without_question": len(rows) - len(asked),
        "doubled_rows": len(asked) - len(once),
        "rows_of_unseen_codes": len(once) - len(usable),
    }


def _measure(
    rows: pl.DataFrame,
    schema: Schema,
    examples: Examples,
    scoring: Scoring,
    options: OutsideOptions,
    cautions: list[str],
) -> Result:
    scores = rows["score"]
    are_points = not options.log_odds and not scores.is_between(0, 1).all()
    if not options.log_odds:
        # Points keep only their order.
        shares = scores.rank() / (len(scores) + 1) if are_points else scores.clip(1e-300, 1 - 1e-16)
        rows = rows.with_columns(score=logit(shares.to_numpy()))
    if "node" in rows:
        result = _measure_labels(rows, schema, examples, scoring, options.threshold, cautions)
    else:
        result = _measure_risks(rows, schema, examples)
    if not are_points:
        return result
    cautions.append(
        "The scores are not all between 0 and 1, so they are no probabilities, and only their ranking is "
        f"measured. If they are log-odds, give {option('log_odds')}."
    )
    kept = [m for m in result.metrics if is_of_ranking(m) or ("selected" in rows and is_of_sets(m))]
    return _without(result, result.metrics.keys() - kept)


def _measure_risks(rows: pl.DataFrame, schema: Schema, examples: Examples) -> Result:
    places, columns = np.unique(rows["span"].to_numpy(), return_inverse=True)
    spans = [schema.spans[place] for place in places] if schema.spans else []
    risks = np.full((len(examples.times), len(places)), np.nan)
    risks[rows["question"].to_numpy(), columns] = expit(rows["score"].to_numpy())
    if lacking := int(np.isnan(risks).any(1).sum()):
        raise MedarborError(
            f"{lacking:,} questions have a prediction for only some of {', '.join(map(str, spans))}.",
            "Give each question a row for each span.",
        )
    return measure_risks(risks, spans, outcomes(examples).follow_up, examples.patients[examples.owners])


def _measure_labels(
    rows: pl.DataFrame,
    schema: Schema,
    examples: Examples,
    scoring: Scoring,
    threshold: float,
    cautions: list[str],
) -> Result:
    """Measure log-odds as if a model had given them, in tables of questions by labels."""
    target_type, size = copy.copy(schema.task.target_type), schema.labels.size
    listed = Ragged.from_pairs(rows["question"].to_numpy(), np.arange(len(rows)), len(examples.times))
    labels, scores = rows["label"].to_numpy(), rows["score"].to_numpy()
    selected, all_scored = np.zeros(0, bool), True

    def chunks() -> Iterator[tuple[Examples, Floats]]:
        nonlocal selected, all_scored
        start = 0
        for chunk in examples.chunks(max(64, 2**22 // size)):
            own = listed.take(start + np.arange(len(chunk.times)))
            start += len(own)
            cells = own.rows, labels[own.values]
            table = np.full((len(own), size), -np.inf if target_type.exclusive else -1e4)
            table[cells] = scores[own.values]
            unscored = np.isfinite(target_type.offered(chunk, np.zeros(table.shape, np.float32)))
            unscored[cells] = False
            all_scored &= not unscored.any()
            if "selected" in rows:
                selected = np.zeros(table.shape, bool)
                selected[cells] = rows["selected"].to_numpy()[own.values]
            yield chunk, table

    if "selected" in rows and target_type.name == "set":
        target_type.select = lambda *_: selected  # type: ignore[method-assign]
    calibrator = Calibrator(strata=(Stratum(cutoff=float(logit(threshold))),))
    result = target_type.measure(schema, calibrator, chunks(), scoring)
    if not all_scored:
        cautions.append(
            "Not every label has a score. The others rank last, and calibration is not measured. To score "
            f"all, give `medarbor predict` the option {option('top')} {size}."
        )
        return _without(result, _NEED_EVERY_LABEL)
    return result


def _without(result: Result, metrics: Iterable[str]) -> Result:
    """The result less these metrics, and less its figures by span, which hold them too."""
    if isinstance(result, TimeToEventResult):
        result = replace(result, by_span={})
    for metric in metrics:
        result.metrics.pop(metric, None)
        result.intervals.pop(metric, None)
    return result
