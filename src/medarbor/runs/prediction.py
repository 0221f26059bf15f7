"""What `predict` answers for a data set, a shard at a time."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from medarbor.errors import MedarborError
from medarbor.features.cohort import Cohort
from medarbor.options import Averaging, PredictOptions, QuestionOptions
from medarbor.readers import ReadOptions, Source
from medarbor.runs.assessment import patients_to_score, questions_to_score
from medarbor.runs.differences import Differences
from medarbor.runs.measuring import STEPS_A_PIECE, pieces, without_inputs
from medarbor.runs.new_data import NewData, Shards, one_thread_a_job
from medarbor.runs.tally import RecordTally
from medarbor.runs.trained import TrainedModel
from medarbor.study.attrition import Counts, Step
from medarbor.targets.base import Columns
from medarbor.tasks.base import Asked, CohortBuilder
from medarbor.tasks.schema import Schema
from medarbor.workers import side_by_side

Answer = Callable[[Cohort], pl.DataFrame | None]
"""The rows for some patients in canonical codes, if any of them is asked about."""
_LISTED = 300
"""Enough for every drug class, and for the best new diagnoses, so that `score` can rank them."""
_ROWS_AT_ONCE = 1_000_000
_FEW_ROWS = 100
"""With more rows than this for each question, a shard's answers could outgrow the memory."""
_TYPES: dict[str, Any] = {
    "rank": pl.Int64,
    "score": pl.Float64,
    "selected": pl.Boolean,
    "time": pl.Datetime("us"),
}


def predictions(
    trained: TrainedModel,
    source: Source,
    reading: ReadOptions,
    study_options: QuestionOptions,
    wanted: PredictOptions,
) -> Iterator[pl.DataFrame]:
    """The answers to act on or, with `every_visit`, those to the questions that `evaluate` scores."""
    trained.task.check(wanted)
    if wanted.every_visit:
        data = trained.read(source, reading, study_options, "evaluate", wanted.interactions)
        wanted = replace(wanted, top=wanted.top or _LISTED if "top" in trained.task.options else None)
        return _scored_questions(trained, data, wanted)
    shards = trained.shards(source, reading, study_options, "predict", wanted.interactions)
    if (rows := _rows_a_question(shards.schema, wanted)) > _FEW_ROWS:
        shards = shards.cut(_ROWS_AT_ONCE // rows + 1)
    return answers(trained, shards, partial(_rows, trained, shards.schema, "latest", wanted))


def _scored_questions(trained: TrainedModel, data: NewData, wanted: PredictOptions) -> Iterator[pl.DataFrame]:
    cohort, whom, *_ = patients_to_score(trained, data)
    whom = f"{whom} in {data.events.name}"
    asked, examples = questions_to_score(without_inputs(data.schema), cohort, Averaging(), whom)
    steps = min(STEPS_A_PIECE, _ROWS_AT_ONCE // _rows_a_question(data.schema, wanted))
    cohorts = (piece.cohort for piece in pieces(cohort, examples, steps))
    with one_thread_a_job():
        frames = side_by_side(partial(_rows, trained, data.schema, asked, wanted), cohorts)
        yield from (frame for frame in frames if frame is not None)


def answers(
    trained: TrainedModel, shards: Shards, answer: Answer
) -> Generator[pl.DataFrame, None, Sequence[Step]]:
    """Each shard's rows. After the last come the warnings and any refusal, and it returns the attrition."""
    tally, counts, is_empty = RecordTally(), [], True
    of_shard = partial(_answer_shard, trained, shards.builder, shards.as_read, answer)
    with one_thread_a_job():
        for frame, its_tally, its_counts in shards.events.map(of_shard):
            tally.add(its_tally)
            counts.append(its_counts)
            if frame is not None:
                is_empty = False
                yield frame
    left_out, _ = shards.builder.add_up(counts)
    if is_empty:
        raise MedarborError(
            f"No patient in {shards.events.name} has anything that the run could be asked about.",
            "`medarbor inspect` shows what was read.",
        )
    Differences(shards.schema, trained.manifest, tally).warn()
    return left_out


def _answer_shard(
    trained: TrainedModel,
    builder: CohortBuilder,
    as_read: Callable[[Cohort], Cohort],
    answer: Answer,
    shard: pl.DataFrame,
) -> tuple[pl.DataFrame | None, RecordTally, Counts]:
    recorded, counts = builder.build(shard)
    cohort = as_read(recorded).recode(trained.task.canonical)
    return answer(cohort), trained.tally(cohort), counts


def _rows(
    trained: TrainedModel, schema: Schema, asked: Asked, wanted: PredictOptions, cohort: Cohort
) -> pl.DataFrame | None:
    frames = list(map(_frame, trained.columns(schema, cohort, schema.examples(cohort, asked), wanted)))
    return pl.concat(frames, rechunk=True) if frames else None


def _frame(columns: Columns) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(name, cells).cast(_TYPES[name])
            if name in _TYPES
            else pl.Series(name, cells.tolist(), pl.String)
            for name, cells in columns.items()
        ]
    )


def _rows_a_question(schema: Schema, wanted: PredictOptions) -> int:
    """About how many. A set for a wanted recall may hold every label."""
    labels = wanted.top or (schema.labels.size if wanted.recall else 20)
    return min(labels, schema.labels.size) * max(len(schema.spans), 1)
