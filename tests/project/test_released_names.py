"""Every name that a release offered is still there. `interface.py` writes the snapshots."""

from pathlib import Path

from project.interface import interface

from gpuledger.models.engine.graph import all_models
from gpuledger.pipelines.orchestration.deprecated import DEPRECATED_MODELS

RELEASED = {
    line
    for path in Path(__file__).with_name("released").glob("*.txt")
    for line in path.read_text().splitlines()
}


def test_todays_product_has_all_that_was_released():
    assert {"job daily", "column ledger.cost DECIMAL(38,12)", "option build --full"} <= RELEASED
    missing = sorted(RELEASED - set(interface()))
    assert missing == [], "List a renamed or removed model in orchestration/deprecated.py."


def test_deprecated_keys_were_released_and_name_a_model_that_exists():
    assert [name for name in DEPRECATED_MODELS if f"asset {name}" not in RELEASED] == []
    assert set(DEPRECATED_MODELS.values()) - {None, *all_models()} == set()
