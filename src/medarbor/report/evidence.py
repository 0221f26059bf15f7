"""Everything that a report measures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from medarbor.errors import MedarborError
from medarbor.features.examples import Examples
from medarbor.options import Scoring
from medarbor.report.disclosure import MIN_PATIENTS
from medarbor.runs.assessment import Assessment, assess
from medarbor.runs.new_data import NewData
from medarbor.runs.trained import TrainedModel
from medarbor.study.definition import Study
from medarbor.targets.base import Observer, Result
from medarbor.tasks.schema import Schema


@dataclass(frozen=True)
class Evidence:
    """Predictors of one task and one split, measured on the same questions."""

    predictors: Mapping[str, TrainedModel]
    data: NewData
    assessment: Assessment
    """The first predictor's."""
    results: dict[str, Result]
    """The predictors', then the baselines', and then any local baselines'."""
    observed: dict[str, Any]
    """For each of those, what the view's observer kept."""

    @staticmethod
    def gather(
        predictors: Mapping[str, TrainedModel],
        data: NewData,
        scoring: Scoring,
        new_observer: Callable[[], Observer],
    ) -> "Evidence":
        """`data` is the first predictor's."""
        first, assessments = next(iter(predictors)), dict[str, Assessment]()
        for label, predictor in predictors.items():
            own = data if label == first else replace(data, schema=predictor.model.schema)
            alike = own.schema.labels.index == data.schema.labels.index
            if alike:
                assessments[label] = assess(predictor, own, scoring, new_observer)
                alike = np.array_equal(
                    assessments[first].cohort.patient_ids, assessments[label].cohort.patient_ids
                )
            if not alike:
                raise MedarborError(
                    f"{label} has other labels or test patients than {first}, so they cannot stand in one "
                    "report. Train both on the same data, task and seed."
                )
        results = {label: each.results[each.model] for label, each in assessments.items()}
        observed = {label: each.observed[each.model] for label, each in assessments.items()}
        leading = assessments[first]
        for name, result in (leading.results | leading.local).items():
            if name != leading.model and name not in results:
                results[name], observed[name] = result, leading.observed[name]
        return Evidence(predictors, data, leading, results, observed)

    @property
    def first(self) -> TrainedModel:
        return next(iter(self.predictors.values()))

    @property
    def schema(self) -> Schema:
        return self.data.schema

    @property
    def examples(self) -> Examples:
        return self.assessment.examples

    @property
    def compared(self) -> dict[str, Result]:
        """The predictors, and the baselines that the verdict holds them against."""
        local = self.assessment.local
        return {n: r for n, r in self.results.items() if not local or n in local or n in self.predictors}

    @property
    def ranking(self) -> dict[str, Result]:
        """The compared results, less the baseline that gives everyone the same risk."""
        first, *others = self.compared
        names = [first, *(name for name in others if name.removeprefix("local ") != "prevalence")]
        return {name: self.compared[name] for name in names}

    @property
    def models(self) -> list[str]:
        """The first predictor, and any other that is no baseline."""
        first, *others = self.predictors
        return [first, *(name for name in others if not self.is_baseline(name))]

    @property
    def study(self) -> Study:
        """As it was scored: the run's, with any options that were given now."""
        return self.schema.task.study_for(self.data.study_options, "evaluate")

    def is_baseline(self, name: str) -> bool:
        return name.removeprefix("local ") in self.schema.task.target_type.baselines

    @property
    def detailed(self) -> bool:
        """Whether there are enough patients to show more than the overall figures."""
        return len(self.examples) >= MIN_PATIENTS
