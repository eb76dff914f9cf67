"""Files that others made, against totals that were worked out apart from this code."""

import csv
import gzip
from collections import defaultdict
from datetime import datetime
from decimal import Decimal

import pytest

from gpuledger.collectors.node.failure_signatures import find_signature
from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.demo.truth import score_ledger
from gpuledger.pipelines.report import write_report
from gpuledger.pipelines.storage.warehouse import open_warehouse
from support.scenario import Scenario, moment
from support.stored_rows import query_stored


def test_the_reference_fleet(scenario, samples):
    truth = defaultdict(Decimal)
    for row in csv.DictReader((samples / "fleet" / "truth.csv").read_text().splitlines()):
        truth[row["resource_id"], row["run_id"] or None, row["category"]] += Decimal(row["cost"])
    with open_warehouse(scenario.analyze(samples / "fleet").home) as warehouse:
        score = score_ledger(warehouse, truth)
    assert scenario.value("select sum(cost) from ledger") == Decimal("4378.87087701")
    assert round(scenario.totals()["unused_commitment"], 2) == 107.5
    assert score.misbooked_share <= 0.01
    for category in ("idle", "over_provisioning", "oom_retry", "ablation_tax", "interrupted"):
        assert abs(score.error_by_category[category]) <= 0.05


BILLS = [
    ("focus-sample", 500, 8, "14.66598547521", "13.16298079268"),
    ("focus-spec/purchase_scenario_1.csv", 1, 0, "8760", "0"),
    ("focus-spec/usage_scenario_1.csv", 1, 0, "0", "1"),
    ("focus-spec/usage_scenario_3.csv", 2, 0, "0", "1"),
    ("focus-converters/aws_legacy_cur_odd_rows.csv", 641, 0, "0.8845741801", "0.8845741801"),
    ("koku/aws", 3, 0, "30", "0.3"),
    ("koku/aws/2023-06-01-not-final.csv", 3, 0, "30", "0.3"),
    ("koku/aws-bucket", 6190, 0, "29684.780682464855", "29684.780682464855"),
]


@pytest.mark.parametrize(("path", "lines", "gpu_lines", "billed", "effective"), BILLS)
def test_bills(scenario, samples, path, lines, gpu_lines, billed, effective):
    scenario.ingest(samples / "billing" / path)
    (found,) = scenario.model(
        "billing_lines", "count(*), count(*) filter (is_gpu), sum(billed_cost), sum(effective_cost)"
    )
    assert found == pytest.approx(
        (lines, gpu_lines, Decimal(billed), Decimal(effective)), abs=Decimal("1e-9")
    )


def test_the_aws_and_focus_bills_together_give_a_ledger_and_a_report(scenario, samples):
    paths, *_, effective = zip(*(bill for bill in BILLS if bill[0] != "koku/aws"), strict=True)
    scenario.analyze(*(samples / "billing" / path for path in paths), mode="add")
    assert scenario.value("select sum(cost) from ledger") == pytest.approx(
        sum(map(Decimal, effective)), abs=Decimal("1e-8")
    )
    assert write_report(scenario.home).path.exists()


def test_gcp_and_azure_bills(scenario, samples):
    expected = {
        "gcp-professional-services": ("gcp 2019 USD", 7, "130", "130"),
        "koku/gcp": ("gcp 2022 USD", 9, "0.000012", "0.000012"),
        "koku/azure/mca_camel.csv": ("azure 2023 USD", 4, "0.0000262412", "0.0000262412"),
        "koku/azure/payg_legacy.csv": ("azure 2019 USD", 3, "0.00011016", "0.00011016"),
        "opencost": ("azure 2021", 1, "4", "4"),
        "finops-toolkit": ("azure 2023 USD amortised", 28, None, "16.296932136637"),
        "focus-converters/sample-anonymous-ea-export-dataset.csv": (
            "azure 2023 CAD",
            27,
            "1.261369265057",
            "1.261369265057",
        ),
    }
    scenario.analyze(*(samples / "billing" / path for path in expected))
    assert set(
        scenario.rows(
            "select concat_ws(' ', provider, month[:4], currency, "
            "if(billed_cost is null, 'amortised', null)), "
            "count(*) filter (line_kind <> 'amortisation'), sum(billed_cost), sum(effective_cost) "
            "from billing_lines where not is_gpu group by all"
        )
    ) == {
        (name, lines, billed and Decimal(billed), Decimal(effective))
        for name, lines, billed, effective in expected.values()
    }
    assert write_report(scenario.home).path.exists()


def test_the_azure_manifest_with_no_data_file_is_refused(scenario, samples):
    with pytest.raises(GpuledgerError, match=r"Missing: .*000001\.csv"):
        scenario.ingest(samples / "billing/koku/azure/manifest.json")


def test_the_bill_with_an_impossible_hour_is_refused(scenario, samples):
    with pytest.raises(GpuledgerError, match="line 5, column ChargePeriodEnd"):
        scenario.ingest(samples / "billing/focus-spec/purchase_scenario_3.csv")


@pytest.mark.parametrize(
    ("path", "jobs", "gpu_hours"), [("sacct-sonar", 65, 933.3425), ("sacct-gcm", 2, 28795.7333)]
)
def test_sacct(scenario, samples, path, jobs, gpu_hours):
    scenario.ingest(samples / "telemetry" / path)
    assert scenario.model("runs", "count(*), round(sum(gpu_hours), 4)") == [(jobs, gpu_hours)]
    totals = "round(sum(gpu_hours), 4), bool_or(category = 'idle')"
    assert scenario.model("ledger", totals) == [(gpu_hours, False)]


