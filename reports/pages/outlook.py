"""What a GPU-hour costs, what the next months will cost, and whether to commit to more."""

from collections.abc import Iterator
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import (
    Block,
    Cell,
    Column,
    Heading,
    Line,
    Section,
    Table,
    Text,
    Tile,
)
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import elements as put
from gpuledger.reports.queries.figures import Part
from gpuledger.reports.queries.finance_figures import Books, in_unit, total_of
from gpuledger.reports.queries.planning import Offer, Replay, replay

_PRICES_SHOWN = 10
_OFFERS_SHOWN = 3
_QUARTER = 3
_ASSUMED_DISCOUNT = Decimal("0.3")
_TERM_MONTHS = 12
_TERMS = f"{_TERM_MONTHS} months at an assumed {_ASSUMED_DISCOUNT:.0%} discount"


def section(part: Part, books: Books) -> Section:
    unit, rows = part.unit, in_unit(books.prices, part.unit)
    spend: dict[str, Decimal] = {}
    for row in rows:
        name = put.provider_name(row["provider"])
        spend[name] = spend.get(name, Decimal(0)) + row["cost"]
    named = [
        f"{put.rounded(unit, cost)} went to {name}"
        for name, cost in sorted(spend.items(), key=lambda each: -each[1])
    ]
    blocks = [_prices(part, rows), *_forecast(unit, books), *_offers(part, books)]
    return Section("Prices and outlook", f"Of GPU spend, {formats.listed(named, 4)}", blocks)


def forecast_tile(unit: Unit, books: Books) -> Tile:
    if not (months := _months(unit, books)[:_QUARTER]):
        return Tile(
            "Forecast",
            "None made",
            "needs a week of priced data, and an open or newly closed month",
        )
    return Tile(
        "Forecast, next 3 months", put.rounded(unit, total_of(months, "forecast")), _span(months)
    )


def decisions(part: Part, books: Books) -> Iterator[str]:
    """For the first page."""
    unit = part.unit
    if not books.outlook:
        return
    near = [row for row in in_unit(books.outlook.lapses, unit) if row["is_near"]]
    near.sort(key=lambda row: -(row["monthly_cost"] or 0))
    yield from (_lapse(unit, row) for row in near[:2])
    if near[2:]:
        yield f"Within 90 days, {formats.counted(len(near[2:]), 'smaller commitment')} will end."
    cover = [
        f"{formats.percent(row['coverage_pct'] or 0, 100)} at {put.provider_name(row['provider'])}"
        + (
            ""
            if row["utilisation_pct"] is None
            else f" (where they were {formats.percent(row['utilisation_pct'], 100)} used)"
        )
        for row in books.outlook.cover
    ]
    if cover:
        yield (
            f"Commitment coverage of the GPU-hours that could be reserved, in "
            f"{formats.month(books.outlook.month)}: {formats.listed(cover, 4)}."
        )
    offers = _replays(unit, books)
    # The first page must not suggest reserving what an action would stop or shrink.
    if lean := [each for each in offers if (_waste_share(part, each) or 0) < _ASSUMED_DISCOUNT / 2]:
        best = lean[0]
        yield (
            f"What if: reserving {_kind(best)} for {_TERMS} commits "
            f"{put.rounded(unit, best.term_cost)}, and would have cut the bill by "
            f"{put.rounded(unit, best.monthly_saving)} a month. It breaks even at "
            f"{formats.percent(best.break_even_utilisation, 1)} use, and overlaps the actions."
        )
    elif offers:
        yield "Too much of the steady on-demand use is waste to reserve it yet."
    elif in_unit(books.on_demand, unit):
        yield "No on-demand GPUs ran steadily enough to be worth reserving."


def _lapse(unit: Unit, row: Row) -> str:
    extra = row["monthly_lapse_cost"]
    effect = "The bill has no on-demand price for it, so the cost of a lapse is not known"
    if extra is not None:
        amount = put.rounded(unit, abs(extra))
        effect = (
            f"Decide by then whether to renew: a lapse would cost {amount} a month more"
            if extra > 0
            else f"Let it lapse, or renew less: a lapse would cost {amount} a month less"
        )
    return (
        f"A {put.commitment_name(row['kind'])} of {put.rounded(unit, row['monthly_cost'])} in an "
        f"average month at {put.provider_name(row['provider'])} ends on "
        f"{formats.day(row['ends_on'])}. {effect}."
    )


