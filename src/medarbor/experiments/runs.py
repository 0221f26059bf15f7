"""Many runs on all cores. Each is saved under a name that says exactly what it is, so none is done twice."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed

from medarbor.errors import Caller, MedarborError, caller, option
from medarbor.experiments.workers import end_with_parent
from medarbor.features.ragged import Ints
from medarbor.io.outputs import locked
from medarbor.models import MODELS, configure, find_model
from medarbor.models.own.names import code_of
from medarbor.options import ComparisonOptions, Scoring, TrainingOptions, WorkOptions
from medarbor.runs import storage
from medarbor.runs.assessment import questions_to_score
from medarbor.runs.creation import TrainingJob, train
from medarbor.targets.base import Result
from medarbor.training.hardware import gpus, training_hardware
from medarbor.training.splits import fold
from medarbor.training.training_set import TrainingSet
from medarbor.workers import chosen_jobs, working

log = logging.getLogger("medarbor")

_MOST_ROWS_COPIED = 25_000_000
"""About a gigabyte. Each process that trains beside another gets its own copy of the rows."""


@dataclass(frozen=True)
class Candidate:
    """A model with its settings: one row of a comparison."""

    label: str
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredRun:
    candidate: Candidate
    seed: int
    folder: Path
    parameters: int
    cpu_seconds: float
    result: Result
    patients: Ints
    """The result's patients, by their place in the training set's cohort."""
    on_validation: bool


Round = tuple[TrainingSet, int]
"""The data, perhaps marked for one fold, and the seed to train on it with."""


def rounds_of(data: TrainingSet, options: ComparisonOptions) -> list[Round]:
    if not options.folds:
        return [(data, seed) for seed in range(options.seeds)]
    if data.options.split_by_time or data.options.test_from:
        raise MedarborError(
            f"{option('folds')} deals patients at random, so it cannot go with a split by time. Use one."
        )
    if (data.cohort.splits >= 0).any():
        log.warning(f"With {option('folds')}, the given split is not used: every patient is tested once.")
    return [(replace(data, cohort=fold(data.cohort, k, options.folds, 0)), k) for k in range(options.folds)]


class _Job(NamedTuple):
    data: TrainingSet
    candidate: Candidate
    seed: int
    folder: Path


def run_all(
    rounds: Sequence[Round], candidates: Sequence[Candidate], options: ComparisonOptions, out: Path
) -> list[ScoredRun]:
    """Train what is not yet saved, and score everything. One round of all models comes before the next."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise MedarborError(
            "This command spreads its runs over cores and GPUs by itself.", "Start it without torchrun."
        )
    first_data, _ = rounds[0]
    if not options.validation and not len(first_data.split(0).test):
        log.warning(
            "The data has no test patients, so validation patients are scored. That flatters all models."
        )
        options = replace(options, validation=True)
    jobs = []
    for data, seed in rounds:
        folders = _Folders(data, out / "runs")
        jobs += [_Job(data, candidate, seed, folders.of(candidate, seed)) for candidate in candidates]
    with locked(out / "runs"):
        # Two candidates that are spelt differently may be one run.
        done = _in_parallel(list({job.folder: job for job in jobs}.values()), options, out)
    return [replace(done[job.folder], candidate=job.candidate) for job in jobs]


