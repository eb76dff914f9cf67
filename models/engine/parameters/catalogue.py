"""The catalogue of GPUs and machines."""

from pydantic import BaseModel

from gpuledger.models.database import Connection, Row, create_table
from gpuledger.models.schema import MONEY, TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.sizing.machines import built_in_rows, pattern_of


def _load_catalogue(connection: Connection, settings: Settings) -> None:
    """The user's entries come first, and the first entry that fits is used."""
    additions = settings.catalogue
    gpus = [
        {**_as_text(gpu), "pattern": pattern_of(gpu.name)} for gpu in additions.gpus
    ] + built_in_rows("gpus.csv")
    create_table(
        connection,
        "catalogue_gpus",
        {
            "position": "INTEGER",
            "name": TEXT,
            "pattern": TEXT,
            **dict.fromkeys(["memory_gib", "idle_power_w", "max_power_w", "fp16_tflops"], "DOUBLE"),
        },
        [{**row, "position": position} for position, row in enumerate(gpus)],
    )
    instances = [{**_as_text(each), "is_built_in": False} for each in additions.instances] + [
        {
            **row,
            "list_price_per_hour": row["list_usd_per_hour"],
            "currency": "USD",
            "is_built_in": True,
        }
        for row in built_in_rows("instances.csv")
    ]
    create_table(
        connection,
        "catalogue_instances",
        {
            "position": "INTEGER",
            **dict.fromkeys(["provider", "instance_type", "gpu_model", "region", "currency"], TEXT),
            "gpu_count": "DOUBLE",
            "list_price_per_hour": MONEY,
            "priced_on": "DATE",
            "is_built_in": "BOOLEAN",
        },
        [{**row, "position": position} for position, row in enumerate(instances)],
    )


def _as_text(entry: BaseModel) -> Row:
    return {name: None if value is None else str(value) for name, value in entry}


LOADERS = (_load_catalogue,)
