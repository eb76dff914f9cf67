import json
import os

import pytest

from gpuledger.collectors.telemetry.dcgm import readings_of
from gpuledger.collectors.telemetry.dcgm_labels import Hosts, exporter_pods, holder_of
from gpuledger.collectors.telemetry.prometheus_answers import parse_answers
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.samples import SAMPLES
from support.cluster import answer, attempts, epoch, save_answer, series, stored
from support.scenario import Scenario, moment
from support.stored_rows import query_stored

SCRAPE = 'DCGM_FI_DEV_GPU_UTIL{gpu="0",Hostname="node",namespace="ml",pod="train"} 90'


def sample_of(*results):
    parsed = parse_answers(json.dumps(answer(*results), indent=1).encode(), "the answer")
    return readings_of(parsed.series, Hosts()).samples.row(0, named=True)


def once(metric, value, **labels):
    return series(metric, value, end=1, **labels)


@pytest.fixture(scope="module")
def real(samples, tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("real"))
    folders = [samples / "telemetry" / name for name in ("aicr", "dcgm-conformance", "runai")]
    loaded = scenario.ingest(*folders)
    assert loaded.files_by_label == {
        "DCGM scrape": 5,
        "Prometheus answer": 2,
        "Kubernetes listing": 3,  # a fourth holds only a reservation pod, and is named as skipped
    }
    assert loaded.rows_skipped == 0
    return scenario


def test_a_utilisation_ratio_that_holds_percents_is_read_as_percents():
    readings = [("old", 0, 87), ("old", 1, 1), ("new", 0, 0.87), ("new", 1, 1)]
    results = [once("DEV_GPU_UTIL_RATIO", value, host=at, gpu=gpu) for at, gpu, value in readings]
    parsed = parse_answers(json.dumps(answer(*results)).encode(), "the answer")
    samples = readings_of(parsed.series, Hosts()).samples.sort("host", "gpu_index")
    assert samples["util_pct"].to_list() == pytest.approx([87, 100, 87, 1])


def test_real_scrapes(real):
    def readings(host):
        columns = "mig_slice, round(util_pct::double, 1), mem_used_mib, round(power_w)"
        return query_stored(
            real, f"select {columns} from samples where host = '{host}' order by 1, 3"
        )

    assert readings("cp-bm14r7") == [(None, 91, 5120, 68)]
    assert readings("conformance-test-np1-qcqc8-bpdtl-wv2gs") == [(None, 0, 0, None)]
    assert readings("nvidia-dcgm-exporter-s228n") == [(None, 0, 5, 17), (None, 0, 128, 29)]
    assert readings("nvidia-dcgm-exporter-tl46n") == [
        ("5", 0, 13, 112),
        ("7", 0, 6, None),
        ("8", 40.8, 4384, None),
        ("9", 0, 6, None),
    ]
    assert real.messages.has("is the exporter's pod and not the node")


def test_real_answers_name_one_workload_and_no_exporter_or_reservation(real):
    query = "select count(distinct gpu_uuid), max(mem_used_mib), max(util_pct) from samples"
    assert query_stored(real, f"{query} where host like 'gpu-node-%'") == [(16, 74166, 0)]
    assert real.model("core_attempts", "distinct run_id, team", "where outcome = 'unknown'") == [
        ("vllm-agg-0-vllmdecodeworker-s65j5", "dynamo-workload")
    ]


@pytest.mark.parametrize(
    "blank",
    ["2147483632", "2147483635", "9223372036854775792", "140737488355328.0", "NaN", "+Inf", "-1"],
)
def test_a_blank_marker_is_unknown(blank):
    metrics = ("DEV_GPU_UTIL", "DEV_FB_USED", "DEV_POWER_USAGE")
    sample = sample_of(*(once(metric, blank) for metric in metrics))
    assert [sample[name] for name in ("util_pct", "mem_used_mib", "power_w")] == [None] * 3


