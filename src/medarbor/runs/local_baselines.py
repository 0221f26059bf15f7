"""The baselines as another site would have them: counted on its own patients."""

from dataclasses import replace

import numpy as np

from medarbor.errors import MedarborError
from medarbor.features.cohort import Cohort
from medarbor.models import build_baselines
from medarbor.models.base import Model
from medarbor.targets.metrics.calibrator import Calibrator
from medarbor.tasks.schema import Schema
from medarbor.training.fitting import fit_calibrator
from medarbor.training.splits import TEST

_LEAST_PATIENTS = 20


def local_baselines(
    schema: Schema, everyone: Cohort, scored: Cohort
) -> tuple[dict[str, tuple[Model, Calibrator]], str]:
    """The baselines for the run's labels, and in words whom they were counted on.

    That is the patients who are not scored or, where there are too few, the scored ones.
    """
    choices = [(scored, "the scored patients themselves, which favours them a little")]
    if (everyone.splits == TEST).any() and (everyone.splits != TEST).sum() >= _LEAST_PATIENTS:
        others = everyone.where(everyone.splits != TEST).recode(schema.task.canonical)
        choices.insert(0, (others, "this data's training and validation patients"))
    for cohort, whom in choices:
        try:
            by_label, answers = schema.task.label_counts(cohort)
        except MedarborError:  # nothing could be learnt from these patients
            continue
        if not answers or not len(examples := schema.examples(cohort, "all")):
            continue
        counts = np.array([by_label[node] for node in schema.labels.index], np.int64)
        local = replace(schema, labels=replace(schema.labels, counts=counts), answer_count=answers)
        fitted = {}
        for name, baseline in build_baselines(local).items():
            baseline.prepare(examples, examples)
            fitted[f"local {name}"] = baseline, fit_calibrator(baseline, examples, examples)
        return fitted, f"The local baselines were counted on {whom}."
    return {}, ""
