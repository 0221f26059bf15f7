"""Runs summed up: means and deviations over seeds, and paired differences from the best model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from medarbor.errors import MedarborError
from medarbor.experiments.latex import to_latex
from medarbor.experiments.runs import Candidate, ScoredRun
from medarbor.experiments.verdict import verdict
from medarbor.features.ragged import Floats
from medarbor.io.write import write_csv, write_text
from medarbor.models import configure, find_model
from medarbor.models.own.names import OwnName, name_of
from medarbor.runs.assessment import FEW_PATIENTS, TOO_ROUGH
from medarbor.targets.base import Target
from medarbor.targets.metrics.names import at_span, metric_title
from medarbor.targets.metrics.sums import interval, resampling_weights
from medarbor.tasks import find_task


def parse_candidates(models: Any, task: str, shared: Mapping[str, Any]) -> list[Candidate]:
    """Candidates from classes, or texts such as `hap:levels=2:epochs=3`, with the baselines added.

    Each model takes those of the `shared` settings that it has.
    """
    if isinstance(models, str):
        models = models.split(",")
    candidates: dict[str, Candidate] = {}
    unused = set(shared)
    for model in [
        *(models if isinstance(models, Iterable) else [models]),
        *find_task(task).target_type.baselines,
    ]:
        name = name_of(model)
        if isinstance(name, OwnName):
            namesakes = sum(label.partition(" ")[0] == name for label in candidates)
            label, own = f"{name} {namesakes + 1}" if namesakes else str(name), dict[str, str]()
        elif label := name.strip():
            name, own = _name_and_settings(label)
        else:
            continue
        known = find_model(name, task)[1].model_fields
        settings = {key: value for key, value in shared.items() if key in known} | own
        unused -= known.keys()
        configure(name, task, settings)
        candidates.setdefault(label, Candidate(label, name, settings))
    for key in unused:
        raise MedarborError(
            f"None of the models has a setting {key!r}.", "`medarbor models NAME` lists them."
        )
    return list(candidates.values())


def _name_and_settings(text: str) -> tuple[str, dict[str, str]]:
    name, *pairs = text.split(":")
    if not all("=" in pair for pair in pairs):
        raise MedarborError(f"Cannot read the model {text!r}.", "Write settings as in hap:levels=2:epochs=3.")
    return name, dict(pair.split("=", 1) for pair in pairs)


class Tables:
    """What a comparison shows and writes."""

    title: str
    name: str
    """Of its files."""

    @cached_property
    def runs(self) -> pl.DataFrame:
        raise NotImplementedError

    @cached_property
    def summary(self) -> pl.DataFrame:
        raise NotImplementedError

    def table(self) -> pl.DataFrame:
        """The summary as text, for people."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        raise NotImplementedError

    def verdict(self) -> list[str]:
        raise NotImplementedError

    def write(self, folder: Path) -> None:
        """Write NAME.csv, NAME-runs.csv, NAME.md and NAME.tex."""
        summary, runs, markdown, latex = written_files(folder / self.name)
        write_csv([self.summary], summary)
        write_csv([self.runs], runs)
        table, notes = self.table(), [*self.notes(), f"Verdict: {' '.join(self.verdict())}"]
        write_text(to_latex(self.title, table, notes), latex)
        lines = [table.columns, ["---"] * table.width, *([_plain(row[0]), *row[1:]] for row in table.rows())]
        body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        write_text("\n\n".join([f"# {_plain(self.title)}", body, *notes]) + "\n", markdown)