SMI_LOGS = [
    ("smi-miris", None, 107, 1, 3.67, 0.0295),
    ("smi-llamacpp", "timestamp,utilization.gpu,memory.used", 388, 4, 0, 0.1070),
    ("smi-pointflow", None, 90, 1, 57.68, 1.4853),
]


@pytest.fixture(scope="module")
def smi_logs(samples, tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("smi"))
    for path, columns, *_ in SMI_LOGS:
        scenario.ingest(samples / "telemetry" / path, columns=columns, host=path)
    scenario.build()
    return scenario


@pytest.mark.parametrize("log", SMI_LOGS, ids=lambda log: log[0])
def test_nvidia_smi_logs(smi_logs, log):
    host, _, rows, gpus, mean_util, span_gpu_hours = log
    assert smi_logs.rows(
        "select count(*), count(distinct gpu_index) as gpus, round(avg(util_pct), 2), "
        f"round(epoch(max(ts) - min(ts)) * gpus / 3600, 4) from samples where host = '{host}'"
    ) == [(rows, gpus, mean_util, span_gpu_hours)]
    # The last reading counts for one more interval.
    with_last_interval = span_gpu_hours * rows / (rows - gpus)
    assert smi_logs.totals("host", of="gpu_hours")[host] == pytest.approx(
        with_last_interval, rel=0.003
    )


def test_nvidia_smi_captures_of_every_field(scenario, samples):
    scenario.ingest(samples / "telemetry/smi-captures")
    assert query_stored(
        scenario,
        "select host, util_pct, mem_used_mib, round(power_w::double, 2) from samples "
        "order by host, ts",
    ) == [
        ("h100", 0, 0, 69.85),
        ("h100", 100, 19818, 631.95),
        ("h100-mig", None, 59, 71.15),
        ("h100-mig", None, 11125, 433.78),
        ("rtx4080", 0, 596, 26.2),
        ("rtx4080", 7, 1474, 84.24),
    ]


def test_every_real_gpu_oom_is_found_and_no_other(samples):
    logs = [
        *samples.glob("telemetry/wandb-*/*/output*.log"),
        *samples.glob("telemetry/logs-milabench/*.stderr"),
    ]
    without_oom = {
        path.parent.name[-8:] if path.suffix == ".log" else path.name
        for path in logs
        if (find_signature(path.read_text().splitlines()) or [None])[0] != "gpu_oom"
    }
    assert len(logs) == 14
    assert without_oom == {"oylwv6aw", "llm-lora-ddp-gpus.0.stderr"}


def test_tracker_runs_in_the_plain_format(scenario, samples):
    folder = samples / "traces/wandb_runs"
    runs = [
        {
            "run_id": row["run_id"],
            "host": row["host"],
            "started_at": row["start_utc"],
            "ended_at": row["end_utc"],
            "outcome": "gpu_oom" if row["cuda_oom"] == "1" else row["state"],
            "gpu_count": row["slurm_gpus"] or row["gpus_on_host"],
            "team": row["project"],
            "experiment": row["project"] + row["program"],
        }
        for row in csv.DictReader((folder / "runs.csv").read_text().splitlines())
    ]
    scenario.write("runs.csv", runs)
    scenario.write(
        "samples.csv",
        gzip.decompress((folder / "gpu_samples.csv.gz").read_bytes()).replace(b"ts_utc", b"ts"),
    )
    scenario.analyze()
    assert scenario.rows(
        "select count(*), round(sum(gpu_count * epoch(ended_at - started_at)) / 3600, 3) from runs"
    ) == [(240, 18.062)]
    assert set(scenario.totals("run_id", "category = 'oom_retry'")) == {
        "ishrink-217",
        "ishrink-224",
        "laser-022",
    }
    # Six pairs of runs shared a GPU, and the months between runs are nobody's idle time.
    assert 17.5 < scenario.value("select sum(gpu_hours) from runs") < 18.062
    assert scenario.value("select sum(gpu_hours) from ledger") < 40


def test_a_cluster_trace_with_no_hosts(scenario, samples):
    outcomes = {"NODE_FAIL": "node_failure"}
    for row in csv.DictReader(
        (samples / "traces/helios_venus_jobs/jobs.csv").read_text().splitlines()
    ):
        start = (datetime.fromisoformat(row["submit_time"]) - moment(0)).total_seconds() / 60
        outcome = outcomes.get(row["state"], row["state"])
        end = start + float(row["duration_s"]) / 60
        scenario.run(
            row["job_id"], start, end, outcome, None, gpu_count=row["gpu_num"], team=row["vc"]
        )
    scenario.ingest()
    by_team = dict(scenario.model("ledger", "team, sum(gpu_hours)", "group by all"))
    assert by_team == pytest.approx({"vcvGl": 48162.43, "vcvlY": 4961.64}, abs=0.01)


def test_real_runs_are_judged_as_they_were_labelled(scenario, samples):
    folder = samples / "labelled_runs"
    scenario.analyze(*sorted(folder.glob("*/wandb")))
    booked = {
        run_id: hours
        for run_id, *hours in scenario.rows(
            "select run_id, sum(gpu_hours), coalesce(sum(waste_gpu_hours), 0) from runs group by 1"
        )
    }
    wasted = missed = 0
    for run in csv.DictReader((folder / "labels.csv").read_text().splitlines()):
        if run["label"] == "healthy":
            held, waste = booked[run["run_id"]]
            assert waste < 0.2 * held, run["run_id"]
        elif run["label"] != "context":
            hours = float(run["minutes"]) / 60 * float(run["gpus"]) * float(run["waste_share"])
            wasted += hours
            missed += max(0, hours - booked[run["run_id"]][1])
    assert missed <= 0.15 * wasted
    ((low, high),) = scenario.rows(
        "select sum(low_gpu_hours), sum(high_gpu_hours) from waste_range"
    )
    assert low <= wasted <= high
