"""Groups of options as the commands take them. Each is declared in `options`, or with the readers."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from medarbor.errors import MedarborError
from medarbor.options import CohortOptions, Device, QuestionOptions, WorkOptions
from medarbor.readers import ReadOptions

FLAT = Parameter(name="*")
Study = Annotated[QuestionOptions, Parameter(name="*", group=Group("The study", sort_key=1))]
Cohort = Annotated[CohortOptions, Parameter(name="*", group=Group("The cohort", sort_key=2))]
Reading = Annotated[ReadOptions, Parameter(name="*", group=Group("Reading the data", sort_key=3))]
Work = Annotated[WorkOptions, Parameter(name="*", group=Group("Cores, cluster and disk", sort_key=4))]
Settings = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        consume_multiple=True,
        help="A model's setting as KEY=VALUE. `medarbor models NAME` lists them.",
    ),
]
Data = Annotated[
    str, Parameter(help="A file, folder, zip, workbook, database file or postgresql:// address.")
]
SavedRun = Annotated[Path, Parameter(help="The folder of a saved predictor.")]
TaskName = Annotated[
    str | None,
    Parameter(
        help="medication, diagnosis, procedure, outcome or onset. With --outcome or --labels it is outcome."
    ),
]
Computing = Annotated[Device, Parameter(help="Where to compute; auto takes a GPU if there is one.")]
Json = Annotated[bool, Parameter(help="Print JSON instead of text.")]
Overwrite = Annotated[bool, Parameter(help="Replace what is at the output.")]
OverwriteResult = Annotated[
    bool, Parameter(help="Replace what is at the output, even if it is no earlier result of this command.")
]
Attributes = Annotated[
    str | None,
    Parameter(help="For the report: a table of patient_id and columns such as site, to give results by."),
]


def with_work_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that reads data --jobs, --cluster and --work-dir."""
    signature = inspect.signature(command)
    if "data" not in signature.parameters:
        return command

    @wraps(command)
    def at_work(*arguments: Any, work: WorkOptions = WorkOptions(), **keywords: Any) -> None:
        from medarbor.workers import working

        with working(work):
            command(*arguments, **keywords)

    added = inspect.Parameter("work", inspect.Parameter.KEYWORD_ONLY, default=WorkOptions(), annotation=Work)
    at_work.__signature__ = signature.replace(parameters=[*signature.parameters.values(), added])  # type: ignore[attr-defined]
    at_work.__annotations__ = command.__annotations__ | {"work": Work}
    return at_work


def parse_settings(pairs: Sequence[str]) -> dict[str, str]:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise MedarborError(f"--set {pair} has no value. Write it as KEY=VALUE, such as --set epochs=5.")
        settings[key.strip().replace("-", "_")] = value.strip()
    return settings
