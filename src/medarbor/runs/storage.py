"""The saved folder: JSON, Parquet and safetensors. Nothing in it is code, and nothing is a patient's."""

import hashlib
import io
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn
from torch.overrides import TorchFunctionMode

from medarbor.errors import MedarborError, option
from medarbor.events.labs.mapping import LabMap
from medarbor.events.labs.review import lab_map_from_frame, lab_map_to_frame
from medarbor.events.schema import KINDS
from medarbor.features import molecules
from medarbor.features.vocabulary import NO_CODES, Vocabulary
from medarbor.io.outputs import replacing_folder
from medarbor.io.write import spreadsheet_text
from medarbor.models import MODELS, build_baselines
from medarbor.models.base import Model
from medarbor.models.own.names import find_own
from medarbor.options import Device
from medarbor.runs.explain.coefficients import coefficients
from medarbor.runs.formats import conventions_of, upgrade_manifest
from medarbor.runs.formats.format_2 import TrainedOn
from medarbor.runs.manifest import Manifest
from medarbor.runs.own_patients import OwnPatients
from medarbor.runs.trained import TrainedModel, adjust
from medarbor.study.files import as_toml
from medarbor.tasks import find_task
from medarbor.tasks.schema import Schema
from medarbor.terminology import Ontology
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.training.conventions import FORMAT
from medarbor.training.hardware import find_device

MANIFEST, STUDY, COEFFICIENTS = "predictor.json", "study.toml", "coefficients.csv"
MAX_MANIFEST_BYTES = 64 * 2**20
MAX_TABLE_ROWS = 10_000_000
_WEIGHTS, _VOCABULARY = "weights.safetensors", "vocabulary.parquet"
_HIERARCHY, _DRUG_MAP = "hierarchy.parquet", "drug-map.parquet"
_LAB_MAP = "lab-map.parquet"
_BASELINES, _TRAINED_ON = "rules.safetensors", "trained-on.parquet"
_MOLECULES, _PATIENTS = "molecules.parquet", "patients.safetensors"
OWN_FILES = {
    MANIFEST,
    STUDY,
    COEFFICIENTS,
    _WEIGHTS,
    _VOCABULARY,
    _HIERARCHY,
    _DRUG_MAP,
    _LAB_MAP,
    _BASELINES,
    _TRAINED_ON,
    _MOLECULES,
    _PATIENTS,
}


def check_target(folder: Path, *, overwrite: bool) -> None:
    """Stop unless a predictor may be saved here."""
    try:
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            if not (folder / MANIFEST).is_file():
                raise MedarborError(f"{folder} exists and is no saved predictor. Choose a new folder.")
            if not overwrite:
                raise MedarborError(
                    f"{folder} already holds a run. Choose another folder, or add {option('overwrite')}."
                )
        if os.path.ismount(real := folder.resolve()) or real == Path.cwd():
            raise MedarborError(
                f"Cannot save to {folder}: a run replaces its folder whole, which the current folder or a "
                "mount point does not allow. Choose a folder inside it."
            )
        parent = real.parent
        parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MedarborError(f"Cannot save to {folder}: {error.strerror}. Choose another folder.") from None
    if not os.access(parent, os.W_OK):
        raise MedarborError(f"Cannot save to {folder}: {parent} is not writable. Choose another folder.")


def check_savable(name: str, model: Model | type[Model]) -> None:
    if model.needs_pickle:
        raise MedarborError(
            f"A run of {name} cannot be saved, since only a pickle could hold it. Use it in `train` or "
            "`compare` without saving, or train `boosted`."
        )


