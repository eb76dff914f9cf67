"""The fixture that the model tests rely on must not pass a test by mistake."""

import duckdb
import pytest

IDLE_MINUTES = "max(value) filter (name = 'idle_minutes')"


def test_a_misspelt_model_table_or_column_is_an_error(run_model):
    with pytest.raises(KeyError, match="core_streak"):
        run_model("core_streak")
    with pytest.raises(LookupError, match="does not read slice"):
        run_model("core_readings", slice=[])
    with pytest.raises(duckdb.BinderException, match="hots"):
        run_model("core_readings", slices=[{"hots": "node"}])


def test_a_run_leaves_no_rows_or_settings_behind(run_model):
    slices = [{"host": "node", "gpu_index": 0, "start_ms": 0, "end_ms": 1}]
    assert run_model("core_readings", "host, signal", slices=slices) == [("node", None)]
    assert run_model("core_readings") == []
    both = f"{IDLE_MINUTES}, getvariable('idle_ms')"
    assert run_model("thresholds", both, settings="thresholds.idle_minutes = 5") == [(5, 300_000)]
    assert run_model("thresholds", both) == [(15, 900_000)]


def test_a_chain_runs_the_models_in_between(run_model):
    given = {
        "slices": [{"host": "node", "gpu_index": 0, "start_ms": 0, "end_ms": 1}],
        "core_sampled_hosts": [{"host": "node", "day": 0, "host_id": 7}],
    }
    assert run_model("core_slices", "host_id, end_ms", chain=True, **given) == [(7, 1)]
