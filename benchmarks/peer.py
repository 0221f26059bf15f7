"""The same work in PyHealth 2.0.1 and ACES 0.7.3.

Each runs in an environment of its own, which need not hold medarbor.
"""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import polars as pl

logging.disable(logging.WARNING)
_INPUTS = {"conditions": "diagnosis", "procedures": "procedure", "drugs_hist": "medication"}
_DEATH_IN_HOSPITAL = """
predicates:
  admission: {code: {regex: "^HOSPITAL_ADMISSION"}}
  discharge: {code: {regex: "^HOSPITAL_DISCHARGE"}}
  death: {code: MEDS_DEATH}
  end_of_stay: {expr: "or(discharge,death)"}
trigger: admission
windows:
  first_day:
    {start: trigger, end: start + 24h, start_inclusive: False, end_inclusive: True, index_timestamp: end,
     has: {end_of_stay: "(None, 0)"}}
  rest:
    {start: first_day.end, end: start -> end_of_stay, start_inclusive: False, end_inclusive: True,
     label: death}
"""


def _samples(data: str) -> list[dict[str, Any]]:
    """One for each visit of a training patient, as its drug recommendation task makes them."""
    events = pl.read_csv(data, infer_schema=False).filter(split="train")
    visits = events.group_by("patient_id", "time").agg(
        pl.col("code").filter(pl.col("kind") == kind).alias(key) for key, kind in _INPUTS.items()
    )
    samples = []
    for patient in visits.sort("time").partition_by("patient_id"):
        record = patient.to_dict(as_series=False)
        for last, drugs in enumerate(record["drugs_hist"]):
            sample = {key: record[key][: last + 1] for key in _INPUTS}
            sample["drugs_hist"][-1] = []
            samples.append(sample | {"patient_id": record["patient_id"][0], "drugs": drugs})
    return samples


def epoch(data: str, name: str) -> float:
    import torch
    from pyhealth import models
    from pyhealth.datasets import create_sample_dataset, get_dataloader

    # GAMENet would download its interactions.
    models.GAMENet.generate_ddi_adj = lambda self: torch.zeros_like(self.generate_ehr_adj())
    schema = dict.fromkeys(_INPUTS, "nested_sequence")
    dataset = create_sample_dataset(_samples(data), schema, {"drugs": "multilabel"})
    model = getattr(models, name)(dataset=dataset).train()
    optimizer, batches = torch.optim.Adam(model.parameters()), get_dataloader(dataset, 64, shuffle=True)
    start = time.process_time()
    for batch in batches:
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
    return time.process_time() - start


def aces_labels(meds: str, out: str) -> None:
    """Death in hospital, asked a day after each admission. ACES takes one file of a data set at a time."""
    from aces import config, predicates, query
    from omegaconf import DictConfig

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.yaml").write_text(_DEATH_IN_HOSPITAL)
        task = config.TaskExtractorConfig.load(Path(folder, "task.yaml"))
    labels = []
    for shard in sorted(Path(meds, "data").rglob("*.parquet")):
        found = predicates.get_predicates_df(task, DictConfig({"path": str(shard), "standard": "meds"}))
        labels.append(query.query(task, found).select("subject_id", "index_timestamp", "label"))
    pl.concat(labels).write_parquet(out)
