"""Put the tables and figures on one page."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from medarbor.errors import option
from medarbor.io.write import write_text
from medarbor.options import Scoring
from medarbor.report import charts, flow, groups, population, whole_model
from medarbor.report.attributes import Attributes
from medarbor.report.disclosure import MIN_PATIENTS, Disclosure, roughly
from medarbor.report.evidence import Evidence
from medarbor.report.first_table import Part, first_table
from medarbor.report.table import ReportTable, estimate_of, percent, term
from medarbor.report.timeline import timeline
from medarbor.report.views import VIEWS, View
from medarbor.runs.assessment import FEW_PATIENTS, TOO_ROUGH, Assessment, history
from medarbor.runs.explain.embeddings import NEIGHBOURS, embeddings_of
from medarbor.runs.manifest import versions
from medarbor.runs.new_data import NewData
from medarbor.runs.trained import TrainedModel
from medarbor.targets.metrics.names import metric_title

log = logging.getLogger("medarbor")

MAPPED_CODES = 400
MAPPED_MODELS = 4


class Heading(NamedTuple):
    title: str
    verdict: Sequence[str]
    good: bool | None = None
    notes: Sequence[str] = ()
    seeds: ReportTable | None = None
    """A comparison's results over all its seeds, or its `folds`."""
    folds: bool = False


def write_evaluation(
    path: Path | str,
    predictor: TrainedModel,
    data: NewData,
    scoring: Scoring,
    attributes: Attributes | None = None,
    notes: Sequence[str] = (),
) -> Assessment:
    """Score one predictor and write its report."""
    evidence, view = _gather({predictor.name: predictor}, data, scoring, attributes)
    verdict = replace(evidence.assessment.verdict, calibration=view.calibration(evidence))
    title = f"Predicting {predictor.task.prediction} with {predictor.name}"
    _write(
        path, evidence, view, attributes, Heading(title, verdict.sentences, verdict.beats_baselines, notes)
    )
    return evidence.assessment


def write_comparison(
    path: Path | str,
    title: str,
    verdict: Sequence[str],
    summary: pl.DataFrame,
    notes: Sequence[str],
    predictors: Mapping[str, TrainedModel],
    data: NewData,
    scoring: Scoring,
    attributes: Attributes | None = None,
    *,
    folds: bool = False,
) -> None:
    """Write a comparison's verdict and table of text, and then the report on `predictors` side by side.

    These must share a task and a split, and the best comes first. `data` is that one's, whose inputs decide
    which codes are unseen.
    """
    if folds:  # the data's own split was not used
        data = replace(data, cohort=replace(data.cohort, splits=np.full(len(data.cohort), -1)))
    evidence, view = _gather(predictors, data, scoring, attributes)
    if view.hides_rate(evidence):
        target = evidence.schema.task.target_type
        summary = summary.drop([metric_title(m) for m in target.shown if m != target.headline], strict=False)
    if calibration := view.calibration(evidence):
        verdict = [*verdict, f"The first run of {next(iter(predictors))} is shown below. {calibration}"]
    seeds = ReportTable(
        "All folds" if folds else "All seeds", summary.columns, summary.rows(), " ".join(notes)
    )
    _write(path, evidence, view, attributes, Heading(title, verdict, seeds=seeds, folds=folds))


def _gather(
    predictors: Mapping[str, TrainedModel], data: NewData, scoring: Scoring, attributes: Attributes | None
) -> tuple[Evidence, View]:
    if attributes:
        attributes.require_some_of(data.cohort.patient_ids.tolist())
    view = VIEWS[data.schema.task.target_type.name](data.schema)
    return Evidence.gather(predictors, data, scoring, view.observer), view