def test_the_names_and_units_of_both_generations_agree():
    old = {"GPU_UTIL": 50, "FB_USED": 1024, "FB_FREE": 512, "FB_RESERVED": 512, "POWER_USAGE": 70}
    new = {"GPU_UTIL_RATIO": 0.5, "FB_USED_BYTES": 2**30, "FB_CAPACITY_BYTES": 2**31}
    old |= {"TOTAL_ENERGY_CONSUMPTION": 9000}
    new |= {"BOARD_POWER_WATTS": 70, "GPU_ENERGY_JOULES_TOTAL": 9}
    before = sample_of(*(once(f"DEV_{name}", value) for name, value in old.items()))
    after = sample_of(
        *(once(f"DEV_{name}", value, Hostname="", hostname="node") for name, value in new.items())
    )
    assert before == after
    assert (after["util_pct"], after["mem_total_mib"], after["energy_j"]) == (50, 2048, 9)


def test_the_series_of_sharing_pods_are_never_added():
    shares = [
        once("DEV_GPU_UTIL", value, pod=name) for name, value in (("", 60), ("a", 45), ("b", 15))
    ]
    assert sample_of(*shares)["util_pct"] == 60


@pytest.mark.parametrize(
    ("labels", "pod"),
    [
        ({"pod": "train", "namespace": "ml"}, "train"),
        (
            {"pod": "x", "namespace": "ops", "exported_pod": "train", "exported_namespace": "ml"},
            "train",
        ),
        ({"pod": "x", "namespace": "ops", "pod_name": "train", "pod_namespace": "ml"}, "train"),
        ({"pod": "", "namespace": ""}, None),
        ({"pod": "gpu-metrics-ab12c", "namespace": "ops", "service": "gpu-metrics"}, None),
        ({"pod": "custom", "namespace": "ops", "Hostname": "custom"}, None),
        ({"pod": "custom", "namespace": "ops", "job": "renamed"}, None),
    ],
)
def test_who_the_labels_name(labels, pod):
    exporters = exporter_pods([labels, {"job": "renamed", "pod": "other", "exported_pod": "p"}])
    holder = holder_of(labels, exporters)
    assert (holder["namespace"], holder["pod"]) == ("ml" if pod else None, pod)


@pytest.mark.parametrize(
    ("labels", "host"),
    [
        ({"Hostname": "nvidia-dcgm-exporter-abcde", "node": "gpu-1"}, "gpu-1"),
        ({"Hostname": "0123456789ab", "instance": "gpu-1:9400"}, "gpu-1"),
        ({"hostname": "gpu-1", "instance": "192.0.2.1:9400"}, "gpu-1"),
        ({"instance": "localhost:9400"}, None),
    ],
)
def test_the_host_of_a_series(labels, host):
    assert Hosts().of(labels) == host


def test_equal_scrapes_are_placed_by_their_names_lines_or_last_change(scenario):
    for minute in range(3):
        scenario.write(f"node-20260302T010{minute}.prom", SCRAPE)
    scenario.write("timed.prom", f"{SCRAPE} {epoch(3)}000\n{SCRAPE} {epoch(4)}\n{SCRAPE} 1772")
    os.utime(scenario.write("metrics.txt", f"{SCRAPE}\n"), (epoch(5), epoch(5)))
    assert scenario.ingest(timezone="Europe/Oslo").rows_skipped == 1
    assert query_stored(scenario, "select ts from samples order by ts") == [
        (moment(n),) for n in range(6)
    ]
    assert attempts(scenario, "train") == [(0, 5.5, "unknown")]


def test_answers_saved_one_metric_at_a_time_complete_each_other(scenario):
    save_answer(scenario, "util.json", series("DEV_GPU_UTIL", 90, host="dcgm-exporter-x"))
    save_answer(scenario, "memory.json", series("DEV_FB_USED", 900, host="dcgm-exporter-x"))
    scenario.ingest(host="gpu-1")
    query = "select host, util_pct, mem_used_mib, count(*) group by all"
    assert stored(scenario, SAMPLES, query) == [("gpu-1", 90, 900, 60)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{SCRAPE}\n{SCRAPE}\n", "several scrapes with no times"),
        (json.dumps(answer(series("DEV_GPU_UTIL", 5)))[:-50], "is cut short"),
        (
            json.dumps(answer({"metric": {"UUID": "GPU-1"}, "values": [[1, "2"]]})),
            "names no metric",
        ),
    ],
)
def test_what_cannot_be_placed_is_refused(scenario, content, message):
    scenario.write("saved.txt", content)
    with pytest.raises(GpuledgerError, match=message):
        scenario.ingest()
