"""Digests of the settings that can move the ledger, so a restatement can name them as its cause."""

import hashlib
from importlib.metadata import version
from typing import Any

from gpuledger.models.database import Connection, create_table
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings

# A setting that is added later counts as a rule until it is listed here.
_CANNOT_MOVE_THE_LEDGER: dict[str, Any] = {
    **dict.fromkeys(
        ("advice", "alerts", "build", "finance", "quality", "report", "schedule", "sources"), True
    ),
    "mappings": True,  # they act at ingest, so a change shows as the bill's
    "overrides": {"__all__": {"author", "reason"}},
}

# A key that was added later counts only where it is set.
_FIRST_RATE_KEYS = ("valid_from", "valid_to", "hosts", "cluster", "gpu_model", "gpu_count")


def rule_digests(settings: Settings) -> dict[str, str]:
    """Closed months store these. The team digest has no version in it, so the same settings must
    give the same digest in every release."""
    owners = [
        {
            name: value
            for name, value in entry.model_dump(exclude={"per_gpu_hour"}).items()
            if value or name in _FIRST_RATE_KEYS
        }
        for entry in (*(contract.as_rate() for contract in settings.contracts), *settings.rate_card)
        if entry.team
    ]
    rules = {
        "team_rules_digest": (settings.teams.model_dump_json(), owners),
        "other_rules_digest": (
            settings.model_dump_json(exclude=_CANNOT_MOVE_THE_LEDGER | {"teams": True}),
            version("gpuledger"),
        ),
    }
    return {name: hashlib.sha256(repr(each).encode()).hexdigest() for name, each in rules.items()}


def _load_digests(connection: Connection, settings: Settings) -> None:
    digests = rule_digests(settings)
    create_table(connection, "rules_in_force", dict.fromkeys(digests, TEXT), [digests])


LOADERS = (_load_digests,)
