import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from medarbor.errors import caller

# The tests run side by side, one on each core. Those of several jobs ask for them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("POLARS_MAX_THREADS", "1")
gc.set_threshold(100_000)  # as the command does
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def flags_in_messages():
    """Tests match messages as the command spells them. tests/test_errors.py has the other spellings."""
    spelling = caller.set("command")
    yield
    caller.reset(spelling)


@pytest.fixture(scope="session")
def shared():
    """The folder of sample data and terminologies that may lie beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the sample data in ../shared, which is absent")
    return folder
