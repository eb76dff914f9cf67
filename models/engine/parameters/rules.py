"""The rate card, and the rules for teams and kinds."""

from gpuledger.models.database import Connection, create_table
from gpuledger.models.engine.parameters.rows import DATED, PATTERNS, numbered
from gpuledger.models.schema import MONEY, TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.settings.attribution import BUILT_IN_KIND_RULES


def _load_rules(connection: Connection, settings: Settings) -> None:
    # A contract prices its hosts as a rate card entry does, and comes before them.
    rates = numbered([*(each.as_rate() for each in settings.contracts), *settings.rate_card])
    for rate, contract in zip(rates, settings.contracts, strict=False):
        rate["contract"] = contract.name
    create_table(
        connection,
        "rate_card",
        {
            **DATED,
            "per_gpu_hour": MONEY,
            **dict.fromkeys(["hosts", "partition", "qos"], PATTERNS),
            "gpu_count": "INTEGER",
            **dict.fromkeys(["currency", "cluster", "gpu_model", "team"], TEXT),
            **dict.fromkeys(["provider", "contract"], TEXT),
        },
        rates,
    )
    create_table(
        connection,
        "contracts",
        {
            "position": "INTEGER",
            "name": TEXT,
            "provider": TEXT,
            "gpus": "INTEGER",
            "billed_as": PATTERNS,
        },
        numbered(settings.contracts),
    )
    run_patterns = dict.fromkeys(["user", "run_team", "job_name"], PATTERNS)
    create_table(
        connection,
        "team_rules",
        {
            **DATED,
            **run_patterns,
            **dict.fromkeys(["partition", "qos", "under_account"], PATTERNS),
            **dict.fromkeys(
                ["from_team", "experiment", "host", "resource_id", "account"], PATTERNS
            ),
            "team": TEXT,
            "tag": TEXT,
            "only_if_unowned": "BOOLEAN",
        },
        numbered(settings.teams.rules),
    )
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
    create_table(
        connection,
        "kind_rules",
        {"position": "INTEGER", "kind": TEXT, **run_patterns},
        numbered([*settings.kind_rules, *BUILT_IN_KIND_RULES]),
    )


LOADERS = (_load_rules,)
