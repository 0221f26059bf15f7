"""The public face of a trained model."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl

from medarbor import api
from medarbor.api.keywords import Keywords, path_of, path_or_none, with_work_options
from medarbor.errors import MedarborError
from medarbor.options import ExplainOptions, PredictOptions, QuestionOptions, Scoring
from medarbor.readers import ReadOptions, Source

if TYPE_CHECKING:
    from medarbor.runs.trained import TrainedModel

StrPath = str | os.PathLike[str]


class Predictor:
    """Made by `medarbor.train` or `medarbor.load`. Names that start with an underscore are not public."""

    def __init__(self, trained: "TrainedModel") -> None:
        self._trained = trained

    def __repr__(self) -> str:
        return f"<Predictor: {self.model} for {self.task}, {self._trained.model.schema.labels.size:,} labels>"

    @property
    def model(self) -> str:
        """The model's name."""
        return self._trained.name

    @property
    def task(self) -> str:
        return self._trained.task.target

    @property
    def settings(self) -> dict[str, Any]:
        """All the model's settings, defaults included."""
        return dict(self._trained.manifest.settings)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Save to a new folder. The folder appears whole or not at all."""
        from medarbor.runs import storage

        storage.write(path_of(path, "path"), self._trained, overwrite=overwrite)

    @with_work_options
    def predict(
        self,
        data: Source,
        *,
        top: int | None = None,
        recall: float | None = None,
        new_only: bool = False,
        stopped: bool = False,
        interactions: StrPath | None = None,
        interaction_penalty: float = 0.0,
        out: StrPath | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> pl.DataFrame:
        """Each patient's answer: a risk, a recommended set, or their `top` best labels. The arguments are
        those of `medarbor predict`."""
        options |= {"top": top, "recall": recall, "new_only": new_only, "stopped": stopped}
        options |= {"interactions": interactions, "interaction_penalty": interaction_penalty}
        given = Keywords(options, PredictOptions, QuestionOptions, ReadOptions)
        groups = given[PredictOptions], given[QuestionOptions], given[ReadOptions]
        return api.predicting.predict(
            self._trained, data, *groups, out=path_or_none(out, "out"), overwrite=overwrite
        ).collect()

    @with_work_options
    def evaluate(
        self,
        data: Source,
        *,
        first_visits: bool = False,
        per_patient: bool = False,
        recall: float | None = None,
        interactions: StrPath | None = None,
        interaction_penalty: float = 0.0,
        **options: Any,
    ) -> pl.DataFrame:
        """The metrics of the model and the baselines, with 95% intervals, as rows of `model, metric, value,
        low, high`. The arguments are those of `medarbor evaluate`."""
        options |= {"first_visits": first_visits, "per_patient": per_patient, "recall": recall}
        options |= {"interactions": interactions, "interaction_penalty": interaction_penalty}
        given = Keywords(options, Scoring, QuestionOptions, ReadOptions)
        groups = given[Scoring], given[QuestionOptions], given[ReadOptions]
        assessment = api.predicting.evaluate(self._trained, data, *groups)
        assessment.log()
        return assessment.to_frame()

    @with_work_options
    def explain(
        self,
        data: Source,
        patient: str | int | None = None,
        *,
        top: int = 5,
        codes: str | Iterable[str] | None = None,
        reasons: int = 5,
        overall: bool = False,
        out: StrPath | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> pl.DataFrame:
        """Which of a patient's codes raised or lowered their `top` predictions, or those in `codes`: a row
        for each of the strongest `reasons`, in points of probability. A lone patient needs no naming.

        With `overall`: a row for each test, code and group, by how much the run relies on it in all patients.
        """
        if codes is not None:
            several = isinstance(codes, Iterable) and not isinstance(codes, str)
            codes = [str(code) for code in codes] if several else [str(codes)]
        options |= {"top": top, "codes": codes, "reasons": reasons}
        given = Keywords(options, ExplainOptions, QuestionOptions, ReadOptions)
        groups = given[ExplainOptions], given[QuestionOptions], given[ReadOptions]
        found = api.predicting.explain(
            self._trained,
            data,
            patient,
            *groups,
            overall=overall,
            out=path_or_none(out, "out"),
            overwrite=overwrite,
        )
        return found.to_frame()


def trained_model(predictor: Predictor) -> "TrainedModel":
    """What the rest of the library works with."""
    if not isinstance(predictor, Predictor):
        raise MedarborError(
            f"Give a Predictor, not a {type(predictor).__name__}. `medarbor.load` opens a run."
        )
    return predictor._trained
