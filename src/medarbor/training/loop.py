"""The one training loop. It knows a network only by its config and its losses."""

import logging
import math
from dataclasses import dataclass
from itertools import islice
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from medarbor.errors import DivergedError, MedarborError, option, setting
from medarbor.features.examples import Examples
from medarbor.models.base import Network, Stage
from medarbor.training.checkpoint import Checkpoint, Epoch
from medarbor.training.hardware import processes, rank, seed_torch, together, total
from medarbor.training.pace import Pace
from medarbor.training.progress import Progress
from medarbor.training.step import Steps, count, summed_loss

log = logging.getLogger("medarbor")

_STEPS_A_PATIENT = 16
"""A batch closes early once it holds this many visits for each patient that it may hold."""
MIN_VALIDATION_PATIENTS = 30
"""With fewer validation patients than this, the best epoch would be chosen by chance, so the last is kept."""
_WORTH_KEEPING = 60
"""Once a deadline cuts epochs short, checkpoints are at least so many seconds apart."""


@dataclass(frozen=True)
class TrainingData:
    train: Examples
    validation: Examples
    unlabelled: Examples | None = None
    """Single visits or whole records, for a network that pre-trains."""

    def of(self, stage: Stage) -> Examples:
        return self.unlabelled if stage == "pretraining" and self.unlabelled is not None else self.train


