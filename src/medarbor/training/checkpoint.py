"""The state of a run between two epochs, as one safetensors file."""

import os
import shutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from medarbor.errors import MedarborError, option
from medarbor.models.base import Stage
from medarbor.training.conventions import FORMAT, TODAY, Conventions


class Epoch(BaseModel):
    stage: Stage
    loss: float
    validation: float | None = None
    """The monitored figure: the validation loss, PR-AUC or Accuracy@k."""
    share: float = 1
    """How many of the epoch's steps were taken, as a share. Only a time limit makes it less than 1."""


class Header(BaseModel):
    format: int
    run: str
    settings: dict[str, Any]
    epochs: list[Epoch]
    checksum: int


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().ravel().data, zlib.crc32(name.encode(), checksum))
    return checksum


def stored_header(path: Path) -> Header | None:
    """Of a stopped run. If there is none to be read, `Checkpoint.read` says why."""
    try:
        with safe_open(path, "pt") as file:
            return Header.model_validate_json(file.metadata()["medarbor"])
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        return None


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: str
    """A digest of the data, the model and the seed. A checkpoint resumes only the run that wrote it."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Kept apart from the digest, so that a later release can add settings and still resume."""
    model: str = ""
    conventions: Conventions = TODAY

    def write(self, epochs: list[Epoch], groups: dict[str, dict[str, Tensor]]) -> None:
        """Replace the last checkpoint only once the new one is whole and on disk."""
        tensors = {
            f"{g}/{name}": t.cpu().contiguous() for g, group in groups.items() for name, t in group.items()
        }
        header = Header(
            format=self.conventions.format,
            run=self.run,
            settings=self.settings,
            epochs=epochs,
            checksum=_checksum(tensors),
        )
        # In a folder, so that the next write also clears the temporary file that a kill may leave.
        draft = self.path.with_name(self.path.name + ".part") / "draft"
        try:
            draft.parent.mkdir(exist_ok=True)
            save_file(tensors, draft, {"medarbor": header.model_dump_json()})
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(self.path)
        except (OSError, SafetensorError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise MedarborError(
                f"Cannot write the checkpoint {self.path}: {reason}. The last one is kept; make room and "
                f"run the same command with {option('resume')}."
            ) from None
        finally:
            shutil.rmtree(draft.parent, ignore_errors=True)

    def read(self) -> tuple[list[Epoch], dict[str, dict[str, Tensor]]]:
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(self.path, "pt") as file:
                header = Header.model_validate_json(file.metadata()["medarbor"])
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            if header.format <= FORMAT and header.checksum != _checksum(tensors):
                raise ValueError
            for key, tensor in tensors.items():
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = tensor
        except (OSError, SafetensorError, ValueError, KeyError, TypeError):
            raise MedarborError(
                f"The checkpoint {self.path} is damaged. Start again with {option('overwrite')}."
            ) from None
        if header.format > FORMAT:
            raise MedarborError(f"The checkpoint {self.path} is from a newer medarbor. Upgrade to resume it.")
        if header.run != self.run:
            raise MedarborError(
                f"The checkpoint {self.path} comes from other data, another model or another seed.",
                f"{self.conventions.other_checkpoint}, or start again with {option('overwrite')}.",
            )
        for key, value in header.settings.items():
            if self.settings.get(key) != value:
                raise MedarborError(
                    f"The checkpoint {self.path} comes from other settings. Add {option('settings')} "
                    f"{key}={value}, or start again with {option('overwrite')}."
                )
        for group in groups.keys() - {"optimizer"}:
            groups[group] = self.conventions.upgrade_weights(self.model, groups[group])
        return header.epochs, groups