def _write(
    path: Path | str, evidence: Evidence, view: View, attributes: Attributes | None, heading: Heading
) -> None:
    environment = Environment(
        loader=PackageLoader("medarbor.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "plural": _plural,
        "commas": "{:,}".format,
        "file_name": _file_name,
        "breakable": _breakable,
    }
    with charts.drawing():
        parts = _facts(evidence, view) | _model(evidence)
        if evidence.detailed:
            parts |= _details(evidence, view, attributes, parts["question_flow"])
    page = environment.get_template(view.template).render(**heading._asdict(), **parts, view=view)
    write_text(page, Path(path).expanduser())


def _facts(evidence: Evidence, view: View) -> dict[str, Any]:
    assessment, task = evidence.assessment, evidence.schema.task
    target, study = task.target_type, evidence.study
    return {
        "today": date.today().isoformat(),
        "version": version("medarbor"),
        "least": MIN_PATIENTS,
        "evidence": evidence,
        "assessment": assessment,
        "task": task,
        "origin": evidence.first.manifest.provenance,
        "study": study,
        "sentence": task.model_copy(update={"study": study}).sentence,
        "has_labels": evidence.data.study_options.labels is not None,
        "timeline": None if task.asks_at_visits else timeline(study),
        "marked": bool((evidence.data.cohort.splits >= 0).any()),
        "cautions": _cautions(evidence, view),
        "remarks": _remarks(evidence),
        "metric": term(target.headline),
        "shown_metrics": [
            t
            for m in target.shown
            if m in assessment.results[assessment.model].metrics and (t := term(m)).meaning
        ],
        "headlines": {name: estimate_of(r, target.headline) for name, r in evidence.compared.items()},
        "overall": view.overall(evidence),
        "row_flow": flow.rows(evidence),
        "question_flow": flow.questions(evidence),
        "development": flow.development(evidence),
        "provenance": _provenance(evidence),
    }


def _remarks(evidence: Evidence) -> list[str]:
    """With rounded counts, since exact ones could be subtracted from the flow's."""
    manifest = evidence.first.manifest
    rounded = dict(zip(history(manifest), history(manifest, roughly), strict=True))
    return [rounded.get(remark, remark) for remark in evidence.assessment.remarks]


def _cautions(evidence: Evidence, view: View) -> list[str]:
    cautions = list(evidence.assessment.cautions)
    if view.hides_rate(evidence):
        counted = evidence.schema.task.target_type.caution(evidence.examples)
        cautions = [caution for caution in cautions if caution != counted]
        cautions.append(
            f"Under {MIN_PATIENTS} of the scored patients had the outcome, or under {MIN_PATIENTS} did not. "
            "So the figures are rough, and the report leaves out all that would tell their number. "
            "`medarbor evaluate` prints the other metrics."
        )
    if len(evidence.examples) < FEW_PATIENTS:
        cautions.append(TOO_ROUGH)
    return cautions + _too_few(evidence)


def _too_few(evidence: Evidence) -> list[str]:
    if evidence.detailed:
        return []
    has_more = "first_visits" in evidence.schema.task.options and not evidence.assessment.scoring.first_visits
    first_visits = f"add {option('first_visits')}, or " if has_more else ""
    caution = (
        f"The report shows no group of fewer than {MIN_PATIENTS} patients, so it has the overall figures "
        f"only. To score more of a small cohort, {first_visits}let `medarbor "
        f"compare` test every patient once, with {option('folds', 5)}."
    )
    log.warning(caution)
    return [caution]


def _details(
    evidence: Evidence, view: View, attributes: Attributes | None, question_flow: ReportTable
) -> dict[str, Any]:
    """Whatever rests on only some of the scored patients."""
    examples = evidence.examples
    groupings = groups.from_record(examples)
    patients = evidence.assessment.cohort.patient_ids[examples.patients].tolist()
    for given in attributes.groupings(patients) if attributes else ():
        is_taken = given.title.lower() in [grouping.title for grouping in groupings]
        title = f"{given.title}, as in the attributes" if is_taken else given.title
        groupings.append(groups.Grouping(title, given.names, given.groups[examples.owners]))
    groupings, outcomes = view.groupings(examples, groupings), view.outcomes(examples)
    disclosure = Disclosure(examples.owners, outcomes, [grouping.groups for grouping in groupings])
    scored = Part("scored", evidence.assessment.cohort, examples, outcomes, groupings, disclosure)
    relied_on, by_label = whole_model.overall(evidence), view.by_label(evidence)
    # Where two tables would together tell a small count, the earlier one here keeps its figures.
    return {
        "by_group": view.by_groups(evidence, groupings, disclosure),
        "first_table": first_table(evidence, view, scored, question_flow, relied_on),
        "over_time": view.over_time(evidence, disclosure),
        "details": list(view.tables(evidence, disclosure)),
        "curves": view.curves(evidence),
        "differences": population.differences(evidence, by_label, hides_rate=view.hides_rate(evidence)),
        "has_attributes": attributes is not None,
        "by_label": by_label,
        "relied_on": relied_on,
        "reliance": whole_model.reliance(relied_on),
        "coefficients": whole_model.coefficient_table(evidence),
    }


def _model(evidence: Evidence) -> dict[str, Any]:
    # Each model is shown by its first kind of code, which is diagnoses wherever it reads them.
    firsts = {
        name: next(iter(embeddings_of(p.model).items()), None) for name, p in evidence.predictors.items()
    }
    embeddings = {f"{name}: {first[0]} codes": first[1] for name, first in firsts.items() if first}
    agreement = ReportTable(
        f"How many of a code's {NEIGHBOURS} nearest neighbours share its top-level category",
        ["", "with the ontology", "without it", "by chance"],
        [[title, *map(percent, astuple(each.agreement()))] for title, each in embeddings.items()],
        "Without the ontology, a code has its own vector only, before its ancestors are mixed in.",
    )
    mapped = dict(list(embeddings.items())[:MAPPED_MODELS])
    return {
        "models": _models(evidence),
        "training": charts.training(evidence),
        "code_map": mapped and charts.CodeMaps(mapped, MAPPED_CODES).charts(),
        "mapped_codes": MAPPED_CODES,
        "agreement": agreement,
    }


def _models(evidence: Evidence) -> ReportTable:
    same_visit, rows = evidence.schema.task.history_lag, []
    for name, predictor in evidence.predictors.items():
        strata, model = predictor.calibrator.strata, predictor.model
        thresholds = "; first visits ".join(f"{stratum.threshold:.2f}" for stratum in strata)
        rows.append(
            [
                name,
                (type(model.config).__doc__ or "").partition("\n")[0].replace("`", ""),
                f"{model.size():,}",
                f"{predictor.manifest.provenance.cpu_seconds:,.0f}",
                *[thresholds] * same_visit,
            ]
        )
    return ReportTable(
        "Models", ["model", "", "parameters", "CPU seconds", *["threshold"] * same_visit], rows, words=2
    )


def _provenance(evidence: Evidence) -> ReportTable:
    origin, data = evidence.first.manifest.provenance, evidence.data
    rows = [
        [
            "Development data",
            f"{origin.source_format}, fingerprint {origin.unmarked_fingerprint or origin.fingerprint}",
        ],
        ["Evaluation data", f"{data.events.format}, fingerprint {data.source_patients.fingerprint}"],
        ["Seed", str(origin.seed)],
        ["Trained with", ", ".join(f"{name} {number}" for name, number in origin.versions.items())],
        ["Evaluated with", ", ".join(f"{name} {number}" for name, number in versions().items())],
    ]
    return ReportTable("", [], rows, "A fingerprint is a digest of all records. It holds no ids.", words=2)


def _file_name(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")[:60]


def _breakable(text: str) -> Markup:
    """A name such as arbor:hidden=64:epochs=3 may go on in the next line after each colon."""
    return Markup(":<wbr>").join(text.split(":"))


def _plural(kind: str) -> str:
    return "diagnoses" if kind == "diagnosis" else f"{kind}s"
