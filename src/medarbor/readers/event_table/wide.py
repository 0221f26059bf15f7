"""A table with a patient, a time and a column for each measurement, such as a flowsheet."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from medarbor.errors import Note, option
from medarbor.events.options import ReadOptions, only_whole
from medarbor.events.raw import Raw, cell
from medarbor.events.schema import PATIENT
from medarbor.io.batch import RowBatch
from medarbor.io.tables import Table
from medarbor.io.text import ROW, column_key
from medarbor.readers.columns import OUTCOME_COLUMNS, column_mapping, partner_of, typed_batches
from medarbor.readers.common import result_cell
from medarbor.terminology.labs import is_unit, tests_named

# The columns that say whose a row is and when, and their usual names, best first.
_KEYS = {
    "patient_id": "patient_id subject_id person_id record_id study_id participant_id mrn patient pid id",
    "time": "time datetime timestamp charttime recorded_at date visit_date",
    "visit_id": "visit_id encounter_id hadm_id",
    "known": "known",
    "split": "split",
}
HINTS = [*_KEYS["patient_id"].split(), *_KEYS["time"].split()]
_OF_LONG_TABLES = ("kind", "system", "code", "value", "valuenum", "numeric_value", "result")
_HOLDS_CODES = re.compile(r"icd|^dx|diagnos|procedure|loinc|snomed|itemid|drug|medication|code$")

# What a column holds, by the words of its name. The first pattern that is found decides.
_ROLES = {
    "birth": r"^(dob|birth|birth ?date|date of birth)$",
    "death": r"^(dod|death ?(date|time|datetime)|date of death)$",
    "sex": r"^(sex|gender)$",
    "age": r"^age( (in )?(years|yrs)| at (admission|baseline|entry|enrol+ment|diagnosis|index))?$",
    "outcome": r"\b(labels?|outcomes?|death|deaths|died|dead|deceased|alive|mortality|mort|expired?|surv\w*|"
    r"censor\w*|readmi\w+|discharge\w*|disposition|los|length of stay|follow ?up|futime|fustat|"
    r"(time|days|months|years) (to|until)|vital status|relapse|recurrence)\b|"
    r"^(status|event|events|target|class|y|time|duration|os|pfs|dfs|(os|pfs|dfs) \w+|\w+ (event|target))$",
    "identifier": r"^(|unnamed \d+|index|row|mrn|ssn|notes?|comments?|remarks?|redcap .*)$|"
    r"\b(id|name|address|phone|email|complete)$",
}
_FATES = {
    "birth": "the date of birth",
    "death": "the date of death",
    "sex": "the sex",
    "age": "the age",
    "named outcome": "nothing: it holds the outcome",
    "outcome": "nothing: it may hold an outcome",
    "identifier": "nothing: an identifier or a remark",
    "empty": "nothing: it is empty, or holds dates",
}
_BRACKET = re.compile(r"\s*[(\[\uff08]([^()]*)[)\]\uff09]\s*$")
_DATE = r"^(\d{4}[/.-]\d\d[/.-]\d\d|\d\d?[/.-](\d\d?|[A-Za-z]{3})[/.-]\d\d(\d\d)?)([ T]|$)"


class _Column(NamedTuple):
    """`role` is one of `_FATES`, or `measurement`. A unit is in the header, or in a column of its own."""

    place: int
    role: str
    name: str
    unit: str | None = None
    unit_place: int | None = None

    @property
    def key(self) -> str:
        return f"value {self.place}"


def is_wide(table: Table, options: ReadOptions) -> bool:
    """Whether a table has a patient and a time, and is no long table that only lacks our names."""
    given, constants = column_mapping(options)
    is_long = table.first_of(*_OF_LONG_TABLES) or not {*given, *constants}.isdisjoint(_OF_LONG_TABLES)
    if is_long or not has_keys(table, options):
        return False
    if all(column.role != "measurement" for column in _columns(table, options)):
        return False
    return not any(map(_HOLDS_CODES.search, table.keys)) or names_a_test(table)


def has_keys(table: Table, options: ReadOptions) -> bool:
    keys = _key_columns(table, options)
    return "time" in column_mapping(options).constants or bool(keys["patient_id"] and keys["time"])


def names_a_test(table: Table) -> bool:
    return any(tests_named(name).tests or _split_unit(name)[1] for name in table.names)


def with_keys(
    table: Table, options: ReadOptions, columns: Mapping[str, str | int | None]
) -> Iterator[RowBatch]:
    """Some columns, with the patient and time. Where all rows have one time, they need no patient's id."""
    keys, constants = _key_columns(table, options), column_mapping(options).constants
    for batch in typed_batches(table, {**keys, **columns}):
        if not keys["patient_id"]:
            batch = batch.with_columns(patient_id=pl.col(ROW).cast(pl.String))
        yield batch.with_columns(**{ours: pl.lit(constants[ours]) for ours in _KEYS if ours in constants})


