"""boto3 against moto's server, behind a relay that can fail or meddle."""

import gzip
import io
import json
import os
import shutil
import time
import zipfile
from datetime import UTC, datetime

import pytest

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.pipelines.storage.store import Store
from support.aws import aws_error
from support.cloud import stored_rows
from support.loopback import Reply
from support.scenario import as_csv, cur_line, focus_line

MARCH = "cur/data/BILLING_PERIOD=2026-03"
MANIFEST = "cur/metadata/BILLING_PERIOD=2026-03/cur-Manifest.json"


def delivery(*costs, month="2026-03", line=cur_line, **cells):
    """CUR 2.0's layout in overwrite mode: one part for each cost, then the manifest."""
    if line is cur_line:
        rows = [
            cur_line(cost=cost, resource=f"i-{n}", period=f"{month}-01T00:00:00Z", **cells)
            for n, cost in enumerate(costs)
        ]
    else:
        rows = [line(BilledCost=cost, ResourceId=f"i-{n}") for n, cost in enumerate(costs)]
    parts = {
        f"cur/data/BILLING_PERIOD={month}/cur-{n + 1:05}.csv.gz": gzip.compress(
            as_csv([row]).encode(), mtime=0
        )
        for n, row in enumerate(rows)
    }
    content = {"executionId": str(costs), "dataFiles": [f"s3://bills/x/{key}" for key in parts]}
    return {**parts, MANIFEST.replace("2026-03", month): json.dumps(content).encode()}


@pytest.fixture
def put(aws, relay, scenario):
    scenario.settings(
        f'[sources.bill]\ntype = "aws_bills"\npath = "s3://bills/x"\nendpoint_url = "{relay.url}"'
    )
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="bills")

    def put(objects):
        for key, body in objects.items():
            s3.put_object(Bucket="bills", Key=f"x/{key}", Body=body)

    return put


def billed(scenario):
    return dict(stored_rows(scenario, "select month, sum(billed_cost) from bill_lines group by 1"))


def downloads(relay):
    paths = [each.path for each in relay.requests if not each.query]
    relay.requests.clear()
    return paths


def test_only_changed_months_are_fetched_and_a_restatement_replaces_its_month(put, relay, scenario):
    put({**delivery("1", "2", "4", month="2026-02", invoice="9"), **delivery("10")})
    scenario.collect("bill")
    assert billed(scenario) == {"2026-02": 7, "2026-03": 10}
    assert len(downloads(relay)) == 6

    assert not scenario.collect("bill").files_by_label
    assert downloads(relay) == []

    put(delivery("1", "5", month="2026-02", invoice="9"))  # the third part is left behind
    scenario.collect("bill")
    assert all("2026-02" in path for path in downloads(relay))
    assert scenario.messages.has("AWS has delivered 2026-02 again")
    assert scenario.model(
        "stg_bill_lines", "month, sum(billed_cost), bool_and(is_final)", "group by all order by all"
    ) == [("2026-02", 6, True), ("2026-03", 10, False)]
    assert not list((scenario.home.cache / "sources").rglob("*.gz"))


def test_a_legacy_report_is_read_by_its_months_manifest_and_not_a_frozen_one(put, scenario):
    month = "r/20260301-20260401"
    for assembly, cost, is_current in [("a", "1", False), ("b", "2", True), ("c", "4", False)]:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("r-1.csv", as_csv([cur_line(cost=cost)]))
        key = f"{month}/{assembly}/r-1.csv.zip"
        manifest = json.dumps({"reportKeys": [f"x/{key}"]}).encode()
        put({key: archive.getvalue(), f"{month}/{assembly}/r-Manifest.json": manifest})
        put({f"{month}/r-Manifest.json": manifest} if is_current else {})
    scenario.collect("bill")
    assert billed(scenario) == {"2026-03": 2}


def test_a_month_with_a_missing_part_stays_as_it_was_and_the_others_go_on(put, scenario):
    put(delivery("1", line=focus_line))
    scenario.collect("bill")
    newer = delivery("2", "4", line=focus_line)
    last_part = {f"{MARCH}/cur-00002.csv.gz": newer.pop(f"{MARCH}/cur-00002.csv.gz")}
    for objects in ({**newer, **delivery("8", month="2026-02")}, dict.fromkeys(last_part, b"")):
        put(objects)
        with pytest.raises(TransientError, match=r"cur-00002\.csv\.gz, which is missing"):
            scenario.collect("bill")
        assert billed(scenario) == {"2026-02": 8, "2026-03": 1}
    put(last_part)
    scenario.collect("bill")
    assert billed(scenario) == {"2026-02": 8, "2026-03": 6}


@pytest.mark.parametrize("is_last_part_served_first", [False, True])
def test_a_delivery_that_changes_during_the_download_is_fetched_anew(
    put, relay, scenario, is_last_part_served_first
):
    put(delivery("1", "2"))

    def overwrite(request):
        early = is_last_part_served_first and relay.forward(request)
        put(delivery("10", "20"))
        return early or relay.forward(request)

    relay.next_replies("*00002*", overwrite)
    scenario.collect("bill")
    assert billed(scenario) == {"2026-03": 30}


def test_a_delivery_that_never_holds_still_is_not_committed(put, relay, scenario):
    put(delivery("1", "2"))
    costs = iter("345")
    relay.next_replies(
        "*00002*", *[lambda request: put(delivery("1", next(costs))) or relay.forward(request)] * 3
    )
    with pytest.raises(TransientError, match="kept changing"):
        scenario.collect("bill")
    assert billed(scenario) == {}


