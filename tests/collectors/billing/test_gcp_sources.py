"""Google's own clients against stand-ins on loopback."""

from decimal import Decimal

import pytest

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings import load_settings
from support.bigquery import BigQuery, google_error
from support.cloud import stored_rows
from support.cloud_bills import gcp_line, json_lines
from support.loopback import Loopback, Reply, page_of, throttled
from support.scenario import moment

TABLE = "pay.billing.gcp_billing_export_resource_v1_0A"


@pytest.fixture
def server(monkeypatch):
    """The default credentials are a user's, who signs in here too."""
    from google.oauth2.credentials import Credentials

    with Loopback() as server:
        server.route("/token", {"access_token": "secret-token", "expires_in": 3600})
        keys = {"refresh_token": "secret-refresh", "client_id": "id", "client_secret": "secret"}
        monkeypatch.setattr(
            "google.auth.default",
            lambda scopes: (Credentials(None, token_uri=f"{server.url}/token", **keys), None),
        )
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server


def source(scenario, server, more=f'type = "gcp_bills"\ntable = "{TABLE}"', extra=""):
    scenario.settings(f'[sources.gcp]\nendpoint_url = "{server.url}"\n{more}\n{extra}')


@pytest.fixture
def add(server, scenario):
    source(scenario, server)
    bigquery = BigQuery(server)

    def add(cost, month="202603", hour=0, exported="2026-03-03 08:00:00", hours=1, credit=0):
        bigquery.insert(
            billing_account_id="0A",
            invoice={"month": month},
            cost_type="regular",
            service={"description": "Compute Engine"},
            sku={"id": "1", "description": "Nvidia L4 GPU running in Americas"},
            usage_start_time=moment(60 * hour),
            usage_end_time=moment(60 * hour + 60),
            export_time=exported,
            project={"id": "lab", "labels": []},
            labels=[{"key": "team", "value": "vision"}],
            resource={"name": "node", "global_name": "//compute.googleapis.com/instances/7"},
            cost=cost,
            currency="USD",
            usage={"amount_in_pricing_units": hours, "pricing_unit": "hour"},
            credits=[{"type": "DISCOUNT", "amount": credit}] if credit else [],
        )

    add.queries, add.page = bigquery.queries, bigquery.page
    return add


def billed(scenario):
    query = "select month, sum(billed_cost)::double from bill_lines group by month"
    return dict(stored_rows(scenario, query))


def test_a_row_at_the_watermark_counts_once_and_a_late_one_with_its_time_is_not_missed(
    add, scenario
):
    add(1)
    scenario.collect("gcp")
    assert not scenario.collect("gcp").files_by_label
    assert billed(scenario) == {"2026-03": 1}
    assert len(add.queries) == 3
    assert "_PARTITIONTIME >= '2026-02-24" in add.queries[-1]
    assert "`tags`" not in add.queries[1]
    add(2, hour=1)
    scenario.collect("gcp")
    assert billed(scenario) == {"2026-03": 3}


def test_a_late_correction_is_invoiced_later_and_follows_the_run_that_it_corrects(add, scenario):
    for hour in range(3):
        add(0.7, hour=hour, credit=-0.1)
    add(0.1, hour=900, month="202604", exported="2026-04-20 08:00:00")
    scenario.collect("gcp")
    add(-0.7, month="202604", exported="2026-04-21 08:00:00", hours=-1, credit=0.1)
    add(0.5, month="202604", exported="2026-04-21 08:00:00")
    add.queries.clear()
    scenario.collect("gcp")
    assert len(add.queries) == 2

    add(0.2, hour=3, exported="2026-04-22 08:00:00")  # March's other rows are long out of view
    scenario.collect("gcp")
    scenario.run("r", 0, 60)
    scenario.ingest()
    costs = "month, team, sum(cost)::double, sum(cost) filter (run_id = 'r')::double"
    assert scenario.model("ledger", costs, "group by all order by all") == [
        ("2026-03", "vision", 2, 0.6),
        ("2026-04", "vision", 0, -0.1),
    ]
    assert not any(b"secret" in content for content in scenario.stored_state().values())


def test_throttled_and_broken_replies_are_ridden_out_without_paying_twice(add, server, scenario):
    for hour in range(5):
        add(1, hour=hour)
    server.next_replies("*/tables/*", google_error(403, "rateLimitExceeded"))
    server.next_replies("*/jobs", None, google_error(503, "backendError"))
    later_pages = iter([Reply({"rows": []}, is_cut_short=True), throttled(7), {"rows": []}])
    server.route(
        "/bigquery/v2/projects/*/queries/*",
        lambda request: (
            ("pageToken" in request.query and next(later_pages, None)) or add.page(request)
        ),
    )
    scenario.collect("gcp")
    assert billed(scenario) == {"2026-03": 5}
    assert len(add.queries) == 2
    assert 7 in server.waits


