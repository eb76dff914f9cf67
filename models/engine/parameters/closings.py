"""Digests of the settings that can move the ledger, so a restatement can name them as its cause."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

from gpuledger.models.database import Connection, create_table
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.settings.attribution import Teams

# A setting that is added later counts as a rule until it is listed here.
_CANNOT_MOVE_THE_LEDGER: dict[str, Any] = {
    **dict.fromkeys(
        ("advice", "alerts", "build", "finance", "quality", "report", "schedule", "sources"), True
    ),
    **dict.fromkeys(("energy", "export"), True),
    "dimensions": True,  # they split rows, and move no money between teams or categories
    "mappings": True,  # they act at ingest, so a change shows as the bill's
    "overrides": {"__all__": {"author", "reason"}},
}

# A key that was added later counts only where it is set.
_FIRST_RATE_KEYS = ("valid_from", "valid_to", "hosts", "cluster", "gpu_model", "gpu_count")
_FIRST_TEAM_KEYS = ("tag_keys", "aliases", "rules")
_FIRST_RULE_KEYS = (
    *("valid_from", "valid_to", "team", "user", "from_team", "run_team", "job_name", "experiment"),
    *("host", "resource_id", "account", "tag", "only_if_unowned"),
)


def _teams_as_json(teams: Teams) -> str:
    def in_first_form(values: dict[str, Any], first_keys: tuple[str, ...]) -> dict[str, Any]:
        return {name: values[name] for name in first_keys} | {
            name: value for name, value in sorted(values.items()) if value
        }

    values = in_first_form(teams.model_dump(mode="json"), _FIRST_TEAM_KEYS)
    values["rules"] = [in_first_form(rule, _FIRST_RULE_KEYS) for rule in values["rules"]]
    return json.dumps(values, separators=(",", ":"), ensure_ascii=False)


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
        "team_rules_digest": (_teams_as_json(settings.teams), owners),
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
