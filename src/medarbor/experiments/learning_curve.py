"""A comparison repeated with fewer and fewer labels. Every record stays, and so does every test patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from medarbor.errors import MedarborError, option
from medarbor.experiments.comparison import Comparison, Tables
from medarbor.experiments.runs import Candidate, Round, run_all
from medarbor.features.ragged import Ints
from medarbor.options import ComparisonOptions
from medarbor.targets.metrics.names import metric_title
from medarbor.targets.times_to_event import follow_up_of
from medarbor.training.training_set import TrainingSet

MODELS = "arbor,boosted,logistic"
_FIRST_COUNT, _GROWTH = 250, 4
_FEWEST_CASES = 2


def learning_curve(
    rounds: Sequence[Round], candidates: Sequence[Candidate], options: ComparisonOptions, out: Path
) -> "LearningCurve":
    """Each round draws its own patients. Those of a smaller count are among those of a larger."""
    orders = [_labelled_in_random_order(*each) for each in rounds]
    everyone, comparisons, remarks = min(map(len, orders)), {}, []
    for count in [*_counts(options.label_counts, everyone), everyone]:
        thinned = [
            (data if count == everyone else _without_labels(data, order[count:]), seed)
            for (data, seed), order in zip(rounds, orders, strict=True)
        ]
        if count < everyone and min(_training_cases(*each) for each in thinned) < _FEWEST_CASES:
            remarks.append(f"{count:,} labels are left out, since a draw of so few holds hardly a case.")
            continue
        scored = run_all(thinned, candidates, options, out)
        comparisons[count] = Comparison("outcome", "", scored, folds=bool(options.folds))
    return LearningCurve(comparisons, remarks)


def _without_labels(data: TrainingSet, unlabelled: Ints) -> TrainingSet:
    """The same patients, of whom some have no question to learn from. All can still be scored."""
    questions = data.cohort.questions
    cohort = replace(data.cohort, questions=questions.where(~np.isin(questions.owners, unlabelled)))
    return replace(data, cohort=cohort, to_score=data.to_score or data.cohort)


def _labelled_in_random_order(data: TrainingSet, seed: int) -> Ints:
    """The training and validation patients who have a question, as places in the cohort."""
    parts, cohort = data.split(seed), data.cohort
    learning = {*parts.train.patient_ids, *parts.validation.patient_ids}
    is_labelled = cohort.among(learning) & (cohort.questions.lengths > 0)
    return np.random.default_rng(seed).permutation(np.flatnonzero(is_labelled))


def _counts(given: Sequence[int], everyone: int) -> Iterator[int]:
    if given and max(given) > everyone:
        raise MedarborError(
            f"Only {everyone:,} training and validation patients have a label.",
            f"Give smaller {option('label_counts')}.",
        )
    usual = (_FIRST_COUNT * _GROWTH**step for step in range(10))
    yield from sorted(set(given) - {everyone}) if given else (n for n in usual if n * 1.25 < everyone)


def _training_cases(data: TrainingSet, seed: int) -> int:
    follow_up = follow_up_of(data.split(seed).train.questions, data.task.study.spans)
    cases = follow_up.cases(follow_up.horizon)
    return int(min(cases.sum(), (~cases).sum()))


@dataclass(frozen=True)
class LearningCurve(Tables):
    comparisons: dict[int, Comparison]
    """By the number of labelled patients, ascending. The last has them all."""
    remarks: Sequence[str]
    name = "learning-curve"
    title = "Accuracy against the number of labels"

    @property
    def whole(self) -> Comparison:
        return self.comparisons[max(self.comparisons)]

    @cached_property
    def runs(self) -> pl.DataFrame:
        return self._stacked("runs")

    @cached_property
    def summary(self) -> pl.DataFrame:
        """One row for each number of `labels` and model."""
        return self._stacked("summary")

    def _stacked(self, table: str) -> pl.DataFrame:
        frames: list[pl.DataFrame] = [
            getattr(comparison, table).select(pl.lit(count, pl.Int64).alias("labels"), pl.all())
            for count, comparison in self.comparisons.items()
        ]
        return pl.concat(frames, how="diagonal_relaxed")

    def table(self) -> pl.DataFrame:
        """A row a model, and a column for each number of labels."""
        tables = {f"{count:,} labels": each.table() for count, each in self.comparisons.items()}
        headlines = {name: table.to_series(1) for name, table in tables.items()}
        return pl.DataFrame({"model": self.whole.table()["model"], **headlines})

    def notes(self) -> list[str]:
        return [
            f"{metric_title(self.whole.target_type.headline)}. {self.whole.notes()[0]}",
            "Each column keeps the labels of so many training and validation patients, drawn at random, and "
            "everyone's record. The last keeps all.",
            *self.remarks,
        ]

    def verdict(self) -> list[str]:
        return [f"With {count:,} labels: {each.verdict()[0]}" for count, each in self.comparisons.items()]
