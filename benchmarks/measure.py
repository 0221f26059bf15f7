"""Run each piece of work in a process of its own, on one thread, and see what it costs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_THREADS = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"


class Cost(NamedTuple):
    seconds: float
    """Of processor time."""
    wall: float
    mebibytes: float
    output: str


def run(command: Sequence[object], threads: int = 1, source: Path | None = None) -> Cost:
    """The whole command, from its start. With `source`, medarbor is imported from there."""
    settings = dict.fromkeys(_THREADS, str(threads)) | ({"PYTHONPATH": str(source)} if source else {})
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=out,
            stderr=err,
            env=os.environ | settings,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, status
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{err.read()[-3000:]}")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Cost(usage.ru_utime + usage.ru_stime, wall, peak, out.read())


def medarbor(*arguments: object, threads: int = 1, source: Path | None = None) -> Cost:
    return run([sys.executable, "-m", "medarbor", *arguments], threads, source)


def call(module: str, function: str, *arguments: object, python: object = sys.executable) -> Cost:
    """A function of this package. If it returns seconds, they stand for the process's."""
    given = json.dumps(arguments, default=str)
    code = f"import json, sys, benchmarks.{module} as m; print('\\n', m.{function}(*json.loads(sys.argv[1])))"
    cost = run([python, "-c", code, given])
    result = cost.output.split()[-1]
    return cost if result == "None" else cost._replace(seconds=float(result))
