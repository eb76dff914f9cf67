"""AWS Cost Explorer's download: a row for each period, and a column for each group."""

import re

from gpuledger.collectors.parsing.cells import Cells, Field, RowRule
from gpuledger.collectors.parsing.layouts import Head, Layout, header_key
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.models.database import fetch_value, literal
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES

_TOTAL = re.compile(r"Total costs? ?\(\$\)", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.+?) ?\(([^()]*)\)")
_GROUPINGS = {
    "service": "service",
    "instancetype": "instance_type",
    "usagetype": "usage_type",
    "apioperation": "operation",
    "region": "region",
    "resource": "resource_id",
}


def _layout_of(head: Head) -> Layout | None:
    if head.is_parquet or not _TOTAL.search("".join(head.lines[:12])):
        return None
    for layout in head.layouts_with_header():
        groups = list(filter(None, layout.columns[1:]))
        first_row = "".join(head.lines[layout.lines_before_rows :][:1])
        # Other providers' tables may have a total column too, but not this row of totals.
        has_totals = re.match(rf'"?({re.escape(layout.columns[0])} )?total\b', first_row, re.I)
        is_grouped = header_key(layout.columns[0]) in _GROUPINGS
        if any(map(_TOTAL.fullmatch, groups)) and (
            has_totals or (is_grouped and all(map(_WITH_UNIT.fullmatch, groups)))
        ):
            return layout
    return None


def _read(reading: Reading) -> None:
    reading.layout = layout = _layout_of(reading.head) or reading.layout
    # With usage in the chart, there are also columns in other units.
    groups = {
        position: found[1]
        for position, column in enumerate(layout.columns[1:], 1)
        if (found := _WITH_UNIT.fullmatch(column)) and found[2] == "$"
    }
    total = next(position for position in groups if _TOTAL.fullmatch(layout.columns[position]))
    del groups[total]
    if any(re.match(r"\d{4}-\d\d", name) for name in groups.values()):
        raise GpuledgerError(
            f"{reading.file} has its dates across the top. Download it from Cost Explorer again."
        )
    fields = [
        Field("started_at", "time", position=0),
        Field("total", "money", position=total),
        *(Field(f"cost_{position}", "money", position=position) for position in groups),
    ]
    # The first row holds each group's total.
    undated = RowRule("started_at is null and record > 1", "started_at", "needs a date")
    Cells(reading, fields, [undated], "{0} ilike '%total'", is_utc=True).refuse_bad_rows()
    period = fetch_value(
        reading.connection,
        """
        select case
            when bool_or(started_at <> date_trunc('day', started_at)) then 'hour'
            when count(started_at) > 1 and count(distinct date_trunc('month', started_at))
                = count(started_at) and max(started_at) - min(started_at) > interval 1 day
                or bool_and(day(started_at) = 1) then 'month'
            else 'day'
        end
        from cells
        """,
    )
    costs = [f"cost_{position}" for position in groups]
    # A download with no grouping has only the total. Rounding leaves a remainder of under a cent.
    rest = f"total - coalesce(list_sum([{', '.join([*costs, '0'])}]), 0)"
    names = [*map(literal, groups.values()), "'Other'"]
    grouping = _GROUPINGS.get(header_key(layout.columns[0]))
    named = (
        f"if(name = 'Other' or name ilike 'No %', null, name) as {grouping}," if grouping else ""
    )
    reading.queries[BILL_LINES] = f"""
        select
            'aws' as provider, {named}
            name as description,
            strftime(started_at, '%Y-%m') as month,
            if(name = 'Tax', 'Tax', 'Usage') as charge_type,
            cost < 0 as is_correction,
            false as is_unused,
            if(name like '%SpotUsage%', 'spot', null) as purchase_option,
            started_at,
            date_trunc('{period}', started_at) + interval 1 {period} as ended_at,
            'USD' as currency,
            cost as billed_cost,
            cost as effective_cost
        from (
            select started_at, unnest([{", ".join(names)}]) as name,
                unnest([{", ".join([*costs, f"if(abs({rest}) < 0.01, null, {rest})"])}]) as cost
            from cells where started_at is not null
        )
        where cost <> 0
    """
    if grouping not in ("instance_type", "usage_type"):
        reading.warnings.append(
            f"it is grouped by {layout.columns[0]}, which does not show the GPUs, so all of it "
            "counts as non_gpu. Group by instance type or usage type."
        )


READERS = (
    Reader(
        "cost_explorer",
        "AWS Cost Explorer download",
        (),
        _read,
        options=("date_order", "decimal_mark"),
        is_bill=True,
        sniffs=lambda head: _layout_of(head) is not None,
    ),
)
