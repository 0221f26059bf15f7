"""Train one model on a training set, and fit its decisions on the validation patients."""

import hashlib
import logging
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from medarbor.errors import DivergedError, MedarborError, option, setting
from medarbor.events.schema import KINDS
from medarbor.features.cohort import Cohort
from medarbor.features.examples import Examples
from medarbor.features.free_text import MIN_PATIENTS, rare_text, without_text
from medarbor.models import build_baselines, configure, find_model
from medarbor.models.arbor_encoder import EncoderConfig
from medarbor.models.base import Config, Model, Network, NetworkConfig
from medarbor.options import TrainingOptions
from medarbor.targets.base import Scored
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.tasks.anytime import examples_at
from medarbor.tasks.encoding import single_visits
from medarbor.tasks.pretraining import at_record_ends
from medarbor.tasks.schema import Schema
from medarbor.terminology import Ontology, build_ontology
from medarbor.training.checkpoint import Checkpoint, Epoch
from medarbor.training.continuing import (
    SHARES,
    best_share,
    config_to_go_on,
    shares_to_try,
    starting_from,
    with_codes_of,
)
from medarbor.training.hardware import find_device, seed_torch
from medarbor.training.loop import MIN_VALIDATION_PATIENTS, TrainingData, fit
from medarbor.training.progress import Progress
from medarbor.training.splits import Splits
from medarbor.training.training_set import TrainingSet, with_molecules

log = logging.getLogger("medarbor")

_BEFORE_CALIBRATING = 0.7
"""The share of the remaining time that fitting outside the training loop may take."""


@dataclass(frozen=True)
class Fitted:
    models: dict[str, Model]
    """By name: the model, and then the baselines that stand beside it."""
    calibrators: dict[str, Calibrator]
    epochs: list[Epoch]
    parts: Splits
    train: Examples
    pretrained_on: list[Cohort]
    kept: float = 1.0
    """The share of a source's weights that training started from."""


class _Attempt(NamedTuple):
    model: Model
    epochs: list[Epoch]
    data: TrainingData


