"""The command that looks ahead."""

from decimal import Decimal
from typing import Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption, warn_if_behind
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


@app.command()
def plan(
    context: typer.Context,
    months: Annotated[int, typer.Option(min=1, max=12, metavar="N", help="How far ahead.")] = 6,
    gpus: Annotated[
        int | None,
        typer.Option(min=1, max=10**7, metavar="N", help="Test an offer of N more GPUs."),
    ] = None,
    price: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Its price per GPU-hour, in the bill's currency."),
    ] = None,
    term: Annotated[int, typer.Option(min=1, max=120, metavar="MONTHS", help="Its length.")] = 12,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Its GPU model.")] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose on-demand GPUs it would replace.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Forecast spend, show what expires, or test a commitment on your own history."""
    from gpuledger.pipelines.storage.warehouse import is_simulated, open_warehouse
    from gpuledger.reports.queries.planning import Offer, read_on_demand_use, read_outlook, replay
    from gpuledger.reports.text.planning import describe_outlook, describe_replay

    offer = None
    if (gpus, price, model, provider) != (None,) * 4:
        if gpus is None or price is None or not 0 < price < 10**9:
            raise GpuledgerError("An offer needs --gpus, and a --price per GPU-hour above 0.")
        offer = Offer(gpus, Decimal(str(price)), term, model, provider)
    place = Home.at(home or context.obj)
    warn_if_behind(place)
    with open_warehouse(place) as warehouse:
        uses = read_on_demand_use(warehouse)
        if offer:
            text = describe_replay(replay(offer, uses))
        elif outlook := read_outlook(warehouse):
            text = describe_outlook(outlook, uses, months)
        else:
            raise GpuledgerError("Nothing has a price yet. Load a bill, or give a [[rate_card]].")
        print("This is simulated data.\n" * is_simulated(warehouse) + text)
