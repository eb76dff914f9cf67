"""Method and data quality."""

from collections.abc import Iterator
from decimal import Decimal

from gpuledger.reports import formats
from gpuledger.reports.categories import (
    PLAIN,
    fill_of,
)
from gpuledger.reports.document import (
    Block,
    Cell,
    Column,
    Folded,
    Heading,
    Line,
    Section,
    Table,
    Text,
)
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import charts
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages.privacy import Withhold
from gpuledger.reports.queries.figures import Figures
from gpuledger.reports.queries.finance_figures import Books

_NOTICES_SHOWN = 12
# Any other subject may be a host, machine or file, and so be named after a person.
_IMPERSONAL_NOTICES = (
    *("unknown_gpu_type", "fee_not_spread", "no_resource_ids", "no_list_price", "free_gpu_hours"),
    *("one_azure_export", "invoice_differs", "invoice_without_export", "no_exchange_rate"),
    *("unknown_team", "budget_in_other_currency", "restated"),
)
_THRESHOLD_UNITS = {"pct": "%", "minutes": " min", "hours": " h", "days": " days"}
_GAPS = {
    "unmatched_resource": "Billed machine with no monitoring or job records",
    "unmatched_host": "Machine that was not found on any bill",
}
_GLOSSARY = {
    "GPU-hour": "One GPU for one hour",
    "Effective cost": "Net of discounts, with each prepayment spread over the hours that it bought",
    "On demand, spot": "Rented by the hour: at the full price, or cheaply with a risk of eviction",
    "Commitment": "A savings plan, reservation or contract: a discount for a promise to pay",
    "Export": "The provider's itemised bill",
    "Run, job": "One piece of work on GPUs. A checkpoint is its progress, saved",
    "GPU samples": "Readings of how busy each GPU is. Time with none is not monitored",
}
_METHOD = (
    "Spend is effective cost: amortised and net of discounts. A GPU machine's whole price belongs "
    "to its GPUs, in equal shares. Each GPU-second has one category, so waste is part of the spend "
    "and never adds to it. Time with no samples is never called idle, unless the scheduler shows "
    "that no job held it. Months are invoice months, and days are UTC. Outside the reconciliation "
    "and the chargeback, each amount is rounded on its own, so a column may miss its total by a "
    "cent or two."
)


def section(figures: Figures, books: Books, withhold: Withhold) -> Section:
    glossary = [Line([Cell(word), Cell(meaning)]) for word, meaning in _GLOSSARY.items()]
    blocks = [
        *_coverage(figures),
        *_files(figures),
        *_notices(figures, withhold),
        *_overrides(books, withhold),
        *_rates(books),
        Heading("How the figures are made"),
        Text(_METHOD),
        Table([put.words("Word"), put.words("Meaning", 4)], glossary, is_sortable=False),
        *_thresholds(figures),
    ]
    return Section("Method and data quality", _monitored(figures), blocks)


def _monitored(figures: Figures) -> str:
    if not (sampled := figures.coverage("sampled_gpu_hours")):
        return "No GPU time was monitored"
    return f"{formats.percent(sampled, figures.coverage('gpu_hours'))} of GPU-hours were monitored"


def _coverage(figures: Figures) -> Iterator[Block]:
    if not figures.coverage("sampled_gpu_hours"):
        yield Text(
            "Measuring idle and over-provisioned GPUs needs GPU samples from these machines.",
            "callout",
        )
        return
    found = {row["day"]: row for row in figures.coverage_by_day}
    days, remark = charts.calendar(sorted(found))
    sampled, paid = (
        [Decimal(found[day][column] if day in found else 0) for day in days]
        for column in ("sampled_gpu_hours", "gpu_hours")
    )
    rest = [round(whole - seen, 6) for whole, seen in zip(paid, sampled, strict=True)]
    yield charts.stacked(
        f"GPU-hours by day{remark}",
        charts.day_labels(days),
        [("Monitored", PLAIN, sampled), ("Not monitored", fill_of("unobserved"), rest)],
        Unit(is_money=False),
        has_totals=False,
    )
    if held := figures.coverage("run_gpu_hours"):
        total = figures.coverage("gpu_hours")
        share = formats.percent(held, total)
        yield Text(f"Recorded runs held {share} of the {formats.hours(total)} GPU-hours.", "note")