@dataclass(frozen=True)
class Comparison(Tables):
    name: str
    """The task's."""
    title: str
    scored: Sequence[ScoredRun]
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For each label, the figures of its paper."""
    remarks: Sequence[str] = ()
    folds: bool = False

    @property
    def target_type(self) -> Target:
        return find_task(self.name).target_type

    @cached_property
    def runs(self) -> pl.DataFrame:
        rows = []
        for run in self.scored:
            about = {"model": run.candidate.label, "seed": run.seed}
            cost = {"parameters": run.parameters, "cpu_seconds": run.cpu_seconds}
            shorter = {
                at_span(metric, span): value
                for span, result in run.result.shorter_spans().items()
                for metric, value in result.metrics.items()
            }
            rows.append(about | cost | run.result.metrics | shorter)
        return pl.DataFrame(rows, infer_schema_length=None)

    @cached_property
    def summary(self) -> pl.DataFrame:
        """One row a model. `difference` is from the best model's headline metric, with its 95% interval."""
        if self.target_type.headline not in self.runs:
            raise MedarborError(
                "The scored patients' answers are all alike, so nothing ranks the models. Give more data."
            )
        metrics = self.runs.drop("model", "seed", "parameters", "cpu_seconds").columns
        means = self.runs.group_by("model", maintain_order=True).agg(
            pl.len().cast(pl.Int64).alias("runs"),
            pl.col("parameters").mean().round().cast(pl.Int64),
            pl.col("cpu_seconds").mean(),
            *(column for m in metrics for column in (pl.col(m).mean(), pl.col(m).std().alias(f"{m}_sd"))),
        )
        figures = means[self.target_type.headline].fill_null(0).to_numpy()
        draws = list(self.draws.values())
        low, high = zip(*(interval(each - draws[figures.argmax()]) for each in draws), strict=True)
        published = {
            f"published_{metric}": pl.Series(
                [self.published.get(label, {}).get(metric) for label in means["model"]]
            )
            for metric in next(iter(self.published.values()), ())
        }
        return means.with_columns(
            difference=figures - figures.max(),
            difference_low=np.array(low),
            difference_high=np.array(high),
            **published,
        )

    @cached_property
    def draws(self) -> dict[str, Floats]:
        labels = dict.fromkeys(run.candidate.label for run in self.scored)
        return {label: self.resampled(label, self.target_type.headline) for label in labels}

    @property
    def best(self) -> str:
        label: str = self.summary.sort("difference", descending=True, maintain_order=True)["model"][0]
        return label

    def firsts(self) -> list[ScoredRun]:
        """Each model's run with the first seed, the best model's first."""
        runs = [run for run in self.scored if run.seed == 0]
        return sorted(runs, key=lambda run: run.candidate.label != self.best)

    @property
    def patients(self) -> int:
        """How many patients a figure rests on: those of all folds, or the fewest of any seed."""
        counts = [len(run.patients) for run in self.scored if run.candidate.label == self.best]
        return sum(counts) if self.folds else min(counts)

    def verdict(self) -> list[str]:
        """Which model is best, and then which others it clearly beats, in words."""
        headline = self.target_type.headline
        figures = dict(self.summary.select("model", pl.col(headline).fill_null(0)).rows())
        return verdict(figures, self.draws, self.target_type.baselines, metric_title(headline), self.patients)

    def resampled(self, label: str, metric: str) -> Floats:
        """A model's mean over seeds, under the same resamplings of patients for every model. A patient who
        is tested under several seeds is drawn for all of them at once."""
        everyone = np.unique(np.concatenate([run.patients for run in self.scored]))
        runs = [run for run in self.scored if run.candidate.label == label]
        places = [np.searchsorted(everyone, run.patients) for run in runs]
        means = []
        for weights in resampling_weights(len(everyone)):
            figures = [
                run.result.weighted(metric, weights[:, its]) for run, its in zip(runs, places, strict=True)
            ]
            means.append(np.nanmean(figures, axis=0))
        return np.concatenate(means)

    def table(self) -> pl.DataFrame:
        """The summary as text, for people."""
        headline, spans = self.target_type.headline, self.scored[0].result.shorter_spans()
        shown = [*self.target_type.shown, *(at_span(headline, span) for span in spans)]
        rows = []
        for row in self.summary.iter_rows(named=True):
            cells = {"model": row["model"]}
            for metric in (m for m in shown if m in row):
                text = _decimal(row[metric]) + _decimal(row[f"{metric}_sd"], " ±")
                paper = _decimal(row.get(f"published_{metric}"))
                title = metric_title(metric)
                cells[title.partition(", ")[2] or title] = f"{text} [{paper}]" if paper else text
            ends = (_decimal(row[f"difference{end}"]) for end in ("", "_low", "_high"))
            cells["from the best"] = "{} ({}, {})".format(*ends) if row["difference"] else "best"
            rows.append(
                cells | {"parameters": f"{row['parameters']:,}", "CPU s": f"{row['cpu_seconds']:.0f}"}
            )
        return pl.DataFrame(rows)

    def notes(self) -> list[str]:
        count = self.summary["runs"][0]
        whom = "validation" if self.scored[0].on_validation else "test"
        means = f"Means ± standard deviations over {count} {'folds' if self.folds else 'seeds'}"
        notes = [f"{means if count > 1 else 'One seed'}, on {whom} patients."]
        if self.published:
            notes[0] += " In square brackets: the published figure."
        notes.append(
            f"From the best: the difference in {metric_title(self.target_type.headline)}, with a 95% paired "
            "bootstrap interval over patients. CPU s: one run's training."
        )
        if self.patients < FEW_PATIENTS:
            notes.append(TOO_ROUGH)
        return [*notes, *self.remarks]


def written_files(stem: Path) -> list[Path]:
    return [Path(f"{stem}{ending}") for ending in (".csv", "-runs.csv", ".md", ".tex")]


def _decimal(value: float | None, prefix: str = "") -> str:
    return "" if value is None else prefix + re.sub(r"\b0\.", ".", f"{value:.4f}")


def _plain(text: str) -> str:
    """Text that stays text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&#~])", r"\\\1", " ".join(text.split()))
