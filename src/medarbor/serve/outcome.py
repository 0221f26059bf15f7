"""One question's risk of an outcome, beside how often the outcome followed in training."""

import numpy as np

from medarbor.features.batch import Batch
from medarbor.runs.explain.naming import label_name
from medarbor.runs.trained import TrainedModel
from medarbor.serve.messages import Json
from medarbor.tasks.schema import Schema

_POINTS = 60


class Outcome:
    def __init__(self, trained: TrainedModel, schema: Schema, batch: Batch) -> None:
        self._trained, self._schema, self._batch = trained, schema, batch
        # The first baseline gives everyone one score. Its calibration tells how the risk grows with time.
        baseline = schema.task.target_type.baselines[0]
        self._base_scores = trained.models[baseline].score(batch)
        self._base = trained.manifest.calibrators[baseline]

    def named(self, rows: list[Json]) -> list[Json]:
        """What makes each span's bare risk a prediction like any other."""
        system, code, _ = self._schema.labels.spelt[:, 0]
        named = []
        for row, span in zip(rows, self._schema.spans or [None], strict=True):
            label = {"rank": 1, "system": system, "code": code, "name": label_name(self._schema, 0, span)}
            days = span.days if span else None
            named.append(label | row | {"selected": True, "base_rate": self._base_rate(days), "days": days})
        return named

    def curve(self) -> list[Json] | None:
        """None for a run that learnt no times."""
        calibrator, spans = self._trained.calibrator, self._schema.spans
        if not calibrator.curve or not spans:
            return None
        scores = self._trained.model.score(self._batch)
        days = np.union1d(np.linspace(0, spans[-1].days, _POINTS + 1), [span.days for span in spans])
        return [
            {
                "days": day,
                "score": float(calibrator.risks(scores, day)[0, 0]),
                "base_rate": self._base_rate(day),
            }
            for day in days.tolist()
        ]

    def _base_rate(self, days: float | None) -> float:
        """The cumulative incidence in training. Earlier releases left out the censored, so a share served."""
        schema = self._trained.model.schema
        [by_longest_span] = self._trained.manifest.incidences or schema.labels.counts / schema.answer_count
        by_then, in_all = (self._base.risks(self._base_scores, each)[0, 0] for each in (days, None))
        return float(by_longest_span * by_then / in_all)
