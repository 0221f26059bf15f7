"""Load `medarbor serve` on loopback, and check its answers against `predict`.

    python -m benchmarks.serving [RUN DATA] [--clients 16] [--seconds 10] [--explaining] [--outcome]

Without a run, it trains one on the synthetic cohort, for medication or for an outcome. The service runs in a
process of its own. Each client keeps one connection, and sends its next request as soon as it has an answer.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import medarbor
from medarbor.experiments.synthetic import synthetic_events
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.options import DEFAULT_MODEL
from medarbor.readers import ReadOptions, read_events
from medarbor.serve.served import Served
from medarbor.serve.showing import as_request

PATIENTS, TOP = 500, 20
Answer = tuple[int, float, int, bytes]  # the patient, seconds, status and body
Scores = dict[str, float]


@contextmanager
def service(run: Path) -> Iterator[int]:
    command = [sys.executable, "-m", "medarbor", "serve", str(run), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "MEDARBOR_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            for line in process.stderr or ():
                if found := re.search(r"127\.0\.0\.1:(\d+)", line):
                    yield int(found[1])
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("The service did not start.")
        finally:
            process.terminate()


def request_body(events: pl.DataFrame, patient: str) -> bytes:
    visits = [
        {"time": time.isoformat(), "codes": codes.select("kind", "system", "code", "position").to_dicts()}
        for (time,), codes in events.filter(patient_id=patient).group_by("time", maintain_order=True)
    ]
    return json.dumps({"visits": visits, "top": TOP}).encode()


async def client(port: int, path: str, bodies: list[bytes], turn: int, seconds: float) -> list[Answer]:
    """Bare HTTP, since a full client would take more of the processor than the service does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n".encode()
    answers, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        turn = (turn + 1) % len(bodies)
        writer.write(head + b"Content-Length: %d\r\n\r\n" % len(bodies[turn]) + bodies[turn])
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(reply.partition(b"content-length:")[2].split()[0]))
        answers.append((turn, time.perf_counter() - start, int(reply.split()[1]), body))
    writer.close()
    return answers


async def load(
    port: int, bodies: list[bytes], clients: int, seconds: float, explaining: bool
) -> list[Answer]:
    predicting = [
        client(port, "/predict", bodies, i * len(bodies) // clients, seconds) for i in range(clients)
    ]
    beside = [client(port, "/explain", bodies, 0, seconds)] if explaining else []
    async with asyncio.timeout(seconds + 60):
        results = await asyncio.gather(*predicting, *beside)
    return [answer for answers in results[:clients] for answer in answers]


def largest_difference(answers: list[Answer], expected: list[Scores]) -> float:
    """Labels that tie for the last place may swap, so each is held against its own expected score."""
    return max(
        abs(row["score"] - expected[patient].get(f"{row['system']}:{row['code']}", np.inf))
        for patient, _, status, body in answers
        if status == 200
        for row in json.loads(body)["predictions"]
    )


def of_codes(predictor: medarbor.Predictor, events: pl.DataFrame) -> tuple[list[bytes], list[Scores]]:
    """Each patient's request, and the scores that `predict` gives them."""
    scores: dict[str, Scores] = {}
    for row in predictor.predict(events, top=2 * TOP).iter_rows(named=True):
        scores.setdefault(row["patient_id"], {})[f"{row['system']}:{row['code']}"] = row["score"]
    return [request_body(events, patient) for patient in scores], list(scores.values())


def of_an_outcome(predictor: medarbor.Predictor, events: pl.DataFrame) -> tuple[list[bytes], list[Scores]]:
    """The same for whole records. The service answers each patient's latest question."""
    risks = dict(predictor.predict(events).sort("time").select("patient_id", "score").iter_rows())
    records, schema = read_events(events, ReadOptions(record="whole")), Served("", predictor).schema
    bodies = [json.dumps(as_request(records.of_patient(patient), schema)).encode() for patient in risks]
    return bodies, [{"OUTCOME:outcome": risk} for risk in risks.values()]


def measure(run: Path, events: pl.DataFrame, options: argparse.Namespace) -> None:
    patients = events["patient_id"].unique(maintain_order=True).head(PATIENTS).to_list()
    events, predictor = events.filter(pl.col("patient_id").is_in(patients)), medarbor.load(run)
    bodies, scores = (of_an_outcome if options.outcome else of_codes)(predictor, events)
    print(f"{predictor.model} for {predictor.task}; {len(bodies)} patients; {os.cpu_count()} cores")
    print("clients  requests  a second  median ms  p99 ms  errors  largest difference from predict")
    with service(run) as port:
        asyncio.run(load(port, bodies, 1, 0.5, False))
        for clients in sorted({1, options.clients}):
            start = time.perf_counter()
            answers = asyncio.run(load(port, bodies, clients, options.seconds, options.explaining))
            rate = len(answers) / (time.perf_counter() - start)
            median, p99 = 1000 * np.percentile([answer[1] for answer in answers], [50, 99])
            errors = sum(answer[2] != 200 for answer in answers)
            gap = largest_difference(answers, scores)
            print(f"{clients:7}{len(answers):10}{rate:10.0f}{median:11.1f}{p99:8.1f}{errors:8}  {gap:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", nargs="?", type=Path, help="a saved predictor")
    parser.add_argument("data", nargs="?", type=Path, help="the patients to send; synthetic by default")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--explaining", action="store_true", help="add one client that asks for explanations")
    parser.add_argument("--outcome", action="store_true", help="send whole records to a run of an outcome")
    options = parser.parse_args()
    if options.data:
        events = medarbor.read(options.data, record="whole" if options.outcome else "codes")
    else:
        events = synthetic_record(1000, 0) if options.outcome else synthetic_events(1000)
    with tempfile.TemporaryDirectory() as folder:
        run = options.run or Path(folder, "run")
        if options.outcome and not options.run:
            medarbor.train(events, "outcome", DEFAULT_MODEL, out=run, outcome="death", at="admission+24h")
        elif not options.run:
            medarbor.train(events, "medication", DEFAULT_MODEL, out=run)
        measure(run, events, options)


if __name__ == "__main__":
    main()