def test_a_month_that_keeps_breaking_off_is_not_stored(add, server, scenario):
    add(1)
    server.next_replies("*/jobs", None, *[google_error(500, "internalError")] * 4)
    with pytest.raises(TransientError):
        scenario.collect("gcp")
    assert billed(scenario) == {}


def test_the_cap_covers_a_whole_collect_and_the_next_goes_on(add, server, scenario):
    source(scenario, server, extra='max_gib_scanned = 2\nsince = "2026-02"')
    for number, month in enumerate(["01", "02", "03"], 1):
        add(number, f"2026{month}", -24 * 28 * (3 - number), f"2026-{month}-09 08:00:00")
    with pytest.raises(GpuledgerError, match="would scan more than `max_gib_scanned`"):
        scenario.collect("gcp")
    assert billed(scenario) == {"2026-03": 3}
    scenario.collect("gcp")
    assert billed(scenario) == {"2026-02": 2, "2026-03": 3}


def test_an_empty_export_warns(add, scenario):
    scenario.collect("gcp")
    assert scenario.messages.has("has no rows yet")


@pytest.mark.parametrize(
    ("path", "reply", "message"),
    [
        ("*/jobs", google_error(403, "accessDenied"), "roles/bigquery.jobUser"),
        ("*/tables/*", google_error(404, "notFound", "Not found: Table"), "404: Not found: Table"),
        (
            "/token",
            Reply({"error": "invalid_grant", "error_description": "secret"}, 400),
            "expired",
        ),
    ],
)
def test_a_refusal_names_the_table_and_the_remedy(add, server, scenario, path, reply, message):
    server.next_replies(path, reply)
    with pytest.raises(GpuledgerError, match=message) as raised:
        scenario.collect("gcp")
    assert TABLE in str(raised.value)
    assert "secret" not in str(raised.value)


def test_missing_credentials_say_how_to_get_some(scenario, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(scenario.folder / "absent.json"))
    with Loopback() as server:
        source(scenario, server)
        with pytest.raises(GpuledgerError, match="gcloud auth application-default login"):
            scenario.collect("gcp")


def test_a_tables_name_cannot_carry_sql(scenario):
    scenario.settings('[sources.gcp]\ntype = "gcp_bills"\ntable = "a.b.c` union all select 1"')
    with pytest.raises(GpuledgerError, match=r"project\.dataset\.table"):
        load_settings(scenario.home.settings_file)


def sku(description, price, usage_type="OnDemand", unit="h", regions=("us-central1", "us-west1")):
    units, nanos = divmod(int(Decimal(price) * 10**9), 10**9)
    rates = [{"unitPrice": {"units": str(units), "nanos": nanos}}]
    return {
        "description": description,
        "category": {"usageType": usage_type},
        "serviceRegions": regions,
        "pricingInfo": [{"pricingExpression": {"usageUnit": unit, "tieredRates": rates}}],
    }