def _files(figures: Figures) -> Iterator[Block]:
    files = formats.counted(sum(row["files"] for row in figures.files), "file")
    yield Heading(f"The ledger rests on {files}")
    lines = [
        Line(
            [
                Cell(row["label"]),
                Cell(", ".join(row["gives"])),
                put.count(row["files"]),
                put.count(None if "job logs" in row["gives"] else row["rows_read"]),
                put.count(row["rows_skipped"]),
            ]
        )
        for row in figures.files
    ]
    titles = ("Files", "Rows read", "Bad rows skipped")
    yield Table(
        [
            put.words("Source, for all months"),
            put.words("Gives", is_minor=True),
            *map(Column, titles),
        ],
        lines,
    )


def _notices(figures: Figures, withhold: Withhold) -> Iterator[Block]:
    if not figures.notices:
        return
    # A warning about a file quotes from it, so these are only counted.
    files = {name for row in figures.notices if row["kind"] == "file" for name in row["subjects"]}
    notices = [row for row in figures.notices if row["kind"] != "file"]
    notices.sort(key=lambda row: not row["is_warning"])
    lines = [
        Line(
            [
                Cell(
                    _GAPS.get(row["kind"])
                    or formats.sentence_case(row["kind"].replace("_", " ").replace("gpu", "GPU")),
                    note=formats.listed(row["subjects"], 3)
                    if row["kind"] in _IMPERSONAL_NOTICES
                    else withhold(formats.listed(row["subjects"]))
                    if row["kind"] == "skipped_file"
                    else "",
                ),
                Cell(prose=[withhold(row["message"])]),
                put.count(len(row["subjects"])),
            ]
        )
        for row in notices[:_NOTICES_SHOWN]
    ]
    if files:
        message = "Something was assumed or skipped in reading it."
        lines.append(Line([Cell("File with a warning"), Cell(message), put.count(len(files))]))
    yield Heading("Some of the input is incomplete or unsure")
    columns = [put.words("Gap"), put.words("What it means", 3), Column("Cases")]
    yield Table(columns[::2], [Line(line.cells[::2]) for line in lines])
    yield Folded("For engineers: what each means", Table(columns, lines))
    rest = len(notices[_NOTICES_SHOWN:])
    more = f", and {rest:,} more" if rest else ""
    yield Text(f"Whoever runs gpuledger can list each case by name{more}.", "note")


def _overrides(books: Books, withhold: Withhold) -> Iterator[Block]:
    if not books.overrides:
        return
    lines = []
    for row in books.overrides:
        unit = Unit(True, row["currency"])
        unpriced = f"{formats.hours(row['gpu_hours'])} GPU-hours" if row["gpu_hours"] else "nothing"
        cells = [
            put.count(row["override_number"]),
            Cell(withhold(row["reason"])),
            put.category_name(row["category"]),
            put.day(row["expires"]),
            put.amount(unit, row["cost"], put.absent(unpriced)),
            put.amount(unit, row["found_waste_cost"]),
        ]
        lines.append(Line(cells))
    count = len({row["override_number"] for row in books.overrides})
    yield Heading(f"People have overruled the rules in {formats.counted(count, 'case')}")
    columns = [Column("No."), put.words("Reason", 2), put.words("Counted as", is_minor=True)]
    yield Table([*columns, Column("Expires"), Column("Covers"), put.minor("Was waste")], lines)
    yield Text(
        "Each override's author, and the runs or machines that it names, are on the team's page.",
        "note",
    )


def _rates(books: Books) -> Iterator[Block]:
    if not books.rates:
        return
    lines = [
        Line(
            [
                put.month(row["month"]),
                Cell(f"1 {row['currency']}"),
                Cell(f"{row['rate'].normalize():f} {row['reporting_currency']}"),
            ]
        )
        for row in books.rates
    ]
    yield Heading("Other currencies are converted at the exchange rates that were given")
    yield Table([put.words("Month"), put.words("Currency"), Column("Rate")], lines)


def _thresholds(figures: Figures) -> Iterator[Block]:
    if not figures.sources & {"GPU samples", "job records"}:
        return
    lines = [
        Line(
            [
                Cell(row["description"]),
                Cell(f"{row['value']:g}{_THRESHOLD_UNITS.get(row['name'].split('_')[-1], '')}"),
            ]
        )
        for row in figures.thresholds
    ]
    table = Table([put.words("Threshold in force"), Column("Value")], lines, is_sortable=False)
    yield Folded("For engineers: the thresholds in force", table)