def write(folder: Path, trained: TrainedModel, *, overwrite: bool) -> None:
    """Write beside the target and rename, so that it is either whole or as it was."""
    check_savable(trained.name, trained.model)
    check_target(folder, overwrite=overwrite)
    schema, baselines = trained.model.schema, {k: m for k, m in trained.models.items() if k != trained.name}
    roles = {"label": schema.labels, **{str(kind): known for kind, known in schema.inputs.items()}}
    roles |= {"variable": schema.variables} if schema.variables.size else {}
    tables = {
        _VOCABULARY: pl.concat(v.to_frame().with_columns(role=pl.lit(role)) for role, v in roles.items())
    }
    patients = trained.own_patients
    optional = {_HIERARCHY: schema.hierarchy, _DRUG_MAP: trained.drug_map, _TRAINED_ON: patients.earlier}
    tables |= {name: kept.to_frame() for name, kept in optional.items() if kept}
    tables |= {_MOLECULES: molecules.to_frame(schema.molecules)} if schema.molecules else {}
    tables |= {_LAB_MAP: labs} if (labs := lab_map_to_frame(trained.lab_map)).height else {}
    files = {name: _parquet(table) for name, table in tables.items()}
    for name, module in ((_WEIGHTS, trained.model), (_BASELINES, nn.ModuleDict(baselines))):
        files[name] = save({key: weights.cpu().contiguous() for key, weights in module.state_dict().items()})
    files[_PATIENTS] = safetensors.numpy.save({"marks": patients.marks, "parts": patients.parts})
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[MANIFEST] = (
        trained.manifest.model_copy(update={"format": FORMAT, "files": digests}).model_dump_json().encode()
    )
    files[STUDY] = _study_file(trained).encode()
    if (terms := coefficients(trained)) is not None:
        files[COEFFICIENTS] = spreadsheet_text(terms).encode()

    with replacing_folder(folder, OWN_FILES) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)


def _study_file(trained: TrainedModel) -> str:
    """For people, who may edit it: opening a run does not read it."""
    task, origin = trained.task, trained.manifest.provenance
    options = task.as_options()
    options |= {"min_visits": origin.min_visits} if origin.min_visits > 1 else {}
    options |= {"drug_hours": origin.drug_hours} if origin.drug_hours else {}
    labels = " --labels FILE" if "labels" in task.options and not task.study.outcome else ""
    command = f"medarbor train DATA --study {STUDY}{labels} --out RUN"
    return as_toml(options, task.sentence, f"To repeat it on other data: {command}")


def _parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def _table(content: bytes) -> pl.DataFrame:
    rows = pl.scan_parquet(content)
    if rows.select(pl.len()).collect().item() > MAX_TABLE_ROWS:
        raise ValueError(f"one of its tables has over {MAX_TABLE_ROWS:,} rows")
    return rows.collect()


class _Allowance(TorchFunctionMode):
    """Stops a model from allocating more than so many numbers, whatever its saved settings ask for."""

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.left = numbers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.randn):
            self.left -= math.prod(args[0] if isinstance(args[0], tuple) else args)
            if self.left < 0:
                raise ValueError(f"its settings describe a larger model than {_WEIGHTS} holds")
        return func(*args, **(kwargs or {}))


def read(folder: Path, device: Device = "cpu", model: str | None = None) -> TrainedModel:
    """`model` is the caller's own, if the run is of one."""
    place = find_device(device)
    if not os.path.isfile(folder / MANIFEST):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise MedarborError(
            f"{folder} is no saved predictor: it has no {MANIFEST}. Give a folder that train wrote."
        )
    try:
        return _read(folder, place, model)
    except MedarborError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        SafetensorError,
        pl.exceptions.PolarsError,
    ) as e:
        detail = f"{Path(e.filename).name}: {e.strerror}" if isinstance(e, OSError) and e.filename else str(e)
        reason = " ".join(detail.splitlines()[:2])[:200].rstrip(".")
        raise MedarborError(
            f"The predictor in {folder} is damaged ({reason}). Copy it again, or retrain."
        ) from None


