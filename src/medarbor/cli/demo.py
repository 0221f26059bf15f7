"""The command `demo`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medarbor import api
from medarbor.cli.printing import figure, show_spans, show_table
from medarbor.targets.metrics.names import metric_title

if TYPE_CHECKING:
    import polars as pl

    from medarbor.api.demonstration import NewPatient
    from medarbor.runs.assessment import Assessment

_METRICS = {
    "medication": ("jaccard", "pr_auc", "f1"),
    "diagnosis": ("accuracy_at_20", "accuracy_at_20_new"),
    "outcome": ("auroc", "auprc", "calibration_slope"),
}
_ANSWERS = {
    "medication": "Likeliest medications for this visit",
    "diagnosis": "Likeliest diagnoses at the next visit",
}


def demo(
    *, out: Path = Path("medarbor-demo"), patients: int = 1500, seed: int = 0, overwrite: bool = False
) -> None:
    """Train and compare models on a synthetic cohort, and write a report.

    Parameters
    ----------
    out
        The folder for the cohort, four predictors and the report. An earlier demo's are replaced.
    patients
        The size of the cohort, at least 100.
    seed
        Decides the cohort, the split and the training.
    overwrite
        Write in the folder even if it holds other files.
    """
    from medarbor.api.demonstration import CAUTION, NEWCOMERS

    result = api.demonstration.demo(out=out, patients=patients, seed=seed, overwrite=overwrite)
    print(f"{patients:,} made-up patients, with real codes, ages, vital signs and labs.\n{CAUTION}")
    _show_scores("Who dies in hospital, judged 24 hours into each stay?", result.assessments["outcome"])
    _show_risk(result.highest_risk, NEWCOMERS)
    print("\nWho is readmitted after a discharge, where death competes and some are censored?")
    show_spans(result.assessments["readmission"][0])
    _show_scores("Which drugs will a visit have?", result.assessments["medication"])
    _show_scores("Which diagnoses will the next visit have?", result.assessments["diagnosis"])
    _show_patient(result.patient)

    print("\nmedarbor is research software, not a medical device. To try next:\n")
    for command in (
        ["predict", out / "outcome", result.files.record, "--out", "risks.csv"],
        ["explain", out / "medication", result.files.events, "--patient", "P00003"],
        ["serve", out / "outcome", out / "medication"],
        ["inspect", "YOUR_DATA", "--record", "whole"],
    ):
        print(f"  medarbor {shlex.join(map(str, command))}")
    print(f"\nThe validation report on death, to open in a browser: {result.files.report}")


def _show_scores(question: str, assessments: "list[Assessment]") -> None:
    first = assessments[0]
    metrics = _METRICS[first.schema.task.target]
    results = {each.model: each.results[each.model] for each in assessments} | first.results
    print(f"\n{question}\nScores on {len(first.examples):,} test patients, with 95% intervals:\n")
    rows = ([name, *(figure(result, metric) for metric in metrics)] for name, result in results.items())
    show_table(["model", *map(metric_title, metrics)], rows)


def _show_patient(patient: "NewPatient") -> None:
    print(f"\nA new synthetic patient, at visit {patient.visits}, has these diagnoses:\n")
    show_table(["code", "name"], patient.diagnoses.items())
    for task, answers in patient.answers.items():
        print(f"\n{_ANSWERS[task]}:\n")
        rows = (
            [row["code"], row["name"] or "", f"{row['score']:.0%}", _reason(row)]
            for row in answers.rows(named=True)
        )
        show_table(["code", "name", "score", "strongest reason, in points"], rows)


def _reason(row: dict[str, Any]) -> str:
    if not row["reason_name"]:
        return ""
    name = "had it" if row["reason_code"] == row["code"] else row["reason_name"]
    return f"{row['points']:+3.0f} {name} (visit {row['visits'][-1]['visit']})"


def _show_risk(reasons: "pl.DataFrame", patients: int) -> None:
    risk = reasons["score"][0]
    print(
        f"\nThe highest risk among {patients} new synthetic patients is {risk:.0%}. Its strongest reasons:\n"
    )
    rows = (
        [
            f"{row['points']:+3.0f}",
            row["reason_name"] or row["reason_code"],
            "" if row["value"] is None else f"{row['value']:g} {row['unit'] or ''}",
            row["reason_time"][:16].replace("T", " "),
        ]
        for row in reasons.drop_nulls("points").rows(named=True)
    )
    show_table(["points", "reason", "latest value", "time"], rows)
