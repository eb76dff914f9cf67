"""What an hour of a host's GPU costs, for the janitor."""

from contextlib import suppress
from decimal import Decimal

from gpuledger.collectors.node.janitor import Price
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.sizing.machines import cheapest_rentals, find_gpu
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse

_LATEST_RATE = """
    select sum(cost), sum(gpu_hours), currency
    from ledger
    where lower(host) in (lower($host), lower(split_part($host, '.', 1)))
        and cost is not null and gpu_hours > 0
    group by day, currency
    order by day desc, currency
    limit 1
"""


def gpu_hour_price(home: Home, host: str, gpu_model: str | None) -> Price | None:
    with suppress(GpuledgerError), open_warehouse(home) as warehouse:
        for cost, gpu_hours, currency in warehouse.execute(_LATEST_RATE, {"host": host}).fetchall():
            rate = cost / Decimal(str(gpu_hours))
            return Price(rate, currency, "this host's latest rate in the ledger")
    catalogue = load_settings(home.settings_file).catalogue
    gpu = find_gpu(gpu_model or "", catalogue)
    prices = [
        Price(rental.per_hour / rental.gpus_per_machine, "USD", "the model's lowest list price")
        for rental in cheapest_rentals(0, 1, catalogue)
        if rental.gpu == gpu and rental.currency == "USD"
    ]
    return min(prices, default=None)
