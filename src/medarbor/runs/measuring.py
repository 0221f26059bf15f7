"""Measure some models on a cohort, a piece of it at a time, side by side."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged
from medarbor.models.base import Model
from medarbor.options import Scoring
from medarbor.runs.manifest import Reliance
from medarbor.runs.new_data import one_thread_a_job
from medarbor.runs.tally import RecordTally
from medarbor.targets.base import ModelOutput, Observer, Result
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.tasks.base import Asked
from medarbor.tasks.schema import Schema
from medarbor.workers import side_by_side

STEPS_A_PIECE = 4096


def without_inputs(schema: Schema) -> Schema:
    """Its examples have their answers and the patients' ages and facts, but not the visits' codes."""
    return replace(schema, inputs={})


class Piece(NamedTuple):
    """Some of a cohort's patients, with their rows in memory."""

    cohort: Cohort
    places: Ints
    """In the whole cohort."""
    answers: Ragged
    """Their weights for censoring come from the whole cohort."""


def pieces(cohort: Cohort, examples: Examples, steps: int) -> Iterator[Piece]:
    for patients in examples.partition(np.arange(len(examples)), len(examples), steps):
        places = examples.patients[patients]
        questions = np.arange(examples.offsets[patients[0]], examples.offsets[patients[-1] + 1])
        some = cohort.take(places)
        yield Piece(replace(some, record=some.record.in_memory()), places, examples.answers.take(questions))


class Measures(NamedTuple):
    results: dict[str, Result]
    observed: dict[str, Observer]
    tally: RecordTally


@dataclass(frozen=True)
class Measuring:
    """It holds no patient, so it can go to any worker."""

    schema: Schema
    models: Mapping[str, tuple[Model, Calibrator]]
    relies_on: list[Reliance]
    asked: Asked
    scoring: Scoring
    new_observer: Callable[[], Observer]

    @one_thread_a_job()
    def over(self, cohort: Cohort, examples: Examples) -> Measures:
        """The cohort is in canonical codes. Its `examples` need not have their inputs."""
        chunks: dict[str, list[Any]] = {name: [] for name in self.models}
        observed, tally = {name: self.new_observer() for name in self.models}, RecordTally()
        for its_chunks, seen, its_tally in side_by_side(self._piece, pieces(cohort, examples, STEPS_A_PIECE)):
            tally.add(its_tally)
            for name in self.models:
                chunks[name] += its_chunks[name]
                observed[name].merge(seen[name])
        results = {
            name: self.schema.task.target_type.result(self.schema, calibrator, chunks.pop(name), self.scoring)
            for name, (_, calibrator) in self.models.items()
        }
        return Measures(results, observed, tally)

    def _piece(self, piece: Piece) -> tuple[dict[str, list[Any]], dict[str, Observer], RecordTally]:
        schema, target_type = self.schema, self.schema.task.target_type
        examples = replace(
            schema.examples(piece.cohort, self.asked), patients=piece.places, answers=piece.answers
        )
        observed = {name: self.new_observer() for name in self.models}
        chunks: dict[str, list[Any]] = {}
        for name, (model, calibrator) in self.models.items():
            outputs = (ModelOutput(schema, calibrator, *each) for each in model.score_chunks(examples))
            chunks[name] = [target_type.measure_chunk(each, self.scoring, observed[name]) for each in outputs]
        return chunks, observed, RecordTally.of(schema, piece.cohort, self.relies_on)
