"""Anyone's predictions, in the columns that `predict` writes."""

import polars as pl

from medarbor.events.dates import parse_times
from medarbor.events.days import REST_OF_DAY
from medarbor.events.options import ReadOptions
from medarbor.events.raw import cell, flags, identifier, refuse
from medarbor.events.spelling import system_name
from medarbor.io.tables import Source
from medarbor.readers.side_tables import read_columns
from medarbor.terminology import normalise_code


def read_predictions(source: Source, options: ReadOptions, *, coded: bool, timed: bool) -> pl.DataFrame:
    """`patient_id` and `score`, and these columns too:

    if `timed`, `time` and any `within`, or else any `visit_id`; and if `coded`, `node` and any `selected`.
    """
    names: dict[str, tuple[str, ...]] = {
        "patient_id": ("patient_id", "subject_id"),
        "score": ("score", "predicted_boolean_probability"),
    }
    if timed:
        names |= {"time": ("time", "prediction_time"), "within": ("within",)}
    else:
        names |= {"visit_id": ("visit_id",)}
    if coded:
        names |= {name: (name,) for name in ("system", "code", "selected")}
    rows = read_columns(source, names, options, optional=("visit_id", "selected", "within"))
    number = cell("score").str.replace(",", ".").cast(pl.Float64, strict=False)
    refuse(rows, ~number.is_finite().fill_null(False), "the score {score!r} is not a number. Give one.")
    rows = rows.with_columns(*map(identifier, {"patient_id", "visit_id"} & {*rows.columns}), score=number)
    if timed:
        refuse(rows, cell("time").is_null(), "there is no time. Give that of the question.")
        latest = pl.when("timed").then("time").otherwise(pl.col("time") + REST_OF_DAY)
        rows = rows.with_columns(parse_times(rows, options.date_order, []).select(latest))
    if "selected" in rows:
        flag = pl.lit(flags(rows["selected"]))
        refuse(rows, flag.is_null(), "selected is {selected!r}. Write true or false.")
        rows = rows.with_columns(selected=flag)
    if not coded:
        return rows
    refuse(rows, cell("system").is_null() | cell("code").is_null(), "the system or code is blank. Give both.")
    distinct = rows.select("system", "code").unique()
    systems = [system_name(system.strip(), None) or system for system in distinct["system"]]
    nodes = [f"{s}:{normalise_code(s, code)}" for s, code in zip(systems, distinct["code"], strict=True)]
    return rows.join(
        distinct.with_columns(node=pl.Series(nodes)), on=["system", "code"], maintain_order="left"
    )