def fit(
    network: Network,
    data: TrainingData,
    seed: int,
    *,
    checkpoint: Checkpoint | None = None,
    resume: bool = False,
    progress: Progress = lambda text, done: None,
    prepared: bool = False,
    deadline: float = math.inf,
) -> list[Epoch]:
    """Train, and leave the network with the weights of the best epoch of its last kind of stage.

    All randomness of an epoch comes from the seed and the epoch's number, so a resumed run ends as an
    unbroken one would. `deadline`, a value of `time.monotonic`, is when calibrating and saving must be done
    too. If it cuts an epoch short, none is validated from then on, and the last weights are kept.
    """
    config, device = network.config, network.anchor.device
    plan = [(stage, i, length) for stage, length in config.stages() for i in range(length)]
    epochs: list[Epoch] = []
    saved: dict[str, dict[str, Tensor]] = {}
    with together(device):
        if checkpoint and resume:
            epochs, saved = checkpoint.read()
            _restore(network, saved["weights"], checkpoint)
        elif not prepared:
            progress("preparing", 0)
            network.prepare(data.train, data.validation)
        if deadline < math.inf:
            deadline -= _time_to_finish(network, data.validation, deadline)
    stepper = Steps(network)
    best, optimizer = saved.get("best", {}), _optimizer(network, saved.get("optimizer", {}))
    sample = _sample(data.validation, config.validation_patients)
    sign, written = -1 if config.monitor == "loss" else 1, monotonic()
    pace = Pace(sum(int(network.work(data.of(stage)).sum()) for stage, _, _ in plan[len(epochs) :]), deadline)

    def since_best() -> int:
        figures = [sign * epoch.validation for epoch in epochs if epoch.validation is not None]
        return len(figures) - 1 - int(np.argmax(figures)) if figures else 0

    late = False
    while len(epochs) < len(plan) and since_best() < (config.patience or math.inf) and not late:
        number = len(epochs)
        stage, within, length = plan[number]
        examples, pretraining = data.of(stage), stage == "pretraining"
        if number and not within:
            optimizer = _optimizer(network, {})
        size = config.visits_a_step() if pretraining else config.batch_size
        if config.min_steps:
            size = min(size, max(4, len(examples) * length // config.min_steps))
        order = np.random.default_rng([seed, number]).permutation(len(examples))
        batches = examples.partition(order, size, size * _STEPS_A_PATIENT)
        rng = np.random.default_rng([seed, number, rank() + 1])
        seed_torch(int(rng.integers(2**62)), device)

        network.begin_epoch(stage, within)
        network.train()
        work_by_patient = network.work(examples)
        loss, steps, spent, left = 0.0, 0, 0.0, int(work_by_patient.sum())
        pace.begin_epoch(left)
        while steps < len(batches) and spent < 1:
            done = (within + max((steps + 0.5) / len(batches), spent)) / length
            for group in optimizer.param_groups:
                group["lr"] = config.rate(stage) * group["scale"] * _schedule(config.schedule, done)
            optimizer.zero_grad()
            loss += stepper.backward(examples, batches[steps], pretraining, rng)
            _check_finite(loss, number, checkpoint)
            optimizer.step()
            work, steps = int(work_by_patient[batches[steps]].sum()), steps + 1
            pace.count_step(work, left := left - work)
            if deadline < math.inf:  # all processes go by the same clock
                spent = total([pace.spent()], device)[0] / processes()
            share = min(max(steps / len(batches), spent), 1)
            progress(f"{stage}, epoch {within + 1} of {length}", (number + share) / len(plan))

        optimizer.zero_grad()
        network.eval()
        late = spent == math.inf
        hurried = late or steps < len(batches) or any(epoch.share < 1 for epoch in epochs)
        is_last = stage == plan[-1][0] and not pretraining
        validated = is_last and len(sample) >= MIN_VALIDATION_PATIENTS and not hurried
        figure = _validate(network, sample) if validated else None
        extremes = [float(each.detach().abs().max()) for each in network.parameters() if each.numel()]
        _check_finite(sum(extremes) + (figure or 0), number, checkpoint)
        epochs.append(Epoch(stage=stage, loss=loss / steps, validation=figure, share=steps / len(batches)))
        if hurried:
            best = {}
        elif validated and since_best() == 0:
            best = {name: weights.clone() for name, weights in network.state_dict().items()}
        with together(device):
            if checkpoint and rank() == 0 and (not hurried or monotonic() - written > _WORTH_KEEPING):
                state = optimizer.state_dict()["state"]
                moments = {f"{i}.{name}": value for i, each in state.items() for name, value in each.items()}
                checkpoint.write(
                    epochs, {"weights": network.state_dict(), "best": best, "optimizer": moments}
                )
                written = monotonic()

    if late or any(epoch.share < 1 for epoch in epochs):
        share = sum(epoch.share for epoch in epochs) / len(plan)
        log.warning("The time limit allowed %.0f%% of the planned training steps.", 100 * share)
    if best:
        network.load_state_dict(best)
    network.eval()
    return epochs


def _restore(network: Network, weights: dict[str, Tensor], checkpoint: Checkpoint) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise MedarborError(
            f"The checkpoint {checkpoint.path} does not fit these settings. Leave out {option('settings')} "
            f"to go on with its own, or start again with {option('overwrite')}."
        ) from None


def _sample(examples: Examples, patients: int | None) -> Examples:
    if patients is None or len(examples) <= patients:
        return examples
    return examples.take(np.sort(np.random.default_rng(0).permutation(len(examples))[:patients]))


def _time_to_finish(network: Network, validation: Examples, deadline: float) -> float:
    """Seconds to keep for calibrating and saving: a multiple of the time to score the validation set."""
    seconds, sample = 0.0, _sample(validation, 100)
    if len(sample):
        network.eval().score(sample.take(np.arange(1)).batch)  # the first call computes the code tables
        began = monotonic()
        for _ in network.score_chunks(sample):
            pass
        seconds = (monotonic() - began) * validation.costs.sum() / sample.costs.sum()
    return 1 + 5 * seconds + 0.05 * max(deadline - monotonic(), 0)


def _optimizer(network: Network, moments: dict[str, Tensor]) -> torch.optim.Optimizer:
    config, groups = network.config, network.parameter_groups()
    optimizer: torch.optim.Optimizer
    if config.optimizer == "adadelta":
        optimizer = torch.optim.Adadelta(groups, rho=0.95, weight_decay=config.weight_decay)
    else:
        adam = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
        optimizer = adam(groups, weight_decay=config.weight_decay, fused=True)
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in moments.items():
        index, name = key.split(".")
        state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return optimizer


def _schedule(name: str, done: float) -> float:
    """One cycle rises in a straight line over the first tenth of a stage, and falls in one to its end."""
    return 1.0 if name == "constant" else min(done / 0.1, (1 - done) / 0.9)


def _validate(network: Network, validation: Examples) -> float:
    def measure(chunk: Examples) -> tuple[float, float]:
        if network.config.monitor == "loss":
            summed = sum(float(summed_loss(network, chunk, part=part)) for part in network.parts(chunk.batch))
            return summed, count(network, chunk, np.arange(len(chunk)))
        scores = network.score(chunk.batch)
        broken = np.isnan(scores).any()  # finite weights can still overflow
        return (math.nan, 1) if broken else network.schema.task.target_type.quality(chunk, scores)

    with together(network.anchor.device), torch.inference_mode():
        chunks = islice(validation.chunks(network.chunk_steps), rank(), None, processes())
        sums = np.sum([(0.0, 0.0), *map(measure, chunks)], axis=0).tolist()
    summed, counted = total(sums, network.anchor.device)
    return summed / max(counted, 1)


def _check_finite(value: float, number: int, checkpoint: Checkpoint | None) -> None:
    if not math.isfinite(value):
        path = checkpoint.path if checkpoint else None
        kept = f" The last good state is in {path}." if path and path.exists() else ""
        raise DivergedError(
            f"The loss stopped being finite in epoch {number + 1}.{kept} Train again with a lower rate, "
            f"such as {setting('learning_rate', '1e-4')}."
        )
