"""Keyword arguments and study files, sorted into the groups of options that the commands use too."""

import os
from collections.abc import Callable, Mapping
from dataclasses import Field, fields
from datetime import date, timedelta
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError

from medarbor.errors import MedarborError, option
from medarbor.io.addresses import is_address, without_password
from medarbor.options import TABLE_OPTIONS, CohortOptions, QuestionOptions, WorkOptions
from medarbor.readers import ReadOptions
from medarbor.workers import working

T = TypeVar("T")
P = ParamSpec("P")


def with_work_options(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function that reads data take `jobs`, `cluster` and `work_dir`."""

    @wraps(function)
    def at_work(*arguments: P.args, **keywords: P.kwargs) -> T:
        given = {name: keywords.pop(name, None) for name in _fields(WorkOptions)}
        with working(Keywords(given, WorkOptions)[WorkOptions]):
            return function(*arguments, **keywords)

    return at_work


class Keywords:
    """A call's keywords, over those of its study file. Each must belong to a group. None means not given."""

    def __init__(self, given: Mapping[str, Any], *groups: Any) -> None:
        known = _fields(*groups)
        for name in given.keys() - known:
            hint = f" A model's setting goes in settings={{{name!r}: ...}}." * ("top_codes" in known)
            names = ", ".join(known | _fields(WorkOptions))
            raise MedarborError(
                f"There is no option {name!r}.", f"The options are: {names}.{hint}", option=name
            )
        own = {name: _as_flag(known[name], value) for name, value in given.items() if value is not None}
        self._given = study_options(checked(str, own["study"], "study")) | own if "study" in own else own

    def __getitem__(self, group: type[T]) -> T:
        return checked(group, {name: self._given[name] for name in _fields(group) if name in self._given})

    def task(self, given: str | None) -> str | None:
        """The task that is given, or else the study file's."""
        return self._given.get("task") if given is None else given


def study_options(study: str) -> dict[str, Any]:
    """The options in a study file, as flags would give them. Its paths lead from its own folder."""
    from medarbor.study.files import read_study, study_path
    from medarbor.study.language import near_names

    file = study_path(study)
    groups = QuestionOptions, CohortOptions, ReadOptions
    known = {name: field for name, field in _fields(*groups).items() if name != "study"}
    options = {}
    for name, value in read_study(file).items():
        if name == "task":
            options[name] = str(value)
        elif name not in known:
            remedy = f"{near_names(name, list(known))}It may have task, {', '.join(known)}."
            raise MedarborError(f"a study has no option {name!r}.", remedy, option="study", file=file)
        else:
            options[name] = _as_flag(known[name], value)
            if name in TABLE_OPTIONS:
                options[name] = _beside(file, name, options[name])
    try:
        for group in groups:
            checked(group, {name: options[name] for name in _fields(group) if name in options})
    except MedarborError as error:
        raise MedarborError(error.cause, error.remedy, option=error.option, file=file) from None
    return options


def _beside(study: Path, name: str, table: Any) -> Any:
    """A table that a study file names, as FILE or SYSTEM=FILE."""
    if isinstance(table, list):
        return [_beside(study, name, each) for each in table]
    system, equals, file = str(table).partition("=") if name == "hierarchy" else ("", "", "")
    file = file if equals else str(table)
    if is_address(file):
        remedy = f"Give it yourself, as {option(name)}."
        raise MedarborError("a study may not name a database server.", remedy, option=name, file=study)
    path = study.parent / os.path.expanduser(file)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    return f"{system}={path}" if equals else str(path)


def _fields(*groups: Any) -> dict[str, Field[Any]]:
    return {field.name: field for group in groups for field in fields(group)}


def _as_flag(field: Field[Any], value: Any) -> Any:
    return _listed(value) if field.default == () else _joined(field.name, value)


def _spelt(value: Any) -> Any:
    """A date, span or path as the command takes it."""
    if isinstance(value, timedelta) and not value % timedelta(hours=1):
        return f"{value // timedelta(hours=1)}h" if value.seconds else f"{value.days}d"
    if isinstance(value, str | os.PathLike):
        return without_password(os.fsdecode(value))
    return value.isoformat() if isinstance(value, date) else value


def _joined(name: str, value: Any) -> Any:
    """An option that lists events or spans with commas between them also takes a list."""
    if name in ("outcome", "competing", "at", "within") and isinstance(value, list | tuple | set):
        return ",".join(str(_spelt(item)) for item in value)
    return _spelt(value)


def _listed(value: Any) -> list[Any]:
    """An option that may be repeated takes one value, several, or a dictionary for KEY=VALUE pairs."""
    if isinstance(value, Mapping):
        return [f"{key}={_spelt(item)}" for key, item in value.items()]
    return [_spelt(item) for item in (value if isinstance(value, list | tuple) else [value])]


def path_of(value: object, name: str) -> Path:
    return checked(Path, _spelt(value), name).expanduser()


def path_or_none(value: object, name: str) -> Path | None:
    return None if value is None else path_of(value, name)


def settings_of(value: object) -> dict[str, Any]:
    return checked(dict[str, Any], value or {}, "settings")


_adapter: Any = cache(TypeAdapter)


def checked(kind: type[T], value: Any, name: str = "") -> T:
    """A caller's value as the type that it should have, or an error that names it."""
    try:
        valid: T = _adapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), MedarborError):
            raise cause from None
        where = name or "".join(map(str, problem["loc"][:1]))
        reason = "Input should be the path of a file" if problem["type"] == "path_type" else problem["msg"]
        raise MedarborError(f"Bad option {where}: {reason}.", option=where) from None
    return valid
