"""Make a trained model: fit it, record where it came from, and save it."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medarbor.errors import MedarborError, option
from medarbor.events.labs.mapping import LabMap
from medarbor.events.schema import SPLITS
from medarbor.features.cohort import Cohort
from medarbor.features.free_text import MIN_PATIENTS, shared_variables
from medarbor.features.ragged import UNRANKED
from medarbor.io.outputs import locked
from medarbor.models import find_model
from medarbor.models.base import Network
from medarbor.options import TrainingOptions
from medarbor.runs import storage
from medarbor.runs.formats import conventions_of
from medarbor.runs.label_rates import incidences
from medarbor.runs.manifest import Manifest, Part, Provenance, versions
from medarbor.runs.own_patients import OwnPatients
from medarbor.runs.recognition import marks_of
from medarbor.runs.reliance import heavy_inputs
from medarbor.runs.trained import TrainedModel
from medarbor.training.checkpoint import Header, stored_header
from medarbor.training.continuing import inherited_settings
from medarbor.training.conventions import TODAY, Conventions
from medarbor.training.fitting import Fitted, checkpoint_paths, fit_model
from medarbor.training.hardware import rank, together, training_hardware
from medarbor.training.progress import Progress
from medarbor.training.splits import TRAIN, VALIDATION
from medarbor.training.training_set import TrainingSet

log = logging.getLogger("medarbor")

_LONGEST_NAME = 230
"""File systems allow 255 bytes, and the checkpoint and the draft of a save add to the folder's name."""


@dataclass(frozen=True)
class TrainingJob:
    """A training's options, and the folder that it is to be saved in, if any."""

    options: TrainingOptions
    out: Path | None = None
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        """Refuse at once what would otherwise fail after the training."""
        resume, overwrite = self.options.resume, self.options.overwrite
        if self.out is None:
            if resume:
                raise MedarborError(
                    f"Resuming needs the folder that the stopped run was to be saved in, as {option('out')}."
                )
            return
        storage.check_target(self.out, overwrite=overwrite)
        if len(os.fsencode(self.out.name)) > _LONGEST_NAME:
            raise MedarborError(f"The name of {option('out')} is too long. Keep it to {_LONGEST_NAME} bytes.")
        if self.checkpoint and self.checkpoint.exists() and not (resume or overwrite):
            raise MedarborError(
                f"{self.checkpoint} holds a stopped run. Add {option('resume')} to go on with it, or "
                f"{option('overwrite')} to start again."
            )

    @property
    def deadline(self) -> float:
        return self.started + self.options.seconds()

    @property
    def checkpoint(self) -> Path | None:
        return None if self.out is None else Path(f"{os.path.abspath(self.out)}.checkpoint")  # noqa: PTH100

    @property
    def stopped(self) -> Header | None:
        """Of the checkpoint that it resumes, if there is one."""
        return stored_header(self.checkpoint) if self.options.resume and self.checkpoint else None

    @property
    def conventions(self) -> Conventions:
        """A stopped training is finished as the release that began it would have."""
        return conventions_of(stopped.format) if (stopped := self.stopped) else TODAY


@contextmanager
def claim_folder(options: TrainingOptions, out: Path | None, started: float) -> Iterator[TrainingJob]:
    """A job whose folder no other command can write meanwhile. Of several processes, the first holds it."""
    with locked(out) if out and os.environ.get("RANK", "0") == "0" else nullcontext():
        yield TrainingJob(options, out, started)


def train(
    training_set: TrainingSet,
    name: str,
    settings: Mapping[str, Any],
    job: TrainingJob,
    progress: Progress = lambda text, done: None,
    source: TrainedModel | None = None,
) -> TrainedModel:
    """Fit the model called `name`, starting from `source` if there is one, and save it as `job` says."""
    started, options = time.process_time(), job.options
    if source and training_set.conventions.knows_source_patients:
        learnt = source.own_patients.learnt_from(source.task, training_set.cohort)
        training_set = replace(training_set, learnt_from=frozenset(training_set.cohort.patient_ids[learnt]))
    if stopped := job.stopped:
        # A stopped run goes on with its own settings, whatever the defaults are today.
        conventions, task = training_set.conventions, training_set.task.target
        stored = conventions.later_settings(name, task) | stopped.settings
        known = conventions.find_model(name, task)[1].model_fields
        settings = {**(stored if stored.keys() <= known.keys() else {}), **settings}
    with training_hardware(options.device, options.threads) as device:
        fitted = fit_model(
            training_set,
            name,
            settings,
            options,
            job.checkpoint,
            progress,
            job.deadline,
            source.model if source else None,
        )
        trained = record_origin(
            training_set, name, fitted, options.seed, time.process_time() - started, source
        )
        with together(device):
            if job.out and job.checkpoint and rank() == 0:
                storage.write(job.out, trained, overwrite=options.overwrite)
                for path in filter(None, checkpoint_paths(job.checkpoint)):
                    path.unlink(missing_ok=True)
    if (late := time.monotonic() - job.deadline) > 1:
        log.warning(
            f"The run took {late:.0f} s over {option('time_limit')}: reading and preparing cannot be cut "
            "short."
        )
    return trained


