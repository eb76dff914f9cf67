"""Prints docs/data-dictionary.md from the declarations of the views."""

from gpuledger.models.views import VIEWS


def data_dictionary() -> str:
    lines = [
        "# Data dictionary",
        "",
        "The views of `warehouse.duckdb`. Times are UTC, and NULL means unknown.",
        "`make docs` writes this page from `models/views/`.",
    ]
    for view in VIEWS:
        lines += ["", f"## {view.name}", "", f"{view.description}.", ""]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{column.name}` | {column.sql_type} | {column.description} |"
            for column in view.columns
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(data_dictionary())
