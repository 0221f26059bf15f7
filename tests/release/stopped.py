"""Finish a stored checkpoint."""

import json
import shutil

from safetensors import safe_open

import medarbor


def resumed(checkpoint, folder, data, task, model, **options):
    """The predictor, once it is clear that the stored epochs were not trained again."""
    shutil.copy(checkpoint, folder / "run.checkpoint")
    options |= {"out": folder / "run", "resume": True, "progress": False, "device": "cpu", "threads": 1}
    medarbor.train(data, task, model, **options)
    with safe_open(checkpoint, "np") as file:
        stored = json.loads(file.metadata()["medarbor"])["epochs"]
    epochs = json.loads((folder / "run" / "predictor.json").read_text())["provenance"]["epochs"]
    assert len(epochs) > len(stored)
    assert [epoch["loss"] for epoch in epochs[: len(stored)]] == [epoch["loss"] for epoch in stored]
    return medarbor.load(folder / "run")
