"""Answers that are sets of labels: all above a threshold, as for drugs, or the best few of a ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from medarbor.errors import MedarborError, option
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints, Ragged
from medarbor.options import PredictOptions, Scoring
from medarbor.targets.base import Columns, ModelOutput, Observer, Result, Scored, Target, judged
from medarbor.targets.columns import label_columns, ranked_cells
from medarbor.targets.metrics.calibration import Reliability
from medarbor.targets.metrics.calibrator import Calibrator, avoid_interactions, fit_calibrator
from medarbor.targets.metrics.label_sets import QUARTERS, average_precision, quarters, set_metrics, top
from medarbor.targets.metrics.sums import MetricSums, interval

if TYPE_CHECKING:
    from medarbor.tasks.schema import Schema

SET_OPTIONS = frozenset({"recall", "top", "new_only", "per_patient"})
_MANY_UNSEEN = 0.1
_WELL_CALIBRATED = 0.1
Ratios = dict[str, tuple[Floats | Ints, Floats | Ints]]
"""For each metric, what each visit adds to its numerator and to its denominator."""
Measured = tuple[MetricSums, Reliability]


@dataclass(frozen=True)
class LabelResult(Result):
    """`visits` has a row for each scored visit; `sums` is averaged as asked."""

    visits: MetricSums
    sums: MetricSums
    reliability: Reliability

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.sums.values() | {"calibration_error": self.reliability.error}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return {name: interval(self.draws(name)) for name in self.sums.values()}

    @cached_property
    def _draws(self) -> Floats:
        return self.sums.resampled()

    def draws(self, metric: str) -> Floats:
        return self._draws[:, self.sums.names.index(metric)]

    def calibration(self) -> tuple[bool | None, str] | None:
        """By the calibration error as a share of the recorded codes: of all cells, it is always tiny."""
        bins, visits = self.reliability, len(self.visits.patients)
        expected, recorded = bins.predicted.sum(), bins.observed.sum()
        if "calibration_error" not in self.metrics or not recorded:
            return None
        off = np.abs(bins.predicted - bins.observed).sum() / recorded
        variances = (bins.predicted * (1 - bins.predicted / bins.cells.clip(1))).clip(0)
        chance = 2 * np.sqrt(variances).sum() / recorded
        finding = (
            f"they add up to {expected / visits:.1f} codes a visit where {recorded / visits:.1f} known codes "
            f"were recorded, and the calibration curve is off by {off:.0%} of those codes"
        )
        return judged(off <= _WELL_CALIBRATED, "clearly off" if off > chance else "", finding)

    @cached_property
    def _by_patient(self) -> MetricSums:
        return self.sums.by_patient()

    @property
    def patients(self) -> Ints:
        return self._by_patient.patients

    def weighted(self, metric: str, weights: Floats) -> Floats:
        sums, column = self._by_patient, self.sums.names.index(metric)
        with np.errstate(invalid="ignore"):
            return weights @ sums.numerators[:, column] / (weights @ sums.denominators[:, column])


class Labels(Target):
    """What the two share."""

    baselines = ("frequency", "repeat")
    _fate_of_unseen: ClassVar[str]

    def _choose(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        raise NotImplementedError

    def _ratios(self, examples: Examples, scores: Floats, selected: Flags, had: Flags) -> tuple[str, Ratios]:
        """The leading metrics, and the name of the one that is also given for groups of labels."""
        raise NotImplementedError

    def select(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        """Labels that are out of the running must score minus infinity."""
        if wanted.recall is None:
            return self._choose(output, wanted)
        _, calibrator, examples, scores = output
        return calibrator.recall_sets(examples.batch, scores, wanted.recall, new_only=wanted.new_only)

    def fit_calibrator(
        self, schema: "Schema", scored: Scored, train: Ragged, threshold: float | None
    ) -> Calibrator:
        return fit_calibrator(scored, threshold, for_sets=self.name == "set")

    def columns(self, output: ModelOutput, cohort: Cohort, wanted: PredictOptions) -> Columns:
        visits, size = output.examples.batch.visits, output.schema.labels.size
        if wanted.new_only:
            output = output._replace(scores=np.where(visits.had(size), -np.inf, output.scores))
        selected = self.select(output, wanted)
        shown = top(output.scores, wanted.top) if wanted.top else selected
        previous = None
        if "stopped" in output.schema.task.options:
            previous = visits.history.take(visits.asked).dense(size)
            shown = shown | previous if wanted.stopped else shown
        are_best = not (wanted.stopped or wanted.interaction_penalty)
        listed = ranked_cells(output.scores, shown, are_best=are_best)
        return label_columns(output, cohort, selected, listed, previous)

    def caution(self, examples: Examples) -> str | None:
        unseen = int(examples.unseen.sum())
        share = unseen / (unseen + len(examples.answers.values))
        if share < _MANY_UNSEEN:
            return None
        return f"{share:.0%} of the codes to predict were unseen in training. {self._fate_of_unseen}."

    def measure_chunk(self, output: ModelOutput, scoring: Scoring, observer: Observer) -> Measured:
        schema, calibrator, chunk, scores = output
        wanted, size = PredictOptions(interaction_penalty=scoring.interaction_penalty), schema.labels.size
        batch, answers, one = chunk.batch, chunk.answers, np.ones(len(scores))
        probabilities, had = calibrator.probabilities(batch, scores), batch.visits.had(size)
        selected = self.select(output, wanted)
        prefix, ratios = self._ratios(chunk, scores, selected, had)
        ratios[f"{prefix}_repeated"] = _found(chunk, selected, had[answers.rows, answers.values])
        groups = quarters(schema.labels.counts)[answers.values]
        for number, name in enumerate(QUARTERS):
            ratios[f"{prefix}_{name}"] = _found(chunk, selected, groups == number)
        gains = np.bincount(answers.rows, 2 * probabilities[answers.rows, answers.values] - 1, len(scores))
        ratios["brier"] = (np.einsum("ij,ij->i", probabilities, probabilities) - gains) / size, one
        if scoring.recall:
            # The promise is about patients, so each patient's visits share one vote.
            recalled = calibrator.recall_sets(batch, scores, scoring.recall, new_only=False)
            vote = 1 / chunk.sizes[chunk.owners]
            reached = set_metrics(recalled, answers.dense(size), chunk.unseen)["recall"]
            ratios["recall_reached"] = reached * vote, vote
            ratios["recall_set_size"] = recalled.sum(1), one
        if schema.interactions:
            ratios["interaction_rate"] = _interacting(selected, schema.interacts)
            ratios["recorded_interaction_rate"] = _recorded_interactions(schema, chunk)
        numerators, denominators = (
            np.stack(side, 1).astype(np.float32) for side in zip(*ratios.values(), strict=True)
        )
        observer.add(chunk, probabilities, selected)
        sums = MetricSums(tuple(ratios), numerators, denominators, chunk.patients[chunk.owners])
        return sums, Reliability.of(probabilities, (answers.rows, answers.values))

    def result(
        self, schema: "Schema", calibrator: Calibrator, chunks: Sequence[Measured], scoring: Scoring
    ) -> LabelResult:
        sums, reliabilities = zip(*chunks, strict=True)
        visits, reliability = MetricSums.join(sums), Reliability(*np.sum(reliabilities, axis=0))
        return LabelResult(visits, visits.within_patients() if scoring.per_patient else visits, reliability)


class LabelSet(Labels):
    """The labels whose probability passes a threshold."""

    name = "set"
    headline = "jaccard"
    shown = ("jaccard", "pr_auc", "f1", "interaction_rate")
    monitored = "PR-AUC"
    _fate_of_unseen = "They count as missed, except in PR-AUC and calibration"

    def quality(self, examples: Examples, scores: Floats) -> tuple[float, float]:
        truth = examples.answers.dense(scores.shape[1])
        return float(average_precision(scores, truth).sum()), float(truth.any(1).sum())

    def _choose(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        schema, calibrator, examples, scores = output
        strata = calibrator.stratum_of(examples.batch)
        selected: Flags = scores >= np.array([stratum.cutoff for stratum in calibrator.strata])[strata, None]
        if not wanted.new_only:
            # Only visits with a label are learnt from, so a set is never empty.
            selected[np.arange(len(scores)), scores.argmax(1)] = True
        if not wanted.interaction_penalty:
            return selected
        if not schema.interactions:
            raise MedarborError(
                f"{option('interaction_penalty')} needs the interacting pairs. Add {option('interactions')} "
                "FILE."
            )
        thresholds = np.array([stratum.threshold for stratum in calibrator.strata])[strata, None]
        margins = np.maximum(calibrator.probabilities(examples.batch, scores) - thresholds, 0)
        # A margin can round to 1, so a penalty that is to allow no interaction must exceed that.
        penalty = wanted.interaction_penalty if wanted.interaction_penalty < 1 else 2
        return avoid_interactions(np.where(selected, margins, -1), schema.interacts, penalty)

    def _ratios(self, examples: Examples, scores: Floats, selected: Flags, had: Flags) -> tuple[str, Ratios]:
        answers, one = examples.answers, np.ones(len(scores))
        truth = answers.dense(scores.shape[1])
        sets = {name: (values, one) for name, values in set_metrics(selected, truth, examples.unseen).items()}
        return "recall", {
            "jaccard": sets.pop("jaccard"),
            "pr_auc": (average_precision(scores, truth), truth.any(1) * one),
            **sets,
            "set_size": (selected.sum(1), one),
            "recall_new": _found(examples, selected, ~had[answers.rows, answers.values]),
        }


class Ranking(Labels):
    """The best `top` labels."""

    name = "ranking"
    exclusive = True
    _fate_of_unseen = "Accuracy leaves them out, except in its row for unseen codes too"

    def __init__(self, top: int) -> None:
        self.top = top

    @property
    def headline(self) -> str:
        return f"accuracy_at_{self.top}"

    @property
    def shown(self) -> tuple[str, ...]:
        return self.headline, *(f"{self.headline}_{part}" for part in (*QUARTERS, "new"))

    @property
    def monitored(self) -> str:
        return f"Accuracy@{self.top}"

    def quality(self, examples: Examples, scores: Floats) -> tuple[float, float]:
        answers = examples.answers
        return float(top(scores, self.top)[answers.rows, answers.values].sum()), float(len(answers.values))

    def _choose(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        return top(output.scores, self.top)

    def _ratios(self, examples: Examples, scores: Floats, selected: Flags, had: Flags) -> tuple[str, Ratios]:
        answers, name = examples.answers, self.headline
        new = ~had[answers.rows, answers.values]
        hits, known = _found(examples, selected, np.ones_like(new))
        of_new = scores.copy()
        of_new.ravel()[np.flatnonzero(had)] = -np.inf
        return name, {
            name: (hits, known),
            f"{name}_all": (hits, known + examples.unseen),
            f"{name}_new": _found(examples, top(of_new, self.top), new),
        }


def _found(examples: Examples, chosen: Flags, among: Flags) -> tuple[Ints, Ints]:
    """For each visit, how many of some of the true labels are chosen, and how many there are."""
    answers = examples.answers
    return answers.where(chosen[answers.rows, answers.values] & among).lengths, answers.where(among).lengths


def _interacting(sets: Flags, interacts: Flags) -> tuple[Ints, Ints]:
    """For each set, how many of its pairs interact, and how many pairs it has."""
    (a, b), size = np.nonzero(np.triu(interacts)), sets.sum(1)
    return (sets[:, a] & sets[:, b]).sum(1), size * (size - 1) // 2


def _recorded_interactions(schema: "Schema", examples: Examples) -> tuple[Ints, Ints]:
    """The same for the recorded sets, with the classes that training never saw."""
    assert examples.recorded is not None
    codes, nodes = examples.recorded
    return _interacting(codes.dense(len(nodes)), schema.interactions_among(nodes))
