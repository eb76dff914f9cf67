"""The rate card, contracts, and the rules for kinds."""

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
        "kind_rules",
        {"position": "INTEGER", "kind": TEXT, **run_patterns},
        numbered([*settings.kind_rules, *BUILT_IN_KIND_RULES]),
    )


LOADERS = (_load_rules,)
