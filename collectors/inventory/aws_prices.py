"""On-demand and spot prices of EC2's GPU machines, for Linux on shared hardware."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from statistics import mean
from typing import Any

from gpuledger.collectors.clients.aws import AwsAccount, as_stored_time, aws_errors
from gpuledger.collectors.clients.failures import Failures, well_formed
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.inventory.ec2_types import gpu_types
from gpuledger.models.database import Row
from gpuledger.models.settings.sources import AwsPriceSource
from gpuledger.models.stored.hosts import PRICE_RECORDS

_PLAIN_LINUX = {
    "instanceFamily": "GPU instance",
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_SPOT_WINDOW = timedelta(days=1)
_PLACES = Decimal("0.000001")


def _pull(source: AwsPriceSource, pull: Pull) -> Iterator[Batch]:
    """The cursor holds the day on which each region was priced. Once a day is enough."""
    account = AwsAccount(source)
    cursor, today = dict(pull.cursor or {}), pull.now.date().isoformat()
    failures = Failures()
    prices: list[Row] = []
    for region in source.regions or [account.region]:
        if cursor.get(region) != today:
            with failures.kept(), well_formed(f"the prices of {region}"):
                prices += _prices_in(account, region, pull)
                cursor[region] = today
    rows = Rows("aws_prices", "AWS price list", {PRICE_RECORDS: prices}) if prices else None
    yield Batch(rows=rows, cursor=cursor)
    failures.raise_any()


def _prices_in(account: AwsAccount, region: str, pull: Pull) -> list[Row]:
    ec2 = account.client("ec2", region)
    types = gpu_types(ec2, region)
    is_china = region.startswith("cn-")
    # The price list is served from a few regions only, for all the others.
    pricing = account.client("pricing", "cn-northwest-1" if is_china else "us-east-1")
    currency = "CNY" if is_china else "USD"
    by_option = {
        "on_demand": _on_demand(pricing, region, currency),
        "spot": _spot(ec2, region, sorted(types), pull.now) if types else {},
    }
    if not any(by_option.values()):
        pull.warn(f"{pull.name}: AWS lists no GPU prices in {region}.")
    return [
        {
            "provider": "aws",
            "region": region,
            "instance_type": name,
            **types[name],
            "purchase_option": option,
            "per_hour": str(price.quantize(_PLACES)),
            "currency": currency,
            "priced_on": pull.now.date(),
        }
        for option, prices in by_option.items()
        for name, price in sorted(prices.items())
        if name in types
    ]


def _on_demand(pricing: Any, region: str, currency: str) -> dict[str, Decimal]:
    filters = [
        {"Type": "TERM_MATCH", "Field": field, "Value": value}
        for field, value in {**_PLAIN_LINUX, "regionCode": region}.items()
    ]
    with aws_errors("pricing:GetProducts", f"the price list of {region}"):
        pages = pricing.get_paginator("get_products").paginate(
            ServiceCode="AmazonEC2", Filters=filters
        )
        offers = [
            json.loads(text, parse_float=Decimal)
            for page in pages
            for text in page.get("PriceList", [])
        ]
    return {
        offer["product"]["attributes"]["instanceType"]: price
        for offer in offers
        for term in offer.get("terms", {}).get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        # A type that is sold only in Capacity Blocks is listed at 0.
        if (price := Decimal(str(dimension["pricePerUnit"].get(currency, 0)))) > 0
    }


def _spot(ec2: Any, region: str, names: list[str], now: datetime) -> dict[str, Decimal]:
    """The mean over the last day and the region's zones. AWS gives only the changes."""
    start = now - _SPOT_WINDOW
    changes: defaultdict[tuple[str, str], dict[datetime, Decimal]] = defaultdict(dict)
    with aws_errors("ec2:DescribeSpotPriceHistory", f"the spot prices of {region}"):
        pages = ec2.get_paginator("describe_spot_price_history").paginate(
            InstanceTypes=names,
            ProductDescriptions=["Linux/UNIX"],
            StartTime=start.replace(tzinfo=UTC),
            EndTime=now.replace(tzinfo=UTC),
        )
        for change in (each for page in pages for each in page.get("SpotPriceHistory", [])):
            if (price := Decimal(change["SpotPrice"])) > 0:
                in_zone = changes[change["InstanceType"], change["AvailabilityZone"]]
                in_zone[as_stored_time(change["Timestamp"])] = price
    zone_means = defaultdict(list)
    for (name, _), prices in changes.items():
        zone_means[name].append(_mean_over_time(prices, start, now))
    return {name: mean(means) for name, means in zone_means.items()}


def _mean_over_time(prices: dict[datetime, Decimal], start: datetime, end: datetime) -> Decimal:
    moments = sorted(prices)
    seconds = [
        max(0, (min(until, end) - max(since, start)) // timedelta(seconds=1))
        for since, until in zip(moments, [*moments[1:], end], strict=True)
    ]
    if not sum(seconds):
        return prices[moments[-1]]
    weighted = (prices[moment] * held for moment, held in zip(moments, seconds, strict=True))
    return sum(weighted, Decimal(0)) / sum(seconds)


COLLECTORS = (Collector(AwsPriceSource, _pull),)
