"""Small cohorts, tiny models and hand-made ontologies that many tests share."""

import json
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from functools import cache
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch

import medarbor
from medarbor import cli
from medarbor.api.keywords import Keywords
from medarbor.api.predictor import trained_model
from medarbor.events.schema import CODES_SCHEMA
from medarbor.experiments.synthetic import synthetic_events
from medarbor.features.vocabulary import Vocabulary
from medarbor.models import MODELS, configure, tasks_of
from medarbor.models.base import Network, Share, Width
from medarbor.options import CohortOptions, QuestionOptions
from medarbor.readers import ReadOptions, read_events
from medarbor.runs.manifest import Provenance
from medarbor.tasks import TASKS
from medarbor.tasks.schema import Schema
from medarbor.terminology import Ontology
from medarbor.training.training_set import TrainingSet

SYSTEMS = {"diagnosis": "ICD9CM", "procedure": "ICD9PROC", "medication": "ATC"}
RULES = ("frequency", "repeat")
_COHORTS = {}


def code_tasks(name):
    """Of the tasks that ask for a visit's codes, those that a model works for."""
    return [task for task in tasks_of(name) if task in SYSTEMS]


CODE_MODELS = [name for name in MODELS if code_tasks(name)]
FITTING = [(name, task) for name in MODELS for task in code_tasks(name)]
"""Every model with every task that it fits."""
NETWORKS = [name for name in CODE_MODELS if issubclass(MODELS[name][0], Network)]


def task_of(target, **fields):
    return TASKS[target](target=target, **fields)


def training_set_of(data, task, **options):
    given = Keywords(options, ReadOptions, CohortOptions, QuestionOptions)
    return TrainingSet.read(data, task, given[ReadOptions], given[CohortOptions], given[QuestionOptions])


def build_cohort(task, events, study_options, purpose):
    return task.cohort_builder(events, study_options, purpose).over(events, lambda cohort: cohort).cohort


def cohort_of(events, task="diagnosis"):
    """The patients of an event table, with a question at each visit."""
    key = task, tuple(events.columns), tuple(events.rows())
    if key not in _COHORTS:  # many tests ask for the same few
        read = read_events(events, ReadOptions(short_codes=True))
        _COHORTS[key] = build_cohort(task_of(task), read, QuestionOptions(), "train")
    return _COHORTS[key]


def new_data(predictor, data):
    return trained_model(predictor).read(data, ReadOptions(), QuestionOptions(), "evaluate")


def settings_of_type(name, annotated):
    """The model's settings that are declared as `Width`, or as `Share`, with their defaults."""
    limits = annotated.__metadata__[0].metadata
    fields = MODELS[name][1].model_fields
    return {key: field.default for key, field in fields.items() if field.metadata == limits}


def tiny(name, width=8, **settings):
    """Settings that train any model in a moment: every `Width` narrow, and one epoch of each stage."""
    fields = MODELS[name][1].model_fields
    small = {key: min(default, width) for key, default in settings_of_type(name, Width).items()}
    small |= {key: min(field.default, 1) for key, field in fields.items() if key.endswith("epochs")}
    small |= {key: value for key, value in {"min_steps": 0, "glove_steps": 3}.items() if key in fields}
    return small | settings


def without_noise(name):
    """Settings that switch off every kind of dropout and masking."""
    return dict.fromkeys(settings_of_type(name, Share), 0.0)


def table(**patients):
    """A clean event table. A patient is a list of visits, 30 days apart, and a visit is written as
    "diagnoses | procedures | medications", such as "4019 4280 | | C09A". A code may name its system."""
    rows = []
    for patient, visits in patients.items():
        for number, visit in enumerate(visits):
            time = datetime(2020, 1, 1) + timedelta(days=30 * number)
            for (kind, usual), codes in zip(SYSTEMS.items(), visit.split("|"), strict=False):
                for place, node in enumerate(codes.split(), start=1):
                    system, _, code = node.rpartition(":")
                    position = place if kind == "diagnosis" else None
                    rows.append((patient, f"v{number}", time, kind, system or usual, code, position, None))
    return pl.DataFrame(rows, schema=CODES_SCHEMA, orient="row")


def mark(events, **shares):
    """Fill `split` patient by patient in turn: `train=3, test=1` makes every fourth one a test patient."""
    turn = [name for name, share in shares.items() for _ in range(share)]
    patients = events["patient_id"].unique(maintain_order=True)
    marks = {patient: turn[i % len(turn)] for i, patient in enumerate(patients)}
    return events.with_columns(split=pl.col("patient_id").replace_strict(marks))


