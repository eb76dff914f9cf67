"""The checks that follow from a view's declaration: its key, and its columns' ranges."""

import re
from collections.abc import Iterator

from gpuledger.models.database import identifier
from gpuledger.models.schema import TEXT, Column, Table
from gpuledger.pipelines.quality.check import Check, Expectation, between

_COLUMNS_MEANT_BY = {
    "attempt": ("attempt_key",),
    "attempt of a job or run": ("attempt_key",),
    "invoice month": ("month",),
    "closed month": ("month",),
    "commitment": ("provider", "commitment_id", "kind"),
    "kind of waste": ("category",),
    "threshold": ("name",),
}
_ALWAYS_KNOWN = ("month", "team", "category", "cost_basis")
_SIGNED = ("restatements",)


def key_of(view: Table) -> list[str]:
    """From the sentence that gives its grain. Empty where that names no columns."""
    if "all but the last two columns" in view.description:
        return view.column_names[:-2]
    grain = re.match(r"One row per (.+?)( that | in which |, after |[:.]|$)", view.description)
    key = [
        name
        for part in (re.split(", | and ", grain[1]) if grain else ())
        for name in _COLUMNS_MEANT_BY.get(part, (part.replace(" ", "_"),))
    ]
    return key if set(key) <= set(view.column_names) else []


def declared_checks(view: Table) -> Iterator[Check]:
    if key := key_of(view):
        columns = ", ".join(map(identifier, key))
        yield Check(
            f"{view.name}_key",
            view.name,
            "No two rows share a key.",
            f"select concat_ws(', ', {columns}) as subject, copies from ("
            f"select {columns}, count(*) as copies from {view.name} group by all "
            "order by copies desc limit 100)",
            (between("copies", 1, 1),),
            is_blocking=view.name in ("ledger", "runs"),
        )
    expectations = tuple(each for column in view.columns for each in _expected_of(view, column))
    if expectations:
        yield Check(
            f"{view.name}_ranges",
            view.name,
            "Each column holds what its declaration says.",
            _extremes(view, {each.column for each in expectations}),
            expectations,
            is_blocking=view.name == "ledger",
            remedy="Look for such values in the files that you loaded. If there are none, please "
            "report it.",
        )


def _expected_of(view: Table, column: Column) -> Iterator[Expectation]:
    name = column.name
    if view.name == "ledger" and name in _ALWAYS_KNOWN:
        yield Expectation("ExpectColumnValuesToNotBeNull", name, {}, "known")
    if column.sql_type == TEXT:
        if "YYYY-MM" in column.description:
            pattern = {"regex": r"^\d{4}-(?:0[1-9]|1[0-2])$"}
            yield Expectation("ExpectColumnValuesToMatchRegex", name, pattern, "a month")
        elif listed := re.match(r"([a-z_]+(?:(?:, | or )[a-z_]+)+)(\.|$)", column.description):
            values = {"value_set": re.split(", | or ", listed[1])}
            yield Expectation("ExpectColumnValuesToBeInSet", name, values, f"one of {listed[1]}")
    elif name.endswith("util_pct"):
        yield between(name, 0, 100)
    elif "from 0 to 1" in column.description:
        yield between(name, 0, 1)
    elif name.endswith(("gpu_hours", "gpu_count", "_mib")) and view.name not in _SIGNED:
        yield between(name, 0)


def _extremes(view: Table, names: set[str]) -> str:
    """Each combination of the text columns, with the least and greatest of the numbers. No value
    that breaks an expectation is lost, and millions of rows become hundreds."""
    cells = []
    for column in view.columns:
        name = identifier(column.name)
        if column.name not in names:
            continue
        if column.sql_type == TEXT:
            cells.append((name, name))
        else:
            # DuckDB puts NaN above all numbers, but pandas would take it for a missing value.
            high = f"if(isnan(max({name})::double), '-inf'::double, max({name})::double)"
            cells.append((f"[min({name})::double, {high}] as {name}", f"unnest({name}) as {name}"))
    inner, outer = (", ".join(parts) for parts in zip(*cells, strict=True))
    return f"select {outer} from (select {inner} from {view.name} group by all)"
