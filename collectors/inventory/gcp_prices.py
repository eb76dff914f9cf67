"""List prices of Google Cloud's GPU machines, added up from the SKUs of their parts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gpuledger.collectors.clients.gcp import TIMEOUT_SECONDS, call_google, default_credentials
from gpuledger.collectors.clients.http import paged
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.models.settings.sources import GcpPriceSource
from gpuledger.models.stored.hosts import PRICE_RECORDS

_COMPUTE_ENGINE = "services/6F81-5844-456A"
_PURCHASE_OPTIONS = {"OnDemand": "on_demand", "Preemptible": "spot"}
# The whole start must match, since reserved, custom and queued capacity is "OnDemand" too.
_PART = re.compile(
    r"(?:Spot Preemptible )?(.+?)(?: attached to Spot Preemptible VMs)?(?: running)?(?: in .+)?"
)
_LOCAL_SSD = "SSD backed Local Storage"
_HOURS_PER_UNIT = {"h": 1, "GiBy.h": 1, "GBy.h": 1, "GiBy.mo": 730}
_PLACES = Decimal("0.000001")


@dataclass(frozen=True)
class _Family:
    gpu_model: str
    gpu_skus: tuple[str, ...]
    """The spellings of its GPU's SKU."""
    series: str | None
    """How its core and memory SKUs start. None where the GPU's price covers the machine."""
    shapes: dict[str, tuple[int, int, int, int]]
    """By machine type: GPUs, cores, GiB of memory, GiB of local SSD that comes with it."""


def _scaled(
    pattern: str, gpu_counts: tuple[int, ...], cores: int, memory_gib: int, ssd_gib: int = 0
) -> dict[str, tuple[int, int, int, int]]:
    return {
        pattern.format(gpus=n, cores=n * cores): (n, n * cores, n * memory_gib, n * ssd_gib)
        for n in gpu_counts
    }


_SIZES = (1, 2, 4, 8)
_FAMILIES = (
    _Family(
        "A100 40GB",
        ("Nvidia Tesla A100 GPU",),
        "A2",
        {
            **_scaled("a2-highgpu-{gpus}g", _SIZES, 12, 85),
            **_scaled("a2-megagpu-16g", (16,), 6, 85),
        },
    ),
    _Family(
        "A100 80GB",
        ("Nvidia Tesla A100 80GB GPU",),
        "A2",
        _scaled("a2-ultragpu-{gpus}g", _SIZES, 12, 170, 375),
    ),
    _Family(
        "H100", ("Nvidia H100 80GB GPU",), "A3", _scaled("a3-highgpu-{gpus}g", _SIZES, 26, 234, 750)
    ),
    _Family(
        "H100",
        ("Nvidia H100 80GB Mega GPU", "Nvidia H100 80GB Plus GPU"),
        "A3Plus",
        _scaled("a3-megagpu-8g", (8,), 26, 234, 750),
    ),
    _Family("H200", ("H200 141GB GPU",), "A3Ultra", _scaled("a3-ultragpu-8g", (8,), 28, 369, 1500)),
    _Family("B200", ("A4 Nvidia B200 (1 gpu slice)",), None, _scaled("a4-highgpu-8g", (8,), 0, 0)),
    _Family(
        "L4",
        ("Nvidia L4 GPU",),
        "G2",
        {
            **{f"g2-standard-{cores}": (1, cores, 4 * cores, 0) for cores in (4, 8, 16, 32)},
            **_scaled("g2-standard-{cores}", _SIZES, 12, 48),
        },
    ),
    _Family(
        "RTX PRO 6000", ("RTX 6000 96GB",), "G4", _scaled("g4-standard-{cores}", _SIZES, 48, 180)
    ),
)


def _pull(source: GcpPriceSource, pull: Pull) -> Iterator[Batch]:
    """The cursor is the day of the last pull. Once a day is enough."""
    today = pull.now.date()
    if pull.cursor == today.isoformat():
        return
    prices = [
        {
            "provider": "gcp",
            "region": region,
            "instance_type": name,
            "gpu_model": family.gpu_model,
            "gpu_count": shape[0],
            "purchase_option": option,
            "per_hour": str(price.quantize(_PLACES)),
            "currency": source.currency,
            "priced_on": today,
        }
        for (region, option), parts in sorted(_part_prices(source).items())
        if region in source.regions or not source.regions
        for family in _FAMILIES
        for name, shape in family.shapes.items()
        if (price := _machine_price(family, shape, parts))
    ]
    if not prices:
        pull.warn(f"{pull.name}: Google lists no GPU prices for the regions asked for.")
    rows = Rows("gcp_prices", "Google Cloud price list", {PRICE_RECORDS: prices})
    yield Batch(rows=rows if prices else None, cursor=today.isoformat())


def _machine_price(
    family: _Family, shape: tuple[int, int, int, int], parts: dict[str, Decimal]
) -> Decimal | None:
    """None where a part has no price, since the sum of the others would be too low."""
    gpu = next((name for name in family.gpu_skus if name in parts), family.gpu_skus[0])
    names = (gpu, f"{family.series} Instance Core", f"{family.series} Instance Ram", _LOCAL_SSD)
    needed = {name: amount for name, amount in zip(names, shape, strict=True) if amount}
    if needed.keys() - parts.keys():
        return None
    return sum((parts[name] * amount for name, amount in needed.items()), Decimal(0))


def _part_prices(source: GcpPriceSource) -> dict[tuple[str, str], dict[str, Decimal]]:
    """By region and way of buying, what each part costs per hour."""
    found: dict[tuple[str, str], dict[str, Decimal]] = {}
    for sku in _skus(source):
        option = _PURCHASE_OPTIONS.get(sku.category.usage_type)
        part = _PART.fullmatch(sku.description)
        if not (option and part and sku.pricing_info):
            continue
        # Google files some spot SKUs, such as A4's, under OnDemand.
        option = "spot" if "Spot Preemptible" in sku.description else option
        terms = sku.pricing_info[-1].pricing_expression
        rates = (
            rate.unit_price.units + Decimal(rate.unit_price.nanos).scaleb(-9)
            for rate in terms.tiered_rates
        )
        # Skip a free first tier, which is not what a machine costs.
        price = next(filter(None, rates), None)
        if price and price > 0 and terms.usage_unit in _HOURS_PER_UNIT:
            for region in sku.service_regions:
                in_region = found.setdefault((region, option), {})
                in_region[part[1]] = price / _HOURS_PER_UNIT[terms.usage_unit]
    return found


def _skus(source: GcpPriceSource) -> Iterator[Any]:
    from google.cloud import billing_v1

    client = billing_v1.CloudCatalogClient(
        credentials=default_credentials(),
        transport="rest",
        client_options={"api_endpoint": source.endpoint_url},
    )

    # A page at a time, so that a retry does not start over.
    def page_after(token: str | None) -> tuple[Any, str]:
        request = {"parent": _COMPUTE_ENGINE, "currency_code": source.currency, "page_token": token}
        page = call_google(
            lambda: client.list_skus(request, retry=None, timeout=TIMEOUT_SECONDS),
            "the price catalogue",
            "the Cloud Billing API to be enabled in the credentials' project",
        )
        return page.skus, page.next_page_token

    return paged("Google's price catalogue", page_after)


COLLECTORS = (Collector(GcpPriceSource, _pull),)
