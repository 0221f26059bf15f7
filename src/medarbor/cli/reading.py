"""The commands that need no model: `inspect`, `convert` and `labels`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from medarbor import api
from medarbor.cli.arguments import FLAT, Data, Json, Overwrite, Reading, Study
from medarbor.cli.printing import show_json, show_table
from medarbor.options import LabelOptions, QuestionOptions
from medarbor.readers import ReadOptions

if TYPE_CHECKING:
    from medarbor.study.attrition import Questions


def inspect(
    data: Data,
    /,
    *,
    json: Json = False,
    drugs: Path | None = None,
    labs: Path | None = None,
    overwrite: Overwrite = False,
    reading: Reading = ReadOptions(),
) -> None:
    """Show what the data holds, what was left out and why, and which tasks it can support.

    Parameters
    ----------
    drugs
        Write each drug's name, count, route, class and rule to this file. Corrected, it is a --drug-map.
    labs
        Write each observation's code, unit, count, test and rule to this file. Corrected, it is a --lab-map.
    """
    from medarbor.cli.summary import show_summary

    summary = api.reading.inspect(data, reading, drugs=drugs, labs=labs, overwrite=overwrite)
    (show_json if json else show_summary)(summary)


def convert(
    data: Data, /, *, out: Path, overwrite: Overwrite = False, reading: Reading = ReadOptions()
) -> None:
    """Write the data as one clean event table.

    Parameters
    ----------
    out
        The file to write: .csv, .csv.gz or .parquet. A name with no ending is written as a folder in MEDS.
    """
    events = api.reading.convert(data, reading, out=out, overwrite=overwrite)
    print(f"Wrote {events.height:,} events of {events.patients:,} patients to {out}")


def labels(
    data: Data,
    /,
    *,
    out: Path,
    labelling: Annotated[LabelOptions, FLAT] = LabelOptions(),
    overwrite: Overwrite = False,
    json: Json = False,
    study: Study = QuestionOptions(),
    reading: Reading = ReadOptions(),
) -> None:
    """Label an outcome, and count who is left out and why.

    Parameters
    ----------
    out
        The file to write: .csv or .csv.gz with patient_id, time, label, duration and event, or .parquet as
        MEDS's labels.
    """
    labelled = api.labelling.labels(data, labelling, study, reading, out=out, overwrite=overwrite)
    if json:
        counts = {"labels": labelled.rows.height, "patients": labelled.patients}
        counts |= {
            "positives": int(labelled.rows["label"].sum()),
            "censored": labelled.rows["label"].null_count(),
        }
        show_json(
            counts
            | {"left_out": [step.model_dump() for step in labelled.steps], "cautions": labelled.cautions}
        )
    else:
        _show_attrition(labelled, out)


def _show_attrition(labelled: "Questions", out: Path) -> None:
    rows = [(f"left out: {step.cause}", step.questions, step.patients) for step in labelled.steps]
    rows.append(("labelled", labelled.rows.height, labelled.patients))
    rows.insert(0, ("considered", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    show_table(["", "questions", "patients"], ([name, f"{a:,}", f"{b:,}"] for name, a, b in rows))
    cases, total = int(labelled.rows["label"].sum()), labelled.rows.height
    censored = labelled.rows["label"].null_count()
    rest = f", and {censored:,} are censored" if censored else f" ({cases / total:.1%})"
    print(f"\nWrote {total:,} labels to {out}. The outcome follows {cases:,} of them{rest}.")
