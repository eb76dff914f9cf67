"""Dimensions, and the rules and aliases for them and for teams."""

import re

from gpuledger.models.database import Connection, Row, create_table, literal
from gpuledger.models.engine.parameters.rows import DATED, PATTERNS, numbered
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings

# What a provider's exports put before the key that the user wrote.
_EXPORT_PREFIX = re.compile(r"(?i)^((resource_?tags[/_])?user[:_]|k8s-label/)")


def _load_rules(connection: Connection, settings: Settings) -> None:
    """A rule with no `dimension` gives a team. Dimensions are numbered from 1."""
    rules = [
        {
            **rule,
            "team": (),
            "value": rule["team"],
            "from_value": rule["from_team"],
            "only_if_unset": rule["only_if_unowned"],
        }
        for rule in numbered(settings.teams.rules)
    ]
    for number, dimension in enumerate(settings.dimensions.values(), start=1):
        rules += [
            {
                **rule,
                "dimension": number,
                "value": dimension.unaliased(rule["value"]),
                "only_if_unset": rule["only_if_unlabelled"],
            }
            for rule in numbered(dimension.rules)
        ]
    patterns = (
        *("user", "run_team", "job_name", "partition", "qos", "under_account", "experiment"),
        *("host", "resource_id", "account", "team", "from_value"),
    )
    columns = {
        **DATED,
        **dict.fromkeys(patterns, PATTERNS),
        **dict.fromkeys(("value", "tag", "label"), TEXT),
        "dimension": "INTEGER",
        "only_if_unset": "BOOLEAN",
    }
    create_table(connection, "attribution_rules", columns, rules)


def _load_teams(connection: Connection, settings: Settings) -> None:
    connection.execute("set variable account_depth = ?::integer", [settings.teams.account_depth])
    create_table(
        connection,
        "team_aliases",
        {"spelling": TEXT, "team": TEXT},
        [
            {"spelling": spelling, "team": team}
            for spelling, team in settings.teams.by_lower_case_alias.items()
        ],
    )


def _load_dimensions(connection: Connection, settings: Settings) -> None:
    names = ", ".join(map(literal, settings.dimensions))
    connection.execute(f"set variable dimension_names = [{names}]::varchar[]")
    keys: list[Row] = []
    aliases: list[Row] = []
    for name, dimension in settings.dimensions.items():
        keys += [
            {"dimension": name, "position": position, "source": source, "key_text": text}
            for position, key in enumerate((name,) if dimension.keys is None else dimension.keys)
            for source, text in (
                ("run", key),
                ("machine", key),
                ("machine", _EXPORT_PREFIX.sub("", key)),
            )
        ]
        aliases += [
            {"aliased_dimension": name, "spelling": spelling, "value": value}
            for spelling, value in dimension.by_lower_case_alias.items()
        ]
    columns = {"dimension": TEXT, "position": "INTEGER", "source": TEXT, "key_text": TEXT}
    create_table(connection, "dimension_keys", columns, keys)
    columns = dict.fromkeys(("aliased_dimension", "spelling", "value"), TEXT)
    create_table(connection, "dimension_aliases", columns, aliases)


LOADERS = (_load_rules, _load_teams, _load_dimensions)