def test_paged_throttled_and_broken_replies_are_ridden_out(put, relay, scenario):
    put(delivery("1", "2"))

    def one_key_a_page(request):
        request.query["max-keys"] = "1"
        return relay.forward(request)

    def cut_short(request):
        whole = relay.forward(request)
        return Reply(whole.body, headers=whole.headers, is_cut_short=True)

    relay.route("/bills", one_key_a_page)
    relay.next_replies("/bills", None, aws_error("SlowDown", 503, "s3"))
    relay.next_replies("*00002*", cut_short, aws_error("InternalError", 500, "s3"))
    scenario.collect("bill")
    assert billed(scenario) == {"2026-03": 3}
    assert any("continuation-token" in each.query for each in relay.requests)


@pytest.mark.parametrize(
    ("path", "code", "status", "kind", "message"),
    [
        ("/bills", "AccessDenied", 403, GpuledgerError, "s3://bills/x. Grant s3:ListBucket"),
        ("*.gz", "AccessDenied", 403, GpuledgerError, "cur-00001.csv.gz. Grant s3:GetObject"),
        (
            "/bills",
            "ExpiredToken",
            400,
            GpuledgerError,
            "s3:ListBucket on s3://bills/x have expired",
        ),
        ("*.gz", "SlowDown", 503, TransientError, "AWS is busy"),
    ],
)
def test_a_refusal_names_the_permission_and_no_secret(
    put, relay, scenario, path, code, status, kind, message
):
    put(delivery("1"))
    relay.next_replies(path, *[aws_error(code, status, "s3")] * 5)
    with pytest.raises(GpuledgerError, match=message) as raised:
        scenario.collect("bill")
    assert type(raised.value) is kind
    assert "secret" not in str(raised.value)
    assert not Store(scenario.home).live


def test_a_listed_part_that_is_no_bill_refuses_its_month(put, scenario):
    put({**delivery("1", "2"), f"{MARCH}/cur-00002.csv.gz": b"<html>"})
    with pytest.raises(GpuledgerError, match="but is no bill"):
        scenario.collect("bill")
    assert billed(scenario) == {}


def test_an_empty_prefix_and_two_exports_under_one_are_refused(put, scenario):
    with pytest.raises(GpuledgerError, match="holds no export"):
        scenario.collect("bill")
    put({MANIFEST: b"{}", f"other/{MANIFEST}": b"{}"})
    with pytest.raises(GpuledgerError, match="several exports"):
        scenario.collect("bill")


def test_a_copy_of_the_bucket_is_read_alike_but_not_halfway_through_an_overwrite(scenario):
    scenario.settings(
        f'[sources.bill]\ntype = "aws_bills"\npath = "{scenario.folder}/cur"\nsince = "2026-03"'
    )
    for key, body in {**delivery("8", month="2026-02"), **delivery("1", "2")}.items():
        os.utime(scenario.write(key, body), (time.time() - 86400,) * 2)
    scenario.collect("bill")
    assert billed(scenario) == {"2026-03": 3}

    first, *rest = delivery("10", "20").items()
    scenario.write(*first)
    with pytest.raises(TransientError, match="is older than its part"):
        scenario.collect("bill", datetime(datetime.now(UTC).year + 1, 6, 1))
    assert billed(scenario) == {"2026-03": 3}
    for key, body in rest:
        scenario.write(key, body)
    shutil.rmtree(scenario.home.cache)
    scenario.collect("bill")
    assert billed(scenario) == {"2026-03": 30}


def test_a_public_bucket_gives_what_ingesting_it_does(samples, scenario):
    bucket = samples / "billing/koku/aws-bucket"
    scenario.settings(f'[sources.bill]\ntype = "aws_bills"\npath = "{bucket}"')
    scenario.collect("bill")
    collected = billed(scenario)
    assert collected["2018-08"] > 0
    assert scenario.ingest(bucket).files_unchanged == 1
    assert billed(scenario) == collected


def azure_run(scenario, run, submitted, *costs):
    folder = f"cost/20260301-20260331/{run}"
    for n, cost in enumerate(costs):
        row = {"Date": "2026-03-02", "MeterCategory": "VM", "MeterId": "m", "Cost": cost}
        scenario.write(f"{folder}/part_{n}.csv", [{**row, "Currency": "USD", "ResourceId": n}])
    blobs = [{"blobName": f"exports/{folder}/part_{n}.csv"} for n in range(len(costs))]
    content = {"blobs": blobs, "runInfo": {"submittedTime": submitted}}
    scenario.write(f"{folder}/manifest.json", json.dumps(content))
    return scenario.folder / folder


def test_azures_newest_run_counts_and_one_with_a_missing_part_is_refused(scenario):
    azure_run(scenario, "a", "2026-03-04T05:00:00.1234567Z", "1", "2")
    azure_run(scenario, "b", "2026-03-03T05:00:00.1234567Z", "4", "8")
    scenario.ingest()
    assert billed(scenario) == {"2026-03": 3}
    (azure_run(scenario, "c", "2026-03-05T05:00:00Z", "16", "32") / "part_1.csv").unlink()
    with pytest.raises(GpuledgerError, match="lists 2 files, but only 1"):
        scenario.ingest()