def test_a_machines_list_price_is_the_sum_of_its_parts(server, scenario):
    skus = [
        sku("Nvidia Tesla A100 GPU running in Americas", "2.933908"),
        sku("A2 Instance Core running in Americas", "0.031611"),
        sku("A2 Instance Ram running in Americas", "0.004237", unit="GiBy.h"),
        sku("Nvidia Tesla A100 80GB GPU running in Americas", "3.92808"),
        sku("SSD backed Local Storage in Iowa", "0.08", unit="GiBy.mo"),
        sku("Reserved Nvidia Tesla A100 GPU running in Americas", "9"),
        sku("Nvidia Tesla A100 GPU attached to DWS Defined Duration VMs running in Americas", "9"),
        sku(
            "Commitment v1: Nvidia Tesla A100 GPU running in Americas for 1 Year", "9", "Commit1Yr"
        ),
        sku(
            "Nvidia Tesla A100 GPU attached to Spot Preemptible VMs running in Americas",
            "1",
            "Preemptible",
        ),
        sku("Spot Preemptible A2 Instance Core running in Americas", "0.01", "Preemptible"),
        sku(
            "Spot Preemptible A2 Instance Ram running in Americas", "0.001", "Preemptible", "GiBy.h"
        ),
        sku("Nvidia L4 GPU running in Americas", "0.56"),  # whose cores have no price
        sku("A4 Nvidia B200 (1 gpu slice) running in Americas", "16.11"),
        sku("Spot Preemptible A4 Nvidia B200 (1 gpu slice) running in Americas", "4.9542"),
    ]

    def page(request):
        items, token = page_of(skus, request.query.get("pageToken"), 5)
        return {"skus": items, "nextPageToken": token or ""}

    path = "/v1/services/6F81-5844-456A/skus"
    server.route(path, page)
    server.next_replies(path, None, throttled(), Reply({"skus": skus}, is_cut_short=True))
    source(scenario, server, 'type = "gcp_prices"\nregions = "us-central1"')
    scenario.collect("gcp")
    assert stored_rows(
        scenario,
        "select instance_type, purchase_option, per_hour::double from price_records "
        "where gpu_count = 1 or gpu_model = 'B200' order by all",
    ) == [
        ("a2-highgpu-1g", "on_demand", 3.673385),
        ("a2-highgpu-1g", "spot", 1.205),
        ("a2-ultragpu-1g", "on_demand", 5.068798),
        ("a4-highgpu-8g", "on_demand", 128.88),
        ("a4-highgpu-8g", "spot", 39.6336),
    ]

    source(scenario, server, 'type = "gcp_prices"')
    server.next_replies(path, {})
    scenario.collect("gcp")
    assert scenario.messages.has("no GPU prices")

    source(scenario, server, 'type = "gcp_prices"\ncurrency = "EUR"')
    server.next_replies(path, google_error(403, "accessNotConfigured"))
    with pytest.raises(GpuledgerError, match="Cloud Billing API to be enabled"):
        scenario.collect("gcp")


def instance(number, name, **fields):
    zone = "https://www.googleapis.com/compute/v1/projects/ml/zones/us-central1-a"
    card = {"acceleratorType": f"{zone}/acceleratorTypes/nvidia-tesla-a100", "acceleratorCount": 2}
    return {
        "id": str(number),
        "name": name,
        "zone": zone,
        "machineType": f"{zone}/machineTypes/a2-highgpu-2g",
        "status": "RUNNING",
        "guestAccelerators": [card],
        "networkInterfaces": [{"networkIP": f"10.0.0.{number}"}],
        "creationTimestamp": "2026-03-01T16:00:00.000-08:00",
        **fields,
    }


def test_the_inventory_gives_a_billed_machine_its_labels_and_its_host(server, scenario):
    pages = {
        None: [instance(7, "node", labels={"team": "vision"}), {"id": "8", "name": "no-gpus"}],
        "2": [instance(9, "off", status="TERMINATED", lastStopTimestamp="2026-03-02T00:30:00Z")],
    }

    def page(request):
        token = request.query.get("pageToken")
        zones = {"zones/us-central1-a": {"instances": pages[token]}, "zones/us-east1-b": {}}
        return {"items": zones, **({} if token else {"nextPageToken": "2"})}

    path = "/compute/v1/projects/ml/aggregated/instances"
    server.route(path, page)
    server.next_replies(path, throttled())
    server.route(path.replace("ml", "secret"), google_error(403, "forbidden"))
    source(scenario, server, 'type = "gcp_inventory"\nprojects = ["secret", "ml"]')
    with pytest.raises(GpuledgerError, match=r"instances of secret.*compute.instances.list"):
        scenario.collect("gcp", moment(120))

    name = "//compute.googleapis.com/projects/1/zones/us-central1-a/instances/7"
    line = gcp_line(project={"id": "ml"}, resource={"global_name": name})
    scenario.write("bill.jsonl", json_lines([line]))
    scenario.samples(0, 120, 0, gpus=(0, 1), host="10.0.0.7", every=5)
    scenario.analyze()
    assert scenario.totals("host, team, category, cost_basis", of="gpu_hours") == {
        ("10.0.0.7", "vision", "idle", "bill"): 2,
        ("10.0.0.7", "vision", "idle", "estimate"): 2,
        (None, "unowned", "unobserved", "estimate"): 1,
    }
    assert scenario.totals("cost_basis", "host is not null") == {"bill": 6, "estimate": 6}


def test_a_zone_that_does_not_answer_fails_the_poll_and_the_rest_is_kept(server, scenario):
    zones = {"zones/us-central1-a": {"instances": [instance(7, "node")]}}
    server.route("/compute/*", {"items": zones, "unreachables": ["zones/us-east1-b"]})
    source(scenario, server, 'type = "gcp_inventory"\nprojects = "ml"')
    with pytest.raises(TransientError, match="us-east1-b"):
        scenario.collect("gcp", moment(60))
    assert stored_rows(scenario, "select resource_id, region from instance_records") == [
        ("7", "us-central1")
    ]
