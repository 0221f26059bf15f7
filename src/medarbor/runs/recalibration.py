"""Keep a model's weights, and fit its probabilities and cut-offs again on another site's patients."""

import copy
import logging
import time
from dataclasses import replace

import numpy as np
import torch

from medarbor.errors import MedarborError
from medarbor.features.examples import Examples
from medarbor.models.base import Model
from medarbor.options import CohortOptions
from medarbor.readers import ReadOptions
from medarbor.runs.creation import record_origin
from medarbor.runs.manifest import Adjustment
from medarbor.runs.new_data import NewData
from medarbor.runs.trained import TrainedModel, adjust
from medarbor.targets.times_to_event import TimesToEvent, require_follow_up
from medarbor.training.fitting import Fitted, fit_calibrator
from medarbor.training.loop import MIN_VALIDATION_PATIENTS
from medarbor.training.training_set import TrainingSet

log = logging.getLogger("medarbor")

_LABEL_SPREAD = 2.0
"""The prior deviation, in log-odds, of a label's rate from one site to another, beyond what all share."""
_MOST_SCORES = 2**24


def recalibrate(source: TrainedModel, data: NewData, reading: ReadOptions, seed: int) -> TrainedModel:
    """The local training patients give each label its rate; the validation patients give the calibrator.

    The split is that of `train`, so test patients take no part, and `evaluate` finds them.
    """
    own, study = source.task.study, source.task.study_for(data.study_options, "train")
    same_spans = study.spans == own.spans or (len(study.spans) == 1 and not (own.spans or own.outcome))
    if not (own.predicts_as(study) and same_spans):
        raise MedarborError(
            f"The run predicts {source.task.prediction}, and recalibrating keeps that.",
            "For another outcome or span, use `medarbor train --init RUN`.",
        )
    if data.overlap.is_own_data:
        raise MedarborError(
            f"{data.events.name} is the data that the run was made from, and its probabilities are already "
            "fitted to that. Give another site's patients, or only those who came later."
        )
    started, schema = time.process_time(), data.schema
    cohort = data.cohort.where(~data.cohort.among(data.overlap.learnt_from))
    if learnt := len(data.cohort) - len(cohort):
        if not len(cohort):
            raise MedarborError(
                f"The run learnt from every patient in {data.events.name}. Give other patients."
            )
        log.warning(f"{learnt:,} patients are left out, since the run learnt from them.")
    nobody = cohort.take(np.zeros(0, np.int64))
    local = TrainingSet(
        data.events,
        source.task,
        reading,
        CohortOptions(),
        cohort,
        nobody,
        data.left_out,
        data.source_patients,
        conventions=source.conventions,
    )
    parts = local.split(seed)
    train, validation = (schema.examples(part, "all") for part in (parts.train, parts.validation))
    if not len(train):
        raise MedarborError(
            f"{data.events.name} has no training patient with an answer, and test patients are never fitted "
            "on. Mark some as train, or drop the split."
        )
    if isinstance(train.answers, TimesToEvent):
        require_follow_up(train.answers.follow_up, schema.spans)
    if len(validation) < MIN_VALIDATION_PATIENTS:
        log.warning(
            f"Only {len(validation)} validation patients have a question, so the training patients calibrate."
        )
        validation = train
    if caution := source.task.target_type.caution(train):
        log.warning(caution)
    models = {name: copy.deepcopy(model) for name, model in source.models.items()}
    adjustments = {}
    for name, model in models.items():
        adjust(model, None)
        adjustments[name] = _fit_adjustment(model, train)
        adjust(model, adjustments[name])
    calibrators = {name: fit_calibrator(model, train, validation) for name, model in models.items()}
    fitted = Fitted(models, calibrators, source.manifest.provenance.epochs, parts, train, [])
    trained = record_origin(local, source.name, fitted, seed, time.process_time() - started, source)
    of_the_weights = {name: getattr(source.manifest.provenance, name) for name in ("positions", "samples")}
    origin = trained.manifest.provenance.model_copy(update=of_the_weights)
    manifest = trained.manifest.model_copy(update={"adjustments": adjustments, "provenance": origin})
    return replace(trained, manifest=manifest)


def _fit_adjustment(model: Model, examples: Examples) -> Adjustment:
    """Maximum likelihood for a slope and each label's shift, with the shifts shrunk towards their mean."""
    rates, target_type = model.base_rates().cpu().double(), model.schema.task.target_type
    order = np.random.default_rng(0).permutation(len(examples))
    enough = np.searchsorted(np.cumsum(examples.sizes[order]) * len(rates), _MOST_SCORES) + 1
    examples = examples.take(np.sort(order[:enough]))
    scores = torch.from_numpy(np.concatenate([scores for _, scores in model.score_chunks(examples)])).double()
    slope, common, own = (
        torch.zeros(size, dtype=torch.double, requires_grad=True) for size in (1, 1, len(rates))
    )
    optimizer = torch.optim.LBFGS([slope, common, own], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        adjusted = rates + slope.exp() * (scores - rates) + common + own
        prior = (own / _LABEL_SPREAD).square().sum() + slope.square().sum() + (common / 5).square().sum()
        loss = target_type.loss(adjusted, examples.answers).sum() + prior / 2
        loss.backward()
        return loss

    optimizer.step(objective)
    factor = slope.detach().exp()
    return Adjustment(slope=float(factor), shifts=((1 - factor) * rates + common + own).tolist())
