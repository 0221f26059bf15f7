"""The public surface is `surface.txt`. A release may add to it.

After adding something on purpose: python -m tests.release.test_surface > tests/release/surface.txt
"""

import contextlib
import dataclasses
import inspect
import io
import json
import tempfile
from pathlib import Path

import polars as pl

import medarbor
from medarbor import cli
from medarbor.io.write import write_table
from medarbor.models import BY_TARGET_TYPE, MODELS
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.readers import ReadOptions
from tests.serve.support import app_of
from tests.support import small_events, train_tiny


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))


def python():
    yield "exports", medarbor.__all__
    for name in filter(str.islower, medarbor.__all__):
        yield name, [signature(getattr(medarbor, name))]
    for name, member in vars(medarbor.Predictor).items():
        if not name.startswith("_"):
            yield f"Predictor.{name}", [signature(member) if callable(member) else "property"]
    for title, options in (
        ("reading options", ReadOptions),
        ("cohort options", CohortOptions),
        ("question options", QuestionOptions),
    ):
        yield title, [field.name for field in dataclasses.fields(options)]
    for name in ("Batch", "Vocabulary"):
        yield name, [field.name for field in dataclasses.fields(getattr(medarbor, name))]
    yield "testing.check_model", [signature(medarbor.testing.check_model)]
    for name, (_, config) in MODELS.items():
        yield f"settings of {name}", config.model_fields
    for (name, output), (_, config) in BY_TARGET_TYPE.items():
        yield f"settings of {name}, {output}", config.model_fields


def commands():
    for command in cli.COMMANDS:
        arguments = cli.app[command.__name__].assemble_argument_collection()
        yield f"medarbor {command.__name__}", [each.name for each in arguments if not each.children]


def routes():
    described = app_of("medication").openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}", [parameter["name"] for parameter in route.get("parameters", ())]
    for name, schema in described["components"]["schemas"].items():
        if "ValidationError" not in name:
            yield f"JSON of {name}", schema.get("properties", ())


def keys(value, path=""):
    if isinstance(value, list):
        yield from keys(value[0], path) if value else ()
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield path + key
            if key not in ("baselines", "intervals"):  # these repeat the keys beside them
                yield from keys(inner, f"{path}{key}.")


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        cli.main(list(map(str, arguments)))
    return out.getvalue()


def outputs(folder):
    data, pairs, events = folder / "events.csv", folder / "pairs.csv", small_events()
    write_table([events], data)
    pairs.write_text("atc3_a,atc3_b\nB01A,N02B\n")
    yield "read", medarbor.read(data).columns
    yield "inspect --json", keys(json.loads(printed("inspect", data, "--json")))
    for task in ("diagnosis", "procedure", "medication"):
        run, options = folder / task, {"interactions": pairs} if task == "medication" else {}
        predictor = train_tiny("gram", task, out=run, **options)
        yield f"predict, {task}", printed("predict", run, data).splitlines()[0].split(",")
        yield (
            f"evaluate --json, {task}",
            keys(json.loads(printed("evaluate", run, data, "--json", "--recall=0.3"))),
        )
    labels = events.group_by("patient_id", "time").agg(label=(pl.col("code") == "4019").any().cast(int))
    labels.write_csv(folder / "labels.csv")
    for task, question in {"outcome": {"labels": folder / "labels.csv"}, "onset": {"within": "90d"}}.items():
        medarbor.train(events, task, "age_sex", out=folder / task, progress=False, **question)
        flags = ["--labels", folder / "labels.csv"] * (task == "outcome")
        yield f"predict, {task}", printed("predict", folder / task, data).splitlines()[0].split(",")
        yield (
            f"evaluate --json, {task}",
            keys(json.loads(printed("evaluate", folder / task, data, "--json", *flags))),
        )
    yield "evaluate", predictor.evaluate(events).columns
    yield "explain", predictor.explain(events, "P00003").columns
    yield "explain --json", keys(json.loads(printed("explain", run, data, "--patient", "P00003", "--json")))
    yield "embeddings --json", keys(json.loads(printed("embeddings", run, "--out", folder / "v", "--json")))
    yield "compare", medarbor.compare(events, "medication", "repeat", seeds=2, jobs=1).columns


def surface():
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "Python": python(),
            "Commands": commands(),
            "Routes": routes(),
            "Outputs": outputs(Path(folder)),
        }
        for title, lines in parts.items():
            yield f"# {title}"
            yield from (f"{name}: {' '.join(items)}".strip() for name, items in lines)


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
