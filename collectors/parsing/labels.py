"""Labels in the rows that SQL reads from a file."""

from collections.abc import Sequence

from gpuledger.collectors.node.labels import MAX_LABELS, labels_text
from gpuledger.collectors.parsing.cells import Field
from gpuledger.collectors.parsing.layouts import Layout
from gpuledger.models.database import Connection, create_table_of_columns, identifier


def extra_fields(layout: Layout, fields: Sequence[Field]) -> list[Field]:
    """One for each column that none of `fields` reads."""
    taken = {layout.position(*field.spellings) for field in fields}
    extras = [(place, name) for place, name in enumerate(layout.columns) if place not in taken]
    return [
        Field(f"label_{place}", headers=(name,), is_id=True, position=place, is_extra=True)
        for place, name in extras[: 4 * MAX_LABELS]
    ]


def with_labels(connection: Connection, table: str, extras: Sequence[Field]) -> str:
    """SQL for the table with a column `labels`, made from its extra columns."""
    if not extras:
        return f"(select *, null::varchar as labels from {table})"
    cells = f"[{', '.join(identifier(field.name) for field in extras)}]"
    keys = [field.headers[0] for field in extras]
    found = connection.execute(f"select distinct {cells} from {table}").fetchall()
    columns = {
        "label_cells": [values for (values,) in found],
        "labels": [labels_text(zip(keys, values, strict=True)) for (values,) in found],
    }
    types = {"label_cells": "VARCHAR[]", "labels": "VARCHAR"}
    create_table_of_columns(connection, "kept_labels", types, columns)
    return f"(from {table} left join kept_labels on label_cells is not distinct from {cells})"
