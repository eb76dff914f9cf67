import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from support.model_runs import model_runner
from support.scenario import Scenario

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    GX_ANALYTICS_ENABLED="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    DO_NOT_TRACK="1",
    OPENBLAS_NUM_THREADS="1",  # its idle threads spin in each process that imports NumPy
)
os.environ.pop("GPULEDGER_HOME", None)

pytest_plugins = ["support.aws"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each file goes whole to one worker. These start first, so that the workers end together.
_SLOWEST_FILES = ["dagster", "cli", "faults", "report", "properties", "simulated_fleets", "dask"]


def pytest_collection_modifyitems(items):
    rank = {f"test_{name}": number for number, name in enumerate(_SLOWEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the large libraries made on import


def _need(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def need():
    """Skips a test whose outside need is absent, except in CI, where that is a failure."""
    return _need


@pytest.fixture(scope="session")
def samples():
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    _need(folder.is_dir(), "the sample files in ../shared/samples")
    return folder


@pytest.fixture
def scenario(tmp_path):
    return Scenario(tmp_path)


@pytest.fixture(scope="session")
def run_model():
    return model_runner()
