"""A seeded random search of a model's settings, on validation patients only, with successive halving.

Every trial is first trained for a third of its epochs or trees, and only the best third are trained in
full. Each is a saved run, so a stopped search goes on where it was.
"""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from medarbor.errors import MedarborError
from medarbor.experiments.runs import Candidate, ScoredRun, run_all
from medarbor.io.write import write_csv
from medarbor.models import configure
from medarbor.models.base import Config
from medarbor.options import ComparisonOptions, TuningOptions
from medarbor.runs import storage
from medarbor.runs.trained import TrainedModel
from medarbor.training.splits import Splits
from medarbor.training.training_set import TrainingSet

log = logging.getLogger("medarbor")

TRIALS_FILE = "trials.csv"
_FACTORS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(["learning_rate", "tree_rate"], (0.25, 0.5, 0.7, 1, 1.4, 2, 4)),
    **dict.fromkeys(["weight_decay", "leaf_penalty", "reconstruction_weight"], (0.1, 0.3, 1, 3, 10)),
    **dict.fromkeys(
        ["embedding", "hidden", "attention", "feed_forward", "epochs", "batch_size"], (0.5, 1, 2)
    ),
    **dict.fromkeys(["leaves", "leaf_size", "feature_share", "max_features"], (0.25, 0.5, 1, 2, 4)),
}
"""Settings that are searched as multiples of their default, in whichever models have them."""
_VALUES: dict[str, list[Any]] = {
    **{name: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5] for name in ("dropout", "input_dropout", "context_dropout")},
    "code_dropout": [0.0, 0.1, 0.2, 0.3],
    "penalty": ["l1", "l2"],
    "window": [2, 8, 32],
}
_LENGTHS = ("epochs", "pretrain_epochs", "trees")
_ELIMINATION = 3


def search_space(config: Config, fixed: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values to try for each setting that the user has not fixed."""
    defaults = config.model_dump()
    space = {name: values for name, values in _VALUES.items() if name in defaults}
    for name, factors in _FACTORS.items():
        if (usual := defaults.get(name)) and type(usual) in (int, float):
            scaled = (
                max(1, round(usual * f)) if isinstance(usual, int) else float(f"{usual * f:.3g}")
                for f in factors
            )
            space[name] = list(dict.fromkeys(scaled))
    space |= getattr(getattr(config, "NETWORK", None), "search_space", {})
    return {name: values for name, values in space.items() if name not in fixed}


def tune(
    data: TrainingSet, model: str, fixed: Mapping[str, Any], options: TuningOptions, work: Path
) -> tuple[TrainedModel, pl.DataFrame]:
    """The best run, and a row for each trial. Trial 0 has the defaults. Runs are kept in `work` meanwhile."""
    target, headline = data.task.target, data.task.target_type.headline
    trials = _draw(model, target, fixed, options)
    _check_validation(data.split(options.seed))
    plan = ComparisonOptions(validation=True, threads=options.threads, device=options.device)

    def run(settings: Mapping[int, Mapping[str, Any]]) -> dict[int, ScoredRun]:
        candidates = [Candidate(f"trial {number}", model, each) for number, each in settings.items()]
        return dict(zip(settings, run_all([(data, options.seed)], candidates, plan, work), strict=True))

    def figure(scored: ScoredRun | None) -> float | None:
        return scored.result.metrics.get(headline) if scored else None

    def ranked(scored: Mapping[int, ScoredRun]) -> list[int]:
        return sorted(scored, key=lambda number: -(figure(scored[number]) or -np.inf))

    short = run({number: _shortened(model, target, each) for number, each in enumerate(trials)})
    kept = sorted({0, *ranked(short)[: -(-len(trials) // _ELIMINATION)]})
    full = run({number: trials[number] for number in kept})
    best = ranked(full)[0]
    rows = [
        {
            "trial": number,
            "status": "best" if number == best else "finished" if number in full else "stopped early",
        }
        | {headline: figure(full.get(number)), f"early_{headline}": figure(short[number])}
        | {name: _cell(getattr(configure(model, target, each), name)) for name in trials[-1]}
        for number, each in enumerate(trials)
    ]
    return storage.read(full[best].folder, model=model), pl.DataFrame(rows, infer_schema_length=None)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | str | None) else str(value)


def save(trained: TrainedModel, trials: pl.DataFrame, out: Path, work: Path, *, overwrite: bool) -> None:
    storage.write(out, trained, overwrite=overwrite)
    write_csv([trials], out / TRIALS_FILE)
    shutil.rmtree(work / "runs")
    if not any(work.iterdir()):
        work.rmdir()


def _draw(model: str, target: str, fixed: Mapping[str, Any], options: TuningOptions) -> list[dict[str, Any]]:
    """Distinct, valid settings. More trials begin with those of fewer, so a search can be extended."""
    config, rng = configure(model, target, fixed), np.random.default_rng(options.seed)
    if not (space := search_space(config, fixed)):
        raise MedarborError(f"{model} has no setting left to search. Train it with `medarbor train`.")
    trials, seen = [dict(fixed)], {config.model_dump_json()}
    for _ in range(100 * options.trials):
        if len(trials) == options.trials:
            break
        trial = {name: values[rng.integers(len(values))] for name, values in space.items()} | dict(fixed)
        try:
            text = configure(model, target, trial).model_dump_json()
        except MedarborError:  # a multiple of a default may pass its limit
            continue
        trials += [trial] * (text not in seen)
        seen.add(text)
    if len(trials) < options.trials:
        log.warning(f"The search has only {len(trials)} distinct trials.")
    return trials


def _shortened(model: str, target: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    whole = configure(model, target, settings).model_dump()
    return {**settings, **{name: -(-whole[name] // _ELIMINATION) for name in _LENGTHS if whole.get(name)}}


def _check_validation(parts: Splits) -> None:
    if len(parts.validation) < 100:
        log.warning(f"With {len(parts.validation)} validation patients, the best trial is partly luck.")