def _in_parallel(jobs: list[_Job], options: ComparisonOptions, out: Path) -> dict[Path, ScoredRun]:
    if finished := sum(_is_finished(job.folder, options) for job in jobs):
        log.info("%d of %d runs are already in %s and are only scored.", finished, len(jobs), out)
    workers = chosen_jobs.get() or gpus(options.device) or max(1, cpu_count() // options.threads)
    if workers > 1 and not chosen_jobs.get() and jobs[0].data.cohort.record.lengths.sum() > _MOST_ROWS_COPIED:
        log.info(f"The runs go one at a time, to save memory. With {option('jobs')}, each holds every row.")
        workers = 1
    pool = Parallel(
        min(workers, len(jobs)),
        return_as="generator_unordered",
        batch_size=1,
        initializer=end_with_parent,
        initargs=(os.getpid(),),
    )
    done: dict[Path, ScoredRun] = {}
    for run in pool(
        delayed(_in_worker)(job, number, options, caller.get()) for number, job in enumerate(jobs)
    ):
        done[run.folder] = run
        log.info("%d of %d done: %s, seed %d", len(done), len(jobs), run.candidate.label, run.seed)
    return done


def _is_finished(folder: Path, options: ComparisonOptions) -> bool:
    return (folder / storage.MANIFEST).exists() and not options.overwrite


class _Folders:
    """Names each run's folder by a digest of the release, the data, the task and the settings."""

    def __init__(self, training_set: TrainingSet, parent: Path) -> None:
        self._set, self._parent = training_set, parent
        cohorts = training_set.cohort, training_set.short, training_set.second
        tree, options = training_set.hierarchy, training_set.options
        inputs = (
            [cohort.fingerprint() for cohort in cohorts if cohort],
            [(node, tree.parents(node)) for node in tree] if tree else [],
            sorted(training_set.interactions),
        )
        split = options.min_visits, options.split_by_time, training_set.test_from
        task = training_set.task.model_dump_json(exclude_defaults=True)
        self._digest = hashlib.sha256(repr((version("medarbor"), inputs, task, split)).encode())
        by_record = np.argsort(training_set.cohort.signatures, kind="stable")
        for column in training_set.cohort.questions.take(by_record).columns.values():
            self._digest.update(column.tobytes())

    def of(self, candidate: Candidate, seed: int) -> Path:
        config = configure(candidate.model, self._set.task.target, candidate.settings)
        digest = self._digest.copy()
        digest.update(repr((config.model_dump_json(), sorted(config.model_fields_set))).encode())
        if candidate.model not in MODELS:
            digest.update(code_of(candidate.model).encode())
        if config.reads_molecules():
            digest.update(repr(self._set.molecules).encode())
        return self._parent / f"{candidate.model}-{digest.hexdigest()[:10]}-seed{seed}"


def _in_worker(job: _Job, number: int, options: ComparisonOptions, called_from: Caller) -> ScoredRun:
    caller.set(called_from)  # a worker process starts without it
    count = gpus(options.device)
    own_cores = working(WorkOptions(jobs=options.threads))
    with own_cores, torch.cuda.device(number % count) if count else nullcontext():
        return _train_and_score(job, options)


def _train_and_score(job: _Job, options: ComparisonOptions) -> ScoredRun:
    training_set, candidate, seed, folder = job
    stopped = Path(f"{folder}.checkpoint").exists() and not options.overwrite
    how = TrainingOptions(seed, options.threads, options.device, options.overwrite, resume=stopped)
    if _is_finished(folder, options):
        trained = storage.read(folder, options.device, candidate.model)
    else:
        out = None if find_model(candidate.model, training_set.task.target)[0].needs_pickle else folder
        trained = train(training_set, candidate.model, candidate.settings, TrainingJob(how, out))
    parts = training_set.split(seed)
    model, cohort = trained.model, parts.validation if options.validation else parts.test
    if not (options.validation and parts.test_from):  # those patients' records end at the cut
        cohort = training_set.scored(cohort)
    schema, scoring = model.schema, Scoring(options.first_visits, options.per_patient)
    _, examples = questions_to_score(
        schema, cohort, scoring, f"the held-out patients of {training_set.events.name}"
    )
    with training_hardware(options.device, options.threads):
        result = schema.task.target_type.measure(
            schema, trained.calibrator, model.score_chunks(examples), scoring
        )
    place = {patient: i for i, patient in enumerate(training_set.cohort.patient_ids)}
    patients = np.array([place[patient] for patient in cohort.patient_ids[result.patients]])
    seconds = trained.manifest.provenance.cpu_seconds
    return ScoredRun(candidate, seed, folder, model.size(), seconds, result, patients, options.validation)