def record_origin(
    training_set: TrainingSet,
    name: str,
    fitted: Fitted,
    seed: int,
    seconds: float,
    source: TrainedModel | None = None,
) -> TrainedModel:
    model, parts = fitted.models[name], fitted.parts
    schema = model.schema
    cohorts = dict(zip(SPLITS, (parts.train, parts.validation, parts.test), strict=True))
    count_questions = partial(schema.task.count_questions, schema)
    provenance = Provenance(
        fingerprint=training_set.cohort.fingerprint(),
        seed=seed,
        salt=parts.salt,
        min_visits=training_set.options.min_visits,
        split_by_time=training_set.options.split_by_time,
        validation_from=parts.validation_from,
        test_from=parts.test_from,
        unmarked_fingerprint=training_set.source_patients.fingerprint,
        split_was_given=bool((training_set.cohort.splits >= 0).any()),
        drug_hours=training_set.reading.drug_hours,
        source_format=training_set.events.format,
        rows=training_set.events.ledger.to_dict()["rows"],
        too_few_visits=len(training_set.short),
        left_out=list(training_set.left_out),
        max_rows=training_set.options.max_rows,
        positions=bool((parts.train.codes["diagnosis"].positions != UNRANKED).any()),
        splits={
            key: Part(patients=len(cohort), visits=len(cohort.times), examples=count_questions(cohort))
            for key, cohort in cohorts.items()
        },
        started_from=_described(source) | {"kept": fitted.kept} if source else None,
        epochs=fitted.epochs,
        samples=model.samples,
        cpu_seconds=seconds,
        versions=versions(),
    )
    asked = parts.validation if len(parts.validation.questions["time"]) else parts.train
    manifest = Manifest(
        record_format=training_set.conventions.format,
        model=str(name),
        settings=model.config.model_dump(mode="json"),
        task=schema.task.model_dump(mode="json"),
        labelled_visits=schema.answer_count,
        incidences=incidences(schema, fitted.train),
        interactions=sorted(schema.interactions),
        calibrators=fitted.calibrators,
        relies_on=heavy_inputs(model, asked) if schema.task.has_answers else [],
        provenance=provenance,
    )
    return TrainedModel(
        manifest,
        fitted.models,
        training_set.events.drug_map,
        _own_patients(training_set, fitted, source),
        _lab_map(training_set, parts.train),
    )


def _lab_map(training_set: TrainingSet, train: Cohort) -> LabMap:
    if fixed := training_set.conventions.lab_map():
        return fixed
    if (labs := training_set.events.labs) is None:
        return LabMap()
    recorded = training_set.cohort.where(training_set.cohort.among(set(train.patient_ids)))
    kept = labs.for_a_run(shared_variables(recorded.record))
    rare = set(labs.lab_map.given.rows) - set(kept.given.rows)
    if corrections := sum(reading.test is not None for _, reading in rare):
        log.warning(
            f"The run does not keep {corrections:,} of the lab map's tests, since fewer than {MIN_PATIENTS} "
            f"patients have their codes. Give {option('lab_map')} again to read those."
        )
    return kept


def _own_patients(training_set: TrainingSet, fitted: Fitted, source: TrainedModel | None) -> OwnPatients:
    parts = {
        patient: part
        for part, name in enumerate(SPLITS)
        for patient in getattr(fitted.parts, name).patient_ids
    }
    used = (TRAIN, VALIDATION) if training_set.task.has_answers else (TRAIN,)
    learnt = {patient for patient, part in parts.items() if part in used}
    learnt.update(*(extra.patient_ids for extra in fitted.pretrained_on))
    cohorts = filter(
        None, (training_set.cohort, training_set.short, training_set.second if fitted.pretrained_on else None)
    )
    marks = marks_of(cohort.where(cohort.among(learnt)) for cohort in cohorts)
    return OwnPatients(
        np.union1d(marks, source.own_patients.marks) if source else marks,
        np.array([parts.get(patient, -1) for patient in training_set.source_patients.ids], np.int8),
        source.own_patients.earlier if source else None,
    )


def _described(source: TrainedModel) -> dict[str, Any]:
    origin = source.manifest.provenance
    return {
        "model": source.name,
        "task": source.task.target,
        "fingerprint": origin.fingerprint,
        "patients": origin.splits["train"].patients,
        "patients_known": source.knows_its_patients,
    }


def open_source(folder: Path, model: str | None, task: str) -> tuple[TrainedModel, str, dict[str, Any]]:
    """The run to go on from, the name of the model to train, and the settings that it takes over."""
    source = storage.read(folder.expanduser(), model=model)
    name = model or source.name
    if name != source.name:
        raise MedarborError(
            f"The run {folder} is of {source.name}, so it cannot start {name}. Leave out {option('model')}."
        )
    network, config = find_model(name, task)
    if not (isinstance(source.model, Network) and issubclass(network, Network)):
        raise MedarborError(
            f"{option('init')} needs a network, and {name} is none. Train it anew, or use `medarbor "
            "recalibrate`."
        )
    return source, name, inherited_settings(source.model, config)
