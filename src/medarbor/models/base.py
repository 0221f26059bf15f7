"""What every model is: a typed config, scores from a batch, and, for a network, a loss."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from torch import Tensor, nn

from medarbor.events.schema import KINDS, Kind
from medarbor.features.batch import Batch
from medarbor.features.examples import Examples
from medarbor.features.ragged import Ints, Ragged
from medarbor.models.encoders.code_tables import CodeTable
from medarbor.models.encoders.series import QUESTION_COST, affordable_runs, shared_costs
from medarbor.models.ops import like, multi_hot
from medarbor.models.samples import Sample, some_questions
from medarbor.tasks.base import Task
from medarbor.tasks.schema import Schema

log = logging.getLogger("medarbor")

Share = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=8192)]
Stage = Literal["pretraining", "training", "reinforcement"]
MAX_EPOCHS = 10_000
SCALES = "Finding the usual values and spans of time"


class Config(BaseModel):
    """A model's settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    first_visits: bool = Field(default=True, description="Also train on first visits (medication only).")
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="For medication: the uncalibrated score that selects a class. Unset, validation chooses.",
    )

    BY_TASK: ClassVar[dict[str, dict[str, Any]]] = {}
    """Defaults of the fast recipe that differ from task to task."""
    BY_SIZE: ClassVar[dict[int, dict[str, Any]]] = {}
    """Defaults that change from so many training questions on, in ascending order. They accumulate."""

    def sized(self, questions: int, patients: int, given: Collection[str]) -> Self:
        """The settings for a training set of this size. Those that were `given` stay as they are."""
        return self.with_defaults(self.BY_SIZE, questions, given)

    def with_defaults(self, by_size: Mapping[int, dict[str, Any]], size: int, given: Collection[str]) -> Self:
        reached = [values for least, values in by_size.items() if size >= least]
        chosen = {key: value for values in reached for key, value in values.items() if key not in given}
        return self.model_copy(update=chosen)

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        """The kinds of code that the model reads."""
        return KINDS

    def falls_back(self) -> bool:
        """Whether the model learns vectors for groups, which can stand in for unseen codes."""
        return False

    def reads_molecules(self) -> bool:
        """Whether the model is built on the drugs' structures."""
        return False

    def joins_hierarchies(self) -> bool:
        """Whether a given hierarchy adds to the built-in one instead of replacing it."""
        return False


