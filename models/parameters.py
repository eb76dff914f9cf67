"""Puts the settings and the catalogue where the SQL models can read them."""

import csv
import re
from collections.abc import Sequence
from decimal import Decimal
from importlib.resources import files
from typing import Any

from pydantic import BaseModel

from gpuledger.models.database import Connection, Row, create_table
from gpuledger.models.schema import MONEY, TEXT
from gpuledger.models.settings import BUILT_IN_KIND_RULES, Catalogue, Settings, Thresholds

_PATTERNS = "VARCHAR[]"
_DATED = {"position": "INTEGER", "valid_from": "DATE", "valid_to": "DATE"}
_MS_PER_UNIT = {"minutes": 60_000, "hours": 3_600_000}


def load_parameters(connection: Connection, settings: Settings) -> None:
    _load_variables(connection, settings)
    _load_rules(connection, settings)
    _load_catalogue(connection, settings.catalogue)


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


def _load_rules(connection: Connection, settings: Settings) -> None:
    create_table(
        connection,
        "rate_card",
        {
            **_DATED,
            "per_gpu_hour": MONEY,
            "hosts": _PATTERNS,
            "gpu_count": "INTEGER",
            **dict.fromkeys(["currency", "cluster", "gpu_model", "team"], TEXT),
        },
        _numbered(settings.rate_card),
    )
    run_patterns = dict.fromkeys(["user", "run_team", "job_name"], _PATTERNS)
    create_table(
        connection,
        "team_rules",
        {
            **_DATED,
            **run_patterns,
            **dict.fromkeys(["experiment", "host", "resource_id", "account"], _PATTERNS),
            "team": TEXT,
            "tag": TEXT,
            "only_if_unowned": "BOOLEAN",
        },
        _numbered(settings.teams.rules),
    )
    create_table(
        connection,
        "team_aliases",
        {"spelling": TEXT, "team": TEXT},
        [
            {"spelling": spelling, "team": team}
            for spelling, team in {
                spelling.lower(): team for spelling, team in settings.teams.aliases.items()
            }.items()
        ],
    )
    create_table(
        connection,
        "kind_rules",
        {"position": "INTEGER", "kind": TEXT, **run_patterns},
        _numbered([*settings.kind_rules, *BUILT_IN_KIND_RULES]),
    )


def _load_catalogue(connection: Connection, additions: Catalogue) -> None:
    """The user's entries come first, and the first entry that fits is used."""
    gpus = [
        {**_as_text(gpu), "pattern": rf"\b{' '.join(re.findall('[a-z0-9]+', gpu.name.lower()))}\b"}
        for gpu in additions.gpus
    ] + _built_in("gpus.csv")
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
    instances = [_as_text(instance) for instance in additions.instances] + [
        {**row, "list_price_per_hour": row["list_usd_per_hour"], "currency": "USD"}
        for row in _built_in("instances.csv")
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
        },
        [{**row, "position": position} for position, row in enumerate(instances)],
    )


def _built_in(file_name: str) -> list[Row]:
    text = (files("gpuledger.models") / "catalogue" / file_name).read_text(encoding="utf-8")
    return [
        {name: cell or None for name, cell in row.items()}
        for row in csv.DictReader(text.splitlines())
    ]


def _as_text(entry: BaseModel) -> Row:
    return {name: None if value is None else str(value) for name, value in entry}


def _numbered(entries: Sequence[BaseModel]) -> list[Row]:
    return [
        {
            "position": position,
            **{name: str(value) if isinstance(value, Decimal) else value for name, value in entry},
        }
        for position, entry in enumerate(entries, start=1)
    ]
