"""Small files are merged, and each row still belongs to the file that it came from."""

from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.pipelines.storage import store
from gpuledger.pipelines.storage.store import Store
from support.stored_rows import stored

RUNS = "run_id,started_at,ended_at,outcome,gpu_count\n{},2026-03-01,2026-03-02,completed,1\n"


def test_a_merged_row_can_still_be_replaced(scenario, monkeypatch):
    monkeypatch.setattr(store, "MOST_SMALL_FILES", 2)
    for name in "abcd":
        scenario.ingest(scenario.write(f"{name}.csv", RUNS.format(name)))
    assert len(Store(scenario.home).files(ATTEMPT_RECORDS)) <= 2
    scenario.ingest(scenario.write("a.csv", RUNS.format("e")), mode="replace")
    assert stored(scenario, ATTEMPT_RECORDS, "list(run_id order by run_id)") == [(list("bcde"),)]
