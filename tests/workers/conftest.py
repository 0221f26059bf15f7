import pytest

from medarbor.events import shards
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.io import frames


@pytest.fixture(scope="session")
def record():
    """In no order."""
    return synthetic_record(24).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture
def small_shards(monkeypatch, record):
    """About four of them."""
    monkeypatch.setattr(shards, "SHARD_ROWS", record.height // 4)
    monkeypatch.setattr(frames, "BATCH_ROWS", record.height // 2)
