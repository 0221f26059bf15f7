"""What every kind of answer has: its loss, its calibration, its metrics and its rows in `predict`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags, Floats, Ints, Ragged
from medarbor.options import PredictOptions, Scoring
from medarbor.targets.metrics.calibrator import Calibrator

if TYPE_CHECKING:
    from torch import Tensor

    from medarbor.tasks.schema import Schema

Scored = Iterable[tuple[Examples, Floats]]
"""Chunks of examples, each with its log-odds as questions by labels."""
Columns = dict[str, NDArray[Any]]


class ModelOutput(NamedTuple):
    """A model's log-odds for some questions, with all that it takes to make answers of them."""

    schema: "Schema"
    calibrator: Calibrator
    examples: Examples
    scores: Floats


class Observer:
    """Keeps what a report needs of one model's answers, beyond their `Result`. This one keeps nothing."""

    def add(self, examples: Examples, probabilities: Floats, selected: Flags) -> None:
        """Some patients, each with all their questions, and the recommended sets."""

    def merge(self, other: Any) -> None:
        """What another of its kind has kept, of other patients."""


class Result:
    """One model's measures on some patients."""

    @property
    def metrics(self) -> dict[str, float]:
        """The headline metric comes first."""
        raise NotImplementedError

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals, from resampling patients."""
        raise NotImplementedError

    @property
    def patients(self) -> Ints:
        """The scored patients' places in the cohort, ascending."""
        raise NotImplementedError

    def weighted(self, metric: str, weights: Floats) -> Floats:
        """The metric for each row of `weights`, which says how often each of `patients` counts.

        Resampling, paired differences and groups of patients are all made from this.
        """
        raise NotImplementedError

    def draws(self, metric: str) -> Floats:
        """The metric under the resamplings behind `intervals`. Results on the same patients are paired."""
        raise NotImplementedError

    def calibration(self) -> tuple[bool | None, str] | None:
        """Whether the probabilities are calibrated (None if in doubt), and the finding in words."""
        return None

    def shorter_spans(self) -> "dict[str, Result]":
        """Where a study has several spans, the result at each but the longest."""
        return {}

    def details(self, schema: "Schema", baselines: "dict[str, Result]") -> dict[str, Any]:
        """Further keys for `evaluate --json`."""
        return {}


def judged(close: bool, fault: str, finding: str) -> tuple[bool | None, str]:
    """A result's `calibration`. `fault` is what is wrong beyond chance, if anything."""
    if close:
        return True, f"Its probabilities are well calibrated: {finding}."
    if not fault:
        return None, f"Its probabilities are off, though by no more than chance could explain: {finding}."
    return False, f"Its probabilities are {fault}: {finding}."


class Target:
    name: ClassVar[str]
    """What a model lists in `target_types` if it can give such answers."""
    baselines: ClassVar[tuple[str, ...]]
    """The models that stand beside every result."""
    unit: ClassVar[str] = "visits"
    """What a question is called in a count."""
    exclusive: ClassVar[bool] = False
    """Whether the papers' models use a softmax over the labels."""

    @property
    def headline(self) -> str:
        """The metric that ranks models. Higher is better."""
        raise NotImplementedError

    @property
    def shown(self) -> tuple[str, ...]:
        """The metrics of a table that compares models."""
        return (self.headline,)

    @property
    def monitored(self) -> str:
        """In words, the figure that `quality` gives."""
        raise NotImplementedError

    def loss(self, scores: "Tensor", answers: Ragged) -> "Tensor":
        """One loss for each question: by default, binary cross-entropy summed over the labels."""
        from torch.nn import functional as F

        truth = scores.new_zeros(scores.shape)
        truth[answers.rows, answers.values] = 1
        return F.binary_cross_entropy_with_logits(scores, truth, reduction="none").sum(1)

    def quality(self, examples: Examples, scores: Floats) -> tuple[float, float]:
        """The figure that chooses the best epoch, as a sum and a count over a chunk. Higher is better."""
        raise NotImplementedError

    def fit_calibrator(
        self, schema: "Schema", scored: Scored, train: Ragged, threshold: float | None
    ) -> Calibrator:
        """Calibrate on validation patients. `train` has the training questions' answers, and a given
        threshold applies to the uncalibrated scores."""
        raise NotImplementedError

    def offered(self, examples: Examples, scores: Floats) -> Floats:
        """The scores, with minus infinity for labels that are no possible answer to their question."""
        return scores

    def select(self, output: ModelOutput, wanted: PredictOptions) -> Flags:
        """The labels that each question's answer recommends."""
        raise NotImplementedError

    def measure_chunk(self, output: ModelOutput, scoring: Scoring, observer: Observer) -> Any:
        """What `result` needs of some patients. It is far smaller than their scores for all labels."""
        raise NotImplementedError

    def result(
        self, schema: "Schema", calibrator: Calibrator, chunks: Sequence[Any], scoring: Scoring
    ) -> Result:
        """The measured chunks as one, in whatever order their patients came."""
        raise NotImplementedError

    def measure(self, schema: "Schema", calibrator: Calibrator, scored: Scored, scoring: Scoring) -> Result:
        outputs = (ModelOutput(schema, calibrator, *each) for each in scored)
        chunks = [self.measure_chunk(output, scoring, Observer()) for output in outputs]
        return self.result(schema, calibrator, chunks, scoring)

    def caution(self, examples: Examples) -> str | None:
        """What a reader of the metrics must know about these questions, if anything."""
        return None

    def columns(self, output: ModelOutput, cohort: Cohort, wanted: PredictOptions) -> Columns:
        """The rows that `predict` gives, as arrays, with `time` in microseconds."""
        raise NotImplementedError
