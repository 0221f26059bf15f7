"""The command in a process of its own, which may use 2 GiB and a minute."""

import multiprocessing
import os
import tempfile

# Importing these takes far longer than a refusal does. They start no threads, so their process can be forked.
_PROCESSES = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
_PROCESSES.set_forkserver_preload(["torch", "scipy.sparse", "cyclopts", "pydantic"])


def run(*arguments):
    """The exit code and the last line of standard error."""
    with tempfile.NamedTemporaryFile("r") as said:
        process = _PROCESSES.Process(target=_command, args=(list(map(str, arguments)), said.name))
        process.start()
        process.join()
        return process.exitcode, said.read().strip().rpartition("\n")[2]


def _command(arguments, errors):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
    os.environ["POLARS_MAX_THREADS"] = "2"
    os.dup2(os.open(errors, os.O_WRONLY), 2)
    from medarbor.cli import main

    main(arguments)