def _prices(part: Part, rows: list[Row]) -> Table:
    unit, timed = part.unit, [row for row in rows if row["is_gpu_time"]]
    lines = [
        Line(
            [
                Cell(put.provider_name(row["provider"])),
                Cell(row["gpu_model"]) if row["gpu_model"] else put.absent("not known"),
                Cell((row["purchase_option"] or "not stated").replace("_", " ")),
                put.count(round(row["gpu_hours"] or 0)),
                put.amount(unit, row["cost"] / Decimal(row["gpu_hours"]))
                if row["gpu_hours"] and row["has_known_hours"]
                else put.DASH,
                put.round_amount(unit, row["cost"]),
            ]
        )
        for row in timed[:_PRICES_SHOWN]
    ]
    sums = {
        "Other GPUs": timed[_PRICES_SHOWN:],
        "Storage, transfer and unused commitments": [r for r in rows if not r["is_gpu_time"]],
        "GPU spend": rows,
    }
    for label, summed in sums.items():
        if summed:
            cost = put.round_amount(unit, total_of(summed, "cost"))
            cells = [Cell(label), *[put.BLANK] * 4, cost]
            lines.append(Line(cells, "sum" if summed is rows else "rest"))
    columns = [
        put.words("Provider", 2.3),
        put.words("GPU model"),
        put.words("Bought as", 0.9, True),
    ]
    return Table([*columns, put.minor("GPU-hours"), Column("Per GPU-hour"), Column("Spend")], lines)


def _months(unit: Unit, books: Books) -> list[Row]:
    return in_unit(books.outlook.forecast, unit) if books.outlook else []


def _span(months: list[Row]) -> str:
    first, last = (formats.short_month(months[at]["forecast_month"]) for at in (0, -1))
    return first if first == last else f"{first} to {last}"


def _forecast(unit: Unit, books: Books) -> Iterator[Block]:
    if not (months := _months(unit, books)):
        return
    quarter = months[:_QUARTER]

    def line(rows: list[Row]) -> Line:
        names = ("run_rate", "expiries", "planned", "forecast")
        error = put.BLANK
        if len(rows) == 1:
            tests, pct = rows[0]["back_tests"], rows[0]["error_pct"]
            error = put.absent("not tested yet")
            if pct is not None:
                error = Cell(f"{formats.percent(pct, 100)} in {formats.counted(tests, 'test')}")
        amounts = (put.round_amount(unit, total_of(rows, name)) for name in names)
        return Line([Cell(_span(rows)), *amounts, error], "sum" if rows is quarter else "")

    yield Heading(
        f"The next three months are forecast at {put.rounded(unit, total_of(quarter, 'forecast'))}"
    )
    titles = ("If commitments lapse", "Planned work")
    columns = [put.words("Months"), put.minor("At the present pace"), *map(put.minor, titles)]
    lines = [*(line([row]) for row in quarter), line(quarter), line(months)]
    yield put.without_empty_columns(
        Table([*columns, Column("Forecast"), Column("Past error")], lines, is_sortable=False)
    )
    note = "The present pace is that of the last four weeks. No saving from the actions is assumed."
    if unpriced := months[-1]["unpriced_expiries"]:
        note += (
            f" It leaves out the lapse of {formats.counted(unpriced, 'commitment')} with no price."
        )
    yield Text(note, "note")


def _replays(unit: Unit, books: Books) -> list[Replay]:
    replays = []
    for use in in_unit(books.on_demand, unit):
        if use["steady_gpus"]:
            price = use["per_gpu_hour"] * (1 - _ASSUMED_DISCOUNT)
            replays.append(replay(Offer(use["steady_gpus"], price, _TERM_MONTHS), [use]))
    return sorted((each for each in replays if each.saving > 0), key=lambda each: -each.saving)


def _kind(offer: Replay) -> str:
    gpus = formats.counted(offer.offer.gpus, f"{offer.gpu_model or ''} GPU".strip())
    return f"{gpus} at {put.provider_name(offer.provider)}"


def _waste_share(part: Part, offer: Replay) -> Decimal | None:
    for model in part.gpu_models:
        if model.label == offer.gpu_model and model.waste is not None and model.total > 0:
            return model.waste / model.total
    return None


def _offers(part: Part, books: Books) -> Iterator[Block]:
    unit = part.unit
    if not (offers := _replays(unit, books)[:_OFFERS_SHOWN]):
        return
    yield Heading(f"What if steady on-demand use were reserved for {_TERMS}")
    lines = [
        Line(
            [
                Cell(_kind(each)),
                put.share(_waste_share(part, each), 1),
                put.amount(unit, each.offer.per_gpu_hour),
                put.amount(unit, each.break_even_price),
                put.share(each.break_even_utilisation, 1),
                put.round_amount(unit, each.term_cost),
                put.round_amount(unit, each.monthly_saving),
            ]
        )
        for each in offers
    ]
    titles = (
        "Waste on this model",
        "Price per GPU-hour",
        "Break-even price",
        "Break-even use",
        "Committed",
    )
    yield Table([put.words("GPUs"), *map(put.minor, titles), Column("Lower bill a month")], lines)
    yield Text(
        "Each is replayed on up to twelve months of past bills, idle hours included. It is an "
        "alternative to the actions on the same machines, and is not in their total: cut waste "
        "first, then reserve what remains.",
        "note",
    )