class NetworkConfig(Config):
    """The settings of the training loop. A recipe is a named set of defaults."""

    PAPER: ClassVar[dict[str, Any]] = {}

    recipe: Literal["fast", "paper"] = Field(
        "fast", description="`paper` takes the paper's optimiser and schedule."
    )
    epochs: PositiveInt = Field(10, description="Passes over the training patients.")
    batch_size: PositiveInt = Field(64, description="Patients a step.")
    min_steps: int = Field(
        200, ge=0, description="On a small cohort, batches shrink (to 4 patients) to reach this many steps."
    )
    optimizer: Literal["adamw", "adam", "adadelta"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["one_cycle", "constant"] = "one_cycle"
    code_dropout: Share = Field(0.0, description="The share of input codes left out in training.")
    average_over: Literal["patient", "visit"] = Field(
        "patient", description="What counts equally in the loss."
    )
    monitor: Literal["ranking", "loss"] = Field(
        "ranking",
        description="The best epoch has the best validation PR-AUC or Accuracy@k, or the least loss.",
    )
    patience: PositiveInt | None = Field(5, description="Stop after this many epochs without a better one.")
    validation_patients: PositiveInt | None = Field(
        None, description="Between epochs, score a fixed sample of at most so many. Calibration uses all."
    )
    mixed_precision: bool = Field(
        False, description="Train large layers in bfloat16, on a CPU that has it. Scores are always float32."
    )

    @model_validator(mode="before")
    @classmethod
    def _follow_recipe(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("recipe") != "paper":
            return given
        if not cls.PAPER:
            raise ValueError("this model has no paper recipe")
        plain = {
            "schedule": "constant",
            "min_steps": 0,
            "weight_decay": 0,
            "code_dropout": 0,
            "patience": None,
            "mixed_precision": False,
        }
        return plain | {"first_visits": False} | cls.PAPER | given

    @field_validator("*")
    @classmethod
    def _limit_epochs(cls, value: Any, info: ValidationInfo) -> Any:
        if str(info.field_name).endswith(("epochs", "rounds")) and value > MAX_EPOCHS:
            raise ValueError(f"the limit is {MAX_EPOCHS:,}")
        return value

    def stages(self) -> list[tuple[Stage, int]]:
        """What the loop runs, in order, and for how many epochs."""
        return [("training", self.epochs)]

    def rate(self, stage: Stage) -> float:
        """The learning rate of a stage."""
        return self.learning_rate

    def visits_a_step(self) -> int:
        """The size of a pre-training batch."""
        return self.batch_size


class TimelineConfig(Config):
    """For a model that reads the timeline alone, and no visits of codes."""

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return ()

    def falls_back(self) -> bool:
        return True


class DrugNetworkConfig(NetworkConfig):
    """For networks that recommend drugs from diagnoses and procedures."""

    procedures: bool = Field(True, description="Read procedures where the data has them.")

    def kinds(self, task: Task) -> tuple[Kind, ...]:
        return ("diagnosis", "procedure") if self.procedures else ("diagnosis",)


class Model(nn.Module):
    """Scores every label at each asked step of a batch. Subclasses narrow `config` to their own class."""

    target_types: ClassVar[tuple[str, ...]] = ("set", "ranking")
    """The kinds of answer that it can give. It works for every task with one of them."""
    reads_timeline: ClassVar[bool] = False
    """On the tasks of codes: whether it uses the observations, age and sex of `--record whole`."""
    needs_pickle: ClassVar[bool] = False
    """Whether only a pickle could hold it, so that it cannot be saved."""
    config: Config
    anchor: Tensor
    deadline: float = math.inf
    """A value of `time.monotonic` by which `prepare` or `finish` should end, if it can be cut short."""
    cross_validated: NDArray[np.floating] | None = None
    """Just after training: each training question's log-odds from a fit that left its patient out, if any."""

    def __init__(self, config: Config, schema: Schema) -> None:
        super().__init__()
        self.config, self.schema = config, schema
        self.samples: list[Sample] = []
        """Just after training: the parts that were fitted to only some of the training questions."""
        self.register_buffer("anchor", torch.zeros(0), persistent=False)

    def prepare(self, train: Examples, validation: Examples) -> None:
        """Learn whatever needs no gradient steps. All of it must end up in parameters or buffers."""

    def forward(self, batch: Batch) -> Tensor:
        """Log-odds, as questions by labels or, for an outcome, as questions by periods."""
        raise NotImplementedError

    def code_tables(self) -> dict[Kind, CodeTable]:
        """The vectors of its input codes, if it has any."""
        return {}

    def note_sample(self, part: str, used: Batch, train: Examples, *, weighted: bool = False) -> None:
        """Say so, in the log and in the run, if a part was fitted to only some of the questions."""
        if len(used) < len(train.batch):
            questions = {"questions": len(used), "of_questions": len(train.batch)}
            patients = {"patients": len(np.unique(used.places)), "of_patients": len(train)}
            self.samples.append(Sample(part=part, weighted=weighted, **questions, **patients))
            log.info(self.samples[-1].sentence())

    def sample_for_scales(self, train: Examples) -> Batch:
        sample = some_questions(train.batch)
        self.note_sample(SCALES, sample, train)
        return sample

    def costs(self, batch: Batch) -> Ints:
        """The memory that each question takes, counted in rows."""
        if self.schema.task.asks_at_visits:
            return shared_costs(batch) * self.reads_timeline
        return shared_costs(batch) + QUESTION_COST

    def parts(self, batch: Batch) -> Iterator[tuple[Ints, Batch]]:
        """Runs of the questions that fit in memory, each with its batch. Only long records make several."""
        runs = affordable_runs(self.costs(batch))
        return ((run, self.part(batch, run) if runs[1:] else batch) for run in runs)

    def part(self, batch: Batch, questions: Ints) -> Batch:
        return batch.take(questions)

    def score(self, batch: Batch) -> NDArray[np.float32]:
        with torch.inference_mode():
            scores = [self(part).float().cpu().numpy() for _, part in self.parts(batch)]
        found: NDArray[np.float32] = np.concatenate(scores) if scores[1:] else scores[0]
        return found

    def score_chunks(self, examples: Examples) -> Iterator[tuple[Examples, NDArray[np.float32]]]:
        """Some patients at a time, so that nothing holds all questions by all labels."""
        steps = self.chunk_steps
        if steps < 512 and examples.costs.sum() >= 2 * len(examples.times):
            steps *= 2  # many labels make chunks small, and most of these steps get no scores
        return ((chunk, self.score(chunk.batch)) for chunk in examples.chunks(steps))

    def size(self) -> int:
        """The number of learnt parameters that a prediction uses."""
        return sum(parameter.numel() for parameter in self.parameters())

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return like(array, self.anchor)

    def multi_hot(self, rows: Ragged, width: int | None = None) -> Tensor:
        return multi_hot(rows, self.schema.labels.size if width is None else width, self.anchor)

    def base_rates(self) -> Tensor:
        """The log-odds of each label in a training visit."""
        counts = self.schema.labels.counts
        return self.tensor(np.log((counts + 0.5) / (self.schema.answer_count - counts + 0.5)))

    @property
    def chunk_steps(self) -> int:
        """How many steps to score at once, so that steps times labels stays small."""
        most = 4096 if isinstance(self.config, TimelineConfig) else 1024
        return int(np.clip(2**22 // max(self.schema.labels.size, 1), 64, most))


class Network(Model):
    """A model that the training loop fits."""

    loop_share: ClassVar[float] = 1
    """The share of a time limit that the training loop may use. The rest is for `finish`."""
    config: NetworkConfig

    def loss(self, batch: Batch, answers: Ragged) -> Tensor:
        """One loss for each asked step. The loop weighs and averages them."""
        return self.schema.task.target_type.loss(self(batch), answers)

    def work(self, examples: Examples) -> Ints:
        """How long each patient takes in an epoch, in any unit that holds for all stages."""
        return examples.costs

    def pretraining_loss(self, batch: Batch) -> Tensor:
        """Losses to add up, for a batch of single visits or, for `arbor`, of whole records."""
        raise NotImplementedError

    def begin_epoch(self, stage: Stage, number: int) -> None:
        """For a loss that changes as training goes on: the stage, and the epoch's number within it."""

    def finish(self, train: Examples, validation: Examples) -> None:
        """Learn whatever needs the trained weights. All of it must end up in parameters or buffers."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. `scale` multiplies the learning rate. Biases and norms do not decay."""
        return [
            {"params": [p for p in self.parameters() if p.dim() > 1], "scale": 1.0},
            {"params": [p for p in self.parameters() if p.dim() <= 1], "scale": 1.0, "weight_decay": 0.0},
        ]
