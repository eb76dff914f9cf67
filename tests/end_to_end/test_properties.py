"""Whatever the files say, money and billed GPU time are conserved."""

import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.models.stored.runs import OUTCOMES
from support.scenario import DAY, Scenario, cur_line

GPUS_BY_TYPE = {"g5.xlarge": 1, "g5.12xlarge": 4, "m5.large": 0}
minutes = st.integers(DAY - 180, DAY + 180)
lengths = st.integers(0, 200)
hosts = st.sampled_from(["a", "b"])
lines = st.tuples(
    st.sampled_from([DAY - 120, DAY - 60, DAY, DAY + 30]),
    st.sampled_from([0, 60, 60, DAY]),
    st.decimals(-50, 5000, places=12),
    st.sampled_from([0, 0.25, 1, 1, 3]),
    st.sampled_from(["Usage", "Usage", "Usage", "Credit", "EdpDiscount", "Tax", "Novel"]),
    st.sampled_from(list(GPUS_BY_TYPE)),
    st.sampled_from(["i-1", "i-2", ""]),
    hosts,
)
runs = st.tuples(
    minutes, lengths, st.sampled_from(OUTCOMES), hosts | st.none(), st.integers(1, 5), st.booleans()
)
logs = st.tuples(
    minutes, lengths, st.sampled_from([0, 15, 90, "[N/A]"]), st.sets(st.integers(0, 4)), hosts
)


@settings(max_examples=25)
@given(
    st.lists(lines, min_size=3, max_size=10),
    st.lists(runs, min_size=2, max_size=8),
    st.lists(logs, max_size=5),
)
def test_any_mix_of_clashing_inputs_conserves_the_bill(lines, runs, logs):
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(Path(folder))
        billed_gpu_hours = 0
        for start, length, cost, amount, line_type, instance_type, resource, host in lines:
            cells = {
                "type": line_type,
                "usage_type": f"BoxUsage:{instance_type}",
                "resource": resource,
            }
            scenario.add(
                "cur.csv",
                cur_line(start, start + length, cost, {"user_name": host}, amount=amount, **cells),
            )
            billed_gpu_hours += amount * GPUS_BY_TYPE[instance_type] * (line_type == "Usage")
        for number, (start, length, outcome, host, gpus, is_in_slurm) in enumerate(runs):
            if is_in_slurm and host:
                scenario.job(number, start, start + length, "FAILED", gpus, host)
            else:
                scenario.run(number, start, start + length, outcome, host, gpu_count=gpus)
        for start, length, util, gpus, host in logs:
            scenario.samples(start, start + length, util, gpus, host, every=2)

        scenario.analyze()

        ((cost, gpu_hours),) = scenario.rows(
            "select sum(cost), sum(gpu_hours) from ledger where cost_basis = 'bill'"
        )
        assert (cost or 0) == sum((line[2] for line in lines), Decimal(0))
        assert (gpu_hours or 0) == pytest.approx(billed_gpu_hours)
        assert scenario.value("select count(*) from runs") == len(runs)
        grain = "(select distinct * exclude (gpu_hours, cost, team_rule) from ledger)"
        assert scenario.value(f"select count(*) from {grain}") == scenario.value(
            "select count(*) from ledger"
        )