def rows(table: Table, options: ReadOptions, raw: Raw) -> Iterator[RowBatch]:
    """A row for each filled cell.

    time   HR  Temp (C)         time   system  code  value  unit
    09:00  88  37.2       ->    09:00  LAB     HR    88
    13:00      38.4             09:00  LAB     Temp  37.2   C
                                13:00  LAB     Temp  38.4   C
    """
    named = (theirs for ours, theirs in column_mapping(options).names.items() if ours in _KEYS)
    table.require(*named, remedy="Check its spelling.", about="columns")
    if options.record != "whole":
        raw.notes.append(only_whole(f"The measurements of {table.name}"))
    columns = _columns(table, options)
    wanted = [column for column in columns if column.role not in ("named outcome", "outcome", "identifier")]
    places = {column.key: column.place for column in wanted}
    units = {f"unit of {it.key}": it.unit_place for it in wanted if it.unit_place is not None}
    with_results: set[str] = set()
    for origin, wide in with_keys(table, options, places | units):
        cells = _cells(wide, wanted)
        is_life_event = pl.col("role").is_in(["birth", "death"])
        life_events = cells.filter(is_life_event).select(
            "patient_id", "split", "key", ROW, kind="role", time="value"
        )
        results = cells.filter(~is_life_event, ~pl.col("value").str.contains(_DATE))
        raw.skipped["a date in place of a result"] += cells.height - life_events.height - results.height
        with_results.update(life_events["key"].unique(), results["key"].unique())
        yield RowBatch(origin, life_events)
        yield RowBatch(origin, _as_observations(results))
    unused = {column.key for column in wanted} - with_results
    _report(
        table, options, [it._replace(role="empty") if it.key in unused else it for it in columns], raw.notes
    )


def _cells(wide: pl.DataFrame, columns: list[_Column]) -> pl.DataFrame:
    """The filled cells, each with its column's `key`, `role`, `header` and `unit`."""
    keys = [column.key for column in columns]
    cells = wide.unpivot(keys, index=[*_KEYS, ROW], variable_name="key")
    cells = cells.with_columns(value=result_cell("value"))
    schema = dict.fromkeys(["key", "role", "header", "unit"], pl.String)
    described = pl.DataFrame([(it.key, it.role, it.name, it.unit) for it in columns], schema, orient="row")
    cells = cells.drop_nulls("value").join(described, on="key", maintain_order="left")
    if unit_columns := {f"unit of {it.key}": it.key for it in columns if it.unit_place is not None}:
        units = wide.select(ROW, *unit_columns).rename(unit_columns)
        units = units.unpivot(index=ROW, variable_name="key", value_name="own_unit")
        cells = cells.join(units, on=[ROW, "key"], how="left", maintain_order="left")
        cells = cells.with_columns(unit=pl.coalesce(cell("own_unit"), "unit"))
    return cells


def _as_observations(cells: pl.DataFrame) -> pl.DataFrame:
    role = pl.col("role")
    sex = "sex=" + pl.col("value").str.strip_suffix(".0")
    return cells.with_columns(
        kind=pl.lit("observation"),
        system=pl.when(role == "measurement").then(pl.lit("LAB")).otherwise(pl.lit(PATIENT)),
        code=pl.when(role == "sex").then(sex).when(role == "age").then(role).otherwise("header"),
        value=pl.when(role != "sex").then("value"),
    )


def _key_columns(table: Table, options: ReadOptions) -> dict[str, str | None]:
    given, constants = column_mapping(options)
    return {
        ours: None
        if ours in constants
        else table.first_of(*([given[ours]] if ours in given else usual.split()))
        for ours, usual in _KEYS.items()
    }


def _key_fates(table: Table, options: ReadOptions) -> dict[str, str]:
    """What became of the columns that say whose a row is and when, by their keys."""
    keys = _key_columns(table, options)
    fates = {column_key(name): f"the {ours}" for ours, name in keys.items() if name}
    if keys["time"] and (partner := partner_of(table, keys["time"])):
        fates[column_key(partner)] = "part of the time"
    return fates


def _columns(table: Table, options: ReadOptions) -> list[_Column]:
    """The columns other than the keys and the columns of units."""
    given, keys = column_mapping(options).names, _key_fates(table, options)
    outcomes = {column_key(given[ours]) for ours in OUTCOME_COLUMNS if ours in given}
    places = {key: place for place, key in enumerate(table.keys)}
    columns = []
    for place, (header, key) in enumerate(zip(table.names, table.keys, strict=True)):
        if key not in keys:
            name, unit = _split_unit(header)
            role = "named outcome" if key in outcomes else _role(name)
            columns.append(
                _Column(place, role, name, unit, places.get(f"{key}unit", places.get(f"{key}units")))
            )
    unit_places = {column.unit_place for column in columns}
    return [column for column in columns if column.place not in unit_places]


def _split_unit(header: str) -> tuple[str, str | None]:
    bracket = _BRACKET.search(header[-100:])
    if bracket and is_unit(bracket[1]) and (name := header.removesuffix(bracket[0]).strip()):
        return name, bracket[1].strip()
    return header.strip(), None


def _role(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", _BRACKET.sub("", name[:200]))
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, words)), "measurement")


def _report(table: Table, options: ReadOptions, columns: list[_Column], notes: list[str]) -> None:
    keys = _key_fates(table, options)
    fates = {
        name: keys.get(key, "the unit of another column")
        for name, key in zip(table.names, table.keys, strict=True)
    }
    for column in columns:
        measurement = f"a measurement, in {column.unit}" if column.unit else "a measurement"
        fates[table.names[column.place]] = _FATES.get(column.role, measurement)
    table.describe_columns(fates, [name for name, fate in fates.items() if fate.startswith("nothing")])
    if outcomes := [table.names[it.place][:30] for it in columns if it.role == "outcome"]:
        notes.append(
            Note(
                f"{table.name}: columns that may hold an outcome are no inputs: {', '.join(outcomes[:12])}.",
                f"Name any other like {option('columns', 'label=NAME')}. Rename one that is no outcome.",
                option="columns",
            )
        )
