import os
from pathlib import Path

import pytest
from hypothesis import settings

from support.scenario import Scenario

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    GX_ANALYTICS_ENABLED="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    DO_NOT_TRACK="1",
)
os.environ.pop("GPULEDGER_HOME", None)

pytest_plugins = ["support.aws"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