def fit_model(
    training_set: TrainingSet,
    name: str,
    settings: Mapping[str, Any],
    options: TrainingOptions,
    checkpoint_path: Path | None,
    progress: Progress,
    deadline: float = math.inf,
    source: Model | None = None,
) -> Fitted:
    """Call it within `training_hardware`. With a `source`, training goes on from that network."""
    task, seed, device = training_set.task, options.seed, find_device(options.device)
    conventions, parts = training_set.conventions, training_set.split(seed)
    model_class, config_class = conventions.find_model(name, task.target)
    if model_class is find_model(name, task.target)[0]:
        config = configure(name, task.target, settings)
    else:
        config = config_class.model_validate(settings)
    schema, data, extras = _encode(training_set, parts, config, None)
    ignores_rows = not model_class.reads_timeline and name not in task.target_type.baselines
    if ignores_rows and task.asks_at_visits and task.record == "whole":
        log.warning(f"{name} reads only codes on this task. arbor also learns from labs, age and sex.")
    config = config.sized(len(data.train.answers), len(data.train), settings)
    if isinstance(config, EncoderConfig):
        config = config.for_records(len(parts.train), settings)

    def after(share: float, end: float = deadline) -> float:
        """The moment at which that share of the time that is left will have passed."""
        return monotonic() + (end - monotonic()) * share

    def trained(schema: Schema, data: TrainingData, path: Path | None, share: float, end: float) -> _Attempt:
        """From that `share` of the source, and by the moment `end`."""
        seed_torch(seed, device)
        own = config
        if source and share:
            new = sum(patient not in training_set.learnt_from for patient in parts.train.patient_ids)
            own = config_to_go_on(config, source, new, task)
        model = model_class(own, schema).to(device)
        conventions.adapt(model)
        if not isinstance(model, Network):
            progress("fitting", 0)
            model.deadline = after(_BEFORE_CALIBRATING)
            model.prepare(data.train, data.validation)
            return _Attempt(model.eval(), [], data)
        identity = _identity(training_set, name, seed, schema, data)
        stored = config.model_dump(mode="json")
        checkpoint = Checkpoint(path, identity, stored, name, conventions) if path else None
        resume = options.resume and checkpoint is not None and checkpoint.path.exists()
        if options.resume and not resume and path == checkpoint_path:
            log.warning("There is no checkpoint at %s, so training starts from the beginning.", path)
        until = after(model.loop_share, end)
        with starting_from(model, source, share, data) if source else nullcontext():
            epochs = fit(
                model,
                data,
                seed,
                checkpoint=checkpoint,
                resume=resume,
                progress=progress,
                prepared=bool(source),
                deadline=until,
            )
        model.deadline = after(_BEFORE_CALIBRATING, end)
        seed_torch(seed, device)
        model.finish(data.train, data.validation)
        return _Attempt(model, epochs, data)

    def all_of_validation(attempt: _Attempt) -> Examples:
        """Between epochs, first visits are not scored."""
        if task.history_lag:
            return attempt.model.schema.examples(parts.validation, "all")
        return attempt.data.validation

    local = schema, data
    joint = _encode(training_set, parts, config, source)[:2] if source else local
    shares, tried = shares_to_try(config, source, task) if source else (0.0,), {}
    for number, (share, path) in enumerate(zip(shares, checkpoint_paths(checkpoint_path), strict=False)):
        tried[share] = trained(*joint if share else local, path, share, after(1 / (len(shares) - number)))
    kept = shares[0]
    if len(shares) > 1:
        scored = {
            share: held_out(it.model, it.data.train, all_of_validation(it)) for share, it in tried.items()
        }
        kept = best_share(scored, task.target_type)
    model, epochs, data = tried[kept]
    if not task.has_answers:
        return Fitted({name: model.eval()}, {}, epochs, parts, data.train, extras, kept)
    progress("calibrating", 1)
    baselines = build_baselines(model.schema, but=name)
    for baseline in baselines.values():
        baseline.prepare(data.train, data.validation)
    validation = all_of_validation(tried[kept])
    if len(validation) < MIN_VALIDATION_PATIENTS and model.cross_validated is None:
        log.warning("Only %d validation patients: scores are barely calibrated.", len(validation))
    models = {name: model.eval(), **baselines}
    calibrators = {key: fit_calibrator(each, data.train, validation) for key, each in models.items()}
    for each in models.values():
        each.cross_validated = None  # they are of these patients, and must not calibrate it for others
    return Fitted(models, calibrators, epochs, parts, data.train, extras, kept)


def checkpoint_paths(first: Path | None) -> list[Path | None]:
    """A run that goes on from a source trains several networks, each with a checkpoint."""
    return [first, *(first and first.with_name(f"{first.name}{i + 1}") for i in range(1, len(SHARES)))]


