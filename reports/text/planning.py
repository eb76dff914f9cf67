"""The forecast, commitments and the worth of an offer, for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.formats import Unit
from gpuledger.reports.queries.finance_figures import total_of
from gpuledger.reports.queries.planning import Outlook, Replay
from gpuledger.reports.render.tables import printable, text_table


def describe_outlook(outlook: Outlook, uses: Sequence[Row], months: int) -> str:
    ahead = [row for row in outlook.forecast if row["months_ahead"] <= months]
    sections = [
        _forecast(Unit(True, currency), list(rows))
        for currency, rows in groupby(ahead, key=lambda row: row["currency"])
    ] or ["A forecast needs a week of priced data."]
    if outlook.cover:
        rows = [
            [row["provider"], _percent(row["coverage_pct"]), _percent(row["utilisation_pct"])]
            for row in outlook.cover
        ]
        headings = ["provider", "hours under commitment", "commitments used"]
        sections.append(_table(f"Commitments in {formats.month(outlook.month)}", headings, rows))
    if outlook.lapses:
        sections.append("\n".join(map(lapse, outlook.lapses)))
    if uses:
        headings = ["GPUs", "in 95% of hours", "at most", "per GPU-hour"]
        rows = [
            [
                f"{use['gpu_model'] or 'unknown model'} at {use['provider']}",
                f"{use['steady_gpus']:,}",
                f"{use['peak_gpus']:,}",
                Unit(True, use["currency"]).cell(use["per_gpu_hour"]),
            ]
            for use in uses
        ]
        sections.append(_table("On demand, over the last 12 months", headings, rows))
        sections.append("To test an offer: gpuledger plan --gpus N --price RATE --term MONTHS")
    return printable("\n\n".join(sections))


def lapse(commitment: Row) -> str:
    unit, extra = Unit(True, commitment["currency"]), commitment["monthly_lapse_cost"]
    if extra is None:
        effect = "What a lapse would cost needs the discount (`commitment_discount_pct`)"
    else:
        change = "cost {} a month more" if extra >= 0 else "save {} a month"
        effect = f"Letting it lapse would {change.format(unit.phrase(abs(extra)))}"
    return (
        f"A {commitment['kind'].replace('_', ' ')} of {unit.phrase(commitment['monthly_cost'])} a "
        f"month at {commitment['provider']} ends on {formats.day(commitment['ends_on'])}. {effect}."
    )


def describe_replay(replay: Replay) -> str:
    return printable("\n".join(replay_sentences(replay)))


def replay_sentences(replay: Replay) -> Iterator[str]:
    unit, offer = Unit(True, replay.currency), replay.offer
    gpus = formats.counted(offer.gpus, f"more {replay.gpu_model or ''} GPU".replace("  ", " "))
    yield (
        f"{gpus} from {replay.provider} at {unit.cell(offer.per_gpu_hour)} a GPU-hour would have "
        f"{'saved' if replay.saving >= 0 else 'lost'} {unit.phrase(abs(replay.saving))} "
        f"over the last {formats.counted(max(1, round(replay.hours / 24)), 'day')}, or "
        f"{unit.phrase(abs(replay.monthly_saving))} a month."
    )
    yield (
        f"They would have cost {unit.phrase(replay.fees)}, replaced "
        f"{unit.phrase(replay.avoided_cost)} of on-demand spend, and been "
        f"{formats.percent(replay.utilisation, 1)} used."
    )
    yield (
        f"Break-even is at {formats.percent(replay.break_even_utilisation, 1)} use, or at a "
        f"price of {unit.cell(replay.break_even_price)}."
    )
    repaid = (
        f"That is repaid if use goes on as it has for {replay.break_even_months:.1f} months."
        if replay.saving >= 0
        else "Use as it has been would not repay that within the term."
    )
    term = formats.counted(offer.term_months, "month")
    yield f"A term of {term} commits {unit.phrase(replay.term_cost)}. {repaid}"
    if replay.is_spread:
        yield "This bill is not hourly, so use looks steadier than it may have been."


def _forecast(unit: Unit, months: list[Row]) -> str:
    rows = [
        [
            formats.short_month(row["forecast_month"]),
            *(unit.cell(row[name]) for name in ("run_rate", "expiries", "planned", "forecast")),
            "not tested yet"
            if row["error_pct"] is None
            else f"{_percent(row['error_pct'])} in {formats.counted(row['back_tests'], 'test')}",
        ]
        for row in months
    ]
    title = (
        f"GPU spend in the {formats.counted(len(months), 'month')} after "
        f"{formats.month(months[0]['month'])}: {unit.phrase(total_of(months, 'forecast'))}"
    )
    headings = ["month", "run rate", "expiries", "planned", "forecast", "past error"]
    unpriced = months[-1]["unpriced_expiries"]
    note = f"\nIt leaves out the lapse of {formats.counted(unpriced, 'commitment')}, with no price."
    return _table(title, headings, rows) + note * bool(unpriced)


def _percent(pct: float | None) -> str:
    return "none" if pct is None else formats.percent(pct, 100)


def _table(title: str, headings: list[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join([title, *text_table(rows, headings, right_aligned=range(1, len(headings)))])