@cache
def small_events(patients=40, seed=0):
    """A synthetic cohort that marks its own split."""
    return mark(synthetic_events(patients, seed), train=3, validation=1, test=1)


def train_tiny(name, task, events=None, *, settings=None, **options):
    """A tiny predictor, by default on `small_events()`. `options` are those of `medarbor.train`."""
    events = small_events() if events is None else events
    options = {"progress": False, "device": "cpu", "threads": 1} | options
    return medarbor.train(events, task, name, settings=tiny(name, **settings or {}), **options)


@cache
def trained(name, task):
    """One tiny predictor that all tests share. Do not change it."""
    return train_tiny(name, task)


def examples_of(predictor, events, asked="all"):
    schema = model_of(predictor).schema
    return schema.examples(cohort_of(events).recode(schema.task.canonical), asked)


def scores(predictor, events, asked="all"):
    """The model's log-odds for a clean event table, in the order of patient ids and times."""
    return model_of(predictor).score(examples_of(predictor, events, asked).batch)


def untrained(name, task, events=None, *, hierarchy=None, seed=0, **settings):
    """A tiny model with random weights whose vocabulary is all of `events`, and its cohort."""
    cohort = cohort_of(small_events() if events is None else events)
    config, task = configure(name, task, tiny(name, **settings)), task_of(task)
    kinds, fall_back = config.kinds(task), config.falls_back()
    schema = Schema.build(task, cohort, kinds, hierarchy=hierarchy, fall_back=fall_back)
    torch.manual_seed(seed)
    return MODELS[name][0](config, schema), cohort


def saved(predictor):
    """The files of a predictor's run, by name."""
    with TemporaryDirectory() as folder:
        predictor.save(f"{folder}/run")
        return {file.name: file.read_bytes() for file in Path(folder, "run").iterdir()}


def provenance_of(predictor):
    return Provenance.model_validate(json.loads(saved(predictor)["predictor.json"])["provenance"])


def evaluation(predictor, events, *flags):
    """What `evaluate --json` prints."""
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()) as printed:
        predictor.save(f"{folder}/run")
        events.write_parquet(f"{folder}/events.parquet")
        cli.main(["evaluate", f"{folder}/run", f"{folder}/events.parquet", "--json", *flags])
    return json.loads(printed.getvalue())


def same_run(*predictors):
    """Whether they are saved with the same weights and calibration."""
    one, other = (
        (files["weights.safetensors"], json.loads(files["predictor.json"])["calibrators"])
        for files in map(saved, predictors)
    )
    return one == other


def auroc(scores, labels):
    from sklearn.metrics import roc_auc_score

    return roc_auc_score(labels, scores)


def model_of(predictor):
    """For the tests of a model's own arithmetic. All others go through the public interface."""
    return trained_model(predictor).model


def same_weights(one, other):
    a, b = one.state_dict(), other.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def random_dag(seed, groups=9, leaves=12):
    """An ontology with several tops and parents and uneven depth, and its vocabulary, in which two groups
    are recorded codes too and one code has no parent."""
    rng = np.random.default_rng(seed)
    inner, outer = [f"X:g{i}" for i in range(groups)], [f"X:c{i}" for i in range(leaves)]

    def some(nodes, least):
        return rng.choice(nodes, min(len(nodes), rng.integers(least, 3)), replace=False).tolist()

    parents = {group: some(inner[max(0, i - 4) : i], i % 3 > 0) if i else [] for i, group in enumerate(inner)}
    ontology = Ontology(parents | {leaf: some(inner, 1) for leaf in outer})
    recorded = [*outer, *rng.choice(inner, 2, replace=False).tolist(), "X:alone"]
    return ontology, Vocabulary.build(dict.fromkeys(recorded, 1), ontology)


def assert_same_function(fast, slow, parameters):
    """Two results agree in their values, and in their gradients for every parameter."""
    torch.testing.assert_close(fast, slow, rtol=1e-8, atol=1e-10)
    parameters = list(parameters)
    probe = torch.randn(fast.shape, dtype=fast.dtype, generator=torch.Generator().manual_seed(0))
    ours, theirs = (
        torch.autograd.grad((result * probe).sum(), parameters, retain_graph=True, materialize_grads=True)
        for result in (fast, slow)
    )
    assert any(gradient.any() for gradient in theirs)
    torch.testing.assert_close(ours, theirs, rtol=1e-7, atol=1e-9)


def randomise(module, seed=0, scale=0.5):
    """The module in float64 with every parameter random, so that no zero bias or unit gain hides a fault."""
    generator = torch.Generator().manual_seed(seed)
    module = module.double().eval()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * scale)
    return module
