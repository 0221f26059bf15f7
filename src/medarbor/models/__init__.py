"""The models, by name.
Each is a config and a module that turns a batch into log-odds. It never sees an answer in `forward`.
"""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from medarbor.errors import MedarborError
from medarbor.models.arbor_codes import Arbor, ArborConfig
from medarbor.models.arbor_encoder import ArborEncoder, EncoderConfig
from medarbor.models.arbor_risks import ArborOnset, ArborOnsetConfig, ArborRisk, ArborRiskConfig
from medarbor.models.base import Config, Model
from medarbor.models.baselines import simple
from medarbor.models.baselines.boosted import Boosted, BoostedConfig
from medarbor.models.baselines.comorbidity import CharlsonConfig, Comorbidity, ElixhauserConfig
from medarbor.models.baselines.cox import Cox, CoxConfig
from medarbor.models.baselines.logistic import Logistic, LogisticConfig, LogisticRisk, LogisticRiskConfig
from medarbor.models.own.names import find_own, installed
from medarbor.models.papers import outcomes
from medarbor.models.papers.gamenet import GameNet, GameNetConfig
from medarbor.models.papers.gbert import GBert, GBertConfig
from medarbor.models.papers.hap import GramConfig, HapConfig, RnnConfig, RollupConfig, SequenceModel
from medarbor.models.papers.leap import Leap, LeapConfig
from medarbor.models.papers.micron import Micron, MicronConfig
from medarbor.models.papers.retain import Retain, RetainConfig
from medarbor.models.papers.safedrug import SafeDrug, SafeDrugConfig
from medarbor.tasks import TASKS, find_task
from medarbor.tasks.schema import Schema

MODELS: dict[str, tuple[type[Model], type[Config]]] = {
    "arbor": (Arbor, ArborConfig),
    "gbert": (GBert, GBertConfig),
    "hap": (SequenceModel, HapConfig),
    "gram": (SequenceModel, GramConfig),
    "rnn": (SequenceModel, RnnConfig),
    "rollup": (SequenceModel, RollupConfig),
    "retain": (Retain, RetainConfig),
    "leap": (Leap, LeapConfig),
    "gamenet": (GameNet, GameNetConfig),
    "micron": (Micron, MicronConfig),
    "safedrug": (SafeDrug, SafeDrugConfig),
    "boosted": (Boosted, BoostedConfig),
    "logistic": (Logistic, LogisticConfig),
    "cox": (Cox, CoxConfig),
    "charlson": (Comorbidity, CharlsonConfig),
    "elixhauser": (Comorbidity, ElixhauserConfig),
    "frequency": (simple.Frequency, simple.FrequencyConfig),
    "repeat": (simple.Repeat, simple.RepeatConfig),
    "prevalence": (simple.Prevalence, simple.PrevalenceConfig),
    "age_sex": (simple.AgeSex, simple.AgeSexConfig),
}
BY_TARGET_TYPE: dict[tuple[str, str], tuple[type[Model], type[Config]]] = {
    ("arbor", "risk"): (ArborRisk, ArborRiskConfig),
    ("arbor", "onset"): (ArborOnset, ArborOnsetConfig),
    ("arbor", "none"): (ArborEncoder, EncoderConfig),
    ("gbert", "risk"): (outcomes.GBertRisk, outcomes.GBertRiskConfig),
    ("hap", "risk"): (outcomes.SequenceRisk, outcomes.HapRiskConfig),
    ("gram", "risk"): (outcomes.SequenceRisk, outcomes.GramRiskConfig),
    ("rnn", "risk"): (outcomes.SequenceRisk, outcomes.RnnRiskConfig),
    ("rollup", "risk"): (outcomes.SequenceRisk, outcomes.RollupRiskConfig),
    ("retain", "risk"): (outcomes.RetainRisk, outcomes.RetainRiskConfig),
    ("logistic", "risk"): (LogisticRisk, LogisticRiskConfig),
}
"""Where a name stands for another model for some kind of answer."""


def tasks_of(name: str) -> list[str]:
    """The tasks that a model works for."""
    found = MODELS.get(name) or find_own(name) or MODELS[name]
    fitting = {
        *found[0].target_types,
        *(target_type for model, target_type in BY_TARGET_TYPE if model == name),
    }
    return [target for target, task in TASKS.items() if task.target_type.name in fitting]


def find_model(name: str, target: str) -> tuple[type[Model], type[Config]]:
    if not (found := (MODELS.get(name) or find_own(name)) if isinstance(name, str) else None):
        raise MedarborError(
            f"There is no model {name!r}. Choose one of: {', '.join([*MODELS, *installed()])}."
        )
    target_type = find_task(target).target_type.name
    if (name, target_type) not in BY_TARGET_TYPE and target not in tasks_of(name):
        others = ", ".join(other for other in MODELS if target in tasks_of(other))
        raise MedarborError(
            f"The model {name} does not fit the task {target}; it works for: {', '.join(tasks_of(name))}. "
            f"Models for {target}: {others}."
        )
    return BY_TARGET_TYPE.get((name, target_type), found)


def build_baselines(schema: Schema, but: str = "") -> dict[str, Model]:
    """By name, the models that stand beside every result of the task."""
    found = {name: find_model(name, schema.task.target) for name in schema.task.target_type.baselines}
    return {name: model(config(), schema).eval() for name, (model, config) in found.items() if name != but}


def configure(name: str, target: str, settings: Mapping[str, Any]) -> Config:
    """The model's config with the user's settings, which may be given as text."""
    config = find_model(name, target)[1]
    for key in settings.keys() - config.model_fields:
        close = difflib.get_close_matches(key, config.model_fields, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise MedarborError(
            f"{name} has no setting {key!r}.{hint} Its settings: {', '.join(config.model_fields)}."
        )
    unset = ("none", "null", "")
    values = {key: None if isinstance(v, str) and v.lower() in unset else v for key, v in settings.items()}
    defaults = {} if values.get("recipe") == "paper" else config.BY_TASK.get(target, {})
    try:
        return config.model_validate(defaults | values)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f" {key}={settings.get(str(key))}" for key in problem["loc"][:1])
        reason = problem["msg"].removeprefix("Value error, ")
        raise MedarborError(f"Bad setting{where} for {name}: {reason[0].lower()}{reason[1:]}.") from None
