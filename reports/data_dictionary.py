"""Prints docs/data-dictionary.md from the declarations of the views."""

from gpuledger.models.schema import Table
from gpuledger.models.views import VIEWS


def data_dictionary() -> str:
    lines = [
        "# Data dictionary",
        "",
        "The views of `warehouse.duckdb`. Times are UTC, and NULL means unknown.",
        "Each view's key and each column's rules are [checked](operations.md#checks). In a key,",
        "NULL counts as a value.",
        "`make docs` writes this page from `models/views/`.",
    ]
    for view in VIEWS:
        lines += ["", f"## {view.name}", "", f"{view.description}.", "", _key(view), ""]
        lines += ["| Column | Type | Meaning | Must be |", "|---|---|---|---|"]
        lines += [
            f"| `{column.name}` | {column.sql_type} | {column.description} | "
            f"{'; '.join(column.rules.values())} |"
            for column in view.columns
        ]
    return "\n".join(lines)


def _key(view: Table) -> str:
    key = ", ".join(f"`{name}`" for name in view.key) or "none"
    return f"Key: {key}." + (f" {view.key_note}." if view.key_note else "")


if __name__ == "__main__":
    print(data_dictionary())