def _encode(
    training_set: TrainingSet, parts: Splits, config: Config, source: Model | None
) -> tuple[Schema, TrainingData, list[Cohort]]:
    task, data_name = training_set.task, training_set.events.name
    if not len(parts.train):
        raise MedarborError(
            f"The split column of {data_name} marks no patient as train. Mark some, or drop the column."
        )
    pretrains = isinstance(config, NetworkConfig) and "pretraining" in dict(config.stages())
    on_records = isinstance(config, EncoderConfig)
    if training_set.second and (on_records or not pretrains):
        remedy = f" Give that data to `medarbor pretrain`, and its run as {option('init')}." * on_records
        log.warning(f"{option('pretrain_data')} is not used by this model.{remedy}")
    extras = training_set.pretraining_extras(parts) if pretrains and not on_records else []
    hierarchy = training_set.hierarchy
    if hierarchy and config.joins_hierarchies():
        codes = {node for kind in KINDS for node in parts.train.counts(kind)}
        hierarchy = Ontology.merge([hierarchy, build_ontology(codes)])
    withheld = set()
    if training_set.conventions.checks_text:
        withheld = rare_text((each.record for each in (parts.train, *extras)), hierarchy)
    schema = Schema.build(
        task,
        parts.train,
        config.kinds(task),
        extra=extras,
        hierarchy=hierarchy,
        fall_back=config.falls_back(),
        interactions=training_set.interactions,
        withheld=withheld,
    )
    if task.has_answers and not schema.answer_count:
        raise MedarborError(
            f"The training patients of {data_name} have no {task.label_kind or task.target} codes. "
            "Run `medarbor inspect` to see which tasks the data can support."
        )
    if withheld:
        log.info(
            f"{len(withheld):,} names, units and results in words are left out of the run, since fewer than "
            f"{MIN_PATIENTS} training patients share each."
        )
    if task.has_answers and not schema.labels.size:
        raise MedarborError(
            f"Every {task.label_kind} in {data_name} is free text that fewer than {MIN_PATIENTS} training "
            "patients share, and a run holds no such text. Use codes, or more patients."
        )
    schema = training_set.conventions.schema(schema, parts)
    if config.reads_molecules():
        schema = with_molecules(schema, training_set.molecules or (source.schema.molecules if source else ()))
    schema = with_codes_of(schema, source, config) if source else schema
    known = (schema.labels, schema.variables, *schema.inputs.values())
    schema = replace(
        schema, hierarchy=without_text(hierarchy, {node for each in known for node in each.nodes})
    )
    train = schema.examples(parts.train, "all" if config.first_visits else "later")
    if not len(train) and not len(train := schema.examples(parts.train, "all")):
        raise MedarborError(task.nothing_to_ask(f"the training patients of {data_name}"))
    if task.history_lag and parts.train.lengths.max() == 1 and not source:
        log.warning("No training patient has a second visit, so the model learns from first visits alone.")
    validation = schema.examples(parts.validation, "later")
    if len(validation) < MIN_VALIDATION_PATIENTS and config.first_visits:
        validation = schema.examples(parts.validation, "all")
    unlabelled = None
    if pretrains and on_records:
        unlabelled = examples_at(schema, at_record_ends(parts.train))
    elif pretrains:
        unlabelled = single_visits(schema, [parts.train, *extras])
    return schema, TrainingData(train, validation, unlabelled), extras


def _identity(training_set: TrainingSet, name: str, seed: int, schema: Schema, data: TrainingData) -> str:
    """A digest of what is being trained. Checkpoints are stored with it, so it must never change."""
    # The counts tell apart two splits, or two sets for pre-training, that have the same codes and size.
    known = (*schema.inputs.values(), schema.labels)
    vocabularies = [(v.nodes, v.parents.values.tolist(), v.counts.tolist()) for v in known]
    sizes = len(data.train), len(data.unlabelled or ())
    identity = (
        training_set.cohort.fingerprint(),
        name,
        sorted(training_set.conventions.task_fields(schema.task).items()),
        seed,
        vocabularies,
        sizes,
        sorted(schema.interactions),
        *schema.molecules,
    )
    return hashlib.sha256(repr(identity).encode()).hexdigest()


def held_out(model: Model, train: Examples, validation: Examples) -> Scored:
    """The scores of questions that the model was not fitted to: by cross-validation, and of validation."""
    if model.cross_validated is not None:
        yield train, model.cross_validated
    yield from model.score_chunks(validation)


def fit_calibrator(model: Model, train: Examples, validation: Examples) -> Calibrator:
    def checked() -> Scored:
        for chunk, scores in held_out(model, train, validation):
            if np.isnan(scores).any():
                raise DivergedError(
                    "Training diverged: the model's scores are not numbers. Train again with a lower rate, "
                    f"such as {setting('learning_rate', '1e-4')}."
                )
            yield chunk, scores

    return model.schema.task.target_type.fit_calibrator(
        model.schema, checked(), train.answers, model.config.threshold
    )
