"""The thresholds, as SQL variables."""

from typing import Any

from gpuledger.models.database import Connection, create_table
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.settings.thresholds import Thresholds

_MS_PER_UNIT = {"minutes": 60_000, "hours": 3_600_000}


def _load_variables(connection: Connection, settings: Settings) -> None:
    """Durations arrive in milliseconds: `idle_minutes` is `getvariable('idle_ms')`."""
    variables: dict[str, Any] = {
        "assumed_currency": settings.assumed_currency or "",
        "team_tag_keys": ["", *settings.teams.tag_keys],  # never empty, so that it has a type
    }
    for name, value in settings.thresholds.model_dump().items():
        stem, _, unit = name.rpartition("_")
        if unit in _MS_PER_UNIT:
            variables[f"{stem}_ms"] = round(value * _MS_PER_UNIT[unit])
        else:
            variables[name] = value
    for name, value in variables.items():
        connection.execute(f"set variable {name} = ?", [value])
    create_table(
        connection,
        "threshold_settings",
        {"position": "INTEGER", "name": TEXT, "value": "DOUBLE", "description": TEXT},
        [
            {
                "position": position,
                "name": name,
                "value": value,
                "description": Thresholds.model_fields[name].description,
            }
            for position, (name, value) in enumerate(settings.thresholds)
        ],
    )


LOADERS = (_load_variables,)