def _read(folder: Path, device: torch.device, own: str | None) -> TrainedModel:
    if (folder / MANIFEST).stat().st_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"{MANIFEST} is larger than {MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (ValueError, RecursionError):
        raise ValueError(f"{MANIFEST} is not JSON") from None
    if content["format"] > FORMAT:
        raise MedarborError(
            f"{folder} was saved in format {content['format']} by a newer medarbor; this one reads "
            f"formats up to {FORMAT}. Upgrade medarbor."
        )
    manifest = Manifest.model_validate(upgrade_manifest(content))
    conventions = conventions_of(manifest.record_format)
    task = find_task(manifest.task["target"]).model_validate(manifest.task)
    wanted = manifest.model if manifest.model in MODELS else own or manifest.model
    if wanted not in MODELS and not find_own(wanted):
        raise MedarborError(
            f"{folder} holds the model {manifest.model!r}, which this medarbor lacks. Install its "
            "package, give its class to `medarbor.load(path, model=...)`, or upgrade medarbor."
        )
    missing = {manifest.model, *task.target_type.baselines} - manifest.calibrators.keys()
    if missing and task.has_answers:
        raise ValueError(f"{MANIFEST} has no calibrator for {min(missing)}")
    files = {}
    for name in sorted({_WEIGHTS, _VOCABULARY} | OWN_FILES & manifest.files.keys()):
        if not (folder / name).is_file():
            raise ValueError(f"it has no file {name}")
        files[name] = (folder / name).read_bytes()
        if hashlib.sha256(files[name]).hexdigest() != manifest.files.get(name):
            raise ValueError(f"{name} has changed since it was saved")

    model_class, config_class = conventions.find_model(wanted, task.target)
    config = config_class.model_validate(manifest.settings)
    roles = _table(files[_VOCABULARY]).partition_by("role", as_dict=True)
    schema = Schema(
        task=task,
        inputs={kind: Vocabulary.from_frame(roles[kind,]) for kind in KINDS if (kind,) in roles},
        labels=Vocabulary.from_frame(roles["label",]),
        answer_count=manifest.labelled_visits,
        hierarchy=Ontology.from_frame(_table(files[_HIERARCHY])) if _HIERARCHY in files else None,
        fall_back=config.falls_back(),
        interactions=frozenset(manifest.interactions),
        variables=Vocabulary.from_frame(roles["variable",]) if ("variable",) in roles else NO_CODES,
        molecules=molecules.from_frame(_table(files[_MOLECULES])) if _MOLECULES in files else (),
    )
    if schema.answer_count < schema.labels.counts.max(initial=0):
        raise ValueError(f"{MANIFEST} counts fewer visits than {_VOCABULARY}")
    with torch.random.fork_rng([]), _Allowance(len(files[_WEIGHTS]) + (2**20 if wanted in MODELS else 2**28)):
        model = model_class(config, schema)
    conventions.adapt(model)
    model.load_state_dict(conventions.upgrade_weights(manifest.model, load(files[_WEIGHTS])))
    with torch.random.fork_rng([]):
        baselines = build_baselines(schema, but=manifest.model)
    if _BASELINES in files:
        nn.ModuleDict(baselines).load_state_dict(load(files[_BASELINES]))
    models = {manifest.model: model, **baselines}
    for name, each in models.items():
        adjust(each, manifest.adjustments.get(name))
    lab_map = conventions.lab_map() or LabMap()
    return TrainedModel(
        manifest,
        {name: each.to(device).eval() for name, each in models.items()},
        DrugMap.from_frame(_table(files[_DRUG_MAP])) if _DRUG_MAP in files else None,
        _own_patients(files),
        lab_map_from_frame(_table(files[_LAB_MAP]), lab_map) if _LAB_MAP in files else lab_map,
    )


def _own_patients(files: dict[str, bytes]) -> OwnPatients:
    earlier = TrainedOn.from_frame(_table(files[_TRAINED_ON])) if _TRAINED_ON in files else None
    if _PATIENTS not in files:
        return OwnPatients(np.zeros(0, np.uint64), np.zeros(0, np.int64), earlier)
    arrays = safetensors.numpy.load(files[_PATIENTS])
    return OwnPatients(arrays["marks"], arrays["parts"], earlier)
