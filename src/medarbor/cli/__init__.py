"""The command line: each command parses, calls its verb in `api`, and prints the result."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter, config

from medarbor.cli import demo, experimenting, predicting, reading, serving, training
from medarbor.cli.arguments import with_work_options
from medarbor.errors import MedarborError, caller, printable
from medarbor.io.addresses import without_password
from medarbor.options import MOST_JOBS


def _limit_threads(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Polars has threads of its own, and settles their number when it is imported."""
    for jobs in (token.value for each in arguments if each.name == "--jobs" for token in each.tokens):
        if jobs.isdecimal() and 0 < int(jobs) <= MOST_JOBS and "polars" not in sys.modules:
            os.environ["POLARS_MAX_THREADS"] = jobs


def _apply_study(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Give a command those options of --study that it has, and that no flag has given."""
    for study in (token.value for each in arguments if each.name == "--study" for token in each.tokens):
        from medarbor.api.keywords import study_options

        options = config.Dict(
            study_options(study), source=study, allow_unknown=True, use_commands_as_keys=False
        )
        options(app, commands, arguments)


def _shown_default(value: object) -> Any:
    """The help leaves out a default that only means "not given"."""
    return None if value is None or value is False or value == () else str(value)


app = App(
    name="medarbor",
    help="Predict outcomes, diagnoses, procedures and medications from health records.\n\n"
    "Research software, not a medical device.",
    help_format="markdown",
    default_parameter=Parameter(negative=(), show_default=_shown_default),
    config=(_limit_threads, _apply_study),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    reading.inspect,
    reading.convert,
    reading.labels,
    training.train,
    training.pretrain,
    training.recalibrate,
    predicting.evaluate,
    predicting.predict,
    predicting.explain,
    predicting.embeddings,
    experimenting.compare,
    experimenting.tune,
    experimenting.split,
    experimenting.questions,
    experimenting.score,
    predicting.vectors,
    experimenting.reproduce,
    serving.serve,
    training.models,
)
for place, command in enumerate(COMMANDS):
    app.command(with_work_options(command), sort_key=place)


class _Notes(logging.Handler):
    """Writes to whatever standard error is now, since a progress bar replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(100_000)  # at Python's 700, a second goes to searching PyTorch's modules for garbage
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        # With small pages, a model of many codes spends a third of its time on page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe gets UTF-8 whatever the code page
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    log, notes = logging.getLogger("medarbor"), _Notes()
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    log.addHandler(notes)
    spelling = caller.set("command")
    try:
        given = sys.argv[1:] if arguments is None else arguments
        app([without_password(argument) for argument in given], exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        print(f"error: {printable(str(error))} See --help.", file=sys.stderr)
        sys.exit(2)
    except MedarborError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:  # such as a full disk behind standard output
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.stdout = io.StringIO()  # Python would try to write the rest again as it ends
        sys.exit(2)
    finally:
        log.removeHandler(notes)
        caller.reset(spelling)
